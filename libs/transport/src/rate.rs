//! Rate limits, for one sender and for everyone together.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;

/// A sustained rate, and how many may come at once after a lull.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    spacing: Duration,
    tolerance: Duration,
}

impl Rate {
    pub const UNLIMITED: Self = Self { spacing: Duration::ZERO, tolerance: Duration::MAX };

    /// # Panics
    /// If `per_second` is zero.
    pub fn new(per_second: u32, burst: u32) -> Self {
        let spacing = Duration::from_secs(1) / per_second;
        Self { spacing, tolerance: spacing * burst }
    }
}

/// A token bucket, kept as the time at which it will be full again.
#[derive(Clone, Copy)]
pub struct Bucket {
    full_at: Instant,
}

impl Bucket {
    pub fn full(now: Instant) -> Self {
        Self { full_at: now }
    }

    pub fn take(&mut self, now: Instant, rate: Rate) -> bool {
        let full_at = self.full_at.max(now) + rate.spacing;
        let allowed = full_at - now <= rate.tolerance;
        if allowed {
            self.full_at = full_at;
        }
        allowed
    }
}

/// One limit for each source address and one for all of them.
///
/// Sources share a fixed table by keyed hash, so forged addresses cost no memory.
pub struct SourceLimiter {
    sources: Vec<Bucket>,
    total: Bucket,
    hasher: FixedState,
}

impl SourceLimiter {
    pub fn new(now: Instant, table_size: usize, seed: u64) -> Self {
        let bucket = Bucket::full(now);
        Self { sources: vec![bucket; table_size], total: bucket, hasher: FixedState::with_seed(seed) }
    }

    pub fn take(&mut self, now: Instant, source: IpAddr, per_source: Rate, total: Rate) -> bool {
        // One IPv6 subscriber has a whole /64 to send from.
        let network = match source {
            IpAddr::V4(v4) => u64::from(v4.to_bits()),
            IpAddr::V6(v6) => (v6.to_bits() >> 64) as u64,
        };
        let index = self.hasher.hash_one(network) as usize % self.sources.len();
        self.sources[index].take(now, per_source) && self.total.take(now, total)
    }
}
