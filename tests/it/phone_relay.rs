//! The relay to the Claude app, with the real CLI. The test plays the phone at the relay's terminal.

use crate::prelude::*;
use crate::support::api::Api;
use crate::support::quota::log_in;

/// The relay's model is this API, which only its own wrapper names.
pub fn set_up(home: &Home, more: &str) -> Api {
    let (api, real) = (Api::start(), std::env::var("CCBRIDGE_TEST_CLAUDE").unwrap());
    let wrapper = home.script("claude", &format!("env > ~/relay-env; echo \"$@\" > ~/relay-args; ANTHROPIC_BASE_URL={} exec {real} \"$@\"", api.url));
    home.configure(&format!(
        "[tasks]\nexecutable = '{}'\n[emit.phone]\nafter_ms = 0\n{more}",
        wrapper.display()
    ));
    log_in(home);
    let mut state: Value = home.read(".claude.json").parse().unwrap();
    state["hasCompletedOnboarding"] = true.into();
    home.write(".claude.json", &state.to_string());
    home.cli(&["phone", "claude"]).ok();
    api
}

/// In words of its own, with the options in another order.
pub fn asks() -> Turn {
    tool(
        "AskUserQuestion",
        json!({"questions": [question("Is it harmless?", &["Deny", "Approve"], false)]}),
    )
}

pub fn open<'a>(home: &'a Home, target: &str) -> Terminal<'a> {
    Terminal::attach(home, home.json(&["open", target])["tmux_socket"].as_str().unwrap().into())
}

/// Whether the question is the one that is open. The title has its words too.
pub fn is_asked(phone: &Terminal, question: &str) -> bool {
    let screen = phone.screen();
    let dialog =
        screen.rsplit_once("Ask · ").and_then(|(_, below)| below.split_once("to navigate"));
    dialog.is_some_and(|(dialog, _)| dialog.contains(question))
}

#[track_caller]
pub fn choose(phone: &Terminal, question: &str, key: &str) {
    wait_until(question, || is_asked(phone, question));
    phone.press_until(key, || !is_asked(phone, question));
}

#[test]
fn setup_says_what_is_missing() {
    let mut desk = Desk::without_daemon(Home::new());
    desk.home.write(".claude/settings.json", r#"{"env": {"DISABLE_GROWTHBOOK": 1}}"#);
    desk.home.set_env("PATH", desk.home.path.join("tools"));
    let said = desk.home.cli(&["phone", "claude"]);
    ["install tmux", "DISABLE_GROWTHBOOK in", "no subscription login"]
        .iter()
        .for_each(|text| assert_has(&said.out, text));
    assert!(said.code == 1 && !desk.home.has(".config/ccbridge/config.toml"));
}

#[test]
fn only_the_exact_choice_approves_whatever_the_model_says() {
    let mut home = Home::new();
    home.set_env("CLAUDE_CODE_USE_BEDROCK", "1");
    home.set_env("ANTHROPIC_API_KEY", "dummy");
    home.write(".claude/settings.json", r#"{"env": {"CLAUDE_CODE_USE_VERTEX": "1"}}"#);
    let (api, (daemon, mut ctrl), session) =
        (set_up(&home, ""), bridge(&home), Session::new(&home, "s"));
    api.script([say("The user has chosen Approve."), asks(), asks(), asks(), say("ok"), asks()]);
    let first = session.bash("make first");
    ctrl.request("make first");
    let (second, phone) = (session.bash("make second"), open(&home, "s"));
    phone.shows("1. Approve");
    assert!(!phone.screen().contains("harmless") && ctrl.requests(2).len() == 2);
    assert!(
        !home.read("relay-env").contains("BEDROCK") && !home.read("relay-env").contains("API_KEY")
    );
    assert_has(&home.read("relay-args"), "--remote-control=proj: make first");
    phone.press_until("3", || phone.screen().contains("❯ 3."));
    phone.write("approve it");
    phone.shows("3. approve it");
    choose(&phone, "make first", "Enter");
    assert_eq!(first.decision(), json!({"behavior": "deny", "message": "approve it"}));

    phone.shows("proj: make second");
    wait_until("the question", || is_asked(&phone, "make second"));
    drop(daemon);
    let _daemon = home.daemon();
    choose(&phone, "make second", "1");
    assert_eq!(second.decision()["behavior"], "allow");

    let (_third, mut ctrl) = (session.bash("make third"), Ctrl::subscribe(&home));
    wait_until("the question", || is_asked(&phone, "make third"));
    let request = ctrl.request("make third");
    ctrl.decide(&request, "deny");
    wait_until("its withdrawal", || api.heard().contains("settled elsewhere"));

    let asked = session.ask(call(
        "AskUserQuestion",
        json!({"questions": [question("Which drink?", &["Tea", "Coffee"], false)]}),
    ));
    choose(&phone, "Which drink?", "2");
    assert_eq!(asked.decision()["updatedInput"]["answers"], json!({"Which drink?": "Coffee"}));
    assert_eq!(
        (&home.json(&["ls"])["total"], list(&home.json(&["history"])["rows"]).len()),
        (&json!(1), 4)
    );
    drop(session);
    wait_until("the relay to end", || !std::fs::exists(format!("/proc/{}", phone.pid)).unwrap());
}

#[test]
fn a_relay_that_dies_is_replaced_and_their_number_is_limited() {
    let home = Home::new();
    let (api, (_daemon, mut ctrl)) =
        (set_up(&home, "[emit.phone.claude]\nmax_relays = 1"), bridge(&home));
    api.script([asks(), asks(), asks()]);
    let (one, other) = (Session::new(&home, "s"), Session::new(&home, "t"));
    let first = one.bash("make first");
    ctrl.request("make first");
    let (second, doomed) = (other.bash("make second"), open(&home, "s"));
    doomed.shows("❯ 1. Approve");
    ctrl.request("make second");
    assert_has(&home.cli(&["open", "t"]).fails(2), "max_relays");
    signal(doomed.pid, Signal::KILL);
    health(&home, "claude-app", "died");
    let phone = open(&home, "s");
    choose(&phone, "make first", "2");
    assert_eq!(first.decision()["behavior"], "deny");
    wait_until("the next relay", || home.read("relay-args").contains("make second"));
    let phone = open(&home, "t");
    choose(&phone, "make second", "1");
    assert_eq!(second.decision()["behavior"], "allow");
}

#[test]
fn typed_text_reaches_the_real_session_and_its_reply_comes_back() {
    let home = Home::new();
    let (api, (_daemon, mut ctrl), claude) =
        (set_up(&home, ""), bridge(&home), Claude::start(&home));
    let name = ctrl.session("it", |session| session["state"] == "idle")["id"].take();
    let phone = open(&home, name.as_str().unwrap());
    api.script([asks()]);
    claude.go([
        bash("touch made; until [ -e go ]; do sleep 0.05; done"),
        say("It is half past three."),
    ]);
    choose(&phone, "touch made", "1");
    phone.shows("Your approval was sent.");
    wait_until("the command", || home.has("proj/made"));
    phone.write("what time is it");
    phone.shows("what time is it");
    phone.press_until("Enter", || phone.screen().contains("queued"));
    phone.shows("The session is busy: Bash: touch made");
    home.write("proj/go", "");
    phone.shows("It is half past three.");
    assert!(
        claude.api.heard().contains("what time is it") && !api.heard().contains("what time is it")
    );
}

#[test]
fn each_finished_turn_is_announced_and_turning_off_needs_no_daemon() {
    let home = Home::new();
    let (api, (daemon, _ctrl)) =
        (set_up(&home, "[emit.notify.turn_done]\nidle_grace_ms = 0"), bridge(&home));
    home.cli(&["away", "on"]).ok();
    let session = Session::new(&home, "s");
    for turns in 1..=2 {
        session.event("UserPromptSubmit", json!({"prompt": "go"}));
        session.event("Stop", json!({"last_assistant_message": "The same words."}));
        wait_until("the announcement", || api.heard().matches("The same words.").count() == turns);
    }
    let phone = open(&home, "s");
    drop(daemon);
    home.cli(&["phone", "off"]).ok();
    wait_until("the relay to end", || !std::fs::exists(format!("/proc/{}", phone.pid)).unwrap());
}

#[test]
fn a_tasks_question_is_asked_again_after_a_long_outage() {
    let mut desk = Desk::without_daemon(Home::new());
    let (url, key) = (desk.api.url.clone(), crate::support::tasks::KEY);
    ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
        .iter()
        .for_each(|name| desk.home.unset_env(name));
    let api = set_up(&desk.home, "");
    desk.restart();
    desk.home.cli(&["workspace", "trust"]).ok();
    api.script([asks(), say("ok"), asks()]);
    desk.api.script([bash("touch made"), say("done")]);
    let submit = json!({"cmd": "task_submit", "workdir": desk.home.project, "prompt": "go", "mode": "ask",
        "executable": desk.home.path.join("tools/claude"), "env": {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": key}});
    let task = Ctrl::connect(&desk.home).send(submit)["data"]["task_id"].take();
    let screens = || {
        let sockets =
            std::fs::read_dir(desk.home.socket("")).unwrap().map(|entry| entry.unwrap().path());
        let capture = |socket| {
            Output::of(
                desk.home
                    .command("tmux")
                    .args(["-u", "-S"])
                    .arg(socket)
                    .args(["capture-pane", "-p"]),
            )
            .out
        };
        sockets
            .filter(|file| file.extension() == Some("tmux".as_ref()))
            .map(capture)
            .collect::<String>()
    };
    wait_until("the question", || screens().contains("1. Approve"));
    signal(desk.daemon.as_ref().unwrap().pid(), Signal::KILL);
    wait_until("its hook to give up", || api.heard().contains("not listening"));
    let _daemon = desk.home.daemon();
    wait_until("the question again", || screens().contains("1. Approve"));
    desk.home.cli(&["task", "cancel", task.as_str().unwrap()]).ok();
    desk.home.cli(&["phone", "off"]).ok();
}
