//! The ways in which people save and type the config, where each has only one meaning.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// Turns what editors and pasting leave behind into TOML. Lines keep their numbers, and strings
/// their content.
pub fn as_toml(text: &str) -> String {
    let text = if text.contains('\n') { text.to_owned() } else { text.replace('\r', "\n") };
    let (mut mended, mut copied) = (String::new(), 0);
    for token in Source::new(&text).lex().filter(|token| token.kind() == TokenKind::Atom) {
        let (start, end) = (token.span().start(), token.span().end());
        let word = text[start..end].replace(is_blank, " ");
        mended += &text[copied..start];
        if word.starts_with("```") && starts_line(&mended) {
            mended += "# ";
        }
        let is_boolean = ["true", "false"].iter().any(|b| word.trim().eq_ignore_ascii_case(b));
        mended += &if is_boolean { word.to_lowercase() } else { word };
        copied = end;
    }
    mended + &text[copied..]
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')
}

fn starts_line(before: &str) -> bool {
    before.chars().rev().take_while(|&c| c != '\n').all(is_blank)
}

/// Whether `typed` is the key or value `name`, in any letter case or width, and however its words
/// are joined.
pub fn is_name(typed: &str, name: &str) -> bool {
    let letters = |text: &str| {
        let narrow: String = text.chars().map(narrow).collect();
        narrow.trim().trim_end_matches('.').replace([' ', '-', '_'], "").to_lowercase()
    };
    letters(typed) == letters(name)
}

/// The ASCII letter for a full-width one, which an input method may type.
fn narrow(c: char) -> char {
    if ('！'..='～').contains(&c) { char::from((c as u32 - 0xfee0) as u8) } else { c }
}

pub fn boolean(typed: &str) -> Option<bool> {
    let among = |names: [&str; 3]| names.iter().any(|name| is_name(typed, name));
    let (yes, no) = (among(["true", "yes", "on"]), among(["false", "no", "off"]));
    (yes || no).then_some(yes)
}
