//! The part of the world that game code can see.

use std::any::{Any, TypeId, type_name};

use nebula_wire::glam::{DVec3, Quat, Vec3};
use nebula_wire::{DecodeError, Reader, Tick, Transform, Wire, Writer, mix};
use nebula_world::{Container, World};

use super::{Game, PlayerId, Prefab, Spawn};
use crate::runtime::{Body, Entities, Entity};

/// An entity's name for its whole life, on servers and clients alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntityId(pub u64);

impl Wire<'_> for EntityId {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        r.get().map(Self)
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.0);
    }
}

/// The world around the running code. Every entity within about 4 m is in it, and usually many more.
pub struct Scene<'a> {
    pub(crate) entities: &'a mut Entities,
    pub(crate) world: &'a World,
    pub(crate) game: &'a Game,
    pub(crate) tick: Tick,
    pub(crate) random: u64,
}

impl<'a> Scene<'a> {
    pub fn tick(&self) -> Tick {
        self.tick
    }

    pub fn containers(&self) -> &'a [Container] {
        self.world.containers()
    }

    /// The container that a point of the world belongs to.
    pub fn container_at(&self, point: DVec3) -> &'a Container {
        &self.containers()[usize::from(self.world.container_at(point))]
    }

    /// From 0 up to 1. In an entity's tick it depends only on the entity and the tick, so it replays.
    pub fn random(&mut self) -> f32 {
        self.random = mix(self.random);
        (self.random >> 40) as f32 / (1 << 24) as f32
    }

    pub fn get(&self, id: EntityId) -> Option<EntityRef<'_>> {
        let owned =
            self.entities.owned.get(&id.0).filter(|entity| !entity.despawned).map(|entity| &entity.body);
        let body = owned.or_else(|| self.entities.ghosts.get(&id.0).map(|ghost| &ghost.body))?;
        Some(EntityRef { body, world: self.world })
    }

    pub fn entities(&self) -> impl Iterator<Item = EntityRef<'_>> {
        let owned =
            self.entities.owned.values().filter(|entity| !entity.despawned).map(|entity| &entity.body);
        let ghosts = self.entities.ghosts.values().map(|ghost| &ghost.body);
        owned.chain(ghosts).map(|body| EntityRef { body, world: self.world })
    }

    /// How many entities this process ticks.
    pub fn ticking(&self) -> usize {
        self.entities.owned.len()
    }

    /// The entity first ticks on the next tick.
    ///
    /// # Panics
    /// If the prefab is not registered or the position is not finite; or if no ids are left, which takes
    /// 131,072 spawns in one process while the control plane is away.
    pub fn spawn<P: Prefab>(&mut self, spawn: Spawn<P>) -> EntityId {
        let name = type_name::<P>();
        let prefab = self.game.prefabs.get(&P::ID).filter(|prefab| prefab.type_id == TypeId::of::<P>());
        let prefab =
            prefab.unwrap_or_else(|| panic!("{name} is not registered: add .prefab::<{name}>() to the Game"));
        assert!(spawn.position.is_finite(), "a {name} cannot spawn at {}", spawn.position);
        let id = self.entities.ids.next().expect("no entity ids are left until the control plane is back");
        let container = self.world.container_at(spawn.position);
        let frame = &self.containers()[usize::from(container)].frame;
        let transform = Transform {
            position: frame.to_local(spawn.position),
            rotation: frame.rotation.as_quat().inverse() * spawn.rotation,
            velocity: spawn.velocity,
            ..Transform::default()
        };
        let state = Some(Box::new(spawn.state) as _);
        let body = Body { id, epoch: 1, prefab: P::ID, container, transform, owner: 0, driver: 0, state };
        self.entities.owned.insert(id, Entity::new(body, prefab, self.tick));
        EntityId(id)
    }
}

/// An entity that can be looked at. Only its own tick and calls can change it.
#[derive(Clone, Copy)]
pub struct EntityRef<'a> {
    pub(crate) body: &'a Body,
    pub(crate) world: &'a World,
}

impl<'a> EntityRef<'a> {
    pub fn id(&self) -> EntityId {
        EntityId(self.body.id)
    }

    pub fn is<P: Prefab>(&self) -> bool {
        self.body.prefab == P::ID
    }

    /// None for another prefab, and for the entity whose tick is running.
    pub fn state<P: Prefab>(&self) -> Option<&'a P> {
        (self.body.state.as_deref()? as &dyn Any).downcast_ref()
    }

    pub fn container(&self) -> &'a Container {
        &self.world.containers()[usize::from(self.body.container)]
    }

    /// In world space.
    #[inline]
    pub fn position(&self) -> DVec3 {
        self.body.position(self.world)
    }

    /// In world space.
    pub fn rotation(&self) -> Quat {
        self.container().frame.rotation.as_quat() * self.body.transform.rotation
    }

    pub fn velocity(&self) -> Vec3 {
        self.body.transform.velocity
    }

    /// The player whose pawn it is.
    pub fn owner(&self) -> Option<PlayerId> {
        (self.body.owner != 0).then_some(PlayerId(self.body.owner))
    }

    pub fn driver(&self) -> Option<PlayerId> {
        (self.body.driver != 0).then_some(PlayerId(self.body.driver))
    }
}
