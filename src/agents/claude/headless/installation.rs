//! Which CLI runs, on which login and in what environment.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::flags::{self, NEEDS_VERSION, Profile};
use super::{memory_files, stream};
use crate::agents::claude::claude_json::State;
use crate::agents::claude::pending_call::{self, CallContext};
use crate::agents::claude::{tool, transcript};
use crate::agents::program::{self, Search, search_path, version};
use crate::config::{Config, Paths};
use crate::model::{
    Agent, CallSummary, Env, EnvPolicy, HeadlessAgent, IncomingRequest, Launch, Mailbox,
    RunEnvironment, RunOptions, Task, TaskMode, ToolCall, WaiterReply, wire_name,
};
use crate::sys::{disk, process};

pub const CONFIG_DIR: &str = "CLAUDE_CONFIG_DIR";

/// Claude Code, as it is installed on this machine.
#[derive(Clone)]
pub struct Installation {
    pub paths: Paths,
    pub config: watch::Receiver<Arc<Config>>,
    pub env_policy: EnvPolicy,
    /// Reads where setup found the CLI.
    pub recorded: fn(&Paths) -> Option<PathBuf>,
}

/// The inheritance rules, with this process's variables as the daemon's.
pub fn env_policy() -> EnvPolicy {
    EnvPolicy {
        agent: Agent::Claude,
        daemon: process::environment(),
        plain: &[
            CONFIG_DIR,
            "DISABLE_*",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "NODE_EXTRA_CA_CERTS",
        ],
        provider: &[
            "ANTHROPIC_*",
            "CLAUDE_CODE_OAUTH_TOKEN",
            "CLAUDE_CODE_USE_*",
            "CLAUDE_CODE_SKIP_*",
            "CLAUDE_CODE_CLIENT_*",
        ],
        route: &["CLAUDE_CODE_USE_*", "*_BASE_URL"],
    }
}

impl Installation {
    pub fn state_file(&self, run: &RunEnvironment) -> PathBuf {
        run.plain.get(CONFIG_DIR).map_or(&*self.paths.home, Path::new).join(".claude.json")
    }

    pub fn variables(&self, run: &RunEnvironment, secrets: &Env) -> Env {
        program::variables(&self.env_policy, run, secrets)
    }
}

pub(super) fn check_version(purpose: &str, program: &Path, env: &Env) -> io::Result<()> {
    match version(program, env)?.filter(|it| process::is_older(it, NEEDS_VERSION)) {
        Some(old) => Err(io::Error::other(format!(
            "{purpose} needs Claude Code {NEEDS_VERSION} or later to be isolated, and this is {old}; run: claude update"
        ))),
        None => Ok(()),
    }
}

impl HeadlessAgent for Installation {
    fn env_policy(&self) -> &EnvPolicy {
        &self.env_policy
    }

    fn find_program(&self, run: &RunEnvironment) -> io::Result<PathBuf> {
        let configured =
            self.config.borrow().tasks.executable.as_ref().map(|it| it.resolve(&self.paths));
        let (named, recorded) =
            (run.executable.clone().or(configured), (self.recorded)(&self.paths));
        program::find(&self.env_policy, run, Search { named, recorded, key: "tasks.executable" })
    }

    fn login_folder(&self, run: &RunEnvironment) -> PathBuf {
        run.plain.get(CONFIG_DIR).map_or_else(|| self.paths.home.join(".claude"), PathBuf::from)
    }

    fn check_paths(&self, run: &RunEnvironment) -> io::Result<()> {
        let (login, state) = (self.login_folder(run), self.state_file(run));
        let paths = [login.join("settings.json"), login, state.clone()];
        if let Some(hung) = disk::hung_among(search_path(&run.plain).chain(paths)).first() {
            return Err(disk::hung_error(hung));
        }
        let file = state.clone();
        match disk::wait(&state, move || file.metadata().is_ok_and(|meta| !meta.is_file()))? {
            true => {
                let why = format!("{} is not a plain file", state.display());
                Err(io::Error::new(ErrorKind::InvalidInput, why))
            }
            false => Ok(()),
        }
    }

    fn trusts(&self, run: &RunEnvironment, folder: &Path) -> io::Result<bool> {
        let (file, folder) = (self.state_file(run), folder.to_owned());
        let state = disk::wait(file.clone(), move || State::read(&file))?;
        disk::wait(folder.join(".git"), move || state.is_some_and(|state| state.trusts(&folder)))
    }

    fn launch(&self, options: &RunOptions) -> io::Result<Launch> {
        let RunOptions { task, environment, secrets, .. } = options;
        let (program, mut env) =
            (self.find_program(environment)?, self.variables(environment, secrets));
        check_version("a task", &program, &env)?;
        let profile = match task.mode {
            _ if task.synthetic => Profile::NoTools,
            TaskMode::ReadOnly => Profile::ReadOnly,
            TaskMode::Write => Profile::Write,
            TaskMode::Ask => Profile::Ask,
        };
        env.extend((profile == Profile::Ask).then(|| (stream::EMIT_STATE.into(), "1".into())));
        let (owned, works) = (Task::clone(task), options.session.is_some());
        let read_settings = move || {
            let mut launch = flags::launch(profile, program, env, &owned.workdir, &owned.login)?;
            if let Some(worktree) = owned.worktree.as_ref().filter(|_| works) {
                flags::move_to_worktree(&mut launch, worktree, owned.run_folder(), &owned.login)?;
            }
            anyhow::Ok(launch)
        };
        let launch = disk::wait(task.workdir.join(".claude"), read_settings)?;
        let mut launch = launch.map_err(|error| io::Error::other(format!("{error:#}")))?;
        launch.args.push("--include-partial-messages".into());
        launch.option("model", task.model.as_ref());
        launch.option("effort", task.effort.map(wire_name));
        launch.option("max-turns", options.max_turns);
        launch.option("max-budget-usd", options.budget_usd);
        match (options.session, &task.session_id) {
            (None, _) => flags::leave_no_trace(&mut launch),
            (new, None) => launch.option("session-id", new),
            (saved, Some(_)) => launch.option("resume", saved),
        }
        Ok(launch)
    }

    fn instructions_for_worktree(&self, task: &Task) -> Vec<String> {
        let missing = |worktree| memory_files::missing_from(worktree, &task.workdir, &task.login);
        task.worktree.as_ref().map(missing).unwrap_or_default()
    }

    fn can_resume(&self, task: &Task, session: &str) -> io::Result<bool> {
        let (login, session) = (task.login.clone(), session.to_owned());
        let workdir = task.run_folder().to_string_lossy().into_owned();
        let projects = transcript::root(&login);
        let file = disk::wait(projects, move || transcript::locate(&login, &workdir, &session))?;
        disk::wait(file.clone(), move || file.is_file() && transcript::is_resumable(&file))
    }

    fn summarize(&self, call: &ToolCall) -> CallSummary {
        tool::summary(call)
    }

    fn request(
        &self,
        call: ToolCall,
        cwd: String,
        replies: Mailbox<WaiterReply>,
    ) -> BoxFuture<'_, IncomingRequest> {
        let context = CallContext { cwd, ..CallContext::default() };
        Box::pin(pending_call::request(call, context, &self.paths, replies))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CallerEnv, Payer};

    fn env(text: &str) -> Env {
        text.split_whitespace()
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    #[test]
    fn secrets_come_whole_from_one_side_and_only_their_names_are_stored() {
        let daemon = "HOME=/h PATH=/usr/bin LC_ALL=C NOTIFY_SOCKET=s CLAUDE_PID=1 ANTHROPIC_BASE_URL=gateway https_proxy=p";
        let env_policy = EnvPolicy { daemon: env(daemon), ..env_policy() };
        let (paths, config) = (Paths::from_env().unwrap(), watch::channel(Arc::default()).1);
        let claude = Installation { paths, config, env_policy, recorded: |_| None };
        let caller = CallerEnv {
            env: env("PATH=/mine LANG=de ANTHROPIC_API_KEY=hush LD_PRELOAD=x CLAUDE_CONFIG_DIR="),
            ..CallerEnv::default()
        };
        let (stored, secrets) = claude.env_policy.inherit(&caller);
        assert_eq!(
            claude.variables(&stored, &secrets),
            env("HOME=/h PATH=/mine LANG=de ANTHROPIC_API_KEY=hush https_proxy=p")
        );
        assert!(!serde_json::to_string(&stored).unwrap().contains("hush"));
        assert_eq!(
            claude.env_policy.recover(&stored, None),
            (env("https_proxy=p"), vec!["ANTHROPIC_API_KEY".into()])
        );
    }

    #[test]
    fn variables_for_other_tools_choose_no_provider_and_are_not_missed() {
        let caller = CallerEnv {
            env: env("AWS_PAGER= AWS_PROFILE=mine no_proxy=x"),
            ..CallerEnv::default()
        };
        let daemon = env("CLAUDE_CODE_USE_BEDROCK=1 AWS_PROFILE=work HTTPS_PROXY=p");
        assert_eq!(EnvPolicy { daemon: daemon.clone(), ..env_policy() }.inherit(&caller).1, daemon);
        let (stored, secrets) = EnvPolicy { daemon: Env::new(), ..env_policy() }.inherit(&caller);
        assert_eq!(secrets, caller.env);
        assert_eq!(
            [Payer::Subscription, Payer::Bedrock].map(|payer| stored.needed(Some(payer)).concat()),
            ["", "AWS_PROFILE"]
        );
    }
}
