//! The protocol core: every link of one socket.

mod bridges;
mod candidates;
mod opening;
mod polling;
mod receiving;
mod table;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub use bridges::Bridge;
use candidates::Candidates;
use foldhash::fast::FixedState;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
pub use table::PeerId;
use table::{Record, Repeating, Table};

use crate::channel::Staging;
use crate::drops::{Dropped, Drops};
use crate::envelope::Envelope;
use crate::link::Link;
use crate::packet::{Connection, INITIAL_MTU, clock_ticks};
use crate::rate::{Bucket, SourceLimiter};
use crate::{Config, Delivery, DisconnectReason, Event, HandshakeDone, HandshakeJob, Inbox, Outbox};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    #[error("the link is not open")]
    NotConnected,
    #[error("the message is {size} bytes, and the link takes {limit} at most")]
    TooLarge { size: usize, limit: usize },
    /// For a reliable message this also ends the link, at the next poll, as the stream would have a hole.
    #[error("the link's queue is full")]
    Backlog,
}

/// Accepts and dials LiteNetLib links. The [crate documentation](crate) gives the calling order.
pub struct Endpoint {
    config: Config,
    /// The latest time that the owner has passed in.
    now: Instant,
    started: (Instant, i64),
    last_connect_time: i64,
    random: Pcg64,
    table: Table,
    candidates: Candidates,
    connect_limiter: SourceLimiter,
    reply_limiter: SourceLimiter,
    handshake_limiter: Bucket,
    /// Links that wait for a handshake job, in order of asking.
    handshakes: VecDeque<PeerId>,
    job_ticket: Arc<()>,
    staging: Staging,
    /// Datagrams that answer another directly, and leave with the next poll.
    replies: Outbox,
    /// What the owner has sent on bridges.
    bridged: Inbox,
    reassembly_bytes: usize,
    batch: Vec<PeerId>,
    drops: Drops,
}

impl Endpoint {
    /// `seed` must be unpredictable on a public port: it decides the numbers that prove an address.
    pub fn new(config: Config, now: Instant, wall: SystemTime, seed: u64) -> Self {
        let mut random = Pcg64::seed_from_u64(seed);
        let sources = if config.accepts { 4096 } else { 1 };
        Self {
            now,
            started: (now, clock_ticks(wall)),
            last_connect_time: 0,
            table: Table::new(FixedState::with_seed(random.random())),
            candidates: Candidates::new(FixedState::with_seed(random.random())),
            connect_limiter: SourceLimiter::new(now, sources, random.random()),
            reply_limiter: SourceLimiter::new(now, sources, random.random()),
            handshake_limiter: Bucket::full(now),
            handshakes: VecDeque::new(),
            job_ticket: Arc::new(()),
            staging: Staging::default(),
            replies: Outbox::default(),
            bridged: Inbox::default(),
            reassembly_bytes: 0,
            batch: Vec::new(),
            drops: Drops::default(),
            random,
            config,
        }
    }

    /// Dials `addr`. If there is a link or a dial to it already, returns that, and no new event follows.
    pub fn connect(&mut self, now: Instant, addr: SocketAddr) -> PeerId {
        self.now = now;
        let addr = crate::socket::canonical(addr);
        let mut number = 0;
        if let Some((peer, record)) = self.table.find(addr) {
            if record.is_live() {
                return peer;
            }
            number = (record.route().1.number + 1) % 4;
            self.remove(peer);
        }
        self.candidates.remove(addr);
        // The other end takes a request for a new connection only if its time is later than the last one's.
        self.last_connect_time = self.clock().max(self.last_connect_time + 1);
        let connection = Connection { time: self.last_connect_time, number, remote_id: 0 };
        self.table.insert(Record::Dialling(Repeating::new(now, addr, connection)))
    }

    /// Closes a link or gives up a dial. What is queued is sent once, as far as the window allows; to be sure
    /// of a last message, wait for [`Endpoint::unacked_bytes`] to reach zero first.
    pub fn disconnect(&mut self, now: Instant, peer: PeerId) {
        self.now = now;
        if self.bridge(peer).is_some() {
            self.table.remove(peer);
            return self.bridged.push(Event::Disconnected { peer, reason: DisconnectReason::RemoteClose });
        }
        self.table.change(peer, |record| match record {
            Record::Open(link) => Record::Leaving(link),
            Record::Dialling(dial) => Record::Closing(Repeating::new(now, dial.addr, dial.connection)),
            closed => closed,
        });
    }

    /// Queues a message for the next [`Endpoint::poll`].
    pub fn send(&mut self, peer: PeerId, delivery: Delivery, payload: &[u8]) -> Result<(), SendError> {
        let link = match self.table.get_mut(peer) {
            Some(Record::Open(link)) => link,
            Some(Record::Bridged(bridge)) => {
                bridge.unacked_bytes += if delivery == Delivery::Reliable { payload.len() } else { 0 };
                self.bridged.push_bytes(peer, delivery, payload);
                return Ok(());
            }
            _ => return Err(SendError::NotConnected),
        };
        let outcome = link.send(delivery, payload, &self.config, &mut self.staging);
        self.table.mark_ready(peer);
        match outcome {
            Err(SendError::TooLarge { .. }) => _ = self.drops.count(Dropped::Oversized),
            Err(SendError::Backlog) => _ = self.drops.count(Dropped::SendQueue),
            Ok(()) | Err(SendError::NotConnected) => {}
        }
        outcome
    }

    /// The next handshake to run, unless [`Config::max_handshake_jobs`] are out already.
    pub fn poll_handshake(&mut self) -> Option<HandshakeJob> {
        while Arc::strong_count(&self.job_ticket) <= self.config.max_handshake_jobs {
            let peer = self.handshakes.pop_front()?;
            if let Some(Link { envelope: Envelope::Answering { hello, .. }, .. }) = self.table.open(peer) {
                return Some(HandshakeJob { peer, hello: *hello, ticket: self.job_ticket.clone() });
            }
        }
        None
    }

    pub fn finish_handshake(&mut self, now: Instant, done: HandshakeDone) {
        self.now = now;
        let Some(link) = self.table.open_mut(done.peer) else { return };
        match done.answer {
            Some((envelope, server_hello)) => link.set_envelope(envelope, &server_hello),
            None => {
                link.failure = Some(DisconnectReason::HandshakeFailed);
                self.drops.count(Dropped::BadHandshake);
            }
        }
        self.table.mark_ready(done.peer);
    }

    /// Reliable bytes queued or in flight, with their packet headers.
    pub fn unacked_bytes(&self, peer: PeerId) -> usize {
        match self.table.get(peer) {
            Some(Record::Open(link)) => link.reliable.unacked_bytes(),
            Some(Record::Bridged(bridge)) => bridge.unacked_bytes,
            _ => 0,
        }
    }

    /// The smoothed round-trip time, once there is a sample.
    pub fn rtt(&self, peer: PeerId) -> Option<Duration> {
        self.table.open(peer).map_or_else(|| self.bridge(peer)?.round_trip, |link| link.round_trip.measured())
    }

    /// The largest datagram that the link sends.
    pub fn mtu(&self, peer: PeerId) -> usize {
        self.table.open(peer).map_or(INITIAL_MTU, Link::mtu)
    }

    /// The size to cut sequenced messages to: one fills a datagram, and a series of them can be segmented by the
    /// kernel. At least 990 for an open link.
    pub fn sequenced_capacity(&self, peer: PeerId) -> usize {
        match self.table.get(peer) {
            Some(Record::Open(link)) => link.sequenced_capacity(),
            Some(Record::Bridged(bridge)) => bridge.sequenced_capacity,
            _ => 0,
        }
    }

    pub fn addr(&self, peer: PeerId) -> Option<SocketAddr> {
        self.table.get(peer).filter(|record| record.is_live()).map(|record| record.route().0)
    }

    pub fn is_encrypted(&self, peer: PeerId) -> bool {
        self.table.open(peer).is_some_and(|link| link.envelope.is_keyed()) || self.bridge(peer).is_some()
    }

    /// Whether the other end has shown that it receives at its address, as that of every open link has.
    pub fn is_proven(&self, peer: PeerId) -> bool {
        self.table.open(peer).is_some() || self.bridge(peer).is_some()
    }

    /// The time since the other end was last heard from, or since the dial began. Endless once it is closed.
    pub fn silence(&self, now: Instant, peer: PeerId) -> Duration {
        match self.table.get(peer) {
            Some(Record::Open(link)) => now - link.heard_at,
            Some(Record::Bridged(bridge)) => now - bridge.heard_at,
            Some(Record::Dialling(dial)) => now - dial.since,
            _ => Duration::MAX,
        }
    }

    /// Links and dials, including those still closing but not bridges.
    pub fn peer_count(&self) -> usize {
        self.table.len()
    }

    /// Accepted requests whose address is not yet proven.
    pub fn unproven_count(&self) -> usize {
        self.candidates.len()
    }

    /// Bytes held in unfinished messages and out-of-order packets.
    pub fn reassembly_bytes(&self) -> usize {
        self.reassembly_bytes
    }

    /// Running totals of what was discarded. Every reason is listed, always in the same order.
    pub fn drops(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        self.drops.totals()
    }

    fn clock(&self) -> i64 {
        self.started.1 + ((self.now - self.started.0).as_nanos() / 100) as i64
    }

    fn remove(&mut self, peer: PeerId) -> Option<Record> {
        let record = self.table.remove(peer)?;
        self.reassembly_bytes -= record.link().map_or(0, |link| link.receiver.buffered());
        Some(record)
    }

    /// Forgets a record without a word to the other end.
    fn end(&mut self, peer: PeerId, reason: DisconnectReason, inbox: &mut Inbox) {
        if self.remove(peer).is_some_and(|record| record.is_live()) {
            inbox.push(Event::Disconnected { peer, reason });
        }
    }

    /// Lets go of a link's state, and starts telling the other end.
    fn start_closing(&mut self, peer: PeerId) {
        self.table.change(peer, |record| {
            self.reassembly_bytes -= record.link().map_or(0, |link| link.receiver.buffered());
            let (addr, connection) = record.route();
            Record::Closing(Repeating::new(self.now, addr, connection))
        });
    }

    /// Closes a link whose other end may still be listening.
    fn fail(&mut self, peer: PeerId, reason: DisconnectReason, inbox: &mut Inbox) {
        inbox.push(Event::Disconnected { peer, reason });
        self.start_closing(peer);
    }
}
