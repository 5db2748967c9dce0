//! Finds the request or session that a command names, among what is live and what has gone.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use crate::approvals::history::SessionFilter;
use crate::approvals::recent_names::{REMEMBERED, RecentNames};
use crate::model::name::{self, Fit, Named};
use crate::model::{
    Code, KnownSession, MachineState, Refusal, Request, RequestId, Session, TaskId,
};
use crate::protocol::{Snapshot, Target};
use crate::text;

/// What a name can stand for.
#[derive(Clone, Copy)]
enum Candidate<'a> {
    Request(&'a Arc<Request>, &'a Snapshot),
    Session(&'a Session, Option<&'a KnownSession>),
    /// A task that has not ended, as far as the snapshot tells.
    Task(TaskId),
    /// A session that has ended, or a task that once asked something.
    Gone(&'a KnownSession),
}

impl Named for Candidate<'_> {
    fn fit(&self, typed: &str) -> Option<Fit> {
        let former = |known: &KnownSession| {
            known.former_names.iter().any(|name| name == typed).then_some(Fit::Former)
        };
        let fits = match *self {
            Self::Request(request, _) => [Fit::of(typed, [request.id().to_string()]), None],
            Self::Session(live, known) => {
                [Fit::of(typed, [live.name.raw(), &live.id]), known.and_then(former)]
            }
            Self::Task(id) => {
                [Fit::of(typed, [id.to_string()]), (typed.parse() == Ok(id)).then_some(Fit::Whole)]
            }
            Self::Gone(known) => [Fit::of(typed, [&*known.name, &known.id]), former(known)],
        };
        let machine = match *self {
            Self::Request(request, _) => request.machine,
            Self::Session(session, _) => session.machine,
            Self::Task(id) => id.0.machine(),
            Self::Gone(_) => None,
        };
        let fit = fits.into_iter().flatten().min();
        match (machine, self) {
            (Some(machine), _) if machine.strip_from(typed).is_some() => fit,
            (Some(machine), Self::Session(session, _)) => {
                let own_name = machine.strip_from(session.name.raw());
                fit.or(Fit::of(typed, own_name)).and(Some(Fit::Elsewhere))
            }
            (Some(_), _) => fit.and(Some(Fit::Elsewhere)),
            (None, _) => fit,
        }
    }

    fn describe(&self) -> String {
        let session = |parts: [&str; 3]| parts.map(|part| text::excerpt(part, 200)).join("  ");
        match *self {
            Self::Request(request, snapshot) => describe_request(request, snapshot),
            Self::Session(live, _) => session([&live.id, live.name.raw(), live.cwd.raw()]),
            Self::Task(id) => id.to_string(),
            Self::Gone(known) if is_task(&known.name) => known.name.clone(),
            Self::Gone(known) => session([&known.id, &known.name, &known.cwd]) + "  (ended)",
        }
    }

    /// Task ids that are close in time start alike, so an ended task keeps a prefix ambiguous.
    fn has_ended(&self) -> bool {
        matches!(self, Self::Gone(known) if !is_task(&known.name))
    }

    /// One terminal goes through several sessions of one name, by `/clear` and `/resume`.
    fn is_same_as(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Gone(one), Self::Gone(other)) if one.name == other.name)
    }
}

pub fn is_task(name: &str) -> bool {
    name.starts_with("task-") && name.parse::<TaskId>().is_ok()
}

fn describe_request(request: &Request, snapshot: &Snapshot) -> String {
    let (name, label) = (snapshot.name_of(request), request.label());
    let (name, label) = (text::opening(name, 60), text::opening(label, 60));
    format!("{}  {name}  {label}: {}", request.id(), request.summary())
}

fn at_most_one(
    snapshot: &Snapshot,
    which: impl Fn(&Request) -> bool,
) -> Result<Option<&Arc<Request>>, Refusal> {
    let found: Vec<_> = snapshot.requests.iter().filter(|request| which(request)).collect();
    if found.len() < 2 {
        return Ok(found.first().copied());
    }
    Err(Refusal::ambiguous(
        format!("{} requests are waiting; name one by its id", found.len()),
        found.iter().map(|request| describe_request(request, snapshot)).collect(),
    ))
}

/// The request with exactly this id or `tool_use_id`.
fn request_with_id<'a>(
    snapshot: &'a Snapshot,
    typed: &str,
) -> Result<Option<&'a Arc<Request>>, Refusal> {
    let id = typed.parse().ok();
    // A gateway may give calls in different sessions the same `tool_use_id`.
    at_most_one(snapshot, |request| {
        id == Some(request.id()) || request.tool_use_id.as_deref() == Some(typed)
    })
}

fn not_pending(id: &str) -> Refusal {
    Refusal::new(
        Code::UnknownId,
        format!("no request '{id}' is pending; it may have been answered"),
    )
}

fn not_found(typed: &str) -> Refusal {
    let message = match is_task(typed) {
        true => format!("{typed} has no pending request and no terminal"),
        false => format!("no pending request or session is called '{typed}'"),
    };
    Refusal::new(Code::UnknownId, message)
}

fn has_ended(session: &KnownSession) -> Refusal {
    if is_task(&session.name) {
        return not_found(&session.name);
    }
    let refusal = Refusal::new(Code::UnknownId, format!("{} has ended", session.name));
    Refusal { ended: Some(Box::new(session.clone())), ..refusal }
}

/// The target of a read-only command.
pub enum Subject<'a> {
    Request(&'a Arc<Request>),
    Session(&'a Session),
}

/// Looks names up in one state of the daemon.
pub struct Finder<'a> {
    pub snapshot: &'a Snapshot,
    pub recent: &'a RecentNames,
}

impl<'a> Finder<'a> {
    fn find(&self, typed: &str) -> Result<Option<(Candidate<'a>, Fit)>, Refusal> {
        let snapshot = self.snapshot;
        if let Some(request) = request_with_id(snapshot, typed)? {
            return Ok(Some((Candidate::Request(request, snapshot), Fit::Whole)));
        }
        let asking = snapshot.requests.iter().filter_map(|r| r.task_id);
        let tasks: BTreeSet<TaskId> =
            asking.chain(snapshot.active_tasks.iter().map(|task| task.task_id)).collect();
        let live: HashSet<_> = snapshot.sessions.iter().map(|session| &session.id).collect();
        let mut gone: Vec<_> =
            self.recent.sessions.values().filter(|s| !live.contains(&s.id)).collect();
        gone.retain(|known| known.name.parse().map_or(true, |id| !tasks.contains(&id)));
        gone.sort_by_key(|session| Reverse(session.seen_at));
        let candidates =
            (snapshot.requests.iter().map(|request| Candidate::Request(request, snapshot)))
                .chain(
                    snapshot
                        .sessions
                        .iter()
                        .map(|s| Candidate::Session(s, self.recent.sessions.get(&s.id))),
                )
                .chain(tasks.into_iter().map(Candidate::Task))
                .chain(gone.into_iter().map(Candidate::Gone));
        let found = name::find(typed, candidates)?;
        if found.is_some_and(|(_, fit)| fit == Fit::Whole) {
            return Ok(found);
        }
        let ending = self.ids_ending_with(typed);
        let pending = at_most_one(snapshot, |request| ending.contains(&request.id()))?;
        if let Some(request) = pending {
            if let Some((local, fit)) = found
                && request.machine.is_some()
                && fit != Fit::Elsewhere
            {
                let both = vec![local.describe(), describe_request(request, snapshot)];
                return Err(Refusal::ambiguous(
                    format!("'{typed}' could mean either of these; name one"),
                    both,
                ));
            } else if ending.len() == 1 {
                return Ok(Some((Candidate::Request(request, snapshot), Fit::Whole)));
            }
            let message =
                format!("an earlier request's id also ends with '{typed}'; give all of it");
            return Err(Refusal::ambiguous(message, vec![describe_request(request, snapshot)]));
        }
        let is_whole_id = typed.parse::<RequestId>().is_ok();
        if !ending.is_empty() && (is_whole_id || found.is_none()) {
            let message =
                format!("no pending request is called '{typed}'; that one has been settled");
            return Err(Refusal::new(Code::UnknownId, message));
        }
        Ok(found)
    }

    /// The recent requests, pending or not, for which `typed` is enough of the id's end.
    fn ids_ending_with(&self, typed: &str) -> Vec<RequestId> {
        let remote =
            self.snapshot.requests.iter().filter(|it| it.machine.is_some()).map(|it| it.id());
        let ids = self.recent.requests().iter().copied().chain(remote);
        ids.filter(|id| id.ends_with(typed)).collect()
    }

    /// The one request that an answer to `target` can mean, and whether it was named by its id.
    pub fn request(&self, target: &Target) -> Result<(&'a Arc<Request>, bool), Refusal> {
        let snapshot = self.snapshot;
        let nothing = |message| Refusal::new(Code::NothingPending, message);
        let typed = match target {
            Target::Id(id) => {
                return Ok((request_with_id(snapshot, id)?.ok_or_else(|| not_pending(id))?, true));
            }
            Target::Only => {
                let only = at_most_one(snapshot, |_| true)?;
                let none = || {
                    let offline =
                        snapshot.machines.iter().filter(|it| it.state != MachineState::Online);
                    let notes: String =
                        offline.map(|it| format!("; {} is offline", it.name)).collect();
                    nothing(format!("nothing is waiting{notes}"))
                };
                return Ok((only.ok_or_else(none)?, false));
            }
            Target::Named(typed) => typed,
        };
        // Ids that are close in time start alike, so a prefix may be meant for an earlier one.
        let starts_an_id =
            RequestId::starting_with(typed).any(|ids| self.recent.has_request_in(ids));
        let (name, request) = match self.find(typed)?.ok_or_else(|| not_found(typed))? {
            (Candidate::Request(request, _), Fit::Whole) => return Ok((request, true)),
            (candidate, Fit::Start) if starts_an_id => {
                let message = format!(
                    "'{typed}' is the start of a request's id, and an answer takes all of one, or its last four characters"
                );
                let refusal = Refusal::new(Code::UnknownId, message);
                return Err(Refusal { candidates: vec![candidate.describe()], ..refusal });
            }
            (Candidate::Request(..), _) => return Err(not_pending(typed)),
            (Candidate::Gone(session), _) => return Err(has_ended(session)),
            (Candidate::Session(session, _), _) => {
                (session.name.raw().into(), at_most_one(snapshot, |r| r.belongs_to(session))?)
            }
            (Candidate::Task(id), _) => {
                let request = at_most_one(snapshot, |r| r.task_id == Some(id))?;
                (id.to_string(), request)
            }
        };
        Ok((request.ok_or_else(|| nothing(format!("{name} has no pending request")))?, false))
    }

    /// A task stands for its request.
    pub fn subject(&self, target: &Target) -> Result<Subject<'a>, Refusal> {
        let snapshot = self.snapshot;
        let typed = match (target, &snapshot.sessions[..], &snapshot.requests[..]) {
            (Target::Named(typed), ..) => typed,
            (Target::Only, _, [request]) if request.task_id.is_some() => {
                return Ok(Subject::Request(request));
            }
            (Target::Only, [only], _) => return Ok(Subject::Session(only)),
            (Target::Only, several @ [_, ..], []) => {
                let names =
                    several.iter().map(|session| text::line(&session.name).into()).collect();
                return Err(Refusal::ambiguous("nothing is waiting; name a session", names));
            }
            _ => return Ok(Subject::Request(self.request(target)?.0)),
        };
        match self.find(typed)?.ok_or_else(|| not_found(typed))?.0 {
            Candidate::Request(request, _) => Ok(Subject::Request(request)),
            Candidate::Session(session, _) => Ok(Subject::Session(session)),
            Candidate::Gone(session) => Err(has_ended(session)),
            Candidate::Task(id) => {
                let request = at_most_one(snapshot, |r| r.task_id == Some(id))?;
                request.map(Subject::Request).ok_or_else(|| not_found(&id.to_string()))
            }
        }
    }

    /// The live session that `target` names, or whose request it names.
    pub fn session(&self, target: &Target) -> Result<&'a Session, Refusal> {
        let snapshot = self.snapshot;
        let request = match (target, &snapshot.sessions[..]) {
            (Target::Only, [only]) => return Ok(only),
            _ => match self.subject(target)? {
                Subject::Session(session) => return Ok(session),
                Subject::Request(request) => request,
            },
        };
        let why = request.task_id.as_ref().map_or("its session has ended".into(), |task| {
            format!("{task} is a task, and has no terminal")
        });
        snapshot.session_of(request).ok_or_else(|| Refusal::new(Code::UnknownId, why))
    }

    /// Whose history `typed` asks for. A name stands for every session that has had it.
    pub fn filter(&self, typed: &str) -> Result<SessionFilter, Refusal> {
        let snapshot = self.snapshot;
        let by_id = |id: &str| SessionFilter { name: None, ids: vec![id.into()] };
        let by_name = |name: &str| {
            let named = self.recent.sessions.values().filter(|session| session.name == name);
            let ids = named.map(|session| session.id.clone()).collect();
            SessionFilter { name: Some(name.into()), ids }
        };
        // Two terminals may have one name or one id, and then the history of both is meant.
        if snapshot.sessions.iter().any(|session| session.name.raw() == typed) {
            return Ok(by_name(typed));
        } else if snapshot.sessions.iter().any(|session| *session.id == *typed) {
            return Ok(by_id(typed));
        }
        let (id, name) = match self.find(typed)?.map(|(candidate, _)| candidate) {
            Some(Candidate::Request(request, _)) => return Ok(by_id(&request.prompt.session_id)),
            Some(Candidate::Task(id)) => return Ok(by_name(&id.to_string())),
            Some(Candidate::Session(session, _)) => (&session.id, session.name.raw()),
            Some(Candidate::Gone(session)) => (&session.id, &*session.name),
            // The table may have sessions that are too old to be remembered here.
            None if self.recent.sessions.len() >= REMEMBERED || is_task(typed) => {
                return Ok(SessionFilter { name: Some(typed.into()), ids: vec![typed.into()] });
            }
            None => {
                return Err(Refusal::new(
                    Code::UnknownId,
                    format!("no session is called '{typed}'"),
                ));
            }
        };
        Ok(if id.starts_with(typed) && !name.starts_with(typed) {
            by_id(id)
        } else {
            by_name(name)
        })
    }
}
