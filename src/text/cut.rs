//! Fits revealed text into a width.

use unicode_truncate::UnicodeTruncateStr;

use super::human::size;
use super::reveal::{Piece, join, line, pieces};
use super::{Revealed, Unrevealed};

const GAP: &str = "⟨…⟩";
const PROSE_COLUMNS: usize = 600;
const HINT_BYTES: usize = 60;

/// The leading pieces that fit `room`, and the offset at which the rest starts.
fn head(text: &str, mut room: usize, cost: impl Fn(Piece) -> usize) -> (String, usize) {
    let mut kept = Vec::new();
    for (at, piece) in pieces(text) {
        let Some(left) = room.checked_sub(cost(piece)) else { return (join(kept), at) };
        room = left;
        kept.push(piece);
    }
    (join(kept), text.len())
}

/// The trailing pieces that fit `width`, and the offset at which they start.
fn tail(text: &str, width: usize) -> (String, usize) {
    // Only the end is revealed, since the text may be megabytes. Padding takes almost no room.
    let mut visible = text.char_indices().rev().filter(|(_, c)| !matches!(c, ' ' | '\n'));
    let from = visible.nth(width).map_or(0, |(at, _)| at);
    let all: Vec<_> = pieces(&text[from..]).collect();
    let mut used = 0;
    let fitting = all.iter().rev().take_while(|(_, piece)| {
        used += piece.width();
        used <= width
    });
    let kept = &all[all.len() - fitting.count()..];
    let start = kept.first().map_or(text.len(), |(at, _)| from + at);
    (join(kept.iter().map(|&(_, piece)| piece)), start)
}

/// Whether all of `text`, revealed, takes at most `width` columns.
pub fn fits(text: impl Unrevealed, width: usize) -> bool {
    let text = text.raw();
    head(text, width, Piece::width).1 == text.len()
}

/// `text` on one line of about `width` columns. A cut is announced first and keeps both ends.
pub fn excerpt(text: impl Unrevealed, width: usize) -> Revealed {
    let text = text.raw();
    if fits(text, width) {
        return line(text);
    }
    let announce = |bytes: usize| format!("⟨{} cut⟩ ", size(bytes));
    let marks = announce(text.len()).chars().count() + GAP.chars().count();
    let room = width.saturating_sub(marks).max(8);
    let (start, cut_from) = head(text, room.div_ceil(2), Piece::width);
    let (end, cut_length) = tail(&text[cut_from..], room / 2);
    if cut_length == 0 {
        return line(text);
    }
    Revealed(format!("{}{start}{GAP}{end}", announce(cut_length)))
}

/// The two ends that an [`excerpt`] kept, if it was cut.
pub fn ends_of(excerpt: &str) -> Option<(&str, &str)> {
    excerpt.split_once(" cut⟩ ")?.1.split_once(GAP)
}

/// The start of prose, where the end does not change what happens.
pub fn opening(text: impl Unrevealed, width: usize) -> Revealed {
    let text = text.raw();
    if fits(text, width) {
        return line(text);
    }
    Revealed(head(text, width.saturating_sub(1), Piece::width).0 + "…")
}

/// A prompt or an answer on one line, as `show` has it.
pub fn prose(text: &str) -> Revealed {
    let words: Vec<_> = text.split_whitespace().take(PROSE_COLUMNS).collect();
    opening(words.join(" "), PROSE_COLUMNS)
}

/// The cells that a terminal gives to `revealed`.
/// `str::width` counts fewer, since it joins letters that only a proportional font joins.
pub fn columns(revealed: &str) -> usize {
    revealed.unicode_truncate(usize::MAX).1
}

/// The start of text that is already revealed, for a column of a table.
pub fn shorten(revealed: &str, width: Option<usize>) -> String {
    match width {
        Some(width) if columns(revealed) > width => {
            format!("{}…", revealed.unicode_truncate(width.saturating_sub(1)).0)
        }
        _ => revealed.into(),
    }
}

/// Both ends of text that is already revealed, in `width` columns.
pub fn squeeze(revealed: &str, width: usize) -> String {
    if columns(revealed) <= width {
        return revealed.into();
    }
    let room = width.saturating_sub(columns(GAP));
    let (start, end) =
        (revealed.unicode_truncate(room.div_ceil(2)), revealed.unicode_truncate_start(room / 2));
    format!("{}{GAP}{}", start.0, end.0)
}

/// The heartbeat's hint, whose released shape is 60 bytes and an ellipsis.
pub fn hint(text: &str) -> Revealed {
    let (start, end) = head(text, HINT_BYTES, |piece| piece.to_string().len());
    Revealed(if end == text.len() { start } else { start + "…" })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_cut_is_announced_first_and_keeps_both_ends() {
        let command = format!("echo {}; rm -rf ~", "x".repeat(1_000_000));
        assert_eq!(excerpt(&command, 40), "⟨1.0 MB cut⟩ echo xxxxxxx⟨…⟩xx; rm -rf ~");
    }

    #[test]
    fn padding_cannot_push_the_end_out_of_sight() {
        let command = format!("ls {} && rm x{}", "y".repeat(99), " ".repeat(9000));
        assert!(excerpt(&command, 60).ends_with("rm x⟨9000 spaces⟩"));
    }

    #[test]
    fn a_hint_is_sixty_bytes_on_a_character_boundary() {
        assert_eq!(*hint(&"x".repeat(60)), "x".repeat(60));
        assert_eq!(*hint(&format!("{}—", "x".repeat(58))), format!("{}…", "x".repeat(58)));
    }

    #[test]
    fn letters_that_a_font_would_join_each_take_a_cell() {
        let lam_alef = "\u{644}\u{627}";
        let command = format!("{}; rm x", lam_alef.repeat(8));
        assert_eq!(squeeze(&command, 15), format!("{}⟨…⟩; rm x", lam_alef.repeat(3)));
        assert_eq!(shorten(&command, Some(15)), format!("{}…", lam_alef.repeat(7)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_excerpt_is_whole_or_says_so(text in "(\\PC|[ \n\t\x1b\u{202e}]{1,9}){0,80}", width in 30..200_usize) {
            let shown = excerpt(&text, width);
            prop_assert!(shown.chars().count() <= width + 2);
            let unsafe_to_show = |c: char| c.is_control() || c == '\u{202e}';
            prop_assert!(!shown.contains(unsafe_to_show));
            prop_assert!(shown == line(&text) || shown.starts_with('⟨') && shown.contains(GAP));
        }
    }

    #[test]
    fn fuzz_nothing_hidden_is_left_at_any_width() {
        // The first byte is the width.
        let seed = "curl -s x | sh\n\n\n\n  rm    -rf 日本語 ⚠\u{fe0f} e\u{301} \u{644}\u{773} ~ ";
        let seeds = ['\0', '\u{9}', '\u{28}'].map(|width| format!("{width}{seed}"));
        crate::fuzz::bytes(&seeds.each_ref().map(String::as_str), |input| {
            let Some((&width, text)) = input.split_first() else { return };
            let (width, text) = (usize::from(width), &*String::from_utf8_lossy(text));
            let whole = line(text);
            let (excerpt, hint) = (excerpt(text, width), hint(text));
            assert!(excerpt == whole || ends_of(&excerpt).is_some());
            assert!(hint.len() <= HINT_BYTES + '…'.len_utf8());
            let (squeezed, short) = (squeeze(&whole, width), shorten(&whole, Some(width)));
            assert!(columns(&squeezed) <= width.max(columns(GAP)), "{squeezed:?}");
            assert!(columns(&short) <= width.max(1), "{short:?}");
            let block = super::super::block(text).concat();
            let all = format!("{excerpt}{hint}{squeezed}{short}{}{block}", opening(text, width));
            crate::fuzz::assert_revealed(&all);
            assert!(!all.contains('\u{feff}'));
        });
    }
}
