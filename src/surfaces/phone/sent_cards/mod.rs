//! The cards on the phone, the secrets of their buttons, and what to send next: a plain state machine.

mod input;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use input::Reaction;
use serde::{Deserialize, Serialize};

use super::card_content::CardContent;
use super::message::Message;
use super::secret;
use super::transport::{Burst, Failure, Limits, MessageId, Note, Sent, Settled, Step};
use crate::model::{Choice, RequestId};

/// The most cards at once, so that a burst uses up no quota and buries no chat.
const MAX_CARDS: usize = 10;
const MAX_SPENT: usize = 256;
const MAX_NOTES: usize = 16;
/// A card that is too long for the server is halved, this many times at most.
const MAX_HALVINGS: u32 = 3;
/// After this many failures a card is still tried, but nothing waits for it.
const LOST_AFTER: u32 = 3;
/// A clear or a note that the server refuses this often is dropped, so that it holds up no other.
const MAX_REFUSALS: u32 = 5;
const NOTES_DROPPED: &str =
    "Too much happened at once to tell it all here. The inbox has the rest.";
const NOTE_LEFT_OUT: &str = "The rest is too long for this server.";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Card {
    /// One page for each question. The first page is the one on the phone.
    pages: VecDeque<CardContent>,
    answers: Vec<Choice>,
    /// The end of this card's keys, so that clearing an older card does not clear it.
    suffix: String,
    halvings: u32,
    /// A send that failed may have arrived all the same.
    tried: bool,
    posted: bool,
    message_id: Option<MessageId>,
    /// The message with its file, if it has one.
    file_id: Option<MessageId>,
    /// The page has changed since it was sent.
    is_outdated: bool,
    #[serde(skip)]
    failures: u32,
}

/// What a message that is no open card was about.
#[derive(Serialize, Deserialize)]
enum Thread {
    /// Holds the card's title.
    Settled(String),
    /// Holds the session or task.
    Announcement(String),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SentCards {
    cards: BTreeMap<RequestId, Card>,
    /// The secrets of removed cards with their titles, kept to tell a late press from a guess.
    spent: VecDeque<(String, String)>,
    threads: VecDeque<(MessageId, Thread)>,
    /// A request can come back after a restart or a cut link. A card that was never cleared is not sent again.
    posted_before: VecDeque<RequestId>,
    settled: VecDeque<Settled>,
    unsent_notes: VecDeque<Note>,
    /// The summary that is on the phone, and the count that it shows.
    summary: Option<(Option<MessageId>, usize)>,
    pub cannot_clear: bool,
    /// The requests that are due, and for which there is no room.
    #[serde(skip)]
    pub waiting: Vec<RequestId>,
    /// The keys of the steps that are under way.
    #[serde(skip)]
    sending: BTreeSet<String>,
    /// How often in a row the server has refused something other than a card.
    #[serde(skip)]
    refusals: u32,
}

/// It leaves out the id's machine, since ntfy takes only letters, digits, `-` and `_`.
fn key_of(id: RequestId, card: &Card) -> String {
    format!("{}-{}{}", id.on(None), card.answers.len() + 1, card.suffix)
}

fn fresh_suffix() -> String {
    format!("-{}", &secret()[..8])
}

fn keep_newest<T>(all: &mut VecDeque<T>) {
    all.drain(..all.len().saturating_sub(MAX_SPENT));
}

impl Step {
    /// A card is cleared under the key that it was posted with, so the two never overlap.
    fn key(&self) -> &str {
        match self {
            Self::Post { key, .. }
            | Self::Clear(Settled { key, .. })
            | Self::Note(Note { key, .. }) => key,
            Self::Summary { .. } => "summary",
        }
    }
}

impl SentCards {
    pub fn is_empty(&self) -> bool {
        self.cards.is_empty()
    }

    pub fn has_cards_out(&self) -> bool {
        !(self.cards.is_empty() && self.settled.is_empty() && self.summary.is_none())
    }

    pub fn has(&self, id: RequestId) -> bool {
        self.cards.contains_key(&id)
    }

    /// A card with no buttons is never cleared, so it takes room only until its first try has ended.
    pub fn has_room(&self, limits: Limits) -> bool {
        let takes_room =
            |card: &&Card| limits.buttons > 0 || !card.pages.is_empty() && card.failures == 0;
        self.cards.values().filter(takes_room).count() < MAX_CARDS
    }

    pub fn add(&mut self, id: RequestId, pages: VecDeque<CardContent>, limits: Limits) {
        let card = match limits.buttons == 0 && self.posted_before.contains(&id) {
            true => Card { posted: true, ..Card::default() },
            false => Card { pages, suffix: fresh_suffix(), ..Card::default() },
        };
        self.cards.insert(id, card);
    }

    /// Lets the request get a new card.
    pub fn forget(&mut self, id: RequestId) {
        self.cards.remove(&id);
    }

    pub fn note(&mut self, message: Message, about: Option<String>, is_urgent: bool) {
        let alike = self.unsent_notes.iter().filter(|note| note.is_urgent == is_urgent).count();
        let (message, about) = match alike {
            ..MAX_NOTES => (message, about),
            MAX_NOTES => (Message::bare(NOTES_DROPPED), None),
            _ => return,
        };
        self.unsent_notes.push_back(Note { key: secret(), message, about, is_urgent });
    }

    /// Takes back the cards of requests that are no longer pending. Returns whether there were any.
    pub fn keep(&mut self, pending: impl Fn(RequestId) -> bool) -> bool {
        let gone: Vec<_> = self.cards.extract_if(.., |&id, _| !pending(id)).collect();
        let any = !gone.is_empty();
        self.posted_before.extend(gone.iter().filter(|(_, card)| card.posted).map(|(id, _)| *id));
        keep_newest(&mut self.posted_before);
        gone.into_iter().for_each(|(id, mut card)| self.turn_page(id, &mut card, false));
        any
    }

    /// Withdraws every card, so that only clears remain to be sent.
    pub fn take_all_back(&mut self) {
        self.keep(|_| false);
        self.unsent_notes.clear();
    }

    /// Gives up the cards whose sends were cut short by a restart, since they may have arrived.
    pub fn give_up_tried(&mut self) {
        self.cards.values_mut().filter(|card| card.tried).for_each(|card| card.pages.clear());
        self.unsent_notes.clear();
    }

    pub fn is_posted(&self, id: RequestId) -> bool {
        self.cards.get(&id).is_some_and(|card| card.posted)
    }

    /// Whether the request's card is on the phone, or the user has begun to answer it there.
    pub fn is_delivered(&self, id: RequestId) -> bool {
        self.cards.get(&id).is_some_and(|card| card.posted || !card.answers.is_empty())
    }

    pub fn delivered(&self) -> impl Iterator<Item = RequestId> {
        self.cards.keys().copied().filter(|&id| self.is_delivered(id))
    }

    /// Whether the request's card cannot be delivered, or has nothing left to answer with.
    pub fn is_lost(&self, id: RequestId, limits: Limits) -> bool {
        self.cards.get(&id).is_some_and(|card| match limits.buttons {
            0 => !card.posted && (card.failures > 0 || card.pages.is_empty()),
            _ => {
                card.failures >= LOST_AFTER
                    || card.pages.front().is_none_or(|page| !page.can_answer())
            }
        })
    }

    /// What the user waits for goes first, then new cards, and cards that have failed last, so that
    /// none can hold up the rest. Unless it is time to `retry`, only new cards go.
    pub fn next(&mut self, limits: Limits, retry: bool) -> Option<Step> {
        self.settled.retain(|_| !self.cannot_clear && limits.buttons > 0);
        let post = |(&id, card): (&RequestId, &Card)| {
            let (key, edits) = (key_of(id, card), card.message_id);
            Some(Step::Post { id, key, content: card.pages.front()?.clone(), edits })
        };
        let mut unposted = Vec::from_iter(self.cards.iter().filter(|(_, card)| !card.posted));
        unposted.sort_by_key(|(_, card)| (card.failures, card.answers.is_empty()));
        let (new, failed) =
            unposted.split_at(unposted.partition_point(|(_, card)| card.failures == 0));
        let outdated = self.cards.iter().filter(|(_, card)| card.is_outdated).filter_map(post);
        let notes = |urgent| {
            self.unsent_notes
                .iter()
                .filter(move |it| it.is_urgent == urgent)
                .cloned()
                .map(Step::Note)
        };
        let (new_summary, changed_summary) = match self.summary_step(limits, &unposted) {
            Some(step @ Step::Summary { edits: None, .. }) => (Some(step), None),
            step => (None, step),
        };
        let is_folded = new_summary.is_some() && matches!(limits.burst, Burst::Fold(_));
        let first = outdated.chain(notes(true)).chain(new_summary).filter(|_| retry);
        let new = new.iter().copied().filter_map(post).filter(|_| !is_folded);
        let clears = self.settled.iter().cloned().map(Step::Clear);
        let last = clears
            .chain(notes(false))
            .chain(changed_summary)
            .chain(failed.iter().copied().filter_map(post));
        let step = first
            .chain(new)
            .chain(last.filter(|_| retry))
            .find(|it| !self.sending.contains(it.key()))?;
        self.sending.insert(step.key().into());
        if let Some(card) = self.card_of(&step) {
            (card.tried, card.is_outdated) = (true, false);
        }
        Some(step)
    }

    fn summary_step(&self, limits: Limits, unposted: &[(&RequestId, &Card)]) -> Option<Step> {
        let waiting = self.waiting.len();
        match limits.burst {
            Burst::Wait => None,
            Burst::Count => {
                let (edits, shown) = self.summary.unwrap_or_default();
                (shown != waiting).then_some(Step::Summary {
                    count: waiting,
                    covers: Vec::new(),
                    edits,
                })
            }
            Burst::Fold(most) => {
                let covers = Vec::from_iter(
                    unposted.iter().map(|it| *it.0).chain(self.waiting.iter().copied()),
                );
                (covers.len() > most).then_some(Step::Summary {
                    count: self.cards.len() + waiting,
                    covers,
                    edits: None,
                })
            }
        }
    }

    /// The card that `step` posts, unless the card has changed since.
    fn card_of(&mut self, step: &Step) -> Option<&mut Card> {
        let Step::Post { id, key, .. } = step else { return None };
        self.cards.get_mut(id).filter(|card| key_of(*id, card) == *key)
    }

    pub fn done(
        &mut self,
        step: &Step,
        Sent { message_id, file_id, cannot_clear }: Sent,
        limits: Limits,
    ) {
        self.sending.remove(step.key());
        self.refusals = 0;
        match step {
            Step::Post { key, content, edits, .. } => {
                self.cannot_clear = cannot_clear;
                let message_id = edits.or(message_id);
                if let Some(card) = self.card_of(step) {
                    (card.posted, card.failures, card.message_id) = (true, 0, message_id);
                    card.file_id = file_id.or(card.file_id);
                    card.pages.retain(|_| limits.buttons > 0);
                    // An option can be ticked before the send has returned.
                    card.is_outdated |=
                        card.pages.front().is_some_and(|page| page.picked != content.picked);
                } else if let Some(settled) = self.settled.iter_mut().find(|it| it.key == *key) {
                    // It was settled while it was on its way.
                    settled.message_id = message_id;
                    self.remember(message_id, Thread::Settled(content.message.title.clone()));
                }
            }
            Step::Clear(Settled { key, .. }) => self.settled.retain(|it| it.key != *key),
            Step::Note(Note { key, about, .. }) => {
                self.unsent_notes.retain(|it| it.key != *key);
                about.iter().for_each(|about| {
                    self.remember(message_id, Thread::Announcement(about.clone()))
                });
            }
            Step::Summary { count, covers, edits } => {
                self.summary =
                    (*count > 0 && covers.is_empty()).then_some((edits.or(message_id), *count));
                self.cards.extend(
                    covers.iter().map(|&id| (id, Card { posted: true, ..Card::default() })),
                );
            }
        }
    }

    pub fn failed(&mut self, step: &Step, failure: &Failure, limits: Limits) {
        self.sending.remove(step.key());
        let too_long = matches!(failure, Failure::TooLong { .. });
        let Step::Post { id, edits, .. } = *step else {
            self.refusals += u32::from(failure.is_refusal());
            let is_hopeless =
                too_long && matches!(step, Step::Note(_)) || limits.max_tries.is_some();
            if is_hopeless || self.refusals >= MAX_REFUSALS {
                self.done(step, Sent::default(), limits);
            }
            return;
        };
        let Some(card) = self.card_of(step) else { return };
        if edits.is_some() {
            return card.is_outdated |= !failure.is_refusal();
        }
        card.failures = card.failures.saturating_add(if too_long { LOST_AFTER } else { 1 });
        if matches!(failure, Failure::Final(_))
            || limits.max_tries.is_some_and(|most| card.failures >= most)
        {
            card.pages.clear();
        }
        // Each further try would put another card without its text on the phone.
        if let Failure::TooLong { posted: true, .. } = failure {
            self.replace_with_shorter(id, VecDeque::new(), true);
        }
    }

    /// The size to try next for the card that `step` posts.
    pub fn shorter_size(&mut self, step: &Step, limits: Limits) -> Option<usize> {
        self.sending.remove(step.key());
        let halvings = self.card_of(step)?.halvings + 1;
        (halvings <= MAX_HALVINGS).then(|| limits.body_bytes >> halvings)
    }

    /// `posted` means that the longer card reached the phone anyway. Its buttons stop working.
    pub fn replace_with_shorter(
        &mut self,
        id: RequestId,
        pages: VecDeque<CardContent>,
        posted: bool,
    ) {
        let Some(mut card) = self.cards.remove(&id) else { return };
        card.tried = posted || card.posted || card.failures > 0;
        self.turn_page(id, &mut card, false);
        card.pages = pages.into_iter().skip(card.answers.len()).collect();
        (card.suffix, card.halvings) = (fresh_suffix(), card.halvings + 1);
        self.cards.insert(id, card);
    }

    /// Replaces the note's text with `NOTE_LEFT_OUT`. Returns whether the text changed.
    pub fn shorten_note(&mut self, key: &str) -> bool {
        self.sending.remove(key);
        let note = self.unsent_notes.iter_mut().find(|note| note.key == key);
        note.is_some_and(|it| {
            std::mem::replace(&mut it.message.text, NOTE_LEFT_OUT.into()) != NOTE_LEFT_OUT
        })
    }

    fn remember(&mut self, message_id: Option<MessageId>, thread: Thread) {
        self.threads.extend(message_id.map(|id| (id, thread)));
        keep_newest(&mut self.threads);
    }

    fn turn_page(&mut self, id: RequestId, card: &mut Card, has_next_page: bool) {
        let (key, message_id) = (key_of(id, card), card.message_id.take());
        if let Some(CardContent { message, buttons, .. }) =
            card.pages.pop_front().filter(|_| card.tried)
        {
            self.spent
                .extend(buttons.into_iter().map(|button| (button.secret, message.title.clone())));
            for id in [message_id, card.file_id.take()] {
                self.remember(id, Thread::Settled(message.title.clone()));
            }
            self.settled.push_back(Settled { id, key, message, message_id, has_next_page });
            keep_newest(&mut self.spent);
            keep_newest(&mut self.settled);
        }
        (card.tried, card.posted, card.is_outdated, card.failures) = (false, false, false, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_comes_back_gets_a_new_card_only_if_its_old_one_was_cleared() {
        for (buttons, expected) in [(0, 1), (3, 2)] {
            let (limits, mut cards, mut posts) =
                (Limits { buttons, ..Limits::ONE_WAY }, SentCards::default(), 0);
            for _ in 0..2 {
                cards.add(RequestId::local(1), [CardContent::default()].into(), limits);
                while let Some(step) = cards.next(limits, true) {
                    posts += usize::from(matches!(step, Step::Post { .. }));
                    cards.done(&step, Sent::default(), limits);
                }
                cards.keep(|_| false);
            }
            assert_eq!(posts, expected);
        }
    }

    #[test]
    fn announcements_past_the_limit_are_dropped_with_one_message_that_says_so() {
        let mut cards = SentCards::default();
        (0..30).for_each(|_| cards.note(Message::bare("done"), Some("s".into()), false));
        let texts = Vec::from_iter(cards.unsent_notes.iter().map(|it| &*it.message.text));
        assert_eq!(texts[MAX_NOTES - 1..], ["done", NOTES_DROPPED]);
    }
}
