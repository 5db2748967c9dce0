//! Questions, plans and their answers.

use serde::{Deserialize, Serialize};

/// Not yet revealed. A plan is one question, whose options are the modes to go on in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Question {
    pub question: String,
    pub header: String,
    pub options: Vec<QuestionOption>,
    #[serde(alias = "multiSelect")]
    pub multi_select: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QuestionOption {
    pub label: String,
    pub description: String,
}

/// The answer to one question. Options count from 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "an option's number, a list of them, or text")]
pub enum Choice {
    One(u64),
    Several(Vec<u64>),
    Text(String),
}

impl Choice {
    /// As a person types it: a number, numbers joined by commas, or anything else.
    pub fn typed(text: &str) -> Self {
        let number = |part: &str| {
            let digits = Some(part.trim())
                .filter(|p| !p.is_empty() && p.bytes().all(|b| b.is_ascii_digit()))?;
            Some(digits.parse().unwrap_or(u64::MAX))
        };
        let numbers: Option<Vec<u64>> =
            text.trim().trim_end_matches(',').split(',').map(number).collect();
        match numbers.as_deref() {
            Some(&[one]) => Self::One(one),
            Some(several) => Self::Several(several.into()),
            None => Self::Text(text.into()),
        }
    }
}

impl Question {
    /// The options that `choice` picks, none for text, or why it is no answer.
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

/// The permission mode that a session goes on in once its plan is approved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    Default,
    AcceptEdits,
    Auto,
}

impl Mode {
    /// In the order of a plan's options.
    pub const ALL: [Self; 3] = [Self::Default, Self::AcceptEdits, Self::Auto];

    pub fn choice(self) -> Choice {
        Choice::One(self as u64 + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_digits_and_commas_are_numbers() {
        let text = |text: &str| Choice::Text(text.into());
        for (typed, choice) in [
            ("2", Choice::One(2)),
            (" 1, 3,", Choice::Several(vec![1, 3])),
            ("99999999999999999999999", Choice::One(u64::MAX)),
            ("1.5", text("1.5")),
            ("2, please", text("2, please")),
            ("", text("")),
        ] {
            assert_eq!(Choice::typed(typed), choice);
        }
    }

    #[test]
    fn fuzz_text_is_kept_whole_and_numbers_have_no_letters() {
        crate::fuzz::text(&["1, 3,", "2"], |typed| match Choice::typed(typed) {
            Choice::Text(text) => assert_eq!(text, typed),
            _ => {
                assert!(typed.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || c == ','))
            }
        });
    }
}
