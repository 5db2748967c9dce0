//! What a person reads on each server is what will run.

use super::servers::{SHELLS, Server, Shell};
use crate::prelude::*;

#[test]
fn no_server_drops_or_garbles_part_of_a_command_a_title_or_a_notice() {
    for shell in SHELLS {
        let home = Home::new();
        let server = Server::start(&home, shell);
        let (_daemon, mut ctrl) = bridge(&home);
        let session = Session::new(&home, "s");
        let read = |shown: &str| match shell {
            Shell::Noctalia5 | Shell::Gnome(_) | Shell::Kde => shown.to_owned(),
            _ => shown.replace('＜', "<"),
        };
        for command in ["sort <in.txt >out.txt", "a && b <b>c</b> '&lt;'"] {
            let (hook, request) = (session.bash(command), ctrl.request(command));
            let card = server.popup(id(&request));
            assert_eq!(read(card.body.lines().next().unwrap()), command);
            if !shell.has_buttons() {
                assert_has(&card.body, &format!("ccbridge ok {}", id(&request)));
            }
            drop(hook);
            server.closes(&card);
        }
        let _hook = session.ask(call("<a>&amp;", json!({})));
        assert_has(&read(&server.popup("approve").title), "approve <a>&amp;?");

        home.cli(&["config", "set", "focus.command", "echo '<x> *y*' >&2; false"]).ok();
        server.click_body(&server.popup("approve"));
        assert_has(&read(&server.popup("cannot go to").body.replace('\n', "")), "<x> *y*");
    }
}

#[test]
fn both_ends_of_a_long_command_and_the_id_are_within_the_lines_that_show() {
    for shell in SHELLS {
        let home = Home::new();
        let server = Server::start(&home, shell);
        let (_daemon, mut ctrl) = bridge(&home);
        let session = Session::new(&home, "s");
        let _hook = session.bash(&format!("echo {}; rm -r END", "word ".repeat(200)));
        let body = server.popup(id(&ctrl.request("echo"))).body.replace('\n', "");
        for part in ["cut⟩ echo", "rm -r END"] {
            assert_has(&body, part);
        }
    }
}

#[test]
fn done_gives_way_to_three_requests_only_before_gnome_48() {
    for (version, has_room) in
        [("3.38.6", false), ("47.2", false), ("48.beta", true), ("49.0", true)]
    {
        let home = Home::new();
        home.configure("emit.notify.turn_done.idle_grace_ms = 0");
        let server = Server::start(&home, Shell::Gnome(version));
        let _daemon = home.daemon();
        let [asking, done] = ["a", "b"].map(|id| Session::new(&home, id));
        done.event("Stop", json!({"last_assistant_message": "Finished", "background_tasks": []}));
        server.popup("Finished");
        let _hooks = ["one", "two", "three"]
            .map(|job| (asking.bash(&format!("job {job}")), server.popup(&format!("job {job}"))));
        let open: Vec<_> = server.state().popups.iter().map(|popup| popup.open).collect();
        assert_eq!(open, [has_room, true, true, true], "{version}");
    }
}
