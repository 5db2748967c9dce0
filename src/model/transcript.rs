//! What a session's transcript says, whichever agent wrote it.

use super::Failure;

#[derive(Clone, Debug, PartialEq)]
pub struct TranscriptUpdate {
    pub session_id: String,
    /// Of the sub-agent whose transcript it is.
    pub agent_id: Option<String>,
    pub line: TranscriptLine,
    /// It was written before the session was followed.
    pub old: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TranscriptLine {
    /// Epoch milliseconds.
    pub at: Option<i64>,
    pub items: Vec<TranscriptItem>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TranscriptItem {
    /// `label` is revealed and cut.
    ToolUse {
        id: String,
        label: String,
        fingerprint: Fingerprint,
    },
    /// The call has its permission and is running.
    ToolStarted {
        id: String,
    },
    ToolResult {
        id: String,
        verdict: Verdict,
        failure: Option<Failure>,
    },
    /// The assistant's text, and its first line. Both are revealed and cut.
    Said {
        opening: String,
        text: String,
        last: bool,
    },
    /// What the user typed, revealed and cut.
    Prompt(String),
    Interrupted,
    /// A message has joined the session's queue.
    Enqueued(String),
    /// A message waits for the user to accept it.
    Held,
}

/// Who let a call run, or did not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Hook {
        allowed: bool,
    },
    Terminal {
        allowed: bool,
    },
    /// A rule or the permission mode.
    Settings,
    /// The agent does not say.
    Unknown {
        failed: bool,
    },
}

/// A hash of a call's content. It is the same for a request and for its call in the transcript.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub u64);
