//! Carries out what surfaces ask, behind the guard.

use std::time::Duration;

use super::hub::{Hub, Subject};
use super::simulate;
use crate::approvals::{Input, Source};
use crate::intake::Now;
use crate::model::{Answer, Answered, Code, Delivery, Health, Refusal, Session, SessionState};
use crate::protocol::{SessionDetail, Status, Target};
use crate::surfaces::{Call, Who};
use crate::sys::disk;
use crate::{focus, setup};

/// The ack of an Always waits this long for its rule to be logged, so that an undo which follows at
/// once removes that rule and not the one before.
const LOG_WAIT: Duration = Duration::from_secs(2);

impl Hub {
    pub(super) fn on_call(&mut self, call: Call) {
        match call {
            Call::Answer(target, answer, who, reply) => {
                let result = self.answer(&target, answer, who);
                let logging = self.apply_broker_effects();
                self.publish();
                match logging {
                    None => _ = reply.send(result),
                    Some(logging) => {
                        tokio::spawn(async {
                            let added = matches!(
                                tokio::time::timeout(LOG_WAIT, logging).await,
                                Ok(Ok(true))
                            );
                            let delivery =
                                Some(if added { Delivery::Confirmed } else { Delivery::Sent });
                            let _ = reply
                                .send(result.map(|answered| Answered { delivery, ..answered }));
                        });
                    }
                }
            }
            Call::Confirm(id, reply) => {
                self.confirming.push((id, reply));
                self.send_confirmations();
            }
            Call::Dismissed(id) => self.feed(Input::Dismissed(id)),
            Call::Detail(id, reply) => {
                let gone =
                    || Refusal::new(Code::UnknownId, format!("no request '{id}' is pending"));
                let _ = reply.send(self.broker.detail(id).ok_or_else(gone));
            }
            Call::Show(target, reply) => _ = reply.send(self.show(&target)),
            Call::History { limit, session, reply } => self.query_history(limit, session, reply),
            Call::Send(target, text, who, reply) => self.send(&target, text, &who, reply),
            Call::Focus(target, who, reply) => {
                let session = self.find_session(&target);
                let command = self.config.borrow().focus.command.clone();
                tokio::spawn(async move {
                    let asker = who.acts_for.unwrap_or_default();
                    reply.send(async { focus::go_to(&session?, &command, &asker).await }.await)
                });
            }
            Call::Tokens(query, reply) => self.report_tokens(query, reply),
            Call::Order(order, who, reply) => self.order(order, &who, reply),
            Call::Away(on, who, reply) => _ = reply.send(self.set_away(on, &who)),
            Call::Locked(locked) => self.phone.locked = locked,
            Call::Offers(surface, holds) => self.feed(Input::Offers(surface, holds)),
            Call::Open(target, who, reply) => self.open_relay(&target, &who, reply),
            Call::Relays(relays) => self.phone.relays = Some(relays),
            Call::Config(reply) => _ = reply.send(Ok(self.settings())),
            Call::ApplyConfig(keys, who, reply) => match self.guard(&who) {
                Ok(()) => self.after_reading(|hub, reading| {
                    let released = move |key: &str| {
                        keys.as_ref().is_none_or(|keys| keys.iter().any(|named| named == key))
                    };
                    let _ = reply.send(hub.reload(reading, released));
                }),
                Err(refusal) => _ = reply.send(Err(refusal)),
            },
            Call::Status(reply) => _ = reply.send(Ok(self.status())),
            Call::Undo(who, reply) => match self.guard(&who) {
                Ok(()) => {
                    let (paths, log) = (self.paths.clone(), self.paths.allow_log());
                    tokio::spawn(async move {
                        let undone = disk::run(log, move || setup::undo_last_allow(&paths)).await;
                        reply.send(undone.unwrap_or_else(|error| {
                            Err(Refusal::new(Code::Failed, error.to_string()))
                        }))
                    });
                }
                Err(refusal) => _ = reply.send(Err(refusal)),
            },
            Call::Simulate(event, who, reply) => match self.guard(&who) {
                Ok(()) => {
                    _ = tokio::spawn(simulate::run(
                        event,
                        self.paths.home.as_path().into(),
                        self.intake(),
                        reply,
                    ))
                }
                Err(refusal) => _ = reply.send(Err(refusal)),
            },
            Call::Guard(who, reply) => _ = reply.send(self.guard(&who)),
            Call::Health(name, health) => self.set_health(name, health),
            Call::Presence(key, who) => {
                self.presences.remove(&key);
                self.presences.extend(who.map(|who| (key, who)));
                self.check_reach();
            }
        }
    }

    pub(super) fn send_confirmations(&mut self) {
        for (id, reply) in std::mem::take(&mut self.confirming) {
            match self.broker.confirmation(id) {
                Some(confirmation) => _ = reply.send(confirmation.into_result(id)),
                None if reply.is_closed() => {}
                None => self.confirming.push((id, reply)),
            }
        }
    }

    pub(super) fn check_reach(&mut self) {
        let reachable = self.presences.values().any(|who| self.guard(who).is_ok());
        self.feed(Input::Reachable(reachable));
    }

    /// Keeps a session from answering for its user. `docs/security.md` has its limits.
    pub(super) fn guard(&self, who: &Who) -> Result<(), Refusal> {
        let Some(pids) = &who.acts_for else { return Ok(()) };
        let message = match pids.iter().find_map(|&pid| self.sessions.name_of_process(pid)) {
            _ if who.delegated => {
                "only a person may do this, and it comes from inside a task; use another terminal"
                    .into()
            }
            Some(name) => format!(
                "only a person may do this, and it comes from inside the Claude Code session \
                 {name}; use another terminal"
            ),
            None if pids.is_empty() => {
                "cannot tell which process this comes from; stay connected until the ack".into()
            }
            None => return Ok(()),
        };
        Err(Refusal::new(Code::Guarded, message))
    }

    fn answer(&mut self, target: &Target, answer: Answer, who: Who) -> Result<Answered, Refusal> {
        let snapshot = self.publish();
        let found = self.names.request(&snapshot, target);
        // Nothing runs for a selftest, which answers from inside its own made-up session.
        if !found.as_ref().is_ok_and(|(request, _)| request.is_selftest()) {
            self.guard(&who).inspect_err(
                |_| tracing::warn!(client = ?who.client, "the guard refused an answer"),
            )?;
        }
        let (request, by_id) = found?;
        let source = Source { via: who.via, client: who.client };
        self.broker.answer(request.id(), by_id, answer, source, Now::read())
    }

    pub(super) fn find_session(&mut self, target: &Target) -> Result<Session, Refusal> {
        let snapshot = self.publish();
        self.names.session(&snapshot, target).cloned()
    }

    fn show(&mut self, target: &Target) -> Result<SessionDetail, Refusal> {
        let snapshot = self.publish();
        let named = match self.names.subject(&snapshot, target)? {
            Subject::Request(request) => Some(request),
            Subject::Session(_) => None,
        };
        if let Some(request) = named
            && let Some(name) = request.task_id.clone()
        {
            let (id, cwd) = (request.prompt.session_id.clone(), request.prompt.cwd.clone());
            let session = Session {
                id,
                cwd,
                name,
                running: true,
                waiting: true,
                state: SessionState::Waiting,
                unattended: true,
                ..Session::default()
            };
            let (requests, (last_prompt, recent, tokens)) =
                (self.broker.detail(request.id()).into_iter().collect(), Default::default());
            return Ok(SessionDetail { session, requests, last_prompt, recent, tokens });
        }
        let session = self.names.session(&snapshot, target)?;
        let ids = snapshot
            .requests_of(session)
            .map(|request| request.id())
            .filter(|&id| named.is_none_or(|named| named.id() == id));
        let requests = ids.filter_map(|id| self.broker.detail(id)).collect();
        let (last_prompt, recent) = self.sessions.recent(session, Now::read());
        Ok(SessionDetail {
            session: session.clone(),
            requests,
            last_prompt,
            recent,
            tokens: self.tokens.of(&session.id),
        })
    }

    fn status(&mut self) -> Status {
        let snapshot = self.publish();
        let mut health = self.health.clone();
        let hung: Vec<_> = self.hung_paths.iter().map(|path| path.display().to_string()).collect();
        if !hung.is_empty() {
            health.insert(
                "paths".into(),
                Health::failing(format!("no response from {}", hung.join(", "))),
            );
        }
        Status {
            name: "ccbridge".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            started_at: self.started_at,
            sessions: snapshot.total,
            requests: snapshot.requests.len(),
            health,
            scan: self.tokens.progress.get(),
        }
    }
}
