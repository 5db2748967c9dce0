//! Puts the snapshot together from what each actor publishes.

use std::collections::HashSet;
use std::sync::Arc;

use super::rights::Right;
use super::{Actors, Handle, Principal};
use crate::approvals::service::Message;
use crate::model::{Request, RequestKind, Session};
use crate::protocol::Snapshot;
use crate::text::{self, Revealed};

impl Handle {
    /// Brings the snapshot up to date, and returns it.
    pub(super) fn refresh(&self) -> Arc<Snapshot> {
        let fresh = build(&self.shared.actors, self.shared.away.state.borrow().away);
        // An unchanged snapshot keeps its `Arc`, which shows that its JSON is still current.
        if **self.snapshot.borrow() != fresh {
            self.shared.snapshot.send_replace(Arc::new(fresh));
        }
        self.snapshot.borrow().clone()
    }

    /// Refreshes the snapshot after each change, and tells the approvals if anybody can answer.
    pub async fn keep_publishing(self) {
        let actors = &self.shared.actors;
        let (mut live, mut pending) =
            (actors.live_sessions.clone(), actors.approvals.pending.clone());
        let (mut tasks, mut usage) = (actors.task_summary.clone(), actors.usage_headline.clone());
        let (mut tokens, mut away) =
            (actors.tokens.totals.clone(), self.shared.away.state.subscribe());
        let (mut presences, mut told) = (self.shared.presences.subscribe(), None);
        loop {
            let snapshot = self.refresh();
            let may_answer =
                |who: &Principal| who.role(&snapshot.sessions).check(Right::Answer).is_ok();
            let reachable = presences.borrow().values().any(may_answer);
            if told.replace(reachable) != Some(reachable) {
                actors.approvals.mailbox.tell(Message::Reachable(reachable));
            }
            drop(snapshot);
            tokio::select! {
                Ok(()) = live.changed() => {}
                Ok(()) = pending.changed() => {}
                Ok(()) = tokens.changed() => {}
                Ok(()) = tasks.changed() => {}
                Ok(()) = usage.changed() => {}
                Ok(()) = away.changed() => {}
                Ok(()) = presences.changed() => {}
            }
        }
    }
}

fn build(actors: &Actors, away: bool) -> Snapshot {
    let (live, pending) = (actors.live_sessions.borrow(), actors.approvals.pending.borrow());
    let (tokens, tasks) = (actors.tokens.totals.borrow(), actors.task_summary.borrow());
    // The approvals hear of a session's end a moment after it has left the list.
    let keys: HashSet<_> = live.sessions.iter().map(|(key, _)| key).collect();
    let is_live =
        |(key, request): &&(_, Arc<Request>)| keys.contains(key) || request.task_id.is_some();
    let requests: Vec<_> = pending.iter().filter(is_live).collect();
    let asking: HashSet<_> = requests.iter().map(|(key, _)| key).collect();
    let permissions =
        || requests.iter().filter(|(_, request)| request.kind == RequestKind::Permission);
    let mut seen = HashSet::new();
    let oldest: Vec<_> = permissions()
        .filter(|(_, r)| seen.insert((&r.prompt.session_id, r.pid)))
        .map(|(_, r)| r)
        .collect();

    let complete =
        |(key, session): &(_, Session)| session.clone().with_request(asking.contains(key));
    let mut views: Vec<_> = live.sessions.iter().map(complete).collect();
    for request in oldest.iter().filter(|request| request.prompt.agent_type.is_some()) {
        if let Some(view) = views.iter_mut().find(|view| request.belongs_to(view)) {
            view.agent_type.clone_from(&request.prompt.agent_type);
        }
    }
    views.iter_mut().for_each(|view| view.tokens = tokens.of(&view.id).output);
    let running = views.iter().filter(|view| view.running).count();
    let waiting = views.iter().filter(|view| view.waiting).count();
    let prompts: Vec<_> = oldest.iter().map(|request| request.prompt.clone()).collect();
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
        requests: requests.iter().map(|(_, request)| request.clone()).collect(),
        sessions: views,
        tokens: tokens.all,
        tokens_today: tokens.today,
        away,
        usage: actors.usage_headline.borrow().clone(),
        tasks: tasks.counts.clone(),
        active_tasks: tasks.active.clone(),
    }
}
