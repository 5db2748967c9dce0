//! Debian's Chromium, through Playwright and `web/tests/driver.js`.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::home::Home;
use super::wait_until;

/// Gives each test's daemon a port of its own.
pub const ANY_PORT: &str = "emit.web.addr = '127.0.0.1:0'";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Desktop,
    /// 360 pixels wide, with a touch screen.
    Phone,
}

pub struct Browser(RefCell<(Child, BufReader<ChildStdout>)>);

impl Browser {
    pub fn start(home: &Home, size: Size) -> Self {
        let mut node = home.command(std::env::var_os("CCBRIDGE_TEST_NODE").unwrap());
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/web/tests/driver.js"));
        node.args((size == Size::Phone).then_some("--phone"));
        let mut child = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(RefCell::new((child, output)))
    }

    fn try_call(&self, call: Value) -> Result<Value, String> {
        let ((child, output), mut line) = (&mut *self.0.borrow_mut(), String::new());
        writeln!(child.stdin.as_ref().unwrap(), "{call}").map_err(|error| error.to_string())?;
        output.read_line(&mut line).unwrap();
        let mut reply: Value = line.parse().map_err(|_| "the driver has ended")?;
        reply["error"].as_str().map(String::from).map_or(Ok(reply["result"].take()), Err)
    }

    pub fn open(&self, url: &str) -> Tab<'_> {
        let tab = Tab { browser: self, number: self.try_call(json!(["open"])).unwrap() };
        tab.call("goto", json!([url]));
        tab
    }

    /// Turns the app on, and opens its link as a user would.
    pub fn pair(&self, home: &Home) -> Tab<'_> {
        let tab = self.open(home.cli(&["web", "--print"]).ok().trim());
        tab.sees("h2:text-is('Waiting for you')");
        tab
    }
}

impl Drop for Browser {
    /// Also fails the test if a page has thrown an error, broken its policy or loaded from elsewhere.
    fn drop(&mut self) {
        let faults = self.try_call(json!(["faults"]));
        // Waiting closes its input, on which it closes Chromium.
        let _ = self.0.get_mut().0.wait();
        assert!(std::thread::panicking() || faults == Ok(json!([])), "{faults:?}");
    }
}

/// Each method that takes a selector takes Playwright's, and waits for it.
pub struct Tab<'a> {
    browser: &'a Browser,
    number: Value,
}

/// The selector of the card that has this text.
pub fn card(text: &str) -> String {
    format!("article:has-text({text:?})")
}

/// The selector of the button with this name inside `within`.
pub fn button(within: &str, name: &str) -> String {
    format!("{within} >> role=button[name={name:?}]")
}

impl Tab<'_> {
    #[track_caller]
    pub fn call(&self, name: &str, values: Value) -> Value {
        let call = [&[name.into(), self.number.clone()], &values.as_array().unwrap()[..]].concat();
        match self.browser.try_call(call.into()) {
            Ok(result) => result,
            Err(error) => {
                let text = self.browser.try_call(json!(["text", self.number])).unwrap_or_default();
                panic!(
                    "{name} {values}: {error}\n--- the page\n{}",
                    text.as_str().unwrap_or_default()
                )
            }
        }
    }

    #[track_caller]
    pub fn sees(&self, selector: &str) {
        self.call("sees", json!([selector]));
    }

    #[track_caller]
    pub fn shows(&self, text: &str) {
        self.sees(&format!(":text({text:?}):visible"));
    }

    #[track_caller]
    pub fn lacks(&self, selector: &str) {
        self.call("lacks", json!([selector]));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.call("click", json!([selector]));
    }

    #[track_caller]
    pub fn push_button(&self, within: &str, name: &str) {
        // A card that has gone is about to make the others move, and they then take no press.
        self.lacks("article .cover");
        self.click(&button(within, name));
    }

    /// Presses a button, and then the one of its dialog.
    #[track_caller]
    pub fn confirm(&self, name: &str, verb: &str) {
        self.push_button("main", name);
        self.push_button("dialog", verb);
    }

    #[track_caller]
    pub fn follow(&self, link: &str) {
        self.click(&format!("role=link[name=/^{link}/] >> nth=0"));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.call("fill", json!([selector, text]));
    }

    pub fn press(&self, key: &str) {
        self.call("press", json!([key]));
    }

    pub fn texts(&self, selector: &str) -> Value {
        self.call("texts", json!([selector]))
    }

    #[track_caller]
    pub fn evaluate(&self, source: &str) -> Value {
        self.call("evaluate", json!([source]))
    }

    #[track_caller]
    pub fn until(&self, source: &str) {
        wait_until(source, || self.evaluate(source) == true);
    }

    /// Waits for a service worker, which is installed only once it has all files.
    #[track_caller]
    pub fn has_offline_copy(&self) {
        self.until("navigator.serviceWorker.controller?.state == 'activated'");
    }

    pub fn go(&self, route: &str) {
        self.evaluate(&format!("location.hash = {:?}", format!("#/{route}")));
    }

    /// axe finds nothing serious, and the page does not scroll sideways.
    #[track_caller]
    pub fn audit(&self) {
        assert_eq!(
            self.call("audit", json!([])),
            json!([]),
            "at {}",
            self.evaluate("location.hash")
        );
    }
}
