//! Looking at an entity.

use std::any::{Any, TypeId};

use nebula_wire::glam::{DVec3, Quat, Vec3};
use nebula_wire::{DecodeError, Reader, TICK_SECONDS, Tick, Wire, Writer, from_half3, to_half3};
use nebula_world::{Container, Frame, Solid};

use super::{PlayerId, Prefab};
use crate::stage::{Body, Kinematics, Pose, Vantage, carrier_of};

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

/// An entity that can be looked at. Only its own tick and handlers can change it.
///
/// Its pose is given in the space of the entity that is looking. Another entity is seen as it was at the end
/// of the last tick, whichever of the two runs first.
#[derive(Clone, Copy)]
pub struct EntityRef<'a> {
    pub(crate) body: &'a Body,
    pub(crate) pose: Pose,
    pub(crate) vantage: Vantage<'a>,
    /// The carrier that the looker is aboard, or 0.
    pub(crate) space: u64,
    /// For one that is seen through a portal: its scope's space, as it lies in the looker's.
    pub(crate) inward: Option<&'a Frame>,
}

impl<'a> EntityRef<'a> {
    pub fn id(&self) -> EntityId {
        EntityId(self.body.id)
    }

    pub fn is<P: Prefab>(&self) -> bool {
        self.body.prefab.type_id == TypeId::of::<P>()
    }

    /// None for another prefab, and for the entity whose code is running.
    pub fn state<P: Prefab>(&self) -> Option<&'a P> {
        (self.body.state.as_deref()? as &dyn Any).downcast_ref()
    }

    /// What it was placed or spawned as.
    pub fn name(&self) -> Option<&'a str> {
        self.body.split_name().map(|(name, _)| name)
    }

    /// The key of the [scope](crate::guide::scopes) that it is in, which is empty for the public world.
    pub fn scope(&self) -> &'a str {
        self.vantage.world.scope_key(self.vantage.scope(self.pose.container))
    }

    /// The container of the world that it, or its outermost carrier, is in.
    #[inline]
    pub fn container(&self) -> &'a Container {
        let world = self.vantage.world;
        world.get(self.vantage.root(self.pose.container)).unwrap_or(&world.world().containers()[0])
    }

    /// The entity that it is aboard.
    pub fn carrier(&self) -> Option<EntityId> {
        Some(EntityId(carrier_of(self.pose.container))).filter(|carrier| carrier.0 != 0)
    }

    #[inline]
    pub fn position(&self) -> DVec3 {
        match self.shares_space(&self.pose) {
            true => self.pose.position_in_space(self.vantage.world),
            false => self.motion().frame.origin,
        }
    }

    pub fn rotation(&self) -> Quat {
        self.motion().frame.rotation.as_quat()
    }

    #[inline]
    pub fn velocity(&self) -> Vec3 {
        match self.shares_space(&self.pose) {
            true => self.pose.velocity,
            false => self.motion().velocity,
        }
    }

    /// In radians a second.
    pub fn angular_velocity(&self) -> Vec3 {
        self.motion().spin
    }

    /// Its position in its own space: its carrier's, if it is aboard one.
    pub fn local_position(&self) -> DVec3 {
        self.pose.position_in_space(self.vantage.world)
    }

    /// Its position in the world, whatever it and the looker are aboard.
    pub fn world_position(&self) -> DVec3 {
        self.in_world(self.vantage, &self.pose).frame.origin
    }

    /// Where it stood in the world at the end of a tick. None if that was in another scope, or beyond its history,
    /// which is 40 ticks for an entity with a shape or a hold, and one for any other.
    pub fn at(&self, tick: Tick) -> Option<Frame> {
        let then = Vantage { tick, ..self.vantage };
        let pose = self.body.history.at(tick).filter(|_| tick <= self.vantage.tick)?;
        (then.scope(pose.container) == self.vantage.scope(self.pose.container))
            .then(|| self.in_world(then, &pose).frame)
    }

    /// Its position a tick before [`EntityRef::position`], carried forward by its velocity. Everyone has that news
    /// in time, so contact that goes by it comes out the same wherever the two entities are simulated, and clients
    /// predict it exactly. That holds up to 66 ms of round trip between processes.
    pub fn agreed_position(&self) -> DVec3 {
        let is_same_scope =
            |then: &Pose| self.vantage.scope(then.container) == self.vantage.scope(self.pose.container);
        let then = self.body.history.at(Tick(self.vantage.tick.0 - 1));
        let Some(then) = then.filter(|then| self.shares_space(then) && is_same_scope(then)) else {
            return self.position();
        };
        // As it is sent.
        let velocity = from_half3(to_half3(then.velocity));
        then.position_in_space(self.vantage.world) + (velocity * TICK_SECONDS).as_dvec3()
    }

    /// The parts of its shape.
    pub fn solids(&self) -> impl Iterator<Item = Solid> + use<> {
        let frame = self.motion().frame;
        self.body.prefab.shape.iter().map(move |shape| shape.placed(&frame))
    }

    /// The player whose pawn it is.
    pub fn owner(&self) -> Option<PlayerId> {
        (self.body.owner != 0).then_some(PlayerId(self.body.owner))
    }

    pub fn driver(&self) -> Option<PlayerId> {
        (self.body.driver != 0).then_some(PlayerId(self.body.driver))
    }

    fn motion(&self) -> Kinematics {
        match self.inward {
            Some(_) => self.in_world(self.vantage, &self.pose).inside(&self.vantage.space(self.space)),
            None => self.vantage.seen_from(self.space, &self.pose),
        }
    }

    #[inline]
    fn shares_space(&self, pose: &Pose) -> bool {
        carrier_of(pose.container) == self.space && self.inward.is_none()
    }

    fn in_world(&self, vantage: Vantage<'_>, pose: &Pose) -> Kinematics {
        let motion = vantage.in_world(pose);
        self.inward.map_or(motion, |inward| motion.across(inward))
    }
}
