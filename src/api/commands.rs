//! Checks each command against the table of rights, and routes it to its owner.

use std::time::Duration;

use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::devices::DeviceCommand;
use super::principal::Role;
use super::rights::Right;
use super::targets::Finder;
use super::telegram_pairing::Message as Pairing;
use super::{Handle, Principal};
use crate::approvals::history::{self, Query};
use crate::approvals::service as approvals;
use crate::model::{
    AgentRequest, Answer, Answered, Code, Decision, Delivery, Grouping, Health, Machine, Machines,
    Outcome, Refusal, RequestKind, Session,
};
use crate::protocol::{Command, History, Opened, Reply, Simulated, Status, TargetFields, command};
use crate::sys::disk;
use crate::tasks::service as tasks;
use crate::usage::service::{self as usage, Operation};

const HISTORY_ROWS: u32 = 20;
const HISTORY_PAGE: u32 = 250;
/// The transcript usually tells within a fifth of a second whether an answer decided its call.
const CONFIRMATION_WAIT: Duration = Duration::from_millis(1500);

impl Handle {
    /// `machine` is the one that the caller has named apart from the command, if any.
    pub(super) async fn execute(
        &self,
        who: &Principal,
        machine: Option<&str>,
        mut command: Command,
    ) -> Result<Reply, Refusal> {
        let (role, right) = (who.role(&self.refresh().sessions), Right::needed_for(&command));
        if let Err(refusal) = role.check(right)
            && !self.answers_a_selftest(&command)
        {
            if right == Right::Answer {
                tracing::warn!("the guard refused an answer from {:?}", who.answered_by().client);
            }
            return Err(refusal);
        }
        // With a program or a variable of its choice, a browser could act as a terminal does.
        if matches!(role, Role::Browser) {
            command.forget_caller();
        }
        let reply = match (self.destination(machine, &mut command)?, command) {
            (_, Command::Tokens(it))
                if machine == Some(Machine::ALL) || it.query.by.has(Grouping::Machine) =>
            {
                Box::pin(self.tokens_across_machines(machine, it.query)).await.map(Reply::Tokens)
            }
            (Some(machine), command) => {
                role.check(Right::needed_on_another_machine(&command))?;
                if right == Right::Answer {
                    tracing::info!(
                        "an answer via {:?} goes to machine {machine}",
                        who.answered_by().via
                    );
                }
                self.forward(machine, command).await
            }
            (None, command) => self.route(who, matches!(role, Role::Agent(_)), command).await,
        };
        // Refresh first, so that the heartbeat shows a change before its reply is sent.
        if right != Right::Read {
            self.refresh();
        }
        reply
    }

    async fn route(
        &self,
        who: &Principal,
        by_agent: bool,
        command: Command,
    ) -> Result<Reply, Refusal> {
        use Command as C;
        let actors = &self.shared.actors;
        let usage = |operation, caller| {
            actors.usage.ask(move |reply| usage::Message::Command(operation, caller, reply))
        };
        let remove_rule = |which| actors.agent.ask(|reply| AgentRequest::RemoveRule(which, reply));
        Ok(match command {
            // A connection keeps its own subscriptions and presence.
            C::Presence(_) => Reply::Presence(()),
            C::Subscribe(_) => Reply::Subscribe(()),
            C::Unsubscribe(_) => Reply::Unsubscribe(()),
            C::Permission(it) => {
                let answer = match (it.decision, it.grant) {
                    (decision, None) => Answer::new(decision, it.message),
                    (Decision::Always, Some(grant)) => Answer::Grant(grant),
                    _ => {
                        return Err(Refusal::new(
                            Code::Malformed,
                            "a `grant` needs the decision `always`",
                        ));
                    }
                };
                Reply::Permission(self.answer(who, &it.target, answer).await?)
            }
            C::Pass(it) => Reply::Pass(self.answer(who, &it.target, Answer::Pass).await?),
            C::Answer(it) => {
                Reply::Answer(self.answer(who, &it.target, Answer::Choices(it.answers)).await?)
            }
            C::Send(it) => Reply::Send(self.send(it).await?),
            C::Stop(it) => Reply::Stop(self.stop(who, &it.target).await?),
            C::MarkRead(it) => Reply::MarkRead(self.mark_read(&it.target, it.dismiss).await?),
            C::Focus(it) => Reply::Focus(self.focus(who, by_agent, &it.target).await?),
            C::Away(it) => Reply::Away(self.shared.away.say(it.on)),
            C::Open(it) => Reply::Open(self.open(&it.target).await?),
            C::Config(_) => Reply::Config(actors.config.active()),
            C::ApplyConfig(it) => Reply::ApplyConfig(actors.config.apply(it.keys).await?),
            C::Ping(_) => Reply::Ping(()),
            C::Status(_) => Reply::Status(self.status()),
            C::Ls(_) => Reply::Ls(self.snapshot.borrow().clone()),
            C::Show(it) => Reply::Show(self.show(&it.target.target()?).await?),
            C::Inbox(_) => Reply::Inbox(self.snapshot.borrow().inbox()),
            C::Conversation(it) => Reply::Conversation(self.conversation(it).await?),
            C::EndedSessions(it) => Reply::EndedSessions(self.ended_sessions(it.limit).await?),
            C::History(it) => Reply::History(self.history(it).await?),
            C::Tokens(it) => Reply::Tokens(self.token_report(it.query).await?),
            C::StatusLine(it) => Reply::StatusLine(self.status_line(it)),
            C::Machines(_) => Reply::Machines(Machines { machines: self.machines() }),
            C::MachineRetry(it) => Reply::MachineRetry(self.retry(it.name).await?),
            C::TaskLog(it) => Reply::TaskLog(self.task_log(it).await?),
            C::Devices(_) => Reply::Devices(self.devices.list()),
            C::DeviceName(it) => {
                Reply::DeviceName(self.devices.send(it.device, DeviceCommand::Name(it.name)).await?)
            }
            C::DeviceUnpair(it) => {
                Reply::DeviceUnpair(self.devices.send(it.device, DeviceCommand::Unpair).await?)
            }
            C::WebPair(it) => Reply::WebPair(self.pairing.new_code(it.same_user).await?),
            C::WebDevices(_) => Reply::WebDevices(self.pairing.list().await?),
            C::WebRevoke(it) => Reply::WebRevoke(self.pairing.revoke(it.device).await?),
            C::TelegramPair(it) => Reply::TelegramPair(
                self.telegram_pairing.ask(|reply| Pairing::Begin(it, reply)).await?,
            ),
            C::TelegramPaired(it) => Reply::TelegramPaired(
                self.telegram_pairing.ask(|reply| Pairing::Wait(it.code, reply)).await?,
            ),
            C::Rules(_) => Reply::Rules(actors.agent.ask(AgentRequest::ListRules).await?),
            C::RuleRemove(it) => Reply::RuleRemove(remove_rule(Some(it.rule)).await?),
            C::UndoLastAllow(_) => Reply::UndoLastAllow(remove_rule(None).await?),
            C::Simulate(it) => Reply::Simulate(self.simulate(it.event).await?),
            C::Usage(it) => Reply::Usage(usage(Operation::Read, it.caller).await?),
            C::UsageRefresh(it) => Reply::UsageRefresh(usage(Operation::Refresh, it.caller).await?),
            C::UsageAuthorize(it) => {
                Reply::UsageAuthorize(usage(Operation::Authorize, it.caller).await?)
            }
            C::UsageRevoke(it) => Reply::UsageRevoke(usage(Operation::Revoke, it.caller).await?),
            C::UsageRemind(it) => Reply::UsageRemind(usage(Operation::Remind, it.caller).await?),
            C::TaskSubmit(_)
            | C::TaskStart(_)
            | C::TaskResume(_)
            | C::TaskCancel(_)
            | C::TaskGet(_)
            | C::TaskList(_)
            | C::TaskSend(_)
            | C::TaskMarkRead(_)
            | C::TaskDiff(_)
            | C::TaskMerge(_)
            | C::TaskDiscard(_)
            | C::TaskPrune(_)
            | C::Events(_)
            | C::EventClaim(_)
            | C::EventDone(_)
            | C::WorkspaceTrust(_)
            | C::WorkspaceRevoke(_)
            | C::WorkspaceList(_) => {
                actors
                    .tasks
                    .ask(|reply| tasks::Message::Command { command, by_agent, reply })
                    .await?
            }
        })
    }

    pub(super) fn find<T>(
        &self,
        find: impl FnOnce(Finder) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let recent = self.shared.actors.approvals.names.borrow();
        find(Finder { snapshot: &self.snapshot.borrow(), recent: &recent })
    }

    pub(super) fn session(&self, target: &TargetFields) -> Result<Session, Refusal> {
        self.find(|finder| finder.session(&target.target()?).cloned())
    }

    /// A selftest may answer from inside its own made-up session, since nothing runs for it.
    fn answers_a_selftest(&self, command: &Command) -> bool {
        let Command::Permission(answer) = command else { return false };
        self.find(|finder| Ok(finder.request(&answer.target.target()?)?.0.is_selftest()))
            == Ok(true)
    }

    async fn answer(
        &self,
        who: &Principal,
        target: &TargetFields,
        answer: Answer,
    ) -> Result<Option<Answered>, Refusal> {
        let (id, by_id) = self.find(|finder| {
            let (request, by_id) = finder.request(&target.target()?)?;
            let is_deaf = finder.snapshot.session_of(request).is_some_and(|it| !it.can.message);
            if request.kind == RequestKind::Blocked && answer == Answer::Once && is_deaf {
                let message = "its session takes no messages, so it cannot be asked to make the call again; \
                               tell it so in its terminal";
                return Err(Refusal::new(Code::NoInbox, message));
            }
            Ok((request.id(), by_id))
        })?;
        let (approvals, by) = (&self.shared.actors.approvals.mailbox, who.answered_by());
        tracing::debug!(request = %id, via = ?by.via, client = ?by.client, "an answer has arrived");
        let answered = approvals
            .ask(|reply| approvals::Message::Answer { id, by_id, answer, by, reply })
            .await;
        let mut answered =
            answered.inspect_err(|refusal| tracing::debug!(request = %id, ?refusal))?;
        // A client that gave the id already knows which request it answered.
        if target.has_id() {
            return Ok(None);
        }
        // A blocked call runs only after another reply of the model, which is not waited for.
        let is_repeated =
            answered.kind == RequestKind::Blocked && answered.outcome == Some(Outcome::Allowed);
        if answered.delivery == Some(Delivery::Sent) && !is_repeated {
            let confirmed = approvals.ask(|reply| approvals::Message::Confirm(id, reply));
            let confirmed = timeout(CONFIRMATION_WAIT, confirmed).await.unwrap_or(Ok(false))?;
            // Only its rule confirms an Always: the call also runs after the terminal's Yes.
            if confirmed && answered.rule.is_none() {
                answered.delivery = Some(Delivery::Confirmed);
            }
        }
        Ok(Some(answered))
    }

    async fn open(&self, target: &TargetFields) -> Result<Opened, Refusal> {
        target.target()?;
        let off = || Refusal::failed("the Claude app is not set up; run: ccbridge phone claude");
        let opener = self.shared.relay_opener.borrow().clone().filter(|it| !it.is_closed());
        let (opener, (reply, opened)) = (opener.ok_or_else(off)?, oneshot::channel());
        let _ = opener.send((self.session(target)?, reply));
        opened.await.unwrap_or_else(|_| Err(off()))
    }

    async fn simulate(&self, event: Option<Value>) -> Result<Option<Simulated>, Refusal> {
        if !self.config.borrow().emit.ctrl.allow_simulate {
            let message = "simulate is off; set allow_simulate = true under [emit.ctrl]";
            return Err(Refusal::new(Code::UnknownCommand, message));
        }
        let id = self.shared.actors.agent.ask(|reply| AgentRequest::Simulate(event, reply)).await?;
        Ok(id.map(|id| Simulated { id }))
    }

    async fn history(&self, asked: command::History) -> Result<History, Refusal> {
        let history = &self.shared.actors.approvals.history;
        // Just after a start, the names that the table knows are still being read.
        history.ask(history::Message::Sync).await?;
        let session = asked.session.as_ref().map(|typed| self.find(|finder| finder.filter(typed)));
        let limit = asked.limit.unwrap_or(HISTORY_ROWS);
        let query = Query {
            limit: limit.min(HISTORY_PAGE),
            before: asked.before,
            session: session.transpose()?,
            search: asked.search.as_ref().map(|typed| typed.trim().to_ascii_lowercase()),
        };
        let rows = history.ask(|reply| history::Message::Query(query, reply)).await?;
        let last = rows.get(HISTORY_PAGE as usize - 1).filter(|_| limit > HISTORY_PAGE);
        let next = last.map(|row| command::History {
            limit: Some(limit - HISTORY_PAGE),
            before: Some(row.id),
            ..asked
        });
        Ok(History { rows, incomplete: None, next })
    }

    fn status(&self) -> Status {
        let (snapshot, mut health) = (self.snapshot.borrow(), self.reporter.health().clone());
        let hung: Vec<_> =
            disk::hung_paths().borrow().keys().map(|it| it.display().to_string()).collect();
        if !hung.is_empty() {
            let problem = format!("no response from {}", hung.join(", "));
            health.insert("paths".into(), Health::failing(problem));
        }
        Status {
            name: "ccbridge".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            started_at: self.shared.started_at,
            sessions: snapshot.total,
            requests: snapshot.requests.len(),
            cost_usd: snapshot.spending.today.cost_usd,
            spending: snapshot.spending.clone(),
            subscription: snapshot.usage.is_subscription(),
            health,
            machines: self.machines(),
            scan: self.shared.actors.tokens.progress.get(),
        }
    }
}
