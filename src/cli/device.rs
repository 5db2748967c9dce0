//! `ccbridge device`.

use clap::Subcommand;

use super::Format;
use super::out::{self, BAD, DIM, GOOD, WARN, paint};
use crate::client;
use crate::config::Paths;
use crate::protocol::{self, Device, Devices, Link, Status, word};
use crate::text;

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
    let send = |command, format: Format, outcome: &dyn Fn(&Device) -> String| {
        let device: Device = client::ask(paths, &command)?;
        if format.json {
            return out::json(&device);
        }
        out::print([text::line(&format!("{} {}", device.title(), outcome(&device)))])
    };
    match command {
        Command::List(format) => list(paths, format),
        Command::Name { device, name, format } => {
            let command = protocol::Command::DeviceName { device, name: name.clone() };
            send(command, format, &|_| format!("now calls itself {name}."))
        }
        Command::Unpair { device, yes, format } => {
            out::confirm("The device will have to be paired again. Go on?", yes)?;
            send(protocol::Command::DeviceUnpair { device }, format, &|device| {
                format!("erased its pairings. Now run: bluetoothctl remove {}", device.address)
            })
        }
    }
}

fn list(paths: &Paths, format: Format) -> anyhow::Result<()> {
    let list: Devices = client::ask(paths, &protocol::Command::Devices)?;
    if format.json {
        return out::json(&list);
    }
    if list.devices.is_empty() {
        let status: Status = client::ask(paths, &protocol::Command::Status)?;
        let why = status.health.get("ble").map_or("starting", |health| &health.detail);
        return out::print([format!("No devices (emit.ble: {}).", text::line(why))]);
    }
    let header = ["DEVICE", "ADDRESS", "LINK", "ENCRYPTED", "BATTERY", "NOTE"];
    out::print(out::table(&header, list.devices.iter().map(columns)))
}

fn columns(device: &Device) -> Vec<String> {
    let report = &device.report;
    let style = match device.link {
        Link::Linked => GOOD,
        Link::Connecting | Link::Away => WARN,
        Link::Failing | Link::Blocked => BAD,
        Link::Disabled => DIM,
    };
    let usb = if report.on_usb == Some(true) { ", on USB" } else { "" };
    let own_name = report.own_name.as_ref().filter(|&name| *name != device.name);
    let note = device.problem.clone().or(own_name.map(|name| format!("calls itself {name}")));
    vec![
        text::opening(&device.name, 30),
        text::line(&device.address),
        paint(style, word(device.link)),
        report
            .encrypted
            .map_or("-".into(), |yes| if yes { "yes".into() } else { paint(BAD, "no") }),
        report.battery_pct.map_or("-".into(), |percent| format!("{percent}%{usb}")),
        text::line(&note.unwrap_or_default()),
    ]
}
