//! Draws the dashboard. All text from a session is revealed before it gets to a cell.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;
use unicode_truncate::{Alignment, UnicodeTruncateStr};

use super::app::{App, Item};
use super::keys::{Form, HELP, Mode, Purpose};
use crate::model::{Grant, Request, RequestKind, Session};
use crate::text;
use crate::view::{self, Row, Tone};

/// Below this width, the columns that matter least are left out.
const NARROW: usize = 64;
/// From this width on, each session shows its cost.
const WIDE: usize = 100;
/// The width of the column of states.
const STATE: usize = 8;

#[derive(Clone, Copy)]
struct Painter {
    colour: bool,
    width: usize,
}

impl Painter {
    fn span(self, tone: Tone, text: impl Into<String>) -> Span<'static> {
        let colour = |colour| if self.colour { Style::new().fg(colour) } else { Style::new() };
        let style = match tone {
            Tone::Plain => Style::new(),
            Tone::Bold => Modifier::BOLD.into(),
            Tone::Dim => Modifier::DIM.into(),
            Tone::Good => colour(Color::Green),
            Tone::Warn => colour(Color::Yellow).add_modifier(Modifier::BOLD),
            Tone::Bad => colour(Color::Red),
        };
        Span::styled(text.into(), style)
    }

    /// A column of a list, with the gap after it.
    fn cell(self, tone: Tone, revealed: &str, width: usize) -> Span<'static> {
        let fitted = text::shorten(revealed, Some(width));
        self.span(tone, format!("{}  ", fitted.unicode_pad(width, Alignment::Left, true)))
    }

    fn row(self, row: &Row) -> Line<'static> {
        Line::from(vec![self.span(Tone::Dim, &row.gutter), self.span(row.tone, &row.text)])
    }

    fn rule(self, title: &str, note: &str) -> Line<'static> {
        let title = text::shorten(title, Some(self.width.saturating_sub(text::columns(note) + 5)));
        let fill =
            "─".repeat(self.width.saturating_sub(text::columns(&title) + text::columns(note) + 4));
        let parts = [
            (Tone::Dim, "── ".into()),
            (Tone::Bold, title),
            (Tone::Dim, format!(" {fill}")),
            (Tone::Warn, note.into()),
        ];
        parts.into_iter().map(|(tone, text): (_, String)| self.span(tone, text)).collect()
    }
}

/// `now` is in epoch seconds.
pub fn screen(frame: &mut Frame, app: &mut App, now: i64) {
    let (painter, height) = (
        Painter { colour: app.colour, width: frame.area().width.into() },
        usize::from(frame.area().height),
    );
    if matches!(app.mode, Mode::Help) {
        let keys = HELP.map(|(keys, what)| {
            Line::from(vec![painter.cell(Tone::Bold, keys, 7), painter.span(Tone::Plain, what)])
        });
        let lines = [painter.rule("Keys", "")]
            .into_iter()
            .chain(keys)
            .chain([Line::default(), painter.span(Tone::Dim, "Any key goes back.").into()]);
        return frame.render_widget(Paragraph::new(lines.collect::<Vec<_>>()), frame.area());
    }
    if matches!(app.mode, Mode::Conversation(_)) {
        return conversation(frame, app, painter);
    }
    if matches!(app.mode, Mode::TaskText(_)) {
        return task_text(frame, app, painter);
    }
    let (mut footer, (list, selected)) = (footer(app, painter), list(app, painter, now));
    app.cramped = footer.len() > height.saturating_sub(2).max(1);
    footer.drain(..footer.len().saturating_sub(height.saturating_sub(2).max(1)));
    let free = height.saturating_sub(footer.len() + 1);
    let wanted_below = app.rows(painter.width).len() + 1;
    let list_height = list
        .len()
        .min((free * 2 / 5).max(free.saturating_sub(wanted_below).min(free * 3 / 5)).max(1));
    let heights = [1, list_height, free.saturating_sub(list_height), footer.len()];
    let [top, above, below, bottom] =
        Layout::vertical(heights.map(|rows| Constraint::Length(rows as u16))).areas(frame.area());

    frame.render_widget(header(app, painter), top);
    let first = (selected + 1 + list_height / 2).min(list.len()).saturating_sub(list_height);
    frame.render_widget(Paragraph::new(list[first..].to_vec()), above);
    detail(frame, app, painter, below);
    if let (Mode::Form(form), Some(last)) = (&app.mode, footer.last())
        && form.purpose.takes_text()
    {
        frame.set_cursor_position((last.width() as u16, bottom.bottom().saturating_sub(1)));
    }
    frame.render_widget(Paragraph::new(footer), bottom);
}

/// It takes the screen but for the header, which still shows what waits.
fn conversation(frame: &mut Frame, app: &mut App, painter: Painter) {
    let header = header(app, painter);
    app.page = usize::from(frame.area().height).saturating_sub(3);
    let Mode::Conversation(open) = &mut app.mode else { return };
    let (rows, above) = open.visible(painter.width, app.page);
    let mut rows: Vec<_> = rows.iter().map(|row| painter.row(row)).collect();
    if rows.is_empty() && !open.fetching && !open.stale {
        rows.push(
            painter.span(Tone::Dim, "  Nothing has been said, or its transcript is gone.").into(),
        );
    }
    rows.resize(app.page, Line::default());
    let note = match (above > 0 || open.before.is_some(), open.below) {
        (false, 0) => String::new(),
        (true, 0) => " ↑ more".into(),
        (_, below) => format!(" ↓ {below} more"),
    };
    let keys =
        key_hints(&[("q", "back"), ("b", "earlier"), ("Space", "later"), ("G", "newest")], painter);
    let lines = [vec![header, painter.rule(&open.name, &note)], rows, vec![keys]].concat();
    frame.render_widget(Paragraph::new(lines), frame.area());
}

fn task_text(frame: &mut Frame, app: &mut App, painter: Painter) {
    let header = header(app, painter);
    app.page = usize::from(frame.area().height).saturating_sub(3);
    let merges = app.task().is_some_and(|task| task.status.has_ended() && task.has_work_to_merge());
    let Mode::TaskText(open) = &mut app.mode else { return };
    let (rows, below) = open.visible(painter.width, app.page);
    let mut rows: Vec<_> = rows.iter().map(|row| painter.row(row)).collect();
    rows.resize(app.page, Line::default());
    let note = if below > 0 { format!(" ↓ {below} more") } else { String::new() };
    let keys =
        [("q", "back"), ("Space b", "scroll"), ("s", "send"), ("M", "merge"), ("D", "discard")];
    let keys = key_hints(&keys[..if merges { 5 } else { 3 }], painter);
    let lines = [vec![header, painter.rule(&open.title, &note)], rows, vec![keys]].concat();
    frame.render_widget(Paragraph::new(lines), frame.area());
}

fn header(app: &App, painter: Painter) -> Line<'static> {
    let state = &app.snapshot;
    let counts = view::Counts::of(state).listed().into_iter();
    let counts = counts.map(|(_, tone, words)| painter.span(tone, format!("  {words}")));
    let offline = (app.online == Some(false)).then(|| painter.span(Tone::Bad, "  offline"));
    let today = (state.tokens_today > 0 && painter.width >= NARROW).then(|| {
        painter.span(Tone::Dim, format!("  {} tokens today", text::quantity(state.tokens_today)))
    });
    let label = if state.usage.is_subscription() { " at API prices" } else { "" };
    let cost = today
        .as_ref()
        .map(|_| painter.span(Tone::Dim, format!(", {}{label}", state.spending.today)));
    let forecast = view::spending::first_to_run_out(state)
        .map(|it| painter.span(Tone::Warn, format!("  {it}")));
    let mut used = 0;
    [painter.span(Tone::Bold, "ccbridge")]
        .into_iter()
        .chain(offline)
        .chain(counts)
        .chain(
            view::offline(&state.machines)
                .map(|words| painter.span(Tone::Bad, format!("  {words}"))),
        )
        .chain(state.usages().filter_map(|(agent, usage)| {
            view::task::usage(usage)
                .map(|(tone, words)| painter.span(tone, format!("  {agent}{words}")))
        }))
        .chain(forecast)
        .chain(today)
        .chain(cost)
        // A span shows whole or not at all, since a cut number would read as another number.
        .take_while(|span| {
            used += span.width();
            used <= painter.width
        })
        .collect()
}

/// The list's lines, and the index of the selected one.
fn list(app: &App, painter: Painter, now: i64) -> (Vec<Line<'static>>, usize) {
    let state = &app.snapshot;
    let (ended, tasks) = (app.ended.as_deref().unwrap_or_default(), app.tasks());
    if state.sessions.is_empty() && tasks.is_empty() && ended.is_empty() {
        let why = match app.online {
            Some(true) => "No session is running.",
            Some(false) => "Waiting for the daemon. `ccbridge doctor` says how to start it.",
            None => "",
        };
        return (
            Row::new("", Tone::Dim, why)
                .wrapped(painter.width)
                .iter()
                .map(|row| painter.row(row))
                .collect(),
            0,
        );
    }
    let widest = |texts: &mut dyn Iterator<Item = String>, most: usize| {
        texts.map(|it| text::columns(&it)).max().unwrap_or(0).min(most)
    };
    let names = widest(
        &mut state
            .sessions
            .iter()
            .map(|session| text::opening(&session.name, 30).into())
            .chain(tasks.iter().map(|task| task.task_id.to_string()))
            .chain(ended.iter().map(|session| text::opening(&session.name, 30).into())),
        (painter.width / 4).min(24),
    );
    let places =
        widest(&mut state.sessions.iter().map(|session| place(session, app)), painter.width / 4);

    let requests = state.requests.iter().map(|request| {
        (
            Item::Request(request.id()),
            request_cells(request, state.name_of(request).raw(), names, painter, now),
        )
    });
    let sessions =
        state.sessions_by_urgency().into_iter().map(|session| {
            let (tone, word) = view::state(session);
            let mut cells = vec![
                painter.cell(Tone::Bold, &text::opening(&session.name, 30), names),
                painter.cell(tone, word, STATE),
            ];
            cells.extend(
                (painter.width >= NARROW)
                    .then(|| painter.cell(Tone::Dim, &place(session, app), places)),
            );
            cells.extend((painter.width >= NARROW).then(|| {
                painter.span(Tone::Dim, format!("{:>5}  ", text::quantity(session.tokens)))
            }));
            cells.extend(
                (painter.width >= WIDE)
                    .then(|| painter.span(Tone::Dim, format!("{:>7}  ", view::cost(session)))),
            );
            let agents = (!session.agents.is_empty())
                .then(|| format!("[{}] ", text::count(session.agents.len(), "agent")));
            let doing = agents.unwrap_or_default() + view::doing(session);
            cells.push(
                painter.span(Tone::Plain, text::shorten(&doing, Some(room_after(&cells, painter)))),
            );
            (Item::of(session), cells)
        });
    let tasks = tasks.iter().map(|task| {
        let (tone, word) = view::task::status(task.status);
        let mut cells = vec![
            painter.cell(Tone::Bold, &task.task_id.to_string(), names),
            painter.cell(tone, word, word.len().max(STATE + 1)),
        ];
        let work = Some(view::task::work(task)).filter(|work| !work.is_empty());
        cells.extend(work.map(|work| painter.span(Tone::Dim, format!("{work}  "))));
        cells.push(painter.span(
            Tone::Plain,
            text::shorten(&view::task::gist(task), Some(room_after(&cells, painter))),
        ));
        (Item::Task(task.task_id), cells)
    });
    let ended_rows = ended.iter().map(|session| {
        let cells = vec![
            painter.cell(Tone::Plain, &text::opening(&session.name, 30), names),
            painter.span(Tone::Dim, text::clock(session.seen_at, "%m-%d %H:%M  ")),
            painter.span(Tone::Dim, text::opening(text::tilde(&session.cwd, &app.home), 100)),
        ];
        (Item::Ended(session.id.clone()), cells)
    });
    let sections: [(_, Vec<_>); 4] = [
        ("request", requests.collect()),
        ("session", sessions.collect()),
        ("task", tasks.collect()),
        ("ended session", ended_rows.collect()),
    ];
    let rows = sections.into_iter().flat_map(|(noun, rows)| {
        let mut title = Some(text::count(rows.len(), noun));
        rows.into_iter().map(move |(item, cells)| (title.take(), item, cells))
    });
    let (mut lines, mut selected) = (Vec::new(), 0);
    for (title, item, cells) in rows {
        lines.extend(title.map(|title| painter.rule(&title, "")));
        let is_selected = app.selected == Some(item);
        selected = if is_selected { lines.len() } else { selected };
        let mut line: Line =
            [Span::raw(if is_selected { "▸ " } else { "  " })].into_iter().chain(cells).collect();
        if is_selected {
            // One style for the whole bar, which then reads well in any theme.
            let text = line.to_string();
            line = Line::styled(
                text.unicode_pad(painter.width, Alignment::Left, true).into_owned(),
                Modifier::REVERSED,
            );
        }
        lines.push(line);
    }
    (lines, selected)
}

fn request_cells(
    request: &Request,
    name: &str,
    names: usize,
    painter: Painter,
    now: i64,
) -> Vec<Span<'static>> {
    let mut cells = vec![
        painter.cell(Tone::Bold, &text::opening(name, 30), names),
        painter.cell(Tone::Warn, &text::duration((now - request.since) * 1000), STATE),
    ];
    if painter.width >= NARROW {
        cells.push(painter.span(Tone::Dim, format!("{}: ", text::opening(request.label(), 24))));
    }
    cells.push(
        painter.span(Tone::Plain, text::squeeze(&request.line(), room_after(&cells, painter))),
    );
    cells
}

fn room_after(cells: &[Span], painter: Painter) -> usize {
    painter.width.saturating_sub(2 + cells.iter().map(Span::width).sum::<usize>())
}

fn place(session: &Session, app: &App) -> String {
    let branch =
        session.branch.as_ref().map(|branch| format!(" · {}", branch.raw())).unwrap_or_default();
    text::opening(
        &(text::tilde(session.cwd.raw(), app.snapshot.home_of(session, &app.home)) + &branch),
        100,
    )
    .into()
}

fn detail(frame: &mut Frame, app: &mut App, painter: Painter, area: Rect) {
    let title = match (app.request(), app.session()) {
        (Some(request), _) => format!(
            "{} · {}",
            text::opening(request.label(), 60),
            text::opening(app.snapshot.name_of(request), 30)
        ),
        (None, Some(session)) => text::opening(&session.name, 60).into(),
        (None, None) if matches!(app.mode, Mode::Form(_)) && app.task().is_none() => {
            return frame.render_widget(painter.rule("It has gone", ""), area);
        }
        (None, None) => match app.task() {
            Some(task) => task.task_id.to_string(),
            None => return,
        },
    };
    app.page = usize::from(area.height).saturating_sub(1);
    let (page, total) = (app.page, app.rows(painter.width).len());
    app.scroll = app.scroll.min(total.saturating_sub(page));
    let scroll = app.scroll;
    // The note counts the rows hidden below, or else those hidden above.
    let note = match (scroll, total.saturating_sub(scroll + page)) {
        (0, 0) => String::new(),
        (above, 0) => format!(" ↑ {above} more"),
        (_, below) => format!(" ↓ {below} more: Space"),
    };
    let rows = app.rows(painter.width).iter().skip(scroll).take(page).map(|row| painter.row(row));
    frame.render_widget(
        Paragraph::new([painter.rule(&title, &note)].into_iter().chain(rows).collect::<Vec<_>>()),
        area,
    );
}

fn footer(app: &App, painter: Painter) -> Vec<Line<'static>> {
    let wrapped = |rows: Vec<Row>| {
        rows.iter()
            .flat_map(|row| row.wrapped(painter.width))
            .map(|row| painter.row(&row))
            .collect::<Vec<_>>()
    };
    let notice = app
        .notice
        .iter()
        .map(|(tone, notice)| Row::new("", *tone, text::squeeze(notice, painter.width * 3)));
    let Mode::Form(form) = &app.mode else {
        return wrapped(notice.collect()).into_iter().chain([hints(app, painter)]).collect();
    };
    let (title, rows) = form_text(form);
    let mut lines = vec![painter.rule(&title, " Enter, or Esc")];
    lines.extend(wrapped(rows.into_iter().chain(notice).collect()));
    if form.purpose.takes_text() {
        let end = &form.typed
            [form.typed.floor_char_boundary(form.typed.len().saturating_sub(4 * painter.width))..];
        // Keeps trailing spaces, which the user has just typed.
        let typed = text::line(end.trim_end_matches(' ')).to_string()
            + &end[end.trim_end_matches(' ').len()..];
        lines.push(
            format!("> {}", typed.unicode_truncate_start(painter.width.saturating_sub(3)).0).into(),
        );
    }
    lines
}

fn form_text(form: &Form) -> (String, Vec<Row>) {
    match &form.purpose {
        Purpose::Always(grants, selected) => {
            let row = |(index, grant): (usize, &Grant)| match index == *selected {
                true => Row::new(format!("▸ {}. ", index + 1), Tone::Bold, grant.label.clone()),
                false => Row::new(format!("  {}. ", index + 1), Tone::Plain, grant.label.clone()),
            };
            ("Always allow this?".into(), grants.iter().enumerate().map(row).collect())
        }
        Purpose::Stop(name) => (format!("Stop {name}?"), Vec::new()),
        Purpose::Task(id, action) => (action.question(*id), Vec::new()),
        Purpose::Deny => ("Deny: say why, or not".into(), Vec::new()),
        Purpose::Send(name) => (format!("Message to {name}"), Vec::new()),
        Purpose::Answer(questions, answers) => {
            let question = questions.get(answers.len()).into_iter();
            let rows = question.flat_map(|question| {
                view::quoted(Tone::Bold, question.question.raw()).chain(view::options(question))
            });
            (format!("{}/{}: a number or text", answers.len() + 1, questions.len()), rows.collect())
        }
    }
}

/// The keys that matter most for the selection, as many as fit.
fn hints(app: &App, painter: Painter) -> Line<'static> {
    let own: &[_] = match (app.request(), app.session()) {
        (Some(request), _) if !request.grants.is_empty() => {
            &[("y", "approve"), ("n", "deny"), ("A", "always")]
        }
        (Some(request), _) if request.kind.takes_yes() => &[("y", "approve"), ("n", "deny")],
        (Some(request), _) if request.kind != RequestKind::Terminal => {
            &[("a", "answer"), ("n", "deny")]
        }
        (None, Some(session)) if session.is_unread() => &[("c", "read"), ("m", "mark read")],
        (None, Some(session)) if session.running => &[("c", "read"), ("x", "stop")],
        (None, session) if session.is_some() || app.ended_session().is_some() => &[("c", "read")],
        _ => app.task().map_or(&[], super::tasks::hints),
    };
    let general: &[_] = if app.session().is_some() {
        &[("Enter", "go there"), ("s", "send"), ("q", "quit")]
    } else {
        &[("e", "ended"), ("q", "quit")]
    };
    let mut room = painter.width.checked_sub("? keys".len());
    let fitting = own.iter().chain(general).take_while(|(key, what)| {
        room = room.and_then(|room| room.checked_sub(key.len() + what.len() + 3));
        room.is_some()
    });
    key_hints(&fitting.copied().chain([("?", "keys")]).collect::<Vec<_>>(), painter)
}

fn key_hints(keys: &[(&str, &str)], painter: Painter) -> Line<'static> {
    let spans = |&(key, what): &(&str, &str)| {
        [painter.span(Tone::Bold, key), painter.span(Tone::Dim, format!(" {what}  "))]
    };
    keys.iter().flat_map(spans).collect()
}
