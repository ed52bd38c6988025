//! The ways in which a connection ends.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use nebula_api::ToLedger;
use nebula_peers::Peer;
use nebula_wire::{
    DespawnPlayer, EndSession, GatewayDraining, KickPlayer, Kicked, Message, Now, SessionReplaced,
};

use super::admission::Refusal;
use super::client::{ClientSlot, Stage};
use super::{Gateway, Outboxes};

/// The time that a last message gets to arrive.
const LAST_WORD: Duration = Duration::from_millis(500);
const REMEMBER_ENDED: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The pawn waits for the player to come back.
    ForNow,
    ForGood,
    /// A worker has already ended the session, or given it to another gateway.
    ByWorker {
        for_good: bool,
    },
}

#[derive(Default)]
pub struct Departures {
    /// Sessions that lately ended for good, in case their pawn turns up on a worker that was not told.
    ended: VecDeque<(u64, Instant)>,
    /// The clients in [`Stage::Replaced`].
    replaced: Vec<ClientSlot>,
}

impl Gateway {
    /// Sends a client its last message, and closes the link shortly after.
    pub(super) fn dismiss(&mut self, now: Now, slot: ClientSlot, message: &Message<'_>, ending: Ending) {
        self.out.send_alone(&mut self.clients[slot], message);
        self.end_session(now, slot, ending);
        self.clients[slot].deadline = now.mono + LAST_WORD;
    }

    pub(super) fn close(&mut self, now: Now, slot: ClientSlot, ending: Ending) {
        self.end_session(now, slot, ending);
        self.out.endpoint.disconnect(now.mono, self.clients[slot].peer);
        self.clients.remove(slot);
    }

    fn end_session(&mut self, now: Now, slot: ClientSlot, ending: Ending) {
        self.withdraw_from_door(slot);
        let client = &mut self.clients[slot];
        let was_served = client.is_served();
        client.stage = Stage::Closing;
        if !was_served {
            return;
        }
        for (replica, _) in std::mem::take(&mut client.view) {
            self.replicas[replica].observers.retain(|observer| *observer != slot);
        }
        std::mem::take(&mut client.rows).into_iter().for_each(|row| _ = self.rows.release(row, slot));
        let session = std::mem::take(&mut client.session);
        self.placement.forget(&session.scope_key, slot);
        let (client_id, generation) = (session.client_id, session.generation);
        let end_now = matches!(ending, Ending::ForGood | Ending::ByWorker { for_good: true });
        tracing::debug!(player = client_id, generation, for_good = end_now, "left");
        self.clients.by_id.remove(&client_id);
        self.departures.replaced.retain(|replaced| *replaced != slot);
        if end_now {
            self.departures.ended.push_back((client_id, now.mono + REMEMBER_ENDED));
        }
        let worker = session
            .pawn
            .map(|pawn| self.replicas[pawn].route)
            .or(session.placing.and_then(|placing| placing.worker));
        if let Some(worker) = worker.filter(|_| !matches!(ending, Ending::ByWorker { .. })) {
            self.links.send(
                Peer::Worker(worker),
                &Message::DespawnPlayer(DespawnPlayer { client_id, generation, end_now }),
            );
        }
        self.tell_ledger(ToLedger::Release { identity: session.identity, generation, end: end_now });
    }

    /// A worker takes this gateway to hold a session that it does not.
    pub(super) fn disown(&mut self, worker: u16, client_id: u64, generation: u64) {
        // Here at a later generation, its claim is on the way to that worker.
        if !self.clients.by_id.contains_key(&client_id) {
            let end_now = self.departures.ended.iter().any(|(ended, _)| *ended == client_id);
            self.links.send(
                Peer::Worker(worker),
                &Message::DespawnPlayer(DespawnPlayer { client_id, generation, end_now }),
            );
        }
    }

    /// The ledger grants the session to its next holder only once this connection is closed.
    pub(super) fn on_evict(&mut self, now: Now, identity: String, generation: u64) {
        let holder = self
            .clients
            .served_mut()
            .find(|client| client.session.generation == generation && client.session.identity == identity);
        match holder {
            None => self.tell_ledger(ToLedger::Release { identity, generation, end: false }),
            Some(client) if matches!(client.stage, Stage::Welcomed) => {
                self.out.send_alone(client, &replaced());
                (client.stage, client.deadline) = (Stage::Replaced, now.mono + LAST_WORD);
                self.departures.replaced.push(client.slot());
            }
            Some(_) => {}
        }
    }

    /// Closes the replaced connections that have heard why.
    pub(super) fn close_replaced(&mut self, now: Now) {
        let has_heard = |gateway: &Self, slot: &ClientSlot| {
            gateway.out.endpoint.unacked_bytes(gateway.clients[*slot].peer) == 0
        };
        while let Some(slot) = self.departures.replaced.iter().copied().find(|slot| has_heard(self, slot)) {
            self.close(now, slot, Ending::ForNow);
        }
    }

    pub(super) fn dismiss_replaced(&mut self, now: Now, slot: ClientSlot) {
        self.dismiss(now, slot, &replaced(), Ending::ByWorker { for_good: false });
    }

    pub(super) fn on_end_session(&mut self, now: Now, end: &EndSession) {
        if let Some(slot) = self.holder_up_to(end.client_id, end.generation) {
            self.dismiss_replaced(now, slot);
        }
    }

    pub(super) fn on_kick(&mut self, now: Now, kick: KickPlayer) {
        if let Some(slot) = self.holder_up_to(kick.client_id, kick.generation) {
            let kicked = Message::Kicked(Kicked { code: kick.code, reason: kick.reason });
            self.dismiss(now, slot, &kicked, Ending::ByWorker { for_good: true });
        }
    }

    /// The client that holds a session, unless at a later generation than a worker knows of.
    fn holder_up_to(&self, client_id: u64, generation: u64) -> Option<ClientSlot> {
        self.clients
            .by_id
            .get(&client_id)
            .copied()
            .filter(|slot| self.clients[*slot].session.generation <= generation)
    }

    pub(super) fn expire_clients(&mut self, now: Now) {
        for slot in self.clients.slots() {
            match self
                .clients
                .get(slot)
                .filter(|client| now.mono >= client.deadline)
                .map(|client| &client.stage)
            {
                None | Some(Stage::Welcomed) => {}
                Some(Stage::Greeted(_) | Stage::Claiming(_)) => {
                    self.refuse(now, slot, self.timeout_refusal(slot))
                }
                Some(Stage::Connected | Stage::Replaced | Stage::Closing) => {
                    self.close(now, slot, Ending::ForNow)
                }
            }
        }
        while self.departures.ended.pop_front_if(|(_, until)| now.mono >= *until).is_some() {}
    }

    /// Whether someone has asked, through the control plane, for this gateway to drain.
    pub fn is_told_to_drain(&self) -> bool {
        self.topology.mirror().gateways.get(&self.config.id).is_some_and(|row| row.draining)
    }

    /// Tells the clients to move, and serves them until they have or `timeout` is up.
    pub fn drain(&mut self, now: Now, timeout: Duration) {
        if self.drain_by.is_some() {
            return;
        }
        tracing::info!(clients = self.clients.by_id.len(), "draining");
        self.drain_by = Some(now.mono + timeout);
        self.ledger.next_heartbeat = now.mono;
        let mut others =
            self.topology.mirror().gateways.values().filter(|row| !self.config.shares_process_with(&row.id));
        let notice = Message::GatewayDraining(GatewayDraining {
            reconnect_within_seconds: timeout.as_secs().try_into().unwrap_or(u16::MAX),
            server_shutdown: others.all(|row| row.draining),
        });
        for slot in self.clients.slots() {
            match self.clients.get(slot).map(|client| &client.stage) {
                Some(Stage::Welcomed) => self.out.send_alone(&mut self.clients[slot], &notice),
                Some(Stage::Greeted(_) | Stage::Claiming(_)) => self.refuse(now, slot, Refusal::draining()),
                _ => {}
            }
        }
    }

    pub fn is_finished(&self, now: Now) -> bool {
        // A dismissed client is kept until it has had its last message.
        let is_empty = || self.clients.iter().all(|client| matches!(client.stage, Stage::Connected));
        self.drain_by.is_some_and(|deadline| now.mono >= deadline || is_empty())
    }

    /// Says goodbye to the clients that are left, the workers and the ledger.
    pub fn finish(&mut self, now: Now, out: &mut Outboxes) {
        for slot in self.clients.slots() {
            if self.clients.get(slot).is_some() {
                self.close(now, slot, Ending::ForNow);
            }
        }
        self.links.poll(now, &mut self.worker_inbox, &mut out.workers);
        self.links.close_all(now);
        self.links.poll(now, &mut self.worker_inbox, &mut out.workers);
        self.flush_clients(now, &mut out.clients);
        self.to_ledger.push_back(ToLedger::Leave);
    }
}

fn replaced() -> Message<'static> {
    Message::SessionReplaced(SessionReplaced { reason: "You connected from somewhere else.".into() })
}
