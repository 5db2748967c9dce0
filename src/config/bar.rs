//! The format of a status bar's text.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
pub enum BarField {
    Summary,
    State,
    Requests,
    Total,
    Waiting,
    Busy,
    Idle,
    TokensToday,
    Tasks,
    FiveHour,
    Weekly,
}

const FIELDS: [(&str, BarField); 11] = [
    ("{summary}", BarField::Summary),
    ("{state}", BarField::State),
    ("{requests}", BarField::Requests),
    ("{total}", BarField::Total),
    ("{waiting}", BarField::Waiting),
    ("{busy}", BarField::Busy),
    ("{idle}", BarField::Idle),
    ("{tokens_today}", BarField::TokensToday),
    ("{tasks}", BarField::Tasks),
    ("{five_hour}", BarField::FiveHour),
    ("{weekly}", BarField::Weekly),
];

/// One line with fields in braces. Other braces, such as polybar's `%{F#f00}`, stay as they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct BarFormat(String);

impl BarFormat {
    pub fn fill(&self, value: impl Fn(BarField) -> String) -> String {
        FIELDS.iter().fold(self.0.clone(), |text, &(name, field)| text.replace(name, &value(field)))
    }
}

impl Default for BarFormat {
    fn default() -> Self {
        Self("{summary}".into())
    }
}

impl FromStr for BarFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names = FIELDS.map(|(name, _)| name);
        let braced = text.match_indices('{').filter(|&(at, _)| !text[..at].ends_with(['%', '#']));
        let mut fields = braced.filter_map(|(at, _)| Some(&text[at..=at + text[at..].find('}')?]));
        match fields.find(|field| !names.contains(field)) {
            Some(field) => Err(format!("there is no {field}, only {}", names.join(", "))),
            None if text.contains('\n') => Err("a bar's text is one line".into()),
            None => Ok(Self(text.into())),
        }
    }
}

impl TryFrom<String> for BarFormat {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
