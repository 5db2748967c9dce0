//! A request in full, for its card.

use std::path::Path;

use super::{block, lines, markdown};
use crate::model::{Grant, Question, RequestDetail, RequestKind};
use crate::protocol::Snapshot;
use crate::protocol::page::{PageFact, PageQuestion, PageRequest};
use crate::text::{self, Revealed};
use crate::view::{self, Tone};

pub fn request(detail: &RequestDetail, snapshot: &Snapshot, home: &Path) -> PageRequest {
    let RequestDetail { request, action, questions, no_always, .. } = detail;
    let session = snapshot.session_of(request);
    let home = request.machine.and_then(|it| snapshot.machine(it)?.home.as_deref()).unwrap_or(home);
    let sub_agent = request.agent_name.as_ref().or(request.prompt.agent_type.as_ref());
    let place = [
        Some(text::line(text::tilde(request.prompt.cwd.raw(), home))),
        session.and_then(|session| session.branch.as_ref()).map(text::line),
        sub_agent.map(|name| text::line(format!("sub-agent {}", name.raw()))),
    ];
    let plan = action.body.as_ref().unwrap_or(&action.subject).raw();
    let rows = match (&action.change, &action.body) {
        _ if request.kind == RequestKind::Question && !questions.is_empty() => Vec::new(),
        _ if request.kind == RequestKind::Plan => view::quoted(Tone::Plain, plan).collect(),
        (Some(change), _) => view::request::diff(change),
        (None, body) => body.iter().flat_map(|it| view::quoted(Tone::Plain, it.raw())).collect(),
    };
    PageRequest {
        id: request.id(),
        kind: request.kind,
        label: text::opening(request.label(), 80),
        product: request.agent.names().product,
        place: Revealed::already(place.into_iter().flatten().collect::<Vec<_>>().join(" · ")),
        subject: block(action.file.as_ref().unwrap_or(&action.subject)),
        note: action.note.as_ref().map(text::line),
        reason: request.reason.clone(),
        lines: lines(rows),
        plan: if request.kind == RequestKind::Plan { markdown::parse(plan) } else { Vec::new() },
        questions: questions.iter().map(question).collect(),
        // The page shows each one's label, and is sent no text that is not revealed.
        grants: request.grants.iter().map(|it| Grant { rules: Vec::new(), ..it.clone() }).collect(),
        no_always: no_always.as_ref().map(text::line),
    }
}

fn question(question: &Question) -> PageQuestion {
    let options = question.options.iter().map(|option| PageFact {
        name: text::line(&option.label),
        text: text::line(&option.description),
    });
    PageQuestion {
        question: block(&question.question),
        options: options.collect(),
        multi_select: question.multi_select,
    }
}
