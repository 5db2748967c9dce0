//! What a task or a probe takes from whoever asks for it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub type Env = BTreeMap<String, String>;

pub const CONFIG_DIR: &str = "CLAUDE_CONFIG_DIR";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallerEnv {
    /// Only names that have a [`Variable`] count. An empty `CLAUDE_CONFIG_DIR` means `~/.claude`,
    /// and an absent one the daemon's.
    pub env: Env,
    /// The Claude Code CLI, in place of the configured one.
    pub executable: Option<PathBuf>,
}

impl fmt::Debug for CallerEnv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.env.keys()).finish()
    }
}

/// The kinds of variable that are passed on. Only `Plain` ones are ever stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    Plain,
    Provider,
    /// Many a shell has these for other tools, so they choose no provider.
    Cloud,
    Proxy,
}

impl Variable {
    pub fn called(name: &str) -> Option<Self> {
        const PLAIN: [&str; 9] = [
            "PATH",
            "LANG",
            "LANGUAGE",
            "LC_*",
            CONFIG_DIR,
            "DISABLE_*",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "NODE_EXTRA_CA_CERTS",
            "SSL_CERT_*",
        ];
        const PROVIDER: [&str; 5] = [
            "ANTHROPIC_*",
            "CLAUDE_CODE_OAUTH_TOKEN",
            "CLAUDE_CODE_USE_*",
            "CLAUDE_CODE_SKIP_*",
            "CLAUDE_CODE_CLIENT_*",
        ];
        const CLOUD: [&str; 7] = [
            "AWS_*",
            "AZURE_*",
            "GOOGLE_*",
            "GCLOUD_*",
            "CLOUDSDK_*",
            "CLOUD_ML_REGION",
            "VERTEX_*",
        ];
        const PROXY: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
        let among = |name: &str, patterns: &[&str]| {
            patterns.iter().any(|pattern| {
                pattern.strip_suffix('*').map_or(name == *pattern, |start| name.starts_with(start))
            })
        };
        let kinds = [
            (among(name, &PLAIN), Self::Plain),
            (among(name, &PROVIDER), Self::Provider),
            (among(name, &CLOUD), Self::Cloud),
            (among(&name.to_uppercase(), &PROXY), Self::Proxy),
        ];
        kinds.into_iter().find_map(|(is, kind)| is.then_some(kind))
    }
}
