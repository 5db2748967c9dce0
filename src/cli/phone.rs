//! `ccbridge phone`, `away` and `open`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;

use super::config::{change, past_guard, warned};
use super::output::{self, BOLD, DIM, paint};
use super::{Format, TargetArgs};
use crate::client::{self, Client};
use crate::config::{self, Config, Paths, Redact, Server};
use crate::model::{Health, HealthState};
use crate::protocol::{Away, Opened, TargetFields, command};
use crate::{setup, text};

pub const CHANNELS: [&str; 5] = ["ntfy", "telegram", "claude-app", "phone-cmd", "web-push"];

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// Accepted for scripts; it asks nothing
    #[arg(long, short, global = true, hide = true)]
    yes: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Answer with buttons in the ntfy app, which needs no Claude login
    Ntfy(Ntfy),
    /// Answer everything in a chat with your own Telegram bot. Its token comes from the terminal or TELEGRAM_BOT_TOKEN
    Telegram(super::telegram::Options),
    /// Answer in the Claude app, through a relay on your own Claude login
    Claude,
    /// Turn every channel off, and forget the topics, credentials and command
    Off,
}

#[derive(Args)]
struct Ntfy {
    /// Your own server [default: the one in the config, at first https://ntfy.sh]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// An access token. NTFY_TOKEN keeps it off the command line
    #[arg(long)]
    token: Option<String>,
    /// For Basic auth. NTFY_USER keeps it off the command line
    #[arg(long, value_name = "USER:PASSWORD", conflicts_with = "token")]
    user: Option<String>,
    /// Make new topics, which locks out whoever knew the old ones
    #[arg(long)]
    new_topic: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

pub fn run(paths: &Paths, Options { command, json, .. }: Options) -> anyhow::Result<ExitCode> {
    match command {
        Some(Command::Ntfy(options)) => return ntfy(paths, options, json),
        Some(Command::Telegram(options)) => return super::telegram::run(paths, options, json),
        Some(Command::Claude) => return claude(paths, json),
        Some(Command::Off) => {
            let loaded = config::load(&paths.config_file());
            let emit = loaded.context("the phone is still on")?.emit;
            let (command, push) = (emit.phone.command.0, emit.web.sends_push());
            let credentials = config::Phone::keys().into_iter().filter(|key| key.is_credential);
            let rest = [("claude.enabled".into(), "false"), ("command".into(), "[]")];
            let off = credentials.map(|key| (key.name, "")).chain(rest);
            let off = off.map(|(key, value)| (format!("emit.phone.{key}"), value));
            let off: Vec<_> = off.chain(push.then(|| ("emit.web.push".into(), "false"))).collect();
            change(paths, &off)?;
            setup::relay::end_all(paths);
            if json {
                output::json(&json!({"command": command}))?;
            } else {
                let was = (!command.is_empty())
                    .then(|| text::line(format!("emit.phone.command was: {}", json!(command))));
                output::print(
                    ["Nothing goes to a phone any more.".into()]
                        .into_iter()
                        .chain(was.map(Into::into)),
                )?;
            }
        }
        None => {
            let mut health = client::ask(paths, command::Status {})?.health;
            health.retain(|name, _| CHANNELS.contains(&&**name) || name == "lock");
            let hint = health.values().all(|health| health.state == HealthState::Off).then(|| {
                "\nSet one up with: ccbridge phone telegram, phone ntfy, phone claude, or web --phone".into()
            });
            if json {
                output::json(&health)?
            } else {
                output::print(super::status::parts(&health).into_iter().chain(hint))?
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn ntfy(paths: &Paths, options: Ntfy, json: bool) -> anyhow::Result<ExitCode> {
    let old = config::load(&paths.config_file())?.emit.phone.ntfy;
    let is_new = old.topic.0.is_empty() && old.server == config::Ntfy::default().server;
    let server = options
        .server
        .map(Server::try_from)
        .transpose()
        .map_err(anyhow::Error::msg)?
        .unwrap_or(old.server.clone());
    let (moved, fresh) =
        (server != old.server, || format!("ccb-{}", uuid::Uuid::new_v4().simple()));
    // NTFY_TOKEN and NTFY_USER are likely for a private server, so ntfy.sh never gets them.
    let private = server != config::Ntfy::default().server;
    let mut edits = vec![("server", server.0)];
    if moved || options.new_topic || old.topic.0.is_empty() {
        edits.extend([("topic", fresh()), ("reply_topic", fresh())]);
    }
    let variable = |name| std::env::var(name).ok().filter(|value| private && !value.is_empty());
    let (token, user) = match (options.token, options.user) {
        (None, None) => (variable("NTFY_TOKEN"), variable("NTFY_USER")),
        given => given,
    };
    // One server's credentials never go to another.
    if moved && !is_new || token.is_some() || user.is_some() {
        let user = user.unwrap_or(":".into());
        let (user, password) = user.split_once(':').context("write the user as USER:PASSWORD")?;
        edits.extend([
            ("token", token.unwrap_or_default()),
            ("user", user.into()),
            ("password", password.into()),
        ]);
        edits.extend(moved.then(|| ("reply_token", String::new())));
    }
    let save = |edits: &[(&str, String)]| {
        let quoted = |(key, value): &(&str, String)| {
            (format!("emit.phone.ntfy.{key}"), toml::Value::from(&**value).to_string())
        };
        change(paths, &edits.iter().map(quoted).collect::<Vec<_>>())
    };
    let config = save(&edits)?;
    let (ntfy, health) = (&config.emit.phone.ntfy, settled(paths, "ntfy"));
    let failing = health.as_ref().filter(|health| health.state == HealthState::Failing);
    if let Some(health) = failing.filter(|_| moved && !old.topic.0.is_empty()) {
        let old = json!(old);
        save(
            &edits
                .iter()
                .map(|&(key, _)| (key, old[key].as_str().unwrap_or_default().into()))
                .collect::<Vec<_>>(),
        )?;
        anyhow::bail!("{}; the server that you had stays", health.detail);
    }
    if json {
        output::json(&json!({"server": ntfy.server, "topic": ntfy.topic, "health": health}))?;
    } else {
        output::print(invitation(&config)?)?;
        let problem = health
            .as_ref()
            .map_or(Some("The daemon is not running; start it with: ccbridge setup"), |health| {
                (health.state != HealthState::Ok).then_some(&health.detail)
            });
        output::print(
            problem.map_or(vec!["\nThen try it with: ccbridge selftest".into()], |problem| {
                warned(&[problem.into()]).collect()
            }),
        )?;
    }
    Ok(ExitCode::from(u8::from(failing.is_some())))
}

/// A channel's health, once it has had a moment to connect.
pub fn settled(paths: &Paths, channel: &str) -> Option<Health> {
    let started = Instant::now();
    loop {
        std::thread::sleep(Duration::from_millis(100));
        let health = client::ask(paths, command::Status {}).ok()?.health.remove(channel)?;
        let patience = match health.state {
            HealthState::Ok => Duration::ZERO,
            // One failure may be transient, so this waits for the first retry too.
            HealthState::Failing => Duration::from_secs(1),
            HealthState::Off => Duration::from_secs(5),
        };
        if started.elapsed() >= patience {
            return Some(health);
        }
    }
}

fn invitation(config: &Config) -> anyhow::Result<Vec<String>> {
    let ntfy = &config.emit.phone.ntfy;
    let (scheme, host) = ntfy.server.0.split_once("://").unwrap_or_default();
    let link = format!(
        "ntfy://{host}/{}{}",
        ntfy.topic.0,
        if scheme == "http" { "?secure=false" } else { "" }
    );
    let mut lines = output::qr_code(&link)?;
    lines.extend([
        "Scan this on Android, or add a subscription in the ntfy app:".into(),
        format!("  server  {}\n  topic   {}\n", paint(BOLD, &ntfy.server.0), paint(BOLD, &ntfy.topic.0)),
        "The server's operator, and whoever knows the topic, can read your requests and answer them.".into(),
        "On an iPhone only the newest notification's buttons work. Tap an older one to answer it in the app.".into(),
    ]);
    let shared = (ntfy.reply_token.is_empty() && !(ntfy.token.is_empty() && ntfy.user.is_empty()))
        .then(|| "Each button carries your credentials, unless everyone may write to emit.phone.ntfy.reply_topic, or emit.phone.ntfy.reply_token is set".into());
    let plain = (scheme == "http")
        .then(|| "With http://, anyone on the network between here and the server can too".into());
    let locked = "On Android, Approve works on the lock screen with no unlock. Hide ntfy's notifications there, in the phone's settings";
    lines.extend(warned(
        &[locked.into()]
            .into_iter()
            .chain(plain)
            .chain(shared)
            .chain(config.warnings())
            .collect::<Vec<_>>(),
    ));
    Ok(lines)
}

fn claude(paths: &Paths, json: bool) -> anyhow::Result<ExitCode> {
    past_guard(paths)?;
    let config = config::load(&paths.config_file())?;
    let moved = std::env::var_os(client::CONFIG_DIR)
        .is_some_and(|dir| !dir.is_empty())
        .then(|| paths.claude.clone());
    let checks = setup::relay::prepare(
        paths,
        &config,
        moved.clone().or(config.emit.phone.claude.dir.as_ref().map(|dir| dir.resolve(paths))),
    )?;
    let (ready, mut lines) =
        (checks.iter().all(|check| check.fix.is_none()), super::doctor::lines(&checks));
    if ready {
        let dir =
            moved.map(|dir| toml::Value::from(dir.to_string_lossy().into_owned()).to_string());
        let edits: Vec<_> = [("emit.phone.claude.enabled", "true")]
            .into_iter()
            .chain(dir.as_deref().map(|dir| ("emit.phone.claude.dir", dir)))
            .collect();
        lines.extend(warned(&change(paths, &edits)?.warnings()));
        lines.push("\nRequests now go to the Claude app, by way of your own Claude account, whatever provider their\nsession uses. For a push on your phone, turn on \"Push when actions required\" in Claude Code's /config.\nTry it with: ccbridge selftest".into());
    }
    if json {
        output::json(&json!({"ok": ready, "checks": checks}))?
    } else {
        output::print(lines)?
    }
    Ok(ExitCode::from(u8::from(!ready)))
}

pub fn away(paths: &Paths, switch: Option<Switch>, format: Format) -> anyhow::Result<()> {
    let away: Away =
        client::ask(paths, command::Away { on: switch.map(|switch| switch == Switch::On) })?;
    let words = match away {
        _ if format.json => return output::json(&away),
        Away { away: true, .. } if !has_phone(paths)? => {
            "You are away, but no phone is set up: ccbridge phone --help"
        }
        Away { said: true, .. } => "You are away: requests go to the phone at once.",
        Away { locked: true, .. } => "The screen is locked, so requests go to the phone at once.",
        _ => "You are here.",
    };
    output::print([words.into()])
}

fn has_phone(paths: &Paths) -> anyhow::Result<bool> {
    // Web Push is on with the web app, but reaches no phone until one has subscribed.
    let health = client::ask(paths, command::Status {})?.health;
    Ok(health.get("web-push").is_some_and(|push| push.state != HealthState::Off)
        || config::load(&paths.config_file()).is_ok_and(|config| config.emit.phone.is_set_up()))
}

pub fn open(paths: &Paths, args: TargetArgs) -> anyhow::Result<()> {
    let command = command::Open { target: TargetFields::named_or_only(args.target) };
    let limit = Instant::now() + Duration::from_secs(35);
    let opened: Opened = Client::connect(paths)?.ask_patiently(command, || {
        (Instant::now() < limit)
            .then_some(())
            .context("the relay did not start; see: ccbridge phone claude")
    })?;
    if args.format.json {
        return output::json(&opened);
    }
    let look = format!(
        "To look at it here: tmux -S {} attach -r",
        text::line(opened.tmux_socket.to_string_lossy())
    );
    output::print([
        format!("It is open in the Claude app as \"{}\".", opened.title),
        paint(DIM, look),
    ])
}
