//! Puts the snapshot together from what each actor publishes.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, PoisonError};

use tokio::sync::watch;

use super::rights::Right;
use super::{Actors, Handle, Principal};
use crate::approvals::service::{Message, Reach};
use crate::machines::service::Remotes;
use crate::model::{
    LiveSessions, MachineStatus, PendingRequests, Request, RequestKind, Session, TokenTotals,
    Usage, Via,
};
use crate::protocol::{Away, Snapshot};
use crate::tasks::service::Summary;
use crate::text::{self, Revealed};

/// What the snapshot is made from.
#[derive(Clone)]
pub(super) struct Sources {
    sessions: watch::Receiver<LiveSessions>,
    requests: watch::Receiver<PendingRequests>,
    tokens: watch::Receiver<TokenTotals>,
    tasks: watch::Receiver<Summary>,
    usage: watch::Receiver<Vec<Usage>>,
    away: watch::Receiver<Away>,
    machines: watch::Receiver<Remotes>,
}

impl Sources {
    pub fn new(actors: &Actors, mut away: watch::Receiver<Away>) -> Self {
        // So that the first snapshot is built.
        away.mark_changed();
        Self {
            sessions: actors.live_sessions.clone(),
            requests: actors.approvals.pending.clone(),
            tokens: actors.tokens.totals.clone(),
            tasks: actors.task_summary.clone(),
            usage: actors.usage_headline.clone(),
            away,
            machines: actors.machines.clone(),
        }
    }

    /// Whether any has changed since the last call.
    fn take_change(&mut self) -> bool {
        self.sessions.borrow_and_update().has_changed()
            | self.requests.borrow_and_update().has_changed()
            | self.tokens.borrow_and_update().has_changed()
            | self.tasks.borrow_and_update().has_changed()
            | self.usage.borrow_and_update().has_changed()
            | self.away.borrow_and_update().has_changed()
            | self.machines.borrow_and_update().has_changed()
    }

    async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.sessions.changed() => {}
            Ok(()) = self.requests.changed() => {}
            Ok(()) = self.tokens.changed() => {}
            Ok(()) = self.tasks.changed() => {}
            Ok(()) = self.usage.changed() => {}
            Ok(()) = self.away.changed() => {}
            Ok(()) = self.machines.changed() => {}
        }
    }
}

impl Handle {
    /// Brings the snapshot up to date, and returns it.
    pub(super) fn refresh(&self) -> Arc<Snapshot> {
        let mut sources = self.shared.sources.lock().unwrap_or_else(PoisonError::into_inner);
        let fresh = sources.take_change().then(|| build(&sources));
        // An unchanged snapshot keeps its `Arc`, which shows that its JSON is still current.
        if let Some(fresh) = fresh.filter(|fresh| **self.snapshot.borrow() != *fresh) {
            self.shared.snapshot.send_replace(Arc::new(fresh));
        }
        self.snapshot.borrow().clone()
    }

    /// Refreshes the snapshot after each change, and tells the approvals if anybody can answer.
    pub async fn keep_publishing(self) {
        let mut sources = Sources::new(&self.shared.actors, self.shared.away.state.subscribe());
        let (mut presences, mut told) = (self.shared.presences.subscribe(), None);
        loop {
            let snapshot = self.refresh();
            let reach = |who: &Principal| match who.answered_by().via {
                _ if who.role(&snapshot.sessions).check(Right::Answer).is_err() => Reach::Nobody,
                // The only command that subscribes as able to answer is `top`.
                Via::Desktop | Via::Cli | Via::Web => Reach::Person,
                _ => Reach::Program,
            };
            let best = presences.borrow().values().map(reach).max().unwrap_or(Reach::Nobody);
            if told.replace(best) != Some(best) {
                self.shared.actors.approvals.mailbox.tell(Message::Reach(best));
            }
            drop(snapshot);
            tokio::select! {
                () = sources.changed() => {}
                Ok(()) = presences.changed() => {}
            }
        }
    }
}

fn build(sources: &Sources) -> Snapshot {
    let (live, pending) = (sources.sessions.borrow(), sources.requests.borrow());
    // Other threads write these. A second borrow would wait for ever behind a writer that waits.
    let (tokens, tasks, usage) =
        (sources.tokens.borrow(), sources.tasks.borrow(), sources.usage.borrow());
    // The approvals hear of a session's end a moment after it has left the list.
    let places: HashMap<_, _> = live.sessions.iter().map(|(key, _)| key).zip(0..).collect();
    let is_live =
        |(key, request): &&(_, Arc<Request>)| places.contains_key(key) || request.task_id.is_some();
    let requests: Vec<_> = pending.iter().filter(is_live).collect();

    let mut views: Vec<_> = live.sessions.iter().map(|(_, session)| session.clone()).collect();
    let place_of = |key| places.get(key).copied().unwrap_or(usize::MAX);
    for (key, request) in &requests {
        views.get_mut(place_of(key)).into_iter().for_each(|view| view.add_request(request));
    }
    let mut seen = HashSet::new();
    for (key, request) in requests.iter().filter(|(_, it)| {
        it.kind == RequestKind::Permission && seen.insert((&it.prompt.session_id, it.pid))
    }) {
        if let Some(view) = views.get_mut(place_of(key)) {
            view.agent_type.clone_from(&request.prompt.agent_type);
        }
    }
    let mut views: Vec<_> = views.into_iter().map(Session::finish).collect();
    views.iter_mut().for_each(|view| view.set_spent(tokens.of(&view.id)));

    let mut requests: Vec<_> = requests.iter().map(|(_, request)| request.clone()).collect();
    let (remotes, mut tasks) = (sources.machines.borrow(), tasks.clone());
    for contents in remotes.values().map(|remote| &remote.contents) {
        views.extend_from_slice(&contents.sessions);
        for listed in &contents.requests {
            // By age, which keeps the order that each machine's own requests have.
            let place = requests.iter().rposition(|it| {
                it.since <= listed.request.since || it.machine == listed.request.machine
            });
            requests.insert(place.map_or(0, |at| at + 1), listed.request.clone());
        }
        contents
            .task_counts
            .iter()
            .for_each(|(&status, count)| *tasks.counts.entry(status).or_default() += count);
        tasks.active.extend_from_slice(&contents.active_tasks);
        tasks.unread.extend_from_slice(&contents.unread_tasks);
    }
    let running = views.iter().filter(|view| view.running).count();
    let waiting = views.iter().filter(|view| view.waiting).count();
    let permissions = || requests.iter().filter(|request| request.kind == RequestKind::Permission);
    let mut seen = HashSet::new();
    let oldest = permissions().filter(|it| seen.insert((&it.prompt.session_id, it.pid)));
    let prompts: Vec<_> = oldest.map(|request| request.prompt.clone()).collect();
    Snapshot {
        total: views.len(),
        running,
        waiting,
        msg: Revealed::already(match (permissions().count(), prompts.first()) {
            (1, Some(only)) => format!("approve: {}", text::opening(&only.tool, 60)),
            (n @ 2.., _) => format!("approve: {n} pending"),
            _ if waiting > 0 => format!("waiting ({waiting})"),
            _ if running > 0 => format!("running ({running})"),
            _ if views.is_empty() => "no sessions".into(),
            _ => format!("idle ({})", views.len()),
        }),
        entries: live.entries.clone(),
        prompt: prompts.first().cloned(),
        prompts,
        requests,
        sessions: views,
        tokens: tokens.all,
        tokens_today: tokens.today,
        spending: tokens.spending.clone(),
        away: sources.away.borrow().away,
        usage: usage.first().cloned().unwrap_or_default(),
        more_usage: usage.iter().skip(1).cloned().collect(),
        tasks: tasks.counts,
        active_tasks: tasks.active,
        unread_tasks: tasks.unread,
        machines: remotes
            .values()
            .map(|it| MachineStatus { delay_ms: None, ..it.status.clone() })
            .collect(),
    }
}
