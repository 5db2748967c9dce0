//! The last id and the last trusted time, kept beside the database since that may be locked.
//!
//! The wall clock decides which rows are listed. Rows are deleted by a steady time, which advances
//! only as fast as time really passes. It adopts a later reading of the wall clock once that
//! reading has held for three days of running.

use std::fs::OpenOptions;
use std::num::NonZeroU32;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::model::RequestId;
use crate::store;
use crate::sys::clock;

const DAY: i64 = 86_400;
const TRIAL: i64 = 3 * DAY;
/// The file has a fixed size and is written in place, so a full disk cannot refuse it.
const FILE_SIZE: usize = 512;

/// The rows that were asked before a time and whose ids are at most this one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Expired {
    pub asked_before: i64,
    pub up_to: RequestId,
}

/// Times are epoch seconds.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct State {
    last_id: RequestId,
    /// `None` until the table has first been read.
    steady: Option<i64>,
    on_trial: Option<Trial>,
    set_back: Option<SetBack>,
}

/// A reading of the wall clock that is ahead of the steady time, as after a night switched off.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Trial {
    reading: i64,
    stood_for: i64,
}

/// The rows after this one may be dated too early, and count as asked no earlier than `from`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct SetBack {
    after: RequestId,
    from: i64,
}

impl State {
    fn advance(&mut self, wall: i64, elapsed: i64) {
        let Some(mut steady) = self.steady.map(|steady| steady + elapsed) else { return };
        if wall < steady - DAY / 24 {
            let after = self.set_back.map_or(self.last_id, |earlier| earlier.after);
            let from = self.set_back.map_or(steady, |earlier| earlier.from.max(steady));
            self.set_back = Some(SetBack { after, from });
        }
        self.on_trial.take_if(|trial| wall < trial.reading);
        if let Some(trial) = &mut self.on_trial {
            trial.stood_for += elapsed;
        }
        if let Some(passed) = self.on_trial.take_if(|trial| trial.stood_for >= TRIAL) {
            steady = steady.max(passed.reading + passed.stood_for);
        }
        if wall > steady {
            self.on_trial.get_or_insert(Trial { reading: wall, stood_for: 0 });
        }
        self.steady = Some(steady.min(wall));
    }

    fn expired(&self, by: i64, wall: i64, days: NonZeroU32) -> Expired {
        let asked_before = by - i64::from(days.get()) * DAY;
        let spared = self.set_back.filter(|back| (asked_before..=wall + DAY).contains(&back.from));
        Expired {
            asked_before,
            up_to: spared.map_or(RequestId::local(i64::MAX), |back| back.after),
        }
    }
}

pub struct Checkpoint {
    file: PathBuf,
    state: State,
    saved: State,
    /// The wall clock and the uptime at the last check, in seconds.
    wall: i64,
    uptime: i64,
}

/// The uptime includes suspend, and cannot be set.
fn uptime() -> i64 {
    clock_gettime(ClockId::Boottime).tv_sec
}

impl Checkpoint {
    pub fn load(file: PathBuf) -> Self {
        let text = crate::sys::disk::read_to_string(&file);
        let state =
            text.and_then(|text| Ok(serde_json::from_str(&text)?)).unwrap_or_else(|error| {
                tracing::debug!(%error, "the history's marks start afresh");
                State::default()
            });
        let mut checkpoint = Self { file, state, saved: state, wall: 0, uptime: uptime() };
        checkpoint.look_at_clock();
        checkpoint
    }

    pub fn save(&mut self) {
        if self.state == self.saved {
            return;
        }
        let write = || {
            let json = serde_json::to_string(&self.state)?;
            store::make_parent(&self.file)?;
            let mut options = OpenOptions::new();
            options.write(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK);
            options.open(&self.file)?.write_all_at(format!("{json:FILE_SIZE$}").as_bytes(), 0)
        };
        match write() {
            Ok(()) => self.saved = self.state,
            Err(error) => tracing::debug!(%error, "cannot write the history's marks"),
        }
    }

    pub fn last_id(&self) -> RequestId {
        self.state.last_id
    }

    pub fn note_id(&mut self, id: RequestId) {
        self.state.last_id = self.state.last_id.max(id);
    }

    /// With no steady time yet, the newest row is the best evidence.
    pub fn start_clock(&mut self, last_asked_at: Option<i64>) {
        self.state.steady.get_or_insert(last_asked_at.unwrap_or(self.wall));
        self.look_at_clock();
    }

    pub fn look_at_clock(&mut self) {
        let before = std::mem::replace(&mut self.uptime, uptime());
        self.wall = clock::now();
        self.state.advance(self.wall, self.uptime - before);
    }

    pub fn rows_to_hide(&self, days: NonZeroU32) -> Expired {
        self.state.expired(self.wall, self.wall, days)
    }

    pub fn rows_to_delete(&mut self, days: NonZeroU32) -> Expired {
        let expired = self.state.expired(self.state.steady.unwrap_or(0), self.wall, days);
        self.state.set_back.take_if(|back| back.from < expired.asked_before);
        expired
    }

    pub fn delete_before(&mut self, days: NonZeroU32) -> i64 {
        self.rows_to_delete(days).asked_before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1000 * DAY;
    const HOUR: i64 = 3600;
    const DAYS: NonZeroU32 = NonZeroU32::new(90).unwrap();

    fn started() -> State {
        State { steady: Some(START), last_id: RequestId::local(7), ..State::default() }
    }

    #[test]
    fn jumps_ahead_that_are_taken_back_never_count() {
        let (mut state, mut real) = (started(), START);
        for ahead in [100, 100, 0, 200, 300, 0, 100, 100, 0] {
            real += DAY;
            state.advance(real + ahead * DAY, DAY);
            assert_eq!(state.steady, Some(real));
        }
    }

    #[test]
    fn a_machine_that_is_off_every_night_keeps_up() {
        let mut state = started();
        for day in 1..400 {
            let morning = START + day * DAY;
            state.advance(morning, 0);
            state.advance(morning + 8 * HOUR, 8 * HOUR);
            assert!((morning - 14 * DAY..=morning + 8 * HOUR).contains(&state.steady.unwrap()));
        }
    }

    #[test]
    fn rows_from_a_clock_that_was_behind_last_as_long_as_their_neighbours() {
        let mut state = started();
        state.advance(START - 200 * DAY, 0);
        state.advance(START, 0);
        let up_to = |days: i64| {
            state
                .expired(START + days * DAY, START + days * DAY, DAYS)
                .up_to
                .local_number()
                .unwrap()
        };
        assert_eq!([0, 89, 91].map(up_to), [7, 7, i64::MAX]);
    }
}
