//! What holds for every agent. Each test runs against the real Claude Code and the real Codex.

use std::fs;

use crate::prelude::*;
use crate::support::codex::{self, Codex};
use crate::support::responses::sandboxed;

/// A session in its terminal.
trait Agent {
    fn id(&self) -> String;
    fn terminal(&self) -> &Terminal<'_>;
    fn script(&self, turns: Vec<Turn>);
    fn go(&self, turns: Vec<Turn>);
    fn exit(&self);
    /// All that the model was told in its newest request.
    fn heard(&self) -> String;
    /// Words that are on the screen only while it asks for permission.
    fn dialog(&self) -> &'static str;
    fn answer(&self, yes: bool);
    fn bill(&self) -> Value;
}

impl Agent for Claude<'_> {
    fn id(&self) -> String {
        self.entry()["sessionId"].as_str().unwrap().into()
    }

    fn terminal(&self) -> &Terminal<'_> {
        &self.terminal
    }

    fn script(&self, turns: Vec<Turn>) {
        self.api.script(turns);
    }

    fn go(&self, turns: Vec<Turn>) {
        Claude::go(self, turns);
    }

    fn exit(&self) {
        self.terminal.write("/exit");
        self.terminal.press_until("Enter", || self.terminal.has_ended());
    }

    fn heard(&self) -> String {
        self.api.heard()
    }

    fn dialog(&self) -> &'static str {
        "Do you want to proceed?"
    }

    fn answer(&self, yes: bool) {
        Claude::answer(self, self.dialog(), if yes { "1" } else { "Escape" });
    }

    fn bill(&self) -> Value {
        self.api.bill()
    }
}

impl Agent for Codex<'_> {
    fn id(&self) -> String {
        self.id.clone()
    }

    fn terminal(&self) -> &Terminal<'_> {
        &self.terminal
    }

    fn script(&self, turns: Vec<Turn>) {
        self.api.script(&self.id, turns);
    }

    fn go(&self, turns: Vec<Turn>) {
        Codex::go(self, turns);
    }

    fn exit(&self) {
        self.submit("/exit");
        wait_until("its end", || self.terminal.has_ended());
    }

    fn heard(&self) -> String {
        self.api.heard()
    }

    fn dialog(&self) -> &'static str {
        codex::DIALOG
    }

    fn answer(&self, yes: bool) {
        Codex::answer(self, if yes { "y" } else { "Escape" });
    }

    fn bill(&self) -> Value {
        self.api.bill()
    }
}

struct Setting<'a> {
    name: &'a str,
    home: &'a Home,
    screen: Screen<'a>,
    daemon: Process,
    ctrl: Ctrl,
    agent: &'a dyn Agent,
}

fn run(name: &str, test: fn(Setting)) {
    let mut home = Home::new();
    home.configure("emit.notify.turn_done.idle_grace_ms = 0");
    let api = codex::install(&mut home, "");
    fs::create_dir(home.path.join(".claude")).unwrap();
    let (screen, (daemon, ctrl)) = (Screen::start(&home), bridge(&home));
    let _server = (name == "codex").then(|| codex::server(&home));
    let agent: Box<dyn Agent> = match name {
        "codex" => Box::new(Codex::start(&home, &api, &[])),
        _ => Box::new(Claude::start(&home)),
    };
    test(Setting { name, home: &home, screen, daemon, ctrl, agent: &*agent });
}

macro_rules! for_each_agent {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn claude() {
                super::run("claude", super::$test);
            }

            #[test]
            fn codex() {
                super::run("codex", super::$test);
            }
        }
    )*};
}

for_each_agent!(
    a_changed_format_is_reported_and_costs_no_approval,
    the_first_answer_wins,
    a_session_is_read_and_steered,
    a_turn_that_is_heard_of_only_after_its_end_is_announced,
    a_dead_daemon_does_no_harm
);

fn the_first_answer_wins(
    Setting { name, home, screen, mut ctrl, agent, daemon: _daemon }: Setting,
) {
    let touch = |file: &str| bash(&format!("touch {file}"));
    // The last call has a turn of its own, so that a key that is pressed twice cannot answer it.
    agent.go(["a", "b", "c", "d", "e"].map(touch).into_iter().chain([say("five done")]).collect());
    let request = ctrl.request("touch a");
    assert_eq!(
        json!([request["agent"], request["tool"], request["session_id"]]),
        json!([name, "Bash", agent.id()])
    );
    ctrl.session("waiting", |it| it["state"] == "waiting" && it["agent"] == name);
    home.cli(&["ok", id(&request)]).ok();

    home.cli(&["no", id(&ctrl.request("touch b")), "use the other one"]).ok();
    screen.click(&screen.card("touch c"), "once");
    assert_has(&agent.heard(), "use the other one");
    screen.click(&screen.card("touch d"), "deny");

    let (request, card) = (ctrl.request("touch e"), screen.card("touch e"));
    agent.answer(true);
    screen.closes(&card);
    home.row(id(&request), |row| row["via"] == "terminal" && row["outcome"] == "allowed");
    agent.terminal().shows("five done");
    agent.go(vec![touch("f")]);
    let request = ctrl.request("touch f");
    agent.answer(false);
    ctrl.session("rest", |it| it["state"] == "idle");
    ctrl.requests(0);
    home.row(id(&request), |row| row["via"] == "terminal" && row["outcome"] == "denied");
    assert_eq!(
        ["a", "b", "c", "d", "e", "f"].map(|it| home.has(&format!("proj/{it}"))),
        [true, false, true, false, true, false]
    );
    let rows = home.json(&["history"]);
    let mut ended: Vec<_> = list(&rows["rows"])
        .iter()
        .filter(|it| !is_terminal(it))
        .map(|it| format!("{} {} {}", it["subject"], it["outcome"], it["delivery"]))
        .collect();
    ended.sort();
    assert_eq!(
        ended[..2],
        [r#""touch a" "allowed" "confirmed""#, r#""touch b" "denied" "confirmed""#]
    );
    assert_eq!(ended.len(), 6);
}

fn a_session_is_read_and_steered(
    Setting { name, home, screen, mut ctrl, agent, daemon: _daemon }: Setting,
) {
    let session = agent.id();
    // A turn that ends before its session is found gets no notice.
    ctrl.session("its terminal", |it| it["pid"] == agent.terminal().pid);
    agent.go(vec![say("all is well")]);
    assert_has(
        &screen.card(if name == "codex" { "Codex is done" } else { "Claude is done" }).body,
        "all is well",
    );
    let listed = ctrl.session("its end", |it| it["attention"] == "finished");
    assert_eq!(
        json!([listed["can"], listed["pid"]]),
        json!([{"message": true, "interrupt": true}, agent.terminal().pid])
    );

    agent.script(vec![say("the reply")]);
    assert_has(&home.cli(&["send", "--wait", &session, "a message"]).ok(), "the reply");
    agent.terminal().shows("the reply");

    agent.go(vec![bash("touch never"), say("went on")]);
    ctrl.request("touch never");
    agent.terminal().shows(agent.dialog());
    home.cli(&["stop", &session]).ok();
    ctrl.session("rest", |it| it["state"] == "idle");
    ctrl.requests(0);
    assert!(!home.has("proj/never"));
    // A dialog that is still drawn would take the next prompt's keys.
    wait_until("the dialog to close", || !agent.terminal().screen().contains(agent.dialog()));
    if name == "codex" {
        // Until then it queues a prompt, and gives it back unsent.
        agent.terminal().shows("Conversation interrupted");
    }

    agent.go(vec![Turn::Status(400); 5]);
    ctrl.session("its failure", |it| it["attention"] == "failed");
    let shown = home.cli(&["show", &session]).ok();
    for said in ["go on", "all is well", "a message", "the reply"] {
        assert_has(&shown, said);
    }
    assert!(!shown.contains("went on"), "{shown}");
    let spent = || home.json(&["tokens", "--by", "agent"])["rows"][0].take();
    assert_eq!(spent()["key"], name);
    // Claude Code tells of its titles only as it exits.
    agent.exit();
    ctrl.until("its exit", |state| state["total"] == 0);
    wait_until("the bill", || api::counts_of(&spent()) == agent.bill());
    assert_has(&home.cli(&["show", &session]).ok(), "the reply");
}

fn a_turn_that_is_heard_of_only_after_its_end_is_announced(
    Setting { name, home, screen, daemon, mut ctrl, agent }: Setting,
) {
    ctrl.session("its terminal", |it| it["pid"] == agent.terminal().pid);
    let mut thaw_after = |reply: &str| {
        agent.terminal().shows(reply);
        wait_until("its end", || !agent.terminal().screen().contains("esc to interrupt"));
        signal(daemon.pid(), Signal::CONT);
        screen.card(reply);
        ctrl.session("its end", |it| it["attention"] == "finished" && it["summary"] == reply);
    };
    signal(daemon.pid(), Signal::STOP);
    agent.go(vec![say("a whole turn")]);
    thaw_after("a whole turn");

    let unasked = if name == "codex" { sandboxed("ls") } else { bash("ls") };
    agent.go(vec![bash("touch heard"), unasked, say("half a turn")]);
    Ctrl::subscribe(home).request("touch heard");
    agent.terminal().shows(agent.dialog());
    signal(daemon.pid(), Signal::STOP);
    agent.answer(true);
    thaw_after("half a turn");
}

fn a_dead_daemon_does_no_harm(
    Setting { home, daemon, mut ctrl, agent, screen: _screen, .. }: Setting,
) {
    agent.go(vec![bash("touch frozen"), say("thawed")]);
    ctrl.request("touch frozen");
    signal(daemon.pid(), Signal::STOP);
    agent.answer(true);
    agent.terminal().shows("thawed");
    signal(daemon.pid(), Signal::CONT);
    agent.go(vec![bash("touch killed"), say("first end")]);
    ctrl.request("touch killed");
    drop(daemon);
    agent.answer(true);
    agent.terminal().shows("first end");
    let (daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(home));
    agent.go(vec![bash("touch b"), say("second end")]);
    ctrl.request("touch b");
    drop(daemon);
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(home));
    let request = ctrl.request("touch b");
    ctrl.decide(&request, "once");
    ctrl.turn("second end");
    assert!(["frozen", "killed", "b"].iter().all(|it| home.has(&format!("proj/{it}"))));
}

/// Neither agent documents its transcripts, nor Claude Code its list of sessions, nor Codex its locks.
fn a_changed_format_is_reported_and_costs_no_approval(
    Setting { home, daemon, mut ctrl, agent, .. }: Setting,
) {
    let damage = |command: &str| {
        let files = "find ~/.claude/projects ~/.claude/sessions ~/.codex/sessions -name '*.json*' -type f 2>/dev/null";
        Output::of(&mut home.sh(&format!("{files} | while read -r file; do {command}; done"))).ok();
    };
    agent.go(vec![bash("touch first"), bash("touch second"), say("both made")]);
    let request = ctrl.request("touch first");
    // An agent can ask before it has written anything.
    let transcripts = "find ~/.claude/projects ~/.codex/sessions -name '*.jsonl' -size +0";
    wait_until("a transcript", || !Output::of(&mut home.sh(transcripts)).out.is_empty());
    damage(r#"printf '{"v":2,"entry":[]}\n\377 binary\n' >>"$file""#);
    ctrl.decide(&request, "once");
    ctrl.request("touch second");
    wait_until("a reason", || home.cli(&["tokens"]).err.contains("could not be read"));

    drop(daemon);
    // Codex itself reads a rollout's first line when a client joins.
    damage(r#"kept=$(grep -a -m1 session_meta "$file"); printf '%s\n{"v":2}\n' "$kept" >"$file""#);
    let locks = "for lock in ~/.codex/thread-writer-locks/*.lock; do [ ! -e $lock ] || mv $lock $lock.2; done";
    let has_lock_problem = || home.cli(&["doctor"]).out.contains("✗ codex-locks");
    assert!(!has_lock_problem());
    Output::of(&mut home.sh(locks)).ok();
    assert_eq!(has_lock_problem(), request["agent"] == "codex");
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(home));
    let request = ctrl.request("touch second");
    ctrl.decide(&request, "once");
    agent.terminal().shows("both made");
    assert!(home.has("proj/first") && home.has("proj/second"));
}

#[test]
fn each_of_200_answers_reaches_its_own_session() {
    const EACH: usize = 34;
    let mut home = Home::new();
    let api = codex::install(&mut home, "");
    fs::create_dir(home.path.join(".claude")).unwrap();
    let ((_daemon, mut ctrl), _server) = (bridge(&home), codex::server(&home));
    let start = |n: usize| -> Box<dyn Agent> {
        if n < 3 {
            Box::new(Claude::start(&home))
        } else {
            Box::new(Codex::start(&home, &api, &[]))
        }
    };
    let agents: Vec<_> = (0..6).map(start).collect();
    for (n, agent) in agents.iter().enumerate() {
        agent.go((0..EACH)
            .map(|call| bash(&format!("touch f-{n}-{call}")))
            .chain([say(&format!("end of {n}"))])
            .collect());
    }
    let (ids, mut allowed) = (agents.iter().map(|it| it.id()).collect::<Vec<_>>(), Vec::new());
    for turn in 0..6 * EACH {
        let is_call = |it: &&Value| it["kind"] == "permission";
        let state =
            ctrl.until("a request", |state| list(&state["requests"]).iter().any(|it| is_call(&it)));
        let request = list(&state["requests"]).iter().find(is_call).unwrap();
        let file = request["hint"].as_str().unwrap().strip_prefix("touch ").unwrap().to_owned();
        assert_eq!(
            request["session_id"],
            ids[file.split('-').nth(1).unwrap().parse::<usize>().unwrap()]
        );
        ctrl.decide(request, if turn % 3 == 0 { "deny" } else { "once" });
        allowed.extend((turn % 3 != 0).then_some(file));
        ctrl.gone(request);
    }
    (0..6).for_each(|n| drop(ctrl.turn(&format!("end of {n}"))));
    let made = fs::read_dir(&home.project)
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut made: Vec<_> = made.filter(|name| name.starts_with("f-")).collect();
    made.sort();
    allowed.sort();
    assert_eq!(made, allowed);
}
