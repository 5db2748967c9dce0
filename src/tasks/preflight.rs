//! What must hold for a task to start. It reads paths that the submitter named, so it never runs
//! on the thread that all tasks share.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};

use super::record::Record;
use crate::agents::claude::headless::stream::EMIT_STATE;
use crate::agents::claude::headless::{Launch, NEEDS_VERSION, Places, Profile};
use crate::agents::claude::state::State;
use crate::model::{Code, Env, Refusal, TaskMode, wire_name};
use crate::sys::tail::Stamp;
use crate::sys::{disk, process};

/// What each CLI said to `--version`, for as long as its file stays the same.
pub type Versions = Arc<Mutex<HashMap<PathBuf, (Stamp, Option<String>)>>>;

pub struct Preflight {
    pub places: Places,
    pub(super) workspaces: Vec<PathBuf>,
    pub(super) versions: Versions,
}

pub enum Failure {
    /// It may pass, so a task that is queued waits.
    Hung(String),
    Refused(Refusal),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => Self::Hung(error.to_string()),
            _ => cannot_start(error.to_string()),
        }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Hung(why) => Self::new(Code::CannotStart, why),
            Failure::Refused(refusal) => refusal,
        }
    }
}

fn cannot_start(why: String) -> Failure {
    Failure::Refused(Refusal::new(Code::CannotStart, why))
}

/// A folder by its real path.
pub fn resolve(folder: &Path) -> Result<PathBuf, Failure> {
    let invalid = |why: &str| {
        let message = format!("cannot use the folder {}: {why}", folder.display());
        Err(Failure::Refused(Refusal::new(Code::Invalid, message)))
    };
    if !folder.is_absolute() {
        return invalid("give its absolute path");
    }
    let named = folder.to_owned();
    match disk::wait(folder, move || named.canonicalize().map(|real| (real.is_dir(), real)))? {
        Ok((false, _)) => invalid("it is not a folder"),
        Ok((_, real)) if real.to_str().is_none() => invalid("its name is not UTF-8"),
        Ok((_, real)) => Ok(real),
        Err(error) => invalid(&error.to_string()),
    }
}

impl Preflight {
    /// Checked when a task is submitted or resumed, and again at every start.
    pub(super) fn launch(&self, record: &Record, secrets: &Env) -> Result<Launch, Failure> {
        let task = &record.task;
        if resolve(&task.workdir)? != task.workdir {
            return Err(cannot_start(format!(
                "{} now leads to another folder",
                task.workdir.display()
            )));
        }
        record.surroundings.check_paths(&self.places)?;
        if record.writes() && !self.is_trusted(record)? {
            let folder = task.workdir.to_string_lossy();
            let quoted = shlex::try_quote(&folder).unwrap_or(folder.clone());
            let message = format!(
                "{} mode needs a trusted folder. A person can run: ccbridge workspace trust {quoted}",
                wire_name(task.mode)
            );
            return Err(Failure::Refused(Refusal::new(Code::Untrusted, message)));
        }
        let program = record.surroundings.find_program(&self.places)?;
        let mut env = record.surroundings.environment(secrets, &self.places);
        if let Some(version) = self
            .version(&program, &env)?
            .filter(|version| process::is_older(version, NEEDS_VERSION))
        {
            return Err(cannot_start(format!(
                "a task needs Claude Code {NEEDS_VERSION} or later to be isolated, and this is {version}; run: claude update"
            )));
        }
        let profile = match task.mode {
            _ if task.synthetic => Profile::NoTools,
            TaskMode::ReadOnly => Profile::ReadOnly,
            TaskMode::Write => Profile::Write,
            TaskMode::Ask => Profile::Ask,
        };
        env.extend((profile == Profile::Ask).then(|| (EMIT_STATE.into(), "1".into())));
        let (workdir, login) = (task.workdir.clone(), task.login.clone());
        let read_settings = move || Launch::new(profile, program, env, &workdir, &login);
        let mut launch = disk::wait(task.workdir.join(".claude"), read_settings)?
            .map_err(|error| cannot_start(format!("{error:#}")))?;
        launch.args.push("--include-partial-messages".into());
        launch.option("model", task.model.as_ref());
        launch.option("effort", task.effort.map(wire_name));
        launch.option("max-turns", record.max_turns);
        launch.option("max-budget-usd", record.budget_usd);
        Ok(launch)
    }

    fn is_trusted(&self, record: &Record) -> io::Result<bool> {
        let folder = record.task.workdir.clone();
        if self.workspaces.iter().any(|trusted| folder.starts_with(trusted)) {
            return Ok(true);
        }
        if record.task.mode != TaskMode::Ask || record.unknown_login {
            return Ok(false);
        }
        let file = record.surroundings.state_file(&self.places);
        let state = disk::wait(file.clone(), move || State::read(&file))?;
        disk::wait(folder.join(".git"), move || state.is_some_and(|state| state.trusts(&folder)))
    }

    fn version(&self, program: &Path, env: &Env) -> io::Result<Option<String>> {
        let file = program.to_owned();
        let stamp = Stamp::of(&disk::wait(program, move || file.metadata())??);
        let versions = || self.versions.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, version)) = versions().get(program).filter(|known| known.0 == stamp) {
            return Ok(version.clone());
        }
        let mut command = Command::new(program);
        command.env_clear().envs(env);
        let version = process::version_of(command);
        versions().insert(program.into(), (stamp, version.clone()));
        Ok(version)
    }
}
