//! The types that the actors are fed with.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use super::hooks::Link;
use crate::agents::claude::file_change::FileChange;
use crate::agents::claude::hook::{Environment, Payload};
use crate::agents::claude::registry::{Dialog, Entry};
use crate::agents::claude::rule::{NoRule, Rule};
use crate::agents::claude::tool::Fingerprint;
use crate::agents::claude::transcript::Line;
use crate::model::{Health, RequestId, TaskId, ToolInput};
use crate::sys::clock;

pub enum Event {
    /// A hook that waits for nothing.
    Hook(Box<Hooked>),
    /// A PermissionRequest hook, which waits on the link.
    Asked(Box<(Hooked, Ask)>, Link),
    HookGone(HookId),
    /// A live session's registry entry was read, in this Claude folder.
    Registered(Box<Entry>, PathBuf),
    /// Where a session's transcript seems to be.
    Located {
        session_id: String,
        transcript: PathBuf,
    },
    Exited(u32),
    /// This Claude folder has been deleted.
    Vanished(PathBuf),
    Transcript(Transcribed),
    /// A sub-agent whose transcript shows it at work. No hook may have told of it.
    AgentFound {
        session_id: String,
        id: String,
        kind: Option<String>,
    },
    Branch {
        cwd: String,
        branch: Option<String>,
    },
    /// The config, or a settings file that holds the hooks, may have changed.
    Edited,
    Health(&'static str, Health),
    /// All that was asked of the file reader before [`super::files::Wish::Sync`] has been sent.
    Synced,
}

/// One run of the hook.
#[derive(Clone, Debug)]
pub struct Hooked {
    /// For a PermissionRequest, the tool's input has moved to the [`Ask`].
    pub payload: Payload,
    pub env: Environment,
    /// When the hook started, in event time.
    pub at: i64,
    /// Registered by 0.1.3, with no argument.
    pub bare: bool,
}

/// A permission prompt, with all that had to be read from the disk for it.
#[derive(Clone, Debug)]
pub struct Ask {
    pub hook: HookId,
    /// Differs between two entries in the settings that both run the hook.
    pub program: String,
    /// The id that an earlier daemon gave it.
    pub resume: Option<RequestId>,
    pub task: Option<TaskId>,
    pub at: i64,
    pub tool: String,
    pub input: Arc<ToolInput>,
    /// What a tool that changes a file will do to the one on disk.
    pub file_change: Option<Arc<FileChange>>,
    pub bytes: usize,
    pub print: Fingerprint,
    pub cwd: String,
    pub project_dir: PathBuf,
    pub agent_id: Option<String>,
    pub agent_type: Option<String>,
    /// From a sub-agent that outlives the turn.
    pub background: bool,
    pub unattended: bool,
    /// An `ask` rule or a safety check raised it, so only a person may allow it.
    pub insisted: bool,
    /// The user has a hook of their own that may decide it.
    pub other_hook: bool,
    /// It is a plan, and its session has been in bypass mode.
    pub was_bypassing: bool,
    pub rule: Result<Rule, NoRule>,
}

#[derive(Clone, Debug)]
pub struct Transcribed {
    pub session_id: String,
    pub agent_id: Option<String>,
    pub line: Line,
    /// Written before the session was followed, so not news.
    pub old: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HookId(pub u64);

impl HookId {
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// One session in one process. Two terminals can resume the same session id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionKey(pub u64);

/// The session that a request comes from.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub key: SessionKey,
    pub id: String,
    pub name: String,
    pub cwd: String,
    pub pid: Option<u32>,
}

/// What the registry says is on a session's terminal.
#[derive(Clone, Debug, PartialEq)]
pub struct Screen {
    pub waiting: bool,
    /// Since when, in event time.
    pub since: i64,
    /// Set when a dialog holds up work, as against one that the user opened between turns.
    pub dialog: Option<Dialog>,
}

/// The clocks, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Since the epoch: for showing and storing.
    pub wall: i64,
    /// How far the wall clock has been set since the daemon started.
    pub set_by: i64,
    /// For timeouts: never jumps, and stands still during suspend.
    pub steady: u64,
}

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

impl Now {
    pub fn read() -> Self {
        let (wall, set_by) = clock::read();
        Self { wall, set_by, steady: START.elapsed().as_millis() as u64 }
    }

    /// For ordering; see [`clock::event_time`].
    pub fn event_time(self) -> i64 {
        self.wall - self.set_by
    }

    /// When something happened, by the wall clock as it is now.
    pub fn wall_time_of(self, event_time: i64) -> i64 {
        event_time + self.set_by
    }
}
