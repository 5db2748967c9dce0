//! The format of a status bar's text.

use std::str::FromStr;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::spelling::is_name;

#[derive(Clone, Copy)]
pub enum BarField {
    Summary,
    State,
    Inbox,
    Requests,
    Total,
    Waiting,
    Busy,
    Idle,
    TokensToday,
    Tasks,
    FiveHour,
    Weekly,
    Tightest,
    CostToday,
    CostMonth,
    Forecast,
}

const FIELDS: [(&str, BarField); 16] = [
    ("{summary}", BarField::Summary),
    ("{state}", BarField::State),
    ("{inbox}", BarField::Inbox),
    ("{requests}", BarField::Requests),
    ("{total}", BarField::Total),
    ("{waiting}", BarField::Waiting),
    ("{busy}", BarField::Busy),
    ("{idle}", BarField::Idle),
    ("{tokens_today}", BarField::TokensToday),
    ("{tasks}", BarField::Tasks),
    ("{five_hour}", BarField::FiveHour),
    ("{weekly}", BarField::Weekly),
    ("{tightest}", BarField::Tightest),
    ("{cost_today}", BarField::CostToday),
    ("{cost_month}", BarField::CostMonth),
    ("{forecast}", BarField::Forecast),
];

/// One line with fields in braces. Other braces, such as polybar's `%{F#f00}`, stay as they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct BarFormat(String);

impl BarFormat {
    pub fn fields() -> String {
        FIELDS.map(|(name, _)| name).join(", ")
    }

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
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        static UNKNOWN: LazyLock<String> =
            LazyLock::new(|| format!("unknown field; the fields are {}", BarFormat::fields()));
        if text.contains('\n') {
            return Err("a bar's text is one line");
        }
        let braced = text.match_indices('{').filter(|&(at, _)| !text[..at].ends_with(['%', '#']));
        let mut format = text.to_owned();
        for typed in braced.filter_map(|(at, _)| Some(&text[at..=at + text[at..].find('}')?])) {
            let field = FIELDS.iter().find(|(name, _)| is_name(typed, name));
            format = format.replace(typed, field.ok_or(UNKNOWN.as_str())?.0);
        }
        Ok(Self(format))
    }
}

impl TryFrom<String> for BarFormat {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
