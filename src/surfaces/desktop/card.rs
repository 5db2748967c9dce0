//! What each notification says.

use std::path::Path;

use unicode_width::UnicodeWidthStr;

use super::style::Style;
use crate::config::Urgency;
use crate::protocol::{Detail, Done, Kind, Request, RequestId, Session, Snapshot};
use crate::text;

pub const ONCE: &str = "once";
pub const ALWAYS: &str = "always";
pub const DENY: &str = "deny";
/// Servers run this one on a click on the body, so it never decides anything.
pub const FOCUS: &str = "default";
/// Before an option's number.
pub const CHOICE: &str = "choice-";
const REPLY: &str = "inline-reply";

/// Of a change or a plan, so that three cards still fit on a screen.
const MAX_QUOTED: usize = 11;

#[derive(Debug)]
pub struct Card {
    pub title: String,
    pub body: String,
    /// Keys and labels.
    pub actions: Vec<(String, String)>,
    pub urgency: Urgency,
    /// 0 keeps it until it is closed.
    pub expire_ms: i32,
}

pub fn request(
    detail: &Detail,
    snapshot: &Snapshot,
    home: &Path,
    style: &Style,
    urgency: Urgency,
) -> Card {
    let Detail { request, action, .. } = detail;
    let session = snapshot.session_of(request);
    let name =
        Some(snapshot.name_of(request)).filter(|name| !name.is_empty()).unwrap_or("Claude Code");
    let is_file = action.subject.starts_with('/') && request.prompt.tool != "Bash";
    let subject = if is_file { text::tilde(&action.subject, home) } else { action.subject.clone() };

    // Room is given out in the order of what a person most needs to see.
    let options = option_actions(detail, style);
    let footer = footer(request, options.is_some(), session, home, style);
    let mut room = Room { style, lines: style.lines - footer.len() };
    let again = request
        .asked_again
        .then(|| "asked again despite its rule".to_owned())
        .filter(|line| room.take(line));
    let change = match (&action.note, &action.body) {
        (Some(note), Some(body)) => Some((format!("{note}:"), body.as_str())),
        (Some(note), None) => Some((note.clone(), "")),
        (None, body) => body.as_deref().map(|body| (String::new(), body)),
    };
    let kept = change.as_ref().map_or(0, |(note, body)| {
        if text::fits(body, style.columns.saturating_sub(note.width() + 1)) { 1 } else { 2 }
    });
    let kept = kept.min(room.lines - 1);
    room.lines -= kept;
    let subject = room.fill("", &subject, usize::MAX);
    let rule = request.always.as_ref().map(|rule| format!("Always: {}", text::line(rule)));
    let always = rule.filter(|line| room.take(line));
    let activity = session.and_then(|session| session.activity.clone());
    let activity = activity.filter(|line| request.kind == Kind::Terminal && room.take(line));
    let agent = request
        .prompt
        .agent_type
        .as_ref()
        .map(|agent| format!("from sub-agent {}", text::opening(agent, 24)));
    let agent = agent.filter(|line| room.take(line));
    room.lines += kept;
    let change = change
        .map(|(note, body)| room.quote(&note, body).unwrap_or_else(|| room.fill(&note, body, 5)));

    let mut body = vec![style.styled("b", &subject)];
    body.extend([change, again, activity].iter().flatten().map(|line| style.styled("", line)));
    body.extend(agent.iter().chain(&always).chain(&footer).map(|line| style.styled("i", line)));

    let mut actions = options.unwrap_or_default();
    if request.kind == Kind::Permission {
        let buttons =
            [Some((ONCE, "Approve")), always.and(Some((ALWAYS, "Always"))), Some((DENY, "Deny"))];
        actions
            .extend(buttons.into_iter().flatten().map(|(key, label)| (key.into(), label.into())));
    }
    if style.inline_reply && detail.questions.len() == 1 {
        actions.push((
            REPLY.into(),
            if request.kind == Kind::Plan { "Send back" } else { "Reply" }.into(),
        ));
    }
    actions.extend(request.task_id.is_none().then(focus_action));
    let what = match request.kind {
        Kind::Permission if request.prompt.tool.starts_with("mcp__") => "approve MCP tool?".into(),
        Kind::Permission => format!("approve {}?", request.prompt.tool),
        Kind::Question => "has a question".into(),
        Kind::Plan => "has a plan".into(),
        Kind::Terminal => "is waiting".into(),
    };
    Card { title: style.title(name, &what), body: body.join("\n"), actions, urgency, expire_ms: 0 }
}

fn focus_action() -> (String, String) {
    (FOCUS.into(), "Go to the terminal".into())
}

/// A lone question's options, if it and all of them can be shown whole.
fn option_actions(detail: &Detail, style: &Style) -> Option<Vec<(String, String)>> {
    let [question] = &detail.questions[..] else { return None };
    let labels: Vec<_> = question.options.iter().map(|option| text::line(&option.label)).collect();
    // Buttons share one row, and a menu gives each its own.
    let width = if style.buttons { style.columns / labels.len().max(1) } else { style.columns };
    let fits = (2..=style.options).contains(&labels.len())
        && labels.iter().all(|label| label.width() <= width)
        && style.height(&text::excerpt(&question.question, 400))
            <= style.paragraph.min(style.lines - 3);
    let action = |(number, label): (usize, String)| (format!("{CHOICE}{number}"), label);
    (detail.request.kind == Kind::Question && !question.multi_select && fits)
        .then(|| (1..).zip(labels).map(action).collect())
}

/// The lines of a body that are still free.
struct Room<'a> {
    style: &'a Style,
    lines: usize,
}

impl Room<'_> {
    /// Takes room for revealed text that is shown whole or not at all.
    fn take(&mut self, revealed: &str) -> bool {
        let height = self.style.height(revealed);
        let fits = height <= self.lines.min(self.style.paragraph);
        self.lines -= if fits { height } else { 0 };
        fits
    }

    /// Whole lines from both ends of `raw`, behind a bar. `None` if there is no room for two.
    fn quote(&self, note: &str, raw: &str) -> Option<String> {
        let (room, total) = (self.lines.min(MAX_QUOTED), raw.lines().count());
        let row = |line: &str| {
            let row = text::fits(line, room * self.style.columns)
                .then(|| format!("│ {}", text::block(line).concat()))?;
            Some(row).filter(|row| self.style.height(row) <= self.style.paragraph)
        };
        (2..=total.min(room)).rev().find_map(|kept| {
            let mut rows: Vec<_> = raw
                .lines()
                .take(kept - kept / 2)
                .chain(raw.lines().skip(total - kept / 2))
                .map(row)
                .collect::<Option<_>>()?;
            let cut =
                (kept < total).then(|| format!(" ⟨{} cut⟩", text::count(total - kept, "line")));
            rows.splice(kept - kept / 2..kept - kept / 2, cut.as_ref().map(|_| "⟨…⟩".into()));
            let quoted = format!("{note}{}\n{}", cut.unwrap_or_default(), rows.join("\n"))
                .trim_start()
                .to_owned();
            // `lines` would drop a CR unseen.
            (self.style.height(&quoted) <= room && !raw.contains('\r')).then_some(quoted)
        })
    }

    /// Our own `lead`, then as much of `raw` as fits in at most `most` lines.
    fn fill(&mut self, lead: &str, raw: &str, most: usize) -> String {
        let lines = self.lines.min(most).max(1);
        let joined = |gap: &str, rest: &str| {
            if lead.is_empty() { rest.into() } else { format!("{lead}{gap}{rest}") }
        };
        let shown = self
            .style
            .fit(lines, |width| joined(" ", &text::excerpt(raw, width)).trim_end().into());
        // The marks stay, since GNOME turns line breaks into spaces.
        let broken = text::fits(raw, lines * self.style.columns)
            .then(|| joined("\n", &text::line(raw).replace('⏎', "⏎\n")));
        let broken = broken
            .filter(|broken| raw.contains('\n') && self.style.height(broken.trim_end()) <= lines);
        let shown = broken.map_or(shown, |broken| broken.trim_end().into());
        self.lines = self.lines.saturating_sub(self.style.height(&shown));
        shown
    }
}

/// Where it is, and how to answer. The id also keeps servers from merging identical requests.
fn footer(
    request: &Request,
    has_options: bool,
    session: Option<&Session>,
    home: &Path,
    style: &Style,
) -> Vec<String> {
    let id = request.id();
    let how = match request.kind {
        Kind::Permission if style.buttons => id.to_string(),
        Kind::Permission if style.menu => format!("dunstctl context, or ccbridge ok {id}"),
        Kind::Permission => format!("ccbridge ok {id}"),
        Kind::Question if has_options && style.buttons => id.to_string(),
        Kind::Question if has_options && style.menu => {
            format!("dunstctl context, or ccbridge answer {id}")
        }
        Kind::Question | Kind::Plan => format!("ccbridge answer {id}"),
        Kind::Terminal => format!("ccbridge focus {id}"),
    };
    let place = |spare| style.place(&request.prompt.cwd, session, home, spare);
    match how.width() + 3 {
        spare if spare + 10 <= style.columns => vec![format!("{} · {how}", place(spare))],
        _ => vec![place(0), how],
    }
}

pub fn summary(ids: &[RequestId], snapshot: &Snapshot, style: &Style, urgency: Urgency) -> Card {
    let listed = |session: &&Session| {
        snapshot.requests_of(session).any(|r| ids.binary_search(&r.id()).is_ok())
    };
    let tasks = snapshot
        .requests
        .iter()
        .filter(|r| ids.binary_search(&r.id()).is_ok())
        .filter_map(|r| r.task_id.as_deref());
    let names: Vec<_> = snapshot
        .sessions
        .iter()
        .filter(listed)
        .map(|s| s.name.as_str())
        .chain(tasks)
        .take(20)
        .collect();
    let lines = [
        style.styled(
            "",
            &style.fit(2, |width| text::opening(&format!("From {}", names.join(", ")), width)),
        ),
        style.styled("i", "List them: ccbridge ls"),
    ];
    let title = format!("{} more requests waiting", ids.len());
    Card { title, body: lines.join("\n"), actions: Vec::new(), urgency, expire_ms: 0 }
}

pub fn done(done: &Done, home: &Path, style: &Style, expire_ms: u64) -> Card {
    let tokens = Some(done.session.tokens)
        .filter(|&tokens| tokens > 0)
        .map(|tokens| format!(" · {} tokens", text::quantity(tokens)))
        .unwrap_or_default();
    let words: Vec<_> = done.turn.text.split_whitespace().take(100).collect();
    let lines = [
        style.styled("", &style.fit(3, |width| text::opening(&words.join(" "), width))),
        style.styled(
            "i",
            &(style.place(&done.session.cwd, Some(&done.session), home, tokens.width()) + &tokens),
        ),
    ];
    Card {
        title: style.title(&done.session.name, done.what()),
        body: lines.join("\n").trim_start().into(),
        actions: vec![focus_action()],
        urgency: Urgency::Normal,
        // Work has stopped short, which must still be there when the user looks up.
        expire_ms: if done.turn.error.is_some() {
            0
        } else {
            expire_ms.try_into().unwrap_or(i32::MAX)
        },
    }
}

pub fn notice(title: &str, body: &str, style: &Style) -> Card {
    let body = style.styled("", &text::line(body));
    Card {
        title: text::line(title),
        body,
        actions: Vec::new(),
        urgency: Urgency::Normal,
        expire_ms: 0,
    }
}
