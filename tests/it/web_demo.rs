//! `ccbridge web --demo`, which also gives every screen realistic data to be checked with.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::prelude::*;
use crate::support::browser::{Browser, Size, card};

#[test]
fn the_demo_needs_no_agent_leaves_nothing_and_each_screen_passes_axe() {
    let home = Home::new();
    let files = || home.run_system("find", &[home.root.path().to_str().unwrap()]).ok();
    let before = files();
    for (size, theme) in [(Size::Desktop, "light"), (Size::Phone, "dark")] {
        let mut demo = Process::spawn(
            home.cli_command(&["web", "--demo", "--print"])
                .stdout(Stdio::piped())
                .stderr(Stdio::null()),
        );
        let link = BufReader::new(demo.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let elsewhere = home.another();
        let browser = Browser::start(&elsewhere, size);
        let tab = browser.open(&link);
        tab.call("theme", json!([theme]));
        tab.shows("Everything here is simulated");
        for text in
            ["pytest", "src/cart.ts", "When should", "logical replication", "529", "Add pagination"]
        {
            tab.sees(&card(text));
        }
        let folder = tab.evaluate(
            "import('./lib/store.js').then(({ store }) => store.state.sessions[0].cwd.split('/code/')[0])",
        );
        tab.audit();
        tab.push_button(&card("pytest"), "Always…");
        tab.click(".choices .wide >> nth=0");
        tab.sees(&card("Correct past partial refunds"));
        tab.click(&format!("{} >> role=link[name='Review']", card("Add pagination")));
        for (link, marker) in [
            ("Overview", "role=log"),
            ("Diff", ".added"),
            ("Tasks", ".row:has-text('Running')"),
            ("New task", "datalist option >> .. >> .."),
            ("Sessions", ".row:has-text('Working')"),
            ("docs", ".markdown pre"),
            ("Spending", ".tile:has-text('runs out')"),
            ("Tokens", "main:has(.filters [aria-current]:text('Tokens')) .shares"),
            ("History", ".row:has-text('pytest')"),
            ("Rules", ".row:has-text('pytest *')"),
            ("Status", ".parts"),
        ] {
            tab.follow(link);
            tab.sees(marker);
            tab.audit();
        }
        tab.follow("Sessions");
        tab.follow("e2e");
        tab.confirm("Stop", "Stop");
        tab.sees(".entry.interrupted");
        tab.fill("textarea", "hello");
        tab.push_button("main", "Send");
        tab.shows("This session is simulated");

        let folder = folder.as_str().unwrap();
        assert!(folder.starts_with("/tmp/ccbridge-demo-") && demo.terminate());
        let left = || {
            home.run_system(
                "sh",
                &["-c", &format!("grep -lsaF HOME={folder} /proc/[0-9]*/environ")],
            )
            .out
        };
        wait_until("its processes to end", || left().is_empty());
        assert!(!std::path::Path::new(folder).exists());
    }
    assert_eq!(files(), before);
}
