//! Which CLI runs, on which login and in what environment.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::model::{CONFIG_DIR, CallerEnv, Env, Payer, Variable};
use crate::sys::{disk, process};

/// The daemon's side of it.
#[derive(Clone, Default)]
pub struct Places {
    pub home: PathBuf,
    pub env: Env,
    /// The CLI that the config names, and the one that setup found.
    pub configured: Option<PathBuf>,
    pub recorded: Option<PathBuf>,
}

/// What may be stored of a caller. Of provider and proxy variables, that is only their names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Surroundings {
    plain: Env,
    executable: Option<PathBuf>,
    /// Those that only the caller had, and those that are the daemon's too.
    own: Vec<String>,
    shared: Vec<String>,
    /// A hash of what says where requests go.
    pub route: u64,
    /// A session or a task asked, so its PATH does not choose the CLI.
    pub from_agent: bool,
}

fn route_hash(variables: &[(&String, &String)]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(serde_json::json!(variables).to_string().as_bytes())
}

/// A Claude Code folder by its real path, if it exists. It fails only if the folder hangs.
pub fn resolve_login(folder: &Path) -> io::Result<PathBuf> {
    let named = folder.to_owned();
    disk::wait(folder, move || named.canonicalize().unwrap_or(named))
}

fn of_kind(env: &Env, kind: Variable) -> Env {
    let wanted = |(name, _): &(&String, &String)| Variable::called(name) == Some(kind);
    env.iter().filter(wanted).map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn search_path(env: &Env) -> impl Iterator<Item = PathBuf> {
    let folders = env.get("PATH").into_iter().flat_map(std::env::split_paths);
    folders.filter(|folder| folder.is_absolute())
}

impl Surroundings {
    /// With the secrets.
    pub fn of(caller: &CallerEnv, places: &Places) -> (Self, Env) {
        let mut plain = of_kind(&places.env, Variable::Plain);
        let theirs = of_kind(&caller.env, Variable::Plain);
        // The daemon's `LC_ALL` would beat the caller's `LANG`.
        plain.retain(|name, _| {
            !(theirs.contains_key("LANG") && (name.starts_with("LC_") || name == "LANGUAGE"))
        });
        plain.extend(theirs);
        plain.retain(|_, value| !value.is_empty());
        let mut surroundings =
            Self { plain, executable: caller.executable.clone(), ..Self::default() };
        let secrets = surroundings.take_secrets(caller, places);
        (surroundings, secrets)
    }

    /// A provider's variables come whole from the caller, or from the daemon if the caller names
    /// none: a mix could send one's key to the other's gateway. So do a proxy's.
    pub fn take_secrets(&mut self, caller: &CallerEnv, places: &Places) -> Env {
        let side = |kind| {
            let chooses = |env: &&Env| {
                of_kind(env, kind).keys().any(|name| !name.eq_ignore_ascii_case("NO_PROXY"))
            };
            [&caller.env, &places.env].into_iter().find(chooses)
        };
        let provider = side(Variable::Provider).or(side(Variable::Cloud));
        let sides = [
            (Variable::Provider, provider),
            (Variable::Cloud, provider),
            (Variable::Proxy, side(Variable::Proxy)),
        ];
        let secrets: Env = sides
            .into_iter()
            .flat_map(|(kind, side)| of_kind(side.unwrap_or(&caller.env), kind))
            .collect();
        let names =
            secrets.iter().filter(|(_, value)| !value.is_empty()).map(|(name, _)| name.clone());
        (self.shared, self.own) = names.partition(|name| places.env.get(name) == secrets.get(name));
        let route: Vec<_> = secrets
            .iter()
            .filter(|(name, value)| {
                !value.is_empty()
                    && (name.starts_with("CLAUDE_CODE_USE_") || name.ends_with("_BASE_URL"))
            })
            .collect();
        self.route = route_hash(&route);
        secrets
    }

    /// The names of the secrets that it cannot go on without.
    pub fn needed(&self, payer: Option<Payer>) -> Vec<String> {
        let direct = matches!(payer, Some(Payer::Subscription | Payer::ApiKey));
        let matters = |name: &&String| {
            !(name.eq_ignore_ascii_case("NO_PROXY")
                || direct && Variable::called(name) == Some(Variable::Cloud))
        };
        self.own.iter().chain(&self.shared).filter(matters).cloned().collect()
    }

    /// What a new daemon still has of them, and the names of the rest that are needed.
    pub fn recover_secrets(&self, places: &Places, payer: Option<Payer>) -> (Env, Vec<String>) {
        let kept: Env = self
            .shared
            .iter()
            .filter_map(|name| Some((name.clone(), places.env.get(name)?.clone())))
            .collect();
        let lost = self.needed(payer).into_iter().filter(|name| !kept.contains_key(name)).collect();
        (kept, lost)
    }

    pub fn is_shared(&self, name: &str) -> bool {
        self.shared.iter().any(|shared| shared == name)
    }

    /// Whether its requests go straight to Anthropic, or where those of `other` go.
    pub fn is_routed_like(&self, other: &Self) -> bool {
        self.route == other.route || self.route == route_hash(&[])
    }

    /// The Claude Code folder, as it was named.
    pub fn login_folder(&self, places: &Places) -> PathBuf {
        self.plain.get(CONFIG_DIR).map_or_else(|| places.home.join(".claude"), PathBuf::from)
    }

    pub fn state_file(&self, places: &Places) -> PathBuf {
        self.plain.get(CONFIG_DIR).map_or(&*places.home, Path::new).join(".claude.json")
    }

    pub fn program(&self, places: &Places) -> Result<PathBuf, String> {
        self.find_program(places).map_err(|error| error.to_string())
    }

    /// Symlinks stay unresolved, since an upgrade moves what they lead to.
    pub fn find_program(&self, places: &Places) -> io::Result<PathBuf> {
        let named = self.executable.as_ref().or(places.configured.as_ref());
        let search = search_path(if self.from_agent { &places.env } else { &self.plain });
        let candidates: Vec<_> = match named {
            Some(named) if named.is_absolute() => vec![named.clone()],
            Some(named) => search.map(|folder| folder.join(named)).collect(),
            None => {
                let on_path = search.map(|folder| folder.join("claude"));
                places.recorded.clone().into_iter().chain(on_path).collect()
            }
        };
        for candidate in candidates {
            let file = candidate.clone();
            if disk::wait(&candidate, move || process::is_program(&file))? {
                return Ok(candidate);
            }
        }
        let why = match named {
            Some(named) => format!("{} is not a program", named.display()),
            None => "Claude Code was not found; install it and run `ccbridge setup`, or set tasks.executable".into(),
        };
        Err(io::Error::new(ErrorKind::NotFound, why))
    }

    /// Tries the paths on which the CLI would hang as it starts. `TimedOut` means that one does.
    pub fn check_paths(&self, places: &Places) -> io::Result<()> {
        let (login, state) = (self.login_folder(places), self.state_file(places));
        let paths = [login.join("settings.json"), login, state.clone()];
        if let Some(hung) = disk::hung_among(search_path(&self.plain).chain(paths)).first() {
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

    /// The daemon's environment, less what is about its unit, terminal or a session that started it.
    pub fn environment(&self, secrets: &Env, places: &Places) -> Env {
        const DROPPED: [&str; 12] = [
            "CLAUDE",
            "CCBRIDGE_",
            "NOTIFY_SOCKET",
            "LISTEN_",
            "WATCHDOG_",
            "INVOCATION_ID",
            "JOURNAL_STREAM",
            "MANAGERPID",
            "SYSTEMD_EXEC_PID",
            "MEMORY_PRESSURE_",
            "RUST_LOG",
            "TMUX",
        ];
        let mut env = places.env.clone();
        env.retain(|name, _| {
            Variable::called(name).is_none() && !DROPPED.iter().any(|start| name.starts_with(start))
        });
        env.extend(self.plain.clone().into_iter().chain(secrets.clone()));
        env
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn env(text: &str) -> Env {
        text.split_whitespace()
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    #[test]
    fn secrets_come_whole_from_one_side_and_only_their_names_are_stored() {
        let daemon = "HOME=/h PATH=/usr/bin LC_ALL=C NOTIFY_SOCKET=s CLAUDE_PID=1 ANTHROPIC_BASE_URL=gateway https_proxy=p";
        let places = Places { env: env(daemon), ..Places::default() };
        let caller = CallerEnv {
            env: env("PATH=/mine LANG=de ANTHROPIC_API_KEY=hush LD_PRELOAD=x CLAUDE_CONFIG_DIR="),
            executable: None,
        };
        let (stored, secrets) = Surroundings::of(&caller, &places);
        assert_eq!(
            stored.environment(&secrets, &places),
            env("HOME=/h PATH=/mine LANG=de ANTHROPIC_API_KEY=hush https_proxy=p")
        );
        assert!(!serde_json::to_string(&stored).unwrap().contains("hush"));
        assert_eq!(
            stored.recover_secrets(&places, None),
            (env("https_proxy=p"), vec!["ANTHROPIC_API_KEY".into()])
        );
    }

    #[test]
    fn variables_for_other_tools_choose_no_provider_and_are_not_missed() {
        let caller =
            CallerEnv { env: env("AWS_PAGER= AWS_PROFILE=mine no_proxy=x"), executable: None };
        let daemon = env("CLAUDE_CODE_USE_BEDROCK=1 AWS_PROFILE=work HTTPS_PROXY=p");
        assert_eq!(
            Surroundings::of(&caller, &Places { env: daemon.clone(), ..Places::default() }).1,
            daemon
        );
        let (stored, secrets) = Surroundings::of(&caller, &Places::default());
        assert_eq!(secrets, caller.env);
        assert_eq!(
            [Payer::Subscription, Payer::Bedrock].map(|payer| stored.needed(Some(payer)).concat()),
            ["", "AWS_PROFILE"]
        );
    }
}
