//! `emit.phone.command`: a program of the user's, run once for each request.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::process::Stdio;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::time::{Instant, sleep_until, timeout};

use super::escalation::Escalation;
use super::message::{BODY_BYTES, Message};
use super::{load_state, save_state};
use crate::api::{Handle, Offer};
use crate::config::{Paths, Phone};
use crate::model::{Health, RequestId, wire_name};
use crate::sys::backoff::Backoff;
use crate::sys::process;

pub const NAME: &str = "phone-cmd";
const MAX_RUNNING: usize = 4;
const MAX_NOTES: usize = 16;
const REMEMBERED: usize = 4096;
/// A command may page the user and fail all the same, so the tries for a request are limited.
const MAX_TRIES: u32 = 6;

enum Failure {
    Failed(String),
    /// The command was stopped, but may have reached the user, so it is not run again.
    Stopped(Duration),
}

/// A request whose command has failed.
struct Retry {
    failures: u32,
    /// `None` while the command runs, and after its last try.
    at: Option<Instant>,
}

pub async fn run(mut handle: Handle, config: Phone, paths: Paths) {
    let started_file = paths.runtime.join("phone-command.json");
    let delivered_file = paths.runtime.join("phone-command-delivered.json");
    let (mut started, mut delivered): (BTreeSet<_>, BTreeSet<_>) =
        (load_state(&started_file), load_state(&delivered_file));
    let mut escalation = Escalation::new(&handle, &config, &paths, delivered.iter().copied());
    let (mut running, mut notes) = (FuturesUnordered::new(), VecDeque::new());
    let mut retries = BTreeMap::<RequestId, Retry>::new();
    let add = |ids: &mut BTreeSet<RequestId>, id, file| {
        if ids.insert(id) {
            if ids.len() > REMEMBERED {
                ids.pop_first();
            }
            save_state(file, ids);
        }
    };
    handle.reporter.set_health(NAME, Health::ok("ready"));
    loop {
        let (due, now) = (escalation.due().await, Instant::now());
        retries.retain(|&id, _| escalation.takes(id));
        for request in due {
            let id = request.id();
            if running.len() == MAX_RUNNING {
                break;
            }
            let again = retries.get_mut(&id).and_then(|retry| retry.at.take_if(|at| *at <= now));
            if again.is_some() || !started.contains(&id) {
                add(&mut started, id, &started_file);
                if let Some((_, message)) = escalation.read(id, BODY_BYTES).await {
                    running.push(execute(&config, message, Some(id), wire_name(request.kind)));
                }
            }
        }
        while running.len() < MAX_RUNNING
            && let Some(message) = notes.pop_front()
        {
            running.push(execute(&config, message, None, "done".into()));
        }
        escalation.declare(|request| match request.id() {
            id if delivered.contains(&id) => Offer::Held(config.hold_ms),
            id if retries.contains_key(&id) => Offer::Declined,
            _ => Offer::Expected,
        });
        let retry_at = retries.values().filter_map(|retry| retry.at).filter(|&at| at > now).min();
        tokio::select! {
            heard = escalation.changed() => {
                let news = escalation.news(heard).await;
                notes.extend(news.filter(|_| notes.len() < MAX_NOTES).map(|news| news.message));
            }
            Some((id, result)) = running.next() => {
                match (id, &result) {
                    (Some(id), Ok(())) => add(&mut delivered, id, &delivered_file),
                    (Some(id), Err(failure)) => retries.entry(id).or_insert(Retry { failures: 0, at: None }).on_failure(failure),
                    (None, _) => {}
                }
                handle.reporter.set_health(NAME, health(result));
            }
            Some(()) = OptionFuture::from(retry_at.map(sleep_until)) => {}
            _ = handle.stopping.changed() => return,
        }
    }
}

impl Retry {
    fn on_failure(&mut self, failure: &Failure) {
        self.failures += 1;
        let again = matches!(failure, Failure::Failed(_)) && self.failures < MAX_TRIES;
        self.at = again.then(|| Instant::now() + Backoff::after(self.failures));
    }
}

fn health(result: Result<(), Failure>) -> Health {
    match result {
        Ok(()) => Health::ok("its last run went well"),
        Err(Failure::Failed(why)) => Health::failing(why),
        Err(Failure::Stopped(limit)) => {
            Health::failing(format!("it was stopped after {} ms", limit.as_millis()))
        }
    }
}

async fn execute(
    config: &Phone,
    message: Message,
    id: Option<RequestId>,
    kind: String,
) -> (Option<RequestId>, Result<(), Failure>) {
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
            .map_err(|error| Failure::Failed(format!("cannot run it: {error}")))?;
        match timeout(limit, child.wait()).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(Failure::Failed(format!("it ended with {status}"))),
            _ => {
                // The child has not been reaped, so its process group id cannot have been reused.
                child
                    .id()
                    .and_then(|pid| Pid::from_raw(pid as i32))
                    .map(|group| kill_process_group(group, Signal::KILL));
                Err(Failure::Stopped(limit))
            }
        }
    };
    (id, result.await)
}
