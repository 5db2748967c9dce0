//! What earlier versions left on disk keeps opening, and what cannot be opened is kept.

use std::fs;
use std::path::{Path, PathBuf};

use crate::prelude::*;

const STATE: &str = ".local/state/ccbridge";
/// Each schema, with its file and the commands that read all of it.
const DATABASES: [(&str, &str, &[&str]); 3] = [
    ("main", "ccbridge.db", &["history"]),
    ("ledger", "ledger.db", &["tokens --by session", "tokens --by model", "tokens --by day"]),
    ("tasks", "tasks.db", &["task list", "events", "workspace list"]),
];

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn restore(home: &Home, fixture: &str, file: &str) -> PathBuf {
    let path = home.write(&format!("{STATE}/{file}"), "");
    fs::copy(source(&format!("tests/fixtures/{fixture}.db")), &path).unwrap();
    path
}

#[track_caller]
fn approves(home: &Home) {
    let (session, mut ctrl) = (Session::new(home, "s"), Ctrl::subscribe(home));
    let hook = session.bash("make");
    let request = ctrl.request("make");
    ctrl.decide(&request, "once");
    assert_eq!(hook.decision()["behavior"], "allow");
}

/// The JSON may have grown since it was frozen.
#[track_caller]
fn assert_holds(now: &Value, frozen: &Value) {
    match frozen {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| assert_holds(&now[key], field))
        }
        Value::Array(items) => {
            assert_eq!(list(now).len(), items.len(), "{now}");
            list(now).iter().zip(items).for_each(|(now, item)| assert_holds(now, item));
        }
        _ => assert_eq!(now, frozen),
    }
}

/// A new migration needs `NAME.db`, and `NAME.json` with what each command then printed.
#[test]
fn a_frozen_database_of_each_schema_version_opens_whole() {
    for migration in fs::read_dir(source("src/store/migrations")).unwrap() {
        let name = migration.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned();
        let (_, file, commands) =
            DATABASES.iter().find(|database| name.starts_with(database.0)).unwrap();
        let frozen: Value = fs::read_to_string(source(&format!("tests/fixtures/{name}.json")))
            .unwrap()
            .parse()
            .unwrap();
        assert!(commands.iter().all(|command| frozen[command].is_object()));
        let home = Home::new();
        restore(&home, &name, file);
        home.configure("history.retention_days = 100000");
        let _daemon = home.daemon();
        for (command, printed) in frozen.as_object().unwrap() {
            let words = shlex::split(command).unwrap();
            let output = home
                .cli_command(&[])
                .args(words)
                .arg("--json")
                .env("CLAUDE_CONFIG_DIR", "/home/dev/.claude")
                .output();
            assert_holds(&serde_json::from_slice(&output.unwrap().stdout).unwrap(), printed);
        }
    }
}

#[test]
fn a_newer_database_is_refused_untouched_and_approvals_work() {
    let home = Home::new();
    let files = DATABASES.map(|(schema, file, _)| {
        let path = restore(&home, &format!("{schema}-01"), file);
        // As a crash leaves it, with the newest change in the journal alone.
        let db = rusqlite::Connection::open(&path).unwrap();
        db.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
            .unwrap();
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA user_version = 999").unwrap();
        [path.with_extension("db-wal"), path]
    });
    let bytes =
        || files.as_flattened().iter().map(|file| fs::read(file).unwrap()).collect::<Vec<_>>();
    let (before, daemon) = (bytes(), home.daemon());
    approves(&home);
    for (.., commands) in DATABASES {
        let words: Vec<_> = commands[0].split(' ').collect();
        assert_has(&home.cli(&words).fails(2), "a newer ccbridge wrote it");
    }
    assert_has(&home.cli(&["doctor"]).out, "upgrade ccbridge");
    assert!(daemon.terminate());
    assert!(bytes() == before);
}

#[test]
fn a_corrupt_database_is_set_aside_and_reported_and_approvals_work() {
    // Its header, the page that lists its tables, and its first table.
    for damaged in [0..100, 100..4096, 4096..8192] {
        let home = Home::new();
        let screen = Screen::start(&home);
        let broken = DATABASES.map(|(schema, file, _)| {
            let path = restore(&home, &format!("{schema}-01"), file);
            let mut bytes = fs::read(&path).unwrap();
            bytes[damaged.clone()].fill(b'x');
            fs::write(path, &bytes).unwrap();
            bytes
        });
        home.write(&format!("{STATE}/tokens.json"), r#"{"cumulative": 4200}"#);
        let _daemon = home.daemon();
        approves(&home);
        for ((_, file, commands), bytes) in DATABASES.into_iter().zip(broken) {
            health(&home, "set-aside", &format!("{file} was corrupt"));
            home.json(&commands[0].split(' ').collect::<Vec<_>>());
            let kept =
                fs::read_dir(home.path.join(STATE)).unwrap().map(|entry| entry.unwrap().path());
            let mut kept =
                kept.filter(|path| path.to_str().unwrap().contains(&format!("{file}.corrupt-")));
            assert!(kept.any(|path| fs::read(path).unwrap() == bytes));
        }
        screen.card("was corrupt");
        assert_eq!(home.json(&["history"])["rows"][0]["subject"], "make");
        assert_eq!(home.json(&["ls"])["tokens"], 4200);
    }
}

#[test]
fn an_upgrade_from_0_1_3_loses_nothing() {
    let home = Home::new();
    let config = include_str!("../fixtures/config-0.1.3.toml");
    home.configure(config);
    let (old, mine) = (
        json!({"type": "command", "command": "ccbridge-hook"}),
        json!({"type": "command", "command": "true"}),
    );
    let events = [
        "PreToolUse",
        "PostToolUse",
        "Notification",
        "Stop",
        "SessionStart",
        "SessionEnd",
        "UserPromptSubmit",
    ];
    let mut hooks: Value =
        events.into_iter().map(|event| (event, json!([{"hooks": [old]}]))).collect();
    hooks["PreToolUse"] = json!([{"hooks": [old, mine]}]);
    home.write(".claude/settings.json", &json!({"model": "opus", "hooks": hooks}).to_string());
    home.write(
        &format!("{STATE}/tokens.json"),
        r#"{"date": "2026-01-02", "today": 42, "cumulative": 9000}"#,
    );
    let added = json!({"ts": "2026-01-02T17:08:08Z", "op": "added", "pattern": "Bash(make)", "tool_use_id": "toolu_1",
        "session_id": "a9b117", "target": {"project_local": {"root": home.project}}});
    home.write(&format!("{STATE}/allowlist-additions.log"), &format!("{added}\n"));
    home.write(
        "proj/.claude/settings.local.json",
        r#"{"permissions":{"allow":["Bash(ls)","Bash(make)"]}}"#,
    );

    home.run("ccbridged", &["setup", "--no-service"]).ok();
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    ctrl.until("the old total", |state| state["tokens"] == 9000 && state["tokens_today"] == 0);
    assert_eq!(home.read(".config/ccbridge/config.toml"), config);
    assert_holds(&home.json(&["config", "show"])["config"], &toml::from_str(config).unwrap());
    let settings: Value = home.read(".claude/settings.json").parse().unwrap();
    assert_holds(
        &settings,
        &json!({"model": "opus", "hooks": {"PreToolUse": [{"hooks": [mine]}], "PostToolUse": null}}),
    );

    let claude = Claude::start(&home);
    claude.go([bash("touch made"), say("done")]);
    let request = ctrl.request("touch made");
    ctrl.decide(&request, "once");
    ctrl.turn("done");
    ctrl.until("the sum", |state| {
        state["tokens"] == 9000 + claude.api.bill()["output"].as_u64().unwrap()
    });
    assert!(home.has("proj/made"));
    home.run("ccbridged", &["undo-last-allow"]).ok();
    assert_eq!(
        home.read("proj/.claude/settings.local.json"),
        r#"{"permissions":{"allow":["Bash(ls)"]}}"#
    );
    assert!(home.read(&format!("{STATE}/allowlist-additions.log")).starts_with(&added.to_string()));
}
