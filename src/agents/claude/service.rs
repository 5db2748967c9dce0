//! Carries out what the daemon asks of its Claude Code side.

use std::path::PathBuf;
use std::sync::Arc;

use super::hook_socket::HookServer;
use super::readers::Readers;
use super::{simulate, undo_rule};
use crate::config::Paths;
use crate::model::{AgentRequest, Mailbox, Refusal, ReplyTo, Undone};
use crate::sys::disk;
use crate::sys::supervisor::Supervisor;
use crate::sys::watcher::{Changes, Watcher};

/// What the token ledger needs to know of the transcripts.
pub enum TranscriptChange {
    FolderAdded(PathBuf),
    FolderRemoved(PathBuf),
    Files(Changes),
}

pub fn start(
    hooks: Arc<HookServer>,
    watcher: Arc<Watcher>,
    transcripts: Mailbox<TranscriptChange>,
    supervisor: &Supervisor,
) -> Mailbox<AgentRequest> {
    let (mailbox, mut requests) = Mailbox::for_task();
    let mut readers = Readers::new(hooks.clone(), watcher, mailbox.clone(), transcripts);
    supervisor.spawn_task("claude", async move {
        while let Some(request) = requests.recv().await {
            match request {
                AgentRequest::Watch(request) => readers.watch(request),
                AgentRequest::Sync(reply) => readers.sync(reply),
                AgentRequest::Simulate(event, reply) => {
                    _ = tokio::spawn(simulate::run(hooks.clone(), event, reply))
                }
                AgentRequest::UndoRule(reply) => {
                    _ = tokio::spawn(undo_rule(hooks.paths.clone(), reply))
                }
            }
        }
    });
    mailbox
}

async fn undo_rule(paths: Paths, reply: ReplyTo<Undone>) {
    let undone = disk::run(paths.allow_log(), move || undo_rule::undo_last_allow(&paths)).await;
    let _ = reply.send(undone.unwrap_or_else(|error| Err(Refusal::failed(error.to_string()))));
}
