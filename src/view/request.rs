//! A request in full: nothing of it is cut.

use std::path::Path;
use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use super::{BAR, Row, Tone};
use crate::protocol::{Change, Detail, Kind, Question};
use crate::text;

/// Past this the diff is still right, but no longer the shortest.
const DIFF_LIMIT: Duration = Duration::from_millis(200);

pub fn request(detail: &Detail, home: &Path) -> Vec<Row> {
    let Detail { request, action, questions, .. } = detail;
    let mut rows = Vec::new();
    match request.kind {
        Kind::Question if !questions.is_empty() => {
            for question in questions {
                rows.extend(quoted(Tone::Bold, &question.question));
                rows.extend(options(question));
            }
        }
        Kind::Plan => {
            rows.extend(quoted(Tone::Plain, action.body.as_ref().unwrap_or(&action.subject)));
            rows.extend(questions.iter().flat_map(options));
        }
        _ => {
            rows.extend(quoted(Tone::Bold, &action.subject));
            rows.extend(
                action.note.iter().map(|note| Row::new("  ", Tone::Plain, text::line(note))),
            );
            match (&action.change, &action.body) {
                (Some(change), _) => rows.extend(diff(change)),
                (None, Some(body)) => rows.extend(quoted(Tone::Plain, body)),
                (None, None) => {}
            }
        }
    }
    rows.push(Row::fact("in", text::line(&text::tilde(&request.prompt.cwd, home))));
    rows.extend(
        request.prompt.agent_type.iter().map(|agent| Row::fact("sub-agent", text::line(agent))),
    );
    let always = request.always.as_deref().map(|rule| format!("adds {}", text::line(rule)));
    let always = always.or(detail.no_always.as_ref().map(|why| format!("not offered: {why}")));
    rows.extend(always.map(|always| Row::fact("always", always)));
    rows
}

pub fn options(question: &Question) -> Vec<Row> {
    let option = |(number, option): (usize, &crate::protocol::QuestionOption)| {
        let about = Some(&option.description).filter(|about| !about.is_empty());
        let about = about.map(|about| format!(" — {}", text::line(about))).unwrap_or_default();
        Row::new(format!("    {number}. "), Tone::Plain, text::line(&option.label) + &about)
    };
    let several = question
        .multi_select
        .then(|| Row::new("    ", Tone::Dim, "several may be picked, as in 1,2"));
    (1..).zip(&question.options).map(option).chain(several).collect()
}

pub fn quoted(tone: Tone, raw: &str) -> impl Iterator<Item = Row> {
    text::block(raw).into_iter().map(move |line| Row::new(BAR, tone, line))
}

fn diff(Change { before, after }: &Change) -> Vec<Row> {
    // Split here, so that a missing last newline is no change, and an added one is.
    let [before, after] = [before, after].map(|text| match text.as_str() {
        "" => Vec::new(),
        text => text.split('\n').collect(),
    });
    let diff = TextDiff::configure().timeout(DIFF_LIMIT).diff_slices(&before, &after);
    let row = |change: similar::Change<&str>| {
        let (mark, tone) = match change.tag() {
            ChangeTag::Equal => (' ', Tone::Dim),
            ChangeTag::Delete => ('-', Tone::Bad),
            ChangeTag::Insert => ('+', Tone::Good),
        };
        Row::new(format!("{BAR}{mark} "), tone, text::block(change.value()).concat())
    };
    diff.iter_all_changes().map(row).collect()
}
