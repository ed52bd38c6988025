//! What a worker does when its wall clock jumps ahead.
//!
//! After a suspend every clock has jumped, and ticks must follow. But if only this machine's has, following would
//! stamp its entities with ticks that other workers would have to wait for. So it first gives the ledger time to
//! object, which the ledger does by marking it not ready.

use std::time::Duration;

use nebula_wire::{Now, Tick};

use super::Worker;

/// Longer than a worker that cannot hear the ledger has to live.
const TIME_TO_OBJECT: Duration = Duration::from_millis(1500);

impl Worker {
    pub(super) fn keep_time(&mut self, now: Now) {
        self.clock.slew(now);
        if !(self.clock.is_left_behind(now) && self.is_registered) {
            return self.wall_jumped_at = None;
        }
        let has_waited = now.mono >= *self.wall_jumped_at.get_or_insert(now.mono) + TIME_TO_OBJECT;
        if has_waited && self.topology.worker(self.links.me.index).is_none_or(|row| row.ready) {
            self.clock.advance(now);
        }
    }

    /// For the ledger to compare with other workers'. Ticks can be ahead of a wall clock that was set back.
    pub(super) fn latest_time(&self, now: Now) -> Tick {
        self.clock.tick().max(Tick::at(now.wall))
    }
}
