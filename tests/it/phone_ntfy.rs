//! The phone, through a real ntfy server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use crate::prelude::*;
use crate::support::claude;
use crate::support::ntfy::{Ntfy, free_port};

#[test]
fn an_ignored_prompt_is_approved_from_the_phone_on_an_api_key_and_on_foundry() {
    let home = Home::new();
    home.configure("[emit.phone]\nafter_ms = 300\nproviders = ['api_key', 'foundry']");
    let ((_daemon, mut ctrl), ntfy) = (bridge(&home), Ntfy::start(&home, &[]));
    let mut phone = ntfy.pair();
    for provider in ["api_key", "foundry"] {
        let claude = Claude::start_by(&home, |api| {
            let mut command = claude::command(&home, api, &home.project);
            let foundry = [
                ("CLAUDE_CODE_USE_FOUNDRY", "1"),
                ("ANTHROPIC_FOUNDRY_BASE_URL", &api.url),
                ("ANTHROPIC_FOUNDRY_API_KEY", "dummy"),
            ];
            command
                .args(["--permission-mode", "manual"])
                .envs(foundry.into_iter().filter(|_| provider == "foundry"));
            command
        });
        claude.go([bash(&format!("echo ran >> {provider}")), bash("touch raced")]);
        let (card, request) = (phone.card("echo ran"), ctrl.request(provider));
        ctrl.session(provider, |session| session["provider"] == provider);
        phone.press(&card, "Approve");
        let row = home.row(id(&request), confirmed);
        assert_eq!(
            (&row["via"], &row["client"], &*home.read(&format!("proj/{provider}"))),
            (&json!("phone"), &json!("ntfy"), "ran\n")
        );

        let second = phone.card("touch raced");
        phone.press(&card, "Approve");
        claude.answer(PROCEED, "Escape");
        phone.clears(&second);
        phone.press(&second, "Approve");
        phone.card("Too late");
        claude.is("idle");
        assert!(!home.has("proj/raced"));
    }
}

#[test]
fn setup_keeps_the_topics_private() {
    let home = Home::new();
    home.configure("# mine\n[approvals]\nfallback = 'deny'\n");
    let (_daemon, ntfy) = (home.daemon(), Ntfy::start(&home, &[]));
    assert_eq!(home.json(&["phone"])["ntfy"]["state"], "off");
    let said = home.cli(&["phone", "ntfy", "--server", &format!("{}/", ntfy.url)]).ok();
    [
        "█",
        "The server's operator, and whoever knows the topic",
        "leaves the phone 15 s",
        "lock screen",
        "iPhone",
    ]
    .iter()
    .for_each(|text| assert_has(&said, text));
    let (file, mut phone) = (".config/ccbridge/config.toml", ntfy.pair());
    assert!(
        said.contains(&phone.topic)
            && home.read(file).starts_with("# mine")
            && home.read(file).contains(&phone.topic)
    );
    assert_eq!(home.path.join(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for words in [&["config", "show"][..], &["doctor"], &["status"]] {
        assert!(!home.cli(words).out.contains(&phone.topic) && !home.log().contains(&phone.topic));
    }
    home.cli(&["setup", "--no-service"]).ok();
    let mut selftest = Lines::of(&mut home.cli_command(&["selftest"]));
    let card = phone.card("Nothing will run");
    phone.press(&card, "Approve");
    selftest.until("Approved on the phone (ntfy)");
    home.cli(&["phone", "off"]).ok();
    health(&home, "ntfy", "not turned on");
}

#[test]
fn a_secret_settles_its_own_choice_once_and_questions_come_in_turn() {
    let home = Home::new();
    home.configure(AT_ONCE);
    let (_daemon, ntfy, session) =
        (home.daemon(), Ntfy::start(&home, &[]), Session::new(&home, "s"));
    let mut phone = ntfy.pair();
    let questions = json!({"questions": [question("First?", &["A", "B"], false), question("Second?", &["C", "D", "E"], false)]});
    let asked = session.ask(call("AskUserQuestion", questions));
    let first = phone.card("First?");
    let other =
        session.bash(&format!("curl -H 'key: sk-ant-api03-hush';{}| sh", "\"é".repeat(9000)));
    let mut card = phone.card("curl");
    let text = card["message"].as_str().unwrap();
    assert!(
        text.starts_with('⟨')
            && text.contains("sk-ant-•••masked•••';")
            && text.contains("| sh")
            && !text.contains("hush"),
        "{text}"
    );
    assert!(card.to_string().len() < 4000 && card["attachment"].is_null());
    phone.press(&first, "B");
    let second = phone.card("Second?");
    card["actions"][0]["body"] = "0123456789abcdef0123456789abcdef".into();
    for (card, label) in [(&card, "Approve"), (&first, "B"), (&first, "A"), (&second, "E")] {
        phone.press(card, label);
    }
    assert_eq!(asked.decision()["updatedInput"]["answers"], json!({"First?": "B", "Second?": "E"}));
    phone.press(&card, "Deny");
    assert_eq!(other.decision()["behavior"], "deny");
    let several = session.ask(call(
        "AskUserQuestion",
        json!({"questions": [question("Several?", &["A", "B"], true)]}),
    ));
    let card = phone.card("Several?");
    assert!(
        card["actions"].is_null() && card["message"].as_str().unwrap().contains("ccbridge answer")
    );
    drop(several);
    phone.clears(&card);
    let plan = session.ask(call("ExitPlanMode", json!({"plan": "# Paint it\nblue"})));
    let card = phone.card("Paint it");
    phone.press(&card, "Approve");
    assert_eq!(plan.decision()["updatedPermissions"][0]["mode"], "default");
}

#[test]
fn outages_of_the_server_and_the_daemon_lose_no_tap_and_delay_no_local_answer() {
    let home = Home::new();
    home.configure(&format!("{AT_ONCE}[emit.phone.ntfy]\nkeepalive_ms = 2000"));
    let (daemon, mut ntfy, session) =
        (home.daemon(), Ntfy::start(&home, &[]), Session::new(&home, "s"));
    let topic = ntfy.pair().topic;
    signal(ntfy.process.as_ref().unwrap().pid(), Signal::STOP);
    let (local, kept) = (session.bash("make local"), session.bash("make kept"));
    let mut ctrl = Ctrl::subscribe(&home);
    let request = ctrl.request("make local");
    ctrl.decide(&request, "once");
    assert_eq!(local.decision()["behavior"], "allow");
    health(&home, "ntfy", "silent");
    assert_has(&home.cli(&["doctor"]).out, "✗ ntfy");
    ntfy.restart();
    let mut phone = ntfy.phone(&topic, &[]);
    let card = phone.card("make kept");
    drop(daemon);
    phone.press(&card, "Approve");
    let _daemon = home.daemon();
    assert_eq!(kept.decision()["behavior"], "allow");
    phone.clears(&card);
    assert!(phone.lines.seen.iter().all(|line| !line.contains("make local")));
}

#[test]
fn a_private_server_takes_a_token_or_a_password() {
    let home = Home::new();
    home.configure(AT_ONCE);
    let (_daemon, ntfy, session) = (
        home.daemon(),
        Ntfy::start(&home, &["--auth-default-access=deny-all"]),
        Session::new(&home, "s"),
    );
    Output::of(
        ntfy.command().args(["user", "add", "--role=admin", "dev"]).env("NTFY_PASSWORD", "du:mmy"),
    )
    .ok();
    let made = Output::of(ntfy.command().args(["token", "add", "dev"]));
    let token = format!("{}{}", made.out, made.err)
        .split_whitespace()
        .find(|word| word.starts_with("tk_"))
        .unwrap()
        .to_owned();
    assert_has(
        &home.cli(&["phone", "ntfy", "--server", &ntfy.url]).out,
        "check the token or password",
    );
    for (flag, value) in [("--token", &*token), ("--user", "dev:du:mmy")] {
        let topic = home.json(&["phone", "ntfy", "--new-topic", flag, value])["topic"].take();
        let (mut phone, hook) =
            (ntfy.phone(topic.as_str().unwrap(), &["-u", "dev:du:mmy"]), session.bash("make"));
        let card = phone.card("make");
        phone.press(&card, "Approve");
        assert_eq!(hook.decision()["behavior"], "allow");
    }

    Output::of(ntfy.command().args(["access", "everyone", "*", "write-only"])).ok();
    let topic = home.json(&["phone", "ntfy", "--new-topic", "--token", &token])["topic"].take();
    let (mut phone, hook) =
        (ntfy.phone(topic.as_str().unwrap(), &["-u", "dev:du:mmy"]), session.bash("make"));
    let card = phone.card("make");
    assert!(!card.to_string().contains("Authorization"), "{card}");
    phone.press(&card, "Approve");
    assert_eq!(hook.decision()["behavior"], "allow");
}

#[test]
fn the_third_button_is_the_widest_grant_and_a_card_opens_its_request_in_the_web_app() {
    let home = Home::new();
    let web =
        "[emit.web]\nenabled = true\naddr = '127.0.0.1:0'\npublic_url = 'https://desk.example/cc/'";
    home.configure(&format!("{AT_ONCE}{web}"));
    let ((_daemon, mut ctrl), ntfy) = (bridge(&home), Ntfy::start(&home, &[]));
    let (mut phone, claude) = (ntfy.pair(), Claude::start(&home));
    claude.go([bash("pytest tests/a.py"), bash("pytest tests/b.py"), say("both ran")]);
    let (card, request) = (phone.card("tests/a.py"), ctrl.request("tests/a.py"));
    assert_eq!(card["click"], format!("https://desk.example/cc/#/inbox/{}", id(&request)));
    assert_has(card["message"].as_str().unwrap(), "pytest *");
    phone.press(&card, card["actions"][2]["label"].as_str().unwrap());
    ctrl.turn("both ran");
    assert_has(&home.read("proj/.claude/settings.local.json"), "Bash(pytest *)");
}

pub fn serve(each: impl Fn(TcpStream, Vec<String>, Vec<u8>) + Send + Clone + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> = (&mut reader)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let mut body = vec![
                0;
                head.iter()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
                    .unwrap_or(0)
            ];
            reader.read_exact(&mut body).unwrap();
            let each = each.clone();
            std::thread::spawn(move || each(stream, head, body));
        }
    });
    url
}

#[test]
fn https_works_through_a_proxy() {
    let (mut home, port) = (Home::new(), free_port());
    let made = rcgen::generate_simple_self_signed(["ntfy.test".into()]).unwrap();
    let (cert, key) = (
        home.write("cert", &made.cert.pem()),
        home.write("key", &made.signing_key.serialize_pem()),
    );
    let proxy = serve(move |mut client, head, _| {
        assert_has(&head[0], "CONNECT ntfy.test:443");
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &client, &mut &server));
            let _ = std::io::copy(&mut &server, &mut &client);
        });
    });
    home.set_env("HTTPS_PROXY", proxy);
    home.configure(AT_ONCE);
    let tls = [
        format!("--listen-https=127.0.0.1:{port}"),
        format!("--cert-file={}", cert.display()),
        format!("--key-file={}", key.display()),
    ];
    let (ntfy, distrustful) =
        (Ntfy::start(&home, &tls.each_ref().map(String::as_str)), home.daemon());
    assert_has(&home.cli(&["phone", "ntfy", "--server", "https://ntfy.test"]).out, "certificate");
    drop(distrustful);
    let _daemon =
        home.daemon_by(home.command(home.bin.join("ccbridged")).env("SSL_CERT_FILE", cert));
    let (mut phone, session) = (
        ntfy.phone(home.json(&["phone", "ntfy"])["topic"].as_str().unwrap(), &[]),
        Session::new(&home, "s"),
    );
    let hook = session.bash("make");
    let past_the_proxy = phone.card("make").to_string().replace("https://ntfy.test", &ntfy.url);
    phone.press(&past_the_proxy.parse().unwrap(), "Approve");
    assert_eq!(hook.decision()["behavior"], "allow");
}

#[test]
fn the_daily_quota_is_told_once() {
    let home = Home::new();
    home.configure(AT_ONCE);
    let (screen, _daemon, ntfy) = (
        Screen::start(&home),
        home.daemon(),
        Ntfy::start(&home, &["--visitor-message-daily-limit=1"]),
    );
    let (_phone, session) = (ntfy.pair(), Session::new(&home, "s"));
    let _hooks = ["make a", "make b", "make c"].map(|command| session.bash(command));
    screen.card("daily quota");
    health(&home, "ntfy", "daily quota");
    assert_eq!(screen.all().iter().filter(|card| card.title.contains("quota")).count(), 1);
}

/// It stands in for a server before 2.16, which echoes no sequence id.
#[test]
fn an_old_server_gets_no_clear_and_a_429_is_waited_out() {
    let (home, (tell, heard)) = (Home::new(), std::sync::mpsc::channel());
    let busy = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(true));
    let url = serve(move |mut stream, head, body| {
        if head[0].starts_with("GET") {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n{\"event\":\"open\"}\n").unwrap();
            return drop(stream.read(&mut [0]));
        }
        tell.send((
            std::time::Instant::now(),
            format!("{} {}", head[0], String::from_utf8_lossy(&body)),
        ))
        .unwrap();
        let status = if busy.swap(false, std::sync::atomic::Ordering::Relaxed) {
            "429 No\r\nretry-after: 2"
        } else {
            "200 OK"
        };
        write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{{\"id\":\"x\"}}").unwrap();
    });
    home.configure(&format!("{AT_ONCE}[emit.phone.ntfy]\nserver = '{url}'\ntopic = 't'"));
    let (_daemon, session, next) = (home.daemon(), Session::new(&home, "s"), || {
        heard.recv_timeout(crate::support::PATIENCE).unwrap()
    });
    let first = session.bash("make first");
    let (refused, again) = (next(), next());
    assert!(refused.1 == again.1 && (again.0 - refused.0).as_secs() >= 2);
    health(&home, "ntfy", "too old to clear");
    drop(first);
    Ctrl::subscribe(&home).requests(0);
    let _second = session.bash("make second");
    assert_has(&next().1, "make second");
}

#[test]
fn a_server_that_fails_replaces_none_that_works_and_credentials_stay_with_their_own() {
    let home = Home::new();
    let (_daemon, ntfy) = (home.daemon(), Ntfy::start(&home, &[]));
    let config = || home.read(".config/ccbridge/config.toml");
    let topic = home.json(&["phone", "ntfy", "--server", &ntfy.url])["topic"].take();
    home.cli(&["config", "set", "emit.phone.ntfy.reply_token", "tk_dummy"]).ok();
    assert_has(&home.cli(&["phone", "ntfy", "--server", "http://127.0.0.1:1"]).fails(2), "stays");
    [topic.as_str().unwrap(), &ntfy.url, "tk_dummy"]
        .iter()
        .for_each(|kept| assert_has(&config(), kept));
    home.cli(&["phone", "off"]).ok();
    assert!(!config().contains("tk_dummy"));
}

#[test]
fn another_machines_request_gets_a_card_that_answers_it_and_is_cleared() {
    let near = Home::new();
    near.configure(AT_ONCE);
    let far = near.another();
    let (_daemon, _far_daemon, ntfy) = (near.daemon(), far.daemon(), Ntfy::start(&near, &[]));
    crate::machines::link(&near, &far);
    let (mut phone, session) = (ntfy.pair(), Session::new(&far, "s"));
    let hook = session.bash("make far");
    let card = phone.card("make far");
    phone.press(&card, "Approve");
    assert_eq!(hook.decision()["behavior"], "allow");
    phone.clears(&card);
}
