//! The client's half of [`crate::movement`], for a [`Predictor`](nebula_client::Predictor).

use std::sync::Arc;

use nebula::glam::{DVec3, Vec3};
use nebula::{Call, Frame, Prefab, Shape, Solid, World};
use nebula_client::wire::{DecodeError, Reader};
use nebula_client::{Movement, Pose, Replica, Step};
use smallvec::SmallVec;

use crate::movement::{Flyer, Knock, Momentum, Obstacles, Walker, fly, turned_heading, walk};
use crate::{BODY_HEIGHT, Crate, Door, Helm, Input, Pawn, Ship};

/// Predicts a pawn.
pub struct Walking {
    world: Arc<World>,
}

impl Walking {
    pub fn new(world: Arc<World>) -> Self {
        Self { world }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stance {
    pub momentum: Momentum,
    pub is_alive: bool,
}

impl Movement for Walking {
    type Input = Input;
    type State = Stance;

    fn read(&self, reader: &mut Reader<'_>, _: &mut Pose) -> Result<Stance, DecodeError> {
        Ok(Stance { momentum: reader.get()?, is_alive: reader.get()? })
    }

    fn step(&self, pose: &mut Pose, stance: &mut Stance, input: &Input, step: &Step<'_>) {
        let Pose { position, velocity, carrier: ship, .. } = *pose;
        let mut walker = Walker { position, velocity, ship, momentum: stance.momentum };
        walker.begin_tick(step.events(Knock::METHOD));

        let mut obstacles = Obstacles::default();
        match ship {
            Some(_) => obstacles.solids.extend(placed(Ship::SHAPE, Frame::IDENTITY)),
            None => level(&self.world, step, position, walker.reach(), &mut obstacles.solids),
        }
        for (other, at) in step.near().filter(|(other, _)| shares_space(step, other, ship)) {
            let frame = Frame { origin: at.position, rotation: at.rotation.as_dquat() };
            match other.prefab_id {
                Pawn::ID => obstacles.pawns.extend(step.agreed_position(other)),
                prefab => obstacles.solids.extend(placed(shape(prefab), frame)),
            }
        }
        walk(&mut walker, &if stance.is_alive { *input } else { Input::default() }, &obstacles);
        (pose.position, pose.velocity, stance.momentum) = (walker.position, walker.velocity, walker.momentum);
        if stance.is_alive {
            pose.rotation = input.facing();
        }
    }

    fn cross(&self, stance: &mut Stance, mapping: &Frame) {
        stance.momentum.drift = mapping.rotation.as_quat() * stance.momentum.drift;
    }

    fn reach(&self, other: &Replica) -> Option<f32> {
        let reach = shape(other.prefab_id).iter().map(Shape::reach).reduce(f32::max)?;
        Some(reach + BODY_HEIGHT as f32 / 2.0)
    }

    fn hold(&self, other: &Replica) -> Option<Vec3> {
        (other.prefab_id == Ship::ID).then_some(Ship::HOLD_SIZE)
    }
}

/// Predicts a ship for the player at its helm. Its state is its heading.
pub struct Flying {
    world: Arc<World>,
}

impl Flying {
    pub fn new(world: Arc<World>) -> Self {
        Self { world }
    }
}

impl Movement for Flying {
    type Input = Helm;
    type State = f32;

    fn read(&self, reader: &mut Reader<'_>, pose: &mut Pose) -> Result<f32, DecodeError> {
        let flyer = Flyer { position: pose.position, velocity: reader.get()?, heading: reader.get()? };
        (pose.velocity, pose.rotation) = (flyer.velocity, flyer.rotation());
        Ok(flyer.heading)
    }

    fn step(&self, pose: &mut Pose, heading: &mut f32, helm: &Helm, step: &Step<'_>) {
        let mut flyer = Flyer { position: pose.position, velocity: pose.velocity, heading: *heading };
        let mut solids = SmallVec::<[Solid; 8]>::new();
        level(&self.world, step, flyer.position, flyer.reach(), &mut solids);
        fly(&mut flyer, helm, &solids);
        (pose.position, pose.velocity, pose.rotation) = (flyer.position, flyer.velocity, flyer.rotation());
        *heading = flyer.heading;
    }

    fn cross(&self, heading: &mut f32, mapping: &Frame) {
        *heading = turned_heading(*heading, mapping.rotation.as_quat());
    }
}

/// What a pawn is blocked by.
fn shape(prefab: u16) -> &'static [Shape] {
    match prefab {
        Pawn::ID => Pawn::SHAPE,
        Crate::ID => Crate::SHAPE,
        Door::ID => Door::SHAPE,
        Ship::ID => Ship::SHAPE,
        _ => &[],
    }
}

fn shares_space(step: &Step<'_>, other: &Replica, ship: Option<u64>) -> bool {
    step.view.pose(other).is_some_and(|pose| pose.carrier == ship)
}

fn placed(shapes: &[Shape], frame: Frame) -> impl Iterator<Item = Solid> {
    shapes.iter().map(move |shape| shape.placed(&frame))
}

fn level(world: &World, step: &Step<'_>, center: DVec3, reach: f64, solids: &mut impl Extend<Solid>) {
    let level = step.scope_key().split_once('/').and_then(|(template, _)| world.template(template));
    level
        .map_or(world, |level| level)
        .solids(center - reach, center + reach, |_, solid| solids.extend([*solid]));
}
