//! Where things are, whichever container holds them.

use nebula_wire::glam::{DAffine3, DQuat, DVec3, Quat, Vec3};
use nebula_wire::{ContainerRef, TICK_SECONDS, Transform};

use nebula_world::Faces;

use crate::view::MAX_NESTING;
use crate::{Replica, View};

/// A guess goes on for as long as the slowest rate tier leaves between updates, and then stops.
pub(crate) const MAX_GUESS_TICKS: f64 = 16.0;

/// What a pose is relative to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Space {
    pub carrier: Option<u64>,
    pub scope: u64,
}

impl Space {
    pub fn aboard(net_id: u64) -> Self {
        Self { carrier: Some(net_id), scope: 0 }
    }
}

/// A place and a motion in one space: a scope, or the inside of a carrier.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pose {
    /// The entity that it is aboard. The other fields are then relative to that entity, along its axes.
    pub carrier: Option<u64>,
    /// The id of its scope, which is 0 for the public world. It is also 0 aboard a carrier, which has the scope.
    pub scope: u64,
    pub position: DVec3,
    pub rotation: Quat,
    pub velocity: Vec3,
}

impl Pose {
    /// From the inside of an entity with this pose to the space that it is in.
    pub fn frame(&self) -> DAffine3 {
        DAffine3::from_rotation_translation(self.rotation.as_dquat(), self.position)
    }

    /// The same pose as seen from outside its carrier, which is at `carrier`.
    pub fn out_of(&self, carrier: &Pose) -> Pose {
        Pose {
            carrier: carrier.carrier,
            scope: carrier.scope,
            position: carrier.position + carrier.rotation.as_dquat() * self.position,
            rotation: carrier.rotation * self.rotation,
            velocity: carrier.velocity + carrier.rotation * self.velocity,
        }
    }

    /// The same pose as seen from inside entity `net_id`, which is at `carrier` in the same space.
    pub fn within(&self, net_id: u64, carrier: &Pose) -> Pose {
        let back = carrier.rotation.conjugate();
        Pose {
            carrier: Some(net_id),
            scope: 0,
            position: back.as_dquat() * (self.position - carrier.position),
            rotation: back * self.rotation,
            velocity: back * (self.velocity - carrier.velocity),
        }
    }

    /// The same pose on the other side of a portal, which is in `scope`.
    pub fn through(&self, faces: &Faces, scope: u64) -> Pose {
        let mapping = faces.mapping();
        Pose {
            carrier: None,
            scope,
            position: mapping.to_world_exact(self.position),
            rotation: mapping.rotation.as_quat() * self.rotation,
            velocity: mapping.rotation.as_quat() * self.velocity,
        }
    }

    pub(crate) fn space(&self) -> Space {
        Space { carrier: self.carrier, scope: self.scope }
    }

    /// In its scope's space, given where each carrier is.
    pub(crate) fn in_world(mut self, carrier_at: impl Fn(u64) -> Option<Pose>) -> Option<Pose> {
        for _ in 0..MAX_NESTING {
            let Some(carrier) = self.carrier else { return Some(self) };
            self = self.out_of(&carrier_at(carrier)?);
        }
        None
    }

    /// In another space, given where each carrier is. It is seen through a portal if need be.
    pub(crate) fn in_space(
        self,
        space: Space,
        view: &View,
        carrier_at: impl Fn(u64) -> Option<Pose> + Copy,
    ) -> Option<Pose> {
        match space.carrier {
            _ if space == self.space() => Some(self),
            None => view.seen_from(space.scope, self.in_world(carrier_at)?),
            Some(id) => {
                let carrier = carrier_at(id)?.in_world(carrier_at)?;
                Some(view.seen_from(carrier.scope, self.in_world(carrier_at)?)?.within(id, &carrier))
            }
        }
    }

    pub(crate) fn coasted(self, ticks: f64) -> Pose {
        Pose { position: self.position + self.velocity.as_dvec3() * ticks * f64::from(TICK_SECONDS), ..self }
    }

    /// Both poses are in one space.
    pub(crate) fn lerp(&self, to: &Pose, part: f64) -> Pose {
        Pose {
            carrier: to.carrier,
            scope: to.scope,
            position: self.position.lerp(to.position, part),
            rotation: self.rotation.slerp(to.rotation, part as f32),
            velocity: self.velocity.lerp(to.velocity, part as f32),
        }
    }
}

impl View {
    /// A replica's newest pose, in the space that it is in.
    pub fn pose(&self, replica: &Replica) -> Option<Pose> {
        self.place(replica.container, &replica.transform)
    }

    /// Where an entity will be at the end of `tick` if it keeps its velocity.
    pub fn guess(&self, net_id: u64, tick: u32) -> Option<Pose> {
        let replica = self.replica(net_id)?;
        let ahead = replica.tick.map_or(0, |known| tick.wrapping_sub(known) as i32);
        let limit = 2.0 * MAX_GUESS_TICKS;
        Some(self.pose(replica)?.coasted(f64::from(ahead).clamp(-limit, limit)))
    }

    pub(crate) fn place(&self, container: ContainerRef, transform: &Transform) -> Option<Pose> {
        let (Space { carrier, scope }, frame) = self.anchor(container)?;
        Some(Pose {
            carrier,
            scope,
            position: frame.transform_point3(transform.position.as_dvec3()),
            rotation: DQuat::from_mat3(&frame.matrix3).as_quat() * transform.rotation,
            velocity: transform.velocity,
        })
    }
}
