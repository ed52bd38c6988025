//! Asking the store for what was put away with a runtime container.

use std::collections::BTreeMap;

use nebula_wire::Tick;

use crate::runtime::Worker;

/// The store puts a wake off while it cannot tell who holds what.
const RETRY_TICKS: u64 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Wake {
    Asked,
    PutOff { until: Tick },
    Done,
}

/// By lease.
#[derive(Default)]
pub(super) struct Wakes {
    wakes: BTreeMap<String, Wake>,
    wanted: Vec<String>,
}

impl Wakes {
    /// Whether the container's entities have come. If they have not been asked for, they are.
    pub fn is_done(&mut self, lease: &str, tick: Tick) -> bool {
        match self.wakes.get(lease) {
            Some(Wake::Done) => return true,
            Some(Wake::Asked) => {}
            Some(Wake::PutOff { until }) if tick < *until => {}
            _ => {
                self.wakes.insert(lease.into(), Wake::Asked);
                self.wanted.push(lease.into());
            }
        }
        false
    }

    pub fn take_wanted(&mut self) -> Vec<String> {
        std::mem::take(&mut self.wanted)
    }

    /// Returns whether any was done.
    pub fn note_answers(&mut self, asked: Vec<String>, woken: Vec<String>, tick: Tick) -> bool {
        let any = !woken.is_empty();
        let answers = asked.into_iter().map(|it| (it, Wake::PutOff { until: tick + RETRY_TICKS }));
        for (lease, answer) in answers.chain(woken.into_iter().map(|it| (it, Wake::Done))) {
            self.wakes.entry(lease).and_modify(|wake| *wake = answer);
        }
        any
    }
}

impl Worker {
    pub(in crate::runtime) fn is_waking(&self, lease: &str) -> bool {
        self.saves.wakes.wakes.get(lease) == Some(&Wake::Asked)
    }
    /// The container is seeded, or is no longer this worker's to seed.
    pub(in crate::runtime) fn forget_wake(&mut self, lease: &str) {
        self.saves.wakes.wakes.remove(lease);
    }
}
