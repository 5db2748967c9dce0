//! How soon what happens in a real terminal shows in the daemon.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::json;

use crate::support::api::bash;
use crate::support::claude::Claude;
use crate::support::ctrl::Ctrl;
use crate::support::home::Home;
use crate::support::screen::Screen;
use crate::support::signal;
use crate::{Figure, figure, median};

const ANSWERS: usize = 10;

pub fn changes() -> Vec<Figure> {
    let home = Home::new();
    let screen = Screen::start(&home);
    home.cli(&["setup", "--no-service"]).ok();
    let (_daemon, mut ctrl, claude) = (home.daemon(), Ctrl::subscribe(&home), Claude::start(&home));
    let milliseconds = |since: Instant| since.elapsed().as_secs_f64() * 1000.0;
    let times = Vec::from_iter(["Escape", "Enter"].iter().cycle().take(ANSWERS).map(|key| {
        claude.go([bash("touch made; sleep 1")]);
        let (request, card) = (ctrl.request("touch made"), screen.card("touch made"));
        let pressed = claude.answer("Do you want to proceed?", key);
        ctrl.gone(&request);
        screen.closes(&card);
        let took = milliseconds(pressed);
        ctrl.session("idle", |session| session["state"] == "idle");
        took
    }));
    let detail = format!("the slowest of {ANSWERS}; the median is {:.0}", median(times.clone()));
    let slowest = times.into_iter().fold(0.0, f64::max);

    claude.go([bash("touch last")]);
    ctrl.request("touch last");
    let killed = Instant::now();
    signal(claude.terminal.pid, Signal::KILL);
    ctrl.until("no session", |state| state["total"] == 0 && state["requests"] == json!([]));
    vec![
        figure("An answer in the terminal closes its card, ms", slowest, 500.0, detail),
        figure("A killed session is gone, ms", milliseconds(killed), 1000.0, String::new()),
    ]
}
