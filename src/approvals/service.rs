//! The loop around the broker: it feeds in messages and carries out the effects.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::broker::{Broker, Effect, Input};
use super::coverage::Holds;
pub use super::coverage::{Coverage, Reach};
use super::history;
use super::recent_names::RecentNames;
use crate::config::{Config, Paths};
use crate::model::{
    Answer, Answered, AnsweredBy, Delivery, HistoryRow, LiveSessions, Mailbox, PendingRequests,
    ReplyTo, Reporter, RequestDetail, RequestId, SessionChange, SessionId, WaiterId, WaiterReply,
};
use crate::sys::clock::Now;
use crate::sys::supervisor::Supervisor;

/// How many changes may share one update of the list.
const BATCH: usize = 64;
/// The reply to an Always waits this long for its rule to be logged, so that an undo which follows
/// at once removes that rule and not the one before.
const LOG_WAIT: Duration = Duration::from_secs(2);

pub enum Message {
    /// `by_id` is true if the answer named the request by its id.
    Answer {
        id: RequestId,
        by_id: bool,
        answer: Answer,
        by: AnsweredBy,
        reply: ReplyTo<Answered>,
    },
    /// Waits for the transcript to tell whether a recent answer decided its call.
    Confirm(RequestId, ReplyTo<bool>),
    /// Asks for those of these requests that are still pending.
    Details(Vec<RequestId>, ReplyTo<Vec<RequestDetail>>),
    /// These last five go to the broker unchanged.
    Dismissed(RequestId),
    Offers(u64, Option<Holds>),
    LinkOffers(u64, Option<Holds>),
    Reach(Reach),
    InView(RequestId),
}

#[derive(Clone)]
pub struct Handle {
    pub mailbox: Mailbox<Message>,
    pub changes: Mailbox<SessionChange>,
    pub history: Mailbox<history::Message>,
    pub pending: watch::Receiver<PendingRequests>,
    pub names: watch::Receiver<RecentNames>,
    pub coverage: watch::Receiver<Coverage>,
}

struct Service {
    broker: Broker,
    waiters: HashMap<WaiterId, Mailbox<WaiterReply>>,
    /// The callers that wait to hear whether an answer decided its call.
    confirming: Vec<(RequestId, ReplyTo<bool>)>,
    pending: watch::Sender<PendingRequests>,
    names: watch::Sender<RecentNames>,
    coverage: watch::Sender<Coverage>,
    history: Mailbox<history::Message>,
    rule_log: PathBuf,
}

pub fn start(
    paths: &Paths,
    mut config: watch::Receiver<Arc<Config>>,
    mut live: watch::Receiver<LiveSessions>,
    mut stopping: watch::Receiver<bool>,
    reporter: Reporter,
    supervisor: &Supervisor,
) -> Handle {
    let ((mailbox, mut messages), (changes, mut queue)) =
        (Mailbox::for_task(), Mailbox::for_task());
    let (pending, names) = (watch::Sender::default(), watch::Sender::default());
    let coverage = watch::Sender::new(Coverage::new());
    let first = config.borrow().clone();
    let (history, last_id) =
        history::start(paths, first.history.retention_days, names.clone(), reporter, supervisor);
    let handle = Handle {
        mailbox,
        changes,
        history: history.clone(),
        pending: pending.subscribe(),
        names: names.subscribe(),
        coverage: coverage.subscribe(),
    };
    let (broker, rule_log) = (Broker::new(first.approvals.clone(), last_id), paths.allow_log());
    let (waiters, confirming) = Default::default();
    let mut service =
        Service { broker, waiters, confirming, pending, names, coverage, history, rule_log };
    supervisor.spawn_task("approvals", async move {
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                // Answers first: a busy transcript must not hold one up.
                biased;
                // The surfaces are stopping, which must release no request: hooks reconnect.
                _ = stopping.changed() => std::future::pending().await,
                Ok(()) = config.changed() => service.configure(&config.borrow()),
                Some(message) = messages.recv() => service.on_message(message),
                Ok(()) = live.changed() => {
                    for (_, session) in &live.borrow().sessions {
                        service.remember(&session.id, session.name.raw(), session.cwd.raw());
                    }
                }
                1.. = queue.recv_many(&mut batch, BATCH) => batch.drain(..).for_each(|change| service.on_change(change)),
                () = Now::sleep_until_steady(service.broker.next_tick()) => service.step(Input::Tick),
            }
            service.publish();
        }
    });
    handle
}

impl Service {
    fn configure(&mut self, config: &Config) {
        self.broker.configure(config.approvals.clone());
        self.history.tell(history::Message::Retain(config.history.retention_days));
    }

    fn on_change(&mut self, change: SessionChange) {
        if let SessionChange::Requested(_, request) = &change {
            self.waiters.insert(request.waiter, request.replies.clone());
        }
        self.step(change.into());
    }

    fn on_message(&mut self, message: Message) {
        match message {
            Message::Answer { id, by_id, answer, by, reply } => {
                let result = self.broker.answer(id, by_id, answer, by, Now::read());
                let logging = self.apply_effects();
                // This task runs after the one that writes to the hook, so the ack never comes first.
                tokio::spawn(async move {
                    let Some(logging) = logging else { return drop(reply.send(result)) };
                    let added = matches!(timeout(LOG_WAIT, logging).await, Ok(Ok(true)));
                    let delivery = Some(if added { Delivery::Confirmed } else { Delivery::Sent });
                    let _ = reply.send(result.map(|answered| Answered { delivery, ..answered }));
                });
            }
            Message::Confirm(id, reply) => self.confirming.push((id, reply)),
            Message::Details(ids, reply) => {
                let details = ids.into_iter().filter_map(|id| self.broker.detail(id));
                let _ = reply.send(Ok(details.collect()));
            }
            Message::Dismissed(id) => self.step(Input::Dismissed(id)),
            Message::Offers(surface, holds) => self.step(Input::Offers(surface, holds)),
            Message::LinkOffers(link, holds) => self.step(Input::LinkOffers(link, holds)),
            Message::Reach(reach) => self.step(Input::Reach(reach)),
            Message::InView(id) => self.step(Input::InView(id)),
        }
    }

    fn step(&mut self, input: Input) {
        self.broker.step(input, Now::read());
        self.apply_effects();
    }

    /// Returns the task that logs a grant, if there was one.
    fn apply_effects(&mut self) -> Option<tokio::task::JoinHandle<bool>> {
        let mut logging = None;
        for effect in self.broker.take_effects() {
            match effect {
                Effect::Reply(waiter, reply) => {
                    let replies = match reply {
                        WaiterReply::Held(_) => self.waiters.get(&waiter).cloned(),
                        WaiterReply::End(_) => self.waiters.remove(&waiter),
                    };
                    if let Some(replies) = replies {
                        replies.tell(reply);
                    }
                }
                Effect::Record(row) => self.record(row),
                Effect::LogGrant(call, grant, row) => {
                    logging =
                        Some(tokio::spawn(call.log_grant(&grant, &row, self.rule_log.clone())))
                }
            }
        }
        logging
    }

    fn record(&self, row: Box<HistoryRow>) {
        let via = row.via.map(|via| format!(" via {via:?}")).unwrap_or_default();
        tracing::info!(request = %row.id, "{:?} request {}: {:?}{via}", row.kind, row.id, row.outcome);
        tracing::debug!(request = %row.id, tool = ?row.tool.raw(), subject = %row.subject, client = ?row.client, delivery = ?row.delivery);
        self.names.send_modify(|names| names.note_request(row.id));
        // A task is no live session, and a session may end before it is listed.
        if !self.names.borrow().sessions.contains_key(&row.session_id) {
            self.remember(&row.session_id, row.session_name.raw(), row.cwd.raw());
        }
        self.history.tell(history::Message::Record(row));
    }

    fn remember(&self, id: &SessionId, name: &str, cwd: &str) {
        self.names.send_modify(|names| {
            if let Some(session) = names.note_session(id, name, cwd) {
                self.history.tell(history::Message::Remember(session));
            }
        });
    }

    fn publish(&mut self) {
        let requests =
            self.broker.requests().map(|(key, request)| (key, request.clone())).collect();
        self.pending.send_if_modified(|old| std::mem::replace(old, requests) != *old);
        if *self.coverage.borrow() != *self.broker.coverage() {
            self.coverage.send_replace(self.broker.coverage().clone());
        }
        for (id, reply) in std::mem::take(&mut self.confirming) {
            match self.broker.confirmation(id) {
                Some(confirmation) => _ = reply.send(confirmation.into_result(id)),
                None if reply.is_closed() => {}
                None => self.confirming.push((id, reply)),
            }
        }
    }
}
