//! `ccbridge device`.

use clap::Subcommand;

use super::Format;
use super::output::{self, BAD, DIM, GOOD, WARN, paint};
use crate::config::Paths;
use crate::model::{Device, Devices, LinkState, wire_name};
use crate::protocol::{Status, command};
use crate::{client, text};

#[derive(Subcommand)]
pub enum Command {
    /// List the paired devices, with their link, encryption and battery
    List(Format),
    /// Set the name that a device shows
    #[command(allow_missing_positional = true)]
    Name {
        /// Its address or its name in the list, or the start of either [default: the only device]
        device: Option<String>,
        /// At most 23 bytes
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Make a device erase its pairings
    Unpair {
        /// Its address or its name in the list, or the start of either [default: the only device]
        device: Option<String>,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub fn run(paths: &Paths, command: Command) -> anyhow::Result<()> {
    let report = |device: &Device, format: Format, outcome: &str| match format.json {
        true => output::json(device),
        false => output::print([text::line(format!("{} {outcome}", device.title())).into()]),
    };
    match command {
        Command::List(format) => list(paths, format),
        Command::Name { device, name, format } => {
            let device = client::ask(paths, command::DeviceName { device, name: name.clone() })?;
            report(&device, format, &format!("now calls itself {name}."))
        }
        Command::Unpair { device, yes, format } => {
            output::confirm("The device will have to be paired again. Go on?", yes)?;
            let device = client::ask(paths, command::DeviceUnpair { device })?;
            let next = format!("Now run: bluetoothctl remove {}", device.address);
            report(&device, format, &format!("erased its pairings. {next}"))
        }
    }
}

fn list(paths: &Paths, format: Format) -> anyhow::Result<()> {
    let list: Devices = client::ask(paths, command::Devices {})?;
    if format.json {
        return output::json(&list);
    }
    if list.devices.is_empty() {
        let status: Status = client::ask(paths, command::Status {})?;
        let why = status.health.get("ble").map_or("starting", |health| &health.detail);
        return output::print([format!("No devices (emit.ble: {}).", text::line(why))]);
    }
    let header = ["DEVICE", "ADDRESS", "LINK", "ENCRYPTED", "BATTERY", "NOTE"];
    output::print(output::table(&header, list.devices.iter().map(columns)))
}

fn columns(device: &Device) -> Vec<String> {
    let report = &device.report;
    let style = match device.link {
        LinkState::Linked => GOOD,
        LinkState::Connecting | LinkState::Away => WARN,
        LinkState::Failing | LinkState::Blocked => BAD,
        LinkState::Disabled => DIM,
    };
    let usb = if report.on_usb == Some(true) { ", on USB" } else { "" };
    let own_name = report.own_name.as_ref().filter(|&name| *name != device.name);
    let note = device.problem.clone().or(own_name.map(|name| format!("calls itself {name}")));
    vec![
        text::opening(&device.name, 30).into(),
        text::line(&device.address).into(),
        paint(style, wire_name(device.link)),
        report
            .encrypted
            .map_or("-".into(), |yes| if yes { "yes".into() } else { paint(BAD, "no") }),
        report.battery_pct.map_or("-".into(), |percent| format!("{percent}%{usb}")),
        text::line(note.unwrap_or_default()).into(),
    ]
}
