//! Going to a session's terminal, and telling whether the user is looking at it.

mod process;
mod tmux;
mod window;

use std::time::Duration;

use anyhow::Context;
use process::Seat;
use tmux::Pane;
use window::Desktop;

use crate::config::Argv;
use crate::protocol::{Code, Focused, Refusal, Session};

/// A notification waits for the answer, and comes anyway without one.
const IN_VIEW_LIMIT: Duration = Duration::from_millis(400);

/// `asker` is the lineage of the process that asks, if one does.
pub async fn go_to(session: &Session, command: &Argv, asker: &[u32]) -> Result<Focused, Refusal> {
    let (mut reached, name) = (Vec::new(), &session.name);
    let note =
        travel(session, command, asker, &mut reached).await.err().map(|error| format!("{error:#}"));
    match note {
        Some(why) if reached.is_empty() => {
            Err(Refusal::new(Code::NoWindow, format!("cannot go to {name}: {why}")))
        }
        note => Ok(Focused { session_name: name.clone(), reached: reached.join(" and "), note }),
    }
}

async fn travel(
    session: &Session,
    command: &Argv,
    asker: &[u32],
    reached: &mut Vec<String>,
) -> anyhow::Result<()> {
    let pid = session.pid.context("its process is not known")?;
    let own = Seat::of(pid);
    // A pane's parent is the tmux server; the window is that of an attached client.
    let terminal_pid = match Pane::of(&own).await? {
        Some(pane) => {
            let attach = || {
                format!(
                    "no terminal shows its tmux pane; run: tmux -S {} attach -t {}",
                    pane.socket, pane.id
                )
            };
            let client = pane.show(asker).await?.with_context(attach)?;
            reached.push("its tmux pane".into());
            client.pid
        }
        None => pid,
    };
    let seat = Seat::of(terminal_pid);
    if let Some((program, arguments)) = command.0.split_first() {
        let variables = [
            ("CCBRIDGE_SESSION_ID", session.id.clone()),
            ("CCBRIDGE_SESSION_NAME", session.name.clone()),
            ("CCBRIDGE_CWD", session.cwd.clone()),
            ("CCBRIDGE_PID", pid.to_string()),
            ("CCBRIDGE_TERMINAL_PID", terminal_pid.to_string()),
        ];
        process::output(seat.command(program).args(arguments).envs(variables))
            .await
            .context("focus.command")?;
        reached.push("its window, by focus.command".into());
        return Ok(());
    }
    let desktop = Desktop::of(&seat).context(
        "cannot tell which window it is in: it is not on sway, Hyprland, niri or X11, and focus.command is not set",
    )?;
    desktop.raise(&seat, &desktop.window(&seat).await?).await?;
    reached.push("its window".into());
    Ok(())
}

/// True only when its window is known to have the focus, and under tmux its pane too.
pub async fn in_view(session: &Session) -> bool {
    let look = async {
        let own = Seat::of(session.pid?);
        let terminals = match Pane::of(&own).await.ok()? {
            Some(pane) => {
                let clients = pane.clients().await.ok()?.into_iter();
                clients
                    .filter(|client| client.pane == pane.id)
                    .map(|client| Seat::of(client.pid))
                    .collect()
            }
            None => vec![own],
        };
        for seat in &terminals {
            if let Some(desktop) = Desktop::of(seat)
                && desktop.window(seat).await.is_ok_and(|window| window.focused)
            {
                return Some(());
            }
        }
        None
    };
    matches!(tokio::time::timeout(IN_VIEW_LIMIT, look).await, Ok(Some(())))
}
