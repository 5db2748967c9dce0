//! A whole daemon in this process, so that the fuzzer sees what its input reaches.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use super::{RuntimeFolder, Supervisor, Watcher, surfaces, wiring};
use crate::agents::claude::hook_socket::HookServer;
use crate::agents::claude::json::repair;
use crate::api::{Handle, Principal};
use crate::config::{self, Paths};
use crate::fuzz::{self, assert_revealed};
use crate::garbage;
use crate::model::{Answer, Decision, RequestId, Via};
use crate::pairing::Attempt;
use crate::protocol::command::{self, Command, Typed};

const CONFIG: &str = "
    tasks = { executable = '/none/claude', codex_executable = '/none/codex' }
    [emit]
    notify.enabled = false
    ctrl.allow_simulate = true
    web = { enabled = true, addr = '127.0.0.1:0' }";
const WAITING_COMMAND: &str = "the-waiting-command";

type Hook = Lines<BufReader<UnixStream>>;

struct Daemon {
    api: Handle,
    hooks: Arc<HookServer>,
    paths: Paths,
    runtime: Runtime,
    _kept: Box<dyn std::any::Any>,
}

fn person() -> Principal {
    Principal::person(Via::Socket, "test")
}

/// A task would run the program that such an input names.
fn names_a_program(input: &[u8]) -> bool {
    memchr::memmem::find(input, b"executable").is_some()
}

impl Daemon {
    fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        let paths = Paths::within(home.path());
        std::fs::create_dir_all(paths.config_file().parent().unwrap()).unwrap();
        std::fs::write(paths.config_file(), CONFIG).unwrap();
        let (config, folder) =
            (config::load(&paths.config_file()).unwrap(), RuntimeFolder::claim(&paths).unwrap());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (stop, stopping) = watch::channel(false);
        let (api, hooks, kept) = runtime.block_on(async {
            let (supervisor, exits) = Supervisor::new();
            let wiring::Parts { api, hooks, .. } =
                wiring::start(&paths, &config, &Watcher::new(), stopping, &supervisor).await;
            let kept =
                (surfaces::start(&api, &paths), api.presence(person()), exits, stop, folder, home);
            api.reporter.release_events();
            while api.pairing.new_code(false).await.is_err() || !paths.ctrl_socket().exists() {
                tokio::task::yield_now().await;
            }
            (api, hooks, kept)
        });
        Self { api, hooks, paths, runtime, _kept: Box::new(kept) }
    }

    fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let limited = async { tokio::time::timeout(Duration::from_secs(15), work).await };
        self.runtime.block_on(limited).expect("the daemon never answered")
    }

    async fn hook(&self, message: &[u8]) -> Hook {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        tokio::spawn(self.hooks.clone().serve(theirs, Some(0)));
        ours.write_all(message).await.unwrap();
        BufReader::new(ours).lines()
    }

    /// Raises a request of a session that this process is inside of.
    async fn raise(&self) -> (Hook, RequestId) {
        let header = format!("pid=0\0argument=v2\0CLAUDE_PID={}\0", std::process::id());
        let payload =
            garbage::PAYLOADS[0].replace("garbage", &format!("{WAITING_COMMAND}\u{202e}"));
        let mut hook = self.hook(&garbage::framed(header.as_bytes(), payload.as_bytes())).await;
        let id =
            next_line(&mut hook).await.unwrap().strip_prefix("held ").unwrap().parse().unwrap();
        (hook, id)
    }
}

/// Skips the keepalives.
async fn next_line(hook: &mut Hook) -> Option<String> {
    loop {
        match hook.next_line().await.ok()?? {
            line if line.is_empty() => {}
            line => return Some(line),
        }
    }
}

#[test]
fn each_line_on_the_control_socket_gets_one_ack_and_none_from_a_session_answers() {
    let daemon = Daemon::start();
    let (_hook, id) = daemon.run(daemon.raise());
    let approval = json!({"cmd": "permission", "id": id, "decision": "once"}).to_string();
    let task = r#"{"cmd":"task_submit","workdir":"/none","prompt":"p","deadline":1,"max_turns":1}"#;
    fuzz::bytes(&[&garbage::COMMANDS[..], &[&approval, task]].concat(), |input| {
        if names_a_program(input) || input.contains(&b'\n') {
            return;
        }
        daemon.run(async {
            let mut socket = UnixStream::connect(daemon.paths.ctrl_socket()).await.unwrap();
            socket.write_all(&[input, b"\n"].concat()).await.unwrap();
            let mut lines = BufReader::new(socket).lines();
            let ack = loop {
                let line: Value = lines.next_line().await.unwrap().unwrap().parse().unwrap();
                if line.get("ack").is_some() {
                    break line;
                }
            };
            assert!(ack["ok"] == true || ack["error"].is_string() && ack["message"] != "", "{ack}");
            // A simulated event may end the session, but nothing may answer for it.
            let history = command::History {
                limit: Some(1),
                before: Some(id.successor()),
                session: None,
                search: None,
            };
            let rows = daemon.api.ask(person(), history).await.unwrap().rows;
            assert!(
                rows.iter().all(|row| row.via != Some(Via::Socket) && row.via != Some(Via::Cli)),
                "{ack}"
            );
        });
    });
}

/// `ID` in an input stands for the id of the waiting request.
#[test]
fn of_a_persons_commands_only_an_acknowledged_approval_approves() {
    let (daemon, mut approvals) = (Daemon::start(), 0);
    let seeds = [
        r#"{"cmd":"permission","id":"ID","decision":"once"}"#,
        r#"{"cmd":"permission","target":"ID","decision":"always","grant":"exact"}"#,
        r#"{"cmd":"permission","target":"g","decision":"deny","message":"m"}"#,
        r#"{"cmd":"answer","id":"ID","answers":[1,[1,2],"t"]}"#,
        r#"{"cmd":"pass","id":"ID"}"#,
        r#"{"cmd":"mark_read","target":"g","dismiss":true}"#,
        r#"{"cmd":"apply_config","keys":["approvals.fallback"]}"#,
        r#"{"cmd":"device_name","device":"none","name":"n"}"#,
    ];
    fuzz::text(&seeds, |input| {
        use Command as C;
        let parse = |id: &str| serde_json::from_str::<Command>(&input.replace("ID", id));
        // The others could change files outside the scratch home, or start programs.
        let is_approval = match parse("0ww3kjs6") {
            Ok(C::Permission(it)) => it.decision != Decision::Deny,
            Ok(
                C::Answer(_) | C::Pass(_) | C::MarkRead(_) | C::ApplyConfig(_) | C::DeviceName(_),
            ) => false,
            _ => return,
        };
        daemon.run(async {
            let (mut hook, id) = daemon.raise().await;
            let command = Typed { command: parse(&id.to_string()).unwrap(), take_reply: Some };
            let is_acknowledged = daemon.api.ask(person(), command).await.is_ok();
            let _ = daemon.api.ask(person(), command::answer(id, Answer::Deny(None))).await;
            let printed = next_line(&mut hook).await.unwrap_or_default();
            let is_allowed = printed.contains(r#""behavior":"allow""#);
            assert_eq!(is_allowed, is_approval && is_acknowledged, "{printed}");
            approvals += usize::from(is_allowed);
        });
    });
    assert!(approvals > 0);
}

/// An input is a header, a newline and a payload.
#[test]
fn a_hook_is_held_only_for_a_request_and_prints_only_the_answer_that_was_given() {
    let (daemon, mut denials) = (Daemon::start(), 0);
    let seeds = garbage::PAYLOADS.map(|payload| format!("{}\n{payload}", garbage::HEADER));
    fuzz::bytes(&seeds.each_ref().map(String::as_str), |input| {
        let Some((header, payload)) = memchr::memchr(b'\n', input).map(|at| input.split_at(at))
        else {
            return;
        };
        daemon.run(async {
            let (mut hook, mut is_denied) =
                (daemon.hook(&garbage::framed(header, payload)).await, false);
            while let Some(line) = next_line(&mut hook).await {
                if let Some(printed) = line.strip_prefix("print ") {
                    let printed: Value = printed.parse().unwrap();
                    assert!(is_denied, "{printed}");
                    assert_eq!(
                        printed["hookSpecificOutput"]["decision"],
                        json!({"behavior": "deny", "message": "why"})
                    );
                    denials += 1;
                } else if let Some(id) = line.strip_prefix("held ") {
                    assert!(repair(payload).contains("\"PermissionRequest\""));
                    for request in &daemon.api.snapshot.borrow().requests {
                        assert_revealed(&format!("{}{}", request.preview, request.line()));
                    }
                    let denial = command::answer(
                        id.parse::<RequestId>().unwrap(),
                        Answer::Deny(Some("why".into())),
                    );
                    is_denied = daemon.api.ask(person(), denial).await.is_ok();
                    if !is_denied {
                        return;
                    }
                }
            }
        });
    });
    assert!(denials > 0);
}

#[test]
fn any_bytes_on_the_hook_socket_are_read_to_their_end_and_never_answered() {
    let daemon = Daemon::start();
    let whole = garbage::framed(garbage::HEADER.as_bytes(), garbage::PAYLOADS[0].as_bytes());
    fuzz::bytes(
        &[str::from_utf8(&whole).unwrap(), garbage::PAYLOADS[0], "hook 99999 0\n"],
        |input| {
            daemon.run(async {
                let mut hook = daemon.hook(input).await;
                hook.get_mut().get_mut().shutdown().await.unwrap();
                while let Some(line) = next_line(&mut hook).await {
                    assert!(!line.starts_with("print"), "{line}");
                }
            })
        },
    );
}

/// An input is a request's method and path, any headers, an empty line and a body.
#[test]
fn the_web_routes_tell_an_unpaired_browser_nothing_and_a_paired_one_only_revealed_text() {
    let (daemon, mut paired_saw_it) = (Daemon::start(), false);
    let (_hook, id) = daemon.run(daemon.raise());
    let (address, token) = daemon.run(async {
        let offer = daemon.api.pairing.new_code(false).await.unwrap();
        let attempt =
            Attempt { code: offer.code, name: "test".into(), is_same_user: true, is_paired: false };
        (
            offer.url.split('/').nth(2).unwrap().to_owned(),
            daemon.api.pairing.redeem(attempt).await.unwrap().unwrap(),
        )
    });
    let view = json!({"view": "requests", "ids": [id]});
    let mut seeds =
        Vec::from_iter(garbage::COMMANDS.map(|command| format!("POST /api/command\n\n{command}")));
    seeds.extend([
        format!("POST /api/view\n\n{view}"),
        "POST /api/stream\nOrigin: http://localhost\n\n{\"visible\":true}".into(),
        "POST /api/pair\n\n{\"code\":\"AAAA-AAAA\",\"name\":\"n\"}".into(),
        "GET /main.js?a\nAccept-Encoding: gzip\nIf-None-Match: \"a\"\n\n".into(),
    ]);
    fuzz::text(&Vec::from_iter(seeds.iter().map(String::as_str)), |input| {
        let Some((head, body)) =
            input.split_once("\n\n").filter(|_| !names_a_program(input.as_bytes()))
        else {
            return;
        };
        let (target, headers) =
            head.split_once('\n').map_or((head, String::new()), |it| (it.0, format!("{}\n", it.1)));
        for is_paired in [false, true] {
            let (token, length) = (if is_paired { &*token } else { "none" }, body.len());
            let request = format!(
                "{target} HTTP/1.1\nHost: localhost\nConnection: close\nAuthorization: Bearer {token}\nContent-Length: {length}\n{headers}\n{body}"
            );
            let response = daemon.run(async {
                let (mut socket, mut response) =
                    (TcpStream::connect(&address).await.unwrap(), Vec::with_capacity(1 << 16));
                socket.write_all(request.as_bytes()).await.unwrap();
                // A stream has no end, so only the first piece is read.
                let _ = socket.read_buf(&mut response).await;
                String::from_utf8_lossy(&response).into_owned()
            });
            let (head, body) = response.split_once("\r\n\r\n").unwrap_or_default();
            let has_data = head.contains("application/json") && head.starts_with("HTTP/1.1 200");
            assert!(is_paired || !has_data && !response.contains(WAITING_COMMAND), "{response}");
            assert!(!has_data || !body.contains(['\u{202e}', '\u{1b}']), "{response}");
            paired_saw_it |= response.contains(WAITING_COMMAND);
        }
    });
    assert!(paired_saw_it);
}
