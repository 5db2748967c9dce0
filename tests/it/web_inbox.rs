//! The web app's inbox, in Chromium.

use crate::prelude::*;
use crate::support::browser::{ANY_PORT, Browser, Size, button, card};
use crate::support::codex::{self, Codex};
use crate::support::ntfy::free_port;

#[test]
fn each_kind_of_request_of_the_real_cli_is_answered_from_a_phone() {
    let home = Home::new();
    home.configure(ANY_PORT);
    let ((_daemon, mut ctrl), browser) = (bridge(&home), Browser::start(&home, Size::Phone));
    let (tab, claude) = (browser.pair(&home), Claude::start(&home));
    tab.shows("Nothing is waiting");
    let file = home.write("proj/notes", "one\ntwo\n");
    let questions = [
        question("Which env?", &["Test", "Prod"], false),
        question("Which extras?", &["Logs", "Docs", "Maps"], true),
    ];
    claude.go([
        bash("touch approved"),
        bash("touch denied"),
        tool("Read", json!({"file_path": file})),
        tool("Edit", json!({"file_path": file, "old_string": "two", "new_string": "three"})),
        bash("make -v"),
        tool("AskUserQuestion", json!({"questions": questions})),
        say("all answered"),
    ]);
    let request = ctrl.request("touch approved");
    tab.sees(&button(&card("touch approved"), "Deny"));
    assert_eq!(tab.texts("article button")[0], "Approve");
    tab.push_button(&card("touch approved"), "Approve");
    let row = home.row(id(&request), confirmed);
    assert_eq!(
        json!([row["outcome"], row["via"], row["client"]]),
        json!(["allowed", "web", "Chrome on Linux"])
    );

    tab.fill(&format!("{} >> input", card("touch denied")), "use the other one");
    tab.push_button(&card("touch denied"), "Deny");
    tab.sees(&format!("{} >> .removed:text('- two')", card("notes")));
    tab.sees(&format!("{} >> .added:text('+ three')", card("notes")));
    assert_has(&claude.api.heard(), "use the other one");
    tab.push_button(&card("notes"), "Approve");
    tab.push_button(&card("make -v"), "Always…");
    tab.click(&format!("{} >> .choices button:has-text('exactly')", card("make -v")));
    for option in ["Prod", "Logs", "Maps"] {
        tab.click(&format!("label:has-text({option:?})"));
    }
    tab.audit();
    tab.push_button(&card("Which env?"), "Answer");
    ctrl.turn("all answered");
    assert_has(&claude.api.heard(), r#"\"Which env?\"=\"Prod\", \"Which extras?\"=\"Logs, Maps\""#);
    assert_eq!((home.has("proj/approved"), home.has("proj/denied")), (true, false));
    assert_eq!(home.read("proj/notes"), "one\nthree\n");
    tab.push_button(&card("all answered"), "Mark read");
    ctrl.session("its being read", |it| it["attention"].is_null());

    claude.go([tool("EnterPlanMode", json!({})), say("looking")]);
    ctrl.turn("looking");
    let file = claude.plan_file();
    let write =
        tool("Write", json!({"file_path": file, "content": "# The plan\n\n1. Do **this**"}));
    let plan = || tool("ExitPlanMode", json!({}));
    claude.go([write, plan(), plan(), say("planned")]);
    tab.sees("article .markdown li strong:text('this')");
    let first = ctrl.requests(1).remove(0);
    tab.fill("article input", "make it shorter");
    tab.push_button("article", "Send back");
    ctrl.gone(&first);
    tab.push_button(
        "article:not(:has(.cover)):has(input:placeholder-shown)",
        "Approve, accept edits",
    );
    ctrl.turn("planned");
    assert_has(&claude.api.heard(), "make it shorter");
    claude.terminal.shows("accept edits on");

    tab.follow("History");
    tab.sees(".row:has-text('touch approved')");
    tab.fill("role=searchbox", "OTHER one");
    tab.lacks(".row:has-text('touch approved')");
    assert_eq!(tab.texts(".row .mono"), json!(["touch denied"]));
    assert_eq!(list(&home.json(&["history", "--search", "touch"])["rows"]).len(), 2);
    tab.follow("Rules");
    tab.shows("Bash(make -v)");
    tab.confirm("Remove", "Remove");
    tab.shows("No rules were granted");
    assert!(!home.read("proj/.claude/settings.local.json").contains("make -v"));
}

#[test]
fn codex_and_another_machine_share_the_inbox_and_the_keys_answer_them() {
    let mut home = Home::new();
    home.configure(ANY_PORT);
    let (api, far) = (codex::install(&mut home, ""), home.another());
    let ((_daemon, mut ctrl), _server, _far_daemon) =
        (bridge(&home), codex::server(&home), far.daemon());
    crate::machines::link(&home, &far);
    let (browser, remote) = (Browser::start(&home, Size::Desktop), Session::new(&far, "s"));
    let hook = remote.bash("make far");
    ctrl.request("make far");
    let codex = Codex::start(&home, &api, &[]);
    codex.go([bash("touch near"), say("codex went on")]);
    ctrl.request("touch near");
    let tab = browser.pair(&home);
    tab.sees(&format!("{}:has-text('Codex')", card("touch near")));
    tab.sees(&format!("{}:has-text('box:')", card("make far")));
    tab.until("document.title == '(2) ccbridge'");
    assert_eq!(tab.texts(".subject"), json!(["make far", "touch near"]));

    // A key acts only on a card that is selected, so this one selects.
    tab.sees(&format!("{}[disabled=false]", button(&card("touch near"), "Approve")));
    ["y", "j", "y"].into_iter().for_each(|key| tab.press(key));
    ctrl.turn("codex went on");
    assert_eq!(list(&home.json(&["ls"])["requests"]).len(), 1);
    tab.lacks(&card("touch near"));
    ["j", "n", "n", "o", "Enter"].into_iter().for_each(|key| tab.press(key));
    assert_eq!(hook.decision(), json!({"behavior": "deny", "message": "no"}));

    tab.lacks(&card("make far"));
    tab.press("?");
    tab.shows("Approve, and choose what to allow from now on");
    tab.audit();
    tab.press("Escape");
    tab.lacks("dialog");
    tab.press("5");
    tab.follow("box");
    tab.shows("make far");
    tab.press("2");
    tab.sees("h1:text('Sessions')");
    tab.call("back", json!([]));
    tab.shows("make far");
    tab.press("4");
    tab.sees("section:has(h2:text('By machine')) li:has-text('local')");
}

#[test]
fn two_tabs_race_and_an_early_press_or_a_moved_card_answers_nothing() {
    let home = Home::new();
    home.configure(ANY_PORT);
    let ((_daemon, mut ctrl), browser) = (bridge(&home), Browser::start(&home, Size::Desktop));
    let (first, session) = (browser.pair(&home), Session::new(&home, "s"));
    // Presses every Approve in the very moment that a card appears or goes.
    first.evaluate(
        "window.early = 0; window.presser = new MutationObserver(async () => { await 0;
           for (const it of document.querySelectorAll('[data-key=y]')) { it.click(); early++ } });
         presser.observe(document.querySelector('.inbox section'), { childList: true, subtree: true })",
    );
    // A session's request takes the place of the session's own card.
    session.event("Stop", json!({"last_assistant_message": "Which one?"}));
    first.sees(&card("Which one?"));
    let upper = session.bash("make upper");
    first.sees(&card("make upper"));
    assert_eq!(first.texts("article .summary"), json!([]));
    assert_ne!(first.evaluate("presser.disconnect(), early"), 0);
    let lower = session.bash("make lower");
    let approve = button(&card("make lower"), "Approve");
    first.sees(&format!("{approve}[disabled=false]"));
    assert_eq!(ctrl.requests(2).len(), 2);

    // While a pointer is down, the card above is answered and keeps its place.
    let place = first.call("box", json!([approve]));
    first.call("mouse", json!([700, 20, true]));
    let request = ctrl.request("make upper");
    ctrl.decide(&request, "deny");
    assert_eq!(upper.decision()["behavior"], "deny");
    first.shows("Answered elsewhere");
    assert_eq!(first.call("box", json!([approve])), place);
    first.evaluate(
        "new MutationObserver(() => setTimeout(() => {
           window.moved = document.querySelector('[data-key=y]').ariaDisabled }))
         .observe(document.querySelector('.cards'), { childList: true })",
    );
    first.call("mouse", json!([700, 20, false]));
    first.until("window.moved == 'true'");

    let second = browser.open(first.evaluate("location.href").as_str().unwrap());
    // Each tab's press waits for the other's, so that both are sent.
    for (tab, name) in [(&first, "Approve"), (&second, "Deny")] {
        tab.evaluate(
            "{ const send = fetch, other = new BroadcastChannel('race');
               const ready = new Promise((done) => (other.onmessage = done));
               fetch = (url, options) => url == 'api/command'
                 ? (other.postMessage(0), ready.then(() => send(url, options))) : send(url, options); 0 }",
        );
        tab.sees(&format!("{}[disabled=false]", button("article", name)));
    }
    first.push_button("article", "Approve");
    first.sees("button[aria-busy=true]");
    assert_eq!(first.texts(".cover"), json!([]));
    second.push_button("article", "Deny");
    let loser = if lower.decision()["behavior"] == "allow" { &second } else { &first };
    loser.sees(".notice.error");
    assert_eq!(home.json(&["web", "devices"])["devices"].as_array().unwrap().len(), 1);
}

#[test]
fn it_goes_offline_and_comes_back_with_its_drafts_and_a_revoked_device_is_out() {
    let home = Home::new();
    home.configure(&format!("emit.web.addr = '127.0.0.1:{}'", free_port()));
    let ((daemon, _), browser) = (bridge(&home), Browser::start(&home, Size::Phone));
    let (tab, session) = (browser.pair(&home), Session::new(&home, "s"));
    let hook = session.bash("make");
    tab.fill("article input", "not today");
    tab.has_offline_copy();
    assert_eq!(tab.call("installErrors", json!([])), json!([]));

    // A hook that runs would wait only a few seconds for the next daemon.
    signal(hook.0.pid(), Signal::STOP);
    drop(daemon);
    tab.shows("Offline.");
    tab.sees(&format!("{}[disabled=true]", button("article", "Approve")));
    tab.audit();
    tab.call("reload", json!([]));
    tab.shows("Offline.");
    let _daemon = home.daemon();
    signal(hook.0.pid(), Signal::CONT);
    tab.sees(&card("make"));
    assert_eq!(tab.call("value", json!(["article input"])), "not today");
    tab.push_button("article", "Deny");
    assert_eq!(hook.decision()["message"], "not today");

    // A hidden tab keeps its count, and does not hold a background request.
    tab.call("hide", json!([true]));
    let _waiting = session.bash("make later");
    tab.until("document.title == '(1) ccbridge' && document.body.innerText.includes('make later')");
    assert_eq!(session.ask(from_agent(call("Bash", json!({"command": "unseen"})))).output(), "");
    tab.call("hide", json!([false]));
    tab.sees(&format!("{}[disabled=false]", button(&card("make later"), "Approve")));
    let held = session.ask(from_agent(call("Bash", json!({"command": "make seen"}))));
    tab.push_button(&card("make seen"), "Approve");
    assert_eq!(held.decision()["behavior"], "allow");

    assert_has(&home.cli(&["web", "devices"]).ok(), "Chrome on Linux");
    assert_has(&home.cli(&["web", "revoke", "Chrome"]).ok(), "Revoked Chrome on Linux");
    tab.shows("This browser is no longer paired.");
    assert!(!tab.call("text", json!([])).to_string().contains("make"));
    tab.audit();
    tab.fill("input", "AAAAA-AAAAA");
    tab.push_button("main", "Pair");
    tab.shows("That code is wrong");
    tab.fill("input", &home.json(&["web"])["code"].as_str().unwrap().to_lowercase());
    tab.push_button("main", "Pair");
    tab.sees(&card("make later"));
    tab.follow("Status");
    tab.confirm("Unpair", "Unpair");
    tab.shows("Pair this browser");
    assert_eq!(home.json(&["web", "devices"]), json!({"devices": []}));
}

#[test]
fn markup_in_every_field_stays_text_and_hidden_characters_show() {
    const MARKUP: &str = "<img src=x onerror=alert(1)>\u{202e}[a](javascript:alert(1))";
    let mut home = Home::new();
    home.configure(ANY_PORT);
    home.project = home.write(&format!("{MARKUP}/file"), "old\n").parent().unwrap().into();
    let ((_daemon, mut ctrl), browser) = (bridge(&home), Browser::start(&home, Size::Phone));
    let (tab, session) = (browser.pair(&home), Session::new(&home, "s"));
    let long = format!("{MARKUP}{}", "w".repeat(500));
    let line = |kind: &str, content: Value| {
        let message =
            json!({"id": kind, "model": MARKUP, "content": content, "usage": {"output_tokens": 5}});
        json!({"type": kind, "message": message, "cwd": home.project, "timestamp": jiff::Timestamp::now().to_string()})
    };
    let blocks = json!([{"type": "text", "text": long}, {"type": "tool_use", "name": MARKUP, "input": {"command": long}}]);
    let lines =
        format!("{}\n{}\n", line("user", json!(format!("a {long}"))), line("assistant", blocks));
    home.write(".claude/projects/p/s.jsonl", &lines);
    let mut by_agent = suggesting(&long, &long);
    by_agent["agent_type"] = MARKUP.into();
    let calls = [
        by_agent,
        call(&format!("mcp__{MARKUP}__{MARKUP}"), json!({MARKUP: [long]})),
        call("Write", json!({"file_path": home.project.join("file"), "content": long})),
        call("AskUserQuestion", json!({"questions": [question(&long, &[&long], false)]})),
        call(
            "ExitPlanMode",
            json!({"plan": format!("# {long}\n\n{MARKUP}\n\n|{long}|\n|-|\n\n![{MARKUP}](http://127.0.0.1:1/a.png)")}),
        ),
    ];
    let _hooks = calls.map(|call| session.ask(call));
    let denied = session.bash("make");
    home.cli(&["no", id(&ctrl.request("make")), MARKUP]).ok();
    denied.decision();
    tab.until("document.querySelectorAll('article:not(:has(.cover))').length == 5");
    tab.push_button("article:has-text('Bash'):has-text('onerror'):not(:has(.cover))", "Always…");

    for (route, marker) in [
        ("inbox", ".plan"),
        ("sessions", ".row"),
        ("sessions/s", ".entry"),
        ("history", ".row"),
        ("spending", ".shares"),
    ] {
        tab.go(route);
        tab.sees(marker);
        let text = tab.evaluate("document.body.textContent");
        assert_has(text.as_str().unwrap(), "<img src=x onerror=alert(1)>⟨U+202E⟩");
        assert!(!text.as_str().unwrap().contains('\u{202e}'), "{route}");
        assert_eq!(tab.texts("main img, main script, a[href^=javascript]"), json!([]), "{route}");
        tab.audit();
    }
}

#[test]
fn when_a_card_goes_by_itself_no_key_or_click_that_was_meant_for_it_answers_another() {
    let home = Home::new();
    home.configure(ANY_PORT);
    let (_daemon, browser) = (home.daemon(), Browser::start(&home, Size::Desktop));
    let (tab, session, mut ctrl) =
        (browser.pair(&home), Session::new(&home, "s"), Ctrl::subscribe(&home));
    let older = session.bash("rm older");
    let is_armed =
        |text: &str| tab.sees(&format!("{}[disabled=false]", button(&card(text), "Approve")));
    is_armed("rm older");
    let hook = session.bash("git push");
    tab.click(&format!("{} >> input", card("git push")));
    tab.press("n");
    drop(hook);
    tab.lacks(&card("git push"));
    "try you".split("").filter(|key| !key.is_empty()).for_each(|key| tab.press(key));
    tab.shows("Press Esc to use the keys again");

    let hook = session.bash("ls one");
    is_armed("ls one");
    ["Escape", "j", "j"].into_iter().for_each(|key| tab.press(key));
    tab.sees(&format!("{}:focus", card("ls one")));
    tab.evaluate("void setInterval(() => dispatchEvent(new Event('wheel')), 50)");
    let request = ctrl.request("ls one");
    drop(hook);
    ctrl.gone(&request);
    let _next = session.bash("ls two");
    is_armed("ls two");
    assert_eq!(tab.texts(".subject"), json!(["rm older", "ls one", "ls two"]));
    tab.press("y");
    ctrl.decide(&ctrl.state["requests"][0].clone(), "deny");
    assert_eq!(older.decision()["behavior"], "deny");
}
