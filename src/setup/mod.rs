//! Install, uninstall and undo. All of it works with the daemon down.

pub mod doctor;
pub mod guard;
mod hooks;
pub mod last_good;
pub mod notice;
pub mod other_machine;
mod receipt;
pub mod relay;
mod service;
mod short_name;
mod unit;
mod worktrees;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, bail, ensure};
use receipt::Receipt;
use tokio::sync::watch;

use crate::agents::claude::headless::{Installation, env_policy};
use crate::agents::claude::hook::EVENTS_NEED_VERSION;
use crate::agents::claude::project;
use crate::agents::claude::settings::{HOOK_PROGRAM, HookCommand, temporary};
use crate::agents::codex;
use crate::config::{self, Paths};
use crate::store::user_file;
use crate::sys::process;

pub use crate::agents::granted_rules;
pub use hooks::{Unhooked, hook_command, hooked_files};
pub use service::{ensure_daemon, stops_at_logout, with_last_runtime};

/// One line of what setup tells the user.
#[derive(Debug)]
pub enum Report {
    Changed(String),
    Unchanged(String),
    Advice(String),
    Failed(anyhow::Error),
}

/// One run of setup or uninstall. A step that fails is reported, and the others still run.
struct Run<'a> {
    paths: &'a Paths,
    receipt: Receipt,
    reports: Vec<Report>,
}

pub fn install(
    paths: &Paths,
    project: Option<&Path>,
    service: bool,
    status_line: Option<bool>,
) -> anyhow::Result<Vec<Report>> {
    let (hook, daemon) = (program(HOOK_PROGRAM)?, program("ccbridged")?);
    let mut files = settings_files(paths, project)?;
    let mut run = Run::new(paths)?;
    run.receipt.codex = on_path("codex").or(run.receipt.codex.take());
    if project.is_none() && has_only_codex(paths) {
        files.clear();
        run.reports.push(Report::Unchanged(
            "Claude Code is not installed; run setup again once it is".into(),
        ));
    }
    let claude_version = on_path("claude").and_then(process::version_of);
    let can_hook = run.step(|_| check_claude_knows_the_hooks(claude_version.as_deref()));
    if has_codex(paths) {
        run.unchanged("Codex needs no hooks, so nothing is changed in", &paths.codex);
    }
    run.find_hung(&files);
    run.receipt.folders.extend(missing(&paths.state));
    run.receipt.claude = on_path("claude").or(run.receipt.claude.take());
    // Files that were hooked earlier are upgraded and reported too.
    let earlier =
        run.receipt.hooked.keys().filter(|file| project.is_none() && !files.contains(file));
    let earlier: Vec<_> =
        earlier.filter(|file| hooks::check_hooks(file, paths).is_ok()).cloned().collect();
    let named = files.into_iter().map(|file| (file, status_line));
    let all = named.chain(earlier.into_iter().map(|file| (file, None)));
    for (file, status_line) in all {
        if !can_hook {
            // Claude Code ignores a file with a hook that it does not know, the deny rules too.
            run.step(|run| run.remove_hooks(&file));
        } else if run.step(|run| run.add_hooks(&file, &hook)) {
            run.step(|run| run.set_status_line(&file, status_line));
        }
    }
    run.reports.extend(advise_update("Claude Code", claude_version, doctor::OLDEST_CLAUDE));
    let codex_version = on_path("codex").and_then(process::version_of);
    run.reports.extend(advise_update("Codex", codex_version, codex::OLDEST));
    run.step(Run::add_link);
    // The daemon starts on a broken config too.
    run.step(Run::write_config);
    if service {
        run.step(|run| run.start_service(&daemon));
    } else if crate::client::daemon_pid(paths).is_none() {
        run.reports.push(Report::Advice(format!("Start the daemon with: {}", quoted(&daemon))));
    }
    Ok(run.reports)
}

fn advise_update(agent: &str, version: Option<String>, oldest: &str) -> Option<Report> {
    let old = version.filter(|it| process::is_older(it, oldest))?;
    Some(Report::Advice(format!(
        "Update {agent}: {old} is older than {oldest}, the oldest known to work."
    )))
}

fn check_claude_knows_the_hooks(version: Option<&str>) -> anyhow::Result<()> {
    match version.filter(|it| process::is_older(it, EVENTS_NEED_VERSION)) {
        Some(old) => bail!(
            "no hooks are registered, since they need Claude Code {EVENTS_NEED_VERSION} or later, and \
             this is {old}; run `claude update`, then setup again, with any --project or --statusline that you had"
        ),
        None => Ok(()),
    }
}

/// With a project, unhooks only that project.
pub fn uninstall(paths: &Paths, project: Option<&Path>) -> anyhow::Result<Vec<Report>> {
    let mut run = Run::new(paths)?;
    let mut files = settings_files(paths, project)?;
    if project.is_none() {
        let others: Vec<_> =
            run.receipt.hooked.keys().filter(|file| !files.contains(file)).cloned().collect();
        files.extend(others);
    }
    run.find_hung(&files);
    for file in files {
        run.step(|run| run.remove_hooks(&file));
    }
    if project.is_none() {
        (run.receipt.claude, run.receipt.codex) = (None, None);
        run.step(Run::remove_service);
        run.step(|_| temporary::remove_leftovers(&paths.temporary_settings()));
        relay::end_all(paths);
        run.step(Run::remove_config);
        run.step(Run::remove_link);
    }
    run.step(Run::remove_folders);
    if project.is_none() && paths.database().exists() {
        let kept = run.shown(&paths.state);
        run.reports.push(Report::Advice(format!(
            "Rules added with Always stay, as does the history in {kept}."
        )));
    }
    run.reports.extend(worktrees::kept(paths).filter(|_| project.is_none()));
    Ok(run.reports)
}

/// The installed program of this name, which lies beside the one that is running.
fn program(name: &str) -> anyhow::Result<String> {
    let path = env::current_exe().context("cannot find this program")?.with_file_name(name);
    ensure!(path.is_file(), "{} is missing; install all of ccbridge's programs", path.display());
    path.to_str().map(Into::into).with_context(|| format!("{} is not UTF-8", path.display()))
}

/// Where this process would find Claude Code.
pub fn installation(paths: &Paths, config: watch::Receiver<Arc<config::Config>>) -> Installation {
    let recorded = |paths: &Paths| Receipt::load(paths).ok()?.claude;
    Installation { paths: paths.clone(), config, env_policy: env_policy(), recorded }
}

/// Where this process would find Codex.
pub fn codex_installation(
    paths: &Paths,
    config: watch::Receiver<Arc<config::Config>>,
) -> codex::headless::Installation {
    let (env_policy, recorded) =
        (codex::headless::env_policy(), |paths: &Paths| Receipt::load(paths).ok()?.codex);
    codex::headless::Installation { paths: paths.clone(), config, env_policy, recorded }
}

fn on_path(program: &str) -> Option<PathBuf> {
    process::on_path(program).filter(|path| path.is_absolute())
}

/// A login that runs no profile may lack an agent's program, so its folder counts too.
fn has_codex(paths: &Paths) -> bool {
    on_path("codex").is_some() || paths.codex.exists()
}

/// With neither agent, the hooks are made ready for Claude Code.
pub fn has_only_codex(paths: &Paths) -> bool {
    has_codex(paths)
        && on_path("claude").is_none()
        && !claude_dirs(paths).iter().any(|dir| dir.exists())
}

/// The command that setup would register.
pub fn own_hook_command() -> anyhow::Result<String> {
    Ok(HookCommand::text_for(&program(HOOK_PROGRAM)?))
}

/// Changes the config file's text, and returns the config that the file now holds.
pub fn edit_config(
    paths: &Paths,
    edit: impl FnOnce(String) -> anyhow::Result<String>,
) -> anyhow::Result<config::Config> {
    let path = paths.config_file();
    let after = edit(user_file::read(&path)?.unwrap_or_else(|| config::EXAMPLE.into()));
    let after = after.with_context(|| format!("{} was not changed", path.display()))?;
    // Makes the file private before a secret is written. A new file is created private.
    let edited = config::from_bytes(&path, after.as_bytes())?;
    if edited.has_secrets()
        && let Ok(meta) = path.metadata()
    {
        let mode = PermissionsExt::from_mode(meta.permissions().mode() & 0o600);
        fs::set_permissions(&path, mode)
            .with_context(|| format!("cannot make {} private", path.display()))?;
    }
    user_file::write(&path, &after)?;
    Ok(edited)
}

/// A broken config is reported by the step that reads it.
fn claude_dirs(paths: &Paths) -> Vec<PathBuf> {
    config::usable(paths).claude_dirs(paths)
}

fn settings_files(paths: &Paths, project: Option<&Path>) -> anyhow::Result<Vec<PathBuf>> {
    let Some(dir) = project else {
        return Ok(claude_dirs(paths).iter().map(|dir| dir.join("settings.json")).collect());
    };
    let root =
        dir.canonicalize().with_context(|| format!("cannot use the project {}", dir.display()))?;
    ensure!(root.is_dir(), "{} is not a folder", dir.display());
    Ok(vec![project::local_settings(&root)])
}

/// Quotes a path for the user to paste into a shell.
fn quoted(program: &str) -> String {
    shlex::try_quote(program).map_or_else(|_| program.into(), Into::into)
}

impl<'a> Run<'a> {
    fn new(paths: &'a Paths) -> anyhow::Result<Self> {
        Ok(Self { paths, receipt: Receipt::load(paths)?, reports: Vec::new() })
    }

    /// Returns whether it worked.
    fn step(&mut self, step: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> bool {
        let result = step(self).and(self.receipt.save(self.paths));
        result.map_err(|error| self.reports.push(Report::Failed(error))).is_ok()
    }

    /// Probes all the settings files at once, so that the hung ones later fail without a wait.
    fn find_hung(&self, files: &[PathBuf]) {
        crate::sys::disk::hung_among(files.iter().chain(self.receipt.hooked.keys()).cloned());
    }

    fn shown(&self, path: &Path) -> String {
        crate::text::tilde(path, &self.paths.home)
    }

    fn changed(&mut self, what: &str, path: &Path) {
        self.reports.push(Report::Changed(format!("{what} {}", self.shown(path))));
    }

    fn unchanged(&mut self, what: &str, path: &Path) {
        self.reports.push(Report::Unchanged(format!("{what} {}", self.shown(path))));
    }

    /// Writes a file, and notes the folders that had to be made for it.
    fn write(&mut self, path: &Path, text: &str) -> anyhow::Result<()> {
        let missing = path.parent().map(missing).unwrap_or_default();
        user_file::write(path, text)?;
        self.receipt.folders.extend(missing);
        Ok(())
    }

    fn write_config(&mut self) -> anyhow::Result<()> {
        let path = self.paths.config_file();
        config::load(&path)?;
        if path.symlink_metadata().is_ok() {
            self.unchanged("Kept the config", &path);
        } else {
            self.write(&path, config::EXAMPLE)?;
            self.receipt.config = Some(config::EXAMPLE.into());
            self.changed("Wrote the default config to", &path);
        }
        Ok(())
    }

    fn remove_config(&mut self) -> anyhow::Result<()> {
        last_good::save(self.paths, &config::Config::default())?;
        let path = self.paths.config_file();
        match (user_file::read(&path)?, self.receipt.config.take()) {
            (Some(now), Some(written)) if now == written => {
                user_file::remove(&path)?;
                self.changed("Removed", &path);
            }
            (Some(_), _) => self.unchanged("Kept your changed config", &path),
            (None, _) => {}
        }
        Ok(())
    }

    /// Removes the folders that setup made, if they are empty again.
    fn remove_folders(&mut self) -> anyhow::Result<()> {
        let folders = self.receipt.folders.clone();
        if self.receipt.hooked.is_empty() && self.receipt.config.is_none() {
            // The receipt is saved first, since it is in one of these folders.
            self.receipt.folders.clear();
            self.receipt.save(self.paths)?;
        }
        folders.iter().rev().for_each(|folder| _ = fs::remove_dir(folder));
        Ok(())
    }
}

/// `folder` and those of its parents that do not exist yet.
fn missing(folder: &Path) -> Vec<PathBuf> {
    let missing = folder.ancestors().take_while(|folder| folder.symlink_metadata().is_err());
    missing.map(Path::to_owned).collect()
}
