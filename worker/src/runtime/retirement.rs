//! Emptying a runtime container that the ledger wants to retire.

use std::collections::BTreeMap;

use nebula_api::PlaceReport;
use nebula_wire::{ContainerRef, Now, Tick};
use nebula_world::Atlas;

use super::Worker;
use super::saves::Ticket;
use crate::stage::Vantage;

/// How far the emptying of a container has come. The choice stands until the ledger ends the retirement, as it restores
/// only the containers that it knows to have been emptied.
#[derive(Clone, Copy)]
pub(super) enum Emptying {
    Refused,
    Saving(Ticket),
    /// Until the shadow has heard that, it would make the saves again.
    Saved(Tick),
}

/// What is in a retiring container, or aboard what is.
#[derive(Default)]
pub(super) struct Occupants {
    entities: Vec<u64>,
    is_needed: bool,
}

impl Worker {
    pub(super) fn occupants_of(
        &self,
        containers: impl Iterator<Item = ContainerRef>,
        world: &Atlas,
    ) -> BTreeMap<ContainerRef, Occupants> {
        let mut all: BTreeMap<_, _> = containers.map(|container| (container, Occupants::default())).collect();
        if all.is_empty() {
            return all;
        }
        let vantage = Vantage { entities: &self.entities, world, tick: self.tick };
        for entity in self.entities.owned.values() {
            if let Some(occupants) = all.get_mut(&vantage.root(entity.body.container)) {
                occupants.entities.push(entity.body.id);
                occupants.is_needed |= self.is_needed(entity.body.id);
            }
        }
        let ghosts = self.entities.ghosts.values().map(|ghost| &ghost.body);
        let coming = ghosts.filter(|body| body.owner != 0).map(|body| vantage.root(body.container));
        for container in coming.chain(self.saves.logins.sites()) {
            all.entry(container).and_modify(|occupants| occupants.is_needed = true);
        }
        all
    }

    /// A hold that is leased apart may have players that are not known here.
    fn is_needed(&self, id: u64) -> bool {
        self.entities.owned[&id].keeps_its_place()
            || self.is_pinned(id)
            || self.topology.interior(id).is_some()
    }

    /// Returns the answer for the ledger, once there is one.
    pub(super) fn retire(
        &mut self,
        now: Now,
        container: ContainerRef,
        occupants: Occupants,
        world: &Atlas,
    ) -> Option<PlaceReport> {
        let (lease, epoch) = (world.lease_id(container).into_owned(), self.topology.lease(container)?.epoch);
        let stage = self.leases.emptying.get(&container).copied();
        if self.is_restoring() || self.is_recovering() || self.is_waking(&lease) {
            return None;
        }
        if stage.map_or(occupants.is_needed, |stage| matches!(stage, Emptying::Refused)) {
            self.leases.emptying.insert(container, Emptying::Refused);
            return Some(PlaceReport::Kept { container: lease, epoch });
        }
        let mut stage = stage;
        if !occupants.is_needed && (stage.is_none() || !occupants.entities.is_empty()) {
            if !self.saves.queue.has_room_for_checkpoints() {
                return None;
            }
            self.mark_homes_as_seeded(&occupants.entities, world);
            self.put_away(now, occupants.entities, world);
            self.leases.seeded.remove(&container);
            stage = Some(Emptying::Saving(self.saves.queue.last_ticket()));
        }
        let stage = match stage? {
            Emptying::Saving(ticket) if self.saves.queue.has_saved_up_to(ticket) => {
                Emptying::Saved(self.tick)
            }
            stage => stage,
        };
        self.leases.emptying.insert(container, stage);
        let is_done = matches!(stage, Emptying::Saved(at) if self.shadowed_tick().is_none_or(|has| has > at));
        is_done.then_some(PlaceReport::Emptied { container: lease, epoch })
    }

    /// For what arrived in a scope just as it went. A player brings the scope back instead.
    pub(super) fn put_stranded_away(&mut self, now: Now, world: &Atlas) {
        if self.places.stranded.is_empty() {
            return;
        }
        let stranded = std::mem::take(&mut self.places.stranded);
        let containers =
            stranded.iter().filter_map(|id| self.entities.owned.get(id)).map(|it| it.body.container);
        for occupants in self.occupants_of(containers.filter(|it| !world.is_live(*it)), world).into_values() {
            if !occupants.is_needed {
                self.put_away(now, occupants.entities, world);
            }
        }
    }

    /// Persistent entities stay in the store, and the rest end.
    fn put_away(&mut self, now: Now, mut ids: Vec<u64>, world: &Atlas) {
        let vantage = Vantage { entities: &self.entities, world, tick: self.tick };
        // Riders go first, while their carriers can still say where they are.
        ids.sort_by_cached_key(|id| {
            std::cmp::Reverse(vantage.carriers(self.entities.owned[id].body.container).count())
        });
        let before = self.saves.queue.last_ticket();
        for id in ids {
            let (index, _, entity) = self.entities.owned.get_full(&id).expect("each is put away once");
            let is_stored = !entity.despawned;
            match is_stored {
                true => self.save_retired(index, world),
                false => self.save_end(id, world),
            }
            self.remove_from_play(now, id, is_stored, world);
        }
        self.saves.queue.glue_after(before);
    }
}
