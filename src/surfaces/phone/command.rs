//! `emit.phone.command`: a program of the user's, run once for each request.

use std::collections::{BTreeSet, VecDeque};
use std::process::Stdio;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::process::{Pid, Signal, kill_process_group};

use super::escalation::Escalation;
use super::message::Message;
use super::{recall, remember};
use crate::config::{Paths, Phone};
use crate::process;
use crate::protocol::{Health, RequestId, Via, word};
use crate::surfaces::{Call, Handle, Who};

pub const NAME: &str = "phone-cmd";
const MAX_RUNNING: usize = 4;
const REMEMBERED: usize = 4096;

pub async fn run(mut handle: Handle, config: Phone, paths: Paths) {
    let (mut escalation, file) =
        (Escalation::new(&handle, &config, &paths), paths.runtime.join("phone-command.json"));
    let (mut sent, mut running, mut notes) =
        (recall::<BTreeSet<RequestId>>(&file), FuturesUnordered::new(), VecDeque::new());
    let _presence = handle.presence(Who::at(Via::Phone, NAME));
    handle.tell(Call::Health(NAME, Health::ok("ready")));
    loop {
        for request in escalation.due() {
            if running.len() < MAX_RUNNING && sent.insert(request.id()) {
                if sent.len() > REMEMBERED {
                    sent.pop_first();
                }
                remember(&file, &sent);
                let read = escalation.read(request.id()).await;
                running.extend(read.map(|(_, message)| {
                    execute(&config, message, Some(request.id()), word(request.kind))
                }));
            }
        }
        while running.len() < MAX_RUNNING
            && let Some(message) = notes.pop_front()
        {
            running.push(execute(&config, message, None, "done".into()));
        }
        tokio::select! {
            news = escalation.changed() => notes.extend(news.filter(|_| notes.len() < 16).map(|news| news.message)),
            Some((id, result)) = running.next() => {
                id.into_iter().filter(|_| result.is_ok()).for_each(|id| escalation.is_on_phone(id));
                handle.tell(Call::Health(NAME, result.map_or_else(Health::failing, |()| Health::ok("its last run went well"))));
            }
            _ = handle.stopping.changed() => return,
        }
    }
}

async fn execute(
    config: &Phone,
    message: Message,
    id: Option<RequestId>,
    kind: String,
) -> (Option<RequestId>, Result<(), String>) {
    let (words, limit) = (&config.command.0, Duration::from_millis(config.command_timeout_ms));
    let mut command = process::user_command(&words[0]);
    command
        .args(&words[1..])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .kill_on_drop(true);
    command.envs([
        ("CCBRIDGE_BODY", message.body()),
        ("CCBRIDGE_TITLE", message.title),
        ("CCBRIDGE_KIND", kind),
    ]);
    let result = async {
        command.env("CCBRIDGE_ID", id.map(String::from).unwrap_or_default());
        let mut child = process::spawn(&mut command)
            .await
            .map_err(|error| format!("cannot run it: {error}"))?;
        match tokio::time::timeout(limit, child.wait()).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(format!("it ended with {status}")),
            _ => {
                // It has not been reaped, so the group is still its own.
                child
                    .id()
                    .and_then(|pid| Pid::from_raw(pid as i32))
                    .map(|group| kill_process_group(group, Signal::KILL));
                Err(format!("it was stopped after {} ms", limit.as_millis()))
            }
        }
    };
    (id, result.await)
}
