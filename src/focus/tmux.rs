//! A session's tmux pane, and the terminals attached to its server.

use anyhow::Context;

use super::process::TerminalProcess;

pub struct Pane<'a> {
    seat: &'a TerminalProcess,
    pub socket: &'a str,
    pub id: &'a str,
    /// The tmux session that contains the pane.
    session: String,
}

pub struct Client {
    tty: String,
    pub pid: u32,
    session: String,
    /// The pane that the client shows, and that pane's process.
    pub pane: String,
    pane_pid: u32,
    active_at: u64,
}

impl<'a> Pane<'a> {
    /// `None` outside tmux, also for a program that only inherited its variables.
    pub async fn of(seat: &'a TerminalProcess) -> anyhow::Result<Option<Self>> {
        let socket = seat.var("TMUX").and_then(|tmux| tmux.rsplitn(3, ',').last());
        let Some((socket, id)) = socket.zip(seat.var("TMUX_PANE")) else { return Ok(None) };
        let mut pane = Self { seat, socket, id, session: String::new() };
        let found =
            pane.tmux(&["display-message", "-p", "-t", id, "#{pane_pid} #{session_id}"]).await?;
        let (pid, session) = found.trim().split_once(' ').context("tmux no longer has its pane")?;
        pane.session = session.into();
        Ok(pid.parse().is_ok_and(|pid| seat.lineage.contains(&pid)).then_some(pane))
    }

    pub async fn clients(&self) -> anyhow::Result<Vec<Client>> {
        let format =
            "#{client_pid} #{session_id} #{pane_id} #{pane_pid} #{client_activity} #{client_name}";
        let parse = |line: &str| {
            let [pid, session, pane, pane_pid, active_at, tty] =
                line.splitn(6, ' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let (pid, pane_pid, active_at) =
                (pid.parse().ok()?, pane_pid.parse().ok()?, active_at.parse().ok()?);
            Some(Client {
                tty: tty.into(),
                pid,
                session: session.into(),
                pane: pane.into(),
                pane_pid,
                active_at,
            })
        };
        Ok(self.tmux(&["list-clients", "-F", format]).await?.lines().filter_map(parse).collect())
    }

    /// Returns the client that now shows the pane, if any is attached. `asker` is the lineage of
    /// whoever asks: over SSH, theirs is the only terminal that they can see.
    pub async fn show(&self, asker: &[u32]) -> anyhow::Result<Option<Client>> {
        let rank = |client: &Client| {
            (asker.contains(&client.pane_pid), client.session == self.session, client.active_at)
        };
        let client = self.clients().await?.into_iter().max_by_key(rank);
        let mut commands = vec!["select-window", "-t", self.id, ";", "select-pane", "-t", self.id];
        if let Some(client) = &client {
            commands.extend([";", "switch-client", "-c", &client.tty, "-t", self.id]);
        }
        self.tmux(&commands).await?;
        Ok(client)
    }

    async fn tmux(&self, arguments: &[&str]) -> anyhow::Result<String> {
        self.seat.run("tmux", &[&["-S", self.socket], arguments].concat()).await
    }
}
