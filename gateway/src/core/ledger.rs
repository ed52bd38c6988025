//! The gateway's side of its stream to the control plane.

use std::time::Instant;

use nebula_api::{
    FromLedger, GatewayHeartbeat, GatewayRegistration, HEARTBEAT_INTERVAL, HeldSession, LinkEvent, ToLedger,
};
use nebula_peers::Shift;
use nebula_wire::{GatewayDraining, JoinState, Message, Now, RejectCode};

use super::Gateway;
use super::admission::Refusal;
use super::client::Stage;
use super::sessions::Ending;

pub struct LedgerStream {
    is_up: bool,
    pub was_registered: bool,
    pub next_heartbeat: Instant,
}

impl LedgerStream {
    pub fn new(now: Now) -> Self {
        Self { is_up: false, was_registered: false, next_heartbeat: now.mono }
    }
}

impl Gateway {
    pub fn handle_ledger(&mut self, now: Now, event: LinkEvent) {
        let message = match event {
            LinkEvent::Up => return self.register(),
            LinkEvent::Down => return self.ledger.is_up = false,
            LinkEvent::Message(message) => message,
        };
        match message {
            FromLedger::Snapshot(snapshot) => {
                self.ledger.was_registered = true;
                let shifts = self.topology.apply_snapshot(snapshot);
                self.follow(now, &shifts);
            }
            FromLedger::Changes(changes) => {
                let shifts = self.topology.apply(changes);
                self.follow(now, &shifts);
            }
            FromLedger::Granted { claim, identity, client_id, generation, reclaimed } => {
                self.on_granted(now, claim, identity, client_id, generation, reclaimed);
            }
            FromLedger::Refused { claim, reason } => {
                self.refuse_claim(now, claim, Refusal::firm("session", RejectCode::NONE, reason))
            }
            FromLedger::Backend(order) => self.on_order(now, order),
            FromLedger::Evict { identity, generation } => self.on_evict(now, identity, generation),
            FromLedger::Located { client_id, generation, worker } => {
                self.on_located(now, client_id, generation, &worker)
            }
            FromLedger::Fenced { reason } => self.start_afresh(now, &reason),
            _ => {}
        }
    }

    /// What is said while the stream is down is made good when it is up again.
    pub(super) fn tell_ledger(&mut self, message: ToLedger) {
        if self.ledger.is_up {
            self.to_ledger.push_back(message);
        }
    }

    fn register(&mut self) {
        self.ledger.is_up = true;
        let sessions = self.clients.served().map(|client| &client.session);
        let sessions = sessions.map(|held| HeldSession {
            identity: held.identity.clone(),
            client_id: held.client_id,
            generation: held.generation,
        });
        let registration = ToLedger::RegisterGateway(GatewayRegistration {
            id: self.config.id.clone(),
            incarnation: self.links.me.incarnation,
            resuming: self.ledger.was_registered,
            probe: self.config.probe,
            sessions: sessions.collect(),
        });
        let copy =
            self.ledger.was_registered.then(|| ToLedger::Remembered(self.topology.mirror().snapshot()));
        self.to_ledger = copy.into_iter().chain([registration]).chain(self.open_claims()).collect();
    }

    /// The ledger has released every session, so the clients must claim theirs again.
    fn start_afresh(&mut self, now: Now, reason: &str) {
        tracing::warn!(clients = self.clients.by_id.len(), "declared dead, so starting afresh: {reason}");
        self.ledger = LedgerStream::new(now);
        let notice = Message::GatewayDraining(GatewayDraining::default());
        for slot in self.clients.slots() {
            if self
                .clients
                .get(slot)
                .is_some_and(|client| client.is_served() || matches!(client.stage, Stage::Claiming(_)))
            {
                self.dismiss(now, slot, &notice, Ending::ByWorker { for_good: false });
            }
        }
        self.links = Self::new_links(&self.config, &self.metrics, &mut self.random, now);
        (self.worker_inbox, self.worker_events_read) = Default::default();
        self.subscriptions = super::subscriptions::Subscriptions::new(now);
        (self.replicas, self.far, self.portals, self.topology) = Default::default();
    }

    fn follow(&mut self, now: Now, shifts: &[Shift]) {
        self.links.follow(now, shifts, &self.topology);
        self.handle_link_changes(now);
        for shift in shifts {
            match shift {
                Shift::World => self.on_world_changed(),
                Shift::Lease(container) => {
                    self.chart_portals(now, *container);
                    self.publish_row(*container);
                    self.subscriptions.reroute_around(*container, &self.topology);
                }
                Shift::Scope(key) => self.place_those_waiting_for(now, key),
                Shift::WorkerGone(worker) => {
                    self.on_worker_gone(now, *worker);
                    self.subscriptions.reroute();
                }
                Shift::Worker(_) | Shift::Interior(_) => self.subscriptions.hurry(),
                Shift::GatewayGone(_) => {}
            }
        }
        if shifts.iter().any(|shift| matches!(shift, Shift::Lease(_))) {
            self.land_replicas();
        }
        self.update_subscriptions(now);
    }

    fn on_world_changed(&mut self) {
        self.replicas.place_all(self.topology.atlas());
        self.subscriptions.reroute();
        self.clients.served_mut().for_each(|client| client.rows_for = 0);
    }

    pub(super) fn heartbeat(&mut self, now: Now) {
        if now.mono < self.ledger.next_heartbeat {
            return;
        }
        self.ledger.next_heartbeat = now.mono + HEARTBEAT_INTERVAL;
        let clients = self.clients.by_id.len();
        let waiting =
            self.clients.served().filter(|client| client.session.status.state != JoinState::JOINED).count();
        let heartbeat = GatewayHeartbeat {
            clients: clients as u32,
            waiting: waiting as u32,
            draining: self.drain_by.is_some(),
        };
        self.tell_ledger(ToLedger::GatewayHeartbeat(heartbeat));

        let metrics = &self.metrics;
        metrics.drops.follow("", self.out.endpoint.drops());
        for (gauge, value) in [
            (&metrics.clients, clients),
            (&metrics.waiting, waiting),
            (&metrics.replicas, self.replicas.len()),
            (&metrics.links, self.links.count()),
        ] {
            gauge.set(value as i64);
        }
    }
}
