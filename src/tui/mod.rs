//! `ccbridge top`. This file has the terminal and the threads; `app` decides and `draw` shows.

mod app;
mod conversation;
mod draw;
mod keys;
mod tasks;
#[cfg(test)]
mod tests;

use std::io::{IsTerminal, stdin, stdout};
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use app::{App, Input, Job, UserCommand};
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste};
use ratatui::crossterm::{cursor, execute};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::config::Paths;
use crate::protocol::command;
use crate::view::{self, Tone};
use crate::{client, text};

pub fn run(paths: &Paths) -> anyhow::Result<()> {
    ensure!(
        stdin().is_terminal() && stdout().is_terminal(),
        "top needs a terminal; for a script, use: ccbridge ls --json"
    );
    let (tell, inputs) = mpsc::channel();
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    // ratatui's own hook, which runs first, restores the rest.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let _ = execute!(stdout(), DisableBracketedPaste, cursor::Show);
        report(panic);
    }));
    let mut terminal = ratatui::try_init().context("cannot use the terminal")?;
    // Without bracketed paste, pasted text would act as keys, including `y`.
    let _ = execute!(stdout(), EnableBracketedPaste);

    spawn(&tell, move |_| signals.forever().next().map_or(Input::Quit, |_| Input::Quit));
    spawn(&tell, |tell| {
        while event::read().is_ok_and(|event| tell.send(Input::Terminal(event)).is_ok()) {}
        Input::Quit
    });
    let followed = paths.clone();
    spawn(&tell, move |tell| {
        client::follow(&followed, true, |snapshot| {
            match tell.send(Input::State(snapshot.cloned().map(Box::new))) {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(Input::Quit),
            }
        })
    });

    let mut app = App::new(
        paths.home.clone(),
        std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
    );
    let result = loop {
        if let Err(error) =
            terminal.draw(|frame| draw::screen(frame, &mut app, jiff::Timestamp::now().as_second()))
        {
            break Err(error);
        }
        // After the drawing, which finds out whether more of a conversation is needed.
        for job in app.take_jobs() {
            let paths = paths.clone();
            spawn(&tell, move |_| work(&paths, job));
        }
        let to_next_second = Duration::from_millis(
            1000 - u64::from(jiff::Timestamp::now().subsec_millisecond().unsigned_abs()),
        );
        let first =
            inputs.recv_timeout(if app.has_clocks() { to_next_second } else { Duration::MAX });
        for input in first.into_iter().chain(inputs.try_iter()) {
            app.on(input, Instant::now());
        }
        if app.quit {
            break Ok(());
        }
    };
    let _ = execute!(stdout(), DisableBracketedPaste, cursor::Show);
    let _ = ratatui::try_restore();
    // Dropping `terminal` prints an error if the tty has gone, and that print would panic.
    std::mem::forget(terminal);
    result.context("cannot draw")
}

/// Runs `work` off the loop, so that no key waits for the daemon. Its result is an input too.
fn spawn(
    tell: &mpsc::Sender<Input>,
    work: impl FnOnce(&mpsc::Sender<Input>) -> Input + Send + 'static,
) {
    let tell = tell.clone();
    std::thread::spawn(move || tell.send(work(&tell)));
}

fn work(paths: &Paths, job: Job) -> Input {
    let command = match job {
        Job::Fetch(item, target) => {
            return Input::Fetched(
                item,
                client::ask(paths, command::Show { target }).ok().map(Box::new),
            );
        }
        Job::FetchPage(number, target, before) => {
            let page = client::ask(paths, command::Conversation { target, limit: None, before });
            return Input::Page(number, before, page.map_err(|error| explain(&error)));
        }
        Job::FetchEnded => {
            return match client::ask(paths, command::EndedSessions { limit: None }) {
                Ok(ended) => Input::Ended(ended.sessions),
                Err(error) => Input::Notice(Tone::Bad, explain(&error)),
            };
        }
        Job::FetchTask { id, diff } => {
            return Input::TaskText(
                id,
                tasks::fetch_text(paths, id, diff).map_err(|error| explain(&error)),
            );
        }
        Job::Run(command) => command,
    };
    let outcome = match command {
        UserCommand::Send(target, text) => {
            client::ask_slow(paths, command::Send { target, text, wait: false })
                .map(|receipt| view::sent(&receipt.sent))
        }
        UserCommand::Stop(target) => {
            client::ask_slow(paths, command::Stop { target }).map(|it| view::stopped(&it))
        }
        UserCommand::MarkRead(target, dismiss) => {
            client::ask(paths, command::MarkRead { target, dismiss }).map(|session| {
                (
                    Tone::Dim,
                    if session.attention.is_none() {
                        format!("{} is read", text::line(&session.name))
                    } else {
                        String::new()
                    },
                )
            })
        }
        UserCommand::Task(id, action) => action.carry_out(paths, id),
        UserCommand::Focus(target) => {
            client::ask(paths, command::Focus { target }).map(|focused| view::focused(&focused))
        }
        UserCommand::Answer(target, answer) => client::ask(paths, command::answer(target, answer))
            .map(|answered| {
                let words = answered.as_ref().map(view::answered);
                (
                    Tone::Good,
                    words.map(|(_, verb, what)| format!("{verb} {what}")).unwrap_or_default(),
                )
            }),
    };
    let (tone, notice) = outcome.unwrap_or_else(|error| (Tone::Bad, explain(&error)));
    Input::Notice(tone, notice)
}

fn explain(error: &anyhow::Error) -> String {
    text::line(format!("{error:#}")).into()
}
