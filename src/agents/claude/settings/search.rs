//! Searches all the settings that a session follows, for the user's own hooks and `ask` rules.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::agents::claude::project;
use crate::sys::disk;
use crate::sys::hook_protocol::PERMISSION_REQUEST;

const MANAGED_SETTINGS: &str = "/etc/claude-code/managed-settings.json";
pub const PLUGIN_LIST: &str = "plugins/installed_plugins.json";

/// Searches the user's settings and plugins, and the machine's settings.
pub fn in_login(claude_dir: &Path, test: &dyn Fn(&Value) -> bool) -> bool {
    let settings = read(&claude_dir.join("settings.json"));
    let installed = read(&claude_dir.join(PLUGIN_LIST));
    let plugins = installed["plugins"].as_object().into_iter().flatten();
    let mut plugin_folders = plugins
        .filter(|(name, _)| settings["enabledPlugins"][name] != false)
        .flat_map(|(_, installs)| list(installs))
        .filter_map(|install| install["installPath"].as_str());
    test(&settings)
        || test(&read(MANAGED_SETTINGS.as_ref()))
        || plugin_folders.any(|folder| in_plugin(folder.as_ref(), test))
}

/// Whether this list of plugins says where each is installed.
pub fn is_plugin_list(file: &Path) -> bool {
    let has_folders = |installs: &Value| {
        installs.as_array().is_some_and(|all| all.iter().all(|it| it["installPath"].is_string()))
    };
    read(file)["plugins"].as_object().is_some_and(|plugins| plugins.values().all(has_folders))
}

/// Searches the project's settings, and those that the CLI's command line names.
pub fn in_project(project_dir: &Path, arguments: &[String], test: &dyn Fn(&Value) -> bool) -> bool {
    let option = |name: &'static str| {
        let apart = arguments.windows(2).filter(move |pair| pair[0] == name).map(|pair| &*pair[1]);
        apart.chain(
            arguments.iter().filter_map(move |word| word.strip_prefix(name)?.strip_prefix('=')),
        )
    };
    let files =
        |root: PathBuf| [root.join(".claude/settings.json"), project::local_settings(&root)];
    let given =
        |text: &str| serde_json::from_str(text).unwrap_or_else(|_| read(&project_dir.join(text)));
    project::roots(project_dir).into_iter().flat_map(files).any(|file| test(&read(&file)))
        || option("--settings").any(|text| test(&given(text)))
        || option("--plugin-dir").any(|folder| in_plugin(&project_dir.join(folder), test))
}

fn in_plugin(folder: &Path, test: &dyn Fn(&Value) -> bool) -> bool {
    ["hooks/hooks.json", ".claude-plugin/plugin.json"]
        .iter()
        .any(|file| test(&read(&folder.join(file))))
}

/// Null if the file is missing or invalid, as Claude Code then runs none of its hooks.
fn read(file: &Path) -> Value {
    let text = disk::read_to_string(file).unwrap_or_default();
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Whether any `ask` rule is about this tool. It is not matched against the call.
pub fn has_ask_rule(settings: &Value, tool: &str) -> bool {
    let rules = list(&settings["permissions"]["ask"]).iter().filter_map(Value::as_str);
    // An MCP server's name alone stands for all its tools.
    rules.filter_map(|rule| rule.split(['(', '*']).next()).any(|name| tool.starts_with(name))
}

/// Whether a PermissionRequest hook other than ours may decide a call of this tool.
pub fn has_other_hook(settings: &Value, tool: &str) -> bool {
    // Anything but a list of names is a pattern, which is taken to match.
    let may_match = |matcher: &str| {
        let is_names =
            !matcher.is_empty() && matcher.chars().all(|c| c.is_alphanumeric() || "_|".contains(c));
        !is_names || matcher.split('|').any(|name| name == tool)
    };
    let can_decide = |handler: &Value| {
        handler["async"] != true && !handler.to_string().contains("ccbridge-hook")
    };
    list(&settings["hooks"][PERMISSION_REQUEST])
        .iter()
        .filter(|group| group["matcher"].as_str().is_none_or(may_match))
        .any(|group| list(&group["hooks"]).iter().any(can_decide))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_hook_that_can_decide_this_call_counts() {
        for (group, counts) in [
            (json!({"hooks": [{"command": "mine"}]}), true),
            (json!({"matcher": "Edit|Bash", "hooks": [{"type": "http"}]}), true),
            (json!({"matcher": "B.*", "hooks": [{"command": "mine"}]}), true),
            (json!({"matcher": "Edit", "hooks": [{"command": "mine"}]}), false),
            (json!({"hooks": [{"command": "mine", "async": true}]}), false),
            (json!({"hooks": [{"command": "exec /bin/ccbridge-hook v2"}]}), false),
        ] {
            let settings = json!({"hooks": {"PermissionRequest": [group]}});
            assert_eq!(has_other_hook(&settings, "Bash"), counts, "{settings}");
            let arguments = ["claude".into(), format!("--settings={settings}")];
            assert_eq!(
                in_project("/none".as_ref(), &arguments, &|it| has_other_hook(it, "Bash")),
                counts
            );
        }
    }
}
