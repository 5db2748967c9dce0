//! Checks of Codex: the CLI, and whether its sessions can be answered.

use super::{CHANGED, Check};
use crate::agents::codex::{OLDEST, has_unknown_lock};
use crate::config::Paths;
use crate::sys::process::version_of;
use crate::sys::{disk, process};

/// The oldest version whose default model was seen to be in the table of prices.
const PRICED: &str = "0.177.3";

/// None on a machine that has no Codex.
pub fn checks(paths: &Paths) -> Vec<Check> {
    if !crate::setup::has_codex(paths) {
        return Vec::new();
    }
    let upgrade = "npm install --global @openai/codex";
    let cli = match process::on_path("codex").map(version_of) {
        None => Check::off("codex-cli", "not found on PATH"),
        Some(None) => Check::failing("codex-cli", "`codex --version` gives no version", upgrade),
        Some(Some(version)) if process::is_older(&version, OLDEST) => {
            let detail = format!("{version} is older than {OLDEST}, the oldest known to work");
            Check::failing("codex-cli", detail, upgrade)
        }
        Some(Some(version)) if process::is_older(&version, PRICED) => Check::ok(
            "codex-cli",
            format!("{version}; its default model may have no price, which costs and budgets need"),
        ),
        Some(Some(version)) => Check::ok("codex-cli", version),
    };
    let text = disk::read_to_string(paths.codex.join("config.toml")).unwrap_or_default();
    let config: serde_json::Value = toml::from_str(&text).unwrap_or_default();
    let unshared = (config["features"]["daemon_auto_start"] == false).then(|| {
        let detail =
            "its config turns the shared app server off, so its sessions can only be watched";
        Check::failing("codex-cli", detail, "codex features enable daemon_auto_start")
    });
    let locks = has_unknown_lock(&paths.codex).then(|| {
        let detail = "their format has changed, so sessions outside its app server are not listed";
        Check::failing("codex-locks", detail, CHANGED)
    });
    [cli].into_iter().chain(unshared).chain(locks).collect()
}
