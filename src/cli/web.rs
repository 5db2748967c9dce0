//! `ccbridge web`.

use std::process::{Command as Program, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

use super::config::{change, past_guard, warned};
use super::output::{self, BOLD, DIM, paint};
use crate::config::{self, Paths, PublicUrl};
use crate::model::{HealthState, PairingCode};
use crate::protocol::command;
use crate::sys::process;
use crate::{client, demo, text};

/// An opener that has not failed by now is taken to be the browser itself.
const OPENER_FAILS_WITHIN: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the link, which is good once, and open no browser
    #[arg(long)]
    print: bool,
    /// Show a QR code and a code to type, for emit.web.public_url
    #[arg(long, conflicts_with = "demo")]
    phone: bool,
    /// With --phone, set emit.web.public_url first
    #[arg(long, requires = "phone")]
    url: Option<String>,
    /// Try it with simulated sessions, on a daemon of its own that touches nothing of yours
    #[arg(long)]
    demo: bool,
    /// Print JSON. No browser is opened
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// List the paired browsers
    Devices,
    /// Lock a browser out at once
    Revoke {
        /// Its id or name, or the start of either
        device: String,
    },
    /// Stop serving the app. The browsers stay paired
    Off,
}

pub fn run(paths: &Paths, options: Options) -> anyhow::Result<()> {
    let say = |data, words: String| {
        if options.json { output::json(&data) } else { output::print([words]) }
    };
    match &options.command {
        Some(Command::Devices) => devices(paths, options.json),
        Some(Command::Revoke { device }) => {
            let device = client::ask(paths, command::WebRevoke { device: device.clone() })?;
            say(json!(device), format!("Revoked {} ({}).", text::line(&device.name), device.id))
        }
        Some(Command::Off) => {
            change(paths, &[("emit.web.enabled", "false")])?;
            say(json!({"enabled": false}), "The web app is off. Its browsers stay paired.".into())
        }
        None if options.demo => demo::run(|paths| {
            open(paths, &options)?;
            output::complain(
                "ccbridge",
                ["this is a demo with simulated sessions; Ctrl-C ends it"],
            );
            Ok(())
        }),
        None if options.phone => phone(paths, &options),
        None => turn_on(paths, Vec::new()).and_then(|()| open(paths, &options)),
    }
}

/// Returns once the daemon serves the app, with these further edits to its config.
fn turn_on(paths: &Paths, mut edits: Vec<(&str, String)>) -> anyhow::Result<()> {
    past_guard(paths)?;
    let running = client::ask(paths, command::Config {})?.config;
    ensure!(
        running["emit"]["web"].is_object(),
        "the daemon is too old for the web app; run: ccbridge setup"
    );
    edits.extend(
        (running["emit"]["web"]["enabled"] != true).then(|| ("emit.web.enabled", "true".into())),
    );
    if !edits.is_empty() {
        change(paths, &edits)?;
    }
    let health = super::phone::settled(paths, "web").context("the daemon has stopped")?;
    ensure!(health.state == HealthState::Ok, "{}", health.detail);
    Ok(())
}

fn open(paths: &Paths, options: &Options) -> anyhow::Result<()> {
    if !options.print && !options.json {
        // Every user can read the opener's arguments, so its code is good for this user alone.
        let url = client::ask(paths, command::WebPair { same_user: true })?.url;
        match open_browser(&url) {
            Ok(()) => {
                let address = url.split('#').next().unwrap_or_default();
                return output::print([format!("Opened {address} in your browser.")]);
            }
            Err(error) => {
                output::complain("ccbridge", [format!("{error:#}; open this link yourself")])
            }
        }
    }
    let code = client::ask(paths, command::WebPair { same_user: false })?;
    if options.json { output::json(&code) } else { output::print([code.url]) }
}

fn open_browser(url: &str) -> anyhow::Result<()> {
    use std::os::unix::process::CommandExt;
    let has = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    ensure!(["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].iter().any(has), "there is no desktop here");
    let mut opener = Program::new("xdg-open");
    // In a group of its own, the browser outlives a Ctrl-C in this terminal.
    opener
        .arg(url)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut child = opener.spawn().context("cannot run xdg-open")?;
    if process::exits_within(child.id(), OPENER_FAILS_WITHIN) {
        ensure!(child.wait()?.success(), "xdg-open could not open a browser");
    }
    Ok(())
}

fn phone(paths: &Paths, options: &Options) -> anyhow::Result<()> {
    past_guard(paths)?;
    let web = config::load(&paths.config_file())?.emit.web;
    let typed =
        options.url.clone().map(PublicUrl::try_from).transpose().map_err(anyhow::Error::msg)?;
    let target = web.address().map_or(web.addr.clone(), |address| address.to_string());
    let Some(url) = typed.unwrap_or(web.public_url).0 else {
        bail!(
            "a phone needs an https address for the app, and none is set. With Tailscale, run:\n  \
             tailscale serve --bg http://{target}\nThen give the address that it prints, or your own proxy's:\n  \
             ccbridge web --phone --url https://…"
        );
    };
    let public_url = toml::Value::from(url.as_str()).to_string();
    turn_on(paths, vec![("emit.web.public_url", public_url)])?;
    let code = client::ask(paths, command::WebPair { same_user: false })?;
    let serve = serve_command(&url, &target);
    if options.json {
        let mut data = json!(code);
        data["serve_command"] = serve.into();
        return output::json(&data);
    }
    let PairingCode { code, public_url, .. } = code;
    let link = public_url.context("the daemon has no public URL yet; try again")?;
    if options.print {
        return output::print([link]);
    }
    let mut lines = output::qr_code(&link)?;
    lines.extend([
        format!("Scan this, or open {} and type:\n\n  {}\n", paint(BOLD, &url), paint(BOLD, code)),
        "The code is good once, for ten minutes. On an iPhone, first add the page to the home screen,\nand type the code there.\n".into(),
        paint(DIM, format!("With Tailscale, this provides the address:\n  {serve}")),
    ]);
    let plain = "With http://, anyone on the network between can take over the pairing, and there are no notifications";
    let no_push = "Notifications are off. To allow them: ccbridge config set emit.web.push true";
    let warnings = [(url.scheme() == "http").then_some(plain), (!web.push).then_some(no_push)];
    lines.extend(warned(&Vec::from_iter(warnings.into_iter().flatten().map(String::from))));
    output::print(lines)
}

fn serve_command(url: &url::Url, target: &str) -> String {
    let port = url.port_or_known_default().filter(|&port| (url.scheme(), port) != ("https", 443));
    let port = port.map(|port| format!(" --{}={port}", url.scheme())).unwrap_or_default();
    let path = Some(url.path().trim_end_matches('/')).filter(|path| !path.is_empty());
    let path = path.and_then(|path| Some(format!(" --set-path {}", shlex::try_quote(path).ok()?)));
    format!("tailscale serve --bg{port}{} http://{target}", path.unwrap_or_default())
}

fn devices(paths: &Paths, json: bool) -> anyhow::Result<()> {
    let list = client::ask(paths, command::WebDevices {})?;
    if json {
        return output::json(&list);
    } else if list.devices.is_empty() {
        return output::print(["No browser is paired. Pair one with: ccbridge web".into()]);
    }
    let rows = list.devices.iter().map(|device| {
        let [paired, seen] =
            [device.paired_at, device.seen_at].map(|at| text::clock(at, "%Y-%m-%d %H:%M"));
        let push = if device.push { "on" } else { "off" };
        vec![device.id.clone(), text::line(&device.name).into(), paired, seen, push.into()]
    });
    output::print(output::table(&["ID", "NAME", "PAIRED", "LAST OPENED", "PUSH"], rows))
}
