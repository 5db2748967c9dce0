//! Registers the hook in a settings file, and takes it out again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde_json::json;

use super::receipt::Receipt;
use super::{Report, Run};
use crate::agents::claude::hook::EVENTS;
use crate::agents::claude::settings::{self, HookCommand, Settings};
use crate::config::Paths;
use crate::store::user_file;
use crate::sys::hook_protocol::PERMISSION_REQUEST;
use crate::sys::{disk, process};

impl Run<'_> {
    pub(super) fn add_hooks(&mut self, path: &Path, program: &str) -> anyhow::Result<()> {
        self.try_add_hooks(path, program).map_err(|error| {
            let lines = json!({"hooks": settings::hooks_for(&HookCommand::text_for(program))});
            anyhow!("{error:#}\nThe file was not touched. Mend it and run setup again, or add these hooks by hand:\n{lines:#}")
        })
    }

    fn try_add_hooks(&mut self, path: &Path, program: &str) -> anyhow::Result<()> {
        let before = user_file::read(path)?;
        let mut hooked = self.receipt.hooked.get(path).cloned().unwrap_or_default();
        let edited =
            Settings::parse(before.clone().unwrap_or_default()).and_then(|mut settings| {
                // A newly hooked event reuses an existing command, as the user spelled it.
                let mut commands = EVENTS.iter().filter_map(|event| settings.hook_command(event));
                let works = |command: &HookCommand| can_stay(command, program);
                let command =
                    commands.find(works).map_or(HookCommand::text_for(program), |it| it.text);
                Ok((settings.add_hooks(&command, works, &mut hooked.blanks)?, settings))
            });
        let (replaced, settings) =
            edited.with_context(|| format!("cannot use {}", path.display()))?;
        let after = settings.to_string();
        if before.as_ref() == Some(&after) {
            self.unchanged("The hooks are already in", path);
        } else {
            self.write(path, &after)?;
            self.changed(
                if replaced > 0 { "Replaced ccbridge's older hooks in" } else { "Added hooks to" },
                path,
            );
        }
        hooked.created |= before.is_none();
        hooked.blank_text = before.filter(|text| !text.contains('{')).or(hooked.blank_text);
        self.receipt.hooked.insert(path.into(), hooked);
        if settings.disables_hooks() {
            let advice =
                format!("No hook runs until you remove disableAllHooks from {}.", self.shown(path));
            self.reports.push(Report::Advice(advice));
        }
        Ok(())
    }

    /// With `None` for `wanted`, a status line that is ccbridge's only follows the program's path.
    pub(super) fn set_status_line(
        &mut self,
        path: &Path,
        wanted: Option<bool>,
    ) -> anyhow::Result<()> {
        let (before, cannot) = (user_file::read(path)?.unwrap_or_default(), || {
            format!("cannot use {}", path.display())
        });
        let mut settings = Settings::parse(before.clone()).with_context(cannot)?;
        let hooked = self.receipt.hooked.entry(path.into()).or_default();
        let done = if wanted.unwrap_or(settings.has_status_line()) {
            let own = settings
                .add_status_line(&super::program("ccbridge")?, &mut hooked.blanks)
                .with_context(cannot)?;
            hooked.status_line = own.or(hooked.status_line.take());
            if hooked.status_line.is_some() {
                "Added ccbridge's status line below your own in"
            } else {
                "Added the status line to"
            }
        } else {
            settings
                .remove_status_line(hooked.status_line.take().as_deref(), &hooked.blanks)
                .with_context(cannot)?;
            "Removed ccbridge's status line from"
        };
        if settings.to_string() != before {
            self.write(path, &settings.to_string())?;
            self.changed(done, path);
        }
        Ok(())
    }

    pub(super) fn remove_hooks(&mut self, path: &Path) -> anyhow::Result<()> {
        let hooked = self.receipt.hooked.get(path).cloned().unwrap_or_default();
        let edited =
            Settings::parse(user_file::read(path)?.unwrap_or_default()).and_then(|mut settings| {
                let had_line =
                    settings.remove_status_line(hooked.status_line.as_deref(), &hooked.blanks)?;
                Ok((settings.remove_hooks(&hooked.blanks)? + usize::from(had_line), settings))
            });
        let by_hand = || {
            format!("remove the entries that name ccbridge-hook from {} by hand", path.display())
        };
        let (removed, settings) = edited.with_context(by_hand)?;
        if removed == 0 {
            self.unchanged("No hooks of ccbridge's in", path);
        } else if hooked.created && settings.is_empty() {
            user_file::remove(path)?;
            self.changed("Removed", path);
        } else {
            let blank = hooked.blank_text.filter(|_| settings.is_empty());
            user_file::write(path, &blank.unwrap_or_else(|| settings.to_string()))
                .with_context(by_hand)?;
            self.changed("Removed the hooks from", path);
        }
        self.receipt.hooked.remove(path);
        Ok(())
    }
}

/// Whether `command` runs `program`, or the user has pointed it at a copy of the same version.
fn can_stay(command: &HookCommand, program: &str) -> bool {
    let is_same_version =
        |file: PathBuf| process::version_of(file).as_deref() == Some(env!("CARGO_PKG_VERSION"));
    command.is_current
        && command.file().is_some_and(|file| {
            file == Path::new(program) || !command.is_as_written() && is_same_version(file)
        })
}

/// Why a settings file's hooks cannot be confirmed to work.
#[derive(Debug, thiserror::Error)]
pub enum Unhooked {
    #[error("{0}")]
    Unreadable(String),
    #[error("Claude Code skips {file}, since {why}")]
    Skipped { file: String, why: settings::Unusable },
    #[error("{0} has none of ccbridge's hooks")]
    NoHooks(String),
    #[error("{file} has no hook for {}", events.join(", "))]
    Missing { file: String, events: Vec<&'static str> },
}

/// The settings files that setup hooked, each with the problem that its hooks now have, if any.
pub fn hooked_files(paths: &Paths) -> BTreeMap<PathBuf, Option<Unhooked>> {
    let files: Vec<_> = Receipt::load(paths).unwrap_or_default().hooked.into_keys().collect();
    // Checks all files at once, so that any number of hung ones cost one wait.
    let hung = disk::hung_among(files.clone());
    // A deleted project does not count as missing its hooks.
    let is_there = |file: &PathBuf| hung.contains(file) || file.parent().is_some_and(Path::exists);
    let files = files.into_iter().filter(is_there);
    files.map(|file| (file.clone(), check_hooks(&file, paths).err())).collect()
}

/// The command that Claude Code runs for a prompt, if it is hooked anywhere.
pub fn hook_command(paths: &Paths) -> Option<String> {
    let files =
        [paths.claude.join("settings.json")].into_iter().chain(hooked_files(paths).into_keys());
    let runs_hooks = |path: &PathBuf| {
        user_file::read(path)
            .ok()
            .flatten()
            .and_then(|text| Settings::parse(text).ok())
            .is_some_and(|settings| !settings.disables_hooks())
    };
    files.filter(runs_hooks).find_map(|file| Some(check_hooks(&file, paths).ok()?.text))
}

/// The command that is registered for a prompt, or what is wrong with the file.
pub fn check_hooks(path: &Path, paths: &Paths) -> Result<HookCommand, Unhooked> {
    let file = crate::text::tilde(path, &paths.home);
    let text = user_file::read(path).map_err(|error| Unhooked::Unreadable(format!("{error:#}")))?;
    let settings = match Settings::parse(text.unwrap_or_default()) {
        Ok(settings) => settings,
        Err(why) => return Err(Unhooked::Skipped { file, why }),
    };
    match (settings.hook_command(PERMISSION_REQUEST), settings.unhooked_events()) {
        (Some(command), events) if events.is_empty() => Ok(command),
        (_, events) if events.len() == EVENTS.len() => Err(Unhooked::NoHooks(file)),
        (_, events) => Err(Unhooked::Missing { file, events }),
    }
}
