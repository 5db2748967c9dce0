//! Takes back the newest rule that Always added.

use anyhow::Context;

use crate::agents::claude::project;
use crate::agents::claude::settings::Settings;
use crate::config::Paths;
use crate::model::{Code, Refusal, Undone};
use crate::store::allow_log::{Log, Target};
use crate::store::user_file;

pub fn undo_last_allow(paths: &Paths) -> Result<Undone, Refusal> {
    match undo(paths) {
        Ok(Some(undone)) => Ok(undone),
        Ok(None) => Err(Refusal::new(
            Code::NothingToUndo,
            "nothing to undo: no rule added with Always is left",
        )),
        Err(error) => Err(Refusal::failed(format!("{error:#}"))),
    }
}

fn undo(paths: &Paths) -> anyhow::Result<Option<Undone>> {
    let log_file = paths.allow_log();
    if !log_file.exists() {
        return Ok(None);
    }
    let mut log =
        Log::open(&log_file).with_context(|| format!("cannot open {}", log_file.display()))?;
    let Some(addition) = log.active_additions().pop() else { return Ok(None) };
    let path = match &addition.target {
        Target::ProjectLocal { root } => project::local_settings(root),
        Target::UserGlobal => paths.claude.join("settings.json"),
    };
    let rule = addition.pattern.clone();
    let (named, to_read) = (path.clone(), path.clone());
    let text = crate::sys::disk::wait(named, move || user_file::read(&to_read))??;
    let edited = Settings::parse(text.unwrap_or_default())
        .and_then(|mut settings| Ok((settings.remove_allow(&rule)?, settings)));
    let (removed, settings) =
        edited.with_context(|| format!("cannot remove {rule} from {}", path.display()))?;
    if removed {
        user_file::write(&path, &settings.to_string())?;
    }
    log.undo(addition).with_context(|| format!("cannot write {}", log_file.display()))?;
    Ok(Some(Undone { rule, file: path.display().to_string(), removed }))
}
