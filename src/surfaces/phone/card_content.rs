//! What a card shows for a request, its buttons, and what each press or reply means.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::message::{self, Message};
use super::secret;
use super::transport::Limits;
use crate::model::{Answer, Choice, Grant, Question, RequestDetail, RequestKind};
use crate::text::{self, mask};

const LABEL: usize = 30;
/// A grant whose scope takes more of a card than this share is not offered on it.
const SCOPE_SHARE: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Press {
    Approve,
    Deny,
    Grant(String),
    Option(u64),
    /// Picks or drops one option of several. It settles nothing, so its secret can be used again.
    Toggle(u64),
    /// Takes the options that are picked.
    Done,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Button {
    pub label: String,
    pub secret: String,
    pub press: Press,
    /// All that it allows, where its label cannot say that. The card must show this.
    #[serde(default)]
    pub scope: Option<String>,
}

/// What text means that is typed in reply to a card. It never approves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ReplyMeans {
    #[default]
    Nothing,
    Reason,
    Feedback,
    /// A typed number up to `options` picks that option.
    Answer {
        options: usize,
        multi_select: bool,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CardContent {
    pub message: Message,
    pub buttons: Vec<Button>,
    pub reply: ReplyMeans,
    pub picked: BTreeSet<u64>,
    /// The message is cut, and the whole request goes with it as a file.
    pub has_file: bool,
}

/// What a press or a reply comes to.
pub enum Meaning {
    Settles(Answer),
    /// It answers this page's question.
    Chooses(Choice),
    Toggled,
    /// Holds the reason.
    Nothing(&'static str),
}

impl CardContent {
    pub fn can_answer(&self) -> bool {
        !self.buttons.is_empty() || self.reply != ReplyMeans::Nothing
    }

    pub fn on_press(&mut self, press: Press) -> Meaning {
        match press {
            Press::Approve => Meaning::Settles(Answer::Once),
            Press::Deny => Meaning::Settles(Answer::Deny(None)),
            Press::Grant(id) => Meaning::Settles(Answer::Grant(id)),
            Press::Option(number) => Meaning::Chooses(Choice::One(number)),
            Press::Toggle(number) => {
                if !self.picked.remove(&number) {
                    self.picked.insert(number);
                }
                Meaning::Toggled
            }
            Press::Done if self.picked.is_empty() => {
                Meaning::Nothing("Pick at least one option first.")
            }
            Press::Done => Meaning::Chooses(Choice::Several(self.picked.iter().copied().collect())),
        }
    }

    /// Adds what was chosen to the message, for when it is settled.
    pub fn note_choice(&mut self, meaning: &Meaning) {
        let is_chosen = |button: &&Button| match (&button.press, meaning) {
            (Press::Grant(id), Meaning::Settles(Answer::Grant(chosen))) => id == chosen,
            (Press::Option(number) | Press::Toggle(number), Meaning::Chooses(choice)) => {
                match choice {
                    Choice::One(chosen) => number == chosen,
                    Choice::Several(chosen) => chosen.contains(number),
                    Choice::Text(_) => false,
                }
            }
            _ => false,
        };
        let labels = Vec::from_iter(self.buttons.iter().filter(is_chosen).map(|it| &*it.label));
        if !labels.is_empty() {
            self.message.footer +=
                &format!("\nChosen here: {}", text::squeeze(&labels.join(", "), 100));
        }
    }

    pub fn on_reply(&self, text: &str) -> Meaning {
        match self.reply {
            ReplyMeans::Nothing => Meaning::Nothing("That cannot be answered from here."),
            ReplyMeans::Reason => Meaning::Settles(Answer::Deny(Some(text.into()))),
            ReplyMeans::Feedback => Meaning::Chooses(Choice::Text(text.into())),
            ReplyMeans::Answer { .. } if !self.picked.is_empty() => Meaning::Nothing(
                "Nothing was sent, since some options are ticked. Press Done, or untick them first.",
            ),
            ReplyMeans::Answer { options, multi_select } => {
                let exists = |number: &u64| (1..=options as u64).contains(number);
                // Numbers that name no option are an answer in their own right.
                Meaning::Chooses(match Choice::typed(text) {
                    Choice::One(number) if exists(&number) => Choice::One(number),
                    Choice::Several(all) if multi_select && all.iter().all(exists) => {
                        Choice::Several(all)
                    }
                    _ => Choice::Text(text.into()),
                })
            }
        }
    }
}

fn button(label: &str, press: Press) -> Button {
    Button { label: label.into(), secret: secret(), press, scope: None }
}

/// One page for each question, or a single page. Each has a body of about `bytes`, and new secrets.
pub fn pages(
    detail: &RequestDetail,
    mut message: Message,
    limits: Limits,
    bytes: usize,
) -> VecDeque<CardContent> {
    let (kind, is_chat) = (detail.request.kind, limits.is_chat);
    let mut has_file = false;
    if is_chat && (kind.takes_yes() || kind == RequestKind::Plan) {
        match message::in_full(detail) {
            Some(whole) if whole.encode_utf16().count() <= bytes => {
                (message.text, message.whole) = (whole, true)
            }
            Some(whole) => {
                (has_file, message.text, message.whole) = (true, message::beginning(&whole), true)
            }
            None => message.whole = false,
        }
    }
    let (approve, deny) = (button("Approve", Press::Approve), button("Deny", Press::Deny));
    let (mut buttons, reply) = match kind {
        _ if limits.buttons == 0 => (Vec::new(), ReplyMeans::Nothing),
        RequestKind::Terminal => (Vec::new(), ReplyMeans::Nothing),
        // A call that is too large even for a file cannot be judged from a chat.
        RequestKind::Permission | RequestKind::Blocked if is_chat && !message.whole => {
            (vec![deny], ReplyMeans::Reason)
        }
        RequestKind::Permission | RequestKind::Blocked => {
            let grants = detail
                .request
                .grants
                .iter()
                .filter(|_| message.whole)
                .filter_map(|it| grant(it, bytes / SCOPE_SHARE));
            ([approve, deny].into_iter().chain(grants).collect(), ReplyMeans::Reason)
        }
        RequestKind::Plan if message.whole => {
            let modes = (1..).zip(detail.questions.iter().flat_map(|it| &it.options));
            let mut buttons = Vec::from_iter(modes.map(|(number, mode)| Button {
                scope: (number > 1).then(|| text::line(&mode.description).into()),
                ..button(&message::short(mode.label.raw(), LABEL), Press::Option(number))
            }));
            buttons.insert(buttons.len().min(1), deny);
            (buttons, ReplyMeans::Feedback)
        }
        RequestKind::Question
            if !detail.questions.is_empty()
                && detail.questions.iter().all(|it| fits(it, limits)) =>
        {
            let page =
                |numbered| question(numbered, detail.questions.len(), &message, limits, bytes);
            return (1..).zip(&detail.questions).map(page).collect();
        }
        RequestKind::Plan | RequestKind::Question => {
            message.footer +=
                &format!("\nButtons cannot answer this: ccbridge answer {}", detail.request.id());
            (Vec::new(), ReplyMeans::Nothing)
        }
    };
    buttons.truncate(limits.buttons);
    let reply = if is_chat { reply } else { ReplyMeans::Nothing };
    [CardContent { message, buttons, reply, has_file, ..CardContent::default() }].into()
}

/// `None` if its scope cannot be shown whole in `bytes`.
fn grant(grant: &Grant, bytes: usize) -> Option<Button> {
    let scope = Some(mask(&grant.label).to_string()).filter(|scope| scope.len() <= bytes)?;
    Some(Button { scope: Some(scope), ..button(&grant.title, Press::Grant(grant.id.clone())) })
}

/// In a chat, a reply can answer any question.
fn fits(question: &Question, limits: Limits) -> bool {
    limits.is_chat
        || !question.multi_select
            && (1..=limits.buttons).contains(&question.options.len())
            && question.options.iter().all(|option| text::fits(&option.label, LABEL))
}

fn question(
    (number, question): (usize, &Question),
    count: usize,
    message: &Message,
    limits: Limits,
    bytes: usize,
) -> CardContent {
    let multi_select = question.multi_select;
    let option = |(number, option): (u64, &crate::model::QuestionOption)| {
        let label = message::short(option.label.raw(), LABEL);
        // The number ties a label that is cut, or the same as another, to its line on the card.
        let label = if limits.is_chat { format!("{number}. {label}") } else { label };
        button(&label, if multi_select { Press::Toggle(number) } else { Press::Option(number) })
    };
    let done = multi_select.then(|| button("Done", Press::Done));
    let buttons = Vec::from_iter((1..).zip(&question.options).map(option).chain(done));
    let place = if count > 1 { format!(" ({number} of {count})") } else { String::new() };
    let (room, whole) =
        (bytes.saturating_sub(message.footer.len()), message::whole_question(question));
    let (text, has_file) = match message::size(&whole) <= room {
        true => (whole, false),
        false if limits.is_chat => (message::beginning(&whole), true),
        false => (message::cut_question(question, room), false),
    };
    // Among the options 2, 4, 8 and 16, a typed 4 does not mean the fourth.
    let has_numbers =
        question.options.iter().any(|it| it.label.raw().contains(|c: char| c.is_ascii_digit()));
    let options = if has_numbers { 0 } else { question.options.len() };
    CardContent {
        message: Message { title: format!("{}{place}", message.title), text, ..message.clone() },
        has_file,
        buttons: if buttons.len() <= limits.buttons { buttons } else { Vec::new() },
        reply: if limits.is_chat {
            ReplyMeans::Answer { options, multi_select }
        } else {
            ReplyMeans::Nothing
        },
        ..CardContent::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meaning(reply: ReplyMeans, text: &str) -> Option<Answer> {
        match (CardContent { reply, ..CardContent::default() }).on_reply(text) {
            Meaning::Settles(answer) => Some(answer),
            Meaning::Chooses(choice) => Some(Answer::Choices(vec![choice])),
            Meaning::Toggled | Meaning::Nothing(_) => None,
        }
    }

    #[test]
    fn a_reply_picks_only_options_that_exist_and_never_approves() {
        let chose = |choice| Some(Answer::Choices(vec![choice]));
        let of_four = |multi_select| ReplyMeans::Answer { options: 4, multi_select };
        assert_eq!(meaning(of_four(false), "4"), chose(Choice::One(4)));
        assert_eq!(meaning(of_four(true), "1, 3"), chose(Choice::Several(vec![1, 3])));
        for (reply, text) in
            [(of_four(false), "42"), (of_four(false), "1, 3"), (ReplyMeans::Feedback, "1")]
        {
            assert_eq!(meaning(reply, text), chose(Choice::Text(text.into())));
        }
        assert_eq!(meaning(ReplyMeans::Reason, "yes"), Some(Answer::Deny(Some("yes".into()))));
        assert_eq!(meaning(ReplyMeans::Nothing, "yes"), None);
    }
}
