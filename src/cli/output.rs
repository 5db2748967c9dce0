//! Printing: coloured and fitted on a terminal, plain and whole in a pipe.
//!
//! Text from a session must have been through [`crate::text`] before it gets here.

use std::io::{ErrorKind, Write};
use std::process::Stdio;

use anstyle::{AnsiColor, Style};
use anyhow::Context;
use comfy_table::Table;
use comfy_table::presets::NOTHING;
use rustix::event::{PollFd, PollFlags, poll};
use serde::Serialize;

use crate::model::{RequestId, Session};
use crate::text;
use crate::view::{self, Row, Tone};

/// A table gives up columns until its last one has this much room.
const USEFUL_WIDTH: usize = 36;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

pub fn paint(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Dark on light, whatever the terminal's theme.
pub fn qr_code(link: &str) -> anyhow::Result<Vec<String>> {
    let code = qrcode::QrCode::with_error_correction_level(link, qrcode::EcLevel::L)?;
    let drawn = code.render::<qrcode::render::unicode::Dense1x2>().build();
    Ok(drawn.lines().map(|line| paint(AnsiColor::Black.on(AnsiColor::BrightWhite), line)).collect())
}

pub fn print(lines: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
    write(&lines.into_iter().map(|line| line + "\n").collect::<String>()).map(drop)
}

/// Writes to standard output. Returns false once the reader has closed the pipe.
pub fn write(text: &str) -> anyhow::Result<bool> {
    match anstream::stdout().write_all(text.as_bytes()) {
        // A reader such as `head` has closed the pipe.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write the output"),
    }
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    print([text::inert_json(serde_json::to_string(value)?)])
}

pub fn complain(program: &str, lines: impl IntoIterator<Item = impl Into<String>>) {
    let lines: Vec<String> = lines.into_iter().map(Into::into).collect();
    let _ = writeln!(
        anstream::stderr(),
        "{} {}",
        paint(BAD.bold(), format!("{program}:")),
        lines.join("\n")
    );
}

/// The terminal's width, or `None` in a pipe.
pub fn columns() -> Option<usize> {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok()?;
    (size.ws_col > 0).then_some(size.ws_col.into())
}

/// Aligned rows, under a header unless that is empty.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    table_with_numbers(header, rows, 0..0)
}

/// The columns in `numbers` are aligned on the right.
pub fn table_with_numbers(
    header: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
    numbers: std::ops::Range<usize>,
) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(NOTHING);
    if !header.is_empty() {
        let dim = |title: &&str| if title.is_empty() { String::new() } else { paint(DIM, title) };
        table.add_row(header.iter().map(dim));
    }
    table.add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if numbers.contains(&index) {
            column.set_cell_alignment(comfy_table::CellAlignment::Right);
        }
    }
    table.lines().map(|line| line.trim_end().into()).collect()
}

/// A table that fits the terminal. The last cell of each row is revealed text with no colour, which
/// `fit` cuts. While that has too little room, the `optional` columns go, in this order.
pub fn fitted_table(
    header: &[&str],
    mut rows: Vec<Vec<String>>,
    optional: &[&str],
    fit: fn(&str, usize) -> String,
) -> Vec<String> {
    let Some(columns) = columns() else { return table(header, rows) };
    let (mut header, last): (_, Vec<_>) =
        (header.to_vec(), rows.iter_mut().filter_map(Vec::pop).collect());
    let wanted = last.iter().map(|cell| text::columns(cell)).max().unwrap_or(0).min(USEFUL_WIDTH);
    let room =
        |header: &[&str], rows: &[_]| columns.saturating_sub(width_before_last(header, rows));
    for title in optional {
        if let Some(at) =
            header.iter().position(|it| it == title).filter(|_| room(&header, &rows) < wanted)
        {
            header.remove(at);
            rows.iter_mut().for_each(|row| _ = row.remove(at));
        }
    }
    let room = room(&header, &rows).max(12);
    rows.iter_mut().zip(last).for_each(|(row, text)| row.push(fit(&text, room)));
    table(&header, rows)
}

/// Cuts prose for [`fitted_table`].
pub fn keep_start(revealed: &str, width: usize) -> String {
    text::shorten(revealed, Some(width))
}

/// Where a pager starts.
pub enum Start {
    Top,
    End,
}

/// Prints through the user's pager if the lines do not fit the terminal.
pub fn page(lines: Vec<String>, start: Start) -> anyhow::Result<()> {
    let height =
        rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| usize::from(size.ws_row));
    let own = std::env::var("PAGER").ok();
    let less = if matches!(start, Start::End) { "less -RX +G" } else { "less -RX" };
    let pager = own.or_else(|| crate::sys::process::on_path("less").map(|_| less.into()));
    let Some(pager) = pager.filter(|it| !it.is_empty() && (1..=lines.len()).contains(&height))
    else {
        return print(lines);
    };
    let mut command = std::process::Command::new("sh");
    command.args(["-c", &pager]).env("LESS", std::env::var_os("LESS").unwrap_or("R".into()));
    let mut child = command.stdin(Stdio::piped()).spawn().context("cannot run the pager")?;
    if let Some(input) = child.stdin.take() {
        let colours = anstream::AutoStream::choice(&std::io::stdout());
        let mut input = anstream::AutoStream::new(Box::new(input) as Box<dyn Write>, colours);
        // The user may quit before it has read everything.
        let _ = input.write_all((lines.join("\n") + "\n").as_bytes());
    }
    anyhow::ensure!(child.wait()?.code() != Some(127), "cannot run the pager {pager}; check PAGER");
    Ok(())
}

/// The width left for one more column after these rows.
pub fn room_after(header: &[&str], rows: &[Vec<String>]) -> Option<usize> {
    columns().map(|columns| columns.saturating_sub(width_before_last(header, rows)).max(30))
}

pub fn width_before_last(header: &[&str], rows: &[Vec<String>]) -> usize {
    widths_before_last(header, rows).iter().map(|width| width + 2).sum()
}

/// The width of each column but the last, which `rows` do not have yet.
pub fn widths_before_last(header: &[&str], rows: &[Vec<String>]) -> Vec<usize> {
    let mut table = Table::new();
    table.add_row(&header[..header.len() - 1]).add_rows(rows);
    table.column_max_content_widths().into_iter().map(usize::from).collect()
}

pub fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Bold => BOLD,
        Tone::Dim => DIM,
        Tone::Good => GOOD,
        Tone::Warn => WARN,
        Tone::Bad => BAD,
    }
}

pub fn state(session: &Session) -> String {
    let (tone, word) = view::state(session);
    paint(style(tone), word)
}

/// An id with its end in bold, which is enough to type.
pub fn request_id(id: RequestId) -> String {
    let (digits, machine) =
        (id.on(None).to_string(), id.machine().map(|name| paint(DIM, format!("@{name}"))));
    let (start, end) = digits.split_at(digits.len() - RequestId::SHORT);
    paint(DIM, start) + &paint(WARN.bold(), end) + &machine.unwrap_or_default()
}

/// Wraps rows on a terminal, so that a long row stays behind its gutter.
pub fn rows(rows: impl IntoIterator<Item = Row>) -> Vec<String> {
    let width = columns();
    let wrapped = rows
        .into_iter()
        .flat_map(|row| width.map(|width| row.wrapped(width)).unwrap_or_else(|| vec![row]));
    wrapped.map(|row| paint(DIM, row.gutter) + &paint(style(row.tone), row.text)).collect()
}

/// Asks on the terminal. `None` at the end of the input.
pub fn prompt(question: &str) -> anyhow::Result<Option<String>> {
    write!(anstream::stderr(), "{} ", paint(BOLD, question))?;
    std::io::stdin().lines().next().transpose().context("cannot read the answer")
}

/// Fails unless the person agrees, here or with `--yes`.
pub fn confirm(question: &str, yes: bool) -> anyhow::Result<()> {
    if !yes {
        anyhow::ensure!(
            std::io::IsTerminal::is_terminal(&std::io::stdin()),
            "nothing was done; confirm with --yes"
        );
        let said = prompt(&format!("{question} [y/N]"))?.unwrap_or_default();
        anyhow::ensure!(said.trim().to_lowercase().starts_with('y'), "nothing was done");
    }
    Ok(())
}

/// Reveals the control characters but tabs, and nothing else.
pub fn without_controls(line: &str) -> String {
    let harmless = |c: char| match c.is_control() && c != '\t' {
        true => text::line(c.to_string()).into(),
        false => c.to_string(),
    };
    line.chars().map(harmless).collect()
}

/// Prints a model's answer. In a pipe, only its control characters are changed.
pub fn answer(text: &str) -> anyhow::Result<()> {
    let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stdout());
    print(
        text.lines()
            .map(|line| if is_terminal { text::code_line(line) } else { without_controls(line) }),
    )
}

/// Ends the process once nobody reads its output, even if it has nothing to write.
pub fn exit_with_reader() {
    std::thread::spawn(|| {
        let stdout = std::io::stdout();
        let hung_up = || poll(&mut [PollFd::new(&stdout, PollFlags::empty())], None);
        if rustix::io::retry_on_intr(hung_up).is_ok() {
            std::process::exit(0);
        }
    });
}
