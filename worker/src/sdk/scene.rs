//! The part of the world that game code can see.

use std::any::{Any, TypeId, type_name};

use nebula_peers::Topology;
use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerRef, Tick, mix};
use nebula_world::{Atlas, Container, Frame, Solid};

use super::{Address, Call, EntityId, EntityRef, Game, Packed, Prefab, Spawn};
use crate::runtime::{Contents, Entity, Mail, Places, Post};
use crate::stage::{Body, Entities, Kinematics, Opening, Space, Vantage, Whereabouts, carrier_of, proxies};

/// The world around the running code. Every entity within about 4 m is in it, and usually many more.
///
/// Points are in the running entity's space: the world's or, while it is aboard a carrier, the carrier's own.
/// In a hook they are in the world's. That world is one [scope](crate::guide::scopes), and no other is seen.
pub struct Scene<'a> {
    pub(crate) entities: &'a mut Entities,
    pub(crate) post: &'a mut Post,
    pub(crate) contents: &'a Contents,
    pub(crate) places: &'a Places,
    pub(crate) topology: &'a Topology,
    pub(crate) settings: Option<&'a dyn Any>,
    pub(crate) world: &'a Atlas,
    pub(crate) game: &'a Game,
    pub(crate) tick: Tick,
    pub(crate) random: u64,
    /// The running entity's place in the table.
    pub(crate) running: Option<usize>,
    /// The container that a hook is about, which says what scope it runs in.
    pub(crate) site: ContainerRef,
}

impl<'a> Scene<'a> {
    #[inline]
    pub fn tick(&self) -> Tick {
        self.tick
    }

    /// The key of this scope, which is empty for the public world.
    pub fn scope(&self) -> &'a str {
        self.world.scope_key(self.scope_id())
    }

    /// The containers that were authored for this scope.
    pub fn containers(&self) -> &'a [Container] {
        self.world.level(self.scope_id()).containers()
    }

    /// The container of the world that a point belongs to.
    pub fn container_at(&self, point: DVec3) -> &'a Container {
        let container = self.vantage().container_near(self.site(), self.to_world(point));
        self.world.get(container).unwrap_or_else(|| &self.containers()[0])
    }

    /// Where the running entity's space lies in the world.
    pub fn space(&self) -> Frame {
        self.vantage().space(self.space_id()).frame
    }

    #[inline]
    pub fn is_aboard(&self) -> bool {
        self.space_id() != 0
    }

    /// From 0 up to 1. In an entity's tick it depends only on the entity and the tick, so it replays, and a
    /// client can foresee it. In a handler it is different for every call.
    #[inline]
    pub fn random(&mut self) -> f32 {
        self.random = mix(self.random);
        (self.random >> 40) as f32 / (1 << 24) as f32
    }

    pub fn get(&self, id: EntityId) -> Option<EntityRef<'_>> {
        self.look(self.entities.living(id.0)?)
    }

    pub fn entities(&self) -> impl Iterator<Item = EntityRef<'_>> {
        self.entities.bodies().filter_map(|body| self.look(body))
    }

    /// The entities of this space whose position or shape may be within `radius` of a point, by rising id, and then
    /// those just beyond an open portal.
    pub fn near(&self, point: DVec3, radius: f64) -> impl Iterator<Item = EntityRef<'_>> {
        self.search(point, radius, false)
    }

    /// As [`Scene::near`], for those with a shape. Crowds without one do not slow it.
    pub fn solid_near(&self, point: DVec3, radius: f64) -> impl Iterator<Item = EntityRef<'_>> {
        self.search(point, radius, true)
    }

    fn search(&self, point: DVec3, radius: f64, only_solids: bool) -> impl Iterator<Item = EntityRef<'_>> {
        let (space, openings) = (self.space_id(), if self.is_aboard() { &[] } else { self.openings() });
        let own = self.entities.around(Space::of(self.site(), self.world), point, radius, only_solids);
        let candidates = own.into_iter().chain(proxies(openings, self.entities, point, radius, only_solids));
        candidates.filter_map(|id| self.get(EntityId(id))).filter(move |other| {
            carrier_of(other.pose.container) == space
                && other.position().distance(point) <= radius + f64::from(other.body.prefab.reach)
        })
    }

    /// The entities that this process ticks, each in its own scope. Over all processes, each is a resident of one.
    pub fn residents(&self) -> impl Iterator<Item = EntityRef<'_>> {
        self.entities
            .owned
            .values()
            .filter(|entity| !entity.despawned)
            .filter_map(|it| Some(self.glance(&it.body)?.0))
    }

    /// How many entities this process ticks.
    pub fn ticking(&self) -> usize {
        self.entities.owned.len()
    }

    /// Visits the fixed things that may be within `radius` of a point: the level's geometry or, aboard a
    /// carrier, its shape.
    pub fn solids(&self, point: DVec3, radius: f64, mut visit: impl FnMut(&Solid)) {
        match self.entities.body(self.space_id()) {
            Some(carrier) => {
                carrier.prefab.shape.iter().for_each(|shape| visit(&shape.placed(&Frame::IDENTITY)))
            }
            None => self
                .world
                .level(self.scope_id())
                .solids(point - radius, point + radius, |_, solid| visit(solid)),
        }
    }

    /// # Panics
    /// If the game has no [resource](Game::resource) of that type.
    #[inline]
    pub fn resource<T: Any>(&self) -> &'a T {
        let found = self.game.resources.iter().find_map(|resource| resource.downcast_ref());
        found.unwrap_or_else(|| panic!("add .resource(..) to the Game, with a {}", type_name::<T>()))
    }

    /// What the game's [loader](Game::content) made of a container's content. It is there for the container
    /// that an entity is in and, moments later, for those next to it.
    pub fn content<T: Any>(&self, container: &Container) -> Option<&'a T> {
        self.contents.get(container.content.as_ref()?)?.downcast_ref()
    }

    /// The entity first ticks on the next tick.
    ///
    /// # Panics
    /// If the prefab is not registered, the pose or velocity is not finite, or the carrier has no hold; or if no ids are
    /// left, which takes 131,072 spawns in one process while the control plane is away.
    pub fn spawn<P: Prefab>(&mut self, spawn: Spawn<P>) -> EntityId {
        let name = P::NAME;
        let prefab = self.game.prefabs.get(&P::ID).filter(|prefab| prefab.type_id == TypeId::of::<P>());
        let prefab =
            prefab.unwrap_or_else(|| panic!("{name} is not registered: add .prefab::<{name}>() to the Game"));
        let space = spawn.carrier.map_or(self.space_id(), |carrier| carrier.0);
        let container = match space {
            0 => self.vantage().container_near(self.site(), spawn.position),
            _ => {
                let has_room = self.vantage().has_room_for(space, prefab);
                assert!(has_room, "a {name} cannot spawn aboard {space}, which has no hold for it");
                ContainerRef::Carried(space)
            }
        };
        let id = self.entities.ids.next().expect("no entity ids are left until the control plane is back");
        let frame = Frame { origin: spawn.position, rotation: spawn.rotation.as_dquat().normalize() };
        let motion = Kinematics { frame, velocity: spawn.velocity, ..Kinematics::STILL };
        let mut body = Body::new(id, prefab.clone(), Box::new(spawn.state));
        body.place(container, &motion, self.world);
        (body.name, body.group, body.scene_id) =
            (spawn.name.map(|name| self.qualify(&name).into()), spawn.group, spawn.scene_id);
        let entity = Entity::new(body, self.tick);
        // A later bad pose is undone, but this one has nothing to go back to.
        assert!(
            entity.has_sound_pose(),
            "a {name} cannot spawn at {}, facing {} and moving at {}",
            spawn.position,
            spawn.rotation,
            spawn.velocity
        );
        self.entities.insert(entity, self.world);
        EntityId(id)
    }

    /// Calls another entity's [`on_message`](Game::on_message) handler, once, wherever it is. The call runs after
    /// this code has returned: in the same tick if the entity is close by, and otherwise a moment later.
    pub fn send(&mut self, to: impl Into<Address>, call: &impl Call) {
        let (from, to) = (self.sender(), self.address(to.into()));
        self.post.push(Mail::Letter { from, to, call: Packed::new(call), asked: None });
    }

    /// Runs the game's [`on_notice`](Game::on_notice) handler once in each process that simulates some of the
    /// space within `radius` of a point.
    pub fn notify<C: Call>(&mut self, centre: DVec3, radius: f64, call: &C) {
        let (centre, call) = (self.to_world(centre), Packed::new(call));
        self.post.push(Mail::Notice {
            scope: self.scope_id(),
            centre,
            radius,
            sequenced: call.is_sequenced::<C>(),
            call,
            query: None,
        });
    }

    /// Unlike a move, this lets the compiler skip the fields that a tick does not use.
    #[inline]
    pub(crate) fn reborrow(&mut self) -> Scene<'_> {
        Scene { entities: self.entities, post: self.post, ..*self }
    }

    #[inline]
    pub(crate) fn space_id(&self) -> u64 {
        carrier_of(self.site())
    }

    #[inline]
    pub(crate) fn scope_id(&self) -> u64 {
        self.vantage().scope(self.site())
    }

    #[inline]
    fn site(&self) -> ContainerRef {
        self.running.map_or(self.site, |index| self.entities.owned[index].body.container)
    }

    pub(crate) fn openings(&self) -> &[Opening] {
        self.running.map_or(&[], |index| self.entities.owned[index].ties.portals.openings())
    }

    /// A name belongs to the scope that it is used in, unless it says which after an `@`.
    fn qualify(&self, name: &str) -> String {
        match name.split_once('@').unwrap_or((name, self.scope())) {
            (name, "") => name.into(),
            (name, scope) => format!("{name}@{scope}"),
        }
    }

    pub(crate) fn address(&self, to: Address) -> Address {
        if let Address::Name(name) = &to { Address::Name(self.qualify(name)) } else { to }
    }

    #[inline]
    pub(crate) fn vantage(&self) -> Vantage<'_> {
        Vantage { entities: self.entities, world: self.world, tick: Tick(self.tick.0 - 1) }
    }

    #[inline]
    pub(crate) fn to_world(&self, point: DVec3) -> DVec3 {
        if self.is_aboard() { self.space().to_world_exact(point) } else { point }
    }

    pub(crate) fn sender(&self) -> Whereabouts {
        let body = self.running.map(|index| &self.entities.owned[index].body);
        body.map_or_else(Whereabouts::default, |body| Whereabouts {
            net_id: body.id,
            epoch: body.epoch,
            worker: 0,
        })
    }

    fn look<'s>(&'s self, body: &'s Body) -> Option<EntityRef<'s>> {
        let (seen, scope) = self.glance(body)?;
        if scope == self.scope_id() {
            return Some(seen);
        }
        Some(EntityRef { inward: Some(&seen.vantage.opening_to(self.openings(), body)?.inward), ..seen })
    }

    /// An entity in whatever scope, and that scope.
    #[inline]
    fn glance<'s>(&'s self, body: &'s Body) -> Option<(EntityRef<'s>, u64)> {
        let vantage = self.vantage();
        // Only the running entity lacks its state.
        let pose = if body.state.is_none() { body.pose() } else { body.history.nearest(vantage.tick) };
        let scope = self.world.scope_of(vantage.find_root(pose.container)?);
        Some((EntityRef { body, pose, vantage, space: self.space_id(), inward: None }, scope))
    }
}
