//! Printing: coloured and fitted on a terminal, plain and whole in a pipe.
//!
//! Text from a session must have been through [`crate::text`] before it gets here.

use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Context;
use comfy_table::Table;
use comfy_table::presets::NOTHING;
use rustix::event::{PollFd, PollFlags, poll};
use serde::Serialize;

use crate::model::SessionState;
use crate::text;
use crate::view::{self, Row, Tone};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

pub fn paint(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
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

pub fn state(state: SessionState) -> String {
    let (tone, word) = view::state(state);
    paint(style(tone), word)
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

/// A line of a model's answer, revealed. Tabs stay, since it may be code.
pub fn prose(line: &str) -> String {
    line.trim_end_matches(' ')
        .split('\t')
        .map(|part| text::block(part).concat())
        .collect::<Vec<_>>()
        .join("\t")
}

/// Prints a model's answer. In a pipe, only its control characters are changed.
pub fn answer(text: &str) -> anyhow::Result<()> {
    let harmless = |c: char| match c.is_control() && c != '\t' {
        true => text::line(c.to_string()).into(),
        false => c.to_string(),
    };
    let whole = |line: &str| line.chars().map(harmless).collect::<String>();
    let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stdout());
    print(text.lines().map(|line| if is_terminal { prose(line) } else { whole(line) }))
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
