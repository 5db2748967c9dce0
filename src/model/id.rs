use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// No `i`, `l`, `o` or `u`: ids get read off one screen and typed into another.
const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const EPOCH_MS: i64 = 1_767_225_600_000;
const MIN_LENGTH: usize = 8;

/// ccbridge's own name for a request. Later requests have greater ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct RequestId(pub i64);

impl RequestId {
    /// The id after this one. Following the clock keeps ids fresh even if the database is lost.
    pub fn next(self, wall_ms: i64) -> Self {
        Self((self.0 + 1).max(wall_ms - EPOCH_MS))
    }

    /// The ids whose text starts this way: a range for each length.
    pub fn starting_with(start: &str) -> impl Iterator<Item = RangeInclusive<Self>> {
        (MIN_LENGTH..=12).filter(|&length| (1..=length).contains(&start.len())).filter_map(
            move |length| {
                let [first, last] = [format!("{start:0<length$}"), format!("{start:z<length$}")];
                Some(first.parse().ok()?..=last.parse().ok()?)
            },
        )
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = (0..12).rev().map(|place| DIGITS[(self.0 >> (5 * place)) as usize & 31]);
        let text: String = digits.skip_while(|&digit| digit == b'0').map(char::from).collect();
        write!(f, "{text:0>MIN_LENGTH$}")
    }
}

impl FromStr for RequestId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let value = text.bytes().try_fold(0_i64, |value, byte| {
            let digit = DIGITS.iter().position(|&digit| digit == byte)?;
            value.checked_mul(32)?.checked_add(digit as i64)
        });
        // One spelling for each id, so that `5` never names `00000005`.
        value.map(Self).filter(|id| id.to_string() == text).ok_or("not a request id")
    }
}

impl From<RequestId> for String {
    fn from(id: RequestId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for RequestId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_rise_whatever_the_clock_does() {
        let first = RequestId::default().next(1_798_218_469_000);
        let second = first.next(0);
        assert_eq!((first.to_string().len(), second.0), (8, first.0 + 1));
        assert_eq!(second.to_string().parse(), Ok(second));
    }

    #[test]
    fn a_start_stands_for_the_ids_that_have_it() {
        for id in ["0ww3kjs6", "0ww3kjzz", "0ww3kk00", "1ww3kjs6", "1ww3kjs60"] {
            for start in ["0", "0ww3kj", "0ww3kjs6", "0ww3kjs60", "1ww3kjs6", "web", "0ww-"] {
                let mut ranges = RequestId::starting_with(start);
                let found = ranges.any(|range| range.contains(&id.parse().unwrap()));
                assert_eq!(found, id.starts_with(start), "{start} {id}");
            }
        }
        assert_eq!(RequestId::starting_with("").count(), 0);
    }

    #[test]
    fn other_text_is_no_id() {
        for text in ["", "5", "proj-07", "toolu_01", "zzzzzzzzzzzzzzzzzzzz"] {
            assert!(text.parse::<RequestId>().is_err(), "{text}");
        }
    }

    #[test]
    fn fuzz_an_id_has_one_spelling() {
        crate::fuzz::text(&["0ww3kjs6", "zzzzzzzzzzzz"], |text| {
            assert!(
                text.parse().into_iter().all(|id: RequestId| id.0 >= 0 && id.to_string() == text)
            );
        });
    }
}
