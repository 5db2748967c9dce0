//! A task's prompts, which go through the broker like any session's.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::super::hub::Hub;
use crate::agents::claude::hook::{Environment, HookEvent, Payload};
use crate::agents::claude::transcript::{Item, Line, Verdict};
use crate::approvals::Input;
use crate::intake::hooks::{self, Link};
use crate::intake::{Ask, HookId, Hooked, Owner, SessionKey, Transcribed};
use crate::model::{Task, TaskId};
use crate::tasks::runner_messages::{Prompt, Settled, ToRunner};

/// By task and the runner's id. With the call's id.
pub type Prompts = HashMap<(TaskId, String), (HookId, Owner, String)>;

impl Hub {
    pub(super) fn on_task_prompt(
        &mut self,
        task: Arc<Task>,
        prompt: Prompt,
        orders: mpsc::UnboundedSender<ToRunner>,
    ) {
        let (hook, home, cwd) =
            (HookId::fresh(), self.paths.home.as_path().into(), task.workdir.display().to_string());
        let Prompt { id, call, at, agent, request } = prompt;
        // A key for each, since the runner tells identical calls apart.
        let (key, session_id) =
            (SessionKey(u64::MAX - hook.0), task.session_id.clone().unwrap_or_default());
        let owner = Owner {
            key,
            id: session_id.clone(),
            name: task.task_id.to_string(),
            cwd: cwd.clone(),
            pid: None,
        };
        let call_id = call.tool_use_id.clone().unwrap_or_default();
        self.work
            .prompts
            .insert((task.task_id, id.clone()), (hook, owner.clone(), call_id.clone()));
        let (event, agent_type) =
            (HookEvent::PermissionRequest(call), agent.then(|| "agent".to_owned()));
        let payload = Payload {
            session_id,
            cwd: Some(cwd),
            transcript_path: None,
            agent_id: agent_type.clone(),
            agent_type,
            event,
        };
        let mut hooked = Hooked {
            payload,
            env: Environment { no_background: true, ..Environment::default() },
            at: crate::sys::clock::event_time(at),
            bare: false,
        };
        self.after(async move { hooks::ask(&mut hooked, hook, &home).await }, move |hub, ask| {
            let Some(ask) =
                ask.filter(|_| hub.work.prompts.contains_key(&(task.task_id, id.clone())))
            else {
                return;
            };
            let ask = Ask { task: Some(task.task_id), resume: request, insisted: true, ..ask };
            let (link, mut replies) = Link::new();
            tokio::spawn(async move {
                while let Some(reply) = replies.recv().await {
                    let _ = orders.send(match reply {
                        hooks::Reply::Held(request) => {
                            ToRunner::Held { prompt: id.clone(), id: request }
                        }
                        hooks::Reply::End(Some(ruling)) => {
                            ToRunner::Decide { prompt: id.clone(), decision: ruling.decision() }
                        }
                        hooks::Reply::End(None) => return,
                    });
                }
            });
            let used = Item::ToolUse { id: call_id, label: String::new(), print: ask.print };
            hub.feed_call(&owner, ask.agent_id.clone(), used);
            hub.raise(owner, ask, link);
        });
    }

    pub(super) fn on_task_prompt_settled(&mut self, task: TaskId, prompt: String, how: Settled) {
        let Some((hook, owner, id)) = self.work.prompts.remove(&(task, prompt)) else { return };
        if how == Settled::TimedOut {
            self.feed(Input::Expired(hook));
        }
        if how != Settled::Withdrawn {
            self.feed_call(
                &owner,
                None,
                Item::ToolResult {
                    id,
                    failure: None,
                    verdict: Verdict::Hook { allowed: how == Settled::Allowed },
                },
            );
        }
        self.feed(Input::SessionEnded(owner.key));
    }

    /// What the broker learns from a session's transcript.
    fn feed_call(&mut self, owner: &Owner, agent_id: Option<String>, item: Item) {
        let read = Transcribed {
            session_id: owner.id.clone(),
            agent_id,
            line: Line { at: None, items: vec![item] },
            old: false,
        };
        self.feed(Input::Transcript(owner.clone(), read));
    }
}
