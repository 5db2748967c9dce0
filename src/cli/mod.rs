//! The command lines of `ccbridge` and `ccbridged`.

mod answer;
pub mod ccbridged;
mod complete;
mod config;
mod device;
mod doctor;
mod events;
mod focus;
mod help;
mod history;
mod inbox;
mod install;
mod link;
mod lookup;
mod ls;
mod machine;
mod man_pages;
mod output;
mod phone;
mod pick;
mod rules;
mod selftest;
mod send;
mod several;
mod show;
mod status;
mod status_line;
mod task;
mod telegram;
mod tokens;
mod usage;
mod waybar;
mod web;
mod workspace;

use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand};

use machine::OnMachine;

use crate::config::Paths;
use crate::model::{Answer, Code, Grant, Refusal};
use crate::{text, tui};

const ABOUT_TARGETS: &str = "\
TARGET is a request's id or its last four characters, or any unique start of the name or id of a
session or task. It may be left out when only one request is waiting.

Exit codes: 0 done, 1 the thing asked about is not there or failed, 2 the command could not be
carried out.";

/// Answer the prompts of Claude Code and Codex, count their tokens and hand them tasks. Begin with `ccbridge setup`.
/// With no command, it lists what needs you.
#[derive(Parser)]
#[command(name = "ccbridge", version, after_help = ABOUT_TARGETS, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Command {
    /// List what needs you, most urgent first
    Inbox(Format),
    /// List waiting requests, live sessions and tasks
    Ls {
        /// List the sessions that ended last instead
        #[arg(long)]
        ended: bool,
        /// With --ended: on this linked machine
        #[arg(long, value_name = "NAME", requires = "ended", add = complete::machines())]
        machine: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show a request, a task, or a session with its whole conversation
    Show(show::Options),
    /// Watch and answer every session in a dashboard
    Top,
    /// Approve requests, once
    Ok {
        #[command(flatten)]
        args: Targets,
        /// For a plan: the permission mode to go on in
        #[arg(long, ignore_case = true)]
        mode: Option<answer::PlanMode>,
    },
    /// Deny a request, with a reason for the model if you like
    No {
        #[command(flatten)]
        args: TargetArgs,
        /// More requests' ids, and the reason; quote it if you give no TARGET
        why: Vec<String>,
    },
    /// Approve a request, and allow it or more from now on
    Always {
        #[command(flatten)]
        args: TargetArgs,
        /// One of the grants that `ccbridge show` lists: rule, session, edits, directory or exact
        #[arg(long, short, value_name = "ID", default_value = Grant::EXACT)]
        grant: String,
    },
    /// List what was granted with Always, or take one back
    Rules {
        #[command(flatten)]
        options: rules::Options,
        #[command(flatten)]
        on: OnMachine,
    },
    /// Leave requests to their terminals
    Pass(Targets),
    /// Answer a question or a plan
    Answer(answer::Choices),
    /// Send a session or a task a message
    Send(send::Message),
    /// Stop a session: Codex at once, and Claude Code at its next tool call
    Stop {
        /// A session's name or id, the start of either, or one of its requests
        #[arg(value_parser = NonEmptyStringValueParser::new(), add = complete::targets())]
        session: String,
        #[command(flatten)]
        format: Format,
    },
    /// Take sessions and tasks that have finished out of the inbox
    Read {
        /// Their names or ids, or the starts of those [default: all]
        #[arg(value_parser = NonEmptyStringValueParser::new(), add = complete::targets())]
        sessions: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Go to a session's tmux pane and window
    Focus(TargetArgs),
    /// Answer from fuzzel, wofi, rofi or another dmenu-style menu
    Pick {
        /// A shell command that reads lines and prints the chosen one [default: pick.command]
        #[arg(long, value_name = "COMMAND")]
        menu: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Open the web app, which shows and answers everything, or pair a phone with it
    Web(web::Options),
    /// Have requests reach your phone, or show how its channels are doing
    Phone(phone::Options),
    /// Say that you are away, so that requests go to the phone at once
    Away {
        /// Without it, says which it is
        #[arg(ignore_case = true)]
        switch: Option<phone::Switch>,
        #[command(flatten)]
        format: Format,
    },
    /// Open a session's conversation in the Claude app
    Open {
        /// A session's name or id, or the start of either [default: the only session]
        #[arg(add = complete::targets())]
        target: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Feed a status bar, a line for each change
    Waybar(waybar::Options),
    /// Print Claude Code's status line: cost, context, quota and who else is waiting
    Statusline(status_line::Options),
    /// List past requests, and who answered them
    History {
        #[command(flatten)]
        options: history::Options,
        #[command(flatten)]
        on: OnMachine,
    },
    /// Count the tokens that were used, by day, project, session, model, agent or machine
    #[command(mut_arg("machine", |it| it.help("On this linked machine, or on `all`")))]
    Tokens {
        #[command(flatten)]
        options: tokens::Options,
        #[command(flatten)]
        on: OnMachine,
    },
    /// Show how much of the plan's quota is used
    Usage {
        #[command(flatten)]
        options: usage::Options,
        #[command(flatten)]
        on: OnMachine,
    },
    /// Hand an agent a task that survives restarts and waits for quota
    Task {
        #[command(subcommand)]
        command: Box<task::Command>,
        #[command(flatten)]
        on: OnMachine,
    },
    /// Short for `task run`: hand an agent a task, and print its result
    Run {
        #[command(flatten)]
        description: Box<task::Description>,
        #[command(flatten)]
        on: OnMachine,
    },
    /// Say where tasks may write
    Workspace {
        #[command(subcommand)]
        command: workspace::Command,
        #[command(flatten)]
        on: OnMachine,
    },
    /// List the events of tasks that nobody has handled yet
    Events {
        #[command(flatten)]
        options: events::Options,
        #[command(flatten)]
        on: OnMachine,
    },
    /// List, name or unpair the desk buddies
    #[command(subcommand)]
    Device(device::Command),
    /// Link servers and containers, so that their sessions share this inbox
    Machine(machine::Options),
    /// The far end of a link: joins standard input and output to the control socket
    #[command(hide = true)]
    Link,
    /// Print the JSON Schema of the control socket's protocol
    Schema(Format),
    /// Write the man pages into a folder
    #[command(hide = true)]
    Manual { folder: std::path::PathBuf },
    /// Show how the daemon is doing
    Status(Format),
    /// Check the whole installation, and say how to mend it
    Doctor(Format),
    /// Send a harmless request through the hook and every surface
    Selftest {
        /// How long to wait for an answer
        #[arg(long, value_name = "SECONDS", default_value_t = 120)]
        timeout: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Show, check or change the config
    #[command(subcommand)]
    Config(config::Command),
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: complete::Shell,
    },
    #[command(flatten)]
    Install(install::Command),
}

#[derive(Args, Clone, Copy)]
struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
struct TargetArgs {
    /// A request's id, or the start of a session's or task's name or id [default: the only request]
    #[arg(value_parser = NonEmptyStringValueParser::new(), add = complete::targets())]
    target: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
struct Targets {
    /// Requests' ids, or the starts of sessions' or tasks' names or ids [default: the only request]
    #[arg(value_name = "TARGET", value_parser = NonEmptyStringValueParser::new(), add = complete::targets())]
    targets: Vec<String>,
    #[command(flatten)]
    format: Format,
}

fn parse() -> Command {
    complete::serve();
    match Cli::try_parse() {
        Ok(cli) => cli.command.unwrap_or(Command::Inbox(cli.format)),
        // The groups take time to lay out, so only a run that prints help or an error has them.
        Err(plain) => help::grouped_command().try_get_matches().err().unwrap_or(plain).exit(),
    }
}

pub fn main() -> ExitCode {
    let command = status_line::Options::as_set_up().map_or_else(parse, Command::Statusline);
    let result = Paths::from_env().and_then(|paths| {
        // These are the commands that use the state folder themselves.
        let paths =
            if may_hang() || matches!(command, Command::Selftest { .. } | Command::Usage { .. }) {
                paths.with_own_state()
            } else {
                paths
            };
        match command {
            Command::Inbox(format) => inbox::run(&paths, format),
            Command::Read { sessions, format } => inbox::mark_read(&paths, sessions, format),
            Command::Ls { ended: false, format, .. } => ls::run(&paths, format),
            Command::Ls { machine, format, .. } => {
                ls::ended(&OnMachine { machine }.paths(&paths)?, format)
            }
            Command::Show(options) => return lookup::show(&paths, &options),
            Command::Top => tui::run(&paths),
            Command::Ok { args, mode: None } => {
                return several::answer(&paths, "ok", args.targets, &Answer::Once, args.format);
            }
            Command::Ok { args, mode: Some(mode) } => answer::approve_plan(&paths, args, mode),
            Command::Answer(choices) => answer::choose(&paths, choices),
            Command::Send(message) => return send::send(&paths, message),
            Command::Focus(args) => focus::focus(&paths, args),
            Command::Pick { menu, format } => pick::run(&paths, menu, format),
            Command::Web(options) => web::run(&paths.with_own_state(), options),
            Command::Phone(options) => return phone::run(&paths, options),
            Command::Away { switch, format } => phone::away(&paths, switch, format),
            Command::Open { target, format } => phone::open(&paths, TargetArgs { target, format }),
            Command::Statusline(options) => status_line::run(&paths, options),
            Command::Waybar(options) => waybar::run(&paths, options),
            Command::Doctor(format) => return doctor::run(&paths, format),
            Command::Selftest { timeout, format } => return selftest::run(&paths, timeout, format),
            Command::Config(command) => return config::run(&paths, command),
            Command::Completions { shell } => complete::print_script(shell),
            Command::No { args, why } => return answer::deny(&paths, args, &why),
            Command::Always { args, grant } => answer::always(&paths, args, grant),
            Command::Rules { options, on } => rules::run(&on.paths(&paths)?, options),
            Command::Stop { session, format } => send::stop(&paths, session, format),
            Command::Pass(args) => {
                return several::answer(&paths, "pass", args.targets, &Answer::Pass, args.format);
            }
            Command::History { options, on } => history::run(&on.paths(&paths)?, options),
            Command::Tokens { options, on } => tokens::run(&on.paths(&paths)?, options),
            Command::Usage { options, on } => return usage::run(&on.paths(&paths)?, options),
            Command::Task { command, on } => return task::run(&on.paths(&paths)?, *command),
            Command::Run { description, on } => {
                return task::run(&on.paths(&paths)?, task::Command::Run(*description));
            }
            Command::Workspace { command, on } => workspace::run(&on.paths(&paths)?, command),
            Command::Events { options, on } => events::run(&on.paths(&paths)?, options),
            Command::Device(command) => device::run(&paths, command),
            Command::Machine(options) => return machine::run(&paths.with_own_state(), options),
            Command::Link => link::run(&paths),
            Command::Schema(_) => output::print([format!("{:#}", crate::protocol::schema())]),
            Command::Manual { folder } => man_pages::write(&folder),
            Command::Status(format) => status::run(&paths, format),
            Command::Install(command) => return install::run(&paths, command),
        }
        .map(|()| ExitCode::SUCCESS)
    });
    result.unwrap_or_else(|error| fail("ccbridge", &error))
}

fn fail(program: &str, error: &anyhow::Error) -> ExitCode {
    complain(program, error).into()
}

/// Prints the error, and gives its exit code.
fn complain(program: &str, error: &anyhow::Error) -> u8 {
    let Some(refusal) = error.downcast_ref::<Refusal>() else {
        output::complain(program, text::block(format!("{error:#}")));
        return 2;
    };
    let candidates = refusal.candidates.iter().map(|candidate| format!("  {candidate}"));
    output::complain(
        program,
        std::iter::once(text::line(&refusal.message).into()).chain(candidates),
    );
    let absent = matches!(
        refusal.code,
        Code::UnknownId
            | Code::NothingPending
            | Code::NothingToUndo
            | Code::UnknownRule
            | Code::UnknownMachine
            | Code::NoWindow
            | Code::UnknownProject
            | Code::UnknownTask
            | Code::Conflict
            | Code::UnknownEvent
    );
    if absent { 1 } else { 2 }
}

/// Whether this is one of the short commands that read the config and the files that it names.
pub fn may_hang() -> bool {
    let commands =
        ["doctor", "config", "setup", "uninstall", "phone", "away", "rules", "undo-last-allow"];
    std::env::args_os().nth(1).is_some_and(|word| commands.iter().any(|command| word == *command))
}
