//! Authenticated links between workers and gateways.
//!
//! The dialler introduces itself first, and the other end answers only once it has checked that
//! credential, so a stranger who reaches the port learns none. A peer is accepted only while the ledger
//! lists its incarnation, which is how a verdict cuts it off.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use nebula_auth::{Keyring, PeerName};
use nebula_transport::{Config, Delivery, Endpoint, Event, Inbox, Outbox, PeerId};
use nebula_wire::mesh::GatewayKey;
use nebula_wire::{
    Batcher, Hello, Message, MessageId, Now, PROTOCOL_VERSION, Role, StatePacket, Tick, Wire, Writer,
};
use prometheus::IntCounter;

use crate::{Drops, Shift, Topology};

/// A worker keeps one bit for each.
pub const MAX_GATEWAY_LINKS: usize = 128;
const INTRODUCTION_TIMEOUT: Duration = Duration::from_secs(5);
const REDIAL_PAUSE: Duration = Duration::from_millis(250);
/// Of two workers the lower index dials. The other waits this long before it concludes that only it needs the link.
const DIAL_COURTESY: Duration = Duration::from_millis(100);
/// Links are pinged once a second, from both ends.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(2);
const STILL_NEEDED: Duration = Duration::from_secs(1);
const LINGER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Worker(u16),
    /// A small number that is reused once the link is down.
    Gateway(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkChange {
    Up(Peer),
    Down(Peer),
}

#[derive(Clone, Debug)]
pub struct Identity {
    pub role: Role,
    pub id: String,
    pub index: u16,
    pub incarnation: u32,
}

struct Link {
    id: PeerId,
    opened: Instant,
    /// The worker that was dialled.
    dialled: Option<u16>,
    /// A checked introduction. The link is up once the ledger confirms it.
    hello: Option<Hello>,
    peer: Option<Peer>,
    batch: Batcher,
    entries: StatePacket,
    entries_tick: Option<Tick>,
}

#[derive(Clone, Default)]
struct WorkerSlot {
    link: Option<PeerId>,
    dial: Option<PeerId>,
    dial_after: Option<Instant>,
    needed_at: Option<Instant>,
    /// From when it has been needed and down, without a break.
    missed_since: Option<Instant>,
}

pub struct Links {
    pub me: Identity,
    pub mesh_token: Keyring,
    /// Only the simulator clears it, to show that it would notice.
    pub cuts_off_the_dead: bool,
    endpoint: Endpoint,
    links: Vec<Option<Link>>,
    workers: Vec<WorkerSlot>,
    gateways: Vec<Option<(GatewayKey, PeerId)>>,
    changes: VecDeque<LinkChange>,
    scratch: Vec<u8>,
    drops: Drops,
    refused: IntCounter,
    unsent: IntCounter,
}

impl Links {
    pub fn new(me: Identity, mesh_token: Keyring, drops: &Drops, now: Now, seed: u64) -> Self {
        let config = Config { accepts: me.role == Role::WORKER, ..Config::mesh() };
        Self {
            me,
            mesh_token,
            cuts_off_the_dead: true,
            endpoint: Endpoint::new(config, now.mono, now.wall, seed),
            links: Vec::new(),
            workers: Vec::new(),
            gateways: Vec::new(),
            changes: VecDeque::new(),
            scratch: Vec::new(),
            drops: drops.clone(),
            refused: drops.reason("peer_refused"),
            unsent: drops.reason("peer_unsendable"),
        }
    }

    pub fn handle_datagram(&mut self, now: Now, from: SocketAddr, data: &[u8], inbox: &mut Inbox) {
        self.endpoint.handle_datagram(now.mono, from, data, inbox);
    }

    /// Returns the event's payload if it is from an introduced peer. Call [`Links::poll_change`] afterwards.
    pub fn handle<'a>(
        &mut self,
        now: Now,
        event: Event<'a>,
        topology: &Topology,
    ) -> Option<(Peer, Delivery, &'a [u8])> {
        match event {
            Event::Connected { peer: id, .. } => self.open(now, id),
            Event::Disconnected { peer: id, reason } => {
                if let Some(peer) = self.link(id).and_then(|link| link.peer) {
                    tracing::debug!(?peer, ?reason, "link lost");
                }
                self.forget(now, id);
            }
            Event::Message { peer: id, delivery, payload } => match self.link(id)?.peer {
                Some(peer) => return Some((peer, delivery, payload)),
                None => self.introduce(now, id, payload, topology),
            },
        }
        None
    }

    pub fn poll_change(&mut self) -> Option<LinkChange> {
        self.changes.pop_front()
    }

    /// Cuts off the dead, and admits those who were waiting for their row.
    pub fn follow(&mut self, now: Now, shifts: &[Shift], topology: &Topology) {
        for shift in shifts {
            let dead = match shift {
                Shift::WorkerGone(index) => self.workers.get_mut(usize::from(*index)).and_then(|slot| {
                    slot.missed_since = None;
                    slot.link.or(slot.dial)
                }),
                Shift::GatewayGone(key) => {
                    self.gateway_slot(key).and_then(|slot| self.id_of(Peer::Gateway(slot)))
                }
                _ => None,
            };
            dead.filter(|_| self.cuts_off_the_dead).into_iter().for_each(|id| self.close(now, id));
        }
        let waiting = self.links.iter().flatten().filter(|link| link.peer.is_none());
        for id in waiting.map(|link| link.id).collect::<Vec<_>>() {
            self.confirm(now, id, topology);
        }
    }

    /// Says that the link to a worker is needed, dials it if it is down, and returns whether it is up.
    pub fn want(&mut self, now: Now, index: u16, topology: &Topology) -> bool {
        let yields = self.me.role == Role::WORKER && self.me.index > index;
        let slot = grown(&mut self.workers, index.into());
        if slot.needed_at.replace(now.mono).is_none_or(|last| now.mono > last + STILL_NEEDED) {
            slot.missed_since = None;
        }
        if slot.link.is_none() && slot.missed_since.is_none() && topology.worker(index).is_some() {
            slot.missed_since = Some(now.mono);
        }
        if slot.link.is_none() && slot.dial.is_none() {
            let due = *slot
                .dial_after
                .get_or_insert(now.mono + if yields { DIAL_COURTESY } else { Duration::ZERO });
            if let Some(row) = topology.worker(index).filter(|_| now.mono >= due) {
                let id = self.endpoint.connect(now.mono, row.udp);
                // The worker may have dialled first, and be about to introduce itself.
                if self.links.get(id.slot()).and_then(Option::as_ref).is_none_or(|link| link.id != id) {
                    slot.dial = Some(id);
                }
            }
        }
        slot.link.is_some()
    }

    #[inline]
    pub fn is_up(&self, peer: Peer) -> bool {
        self.id_of(peer).is_some()
    }

    /// The workers that are needed, and have not been heard from for long.
    pub fn unreachable(&self, now: Now) -> Vec<u16> {
        let is_unreachable = |slot: &WorkerSlot| {
            let silence = match slot.link {
                Some(link) => self.endpoint.silence(now.mono, link),
                None => slot.missed_since.map(|since| now.mono - since).unwrap_or_default(),
            };
            silence >= UNREACHABLE_AFTER && slot.needed_at.is_some_and(|at| now.mono < at + STILL_NEEDED)
        };
        (0..=u16::MAX)
            .zip(&self.workers)
            .filter(|(_, slot)| is_unreachable(slot))
            .map(|(index, _)| index)
            .collect()
    }

    /// The reliable bytes that a message to the peer would wait behind.
    pub fn backlog(&self, peer: Peer) -> usize {
        self.id_of(peer).map_or(0, |id| self.endpoint.unacked_bytes(id))
    }

    pub fn gateway_slot(&self, key: &GatewayKey) -> Option<u8> {
        self.gateways().find(|(_, linked)| *linked == key).map(|(slot, _)| slot)
    }

    pub fn gateway_key(&self, slot: u8) -> Option<&GatewayKey> {
        self.gateways.get(usize::from(slot))?.as_ref().map(|(key, _)| key)
    }

    pub fn gateways(&self) -> impl Iterator<Item = (u8, &GatewayKey)> {
        (0..=u8::MAX).zip(&self.gateways).filter_map(|(slot, entry)| Some((slot, &entry.as_ref()?.0)))
    }

    pub fn count(&self) -> usize {
        self.links.iter().flatten().filter(|link| link.peer.is_some()).count()
    }

    /// Sends reliably, if the link is up.
    pub fn send<'m>(&mut self, to: Peer, message: &impl Wire<'m>) {
        self.send_to_all([to], Delivery::Reliable, message);
    }

    /// Encodes once, and sends on each link that is up.
    pub fn send_to_all<'m>(
        &mut self,
        to: impl IntoIterator<Item = Peer>,
        delivery: Delivery,
        message: &impl Wire<'m>,
    ) {
        let mut to = to.into_iter().peekable();
        if to.peek().is_none() {
            return;
        }
        let mut bytes = std::mem::take(&mut self.scratch);
        bytes.clear();
        match Writer::append(&mut bytes, |w| message.write(w)) {
            Ok(()) => to.for_each(|peer| self.send_bytes(peer, delivery, &bytes)),
            Err(_) => self.unsent.inc(),
        }
        self.scratch = bytes;
    }

    /// A sequenced message that no datagram can hold goes reliably.
    pub fn send_bytes(&mut self, to: Peer, delivery: Delivery, bytes: &[u8]) {
        let Some(link) = self.id_of(to).and_then(|id| self.links[id.slot()].as_mut()) else { return };
        let (endpoint, unsent, id) = (&mut self.endpoint, &self.unsent, link.id);
        let capacity = endpoint.sequenced_capacity(id);
        if delivery == Delivery::Sequenced && bytes.len() <= capacity {
            transmit(endpoint, id, delivery, bytes, unsent);
        } else {
            link.batch
                .push(bytes, capacity, |batch| transmit(endpoint, id, Delivery::Reliable, batch, unsent));
        }
    }

    /// Adds an encoded entry to the sequenced state of `tick`. [`Links::end_entries`] sends the last of it.
    #[inline]
    pub fn send_entry(&mut self, to: Peer, tick: Tick, entry: &[u8]) {
        let Some(link) = self.id_of(to).and_then(|id| self.links[id.slot()].as_mut()) else { return };
        let (endpoint, unsent, id) = (&mut self.endpoint, &self.unsent, link.id);
        if link.entries_tick.replace(tick) != Some(tick) {
            link.entries.begin(to.state_message(), tick.wire(), self.me.index);
        }
        let capacity = endpoint.sequenced_capacity(id);
        link.entries
            .push(entry, capacity, |state| transmit(endpoint, id, Delivery::Sequenced, state, unsent));
    }

    pub fn end_entries(&mut self) {
        for link in self.links.iter_mut().flatten() {
            link.entries.flush(|state| {
                transmit(&mut self.endpoint, link.id, Delivery::Sequenced, state, &self.unsent)
            });
        }
    }

    /// Runs the timers, and moves what is queued to `outbox`.
    pub fn poll(&mut self, now: Now, inbox: &mut Inbox, outbox: &mut Outbox) {
        for link in self.links.iter_mut().flatten() {
            link.batch.flush(|batch| {
                transmit(&mut self.endpoint, link.id, Delivery::Reliable, batch, &self.unsent)
            });
        }
        self.endpoint.poll(now.mono, inbox, outbox);
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        self.endpoint.next_timeout()
    }

    /// Closes the links that never introduced themselves, and those that this end dialled and has not wanted for long.
    pub fn tidy(&mut self, now: Now) {
        let expired = |link: &&Link| match (link.peer, link.dialled) {
            (None, _) => now.mono > link.opened + INTRODUCTION_TIMEOUT,
            (_, Some(index)) => {
                self.workers[usize::from(index)].needed_at.is_none_or(|at| now.mono > at + LINGER)
            }
            _ => false,
        };
        for id in self.links.iter().flatten().filter(expired).map(|link| link.id).collect::<Vec<_>>() {
            self.close(now, id);
        }
        self.drops.follow("peer_", self.endpoint.drops());
    }

    pub fn close_all(&mut self, now: Now) {
        for id in self.links.iter().flatten().map(|link| link.id).collect::<Vec<_>>() {
            self.close(now, id);
        }
    }

    #[inline]
    fn id_of(&self, peer: Peer) -> Option<PeerId> {
        match peer {
            Peer::Worker(index) => self.workers.get(usize::from(index))?.link,
            Peer::Gateway(slot) => self.gateways.get(usize::from(slot))?.as_ref().map(|(_, id)| *id),
        }
    }

    fn link(&mut self, id: PeerId) -> Option<&mut Link> {
        self.links.get_mut(id.slot())?.as_mut().filter(|link| link.id == id)
    }

    fn open(&mut self, now: Now, id: PeerId) {
        let dialled = self.workers.iter().position(|slot| slot.dial == Some(id)).map(|index| index as u16);
        let (batch, entries) = Default::default();
        let link = Link {
            id,
            opened: now.mono,
            dialled,
            hello: None,
            peer: None,
            batch,
            entries,
            entries_tick: None,
        };
        *grown(&mut self.links, id.slot()) = Some(link);
        if dialled.is_some() {
            self.say_hello(now, id);
        }
    }

    fn say_hello(&mut self, now: Now, id: PeerId) {
        let Identity { role, id: name, index, incarnation } = self.me.clone();
        let token = PeerName { role: role.0, id: &name, incarnation }
            .credential(&self.mesh_token, now.unix_seconds());
        let (protocol_version, index) = (PROTOCOL_VERSION, index.into());
        let hello = Hello { protocol_version, role, id: name, index, token, incarnation, ..Hello::default() };
        match Message::Hello(hello).to_vec() {
            Ok(hello) => transmit(&mut self.endpoint, id, Delivery::Reliable, &hello, &self.unsent),
            Err(_) => self.unsent.inc(),
        }
    }

    fn introduce(&mut self, now: Now, id: PeerId, payload: &[u8], topology: &Topology) {
        let Ok(Message::Hello(hello)) = Message::decode(payload) else { return self.refused.inc() };
        let name = PeerName { role: hello.role.0, id: &hello.id, incarnation: hello.incarnation };
        let fault = if hello.protocol_version != PROTOCOL_VERSION {
            Some(format!(
                "it speaks protocol {}, and this process {PROTOCOL_VERSION}",
                hello.protocol_version
            ))
        } else {
            name.verify(&hello.token, &self.mesh_token, now.unix_seconds())
                .err()
                .map(|error| error.to_string())
        };
        if let Some(fault) = fault {
            self.refused.inc();
            // Anyone who reaches the port can cause this line.
            if self.refused.get().is_power_of_two() {
                tracing::warn!(address = ?self.endpoint.addr(id), refusals = self.refused.get(), "refused a peer: {fault}");
            }
            return self.close(now, id);
        }
        if let Some(link) = self.link(id) {
            link.hello = Some(hello);
        }
        self.confirm(now, id, topology);
    }

    fn confirm(&mut self, now: Now, id: PeerId, topology: &Topology) {
        let Some(Link { hello: Some(hello), dialled, .. }) = self.link(id) else { return };
        let (key, dialled) = (GatewayKey { id: hello.id.clone(), incarnation: hello.incarnation }, *dialled);
        let peer = match (hello.role, topology.mirror().workers.get(&key.id)) {
            (Role::WORKER, Some(row)) if row.incarnation == key.incarnation => Peer::Worker(row.index),
            (Role::GATEWAY, _) if topology.has_gateway(&key) => {
                let free = (0..MAX_GATEWAY_LINKS as u8).find(|slot| self.gateway_key(*slot).is_none());
                let Some(slot) = self.gateway_slot(&key).or(free) else { return self.refused.inc() };
                Peer::Gateway(slot)
            }
            _ => return,
        };
        // A new worker can take over the address of a dead one.
        if dialled.is_some_and(|index| peer != Peer::Worker(index)) {
            return self.close(now, id);
        }
        if let Some(replaced) = self.id_of(peer) {
            self.close(now, replaced);
        }
        match peer {
            Peer::Worker(index) => {
                let slot = grown(&mut self.workers, index.into());
                *slot = WorkerSlot { link: Some(id), needed_at: Some(now.mono), ..WorkerSlot::default() };
            }
            Peer::Gateway(slot) => *grown(&mut self.gateways, slot.into()) = Some((key, id)),
        }
        if dialled.is_none() {
            self.say_hello(now, id);
        }
        self.link(id).expect("it was found above").peer = Some(peer);
        self.changes.push_back(LinkChange::Up(peer));
    }

    fn close(&mut self, now: Now, id: PeerId) {
        self.endpoint.disconnect(now.mono, id);
        self.forget(now, id);
    }

    fn forget(&mut self, now: Now, id: PeerId) {
        for slot in self.workers.iter_mut().filter(|slot| slot.dial == Some(id)) {
            (slot.dial, slot.dial_after) = (None, Some(now.mono + REDIAL_PAUSE));
        }
        let link = self.links.get_mut(id.slot()).and_then(|link| link.take_if(|link| link.id == id));
        let Some(peer) = link.and_then(|link| link.peer) else { return };
        match peer {
            Peer::Worker(index) => self.workers[usize::from(index)].link = None,
            Peer::Gateway(slot) => self.gateways[usize::from(slot)] = None,
        }
        self.changes.push_back(LinkChange::Down(peer));
    }
}

impl Peer {
    /// The message that carries transforms to this kind of peer.
    pub fn state_message(self) -> MessageId {
        match self {
            Self::Worker(_) => MessageId::GhostState,
            Self::Gateway(_) => MessageId::WorldState,
        }
    }
}

#[inline]
fn transmit(endpoint: &mut Endpoint, id: PeerId, delivery: Delivery, bytes: &[u8], unsent: &IntCounter) {
    if endpoint.send(id, delivery, bytes).is_err() {
        unsent.inc();
    }
}

fn grown<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if table.len() <= index {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}
