//! An entity's newest entry, and the short way by which most arrive.
//!
//! A replica is large, and there may be thousands that are each seen by one client. So while an entity only moves, its
//! entries replace [`Latest`] and leave the replica behind, by a metre or so. Interest makes do with that. Whatever
//! needs the exact pose or tick calls [`Replicas::catch_up_pose`] first.

use std::time::Instant;

use nebula_wire::glam::Vec3;
use nebula_wire::{EntryHeader, Ext, MAX_ENTRY_BYTES, RawEntry, Reader, TICK_PERIOD, Tick};

use super::client::ReplicaSlot;
use super::replica::Replicas;

const COAST_METRES: f32 = 1.0;
const MAX_COAST_TICKS: u8 = 12;

/// An entity's newest sequenced entry. Keeping only this is what lets a slow client skip to the present.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Latest {
    pub tick: Tick,
    /// Only while the replica is behind: when the entry came, `stride` ticks after the last.
    ahead: Option<Instant>,
    /// Its place in [`Replicas::tracks`], if a client with compact state has been sent it.
    pub track: Option<u32>,
    pub worker: u16,
    /// The tick's place in a cycle of 12 that starts at a different tick for each entity.
    phase: u8,
    /// It has been through that track.
    pub is_tracked: bool,
    /// How many more ticks the replica may fall behind.
    coast_ticks: u8,

    stride: u8,
    /// Of all before its numbers, which an entry must repeat to go the short way.
    header_len: u8,
    len: u8,
    bytes: [u8; MAX_ENTRY_BYTES],
}

impl Latest {
    pub const NONE: Self = Self {
        tick: Tick(0),
        ahead: None,
        track: None,
        worker: 0,
        phase: 0,
        is_tracked: false,
        coast_ticks: 0,

        stride: 0,
        header_len: 0,
        len: 0,
        bytes: [0; MAX_ENTRY_BYTES],
    };

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    pub fn is_ahead(&self) -> bool {
        self.ahead.is_some()
    }

    #[inline]
    pub fn entry(&self) -> RawEntry<'_> {
        Reader::new(self.bytes()).get().expect("it was decoded before")
    }

    /// Loads both ends of the usual entry. In a tight loop, the cache misses of many overlap.
    #[inline]
    pub fn touch(&self) {
        std::hint::black_box(self.tick.0 as u8 ^ self.bytes[38]);
    }

    /// The next tick to send to a client that has this one, and gets one in `divisor`.
    #[inline]
    pub fn next_due(&self, divisor: u8) -> Tick {
        self.tick + u64::from(if divisor == 1 { 1 } else { divisor - self.phase % divisor })
    }

    #[inline]
    pub fn replace(&mut self, tick: Tick, worker: u16, net_id: u64, bytes: &[u8]) {
        (self.tick, self.worker, self.phase) = (tick, worker, (tick.0.wrapping_add(net_id) % 12) as u8);
        (self.len, self.is_tracked) = (bytes.len() as u8, false);
        self.bytes[..bytes.len()].copy_from_slice(bytes);
    }

    /// Lets the entries that follow take the short way, for an entity that goes `step` in a tick.
    pub fn let_coast(&mut self, step: Vec3) {
        let mut numbers = Reader::new(self.bytes());
        _ = (numbers.get::<EntryHeader>(), numbers.get::<Ext>());
        self.header_len = self.len - numbers.remaining().len() as u8;
        let ticks = ((COAST_METRES / step.length()) as u8).min(MAX_COAST_TICKS);
        // Clients must be given a new replica when the wire's tick wraps.
        self.coast_ticks = (!self.tick.wire()).min(ticks.into()) as u8;
    }

    /// Takes an entry, if it may go the short way. Returns whether it did.
    #[inline]
    pub fn coast(&mut self, now: Instant, tick: Tick, worker: u16, net_id: u64, bytes: &[u8]) -> bool {
        let (ticks, header) = (tick - self.tick, ..usize::from(self.header_len));
        let is_alike = (1..=self.coast_ticks.into()).contains(&ticks)
            && worker == self.worker
            && bytes.get(header) == Some(&self.bytes[header]);
        if is_alike {
            (self.coast_ticks, self.ahead, self.stride) =
                (self.coast_ticks - ticks as u8, Some(now), ticks as u8);
            self.replace(tick, worker, net_id, bytes);
        }
        is_alike
    }
}

impl Replicas {
    /// Gives a replica the transform and tick of its newest entry. Its place in the world follows with the next.
    #[inline]
    pub fn catch_up_pose(&mut self, slot: ReplicaSlot) {
        let latest = &mut self.latest[slot as usize];
        if let Some(heard_at) = latest.ahead.take() {
            let (latest, replica) = (*latest, &mut self[slot]);
            latest.entry().apply(&mut replica.transform);
            replica.tick = Some(latest.tick);
            let due = heard_at + TICK_PERIOD * u32::from(latest.stride);
            replica.expected = (replica.transform.velocity != Vec3::ZERO).then_some((replica.epoch, due));
        }
    }

    /// The next entry must take the long way.
    #[inline]
    pub fn stop_coasting(&mut self, slot: ReplicaSlot) {
        self.catch_up_pose(slot);
        self.latest[slot as usize].coast_ticks = 0;
    }

    /// Something newer than the entry has been, or is about to be, sent by other means.
    pub fn withdraw_entry(&mut self, slot: ReplicaSlot) {
        self.stop_coasting(slot);
        self.latest[slot as usize].tick = Tick(0);
    }
}
