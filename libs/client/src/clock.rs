//! The mesh's tick as a client estimates it, and how far ahead of it inputs are stamped.

use std::time::{Duration, Instant};

use nebula_wire::{OwnerState, Pong};

use crate::is_after;

/// Ticks by which an input should reach its worker early.
const TARGET_LEAD: i32 = 3;
const MAX_ADJUSTMENT: i32 = 30;
/// How long inputs must have been earlier than the target before the lead falls.
const CALM: Duration = Duration::from_secs(1);

pub struct Clock {
    origin: Instant,
    rate: f64,
    /// The tick at `origin`. It counts on past the wire's wrap.
    offset: f64,
    /// In seconds. Follows the quickest recent round trips, as slow ones sat in a queue.
    round_trip: f64,
    adjustment: i32,
    adjusted_at: Instant,
    /// Reports up to this tick describe inputs that were sent under an earlier adjustment.
    stale_until: Option<u32>,
    least_lead: i32,
}

impl Clock {
    pub fn new(now: Instant, tick_rate: u8, server_tick: u32, round_trip: Duration) -> Self {
        let (rate, round_trip) = (f64::from(tick_rate.max(1)), round_trip.as_secs_f64());
        // Starting one wrap up keeps the count positive when it is corrected downwards.
        let offset = f64::from(server_tick) + 2_f64.powi(32) + 0.5 + round_trip / 2.0 * rate;
        Self {
            origin: now,
            rate,
            offset,
            round_trip,
            adjustment: 0,
            adjusted_at: now,
            stale_until: None,
            least_lead: i32::MAX,
        }
    }

    /// For `Ping.client_time`.
    pub fn seconds(&self, now: Instant) -> f64 {
        (now - self.origin).as_secs_f64()
    }

    pub fn server_tick(&self, now: Instant) -> f64 {
        self.offset + self.seconds(now) * self.rate
    }

    pub fn handle_pong(&mut self, now: Instant, pong: &Pong) {
        let round_trip = self.seconds(now) - pong.client_time;
        if !(0.0..=self.seconds(now)).contains(&round_trip) {
            return;
        }
        self.round_trip = round_trip.min(self.round_trip * 1.1 + 0.0005);
        if self.bound(now, pong.server_tick, round_trip) && round_trip <= self.round_trip {
            self.offset +=
                (self.ticks_behind(now, pong.server_tick) + 0.5 + round_trip / 2.0 * self.rate) / 8.0;
        }
    }

    /// Keeps the estimate true to a tick that was current at most `age` seconds ago. Returns whether it was.
    pub fn bound(&mut self, now: Instant, tick: u32, age: f64) -> bool {
        let least = self.ticks_behind(now, tick);
        let correction = 0_f64.clamp(least, least + 1.0 + age * self.rate);
        self.offset += correction;
        correction == 0.0
    }

    fn ticks_behind(&self, now: Instant, tick: u32) -> f64 {
        let estimate = self.server_tick(now);
        f64::from(tick.wrapping_sub(estimate as u64 as u32) as i32) - estimate.fract()
    }

    /// In ticks.
    pub fn lead(&self) -> f64 {
        self.round_trip / 2.0 * self.rate + f64::from(TARGET_LEAD + self.adjustment)
    }

    /// The newest tick whose input is due.
    pub fn input_tick(&self, now: Instant) -> u64 {
        (self.server_tick(now) + self.lead()) as u64
    }

    pub fn input_due_at(&self, tick: u64) -> Instant {
        let seconds = (tick as f64 - self.lead() - self.offset) / self.rate;
        // A little late, so that rounding cannot leave the tick not yet due.
        self.origin + Duration::from_secs_f64(seconds.max(0.0)) + Duration::from_micros(10)
    }

    /// Rises at once when an input was late, and falls slowly.
    pub fn steer(&mut self, now: Instant, report: &OwnerState) {
        let is_calm = now >= self.adjusted_at + CALM;
        let is_stale = !is_calm && self.stale_until.is_some_and(|tick| !is_after(report.tick, tick));
        if report.input_lead == OwnerState::NO_INPUT || is_stale {
            return;
        }
        self.least_lead = self.least_lead.min(report.input_lead.into());
        let change = match TARGET_LEAD - self.least_lead {
            shortfall @ 1.. => shortfall,
            _ if !is_calm => return,
            0 => 0,
            surplus => (surplus / 4).min(-1),
        };
        self.adjustment = (self.adjustment + change).clamp(-MAX_ADJUSTMENT, MAX_ADJUSTMENT);
        self.stale_until = (change != 0).then(|| self.input_tick(now) as u32);
        (self.adjusted_at, self.least_lead) = (now, i32::MAX);
    }
}
