//! What is shown of an Edit or a Write is what it will do to the file.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::servers::{SHELLS, Server};
use crate::prelude::*;
use crate::support::faults::{HungMount, fifo};

fn numbered(lines: usize) -> String {
    (1..=lines).map(|n| format!("line {n}\n")).collect()
}

fn action(home: &Home, request: &Value) -> Value {
    home.json(&["show", id(request)])["requests"][0]["action"].take()
}

#[test]
fn an_edit_of_two_distant_lines_shows_those_two() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let (old, path) = (numbered(13), home.write("proj/a.txt", &numbered(13)));
    let new = old.replace("line 1\n", "first\n").replace("line 13\n", "last\n");
    let claude = Claude::start(&home);
    let edit = json!({"file_path": path, "old_string": old, "new_string": new});
    claude.go([tool("Read", json!({"file_path": path})), tool("Edit", edit), say("Edited.")]);

    let card = screen.card("approve Edit?");
    assert_has(&card.body, "−2 +2 lines:\n│ - line 1\n│ + first\n│ - line 13\n│ + last\n");
    let shown = home.cli(&["show", id(&ctrl.request("a.txt"))]).ok();
    assert_has(&shown, "│   line 4\n  │   ⟨5 unchanged lines⟩\n  │   line 10\n");
    screen.click(&card, "once");
    wait_until("the edit", || home.read("proj/a.txt") == new);
}

#[test]
fn a_write_over_a_file_says_so_and_shows_what_is_lost() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    for (name, old, new, note) in [
        ("a.txt", numbered(72), "one\ntwo\n", "overwrites 72 lines, −72 +2 lines"),
        (
            "b.txt",
            "x\r\ny\r\n".into(),
            "x\nz\n",
            "overwrites 2 lines, −1 +1 lines, CRLF to LF on 1 line",
        ),
    ] {
        let path = home.write(&format!("proj/{name}"), &old);
        let write = tool("Write", json!({"file_path": name, "content": new}));
        claude.go([tool("Read", json!({"file_path": path})), write, say("Written.")]);
        let (request, card) = (ctrl.request(name), screen.card(name));
        assert_has(&card.body, note);
        for line in [
            format!("│ - {}", old.lines().last().unwrap()),
            format!("│ + {}", new.lines().last().unwrap()),
        ] {
            assert_has(&card.body, &line);
            assert_has(&home.cli(&["show", id(&request)]).ok(), &line);
        }
        assert_has(request["preview"].as_str().unwrap(), "(overwrites)");
        screen.click(&card, "once");
        wait_until("the write", || fs::read_to_string(&path).unwrap() == new);
        ctrl.turn("Written");
    }
}

#[test]
fn one_change_in_a_large_file_is_what_show_and_the_phone_give() {
    let home = Home::new();
    home.configure("[emit.phone]\nafter_ms = 0\ncommand = 'printenv CCBRIDGE_BODY >~/phone'");
    let (_daemon, mut ctrl) = bridge(&home);
    let old = format!("{}\n", "x".repeat(1000)).repeat(1500);
    let path = home.write("proj/a", &format!("{old}before\n{old}"));
    let session = Session::new(&home, "s");
    let _hook = session
        .ask(call("Write", json!({"file_path": path, "content": format!("{old}after\n{old}")})));
    let shown = home.cli(&["show", id(&ctrl.request("proj/a"))]).ok();
    assert_has(&shown, "│ - before\n  │ + after\n");
    assert!(shown.len() < 20_000);
    wait_until("the phone", || home.has("phone") && home.read("phone").contains("+ after"));
    assert_has(&home.read("phone"), "overwrites 3001 lines, −1 +1 lines");
}

#[test]
fn a_notebook_edit_shows_the_cell_that_really_changes() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let cell = |source: &str| json!({"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": null, "source": [source]});
    let notebook = json!({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [cell("keep()"), cell("old()")]});
    let path = home.write("proj/n.ipynb", &notebook.to_string());
    let claude = Claude::start(&home);
    let edit = json!({"notebook_path": path, "cell_id": "cell-1", "new_source": "new()"});
    claude.go([
        tool("Read", json!({"file_path": path})),
        tool("NotebookEdit", edit),
        say("Edited."),
    ]);
    let request = ctrl.request("n.ipynb");
    assert_eq!(action(&home, &request)["body"], "- old()\n+ new()");
    ctrl.decide(&request, "once");
    ctrl.turn("Edited");
    let edited = home.read("proj/n.ipynb");
    assert!(edited.contains("keep()") && edited.contains("new()") && !edited.contains("old()"));
}

#[test]
fn a_file_that_cannot_be_compared_never_reads_as_new() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let at = |name: &str| home.project.join(name);
    fs::write(at("binary"), b"\x7fELF\0\0").unwrap();
    fs::write(at("latin1"), b"caf\xe9").unwrap();
    fs::File::create(at("huge")).unwrap().set_len(50_000_000).unwrap();
    fifo(at("fifo"));
    fs::create_dir(at("folder")).unwrap();
    let outside = home.write("elsewhere/rc", "kept\n");
    symlink(&outside, at("link")).unwrap();
    symlink(outside.parent().unwrap(), at("out")).unwrap();
    symlink(outside.with_file_name("missing"), at("dangling")).unwrap();
    symlink("loop", at("loop")).unwrap();
    fs::set_permissions(home.write("key", "secret\n"), fs::Permissions::from_mode(0o600)).unwrap();
    home.write("proj/ccbridge/config.toml", "token = 'secret'\n");
    home.configure("emit.phone.ntfy.token = 'secret'");
    fs::hard_link(home.path.join(".config/ccbridge/config.toml"), at("linked.toml")).unwrap();
    let _mount = HungMount::at(at("mount"));

    let session = Session::new(&home, "s");
    let via = format!("via symlink to {}", outside.parent().unwrap().display());
    for (name, note, warning) in [
        (
            "mount/a",
            "may overwrite a file (it does not respond) with 1 line, 2 B",
            " (may overwrite)",
        ),
        ("fresh/a", "writes 1 line, 2 B", ""),
        ("binary", "overwrites a binary file of 6 B with", " (overwrites)"),
        ("latin1", "overwrites a binary file of 4 B with", " (overwrites)"),
        ("huge", "overwrites a large file of 50.0 MB with", " (overwrites)"),
        ("fifo", "overwrites what is not a plain file", " (overwrites)"),
        ("folder", "overwrites what is not a plain file", " (overwrites)"),
        ("loop", "may overwrite a file (", " (may overwrite)"),
        ("link", &format!("overwrites 1 line, −1 +1 lines, {via}/rc"), " (overwrites via symlink)"),
        ("out/rc", &format!("{via}/rc"), " (overwrites via symlink)"),
        ("dangling", &format!("{via}/missing"), " (via symlink)"),
        ("~/key", "overwrites a private file of 7 B", " (overwrites)"),
        ("linked.toml", "overwrites a private file", " (overwrites)"),
        ("ccbridge/config.toml", "overwrites a private file", " (overwrites)"),
    ] {
        let _hook = session.ask(call("Write", json!({"file_path": name, "content": "x\n"})));
        let request = ctrl.request(name);
        let action = action(&home, &request);
        assert_has(action["note"].as_str().unwrap(), note);
        assert_eq!(request["preview"], format!("{name}{warning}"));
        assert!(!action.to_string().contains("secret"));
    }
}

#[test]
fn even_the_smallest_card_says_overwrites_and_keeps_the_change_in_a_long_line() {
    for shell in SHELLS {
        let home = Home::new();
        let server = Server::start(&home, shell);
        let _daemon = home.daemon();
        let session = Session::new(&home, "s");
        let path = home.write("proj/a", &numbered(72));
        let _write = session.ask(call("Write", json!({"file_path": path, "content": "x"})));
        assert_has(&server.popup("approve Write?").body, "overwrites 72 lines");

        let line = |value| format!("{} safe={value} {}", "same ".repeat(30), "same ".repeat(30));
        let edit = json!({"file_path": path, "old_string": line("on"), "new_string": line("off")});
        let _edit = session.ask(call("Edit", edit));
        let body = server.popup("approve Edit?").body;
        assert_has(&body, "−1 +1 lines");
        assert!(body.contains("=off") && body.contains("=on"), "{body}");
    }
}
