//! The calls that an agent makes on the side, and writes into no transcript. They are what its own
//! total for a session has beyond the calls that the ledger knows.

use std::collections::{BTreeMap, HashMap};

use rusqlite::{OptionalExtension, Result};

use super::table::Table;
use crate::config::{Price, PriceList};
use crate::model::{
    ApiCall, BilledCounts, Billing, CallSource, CallTokens, SessionTotal, base_model_name,
};

/// Stands for the agent in the source of side calls.
const SIDE: &str = "(side calls)";

/// By a model's base name.
type ByModel = BTreeMap<String, BilledCounts>;

fn zip(one: BilledCounts, other: BilledCounts, with: fn(u64, u64) -> u64) -> BilledCounts {
    std::array::from_fn(|kind| with(one[kind], other[kind]))
}

fn add(sums: &mut ByModel, model: &str, counts: BilledCounts) {
    let sum = sums.entry(model.into()).or_default();
    *sum = zip(*sum, counts, u64::saturating_add);
}

fn by_base_name(total: &SessionTotal) -> ByModel {
    let mut sums = ByModel::new();
    total
        .models
        .iter()
        .for_each(|(model, counts)| add(&mut sums, &base_model_name(model), *counts));
    sums
}

/// An older agent's total has the one-hour cache writes among the five-minute ones.
fn subtract(billed: BilledCounts, known: BilledCounts) -> BilledCounts {
    const SHORT_WRITES: usize = 2;
    const LONG_WRITES: usize = 3;
    let mut rest = zip(billed, known, u64::saturating_sub);
    let among_short = known[LONG_WRITES].saturating_sub(billed[LONG_WRITES]);
    rest[SHORT_WRITES] = rest[SHORT_WRITES].saturating_sub(among_short);
    rest
}

/// A gateway may answer under another name than was asked for, so no model gets more than all
/// models together have left.
fn beyond(billed: &ByModel, known: &ByModel) -> ByModel {
    let sum = |all: &ByModel| {
        all.values()
            .fold(BilledCounts::default(), |sum, counts| zip(sum, *counts, u64::saturating_add))
    };
    let mut left = subtract(sum(billed), sum(known));
    let take = |(model, counts): (&String, &BilledCounts)| {
        let own = subtract(*counts, known.get(model).copied().unwrap_or_default());
        let taken = zip(own, left, u64::min);
        left = zip(left, taken, u64::saturating_sub);
        (model.clone(), taken)
    };
    billed.iter().map(take).collect()
}

impl Table {
    /// A total that is read again keeps its time, which was best known when it was new.
    pub fn add_total(&self, total: &SessionTotal) -> Result<()> {
        let values = (
            &total.session,
            total.started,
            total.sequence,
            total.until,
            serde_json::json!(total).to_string(),
        );
        self.0
            .prepare_cached("INSERT OR IGNORE INTO session_totals VALUES (?, ?, ?, ?, 0, ?)")?
            .execute(values)
            .map(drop)
    }

    /// A sub-agent's file can be read after the total that includes its calls.
    pub fn unsettle(&self, session: &str, oldest_call: i64) -> Result<()> {
        let sql = "UPDATE session_totals SET settled = 0 WHERE session = ? AND until >= ?";
        self.0.prepare_cached(sql)?.execute((session, oldest_call)).map(drop)
    }

    /// For each session that has a total, the time until which its side calls are counted.
    pub fn side_calls_until(&self) -> Result<HashMap<String, i64>> {
        let mut statement =
            self.0.prepare("SELECT session, max(until) FROM session_totals GROUP BY session")?;
        statement.query_map([], |row| row.try_into())?.collect()
    }

    /// In the order in which they were written.
    fn totals_of(&self, session: &str) -> Result<Vec<SessionTotal>> {
        let mut statement = self.0.prepare_cached(
            "SELECT total FROM session_totals WHERE session = ? ORDER BY started, sequence",
        )?;
        let texts: Result<Vec<String>> =
            statement.query_map([session], |row| row.get(0))?.collect();
        Ok(texts?.iter().filter_map(|text| serde_json::from_str(text).ok()).collect())
    }

    /// For each start that an unsettled total has, the session that first wrote a total with it.
    /// Any other is a fork of that one, and is settled anew with it.
    fn unsettle_forks(&self) -> Result<HashMap<i64, String>> {
        let related = "started IN (SELECT started FROM session_totals WHERE NOT settled)";
        self.0.execute(
            &format!("UPDATE session_totals SET settled = 0 WHERE settled AND {related}"),
            [],
        )?;
        let sql = "SELECT started, session, min(sequence) FROM session_totals WHERE NOT settled GROUP BY started";
        self.0.prepare(sql)?.query_map([], |row| row.try_into())?.collect()
    }

    /// What a fork's count began with. `None` if its original's total is not known.
    fn inherited(
        &self,
        total: &SessionTotal,
        originals: &HashMap<i64, String>,
    ) -> Result<Option<ByModel>> {
        let Some((original, copied_until)) = &total.inherited else {
            // An older agent does not mark what a fork has copied.
            let is_fork =
                originals.get(&total.started).is_some_and(|first| *first != total.session);
            return Ok((!is_fork).then(ByModel::new));
        };
        let is_source = |it: &SessionTotal| it.started == total.started && it.at <= *copied_until;
        Ok(self.totals_of(original)?.into_iter().rfind(is_source).as_ref().map(by_base_name))
    }
}

/// One total, with the calls that the ledger has for the same time.
struct Count {
    total: SessionTotal,
    known: ByModel,
    has_fast_call: bool,
}

/// Brings the side calls up to date for each session whose totals or calls have changed.
/// `changed` gets each row before and after.
pub fn settle(table: &Table, mut changed: impl FnMut(Option<ApiCall>, ApiCall)) -> Result<()> {
    let any = table
        .0
        .prepare_cached("SELECT 1 FROM session_totals WHERE NOT settled")?
        .query_row([], |_| Ok(()))
        .optional()?;
    if any.is_none() {
        return Ok(());
    }
    let originals = table.unsettle_forks()?;
    let mut statement =
        table.0.prepare("SELECT DISTINCT session FROM session_totals WHERE NOT settled")?;
    let sessions: Vec<String> =
        statement.query_map([], |row| row.get(0))?.collect::<Result<_>>()?;
    let (mut counts, mut sources) = (Vec::new(), HashMap::new());
    // The agent's figures are at its own prices, whatever the config says.
    let prices = PriceList::with(&[]);
    for (index, session) in sessions.iter().enumerate() {
        let totals = table.totals_of(session)?.into_iter();
        counts.push(
            totals
                .map(|total| Count { total, known: ByModel::new(), has_fast_call: false })
                .collect::<Vec<_>>(),
        );
        for source in table.sources_of(session)? {
            let model = base_model_name(&table.model_of(source)?);
            sources.insert(source, (index, prices.find(&model), model));
        }
    }
    table.each_call_of(&Vec::from_iter(sources.keys().copied()), |call| {
        let ApiCall { at, source, tokens: t, billing, .. } = call;
        let (index, price, model) = &sources[&source];
        let own = [
            t.input,
            t.output,
            t.cache_write - t.cache_write_1h,
            t.cache_write_1h,
            t.cache_read,
            billing.web_searches.into(),
        ];
        let cost = (price.of(&call).unwrap_or_default() * 1e9).round() as u64;
        let own = std::array::from_fn(|kind| own.get(kind).map_or(cost, |&count| count.into()));
        let covering = counts[*index]
            .iter_mut()
            .filter(|it| !billing.is_sum && (it.total.started..=it.total.until).contains(&at));
        for count in covering {
            add(&mut count.known, model, own);
            count.has_fast_call |= billing.fast;
        }
        Ok(())
    })?;
    let mut writer = table.call_writer()?;
    for run in counts
        .iter()
        .flat_map(|session| session.chunk_by(|one, other| one.total.started == other.total.started))
    {
        for (source, call) in side_calls(run, table.inherited(&run[0].total, &originals)?, &prices)
        {
            if call.tokens != CallTokens::default()
                || call.billing.web_searches > 0
                || writer.has(call.key)?
            {
                let call = ApiCall { source: table.source_id(&source)?, ..call };
                let (before, after) = writer.write(call, |_| call)?;
                changed(before, after);
            }
        }
    }
    table.0.execute("UPDATE session_totals SET settled = 1 WHERE NOT settled", []).map(drop)
}

/// The rows for each total and model, with what has been added since the total before it.
fn side_calls(
    run: &[Count],
    inherited: Option<ByModel>,
    prices: &PriceList,
) -> Vec<(CallSource, ApiCall)> {
    // Without the original's total, the first one cannot be told from what it inherited.
    let inherited =
        inherited.unwrap_or_else(|| beyond(&by_base_name(&run[0].total), &run[0].known));
    let (mut counted, mut rows) = (ByModel::new(), Vec::new());
    for Count { total, known, has_fast_call } in run {
        let mut known = known.clone();
        inherited.iter().for_each(|(model, counts)| add(&mut known, model, *counts));
        for (model, all) in beyond(&by_base_name(total), &known) {
            let new =
                zip(all, counted.get(&model).copied().unwrap_or_default(), u64::saturating_sub);
            add(&mut counted, &model, new);
            let [input, output, short, long, cache_read, searches, _] =
                new.map(|count| count.min(i32::MAX as u64) as u32);
            let tokens = CallTokens {
                input,
                output,
                cache_write: short + long,
                cache_write_1h: long,
                cache_read,
            };
            let billing = Billing {
                is_sum: true,
                fast: *has_fast_call,
                web_searches: searches.min(u16::MAX.into()) as u16,
                ..total.billing
            };
            let identity = serde_json::json!([total.session, total.started, total.sequence, model])
                .to_string();
            let key = xxhash_rust::xxh3::xxh3_64(identity.as_bytes()) as i64;
            let call = ApiCall { key, at: total.at, source: 0, tokens, billing };
            let parts = split_by_rate(call, new[6] as f64 / 1e9, &prices.find(&model));
            // It keeps the name that the agent gave the model, which a report shows.
            let named =
                total.models.keys().find(|name| base_model_name(name) == model).unwrap_or(&model);
            let model = named.split('[').next().unwrap_or_default().into();
            let source = CallSource {
                project: total.project.clone(),
                session: total.session.clone(),
                agent: SIDE.into(),
                model,
            };
            rows.extend(parts.map(|call| (source.clone(), call)));
        }
    }
    rows
}

/// A total does not say which of its calls were fast or long, but its cost does. So the tokens are
/// shared between the usual rate and the higher one in the way that comes to `usd`.
fn split_by_rate(all: ApiCall, usd: f64, price: &Price) -> [ApiCall; 2] {
    let usual = ApiCall { billing: Billing { fast: false, ..all.billing }, ..all };
    let billing = Billing { is_long_sum: price.is_long(&all.tokens), ..all.billing };
    let share = match price.of(&usual).zip(price.of(&ApiCall { billing, ..all })) {
        Some((low, high)) if high > low => ((usd - low) / (high - low)).clamp(0.0, 1.0),
        _ => 0.0,
    };
    let part = |count: u32| (f64::from(count) * share).round() as u32;
    let mut tokens = all.tokens.zip(all.tokens, |count, _| part(count));
    // Rounded apart, so that neither row has more one-hour writes than writes.
    tokens.cache_write =
        tokens.cache_write_1h + part(all.tokens.cache_write - all.tokens.cache_write_1h);
    [
        ApiCall { tokens: all.tokens.zip(tokens, u32::saturating_sub), ..usual },
        ApiCall { key: !all.key, tokens, billing: Billing { web_searches: 0, ..billing }, ..all },
    ]
}
