//! What holds for every command: overlap, the schema, and the log.

use std::collections::BTreeSet;
use std::io::Write;

use crate::prelude::*;

const MANUAL: &str = include_str!("../../docs/protocol.md");

fn next_ack(ctrl: &mut Ctrl) -> Value {
    std::iter::from_fn(|| ctrl.read()).find(|line| line.get("ack").is_some()).unwrap()
}

fn write_all(ctrl: &mut Ctrl, commands: &[Value]) {
    let lines: String = commands.iter().map(|command| format!("{command}\n")).collect();
    ctrl.reader.get_mut().write_all(lines.as_bytes()).unwrap();
}

#[test]
fn a_task_get_that_waits_holds_up_nothing_and_acks_without_ref_keep_their_order() {
    let desk = Desk::new();
    let task = desk.home.json(&["task", "new", "-p", "x"]);
    let session = Session::new(&desk.home, "s");
    let (mut ctrl, hook) = (Ctrl::subscribe(&desk.home), session.bash("make"));
    let request = ctrl.request("make");
    write_all(
        &mut ctrl,
        &[
            json!({"cmd": "task_get", "task_id": task["task_id"], "wait_ms": 60_000}),
            json!({"cmd": "permission", "id": id(&request), "decision": "once"}),
            json!({"cmd": "ping", "ref": 1}),
        ],
    );
    assert_eq!(next_ack(&mut ctrl), json!({"ack": "ping", "ok": true, "ref": 1}));
    assert_eq!(hook.decision()["behavior"], "allow");
    ctrl.gone(&request);

    desk.home.cli(&["task", "cancel", task["task_id"].as_str().unwrap()]).ok();
    let waited = next_ack(&mut ctrl);
    assert_eq!(json!([waited["ack"], waited["data"]["status"]]), json!(["task_get", "CANCELLED"]));
    assert_eq!(next_ack(&mut ctrl), json!({"ack": "permission", "ok": true}));
}

#[test]
fn commands_without_ref_are_carried_out_in_order_however_many_come_at_once() {
    let home = Home::new();
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::connect(&home));
    let round = ["workspace_trust", "workspace_list", "workspace_revoke", "workspace_list"];
    let names = round.repeat(40);
    let commands = names.iter().map(|name| json!({"cmd": name, "path": home.project, "ref": null}));
    write_all(&mut ctrl, &commands.collect::<Vec<_>>());
    for (place, name) in names.into_iter().enumerate() {
        let ack = next_ack(&mut ctrl);
        assert_eq!(ack["ack"], name);
        assert_eq!(list(&ack["data"]["workspaces"]).len(), usize::from(place % 4 < 2), "{place}");
    }
}

#[test]
fn a_subscription_begins_in_its_turn() {
    let home = Home::new();
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::connect(&home));
    let subscribe = json!({"cmd": "subscribe", "topics": ["heartbeat"]});
    write_all(
        &mut ctrl,
        &[json!({"cmd": "away", "on": true}), json!({"cmd": "tokens"}), subscribe],
    );
    for name in ["away", "tokens", "subscribe"] {
        assert_eq!(ctrl.read().unwrap()["ack"], name);
    }
    assert_eq!(ctrl.read().unwrap()["away"], true);
}

fn code_words(text: &str) -> BTreeSet<&str> {
    text.split('`').skip(1).step_by(2).collect()
}

/// The rows of the tables whose first heading is this.
fn rows(heading: &str) -> Vec<Vec<&'static str>> {
    let tables = MANUAL.split("\n\n").filter(|table| table.starts_with(&format!("| {heading} |")));
    let rows = tables.flat_map(|table| table.lines().skip(2));
    rows.map(|row| row.split('|').skip(1).collect()).collect()
}

fn fields(schema: &Value) -> BTreeSet<&str> {
    schema["properties"].as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn the_manual_and_the_schema_have_the_same_commands_fields_and_errors() {
    let schema: Value = serde_json::from_str(&Home::new().cli(&["schema"]).ok()).unwrap();
    let types = &schema["$defs"];
    let first_column = |heading| -> BTreeSet<_> {
        rows(heading).iter().flat_map(|row| code_words(row[0])).collect()
    };
    let name = |command: &Value| command["properties"]["cmd"]["const"].as_str().unwrap().to_owned();
    let commands = list(&types["Command"]["oneOf"]);
    let listed: BTreeSet<_> = first_column("`cmd`").into_iter().map(String::from).collect();
    assert_eq!(listed, commands.iter().map(name).collect());
    for command in commands {
        let (name, rows) = (name(command), rows("`cmd`"));
        let row = rows.iter().find(|row| code_words(row[0]).contains(&*name)).unwrap();
        let mut documented = code_words(row[1]);
        documented.insert("cmd");
        documented.extend(
            row[1].contains("A target").then_some(["id", "target", "only"]).into_iter().flatten(),
        );
        documented.extend(
            row[0]
                .contains(&format!("`{name}` *"))
                .then_some(["env", "agent", "executable"])
                .into_iter()
                .flatten(),
        );
        assert_eq!(&fields(command) - &documented, BTreeSet::new(), "fields of {name}");
    }
    for (heading, name) in [
        ("A request has", "Request"),
        ("A session has", "Session"),
        ("A row has", "HistoryRow"),
        ("A heartbeat has", "Snapshot"),
    ] {
        assert_eq!(first_column(heading), fields(&types[name]), "{name}");
    }
    let codes = list(&types["Code"]["enum"]).iter().map(|code| code.as_str().unwrap());
    assert_eq!(first_column("`error`"), codes.collect());

    // Each command's ack has the type of its own reply.
    let replies = list(&types["Ack"]["allOf"]);
    let of_status = replies.iter().find(|it| it["if"]["properties"]["ack"]["const"] == "status");
    assert_eq!(of_status.unwrap()["then"]["properties"]["data"]["$ref"], "#/$defs/Status");
    assert_eq!(replies.len(), commands.len());
}

#[test]
fn the_debug_log_follows_a_request_from_its_hook_to_its_answer() {
    let mut home = Home::new();
    home.set_env("RUST_LOG", "debug");
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let hook = session.bash("make");
    let request = ctrl.request("make");
    ctrl.decide(&request, "once");
    hook.decision();
    wait_until("the last line", || home.log().contains("its hook is answered"));
    let log = home.log();
    let mut lines = log.lines().filter(|line| line.contains(&format!("request={}", id(&request))));
    for step in [
        ": Pending",
        "its hook waits",
        "an answer has arrived",
        ": Allowed via ",
        "its hook is answered",
    ] {
        assert!(lines.any(|line| line.contains(step)), "{step}");
    }
}
