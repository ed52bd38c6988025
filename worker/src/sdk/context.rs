//! What an entity can do in its tick.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use nebula_wire::Reader;
use nebula_wire::glam::{DVec3, Quat, Vec3};
use nebula_wire::mesh::View;

use super::{Call, EntityRef, OutgoingCall, Player, PlayerId, Prefab, Scene};
use crate::runtime::Entity;

/// The running entity and, by dereference, the [`Scene`] around it. Poses are in world space.
pub struct Context<'a, P> {
    scene: Scene<'a>,
    index: usize,
    prefab: PhantomData<P>,
}

impl<'a, P: Prefab> Context<'a, P> {
    pub(crate) fn new(scene: Scene<'a>, index: usize) -> Self {
        Self { scene, index, prefab: PhantomData }
    }

    #[inline]
    pub fn me(&self) -> EntityRef<'_> {
        EntityRef { body: &self.entity().body, world: self.scene.world }
    }

    /// The steering player's input for this tick. If it has not come, this is the one before; once the
    /// player is gone, it is the default.
    pub fn input(&self) -> P::Input {
        let payload = self.entity().inputs.as_ref().and_then(|inputs| inputs.current());
        payload.and_then(|payload| Reader::new(payload).get().ok()).unwrap_or_default()
    }

    /// The input for this tick, only if it was made for this tick. Use it for what must not happen twice.
    pub fn fresh_input(&self) -> Option<P::Input> {
        self.entity().inputs.as_ref().filter(|inputs| inputs.is_fresh(self.scene.tick)).map(|_| self.input())
    }

    /// Moves there. Clients glide to the new position.
    #[inline]
    pub fn set_position(&mut self, position: DVec3) {
        self.entity_mut().body.transform.position = self.me().container().frame.to_local(position);
    }

    /// Moves there. Clients jump.
    pub fn teleport(&mut self, position: DVec3) {
        // Entering the container first keeps the precision of a far jump.
        let (world, entity) = (self.scene.world, self.entity_mut());
        entity.body.enter(world.container_at(position), world);
        entity.teleported = true;
        self.set_position(position);
    }

    #[inline]
    pub fn set_rotation(&mut self, rotation: Quat) {
        let frame = self.me().container().frame;
        self.entity_mut().body.transform.rotation =
            if frame.is_rotated() { frame.rotation.as_quat().inverse() * rotation } else { rotation };
    }

    /// Tells clients, and the parts of the world ahead, how it is moving. It does not move the entity.
    #[inline]
    pub fn set_velocity(&mut self, velocity: Vec3) {
        self.entity_mut().body.transform.velocity = velocity;
    }

    /// In radians a second.
    pub fn set_angular_velocity(&mut self, spin: Vec3) {
        self.entity_mut().body.transform.angular_velocity =
            self.me().container().frame.rotation.as_quat().inverse() * spin;
    }

    pub fn set_scale(&mut self, scale: Vec3) {
        self.entity_mut().body.transform.scale = scale;
    }

    /// Removes the entity at the end of the tick. If it is a pawn, its player joins again and gets a new one.
    pub fn despawn(&mut self) {
        self.entity_mut().despawned = true;
    }

    /// Calls every client that sees the entity.
    pub fn tell_all(&mut self, call: &impl Call) {
        self.entity_mut().calls.push(OutgoingCall::new(call, 0));
    }

    /// Calls one client, if it sees the entity.
    pub fn tell(&mut self, player: PlayerId, call: &impl Call) {
        // On the wire, nobody means everybody.
        if player.0 != 0 {
            self.entity_mut().calls.push(OutgoingCall::new(call, player.0));
        }
    }

    /// Calls the player whose pawn this is, if any.
    pub fn tell_owner(&mut self, call: &impl Call) {
        self.tell(PlayerId(self.entity().body.owner), call);
    }

    /// The player whose pawn this is.
    pub fn player(&self) -> Option<&Player> {
        self.entity().session.as_ref().map(|session| &session.player)
    }

    /// What the pawn's player may see.
    pub fn view_mut(&mut self) -> Option<&mut View> {
        self.entity_mut().session.as_mut().map(|session| &mut session.view)
    }

    /// Ends the session of the pawn's player, and removes the pawn.
    pub fn kick(&mut self, code: u16, reason: &str) {
        let entity = self.entity_mut();
        if let Some(session) = &mut entity.session {
            session.kick = Some((code, reason.chars().take(1000).collect()));
            entity.despawned = true;
        }
    }

    /// Lets a player steer this entity as well as their pawn.
    ///
    /// # Panics
    /// If this is a pawn, which its own player steers.
    pub fn set_driver(&mut self, driver: Option<PlayerId>) {
        let entity = self.entity_mut();
        assert!(entity.session.is_none(), "a pawn cannot have a driver");
        entity.set_driver(driver.unwrap_or_default().0);
    }

    #[inline]
    fn entity(&self) -> &Entity {
        &self.scene.entities.owned[self.index]
    }

    #[inline]
    fn entity_mut(&mut self) -> &mut Entity {
        &mut self.scene.entities.owned[self.index]
    }
}

impl<'a, P> Deref for Context<'a, P> {
    type Target = Scene<'a>;
    fn deref(&self) -> &Scene<'a> {
        &self.scene
    }
}

impl<P> DerefMut for Context<'_, P> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.scene
    }
}
