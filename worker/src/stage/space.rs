//! Converting between spaces: a scope's, and each carrier's own.

use nebula_wire::glam::{DVec3, Quat, Vec3};
use nebula_wire::{ContainerRef, Tick};
use nebula_world::{Atlas, Frame};

use super::{Body, Entities};
use crate::sdk::PrefabInfo;

/// How many carriers an entity can be inside.
const MAX_DEPTH: usize = 8;

/// The carrier's net id, or 0 for the world.
#[inline]
pub(crate) fn carrier_of(container: ContainerRef) -> u64 {
    if let ContainerRef::Carried(carrier) = container { carrier } else { 0 }
}

/// What entities can touch each other in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    /// All of a scope that is not aboard a carrier.
    Open(u64),
    Hold(u64),
}

impl Space {
    #[inline]
    pub fn of(container: ContainerRef, world: &Atlas) -> Self {
        match container {
            ContainerRef::Carried(carrier) => Self::Hold(carrier),
            _ => Self::Open(world.scope_of(container)),
        }
    }
}

/// As on the wire: the velocity is along the axes of the space, and the rest is local to the container.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Pose {
    pub container: ContainerRef,
    pub position: Vec3,
    pub rotation: Quat,
    pub velocity: Vec3,
    pub spin: Vec3,
}

impl Pose {
    #[inline]
    pub fn position_in_space(&self, world: &Atlas) -> DVec3 {
        world.frame(self.container).to_world(self.position)
    }

    pub fn in_space(&self, world: &Atlas) -> Kinematics {
        let outer = world.frame(self.container);
        Kinematics {
            frame: outer.child(self.position.as_dvec3(), self.rotation.as_dquat().normalize()),
            velocity: self.velocity,
            spin: outer.rotation.as_quat() * self.spin,
        }
    }
}

/// A frame and how it moves, all in one space.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kinematics {
    pub frame: Frame,
    pub velocity: Vec3,
    pub spin: Vec3,
}

impl Kinematics {
    pub const STILL: Self = Self { frame: Frame::IDENTITY, velocity: Vec3::ZERO, spin: Vec3::ZERO };

    /// From a carrier's space to the one that the carrier is in.
    pub fn out_of(&self, carrier: &Self) -> Self {
        let (frame, turn) = (carrier.frame.child(self.frame.origin, self.frame.rotation), carrier.turn());
        let velocity = carrier.velocity_at(frame.origin) + turn * self.velocity;
        Self { frame, velocity, spin: carrier.spin + turn * self.spin }
    }

    /// The opposite of [`Kinematics::out_of`].
    pub fn inside(&self, carrier: &Self) -> Self {
        let back = carrier.turn().inverse();
        Self {
            frame: self.frame.relative_to(&carrier.frame),
            velocity: back * (self.velocity - carrier.velocity_at(self.frame.origin)),
            spin: back * (self.spin - carrier.spin),
        }
    }

    /// Into another scope. `mapping` is where its own lies in that.
    pub fn across(&self, mapping: &Frame) -> Self {
        self.out_of(&Self { frame: *mapping, ..Self::STILL })
    }

    fn turn(&self) -> Quat {
        self.frame.rotation.as_quat()
    }

    fn velocity_at(&self, point: DVec3) -> Vec3 {
        self.velocity + self.spin.cross((point - self.frame.origin).as_vec3())
    }
}

/// The world as it stood at the end of a tick.
#[derive(Clone, Copy)]
pub(crate) struct Vantage<'a> {
    pub entities: &'a Entities,
    pub world: &'a Atlas,
    pub tick: Tick,
}

impl<'a> Vantage<'a> {
    /// The carriers that a container is inside, innermost first, as far as they are known.
    pub fn carriers(self, mut container: ContainerRef) -> impl Iterator<Item = (&'a Body, Pose)> {
        let next = move || {
            let ContainerRef::Carried(id) = container else { return None };
            let carrier = self.entities.body(id)?;
            let pose = carrier.history.nearest(self.tick);
            container = pose.container;
            Some((carrier, pose))
        };
        std::iter::from_fn(next).take(MAX_DEPTH)
    }

    /// The container of a scope around a container, if every carrier between them is known.
    #[inline]
    pub fn find_root(self, container: ContainerRef) -> Option<ContainerRef> {
        let outermost = match container {
            ContainerRef::Carried(_) => self.carriers(container).last()?.1.container,
            _ => container,
        };
        matches!(outermost, ContainerRef::Static(_) | ContainerRef::Runtime(_)).then_some(outermost)
    }

    #[inline]
    pub fn knows(self, container: ContainerRef) -> bool {
        self.find_root(container).is_some()
    }

    #[inline]
    pub fn root(self, container: ContainerRef) -> ContainerRef {
        self.find_root(container).unwrap_or(ContainerRef::Static(0))
    }

    #[inline]
    pub fn scope(self, container: ContainerRef) -> u64 {
        self.world.scope_of(self.root(container))
    }

    /// The container that a point of the same scope belongs to, or `near`'s if the scope has none left.
    pub fn container_near(self, near: ContainerRef, point: DVec3) -> ContainerRef {
        let root = self.root(near);
        self.world.container_at(self.world.scope_of(root), point).unwrap_or(root)
    }

    pub fn in_world(self, pose: &Pose) -> Kinematics {
        let carriers = self.carriers(pose.container);
        carriers
            .fold(pose.in_space(self.world), |inner, (_, outer)| inner.out_of(&outer.in_space(self.world)))
    }

    /// Where a space lies in the world.
    pub fn space(self, space: u64) -> Kinematics {
        let carrier = self.entities.body(space);
        carrier.map_or(Kinematics::STILL, |carrier| self.in_world(&carrier.history.nearest(self.tick)))
    }

    pub fn seen_from(self, space: u64, pose: &Pose) -> Kinematics {
        match space {
            _ if space == carrier_of(pose.container) => pose.in_space(self.world),
            0 => self.in_world(pose),
            _ => self.in_world(pose).inside(&self.space(space)),
        }
    }

    /// A carrier fits only in a larger hold, so carriers never hold each other.
    pub fn has_room_for(self, carrier: u64, rider: &PrefabInfo) -> bool {
        let volume = |prefab: &PrefabInfo| prefab.hold.map_or(0.0, |hold| hold.size.element_product());
        let is_larger = self.entities.body(carrier).is_some_and(|it| volume(&it.prefab) > volume(rider));
        // The rider may bring riders of its own.
        let limit = if rider.hold.is_some() { MAX_DEPTH / 2 } else { MAX_DEPTH };
        is_larger && self.carriers(ContainerRef::Carried(carrier)).count() < limit
    }
}

#[cfg(test)]
mod tests {
    use nebula_wire::glam::DQuat;

    use super::*;

    #[test]
    fn what_leaves_a_turning_carrier_keeps_the_speed_of_the_place_where_it_stood() {
        let frame = Frame { origin: DVec3::X * 1e7, rotation: DQuat::from_rotation_y(90f64.to_radians()) };
        let ship = Kinematics { frame, velocity: Vec3::X * 1000.0, spin: Vec3::Y };
        let rider = Kinematics {
            frame: Frame { origin: DVec3::Z * 10.0, ..Frame::IDENTITY },
            velocity: Vec3::Z,
            spin: Vec3::ZERO,
        };
        let outside = rider.out_of(&ship);
        assert!(outside.frame.origin.distance(DVec3::X * (1e7 + 10.0)) < 1e-6);
        assert!(outside.velocity.distance(Vec3::new(1001.0, 0.0, -10.0)) < 1e-3);
        let back = outside.inside(&ship);
        assert!(back.frame.origin.distance(rider.frame.origin) < 1e-6);
        assert!(back.velocity.distance(rider.velocity) < 1e-3 && back.spin.length() < 1e-6);
    }
}
