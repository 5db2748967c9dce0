//! The grants that Codex keeps in its own files: where each is, and how it is taken out.

use std::path::Path;

use serde_json::json;
use toml_edit::{DocumentMut, Key, TableLike};

use crate::model::{Grant, GrantScope, HistoryRow};
use crate::store::allow_log::Target;
use crate::sys::{disk, process};

const TOOL_TABLE: &str = "mcp_servers.";
const APPROVAL_KEY: &str = "approval_mode";

pub(super) fn prefix_rule(words: &[String]) -> String {
    let quoted: Vec<_> = words.iter().map(|word| json!(word).to_string()).collect();
    format!("prefix_rule(pattern=[{}], decision=\"allow\")", quoted.join(", "))
}

/// Only the start of the line, which goes on with the protocol.
pub(super) fn host_rule(host: &str) -> String {
    format!("network_rule(host={}", json!(host))
}

/// The table in the config.
pub(super) fn tool_rule(server: &str, tool: &str) -> String {
    format!("{TOOL_TABLE}{}.tools.{}", Key::new(server), Key::new(tool))
}

pub(super) fn file_name(rule: &str) -> &'static str {
    if rule.starts_with(TOOL_TABLE) { "config.toml" } else { "rules/default.rules" }
}

/// The file's text without the rule, or `None` if it does not have it.
pub fn without(rule: &str, text: &str) -> Option<String> {
    if !rule.starts_with(TOOL_TABLE) {
        let is_rule = |line: &&str| {
            line.trim_start_matches('\u{feff}').starts_with(rule)
                && line.contains("decision=\"allow\"")
        };
        let rest: String = text.split_inclusive('\n').filter(|line| !is_rule(line)).collect();
        return (rest.len() < text.len()).then_some(rest);
    }
    let mut config: DocumentMut = text.parse().ok()?;
    remove_approval(config.as_table_mut(), &Key::parse(rule).ok()?)?;
    // The editor writes plain line ends and no BOM, whatever it has read.
    let bom = if text.starts_with('\u{feff}') { "\u{feff}" } else { "" };
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    Some(format!("{bom}{}", config.to_string().replace("\r\n", "\n").replace('\n', line_end)))
}

fn remove_approval(table: &mut dyn TableLike, path: &[Key]) -> Option<()> {
    let Some((key, rest)) = path.split_first() else {
        return table.remove(APPROVAL_KEY).filter(|it| it.as_str() == Some("approve")).map(drop);
    };
    let inner = table.get_mut(key)?.as_table_like_mut()?;
    remove_approval(inner, rest)?;
    // An empty dotted key would leave its comma behind in an inline table.
    if inner.is_empty() && (rest.is_empty() || inner.is_dotted()) {
        table.remove(key);
    }
    Some(())
}

/// Gives what is to be logged of a grant, once Codex has saved it.
pub(super) fn given(
    grant: &Grant,
    login: &Path,
    terminal: Option<u32>,
    row: &HistoryRow,
) -> impl Fn() -> Option<Vec<(String, Target)>> + Send + Sync + use<> {
    let (grant, login, root) = (grant.clone(), login.to_owned(), row.cwd.raw().to_owned());
    move || {
        if grant.scope == GrantScope::Session {
            let target = |pid| {
                Some(Target::Session {
                    pid,
                    started: process::start_ticks(pid)?,
                    root: root.clone().into(),
                })
            };
            return Some(
                terminal
                    .and_then(target)
                    .map(|it| (grant.covers.to_string(), it))
                    .into_iter()
                    .collect(),
            );
        }
        let rule = grant.rules.first()?.raw();
        let file = login.join(file_name(rule));
        without(rule, &disk::read_to_string(&file).ok()?)?;
        Some(vec![(rule.into(), Target::Codex { file })])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The values by their paths, since a table that is left empty may go.
    fn leaves(path: &str, value: toml::Value) -> BTreeMap<String, String> {
        let toml::Value::Table(table) = value else {
            // A string of several lines gets the file's line ends.
            return [(path.into(), format!("{value:?}").replace(r"\r", ""))].into();
        };
        table
            .into_iter()
            .flat_map(|(key, value)| leaves(&format!("{path}/{key:?}"), value))
            .collect()
    }

    #[test]
    fn fuzz_the_config_means_the_same_but_for_the_grant() {
        let seeds = [
            "a = [1]\r\n[mcp_servers.db.tools.ping]\napproval_mode = 'approve'\nb = 1\n",
            "mcp_servers.db = { tools.ping = { approval_mode = 'approve' }, command = 'x' }",
            "mcp_servers.db = { tools.ping = { approval_mode = 'approve' },}",
        ];
        let read = |text: &str| Some(leaves("", toml::Value::Table(text.parse().ok()?)));
        let (rule, mut removed) = (tool_rule("db", "ping"), 0);
        crate::fuzz::text(&seeds, |text| {
            let Some((mut expected, rest)) = read(text).zip(without(&rule, text)) else { return };
            expected.remove(r#"/"mcp_servers"/"db"/"tools"/"ping"/"approval_mode""#).unwrap();
            assert_eq!(read(&rest), Some(expected), "{rest}");
            removed += 1;
        });
        assert!(removed > 0);
    }

    #[test]
    fn only_the_granted_rule_is_taken_out() {
        let rule = prefix_rule(&["npm".into(), "test".into()]);
        let own = "# mine\r\nprefix_rule(pattern=[\"npm\"], decision=\"prompt\")\r\n";
        assert_eq!(without(&rule, &format!("{own}{rule}\n")).as_deref(), Some(own));
        assert_eq!(without(&rule, own), None);
        let (rule, own) =
            (tool_rule("a.b", "ping"), "# mine\n[mcp_servers.\"a.b\"]\ncommand = 'x'\n");
        let granted = format!("{own}\n[{rule}]\napproval_mode = \"approve\"\n");
        assert_eq!(without(&rule, &granted).as_deref(), Some(own));
        let saved_on_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(without(&rule, &saved_on_windows(&granted)), Some(saved_on_windows(own)));
        assert_eq!(without(&rule, &granted.replace("\"approve\"", "\"prompt\"")), None);
    }
}
