//! The API calls in a transcript, each once. `docs/tokens.md` has the rules and their reasons.

use std::borrow::Cow;
use std::path::Path;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cost_state::CostState;
use super::transcript;
use crate::model::{
    ApiCall, Billing, CallFormat, CallReader, CallSource, CallTokens, FileCalls, SessionTotal,
};

/// Quotes inside a string are escaped, so text that quotes a transcript does not match.
static USAGE: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\"usage\""));
static ASSISTANT: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\"role\":\"assistant\""));
/// A message's role comes before its content. Searching whole lines twice would slow the scan.
const ROLE_WITHIN: usize = 512;
const RECORD: &str = "calls.jsonl.record";

pub struct Transcripts;

impl CallFormat for Transcripts {
    fn has_calls(&self, file: &Path) -> bool {
        file.extension() == Some("jsonl".as_ref()) || file.ends_with(RECORD)
    }

    fn reader(&self, file: &Path, at: i64, memory: Value) -> Box<dyn CallReader> {
        let mut parts =
            file.iter().map(|part| part.to_string_lossy().trim_end_matches(".jsonl").to_owned());
        let (folder, session) =
            (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let (memory, is_record) =
            (Memory::deserialize(memory).unwrap_or_default(), file.ends_with(RECORD));
        Box::new(Reader { memory, folder, session, at, is_record, ..Reader::default() })
    }

    fn checkout_of(&self, folder: &str) -> Option<String> {
        let (checkout, rest) = folder.split_once("/.claude/worktrees/")?;
        Some(
            rest.split_once('/')
                .map_or(checkout.into(), |(_, inside)| format!("{checkout}/{inside}")),
        )
    }
}

/// What earlier lines of a file mean for later ones. Stored with the read position.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Memory {
    project: Option<String>,
    /// The model of the newest compaction, whose answer does not name it.
    model: Option<String>,
    last: Option<Last>,
    /// The time and billing of the newest call.
    newest: (i64, Billing),
    /// The session that the newest copied call came from, and that call's time.
    copied: Option<(String, i64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Last {
    id: i64,
    request: Option<i64>,
    key: i64,
    tokens: CallTokens,
    stopped: bool,
    /// No other line has come since.
    adjacent: bool,
}

/// Text kept as bytes, so that serde accepts invalid UTF-8 and half a surrogate pair.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, [u8]>);

fn bytes<'a>(text: &'a Option<Text>) -> &'a [u8] {
    text.as_ref().map_or(b"", |text| &text.0)
}

fn string<'a>(text: &'a Option<Text>) -> Option<Cow<'a, str>> {
    Some(String::from_utf8_lossy(bytes(text))).filter(|text| !text.is_empty())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "'de: 'a")]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: Option<Text<'a>>,
    message: Option<Message<'a>>,
    attachment: Option<Attachment<'a>>,
    uuid: Option<Text<'a>>,
    timestamp: Option<Text<'a>>,
    cwd: Option<Text<'a>>,
    session_id: Option<Text<'a>>,
    request_session_id: Option<Text<'a>>,
    agent_id: Option<Text<'a>>,
    request_id: Option<Text<'a>>,
    request_ref: Option<Text<'a>>,
    api_block_index: Option<u32>,
    is_sidechain: Option<bool>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Message<'a> {
    id: Option<Text<'a>>,
    model: Option<Text<'a>>,
    stop_reason: Option<Text<'a>>,
    usage: Option<Usage<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Attachment<'a> {
    sent: Option<Message<'a>>,
    came: Option<Message<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Usage<'a> {
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation: Option<Lifetimes>,
    iterations: Option<Vec<Usage<'a>>>,
    speed: Option<Text<'a>>,
    inference_geo: Option<Text<'a>>,
    server_tool_use: Option<ServerTools>,
    /// `kind` and `model` are set only on an iteration.
    #[serde(rename = "type")]
    kind: Option<Text<'a>>,
    model: Option<Text<'a>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Lifetimes {
    ephemeral_5m_input_tokens: Option<u32>,
    ephemeral_1h_input_tokens: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
struct ServerTools {
    web_search_requests: Option<u16>,
}

impl Line<'_> {
    /// Assistant lines, and only those, have input and output counts, unless the format has changed.
    fn has_known_usage(&self) -> bool {
        let usage = self.message.as_ref().and_then(|message| message.usage.as_ref());
        let has_counts =
            usage.is_some_and(|usage| usage.input_tokens.and(usage.output_tokens).is_some());
        has_counts == (bytes(&self.kind) == b"assistant")
    }
}

impl Usage<'_> {
    fn billing(&self) -> Billing {
        Billing {
            fast: bytes(&self.speed) == b"fast",
            us_only: bytes(&self.inference_geo) == b"us",
            web_searches: self
                .server_tool_use
                .and_then(|tools| tools.web_search_requests)
                .unwrap_or(0),
            ..Billing::default()
        }
    }

    fn tokens(&self) -> CallTokens {
        let split = self.cache_creation.unwrap_or_default();
        let [short, long] = [split.ephemeral_5m_input_tokens, split.ephemeral_1h_input_tokens]
            .map(Option::unwrap_or_default);
        CallTokens {
            input: self.input_tokens.unwrap_or(0),
            output: self.output_tokens.unwrap_or(0),
            cache_write: self
                .cache_creation_input_tokens
                .unwrap_or(0)
                .max(short.saturating_add(long)),
            cache_write_1h: long,
            cache_read: self.cache_read_input_tokens.unwrap_or(0),
        }
    }
}

/// In epoch milliseconds.
fn time_of(line: &Line) -> Option<i64> {
    Some(string(&line.timestamp)?.parse::<jiff::Timestamp>().ok()?.as_millisecond())
}

fn hash(parts: &[&[u8]]) -> i64 {
    parts.iter().fold(0, |seed, part| xxhash_rust::xxh3::xxh3_64_with_seed(part, seed)) as i64
}

#[derive(Default)]
struct Reader {
    memory: Memory,
    found: FileCalls,
    /// How many of the totals have had a line with a time after them.
    dated_totals: usize,
    /// Defaults from the file's path and time, for lines that lack them.
    folder: String,
    session: String,
    at: i64,
    is_record: bool,
}

impl CallReader for Reader {
    fn finish(self: Box<Self>) -> (FileCalls, Value) {
        (self.found, json!(self.memory))
    }

    fn read_line(&mut self, text: &[u8], first: bool) -> bool {
        if first {
            self.memory = Memory::default();
        }
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
        let adjacent =
            self.memory.last.as_mut().is_some_and(|last| std::mem::take(&mut last.adjacent));
        if self.dated_totals < self.found.totals.len() {
            self.date_totals(text);
        }
        if text.starts_with(b"{\"type\":\"c") {
            self.read_session_line(text);
        }
        let is_answer = || ASSISTANT.find(&text[..text.len().min(ROLE_WITHIN)]).is_some();
        if !self.is_record && USAGE.find(text).is_none() && !is_answer() {
            return matches!(text, [] | [b'{', .., b'}']);
        }
        let Ok(line) = serde_json::from_slice::<Line>(text) else {
            #[derive(Deserialize)]
            struct Typed {
                r#type: String,
            }
            // A line of another type may use the same names for other things.
            return text.is_empty()
                || serde_json::from_slice::<Typed>(text)
                    .is_ok_and(|line| line.r#type != "assistant" && !self.is_record);
        };
        match (bytes(&line.kind), &line.message, &line.attachment) {
            (b"assistant", Some(message @ Message { usage: Some(usage), .. }), _)
                if usage.tokens() != CallTokens::default() || usage.billing().web_searches > 0 =>
            {
                let key = self.key(&line, message, usage.tokens(), adjacent);
                self.add(&line, key, string(&message.model), usage);
            }
            (_, _, Some(Attachment { sent: Some(sent), .. })) if self.is_record => {
                self.memory.model = string(&sent.model).map(Into::into)
            }
            (_, _, Some(Attachment { came: Some(Message { usage: Some(usage), .. }), .. }))
                if self.is_record =>
            {
                let identity = line.uuid.as_ref().map_or(text, |uuid| &uuid.0);
                self.add(
                    &line,
                    hash(&[identity]),
                    self.memory.model.clone().map(Into::into),
                    usage,
                );
            }
            _ => {}
        }
        line.has_known_usage()
    }
}

impl Reader {
    /// Reads the session's name or its running total.
    fn read_session_line(&mut self, text: &[u8]) {
        let Ok(line) = serde_json::from_slice::<Value>(text) else { return };
        let session = line["sessionId"].as_str().unwrap_or(&self.session).to_owned();
        if let Some(name) = line["customTitle"].as_str() {
            self.found.name = Some((session, name.into()));
        } else if let Some(state) = CostState::parse(&line) {
            let (at, billing) = self.memory.newest;
            self.found.totals.push(SessionTotal {
                session,
                project: self.memory.project.clone().unwrap_or(self.folder.clone()),
                started: state.started,
                sequence: state.duration,
                at: at.max(state.started),
                // A file's time is a few milliseconds behind the clock.
                until: at.max(self.at + 20),
                inherited: self.memory.copied.clone().filter(|&(_, at)| at >= state.started),
                billing,
                models: state.models,
            });
        }
    }

    /// A total has no time of its own, so the next line that has one tells when its run was over.
    fn date_totals(&mut self, text: &[u8]) {
        let line = serde_json::from_slice::<Line>(text).ok();
        if let Some(at) = line.as_ref().and_then(time_of) {
            let undated = self.found.totals[self.dated_totals..].iter_mut();
            undated.for_each(|total| total.until = total.at.max(at - 1));
            self.dated_totals = self.found.totals.len();
        }
    }

    fn key(&mut self, line: &Line, message: &Message, tokens: CallTokens, adjacent: bool) -> i64 {
        let (id, request) = (bytes(&message.id), line.request_id.as_ref().map(|id| hash(&[&id.0])));
        let id_hash = hash(&[id]);
        let goes_on = |last: &&Last| {
            let same_prompt = last.tokens.prompt() == tokens.prompt();
            last.id == id_hash
                && match (line.api_block_index, request) {
                    (Some(index), _) => index > 0,
                    (_, Some(_)) => last.request == request,
                    _ if last.stopped => adjacent && last.tokens == tokens,
                    _ => same_prompt || adjacent && last.tokens.prompt() == [0; 3],
                }
        };
        let key = match (&line.request_ref, self.memory.last.as_ref().filter(goes_on)) {
            (Some(reference), _) => hash(&[id, &reference.0]),
            // Anthropic's ids are unique. A gateway's may be the same for every reply.
            _ if id.starts_with(b"msg_") && id.len() >= 24 => id_hash,
            (_, Some(last)) => last.key,
            // A side log replays a message under another request id, so that id comes in only where
            // nothing else tells a call from the one before it.
            _ if request.is_some() => {
                let twin =
                    |last: &Last| last.id == id_hash && last.tokens.prompt() == tokens.prompt();
                match self.memory.last.as_ref().is_some_and(twin) && line.is_sidechain != Some(true)
                {
                    true => hash(&[id, bytes(&line.request_id)]),
                    false => hash(&[
                        id,
                        tokens.prompt().map(u32::to_le_bytes).as_flattened(),
                        &tokens.output.to_le_bytes(),
                    ]),
                }
            }
            _ => hash(&[id, bytes(&line.uuid), bytes(&line.timestamp)]),
        };
        self.memory.last = Some(Last {
            id: id_hash,
            request,
            key,
            tokens,
            stopped: message.stop_reason.is_some(),
            adjacent: true,
        });
        key
    }

    fn add(&mut self, line: &Line, key: i64, model: Option<Cow<str>>, usage: &Usage) {
        self.push(line, key, model.as_deref(), usage.tokens(), usage.billing());
        let advice = usage
            .iterations
            .iter()
            .flatten()
            .filter(|step| bytes(&step.kind) == b"advisor_message");
        for (index, step) in (0_i64..).zip(advice) {
            let key = hash(&[&key.to_le_bytes(), &index.to_le_bytes()]);
            let billing = Billing { us_only: usage.billing().us_only, ..Billing::default() };
            self.push(
                line,
                key,
                string(&step.model).or(model.clone()).as_deref(),
                step.tokens(),
                billing,
            );
        }
    }

    fn push(
        &mut self,
        line: &Line,
        key: i64,
        model: Option<&str>,
        tokens: CallTokens,
        billing: Billing,
    ) {
        let call = ApiCall { key, tokens, billing, ..ApiCall::default() };
        if let Some(last) = self.found.calls.last_mut().filter(|last| last.key == key) {
            return *last = last.merged(&call);
        }
        let cwd = string(&line.cwd);
        // A session can change its folder, but its transcript is filed under the one it began in.
        let project = self.memory.project.get_or_insert_with(|| {
            let mut folders =
                Path::new(cwd.as_deref().unwrap_or_default()).ancestors().filter_map(Path::to_str);
            let began_in = folders.find(|folder| transcript::folder_name(folder) == self.folder);
            began_in.or(cwd.as_deref()).unwrap_or(&self.folder).into()
        });
        let (session, agent) =
            (string(&line.request_session_id).or(string(&line.session_id)), string(&line.agent_id));
        let who = [
            project.as_str(),
            session.as_deref().unwrap_or(&self.session),
            agent.as_deref().unwrap_or_default(),
            model.unwrap_or("unknown"),
        ];
        let known = self.found.sources.iter().rposition(|source| {
            [&source.project, &source.session, &source.agent, &source.model] == who
        });
        let source = known.unwrap_or_else(|| {
            let [project, session, agent, model] = who.map(String::from);
            self.found.sources.push(CallSource { project, session, agent, model });
            self.found.sources.len() - 1
        });
        let at = time_of(line).unwrap_or(self.at);
        self.memory.newest = (at, billing);
        if line.request_session_id.is_some()
            && bytes(&line.request_session_id) != bytes(&line.session_id)
        {
            self.memory.copied = session.map(|original| (original.into(), at));
        }
        self.found.calls.push(ApiCall { at, source: source as u32, ..call });
    }
}
