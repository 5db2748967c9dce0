//! Reads the config file, and explains what is wrong with it.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, anyhow};
use serde_json::{Value, json};

use super::Config;

/// A missing file means the defaults.
pub fn load(file: &Path) -> anyhow::Result<Config> {
    match std::fs::read_to_string(file) {
        Ok(text) => parse(&text).map_err(|problem| anyhow!("{}:{problem}", file.display())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Config::default()),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", file.display())),
    }
}

/// The error starts with the line number.
pub(super) fn parse(text: &str) -> Result<Config, String> {
    toml::from_str(text).map_err(|error| {
        let at = error.span().map_or(0, |span| span.start);
        let number = text.bytes().take(at).filter(|&byte| byte == b'\n').count();
        let line = text.lines().nth(number).unwrap_or_default().trim();
        let (problem, fix) = explain(error.message(), line);
        format!("{}: {problem}\n    {line}\n{fix}", number + 1)
    })
}

/// serde's message in the user's terms, and the likely fix.
fn explain(message: &str, line: &str) -> (String, String) {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let known = known_keys();
    if let [given, choices @ ..] = &quoted[..] {
        let fix = |kind| match closest(given, choices.iter().copied()) {
            Some(choice) => format!("Did you mean `{choice}`?"),
            None => format!("The {kind} here are: {}.", choices.join(", ")),
        };
        if message.starts_with("unknown variant") {
            return (format!("unknown value `{given}`"), fix("values"));
        }
        if message.starts_with("unknown field") {
            let homes: Vec<_> = known.iter().filter(|known| known.key == *given).collect();
            let fix = match homes[..] {
                [home] if home.default.is_object() => format!("Did you mean [{}]?", home.path()),
                [home] => format!("It belongs under [{}].", home.table),
                _ => fix("keys"),
            };
            return (format!("unknown key `{given}`"), fix);
        }
    }
    let key = line.split(['=', ' ']).next().and_then(|path| path.rsplit('.').next());
    let fix = match known.iter().find(|known| Some(known.key.as_str()) == key) {
        _ if message.starts_with("duplicate") => "Keep one of the two.".into(),
        Some(known) if known.default.is_object() => format!("Write it as [{}].", known.path()),
        Some(known) => format!("Write it like this: {} = {}", known.key, known.default),
        None => "Each line is a [table] or `key = value`, with text in double quotes.".into(),
    };
    let message = message
        .replace("a nonzero u32", "a whole number above 0")
        .replace("u64", "a whole number, 0 or more");
    (message, fix)
}

pub(super) fn closest<'a>(given: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored =
        choices.map(|choice| (strsim::jaro_winkler(&given.to_lowercase(), choice), choice));
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

struct Known {
    table: String,
    key: String,
    default: Value,
}

impl Known {
    fn path(&self) -> String {
        format!("{}.{}", self.table, self.key).trim_start_matches('.').into()
    }
}

fn known_keys() -> Vec<Known> {
    let mut tables = vec![(String::new(), json!(Config::default()))];
    let mut all = Vec::new();
    while let Some((table, keys)) = tables.pop() {
        for (key, default) in keys
            .as_object()
            .cloned()
            .into_iter()
            .flatten()
            .filter(|(_, default)| !default.is_null())
        {
            let known = Known { table: table.clone(), key, default };
            tables.extend(known.default.is_object().then(|| (known.path(), known.default.clone())));
            all.push(known);
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::EXAMPLE;

    #[test]
    fn the_example_is_the_defaults_and_names_every_key() {
        assert_eq!(parse(EXAMPLE), Ok(Config::default()));
        for known in known_keys() {
            let named = [format!("{} = ", known.key), format!("[{}", known.path())];
            assert!(named.iter().any(|text| EXAMPLE.contains(text)), "{}", known.path());
        }
    }

    #[test]
    fn the_examples_commented_keys_load_too() {
        let is_setting = |line: &&str| line.starts_with("[[") || line.contains(" = ");
        let lines = EXAMPLE.lines().map(|l| l.strip_prefix("# ").filter(is_setting).unwrap_or(l));
        let config = parse(&lines.collect::<Vec<_>>().join("\n")).unwrap();
        assert_eq!(config.emit.ble.device[0].nickname.as_deref(), Some("desk"));
        assert!(config.tokens.state_path.is_some());
    }

    #[test]
    fn a_bom_and_crlf_change_nothing() {
        let config = parse("\u{feff}[approvals]\r\ntimeout_ms = 5\r\n").unwrap();
        assert_eq!(config.approvals.timeout_ms, 5);
    }

    #[test]
    fn a_mistake_gets_its_line_and_a_fix() {
        let mistakes = [
            "[approvals]\n\ntimeout = 5",
            "[approvals]\nfallback = \"Deny\"",
            "[approvals]\nfallback = \"ask\"",
            "[approvals]\nfallback = deny",
            "[approvals]\ntimeout_ms = \"30s\"",
            "[approvals]\ntimeout_ms = -1",
            "[history]\nretention_days = 0",
            "timeout_ms = 5",
            "[notify]\nenabled = false",
            "[emit]\nnotify = false",
            "[emit.notify]\nenabled = \"no\"",
            "[emit.ctrl]\ncolour = 1",
            "[approvals]\ntimeout_ms = 1\ntimeout_ms = 2",
            "[approvals",
        ];
        let errors = mistakes.map(|text| parse(text).unwrap_err());
        insta::assert_snapshot!(errors.join("\n\n"));
    }
}
