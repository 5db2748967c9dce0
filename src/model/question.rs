//! Questions, plans and their answers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::Untrusted;

/// A plan counts as one question, whose options are the permission modes to continue in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Question {
    pub question: Untrusted,
    pub header: Untrusted,
    pub options: Vec<QuestionOption>,
    #[serde(alias = "multiSelect")]
    pub multi_select: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QuestionOption {
    pub label: Untrusted,
    pub description: Untrusted,
}

/// The answer to one question. Options count from 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "an option's number, a list of them, or text")]
pub enum Choice {
    One(u64),
    Several(Vec<u64>),
    Text(String),
}

impl Choice {
    /// Parses a typed choice: one number, several numbers, or free text.
    pub fn typed(text: &str) -> Self {
        match joined_by_commas(text).or_else(|| loosely_listed(text)).as_deref() {
            Some(&[one]) => Self::One(one),
            Some(several) => Self::Several(several.into()),
            None => Self::Text(text.into()),
        }
    }
}

fn joined_by_commas(text: &str) -> Option<Vec<u64>> {
    let number = |part: &str| {
        let digits =
            Some(part.trim()).filter(|p| !p.is_empty() && p.bytes().all(|b| b.is_ascii_digit()))?;
        Some(digits.parse().unwrap_or(u64::MAX))
    };
    text.trim().trim_end_matches(',').split(',').map(number).collect()
}

/// Parses lists such as `1 3`, `#1 and #3`, `[1; 3]` or `1-3`. Only single digits count, so that a
/// date or a phone number stays text.
fn loosely_listed(text: &str) -> Option<Vec<u64>> {
    let digit = |word: &str| match word.chars().collect::<Vec<_>>()[..] {
        [c @ '0'..='9'] => Some(c as u64 - '0' as u64),
        [c @ '０'..='９'] => Some(c as u64 - '０' as u64),
        _ => None,
    };
    let mut numbers = Vec::new();
    let words = text.split(|c: char| c.is_whitespace() || ",;+&，、；".contains(c));
    for word in words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("and")) {
        let word = word.trim_start_matches(['#', '(', '[']).trim_end_matches(['.', ')', ']', '。']);
        match word.split_once(['-', '–']) {
            Some((first, last)) => {
                numbers.extend(Some(digit(first)?..=digit(last)?).filter(|all| !all.is_empty())?)
            }
            None => numbers.push(digit(word)?),
        }
    }
    Some(numbers).filter(|numbers| !numbers.is_empty())
}

impl Question {
    /// The options that `choice` picks (none for free text), or why it is invalid.
    pub fn picked(&self, choice: &Choice) -> Result<Vec<&QuestionOption>, String> {
        let mut numbers = match choice {
            Choice::Text(text) if !text.trim().is_empty() => return Ok(Vec::new()),
            Choice::Text(_) => Vec::new(),
            Choice::One(number) => vec![*number],
            Choice::Several(numbers) => numbers.clone(),
        };
        numbers.sort_unstable();
        numbers.dedup();
        match numbers.len() {
            0 => return Err("the answer is empty".into()),
            2.. if !self.multi_select => return Err("it takes only one option".into()),
            _ => {}
        }
        let option = |number: u64| {
            let index = usize::try_from(number).ok().and_then(|number| number.checked_sub(1));
            let option = index.and_then(|index| self.options.get(index));
            option.ok_or_else(|| {
                format!("there is no option {number}, only 1 to {}", self.options.len())
            })
        };
        numbers.into_iter().map(option).collect()
    }
}

/// The permission mode that a session continues in once its plan is approved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PermissionMode {
    Default,
    AcceptEdits,
    Auto,
    /// Offered only to a session that has already been in this mode.
    BypassPermissions,
}

impl PermissionMode {
    /// The modes, in the order of a plan's options.
    pub const ALL: [Self; 4] =
        [Self::Default, Self::AcceptEdits, Self::Auto, Self::BypassPermissions];

    pub fn choice(self) -> Choice {
        Choice::One(self as u64 + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_people_type_them() {
        let text = |text: &str| Choice::Text(text.into());
        for (typed, choice) in [
            ("2", Choice::One(2)),
            (" 1, 3,", Choice::Several(vec![1, 3])),
            ("99999999999999999999999", Choice::One(u64::MAX)),
            ("2.", Choice::One(2)),
            ("1-3", Choice::Several(vec![1, 2, 3])),
            ("3-1", text("3-1")),
            ("-1", text("-1")),
            ("555 0100", text("555 0100")),
            ("2026-01-02", text("2026-01-02")),
            ("and", text("and")),
            ("1.5", text("1.5")),
            ("2, please", text("2, please")),
            ("", text("")),
        ] {
            assert_eq!(Choice::typed(typed), choice);
        }
        for typed in
            ["1 3", "1\t3\n", "1;3", "1+3", "1 & 3", "1, And 3.", "#1 #3", "[1, 3]", "１、３"]
        {
            assert_eq!(Choice::typed(typed), Choice::Several(vec![1, 3]), "{typed}");
        }
    }

    #[test]
    fn fuzz_text_is_kept_whole_and_numbers_have_no_letters() {
        crate::fuzz::text(&["1, 3,", "2"], |typed| match Choice::typed(typed) {
            Choice::Text(text) => assert_eq!(text, typed),
            _ => {
                assert!(!typed.to_lowercase().replace("and", "").contains(char::is_alphabetic))
            }
        });
    }
}
