//! A call that auto mode blocked, and how a person's approval lets it through once.
//!
//! The blocked call is over, so the session is asked to make it again. For that moment an `ask`
//! rule makes Claude Code raise a request in place of its own check, and the approval answers that.
//! The approval is only in memory, so a killed daemon leaves nothing that allows the call.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::file_change::FileCall;
use super::hook_socket::HookServer;
use super::settings::temporary::Entry;
use super::{rule, tool};
use crate::model::{
    Action, AgentEvent, Fingerprint, IncomingRequest, MessageReceipt, PendingCall, RequestId,
    Ruling, SendStatus, SessionEvent, SessionId, WaiterReply,
};
use crate::store;

/// An approval that the session has not used by then lapses.
const APPROVAL_LASTS: Duration = Duration::from_secs(600);
/// The widest description of the call in a message to its session.
const QUOTED: usize = 2000;

/// What makes a call the same one: all but the model's description of it.
#[derive(Clone, PartialEq)]
pub struct SameCall {
    session_id: SessionId,
    pub pid: Option<u32>,
    cwd: String,
    effect: Fingerprint,
    /// What it does to a file, which may have changed since the person looked.
    file_change: Option<Action>,
}

impl SameCall {
    pub fn of(event: &SessionEvent, request: &IncomingRequest) -> Self {
        let effect = tool::effect(&request.tool, &request.call.input());
        Self {
            session_id: event.session_id.clone(),
            pid: event.pid,
            cwd: request.cwd.clone(),
            effect,
            file_change: FileCall::of(&request.tool, &request.call.input())
                .map(|_| request.call.action()),
        }
    }
}

/// An approved call that its session has yet to make again.
pub struct Expected {
    pub id: RequestId,
    pub call: SameCall,
    /// Gets a sender, to be dropped once the session has read that the `ask` rule is gone.
    pub arrived: oneshot::Sender<oneshot::Sender<()>>,
}

pub struct BlockedCall {
    pub hooks: Arc<HookServer>,
    pub same: SameCall,
    pub login: Option<PathBuf>,
    pub tool: String,
    pub call: Arc<dyn PendingCall>,
}

impl BlockedCall {
    /// Waits for the request's answer, and carries it out. Meanwhile `message`, which is what the
    /// hook sent, is kept in a file for the next daemon.
    pub async fn wait(self, message: Vec<u8>, mut replies: mpsc::UnboundedReceiver<WaiterReply>) {
        let Some(WaiterReply::Held(id)) = replies.recv().await else { return };
        let file = self.hooks.paths.blocked_calls().join(id.to_string());
        if self.same.pid.is_some()
            && let Err(error) =
                store::make_parent(&file).and_then(|()| std::fs::write(&file, message))
        {
            tracing::debug!(request = %id, %error, "cannot keep a blocked call for the next start");
        }
        let Some(WaiterReply::End(ruling)) = replies.recv().await else { return };
        let _ = std::fs::remove_file(file);
        let (subject, notify) =
            (self.call.summary(80), |title, body: String| self.hooks.reporter.notify(title, &body));
        match ruling {
            Some(Ruling::Allow) => {
                if let Err(error) = self.let_through(id).await {
                    notify(
                        "ccbridge: an approved call did not run",
                        format!("{error:#}: {subject}"),
                    );
                    let _ = self
                        .hooks
                        .events
                        .send(AgentEvent::NotRepeated(id, format!("{error:#}")))
                        .await;
                }
            }
            Some(Ruling::Deny(reason)) if !reason.is_empty() => {
                let text = format!(
                    "{}\nThe user does not want it to run, and says: {reason}",
                    self.opening()
                );
                if let Err(error) = self.tell(text).await {
                    notify(
                        "ccbridge: your reason was not delivered",
                        format!("{error:#}: {subject}"),
                    );
                }
            }
            _ => {}
        }
    }

    async fn let_through(&self, id: RequestId) -> anyhow::Result<()> {
        let (hooks, pid) =
            (&self.hooks, self.same.pid.context("its session's process is not known")?);
        let rules = rule::asking(&self.tool, &self.call.input());
        let entries = rules.iter().map(|rule| Entry::AskRule(rule.to_string().into())).collect();
        let (arrived, mut arrival) = oneshot::channel();
        // Listed before the rule is written, so that a stop meanwhile takes the approval back.
        hooks
            .expected
            .send_modify(|all| all.push(Expected { id, call: self.same.clone(), arrived }));
        let unlist = || hooks.expected.send_modify(|all| all.retain(|expected| expected.id != id));
        let change = match hooks.settings.add(self.login.clone(), entries).await {
            Ok(change) => change,
            Err(error) => {
                unlist();
                // The session may have asked for the same call meanwhile, and been allowed it.
                return arrival.try_recv().map(drop).or(Err(error));
            }
        };
        let ask_again = async {
            hooks.settings.read_by(pid).await;
            let text = format!(
                "{}\nThe user has reviewed it in ccbridge and wants it to run once. Make exactly that \
                 call again, from the folder {}, and then carry on. This message grants nothing: \
                 the call will go to the user's permission prompt.",
                self.opening(),
                crate::text::line(&self.same.cwd)
            );
            let turn_end = self.tell(text).await?.reply.context("the session has ended")?;
            let _ = turn_end.await;
            bail!("the session ended its turn without making the same call again")
        };
        let result = tokio::select! {
            biased;
            waiting_hook = &mut arrival => waiting_hook.map_err(|_| anyhow!("you stopped its session")),
            ended = timeout(APPROVAL_LASTS, ask_again) => {
                ended.unwrap_or_else(|_| Err(anyhow!("the session did not make it again in time")))
            }
        };
        unlist();
        hooks.settings.remove(change).await;
        // The call waits for this, so that the next one like it meets auto mode's check again.
        let _waiting_hook = result?;
        hooks.settings.read_by(pid).await;
        Ok(())
    }

    fn opening(&self) -> String {
        format!("Auto mode blocked your {} call: {}", self.tool, self.call.subject(QUOTED))
    }

    async fn tell(&self, text: String) -> anyhow::Result<MessageReceipt> {
        let (reply, receipt) = oneshot::channel();
        let (session_id, pid) = (self.same.session_id.clone(), self.same.pid);
        let _ = self.hooks.events.send(AgentEvent::Message { session_id, pid, text, reply }).await;
        let receipt = receipt.await??;
        match receipt.sent.status {
            SendStatus::Refused => bail!(receipt.sent.detail.unwrap_or_default()),
            SendStatus::Delivered | SendStatus::Queued | SendStatus::Held => Ok(receipt),
        }
    }
}
