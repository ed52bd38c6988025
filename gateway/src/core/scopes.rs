//! A client is in its pawn's scope, and holds nothing of another except through a window.

use nebula_peers::Peer;
use nebula_wire::{DespawnPlayer, HoldReason, JoinState, Message};
use nebula_world::scope_id;

use super::Gateway;
use super::client::{Client, ClientSlot, ReplicaSlot};
use super::replica::Replica;

/// What becomes of a pawn that a player left behind in another scope than the one that they ask for now.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Leftover {
    /// There is none, or the connection resumes its session and so keeps it.
    #[default]
    None,
    Possible,
    Ending,
}

impl Client {
    #[inline]
    pub fn has_sight_of(&self, replica: &Replica) -> bool {
        replica.is_placed
            && (self.session.scope == Some(replica.scope)
                || self.windows.iter().any(|it| it.scope == replica.scope))
    }
}

impl Gateway {
    /// The client whose pawn this is.
    pub(super) fn player_of(&self, replica: ReplicaSlot) -> Option<ClientSlot> {
        let owner = self.clients.by_id.get(&self.replicas[replica].owner_client_id).copied();
        owner.filter(|slot| self.clients[*slot].session.pawn == Some(replica))
    }

    /// Puts a client where its pawn is, once that is known.
    pub(super) fn follow_pawn(&mut self, slot: ClientSlot) {
        let session = &mut self.clients[slot].session;
        let Some(pawn) = session.pawn.filter(|pawn| self.replicas[*pawn].is_placed) else { return };
        let Replica { scope, route, .. } = self.replicas[pawn];
        match session.leftover {
            Leftover::Ending => return,
            Leftover::Possible if scope != scope_id(&session.scope_key) => {
                session.leftover = Leftover::Ending;
                let end = DespawnPlayer {
                    client_id: session.client_id,
                    generation: session.generation,
                    end_now: true,
                };
                return self.links.send(Peer::Worker(route), &Message::DespawnPlayer(end));
            }
            _ => session.leftover = Leftover::None,
        }
        if session.scope.replace(scope) != Some(scope) {
            // The content is in use, or was not wanted after all.
            let atlas = self.topology.atlas();
            session
                .preparations
                .retain(|it| atlas.is_none_or(|atlas| atlas.scope_of(it.request.destination) != scope));
            self.subscriptions.hurry();
        }
        if self.clients[slot].session.status.state != JoinState::JOINED {
            self.metrics.joins.inc();
            self.set_status(slot, JoinState::JOINED, HoldReason::NONE, 0);
            self.show(slot, pawn, 0.0);
        }
    }

    /// An entity has gone to another scope, with all that is aboard it.
    pub(super) fn follow_scope(&mut self, replica: ReplicaSlot) {
        if let Some(slot) = self.player_of(replica) {
            self.evaluate(slot);
        }
        for rider in self.replicas.riders(self.replicas[replica].net_id).to_vec() {
            self.follow_scope(rider);
        }
        for observer in self.replicas[replica].observers.clone() {
            if !self.clients[observer].has_sight_of(&self.replicas[replica]) {
                self.drop_from_view(observer, replica);
            }
        }
    }

    /// The ledger has named new containers, which entities may have reached already.
    pub(super) fn land_replicas(&mut self) {
        for slot in self.replicas.adrift.clone() {
            let scope = self.replicas[slot].scope;
            self.replicas.place(slot, self.topology.atlas());
            if self.replicas[slot].is_placed && !self.replicas[slot].is_adrift {
                self.follow_container(slot, scope);
                self.describe_afresh(slot);
                self.alert_players(slot);
            }
        }
    }

    /// Its observers have been told nothing of it for a while.
    pub(super) fn describe_afresh(&mut self, slot: ReplicaSlot) {
        for &observer in &self.replicas[slot].observers {
            let client = &mut self.clients[observer];
            (client.view[&slot].stale, client.has_stale) = (true, true);
        }
        for rider in self.replicas.riders(self.replicas[slot].net_id).to_vec() {
            self.describe_afresh(rider);
        }
    }
}
