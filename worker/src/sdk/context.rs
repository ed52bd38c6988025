//! What an entity can do in its tick.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use nebula_wire::glam::{DVec3, Quat, Vec3};
use nebula_wire::mesh::View;
use nebula_wire::{ContainerRef, Reader, TICK_SECONDS, Tick, Transform, method_hash};

use super::{Address, Call, EntityId, EntityRef, OutgoingCall, Packed, Player, PlayerId, Prefab, Scene};
use crate::runtime::{Entity, Mail, Rest, StoreMail};
use crate::stage::{Kinematics, MAX_REWIND_TICKS, Reach, Strike, Vantage};

/// The running entity and, by dereference, the [`Scene`] around it. Poses are in its own space: the
/// world's or, while it is aboard a carrier, the carrier's.
pub struct Context<'a, P> {
    pub(super) scene: Scene<'a>,
    index: usize,
    prefab: PhantomData<P>,
}

impl<'a, P: Prefab> Context<'a, P> {
    #[inline]
    pub(crate) fn new(scene: Scene<'a>) -> Self {
        Self { index: scene.running.expect("an entity is running"), scene, prefab: PhantomData }
    }

    #[inline]
    pub fn me(&self) -> EntityRef<'_> {
        let body = &self.entity().body;
        EntityRef { body, pose: body.pose(), vantage: self.vantage(), space: self.space_id(), inward: None }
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

    /// The length of this tick, which is longer for an entity with an interval.
    #[inline]
    pub fn seconds(&self) -> f32 {
        f32::from(self.entity().interval) * TICK_SECONDS
    }

    /// Moves there. Clients glide to the new position.
    #[inline]
    pub fn set_position(&mut self, position: DVec3) {
        let frame = self.scene.world.frame(self.entity().body.container);
        self.transform_mut().position = frame.to_local(position);
    }

    /// Moves there, and off each carrier whose hold that is outside, without taking on its speed. Clients jump.
    pub fn teleport(&mut self, position: DVec3) {
        let (world, pose) = (self.scene.world, self.entity().body.pose());
        let (mut container, mut motion) = (pose.container, pose.in_space(world));
        motion.frame.origin = position;
        for (carrier, outer) in self.vantage().carriers(container) {
            if carrier.prefab.hold.is_some_and(|hold| hold.depth_of(motion.frame.origin) >= 0.0) {
                break;
            }
            motion = motion.out_of(&Kinematics { frame: outer.in_space(world).frame, ..Kinematics::STILL });
            container = outer.container;
        }
        if !matches!(container, ContainerRef::Carried(_)) {
            // Straight into the new container, which keeps the precision of a far jump.
            container = self.vantage().container_near(container, motion.frame.origin);
        }
        let entity = self.entity_mut();
        entity.body.place(container, &motion, world);
        entity.teleported = true;
    }

    #[inline]
    pub fn set_rotation(&mut self, rotation: Quat) {
        let frame = self.scene.world.frame(self.entity().body.container);
        self.transform_mut().rotation =
            if frame.is_rotated() { frame.rotation.as_quat().inverse() * rotation } else { rotation };
    }

    /// Tells clients, and the parts of the world ahead, how it is moving. Only a dynamic body is moved by it.
    #[inline]
    pub fn set_velocity(&mut self, velocity: Vec3) {
        self.transform_mut().velocity = velocity;
    }

    /// Adds to the velocity.
    pub fn push(&mut self, change: Vec3) {
        self.transform_mut().velocity += change;
    }

    /// In radians a second.
    pub fn set_angular_velocity(&mut self, spin: Vec3) {
        let frame = self.scene.world.frame(self.entity().body.container);
        self.transform_mut().angular_velocity = frame.rotation.as_quat().inverse() * spin;
    }

    /// Runs the entity only on every `ticks`th tick. One that a player steers runs on all.
    pub fn set_interval(&mut self, ticks: u8) {
        let entity = self.entity_mut();
        entity.interval = if entity.inputs.is_some() { 1 } else { ticks.max(1) };
    }

    /// Stops the entity, and runs it no more until a call, a hit or a timer wakes it. One that a player steers
    /// stays awake.
    pub fn sleep(&mut self) {
        self.entity_mut().rest = Rest::Drowsy;
    }

    /// Entities with the same non-zero group that are once simulated together stay together.
    pub fn set_group(&mut self, group: u32) {
        let entity = self.entity_mut();
        entity.reannounce |= std::mem::replace(&mut entity.body.group, group) != group;
    }

    /// Fires a ray through the world as it was at `view_tick`, at most 32 ticks ago. The first entity with a
    /// shape in its way gets the call in its [`on_hit`](crate::Game::on_hit) handler, at any distance. It
    /// goes on through a portal that is open to this entity.
    ///
    /// Returns where the ray ends as far as is known here, for a tracer.
    pub fn shoot(
        &mut self,
        origin: DVec3,
        direction: DVec3,
        range: f64,
        view_tick: u32,
        call: &impl Call,
    ) -> DVec3 {
        let Some(direction) = direction.try_normalize() else { return origin };
        let newest = self.vantage().tick;
        let tick = Tick::widen(view_tick, newest).clamp(Tick(self.tick.0 - MAX_REWIND_TICKS), newest);
        origin + direction * self.strike(tick, origin, direction, range, call)
    }

    /// Gives the call to the [`on_hit`](crate::Game::on_hit) handler of every other entity whose shape is within
    /// `radius` of a point, unless a wall is between them.
    pub fn blast(&mut self, centre: DVec3, radius: f64, call: &impl Call) {
        self.strike(self.vantage().tick, centre, DVec3::ZERO, radius, call);
    }

    fn strike(&mut self, tick: Tick, origin: DVec3, direction: DVec3, range: f64, call: &impl Call) -> f64 {
        assert!(origin.is_finite() && range >= 0.0, "nothing can strike {range} m from {origin}");
        let then = Vantage { tick, ..self.vantage() };
        let space = then.space(self.space_id()).frame;
        let reach = Reach::new(
            then,
            self.scope_id(),
            space.to_world_exact(origin),
            space.rotation * direction,
            range,
        );
        let mut strike = Strike::new(self.sender(), reach, Packed::new(call));
        strike.pass_through(then, self.openings(), range);
        strike.search(then, 0);
        let length =
            strike.length + strike.onward.filter(|_| strike.victims.is_empty()).map_or(0.0, |it| it.range);
        self.scene.post.push(Mail::Strike(strike));
        length
    }

    /// As [`Scene::send`], and this entity's [`on_reply`](crate::Game::on_reply) handler is told the outcome,
    /// exactly once.
    ///
    /// # Panics
    /// If the calls and queries that it is waiting on take more than 16 KiB.
    pub fn ask<C: Call>(&mut self, to: impl Into<Address>, call: &C) {
        let (id, call) = self.await_call(call, false);
        let (from, to) = (self.sender(), self.address(to.into()));
        self.scene.post.push(Mail::Letter { from, to, call, asked: Some(id) });
    }

    /// Puts a question to each process that simulates some of the space within `radius` of a point. See
    /// [`Game::on_query`](crate::Game::on_query).
    ///
    /// # Panics
    /// As [`Context::ask`].
    pub fn query<C: Call>(&mut self, centre: DVec3, radius: f64, question: &C) {
        let (id, call) = self.await_call(question, true);
        let (scope, centre, query) = (self.scope_id(), self.to_world(centre), Some((self.sender(), id)));
        self.scene.post.push(Mail::Notice { scope, centre, radius, sequenced: false, call, query });
    }

    /// Changes this entity and `others` together, and saves the result in one transaction. The others must be near
    /// enough to be [seen](Scene::get). The game's [`on_commit`](crate::Game::on_commit) handler makes the change,
    /// and its [`on_reply`](crate::Game::on_reply) handler is told `Accepted` once no crash can undo it.
    ///
    /// # Panics
    /// If the game has no such handler, or there are more than 63 others; and as [`Context::ask`].
    pub fn commit<C: Call>(&mut self, others: &[EntityId], call: &C) {
        let is_handled = self.game.commits.contains_key(&(P::ID, C::BEHAVIOR, method_hash(C::METHOD)));
        assert!(is_handled, "add .on_commit(..) to the Game, for {} and {}", P::NAME, C::METHOD);
        assert!(others.len() < 64, "a commit covers at most 64 entities");
        let (id, call) = self.await_call(call, false);
        let (entity, others) = (self.entity().body.id, others.iter().map(|other| other.0).collect());
        self.scene.post.push(Mail::Store(StoreMail::Commit { id, entity, others, call }));
    }

    pub(super) fn await_call<C: Call>(&mut self, call: &C, is_query: bool) -> (u64, Packed) {
        let (id, call) = (self.scene.post.next_id(), Packed::new(call));
        let deadline = self.tick + (C::TIMEOUT_SECONDS / TICK_SECONDS).min(1e9) as u64;
        let has_room =
            self.entity_mut().errands.get_or_insert_default().wait_for(id, deadline, is_query, &call);
        assert!(has_room, "{} is waiting on too many calls to make another {}", P::NAME, C::METHOD);
        (id, call)
    }

    /// Makes something happen to this entity on a later tick, and tells its player now, so that the client
    /// predicts it on the same tick. A tick has room for four events, and a fifth moves to the next.
    ///
    /// # Panics
    /// If the entity's events take more than 768 bytes, as they are repeated to the player on every tick.
    pub fn schedule<E: Call>(&mut self, ticks_ahead: u8, event: &E) {
        let tick = self.tick + u64::from(ticks_ahead.max(1));
        let has_room = self.entity_mut().errands.get_or_insert_default().schedule(tick, Packed::new(event));
        assert!(has_room, "{} has too many events for another {}", P::NAME, E::METHOD);
    }

    /// The events of this type that were [scheduled](Context::schedule) for this tick.
    pub fn events<E: Call>(&self) -> Vec<E> {
        let Some(errands) = &self.entity().errands else { return Vec::new() };
        let due = errands.events_at(self.tick, self.entity().interval, method_hash(E::METHOD));
        due.filter_map(|payload| Reader::new(payload).get().ok()).collect()
    }

    /// Is for clients to draw, and leaves the shape as it is.
    ///
    /// # Panics
    /// If it is not finite.
    pub fn set_scale(&mut self, scale: Vec3) {
        assert!(scale.is_finite(), "a {} cannot have a scale of {scale}", P::NAME);
        self.entity_mut().body.transform.scale = scale;
    }

    /// Removes the entity at the end of the tick. If it is a pawn, its player joins again and gets a new one.
    pub fn despawn(&mut self) {
        self.entity_mut().despawned = true;
    }

    /// Calls every client that sees the entity.
    pub fn tell_all(&mut self, call: &impl Call) {
        self.entity_mut().ties.calls.push(OutgoingCall::new(call, 0));
    }

    /// Calls one client, if it sees the entity.
    pub fn tell(&mut self, player: PlayerId, call: &impl Call) {
        // On the wire, nobody means everybody.
        if player.0 != 0 {
            self.entity_mut().ties.calls.push(OutgoingCall::new(call, player.0));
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
    pub(super) fn entity(&self) -> &Entity {
        &self.scene.entities.owned[self.index]
    }

    #[inline]
    fn transform_mut(&mut self) -> &mut Transform {
        &mut self.scene.entities.owned.undisturbed(self.index).body.transform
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
