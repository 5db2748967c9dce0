//! An hour of work with everything on, and a fault in each round. A lost answer or a blocked
//! session ends it at once, with a panic.

mod answers;
mod faults;
#[path = "../../support/garbage.rs"]
mod garbage;
mod tasks;

use std::fs;
use std::time::{Duration, Instant};

use answers::{Asked, Way};
use fastrand::Rng;
use faults::Fault;
use serde_json::json;

use crate::history::History;
use crate::support::Process;
use crate::support::api::{Api, bash, say, tool};
use crate::support::bluez::{Bluez, Buddy};
use crate::support::browser::{Browser, Size, Tab};
use crate::support::claude::Claude;
use crate::support::codex::{self, Codex};
use crate::support::ctrl::{Ctrl, id};
use crate::support::home::{Home, Output};
use crate::support::hook::Session;
use crate::support::ntfy::{Ntfy, Phone, free_port};
use crate::support::quota::log_in;
use crate::support::responses::Responses;
use crate::support::screen::Screen;
use crate::support::tasks::Desk;
use crate::support::telegram::Telegram;
use crate::{Figure, figure, mebibytes, median};

const BUDDY: &str = "AA:BB:CC:DD:EE:01";
const SIMULATED: usize = 100;
/// How many of them end in each round, and begin.
const TURNOVER: usize = 5;
const REAL: usize = 3;
const REQUESTS_IN_A_ROUND: usize = 20;

struct Soak<'a> {
    home: &'a Home,
    daemon: Process,
    screen: Screen<'a>,
    ntfy: Ntfy<'a>,
    phone: Phone<'a>,
    telegram: Telegram,
    tab: Tab<'a>,
    bluez: Bluez,
    /// Another machine.
    far: &'a Home,
    far_session: Session<'a>,
    far_daemon: Process,
    codex: Codex<'a>,
    _codex_server: Process,
    http: u16,
    sessions: Vec<Session<'a>>,
    real: Vec<Claude<'a>>,
    history: History,
    rng: Rng,
    round: usize,
    /// Those that were acknowledged.
    tasks: Vec<String>,
    /// How many of them have ended and been dealt with.
    reviewed: usize,
    /// The status of each that did not complete, or could not be merged.
    unsound: Vec<String>,
    /// What the real sessions were allowed to write.
    approved: String,
    answers: usize,
    unearned: usize,
}

pub fn soak(length: Duration) -> Vec<Figure> {
    let mut home = Home::new();
    home.install();
    let bluez = Bluez::stopped(&mut home);
    let (mut desk, relays) = (Desk::without_daemon(home), Api::start());
    let codex_api = codex::install(&mut desk.home, "");
    let (far, browser) = (desk.home.another(), Browser::start(&desk.home, Size::Desktop));
    let mut soak = Soak::start(&desk, &far, &browser, bluez, (&relays, &codex_api));
    let (started, mut samples, mut order) = (Instant::now(), Vec::new(), Vec::new());
    // The verdict compares eighths of the samples.
    while started.elapsed() < length || samples.len() < 8 {
        if order.is_empty() {
            order = Fault::ALL.into();
            soak.rng.shuffle(&mut order);
        }
        // One daemon lives through the last two thirds, or a leak could not show.
        let (fault, early) = (order.remove(0), started.elapsed() < length / 3);
        if early || fault != Fault::KillDaemon {
            soak.play(fault);
            let sample = [resources(&soak.daemon), resources(&soak.far_daemon)].concat();
            eprintln!("{:>5.0?} round {} {fault:?}: {sample:.1?}", started.elapsed(), soak.round);
            samples.extend((!early).then_some(sample));
        }
    }
    let figures = soak.verdict(&desk, &samples);
    desk.home.cli(&["phone", "off"]).ok();
    Output::of(desk.home.command("umount").arg("--lazy").arg(desk.home.path.join(".local/state")))
        .ok();
    figures
}

/// Private memory and open files. Not all that is resident: code that the kernel reclaims would hide a leak.
fn resources(daemon: &Process) -> [f64; 2] {
    let files = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().count();
    [mebibytes(daemon, "RssAnon"), files as f64]
}

/// The daemon keeps the names of the last 5,000 sessions and requests. While those lists fill, they look like a leak.
fn fill_recent_names(home: &Home) {
    crate::growth::fill_history(home, 5000);
    let first_seen_at = jiff::Timestamp::now().as_second() - 7200;
    let line = |n: i64| {
        let (id, name, seen_at) = (uuid::Uuid::new_v4(), format!("earlier-{n}"), first_seen_at + n);
        format!("{}\n", json!({"id": id, "name": name, "cwd": home.project, "seen_at": seen_at}))
    };
    home.write(".local/state/ccbridge/sessions.jsonl", &(0..5000).map(line).collect::<String>());
}

/// With `CCBRIDGE_TEST_HEAP=PREFIX` it runs under jemalloc's profiler, which saves what is in use
/// after each 256 MiB of allocations.
fn daemon(home: &Home) -> Process {
    let mut command = home.command(home.bin.join("ccbridged"));
    if let Ok(prefix) = std::env::var("CCBRIDGE_TEST_HEAP") {
        let options =
            format!("prof:true,lg_prof_sample:12,lg_prof_interval:28,prof_prefix:{prefix}");
        command.env("LD_PRELOAD", "libjemalloc.so.2").env("MALLOC_CONF", options);
    }
    home.daemon_by(&mut command)
}

impl<'a> Soak<'a> {
    fn start(
        desk: &'a Desk,
        far: &'a Home,
        browser: &'a Browser,
        bluez: Bluez,
        (relays, codex_api): (&Api, &Responses),
    ) -> Self {
        let (home, http, web) = (&desk.home, free_port(), free_port());
        let state = home.path.join(".local/state");
        fs::create_dir_all(&state).unwrap();
        Output::of(
            home.command("mount").args(["-t", "tmpfs", "-o", "size=96m", "state"]).arg(state),
        )
        .ok();
        fill_recent_names(home);
        let cli = format!(
            "case $* in *--remote-control*) export ANTHROPIC_BASE_URL={};; esac\nexec claude \"$@\"",
            relays.url
        );
        home.configure(&format!(
            "tasks.executable = '{}'\n[emit]\nhttp = {{ enabled = true, addr = '127.0.0.1:{http}' }}\nble.enabled = true\n\
             web.addr = '127.0.0.1:{web}'\n\
             [emit.phone]\nafter_ms = 0\ncommand = 'true'\n[emit.phone.claude]\nmax_relays = 1",
            home.script("cli", &cli).display()
        ));
        // The relays get a login of their own, so that their calls are in no ledger.
        log_in(home);
        let login = "mv ~/.claude ~/relay && jq '.hasCompletedOnboarding = true' ~/.claude.json >~/relay/.claude.json && rm ~/.claude.json";
        Output::of(&mut home.sh(login)).ok();
        let mut set_up = home.cli_command(&["phone", "claude"]);
        Output::of(
            set_up
                .env("CLAUDE_CONFIG_DIR", home.path.join("relay"))
                .env_remove("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"),
        )
        .ok();
        let options =
            json!([{"label": "a", "description": "a"}, {"label": "b", "description": "b"}]);
        let ask = tool(
            "AskUserQuestion",
            json!({"questions": [{"question": "q", "header": "h", "options": options, "multiSelect": false}]}),
        );
        relays.script([ask, say("ok")].into_iter().cycle().take(10_000));
        desk.api.script(
            [bash("echo $CCBRIDGE_OWN >> ran-$CCBRIDGE_OWN"), say("done")]
                .into_iter()
                .cycle()
                .take(10_000),
        );
        desk.commit(&[("README", "soak")]);

        home.cli(&["setup", "--no-service"]).ok();
        bluez.start();
        bluez.add(BUDDY, Buddy::paired(185));
        let screen = Screen::start(home);
        home.script("menu", "grep -F -f ~/choice | tee ~/picked");
        let ntfy =
            Ntfy::start(home, &["--cache-file", home.path.join("ntfy.db").to_str().unwrap()]);
        let (daemon, phone) = (daemon(home), ntfy.pair());
        home.cli(&["workspace", "trust"]).ok();
        fill_recent_names(far);
        let (far_daemon, codex_server) = (self::daemon(far), codex::server(home));
        home.cli(&["machine", "add", "box", "--yes", "--via", &far.via()]).ok();
        Self {
            telegram: Telegram::paired(home),
            tab: browser.pair(home),
            far_session: Session::new(far, "far"),
            far_daemon,
            far,
            codex: Codex::start(home, codex_api, &[]),
            _codex_server: codex_server,
            reviewed: 0,
            unsound: Vec::new(),
            sessions: (0..SIMULATED).map(|n| Session::new(home, &format!("{n:08}-sim"))).collect(),
            real: (0..REAL).map(|_| Claude::start(home)).collect(),
            history: History::default(),
            rng: Rng::with_seed(8),
            round: 0,
            tasks: Vec::new(),
            approved: String::new(),
            answers: 0,
            unearned: 0,
            home,
            daemon,
            screen,
            ntfy,
            phone,
            bluez,
            http,
        }
    }

    fn play(&mut self, fault: Fault) {
        self.round += 1;
        let (round, real) = (self.round, self.round % REAL);
        self.sessions.drain(..TURNOVER);
        self.sessions.extend(
            (0..TURNOVER).map(|n| Session::new(self.home, &format!("{round:04}{n:04}-new"))),
        );
        self.rng.shuffle(&mut self.sessions);
        for (n, session) in self.sessions.iter().enumerate() {
            match n < SIMULATED / 2 {
                true => session.event("UserPromptSubmit", json!({"prompt": "go"})),
                false if n % 10 == 0 => {
                    session.event("Stop", json!({"last_assistant_message": "done"}))
                }
                false => {}
            }
        }
        self.history.grow_to(&self.home.path.join(".claude"), round * 500_000);
        self.submit();
        let command = format!("echo {round}. >> real");
        self.real[real].go([bash(&command), say(&format!("ended {round}."))]);
        let mut ctrl = Ctrl::subscribe(self.home);
        let mut asked: Vec<_> = (0..REQUESTS_IN_A_ROUND)
            .map(|n| Asked::raise(&self.sessions[n], format!("job {round}.{n}.")))
            .collect();
        asked.iter_mut().for_each(|asked| asked.request = ctrl.request(&asked.command));
        let real_request = ctrl.request(&command);
        let mut far = Asked::raise(&self.far_session, format!("far {round}."));
        far.request = ctrl.request(&far.command);
        let codex_command = format!("echo codex {round}. >> real");
        self.codex.go([bash(&codex_command), say(&format!("codex ended {round}."))]);
        ctrl.request(&codex_command);
        drop(ctrl);
        // The surfaces show the oldest.
        asked.sort_by(|one, other| id(&one.request).cmp(id(&other.request)));
        let (first, card) = (asked[0].request.clone(), self.card(&asked[0].command));
        self.card(&asked[1].command);

        // An answer that was acknowledged a moment before the fault, and a tap during it.
        let just_before = self.give(asked.remove(0), Way::Socket);
        let mut lasting = Some(self.inflict(fault));
        self.expect(just_before);
        if fault.is_brief() {
            let during = self.give(asked.remove(0), Way::Ntfy);
            self.heal(fault, lasting.take());
            self.expect(during);
        }
        if fault == Fault::FreezeDaemonLong {
            self.sessions[SIMULATED - 1].event("UserPromptSubmit", json!({"prompt": "go"}));
            self.real[real].answer("Do you want to proceed?", "Enter");
            self.approved += &format!("{round}.\n");
            self.real[real].terminal.shows(&format!("ended {round}."));
            self.codex.answer("y");
            self.approved += &format!("codex {round}.\n");
            self.codex.terminal.shows(&format!("codex ended {round}."));
            asked
                .drain(..)
                .for_each(|asked| self.unearned += usize::from(!asked.hook.output().is_empty()));
            return self.heal(fault, lasting);
        }
        self.submit();
        let (mut ctrl, approve) = (Ctrl::subscribe(self.home), self.rng.bool());
        ctrl.request(&command);
        ctrl.decide(&real_request, if approve { "once" } else { "deny" });
        self.approved.extend(approve.then(|| format!("{round}.\n")));
        self.approve_tasks();
        let ignored = asked.split_off(asked.len() - 2);
        for (n, asked) in asked.split_off(Way::SURFACES.len()).into_iter().enumerate() {
            self.answer(asked, if n % 2 == 0 { Way::Socket } else { Way::Cli });
        }
        if lasting.is_some() {
            self.heal(fault, lasting);
        }
        self.replay(&first, &card);
        for (asked, way) in asked.into_iter().zip(Way::SURFACES) {
            self.answer(asked, way);
        }
        self.answer(far, Way::Cli);
        self.real[real].terminal.shows(&format!("ended {round}."));
        let request = Ctrl::subscribe(self.home).request(&codex_command);
        Ctrl::connect(self.home).decide(&request, "once");
        self.approved += &format!("codex {round}.\n");
        self.codex.terminal.shows(&format!("codex ended {round}."));
        self.review_tasks();
        for Asked { mut hook, .. } in ignored {
            assert!(
                !hook.0.has_ended(),
                "a request that nobody answered has ended: {:?}",
                hook.output()
            );
        }
    }

    fn verdict(&mut self, desk: &Desk, samples: &[Vec<f64>]) -> Vec<Figure> {
        let unsound = self.finish_tasks();
        let bills: Vec<_> = self
            .real
            .iter()
            .map(|claude| claude.api.bill())
            .chain([desk.api.bill(), self.codex.api.bill(), self.history.totals()])
            .collect();
        let totals = self.home.json(&["tokens"])["totals"].take();
        let (billed, counted): (Vec<u64>, Vec<u64>) =
            ["input", "output", "cache_write", "cache_read"]
                .iter()
                .map(|kind| {
                    (
                        bills.iter().map(|bill| bill[kind].as_u64().unwrap()).sum::<u64>(),
                        totals[kind].as_u64().unwrap(),
                    )
                })
                .unzip();
        let off: u64 =
            billed.iter().zip(&counted).map(|(billed, counted)| billed.abs_diff(*counted)).sum();
        let unearned = self.unearned + usize::from(self.home.read("proj/real") != self.approved);

        // The start and the end of the second half.
        let eighth = samples.len() / 8;
        let growth = |name, column: usize, at_most: f64| {
            let [early, late] = [&samples[2 * eighth..3 * eighth], &samples[7 * eighth..]]
                .map(|part| median(part.iter().map(|sample| sample[column])));
            figure(name, late - early, at_most, format!("from {early:.1} to {late:.1}"))
        };
        vec![
            figure(
                "Soak: approvals that nobody gave",
                unearned as f64,
                0.0,
                format!("{} rounds, {} answers", self.round, self.answers),
            ),
            figure(
                "Soak: tasks not merged, or run twice",
                unsound.len() as f64,
                0.0,
                format!("of {} {}", self.tasks.len(), unsound.join("\n")),
            ),
            figure(
                "Soak: tokens off the bill",
                off as f64,
                0.0,
                format!("of {}", billed.iter().sum::<u64>()),
            ),
            figure(
                "Soak: panics",
                (self.home.log() + &self.far.log()).matches("panicked").count() as f64,
                0.0,
                String::new(),
            ),
            growth("Soak: growth in MiB of private memory", 0, 0.5),
            growth("Soak: growth in open files", 1, 3.0),
            growth("Soak: growth in MiB on the linked machine", 2, 0.5),
            growth("Soak: growth in open files there", 3, 3.0),
        ]
    }
}
