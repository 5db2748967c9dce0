//! Cards with buttons, by way of an ntfy server. The daemon only connects outward.

mod deck;
mod server;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use deck::{Deck, MAX_CARDS, Step};
use futures_util::future::{BoxFuture, OptionFuture};
use server::{Failure, Server};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::escalation::Escalation;
use super::{COMEBACK, back_off, recall, remember};
use crate::clock;
use crate::config::{Paths, Phone};
use crate::protocol::{Event, Health, Target, Via};
use crate::surfaces::{Call, Handle, Who};

pub const NAME: &str = "ntfy";
/// The server gives a request back every five seconds, and bans those who insist.
const BUSY_PAUSE: Duration = Duration::from_secs(10);
const QUOTA_PAUSE: Duration = Duration::from_secs(1800);

/// After a tap, clearing its card must not compete with the hook for a core.
const HOOK_FIRST: Duration = Duration::from_millis(10);

enum Heard {
    Up,
    Tap(String),
    Down(Failure),
}

pub async fn run(mut handle: Handle, config: Phone, paths: Paths) {
    let server = match Server::new(&config.ntfy) {
        Ok(server) => server,
        Err(failure) => {
            return handle.tell(Call::Health(NAME, Health::failing(failure.to_string())));
        }
    };
    // Cards belong to their topic, and to whether they may show details.
    let place = xxhash_rust::xxh3::xxh3_64(
        format!("{:?}", (&config.ntfy.server, &config.ntfy.topic, config.details)).as_bytes(),
    );
    let (file, who) =
        (paths.runtime.join(format!("ntfy-{place:x}.json")), Who::at(Via::Phone, NAME));
    let (mut deck, mut escalation) =
        (recall::<Deck>(&file), Escalation::new(&handle, &config, &paths));
    // Until it is known to be down, so that a request which comes back at start-up is kept.
    let mut presence = Some(handle.presence(who.clone()));
    handle.tell(Call::Health(NAME, Health::off("connecting")));
    if deck.len() > 0 {
        sleep(COMEBACK).await;
    }
    let (oldest, (tell, mut heard)) =
        (Arc::new(AtomicI64::new(deck.oldest.unwrap_or(i64::MAX))), mpsc::channel(64));
    let _listener =
        AbortOnDropHandle::new(tokio::spawn(listen(server.clone(), oldest.clone(), tell)));
    let mut sending: Option<BoxFuture<(Step, Result<bool, Failure>)>> = None;
    let (mut link, mut refused) = (None::<Result<(), Failure>>, None::<Failure>);
    let (mut retry_at, mut failures, mut dirty) = (Instant::now(), 0, true);
    loop {
        let (due, snapshot) = (escalation.due(), escalation.snapshot());
        dirty |= deck
            .keep(|id| snapshot.requests.binary_search_by_key(&id, |request| request.id()).is_ok());
        for request in due {
            if deck.len() < MAX_CARDS
                && !deck.has(request.id())
                && let Some((detail, message)) = escalation.read(request.id()).await
            {
                deck.add(&detail, message, config.details, clock::now());
            }
        }
        if sending.is_none()
            && retry_at <= Instant::now()
            && let Some(step) = deck.next()
        {
            let server = server.clone();
            sending = Some(Box::pin(async move { (step.clone(), server.carry_out(&step).await) }));
            dirty = true;
        }
        // Its pause is over, and nothing is left that would show whether it still holds.
        let stale = sending.is_none() && retry_at <= Instant::now();
        dirty |=
            refused.take_if(|failure| stale && !matches!(failure, Failure::Rejected(_))).is_some();
        if std::mem::take(&mut dirty) {
            remember(&file, &deck);
            oldest.store(deck.oldest.unwrap_or(i64::MAX), Relaxed);
            deck.posted().for_each(|id| escalation.is_on_phone(id));
            let problem = link.as_ref().and_then(|link| link.as_ref().err()).or(refused.as_ref());
            let reaches = matches!(problem, None | Some(Failure::Rejected(_)));
            if reaches != presence.is_some() {
                presence = reaches.then(|| handle.presence(who.clone()));
            }
            let old = if deck.cannot_clear { ", which is too old to clear cards" } else { "" };
            let health = problem
                .map(|problem| Health::failing(problem.to_string()))
                .or(link.as_ref().map(|_| Health::ok(format!("connected to the server{old}"))));
            health.into_iter().for_each(|health| handle.tell(Call::Health(NAME, health)));
        }
        tokio::select! {
            biased;
            Some(heard) = heard.recv() => {
                dirty = true;
                match heard {
                    Heard::Tap(secret) => {
                        if let Some((id, answer, title)) = deck.on_tap(&secret)
                            && handle.ask(|reply| Call::Answer(Target::Id(id.to_string()), answer, who.clone(), reply)).await.is_err()
                        {
                            deck.too_late(&title);
                        }
                        retry_at = retry_at.max(Instant::now() + HOOK_FIRST);
                    }
                    Heard::Up => {
                        link = Some(Ok(()));
                        retry_at = if refused.take_if(|failure| matches!(failure, Failure::Other(_))).is_some() { Instant::now() } else { retry_at };
                    }
                    Heard::Down(failure) => link = Some(Err(failure)),
                }
            }
            Some((step, result)) = OptionFuture::from(sending.as_mut()) => {
                (sending, dirty, failures) = (None, true, if result.is_ok() { 0 } else { failures + 1 });
                retry_at = Instant::now() + match (&result, &step) {
                    (Ok(_) | Err(Failure::Rejected(_)), _) => Duration::ZERO,
                    (Err(failure), _) => pause(failure, failures),
                };
                // A card that cannot be cleared must not hold up the rest for ever.
                if matches!(result, Ok(_) | Err(Failure::Rejected(_))) || matches!((&step, &result), (Step::Clear(_), Err(Failure::Other(_)))) && failures > 5 {
                    deck.done(&step);
                }
                if let (Step::Post(..), Ok(knows_sequences)) = (&step, &result) {
                    deck.cannot_clear = !knows_sequences;
                }
                if matches!(result, Err(Failure::DailyQuota)) && !matches!(refused, Some(Failure::DailyQuota)) {
                    let body = "No request reaches your phone until it is renewed. You can still answer here.".into();
                    let _ = handle.events.send(Event::Notice { title: "ccbridge: ntfy's daily quota is used up".into(), body });
                }
                refused = result.err();
            }
            _ = handle.stopping.changed() => return,
            news = escalation.changed() => news.into_iter().for_each(|news| deck.note(news.message)),
            () = sleep_until(retry_at), if retry_at > Instant::now() => {}
        }
    }
}

fn pause(failure: &Failure, failures: u32) -> Duration {
    match failure {
        Failure::DailyQuota => QUOTA_PAUSE,
        Failure::Busy(asked) => asked.unwrap_or(BUSY_PAUSE).max(back_off(failures)),
        _ => back_off(failures),
    }
}

/// `oldest` is when the oldest card went out. Taps since then are asked for again, which is harmless.
async fn listen(server: Server, oldest: Arc<AtomicI64>, tell: mpsc::Sender<Heard>) {
    let mut failures = 0;
    loop {
        let began = Instant::now();
        let Err::<(), _>(failure) = async {
            let mut taps = server
                .subscribe(clock::now().saturating_sub(oldest.load(Relaxed)).max(0) + 60)
                .await?;
            // The first line only says that the stream is open.
            let mut news = taps.next().await.map(|_| Some(Heard::Up))?;
            loop {
                OptionFuture::from(news.map(|news| tell.send(news))).await;
                news = taps.next().await?.map(Heard::Tap);
            }
        }
        .await
        else {
            return;
        };
        failures = if began.elapsed() > Duration::from_secs(30) { 0 } else { failures + 1 };
        let pause = pause(&failure, failures);
        let _ = tell.send(Heard::Down(failure)).await;
        sleep(pause).await;
    }
}
