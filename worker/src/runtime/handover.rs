//! Handing an entity to the worker whose container it has entered.

use std::time::{Duration, Instant};

use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::glam::{DVec3, Vec3};
use nebula_wire::mesh::{GatewayKey, View};
use nebula_wire::{
    AuthorityTransfer, DecodeError, EncodeError, EntityRedirect, Message, Now, Reader, Tick, Wire, Writer,
    wire_structs,
};
use nebula_world::World;

use super::entity::Ghost;
use super::inputs::Inputs;
use super::sessions::{Away, Session};
use super::{Entity, Worker, snapshot};
use crate::sdk::{Player, PlayerId};

/// How far into another container an entity goes before it belongs there.
const HYSTERESIS_METRES: f64 = 0.35;
/// How long a worker passes on what arrives for an entity that has left. It outlasts a session's reclaim.
pub(super) const FORWARD_FOR: Duration = Duration::from_secs(40);

wire_structs! {
    /// What a transfer carries beyond protocol 30's fields, as the one chunk of its `handover_state`.
    struct Continuity {
        last_tick: Tick,
        /// The epoch at which the sender knows the receiver to hold the container.
        lease_epoch: u64,
        angular_velocity: Vec3,
        player_name: String,
        next_call: u64,
        view: View,
    }
}

pub(crate) struct Departure {
    pub worker: u16,
    pub until: Instant,
}

impl Worker {
    /// Moves an entity into the container that it is now in, and returns its position in the world.
    pub(super) fn locate(&mut self, index: usize, world: &World) -> DVec3 {
        let entity = &mut self.entities.owned[index];
        let (body, band) = (&mut entity.body, &mut entity.band);
        if !(body.transform.position.is_finite() && body.transform.velocity.is_finite()) {
            body.transform = entity.sent.transform;
            self.metrics.bad_pose.inc();
        }
        let position = body.position(world);
        if entity.teleported {
            band.unsettle();
        }
        if band.room(position) > 0.0 {
            return position;
        }
        let entered = world.container_at(position);
        let distance = |container: u16| world.containers()[usize::from(container)].distance(position);
        let (old, new) = (distance(body.container), distance(entered));
        let depth = if old > 0.0 { old - new.max(0.0) } else { -new };
        if entered != body.container && depth >= HYSTERESIS_METRES {
            self.load.count_crossing(body.container, entered);
            body.enter(entered, world);
            band.unsettle();
        }
        band.measure(position, world.clearance(body.container, position));
        position
    }

    /// Hands an entity over if it belongs on another worker that can be reached. Returns whether it is gone.
    pub(super) fn hand_over(&mut self, now: Now, index: usize) -> Result<bool, EncodeError> {
        let entity = &mut self.entities.owned[index];
        let holder = self.topology.holder(entity.body.container);
        let Some(worker) = holder.worker.filter(|worker| *worker != self.links.me.index) else {
            return Ok(false);
        };
        if !self.links.want(now, worker, &self.topology) {
            return Ok(false);
        }

        let (mut inputs, mut continuity) = (Vec::new(), Vec::new());
        Writer::append(&mut inputs, |w| entity.inputs.iter().for_each(|inputs| inputs.save(w)))?;
        let session = entity.session.as_deref();
        let chunk = Continuity {
            last_tick: entity.last_tick,
            lease_epoch: holder.epoch,
            angular_velocity: entity.body.transform.angular_velocity,
            player_name: session.map(|session| session.player.name.clone()).unwrap_or_default(),
            next_call: session.map_or(0, |session| session.calls.next),
            view: session.map(|session| session.view.clone()).unwrap_or_default(),
        };
        Writer::append(&mut continuity, |w| _ = w.put(&1u8).prefixed::<u16>(|w| chunk.write(w)))?;
        let owner_claims = session.map(|session| session.player.claims.clone()).unwrap_or_default();
        let mut transfer = AuthorityTransfer {
            new_epoch: entity.body.epoch + 1,
            pending_inputs: &inputs,
            handover_state: &continuity,
            session_generation: session.map_or(0, |session| session.generation),
            session_gateway: session.map(|session| session.gateway.to_string()).unwrap_or_default(),
            orphan: session
                .and_then(|session| session.away)
                .map(|away| away.to_wire(now))
                .unwrap_or_default(),
            entity: self.snapshots.for_workers(entity, worker)?,
            ..AuthorityTransfer::default()
        };
        (transfer.entity.epoch, transfer.entity.owner_claims) = (transfer.new_epoch, owner_claims);
        self.courier
            .send(&mut self.links, worker, &Message::AuthorityTransfer(transfer))
            .ok_or(EncodeError)?;

        let (net_id, mut entity) =
            self.entities.owned.swap_remove_index(index).expect("it was just described");
        // For a gateway this also marks the end of this worker's messages about the entity.
        let redirect = Message::EntityRedirect(EntityRedirect { net_id, new_worker_index: worker });
        let others = entity.band.peers().filter(|peer| *peer != Peer::Worker(worker));
        self.links.send_to_all(entity.watchers.holding.peers().chain(others), Delivery::Reliable, &redirect);
        self.departed.insert(net_id, Departure { worker, until: now.mono + FORWARD_FOR });
        entity.body.epoch += 1;
        if let Some(session) = entity.session {
            tracing::debug!(
                player = entity.body.owner,
                entity = net_id,
                epoch = entity.body.epoch,
                to = worker,
                "handed a pawn over"
            );
            self.pawn_departed(now, net_id, *session, worker);
        }
        self.entities
            .ghosts
            .insert(net_id, Ghost { body: entity.body, worker, last_tick: entity.last_tick, expires: None });
        self.doubt_ghost(worker, net_id);
        self.metrics.handovers.inc();
        Ok(true)
    }

    pub(super) fn adopt(
        &mut self,
        now: Now,
        transfer: &AuthorityTransfer<'_>,
        bytes: &[u8],
    ) -> Result<(), DecodeError> {
        let spawn = &transfer.entity;
        let placed = self.known_container(spawn.container).zip(self.game.prefabs.get(&spawn.prefab_id));
        let Some((container, prefab)) = placed else {
            tracing::warn!(entity = spawn.net_id, prefab = spawn.prefab_id, container = ?spawn.container, "a transfer waits: its prefab or container is unknown here");
            self.waiting_transfers.push(bytes.to_vec());
            return Ok(());
        };
        let chunks = nebula_wire::HandoverChunks::from_blob(transfer.handover_state)?;
        let continuity: Continuity = Reader::new(chunks.iter().next().unwrap_or_default()).get()?;
        let (mut body, loaded) = snapshot::restore(spawn, container, prefab);
        body.transform.angular_velocity = continuity.angular_velocity;
        let mut entity = Entity::new(body, prefab, continuity.last_tick);
        if !transfer.pending_inputs.is_empty() {
            entity.inputs = Some(Box::new(Inputs::load(transfer.pending_inputs, continuity.last_tick)?));
        }
        if let Some(fields) = &mut entity.fields {
            // An audience may change before it is first published here, and a gateway must not use the old one.
            fields.audience_generation =
                spawn.audience_generation + u32::from(spawn.audience_generation != 0);
        }

        self.topology.learn_holder(container, self.links.me.index, continuity.lease_epoch);
        self.entities.ghosts.swap_remove(&spawn.net_id);
        self.departed.remove(&spawn.net_id);
        let (index, _) = self.entities.owned.insert_full(spawn.net_id, entity);
        if let Some(gateway) = GatewayKey::parse(&transfer.session_gateway) {
            let player = Player {
                id: PlayerId(spawn.owner_client_id),
                name: continuity.player_name,
                identity: spawn.owner_identity.to_string(),
                is_bot: spawn.flags.has(nebula_wire::EntityFlags::OWNER_IS_BOT),
                claims: spawn.owner_claims.clone(),
            };
            let mut session = Session::new(player, gateway, transfer.session_generation);
            (session.view, session.calls.next) = (continuity.view, continuity.next_call);
            session.away = Away::from_wire(transfer.orphan, now);
            self.attach_session(now, index, session);
        }
        self.take_early_inputs(index);
        loaded
    }
}
