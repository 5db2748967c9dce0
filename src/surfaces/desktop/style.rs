//! How much a notification server shows in its default configuration.
//!
//! A server drops what does not fit without saying how much, so text is cut here, where the cut
//! can be announced.

use std::path::Path;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::Session;
use crate::text;

/// Stands for `<` where a server would take that for the start of a tag and knows no escape.
const WIDE_LESS_THAN: char = '＜';
/// Replaces a real `＜` on such servers, so that it cannot be mistaken for `<`.
const WIDE_LESS_THAN_NAMED: &str = "⟨U+FF1C⟩";
/// From this version GNOME keeps ten notifications of an app, and before it three.
const GNOME_KEEPS_TEN: u32 = 48;

/// How a server offers a card's actions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actions {
    Buttons,
    /// `dunstctl context` offers them in a menu.
    Menu,
    /// The server does not show actions.
    Hidden,
    /// Servers of this name differ, so there may be buttons or nothing.
    Unknown,
}

/// How text is written for a server to show it as it is.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Escape {
    Nothing,
    Entities,
    WideLessThan,
}

impl Escape {
    fn apply(self, revealed: &str) -> String {
        match self {
            Self::Nothing => revealed.into(),
            Self::Entities => text::markup(revealed),
            Self::WideLessThan => revealed
                .replace(WIDE_LESS_THAN, WIDE_LESS_THAN_NAMED)
                .replace('<', &WIDE_LESS_THAN.to_string()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub columns: usize,
    /// The lines of the body that show under a one-line title.
    pub lines: usize,
    /// The most lines that one paragraph may wrap to.
    pub paragraph: usize,
    proportional: bool,
    /// The server renders `<b>` and `<i>`.
    tags: bool,
    /// The server reads a body that has no tag as Markdown, as DankMaterialShell does.
    needs_tag: bool,
    body_escape: Escape,
    title_escape: Escape,
    pub actions: Actions,
    /// The most options of a question that the server can offer.
    pub options: usize,
    pub inline_reply: bool,
    /// The server keeps only a few notifications of each app, whatever their urgency.
    pub few_slots: bool,
    /// Running an action always closes the card.
    pub action_closes: bool,
}

impl Style {
    /// Goes by the server's name, since servers that draw no buttons still advertise actions.
    pub fn of(server: &str, version: &str, capabilities: &[String]) -> Self {
        let has = |capability: &str| capabilities.iter().any(|own| own == capability);
        // COSMIC advertises markup, but decodes no entity.
        let tags = has("body-markup") && server != "cosmic-notifications";
        let (columns, lines, paragraph, actions) = match server {
            "dunst" => (41, 18, 8, Actions::Menu),
            "mako" => (33, 4, 4, Actions::Hidden),
            "SwayNotificationCenter" => (52, 11, 4, Actions::Buttons),
            "gnome-shell" => (50, 6, 6, Actions::Buttons),
            "Plasma" => (44, 8, 5, Actions::Buttons),
            "cosmic-notifications" => (40, 8, 5, Actions::Hidden),
            "noctalia" => (42, 3, 3, Actions::Buttons),
            // DankMaterialShell and Omarchy have markup, and Noctalia 4 has none.
            "quickshell" if tags => (42, 3, 3, Actions::Unknown),
            "quickshell" => (44, 5, 5, Actions::Unknown),
            _ => (44, 8, 5, Actions::Unknown),
        };
        let (body_escape, title_escape) = match server {
            // Noctalia advertises no markup, yet drops tags and decodes entities, in titles too.
            "noctalia" => (Escape::Entities, Escape::Entities),
            // Qt guesses whether a title is markup.
            "quickshell" if tags => (Escape::Entities, Escape::WideLessThan),
            _ if tags => (Escape::Entities, Escape::Nothing),
            _ => (Escape::WideLessThan, Escape::WideLessThan),
        };
        let is_gnome = server == "gnome-shell";
        let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        Self {
            columns,
            lines,
            paragraph,
            proportional: !matches!(server, "dunst" | "mako"),
            tags,
            needs_tag: tags && server == "quickshell",
            body_escape,
            title_escape,
            actions,
            options: if is_gnome { 3 } else { 4 },
            inline_reply: has("inline-reply"),
            few_slots: is_gnome && major.is_none_or(|major| major < GNOME_KEEPS_TEN),
            action_closes: server != "dunst",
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
        let replaced = self.body_escape == Escape::WideLessThan;
        let halves = word.chars().map(|c| match c {
            '<' if replaced => 4,
            WIDE_LESS_THAN if replaced => 3 * WIDE_LESS_THAN_NAMED.width(),
            'm' | 'w' | 'M' | 'W' | '@' | '%' if self.proportional => 4,
            'A'..='Z' | '0'..='9' | '#' | '&' | '+' | '<' | '=' | '>' | '^' | '~'
                if self.proportional =>
            {
                3
            }
            _ if c.is_ascii() => 2,
            _ => c.width().unwrap_or(1) * if self.proportional { 3 } else { 2 },
        });
        halves.sum::<usize>().div_ceil(2)
    }

    /// Calls `cut` with the greatest width whose result fits in one paragraph of `lines` lines.
    pub fn fit(&self, lines: usize, cut: impl Fn(usize) -> String) -> String {
        let lines = lines.min(self.paragraph);
        let mut tries = (0..=self.columns * lines).rev().step_by(2).map(&cut);
        tries.find(|shown| self.height(shown) <= lines).unwrap_or_else(|| cut(0))
    }

    /// Part of a body. An empty `tag` is for plain text.
    pub fn styled(&self, tag: &str, revealed: &str) -> String {
        let escaped = self.body_escape.apply(revealed);
        match tag {
            "" if self.needs_tag => format!("<b></b>{escaped}"),
            "" => escaped,
            _ if self.tags => format!("<{tag}>{escaped}</{tag}>"),
            _ => escaped,
        }
    }

    pub fn plain_title(&self, revealed: &str) -> String {
        self.title_escape.apply(revealed)
    }

    /// `name: what`, on one line.
    pub fn title(&self, name: &str, what: &str) -> String {
        let what = text::opening(what, self.columns - 12);
        let name = text::opening(name, self.columns - what.width() - 2);
        self.plain_title(&format!("{name}: {what}"))
    }

    /// No server is known to decode entities in an action's label.
    pub fn label(&self, revealed: &str) -> String {
        match self.title_escape {
            Escape::Nothing => revealed.into(),
            _ => Escape::WideLessThan.apply(revealed),
        }
    }

    /// The project and branch, on one line beside `spare` other columns.
    pub fn place(&self, cwd: &str, session: Option<&Session>, home: &Path, spare: usize) -> String {
        let room = self.columns.saturating_sub(spare);
        let folder = text::tilde(cwd, home);
        let short = format!("…/{}", Path::new(cwd).file_name().unwrap_or_default().display());
        let branch = session.and_then(|session| session.branch.as_ref());
        let with_branch =
            |folder: &String| branch.map(|branch| format!("{folder} · {}", branch.raw()));
        let choices = [with_branch(&folder), Some(folder), with_branch(&short)];
        let best = choices.into_iter().flatten().find(|choice| text::fits(choice, room));
        text::opening(best.unwrap_or(short), room).into()
    }
}
