//! Puts the heartbeat together from the actors' state.

use std::collections::HashSet;

use crate::approvals::Broker;
use crate::model::RequestKind;
use crate::protocol::Snapshot;
use crate::sessions::Sessions;
use crate::text;

pub fn build(
    sessions: &Sessions,
    broker: &Broker,
    tokens: &super::tokens::Tokens,
    work: &super::work::Summary,
    away: bool,
) -> Snapshot {
    let asking: HashSet<_> = broker.requests().map(|(session, _)| session).collect();
    let permissions =
        || broker.requests().filter(|(_, request)| request.kind == RequestKind::Permission);
    let mut seen = HashSet::new();
    let oldest: Vec<_> = permissions()
        .filter(|(_, r)| seen.insert((&r.prompt.session_id, r.pid)))
        .map(|(_, r)| r)
        .collect();

    let mut views = sessions.views(|session| asking.contains(&session));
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
        msg: match (permissions().count(), prompts.first()) {
            (1, Some(only)) => format!("approve: {}", text::opening(&only.tool, 60)),
            (n @ 2.., _) => format!("approve: {n} pending"),
            _ if waiting > 0 => format!("waiting ({waiting})"),
            _ if running > 0 => format!("running ({running})"),
            _ if views.is_empty() => "no sessions".into(),
            _ => format!("idle ({})", views.len()),
        },
        entries: sessions.entries(),
        prompt: prompts.first().cloned(),
        prompts,
        requests: broker.requests().map(|(_, request)| request.clone()).collect(),
        sessions: views,
        tokens: tokens.figures.all,
        tokens_today: tokens.figures.today,
        away,
        usage: work.usage.clone(),
        tasks: work.counts.clone(),
        active_tasks: work.active.clone(),
    }
}
