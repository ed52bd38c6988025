//! An endpoint's records, and the schedule that says which of them need attention.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::net::SocketAddr;
use std::time::Instant;

use foldhash::fast::FixedState;

use super::Bridge;
use crate::link::Link;
use crate::packet::Connection;

/// Names one link or dial. An id is never reused, though its slot is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId {
    slot: u32,
    generation: u32,
}

impl PeerId {
    /// A small number that no other live peer has, for indexing a `Vec`.
    pub fn slot(self) -> usize {
        self.slot as usize
    }
}

/// A request or a Disconnect, repeated until it is answered.
pub struct Repeating {
    pub addr: SocketAddr,
    pub connection: Connection,
    pub since: Instant,
    pub due: Instant,
    pub sent: u32,
}

impl Repeating {
    pub fn new(now: Instant, addr: SocketAddr, connection: Connection) -> Self {
        Self { addr, connection, since: now, due: now, sent: 0 }
    }
}

pub enum Record {
    Dialling(Repeating),
    Open(Box<Link>),
    /// Closed by the owner. What it queued gets one chance to leave, ahead of the Disconnect.
    Leaving(Box<Link>),
    Closing(Repeating),
    /// It is not found by address, as its datagrams never come here.
    Bridged(Bridge),
}

impl Record {
    pub fn link(&self) -> Option<&Link> {
        match self {
            Self::Open(link) | Self::Leaving(link) => Some(link),
            Self::Dialling(_) | Self::Closing(_) | Self::Bridged(_) => None,
        }
    }

    /// Whether the owner still counts on this record.
    pub fn is_live(&self) -> bool {
        matches!(self, Self::Dialling(_) | Self::Open(_) | Self::Bridged(_))
    }

    pub fn route(&self) -> (SocketAddr, Connection) {
        match self {
            Self::Open(link) | Self::Leaving(link) => (link.addr, link.connection),
            Self::Dialling(repeating) | Self::Closing(repeating) => (repeating.addr, repeating.connection),
            Self::Bridged(bridge) => (bridge.addr, Connection { time: 0, number: 0, remote_id: 0 }),
        }
    }
}

#[derive(Default)]
struct Slot {
    generation: u32,
    record: Option<Record>,
    is_ready: bool,
    /// The earliest of this record's entries in `timers`. Later ones are stale.
    wake_at: Option<Instant>,
}

pub struct Table {
    slots: Vec<Slot>,
    free: Vec<u32>,
    by_addr: HashMap<SocketAddr, PeerId, FixedState>,
    ready: Vec<PeerId>,
    timers: BinaryHeap<Reverse<(Instant, PeerId)>>,
}

impl Table {
    pub fn new(hasher: FixedState) -> Self {
        Self {
            slots: Vec::new(),
            free: Vec::new(),
            by_addr: HashMap::with_hasher(hasher),
            ready: Vec::new(),
            timers: BinaryHeap::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.by_addr.len()
    }

    pub fn find(&self, addr: SocketAddr) -> Option<(PeerId, &Record)> {
        let peer = *self.by_addr.get(&addr)?;
        Some((peer, self.get(peer)?))
    }

    fn slot(&mut self, peer: PeerId) -> Option<&mut Slot> {
        self.slots.get_mut(peer.slot()).filter(|slot| slot.generation == peer.generation)
    }

    pub fn get(&self, peer: PeerId) -> Option<&Record> {
        self.slots.get(peer.slot()).filter(|slot| slot.generation == peer.generation)?.record.as_ref()
    }

    pub fn get_mut(&mut self, peer: PeerId) -> Option<&mut Record> {
        self.slot(peer)?.record.as_mut()
    }

    pub fn open(&self, peer: PeerId) -> Option<&Link> {
        if let Record::Open(link) = self.get(peer)? { Some(link) } else { None }
    }

    pub fn open_mut(&mut self, peer: PeerId) -> Option<&mut Link> {
        if let Record::Open(link) = self.get_mut(peer)? { Some(link) } else { None }
    }

    /// The address must have no record.
    pub fn insert(&mut self, record: Record) -> PeerId {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() as u32 - 1
        });
        let slot = &mut self.slots[index as usize];
        let peer = PeerId { slot: index, generation: slot.generation };
        if !matches!(record, Record::Bridged(_)) {
            let previous = self.by_addr.insert(record.route().0, peer);
            debug_assert!(previous.is_none());
        }
        slot.record = Some(record);
        self.mark_ready(peer);
        peer
    }

    /// Moves a record to its next state, which must keep the address.
    pub fn change(&mut self, peer: PeerId, next: impl FnOnce(Record) -> Record) {
        if let Some(slot) = self.slot(peer) {
            slot.record = slot.record.take().map(next);
            self.mark_ready(peer);
        }
    }

    pub fn remove(&mut self, peer: PeerId) -> Option<Record> {
        let slot = self.slot(peer)?;
        let record = slot.record.take()?;
        *slot = Slot { generation: slot.generation.wrapping_add(1), ..Slot::default() };
        self.free.push(peer.slot);
        if !matches!(record, Record::Bridged(_)) {
            self.by_addr.remove(&record.route().0);
        }
        Some(record)
    }

    /// Has the record seen to in the next poll.
    pub fn mark_ready(&mut self, peer: PeerId) {
        if self.slot(peer).is_some_and(|slot| !std::mem::replace(&mut slot.is_ready, true)) {
            self.ready.push(peer);
        }
    }

    /// Returns whether it was ready.
    pub fn unmark_ready(&mut self, peer: PeerId) -> bool {
        self.slot(peer).is_some_and(|slot| std::mem::take(&mut slot.is_ready))
    }

    pub fn wake_at(&mut self, peer: PeerId, at: Instant) {
        if let Some(slot) = self.slot(peer).filter(|slot| slot.wake_at.is_none_or(|armed| at < armed)) {
            slot.wake_at = Some(at);
            self.timers.push(Reverse((at, peer)));
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.peek().map(|Reverse((at, _))| *at)
    }

    /// Fills `batch`, which must be empty, with the records that are ready or whose time has come.
    pub fn take_ready(&mut self, now: Instant, batch: &mut Vec<PeerId>) {
        while let Some(&Reverse((at, peer))) = self.timers.peek().filter(|Reverse((at, _))| *at <= now) {
            self.timers.pop();
            if self.slot(peer).is_some_and(|slot| slot.wake_at.take_if(|armed| *armed == at).is_some()) {
                self.mark_ready(peer);
            }
        }
        std::mem::swap(&mut self.ready, batch);
        batch.retain(|peer| self.unmark_ready(*peer));
    }
}
