//! Passes on what the relays' hooks report.

use tokio::sync::mpsc;

use super::super::escalation::Announcement;
use super::super::message::{fit, short};
use super::conversation::{Reaction, TOO_LATE};
use super::hook::{self, HookReply, HookReport};
use super::session::{NOT_ASKED, Subject};
use super::{NAME, RelayEvent, Relays};
use crate::agents::claude::relay;
use crate::api::{Handle, Principal};
use crate::model::{Answer, Code, MessageReceipt, SendStatus, TurnEnd, Via};
use crate::protocol::{TargetFields, command};

const REPLY_BYTES: usize = 30_000;
/// A model that will not ask gets a fresh conversation after this many prompts.
const MAX_PROMPTS: u32 = 3;

impl Relays {
    pub(super) async fn on(&mut self, happened: RelayEvent) {
        let is_its = |relay: &super::Relay| match &happened {
            RelayEvent::Note(subject, ..) => relay.saved.subject == *subject,
            RelayEvent::Hook(HookReport { token, .. }, _)
            | RelayEvent::HookGone(token)
            | RelayEvent::Started(token, _)
            | RelayEvent::Ended(token, _) => !token.is_empty() && relay.saved.token == *token,
        };
        let Some(index) = self.all.iter().position(is_its) else {
            if let RelayEvent::Hook(report, hook_reply) = happened {
                let _ = hook_reply.send(hook::fallback(&report.payload));
            }
            return;
        };
        let mut relay = self.all.remove(index);
        match happened {
            RelayEvent::Started(_, pid) => relay.saved.pid = Some(pid),
            RelayEvent::Note(_, text, reply) => {
                relay.note(&text);
                relay.replied = reply;
            }
            RelayEvent::Ended(_, why) => {
                self.end_process(&mut relay);
                relay.fail(why);
                relay.problem = relay.problem.take().filter(|_| relay.is_needed());
            }
            // Both Esc and the CLI's exit end the hook. Only the process shows which it was.
            RelayEvent::HookGone(_) => {
                if relay.held.take_if(|held| held.is_closed()).is_some() {
                    let pid = relay.saved.pid.unwrap_or_default();
                    if tokio::time::timeout(
                        std::time::Duration::from_millis(700),
                        crate::sys::process::exit_of(pid),
                    )
                    .await
                    .is_err()
                    {
                        relay.saved.conversation.move_on();
                    }
                }
            }
            RelayEvent::Hook(report, hook_reply) => {
                if relay.saved.inbox.is_none() && report.inbox.is_some() {
                    (relay.saved.inbox, relay.due) = (report.inbox.clone().map(Into::into), None);
                    relay.problem =
                        relay.problem.take().filter(|_| relay.saved.conversation.asking.is_some());
                }
                self.on_hook(&mut relay, report, hook_reply).await;
            }
        }
        self.all.insert(index, relay);
    }

    async fn on_hook(
        &mut self,
        relay: &mut super::Relay,
        report: HookReport,
        hook_reply: HookReply,
    ) {
        let who = Principal::person(Via::Phone, NAME);
        let reaction = relay.saved.conversation.on_hook(&report.payload);
        if relay.saved.conversation.asking.is_none() {
            relay.held.take().map(|held| held.send(None));
            relay.due.take_if(|_| relay.saved.inbox.is_some());
        }
        let output = match reaction {
            Reaction::Reply(output) => output,
            Reaction::Hold => {
                (relay.due, relay.failures, relay.problem) = (None, 0, None);
                return relay.held = Some(hook_reply);
            }
            Reaction::Answer(id, answer) => {
                // The terminal or another hook may still have been faster.
                let done = match answer {
                    Answer::Once => "Your approval was sent.",
                    Answer::Deny(_) => "Your denial was sent.",
                    _ => "Your answer was sent.",
                };
                let result = self.handle.ask(who, command::answer(id, answer)).await;
                Some(relay::conclude(&result.map_or_else(
                    |refusal| {
                        if refusal.code == Code::UnknownId {
                            TOO_LATE.into()
                        } else {
                            refusal.message
                        }
                    },
                    |_| done.into(),
                )))
            }
            Reaction::NotAsked => {
                let error =
                    report.payload["error"].as_str().map(|error| format!(": {}", short(error, 60)));
                relay.fail(NOT_ASKED.to_owned() + &error.unwrap_or_default());
                relay.due =
                    relay.failures.is_multiple_of(MAX_PROMPTS).then(tokio::time::Instant::now);
                None
            }
            Reaction::Typed(text) => {
                let snapshot = self.escalation.snapshot();
                match relay
                    .saved
                    .subject
                    .session(&snapshot)
                    .map(|session| TargetFields::session(session, &snapshot))
                {
                    Some(target) => {
                        let way_back = (
                            relay.saved.subject.clone(),
                            relay.awaited.clone(),
                            self.tell.clone(),
                            self.config.details,
                        );
                        return drop(tokio::spawn(pass_on(
                            self.handle.clone(),
                            target,
                            text,
                            hook_reply,
                            way_back,
                        )));
                    }
                    None => Some(relay::block(
                        "There is no session to pass this to: a task takes no messages.",
                    )),
                }
            }
        };
        let _ = hook_reply.send(output);
    }

    pub(super) fn on_news(&mut self, news: &Announcement) {
        let snapshot = self.escalation.snapshot();
        let session = snapshot.sessions.iter().find(|session| *session.id == *news.about);
        let subject = session.map_or_else(|| Subject::Task(news.about.clone()), Subject::of);
        let (folder, name) =
            session.map_or(("", &*news.about), |session| (session.cwd.raw(), session.name.raw()));
        let relay = match session {
            Some(_) => self.relay_for(subject, folder, name),
            None => self.all.iter_mut().find(|relay| relay.saved.subject == subject),
        };
        if let Some(relay) = relay
            && relay.replied.take().as_ref() != Some(&news.said)
        {
            relay.note(&format!("{}\n{}", news.message.title, news.message.text));
        }
    }
}

/// Sends the user's message to the real session, and reports the result in the app.
async fn pass_on(
    handle: Handle,
    target: TargetFields,
    text: String,
    hook_reply: HookReply,
    (subject, _awaited, tell, details): (
        Subject,
        std::sync::Arc<()>,
        mpsc::UnboundedSender<RelayEvent>,
        bool,
    ),
) {
    let note = |text, reply| _ = tell.send(RelayEvent::Note(subject.clone(), text, reply));
    let message = command::Send { target, text, wait: true };
    let sent = handle.ask(Principal::person(Via::Phone, NAME), message).await;
    let (status, detail) = sent.as_ref().map_or_else(
        |refusal| (SendStatus::Refused, Some(&refusal.message)),
        |MessageReceipt { sent, .. }| (sent.status, sent.detail.as_ref()),
    );
    let detail = detail
        .filter(|_| details)
        .map(|detail| format!(": {}", crate::text::mask(detail)))
        .unwrap_or_default();
    let news = match status {
        SendStatus::Delivered => "Passed on to the session.".into(),
        SendStatus::Queued => format!("Your message is queued. The session is busy{detail}"),
        SendStatus::Held | SendStatus::Refused => {
            format!("The session has not taken your message{detail}")
        }
    };
    let _ = hook_reply.send(Some(relay::block(&news)));
    // The app may not show a hook's output, so the result is also sent as a note.
    if status != SendStatus::Delivered {
        note(news, None);
    }
    if let Ok(MessageReceipt { reply: Some(handled), .. }) = sent
        && let Ok(handled) = handled.await
    {
        let words = match handled.outcome {
            TurnEnd::Done | TurnEnd::Failed if details => {
                format!("The session says:\n{}", fit(handled.text.raw(), REPLY_BYTES).0)
            }
            TurnEnd::Interrupted => "The turn was interrupted.".into(),
            _ => "The turn has ended.".into(),
        };
        note(words, Some(handled.text.raw().into()));
    }
}
