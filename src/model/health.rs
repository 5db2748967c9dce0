//! How each part of the daemon is doing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    pub state: HealthState,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HealthState {
    Ok,
    Off,
    Failing,
}

impl Health {
    pub fn ok(detail: impl Into<String>) -> Self {
        Self { state: HealthState::Ok, detail: detail.into() }
    }

    pub fn off(detail: impl Into<String>) -> Self {
        Self { state: HealthState::Off, detail: detail.into() }
    }

    pub fn failing(detail: impl Into<String>) -> Self {
        Self { state: HealthState::Failing, detail: detail.into() }
    }
}
