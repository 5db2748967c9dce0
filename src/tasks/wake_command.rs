//! Runs the user's wake command for each event, in order, and retries one that fails to start.

use std::process::Stdio;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::WAKE_VARIABLE;
use crate::model::{Health, Mailbox, Reporter, TaskEvent};
use crate::sys::backoff::Backoff;
use crate::sys::process;

pub const NAME: &str = "wake";

/// Runs the command at least once for each event: a crash just after the start repeats it.
pub async fn run(
    mut events: mpsc::UnboundedReceiver<Arc<TaskEvent>>,
    mut words: watch::Receiver<Vec<String>>,
    woken: Mailbox<Arc<TaskEvent>>,
    reporter: Reporter,
) {
    let given = std::env::var(WAKE_VARIABLE);
    let is_broken = given.is_ok_and(|json| serde_json::from_str::<Vec<String>>(&json).is_err());
    while let Some(event) = events.recv().await {
        if is_broken {
            let why = format!("{WAKE_VARIABLE} is not a JSON array of text");
            reporter.set_health(NAME, Health::failing(why));
            continue;
        }
        let mut backoff = Backoff::default();
        loop {
            let current = words.borrow_and_update().clone();
            let Err(why) = start(current, &event, &woken, &reporter).await else { break };
            reporter.set_health(NAME, Health::failing(why));
            tokio::select! {
                () = sleep(backoff.next()) => {}
                changed = words.changed() => match changed {
                    Ok(()) => backoff = Backoff::default(),
                    Err(_) => return,
                },
            }
        }
    }
}

async fn start(
    words: Vec<String>,
    event: &Arc<TaskEvent>,
    woken: &Mailbox<Arc<TaskEvent>>,
    reporter: &Reporter,
) -> Result<(), String> {
    let Some((program, arguments)) = words.split_first() else { return Ok(()) };
    let (mut command, task) = (process::user_command(program), event.task_id.map(String::from));
    command.args(arguments).arg(event.event_id.to_string()).arg(task.unwrap_or_default());
    let spawned = process::spawn(command.stdout(Stdio::null())).await;
    let mut child =
        spawned.map_err(|error| format!("cannot run the wake command {program}: {error}"))?;
    woken.tell(event.clone());
    let reporter = reporter.clone();
    tokio::spawn(async move {
        let health = match child.wait().await {
            Ok(status) if status.success() => Health::ok("the wake command ran"),
            Ok(status) => Health::failing(format!("the wake command ended with {status}")),
            Err(error) => Health::failing(format!("cannot wait for the wake command: {error}")),
        };
        reporter.set_health(NAME, health);
    });
    Ok(())
}
