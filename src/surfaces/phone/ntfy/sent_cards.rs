//! The cards on the phone, and the secrets of their buttons: a plain state machine.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::super::message::{BODY_BYTES, Message};
use super::super::secret;
use super::card_content::{CardContent, Press};
use super::server::Failure;
use crate::model::{Answer, Choice, RequestId};

/// The most cards at once, so that a burst does not use up the day's message quota.
const MAX_CARDS: usize = 10;
const MAX_SPENT: usize = 128;
const MAX_NOTES: usize = 8;
/// A card that is too long for the server is halved, this many times at most.
const MAX_HALVINGS: u32 = 3;
/// After this many failures a card is still tried, but nothing waits for it.
const LOST_AFTER: u32 = 3;
/// A clear or a note that the server refuses this often is dropped, so that it holds up no other.
const MAX_REFUSALS: u32 = 5;
const NOTE_LEFT_OUT: &str = "The rest is too long for this server.";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Card {
    /// One page for each question. The first page is the one on the phone.
    pages: VecDeque<CardContent>,
    answers: Vec<Choice>,
    /// The suffix of this card's sequence ids, so that clearing an older card does not clear it.
    suffix: String,
    halvings: u32,
    /// A publish that failed may have arrived all the same.
    tried: bool,
    posted: bool,
    #[serde(skip)]
    failures: u32,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SentCards {
    cards: BTreeMap<RequestId, Card>,
    /// The secrets of removed cards, kept to tell a late tap from a guess.
    spent: VecDeque<(String, String)>,
    to_clear: VecDeque<String>,
    notes: VecDeque<Message>,
    /// Before 2.16 a server does not know sequence ids, and cannot clear.
    pub cannot_clear: bool,
    /// How often the server has refused the next clear or note.
    #[serde(skip)]
    refusals: u32,
}

#[derive(Clone, Debug)]
pub enum Step {
    Post(RequestId, String, CardContent),
    Clear(String),
    Note(Message),
}

fn sequence_id(id: RequestId, card: &Card) -> String {
    format!("{id}-{}{}", card.answers.len() + 1, card.suffix)
}

fn fresh_suffix() -> String {
    format!("-{}", &secret()[..8])
}

impl SentCards {
    pub fn is_empty(&self) -> bool {
        self.cards.is_empty()
    }

    pub fn has_cards_out(&self) -> bool {
        !(self.cards.is_empty() && self.to_clear.is_empty())
    }

    pub fn has_room_for(&self, id: RequestId) -> bool {
        self.cards.len() < MAX_CARDS && !self.cards.contains_key(&id)
    }

    pub fn add(&mut self, id: RequestId, pages: VecDeque<CardContent>) {
        self.cards.insert(id, Card { pages, suffix: fresh_suffix(), ..Card::default() });
    }

    pub fn note(&mut self, message: Message) {
        self.notes.extend((self.notes.len() < MAX_NOTES).then_some(message));
    }

    /// Takes back the cards of requests that are no longer pending. Returns whether there were any.
    pub fn keep(&mut self, pending: impl Fn(RequestId) -> bool) -> bool {
        let gone: Vec<_> = self.cards.extract_if(.., |&id, _| !pending(id)).collect();
        let any = !gone.is_empty();
        gone.into_iter().for_each(|(id, mut card)| self.turn_page(id, &mut card));
        any
    }

    /// Withdraws every card, so that only clears remain to be sent.
    pub fn take_all_back(&mut self) {
        self.keep(|_| false);
        self.notes.clear();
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

    /// Whether the request's card cannot be delivered, or has no button left to answer with.
    pub fn is_lost(&self, id: RequestId) -> bool {
        self.cards.get(&id).is_some_and(|card| {
            card.failures >= LOST_AFTER
                || card.pages.front().is_none_or(|page| page.buttons.is_empty())
        })
    }

    /// New cards go first, and those that have failed last, so that none can hold up the rest.
    /// Unless it is time to `retry`, only new cards go.
    pub fn next(&mut self, retry: bool) -> Option<Step> {
        self.to_clear.retain(|_| !self.cannot_clear);
        let other = (self.to_clear.front().cloned().map(Step::Clear))
            .or_else(|| self.notes.front().cloned().map(Step::Note));
        let unposted = self.cards.iter_mut().filter(|(_, it)| !it.posted && !it.pages.is_empty());
        match unposted.min_by_key(|(_, card)| card.failures) {
            Some((&id, card)) if card.failures == 0 || retry && other.is_none() => {
                card.tried = true;
                Some(Step::Post(id, sequence_id(id, card), card.pages[0].clone()))
            }
            _ => other.filter(|_| retry),
        }
    }

    /// The card that `step` posts, unless the card has changed since.
    fn card_of(&mut self, step: &Step) -> Option<&mut Card> {
        let Step::Post(id, sequence, _) = step else { return None };
        self.cards.get_mut(id).filter(|card| sequence_id(*id, card) == *sequence)
    }

    pub fn done(&mut self, step: &Step) {
        self.refusals = 0;
        match step {
            Step::Post(..) => {
                if let Some(card) = self.card_of(step) {
                    (card.posted, card.failures) = (true, 0);
                }
            }
            Step::Clear(sequence) => self.to_clear.retain(|other| other != sequence),
            Step::Note(_) => _ = self.notes.pop_front(),
        }
    }

    pub fn failed(&mut self, step: &Step, failure: &Failure) {
        let too_long = matches!(failure, Failure::TooLong { .. });
        let Step::Post(id, ..) = *step else {
            self.refusals += u32::from(failure.is_refusal());
            if too_long && matches!(step, Step::Note(_)) || self.refusals >= MAX_REFUSALS {
                self.done(step);
            }
            return;
        };
        let Some(card) = self.card_of(step) else { return };
        card.failures = card.failures.saturating_add(if too_long { LOST_AFTER } else { 1 });
        // Each further try would put another card without its text on the phone.
        if let Failure::TooLong { posted: true, .. } = failure {
            self.replace_with_shorter(id, VecDeque::new(), true);
        }
    }

    /// The size to try next for the card that `step` posts.
    pub fn shorter_size(&mut self, step: &Step) -> Option<usize> {
        let halvings = self.card_of(step)?.halvings + 1;
        (halvings <= MAX_HALVINGS).then(|| BODY_BYTES >> halvings)
    }

    /// `posted` means that the longer card reached the phone anyway. Its buttons stop working.
    pub fn replace_with_shorter(
        &mut self,
        id: RequestId,
        pages: VecDeque<CardContent>,
        posted: bool,
    ) {
        let Some(mut card) = self.cards.remove(&id) else { return };
        card.tried = posted || card.failures > 0;
        self.turn_page(id, &mut card);
        card.pages = pages.into_iter().skip(card.answers.len()).collect();
        (card.suffix, card.halvings) = (fresh_suffix(), card.halvings + 1);
        self.cards.insert(id, card);
    }

    /// Replaces the next note's text with `NOTE_LEFT_OUT`. Returns whether the text changed.
    pub fn shorten_note(&mut self) -> bool {
        self.notes.front_mut().is_some_and(|note| {
            std::mem::replace(&mut note.text, NOTE_LEFT_OUT.into()) != NOTE_LEFT_OUT
        })
    }

    /// The answer that a tap completes, with its card's title. A secret works once.
    pub fn on_tap(&mut self, secret: &str) -> Option<(RequestId, Answer, String)> {
        let pressed = |card: &Card| {
            Some(card.pages.front()?.buttons.iter().find(|button| button.secret == secret)?.press)
        };
        let Some((id, press)) =
            self.cards.iter().find_map(|(&id, card)| Some((id, pressed(card)?)))
        else {
            let late = self
                .spent
                .iter()
                .position(|(spent, _)| spent == secret)
                .and_then(|index| self.spent.remove(index));
            late.into_iter().for_each(|(_, title)| self.too_late(&title));
            return None;
        };
        let mut card = self.cards.remove(&id)?;
        let title = card.pages[0].message.title.clone();
        self.turn_page(id, &mut card);
        // The server replays old taps after each reconnection.
        self.spent.retain(|(spent, _)| spent != secret);
        let answer = match press {
            Press::Approve => Answer::Once,
            Press::Deny => Answer::Deny(None),
            Press::Option(number) => {
                card.answers.push(Choice::One(number));
                Answer::Choices(card.answers.clone())
            }
        };
        let complete = card.pages.is_empty();
        self.cards.insert(id, card);
        complete.then_some((id, answer, title))
    }

    pub fn too_late(&mut self, title: &str) {
        self.note(Message {
            title: "Too late: your tap did nothing".into(),
            text: format!("That had been answered or withdrawn already.\n{title}"),
            ..Message::default()
        });
    }

    pub fn not_taken(&mut self, title: &str) {
        self.note(Message {
            title: "Your tap did nothing".into(),
            text: format!("That cannot be answered from here.\n{title}"),
            ..Message::default()
        });
    }

    fn turn_page(&mut self, id: RequestId, card: &mut Card) {
        if let Some(page) = card.pages.pop_front().filter(|_| card.tried) {
            self.to_clear.push_back(sequence_id(id, card));
            self.spent.extend(
                page.buttons.into_iter().map(|button| (button.secret, page.message.title.clone())),
            );
            self.spent.drain(..self.spent.len().saturating_sub(MAX_SPENT));
            self.to_clear.drain(..self.to_clear.len().saturating_sub(MAX_SPENT));
        }
        (card.tried, card.posted, card.failures) = (false, false, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::super::card_content::Button;
    use super::*;

    #[test]
    fn fuzz_only_a_buttons_exact_secret_answers_and_only_once() {
        const SECRET: &str = "0123456789abcdef0123456789abcdef";
        crate::fuzz::text(&[SECRET, ""], |tap| {
            let buttons = vec![Button {
                secret: SECRET.into(),
                label: "Approve".into(),
                press: Press::Approve,
            }];
            let pages = [CardContent { message: Message::default(), buttons }].into();
            let mut cards = SentCards::default();
            cards.cards.insert(
                RequestId::local(1),
                Card { pages, tried: true, posted: true, ..Card::default() },
            );
            assert_eq!([(); 2].map(|()| cards.on_tap(tap).is_some()), [tap == SECRET, false]);
        });
    }
}
