//! Numbers that must not be issued twice, even by a store that has lost its newest commits.
//!
//! A leader cannot tell whether it was elected on a promoted replica or a restored backup. So every leader but
//! the first starts from the wall clock, which has moved on faster than its predecessors counted.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// 2026-01-01. Counting from here keeps epochs to nine or ten digits.
const ORIGIN: Duration = Duration::from_secs(1_767_225_600);

const ID_RANGE: u64 = 1 << 18;
/// At this rate the 48 bits last until 2094.
const IDS_PER_SECOND: u64 = 1 << 17;
/// For a mesh that takes ids faster than the clock moves: 4,096 ranges may be lost with the store.
const ID_MARGIN: u64 = 1 << 30;

/// The term to stand for, where the store's last one is `previous`.
pub fn next_term(previous: u64, wall: SystemTime) -> u64 {
    if previous == 0 { 1 } else { tenths(wall).max(previous + 1) }
}

/// Where a leader starts to count the versions of its rows, given the last that its store has.
pub(super) fn first_version(saved: u64, wall: SystemTime) -> u64 {
    (since_origin(wall).as_micros() as u64).max(saved + 1)
}

fn since_origin(wall: SystemTime) -> Duration {
    wall.duration_since(UNIX_EPOCH + ORIGIN).unwrap_or_default()
}

fn tenths(wall: SystemTime) -> u64 {
    (since_origin(wall).as_millis() / 100) as u64
}

pub(super) struct Floors {
    /// No new lease epoch is lower.
    pub epoch: u64,
    /// No new generation of an existing session is lower.
    pub generation: u64,
    next_id: u64,
}

impl Floors {
    pub fn new(term: u64, next_id: u64, wall: SystemTime) -> Self {
        if term <= 1 {
            return Self { epoch: 0, generation: 0, next_id: next_id.max(1) };
        }
        let next_id = next_id.max(since_origin(wall).as_secs() * IDS_PER_SECOND) + ID_MARGIN;
        Self { epoch: term, generation: term, next_id }
    }

    /// For a leader that learns only later that it is not the first.
    pub fn rise_to_the_clock(&mut self, wall: SystemTime) {
        if self.generation == 0 {
            *self = Self::new(next_term(self.epoch.max(1), wall), self.next_id, wall);
        }
    }

    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    pub fn take_ids(&mut self) -> Range<u64> {
        self.next_id += ID_RANGE;
        self.next_id - ID_RANGE..self.next_id
    }
}
