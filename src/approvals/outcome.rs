//! How a request's end is told in its history row.

use super::request::MAX_STORED;
use crate::claude::hook::Ruling;
use crate::claude::transcript::Verdict;
use crate::protocol::{By, Delivery, HistoryRow, Kind, Outcome, Via};
use crate::text;

/// Where an answer came from.
#[derive(Clone, Debug)]
pub struct Source {
    pub via: Via,
    pub client: String,
}

/// Why a request ends.
pub enum End {
    Answered(Ruling, Source),
    TimedOut(Ruling),
    Passed(Option<Source>, &'static str),
    /// Passed on with nobody watching, so its dialog is worth a `terminal` request.
    Unseen(Option<By>, &'static str),
    Withdrawn,
    /// Its call, or one just like it, has a result.
    Resulted,
}

impl End {
    /// Returns what the hook is to say.
    pub fn write_into(self, row: &mut HistoryRow) -> Option<Ruling> {
        let (ruling, by, source, note) = match self {
            Self::Answered(ruling, source) => (Some(ruling), Some(By::User), Some(source), ""),
            Self::TimedOut(ruling) => (Some(ruling), Some(By::Timeout), None, ""),
            Self::Passed(source, why) => (None, Some(By::User), source, why),
            Self::Unseen(by, why) => (None, by, None, why),
            Self::Withdrawn | Self::Resulted => {
                row.outcome = Outcome::Withdrawn;
                return None;
            }
        };
        let (outcome, note) = match &ruling {
            Some(Ruling::Allow) => (Outcome::Allowed, String::new()),
            Some(Ruling::AllowAndAdd(rule)) => (Outcome::Always, rule.to_string()),
            Some(Ruling::Answer { mode: None, said, .. }) => (Outcome::Answered, said.clone()),
            Some(Ruling::Answer { said, .. }) => (Outcome::Allowed, said.clone()),
            Some(Ruling::Deny(reason)) => (Outcome::Denied, reason.clone()),
            None => (Outcome::Passed, note.into()),
        };
        (row.outcome, row.by) = (outcome, by);
        (row.via, row.client) = source.map(|source| (source.via, source.client)).unzip();
        row.note = (!note.is_empty()).then(|| text::excerpt(&note, MAX_STORED));
        row.delivery = ruling.as_ref().map(|_| Delivery::Sent);
        ruling
    }
}

/// Brings a settled request's row in line with what the transcript says happened.
pub fn confirm(row: &mut HistoryRow, verdict: Verdict) {
    let sent = row.delivery == Some(Delivery::Sent);
    let sent_yes = row.outcome != Outcome::Denied;
    let (allowed, via) = match verdict {
        Verdict::Hook { allowed } if sent && allowed == sent_yes => {
            return row.delivery = Some(Delivery::Confirmed);
        }
        Verdict::Unknown { failed } if sent && failed != sent_yes => {
            return row.delivery = Some(Delivery::Confirmed);
        }
        Verdict::Terminal { allowed } => (allowed, Some(Via::Terminal)),
        Verdict::Hook { allowed } => (allowed, None),
        Verdict::Settings | Verdict::Unknown { .. } => return,
    };
    row.note = match via {
        None => Some("another hook decided".into()),
        Some(_) if sent => Some("the terminal was faster than the answer that was sent".into()),
        Some(_) => None,
    };
    row.outcome = match (allowed, row.kind) {
        (false, _) => Outcome::Denied,
        (true, Kind::Question) => Outcome::Answered,
        (true, _) => Outcome::Allowed,
    };
    (row.delivery, row.by, row.via) = (Some(Delivery::Confirmed), via.and(Some(By::User)), via);
    row.client = None;
}
