//! The world as one server would hold it.

use std::any::type_name;
use std::collections::BTreeMap;

use nebula::glam::DVec3;
use nebula::{EntityId, EntityRef, Prefab};

use super::Harness;

impl Harness {
    pub fn get(&self, entity: impl Into<EntityId>) -> Option<EntityRef<'_>> {
        self.sim.entity(entity.into())
    }

    #[track_caller]
    pub fn entity(&self, entity: impl Into<EntityId>) -> EntityRef<'_> {
        let id = entity.into();
        let Some(entity) = self.get(id) else { panic!("there is no entity {}", id.0) };
        entity
    }

    /// In the world, even if it is aboard something.
    #[track_caller]
    pub fn position(&self, entity: impl Into<EntityId>) -> DVec3 {
        self.entity(entity).world_position()
    }

    /// In its carrier's space, if it is aboard one.
    #[track_caller]
    pub fn position_in_space(&self, entity: impl Into<EntityId>) -> DVec3 {
        self.entity(entity).local_position()
    }

    /// By the name that it was placed or spawned with.
    pub fn find(&self, name: &str) -> Option<EntityId> {
        let owned = self.sim.workers().flat_map(|worker| worker.owned()).map(|(entity, ..)| entity);
        let mut all = owned.chain(self.sim.workers().flat_map(|worker| worker.ghosts()));
        all.find(|entity| entity.name() == Some(name)).map(|entity| entity.id())
    }

    /// Every field, whichever clients get it.
    #[track_caller]
    pub fn state<P: Prefab>(&self, entity: impl Into<EntityId>) -> &P {
        let Some(state) = self.entity(entity).state() else { panic!("it is not a {}", type_name::<P>()) };
        state
    }

    /// In order of id.
    pub fn all<P: Prefab>(&self) -> Vec<EntityRef<'_>> {
        let ghosts = self.sim.workers().flat_map(|worker| worker.ghosts());
        let owned = self.sim.workers().flat_map(|worker| worker.owned()).map(|(entity, ..)| entity);
        // One that is between two workers is only a ghost. Otherwise its owner's copy comes later, and wins.
        let of_prefab = ghosts.chain(owned).filter(EntityRef::is::<P>);
        of_prefab.map(|entity| (entity.id(), entity)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    #[track_caller]
    pub fn only<P: Prefab>(&self) -> EntityId {
        let all = self.all::<P>();
        assert!(all.len() == 1, "there are {} of {}", all.len(), type_name::<P>());
        all[0].id()
    }
}
