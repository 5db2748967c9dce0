//! The web app, in Chromium.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::support::browser::{ANY_PORT, Browser, Size, Tab};
use super::support::ctrl::Ctrl;
use super::support::home::Home;
use super::support::hook::Session;
use super::{Figure, figure, median};

const REQUESTS: usize = 500;
const STEPS: usize = 10_000;
const ROUNDS: usize = 31;

pub fn page() -> Vec<Figure> {
    let home = Home::new();
    home.configure(ANY_PORT);
    let (_daemon, browser) = (home.daemon(), Browser::start(&home, Size::Desktop));
    let (tab, session) = (browser.pair(&home), Session::new(&home, "s"));
    let sizes = "performance.getEntries().filter((it) => it.initiatorType != 'fetch').map((it) => it.transferSize ?? 0)";
    let kilobytes =
        tab.evaluate(&format!("{sizes}.reduce((a, b) => a + b)")).as_f64().unwrap() / 1000.0;
    let size =
        figure("The web app's first screen, kB", kilobytes, 150.0, "as sent, with headers".into());
    vec![size, latency(&tab, &session), many_requests(&home, &tab), long_conversation(&home, &tab)]
}

fn latency(tab: &Tab, session: &Session) -> Figure {
    let times = Vec::from_iter((0..ROUNDS).map(|_| {
        tab.shows("Nothing is waiting");
        tab.evaluate(
            "void (window.drawn = new Promise((done) => new MutationObserver((_, observer) => {
               if (!document.querySelector('.subject')) return;
               observer.disconnect(); requestAnimationFrame(() => setTimeout(() => done(Date.now())))
             }).observe(document.body, { childList: true, subtree: true })))",
        );
        let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as f64;
        let _hook = session.bash("make");
        tab.evaluate("drawn").as_f64().unwrap() - started
    }));
    let (first, middle) = (times[0], median(times.clone()));
    let detail = format!("the slowest of {ROUNDS}; the first is {first}, the median {middle}");
    figure(
        "A hook's start to its card, drawn, ms",
        times.into_iter().fold(0.0, f64::max),
        100.0,
        detail,
    )
}

fn slowest_key(name: &'static str, times: Vec<f64>) -> Figure {
    let detail =
        format!("the slowest of {}; the median is {:.0}", times.len(), median(times.clone()));
    figure(name, times.into_iter().fold(0.0, f64::max), 100.0, detail)
}

fn time_keys(tab: &Tab, keys: &str) -> Vec<f64> {
    keys.split_whitespace().map(|key| tab.call("timeKey", json!([key])).as_f64().unwrap()).collect()
}

fn many_requests(home: &Home, tab: &Tab) -> Figure {
    // A withdrawn request's card stays for a moment, and would take the first keys.
    tab.shows("Nothing is waiting");
    let sessions = Vec::from_iter((0..100).map(|n| Session::new(home, &format!("s{n}"))));
    let _hooks =
        Vec::from_iter((0..REQUESTS).map(|n| sessions[n % 100].bash(&format!("make {n}"))));
    tab.until(&format!("document.title == '({REQUESTS}) ccbridge'"));
    tab.sees("role=button[name='Approve'][disabled=false] >> nth=19");
    let mut times =
        time_keys(tab, &format!("j y j y j n w h y Enter Escape {} Enter", "j ".repeat(18)));
    Ctrl::subscribe(home).requests(REQUESTS - 3);
    times.extend(time_keys(tab, "k k 2 j j j 1 j j ? Escape"));
    slowest_key("A key press with 500 requests, ms", times)
}

fn long_conversation(home: &Home, tab: &Tab) -> Figure {
    let line = |n: usize| {
        let block = match n % 2 {
            0 => {
                json!({"type": "text", "text": format!("Step **{n}** is next:\n\n- read `a.rs`\n- change it")})
            }
            _ => {
                json!({"type": "tool_use", "name": "Bash", "input": {"command": format!("make {n}")}})
            }
        };
        format!("{}\n", json!({"type": "assistant", "message": {"content": [block]}}))
    };
    home.write(".claude/projects/p/long.jsonl", &(0..STEPS).map(line).collect::<String>());
    let session = Session::new(home, "long");
    let socket = home.path.join("inbox.sock");
    let entry = json!({"pid": session.pid, "sessionId": "long", "cwd": home.project, "status": "idle", "messagingSocketPath": socket});
    home.write(&format!(".claude/sessions/{}.json", session.pid), &entry.to_string());
    session.event("SessionStart", json!({}));
    tab.go("sessions/long");
    for page in 1..STEPS / 100 {
        tab.shows(&format!("make {}", STEPS - 100 * page + 1));
        tab.push_button("main", "Show earlier");
    }
    tab.sees(".entry div:text-is('Bash: make 1')");
    slowest_key(
        "A key press after paging through 10,000 steps, ms",
        time_keys(tab, &format!("b b s {}", "w o r d ".repeat(10))),
    )
}
