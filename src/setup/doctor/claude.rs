//! Checks of Claude Code: the CLI, its settings, and the files that Anthropic does not document.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::system::VERSION;
use super::{CHANGED, Check, READABLE, SETUP};
use crate::agents::claude::claude_json::{self, State};
use crate::agents::claude::registry::{self, Entry};
use crate::agents::claude::settings::{Settings, search};
use crate::agents::claude::{headless, hook, message_socket, transcript};
use crate::config::Paths;
use crate::setup::hooks::check_hooks;
use crate::setup::receipt::Receipt;
use crate::setup::{Unhooked, claude_dirs, hooked_files};
use crate::store::user_file;
use crate::sys::process::version_of;
use crate::sys::{disk, process};
use crate::text::{self, count};

/// The oldest CLI whose prompts were seen to take a hook's answer.
pub const OLDEST: &str = "2.1.233";
/// Each feature, after the oldest version that it was seen to work with.
const FEATURES: [(&str, &str); 8] = [
    (headless::flags::NEEDS_VERSION, "tasks and `ccbridge usage`"),
    (message_socket::NEEDS_VERSION, "`ccbridge send` and the Claude app"),
    ("2.1.296", "prompts of `claude -p`"),
    ("2.1.296", "removing a rule from an open session"),
    ("2.1.358", "calls that auto mode blocked"),
    ("2.1.358", "a model's own limit with `--model best`"),
    ("2.1.358", "a terminal's answers in the history"),
    ("2.1.358", "counting every billed call"),
];
const MANAGED: &str = "/etc/claude-code";

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// `folder` under each Claude Code folder, except those that hang, which the hooks check reports.
fn responsive(paths: &Paths, folder: impl Fn(&Path) -> PathBuf) -> impl Iterator<Item = PathBuf> {
    let folders: Vec<_> = claude_dirs(paths).iter().map(|dir| folder(dir)).collect();
    let hung = disk::hung_among(folders.clone());
    folders.into_iter().filter(move |folder| !hung.contains(folder))
}

pub fn cli() -> Check {
    let Some(program) = process::on_path("claude") else {
        return Check::failing(
            "claude",
            "not found on PATH",
            "install Claude Code; the hooks are ready for it",
        );
    };
    match version_of(&program) {
        None => Check::failing(
            "claude",
            "`claude --version` gives no version",
            "install Claude Code again",
        ),
        Some(version) if process::is_older(&version, OLDEST) => Check::failing(
            "claude",
            format!("{version} is older than {OLDEST}, the oldest known to work"),
            "claude update",
        ),
        Some(version) => {
            let lacking = FEATURES.iter().filter(|(needs, _)| process::is_older(&version, needs));
            let lacking = Vec::from_iter(lacking.map(|(needs, what)| format!("{what} ({needs})")));
            match lacking.is_empty() {
                true => Check::ok("claude", version),
                false => Check::ok(
                    "claude",
                    format!("{version}; a newer one may be needed for {}", lacking.join(", ")),
                ),
            }
        }
    }
}

pub fn hooks(paths: &Paths) -> Vec<Check> {
    let (mut users, projects): (Vec<_>, Vec<_>) =
        hooked_files(paths).into_keys().partition(|file| file.ends_with("settings.json"));
    // A user may choose to hook only projects, which is not a fault.
    if !users.is_empty() || projects.is_empty() {
        users.extend(claude_dirs(paths).iter().map(|dir| dir.join("settings.json")));
        users.sort();
        users.dedup();
    }
    disk::hung_among(users.clone());
    let named = users.iter().map(|file| (file, text::tilde(file, &paths.home), SETUP.to_owned()));
    let unnamed = projects.iter().map(|file| {
        (
            file,
            "a project's settings".into(),
            format!("{SETUP} --project DIR; `ccbridge status` names it"),
        )
    });
    let mut checks: Vec<_> =
        named.chain(unnamed).map(|(file, name, fix)| hooked(file, &name, fix, paths)).collect();
    if let Err(error) = Receipt::load(paths) {
        checks.push(Check::failing("hooks", format!("{error:#}"), format!("then run: {SETUP}")));
    }

    let managed = [Path::new(MANAGED).join("managed-settings.json")]
        .into_iter()
        .chain(entries(Path::new(MANAGED).join("managed-settings.d")));
    let here = std::env::current_dir().unwrap_or_default();
    let project = here
        .ancestors()
        .take_while(|dir| *dir != paths.home)
        .find(|dir| dir.join(".claude").is_dir());
    let local = project.into_iter().flat_map(|dir| {
        ["settings.json", "settings.local.json"]
            .map(|name| (dir.join(".claude").join(name), format!("this project's .claude/{name}")))
    });
    let sources = users
        .into_iter()
        .chain(managed)
        .map(|file| (file.clone(), text::tilde(file, &paths.home)))
        .chain(local);
    for (path, name) in sources {
        let Some(settings) =
            user_file::read(&path).ok().flatten().and_then(|text| Settings::parse(text).ok())
        else {
            continue;
        };
        if settings.disables_hooks() {
            checks.push(Check::failing(
                "hooks",
                format!("{name} turns every hook off"),
                "remove disableAllHooks from it",
            ));
        } else if settings.allows_only_managed_hooks() && path.starts_with(MANAGED) {
            checks.push(Check::failing(
                "hooks",
                format!("{name} has allowManagedHooksOnly"),
                "ask your administrator to add ccbridge's hooks there",
            ));
        }
    }
    let set = hook::DISABLING
        .into_iter()
        .filter(|name| std::env::var(name).is_ok_and(|value| hook::is_truthy(&value)));
    checks.extend(set.map(|name| {
        Check::failing("hooks", format!("{name} turns every hook off"), format!("unset {name}"))
    }));
    checks
}

fn hooked(file: &Path, name: &str, fix: String, paths: &Paths) -> Check {
    let anonymous = |problem: Unhooked| {
        let problem = problem.to_string().replace(&*file.to_string_lossy(), name);
        problem.replace(&text::tilde(file, &paths.home), name)
    };
    match check_hooks(file, paths).map(|command| version_of(command.file()?)) {
        Err(problem @ Unhooked::Skipped { .. }) => {
            Check::failing("hooks", anonymous(problem), format!("mend the file, then run: {fix}"))
        }
        Err(problem @ Unhooked::Unreadable(_)) => {
            Check::failing("hooks", anonymous(problem), READABLE)
        }
        Err(problem) => Check::failing("hooks", anonymous(problem), fix),
        Ok(None) => {
            Check::failing("hooks", format!("{name} runs a ccbridge-hook that is gone"), fix)
        }
        Ok(Some(version)) if version != VERSION => {
            Check::failing("hooks", format!("{name} runs ccbridge-hook {version}"), fix)
        }
        Ok(Some(_)) => Check::ok("hooks", format!("in {name}")),
    }
}

pub fn registry(paths: &Paths) -> Check {
    let files = responsive(paths, registry::folder).flat_map(entries);
    let live = files.filter(|file| {
        registry::pid_of(file).is_some_and(|pid| {
            process::is_running(pid, None) && process::tree::mark_of(pid).is_none()
        })
    });
    let read: Vec<_> =
        live.filter_map(|file| Some(Entry::parse(&disk::read(file).ok()?))).collect();
    let problem = read.iter().find_map(|entry| match entry {
        Ok(entry) if entry.status.is_some() && entry.activity().is_none() => {
            Some("a session has an unknown status".into())
        }
        Err(error) if error.is_data() => Some(error.to_string()),
        _ => None,
    });
    match (problem, read.len()) {
        (Some(problem), _) => {
            Check::failing("registry", format!("its format has changed: {problem}"), CHANGED)
        }
        (None, 0) => Check::off("registry", "no session is running to check it with"),
        (None, sessions) => {
            Check::ok("registry", format!("understood for {}", count(sessions, "session")))
        }
    }
}

/// Says nothing while the file is missing or understood.
pub fn state_file(paths: &Paths) -> Option<Check> {
    let (problem, fix) = match State::parse(&disk::read(claude_json::own_file(paths)).ok()?) {
        Ok(state) if state.changed.is_empty() => return None,
        Ok(state) => {
            (format!("the format of {} has changed", state.changed.join(" and ")), CHANGED)
        }
        Err(error) => (
            format!("it is damaged at line {}, so its trusted folders are not known", error.line()),
            "mend the file, or restore a backup of it",
        ),
    };
    Some(Check::failing("claude.json", problem, fix))
}

/// Says nothing while each list of plugins is missing or understood.
pub fn plugins(paths: &Paths) -> Option<Check> {
    let mut lists = responsive(paths, |dir| dir.join(search::PLUGIN_LIST));
    let detail = "the format of their list has changed, so a call that a plugin's hook decides may raise a notification";
    let has_changed = lists.any(|file| file.exists() && !search::is_plugin_list(&file));
    has_changed.then(|| Check::failing("plugins", detail, CHANGED))
}

pub fn transcripts(paths: &Paths) -> Vec<Check> {
    let files = responsive(paths, |dir| dir.join("projects")).flat_map(entries).flat_map(entries);
    let mut files: Vec<_> =
        files.filter(|file| file.extension() == Some("jsonl".as_ref())).collect();
    files.sort_by_cached_key(|file| {
        std::cmp::Reverse(file.metadata().and_then(|meta| meta.modified()).ok())
    });
    files.truncate(3);
    [transcript_lines(&files, paths)].into_iter().chain(sub_agent_names(&files)).collect()
}

/// Says nothing if these sessions describe no sub-agent, or the type of one can be read.
fn sub_agent_names(transcripts: &[PathBuf]) -> Option<Check> {
    let files = transcripts.iter().flat_map(|file| entries(transcript::agents_folder(file)));
    let is_described = |file: &PathBuf| {
        transcript::agent_of(file).is_some() && transcript::agent_meta_file(file).exists()
    };
    let agents = Vec::from_iter(files.filter(is_described));
    let has_type = |file: &PathBuf| transcript::agent_meta(file).agent_type.is_some();
    let detail = "the format of their descriptions has changed, so they may be shown with no name";
    (!agents.is_empty() && !agents.iter().any(has_type))
        .then(|| Check::failing("sub-agents", detail, CHANGED))
}

fn transcript_lines(files: &[PathBuf], paths: &Paths) -> Check {
    const SAMPLE: usize = 500;
    let lines = files
        .iter()
        .filter_map(|file| disk::open(file).ok())
        .flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok).take(SAMPLE));
    let items: Vec<_> = lines
        .map(|line| transcript::parse(&line, &paths.home).ok().map(|line| line.items.len()))
        .collect();
    let (unread, understood) = (
        items.iter().filter(|items| items.is_none()).count(),
        items.iter().flatten().sum::<usize>(),
    );
    match items.len() {
        0 => Check::off("transcripts", "there are none to check yet"),
        // A session that was only opened has a few lines and no message.
        lines if unread * 2 > lines || understood == 0 && lines > 50 => Check::failing(
            "transcripts",
            format!("their format has changed: {lines} recent lines tell too little"),
            CHANGED,
        ),
        lines => Check::ok(
            "transcripts",
            format!("{} of {} understood", lines - unread, count(lines, "recent line")),
        ),
    }
}
