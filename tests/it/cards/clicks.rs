//! A click on a card's body decides nothing, and loses no card that is still needed.

use super::servers::{SHELLS, Server, Shell};
use crate::prelude::*;

#[test]
fn a_click_on_the_body_decides_nothing_and_the_card_returns() {
    let choice = json!({"questions": [question("Which?", &["A", "B"], false)]});
    let asks = [
        ("approve Bash?", call("Bash", json!({"command": "make"}))),
        ("approve Bash?", from_agent(call("Bash", json!({"command": "make"})))),
        ("has a question", call("AskUserQuestion", choice)),
        ("has a plan", call("ExitPlanMode", json!({"plan": "# Do it"}))),
    ];
    for shell in SHELLS {
        let home = Home::new();
        let server = Server::start(&home, shell);
        let (_daemon, mut ctrl) = bridge(&home);
        let session = Session::new(&home, "s");
        for (title, ask) in &asks {
            let (mut hook, card) = (session.ask(ask.clone()), server.popup(title));
            server.click_body(&card);
            let again = server.popup_after(card.id, title);
            assert_eq!(again.keys, card.keys);
            server.click_body(&server.popup("cannot go to"));
            assert!(!hook.0.has_ended(), "{title} on {shell:?}");
            assert_eq!(list(&home.json(&["ls"])["requests"]).len(), 1);
            drop(hook);
            ctrl.requests(0);
            server.closes(&again);
        }
    }
}

#[test]
fn dunsts_middle_click_closes_a_card_which_returns_too() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let _daemon = home.daemon();
    let session = Session::new(&home, "s");
    let mut hook = session.ask(from_agent(call("Bash", json!({"command": "make"}))));
    let card = screen.card("make");
    screen.wait_drawn();
    let click = "search --sync --onlyvisible --class Dunst mousemove --window %1 30 30 click 2";
    Output::of(home.command("xdotool").env("DISPLAY", &screen.display).args(click.split(' '))).ok();
    screen.closes(&card);
    screen.card("cannot go to");
    assert!(screen.card("make").id > card.id && !hook.0.has_ended());
}

#[test]
fn a_click_on_the_body_of_a_tasks_card_decides_nothing() {
    let mut desk = Desk::new();
    let task = desk.submit_trusted("ask", [bash("touch made"), say("Finished.")]);
    desk.until(&task, "NEEDS_INPUT");
    for shell in SHELLS {
        desk.daemon = None;
        let server = Server::start(&desk.home, shell);
        desk.restart();
        let card = server.popup("touch made");
        server.click_body(&card);
        let again = server.popup_after(card.id, "touch made");
        assert!(!desk.home.has("proj/made") && !server.has_shown("has no terminal"), "{shell:?}");
        if shell == SHELLS[SHELLS.len() - 1] {
            server.press(&again, "once");
            assert_eq!(server.popup("is done").keys, [""; 0]);
        }
    }
    assert!(desk.home.has("proj/made"));
}

#[test]
fn a_card_stays_away_once_its_terminal_is_reached_unless_that_shows_no_prompt() {
    for shell in [Shell::Noctalia5, Shell::Cosmic, Shell::Kde] {
        let home = Home::new();
        home.configure("focus.command = 'echo >>~/went'");
        let server = Server::start(&home, shell);
        let _daemon = home.daemon();
        let session = Session::new(&home, "s");
        let (_hook, seen) = (session.bash("make seen"), server.popup("make seen"));
        server.click_body(&seen);
        wait_until("focus.command", || home.has("went"));

        let hook = session.ask(from_agent(call("Bash", json!({"command": "make hidden"}))));
        let hidden = server.popup("make hidden");
        server.click_body(&hidden);
        let again = server.popup_after(hidden.id, "make hidden");
        assert_eq!((again.id, home.read("went").len()), (3, 2), "{shell:?}");
        // Only a real dismissal leaves it to the terminal.
        server.dismiss(&again);
        assert_eq!(hook.output(), "");
    }
}

#[test]
fn a_button_works_whichever_signal_comes_first_and_a_late_one_says_so() {
    for shell in [Shell::Cosmic, Shell::Gnome("48.1")] {
        let home = Home::new();
        let server = Server::start(&home, shell);
        let _daemon = home.daemon();
        let session = Session::new(&home, "s");
        let hook = session.ask(from_agent(call("Bash", json!({"command": "make"}))));
        let card = server.popup("make");
        server.press(&card, "once");
        assert_eq!(hook.decision()["behavior"], "allow");

        let (hook, card) = (session.bash("make late"), server.popup("make late"));
        let mut ctrl = Ctrl::subscribe(&home);
        let request = ctrl.request("make late");
        ctrl.decide(&request, "once");
        assert_eq!(hook.decision()["behavior"], "allow");
        server.closes(&card);
        server.press(&card, "deny");
        server.popup("came too late");
    }
}
