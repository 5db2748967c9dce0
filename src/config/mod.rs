//! The config file and the XDG paths. `docs/example-config.toml` explains each key.

mod load;
mod paths;

use std::num::NonZeroU32;
use std::path::PathBuf;

pub use load::load;
pub use paths::Paths;
use serde::{Deserialize, Serialize};

/// The reference, which is also the file that `setup` writes.
pub const EXAMPLE: &str = include_str!("../../docs/example-config.toml");

/// Declares a table of the file, each key beside its default.
macro_rules! table {
    ($name:ident { $($key:ident: $kind:ty = $default:expr),* $(,)? }) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        pub struct $name {
            $(pub $key: $kind,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

table!(Config {
    approvals: Approvals = Approvals::default(),
    history: History = History::default(),
    emit: Emit = Emit::default(),
    tokens: Tokens = Tokens::default(),
});

table!(Approvals {
    timeout_ms: u64 = 30_000,
    fallback: Fallback = Fallback::Passthrough,
    unattended: bool = false,
});

table!(History { retention_days: NonZeroU32 = const { NonZeroU32::new(90).unwrap() } });

table!(Emit {
    notify: Notify = Notify::default(),
    ctrl: Ctrl = Ctrl::default(),
    http: Http = Http::default(),
    ble: Ble = Ble::default(),
});

table!(Notify {
    enabled: bool = true,
    urgency: Urgency = Urgency::Critical,
    turn_done: TurnDone = TurnDone::default(),
});

table!(TurnDone { enabled: bool = true, idle_grace_ms: u64 = 10_000, expire_ms: u64 = 5000 });

table!(Ctrl { enabled: bool = true, allow_simulate: bool = false });

table!(Http { enabled: bool = false, addr: String = "127.0.0.1:9876".into() });

table!(Ble {
    enabled: bool = false,
    service_uuid: String = "6e400001-b5a3-f393-e0a9-e50e24dcca9e".into(),
    device: Vec<Device> = Vec::new(),
});

table!(Tokens {
    state_path: Option<PathBuf> = None,
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Device {
    pub address: String,
    pub nickname: Option<String>,
    #[serde(default)]
    pub disabled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fallback {
    Passthrough,
    Deny,
    Allow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Urgency {
    Low,
    Normal,
    Critical,
}
