//! A second client of the shared app server: follows its threads, and carries answers to it.
//!
//! It never replies with an error, which Codex would take as a denial. It subscribes to a thread
//! only while that works, since the server keeps a thread loaded for as long as it has a subscriber.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::call::{Asked, Reply};
use super::{list_of, str_of, text_input};
use crate::model::{Activity, Dialog};
use crate::sys::clock::{self, Now};

/// The first client's name goes into every request to the API, unless it is this one.
const CLIENT_NAME: &str = "codex_app_server_daemon";
/// These come many times a second, and would wake the daemon for nothing.
const UNWANTED: &str = "item/agentMessage/delta item/plan/delta item/reasoning/textDelta \
    item/reasoning/summaryTextDelta item/reasoning/summaryPartAdded item/commandExecution/outputDelta \
    item/fileChange/outputDelta item/mcpToolCall/progress turn/diff/updated turn/plan/updated \
    thread/tokenUsage/updated account/rateLimits/updated";

pub type Done = oneshot::Sender<Result<(), String>>;

/// A thread that the server has loaded.
#[derive(Default)]
pub struct Thread {
    /// The main thread's id. For a sub-agent it is not its own.
    pub session: String,
    pub cwd: String,
    pub name: Option<String>,
    pub role: Option<String>,
    pub is_active: bool,
    dialog: Option<Dialog>,
    /// It belongs to no session, as one that makes up a title.
    is_ignored: bool,
    is_subscribed: bool,
    /// Counts the changes of its status.
    revision: u64,
    /// When its status or a sub-agent's last changed, in event time. It is heard of later.
    pub changed_at: i64,
    turn: Option<String>,
    running: Vec<Value>,
}

pub enum Update {
    /// The session has been loaded or unloaded, or its state has changed.
    Session(String),
    /// Holds the sub-agent's thread.
    SubAgent(String),
    Item {
        thread: String,
        item: Value,
        has_ended: bool,
        /// In event time.
        at: i64,
    },
    Asked {
        thread: String,
        request: Value,
        asked: Asked,
    },
    Resolved(Value),
}

enum Awaited {
    Initialize,
    List,
    /// Holds when it was asked, since the reply has no time of its own.
    Read(i64),
    Subscribe {
        thread: String,
        revision: u64,
    },
    /// The reply to a request, which follows its reason.
    Reason(Value),
    Done(Done),
    /// Holds the commands to end afterwards.
    Interrupt(Vec<Value>, Done),
}

pub struct Server {
    pub pid: Option<u32>,
    pub threads: HashMap<String, Thread>,
    pub updates: Vec<Update>,
    /// Why the server cannot be used.
    pub problem: Option<String>,
    output: mpsc::UnboundedSender<Value>,
    awaited: HashMap<u64, Awaited>,
    last_id: u64,
    /// The server's open requests: each one's id and thread.
    requests: Vec<(Value, String)>,
}

impl Server {
    pub fn new(pid: Option<u32>, output: mpsc::UnboundedSender<Value>) -> Self {
        let (threads, updates, problem, awaited, last_id, requests) = Default::default();
        let mut server =
            Self { pid, threads, updates, problem, output, awaited, last_id, requests };
        let unwanted: Vec<_> = UNWANTED.split_whitespace().collect();
        let hello = json!({
            "clientInfo": {"name": CLIENT_NAME, "title": "ccbridge", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {"experimentalApi": true, "optOutNotificationMethods": unwanted},
        });
        server.ask("initialize", hello, Some(Awaited::Initialize));
        server
    }

    /// The session's state, unless the server does not have it.
    pub fn activity(&self, session: &str) -> Option<Activity> {
        let main =
            self.threads.get(session).filter(|it| !it.is_ignored && it.session == session)?;
        let works =
            self.threads.values().any(|it| it.session == session && it.is_active && !it.is_ignored);
        let work = if works { Activity::Busy } else { Activity::Idle };
        Some(main.dialog.map_or(work, Activity::Waiting))
    }

    fn ask(&mut self, method: &str, params: Value, awaited: Option<Awaited>) {
        self.last_id += 1;
        self.awaited.extend(awaited.map(|awaited| (self.last_id, awaited)));
        let _ = self.output.send(json!({"id": self.last_id, "method": method, "params": params}));
    }

    /// Begins a turn, or steers the one that is under way.
    pub fn send(&mut self, thread: &str, text: &str, done: Option<Done>) {
        self.ask(
            "turn/start",
            json!({"threadId": thread, "input": text_input(text)}),
            done.map(Awaited::Done),
        );
    }

    /// Interrupts the session's sub-agents too.
    pub fn interrupt(&mut self, session: &str, done: Done) {
        let turn = |(id, it): (&String, &Thread)| {
            let turn = it.turn.as_ref().filter(|_| it.session == session && it.is_active)?;
            Some(json!({"threadId": id, "turnId": turn}))
        };
        let mut turns: Vec<_> = self.threads.iter().filter_map(turn).collect();
        let Some(last) = turns.pop() else {
            let is_idle = self.activity(session) == Some(Activity::Idle);
            return drop(done.send(if is_idle {
                Ok(())
            } else {
                Err("its turn has only just begun; try again".into())
            }));
        };
        // An interrupt alone leaves the turn's commands running.
        let threads = self.threads.iter().filter(|(_, it)| it.session == session);
        let commands = threads
            .flat_map(|(id, it)| it.running.iter().map(move |item| (id, &item["processId"])));
        let commands: Vec<_> = commands
            .filter(|it| it.1.is_string())
            .map(|(id, process)| json!({"threadId": id, "processId": process}))
            .collect();
        turns.into_iter().for_each(|turn| self.ask("turn/interrupt", turn, None));
        self.ask("turn/interrupt", last, Some(Awaited::Interrupt(commands, done)));
    }

    pub fn answer(&mut self, request: &Value, Reply { result, message, .. }: Reply) {
        let Some((_, thread)) = self.requests.iter().find(|it| it.0 == *request) else { return };
        let reply = json!({"id": request, "result": result});
        // A sub-agent takes no message, so its main thread is told.
        let Some(asker) = self.threads.get(thread) else { return };
        let about =
            if asker.session == *thread { "" } else { "I denied your sub-agent's request: " };
        let thread = &asker.session;
        match message.zip(self.threads.get(thread).and_then(|it| it.turn.as_ref())) {
            Some((text, turn)) => {
                let text = format!("{about}{text}");
                let steer =
                    json!({"threadId": thread, "expectedTurnId": turn, "input": text_input(&text)});
                self.ask("turn/steer", steer, Some(Awaited::Reason(reply)));
            }
            None => _ = self.output.send(reply),
        }
    }

    pub fn on_message(&mut self, mut message: Value) {
        let Some(fields) = message.as_object_mut() else { return };
        let (id, params) = (fields.remove("id"), fields.remove("params").unwrap_or_default());
        match (message["method"].as_str(), id) {
            (Some(method), Some(id)) => self.on_request(method, id, params),
            (Some(method), None) => {
                let at = message["emittedAtMs"].as_i64().unwrap_or_else(|| Now::read().wall);
                self.on_notification(method, &params, clock::event_time(at))
            }
            (None, id) => {
                let error = message.get("error").map(|error| str_of(&error["message"]).to_owned());
                if let Some(awaited) = id.and_then(|id| self.awaited.remove(&id.as_u64()?)) {
                    self.on_reply(awaited, error.map_or(Ok(&message["result"]), Err));
                }
            }
        }
    }

    fn on_reply(&mut self, awaited: Awaited, result: Result<&Value, String>) {
        match (awaited, result) {
            (Awaited::Initialize | Awaited::List, Err(why)) => self.problem = Some(why),
            (Awaited::Initialize, Ok(_)) => {
                let _ = self.output.send(json!({"method": "initialized"}));
                self.ask("thread/loaded/list", json!({}), Some(Awaited::List));
            }
            (Awaited::List, Ok(list)) => {
                for id in list_of(&list["data"]) {
                    self.read_thread(str_of(id));
                }
                if list["nextCursor"].is_string() {
                    self.ask(
                        "thread/loaded/list",
                        json!({"cursor": list["nextCursor"]}),
                        Some(Awaited::List),
                    );
                }
            }
            (Awaited::Read(at), read) => {
                read.into_iter().for_each(|read| self.on_thread(&read["thread"], at))
            }
            (Awaited::Subscribe { thread: id, revision }, result) => {
                let Some(thread) = self.threads.get_mut(&id) else { return };
                let Ok(resumed) = result else {
                    // It has no rollout yet, just after its first prompt.
                    thread.is_subscribed = false;
                    return if thread.revision != revision {
                        self.review_subscription(&id)
                    };
                };
                let turn = &resumed["initialTurnsPage"]["data"][0];
                thread.turn = turn["id"].as_str().map(Into::into).or(thread.turn.take());
                let at = thread.changed_at;
                for item in list_of(&turn["items"]).iter().filter(|it| it["status"] == "inProgress")
                {
                    self.on_item(&id, item, false, at);
                }
            }
            (Awaited::Reason(reply), _) => _ = self.output.send(reply),
            (Awaited::Interrupt(commands, done), result) => {
                commands
                    .into_iter()
                    .for_each(|it| self.ask("thread/backgroundTerminals/terminate", it, None));
                let _ = done.send(result.map(drop));
            }
            (Awaited::Done(done), result) => _ = done.send(result.map(drop)),
        }
    }

    fn read_thread(&mut self, id: &str) {
        self.ask(
            "thread/read",
            json!({"threadId": id}),
            Some(Awaited::Read(Now::read().event_time())),
        );
    }

    fn on_notification(&mut self, method: &str, params: &Value, at: i64) {
        let id = str_of(&params["threadId"]);
        match (method, self.threads.get_mut(id)) {
            ("thread/started", _) => self.on_thread(&params["thread"], at),
            ("thread/status/changed", None) if params["status"]["type"] != "notLoaded" => {
                self.read_thread(id)
            }
            ("thread/status/changed", _) => self.on_status(id, &params["status"], at),
            ("thread/closed", _) => self.on_status(id, &json!({"type": "notLoaded"}), at),
            ("thread/name/updated", Some(thread)) if thread.session == id => {
                thread.name = params["threadName"].as_str().map(Into::into);
                self.updates.push(Update::Session(id.into()));
            }
            ("turn/started", Some(thread)) => {
                thread.turn = params["turn"]["id"].as_str().map(Into::into)
            }
            ("item/started", _) => self.on_item(id, &params["item"], false, at),
            ("item/completed", _) => self.on_item(id, &params["item"], true, at),
            ("serverRequest/resolved", _) => {
                self.resolve(|request| request.0 == params["requestId"]);
                self.review_subscription(id);
            }
            _ => {}
        }
    }

    fn on_thread(&mut self, read: &Value, at: i64) {
        let Some(id) = read["id"].as_str() else { return };
        let session = read["sessionId"].as_str().unwrap_or(id);
        let text = |key: &str| read[key].as_str().map(String::from);
        let thread = self.threads.entry(id.into()).or_default();
        (thread.session, thread.cwd) = (session.into(), str_of(&read["cwd"]).into());
        (thread.name, thread.role) =
            (text(if session == id { "name" } else { "agentNickname" }), text("agentRole"));
        thread.is_ignored = read["ephemeral"] == true;
        // The server subscribes every client to a new sub-agent.
        if session != id && read["status"]["type"] == "idle" {
            thread.is_subscribed = true;
        }
        self.on_status(id, &read["status"], at);
    }

    fn on_status(&mut self, id: &str, status: &Value, at: i64) {
        let Some(thread) = self.threads.get_mut(id) else { return };
        let has = |flag: &str| list_of(&status["activeFlags"]).iter().any(|it| it == flag);
        let was_active = std::mem::replace(&mut thread.is_active, status["type"] == "active");
        let dialogs =
            [("waitingOnApproval", Dialog::Permission), ("waitingOnUserInput", Dialog::Input)];
        thread.dialog = dialogs.into_iter().find_map(|(flag, dialog)| has(flag).then_some(dialog));
        thread.revision += 1;
        if !thread.is_active {
            (thread.turn, thread.running) = Default::default();
        }
        if !thread.is_ignored {
            self.updates.push(Update::Session(thread.session.clone()));
            let is_news = thread.session != id && was_active != thread.is_active;
            self.updates.extend(is_news.then(|| Update::SubAgent(id.into())));
            for id in [id, &thread.session.clone()] {
                if let Some(thread) = self.threads.get_mut(id) {
                    thread.changed_at = thread.changed_at.max(at);
                }
            }
        }
        if status["type"] == "notLoaded" {
            self.threads.remove(id);
            self.resolve(|request| request.1 == id);
        }
        self.review_subscription(id);
    }

    pub fn review_subscription(&mut self, id: &str) {
        let Some(thread) = self.threads.get_mut(id) else { return };
        let is_asking = self.requests.iter().any(|request| request.1 == id);
        let is_wanted = !thread.is_ignored && (thread.is_active || is_asking);
        match (std::mem::replace(&mut thread.is_subscribed, is_wanted), is_wanted) {
            (false, true) => {
                // The turn holds the diff of a patch that waits. The server then repeats its requests.
                let page = json!({"limit": 1, "sortDirection": "desc", "itemsView": "full"});
                let awaited = Awaited::Subscribe { thread: id.into(), revision: thread.revision };
                let resume =
                    json!({"threadId": id, "excludeTurns": true, "initialTurnsPage": page});
                self.ask("thread/resume", resume, Some(awaited));
            }
            (true, false) => self.ask("thread/unsubscribe", json!({"threadId": id}), None),
            _ => {}
        }
    }

    fn on_item(&mut self, id: &str, item: &Value, has_ended: bool, at: i64) {
        let Some(thread) = self.threads.get_mut(id).filter(|it| !it.is_ignored) else { return };
        thread.running.retain(|other| other["id"] != item["id"]);
        thread.running.extend((!has_ended && item["status"] == "inProgress").then(|| item.clone()));
        self.updates.push(Update::Item { thread: id.into(), item: item.clone(), has_ended, at });
    }

    fn on_request(&mut self, method: &str, request: Value, params: Value) {
        let id = str_of(&params["threadId"]).to_owned();
        let is_new = self.requests.iter().all(|known| known.0 != request);
        let Some(thread) = self.threads.get_mut(&id).filter(|it| is_new && !it.is_ignored) else {
            return;
        };
        thread.turn = thread.turn.take().or(params["turnId"].as_str().map(Into::into));
        if let Some(asked) = Asked::parse(method, params, &thread.running) {
            self.requests.push((request.clone(), id.clone()));
            self.updates.push(Update::Asked { thread: id, request, asked });
        }
    }

    fn resolve(&mut self, mut which: impl FnMut(&(Value, String)) -> bool) {
        let resolved = self.requests.extract_if(.., |request| which(request));
        self.updates.extend(resolved.map(|(request, _)| Update::Resolved(request)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_only_a_newer_codex_knows_gets_no_reply() {
        let (output, mut sent) = mpsc::unbounded_channel();
        let mut server = Server::new(None, output);
        let thread = json!({"id": "t", "cwd": "/p", "status": {"type": "active", "activeFlags": ["new"]}, "new": 1});
        server.on_message(json!({"method": "thread/started", "params": {"thread": thread}}));
        let ask = |id: u32, method: &str, mut params: Value| {
            params["threadId"] = "t".into();
            json!({"id": id, "method": method, "params": params})
        };
        let command = "item/commandExecution/requestApproval";
        for message in [
            ask(1, "item/new/requestApproval", json!({})),
            ask(2, command, json!({"kind": "new", "command": "ls"})),
            ask(3, "item/fileChange/requestApproval", json!({"itemId": "unseen"})),
            ask(4, "item/tool/requestUserInput", json!({"questions": [{"isSecret": true}]})),
            ask(
                5,
                command,
                json!({"command": "ls", "new": [1], "availableDecisions": [{"new": 1}]}),
            ),
            json!({"id": 6, "method": command, "params": 7}),
            json!([]),
        ] {
            server.on_message(message);
        }
        let asked = server.updates.iter().filter_map(|update| match update {
            Update::Asked { request, .. } => Some(request.clone()),
            _ => None,
        });
        assert_eq!(
            (asked.collect::<Value>(), server.activity("t")),
            (json!([5]), Some(Activity::Busy))
        );
        let methods = std::iter::from_fn(|| sent.try_recv().ok()).map(|it| it["method"].clone());
        assert_eq!(methods.collect::<Value>(), json!(["initialize", "thread/resume"]));
    }
}
