//! The cards on the phone, and the secrets of their buttons: a plain state machine.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::super::message::{self, Message};
use super::super::secret;
use crate::protocol::{Answer, Choice, Detail, Kind, Mode, RequestId};
use crate::text;

/// More follow as these clear, so that a burst does not use up a day's messages.
pub const MAX_CARDS: usize = 10;
const MAX_BUTTONS: usize = 3;
const LABEL: usize = 30;
const MAX_SPENT: usize = 128;
const MAX_NOTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Press {
    Approve,
    Deny,
    Option(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Button {
    pub label: String,
    pub secret: String,
    press: Press,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    pub message: Message,
    pub buttons: Vec<Button>,
}

#[derive(Serialize, Deserialize)]
struct Card {
    /// One for each question. The first is the one that shows.
    pages: VecDeque<Page>,
    answers: Vec<Choice>,
    /// A publish that failed may have arrived all the same.
    tried: bool,
    posted: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Deck {
    cards: BTreeMap<RequestId, Card>,
    /// The secrets of cards that have gone, to tell a late tap from a guess.
    spent: VecDeque<(String, String)>,
    to_clear: VecDeque<String>,
    notes: VecDeque<Message>,
    /// Before 2.16 a server does not know sequence ids, and cannot clear.
    pub cannot_clear: bool,
    /// In epoch seconds: no tap from before this can matter.
    pub oldest: Option<i64>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Post(RequestId, String, Page),
    Clear(String),
    Note(Message),
}

fn sequence_id(id: RequestId, card: &Card) -> String {
    format!("{id}-{}", card.answers.len() + 1)
}

fn button(label: &str, press: Press) -> Button {
    Button { label: label.into(), secret: secret(), press }
}

fn pages(detail: &Detail, message: Message, details: bool) -> VecDeque<Page> {
    let fits = |question: &crate::protocol::Question| {
        !question.multi_select
            && (1..=MAX_BUTTONS).contains(&question.options.len())
            && question.options.iter().all(|option| text::fits(&option.label, LABEL))
    };
    let (id, count) = (detail.request.id(), detail.questions.len());
    let buttons = match detail.request.kind {
        _ if !details => Vec::new(),
        Kind::Permission => vec![button("Approve", Press::Approve), button("Deny", Press::Deny)],
        Kind::Plan if message.whole => vec![
            button("Approve", Press::Option(Mode::Default as u64 + 1)),
            button("Deny", Press::Deny),
        ],
        Kind::Question if count > 0 && detail.questions.iter().all(fits) => {
            let page = |(number, question): (usize, &crate::protocol::Question)| {
                let title = if count > 1 {
                    format!("{} ({number} of {count})", message.title)
                } else {
                    message.title.clone()
                };
                let buttons = (1..).zip(&question.options).map(|(n, option)| {
                    button(&message::short(&option.label, LABEL), Press::Option(n))
                });
                Page {
                    message: Message {
                        title,
                        text: message::question(question, 1600),
                        ..message.clone()
                    },
                    buttons: buttons.collect(),
                }
            };
            return (1..).zip(&detail.questions).map(page).collect();
        }
        Kind::Terminal => Vec::new(),
        _ => {
            let footer =
                format!("{}\nButtons cannot answer this: ccbridge answer {id}", message.footer);
            return [Page { message: Message { footer, ..message }, buttons: Vec::new() }].into();
        }
    };
    [Page { message, buttons }].into()
}

impl Deck {
    pub fn has(&self, id: RequestId) -> bool {
        self.cards.contains_key(&id)
    }

    pub fn len(&self) -> usize {
        self.cards.len()
    }

    pub fn add(&mut self, detail: &Detail, message: Message, details: bool, now: i64) {
        self.oldest.get_or_insert(now);
        self.cards.insert(
            detail.request.id(),
            Card {
                pages: pages(detail, message, details),
                answers: Vec::new(),
                tried: false,
                posted: false,
            },
        );
    }

    pub fn note(&mut self, message: Message) {
        self.notes.extend((self.notes.len() < MAX_NOTES).then_some(message));
    }

    /// Takes back the cards of requests that are no longer pending. Returns whether there were any.
    pub fn keep(&mut self, pending: impl Fn(RequestId) -> bool) -> bool {
        let gone: Vec<_> = self.cards.extract_if(.., |&id, _| !pending(id)).collect();
        let any = !gone.is_empty();
        gone.into_iter().for_each(|(id, mut card)| self.turn_page(id, &mut card));
        self.oldest.take_if(|_| self.cards.is_empty());
        any
    }

    pub fn posted(&self) -> impl Iterator<Item = RequestId> {
        self.cards.iter().filter(|(_, card)| card.posted).map(|(&id, _)| id)
    }

    pub fn next(&mut self) -> Option<Step> {
        self.to_clear.retain(|_| !self.cannot_clear);
        let post =
            self.cards.iter_mut().find(|(_, card)| !card.posted && !card.pages.is_empty()).map(
                |(&id, card)| {
                    card.tried = true;
                    Step::Post(id, sequence_id(id, card), card.pages[0].clone())
                },
            );
        post.or_else(|| self.to_clear.front().cloned().map(Step::Clear))
            .or_else(|| self.notes.front().cloned().map(Step::Note))
    }

    pub fn done(&mut self, step: &Step) {
        match step {
            Step::Post(id, sequence, _) => self
                .cards
                .get_mut(id)
                .into_iter()
                .for_each(|card| card.posted |= sequence_id(*id, card) == *sequence),
            Step::Clear(sequence) => self.to_clear.retain(|other| other != sequence),
            Step::Note(_) => _ = self.notes.pop_front(),
        }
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
        // The server repeats it after each reconnection.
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

    fn turn_page(&mut self, id: RequestId, card: &mut Card) {
        if let Some(page) = card.pages.pop_front().filter(|_| card.tried) {
            self.to_clear.push_back(sequence_id(id, card));
            self.spent.extend(
                page.buttons.into_iter().map(|button| (button.secret, page.message.title.clone())),
            );
            self.spent.drain(..self.spent.len().saturating_sub(MAX_SPENT));
            self.to_clear.drain(..self.to_clear.len().saturating_sub(MAX_SPENT));
        }
        (card.tried, card.posted) = (false, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_only_a_buttons_exact_secret_answers_and_only_once() {
        const SECRET: &str = "0123456789abcdef0123456789abcdef";
        crate::fuzz::text(&[SECRET, ""], |tap| {
            let buttons =
                vec![Button { secret: SECRET.into(), ..button("Approve", Press::Approve) }];
            let pages = [Page { message: Message::default(), buttons }].into();
            let mut deck = Deck::default();
            deck.cards.insert(
                RequestId(1),
                Card { pages, answers: Vec::new(), tried: true, posted: true },
            );
            assert_eq!([(); 2].map(|()| deck.on_tap(tap).is_some()), [tap == SECRET, false]);
        });
    }
}
