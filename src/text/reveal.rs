//! Makes control, bidirectional and zero-width characters and padding visible.

use std::fmt::{self, Write};

use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};
use unicode_width::UnicodeWidthChar;

use super::{Revealed, Unrevealed};

/// More spaces in a row than this could push the rest of a line out of sight.
const MAX_SPACES: usize = 4;
/// The limit on spaces where line breaks are kept, and indentation is expected.
const MAX_INDENT: usize = 40;
const MAX_NEWLINES: usize = 3;
/// More accents on one letter than this can draw over its neighbours.
const MAX_ACCENTS: usize = 3;

/// One unit of shown text, which a cut never splits.
#[derive(Clone, Copy)]
pub(super) enum Piece {
    Plain(char),
    Hidden(char),
    Spaces(usize),
    Newlines(usize),
    SpaceRun(usize),
    NewlineRun(usize),
}

impl Piece {
    pub(super) fn width(self) -> usize {
        match self {
            // At least one, so that a budget of columns also bounds the bytes.
            Self::Plain(c) => c.width().unwrap_or(1).max(1),
            other => other.to_string().chars().count(),
        }
    }
}

impl fmt::Display for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Plain(c) => f.write_char(c),
            Self::Hidden('\t') => f.write_char('⇥'),
            Self::Hidden('\x1b') => f.write_str("⟨ESC⟩"),
            Self::Hidden('\r') => f.write_str("⟨CR⟩"),
            Self::Hidden(c) => write!(f, "⟨U+{:04X}⟩", u32::from(c)),
            Self::Spaces(n) => f.write_str(&" ".repeat(n)),
            Self::Newlines(n) => f.write_str(&"⏎".repeat(n)),
            Self::SpaceRun(1) => f.write_str("⟨space⟩"),
            Self::SpaceRun(n) => write!(f, "⟨{n} spaces⟩"),
            Self::NewlineRun(n) => write!(f, "⟨{n} newlines⟩"),
        }
    }
}

/// Each piece of `text` on one line, with the offset at which it starts.
pub(super) fn pieces(text: &str) -> impl Iterator<Item = (usize, Piece)> {
    pieces_allowing(text, MAX_SPACES)
}

fn pieces_allowing(text: &str, max_spaces: usize) -> impl Iterator<Item = (usize, Piece)> {
    let (mut at, mut accents, mut previous) = (0, 0, ' ');
    std::iter::from_fn(move || {
        let start = at;
        let rest = &text[start..];
        let c = rest.chars().next()?;
        let run = || rest.bytes().take_while(|&byte| char::from(byte) == c).count();
        accents = if is_accent(c) { accents + 1 } else { 0 };
        let (piece, length) = match c {
            ' ' => match run() {
                n if n > max_spaces || n == rest.len() => (Piece::SpaceRun(n), n),
                n => (Piece::Spaces(n), n),
            },
            '\n' => match run() {
                n if n > MAX_NEWLINES => (Piece::NewlineRun(n), n),
                n => (Piece::Newlines(n), n),
            },
            // U+FE0F only asks for the colour form of the symbol before it.
            '\u{fe0f}' if is_symbol(previous) => (Piece::Plain(c), c.len_utf8()),
            // Our own marks are revealed too, or text could pass itself off as one.
            '⏎' | '⇥' | '⟨' | '⟩' => (Piece::Hidden(c), c.len_utf8()),
            _ if is_hidden(c) || accents > MAX_ACCENTS => (Piece::Hidden(c), c.len_utf8()),
            _ => (Piece::Plain(c), c.len_utf8()),
        };
        previous = if matches!(piece, Piece::Plain(_)) { c } else { ' ' };
        at += length;
        Some((start, piece))
    })
}

fn is_accent(c: char) -> bool {
    use GeneralCategory::{EnclosingMark, NonspacingMark};
    !c.is_ascii() && matches!(c.general_category(), NonspacingMark | EnclosingMark)
}

fn is_symbol(c: char) -> bool {
    c.general_category() == GeneralCategory::OtherSymbol
}

fn is_hidden(c: char) -> bool {
    use GeneralCategory as Kind;
    if c.is_ascii() {
        return c.is_ascii_control();
    }
    // Letters, marks and symbols by category, which draw nothing all the same.
    let blank = matches!(c,
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}'
        | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{fffc}' | '\u{1d159}'
        | '\u{e0100}'..='\u{e01ef}');
    blank
        || matches!(
            c.general_category(),
            Kind::Control
                | Kind::Format
                | Kind::SpaceSeparator
                | Kind::LineSeparator
                | Kind::ParagraphSeparator
                | Kind::PrivateUse
                | Kind::Unassigned
        )
}

pub(super) fn join(pieces: impl IntoIterator<Item = Piece>) -> String {
    pieces.into_iter().fold(String::new(), |mut out, piece| {
        let _ = write!(out, "{piece}");
        out
    })
}

/// All of `text` on one line.
pub fn line(text: impl Unrevealed) -> Revealed {
    Revealed(join(pieces(text.raw()).map(|(_, piece)| piece)))
}

/// All of `text`, with its line breaks and indentation kept.
pub fn block(text: impl Unrevealed) -> Vec<Revealed> {
    let mut lines = Vec::new();
    let mut current = String::new();
    for (_, piece) in pieces_allowing(text.raw(), MAX_INDENT) {
        match piece {
            Piece::Newlines(n) => lines.extend((0..n).map(|_| std::mem::take(&mut current))),
            Piece::NewlineRun(_) => lines.extend([std::mem::take(&mut current), piece.to_string()]),
            _ => _ = write!(current, "{piece}"),
        }
    }
    if !current.is_empty() {
        lines.push(current);
    }
    lines.into_iter().map(Revealed).collect()
}

/// Text that another program says it has revealed. It stays as it is if that is true.
pub fn recheck(claimed: String) -> String {
    let is_plain =
        claimed.bytes().all(|byte| matches!(byte, b' '..=b'~')) && !claimed.contains("     ");
    if is_plain {
        return claimed;
    }
    join(pieces(&claimed).map(|(_, piece)| match piece {
        Piece::Hidden(mark @ ('⏎' | '⇥' | '⟨' | '⟩')) => Piece::Plain(mark),
        // Revealed text that was cut or joined can end in spaces, or have two runs side by side.
        Piece::SpaceRun(count) if count <= 2 * MAX_SPACES => Piece::Spaces(count),
        piece => piece,
    }))
}

/// The same JSON with hidden characters as escapes. serde leaves C1 and bidirectional controls
/// raw, and JSON gets printed to terminals.
pub fn inert_json(json: String) -> String {
    let raw = |c: char| c >= '\x7f' && is_hidden(c);
    if !json.contains(raw) {
        return json;
    }
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        if raw(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(out, "\\u{unit:04x}");
            }
        } else {
            out.push(c);
        }
    }
    out
}

/// A line of a model's answer, revealed. Tabs stay, since it may be code.
pub fn code_line(line: &str) -> String {
    line.trim_end_matches(' ')
        .split('\t')
        .map(|part| block(part).concat())
        .collect::<Vec<_>>()
        .join("\t")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_text_is_left_alone() {
        for text in ["cat <in >out && echo 'a — b'", "naïve 日本語 ⚠\u{fe0f}", "if x:    y", ""]
        {
            assert_eq!(line(text), text);
        }
    }

    #[test]
    fn what_cannot_be_seen_is_named() {
        for (text, shown) in [
            ("a\nb\tc\r", "a⏎b⇥c⟨CR⟩"),
            ("\x1b[2Jx\u{9b}", "⟨ESC⟩[2Jx⟨U+009B⟩"),
            ("a\u{202e}b\u{200b}\u{a0}\u{3164}", "a⟨U+202E⟩b⟨U+200B⟩⟨U+00A0⟩⟨U+3164⟩"),
            ("ls          ; rm x ", "ls⟨10 spaces⟩; rm x⟨space⟩"),
            ("a\n\n\n\n\nb", "a⟨5 newlines⟩b"),
            ("a⏎b", "a⟨U+23CE⟩b"),
            ("a\u{fe0f}", "a⟨U+FE0F⟩"),
            ("e\u{301}\u{301}\u{301}\u{301}", "e\u{301}\u{301}\u{301}⟨U+0301⟩"),
        ] {
            assert_eq!(line(text), shown);
        }
    }

    #[test]
    fn fuzz_a_second_check_changes_only_what_was_not_revealed() {
        crate::fuzz::text(
            &[
                "a\n\t⏎ \x1b[2J\u{202e}⚠\u{fe0f} e\u{301}          b ",
                "⏎\u{fe0f}\u{2066}\u{200b}\u{e0041}",
            ],
            |text| {
                assert_eq!(recheck(line(text).into()), *line(text));
                crate::fuzz::assert_revealed(&recheck(text.into()));
            },
        );
    }

    #[test]
    fn a_block_keeps_lines_and_indentation() {
        assert_eq!(block("if x:\n        y\x1b\n\nz\n"), ["if x:", "        y⟨ESC⟩", "", "z"]);
        assert_eq!(block("a\n\n\n\n\nb"), ["a", "⟨5 newlines⟩", "b"]);
    }

    #[test]
    fn inert_json_means_the_same() {
        let text = "é\u{9b}\u{202e}\u{e0041}\x7f";
        let json = inert_json(serde_json::to_string(text).unwrap());
        assert_eq!(json, r#""é\u009b\u202e\udb40\udc41\u007f""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
