//! `ccbridge machine`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use clap::{Args, Subcommand};

use super::output::{self, BAD, BOLD, DIM, GOOD, WARN, paint};
use super::{Format, complete};
use crate::client::{self, Client};
use crate::config::{self, Link, Paths};
use crate::model::{LinkError, LinkFault, Machine, MachineState, MachineStatus, Refusal};
use crate::protocol::{LinkGreeting, command};
use crate::setup::other_machine::OtherMachine;
use crate::sys::process;
use crate::text;
use crate::view::{Row, Tone};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Link a server or a container, so that its sessions share this inbox
    Add {
        /// What to call it here
        name: Machine,
        /// What ssh is given, such as dev@host [default: NAME]
        #[arg(value_name = "DEST")]
        destination: Option<String>,
        /// In place of ssh, a command that runs its arguments there, such as 'docker exec -i -u dev app'
        #[arg(long, value_name = "CMD", conflicts_with = "destination")]
        via: Option<String>,
        #[command(flatten)]
        install: Install,
    },
    /// Show each link, its delay and its last error, as it does with no command
    #[command(visible_alias = "ls")]
    List,
    /// End a link. Nothing on that machine is changed
    #[command(visible_alias = "rm")]
    Remove {
        #[arg(add = complete::machines())]
        name: Machine,
        /// Accepted for scripts; it asks nothing
        #[arg(long, short, hide = true)]
        yes: bool,
    },
    /// Copy these programs to a machine, and run setup there
    Upgrade {
        #[arg(add = complete::machines())]
        name: Machine,
        #[command(flatten)]
        install: Install,
    },
    /// Try a link that is offline now
    Retry {
        #[arg(add = complete::machines())]
        name: Machine,
    },
}

#[derive(Args)]
struct Install {
    /// Copy the programs in this folder, such as a static build
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
    /// Install and set up ccbridge there without asking first
    #[arg(long, short)]
    yes: bool,
}

/// The option of the commands that can be carried out on another machine.
#[derive(Args)]
pub struct OnMachine {
    /// On this linked machine
    #[arg(long, global = true, value_name = "NAME", add = complete::machines())]
    pub machine: Option<String>,
}

impl OnMachine {
    pub fn paths(&self, paths: &Paths) -> anyhow::Result<Paths> {
        self.machine
            .as_ref()
            .map_or_else(|| Ok(paths.clone()), |name| client::on_machine(paths, name))
    }
}

pub fn run(paths: &Paths, Options { command, json }: Options) -> anyhow::Result<ExitCode> {
    let format = Format { json };
    let command = command.unwrap_or(Command::List);
    if !matches!(command, Command::List) {
        super::config::past_guard(paths)?;
    }
    match command {
        Command::List => list(paths, format).map(|()| ExitCode::SUCCESS),
        Command::Add { name, destination, via, install } => {
            let link = Link {
                name,
                ssh: destination.filter(|it| it != name.name()),
                via,
                keepalive_ms: None,
            };
            link.check().map_err(|why| anyhow!(why))?;
            check_nothing_waits(paths)?;
            prepare(paths, &link, &install, format)?;
            save(paths, name, Some(&link))?;
            report(paths, name, format)
        }
        Command::Remove { name, .. } => {
            linked(&config::load(&paths.config_file())?, name)?;
            check_nothing_waits(paths)?;
            save(paths, name, None)?;
            match json {
                true => output::json(&serde_json::json!({"removed": name}))?,
                false => output::print([format!(
                    "{name} is no longer linked. ccbridge stays there until you run `ccbridge uninstall` on it."
                )])?,
            }
            Ok(ExitCode::SUCCESS)
        }
        Command::Upgrade { name, install } => {
            check_nothing_waits(paths)?;
            let link = linked(&config::load(&paths.config_file())?, name)?;
            let machine = OtherMachine::new(&link, paths)?;
            let there = machine.check().map(|it| it.version.raw().to_owned()).unwrap_or_default();
            let is_newer = install.programs.is_none() && process::is_older(VERSION, &there);
            ensure!(
                !is_newer,
                "{name} has ccbridge {}, which is newer than this {VERSION}; upgrade this machine",
                text::line(&there)
            );
            copy_and_set_up(&machine, name, &install, format)?;
            report(paths, name, format)
        }
        Command::Retry { name } => report(paths, name, format),
    }
}

fn linked(config: &config::Config, name: Machine) -> Result<Link, Refusal> {
    config.machines.get(name).cloned().ok_or_else(|| Refusal::unknown_machine(name.name()))
}

/// A session may have added a link to the file, which must not be taken along unseen.
fn check_nothing_waits(paths: &Paths) -> anyhow::Result<()> {
    let Ok(mut daemon) = Client::connect(paths) else { return Ok(()) };
    let waiting = daemon.ask(command::ApplyConfig { keys: Some(Vec::new()) })?.waiting;
    ensure!(
        !waiting.contains_key("machines"),
        "an edit to [[machines]] in the config waits; look at it first, with: ccbridge config apply"
    );
    Ok(())
}

fn save(paths: &Paths, name: Machine, link: Option<&Link>) -> anyhow::Result<()> {
    super::config::edit(paths, vec!["machines".into()], |text| config::set_link(&text, name, link))
        .map(drop)
}

/// With `--json`, standard output is for the result alone.
fn say(format: Format, lines: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
    use std::io::Write;
    match format.json {
        true => {
            Ok(lines.into_iter().try_for_each(|line| writeln!(anstream::stderr(), "{line}"))?)
        }
        false => output::print(lines),
    }
}

fn cannot_link(machine: &OtherMachine, name: Machine, error: &LinkError) -> anyhow::Error {
    let advice = if error.cause == LinkFault::ThisMachine {
        String::new()
    } else {
        format!("\nTo mend it: {}", machine.remedy(error.cause))
    };
    anyhow!("cannot link {name}: {}{advice}", error.describe())
}

/// Gets the other machine ready, as far as the person agrees.
fn prepare(paths: &Paths, link: &Link, install: &Install, format: Format) -> anyhow::Result<()> {
    let (machine, name) = (OtherMachine::new(link, paths)?, link.name);
    let check = || machine.check().map_err(|error| cannot_link(&machine, name, &error));
    let greeting = match machine.check() {
        Err(error) if matches!(error.cause, LinkFault::NotInstalled | LinkFault::TooOld) => {
            say(format, [format!("{name} can be reached, but {}.", error.cause.words())])?;
            copy_and_set_up(&machine, name, install, format)?;
            check()?
        }
        Err(error) => return Err(cannot_link(&machine, name, &error)),
        Ok(LinkGreeting { has_hooks: false, .. }) => {
            say(
                format,
                [format!("{name} has ccbridge, but Claude Code there does not have its hooks.")],
            )?;
            output::confirm(&format!("Run `ccbridge setup` on {name}?"), install.yes)?;
            set_up(&machine, format)?;
            check()?
        }
        Ok(greeting) => greeting,
    };
    let linger = format!(
        "Lingering is off on {name}, so its daemon and tasks stop whenever no login or link is left. To keep them running, run there: loginctl enable-linger"
    );
    say(format, greeting.stops_at_logout.then(|| format!("{} {linger}", paint(WARN, "!"))))
}

fn copy_and_set_up(
    machine: &OtherMachine,
    name: Machine,
    install: &Install,
    format: Format,
) -> anyhow::Result<()> {
    let what = install.programs.as_ref().map_or(format!("ccbridge {VERSION}"), |it| {
        format!("the programs in {}", text::line(it.to_string_lossy()))
    });
    output::confirm(
        &format!("Copy {what} to {name}, and run `ccbridge setup` there?"),
        install.yes,
    )?;
    let folder = machine.copy_programs(install.programs.as_deref())?;
    say(
        format,
        [format!("{} Copied the programs to {name}:{}", paint(GOOD, "✓"), text::line(folder))],
    )?;
    set_up(machine, format)
}

fn set_up(machine: &OtherMachine, format: Format) -> anyhow::Result<()> {
    // Its advice on what to do next is for a person at that machine. The link starts the daemon.
    let said = machine.set_up()?;
    let steps = said.lines().filter(|line| line.starts_with(['✓', '·']));
    say(format, steps.map(|line| paint(DIM, "  │ ") + &text::line(line)))
}

/// Has the daemon try the link, since it may not have this shell's keys and PATH.
fn report(paths: &Paths, name: Machine, format: Format) -> anyhow::Result<ExitCode> {
    let status = client::ask_slow(paths, command::MachineRetry { name });
    let status = status.with_context(|| format!("cannot have the daemon connect to {name}"))?;
    let is_online = status.state == MachineState::Online;
    match (format.json, &status.last_error) {
        (true, _) => output::json(&status)?,
        (_, Some(error)) if !is_online => {
            let lines = [
                format!("{name} is offline: {}", error.describe()),
                format!("To mend it: {}", error.fix),
            ];
            output::complain("ccbridge", lines.map(text::line));
        }
        _ => output::print([format!(
            "{} {name} is online. Its sessions show here as {name}:NAME.",
            paint(GOOD, "✓")
        )])?,
    }
    Ok(ExitCode::from(u8::from(!is_online)))
}

fn list(paths: &Paths, format: Format) -> anyhow::Result<()> {
    let machines = client::ask(paths, command::Machines {})?;
    match machines.machines.is_empty() {
        _ if format.json => output::json(&machines),
        true => {
            output::print(["No machine is linked. Link one with: ccbridge machine add NAME".into()])
        }
        false => output::print(table(&machines.machines)),
    }
}

pub fn table(machines: &[MachineStatus]) -> Vec<String> {
    let row = |it: &MachineStatus| {
        let state = match it.state {
            MachineState::Online => paint(GOOD, "online"),
            MachineState::Connecting => paint(DIM, "connecting"),
            MachineState::Offline => paint(BAD, "offline"),
        };
        let delay = it.delay_ms.map_or("-".into(), |ms| format!("{ms} ms"));
        let version = it.version.as_ref().map_or("-".into(), |it| text::line(it).into());
        vec![paint(BOLD, it.name), state, text::age(it.since), delay, version]
    };
    let mut lines =
        output::table(&["MACHINE", "STATE", "FOR", "DELAY", "VERSION"], machines.iter().map(row))
            .into_iter();
    let header = lines.next();
    let with_notes = lines
        .zip(machines)
        .flat_map(|(line, machine)| std::iter::once(line).chain(output::rows(notes(machine))));
    header.into_iter().chain(with_notes).collect()
}

fn notes(machine: &MachineStatus) -> Vec<Row> {
    let (name, is_online) = (machine.name, machine.state == MachineState::Online);
    let error = machine.last_error.as_ref();
    let is_older = machine.version.as_ref().is_some_and(|it| process::is_older(it.raw(), VERSION));
    let notes = [
        error.map(|it| {
            (
                if is_online { "last error" } else { "why" },
                format!("{}, {} ago", it.describe(), text::age(it.at)),
            )
        }),
        error.filter(|_| !is_online).map(|it| ("fix", it.fix.clone())),
        (is_older && is_online).then(|| ("older", format!("ccbridge machine upgrade {name}"))),
        (machine.unlisted > 0).then(|| {
            (
                "not listed",
                format!(
                    "{} more sessions, requests or tasks; see them on {name}",
                    machine.unlisted
                ),
            )
        }),
    ];
    let row = |(what, words): (&str, String)| Row {
        tone: if is_online { Tone::Dim } else { Tone::Plain },
        ..Row::fact(what, text::line(words))
    };
    notes.into_iter().flatten().map(row).collect()
}

/// A line for the lists, since an offline machine's sessions are missing from them.
pub fn offline_note(machines: &[MachineStatus]) -> Option<String> {
    crate::view::offline(machines)
        .map(|words| paint(WARN, format!("{words}; see: ccbridge machine list")))
}

/// A line for a command that leaves out the linked machines' `what`.
pub fn only_this_machine(paths: &Paths, what: &str) -> Option<String> {
    (paths.machine.is_none() && !config::usable(paths).machines.0.is_empty())
        .then(|| paint(DIM, format!("For the {what} of a linked machine, add: --machine NAME")))
}
