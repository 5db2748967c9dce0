//! How much a notification server shows in its default configuration.
//!
//! A server drops what does not fit without saying how much, so text is cut here, where the cut
//! can be announced.

use std::path::Path;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::protocol::Session;
use crate::text;

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub columns: usize,
    /// Of the body, under a title of one line.
    pub lines: usize,
    /// The most lines that one paragraph may wrap to.
    pub paragraph: usize,
    markup: bool,
    /// The servers that draw buttons are also those with a proportional font.
    pub buttons: bool,
    /// `dunstctl context` offers the actions in a menu.
    pub menu: bool,
    /// The most options of a question that it can offer.
    pub options: usize,
    pub inline_reply: bool,
    /// It keeps only a few notifications of each app, whatever their urgency.
    pub few_slots: bool,
}

impl Style {
    /// By name, since servers that draw no buttons advertise actions all the same.
    pub fn of(server: &str, capabilities: &[String]) -> Self {
        let has = |capability: &str| capabilities.iter().any(|own| own == capability);
        let (columns, lines, paragraph, buttons) = match server {
            "dunst" => (41, 18, 8, false),
            "mako" => (33, 4, 4, false),
            "SwayNotificationCenter" => (52, 11, 4, true),
            "gnome-shell" => (50, 6, 6, true),
            _ => (44, 8, 5, has("actions")),
        };
        let (menu, few_slots) = (server == "dunst", server == "gnome-shell");
        Self {
            options: if few_slots { 3 } else { 4 },
            inline_reply: has("inline-reply"),
            columns,
            lines,
            paragraph,
            markup: has("body-markup"),
            buttons,
            menu,
            few_slots,
        }
    }

    /// How many lines revealed text takes when wrapped at spaces.
    pub fn height(&self, text: &str) -> usize {
        text.split('\n').map(|paragraph| self.wrapped(paragraph)).sum()
    }

    fn wrapped(&self, paragraph: &str) -> usize {
        let (mut lines, mut used) = (1, 0);
        for width in paragraph.split(' ').map(|word| self.width(word)) {
            if used > 0 && used + width > self.columns {
                (lines, used) = (lines + 1, 0);
            }
            lines += width.saturating_sub(1) / self.columns;
            used += width.saturating_sub(1) % self.columns + 2;
        }
        lines
    }

    /// Errs on the wide side, so that a row of `W` cannot push the end of a command out of sight.
    fn width(&self, word: &str) -> usize {
        let halves = word.chars().map(|c| match c {
            'm' | 'w' | 'M' | 'W' | '@' | '%' if self.buttons => 4,
            'A'..='Z' | '0'..='9' | '#' | '&' | '+' | '<' | '=' | '>' | '^' | '~'
                if self.buttons =>
            {
                3
            }
            _ if c.is_ascii() => 2,
            _ => c.width().unwrap_or(1) * if self.buttons { 3 } else { 2 },
        });
        halves.sum::<usize>().div_ceil(2)
    }

    /// What `cut` gives at the greatest width for which that fits in one paragraph of `lines`.
    pub fn fit(&self, lines: usize, cut: impl Fn(usize) -> String) -> String {
        let lines = lines.min(self.paragraph);
        let mut tries = (0..=self.columns * lines).rev().step_by(2).map(&cut);
        tries.find(|shown| self.height(shown) <= lines).unwrap_or_else(|| cut(0))
    }

    pub fn styled(&self, tag: &str, revealed: &str) -> String {
        match (self.markup, tag) {
            (false, _) => revealed.into(),
            (true, "") => text::markup(revealed),
            (true, _) => format!("<{tag}>{}</{tag}>", text::markup(revealed)),
        }
    }

    /// `name: what`, on one line.
    pub fn title(&self, name: &str, what: &str) -> String {
        let what = text::opening(what, self.columns - 12);
        format!("{}: {what}", text::opening(name, self.columns - what.width() - 2))
    }

    /// The project and branch, on one line beside `spare` other columns.
    pub fn place(&self, cwd: &str, session: Option<&Session>, home: &Path, spare: usize) -> String {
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
