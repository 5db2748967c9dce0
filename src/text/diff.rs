//! What changes between two texts, line by line.

use std::time::{Duration, Instant};

use similar::DiffOp;
use similar::algorithms::{Capture, Replace, myers};

use super::{columns, mask};

/// Past this the diff is still valid, but no longer the shortest.
const TIME_LIMIT: Duration = Duration::from_millis(400);
/// The most lines in each text. A longer one is not compared, which also bounds the memory.
pub const MAX_LINES: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Same,
    Removed,
    Added,
}

#[derive(Debug)]
pub struct Diff<'a> {
    /// The lines without their newlines, but with any CR.
    pub lines: Vec<(Mark, &'a str)>,
    /// False if time ran out, in which case some marked lines may be unchanged.
    pub shortest: bool,
    /// How many lines differ only in that they gain a CR, and in that they lose one.
    pub to_crlf: usize,
    pub to_lf: usize,
    /// Whether the new text ends in a newline, if the old one differs in that.
    pub final_newline: Option<bool>,
}

impl<'a> Diff<'a> {
    /// `None` if a text has more than [`MAX_LINES`].
    pub fn of(before: &'a str, after: &'a str) -> Option<Self> {
        let split = |text: &'a str| {
            let lines: Vec<_> = text.split_terminator('\n').take(MAX_LINES + 1).collect();
            Some(lines).filter(|lines| lines.len() <= MAX_LINES)
        };
        let (old, new) = (split(before)?, split(after)?);
        let (operations, shortest) = compare(&old, &new);
        let both_have_text = !before.is_empty() && !after.is_empty();
        let final_newline = Some(after.ends_with('\n'))
            .filter(|&ends| both_have_text && ends != before.ends_with('\n'));
        let mut diff = Self { lines: Vec::new(), shortest, to_crlf: 0, to_lf: 0, final_newline };
        // Changed endings are marked only if nothing else changes, or they would bury what does.
        let only_endings = operations.iter().all(|op| matches!(op, DiffOp::Equal { .. }));
        for operation in operations {
            let (removed, added) = (&old[operation.old_range()], &new[operation.new_range()]);
            if !matches!(operation, DiffOp::Equal { .. }) {
                diff.lines.extend(removed.iter().map(|&line| (Mark::Removed, line)));
                diff.lines.extend(added.iter().map(|&line| (Mark::Added, line)));
                continue;
            }
            for (index, (&was, &is)) in operation.old_range().zip(removed.iter().zip(added)) {
                diff.to_crlf += usize::from(was.len() < is.len());
                diff.to_lf += usize::from(was.len() > is.len());
                let newline_differs = final_newline.is_some() && index + 1 == old.len();
                if only_endings && (was != is || newline_differs) {
                    diff.lines.extend([(Mark::Removed, was), (Mark::Added, is)]);
                } else {
                    diff.lines.push((Mark::Same, is));
                }
            }
        }
        Some(diff)
    }

    pub fn count(&self, mark: Mark) -> usize {
        self.lines.iter().filter(|line| line.0 == mark).count()
    }

    /// Only the lines that change, each behind `-` or `+`.
    pub fn marked(&self) -> String {
        let mut marked = String::new();
        for &(mark, line) in self.lines.iter().filter(|line| line.0 != Mark::Same) {
            let sign = if mark == Mark::Removed { "-" } else { "+" };
            // A space at the end would be revealed as the line's own.
            marked.extend([sign, if line.is_empty() { "" } else { " " }, line, "\n"]);
        }
        marked.pop();
        marked
    }
}

/// Compares lines whatever their endings, and says whether it finished in time.
fn compare(old: &[&str], new: &[&str]) -> (Vec<DiffOp>, bool) {
    fn without_cr<'a>(lines: &[&'a str]) -> Vec<&'a str> {
        lines.iter().map(|line| line.strip_suffix('\r').unwrap_or(line)).collect()
    }
    let (old, new) = (without_cr(old), without_cr(new));
    let (mut operations, deadline) = (Replace::new(Capture::new()), Instant::now() + TIME_LIMIT);
    let Ok(()) = myers::diff_deadline(
        &mut operations,
        &old,
        0..old.len(),
        &new,
        0..new.len(),
        Some(deadline),
    );
    (operations.into_inner().into_ops(), Instant::now() < deadline)
}

/// Shortens [`Diff::marked`] lines, so that a later cut takes no part of a change in their place.
///
/// Where a line wider than `longest` replaces another, `…` stands for the ends that the two share,
/// but for `context` characters.
pub fn without_same_ends(marked: &str, longest: usize, context: usize) -> String {
    let mut lines = marked.split('\n').peekable();
    let mut shortened = String::new();
    while lines.peek().is_some() {
        let removed: Vec<_> =
            std::iter::from_fn(|| lines.next_if(|l| l.starts_with('-'))).collect();
        let added: Vec<_> = std::iter::from_fn(|| lines.next_if(|l| !l.starts_with('-'))).collect();
        for (own, other) in [(&removed, &added), (&added, &removed)] {
            for (index, line) in own.iter().enumerate() {
                let short = other
                    .get(index)
                    .and_then(|other| differing_part(line, other, longest, context));
                shortened.extend([short.as_deref().unwrap_or(line), "\n"]);
            }
        }
    }
    shortened.pop();
    shortened
}

fn differing_part(marked: &str, other: &str, longest: usize, context: usize) -> Option<String> {
    let ((sign, line), other) = (marked.split_at_checked(2)?, other.get(2..)?);
    // A key is recognised by its prefix, so cutting that off would leave it unmasked.
    let has_key = |text: &str| mask(text) != text;
    if columns(line).max(columns(other)) <= longest || has_key(line) || has_key(other) {
        return None;
    }
    let same_start = line.chars().zip(other.chars()).take_while(|(a, b)| a == b).count();
    let length = line.chars().count();
    let rest = length.min(other.chars().count()) - same_start;
    let ends = line.chars().rev().zip(other.chars().rev()).take(rest);
    let same_end = ends.take_while(|(a, b)| a == b).count();
    let (skipped, dropped) = (same_start.saturating_sub(context), same_end.saturating_sub(context));
    let part: String = line.chars().take(length - dropped).skip(skipped).collect();
    let gap = |cut: usize| if cut > 0 { "…" } else { "" };
    Some(format!("{sign}{}{part}{}", gap(skipped), gap(dropped)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_what_changes_is_marked() {
        for (before, after, marked) in [
            ("a\nb\nc\nd", "A\nb\nc\nD", "- a\n+ A\n- d\n+ D"),
            ("a\nb", "a\nb\n\nc", "+\n+ c"),
            ("a\n", "", "- a"),
            ("a\nb\n", "a\nb", "- b\n+ b"),
            ("a\r\nb\n", "a\nb\n", "- a\r\n+ a"),
            ("a\r\nb\r\nc\r\n", "a\nB\nc\n", "- b\r\n+ B"),
        ] {
            assert_eq!(Diff::of(before, after).unwrap().marked(), marked, "{before:?}");
        }
    }

    #[test]
    fn the_shared_ends_of_a_long_line_go_unless_it_holds_a_key() {
        let line = |middle: &str| format!("{} {middle} {}", "é".repeat(50), "z".repeat(50));
        let marked = format!("- {}\n+ {}\n+ new", line("no"), line("yes"));
        let short = "- …ééééééé no zzzzzzz…\n+ …ééééééé yes zzzzzzz…\n+ new";
        assert_eq!(without_same_ends(&marked, 40, 8), short);
        assert_eq!(without_same_ends(&marked, 200, 8), marked);
        let keys = "- ghp_0123456789abcdefghijKLMN1\n+ ghp_0123456789abcdefghijKLMN2";
        assert_eq!(without_same_ends(keys, 0, 8), keys);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_diff_accounts_for_both_texts(before in "[ab\n\r]{0,30}", after in "[ab\n\r]{0,30}") {
            let diff = Diff::of(&before, &after).unwrap();
            let bare = |line: &str| line.strip_suffix('\r').unwrap_or(line).to_owned();
            for (text, foreign) in [(&before, Mark::Added), (&after, Mark::Removed)] {
                let own = diff.lines.iter().filter(|line| line.0 != foreign).map(|line| bare(line.1));
                prop_assert!(own.eq(text.split_terminator('\n').map(bare)));
            }
            prop_assert_eq!(diff.marked().is_empty(), before == after);
            let short = without_same_ends(&diff.marked(), 0, 1);
            prop_assert_eq!(short.split('\n').count(), diff.marked().split('\n').count());
        }
    }
}
