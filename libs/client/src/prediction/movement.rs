//! What a game supplies so that its pawn or vehicle can be predicted.

use nebula_wire::glam::{DVec3, Vec3};
use nebula_wire::{DecodeError, Reader, Wire, method_hash};

use nebula_world::Frame;

use super::trails::Trails;
use crate::pose::Space;
use crate::{Pose, Replica, View};

/// How one kind of steered entity moves. [`Movement::step`] should call the function that the prefab's `tick`
/// calls on the worker.
pub trait Movement {
    type Input: for<'a> Wire<'a>;
    /// What the movement carries from one tick to the next, besides the pose.
    type State: Clone + PartialEq;

    /// Reads what the prefab's `write_owner_state` wrote. `pose` has the worker's position. Its rotation and
    /// velocity are the client's best guess, so set them here if the next step depends on them.
    fn read(&self, reader: &mut Reader<'_>, pose: &mut Pose) -> Result<Self::State, DecodeError>;

    /// Runs one tick. It is run again for the same tick after a correction, so it must have no other effects.
    fn step(&self, pose: &mut Pose, state: &mut Self::State, input: &Self::Input, step: &Step<'_>);

    /// The entity has gone through a portal. Its pose is seen to; turn whatever directions the state holds, as the worker does.
    fn cross(&self, _state: &mut Self::State, _mapping: &Frame) {}

    /// The distance between centres within which `other` affects a step. None if it never does.
    fn reach(&self, _other: &Replica) -> Option<f32> {
        None
    }

    /// The size of `other`'s hold, if the entity can board it. With it, boarding and leaving are predicted; without,
    /// they arrive as corrections.
    fn hold(&self, _other: &Replica) -> Option<Vec3> {
        None
    }
}

/// A server event, kept until its tick is confirmed.
pub(super) struct Scheduled {
    pub tick: u32,
    pub type_id: u32,
    pub payload: Vec<u8>,
}

/// What a step can see.
pub struct Step<'a> {
    pub tick: u32,
    pub view: &'a View,
    pub(super) net_id: u64,
    pub(super) space: Space,
    pub(super) neighbours: &'a [u64],
    pub(super) events: &'a [Scheduled],
    pub(super) trails: &'a Trails,
}

impl<'a> Step<'a> {
    /// The entity being predicted, as the worker last described it.
    pub fn me(&self) -> &'a Replica {
        self.view.replica(self.net_id).expect("only an entity in view is predicted")
    }

    /// The entity that it is aboard.
    pub fn carrier(&self) -> Option<&'a Replica> {
        self.view.replica(self.space.carrier?)
    }

    /// The key of the scope that the step is in, which says whose level to collide with. Empty for the public world.
    pub fn scope_key(&self) -> &'a str {
        self.view.scope_key(self.scope())
    }

    fn scope(&self) -> u64 {
        let guess = |net_id| self.view.guess(net_id, self.tick);
        let outermost = self.space.carrier.and_then(|carrier| guess(carrier)?.in_world(guess));
        outermost.map_or(self.space.scope, |carrier| carrier.scope)
    }

    /// Entities that may be within [`Movement::reach`], in order of id. Each pose is a guess at the end of the
    /// previous tick, in the predicted entity's space.
    pub fn near(&self) -> impl Iterator<Item = (&'a Replica, Pose)> {
        let guess = |net_id| self.view.guess(net_id, self.tick.wrapping_sub(1));
        let scope = self.scope();
        self.neighbours.iter().filter_map(move |id| {
            let pose = guess(*id)?;
            pose.in_world(guess).filter(|pose| self.view.is_solid_in(scope, pose))?;
            Some((self.view.replica(*id)?, pose.in_space(self.space, self.view, guess)?))
        })
    }

    /// What the worker's `EntityRef::agreed_position` gives for one of [`Step::near`], as far as is known.
    pub fn agreed_position(&self, other: &Replica) -> Option<DVec3> {
        let guess = |net_id| self.view.guess(net_id, self.tick.wrapping_sub(1));
        let earlier = self.trails.before(other, self.tick.wrapping_sub(1));
        let pose = match earlier {
            Some((tick, container, transform)) => self
                .view
                .place(*container, transform)?
                .coasted(f64::from(self.tick.wrapping_sub(*tick)) - 1.0),
            None => guess(other.net_id)?,
        };
        Some(pose.in_space(self.space, self.view, guess)?.position)
    }

    /// The server events named `method` that the worker scheduled for this tick.
    pub fn events<E: for<'b> Wire<'b>>(&self, method: &str) -> impl Iterator<Item = E> {
        let due = self.events.iter().filter(move |event| event.tick == self.tick);
        due.filter(move |event| event.type_id == method_hash(method))
            .filter_map(|event| Reader::new(&event.payload).get().ok())
    }
}
