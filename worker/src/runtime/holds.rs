//! Boarding and leaving carriers. Only a carrier's own worker moves an entity in or out, since only it knows
//! exactly where the carrier is.

use foldhash::HashMap;
use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerRef, Tick};
use nebula_world::{Atlas, HYSTERESIS_METRES};

use super::Worker;
use super::band::EXIT_METRES;

use super::simulate::guard;
use super::subscriptions::GatewaySet;
use crate::sdk::{EntityRef, Hold};
use crate::stage::{Kinematics, Space, Vantage, carrier_of};

/// What is worked out about carriers once a tick.
#[derive(Default)]
pub(crate) struct Holds {
    /// The gateways of the players aboard each carrier, at any depth. However fast it flies, they must keep it.
    pub gateways: HashMap<u64, GatewaySet>,
    /// The holds known here that are leased apart: worker, scope, position in it and reach.
    leased: Vec<(u16, u64, DVec3, f64)>,
}

impl Holds {
    /// The workers of the leased holds that come within `radius` of a point.
    pub fn leased_near(&self, scope: u64, point: DVec3, radius: f64) -> impl Iterator<Item = u16> {
        let near = self
            .leased
            .iter()
            .filter(move |(_, its, at, size)| *its == scope && at.distance(point) <= size + radius);
        near.map(|(worker, ..)| *worker)
    }
}

impl Worker {
    pub(super) fn tend_holds(&mut self, tick: Tick, world: &Atlas) {
        self.holds.gateways.clear();
        self.holds.leased.clear();
        if self.entities.carriers.is_empty() {
            return;
        }
        let carriers: Vec<u64> = self.entities.carriers.iter().copied().collect();
        for index in carriers.iter().filter_map(|id| self.entities.owned.get_index_of(id)).collect::<Vec<_>>()
        {
            self.settle(index, world);
        }
        self.let_off(tick, world);
        for &carrier in &carriers {
            self.take_aboard(carrier, tick, world);
        }

        let vantage = Vantage { entities: &self.entities, world, tick };
        for pawn in self.players.pawns.values().map(|id| &self.entities.owned[id]) {
            let gateway = GatewaySet::of(pawn.session.as_ref().and_then(|session| session.gateway_slot));
            for (carrier, _) in vantage.carriers(pawn.body.container) {
                let set = self.holds.gateways.entry(carrier.id).or_default();
                *set = *set | gateway;
            }
        }
        self.holds.leased.extend(carriers.iter().filter_map(|id| {
            let (worker, body) = (self.topology.interior(*id)?, self.entities.body(*id)?);
            Some((
                worker,
                vantage.scope(body.container),
                vantage.space(*id).frame.origin,
                body.prefab.reach.into(),
            ))
        }));
        for &(_, scope, at, size) in &self.holds.leased {
            self.entities.rouse_around(Space::Open(scope), (at, at), size + EXIT_METRES);
        }
    }

    /// The owned entities of a space that have run `tick`, and may be within `radius` of a point.
    fn owned_around(&self, space: Space, point: DVec3, radius: f64, tick: Tick, world: &Atlas) -> Vec<usize> {
        let found = self.entities.around(space, point, radius, false).into_iter();
        let owned = found.filter_map(|id| self.entities.owned.get_full(&id));
        let current = owned.filter(|(.., it)| {
            self.entities.owned.last_tick_of(it) == tick && Space::of(it.body.container, world) == space
        });
        current.map(|(index, ..)| index).collect()
    }

    fn hold_of(&self, carrier: u64) -> Option<Hold> {
        Some(carrier).filter(|id| *id != 0).and_then(|id| self.entities.living(id))?.prefab.hold
    }

    fn let_off(&mut self, tick: Tick, world: &Atlas) {
        let riders = self.entities.owned.active().filter(|(_, it)| carrier_of(it.body.container) != 0);
        for index in riders.map(|(index, _)| index).collect::<Vec<_>>() {
            let entity = &self.entities.owned[index];
            let (carrier, position) =
                (carrier_of(entity.body.container), entity.body.transform.position.as_dvec3());
            let Some(hold) = self.hold_of(carrier).filter(|_| entity.last_tick == tick) else { continue };
            if position.is_finite() && hold.depth_of(position) <= -HYSTERESIS_METRES {
                match self.entities.ghosts.get(&carrier) {
                    Some(ghost) => self.entities.owned[index].ties.stay.threshold = Some(ghost.worker),
                    None => self.put_out(index, world),
                }
            }
        }
    }

    fn take_aboard(&mut self, carrier: u64, tick: Tick, world: &Atlas) {
        let Some((hold, body)) = self.hold_of(carrier).zip(self.entities.body(carrier)) else { return };
        let pose = body.history.nearest(tick);
        let (space, outer) = (Space::of(pose.container, world), pose.in_space(world));
        for index in
            self.owned_around(space, outer.frame.origin, f64::from(hold.size.length()) / 2.0, tick, world)
        {
            let (vantage, body) =
                (Vantage { entities: &self.entities, world, tick }, &self.entities.owned[index].body);
            let point = outer.frame.to_local_exact(body.pose().position_in_space(world));
            let is_inside = point.is_finite() && hold.depth_of(point) >= HYSTERESIS_METRES;
            if !is_inside || !vantage.has_room_for(carrier, &body.prefab) {
                continue;
            }
            let rider = EntityRef { body, pose: body.pose(), vantage, space: carrier, inward: None };
            let state = self.entities.body(carrier).and_then(|carrier| carrier.state.as_ref());
            if state.and_then(|state| guard(&self.metrics, || state.admits_rider(rider))) != Some(true) {
                continue;
            }
            let inside = body.pose().in_space(world).inside(&outer);
            match self.entities.ghosts.get(&carrier) {
                Some(ghost) => {
                    let entity = &mut self.entities.owned[index];
                    (entity.ties.stay.threshold, entity.touched) = (Some(ghost.worker), true);
                }
                None => self.change_space(index, ContainerRef::Carried(carrier), &inside, world),
            }
        }
    }

    /// Called before a carrier, or its ghost, is removed.
    pub(super) fn put_riders_out(&mut self, carrier: u64, world: &Atlas) {
        for index in self.riders_of(carrier) {
            self.put_out(index, world);
        }
    }

    pub(super) fn riders_of(&self, carrier: u64) -> Vec<usize> {
        // Another build's carrier has no hold here, and riders all the same.
        if self
            .entities
            .body(carrier)
            .is_none_or(|body| body.prefab.hold.is_none() && !body.prefab.is_stranger())
        {
            return Vec::new();
        }
        let riders = self.entities.owned.active();
        riders.filter(|(_, it)| carrier_of(it.body.container) == carrier).map(|(index, _)| index).collect()
    }

    fn put_out(&mut self, index: usize, world: &Atlas) {
        // Undone later, it would go back into a hold that may be gone.
        self.undo_bad_pose(index);
        let entity = &self.entities.owned[index];
        let vantage = Vantage { entities: &self.entities, world, tick: entity.last_tick };
        let Some((_, carrier)) = vantage.carriers(entity.body.container).next() else { return };
        let outside = entity.body.pose().in_space(world).out_of(&carrier.in_space(world));
        let container = match carrier.container {
            carried @ ContainerRef::Carried(_) => carried,
            around => vantage.container_near(around, outside.frame.origin),
        };
        self.change_space(index, container, &outside, world);
    }

    pub(super) fn change_space(
        &mut self,
        index: usize,
        container: ContainerRef,
        motion: &Kinematics,
        world: &Atlas,
    ) {
        let entity = &mut self.entities.owned[index];
        entity.body.place(container, motion, world);
        entity.ties.band.unsettle();
        entity.ties.stay.note_crossing();
        entity.touched = true;
        self.settle(index, world);
    }
}
