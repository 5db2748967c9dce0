//! The web app's sessions, tasks and spending, in Chromium with the real CLI.

use crate::prelude::*;
use crate::support::browser::{ANY_PORT, Browser, Size, card};

#[test]
fn a_conversation_is_followed_written_to_stopped_and_read_after_its_end() {
    let home = Home::new();
    home.configure(ANY_PORT);
    let ((_daemon, mut ctrl), browser) = (bridge(&home), Browser::start(&home, Size::Desktop));
    let (tab, claude) = (browser.pair(&home), Claude::start(&home));
    tab.follow("Sessions");
    tab.follow(&claude.name());
    tab.shows("Nothing has been said yet");
    claude.go([say("the **first** answer")]);
    tab.sees(".entry.answer strong:text('first')");

    claude.api.script([bash("touch never"), say("went on")]);
    tab.fill("textarea", "a message");
    tab.call("reload", json!([]));
    tab.push_button("main", "Send");
    tab.sees(".entry.prompt:has-text('a message')");
    tab.sees(&card("touch never"));
    tab.until("document.querySelector('textarea').value == ''");
    ctrl.request("touch never");
    tab.confirm("Stop", "Stop");
    ctrl.session("rest", |it| it["state"] == "idle");
    tab.sees(".entry.call:has-text('touch never'):has-text('denied')");
    assert!(!home.has("proj/never"));

    tab.follow("Spending");
    let cost = home.json(&["tokens"])["totals"]["cost_usd"].as_f64().unwrap();
    let total = if cost < 0.005 { "<$0.01".into() } else { format!("${cost:.2}") };
    tab.shows(&format!("{total} in all"));
    tab.sees("section:has(h2:text('By project')) li:has-text('proj')");

    let name = claude.name();
    drop(claude);
    tab.follow("Sessions");
    tab.shows("No session is open");
    tab.press("e");
    tab.follow(&name);
    tab.sees(".entry.answer strong:text('first')");
    tab.shows("This session has ended.");
}

#[test]
fn a_long_conversation_is_read_a_page_at_a_time_with_no_gap() {
    let home = Home::new();
    home.configure(ANY_PORT);
    let (_daemon, browser) = (home.daemon(), Browser::start(&home, Size::Phone));
    let line =
        |n| format!("{}\n", json!({"type": "user", "message": {"content": format!("step {n}")}}));
    let write =
        |count| home.write(".claude/projects/p/s.jsonl", &(0..count).map(line).collect::<String>());
    let (tab, session) = (browser.pair(&home), Session::new(&home, "s"));
    write(950);
    session.event("SessionStart", json!({}));
    tab.go("sessions/s");
    let assert_steps = |steps: std::ops::Range<i32>| {
        tab.shows(&format!("step {}", steps.start));
        tab.shows(&format!("step {}", steps.end - 1));
        assert_eq!(tab.texts(".entry div"), Value::from_iter(steps.map(|n| format!("step {n}"))));
    };
    assert_steps(850..950);
    tab.until("scrollY + innerHeight >= document.documentElement.scrollHeight - 1");
    tab.push_button("main", "Show earlier");
    assert_steps(750..950);
    write(960);
    session.event("UserPromptSubmit", json!({"prompt": "go"}));
    assert_steps(750..960);
    for first in [650, 550, 450, 350, 250, 150, 50, 0] {
        tab.push_button("main", "Show earlier");
        tab.sees(&format!(".entry div:text-is('step {first}')"));
    }
    assert_steps(0..650);
    tab.push_button("main", "Back to the newest");
    tab.shows("step 959");
}

#[test]
fn a_task_is_submitted_followed_up_reviewed_merged_cancelled_and_discarded() {
    let desk = Desk::with_commits(ANY_PORT);
    let (home, browser) = (&desk.home, Browser::start(&desk.home, Size::Phone));
    let tab = browser.pair(home);
    let submit = |prompt: &str, folder: &std::path::Path| {
        tab.go("tasks/new");
        tab.fill("role=textbox[name='What should it do?']", prompt);
        tab.fill("input[list]", folder.to_str().unwrap());
        tab.push_button("main", "Submit");
    };
    tab.follow("Tasks");
    tab.shows("No tasks yet");
    submit("<b>the errand</b>", home.write("untrusted/file", "").parent().unwrap());
    tab.sees(".notice.error:has-text('trust')");
    tab.push_button(".notice", "Close");

    desk.api.script([bash("echo '<i>new</i>' > a"), say("changed **a**")]);
    submit("<b>the errand</b>", &home.project);
    tab.sees(".markdown strong:text('a')");
    tab.sees("h1:text('<b>the errand</b>')");
    tab.sees("role=log >> text=echo '<i>new</i>' > a");
    desk.api.script([bash("echo more > c"), say("added c")]);
    tab.fill("textarea", "one more");
    tab.push_button("main", "Send");
    tab.sees(".markdown:has-text('added c')");
    tab.follow("Diff");
    tab.sees(".added:text('+<i>new</i>')");
    tab.sees(".added:text('+more')");
    tab.audit();
    tab.confirm("Merge", "Merge");
    tab.shows("Merged into main as");
    assert_eq!(desk.sh("cat a c; git status --short"), "<i>new</i>\nmore");

    desk.api.script([bash("echo lost > d"), Turn::Silence]);
    submit("another", &home.project);
    wait_until("its last turn", || desk.api.turns_left() == 0);
    tab.confirm("Cancel", "Cancel the task");
    tab.confirm("Discard", "Discard");
    tab.shows("Its work is discarded.");
    desk.assert_no_worktree_is_left();
    tab.follow("Tasks");
    tab.sees(".row:has-text('another'):has-text('Cancelled'):has-text('discarded')");
}
