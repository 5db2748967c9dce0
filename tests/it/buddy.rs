//! The desk buddy. The stand-in fails a test in which any limit of the stock firmware is breached.

use crate::prelude::*;
use crate::support::bluez::{Bluez, Buddy, press};

const DESK: &str = "AA:BB:CC:DD:EE:01";
const SHELF: &str = "AA:BB:CC:DD:EE:02";
const OTHER: &str = "AA:BB:CC:DD:EE:03";
const CONFIG: &str = "[emit.ble]\nenabled = true\n\
    [[emit.ble.device]]\naddress = 'aa:bb:cc:dd:ee:01'\nnickname = 'desk'\n";

fn with<const N: usize>(buddies: [(&'static str, Buddy); N]) -> (Home, Bluez) {
    let mut home = Home::new();
    let bluez = Bluez::stopped(&mut home);
    buddies.into_iter().for_each(|(address, buddy)| bluez.add(address, buddy));
    bluez.start();
    home.configure(CONFIG);
    (home, bluez)
}

#[track_caller]
fn listed(home: &Home, address: &str, key: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    wait_for(&format!("{address} with {key} {value}"), || {
        let all = home.json(&["device", "list"]);
        list(&all["devices"])
            .iter()
            .find(|it| it["address"] == address && it[key] == value)
            .cloned()
    })
}

#[track_caller]
fn health(home: &Home, detail: &str) {
    wait_until(detail, || home.json(&["status"])["health"]["ble"]["detail"] == detail);
}

/// Proves that the link works in both directions.
#[track_caller]
fn round_trip(home: &Home, bluez: &Bluez, address: &str, command: &str) {
    let session = Session::new(home, command);
    let hook = session.bash(command);
    bluez.say(address, press(&bluez.prompt(address, command), "once"));
    assert_eq!(hook.decision()["behavior"], "allow");
}

#[test]
fn a_press_approves_a_real_prompt_and_clears_the_other_device() {
    let (home, bluez) = with([(DESK, Buddy::paired(23)), (SHELF, Buddy::paired(517))]);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([bash("touch made"), say("finished")]);
    let id = bluez.prompt(DESK, "touch made");
    assert_eq!(bluez.prompt(SHELF, "touch made"), id);
    assert!(!home.has("proj/made"));

    bluez.say(DESK, press(&id, "once"));
    ctrl.turn("finished");
    assert!(home.has("proj/made"));
    bluez.shows(SHELF, |screen| screen.get("prompt").is_none());
    let row = home.row(&id, confirmed);
    let by = json!([row["outcome"], row["via"], row["client"]]);
    assert_eq!(by, json!(["allowed", "buddy", format!("desk ({DESK})")]));
    assert_has(&home.cli(&["history"]).ok(), "you, buddy desk");
}

#[test]
fn a_crowd_fits_either_mtu_after_the_time_and_the_owner() {
    let (mut home, bluez) = with([(DESK, Buddy::paired(23)), (SHELF, Buddy::paired(517))]);
    home.set_env("TZ", "America/Phoenix");
    home.write(".gitconfig", &format!("[user]\nname = {}", "é".repeat(30)));
    let _daemon = home.daemon();
    let sessions: Vec<_> = (0..12).map(|n| Session::new(&home, &format!("{n:036}"))).collect();
    let command = format!("echo \"{}\" && rm -rf build", "語".repeat(900));
    let _hooks: Vec<_> = sessions.iter().map(|session| session.bash(&command)).collect();

    for (address, chunk) in [(DESK, 20), (SHELF, 512)] {
        let screen = bluez.shows(address, |screen| screen["waiting"] == 12);
        assert_eq!(screen["prompt"]["hint"], "echo \"語語語語[...]\" && rm -rf build");
        assert!((2..12).contains(&list(&screen["prompts"]).len()));
        assert_eq!(bluez.with(address, |buddy| buddy.longest_write), chunk);
        let lines = bluez.lines(address);
        assert_eq!(lines[0]["time"][1], -25200);
        assert_eq!(lines[1], json!({"cmd": "owner", "name": "é".repeat(15)}));
    }
}

#[test]
fn with_nothing_new_the_heartbeat_is_repeated() {
    let (home, bluez) = with([(DESK, Buddy::paired(517))]);
    let _daemon = home.daemon();
    wait_until(
        "the same heartbeat twice",
        || matches!(&bluez.lines(DESK)[..], [.., a, b] if a == b && a["msg"] == "no sessions"),
    );
}

#[test]
fn only_what_is_paired_offers_the_service_and_is_not_disabled_gets_a_link() {
    let mut mouse = Buddy::paired(23);
    mouse.service = "00001812-0000-1000-8000-00805f9b34fb";
    let (home, bluez) = with([
        (DESK, Buddy::paired(517)),
        (SHELF, Buddy::paired(517)),
        (OTHER, Buddy::stranger()),
        ("AA:BB:CC:DD:EE:04", mouse),
    ]);
    home.configure(&format!("{CONFIG}[[emit.ble.device]]\naddress = '{SHELF}'\ndisabled = true"));
    let _daemon = home.daemon();
    round_trip(&home, &bluez, DESK, "one");
    health(&home, "1 of 2 devices linked");
    listed(&home, SHELF, "link", "disabled");
    for address in [SHELF, OTHER, "AA:BB:CC:DD:EE:04"] {
        assert_eq!(bluez.with(address, |buddy| buddy.connects), 0);
    }

    bluez.pair(OTHER);
    round_trip(&home, &bluez, OTHER, "two");
    bluez.remove(OTHER);
    health(&home, "1 of 2 devices linked");
    bluez.add(OTHER, Buddy::paired(23));
    round_trip(&home, &bluez, OTHER, "three");
    assert_eq!(bluez.with(DESK, |buddy| buddy.connects), 1);
}

#[test]
fn stale_presses_garbage_and_foreign_commands_change_nothing() {
    let (home, bluez) = with([(DESK, Buddy::paired(517))]);
    let (_daemon, mut ctrl) = bridge(&home);
    let (session, asker) = (Session::new(&home, "s"), Session::new(&home, "asker"));
    let questions = json!({"questions": [question("Which?", &["a", "b"], false)]});
    let _question = asker.ask(call("AskUserQuestion", questions));
    let asked = ctrl.request("Which?");
    let screen = bluez.shows(DESK, |screen| screen["waiting"] == 1);
    assert_eq!((screen.get("prompt"), screen.get("prompts")), (None, None));

    let first = session.bash("first");
    let stale = bluez.prompt(DESK, "first");
    bluez.say(DESK, press(&stale, "once"));
    assert_eq!(first.decision()["behavior"], "allow");
    let second = session.bash("second");
    let live = bluez.prompt(DESK, "second");
    bluez.imitate(DESK, press(&live, "once"));
    bluez.say(DESK, b"\xff\0{{\n[]\n");
    for line in [
        press(&stale, "once"),
        press(&live, "always"),
        press("", "once"),
        press(id(&asked), "deny"),
        " ".repeat(5000) + &press(&live, "once"),
        format!("{}\n", json!({"cmd": "permission", "target": "s", "decision": "once"})),
        format!("{}\n", json!({"cmd": "pass", "id": live})),
    ] {
        bluez.say(DESK, line);
    }
    // Lines are taken in order, so the denial is proof that nothing before it answered.
    press(&live, "deny").bytes().for_each(|byte| bluez.say(DESK, [byte]));
    assert_eq!(second.decision()["behavior"], "deny");
    assert_eq!(home.json(&["ls"])["requests"][0]["id"], asked["id"]);
}

#[test]
fn a_device_made_for_0_1_3_gets_its_acks_and_keeps_its_prompt() {
    let mut old = Buddy::paired(185);
    old.firmware.mute = true;
    let (home, bluez) = with([(DESK, old)]);
    let _daemon = home.daemon();
    let session = Session::new(&home, "s");
    let hook = session.bash("make");
    let screen = bluez.shows(DESK, |screen| screen["prompts"][0]["hint"] == "make");
    assert_eq!(screen["sessions"][0]["id"], screen["prompts"][0]["session_id"]);

    bluez.say(
        DESK,
        "{\"cmd\":\"status\"}\n{\"cmd\":\"name\",\"name\":\"\\u001b[2J\"}\n{\"cmd\":\"unpair\"}\n",
    );
    let acks = wait_for("three acks", || {
        let acks: Vec<_> =
            bluez.lines(DESK).into_iter().filter(|line| line["ok"] == true).collect();
        (acks.len() == 3).then_some(acks)
    });
    assert_eq!([&acks[0]["ack"], &acks[1]["ack"], &acks[2]["ack"]], ["status", "name", "unpair"]);
    assert_eq!(acks[0]["data"]["name"], "ccbridge");
    assert_has(&home.cli(&["device", "list"]).ok(), "calls itself ⟨ESC⟩[2J");
    assert_has(&home.cli(&["device", "name", "Pip"]).fails(2), "did not acknowledge");
    bluez.say(DESK, press(id(&screen["prompts"][0]), "once"));
    assert_eq!(hook.decision()["behavior"], "allow");
}

#[test]
fn a_slow_device_delays_nobody_and_then_gets_only_the_newest() {
    let (home, bluez) = with([(DESK, Buddy::paired(517)), (SHELF, Buddy::paired(23))]);
    let _daemon = home.daemon();
    listed(&home, SHELF, "link", "linked");
    bluez.with(SHELF, |buddy| buddy.held = Some(vec![]));
    round_trip(&home, &bluez, DESK, "one");
    round_trip(&home, &bluez, DESK, "missed");
    let session = Session::new(&home, "s");
    let _hook = session.bash("newest");
    bluez.prompt(DESK, "newest");
    bluez.catch_up(SHELF);
    bluez.prompt(SHELF, "newest");
    assert!(bluez.lines(SHELF).iter().all(|line| line["prompt"]["hint"] != "missed"));
}

#[test]
fn range_power_and_a_restart_of_bluez_all_heal() {
    let (home, bluez) = with([(DESK, Buddy::paired(23))]);
    let daemon = home.daemon();
    round_trip(&home, &bluez, DESK, "at first");
    let connections = bluez.connections_of(daemon.pid());

    bluez.walk_away(DESK);
    listed(&home, DESK, "link", "away");
    bluez.come_back(DESK);
    round_trip(&home, &bluez, DESK, "back in range");

    bluez.power(false);
    health(&home, "the Bluetooth adapter is switched off");
    bluez.power(true);
    round_trip(&home, &bluez, DESK, "switched on");

    bluez.kill();
    health(&home, "no Bluetooth: bluetoothd is not running");
    assert_eq!(home.json(&["device", "list"])["devices"], json!([]));
    bluez.start();
    round_trip(&home, &bluez, DESK, "restarted");
    let greetings = bluez.lines(DESK).iter().filter(|line| line["cmd"] == "owner").count();
    assert_eq!((greetings, bluez.with(DESK, |buddy| buddy.subscriptions)), (4, 4));
    wait_until("the old links' connections to close", || {
        bluez.connections_of(daemon.pid()) == connections
    });

    home.cli(&["config", "set", "emit.ble.enabled", "false"]).ok();
    wait_until("both of BLE's to close", || bluez.connections_of(daemon.pid()) == connections - 2);
}

#[test]
fn a_background_request_is_held_only_while_a_device_is_linked() {
    let (home, bluez) = with([(DESK, Buddy::paired(517))]);
    let _daemon = home.daemon();
    listed(&home, DESK, "link", "linked");
    let session = Session::new(&home, "s");
    let ask = || session.ask(from_agent(call("Bash", json!({"command": "make"}))));
    let held = ask();
    bluez.say(DESK, press(&bluez.prompt(DESK, "make"), "once"));
    assert_eq!(held.decision()["behavior"], "allow");
    home.cli(&["config", "set", "approvals.timeout_ms", "600000"]).ok();
    let plan = session.ask(from_agent(call("ExitPlanMode", json!({"plan": "Paint it"}))));
    assert_eq!(plan.output(), "");
    bluez.remove(DESK);
    health(&home, "no buddy is paired");
    assert_eq!(ask().output(), "");
}

#[test]
fn devices_are_listed_named_and_unpaired_but_not_by_a_session() {
    let (home, bluez) = with([(DESK, Buddy::paired(23)), (SHELF, Buddy::paired(517))]);
    let _daemon = home.daemon();
    health(&home, "2 of 2 devices linked");
    listed(&home, DESK, "battery_pct", 87);
    let table = home.cli(&["device", "list"]).ok();
    assert_has(&table, &format!("desk         {DESK}  linked  yes        87%, on USB"));

    assert_has(&home.cli(&["device", "name", "Pip"]).fails(2), "could mean 2 devices");
    assert_has(&home.cli(&["device", "name", "attic", "Pip"]).fails(1), "no device is called");
    assert_has(&home.cli(&["device", "name", "desk", &"é".repeat(12)]).fails(2), "1 to 23 bytes");
    home.cli(&["device", "name", "desk", "Pip"]).ok();
    listed(&home, DESK, "own_name", "Pip");

    let session = Session::new(&home, "s");
    let _hook = session.bash("make");
    bluez.prompt(DESK, "make");
    for arguments in [["device", "name", "desk", "Mine"], ["device", "unpair", "desk", "--yes"]] {
        let mut command = home.cli_command(&arguments);
        assert_has(
            &Output::of(command.env("CLAUDE_PID", session.pid.to_string())).fails(2),
            "only a person",
        );
    }
    assert_has(&home.cli(&["device", "unpair", "desk"]).fails(2), "--yes");
    let said = home.cli(&["device", "unpair", &SHELF.to_lowercase(), "--yes"]).ok();
    assert_has(&said, &format!("bluetoothctl remove {SHELF}"));
    let unpaired = |address| bluez.lines(address).contains(&json!({"cmd": "unpair"}));
    assert_eq!((unpaired(DESK), unpaired(SHELF)), (false, true));

    bluez.walk_away(DESK);
    listed(&home, DESK, "link", "away");
    assert_has(&home.cli(&["device", "name", "desk", "Pop"]).fails(2), "is not linked");
}

#[test]
fn selftest_lists_the_buddy_and_takes_its_press() {
    let (home, bluez) = with([(DESK, Buddy::paired(517))]);
    let _bridge = bridge(&home);
    health(&home, "1 of 1 device linked");
    let mut selftest = Lines::of(&mut home.cli_command(&["selftest"]));
    selftest.until("1 of 1 device linked");
    let screen = bluez.shows(DESK, |screen| screen.get("prompt").is_some());
    bluez.say(DESK, press(id(&screen["prompt"]), "once"));
    selftest.until("Approved by desk");
}

#[test]
fn doctor_explains_the_pairing_faults() {
    let mut home = Home::new();
    let bluez = Bluez::stopped(&mut home);
    home.configure(CONFIG);
    let finds = |what: &str, fix: &str| {
        let report = home.cli(&["doctor", "--json"]).out;
        assert_has(&report, what);
        assert_has(&report, fix);
        assert!(!report.contains(DESK));
    };
    finds("bluetoothd is not running", "enable --now bluetooth");
    bluez.start();
    bluez.power(false);
    finds("switched off", "bluetoothctl power on");
    bluez.power(true);
    finds("none is paired", "pair ADDRESS");
    bluez.add(DESK, Buddy::stranger());
    finds("seen, but is not paired", "pair ADDRESS");

    let _daemon = home.daemon();
    bluez.with(DESK, |buddy| (buddy.lost_keys, buddy.firmware.unencrypted) = (true, true));
    bluez.pair(DESK);
    listed(&home, DESK, "link", "failing");
    wait_until("status to say so", || {
        home.json(&["status"])["health"]["ble"]["state"] == "failing"
    });
    finds("lost its keys", "bluetoothctl remove");
    bluez.with(DESK, |buddy| buddy.lost_keys = false);
    listed(&home, DESK, "link", "linked");
    listed(&home, DESK, "encrypted", false);
    finds("not encrypted", "bluetoothctl remove");
}

#[test]
fn with_no_bluetooth_it_says_so_once_and_when_off_it_leaves_the_bus_alone() {
    let mut home = Home::new();
    let socket = home.root.path().join("run/system");
    home.set_env("DBUS_SYSTEM_BUS_ADDRESS", format!("unix:path={}", socket.display()));
    // A bus that hangs up on everybody.
    let bus = std::os::unix::net::UnixListener::bind(socket).unwrap();
    bus.set_nonblocking(true).unwrap();
    let _daemon = home.daemon();
    health(&home, "not turned on");
    assert_has(&home.cli(&["device", "list"]).ok(), "not turned on");
    assert!(bus.accept().is_err());

    home.cli(&["config", "set", "emit.ble.enabled", "true"]).ok();
    for _ in 0..3 {
        wait_for("another try", || bus.accept().ok());
    }
    health(&home, "no Bluetooth: there is no system bus");
    assert_eq!(home.log().matches("no Bluetooth").count(), 1);
}
