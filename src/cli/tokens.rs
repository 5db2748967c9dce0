//! `ccbridge tokens`.

use std::path::Path;

use anyhow::{Context, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::ZonedDateTime;

use super::Format;
use super::output::{self, BOLD, DIM, GOOD, paint};
use crate::client::{self, Client};
use crate::config::Paths;
use crate::model::{Grouping, Groupings, Spent, TokenQuery, TokenReport, TokenRow, wire_name};
use crate::protocol::command;
use crate::text;
use crate::view::{Row, Tone};

const RECENT_DAYS: usize = 14;

#[derive(Args)]
pub struct Options {
    /// What a row is: day, week, month, window (five hours), project, session, model, agent or machine; or two, as day,project [default: day]
    #[arg(long, value_name = "KEY[,KEY]")]
    by: Option<Groupings>,
    /// From the start of this: 2026-12-01, dec 1, monday, yesterday, 7d, 3h
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// To the end of this
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// Only this project: its folder's name, or a path, which covers what is under it
    #[arg(long, value_name = "NAME|PATH", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    project: Option<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(paths: &Paths, options: Options) -> anyhow::Result<()> {
    let now = ZonedDateTime::now();
    let period = |flag, typed: &Option<String>, start: Option<i64>| {
        typed
            .as_ref()
            .map(|typed| {
                text::dates::period_from(start.unwrap_or(i64::MIN), typed, &now)
                    .with_context(|| format!("{flag} {typed}"))
            })
            .transpose()
    };
    let since = period("--since", &options.since, None)?.map(|period| period.start);
    let query = TokenQuery {
        by: options.by.unwrap_or_default(),
        since,
        until: period("--until", &options.until, since)?.map(|period| period.end),
        project: options.project.map(|typed| project(&typed, &paths.home)),
        // The daemon may have been started in another zone.
        tz: now
            .time_zone()
            .iana_name()
            .map(Into::into)
            .or(std::env::var("TZ").ok().filter(|_| !now.time_zone().is_unknown())),
        window_reset: None,
    };
    let ends = [(" from", since), (" until", query.until.map(|until| until - 1))];
    let range: String = ends
        .iter()
        .filter_map(|(word, at)| Some(format!("{word} {}", text::clock((*at)?, "%F %R"))))
        .collect();
    ensure!(
        since.zip(query.until).is_none_or(|(since, until)| since < until),
        "--since is after --until:{range}"
    );
    let recent = options.by.is_none() && query.since.is_none() && query.until.is_none();
    let report = fetch(paths, query)?;
    report.warnings.iter().for_each(|warning| output::complain("ccbridge", [text::line(warning)]));
    match (options.format.json, options.csv) {
        (true, _) => output::json(&report),
        (_, true) => output::print([csv(&report)?]),
        _ if report.rows.is_empty() => output::print([format!(
            "No tokens were used{}.",
            if range.is_empty() { " yet" } else { &range }
        )]),
        _ => {
            let table = table(&report, if recent { RECENT_DAYS } else { usize::MAX }, &paths.home);
            output::print(table.into_iter().chain(notes(&report, client::is_subscription(paths))))
        }
    }
}

/// Converts a typed path to the form that transcripts use. A plain name is kept.
fn project(typed: &str, home: &Path) -> String {
    let path =
        Path::new(typed).strip_prefix("~").map_or_else(|_| typed.into(), |rest| home.join(rest));
    let resolved =
        path.canonicalize().ok().filter(|_| typed.contains('/') || matches!(typed, "." | ".."));
    resolved.unwrap_or(path).to_string_lossy().into()
}

fn fetch(paths: &Paths, query: TokenQuery) -> anyhow::Result<TokenReport> {
    let mut bar = None;
    // Asking for the status also checks that the daemon is not frozen.
    let report = Client::connect(paths)?.ask_patiently(command::Tokens { query }, || {
        if let Some(scan) =
            client::ask(&Paths { machine: None, ..paths.clone() }, command::Status {})?.scan
        {
            let style = ProgressStyle::with_template(
                "Reading transcripts {wide_bar} {decimal_bytes} of {decimal_total_bytes}",
            )?;
            let bar = bar.get_or_insert_with(|| ProgressBar::no_length().with_style(style));
            bar.set_length(scan.total);
            bar.set_position(scan.done);
        }
        Ok(())
    });
    bar.inspect(ProgressBar::finish_and_clear);
    report
}

fn csv(report: &TokenReport) -> anyhow::Result<String> {
    // A spreadsheet would run a cell that starts like a formula.
    let cell = |name: &String| match text::line(name) {
        name if name.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{name}"),
        name => name.into(),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    let columns = [
        "input",
        "output",
        "cache_write",
        "cache_read",
        "cache_write_5m",
        "cache_write_1h",
        "calls",
    ];
    // The columns of 0.2.0 keep their places.
    let of_session = |name| report.by.has(Grouping::Session).then_some(name);
    let project = of_session("project").filter(|_| !report.by.has(Grouping::Project));
    let more = project
        .into_iter()
        .chain(["cost_usd", "web_searches"])
        .chain(of_session("name"))
        .chain(["known_cost_usd"]);
    writer.write_record(
        report.by.keys().map(wire_name).chain(columns.into_iter().chain(more).map(String::from)),
    )?;
    for row in &report.rows {
        let keys = report.by.keys().map(|by| cell(&key_of(row, by)));
        let numbers = row.spent.counts.all().into_iter().chain([
            row.cache_write_5m,
            row.cache_write_1h,
            row.calls,
        ]);
        let cost = row.spent.cost.cost_usd.map_or("unknown".into(), |usd| format!("{usd:.6}"));
        let cells = keys
            .chain(numbers.map(|n| n.to_string()))
            .chain(project.and(row.project.as_ref()).map(cell));
        let name = of_session("name").map(|_| cell(&row.name.clone().unwrap_or_default()));
        writer.write_record(
            cells
                .chain([cost, row.web_searches.to_string()])
                .chain(name)
                .chain([format!("{:.6}", row.spent.cost.known_cost_usd)]),
        )?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?.trim_end().into())
}

fn key_of(row: &TokenRow, by: Grouping) -> String {
    row.keys.get(&wire_name(by)).unwrap_or(&row.key).clone()
}

fn key_cell(row: &TokenRow, by: Grouping, home: &Path) -> String {
    let key = key_of(row, by);
    match by {
        Grouping::Day => key
            .parse()
            .map_or(key.clone(), |date: jiff::civil::Date| date.strftime("%F %a").to_string()),
        Grouping::Session => {
            let project = Path::new(row.project.as_deref().unwrap_or_default())
                .file_name()
                .unwrap_or_default();
            let name = row.name.clone().unwrap_or_else(|| project.to_string_lossy().into());
            let start: String = key.chars().take(8).collect();
            format!(
                "{} {} {}",
                text::line(&start),
                text::clock(row.last_at, "%m-%d"),
                text::opening(name, 24)
            )
        }
        _ => text::line(text::tilde(&key, home)).into(),
    }
}

/// What the costs mean, and what they lack.
fn notes(report: &TokenReport, is_subscription: bool) -> Vec<String> {
    let date = text::line(&report.prices_date);
    let basis = match is_subscription {
        true => format!("Cost is what the API would have charged at its prices of {date}."),
        false => format!("Cost is at the API's prices of {date}."),
    };
    let lacking = Some(report.sessions_without_side_calls).filter(|&count| count > 0).map(|count| {
        format!("Side calls such as /btw, titles and web searches are missing for {}. Claude Code gives them only when a session exits.", text::count(count, "session"))
    });
    let unpriced = (!report.unpriced_models.is_empty()).then(|| {
        let models = text::opening(report.unpriced_models.join(", "), 300);
        Row::new(
            "",
            Tone::Warn,
            format!("No price is known for {models}. Add it under [[prices]] in the config."),
        )
    });
    output::rows(
        [basis]
            .into_iter()
            .chain(lacking)
            .map(|note| Row::new("", Tone::Dim, note))
            .chain(unpriced),
    )
}

fn table(report: &TokenReport, at_most: usize, home: &Path) -> Vec<String> {
    let (rows, keys) =
        (&report.rows[report.rows.len().saturating_sub(at_most)..], report.by.keys().count());
    let mut totals = Spent::default();
    rows.iter().for_each(|row| totals += row.spent);
    let cells = |number: fn(u64) -> String, name_width: usize| {
        let line = |names: Vec<String>, spent: Spent| {
            let names = names.into_iter().map(|name| text::squeeze(&name, name_width));
            names.chain(spent.counts.all().map(number)).chain([spent.cost.to_string()])
        };
        let names = |row| report.by.keys().map(|by| key_cell(row, by, home)).collect();
        let total = line(["total", ""].map(String::from)[..keys].into(), totals);
        let lines = rows.iter().map(|row| Vec::from_iter(line(names(row), row.spent)));
        Vec::from_iter(lines.chain([total.map(|cell| paint(BOLD, cell)).collect()]))
    };

    let titles: Vec<_> = report.by.keys().map(|by| wire_name(by).to_uppercase()).collect();
    let header = |[write, read]: [&'static str; 2]| {
        Vec::from_iter(
            titles.iter().map(String::as_str).chain(["INPUT", "OUTPUT", write, read, "COST", ""]),
        )
    };
    // A table that is too wide gets short numbers, and then short names.
    let whole = (header(["CACHE WRITE", "CACHE READ"]), cells(text::thousands, usize::MAX));
    let brief = |name_width| (header(["C.WRITE", "C.READ"]), cells(text::quantity, name_width));
    let fits = |(header, lines): &(Vec<&str>, Vec<_>)| {
        output::columns()
            .is_none_or(|columns| output::width_before_last(header, lines) <= columns + 2)
    };
    let mut layouts = std::iter::once(whole).chain([80, 40, 30, 24, 20, 16].into_iter().map(brief));
    let (header, mut lines) = layouts.find(fits).unwrap_or_else(|| brief(14));
    let room = output::columns().map_or(20, |columns| {
        columns.saturating_sub(output::width_before_last(&header, &lines)).min(40)
    });
    let most = rows.iter().map(|row| row.spent.counts.output).max().unwrap_or(0).max(1);
    for (line, row) in lines.iter_mut().zip(rows) {
        line.push(paint(GOOD, text::bar(row.spent.counts.output as f64 / most as f64, room)));
    }
    let more = (rows.len() < report.rows.len()).then(|| {
        paint(
            DIM,
            format!(
                "The newest {} of {} days. All of them: ccbridge tokens --by day",
                rows.len(),
                report.rows.len()
            ),
        )
    });
    output::table_with_numbers(&header, lines, keys..keys + 5).into_iter().chain(more).collect()
}
