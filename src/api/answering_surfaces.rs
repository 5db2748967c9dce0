//! How a surface declares that it is able to answer.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::watch;

use super::{Handle, Principal};
use crate::approvals::service::Message;
use crate::model::{Mailbox, RequestId};

/// Who is at each surface that shows every request.
pub type Presences = BTreeMap<u64, Principal>;

impl Handle {
    /// Says that `principal` sees every request, for as long as the result is kept.
    pub fn presence(&self, principal: Principal) -> Presence {
        let (key, all) = (fresh_key(), self.shared.presences.clone());
        all.send_modify(|all| _ = all.insert(key, principal));
        Presence { key, all }
    }

    /// Registers a surface that shows only some requests. It counts for each until it declines.
    pub fn selective_presence(&self) -> SelectivePresence {
        let (key, approvals) = (fresh_key(), self.shared.actors.approvals.mailbox.clone());
        approvals.tell(Message::Offers(key, Some(BTreeMap::new())));
        SelectivePresence { key, declared: BTreeMap::new(), approvals }
    }
}

fn fresh_key() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// What a surface can do for a background sub-agent's request, whose prompt is hidden meanwhile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offer {
    /// It would not show the request, or could not answer it.
    Declined,
    /// It shows the request, or will. The usual timeout applies.
    Expected,
    /// The request has reached a phone, and may wait this many milliseconds.
    Held(u64),
}

pub struct SelectivePresence {
    key: u64,
    /// How long each request may wait, which is zero for one that is declined.
    declared: BTreeMap<RequestId, u64>,
    approvals: Mailbox<Message>,
}

impl SelectivePresence {
    /// Replaces the surface's earlier offers. A request that is left out counts as expected.
    pub fn declare(&mut self, offers: impl IntoIterator<Item = (RequestId, Offer)>) {
        let hold = |(id, offer)| match offer {
            Offer::Declined => Some((id, 0)),
            Offer::Expected => None,
            Offer::Held(ms) => Some((id, ms.max(1))),
        };
        let declared = offers.into_iter().filter_map(hold).collect();
        if self.declared != declared {
            self.declared = declared;
            self.approvals.tell(Message::Offers(self.key, Some(self.declared.clone())));
        }
    }
}

impl Drop for SelectivePresence {
    fn drop(&mut self) {
        self.approvals.tell(Message::Offers(self.key, None));
    }
}

pub struct Presence {
    key: u64,
    all: watch::Sender<Presences>,
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.all.send_modify(|all| _ = all.remove(&self.key));
    }
}
