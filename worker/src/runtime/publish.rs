//! Telling gateways what a tick did to an entity.

use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::glam::DVec3;
use nebula_wire::mesh::{InputCopies, MeshMessage, PlayerView};
use nebula_wire::{
    ContainerRef, EncodeError, EntityDespawn, EntityForget, EntityRpc, EntryHeader, FarEntities, FarEntry,
    FarState, Fields, Grid, Message, OwnerState, StateEntry, StatePacket, TICK_RATE, Tick, Transform, Writer,
    scope_salt, to_half3,
};
use nebula_world::Atlas;

use super::simulate::guard;
use super::subscriptions::GatewaySet;
use super::{Entity, Worker, fields};
use crate::stage::{Vantage, carrier_of};

/// After its last change an entity sends its pose once more, reliably, in case that change was lost.
const SETTLE_TICKS: u64 = 30;

pub(crate) struct SentPose {
    pub transform: Transform,
    /// None until the whole pose has been sent at this epoch.
    container: Option<ContainerRef>,
    settle_at: Option<Tick>,
}

impl SentPose {
    pub fn new(transform: Transform) -> Self {
        Self { transform, container: None, settle_at: None }
    }

    /// Whether the last pose that was sent went reliably.
    pub fn is_final(&self) -> bool {
        self.container.is_some() && self.settle_at.is_none()
    }

    /// The next pose is the last for a while, so it is sent whole and reliably.
    pub fn come_to_rest(&mut self) {
        self.container = None;
    }
}

impl Worker {
    pub(super) fn publish(
        &mut self,
        index: usize,
        tick: Tick,
        position: DVec3,
        world: &Atlas,
    ) -> Result<(), EncodeError> {
        let fields =
            fields::publish(&mut self.entities.owned[index], tick, &mut self.links, &mut self.scratch);
        let announced = self.update_watchers(index, position, world);
        self.publish_pose(index, tick);
        self.publish_calls(index);
        self.publish_far(index, tick, world);
        fields.and(announced).and(self.publish_owner_state(index))
    }

    #[inline]
    pub(super) fn scope_of(&self, index: usize, world: &Atlas) -> u64 {
        let entity = &self.entities.owned[index];
        Vantage { entities: &self.entities, world, tick: entity.last_tick }.scope(entity.body.container)
    }

    fn update_watchers(&mut self, index: usize, position: DVec3, world: &Atlas) -> Result<(), EncodeError> {
        let salt = scope_salt(self.scope_of(index, world));
        let region = Grid::STANDARD.region(position) ^ salt;
        self.entities.list_in_region(index, region);
        let entity = &mut self.entities.owned[index];
        let holding = entity.ties.watchers.holding;
        let valid_for = Some((region, self.subscriptions.version()));
        if let Some(session) = entity.session.as_mut().filter(|session| session.away.is_none())
            && (entity.reannounce || session.sent_view.as_ref() != Some(&session.view))
        {
            let view = session.sent_view.insert(session.view.clone()).clone();
            let view = PlayerView {
                client_id: entity.body.owner,
                generation: session.generation,
                epoch: entity.body.epoch,
                view,
            };
            self.links.send_to_all(
                session.gateway_slot.map(Peer::Gateway),
                Delivery::Reliable,
                &MeshMessage::View(view),
            );
        }
        let (id, carrier) = (entity.body.id, carrier_of(entity.body.container));
        let is_alone = carrier == 0 && entity.body.prefab.hold.is_none();
        if is_alone && entity.ties.watchers.valid_for == valid_for && !entity.reannounce {
            return Ok(());
        }

        let mut wanted = self.subscriptions.wanting(entity, region, salt);
        if !is_alone {
            // Whoever is aboard a carrier gets it, and whoever gets it gets all that is aboard.
            let aboard = |carrier| self.holds.gateways.get(&carrier).copied().unwrap_or_default();
            let of_carrier = self.entities.owned.get(&carrier).map(|carrier| carrier.ties.watchers.holding);
            wanted = wanted
                | aboard(id)
                | of_carrier.unwrap_or(aboard(carrier) | self.subscriptions.naming(carrier));
        }
        let entity = &mut self.entities.owned[index];
        let told = if entity.reannounce { wanted } else { wanted & !holding };
        if !told.is_empty() {
            // A new subscription to a crowd is spread over ticks. An entity that just came cannot wait.
            let can_wait = entity.ties.watchers.valid_for.is_some() && entity.body.prefab.hold.is_none();
            if can_wait && !entity.reannounce && !self.budget.announcements.spend() {
                return Ok(());
            }
            let spawn = Message::EntitySpawn(self.snapshots.for_gateways(entity, self.links.me.index)?);
            self.links.send_to_all(told.peers(), Delivery::Reliable, &spawn);
        }
        let forget = Message::EntityForget(EntityForget { net_id: entity.body.id, epoch: entity.body.epoch });
        self.links.send_to_all((holding & !wanted).peers(), Delivery::Reliable, &forget);
        (entity.ties.watchers.holding, entity.ties.watchers.valid_for) = (wanted, valid_for);
        if !told.is_empty() {
            self.publish_input_copies(index);
        }
        Ok(())
    }

    /// Tells the gateways that steer an entity which other workers have a ghost of it.
    pub(super) fn publish_input_copies(&mut self, index: usize) {
        let entity = &self.entities.owned[index];
        if entity.inputs.is_some() {
            let copies =
                InputCopies { net_id: entity.body.id, workers: entity.ties.band.workers().collect() };
            self.links.send_to_all(
                entity.ties.watchers.holding.peers(),
                Delivery::Reliable,
                &MeshMessage::InputCopies(copies),
            );
        }
    }

    #[inline]
    pub(super) fn publish_pose(&mut self, index: usize, tick: Tick) {
        let entity = self.entities.owned.undisturbed(index);
        let (body, sent, motion) = (&entity.body, &mut entity.ties.sent, entity.ties.motion);
        let rescaled = body.transform.scale != sent.transform.scale && !motion.fields.has(Fields::SCALE);
        if rescaled {
            // A later entry can overtake this one, so from now on they all say it.
            entity.ties.motion = motion.with_scale();
        }
        let fields = if entity.teleported || rescaled || sent.container != Some(body.container) {
            sent.settle_at = None;
            Fields::WHOLE_POSE.with(Fields::TELEPORT, std::mem::take(&mut entity.teleported))
        } else if body.transform != sent.transform {
            sent.settle_at = Some(tick + SETTLE_TICKS);
            motion.fields
        } else if sent.settle_at.take_if(|at| tick >= *at).is_some() {
            motion.fields | Fields::RELIABLE
        } else {
            return;
        };
        (sent.transform, sent.container) = (body.transform, Some(body.container));

        let watchers = &mut entity.ties.watchers;
        let gateways = if fields.has(Fields::RELIABLE) {
            watchers.holding
        } else {
            watchers.hearing(body.transform.position)
        };
        let mut peers = gateways.peers().chain(entity.ties.band.peers()).peekable();
        if peers.peek().is_none() {
            return;
        }
        let header = EntryHeader { net_id: body.id, epoch: body.epoch, container: body.container, fields };
        self.scratch.clear();
        StateEntry { header, ext: motion.ext, transform: body.transform }.encode(&mut self.scratch);
        if !fields.has(Fields::RELIABLE) {
            return peers.for_each(|peer| self.links.send_entry(peer, tick, &self.scratch));
        }
        for peer in peers {
            let packet: &mut StatePacket = &mut self.reliable_entry;
            packet.begin(peer.state_message(), tick.wire(), self.links.me.index);
            packet.push(&self.scratch, usize::MAX, |_| {});
            packet.flush(|state| self.links.send_bytes(peer, Delivery::Reliable, state));
        }
    }

    fn publish_calls(&mut self, index: usize) {
        let entity = &mut self.entities.owned[index];
        for call in entity.ties.calls.drain(..) {
            let rpc = EntityRpc {
                net_id: entity.body.id,
                epoch: entity.body.epoch,
                behavior_index: call.call.behavior,
                method_hash: call.call.method_hash,
                client_id: call.client_id,
                radius: call.radius,
                args: &call.call.args,
            };
            let delivery = if call.sequenced { Delivery::Sequenced } else { Delivery::Reliable };
            self.links.send_to_all(entity.ties.watchers.holding.peers(), delivery, &Message::EntityRpc(rpc));
        }
    }

    pub(super) fn publish_owner_state(&mut self, index: usize) -> Result<(), EncodeError> {
        let entity = &mut self.entities.owned[index];
        // A worker whose clock is ahead of this one's has reported the tick already.
        let is_reported = entity.ties.stay.entrance.is_some_and(|entrance| entrance.tick == entity.last_tick);
        let Some(inputs) = entity.inputs.as_mut().filter(|_| !is_reported) else { return Ok(()) };
        let (body, gateways) = (
            &mut entity.body,
            match &entity.session {
                Some(session) => GatewaySet::of(session.gateway_slot.filter(|_| session.away.is_none())),
                None => entity.ties.watchers.holding,
            },
        );
        let position = body.transform.position;
        self.scratch.clear();
        let write = || Writer::append(&mut self.scratch, |w| body.state().owner_state(w.put(&position)));
        let Some(written) = guard(&self.metrics, write) else { return Ok(()) };
        written?;
        let mut events = Vec::new();
        let state = OwnerState {
            net_id: body.id,
            epoch: body.epoch,
            tick: entity.last_tick.wire(),
            last_input_tick: inputs.current_tick().wire(),
            input_lead: inputs.take_lead(),
            owner_client_id: body.owner | body.driver,
            container: body.container,
            state: &self.scratch,
            events: entity
                .errands
                .as_ref()
                .map_or(Ok(&[][..]), |errands| errands.pack_events(&mut events))?,
        };
        self.links.send_to_all(gateways.peers(), Delivery::Sequenced, &Message::OwnerState(state));
        Ok(())
    }

    fn publish_far(&mut self, index: usize, tick: Tick, world: &Atlas) {
        let entity = &self.entities.owned[index];
        let Some(far) = entity.body.prefab.relevance.far.filter(|_| !entity.despawned) else { return };
        let body = &entity.body;
        let interval = (f32::from(TICK_RATE) / far.updates_per_second).max(1.0) as u64;
        // An idle entity is not looked at on every tick.
        let period = tick.0.wrapping_add(body.id) / interval;
        if entity.ties.watchers.far_period == period {
            return;
        }
        let motion = Vantage { entities: &self.entities, world, tick }.in_world(&body.pose());
        let scope = self.scope_of(index, world);
        let entity = &mut self.entities.owned[index];
        let body = &entity.body;
        entity.ties.watchers.far_period = period;
        let state = FarState {
            prefab_id: body.prefab.id,
            interest_group: body.prefab.relevance.group,
            far_radius: far.radius,
            far_rate: far.updates_per_second,
            owner_client_id: Some(body.owner).filter(|owner| *owner != 0),
            instance_id: Some(scope).filter(|scope| *scope != 0),
            position: motion.frame.origin,
            rotation: motion.frame.rotation.as_quat().into(),
            velocity: to_half3(motion.velocity),
        };
        let near = self.subscriptions.focused_near(scope_salt(scope), state.position, far.radius.into());
        let left = std::mem::replace(&mut entity.ties.watchers.far, near) & !near;
        for (gateways, state) in [(near, Some(state)), (left, None)] {
            for slot in gateways.slots() {
                self.far_entries.entry(slot).or_default().push(FarEntry {
                    net_id: body.id,
                    epoch: body.epoch,
                    state,
                });
            }
        }
    }

    /// Sends what was gathered over the tick's entities.
    pub(super) fn end_publishing(&mut self, tick: Tick) {
        for (slot, entries) in std::mem::take(&mut self.far_entries) {
            for entries in entries.chunks(FarEntities::MAX_ENTRIES) {
                self.links.send(
                    Peer::Gateway(slot),
                    &Message::FarEntities(FarEntities { entries: entries.to_vec() }),
                );
            }
        }
        self.links.end_entries();
        self.links.send_to_all(
            self.subscriptions.linked().peers(),
            Delivery::Sequenced,
            &MeshMessage::TickEnd(tick),
        );
    }

    pub(super) fn publish_despawn(&mut self, entity: &Entity) {
        let despawn =
            EntityDespawn { net_id: entity.body.id, epoch: entity.body.epoch, ..EntityDespawn::default() };
        let gateways = (entity.ties.watchers.holding | entity.ties.watchers.far).peers();
        self.links.send_to_all(gateways, Delivery::Reliable, &Message::EntityDespawn(despawn.clone()));
        self.links.send_to_all(entity.ties.band.peers(), Delivery::Reliable, &Message::GhostDespawn(despawn));
    }
}
