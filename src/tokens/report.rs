//! Sums the ledger for `ccbridge tokens`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::table::Table;
use crate::model::{
    CallSource, Code, Grouping, Refusal, TokenCounts, TokenQuery, TokenReport, TokenRow,
};

pub fn report(table: &Table, query: &TokenQuery) -> Result<TokenReport, Refusal> {
    let failed = |error| Refusal::failed(format!("cannot read the ledger: {error}"));
    let zone = match &query.tz {
        Some(tz) => TimeZone::try_system_with_tz_env(Some(tz.as_bytes()))
            .map_err(|_| Refusal::new(Code::Malformed, format!("'{tz}' is not a time zone")))?,
        None => TimeZone::system(),
    };
    let mut sources = table.sources().map_err(failed)?;
    if let Some(wanted) = &query.project {
        sources.retain(|_, source| is_in(source, wanted));
        if sources.is_empty() {
            return Err(Refusal::new(
                Code::UnknownProject,
                format!(
                    "no tokens were used in a project '{wanted}'; list them with: ccbridge tokens --by project"
                ),
            ));
        }
    }

    // Group by number first, which is quick, and by name only once the rows are few.
    let mut groups = HashMap::<i64, TokenRow>::new();
    let millis =
        |seconds: Option<i64>, open| seconds.map_or(open, |seconds| seconds.saturating_mul(1000));
    let during = millis(query.since, i64::MIN)..millis(query.until, i64::MAX);
    let summed = table.each_call(during, |call| {
        if query.project.is_none() || sources.contains_key(&call.source) {
            let at = Timestamp::from_millisecond(call.at).unwrap_or_default();
            let day =
                || (at.as_second() + i64::from(zone.to_offset(at).seconds())).div_euclid(86_400);
            let row = groups
                .entry(if query.by.is_time() { day() } else { call.source.into() })
                .or_default();
            add(row, call.tokens.counts(), call.tokens.cache_write_1h.into(), 1, at.as_second());
        }
    });
    summed.map_err(failed)?;

    let (mut rows, mut totals) = (BTreeMap::<String, TokenRow>::new(), TokenCounts::default());
    for (number, group) in groups {
        let date = TimeZone::UTC
            .to_datetime(Timestamp::from_second(number * 86_400).unwrap_or_default())
            .date();
        let source =
            u32::try_from(number).ok().and_then(|id| sources.get(&id)).cloned().unwrap_or_default();
        let key = match query.by {
            Grouping::Day => date.to_string(),
            Grouping::Week => {
                date.saturating_sub(date.weekday().to_monday_zero_offset().days()).to_string()
            }
            Grouping::Month => date.strftime("%Y-%m").to_string(),
            Grouping::Project => source.project.clone(),
            Grouping::Session => source.session,
            Grouping::Model => source.model,
        };
        let row = rows.entry(key).or_default();
        if query.by == Grouping::Session
            && row.project.as_ref().is_none_or(|known| source.project < *known)
        {
            row.project = Some(source.project);
        }
        add(row, group.counts, group.cache_write_1h, group.calls, group.last_at);
        totals += group.counts;
    }
    let mut rows: Vec<_> = rows.into_iter().map(|(key, row)| TokenRow { key, ..row }).collect();
    if !query.by.is_time() {
        rows.sort_by_key(|row| Reverse(row.counts.output));
    }
    Ok(TokenReport { by: query.by, rows, totals, warnings: Vec::new() })
}

fn add(row: &mut TokenRow, counts: TokenCounts, cache_write_1h: u64, calls: u64, at: i64) {
    row.counts += counts;
    row.cache_write_1h += cache_write_1h;
    row.cache_write_5m = row.counts.cache_write - row.cache_write_1h;
    row.calls += calls;
    row.last_at = row.last_at.max(at);
}

fn is_in(source: &CallSource, wanted: &str) -> bool {
    let project = Path::new(&source.project);
    if wanted.starts_with('/') { project.starts_with(wanted) } else { project.ends_with(wanted) }
}
