//! Checks of Bluetooth, and of each desk buddy's pairing.

use std::time::Duration;

use uuid::Uuid;

use super::Check;
use crate::client;
use crate::config::{self, Ble, Paths};
use crate::model::{Device, LinkState};
use crate::protocol::command;
use crate::sys::bluez::{self, Bluez, Fault, Inventory, KnownDevice};

const REPLY_TIMEOUT: Duration = Duration::from_secs(3);
const PAIR: &str = "run `bluetoothctl --agent KeyboardOnly`; there: `scan le`, `pair ADDRESS`, and the passkey that it shows";
const PAIR_AGAIN: &str = "run `bluetoothctl remove ADDRESS`, and pair it again";

pub fn checks(paths: &Paths) -> Vec<Check> {
    let config = config::load(&paths.config_file()).map(|config| config.emit.ble);
    let Some(config) = config.ok().filter(|ble| ble.enabled) else { return vec![] };
    let service = match config.service() {
        Ok(service) => service,
        Err(why) => return vec![Check::failing("buddy", why, "correct or remove that key")],
    };
    let inventory = match inventory()
        .and_then(|inventory| inventory.fault().map_or(Ok(inventory), Err))
    {
        Ok(inventory) => inventory,
        Err(fault) => return vec![Check::failing("bluetooth", fault.to_string(), remedy(fault))],
    };
    let mut known: Vec<_> = inventory.devices().collect();
    known.sort_by(|a, b| a.address.cmp(&b.address));
    let links = client::ask(paths, command::Devices {}).map_or(vec![], |list| list.devices);

    let mut checks = vec![Check::ok("bluetooth", "an adapter is on")];
    for device in known.iter().filter(|it| it.paired && it.services.contains(&service)) {
        checks.push(paired(device, &config, links.iter().find(|it| it.address == device.address)));
    }
    if checks.len() == 1 {
        checks.push(none_paired(&known, service));
    }
    checks
}

fn inventory() -> Result<Inventory, Fault> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|_| Fault::NoBus)?.block_on(async {
        let ask = async { Bluez::find(&bluez::system_bus().await?).await?.inventory().await };
        tokio::time::timeout(REPLY_TIMEOUT, ask).await.unwrap_or(Err(Fault::NoAnswer))
    })
}

fn remedy(fault: Fault) -> &'static str {
    match fault {
        Fault::NoBus => "start D-Bus and BlueZ, or: ccbridge config set emit.ble.enabled false",
        Fault::NoDaemon => "install BlueZ, then: sudo systemctl enable --now bluetooth",
        Fault::NoAnswer => {
            "sudo systemctl restart bluetooth; your user may need the bluetooth group"
        }
        Fault::NoAdapter => "plug in an adapter, or look for a blocked one with: rfkill list",
        Fault::SwitchedOff => "rfkill unblock bluetooth; bluetoothctl power on",
    }
}

fn none_paired(known: &[KnownDevice], service: Uuid) -> Check {
    let is_named_so = |device: &KnownDevice| device.name.starts_with("Claude");
    if known.iter().any(|it| it.paired && is_named_so(it)) {
        let detail = "a Claude device is paired, but does not offer emit.ble.service_uuid";
        Check::failing("buddy", detail, format!("check that key, or {PAIR_AGAIN}"))
    } else if known.iter().any(|it| it.services.contains(&service) || is_named_so(it)) {
        Check::failing(
            "buddy",
            "one was seen, but is not paired; connecting or trusting is not enough",
            PAIR,
        )
    } else {
        Check::failing("buddy", "none is paired", PAIR)
    }
}

fn paired(known: &KnownDevice, config: &Ble, link: Option<&Device>) -> Check {
    // Shows enough of the address to tell two devices apart, but too little to track one.
    let it = format!("…{}", known.address.get(11..).unwrap_or_default());
    let failing = |what: &str, fix: &str| Check::failing("buddy", format!("{it} {what}"), fix);
    if config.entry(&known.address).is_some_and(|entry| entry.disabled) {
        return Check::off("buddy", format!("{it} is disabled in the config"));
    }
    let problem = link.and_then(|link| link.problem.as_deref()).unwrap_or_default();
    match link.map(|device| (device.link, device.report.encrypted)) {
        _ if known.blocked => failing("is blocked", "bluetoothctl unblock ADDRESS"),
        _ if known.bonded == Some(false) => failing(
            "is paired but not bonded, so it will be forgotten",
            &format!("run `bluetoothctl pairable on`; then {PAIR_AGAIN}"),
        ),
        Some((LinkState::Linked, Some(false))) => {
            failing("says that its link is not encrypted", PAIR_AGAIN)
        }
        Some((LinkState::Linked, _)) => Check::ok("buddy", format!("{it} is linked")),
        Some((LinkState::Failing, _)) => {
            failing(&format!("connects, but may have lost its keys ({problem})"), PAIR_AGAIN)
        }
        Some((LinkState::Away, _)) => Check {
            fix: Some(format!(
                "switch it on, bring it near, and disconnect it from other computers; if it was reset, {PAIR_AGAIN}"
            )),
            ..Check::off("buddy", format!("{it} is paired, but away ({problem})"))
        },
        _ => Check::off("buddy", format!("{it} is paired, and not linked yet")),
    }
}
