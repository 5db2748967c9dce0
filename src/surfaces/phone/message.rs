//! What the phone is told. All of it is masked, then revealed and cut.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::model::{Action, Question, RequestDetail, RequestKind};
use crate::protocol::Snapshot;
use crate::text::{self, Untrusted, mask};

/// A body's limit as JSON. ntfy allows 4,000 bytes with buttons, and a CLI question 2,000 chars.
pub const BODY_BYTES: usize = 1900;
/// Revealing can make a text nine times as long, and Telegram takes files of 50 MB.
const MAX_FULL_BYTES: usize = 4 << 20;
const FOOTER_BYTES: usize = 300;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub title: String,
    /// What is asked.
    pub text: String,
    /// Where the request comes from, and its id.
    pub footer: String,
    pub whole: bool,
}

pub fn size(text: &str) -> usize {
    serde_json::json!(text).to_string().len()
}

/// Fits `raw` into `bytes`, with its line breaks if it is whole. Also returns whether it is.
pub fn fit(raw: &str, bytes: usize) -> (String, bool) {
    let masked = mask(raw);
    let whole = (masked.len() <= 4 * bytes)
        .then(|| text::block(&masked).join("\n"))
        .filter(|whole| size(whole) <= bytes);
    let cut = || {
        (1..=20)
            .rev()
            .map(|share| text::excerpt(&masked, bytes * share / 20))
            .find(|cut| size(cut) <= bytes)
            .unwrap_or_default()
    };
    whole.map_or_else(|| (cut().into(), false), |whole| (whole, true))
}

/// The body without lines read from the user's file, which may hold secrets that no session saw.
fn shareable_body(action: &Action) -> Option<String> {
    let body = action.body.as_ref().map(Untrusted::raw)?;
    if !action.quotes_file {
        return Some(body.into());
    }
    let added: Vec<_> = body.lines().filter(|line| line.starts_with('+')).collect();
    (!added.is_empty()).then(|| added.join("\n"))
}

/// All of a request, masked and revealed. `None` if it is too large even for a file.
pub fn in_full(RequestDetail { request, action, questions, .. }: &RequestDetail) -> Option<String> {
    let whole = |raw: &str, line_break| text::block(mask(raw)).join(line_break);
    let (subject, body) = (action.subject.raw(), shareable_body(action));
    if subject.len() + body.as_ref().map_or(0, String::len) > MAX_FULL_BYTES {
        return None;
    } else if request.kind == RequestKind::Question {
        let all = questions.iter().map(whole_question).collect::<Vec<_>>().join("\n\n");
        return (all.len() <= MAX_FULL_BYTES).then_some(all);
    } else if request.kind == RequestKind::Plan {
        return Some(whole(body.as_deref().unwrap_or(subject), "\n"));
    }
    let parts = [
        // A mark ends each of a command's lines, so that none can imitate what follows it.
        Some(whole(subject, "⏎\n")),
        action.note.as_ref().map(|note| text::line(note).into()),
        action.quotes_file.then(|| "The lines that it removes stay on that machine.".into()),
        body.map(|body| whole(&body, "\n")),
        request.reason.as_ref().map(|why| format!("{}{}", request.reason_prefix(), mask(why))),
    ];
    Some(parts.into_iter().flatten().collect::<Vec<_>>().join("\n"))
}

/// The first few of these revealed lines, for a card whose file has them all.
pub fn beginning(whole: &str) -> String {
    whole.lines().take(10).map(|line| text::squeeze(line, 160)).collect::<Vec<_>>().join("\n")
}

/// The last lines of `raw` that fit into `bytes`, masked and revealed, after a mark if it is cut.
pub fn ending(raw: &str, bytes: usize) -> String {
    let masked = mask(raw);
    let (mut lines, mut used) = (Vec::new(), 0);
    for line in masked.trim().rsplit('\n') {
        let shown = text::block(line.trim_end()).concat();
        used += shown.len() + 1;
        if used > bytes {
            lines.extend(lines.is_empty().then(|| fit(line, bytes).0));
            lines.push("⟨the start is left out⟩".into());
            break;
        }
        lines.push(shown);
    }
    lines.reverse();
    lines.join("\n")
}

pub fn short(raw: &str, columns: usize) -> String {
    text::opening(mask(raw), columns).into()
}

impl Message {
    pub fn bare(words: &str) -> Self {
        Self { title: "ccbridge".into(), text: words.into(), ..Self::default() }
    }

    pub fn note(title: &str, body: &str) -> Self {
        Self { title: short(title, 80), text: fit(body, BODY_BYTES).0, ..Self::default() }
    }

    /// Builds a request's message, with a body of about `bytes`.
    pub fn of(detail: &RequestDetail, snapshot: &Snapshot, home: &Path, bytes: usize) -> Self {
        let RequestDetail { request, action, .. } = detail;
        let footer_bytes = FOOTER_BYTES.min(bytes / 3);
        let room = bytes - footer_bytes;
        let (what, (text, whole)) = match request.kind {
            RequestKind::Permission | RequestKind::Blocked => {
                let reason = request.reason.as_ref().map(|it| {
                    format!("{}{}", request.reason_prefix(), text::shorten(&mask(it), Some(80)))
                });
                let room = room - reason.as_deref().map_or(0, size);
                // A command's line breaks are shown as marks, so that it cannot imitate the footer.
                let (subject, whole) = fit(
                    action.subject.raw(),
                    if action.body.is_some() { room / 2 } else { room - 60 },
                );
                let subject = subject.replace('\n', "⏎");
                let rest = shareable_body(action)
                    .map(|body| fit(&body, room.saturating_sub(size(&subject) + 80)).0);
                let parts: Vec<_> = [Some(subject), action.note.clone(), rest, reason]
                    .into_iter()
                    .flatten()
                    .collect();
                (
                    format!("approve {}?", short(request.label().raw(), 40)),
                    (parts.join("\n"), whole),
                )
            }
            RequestKind::Question => {
                let each = room / detail.questions.len().max(1);
                let all: Vec<_> = detail
                    .questions
                    .iter()
                    .map(|question| self::question(question, each))
                    .collect();
                ("has a question".into(), (all.join("\n\n"), true))
            }
            RequestKind::Plan => (
                "has a plan".into(),
                fit(action.body.as_ref().unwrap_or(&action.subject).raw(), room),
            ),
            RequestKind::Terminal => (
                "is waiting".into(),
                (
                    format!("{}, which only its terminal can answer.", text::line(&action.subject)),
                    true,
                ),
            ),
        };
        let branch = snapshot
            .session_of(request)
            .and_then(|session| Some(session.branch.as_ref()?.raw().into()));
        let agent = request
            .agent_name
            .as_ref()
            .or(request.prompt.agent_type.as_ref())
            .map(|agent| format!("sub-agent {}", agent.raw()));
        let place: Vec<_> = [Some(text::tilde(request.prompt.cwd.raw(), home)), branch, agent]
            .into_iter()
            .flatten()
            .collect();
        let footer = format!(
            "{} · {}",
            fit(&place.join(" · ").replace('\n', " "), footer_bytes - 30).0,
            request.id()
        );
        Self {
            title: format!("{}: {what}", short(snapshot.name_of(request).raw(), 40)),
            text,
            footer,
            whole,
        }
    }

    pub fn body(&self) -> String {
        format!("{}\n\n{}", self.text, self.footer).trim_end().into()
    }
}

/// A question and its numbered options, each masked and revealed by `show`.
fn numbered(question: &Question, asked: String, show: impl Fn(&str) -> String) -> String {
    let option = |(number, option): (usize, &crate::model::QuestionOption)| {
        let words = match (option.label.raw(), option.description.raw()) {
            (label, "") => label.into(),
            (label, description) => format!("{label} — {description}"),
        };
        format!("\n{number}. {}", show(&words.replace('\n', " ")))
    };
    asked + &(1..).zip(&question.options).map(option).collect::<String>()
}

pub fn whole_question(question: &Question) -> String {
    let show = |raw: &str| text::block(mask(raw)).join("\n");
    numbered(question, show(question.question.raw()), show)
}

fn question(question: &Question, bytes: usize) -> String {
    let whole = whole_question(question);
    if size(&whole) <= bytes { whole } else { cut_question(question, bytes) }
}

/// The question and its options, cut to about `bytes`.
pub fn cut_question(question: &Question, bytes: usize) -> String {
    let each = bytes / 2 / question.options.len().max(1);
    numbered(question, fit(question.question.raw(), bytes / 2).0, |raw| {
        fit(raw, each.saturating_sub(6)).0
    })
}
