//! Links that are cut, frozen or refused.

use crate::machines::online;
use crate::prelude::*;
use crate::support::sshd::{Sshd, processes};

const SSH: &str = "exec ccbridge link'";

fn only(home: &Home, command: &str) -> u32 {
    wait_for(command, || <[u32; 1]>::try_from(processes(home, command)).ok())[0]
}

#[test]
fn a_link_heals_after_a_cut_a_freeze_and_a_restart_and_no_answer_is_kept() {
    let mut near = Home::new();
    let far = near.another();
    let sshd = Sshd::start(&mut near, &far, "/usr/bin/fish");
    sshd.install();
    near.configure("[[machines]]\nname = 'box'");
    let (screen, daemon, mut ctrl) = (Screen::start(&near), near.daemon(), Ctrl::subscribe(&near));
    near.machine("box", online);
    let session = Session::new(&far, "s");
    let (mut hook, request, card) =
        (session.bash("make"), ctrl.request("make"), screen.card("make"));
    let drops = |ctrl: &mut Ctrl| {
        ctrl.until("the link to drop", |state| {
            state["machines"][0]["state"] == "offline"
                && state["total"] == 0
                && state["requests"] == json!([])
        });
    };
    let heals = |ctrl: &mut Ctrl| {
        drops(ctrl);
        assert_eq!(ctrl.request("make")["id"], request["id"]);
    };

    signal(only(&near, SSH), Signal::KILL);
    screen.closes(&card);
    heals(&mut ctrl);

    // The answer reaches the far machine's pipe, where it must not be taken later.
    let relay = only(&far, "ccbridge link");
    signal(relay, Signal::STOP);
    assert_has(
        &near.cli(&["ok", id(&request)]).fails(2),
        "box: it stopped answering, so it is not known whether that arrived",
    );
    heals(&mut ctrl);
    signal(relay, Signal::CONT);
    wait_until("the old relay to end", || !processes(&far, "ccbridge link").contains(&relay));

    // A hook waits only 5 s for a new daemon, and a busy machine can take longer to log in.
    signal(hook.0.pid(), Signal::STOP);
    signal(only(&far, "ccbridged --detached"), Signal::KILL);
    drops(&mut ctrl);
    near.machine("box", online);
    signal(hook.0.pid(), Signal::CONT);
    assert_eq!(ctrl.request("make")["id"], request["id"]);
    assert_has(&near.cli(&["status"]).ok(), "last error the connection ended");

    drop(daemon);
    wait_until("the link to end with its daemon", || processes(&far, "ccbridge link").is_empty());
    near.configure("[[machines]]\nname = 'box'\nkeepalive_ms = 2000");
    let (_daemon, mut ctrl) = (near.daemon(), Ctrl::subscribe(&near));
    ctrl.request("make");
    signal(only(&near, SSH), Signal::STOP);
    heals(&mut ctrl);
    assert!(!hook.0.has_ended());
    ctrl.decide(&request, "deny");
    assert_eq!(hook.decision()["behavior"], "deny");
}

#[test]
fn a_refused_key_or_host_key_is_explained_and_not_tried_again_until_asked() {
    let mut near = Home::new();
    let far = near.another();
    let sshd = Sshd::start(&mut near, &far, "/bin/sh");
    let (known, key) = (near.read("ssh/known"), far.read("sshd/authorized"));
    near.write("ssh/known", "");
    assert_has(
        &near.cli(&["machine", "add", "box"]).fails(2),
        "run `ssh box` yourself and check the key",
    );
    assert_eq!(near.read("ssh/known"), "");
    near.write("ssh/known", &known);
    assert_has(
        &near.cli(&["machine", "add", "gone", "--via", "false"]).fails(2),
        "see that `false true` works",
    );
    assert_has(&near.cli(&["machine", "add", "dev@box"]).fails(2), "letters, digits");

    // Programs that cannot run there replace nothing.
    crate::support::home::PROGRAMS
        .iter()
        .for_each(|name| drop(near.script(&format!("other/{name}"), "exit 1")));
    let programs = near.path.join("other");
    assert_has(
        &near
            .cli(&["machine", "add", "box", "--yes", "--programs", programs.to_str().unwrap()])
            .fails(2),
        "cannot run on box",
    );
    assert_eq!(std::fs::read_dir(far.path.join(".local/bin")).unwrap().count(), 0);
    assert!(!near.has(".config/ccbridge/config.toml"));

    far.write("sshd/authorized", "");
    near.configure(
        "[[machines]]\nname = 'box'\n[[machines]]\nname = 'off'\nvia = 'echo >>~/tries; false'",
    );
    let logins = || sshd.log().matches("authenticating user dev").count();
    let (screen, _daemon) = (Screen::start(&near), near.daemon());
    assert_has(&screen.card("box is offline").body, "it refused the login");
    // A link that merely fails is tried three times meanwhile.
    wait_until("three tries", || near.has("tries") && near.read("tries").len() >= 3);
    assert_eq!((logins(), screen.all().len()), (1, 1));
    assert_has(&near.cli(&["machine", "list"]).ok(), "Permission denied (publickey)");
    assert_has(&near.cli(&["ls"]).ok(), "box and off are offline");
    assert_has(
        &near.cli(&["send", "box:api", "hello"]).fails(2),
        "box is offline: it refused the login",
    );
    let doctor = near.cli(&["doctor"]).out;
    assert_has(&doctor, "box is offline: it refused the login");
    assert!(!doctor.contains("dev@"), "{doctor}");

    sshd.install();
    far.write(
        "sshd/authorized",
        &format!(r#"restrict,command="~/.local/bin/ccbridge link" {key}"#),
    );
    assert_has(&near.cli(&["machine", "retry", "box"]).ok(), "box is online");
    assert_has(
        &near.cli(&["machine", "upgrade", "box", "--yes"]).fails(2),
        "the key may run only `ccbridge link`",
    );
}

#[test]
fn a_link_that_a_session_writes_into_the_config_waits_for_a_person() {
    let near = Home::new();
    let far = near.another();
    let _daemons = [near.daemon(), far.daemon()];
    near.configure("[[machines]]\nname = 'planted'\nvia = 'touch ~/ran; false'");
    health(&near, "config", "edits to machines wait");
    assert_has(
        &near.cli(&["machine", "add", "box", "--yes", "--via", &far.via()]).fails(2),
        "ccbridge config apply",
    );
    assert_eq!((near.json(&["machine"]), near.has("ran")), (json!({"machines": []}), false));
}

#[test]
fn a_ccbridge_that_knows_no_links_is_named_as_too_old() {
    let near = Home::new();
    near.script("old/ccbridge", "echo \"error: unrecognized subcommand '$1'\" >&2; exit 2");
    near.configure("[[machines]]\nname = 'box'\nvia = 'env PATH=$HOME/old:/usr/bin:/bin'");
    let _daemon = near.daemon();
    let error = near.machine("box", |it| it["state"] == "offline")["last_error"].take();
    assert_eq!(
        json!([error["cause"], error["fix"]]),
        json!(["too_old", "ccbridge machine upgrade box"])
    );
}

#[test]
fn a_far_daemon_is_started_again_where_its_terminals_hooks_look() {
    let near = Home::new();
    let mut far = near.another();
    far.install();
    let (_daemon, mut ctrl) = bridge(&near);
    let by_hand = far.daemon();
    // The link's login has no runtime folder of its own.
    let via = format!("{} env -u XDG_RUNTIME_DIR", far.via());
    near.cli(&["machine", "add", "box", "--yes", "--via", &via]).ok();
    let first = by_hand.pid();
    drop(by_hand);
    wait_until("a new daemon", || {
        far.cli(&["status", "--json"]).out.parse::<Value>().is_ok_and(|it| it["pid"] != first)
    });
    let session = Session::new(&far, "s");
    let (hook, request) = (session.bash("make"), ctrl.request("make"));
    ctrl.decide(&request, "once");
    assert_eq!(hook.decision()["behavior"], "allow");
    far.cli(&["uninstall", "--yes"]).ok();
}
