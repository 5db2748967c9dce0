//! Fits text into the lines that a card has left.

use super::style::Style;
use crate::text;

/// The most lines of a change or a plan, so that three cards still fit on a screen.
const MAX_QUOTED: usize = 11;
/// The most lines for text that is joined into one paragraph because its own lines do not fit.
const MAX_FILLED: usize = 5;

/// The lines of a body that are still free.
pub struct LineBudget<'a> {
    pub style: &'a Style,
    pub lines: usize,
}

impl LineBudget<'_> {
    /// Takes room for revealed text that is shown whole or not at all.
    pub fn take(&mut self, revealed: &str) -> bool {
        let height = self.style.height(revealed);
        let fits = height <= self.lines.min(self.style.paragraph);
        self.lines -= if fits { height } else { 0 };
        fits
    }

    /// Lays out `note`, then `raw` line by line, or as one paragraph if there is no room.
    pub fn text(&mut self, note: &str, raw: &str) -> String {
        self.quote(note, raw).unwrap_or_else(|| self.fill(note, raw, MAX_FILLED))
    }

    /// Like `text`, for a diff. The unchanged ends of lines are cut before any change is.
    pub fn diff(&mut self, note: &str, marked: &str) -> String {
        let room = self.lines.min(MAX_QUOTED);
        let is_whole = |rows: &String| !rows.contains("\n⟨…⟩\n");
        if let Some(rows) = self.quote(note, marked).filter(is_whole) {
            return rows;
        }
        let (longest, context) = if room > 2 { (self.style.columns - 4, 10) } else { (0, 4) };
        self.text(note, &text::diff::without_same_ends(marked, longest, context))
    }

    /// Whole lines from both ends of `raw`, behind a bar. `None` if there is no room for two.
    fn quote(&self, note: &str, raw: &str) -> Option<String> {
        // `lines` would drop a CR unseen.
        let lines = || raw.split_terminator('\n');
        let (room, total) = (self.lines.min(MAX_QUOTED), lines().count());
        let row = |line: &str| {
            let row = text::fits(line, room * self.style.columns)
                .then(|| format!("│ {}", text::block(line).concat()))?;
            Some(row).filter(|row| self.style.height(row) <= self.style.paragraph)
        };
        (2..=total.min(room)).rev().find_map(|kept| {
            let last: Vec<_> = lines().rev().take(kept / 2).collect();
            let mut rows: Vec<_> = lines()
                .take(kept - kept / 2)
                .chain(last.into_iter().rev())
                .map(row)
                .collect::<Option<_>>()?;
            let cut =
                (kept < total).then(|| format!(" ⟨{} cut⟩", text::count(total - kept, "line")));
            rows.splice(kept - kept / 2..kept - kept / 2, cut.as_ref().map(|_| "⟨…⟩".into()));
            let quoted = format!("{note}{}\n{}", cut.unwrap_or_default(), rows.join("\n"))
                .trim_start()
                .to_owned();
            (self.style.height(&quoted) <= room).then_some(quoted)
        })
    }

    /// Our own `lead`, then as much of `raw` as fits in at most `most` lines.
    pub fn fill(&mut self, lead: &str, raw: &str, most: usize) -> String {
        let lines = self.lines.min(most).max(1);
        let joined = |gap: &str, rest: &str| {
            if lead.is_empty() { rest.into() } else { format!("{lead}{gap}{rest}") }
        };
        let shown = self
            .style
            .fit(lines, |width| joined(" ", &text::excerpt(raw, width)).trim_end().into());
        // If both do not fit, `lead` is more useful than a few letters of `raw`.
        let shown = match self.style.height(&shown) > lines && !lead.is_empty() {
            true => {
                let (lead, mark) =
                    (lead.trim_end_matches(':'), if raw.is_empty() { "" } else { " ⟨cut⟩" });
                self.style.fit(lines, |width| text::shorten(lead, Some(width)) + mark)
            }
            false => shown,
        };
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
