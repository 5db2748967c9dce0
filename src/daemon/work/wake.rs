//! Runs the user's wake command for each event, in order. One that cannot be started is tried again.

use std::collections::VecDeque;
use std::process::Stdio;
use std::sync::Arc;

use tokio::process::Child;

use super::super::hub::Hub;
use super::Job;
use crate::model::{Health, TaskEvent};
use crate::sys::backoff::Backoff;
use crate::sys::process;
use crate::tasks;

const NAME: &str = "wake";

#[derive(Default)]
pub struct Wake {
    command: Vec<String>,
    /// The command has yet to be started for these.
    events: VecDeque<Arc<TaskEvent>>,
    starting: bool,
    backoff: Backoff,
}

impl Hub {
    pub(super) fn set_wake_command(&mut self, command: Vec<String>) {
        if std::mem::replace(&mut self.work.wake.command, command) != self.work.wake.command {
            self.work.wake.backoff = Backoff::default();
            self.health.remove(NAME);
            self.wake_next();
        }
    }

    /// At least once for each event: a crash just after the start brings a second.
    pub(super) fn wake(&mut self, event: Arc<TaskEvent>) {
        let given = std::env::var(tasks::WAKE_VARIABLE);
        if given.is_ok_and(|json| serde_json::from_str::<Vec<String>>(&json).is_err()) {
            let why = format!("{} is not a JSON array of text", tasks::WAKE_VARIABLE);
            return self.set_health(NAME, Health::failing(why));
        }
        self.work.wake.events.push_back(event);
        if self.work.wake.events.len() == 1 {
            self.wake_next();
        }
    }

    fn wake_next(&mut self) {
        let Wake { command, events, starting, .. } = &mut self.work.wake;
        if *starting {
            return;
        }
        let Some((program, arguments)) = command.split_first() else { return events.clear() };
        let Some(event) = events.front() else { return };
        let (program, mut command) = (program.clone(), process::user_command(program));
        command
            .args(arguments)
            .arg(event.event_id.to_string())
            .arg(event.task_id.map(|id| id.to_string()).unwrap_or_default())
            .stdout(Stdio::null());
        *starting = true;
        self.after(async move { process::spawn(&mut command).await }, move |hub, spawned| {
            hub.work.wake.starting = false;
            match spawned {
                Ok(child) => hub.on_wake_started(child),
                Err(error) => {
                    let why = format!("cannot run the wake command {program}: {error}");
                    hub.set_health(NAME, Health::failing(why));
                    let pause = hub.work.wake.backoff.next();
                    hub.after(tokio::time::sleep(pause), |hub, ()| hub.wake_next());
                }
            }
        });
    }

    fn on_wake_started(&mut self, mut child: Child) {
        self.work.wake.backoff = Backoff::default();
        if let Some(event) = self.work.wake.events.pop_front() {
            self.work.tell(Job::Woken(event));
        }
        self.after(async move { child.wait().await }, |hub, ended| {
            let health = match ended {
                Ok(status) if status.success() => Health::ok("the wake command ran"),
                Ok(status) => Health::failing(format!("the wake command ended with {status}")),
                Err(error) => Health::failing(format!("cannot wait for the wake command: {error}")),
            };
            hub.set_health(NAME, health);
        });
        self.wake_next();
    }
}
