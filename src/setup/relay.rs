//! What relays to the Claude app need.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use super::doctor::Check;
use crate::claude::headless::stream::{self, Account, INITIALIZE, Line};
use crate::claude::headless::{Cli, Launch, Said, read_settings};
use crate::claude::hook::is_truthy;
use crate::claude::relay::{self, SWITCHES};
use crate::claude::state::{self, State};
use crate::config::{Config, Paths};
use crate::protocol::Payer;
use crate::{process, store};

const MANAGED: &str = "/etc/claude-code/managed-settings.json";

/// Checks each, and has the relays' folder trusted if all is there.
pub fn prepare(
    paths: &Paths,
    config: &Config,
    login: Option<PathBuf>,
) -> anyhow::Result<Vec<Check>> {
    let (places, folder) = (super::places(paths, config), paths.relay_folder());
    let (surroundings, env) = relay::surroundings(login, &places);
    let state_file = surroundings.state_file(&places);
    store::make_parent(&folder.join("any"))?;
    let mut checks = vec![match process::on_path("tmux") {
        Some(_) => Check::ok("tmux", "installed"),
        None => Check::failing("tmux", "not found", "install tmux"),
    }];
    let files = [surroundings.login(&places).join("settings.json"), MANAGED.into()];
    let switches = files.iter().flat_map(|file| switches_in(file)).chain(
        SWITCHES
            .iter()
            .filter(|name| env.get(**name).is_some_and(|value| is_truthy(value)))
            .map(|name| format!("{name} in the environment")),
    );
    checks.push(match &switches.collect::<Vec<_>>()[..] {
        [] => Check::ok("settings", "none turns Remote Control off"),
        found => Check::failing(
            "settings",
            format!("Remote Control is turned off by {}", found.join(" and ")),
            "remove that, or use: ccbridge phone ntfy",
        ),
    });
    let args = ["--setting-sources=", "--tools="].map(String::from).into();
    let launch = surroundings.program(&places).map(|program| Launch {
        program,
        args,
        env,
        cwd: folder.clone(),
        settings: json!({}),
    });
    checks.push(match launch.map(payer) {
        Err(why) => Check::failing("login", why, "install Claude Code"),
        Ok(Some(Payer::Subscription))
            if State::read(&state_file).is_some_and(|state| state.has_completed_onboarding) =>
        {
            Check::ok("login", "a Claude subscription")
        }
        Ok(Some(Payer::Subscription)) => Check::failing(
            "login",
            "Claude Code would stop at its first-run questions",
            "run `claude` once",
        ),
        Ok(_) => Check::failing(
            "login",
            "Claude Code has no subscription login, which Remote Control needs",
            "run `claude` with no provider's variables and /login, or use: ccbridge phone ntfy",
        ),
    });
    if checks.iter().all(|check| check.fix.is_none()) {
        state::trust(&state_file, &folder.canonicalize()?)?;
        checks.push(Check::ok("folder", "Claude Code trusts the relays' empty folder"));
    }
    Ok(checks)
}

fn switches_in(file: &Path) -> Vec<String> {
    let settings = read_settings(file).unwrap_or_default();
    let set = SWITCHES
        .into_iter()
        .filter(|name| is_truthy(settings["env"][name].to_string().trim_matches('"')));
    set.chain((settings["disableRemoteControl"] == true).then_some("disableRemoteControl"))
        .map(|name| format!("{name} in {}", file.display()))
        .collect()
}

/// It is left to end by itself, since it may be renewing its login.
fn payer(mut launch: Launch) -> Option<Payer> {
    launch.leave_no_trace();
    let ask = async {
        let (mut cli, mut payer) = (
            Cli::start(&launch, |command| _ = command.env(process::tree::MARK, "probe")).ok()?,
            None,
        );
        cli.send(&stream::request(INITIALIZE, json!({})));
        while let Some(said) = cli.next().await {
            if let Said::Line(Line::Reply(_, reply)) = said {
                (payer, cli.input) = (reply.ok().map(|reply| Account::read(&reply).payer), None);
            }
        }
        payer
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(60), ask).await }).ok()?
}

/// Ends the relays that no daemon will look after.
pub fn end_all(paths: &Paths) {
    let files =
        std::fs::read_dir(&paths.runtime).into_iter().flatten().flatten().map(|entry| entry.path());
    for socket in files.filter(|file| file.extension() == Some("tmux".as_ref())) {
        let _ =
            std::process::Command::new("tmux").arg("-S").arg(&socket).arg("kill-server").output();
        let _ = std::fs::remove_file(socket);
    }
}
