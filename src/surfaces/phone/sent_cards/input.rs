//! What a press of a button, or a reply to a card, comes to.

use super::{Card, SentCards, Thread};
use crate::model::{Answer, RequestId};
use crate::surfaces::phone::card_content::Meaning;
use crate::surfaces::phone::transport::{Input, InputResult, MessageId};

/// What is to be done about an input.
pub enum Reaction {
    /// Holds the card's title too.
    Answer(RequestId, Answer, String),
    /// The text goes to this session or task.
    Deliver {
        to: String,
        text: String,
    },
    Done(InputResult),
}

impl Card {
    fn has_message(&self, id: MessageId) -> bool {
        [self.message_id, self.file_id].contains(&Some(id))
    }
}

impl SentCards {
    /// Whether a reply to this message would be about something.
    pub fn knows(&self, message: MessageId) -> bool {
        self.cards.values().any(|card| card.has_message(message))
            || self.threads.iter().any(|(id, _)| *id == message)
    }

    /// A secret that settles or chooses works once.
    pub fn on_input(&mut self, input: Input) -> Reaction {
        let meant = self.cards.iter_mut().find_map(|(&id, card)| {
            let is_replied_to = matches!(input, Input::Reply { to, .. } if card.has_message(to));
            let page = card.pages.front_mut()?;
            let meaning = match &input {
                Input::Press(secret) => {
                    let button = page.buttons.iter().find(|button| button.secret == *secret)?;
                    page.on_press(button.press.clone())
                }
                Input::Reply { text, .. } if is_replied_to => page.on_reply(text),
                Input::Reply { .. } => return None,
            };
            page.note_choice(&meaning);
            card.is_outdated |= matches!(meaning, Meaning::Toggled) && card.message_id.is_some();
            Some((id, page.message.title.clone(), meaning))
        });
        let Some((id, title, meaning)) = meant else { return self.on_stray(input) };
        let (answer, choice) = match meaning {
            Meaning::Toggled => return Reaction::Done(InputResult::Taken("")),
            Meaning::Nothing(why) => {
                return Reaction::Done(InputResult::NotTaken { title, why: why.into() });
            }
            Meaning::Settles(answer) => (Some(answer), None),
            Meaning::Chooses(choice) => (None, Some(choice)),
        };
        let mut card = self.cards.remove(&id).unwrap_or_default();
        let has_next_page = card.pages.len() > 1 && choice.is_some();
        self.turn_page(id, &mut card, has_next_page);
        // A server may replay old presses after each reconnection.
        self.spent.retain(|(spent, _)| !matches!(&input, Input::Press(secret) if secret == spent));
        card.answers.extend(choice);
        let answer = answer.unwrap_or_else(|| Answer::Choices(card.answers.clone()));
        self.cards.insert(id, card);
        if has_next_page {
            Reaction::Done(InputResult::Taken("Noted"))
        } else {
            Reaction::Answer(id, answer, title)
        }
    }

    /// For an input that is for no open card.
    fn on_stray(&mut self, input: Input) -> Reaction {
        let late = match input {
            Input::Press(secret) => {
                let index = self.spent.iter().position(|(spent, _)| *spent == secret);
                index.and_then(|index| self.spent.remove(index)).map(|(_, title)| title)
            }
            Input::Reply { to, text } => match self.threads.iter().find(|(id, _)| *id == to) {
                Some((_, Thread::Announcement(about))) => {
                    return Reaction::Deliver { to: about.clone(), text };
                }
                Some((_, Thread::Settled(title))) => Some(title.clone()),
                None => None,
            },
        };
        Reaction::Done(late.map_or(InputResult::Unknown, |title| InputResult::TooLate { title }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::surfaces::phone::card_content::{Button, CardContent, Press};
    use crate::surfaces::phone::sent_cards::Step;
    use crate::surfaces::phone::transport::{Limits, Sent};

    #[test]
    fn a_tick_that_comes_before_the_send_has_returned_is_drawn() {
        let (secret, label) = ("secret".to_owned(), "Logs".into());
        let button = Button { secret: secret.clone(), label, press: Press::Toggle(1), scope: None };
        let pages = [CardContent { buttons: vec![button], ..CardContent::default() }].into();
        let (mut cards, limits) = (SentCards::default(), Limits { buttons: 3, ..Limits::ONE_WAY });
        cards.cards.insert(RequestId::local(1), Card { pages, ..Card::default() });
        let first = cards.next(limits, true).unwrap();
        cards.on_input(Input::Press(secret));
        cards.done(&first, Sent { message_id: Some(5), ..Sent::default() }, limits);
        let Some(Step::Post { content, edits, .. }) = cards.next(limits, true) else { panic!() };
        assert_eq!((edits, content.picked), (Some(5), [1].into()));
    }

    #[test]
    fn fuzz_only_a_buttons_exact_secret_answers_and_only_once() {
        const SECRET: &str = "0123456789abcdef0123456789abcdef";
        crate::fuzz::text(&[SECRET, ""], |tap| {
            let button = Button {
                secret: SECRET.into(),
                label: "Approve".into(),
                press: Press::Approve,
                scope: None,
            };
            let pages = [CardContent { buttons: vec![button], ..CardContent::default() }].into();
            let mut cards = SentCards::default();
            cards.cards.insert(
                RequestId::local(1),
                Card { pages, tried: true, posted: true, ..Card::default() },
            );
            let mut answers =
                || matches!(cards.on_input(Input::Press(tap.into())), Reaction::Answer(..));
            assert_eq!([answers(), answers()], [tap == SECRET, false]);
        });
    }
}
