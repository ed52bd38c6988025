//! Dormancy.

use nebula_wire::glam::Vec3;
use nebula_wire::{TICK_SECONDS, Tick, wire_structs};

use super::{Attention, Entity};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rest {
    Awake,
    /// Awake, though no gateway has held it since this tick.
    Unseen(Tick),
    /// Its code has just asked to sleep.
    Drowsy,
    Asleep(Sleep),
}

wire_structs! {
    #[derive(Copy)]
    pub(crate) struct Sleep {
        until: Tick,
        /// Set if it sleeps only for want of watchers: the velocity that it goes on with.
        resume: Option<Vec3>,
    }
}

impl Entity {
    /// Whether it sleeps through `tick`. If its time has come, it wakes.
    #[inline]
    pub(super) fn sleeps_through(&mut self, tick: Tick) -> bool {
        let Rest::Asleep(sleep) = self.rest else { return false };
        let sleeps = tick < sleep.until && (sleep.resume.is_none() || self.ties.watchers.holding.is_empty());
        if !sleeps {
            self.wake();
        }
        sleeps
    }

    #[inline]
    pub(super) fn wake(&mut self) {
        if let Rest::Asleep(sleep) = self.rest {
            self.body.transform.velocity = sleep.resume.unwrap_or_default();
            (self.rest, self.attention) = (Rest::Awake, Attention::Full);
        }
    }

    pub(super) fn wakes_when_seen(&self) -> bool {
        matches!(self.rest, Rest::Asleep(Sleep { resume: Some(_), .. }))
    }

    /// Called after its code has run.
    #[inline]
    pub(super) fn consider_sleep(&mut self) {
        let now = self.last_tick;
        match (self.rest, self.body.prefab.sleeps_unseen_after) {
            (Rest::Drowsy, _) => self.fall_asleep(None),
            (_, None) => {}
            _ if !self.ties.watchers.holding.is_empty() => self.rest = Rest::Awake,
            (Rest::Unseen(since), Some(patience)) if (now - since) as f32 * TICK_SECONDS >= patience => {
                self.fall_asleep(Some(self.body.transform.velocity));
            }
            (Rest::Unseen(_), _) => {}
            _ => self.rest = Rest::Unseen(now),
        }
    }

    fn fall_asleep(&mut self, resume: Option<Vec3>) {
        if self.inputs.is_some() {
            return self.rest = Rest::Awake;
        }
        let (state, now) = (self.body.state(), self.last_tick);
        let timers = (0..state.fields().len()).filter_map(|index| state.field_at(index).due());
        // One that is up may not have been asked yet: it was started in this very call, or between two runs.
        let timers = timers.filter(|due| *due > now || now - *due < self.interval.into());
        let errands = self.errands.iter().flat_map(|errands| errands.ticks()).filter(|due| *due > now);
        let until = timers.chain(errands).min().unwrap_or(Tick(u64::MAX));
        (self.rest, self.attention) = (Rest::Asleep(Sleep { until, resume }), Attention::Full);
        (self.body.transform.velocity, self.body.transform.angular_velocity) = (Vec3::ZERO, Vec3::ZERO);
        self.ties.sent.come_to_rest();
    }
}
