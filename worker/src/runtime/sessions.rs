//! Players' sessions, which live on their pawns and travel with them.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use nebula_api::Pawn;
use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::mesh::{ForwardedClaim, GatewayKey, MeshMessage, View};
use nebula_wire::{
    ContainerRef, DespawnPlayer, EndSession, EntityRedirect, KickPlayer, Message, Now, Orphan, OrphanKind,
    SpawnPlayer, Tick,
};

use super::calls::CallOrder;
use super::handover::FORWARD_FOR;
use super::{Entity, Worker};
use crate::sdk::Player;
use crate::stage::Table;

/// How long a pawn waits for its player to come back.
const RECLAIM: Duration = Duration::from_secs(30);
/// For how long a gateway acts on what the ledger last told it.
const STALE_CLAIMS: Duration = Duration::from_secs(1);

pub(crate) struct Session {
    pub player: Player,
    pub gateway: GatewayKey,
    /// Set while that gateway is linked.
    pub gateway_slot: Option<u8>,
    pub generation: u64,
    pub away: Option<Away>,
    pub calls: CallOrder,
    pub view: View,
    pub sent_view: Option<View>,
    pub kick: Option<(u16, String)>,
}

impl Session {
    pub fn new(player: Player, gateway: GatewayKey, generation: u64) -> Self {
        let (calls, view) = Default::default();
        Self {
            player,
            gateway,
            gateway_slot: None,
            generation,
            away: None,
            calls,
            view,
            sent_view: None,
            kick: None,
        }
    }

    /// Follows the state of the link to the session's gateway.
    fn relink(&mut self, now: Now, slot: Option<u8>) {
        self.gateway_slot = slot;
        match slot {
            Some(_) => _ = self.away.take_if(|away| away.kind == OrphanKind::GATEWAY_LINK_LOST),
            None => {
                _ = self
                    .away
                    .get_or_insert(Away { kind: OrphanKind::GATEWAY_LINK_LOST, until: now.mono + RECLAIM })
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Away {
    pub kind: OrphanKind,
    until: Instant,
}

impl Away {
    pub fn to_wire(self, now: Now) -> Orphan {
        Orphan {
            kind: self.kind,
            seconds_remaining: self.until.saturating_duration_since(now.mono).as_secs_f32(),
        }
    }

    pub fn from_wire(orphan: Orphan, now: Now) -> Option<Self> {
        let remaining =
            Duration::try_from_secs_f32(orphan.seconds_remaining).unwrap_or_default().min(RECLAIM);
        (orphan.kind != OrphanKind::CONNECTED)
            .then(|| Self { kind: orphan.kind, until: now.mono + remaining })
    }
}

pub(crate) struct DepartedPawn {
    pub worker: u16,
    net_id: u64,
    gateway: GatewayKey,
    /// As the ledger's directory would list it here. Any word of it from its next worker is newer.
    entry: Pawn,
    until: Instant,
}

/// Tables by client id.
#[derive(Default)]
pub(crate) struct Players {
    /// The net ids of the pawns that are here.
    pub pawns: Table<u64, u64>,
    pub departed: HashMap<u64, DepartedPawn>,
    /// Pawns that had gone to a worker which then died. Claims that were sent here for them are dropped until then.
    strayed: HashMap<u64, Instant>,
    /// Ends that came before their pawn did.
    early_ends: HashMap<u64, (DespawnPlayer, Instant)>,
    /// Kicks that no gateway could be told of.
    held_kicks: Table<u64, (KickPlayer, GatewayKey, Instant)>,
    /// What the ledger's pawn directory has yet to hear. None is a pawn that ended.
    pub unreported: Table<u64, Option<Pawn>>,
}

impl Players {
    /// The ledger may still name this worker for the pawns that it gave to the dead one, and a claim would then make
    /// a second pawn.
    pub fn lose_track_of(&mut self, now: Now, dead: u16) {
        let strayed = self.departed.extract_if(|_, pawn| pawn.worker == dead).map(|(client_id, _)| client_id);
        let mut strayed: Vec<u64> = strayed.collect();
        strayed.sort_unstable();
        for client_id in strayed {
            self.unreported.insert(client_id, None);
            self.strayed.insert(client_id, now.mono + STALE_CLAIMS);
        }
    }

    /// A pawn on its way to another worker is in neither's own list, and a new leader would have a second one made.
    pub fn passed_on(&self) -> Vec<Pawn> {
        let mut pawns: Vec<Pawn> = self.departed.values().map(|pawn| pawn.entry).collect();
        pawns.sort_unstable_by_key(|pawn| pawn.client_id);
        pawns
    }

    /// Where a pawn went, if `gateway` held its session when it left.
    pub fn departed_from(&self, client_id: u64, gateway: Option<&GatewayKey>) -> Option<u16> {
        self.departed.get(&client_id).filter(|pawn| Some(&pawn.gateway) == gateway).map(|pawn| pawn.worker)
    }
}

impl Entity {
    pub(super) fn directory_entry(&self) -> Option<Pawn> {
        let generation = self.session.as_ref()?.generation;
        Some(Pawn { client_id: self.body.owner, generation, tick: self.last_tick.0 })
    }
}

impl Worker {
    /// Makes an entity the pawn of a session that is new here.
    pub(super) fn attach_session(&mut self, now: Now, index: usize, mut session: Session) {
        let (entity, client_id) = (&mut self.entities.owned[index], session.player.id.0);
        session.relink(now, self.links.gateway_slot(&session.gateway));
        entity.body.owner = client_id;
        entity.inputs.get_or_insert_default();
        entity.interval = 1;
        entity.session = Some(Box::new(session));
        self.players.pawns.insert(client_id, entity.body.id);
        self.players.departed.remove(&client_id);
        self.players.unreported.insert(client_id, entity.directory_entry());
        if let Some((end, _)) = self.players.early_ends.remove(&client_id) {
            self.on_despawn_player(now, end);
        }
    }

    pub(super) fn pawn_departed(
        &mut self,
        now: Now,
        net_id: u64,
        last_tick: Tick,
        session: Session,
        worker: u16,
    ) {
        let client_id = session.player.id.0;
        self.players.pawns.swap_remove(&client_id);
        session.calls.forward(&mut self.courier, &mut self.links, worker);
        let entry = Pawn { client_id, generation: session.generation, tick: last_tick.0.saturating_sub(1) };
        self.players.departed.insert(
            client_id,
            DepartedPawn { worker, net_id, gateway: session.gateway, entry, until: now.mono + FORWARD_FOR },
        );
    }

    /// The pawn is being despawned.
    pub(super) fn end_session(&mut self, now: Now, session: Session) {
        let (client_id, generation) = (session.player.id.0, session.generation);
        tracing::debug!(player = client_id, kicked = session.kick.is_some(), "a pawn is gone");
        self.players.pawns.swap_remove(&client_id);
        if let Some((code, reason)) = session.kick {
            let kick = KickPlayer { client_id, generation, code, reason };
            match session.gateway_slot.filter(|_| session.away.is_none()) {
                Some(slot) => self.links.send(Peer::Gateway(slot), &Message::KickPlayer(kick)),
                // The directory goes on naming this worker, so that a reclaim comes here to be told.
                None => {
                    self.players.held_kicks.insert(client_id, (kick, session.gateway, now.mono + RECLAIM));
                    return;
                }
            }
        }
        self.players.unreported.insert(client_id, None);
    }

    pub(super) fn on_claim(&mut self, now: Now, gateway: GatewayKey, claim: SpawnPlayer) {
        let (client_id, generation) = (claim.client_id, claim.generation);
        let claimant = self.links.gateway_slot(&gateway);
        if let Some((kick, kicked_at, _)) = self.players.held_kicks.get_mut(&client_id) {
            (kick.generation, *kicked_at) = (generation, gateway);
            return self.deliver_held_kicks();
        }
        if let Some(pawn) = self.players.departed.get(&client_id) {
            let redirect = Message::EntityRedirect(EntityRedirect {
                net_id: pawn.net_id,
                new_worker_index: pawn.worker,
            });
            self.links.send_to_all(claimant.map(Peer::Gateway), Delivery::Reliable, &redirect);
            let worker = pawn.worker;
            return self.pass_on(worker, &MeshMessage::Claim(ForwardedClaim { gateway, claim }));
        }
        let Some(entity) = self.players.pawns.get(&client_id).and_then(|id| self.entities.owned.get_mut(id))
        else {
            // With no container, a claim is only for a pawn that there is.
            if claim.container == ContainerRef::None
                || self.players.strayed.get(&client_id).is_some_and(|until| now.mono < *until)
            {
                return self.metrics.stale.inc();
            }
            return self.arrive(now, gateway, claim);
        };
        let session = entity.session.as_mut().expect("a pawn has a session");
        // At the same generation a claim is a repeat, which must not undo a disconnect that came after it.
        let is_old =
            generation < session.generation || generation == session.generation && session.gateway != gateway;
        // A pawn that is about to go is not handed out. The gateway asks again.
        if is_old || entity.despawned {
            return self.metrics.stale.inc();
        }
        if generation > session.generation {
            if session.gateway != gateway {
                let end =
                    EndSession { client_id, generation, reason: "You connected from somewhere else.".into() };
                self.links.send_to_all(
                    session.gateway_slot.map(Peer::Gateway),
                    Delivery::Reliable,
                    &Message::EndSession(end),
                );
            }
            tracing::debug!(player = client_id, generation, %gateway, epoch = entity.body.epoch, "a pawn was reclaimed");
            let view = std::mem::take(&mut session.view);
            **session = Session { view, ..Session::new(Player::claiming(&claim), gateway, generation) };
            session.relink(now, claimant);
            self.players.unreported.insert(client_id, entity.directory_entry());
        }
        entity.reannounce = true;
    }

    pub(super) fn on_despawn_player(&mut self, now: Now, end: DespawnPlayer) {
        let client_id = end.client_id;
        self.arrivals.withdraw(client_id, end.generation);
        self.saves.logins.withdraw(client_id, end.generation);
        if let Some(worker) = self.players.departed.get(&client_id).map(|pawn| pawn.worker) {
            return self.pass_on(worker, &Message::DespawnPlayer(end));
        }
        let Some(entity) = self.players.pawns.get(&client_id).and_then(|id| self.entities.owned.get_mut(id))
        else {
            self.players.early_ends.insert(client_id, (end, now.mono + RECLAIM));
            return;
        };
        let session = entity.session.as_mut().expect("a pawn has a session");
        if end.generation < session.generation {
            return self.metrics.stale.inc();
        }
        let until = session.away.map_or(now.mono + RECLAIM, |away| away.until);
        session.away = Some(Away { kind: OrphanKind::DISCONNECTED, until });
        entity.despawned |= end.end_now;
        entity.reannounce |= !end.end_now;
    }

    /// A gateway's link came up or went down, or the gateway was declared dead.
    pub(super) fn relink_sessions(&mut self, now: Now) {
        for id in self.players.pawns.values() {
            let entity = &mut self.entities.owned[id];
            let session = entity.session.as_mut().expect("a pawn has a session");
            let slot = self.links.gateway_slot(&session.gateway);
            entity.reannounce |= slot.is_some() && slot != session.gateway_slot;
            session.relink(now, slot);
        }
        self.deliver_held_kicks();
    }

    /// The players of a dead gateway are certainly disconnected.
    pub(super) fn orphan_sessions(&mut self, gateway: &GatewayKey) {
        for id in self.players.pawns.values() {
            let entity = &mut self.entities.owned[id];
            let session = entity.session.as_mut().filter(|session| session.gateway == *gateway);
            if let Some(away) = session.and_then(|session| session.away.as_mut()) {
                away.kind = OrphanKind::DISCONNECTED;
                entity.reannounce = true;
            }
        }
    }

    pub(super) fn expire_sessions(&mut self, now: Now) {
        for id in self.players.pawns.values() {
            let entity = &mut self.entities.owned[id];
            let away = entity.session.as_ref().and_then(|session| session.away);
            entity.despawned |= away.is_some_and(|away| now.mono >= away.until);
        }
        let players = &mut self.players;
        players.departed.retain(|_, pawn| now.mono < pawn.until);
        players.strayed.retain(|_, until| now.mono < *until);
        players.early_ends.retain(|_, (_, until)| now.mono < *until);
        players.held_kicks.retain(|client_id, (.., until)| {
            if now.mono >= *until {
                players.unreported.insert(*client_id, None);
            }
            now.mono < *until
        });
    }

    /// A kick stays held after it is sent, as the gateway may have lost that client already.
    fn deliver_held_kicks(&mut self) {
        for (kick, gateway, _) in self.players.held_kicks.values() {
            let gateway = self.links.gateway_slot(gateway).map(Peer::Gateway);
            self.links.send_to_all(gateway, Delivery::Reliable, &Message::KickPlayer(kick.clone()));
        }
    }
}
