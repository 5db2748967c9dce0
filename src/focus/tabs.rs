//! A terminal's own tabs and splits, which the desktop sees as one window.

use std::collections::HashMap;
use std::fs;

use serde_json::Value;

use super::process::TerminalProcess;
use crate::sys::disk;

/// A session's tab, in a terminal that can be asked about it.
pub enum Tab<'a> {
    Kitty { socket: &'a str, id: &'a str },
    WezTerm { id: &'a str },
}

impl<'a> Tab<'a> {
    /// `terminal` owns the window. An address that it shares was inherited from another terminal.
    pub fn of(seat: &'a TerminalProcess, terminal: &TerminalProcess) -> Option<Self> {
        let own = |socket: &str, id: &str| {
            let address = seat.var(socket).zip(seat.var(id));
            address.filter(|_| address != terminal.var(socket).zip(terminal.var(id)))
        };
        let kitty = own("KITTY_LISTEN_ON", "KITTY_WINDOW_ID");
        let wezterm = own("WEZTERM_UNIX_SOCKET", "WEZTERM_PANE");
        let kitty = kitty.map(|(socket, id)| Self::Kitty { socket, id });
        kitty.or(wezterm.map(|(_, id)| Self::WezTerm { id }))
    }

    pub async fn is_focused(
        &self,
        seat: &TerminalProcess,
        terminal_pid: u32,
    ) -> anyhow::Result<bool> {
        Ok(match *self {
            Self::Kitty { socket, id } => {
                let windows = seat.json("kitty", &["@", "--to", socket, "ls"]).await?;
                // Every tab marks one of its windows as focused, even a hidden tab.
                let tabs = focused(&windows).flat_map(|window| focused(&window["tabs"]));
                tabs.flat_map(|tab| focused(&tab["windows"])).any(|window| is(&window["id"], id))
            }
            Self::WezTerm { id } => {
                let arguments = ["cli", "--no-auto-start", "list-clients", "--format", "json"];
                let clients = seat.json("wezterm", &arguments).await?;
                let mut clients = clients.as_array().into_iter().flatten();
                clients.any(|client| {
                    client["pid"] == terminal_pid && is(&client["focused_pane_id"], id)
                })
            }
        })
    }

    pub async fn select(&self, seat: &TerminalProcess) -> anyhow::Result<()> {
        let selected = match *self {
            Self::Kitty { socket, id } => {
                let matching = format!("id:{}", id.parse::<u64>()?);
                seat.run("kitty", &["@", "--to", socket, "focus-window", "--match", &matching])
                    .await
            }
            Self::WezTerm { id } => {
                let arguments = ["cli", "--no-auto-start", "activate-pane", "--pane-id", id];
                seat.run("wezterm", &arguments).await
            }
        };
        selected.map(drop)
    }
}

fn focused(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten().filter(|item| item["is_focused"] == true)
}

fn is(number: &Value, id: &str) -> bool {
    number.as_u64().is_some_and(|number| id.parse() == Ok(number))
}

/// Whether the terminal has no tty but that of `seat`, and so no other tab.
pub async fn is_only_tab(seat: &TerminalProcess, terminal_pid: u32) -> bool {
    let Some(&pid) = seat.lineage.first() else { return false };
    let scan = move || has_only_tty_of(&processes(), terminal_pid, pid);
    let found = disk::try_run(format!("/proc/{terminal_pid}"), scan).await;
    found
        .inspect_err(|error| tracing::debug!(%error, "cannot count a terminal's tabs"))
        .unwrap_or(false)
}

/// The parent and the tty of every process. A tty of 0 is none.
fn processes() -> HashMap<u32, (u32, i64)> {
    let read = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.splitn(6, ' ').collect();
        let [_state, parent, _group, _session, tty, _] = fields[..] else { return None };
        Some((pid, (parent.parse().ok()?, tty.parse().ok()?)))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

/// A tty that a program inside a tab opens does not count as another tab.
fn has_only_tty_of(processes: &HashMap<u32, (u32, i64)>, terminal: u32, pid: u32) -> bool {
    let tty = |pid: u32| processes.get(&pid).map_or(0, |process| process.1);
    // A terminal that was started from another has that one's tty, and so have its helpers.
    let is_tab = |pid: &u32| ![0, tty(terminal)].contains(&tty(*pid));
    let tab_of = |&pid: &u32| {
        let parent = |pid: &u32| processes.get(pid).map(|process| process.0);
        let lineage: Vec<_> = std::iter::successors(Some(pid), parent).take(256).collect();
        let below = &lineage[..lineage.iter().position(|&pid| pid == terminal)?];
        below.iter().copied().rfind(is_tab)
    };
    processes.contains_key(&terminal)
        && processes.keys().filter_map(tab_of).all(|tab| tty(tab) == tty(pid))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ttys_that_the_terminal_opened_are_tabs() {
        // The terminal is 10, on the tty of whatever started it. The session is 12.
        let one_tab = [(10, (1, 7)), (11, (10, 8)), (12, (11, 8))];
        for (other, is_only) in [
            ((20, (10, 9)), false),
            ((20, (10, 7)), true),
            ((20, (10, 0)), true),
            ((20, (12, 9)), true),
            ((20, (1, 9)), true),
        ] {
            let processes = one_tab.into_iter().chain([other]).collect();
            assert_eq!(has_only_tty_of(&processes, 10, 12), is_only, "{other:?}");
        }
        // Inside an editor's terminal or `screen`, it may be hidden in the only tab.
        let nested = [(10, (1, 0)), (11, (10, 8)), (12, (11, 9))];
        assert!(!has_only_tty_of(&nested.into(), 10, 12));
    }
}
