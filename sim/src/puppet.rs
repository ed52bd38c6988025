//! A member of the mesh that says only what a test tells it to, for testing the real one at the other end.

use std::net::SocketAddr;

use nebula_api::{
    FromLedger, GatewayRegistration, HEARTBEAT_INTERVAL, LeaseState, LeaseStep, LinkEvent, ToLedger,
    WorkerHeartbeat, WorkerRegistration,
};
use nebula_auth::Keyring;
use nebula_peers::{Identity, Links, MetricSet, Peer, Topology};
use nebula_transport::{Delivery, Inbox, Outbox};
use nebula_wire::unbatch;
use nebula_wire::{Message, Now, PROTOCOL_VERSION, Role, Wire};
use prometheus::Registry;

use crate::Received;
use crate::network::Datagram;

/// As a worker it takes the leases that it is given. As a gateway it links to every worker.
pub struct Puppet {
    pub log: Vec<Received>,
    pub to_ledger: Vec<ToLedger>,
    links: Links,
    address: SocketAddr,
    topology: Topology,
    next_heartbeat: std::time::Instant,
}

impl Puppet {
    pub(crate) fn new(role: Role, id: &str, address: SocketAddr, token: Keyring, now: Now) -> Self {
        let me = Identity { role, id: id.into(), index: 0, incarnation: 7 };
        let links = Links::new(me, token, &MetricSet(&Registry::new()).drops("dropped"), now, 1);
        Self {
            log: Vec::new(),
            to_ledger: Vec::new(),
            links,
            address,
            topology: Topology::default(),
            next_heartbeat: now.mono,
        }
    }

    pub fn index(&self) -> u16 {
        self.links.me.index
    }

    pub fn is_linked(&self) -> bool {
        self.links.count() > 0
    }

    /// Sends to the first gateway or, from a gateway, to the first worker.
    pub fn send<'m>(&mut self, delivery: Delivery, message: &impl Wire<'m>) {
        let to = if self.links.me.role == Role::WORKER { Peer::Gateway(0) } else { Peer::Worker(1) };
        assert!(self.links.is_up(to), "{} is not linked", self.links.me.id);
        self.links.send_to_all([to], delivery, message);
    }

    /// Returns false, and dials, if the link is not up yet.
    pub fn send_to_worker<'m>(&mut self, now: Now, worker: u16, message: &impl Wire<'m>) -> bool {
        let is_up = self.links.want(now, worker, &self.topology);
        self.links.send_to_all(is_up.then_some(Peer::Worker(worker)), Delivery::Reliable, message);
        is_up
    }

    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        self.log.iter().map(Received::message)
    }

    pub(crate) fn turn(
        &mut self,
        now: Now,
        datagrams: impl Iterator<Item = Datagram>,
        events: impl Iterator<Item = LinkEvent>,
        outbox: &mut Outbox,
    ) -> Vec<ToLedger> {
        let mut inbox = Inbox::default();
        datagrams
            .for_each(|datagram| self.links.handle_datagram(now, datagram.from, &datagram.data, &mut inbox));
        let mut said: Vec<ToLedger> = events.filter_map(|event| self.hear(now, event)).collect();
        said.append(&mut self.to_ledger);
        if now.mono >= self.next_heartbeat && !self.topology.mirror().leases.is_empty() {
            self.next_heartbeat = now.mono + HEARTBEAT_INTERVAL;
            said.extend(self.heartbeat(now));
        }
        self.links.poll(now, &mut inbox, outbox);
        for (_, delivery, payload) in
            inbox.iter().filter_map(|event| self.links.handle(now, event, &self.topology))
        {
            let received = |bytes: &[u8]| Received {
                at: now.mono,
                delivery,
                batched: false,
                bytes: bytes.to_vec(),
                version: PROTOCOL_VERSION,
            };
            self.log.extend(unbatch(payload).map(received));
        }
        while self.links.poll_change().is_some() {}
        said
    }

    fn hear(&mut self, now: Now, event: LinkEvent) -> Option<ToLedger> {
        let Identity { role, id, incarnation, .. } = self.links.me.clone();
        let shifts = match event {
            LinkEvent::Up if role == Role::GATEWAY => {
                return Some(ToLedger::RegisterGateway(GatewayRegistration {
                    id,
                    incarnation,
                    resuming: false,
                    probe: None,
                    sessions: Vec::new(),
                }));
            }
            LinkEvent::Up => {
                let (pool, udp, pawns) = ("default".into(), self.address, Vec::new());
                return Some(ToLedger::RegisterWorker(WorkerRegistration {
                    id,
                    incarnation,
                    resuming: false,
                    pool,
                    node: None,
                    udp,
                    probe: None,
                    schema: Default::default(),
                    pawns,
                }));
            }
            LinkEvent::Message(FromLedger::Registered { index, .. }) => {
                self.links.me.index = index;
                return None;
            }
            LinkEvent::Message(FromLedger::Snapshot(snapshot)) => self.topology.apply_snapshot(snapshot),
            LinkEvent::Message(FromLedger::Changes(changes)) => self.topology.apply(changes),
            _ => return None,
        };
        self.links.follow(now, &shifts, &self.topology);
        None
    }

    fn heartbeat(&mut self, now: Now) -> Vec<ToLedger> {
        let mirror = self.topology.mirror();
        if self.links.me.role == Role::GATEWAY {
            mirror.workers.values().for_each(|row| _ = self.links.want(now, row.index, &self.topology));
            return vec![ToLedger::GatewayHeartbeat(Default::default())];
        }
        let me = &self.links.me.id;
        let offered = mirror
            .leases
            .values()
            .filter(|row| row.state == LeaseState::Assigning && row.target.as_ref() == Some(me));
        let accepted = offered.map(|row| ToLedger::LeaseProgress {
            container: row.container.clone(),
            epoch: row.epoch,
            target: me.clone(),
            step: LeaseStep::Prepared,
        });
        accepted
            .chain([ToLedger::WorkerHeartbeat(WorkerHeartbeat { ready: true, ..Default::default() })])
            .collect()
    }
}
