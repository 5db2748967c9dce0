//! `ccbridge pick`: the inbox in a dmenu-style menu.

use std::io::Write;
use std::process::{self, Stdio};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};

use super::{Format, answer, focus};
use crate::client::{self, Client};
use crate::config::{Argv, Config, Paths};
use crate::model::{
    Answer, Choice, GrantScope, Question, Request, RequestDetail, RequestId, RequestKind,
};
use crate::protocol::{SessionDetail, Snapshot, TargetFields, command};
use crate::text::{self, Untrusted};
use crate::view;

/// The usual menus, and whether each needs Wayland. None may parse markup or reorder lines.
const MENUS: [(&[&str], bool); 5] = [
    (&["fuzzel", "--dmenu", "--width=90"], true),
    (
        &[
            "wofi",
            "--dmenu",
            "--insensitive",
            "--cache-file=/dev/null",
            "--define=allow_markup=false",
            "--width=80%",
            "--prompt=ccbridge",
        ],
        true,
    ),
    (&["rofi", "-dmenu", "-i", "-p", "ccbridge", "-theme-str", "window { width: 80%; }"], false),
    (&["bemenu", "-i", "-l", "20", "-p", "ccbridge"], false),
    (&["dmenu", "-i", "-l", "20", "-p", "ccbridge"], false),
];
/// A menu silently cuts a line that is longer than this.
const RULE_COLUMNS: usize = 80;

enum MenuAction {
    Decide(RequestId, Answer),
    Answer(RequestId),
    GoTo(TargetFields),
    Nothing,
}

pub fn run(paths: &Paths, menu: Option<String>, format: Format) -> anyhow::Result<()> {
    let mut client = Client::connect(paths)?;
    let menu = menu.map_or_else(|| configured(&mut client), |command| Ok(Argv::shell(command)))?;
    choose(paths, &menu, entries(&client.snapshot()?), format)
}

/// Asks only which request gets the answer, so that no line does something else.
pub fn which_request(paths: &Paths, answer: &Answer, format: Format) -> anyhow::Result<()> {
    let mut client = Client::connect(paths)?;
    let (menu, snapshot) = (configured(&mut client)?, client.snapshot()?);
    let verb = match answer {
        Answer::Deny(_) => "Deny",
        Answer::Pass => "Pass",
        _ => "Approve",
    };
    let takes_it = |request: &&Arc<Request>| *answer != Answer::Once || request.kind.takes_yes();
    let entry = |request: &Arc<Request>| {
        let line = menu_line(verb, request, &snapshot.name_of(request), &describe(request));
        (line, MenuAction::Decide(request.id(), answer.clone()))
    };
    let entries: Vec<_> = snapshot.requests.iter().filter(takes_it).map(entry).collect();
    ensure!(!entries.is_empty(), "no request takes that answer; use: ccbridge pick");
    choose(paths, &menu, entries, format)
}

fn choose(
    paths: &Paths,
    menu: &Argv,
    mut entries: Vec<(String, MenuAction)>,
    format: Format,
) -> anyhow::Result<()> {
    let lines: Vec<_> = entries.iter().map(|(line, _)| line.clone()).collect();
    let Some(picked) = offer(menu, &lines)? else { return Ok(()) };
    let index = lines.iter().position(|line| line.trim() == picked);
    let start = &picked[..picked.floor_char_boundary(60)];
    let index = index.with_context(|| format!("'{start}' is not a line of the menu"))?;
    let by_id = |id: RequestId| TargetFields::named_or_only(Some(id.to_string()));
    let answered = match entries.swap_remove(index).1 {
        MenuAction::Decide(id, answer) => client::ask(paths, command::answer(by_id(id), answer))?,
        MenuAction::Answer(id) => {
            let shown: SessionDetail =
                client::ask(paths, command::Show { target: TargetFields::from(id) })?;
            let questions = shown
                .requests
                .iter()
                .flat_map(|detail| detail.questions.iter().map(move |question| (detail, question)));
            let answers: anyhow::Result<Option<_>> =
                questions.map(|(detail, question)| ask(menu, detail, question)).collect();
            let Some(answers) = answers? else { return Ok(()) };
            client::ask(paths, command::Answer { target: by_id(id), answers })?
        }
        MenuAction::GoTo(target) => return focus::go_to(paths, target, format),
        MenuAction::Nothing => return Ok(()),
    };
    answer::report(answered, format)
}

pub fn has_desktop() -> bool {
    ["WAYLAND_DISPLAY", "DISPLAY"].iter().any(|name| std::env::var_os(name).is_some())
}

pub fn has_menu(paths: &Paths) -> bool {
    Client::connect(paths).and_then(|mut client| configured(&mut client)).is_ok()
}

/// Uses the daemon's config, since a session could have edited the file.
fn configured(client: &mut Client) -> anyhow::Result<Argv> {
    let menu =
        serde_json::from_value::<Config>(client.ask(command::Config {})?.config)?.pick.command;
    if menu.0.is_empty() { installed() } else { Ok(menu) }
}

fn installed() -> anyhow::Result<Argv> {
    ensure!(has_desktop(), "there is no desktop here for a menu; use: ccbridge top");
    let wayland = std::env::var_os("WAYLAND_DISPLAY").is_some();
    let usable = |(words, needs_wayland): &&(&[&str], bool)| {
        (wayland || !needs_wayland) && crate::sys::process::on_path(words[0]).is_some()
    };
    let (words, _) = MENUS.iter().find(usable).context(
        "no menu was found; install fuzzel, wofi, rofi, bemenu or dmenu, or set pick.command",
    )?;
    Ok(Argv(words.iter().map(|&word| word.into()).collect()))
}

/// Each line starts with our own word, and includes an id that makes it unique.
fn entries(snapshot: &Snapshot) -> Vec<(String, MenuAction)> {
    let mut entries: Vec<_> = snapshot
        .requests
        .iter()
        .flat_map(|request| actions(request, snapshot.name_of(request)))
        .collect();
    for session in snapshot.sessions_by_urgency() {
        let (name, state) = (text::opening(&session.name, 24), view::state(session).1);
        let tag = session
            .pid
            .map_or_else(|| text::opening(&*session.id, 40).into(), |pid| format!("pid {pid}"));
        let line = format!(
            "Go to    {name}  {state}  {}",
            text::shorten(view::doing(session), Some(RULE_COLUMNS))
        );
        entries.push((
            format!("{}  [{tag}]", line.trim_end()),
            MenuAction::GoTo(TargetFields::session(session, snapshot)),
        ));
    }
    if entries.is_empty() {
        entries.push(("No session is running".into(), MenuAction::Nothing));
    }
    entries
}

fn menu_line(verb: &str, request: &Request, session: &Untrusted, what: &str) -> String {
    format!("{verb:<8} {}  {what}  [{}]", text::opening(session, 24), request.id())
}

fn describe(request: &Request) -> String {
    format!("{}: {}", text::opening(request.label(), 40), text::squeeze(&request.line(), 100))
}

fn actions(request: &Request, session: Untrusted) -> Vec<(String, MenuAction)> {
    let (id, what) = (request.id(), describe(request));
    let line = |verb: &str, what: &str| menu_line(verb, request, &session, what);
    match request.kind {
        RequestKind::Permission | RequestKind::Blocked => {
            let whole =
                request.grants.iter().filter(|grant| text::columns(&grant.covers) <= RULE_COLUMNS);
            let grants = whole.map(|grant| {
                let (verb, kept) = match grant.scope {
                    GrantScope::Project => ("Always", "in this project"),
                    GrantScope::User => ("Always", "in every project"),
                    GrantScope::Session => ("Allow", "for this session"),
                };
                (
                    line(verb, &format!("{}  {kept}", grant.covers)),
                    MenuAction::Decide(id, Answer::Grant(grant.id.clone())),
                )
            });
            let [once, deny] = [("Approve", Answer::Once), ("Deny", Answer::Deny(None))]
                .map(|(verb, answer)| (line(verb, &what), MenuAction::Decide(id, answer)));
            std::iter::once(once).chain(grants).chain([deny]).collect()
        }
        RequestKind::Question | RequestKind::Plan => {
            vec![(line("Answer", &what), MenuAction::Answer(id))]
        }
        RequestKind::Terminal => {
            vec![(line("Go to", &request.preview), MenuAction::GoTo(TargetFields::from(id)))]
        }
    }
}

/// `None` if the user cancels. Typing filters a menu's lines, so free text gets an empty menu.
fn ask(menu: &Argv, detail: &RequestDetail, question: &Question) -> anyhow::Result<Option<Choice>> {
    let is_plan = detail.request.kind == RequestKind::Plan;
    let (heading, own) = match (is_plan, question.multi_select) {
        (true, _) => (
            format!("Read it with: ccbridge show {}", detail.request.id()),
            "Send it back with feedback…",
        ),
        (_, true) => (
            text::excerpt(&question.question, 110).into(),
            "Type several numbers, as in 1,2, or an answer…",
        ),
        _ => (text::excerpt(&question.question, 110).into(), "Type an answer…"),
    };
    let options = view::options(question).into_iter().take(question.options.len());
    let options: Vec<_> =
        options.map(|row| format!("{}{}", row.gutter, row.text).trim().to_owned()).collect();
    let heading = format!("? {}", heading.trim());
    let Some(mut picked) =
        offer(menu, &[std::slice::from_ref(&heading), &options[..], &[own.into()]].concat())?
    else {
        return Ok(None);
    };
    ensure!(picked != heading, "that line is the question, and no answer was given");
    let number =
        |line: &str| Some(options.iter().position(|option| option == line.trim())? as u64 + 1);
    if let Some(numbers) = picked.lines().map(number).collect() {
        return Ok(Some(Choice::Several(numbers)));
    }
    if picked == own {
        let Some(typed) = offer(menu, &[])? else { return Ok(None) };
        picked = typed;
    }
    Ok(Some(if is_plan { Choice::Text(picked) } else { Choice::typed(&picked) }))
}

/// `None` if nothing was picked.
fn offer(Argv(words): &Argv, lines: &[String]) -> anyhow::Result<Option<String>> {
    let mut command = process::Command::new(&words[0]);
    let spawned = command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| format!("cannot run the menu {}", words[0]))?;
    let (input, lines) =
        (child.stdin.take(), lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    // A menu may answer before it has read everything.
    std::thread::spawn(move || input.map(|mut input| input.write_all(lines.as_bytes())));
    let output = child.wait_with_output()?;
    if matches!(output.status.code(), Some(126 | 127)) {
        bail!("cannot run the menu; check pick.command");
    }
    let picked = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    Ok(Some(picked).filter(|picked| output.status.success() && !picked.is_empty()))
}
