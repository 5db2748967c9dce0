//! The copy of the web app's files from which a browser opens it offline.

use crate::prelude::*;
use crate::support::browser::{ANY_PORT, Browser, Size, Tab};
use crate::support::ntfy::free_port;

/// The copy has this file, and no page loads it.
const LICENCES: &str = "vendor/LICENSES.txt";
const BUILD: &str = "document.querySelector('meta[name=build]').content";

fn wait_for_failed_download(tab: &Tab) {
    wait_until("a failed download", || tab.call("failedDownloads", json!([])) != 0);
}

fn reload_offline(tab: &Tab) {
    tab.call("reload", json!([]));
    tab.shows("Offline.");
}

#[test]
fn a_copy_whose_download_failed_is_made_at_the_next_connection() {
    let home = Home::new();
    home.configure(ANY_PORT);
    let (daemon, browser) = (home.daemon(), Browser::start(&home, Size::Desktop));
    browser.open("about:blank").call("breakDownload", json!([LICENCES]));
    let tab = browser.pair(&home);
    wait_for_failed_download(&tab);
    // That of another ccbridge, under another path of this origin.
    let foreign = "`${location.origin}/other/ build`";
    tab.evaluate(&format!("caches.open({foreign})"));

    tab.call("mendDownloads", json!([]));
    tab.call("hide", json!([false]));
    tab.has_offline_copy();
    drop(daemon);
    reload_offline(&tab);
    assert_eq!(tab.evaluate(&format!("caches.has({foreign})")), true);
}

#[test]
fn after_an_interrupted_upgrade_the_old_copy_opens_and_then_gives_way_to_the_new_build() {
    let home = Home::new();
    home.configure(&format!("emit.web.addr = '127.0.0.1:{}'", free_port()));
    // Another build: the same program, with another word in one of the app's files.
    let upgraded = home.path.join("ccbridged");
    Output::of(home.command("cp").arg(home.bin.join("ccbridged")).arg(&upgraded)).ok();
    let edit = ["-i", "s/Nothing is waiting/Nothing is pending/g"];
    Output::of(home.command("sed").env("LC_ALL", "C").args(edit).arg(&upgraded)).ok();
    let start_upgraded = || home.daemon_by(&mut home.command(&upgraded));

    let (daemon, browser) = (home.daemon(), Browser::start(&home, Size::Desktop));
    let tab = browser.pair(&home);
    tab.has_offline_copy();
    let old = tab.evaluate(BUILD);
    tab.call("breakDownload", json!([LICENCES]));
    drop(daemon);
    let daemon = start_upgraded();
    tab.shows("Nothing is pending");
    wait_for_failed_download(&tab);
    let new = tab.evaluate(BUILD);
    drop(daemon);
    reload_offline(&tab);
    assert!(old != new && tab.evaluate(BUILD) == old);

    tab.call("mendDownloads", json!([]));
    let daemon = start_upgraded();
    tab.shows("Nothing is pending");
    let builds = "caches.keys().then((names) => names.map((it) => it.split(' ')[1]))";
    wait_until("only the new copy", || tab.evaluate(builds) == json!([new]));
    drop(daemon);
    reload_offline(&tab);
    assert_eq!(tab.evaluate(BUILD), new);
}
