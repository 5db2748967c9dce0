//! Which commands can go to another machine, and what is changed in them first.
#![deny(clippy::wildcard_enum_match_arm)]

use serde::de::DeserializeOwned;

use super::import::{Import, Origin};
use crate::model::StartAt;
use crate::protocol::{Command, Reply};

/// Reads the `data` of a command's ack.
pub type ReplyReader = fn(&str, Origin) -> serde_json::Result<Reply>;

pub fn read<T: DeserializeOwned + Import>(json: &str, from: Origin) -> serde_json::Result<T> {
    let mut value: T = serde_json::from_str(json)?;
    value.import(from);
    Ok(value)
}

/// Puts the command into that machine's own ids and times. `None` if it makes sense only here.
///
/// A caller's environment holds API keys and local paths, so it never goes along.
pub fn export(command: &mut Command, to: Origin) -> Option<ReplyReader> {
    let strip = |typed: &mut String| *typed = to.machine.strip_from(typed).unwrap_or(typed).into();
    let shift = |at: &mut i64| *at = at.saturating_add(to.clock_ahead);
    command.forget_caller();
    macro_rules! arms {
        ($($name:ident($it:pat) => $change:expr,)* ; $($local:ident)|*) => {
            match command {
                $(Command::$name($it) => {
                    $change;
                    Some(|json, from| read(json, from).map(Reply::$name))
                })*
                $(Command::$local(_))|* => None,
            }
        };
    }
    arms! {
        Permission(it) => it.target.strip(to.machine),
        Pass(it) => it.target.strip(to.machine),
        Answer(it) => it.target.strip(to.machine),
        Send(it) => it.target.strip(to.machine),
        Stop(it) => it.target.strip(to.machine),
        MarkRead(it) => it.target.strip(to.machine),
        Focus(it) => it.target.strip(to.machine),
        Show(it) => it.target.strip(to.machine),
        Conversation(it) => it.target.strip(to.machine),
        EndedSessions(_) => {},
        History(it) => {
            it.session.iter_mut().for_each(strip);
            it.before = it.before.map(|id| id.on(None));
        },
        Tokens(_) => {},
        Rules(_) => {},
        RuleRemove(_) => {},
        UndoLastAllow(_) => {},
        TaskSubmit(it) => {
            it.task.after.iter_mut().for_each(strip);
            it.task.deadline.iter_mut().for_each(shift);
            if let Some(StartAt::Second(at)) = &mut it.task.at {
                shift(at);
            }
        },
        TaskStart(it) => strip(&mut it.task_id),
        TaskResume(it) => {
            strip(&mut it.task_id);
            it.deadline.iter_mut().for_each(shift);
        },
        TaskSend(it) => strip(&mut it.task_id),
        TaskCancel(it) => strip(&mut it.task_id),
        TaskGet(it) => strip(&mut it.task_id),
        TaskLog(it) => strip(&mut it.task_id),
        TaskList(_) => {},
        TaskMarkRead(it) => it.task_id.iter_mut().for_each(strip),
        TaskDiff(it) => strip(&mut it.task_id),
        TaskMerge(it) => strip(&mut it.task_id),
        TaskDiscard(it) => strip(&mut it.task_id),
        TaskPrune(it) => shift(&mut it.before),
        Events(_) => {},
        EventClaim(_) => {},
        EventDone(_) => {},
        WorkspaceTrust(_) => {},
        WorkspaceRevoke(_) => {},
        WorkspaceList(_) => {},
        Usage(_) => {},
        UsageRefresh(_) => {},
        UsageAuthorize(_) => {},
        UsageRevoke(_) => {},
        UsageRemind(_) => {},
        ;
        Subscribe | Unsubscribe | Presence | Away | Open | Config | ApplyConfig | Ping | Status | Ls | Inbox
            | StatusLine | Machines | MachineRetry | Devices | DeviceName | DeviceUnpair | Simulate
            | WebPair | WebDevices | WebRevoke | TelegramPair | TelegramPaired
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{self, assert_revealed};
    use crate::model::{Answered, ConversationPage, TaskDetail, TaskDiff};
    use crate::protocol::SessionDetail;
    use crate::view::{self, Row};

    /// What each kind of reply that this text can be read as would show.
    fn shown(json: &str) -> Vec<Vec<Row>> {
        let from = Origin { machine: "box".parse().unwrap(), clock_ahead: -300 };
        let home = std::path::Path::new("/h");
        let session = |it: SessionDetail| {
            let requests = it.requests.iter().flat_map(|it| view::request(it, home));
            let steps = it.recent.iter().map(view::step);
            view::session(&it, home).into_iter().chain(requests).chain(steps).collect()
        };
        let entries = |it: ConversationPage| it.entries.iter().flat_map(view::entry).collect();
        let all = [
            read(json, from).map(session),
            read(json, from).map(entries),
            read(json, from).map(|it: TaskDetail| view::task::detail(&it, home)),
            read(json, from).map(|it: TaskDiff| view::diff::rows(&it)),
            read(json, from).map(|it: Answered| vec![Row::fact("", view::answered(&it).2)]),
        ];
        all.into_iter().flatten().collect()
    }

    #[test]
    fn fuzz_a_reply_from_another_machine_is_shown_as_text() {
        let task =
            r#""task_id":"task-0ww3kjs7","goal":"@","created_at":9,"message":"@","activity":"@""#;
        let seeds = [
            r#"{"session":{"id":"@","name":"@","cwd":"@","branch":"@","state":"waiting","summary":"@"},"last_prompt":"@",
              "recent":[{"seq":1,"at_ms":9,"kind":"prompt","text":"@"}],
              "requests":[{"id":"0ww3kjs6","tool":"@","hint":"@","session_id":"@","cwd":"@","kind":"permission","preview":"@","since":9,
                "reason":"@","input":{},"no_always":"@","action":{"subject":"@","note":"@","change":{"before":"a","after":"@"}}}]}"#.into(),
            r#"{"entries":[{"at_ms":9,"kind":"prompt","text":"@"}]}"#.into(),
            format!(r#"{{{task},"progress":"@","check_output":"@","changed_files":[{{"path":"@"}}]}}"#),
            format!(r#"{{"task":{{{task}}},"changes":{{"files":1,"insertions":1,"deletions":1}},"files":[{{"path":"@"}}],"patch":"@","with_base":true}}"#),
            r#"{"id":"0ww3kjs6","kind":"permission","outcome":"allowed","session_name":"@","tool":"@","subject":"@","rule":"@"}"#.into(),
        ]
        .map(|seed: String| seed.replace('@', "a\\u001b\u{202e}"));
        for seed in &seeds {
            assert!(!shown(seed).is_empty(), "{seed}");
        }
        fuzz::text(&seeds.each_ref().map(String::as_str), |json| {
            shown(json)
                .concat()
                .iter()
                .for_each(|row| assert_revealed(&format!("{}{}", row.gutter, row.text)));
        });
    }
}
