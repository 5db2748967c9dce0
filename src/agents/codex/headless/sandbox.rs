//! The settings that keep a task's thread to what its mode promises.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Each of these runs or reaches something that the sandbox does not cover.
const UNCONFINED_FEATURES: &str = "apps plugins hooks browser_use browser_use_external computer_use image_generation goals memories";

const KEY_VARIABLES: [&str; 3] = ["OPENAI_API_KEY", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN"];

/// Holds git's `-c` options. Git runs nothing if it cannot parse them, and takes "" as none.
const GIT_OPTIONS: &str = "GIT_CONFIG_PARAMETERS";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Profile {
    NoTools,
    ReadOnly,
    Write,
    /// The user's own settings apply.
    Ask,
}

/// Codex itself runs git for each turn, outside the sandbox, and git runs the filters that the
/// repository's config names. [`confine`] turns git on again for the task's commands.
pub fn keep_git_in_sandbox(server: &mut Command, profile: Option<Profile>) {
    if profile != Some(Profile::Ask) {
        server.env(GIT_OPTIONS, "git is turned off");
    }
}

/// The argument that says whether the project's own config and rules apply. Without it, Codex would
/// write the folder into the user's config as trusted.
pub fn trust_argument(profile: Profile, folder: &Path, top: &Path) -> String {
    let is_trusted = matches!(profile, Profile::Write | Profile::Ask);
    let level = if is_trusted { "trusted" } else { "untrusted" };
    let folders = folder.ancestors().filter(|it| !is_trusted || it.starts_with(top));
    let entry = |folder: &Path| {
        format!("{}={{trust_level=\"{level}\"}}", toml_edit::Key::new(folder.to_string_lossy()))
    };
    format!("--config=projects={{{}}}", folders.map(entry).collect::<Vec<_>>().join(","))
}

/// Codex's own programs, which it runs inside the sandbox. `pid` may be npm's script for them.
pub fn programs(pid: u32) -> Vec<PathBuf> {
    let children =
        fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    let pids = children.split_whitespace().map(String::from).chain([pid.to_string()]);
    let with_helpers = |program: PathBuf| {
        let helpers = program.ancestors().nth(2).map(|package| package.join("codex-path"));
        helpers.filter(|folder| folder.is_dir()).into_iter().chain([program])
    };
    pids.filter_map(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok())
        .flat_map(with_helpers)
        .collect()
}

/// Adds the profile to the fields of `thread/start`. `config` is the user's, as Codex has read it.
pub fn confine(
    thread: &mut Value,
    profile: Profile,
    config: &Value,
    login: &Path,
    programs: &[PathBuf],
) {
    let (folder, users) =
        (thread["cwd"].as_str().unwrap_or_default(), &config["sandbox_workspace_write"]);
    let mut files = match profile {
        Profile::Ask => return,
        Profile::NoTools => json!({":minimal": "read"}),
        Profile::ReadOnly => json!({":minimal": "read", folder: "read"}),
        Profile::Write => json!({":root": "read", folder: "write", ":tmpdir": "write"}),
    };
    if profile == Profile::Write && users["exclude_slash_tmp"] != true {
        files["/tmp"] = "write".into();
    }
    for program in programs {
        files[&*program.to_string_lossy()] = "read".into();
    }
    // A command that one of the user's rules allows leaves the sandbox, unless that denies a file.
    files[&*login.join("auth.json").to_string_lossy()] = "deny".into();
    let has_network = profile == Profile::Write && users["network_access"] == true;
    let tools = if profile == Profile::NoTools { "shell_tool view_image" } else { "" };
    let off = UNCONFINED_FEATURES.split_whitespace().chain(tools.split_whitespace());
    let servers = config["mcp_servers"].as_object().into_iter().flatten();
    let providers = config["model_providers"].as_object().into_iter().flatten();
    let keys = providers.filter_map(|(_, provider)| provider["env_key"].as_str());
    let git_options = config["shell_environment_policy"]["set"][GIT_OPTIONS].as_str();
    let emptied = keys.chain(KEY_VARIABLES).map(|name| (name, ""));
    let variables = emptied.chain([(GIT_OPTIONS, git_options.unwrap_or_default())]);
    // A project's config could add to a profile whose name it knows.
    let name = format!("ccbridge-{}", uuid::Uuid::new_v4().simple());
    thread["config"] = json!({
        "permissions": {&name: {"filesystem": files, "network": {"enabled": has_network}}},
        "features": off.map(|feature| (feature, false)).collect::<Value>(),
        "mcp_servers": servers.map(|(server, _)| (server, json!({"enabled": false}))).collect::<Value>(),
        "shell_environment_policy": {"set": variables.collect::<Value>()},
        "notify": [],
        "web_search": "disabled",
    });
    if profile != Profile::Write {
        thread["config"]["project_doc_max_bytes"] = 0.into();
    }
    (thread["permissions"], thread["approvalPolicy"]) = (name.into(), "never".into());
}
