//! `ccbridge waybar`, and the shipped snippet in real Waybar.

use crate::prelude::*;
use crate::support::windows::{Desktop, Kind};

#[test]
fn it_streams_each_change_and_heals() {
    let home = Home::new();
    let mut bar = Lines::of(&mut home.cli_command(&["waybar"]));
    let mut next =
        |class: &str| bar.until(&format!("\"class\":\"{class}\"")).parse::<Value>().unwrap();
    assert_eq!(next("offline")["text"], "offline");
    let daemon = home.daemon();
    assert_eq!(next("idle")["text"], "no sessions");
    let session = Session::new(&home, "<i>");
    session.event("UserPromptSubmit", json!({"prompt": "go"}));
    assert_eq!(next("busy")["text"], "1 busy");
    let _hook = session.bash("a && b <c \x1b");
    let tooltip = next("waiting")["tooltip"].take();
    assert_has(
        tooltip.as_str().unwrap(),
        "<b>proj-&lt;i&gt;</b>  Bash: <tt>a &amp;&amp; b &lt;c ⟨ESC⟩</tt>",
    );
    drop(daemon);
    next("offline");
    let _daemon = home.daemon();
    next("waiting");
    assert!(bar.seen.windows(2).all(|pair| pair[0] != pair[1]));

    home.configure("waybar.format = '%{F#f00}{requests}/{total} {state}'");
    assert_eq!(home.cli(&["waybar", "--plain", "--once"]).ok(), "%{F#f00}1/1 waiting\n");
}

#[test]
fn it_exits_when_its_reader_goes_with_nothing_to_write() {
    let home = Home::new();
    for _daemon in [false, true].into_iter().map(|up| up.then(|| home.daemon())) {
        let mut pipeline = Lines::of(&mut home.sh("ccbridge waybar | head -n 1"));
        pipeline.until("class");
        assert_eq!(pipeline.code(), Some(0));
    }
}

#[test]
fn the_snippet_shows_each_state_in_waybar_and_its_clicks_work() {
    const SNIPPET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/waybar");
    let (offline, busy, waiting) = ([0xb7, 0x1c, 0x1c], [0x2e, 0x7d, 0x32], [0xf9, 0xa8, 0x25]);
    let home = Home::new();
    home.configure("emit.notify.enabled = false\npick.command = 'grep ^Approve'\nfocus.command = 'touch ~/went'");
    let (_bus, desktop) =
        (crate::support::screen::Bus::start(&home), Desktop::start(&home, Kind::Sway));
    let mut waybar = desktop.command("waybar");
    waybar
        .env("PATH", format!("{}:/usr/bin:/bin", home.bin.display()))
        .stdout(std::process::Stdio::null());
    let _waybar = Process::spawn(waybar.args([
        "-c",
        &format!("{SNIPPET}/config.jsonc"),
        "-s",
        &format!("{SNIPPET}/style.css"),
    ]));
    wait_for("offline", || desktop.find(offline));

    let _daemon = home.daemon();
    let session = Session::new(&home, "s");
    let hook = session.bash("make && make <test");
    let (x, y) = wait_for("waiting", || desktop.find(waiting));
    desktop.click((x + 20, y + 5), 3);
    wait_until("the right click", || home.has("went"));
    desktop.click((x + 20, y + 5), 1);
    assert_eq!(hook.decision()["behavior"], "allow");
    wait_for("busy", || desktop.find(busy));
}
