//! Keeps one machine linked: connects, and tries again when that fails.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::connection::Connection;
use super::service::{Contents, Message, Remote, Remotes};
use super::transport::{Pipe, failure};
use crate::config::{Config, Link, Paths};
use crate::model::{Code, LinkError, LinkFault, MachineState, Refusal, ReplyTo, Reporter};
use crate::protocol::{LinkGreeting, command};
use crate::sys::clock;

/// A connection that has lasted this long was sound, so its end is a first failure.
const RECOVERED_AFTER_MS: i64 = 60_000;

pub struct LinkTask {
    pub config: Link,
    pub paths: Paths,
    pub settings: watch::Receiver<Arc<Config>>,
    pub reporter: Reporter,
    pub remotes: watch::Sender<Remotes>,
    pub messages: mpsc::UnboundedReceiver<Message>,
    /// What that machine is told of who could answer here.
    pub presence: watch::Receiver<command::Presence>,
    /// Those who wait for the end of the next try.
    pub retrying: Vec<ReplyTo<()>>,
}

/// The pause before the next try, in milliseconds, after this many failures in a row.
fn pause(cause: LinkFault, failures: u32) -> i64 {
    let doubled =
        |first: i64, longest: i64| (first << failures.saturating_sub(1).min(10)).min(longest);
    match cause {
        LinkFault::ThisMachine => 3_600_000,
        LinkFault::LinkedTwice => 600_000,
        _ if cause.needs_person() => doubled(60_000, 600_000),
        // A short cut is over within a minute or two.
        LinkFault::Closed | LinkFault::Silent | LinkFault::Unreachable if failures <= 25 => {
            doubled(1000, 5000)
        }
        _ => doubled(1000, 60_000),
    }
}

impl LinkTask {
    pub async fn run(mut self) {
        let (mut failures, mut last_cause) = (0_u32, None);
        loop {
            let (config, paths) = (self.config.clone(), self.paths.clone());
            let mut connecting = Box::pin(Pipe::to_daemon(&config, &paths));
            let connected = loop {
                tokio::select! {
                    connected = &mut connecting => break connected,
                    Some(message) = self.messages.recv() => self.refuse(message),
                }
            };
            drop(connecting);
            let began = clock::since_boot();
            let error = match connected {
                Ok((pipe, greeting)) => Box::pin(self.stay_connected(pipe, greeting)).await,
                Err(error) => error,
            };
            let is_new = last_cause
                .replace(error.cause)
                .is_none_or(|last| last.needs_person() != error.cause.needs_person());
            let was_sound =
                clock::since_boot() - began > RECOVERED_AFTER_MS && error.cause != LinkFault::Flood;
            failures = if is_new || was_sound { 1 } else { failures.saturating_add(1) };
            let until = clock::since_boot() + pause(error.cause, failures);
            self.go_offline(error, failures == 1);
            while self.retrying.is_empty() {
                tokio::select! {
                    () = clock::sleep_through_suspend(until) => break,
                    Some(message) = self.messages.recv() => self.refuse(message),
                }
            }
            // The machine slept, and may be on another network now.
            if clock::since_boot() > until + RECOVERED_AFTER_MS
                && last_cause.is_some_and(|it| !it.needs_person())
            {
                failures = 0;
            }
        }
    }

    async fn stay_connected(&mut self, pipe: Pipe, greeting: LinkGreeting) -> LinkError {
        let Pipe { input, output, mut process } = pipe;
        let paths = self.paths.clone();
        let own_home =
            tokio::task::spawn_blocking(move || paths.home_identity()).await.unwrap_or_default();
        let id = Some(greeting.daemon_id).filter(|id| !id.is_empty());
        let has_id = |it: &&Remote| id.is_some() && it.daemon_id == id;
        if let Some(other) = self.remotes.borrow().values().find(has_id) {
            return failure(&self.config, LinkFault::LinkedTwice, other.status.name.name());
        }
        self.update(|remote| {
            remote.daemon_id = id;
            let version = crate::text::opening(&greeting.version, 40);
            remote.status.version = Some((*version).into());
            remote.status.home = Some(greeting.home)
                .filter(|home| home.is_absolute() && home.as_os_str().len() <= 1024);
            remote.home = serde_json::from_value(greeting.home_identity).unwrap_or_default();
            remote.shares_our_home = remote.home.is_shared_with(&own_home);
        });
        let fault = Connection::new(self, input, output).run().await;
        if fault == LinkFault::Closed {
            // ssh says why as it exits.
            process.exit_code().await;
        }
        process.failure(fault)
    }

    /// A command is never kept for later.
    fn refuse(&mut self, message: Message) {
        match message {
            Message::Command(_, reply) => {
                let remotes = self.remotes.borrow();
                let offline = remotes.get(&self.config.name).map(Remote::offline);
                let _ = reply
                    .send(Err(offline
                        .unwrap_or_else(|| Refusal::new(Code::Offline, "the link was removed"))));
            }
            Message::Retry(reply) => self.retrying.push(reply),
        }
    }

    fn update(&self, change: impl FnOnce(&mut Remote)) {
        self.remotes.send_modify(|all| all.get_mut(&self.config.name).map_or((), change));
    }

    pub fn publish(&mut self, contents: Contents) {
        self.update(|remote| {
            if remote.status.state != MachineState::Online {
                tracing::info!("machine {} is online", remote.status.name);
                (remote.status.state, remote.status.since) = (MachineState::Online, clock::now());
            }
            (remote.status.unlisted, remote.contents) = (contents.unlisted, contents);
        });
        self.retrying.drain(..).for_each(|reply| _ = reply.send(Ok(())));
    }

    /// It wakes nobody, since only `status` and `machines` give the delay.
    pub fn note_delay(&self, delay: Duration) {
        self.remotes.send_if_modified(|all| {
            let delay_ms = Some((delay.as_secs_f64() * 1e4).round() / 10.0);
            all.get_mut(&self.config.name)
                .into_iter()
                .for_each(|remote| remote.status.delay_ms = delay_ms);
            false
        });
    }

    /// Takes its sessions and requests off every surface.
    pub fn withdraw(&self) {
        self.update(|remote| {
            let status = &mut remote.status;
            if status.state != MachineState::Offline {
                (status.state, status.since) = (MachineState::Offline, clock::now());
            }
            (status.delay_ms, status.unlisted, remote.contents) = (None, 0, Contents::default());
            remote.daemon_id = None;
        });
    }

    fn go_offline(&mut self, error: LinkError, is_first: bool) {
        let name = self.config.name;
        if is_first {
            tracing::warn!("machine {name} is offline: {}", crate::text::line(error.describe()));
        }
        // A machine that is merely off or out of reach is not worth an interruption.
        if is_first && error.cause.needs_person() {
            let body = format!("{}. To mend it: {}", error.cause.words(), error.fix);
            self.reporter.notify(&format!("ccbridge: {name} is offline"), &body);
        }
        self.withdraw();
        // The same error again changes no heartbeat.
        let is_same =
            |old: &LinkError| !is_first && (old.cause, &old.said) == (error.cause, &error.said);
        self.update(|remote| {
            remote.status.last_error =
                remote.status.last_error.take().filter(is_same).or(Some(error.clone()))
        });
        self.retrying.drain(..).for_each(|reply| _ = reply.send(Ok(())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_is_tried_often_and_a_refusal_seldom() {
        let seconds = |cause, failures: [u32; 5]| failures.map(|count| pause(cause, count) / 1000);
        assert_eq!(seconds(LinkFault::Unreachable, [1, 2, 4, 25, u32::MAX]), [1, 2, 5, 5, 60]);
        assert_eq!(
            seconds(LinkFault::KeyRefused, [1, 2, 4, 25, u32::MAX]),
            [60, 120, 480, 600, 600]
        );
    }
}
