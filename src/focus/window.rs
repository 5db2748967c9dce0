//! The window that a terminal is in, on each desktop that can be asked.

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::process::TerminalProcess;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Desktop {
    Sway,
    Hyprland,
    Niri,
    X11,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    id: String,
    pub pid: u32,
    pub focused: bool,
}

impl Desktop {
    pub fn of(seat: &TerminalProcess) -> Option<Self> {
        let sockets = [
            ("SWAYSOCK", Self::Sway),
            ("HYPRLAND_INSTANCE_SIGNATURE", Self::Hyprland),
            ("NIRI_SOCKET", Self::Niri),
        ];
        let known =
            sockets.into_iter().find_map(|(name, desktop)| seat.var(name).and(Some(desktop)));
        // Under Wayland, X11 sees only some of the windows.
        known.or(seat
            .var("DISPLAY")
            .filter(|_| seat.var("WAYLAND_DISPLAY").is_none())
            .and(Some(Self::X11)))
    }

    pub async fn window(self, seat: &TerminalProcess) -> anyhow::Result<Window> {
        let windows = match self {
            Self::Sway => sway_windows(&seat.json("swaymsg", &["-r", "-t", "get_tree"]).await?),
            // `focusHistoryID` would name the last focused window even when none has the focus.
            Self::Hyprland => {
                let clients = seat.json("hyprctl", &["-j", "clients"]).await?;
                let active =
                    seat.json("hyprctl", &["-j", "activewindow"]).await.unwrap_or_default();
                listed(&clients, "address", |w| {
                    w["address"].is_string() && w["address"] == active["address"]
                })
            }
            Self::Niri => {
                listed(&seat.json("niri", &["msg", "--json", "windows"]).await?, "id", |w| {
                    w["is_focused"] == true
                })
            }
            Self::X11 => x11_windows(seat).await?,
        };
        choose(windows, &seat.lineage, seat.var("WINDOWID").filter(|_| self == Self::X11))
    }

    pub async fn raise(
        self,
        seat: &TerminalProcess,
        Window { id, .. }: &Window,
    ) -> anyhow::Result<()> {
        match self {
            Self::Sway => seat.run("swaymsg", &[&format!("[con_id={id}] focus")]).await.map(drop),
            Self::Niri => {
                seat.run("niri", &["msg", "action", "focus-window", "--id", id]).await.map(drop)
            }
            Self::X11 => seat.run("wmctrl", &["-i", "-a", id]).await.map(drop),
            // hyprctl exits 0 even on failure, and needs the second form if the config is Lua.
            Self::Hyprland => {
                let (plain, lua) = (
                    format!("address:{id}"),
                    format!("hl.dsp.focus({{ window = \"address:{id}\" }})"),
                );
                let worked = async |arguments: &[&str]| {
                    seat.run("hyprctl", arguments).await.is_ok_and(|said| said.trim() == "ok")
                };
                ensure!(
                    worked(&["dispatch", "focuswindow", &plain]).await
                        || worked(&["dispatch", &lua]).await,
                    "hyprctl could not focus it"
                );
                Ok(())
            }
        }
    }
}

/// The window of the nearest ancestor that has any.
fn choose(mut windows: Vec<Window>, lineage: &[u32], hint: Option<&str>) -> anyhow::Result<Window> {
    let owner = lineage.iter().find(|&&pid| windows.iter().any(|window| window.pid == pid));
    let owner =
        *owner.context("cannot tell which window it is in: none belongs to its terminal")?;
    windows.retain(|window| window.pid == owner);
    match windows.iter().position(|window| windows.len() == 1 || Some(window.id.as_str()) == hint) {
        Some(index) => Ok(windows.swap_remove(index)),
        None => bail!("cannot tell which window it is in: its terminal has {}", windows.len()),
    }
}

fn window(object: &Value, id: &str, focused: bool) -> Option<Window> {
    let id = object[id].as_str().map_or_else(|| object[id].to_string(), Into::into);
    Some(Window { id, pid: object["pid"].as_u64()?.try_into().ok()?, focused })
}

fn listed(list: &Value, id: &str, focused: impl Fn(&Value) -> bool) -> Vec<Window> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(|object| window(object, id, focused(object)))
        .collect()
}

fn sway_windows(node: &Value) -> Vec<Window> {
    let children =
        ["nodes", "floating_nodes"].into_iter().filter_map(|key| node[key].as_array()).flatten();
    children.flat_map(sway_windows).chain(window(node, "id", node["focused"] == true)).collect()
}

/// Only the windows that the window manager lists, which omits a toolkit's hidden ones.
async fn x11_windows(seat: &TerminalProcess) -> anyhow::Result<Vec<Window>> {
    let list = seat.run("wmctrl", &["-lp"]).await?;
    let active = seat.run("xprop", &["-root", "_NET_ACTIVE_WINDOW"]).await.unwrap_or_default();
    let number =
        |hex: &str| u64::from_str_radix(hex.trim_matches(',').strip_prefix("0x")?, 16).ok();
    let active = active.split_whitespace().find_map(number);
    let parse = |line: &str| {
        let mut columns = line.split_whitespace();
        let (id, pid) = (number(columns.next()?)?, columns.nth(1)?.parse().ok()?);
        Some(Window { id: id.to_string(), pid, focused: Some(id) == active })
    };
    Ok(list.lines().filter_map(parse).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_nearest_ancestors_window_is_chosen_only_if_it_is_certain() {
        let list = json!([{"id": 1, "pid": 10}, {"id": 2, "pid": 20}, {"id": "0x3", "pid": 20}, {"id": 4, "pid": null}]);
        let chosen = |lineage, hint| {
            choose(listed(&list, "id", |_| false), lineage, hint)
                .map(|window| window.id)
                .map_err(|e| e.to_string())
        };
        assert_eq!(chosen(&[5, 10, 20], Some("2")), Ok("1".into()));
        assert_eq!(chosen(&[5, 20, 10], Some("0x3")), Ok("0x3".into()));
        assert!(chosen(&[5, 20, 10], None).unwrap_err().contains("its terminal has 2"));
        assert!(chosen(&[5], None).unwrap_err().contains("none belongs"));
    }

    #[test]
    fn fuzz_a_window_is_only_ever_the_ancestors() {
        crate::fuzz::text(
            &[
                r#"{"nodes":[{"id":1,"pid":7,"floating_nodes":[{"id":2,"pid":8}]}]}"#,
                r#"[{"id":"0x1","pid":7}]"#,
            ],
            |text| {
                let tree = text.parse().unwrap_or_default();
                let windows = [sway_windows(&tree), listed(&tree, "id", |_| false)].concat();
                assert!(choose(windows, &[7], None).into_iter().all(|window| window.pid == 7));
            },
        );
    }
}
