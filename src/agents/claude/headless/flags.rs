//! The flags and settings that keep a run to what it may do.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::{Map, Value, json};

use crate::agents::claude::project;
use crate::model::{Env, Launch, Worktree};
use crate::sys::checkout::Checkout;
use crate::sys::disk;

/// The oldest CLI that was seen to have `--restricted`.
pub const NEEDS_VERSION: &str = "2.1.257";

/// The user's settings that a login may need. `--restricted` drops them, so they are passed on.
const LOGIN_SETTINGS: [&str; 7] = [
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "proxyAuthHelper",
    "forceLoginMethod",
    "model",
];
const PATH_TOOLS: [&str; 6] = ["Read", "Edit", "Write", "NotebookEdit", "Glob", "Grep"];
const READ_TOOLS: &str = "Read,Glob,Grep";
const WRITE_TOOLS: &str = "Read,Glob,Grep,Edit,Write,NotebookEdit,Bash";
/// A task ends with its last turn, so what these schedule would never happen.
const SCHEDULING_TOOLS: [&str; 2] = ["ScheduleWakeup", "CronCreate"];
/// Also keeps the jobs that other sessions have saved in the project from running in a task.
const NO_SCHEDULING: &str = "CLAUDE_CODE_DISABLE_CRON";
/// Keeps the CLI from running `git status`. In 2.1.296 that runs the filters that the repository's
/// config names, even with `--restricted`.
const NO_GIT_STATUS: &str = "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS";

#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    NoTools,
    ReadOnly,
    Write,
    Ask,
}

/// `login` is the Claude Code folder.
pub fn launch(
    profile: Profile,
    program: PathBuf,
    mut env: Env,
    cwd: &Path,
    login: &Path,
) -> anyhow::Result<Launch> {
    let user = read_settings(&login.join("settings.json"))?;
    let isolated =
        ["--strict-mcp-config", "--disable-slash-commands", "--permission-mode", "dontAsk"];
    let args = match profile {
        Profile::NoTools => [&isolated[..], &["--restricted", "--tools", ""]].concat(),
        Profile::ReadOnly => [&isolated[..], &["--restricted", "--tools", READ_TOOLS]].concat(),
        Profile::Write => {
            [&isolated[..], &["--tools", WRITE_TOOLS, "--allowedTools", WRITE_TOOLS]].concat()
        }
        Profile::Ask => {
            vec!["--permission-mode", "manual", "--permission-prompt-tool", "stdio"]
        }
    };
    // Only text goes in: a value of the wrong type silently voids all of these settings.
    let (mut settings, mut deny) = (Map::new(), Vec::new());
    match profile {
        Profile::NoTools | Profile::ReadOnly => {
            settings.extend(
                LOGIN_SETTINGS
                    .into_iter()
                    .filter_map(|key| Some((key.into(), user[key].as_str()?.into()))),
            );
            let variables =
                user["env"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
            env.extend(variables.map(|(name, value)| {
                (name.clone(), value.as_str().map_or_else(|| value.to_string(), Into::into))
            }));
            env.insert(NO_GIT_STATUS.into(), "1".into());
            deny.extend(rules(&user, "deny", login));
            // Nobody can be asked, so `ask` rules deny.
            deny.extend(rules(&user, "ask", login));
        }
        // Always set the helper, since the project's would run otherwise.
        Profile::Write => {
            _ = settings.insert(
                "apiKeyHelper".into(),
                user["apiKeyHelper"].as_str().unwrap_or_default().into(),
            )
        }
        Profile::Ask => {
            deny.extend(SCHEDULING_TOOLS.map(Into::into));
            env.insert(NO_SCHEDULING.into(), "1".into());
        }
    }
    if profile != Profile::NoTools {
        deny.extend(project_rules(cwd, "deny"));
    }
    settings.insert("permissions".into(), json!({"deny": deny}));
    if profile != Profile::Ask {
        settings.insert("disableAllHooks".into(), true.into());
    }
    let args = args.into_iter().map(Into::into).collect();
    Ok(Launch { program, args, env, cwd: cwd.into(), settings: settings.into() })
}

/// In a subfolder the CLI misses the root's rules. These only forbid or ask, so need no trust.
fn project_rules(cwd: &Path, list: &str) -> Vec<String> {
    let roots = project::roots(cwd);
    let top = roots.iter().rfind(|root| cwd.starts_with(root) && *root != cwd);
    // A linked worktree shares the local settings of its main checkout.
    let main =
        Checkout::of(cwd).and_then(|it| Some((project::local_settings(&it.main()?), it.top)));
    let own = top.map(PathBuf::as_path).into_iter().chain([cwd]).flat_map(|root| {
        ["settings.json", "settings.local.json"]
            .map(|name| (root.join(".claude").join(name), root.to_owned()))
    });
    let is_small =
        |file: &Path| file.metadata().is_ok_and(|meta| meta.is_file() && meta.len() < 1 << 20);
    let files = own.chain(main).filter(|(file, _)| is_small(file));
    files
        .flat_map(|(file, root)| rules(&read_settings(&file).unwrap_or_default(), list, &root))
        .collect()
}

/// Takes a launch that was made for the checkout. Each rule about a path there gets a twin for the
/// worktree, and the checkout itself is closed to edits, since a prompt may name its paths.
pub fn move_to_worktree(
    launch: &mut Launch,
    worktree: &Worktree,
    cwd: PathBuf,
    login: &Path,
) -> anyhow::Result<()> {
    let (user, checkout) =
        (read_settings(&login.join("settings.json"))?, pattern(&worktree.checkout));
    let under_home =
        launch.env.get("HOME").and_then(|home| worktree.checkout.strip_prefix(home).ok());
    let mut starts = vec![format!("(/{checkout}/")];
    starts.extend(under_home.map(|rest| format!("({}/", pattern(&Path::new("~").join(rest)))));
    let twin = |rule: &String| {
        let (tool, rest) = starts.iter().find_map(|start| rule.split_once(start))?;
        PATH_TOOLS.contains(&tool).then(|| format!("{tool}(/{}/{rest}", pattern(&worktree.path)))
    };
    // A relative rule follows the task into its worktree, and must still cover the checkout.
    let pinned = |rule: &String| {
        let (tool, path) = rule.split_once('(').filter(|(tool, _)| PATH_TOOLS.contains(tool))?;
        let path =
            Some(path.trim_start_matches("./")).filter(|it| !it.starts_with(['/', '~', '!']))?;
        Some(format!("{tool}(/{checkout}/**/{}", path.trim_start_matches("../")))
    };
    for list in ["deny", "ask"] {
        let passed = launch.settings["permissions"][list].as_array().into_iter().flatten();
        let mut all: Vec<String> =
            passed.filter_map(|rule| rule.as_str().map(Into::into)).collect();
        all.extend(project_rules(&launch.cwd, list));
        let users = rules(&user, list, login);
        let more = all.iter().chain(&users).filter_map(|rule| twin(rule).or_else(|| pinned(rule)));
        all.extend(more.collect::<Vec<_>>());
        all.extend(project_rules(&cwd, list));
        if list == "deny" && !worktree.path.starts_with(&worktree.checkout) {
            all.push(format!("Edit(/{checkout}/**)"));
        }
        all.sort();
        all.dedup();
        launch.settings["permissions"][list] = all.into();
    }
    launch.cwd = cwd;
    Ok(())
}

/// Runs no hook or MCP server, and saves no transcript.
pub fn leave_no_trace(launch: &mut Launch) {
    launch.settings["disableAllHooks"] = true.into();
    launch.args.extend(["--strict-mcp-config", "--no-session-persistence"].map(Into::into));
}

pub fn read_settings(path: &Path) -> anyhow::Result<Value> {
    let text = match disk::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let text = Some(text.trim_start_matches('\u{feff}').trim())
        .filter(|text| !text.is_empty())
        .unwrap_or("{}");
    serde_json::from_str(text).with_context(|| {
        format!("{} is not valid JSON, so its deny rules would not hold", path.display())
    })
}

/// A path as a rule writes it.
fn pattern(path: &Path) -> String {
    let escape = |c: char| if "[]*?()\\".contains(c) { format!("\\{c}") } else { c.into() };
    path.to_string_lossy().trim_end_matches('/').chars().map(escape).collect()
}

/// A `/path` rule is relative to `anchor`, and would silently miss in `--settings`.
fn rules(settings: &Value, list: &str, anchor: &Path) -> Vec<String> {
    let anchor = pattern(anchor);
    let rule = |rule: &str| match rule.split_once("(/") {
        Some((tool, path)) if PATH_TOOLS.contains(&tool) && !path.starts_with('/') => {
            format!("{tool}(/{anchor}/{path}")
        }
        _ => rule.into(),
    };
    settings["permissions"][list]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .map(rule)
        .collect()
}
