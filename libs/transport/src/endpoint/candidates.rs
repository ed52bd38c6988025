//! Accepted requests whose sender has yet to show that it receives at its address.
//!
//! Anyone can forge a request. So an accept is followed by a ping with a random number, and until that comes
//! back the sender gets no more than a few bytes in answer to each datagram, the application hears nothing, and
//! any link that the address already has is left alone.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;

use crate::Outbox;
use crate::drops::{Dropped, Drops};
use crate::packet::{Connection, Packet, property};

/// A little longer than a client keeps dialling.
const LIFETIME: Duration = Duration::from_secs(6);
const FIRST_PING_SPACING: Duration = Duration::from_millis(20);
const MAX_PINGS: u16 = 24;
const MAX_WRONG_PONGS: u8 = 3;
const MAX_EARLY_BYTES: usize = 4096;

/// The C# library answers a first ping only if its number is below 16384, and any of ours may be the first.
pub const FIRST_PINGS: std::ops::Range<u16> = 1..16_384 - MAX_PINGS;

pub struct Candidate {
    pub connection: Connection,
    /// Data that overtook the pong, as length-prefixed packets.
    pub early: Vec<u8>,
    first_ping: u16,
    pings: u16,
    pinged_at: Instant,
    wrong_pongs: u8,
    expires_at: Instant,
}

pub struct Proof {
    pub round_trip: Option<Duration>,
}

impl Candidate {
    pub fn new(now: Instant, connection: Connection, first_ping: u16) -> Self {
        let expires_at = now + LIFETIME;
        Self {
            connection,
            early: Vec::new(),
            first_ping,
            pings: 0,
            pinged_at: now,
            wrong_pongs: 0,
            expires_at,
        }
    }

    pub fn latest_ping(&self) -> u16 {
        self.first_ping + self.pings - 1
    }

    /// Sends a ping, unless the last one is recent. Called only in answer to a datagram.
    pub fn challenge(&mut self, now: Instant, addr: SocketAddr, replies: &mut Outbox) {
        let is_due = self.pings == 0 || now >= self.pinged_at + FIRST_PING_SPACING * u32::from(self.pings);
        if is_due && self.pings < MAX_PINGS {
            self.pings += 1;
            self.pinged_at = now;
            replies.push(addr, &self.connection.ping(self.latest_ping()));
        }
    }

    /// Looks for the pong in a datagram.
    pub fn examine(&mut self, now: Instant, datagram: Packet) -> Option<Proof> {
        for pong in datagram.contents().flatten().filter(|packet| packet.property() == property::PONG) {
            if self.wrong_pongs == MAX_WRONG_PONGS {
                break;
            }
            if (self.first_ping..=self.latest_ping()).contains(&pong.sequence()) {
                let is_latest = pong.sequence() == self.latest_ping();
                return Some(Proof { round_trip: is_latest.then(|| now - self.pinged_at) });
            }
            self.wrong_pongs += 1;
        }
        None
    }

    /// Keeps a datagram's data and pings for the link that may follow.
    pub fn keep(&mut self, datagram: Packet, drops: &mut Drops) {
        for packet in datagram.contents().flatten() {
            let is_wanted =
                matches!(packet.property(), property::CHANNELED | property::UNRELIABLE | property::PING);
            if !is_wanted || self.early.len() + 2 + packet.bytes.len() > MAX_EARLY_BYTES {
                drops.count(Dropped::Unproven);
                return;
            }
            self.early.extend_from_slice(&(packet.bytes.len() as u16).to_le_bytes());
            self.early.extend_from_slice(packet.bytes);
        }
    }
}

pub struct Candidates {
    by_addr: HashMap<SocketAddr, Candidate, FixedState>,
    /// Oldest first. An entry outlasts a candidate that is proved or replaced.
    expiries: VecDeque<(Instant, SocketAddr)>,
}

impl Candidates {
    pub fn new(hasher: FixedState) -> Self {
        Self { by_addr: HashMap::with_hasher(hasher), expiries: VecDeque::new() }
    }

    pub fn len(&self) -> usize {
        self.by_addr.len()
    }

    pub fn get_mut(&mut self, addr: SocketAddr) -> Option<&mut Candidate> {
        self.by_addr.get_mut(&addr)
    }

    pub fn remove(&mut self, addr: SocketAddr) -> Option<Candidate> {
        self.by_addr.remove(&addr)
    }

    /// At the limit the oldest goes, as an honest sender needs only one round trip.
    pub fn insert(&mut self, addr: SocketAddr, candidate: Candidate, limit: usize, drops: &mut Drops) {
        if self.expiries.len() >= limit {
            self.drop_oldest(drops);
        }
        self.expiries.push_back((candidate.expires_at, addr));
        self.by_addr.insert(addr, candidate);
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.expiries.front().map(|(at, _)| *at)
    }

    pub fn expire(&mut self, now: Instant, drops: &mut Drops) {
        while self.next_expiry().is_some_and(|at| at <= now) {
            self.drop_oldest(drops);
        }
    }

    fn drop_oldest(&mut self, drops: &mut Drops) {
        if let Some((at, addr)) = self.expiries.pop_front()
            && self.by_addr.get(&addr).is_some_and(|candidate| candidate.expires_at == at)
        {
            self.by_addr.remove(&addr);
            drops.count(Dropped::Unproven);
        }
    }
}
