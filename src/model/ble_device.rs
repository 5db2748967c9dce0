//! The desk buddies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Devices {
    pub devices: Vec<Device>,
}

/// A paired device that offers the desk buddy service. Its text is not yet revealed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    pub address: String,
    /// Its nickname in the config, or else the name that BlueZ has for it.
    pub name: String,
    pub link: LinkState,
    /// Why it is not linked.
    pub problem: Option<String>,
    #[serde(flatten)]
    pub report: DeviceReport,
}

/// The status that a linked device reports about itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceReport {
    pub own_name: Option<String>,
    pub encrypted: Option<bool>,
    pub battery_pct: Option<u8>,
    pub on_usb: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    Linked,
    #[default]
    Connecting,
    /// The device is out of range or switched off, or its adapter is off.
    Away,
    /// It is in range, but cannot be talked to.
    Failing,
    Blocked,
    Disabled,
}

impl Device {
    /// The device's name in the history and the log.
    pub fn title(&self) -> String {
        format!("{} ({})", self.name, self.address)
    }
}
