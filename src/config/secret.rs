//! Values that may be secret, and how a config is shown without them.
//!
//! A key is secret by its type. The type of every key must say how it is shown, so a new one
//! cannot be printed by oversight.

use std::num::NonZeroU32;
use std::ops::Deref;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::phone::Provider;
use super::{Argv, BarFormat, Device, Fallback, Percent, Rooted, Urgency};

pub const HIDDEN: &str = "hidden";

/// The type of a key, or a table of them.
pub trait Redact {
    /// The value as a person or a client may see it. It is still a valid value for its key.
    fn redacted(&self) -> Value;
}

macro_rules! not_secret {
    ($($kind:ty),*) => {
        $(impl Redact for $kind {
            fn redacted(&self) -> Value {
                json!(self)
            }
        })*
    };
}

not_secret!(bool, u64, NonZeroU32, String, Percent, Fallback, Urgency, BarFormat, Argv);
not_secret!(Option<Rooted>, Vec<Rooted>, Vec<Provider>, Vec<Device>);

/// Makes `Debug` print no more than [`Redact`] does.
macro_rules! debug_redacted {
    ($kind:ty) => {
        impl std::fmt::Debug for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}", $crate::config::Redact::redacted(self))
            }
        }
    };
}

/// Says only whether the text is set.
pub fn hidden(text: &str) -> Value {
    if text.is_empty() { "" } else { HIDDEN }.into()
}

/// A token, a user's name or a password. It has no `Display`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Credential(String);

impl Redact for Credential {
    fn redacted(&self) -> Value {
        hidden(&self.0)
    }
}
debug_redacted!(Credential);

impl Deref for Credential {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A command that calls some service, so any of its words may be a token or a private address.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Argv")]
pub struct SecretCommand(pub Vec<String>);

impl From<Argv> for SecretCommand {
    fn from(command: Argv) -> Self {
        Self(command.0)
    }
}

impl Redact for SecretCommand {
    fn redacted(&self) -> Value {
        hidden_words(&self.0)
    }
}
debug_redacted!(SecretCommand);

/// As [`SecretCommand`], but only ever written as a list, since arguments are appended to it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SecretWords(pub Vec<String>);

impl Redact for SecretWords {
    fn redacted(&self) -> Value {
        hidden_words(&self.0)
    }
}
debug_redacted!(SecretWords);

fn hidden_words(words: &[String]) -> Value {
    if words.is_empty() { json!([]) } else { json!([HIDDEN]) }
}
