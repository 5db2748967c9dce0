//! Whether an answer decided its call. The terminal or another hook may have been faster, and the
//! hook is never told, so only the transcript can say.

use std::collections::VecDeque;

use crate::model::{Code, Refusal, RequestId};

/// A sender asks for its confirmation at once, so only a few need to be kept.
const KEPT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Confirmation {
    /// The call went as the answer said.
    Confirmed,
    /// The call had already been decided the other way, or given another answer.
    TooLate { allowed: bool },
    /// The session has no transcript that could tell.
    Unknown,
}

impl Confirmation {
    /// Whether it is confirmed, or the refusal that says it came too late.
    pub fn into_result(self, id: RequestId) -> Result<bool, Refusal> {
        let Self::TooLate { allowed } = self else { return Ok(self == Self::Confirmed) };
        let how = if allowed { "allowed" } else { "denied" };
        let message =
            format!("too late: the terminal or another hook had already {how} request {id}");
        Err(Refusal::new(Code::UnknownId, message))
    }
}

/// The first confirmation of each of the last few answers.
#[derive(Default)]
pub struct Confirmations(VecDeque<(RequestId, Confirmation)>);

impl Confirmations {
    pub fn add(&mut self, id: RequestId, confirmation: Confirmation) {
        if self.get(id).is_none() {
            self.0.push_front((id, confirmation));
            self.0.truncate(KEPT);
        }
    }

    pub fn get(&self, id: RequestId) -> Option<Confirmation> {
        self.0.iter().find(|(other, _)| *other == id).map(|&(_, confirmation)| confirmation)
    }
}
