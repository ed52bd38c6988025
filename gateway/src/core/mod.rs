//! The gateway's core. It opens no socket and reads no clock.

mod admission;
mod backend;
mod carriers;
mod client;
mod coasting;
mod compact;
mod fanout;
mod far;
mod from_clients;
mod from_workers;
mod identity;
mod interest;
mod ledger;
mod metrics;
mod movement;
mod paces;
mod placement;
mod portals;
mod preparations;
mod recovery;
mod relay;
mod replica;
mod routes;
mod rows;
mod scopes;
mod sessions;
mod subscriptions;
mod transforms;
mod windows;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use nebula_api::ToLedger;
use nebula_auth::Keyring;
use nebula_auth::oidc::KeySet;
use nebula_peers::{Drops, Identity, Links, Topology};
use nebula_transport::{Endpoint, HandshakeDone, HandshakeJob, Inbox, Outbox};
use nebula_wire::{Now, Role, TickClock};
use prometheus::Registry;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::Config;

/// Dense, and iterated in an order that depends only on what was inserted and removed.
type Table<K, V> = indexmap::IndexMap<K, V, FixedState>;

const TIDY_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Outboxes {
    pub clients: Outbox,
    pub workers: Outbox,
    /// If `clients` has workers' state: when the first of that was read.
    pub state_since: Option<Instant>,
}

/// Pass it datagrams and ledger events, call [`Gateway::poll`], send what that and [`Gateway::poll_ledger`]
/// give, run the jobs of [`Gateway::poll_handshake`], and sleep until [`Gateway::next_timeout`].
pub struct Gateway {
    config: Config,
    metrics: metrics::Metrics,
    random: StdRng,
    clock: TickClock,
    next_tidy: Instant,
    checks_epochs: bool,

    topology: Topology,
    ledger: ledger::LedgerStream,
    to_ledger: VecDeque<ToLedger>,
    drain_by: Option<Instant>,

    clients: client::Clients,
    out: client::Outlet,
    client_inbox: Inbox,
    identities: identity::Identities,
    door: admission::Door,
    placement: placement::Placement,
    departures: sessions::Departures,

    links: Links,
    worker_inbox: Inbox,
    /// Not 0 while the rest waits for the next turn.
    worker_events_read: usize,
    subscriptions: subscriptions::Subscriptions,
    paces: paces::Paces,
    replicas: replica::Replicas,
    far: far::FarTier,
    rows: rows::Rows,
    portals: portals::Portals,
    fanout: fanout::Fanout,
}

impl Gateway {
    pub fn new(config: Config, registry: &Registry, now: Now) -> Self {
        let metrics = metrics::Metrics::new(registry);
        let mut random = StdRng::from_seed(config.seed);
        let endpoint =
            Endpoint::new(nebula_transport::Config::gateway(), now.mono, now.wall, random.next_u64());
        Self {
            links: Self::new_links(&config, &metrics, &mut random, now),
            out: client::Outlet::new(endpoint, &metrics),
            identities: identity::Identities::new(&config),
            clock: TickClock::new(now),
            next_tidy: now.mono,
            checks_epochs: true,
            ledger: ledger::LedgerStream::new(now),
            fanout: fanout::Fanout::new(now),
            subscriptions: subscriptions::Subscriptions::new(now),
            config,
            metrics,
            random,
            topology: Default::default(),
            to_ledger: Default::default(),
            drain_by: None,
            clients: Default::default(),
            client_inbox: Default::default(),
            door: Default::default(),
            placement: Default::default(),
            departures: Default::default(),
            worker_inbox: Default::default(),
            worker_events_read: 0,
            paces: Default::default(),
            replicas: Default::default(),
            far: Default::default(),
            rows: Default::default(),
            portals: Default::default(),
        }
    }

    /// The links of a new incarnation.
    fn new_links(config: &Config, metrics: &metrics::Metrics, random: &mut StdRng, now: Now) -> Links {
        let me = Identity {
            role: Role::GATEWAY,
            id: config.id.clone(),
            index: 0,
            incarnation: random.next_u32().max(1),
        };
        Links::new(me, config.mesh_token.clone(), &metrics.drops, now, random.next_u64())
    }

    pub fn handle_client_datagram(&mut self, now: Now, from: SocketAddr, data: &[u8]) {
        self.out.endpoint.handle_datagram(now.mono, from, data, &mut self.client_inbox);
    }

    pub fn handle_worker_datagram(&mut self, now: Now, from: SocketAddr, data: &[u8]) {
        self.links.handle_datagram(now, from, data, &mut self.worker_inbox);
    }

    pub fn poll(&mut self, now: Now, out: &mut Outboxes) {
        self.poll_briefly(now, out);
        while self.fanout.is_serving() || self.is_behind_workers() {
            self.poll_briefly(now, out);
        }
    }

    /// As [`Gateway::poll`], but it does only a slice of the work, so that nothing that arrives meanwhile waits long.
    pub fn poll_briefly(&mut self, now: Now, out: &mut Outboxes) {
        self.clock.advance(now);
        self.read_workers(now);
        self.read_clients(now);
        self.admit_some(now);
        if now.mono >= self.next_tidy {
            self.next_tidy = now.mono + TIDY_INTERVAL;
            self.tidy(now);
        }
        let has_served_all = self.serve_some(now, out);
        if self.paces.is_urgent {
            self.send_paces();
        }
        self.update_subscriptions(now);
        self.heartbeat(now);
        self.links.poll(now, &mut self.worker_inbox, &mut out.workers);
        while let Some(slot) = self.out.prompt.pop() {
            self.flush_client(now, slot, &mut out.clients);
        }
        if has_served_all || !self.fanout.holds_back() {
            self.flush_clients(now, &mut out.clients);
        }
    }

    /// Whether it has yet to read some of what workers sent. More should then wait in their socket.
    pub fn is_behind_workers(&self) -> bool {
        self.worker_events_read > 0
    }

    pub fn next_timeout(&self) -> Instant {
        let clients = self.out.endpoint.next_timeout().filter(|_| !self.fanout.holds_back());
        let timers = [clients, self.links.next_timeout(), self.door.next_turn(), Some(self.fanout.due())];
        timers.into_iter().flatten().fold(self.next_tidy, Instant::min)
    }

    pub fn poll_ledger(&mut self) -> Option<ToLedger> {
        self.to_ledger.pop_front()
    }

    pub fn poll_handshake(&mut self) -> Option<HandshakeJob> {
        self.out.endpoint.poll_handshake()
    }

    pub fn finish_handshake(&mut self, now: Now, done: HandshakeDone) {
        self.out.endpoint.finish_handshake(now.mono, done);
    }

    pub fn set_mesh_token(&mut self, token: Keyring) {
        self.config.mesh_token = token.clone();
        self.links.mesh_token = token;
    }

    pub fn set_signing_keys(&mut self, keys: &Keyring) {
        self.identities.set_signing_keys(keys);
    }

    pub fn set_oidc_keys(&mut self, keys: KeySet) {
        self.identities.set_oidc_keys(keys);
        self.door.keys_arrived();
    }

    /// Takes any worker's word for where an entity is. It is for the simulator, to show that it would notice.
    #[doc(hidden)]
    pub fn stop_checking_epochs(&mut self) {
        self.checks_epochs = false;
    }

    /// Whether a token has named an OpenID key that is not known, since the last call.
    pub fn take_key_refresh(&mut self) -> bool {
        std::mem::take(&mut self.door.wants_keys)
    }

    /// It stays open without the control plane, so that a load balancer leaves those playing alone.
    pub fn is_open(&self) -> bool {
        self.ledger.was_registered && self.drain_by.is_none()
    }

    /// For bridging in clients that arrive over WebRTC.
    pub(crate) fn client_links(&mut self) -> (&mut Endpoint, &mut Inbox) {
        (&mut self.out.endpoint, &mut self.client_inbox)
    }

    pub(crate) fn world(&self) -> Option<&std::sync::Arc<nebula_world::World>> {
        self.topology.world()
    }

    pub(crate) fn drops(&self) -> &Drops {
        &self.metrics.drops
    }

    fn flush_client(&mut self, now: Now, slot: client::ClientSlot, outbox: &mut Outbox) {
        if let Some(client) = self.clients.get_mut(slot) {
            self.out.flush_batch(client);
            self.out.endpoint.flush(now.mono, client.peer, &mut self.client_inbox, outbox);
        }
    }

    fn flush_clients(&mut self, now: Now, outbox: &mut Outbox) {
        self.out.flush_batches(&mut self.clients);
        self.out.endpoint.poll(now.mono, &mut self.client_inbox, outbox);
    }

    fn tidy(&mut self, now: Now) {
        self.expire_clients(now);
        self.retry_placements(now);
        self.tend_unsettled_replicas(now);
        self.far.expire(now);
        self.expire_preparations(now);
        self.drop_links_left_behind(now);
        self.send_paces();
        self.links.tidy(now);
        self.handle_link_changes(now);
    }
}
