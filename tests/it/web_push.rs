//! Web Push, to a stand-in push service over TLS.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use rustls::{ServerConnection, StreamOwned};

use crate::prelude::*;
use crate::support::browser::{Browser, Size, card};
use crate::support::ntfy::free_port;
use crate::support::{PATIENCE, quota};

struct PushService {
    origin: String,
    /// What it answers.
    status: Arc<AtomicU16>,
    /// The head and body of each push that it has taken.
    taken: mpsc::Receiver<(Vec<String>, Vec<u8>)>,
}

impl PushService {
    fn start(home: &mut Home) -> Self {
        let (listener, (tls, pem)) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), quota::tls("localhost"));
        home.set_env("SSL_CERT_FILE", home.write("push.pem", &pem));
        let (status, (sender, taken)) = (Arc::new(AtomicU16::new(201)), mpsc::channel());
        let (origin, answer) = (
            format!("https://localhost:{}", listener.local_addr().unwrap().port()),
            status.clone(),
        );
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut stream = BufReader::new(StreamOwned::new(
                    ServerConnection::new(tls.clone()).unwrap(),
                    stream,
                ));
                let (request, status) = (api::read_request(&mut stream), answer.load(SeqCst));
                let _ = write!(
                    stream.get_mut(),
                    "HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
                );
                let _ = request.filter(|_| status == 201).map(|request| sender.send(request));
            }
        });
        Self { origin, status, taken }
    }
}

#[test]
fn a_push_follows_the_phones_rules_opens_its_request_and_approves_nothing() {
    let mut home = Home::new();
    let service = PushService::start(&mut home);
    let config = "emit.notify.turn_done.idle_grace_ms = 0\n[emit.phone]\nafter_ms = 3600000\nexclude_folders = ['~/private']";
    home.configure(&format!("emit.web.addr = '127.0.0.1:{}'\n{config}", free_port()));
    let (daemon, browser) = (home.daemon(), Browser::start(&home, Size::Phone));
    let (tab, session) = (browser.pair(&home), Session::new(&home, "s"));
    let next_push = || {
        let (head, body) = service.taken.recv_timeout(PATIENCE).unwrap();
        for line in [
            "POST /secret-path HTTP/1.1",
            "content-encoding: aes128gcm",
            "ttl: 3600",
            "urgency: high",
        ] {
            assert!(head.iter().any(|it| it == line), "{head:?}");
        }
        let authorization = head.iter().find_map(|line| line.strip_prefix("authorization: "));
        let mut read = tab.call("readPush", json!([authorization, body]));
        assert_eq!(read["claims"]["aud"], service.origin);
        assert!((0..86_400).contains(&(read["claims"]["exp"].as_i64().unwrap() - quota::now())));
        read["message"].take()
    };
    health(&home, "web-push", "no device has turned on");
    assert_has(&home.cli(&["away", "on"]).ok(), "no phone is set up");
    home.cli(&["away", "off"]).ok();
    tab.call("fakeSubscription", json!([format!("{}/secret-path", service.origin)]));
    tab.follow("Status");
    tab.push_button("main", "Turn on");
    health(&home, "web-push", "sends to 1 device");
    tab.sees("role=button[name='Turn off']");

    let private = Session::new(&home, "p");
    let mut in_private = private.command();
    in_private.env("CLAUDE_PROJECT_DIR", home.path.join("private"));
    let _private = Hook::start(
        &mut in_private,
        &private.payload("PermissionRequest", call("Bash", json!({"command": "hush"}))),
    );
    let mut ctrl = Ctrl::subscribe(&home);
    ctrl.request("hush");
    let hook = session.bash("API_TOKEN=sk-ant-0123456789abcdefghij make deploy");
    let request = ctrl.request("API_TOKEN");
    service.status.store(503, SeqCst);
    assert!(!home.cli(&["away", "on"]).ok().contains("no phone"));
    health(&home, "web-push", "cannot reach Chrome on Linux: its push service answered 503");
    assert!(!(home.log() + &home.json(&["status"]).to_string()).contains("secret-path"));
    service.status.store(201, SeqCst);
    let push = next_push();
    assert_has(push["body"].as_str().unwrap(), "make deploy");
    assert!(!push.to_string().contains("0123456789abcdefghij"), "{push}");

    tab.call("deliverPush", json!([push.to_string()]));
    let shown = "navigator.serviceWorker.ready.then((it) => it.getNotifications())";
    tab.until(&format!(
        "{shown}.then(([it]) => it?.title.endsWith('approve Bash?') && !it.actions.length)"
    ));
    tab.call("tapNotification", json!([]));
    tab.until(&format!("location.hash == '#/inbox/{}'", id(&request)));
    tab.sees(&card("make deploy"));
    assert_eq!(
        (tab.texts(".subject").as_array().unwrap().len(), &home.json(&["status"])["requests"]),
        (1, &json!(2))
    );

    // A restart sends nothing twice, and a burst comes as one message.
    drop(daemon);
    let _daemon = home.daemon();
    tab.push_button(&card("make deploy"), "Approve");
    assert_eq!(hook.decision()["behavior"], "allow");
    home.cli(&["away", "off"]).ok();
    let (burst, mut ctrl) = (
        Vec::from_iter((0..6).map(|n| session.bash(&format!("make {n}")))),
        Ctrl::subscribe(&home),
    );
    ctrl.requests(7);
    home.cli(&["away", "on"]).ok();
    assert_eq!(
        next_push(),
        json!({"title": "ccbridge", "body": "6 requests are waiting", "route": "inbox"})
    );
    drop(burst);
    ctrl.requests(1);
    session.event("UserPromptSubmit", json!({"prompt": "go"}));
    session.event("Stop", json!({"last_assistant_message": "all done"}));
    let push = next_push();
    assert_eq!(json!([push["body"], push["route"]]), json!(["all done", "sessions/s"]));

    service.status.store(410, SeqCst);
    let _last = session.bash("make last");
    health(&home, "web-push", "no device has turned on");
    assert_eq!(home.json(&["web", "devices"])["devices"][0]["push"], false);
    home.cli(&["phone", "off"]).ok();
    tab.follow("Status");
    tab.shows("ccbridge config set emit.web.push true");
}
