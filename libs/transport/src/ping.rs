//! Pings, and the round-trip time that they and acknowledgements measure.

use std::time::{Duration, Instant};

use crate::packet::advance;

/// Smoothed as in RFC 6298.
#[derive(Clone, Copy, Default)]
pub struct RoundTrip {
    smoothed: Option<Duration>,
    variation: Duration,
}

impl RoundTrip {
    const ASSUMED: Duration = Duration::from_millis(50);

    pub fn sample(&mut self, sample: Duration) {
        (self.smoothed, self.variation) = match self.smoothed {
            None => (Some(sample), sample / 4),
            Some(old) => (Some((old * 7 + sample) / 8), (self.variation * 3 + old.abs_diff(sample)) / 4),
        };
    }

    pub fn measured(&self) -> Option<Duration> {
        self.smoothed
    }

    /// How long to wait for a packet once a later one has been acknowledged.
    pub fn reordering_timeout(&self) -> Duration {
        self.smoothed.unwrap_or(Self::ASSUMED) * 9 / 8
    }

    pub fn resend_timeout(&self, margin: Duration) -> Duration {
        self.smoothed.unwrap_or(Self::ASSUMED) + margin.max(self.variation * 4)
    }
}

pub struct Pinger {
    latest: u16,
    /// When the latest ping left, if it is unanswered.
    sent_at: Option<Instant>,
    due: Instant,
}

impl Pinger {
    pub fn new(latest: u16, due: Instant) -> Self {
        Self { latest, sent_at: None, due }
    }

    pub fn deadline(&self) -> Instant {
        self.due
    }

    /// The number of a ping to send now. One that is nearly due rides along if a datagram is leaving anyway.
    pub fn poll(&mut self, now: Instant, interval: Duration, datagram_leaving: bool) -> Option<u16> {
        let early = if datagram_leaving { interval / 8 } else { Duration::ZERO };
        if now + early < self.due {
            return None;
        }
        self.latest = advance(self.latest, 1);
        self.sent_at = Some(now);
        self.due = now + interval;
        Some(self.latest)
    }

    /// The round trip that this pong completes.
    pub fn handle_pong(&mut self, now: Instant, number: u16) -> Option<Duration> {
        self.sent_at.take_if(|_| number == self.latest).map(|sent_at| now - sent_at)
    }
}
