//! Entities inside other entities. A client holds a rider only while it holds the rider's carrier.

use std::sync::Arc;

use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerRef, Grid, Tick, Transform, scope_salt};
use nebula_world::{Atlas, Frame};

use super::Gateway;
use super::client::{ClientSlot, ReplicaSlot};
use super::replica::{Replica, Replicas};

/// Also ends a loop of carriers, which two workers' messages can make for a moment.
const MAX_NESTING: usize = 8;

/// None until the ledger has published a world.
pub type Chart<'a> = Option<&'a Arc<Atlas>>;

#[derive(Clone, Copy, PartialEq)]
enum Unknown {
    Container,
    Carrier,
}

impl Replica {
    #[inline]
    pub fn carrier(&self) -> Option<u64> {
        if let ContainerRef::Carried(net_id) = self.container { Some(net_id) } else { None }
    }
}

impl Replicas {
    /// Those directly aboard an entity, which need not be known itself.
    #[inline]
    pub fn riders(&self, carrier: u64) -> &[ReplicaSlot] {
        self.aboard.get(&carrier).map_or(&[], Vec::as_slice)
    }

    /// The net ids of what an entity is aboard, from the inside out. The last may not be known.
    #[inline]
    pub fn carriers(&self, slot: ReplicaSlot) -> impl Iterator<Item = u64> {
        std::iter::successors(self[slot].carrier(), |net_id| self[self.slot_of(*net_id)?].carrier())
            .take(MAX_NESTING)
    }

    /// The entity, or its outermost known carrier.
    pub fn outermost(&self, slot: ReplicaSlot) -> &Replica {
        &self[self.carriers(slot).filter_map(|net_id| self.slot_of(net_id)).last().unwrap_or(slot)]
    }

    /// Where a container is now: its scope, and its place in that.
    #[inline]
    fn locate(&self, mut container: ContainerRef, atlas: Chart<'_>) -> Result<(u64, Frame), Unknown> {
        let mut inside: Option<Frame> = None;
        for _ in 0..=MAX_NESTING {
            let (outer, parent) = match container {
                ContainerRef::None => (Frame::IDENTITY, None),
                ContainerRef::Static(_) | ContainerRef::Runtime(_) => {
                    (atlas.and_then(|atlas| atlas.get(container)).ok_or(Unknown::Container)?.frame, None)
                }
                ContainerRef::Carried(net_id) => {
                    let Replica { transform, container, .. } =
                        &self[self.slot_of(net_id).ok_or(Unknown::Carrier)?];
                    let (origin, rotation) = (transform.position.as_dvec3(), transform.rotation.as_dquat());
                    (Frame { origin, rotation }, Some(*container))
                }
            };
            let frame = inside.map_or(outer, |inside| outer.child(inside.origin, inside.rotation));
            let Some(parent) = parent else {
                return Ok((atlas.map_or(0, |atlas| atlas.scope_of(container)), frame));
            };
            (inside, container) = (Some(frame), parent);
        }
        Err(Unknown::Carrier)
    }

    /// Expresses a replica's pose in another container, where both are known.
    pub fn convert(&mut self, slot: ReplicaSlot, container: ContainerRef, atlas: Chart<'_>) {
        let frames = (self.locate(self[slot].container, atlas), self.locate(container, atlas));
        let replica = &mut self[slot];
        replica.container = container;
        if let (Ok((_, from)), Ok((_, to))) = frames {
            let Transform { position, rotation, .. } = &mut replica.transform;
            *position = to.to_local(from.to_world(*position));
            *rotation = (to.rotation.inverse() * from.rotation).as_quat() * *rotation;
        }
    }

    /// Works out where a replica and its riders are in the world, after its pose has changed.
    #[inline]
    pub fn place(&mut self, slot: ReplicaSlot, atlas: Chart<'_>) {
        if let Some(carrier) = self[slot].carrier().and_then(|net_id| self.slot_of(net_id)) {
            self.stop_coasting(carrier);
        }
        let found = self.locate(self[slot].container, atlas);
        let replica = &mut self[slot];
        let (net_id, carrier, old_scope) = (replica.net_id, replica.carrier(), replica.scope);
        let (was_placed, was_adrift) = (replica.is_placed, replica.is_adrift);
        replica.is_adrift = found == Err(Unknown::Container);
        match found {
            Ok((scope, frame)) => {
                (replica.is_placed, replica.scope) = (true, scope);
                replica.position = frame.to_world(replica.transform.position);
            }
            Err(Unknown::Container) => {}
            Err(Unknown::Carrier) => replica.is_placed = false,
        }
        let Replica { scope, position, is_placed, is_adrift, .. } = *replica;
        let is_filed = is_placed && carrier.is_none();
        self.file(slot, is_filed.then(|| Grid::STANDARD.region(position) ^ scope_salt(scope)), carrier);
        if scope != old_scope && self.wide.remove(&(old_scope, slot)) {
            self.wide.insert((scope, slot));
        }
        if is_adrift && carrier.is_none() {
            self.adrift.insert(slot);
        } else if was_adrift {
            self.adrift.remove(&slot);
        }
        if !self.aboard.is_empty() && (was_placed || is_placed) {
            self.place_riders(net_id, atlas);
        }
    }

    pub fn place_riders(&mut self, carrier: u64, atlas: Chart<'_>) {
        for index in 0..self.riders(carrier).len() {
            self.place(self.riders(carrier)[index], atlas);
        }
    }

    /// How far an entity will go in the next half second, if regions around it would not keep up with that.
    pub fn lead(&self, slot: ReplicaSlot) -> Option<DVec3> {
        const SECONDS: f64 = 0.5;
        const METRES: std::ops::Range<f64> = 16.0..2048.0;
        let lead = self.outermost(slot).transform.velocity.as_dvec3() * SECONDS;
        (lead.is_finite() && lead.length() > METRES.start).then(|| lead.clamp_length_max(METRES.end))
    }
}

impl Gateway {
    /// Whether a client holds what an entity is aboard, after offering it that if need be.
    pub(super) fn has_carrier(&mut self, client: ClientSlot, slot: ReplicaSlot) -> bool {
        let Some(carrier) = self.replicas[slot].carrier() else { return true };
        self.replicas.slot_of(carrier).is_some_and(|carrier| {
            self.clients[client].view.contains_key(&carrier) || self.offer(client, carrier)
        })
    }

    /// After a change of container: takes the entity from those who cannot be told where it is now.
    pub(super) fn follow_container(&mut self, slot: ReplicaSlot, old_scope: u64) {
        if self.replicas[slot].scope != old_scope {
            self.follow_scope(slot);
        }
        if self.replicas[slot].is_placed && self.replicas[slot].carrier().is_none() {
            return;
        }
        for observer in self.replicas[slot].observers.clone() {
            if !self.replicas[slot].is_placed || !self.has_carrier(observer, slot) {
                self.drop_from_view(observer, slot);
            }
        }
        if self.replicas[slot].owner_client_id != 0 {
            self.subscriptions.hurry();
        }
    }

    /// Has the players in or aboard an entity look around again at once.
    pub(super) fn alert_players(&mut self, slot: ReplicaSlot) {
        if let Some(&owner) = self.clients.by_id.get(&self.replicas[slot].owner_client_id) {
            self.clients[owner].evaluate_now = true;
            self.subscriptions.hurry();
        }
        let (net_id, is_placed) = (self.replicas[slot].net_id, self.replicas[slot].is_placed);
        for index in (0..self.replicas.riders(net_id).len()).filter(|_| is_placed) {
            self.alert_players(self.replicas.riders(net_id)[index]);
        }
    }

    /// Puts the riders of an entity that has ended out into its container, as their worker is about to. So they
    /// stay in view meanwhile.
    pub(super) fn put_riders_out(&mut self, slot: ReplicaSlot) {
        let Replica { net_id, container, transform, .. } = self.replicas[slot];
        for rider in self.replicas.riders(net_id).to_vec() {
            self.replicas.convert(rider, container, self.topology.atlas());
            self.replicas.place(rider, self.topology.atlas());
            let replica = &mut self.replicas[rider];
            replica.transform.velocity = transform.velocity + transform.rotation * replica.transform.velocity;
            // As early as clients will take it, so that it does not make the worker's own entry look stale.
            let long_ago = Tick(self.clock.tick().0.saturating_sub(120));
            let tick = replica.tick.map_or(long_ago, |tick| tick + 1);
            self.relay_whole_pose(rider, tick);
        }
    }
}
