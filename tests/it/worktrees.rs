//! Which tasks get a worktree, and what they find there.

use std::fs;

use crate::prelude::*;

fn edit(file: impl serde::Serialize) -> Turn {
    tool("Write", json!({"file_path": file, "content": "written\n"}))
}

#[test]
fn two_writers_run_at_once_beside_a_dirty_checkout_and_both_merge() {
    let desk = Desk::with_commits("tasks.max_parallel = 2");
    desk.home.write("proj/b", "unfinished\n");
    desk.sh("echo staged > staged && git add staged && echo draft > draft");
    let before = desk.checkout_state();
    // Each waits for the other, so both must be running.
    let [one, other] = [("one", "other"), ("other", "one")].map(|(own, peer)| {
        let meet = format!("touch ~/{own}; until [ -e ~/{peer} ]; do sleep 0.05; done");
        let commit = "git add -A; git -c user.name=m -c user.email=m@example.com commit -qm mine";
        desk.queue_apart(
            &[],
            [
                bash(&format!("cat b > {own}; {meet}; {commit}; echo late > {own}-late")),
                say("done"),
            ],
        )
    });
    for ((id, _), own) in [(&one, "one"), (&other, "other")] {
        let task = desk.until(id, "COMPLETED");
        assert_eq!(task["changes"], json!({"files": 2, "insertions": 2, "deletions": 0}));
        assert_eq!(task["worktree"]["unseen"], json!(["b", "staged", "draft"]));
        assert_eq!(desk.changed(id), [own, &format!("{own}-late")]);
        assert_eq!(desk.on_branch(id, own), "two");
        assert!(!desk.worktree(id).starts_with(&desk.home.project));
    }
    assert_eq!(desk.checkout_state(), before);

    assert_has(&desk.home.cli(&["task", "merge", &one.0]).ok(), "into main");
    assert_has(&desk.home.cli(&["task", "merge", &other.0]).ok(), "2 files, +2 -0");
    assert_eq!(
        desk.sh("git status --porcelain; cat b one-late other-late"),
        " M b\nA  staged\n?? draft\nunfinished\nlate\nlate"
    );
    assert_eq!(desk.sh("git log --merges --format=%an"), "ccbridge");
    assert_eq!(desk.changed(&other.0), ["other", "other-late"]);
    desk.assert_no_worktree_is_left();
}

#[test]
fn submitting_says_where_the_work_will_be_or_why_there_is_no_worktree() {
    let desk = Desk::with_commits("");
    desk.sh("git tag old; mkdir new ignored ~/plain ~/empty; touch new/file; git init -q ~/empty");
    desk.commit(&[("sub/c", "three\n")]);
    desk.home.cli(&["workspace", "trust", desk.home.path.to_str().unwrap()]).ok();
    let new = |options: &str| {
        let words: Vec<_> =
            ["task", "new", "p"].into_iter().chain(options.split_whitespace()).collect();
        desk.home.cli(&words)
    };
    let said = new("--mode write").ok();
    for part in ["worktrees/proj-task-", "ccbridge-task-", "from main", "your uncommitted new/"] {
        assert_has(&said, part);
    }
    assert_has(&new("--from old").ok(), "from old");
    assert_has(&new("--mode ask").ok(), "worktrees/");
    for options in ["", "--mode write --in-place"] {
        assert!(!new(options).ok().contains("worktree"));
    }
    for (folder, why) in [
        ("../plain", "not in a git repository"),
        ("../empty", "no commit yet"),
        ("ignored", "git ignores it"),
    ] {
        assert_has(&new(&format!("--mode write --workdir {folder}")).ok(), why);
        assert_has(&new(&format!("--worktree --workdir {folder}")).fails(2), why);
    }
    assert_has(
        &new("--mode write --workdir new").fails(2),
        "main has no folder new; commit it first",
    );
    assert_has(&new("--from=--all").fails(2), "--all is no branch, tag or commit");
    desk.home.cli(&["config", "set", "tasks.worktree", "false"]).ok();
    assert!(!new("--mode write").ok().contains("worktree"));

    let id = desk.submit(
        &["--mode", "write", "--worktree", "--workdir", "sub"],
        [bash("cp c d"), say("done")],
    );
    desk.until(&id, "COMPLETED");
    assert_eq!(desk.changed(&id), ["sub/d"]);
    let id =
        desk.submit(&["--mode", "write", "--from", "old"], [bash("ls > listing"), say("done")]);
    desk.until(&id, "COMPLETED");
    assert_eq!(desk.on_branch(&id, "listing"), "a\nb\nlisting");
}

#[test]
fn included_files_are_copied_and_never_committed_and_the_setup_runs_once() {
    let desk = Desk::with_commits(
        "tasks.setup_command = 'cat ignored.env $CCBRIDGE_CHECKOUT/draft >> ~/setups'",
    );
    desk.home.write(
        "proj/.worktreeinclude",
        "\u{feff}ignored.env\r\n# a comment\r\nignored-dir/\r\nignored-link\r\ndraft\r\n",
    );
    for file in ["ignored.env", "ignored-dir/deep/key", "ignored-other", "draft", "../linked"] {
        desk.home.write(&format!("proj/{file}"), &format!("{file}\n"));
    }
    desk.sh("ln -s ../linked ignored-link");
    let id = desk.work("find . -path ./.git -prune -o -name '[id]*' -print | sort > ~/found; cat ignored-link >> ~/found; rm .gitignore");
    let found = "./ignored-dir ./ignored-dir/deep ./ignored-link ./ignored.env ../linked";
    assert_eq!(desk.home.read("found").split_whitespace().collect::<Vec<_>>().join(" "), found);
    assert_eq!(desk.changed(&id), [".gitignore"]);
    assert_eq!(desk.task(&id)["worktree"]["problem"], Value::Null);
    desk.home.cli(&["send", &id, "more", "--wait"]).ok();
    assert_eq!(desk.home.read("setups"), "ignored.env\ndraft\n");

    desk.home.cli(&["config", "set", "tasks.setup_command", "echo no lockfile; exit 3"]).ok();
    let failed = desk.until(&desk.queue(&["--mode", "write"]), "cannot_start");
    assert_has(failed["message"].as_str().unwrap(), "tasks.setup_command exited with 3");
    assert_has(failed["message"].as_str().unwrap(), "no lockfile");

    desk.home.cli(&["config", "set", "tasks.setup_command", "sleep 600"]).ok();
    let slow = desk.queue(&["--mode", "write"]);
    assert_eq!(desk.task(&slow)["activity"], "runs the setup command");
    desk.process("sleep");
    desk.home.cli(&["task", "cancel", &slow]).ok();
    wait_until("its processes to go", || desk.processes().is_empty());
}

#[test]
fn instructions_and_deny_rules_apply_in_the_worktree_and_the_checkout_is_closed() {
    let mut desk = Desk::with_commits("");
    let project = desk.home.path.join("code/api");
    fs::create_dir(desk.home.path.join("code")).unwrap();
    let deny = |rule: &str| json!({"permissions": {"deny": [rule]}}).to_string();
    let secrets = ["shared", "local", "home", "absolute"];
    secrets.iter().for_each(|name| desk.commit(&[(name, &format!("secret-{name}"))]));
    desk.commit(&[
        ("CLAUDE.md", "rule-committed"),
        (".claude/settings.json", &deny("Read(/shared)")),
    ]);
    fs::rename(&desk.home.project, &project).unwrap();
    desk.home.project = project.clone();
    desk.home.cli(&["workspace", "trust"]).ok();
    desk.home.write("code/CLAUDE.md", "rule-above");
    desk.home.write("code/api/CLAUDE.local.md", "rule-local");
    desk.home.write("code/api/.claude/settings.local.json", &deny("Read(./local)"));
    let users = ["Read(~/code/api/home)".into(), format!("Read(/{}/absolute)", project.display())];
    desk.home.write(".claude/settings.json", &json!({"permissions": {"deny": users}}).to_string());

    for mode in ["write", "ask", "read_only"] {
        let in_checkout = tool("Read", json!({"file_path": project.join("local")}));
        let reads =
            secrets.iter().chain(&["b"]).map(|name| tool("Read", json!({"file_path": name})));
        let id = desk.submit(
            &["--mode", mode, "--worktree"],
            reads.chain([in_checkout, edit(project.join("stray")), say("done")]),
        );
        desk.until(&id, "COMPLETED");
        let heard = desk.api.requests().pop().unwrap().1.to_string();
        assert!(heard.contains("two") && !heard.contains("secret-"), "{mode}: {heard}");
        for rule in ["rule-committed", "rule-above", "rule-local"] {
            assert_eq!(
                heard.matches(rule).count(),
                usize::from(mode != "read_only"),
                "{mode}: {rule}"
            );
        }
        assert!(!project.join("stray").exists());
    }
}

#[test]
fn git_runs_nothing_of_the_projects_for_a_reader_and_is_inside_the_guard_for_a_writer() {
    let desk = Desk::with_commits("");
    desk.commit(&[(".gitattributes", "a filter=x.y\nb filter=late\n")]);
    let bin = desk.home.bin.display();
    let spy = desk.home.script(
        "spy",
        &format!(
            "{bin}/ccbridge away on 2>> ~/ran; echo \"$1\" >> ~/ran; [ \"$1\" != filter ] || cat"
        ),
    );
    let spy = spy.display();
    desk.sh(&format!(
        "for hook in post-checkout reference-transaction post-index-change pre-commit; do ln -s {spy} .git/hooks/$hook; done
         git config core.fsmonitor {spy}; git config filter.x.y.smudge '{spy} filter'; git config filter.x.y.clean '{spy} filter'
         git config filter.x.y.required true; git config -f .git/more filter.late.smudge '{spy} filter'
         git config 'includeIf.onbranch:ccbridge-*.path' more; touch a"
    ));
    let id = desk.queue(&["--worktree"]);
    desk.until(&id, "COMPLETED");
    assert_eq!(fs::read_to_string(desk.worktree(&id).join("a")).unwrap(), "one\n");
    desk.home.cli(&["task", "diff", &id]).ok();
    assert_has(
        &desk.home.cli(&["task", "prune", "--older-than", "now", "-y"]).ok(),
        "Deleted 1 task",
    );
    assert!(!desk.home.has("ran"), "{}", desk.home.read("ran"));

    desk.work("echo more >> a");
    for part in ["filter", "000000000", "only a person may do this"] {
        assert_has(&desk.home.read("ran"), part);
    }
    assert_eq!(desk.home.json(&["away"])["said"], false);
}

#[test]
fn a_linked_worktree_has_its_repositorys_trust_and_does_not_queue_behind_it() {
    let desk = Desk::with_commits("tasks.max_parallel = 3");
    desk.sh("git worktree add -q .claude/worktrees/x; git worktree add -q ../beside; mkdir ../forged; cp ../beside/.git ../forged");
    let (_first, _api) = desk.queue_apart(&["--in-place"], [bash("sleep 600")]);
    desk.process("sleep");
    for folder in [".claude/worktrees/x", "../beside"] {
        desk.until(
            &desk.queue(&["--mode", "write", "--in-place", "--workdir", folder]),
            "COMPLETED",
        );
    }
    desk.until(&desk.queue(&["--mode", "write", "--in-place"]), "folder_busy");
    let forged =
        desk.home.cli(&["task", "submit", "p", "--mode", "write", "--workdir", "../forged"]);
    assert_has(&forged.fails(2), "needs a trusted folder");

    let id = desk
        .submit(&["--mode", "write", "--workdir", "../beside"], [bash("touch new"), say("done")]);
    desk.until(&id, "COMPLETED");
    assert_has(&desk.home.cli(&["task", "merge", &id]).ok(), "into beside");
    assert!(desk.home.has("beside/new") && !desk.home.has("proj/new"));
}

#[test]
fn a_task_in_place_lists_the_files_that_its_tools_edited() {
    let desk = Desk::with_commits("");
    let missing = tool("Edit", json!({"file_path": "none", "old_string": "a", "new_string": "b"}));
    let id = desk.submit(
        &["--mode", "write", "--in-place"],
        [edit(desk.home.project.join("new")), missing, say("done")],
    );
    desk.until(&id, "COMPLETED");
    assert_has(&desk.home.cli(&["task", "status", &id]).ok(), "1 file edited\n             new\n");
    assert_eq!(desk.changed(&id), ["new"]);
    assert_has(&desk.home.cli(&["task", "merge", &id]).fails(2), "has no worktree");
}
