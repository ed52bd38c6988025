//! Finding the workers whose clocks are out.
//!
//! A tick has no master, so no one clock is right. A worker is out by as much as it differs from both the leader
//! and the median worker.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nebula_wire::{Now, TICK_SECONDS, Tick};

const LIMIT_SECONDS: f64 = 0.25;
/// A heartbeat that was held up looks like a slow clock, so a worker that is in use must be behind for this long.
const BEHIND_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Clocks {
    workers: BTreeMap<String, Reading>,
    median: f64,
}

struct Reading {
    /// Seconds ahead of the leader.
    offset: f64,
    /// When it was last within the limit.
    sound_at: Option<Instant>,
}

impl Clocks {
    /// Returns whether the worker's clock will do.
    pub fn note(&mut self, now: Now, worker: &str, clock: Tick) -> bool {
        let offset = (clock - Tick::at(now.wall)) as f64 * f64::from(TICK_SECONDS);
        let skew = nearer(offset, offset - self.median);
        let reading = self.workers.entry(worker.to_owned()).or_insert(Reading { offset, sound_at: None });
        reading.offset = offset;
        if skew.abs() <= LIMIT_SECONDS {
            reading.sound_at = Some(now.mono);
        }
        skew <= LIMIT_SECONDS && reading.sound_at.is_some_and(|at| now.mono - at < BEHIND_FOR)
    }

    /// The leader has a vote too, and wins a tie.
    pub fn find_median(&mut self) {
        let mut offsets: Vec<f64> =
            self.workers.values().map(|reading| reading.offset).chain([0.0]).collect();
        offsets.sort_by(f64::total_cmp);
        self.median = nearer(offsets[(offsets.len() - 1) / 2], offsets[offsets.len() / 2]);
    }

    /// In seconds, positive when ahead.
    pub fn skew(&self, worker: &str) -> f64 {
        self.workers.get(worker).map_or(0.0, |reading| nearer(reading.offset, reading.offset - self.median))
    }

    pub fn forget(&mut self, worker: &str) {
        self.workers.remove(worker);
    }
}

fn nearer(a: f64, b: f64) -> f64 {
    if a.abs() <= b.abs() { a } else { b }
}
