//! What each notification says, laid out for the room that its server gives it.
//!
//! A server cuts what does not fit without a word, so the cutting is done here, where it can be
//! announced.

use std::path::Path;

use unicode_width::UnicodeWidthStr;

use crate::config::Urgency;
use crate::protocol::{Detail, Done, Kind, Request, RequestId, Session, Snapshot};
use crate::text;

pub const ONCE: &str = "once";
pub const ALWAYS: &str = "always";
pub const DENY: &str = "deny";

#[derive(Debug)]
pub struct Card {
    pub title: String,
    pub body: String,
    /// Keys and labels. Never `default`, and never just one: servers run those on a plain click.
    pub actions: Vec<(&'static str, &'static str)>,
    pub urgency: Urgency,
    /// 0 keeps it until it is closed.
    pub expire_ms: i32,
}

/// What a server can show in its default configuration.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    columns: usize,
    /// Of the body, under a title of one line.
    lines: usize,
    markup: bool,
    buttons: bool,
    /// Clicking offers the actions in a menu.
    menu: bool,
    /// It keeps only a few notifications of each app, whatever their urgency.
    pub few_slots: bool,
}

impl Style {
    /// By name, since servers that draw no buttons advertise actions all the same.
    pub fn of(server: &str, capabilities: &[String]) -> Self {
        let has = |capability: &str| capabilities.iter().any(|own| own == capability);
        let (columns, lines, buttons) = match server {
            "dunst" => (40, 16, false),
            "mako" => (33, 4, false),
            "gnome-shell" => (50, 6, true),
            "Plasma" => (42, 8, true),
            _ => (50, 5, has("actions")),
        };
        let (menu, few_slots) = (server == "dunst", server == "gnome-shell");
        Self { columns, lines, markup: has("body-markup"), buttons, menu, few_slots }
    }

    /// How many lines revealed text takes when wrapped at spaces.
    fn height(&self, text: &str) -> usize {
        let (mut lines, mut used) = (1, 0);
        for width in text.split(' ').map(UnicodeWidthStr::width) {
            if used > 0 && used + width > self.columns {
                (lines, used) = (lines + 1, 0);
            }
            lines += width.saturating_sub(1) / self.columns;
            used += width.saturating_sub(1) % self.columns + 2;
        }
        lines
    }

    /// `raw` as `cut` shows it at the greatest width that fits in `lines`.
    fn fit(&self, raw: &str, lines: usize, cut: fn(&str, usize) -> String) -> String {
        let widths = (self.columns..=self.columns * lines).rev().step_by(2);
        let fitting = widths.map(|width| cut(raw, width)).find(|shown| self.height(shown) <= lines);
        fitting.unwrap_or_else(|| cut(raw, self.columns))
    }

    fn styled(&self, tag: &str, revealed: &str) -> String {
        match (self.markup, tag) {
            (false, _) => revealed.into(),
            (true, "") => text::markup(revealed),
            (true, _) => format!("<{tag}>{}</{tag}>", text::markup(revealed)),
        }
    }

    /// `name: what`, on one line.
    fn title(&self, name: &str, what: &str) -> String {
        let name = text::opening(name, self.columns / 2);
        let room = self.columns.saturating_sub(name.width() + 2);
        format!("{name}: {}", text::opening(what, room))
    }

    /// The project and branch, on one line beside `spare` other columns.
    fn place(&self, cwd: &str, session: Option<&Session>, home: &Path, spare: usize) -> String {
        let room = self.columns - spare;
        let folder = text::tilde(cwd, home);
        let short = format!("…/{}", Path::new(cwd).file_name().unwrap_or_default().display());
        let branch = session.and_then(|session| session.branch.as_ref());
        let with_branch = |folder: &String| branch.map(|branch| format!("{folder} · {branch}"));
        let choices = [with_branch(&folder), Some(folder), with_branch(&short)];
        let best = choices.into_iter().flatten().find(|choice| text::fits(choice, room));
        text::opening(&best.unwrap_or(short), room)
    }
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
    let name = session.map_or("Claude Code", |session| &session.name);
    let is_file = action.subject.starts_with('/') && request.prompt.tool != "Bash";
    let subject = if is_file { text::tilde(&action.subject, home) } else { action.subject.clone() };

    let mut footer = footer(request, session, home, style);
    let notes =
        [action.note.as_deref(), request.asked_again.then_some("asked again despite its rule")];
    let notes: Vec<_> = notes.into_iter().flatten().map(text::line).collect();
    let activity =
        session.and_then(|s| s.activity.as_ref()).filter(|_| request.kind == Kind::Terminal);
    let mut room = style.lines;
    let mut take = |lines: usize| {
        // The subject always keeps a line.
        let fits = lines < room;
        room -= if fits { lines } else { 0 };
        fits
    };
    // In order of what a person most needs to see.
    take(footer.len());
    let notes: Vec<_> = notes.into_iter().filter(|note| take(style.height(note))).collect();
    let has_body = action.body.is_some() && take(1);
    let subject =
        style.fit(&subject, if has_body { room.div_ceil(2) } else { room }, text::excerpt);
    room = room.saturating_sub(style.height(&subject));
    let mut take =
        |line: &String| room.checked_sub(style.height(line)).map(|left| room = left).is_some();
    let always = request
        .always
        .as_ref()
        .map(|rule| format!("Always: {}", text::line(rule)))
        .filter(&mut take);
    let activity = activity.cloned().filter(&mut take);
    let agent = request.prompt.agent_type.as_ref();
    let agent =
        agent.map(|agent| format!("from sub-agent {}", text::opening(agent, 24))).filter(&mut take);

    let mut body = vec![style.styled("b", &subject)];
    body.extend(notes.iter().chain(&activity).map(|line| style.styled("", line)));
    if let Some(text) = action.body.as_ref().filter(|_| has_body) {
        body.push(style.styled("", &style.fit(text, (room + 1).min(5), text::excerpt)));
    }
    footer.splice(0..0, agent.into_iter().chain(always.clone()));
    body.extend(footer.iter().map(|line| style.styled("i", line)));

    let mut actions = vec![(ONCE, "Approve"), (ALWAYS, "Always"), (DENY, "Deny")];
    actions.retain(|&(key, _)| {
        request.kind == Kind::Permission && (key != ALWAYS || always.is_some())
    });
    let what = match request.kind {
        Kind::Permission if request.prompt.tool.starts_with("mcp__") => "approve MCP tool?".into(),
        Kind::Permission => format!("approve {}?", request.prompt.tool),
        Kind::Question => "has a question".into(),
        Kind::Plan => "has a plan".into(),
        Kind::Terminal => "is waiting".into(),
    };
    Card { title: style.title(name, &what), body: body.join("\n"), actions, urgency, expire_ms: 0 }
}

/// Where it is, and how to answer. The id also keeps servers from merging identical requests.
fn footer(request: &Request, session: Option<&Session>, home: &Path, style: &Style) -> Vec<String> {
    let id = request.id();
    let how = match request.kind {
        Kind::Permission if style.buttons => id.to_string(),
        Kind::Permission if style.menu => format!("Middle-click, or: ccbridge ok {id}"),
        Kind::Permission => format!("ccbridge ok {id}"),
        _ => format!("Answer in its terminal · {id}"),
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
    let names: Vec<_> =
        snapshot.sessions.iter().filter(listed).take(20).map(|s| s.name.as_str()).collect();
    let lines = [
        style.styled("", &style.fit(&format!("From {}", names.join(", ")), 2, text::opening)),
        style.styled("i", "List them: ccbridge ls"),
    ];
    let title = format!("{} more requests waiting", ids.len());
    Card { title, body: lines.join("\n"), actions: Vec::new(), urgency, expire_ms: 0 }
}

pub fn done(done: &Done, home: &Path, style: &Style, expire_ms: u64) -> Card {
    let what = match done.turn.error.as_deref() {
        None => "Claude is done",
        Some("rate_limit") => "hit a rate limit",
        Some(_) => "API error",
    };
    let words: Vec<_> = done.turn.text.split_whitespace().take(100).collect();
    let lines = [
        style.styled("", &style.fit(&words.join(" "), 3, text::opening)),
        style.styled("i", &style.place(&done.session.cwd, Some(&done.session), home, 0)),
    ];
    Card {
        title: style.title(&done.session.name, what),
        body: lines.join("\n").trim_start().into(),
        actions: Vec::new(),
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
