//! One rapier world, kept equal to the bodies that are put in it at each step.

use foldhash::fast::FixedState;
use glam::{DVec3, Vec3};
use indexmap::IndexMap;
use nebula_wire::TICK_RATE;
use nebula_world::{Shape, World};
use rapier3d_f64::prelude::{PhysicsWorld, Pose, RigidBody, RigidBodyBuilder, RigidBodyHandle};

use crate::level::Level;
use crate::{Body, WORLD_SPACE, colliders};

const STEP_SECONDS: f64 = 1.0 / TICK_RATE as f64;
/// Entities store `f32`s, so a value that comes back this close to what was written has not been changed.
const ROUNDING: f32 = 1e-4;
/// rapier's own limit is 400 m/s, which is less than what falls out of a fast ship has.
const MAX_SPEED: f64 = 100_000.0;
/// A body this small is swept against moving bodies too, not only against fixed ones.
const BULLET_REACH: f32 = 0.3;
/// Stands in for rolling resistance, without which a ball never rests.
const SPIN_DAMPING: f64 = 1.0;
/// How far a body can go in one step beyond what its velocity says: it may be struck, or shoved out of another.
const SLACK: f64 = 1.0;
/// A ghost's pose can jump by this many ticks of travel when datagrams bunch up.
const BUNCHED_TICKS: f64 = 4.0;

/// rapier may need this many steps after a change to wake what it touches. After that a step would do nothing.
const SETTLING_STEPS: u32 = 3;

struct Tracked {
    handle: RigidBodyHandle,
    /// As last taken or, for a kinematic body, put.
    last: Body,
    reach: f64,
    is_listed: bool,
}

pub struct Space {
    physics: PhysicsWorld,
    tracked: IndexMap<u64, Tracked, FixedState>,
    level: Level,
    /// Steps since a body came, went, moved or was awake.
    still_steps: u32,
}

impl Space {
    pub fn new(gravity: DVec3, floor: Option<f64>) -> Self {
        let mut physics = PhysicsWorld { gravity, ..PhysicsWorld::default() };
        physics.integration_parameters.dt = STEP_SECONDS;
        physics.integration_parameters.normalized_max_linear_velocity = MAX_SPEED;
        if let Some(height) = floor {
            physics.insert_collider(colliders::floor(height), None);
        }
        Self { physics, tracked: IndexMap::default(), level: Level::default(), still_steps: 0 }
    }

    pub fn put(&mut self, body: &Body, world: &World) {
        let physics = &mut self.physics;
        if self.tracked.get(&body.id).is_none_or(|tracked| has_moved(&tracked.last, body)) {
            self.still_steps = 0;
        }
        let tracked = self.tracked.entry(body.id).or_insert_with(|| insert(physics, body));
        if tracked.last.dynamic != body.dynamic || !is_same_shape(tracked.last.shape, body.shape) {
            physics.remove_body(tracked.handle);
            (*tracked, self.still_steps) = (insert(physics, body), 0);
        }
        tracked.is_listed = true;
        if body.dynamic.is_none() {
            return follow(physics, tracked, body);
        }
        let is_resting = overrule(physics, tracked, body);
        if !is_resting {
            self.still_steps = 0;
        }
        if body.space == WORLD_SPACE && (!is_resting || self.level.is_surveying()) {
            self.level.load(physics, world, body.position, tracked.reach + travel(body) + SLACK);
        }
    }

    /// False if no dynamic body is left, and so the space is not needed.
    pub fn step(&mut self) -> bool {
        self.tracked.retain(|_, tracked| {
            std::mem::take(&mut tracked.is_listed) || {
                self.physics.remove_body(tracked.handle);
                self.still_steps = 0;
                false
            }
        });
        let is_needed = self.tracked.values().any(|tracked| tracked.last.dynamic.is_some());
        if is_needed {
            if self.level.is_surveying() {
                self.still_steps = 0;
            }
            self.level.end_step(&mut self.physics);
            if self.still_steps < SETTLING_STEPS {
                self.physics.step();
            }
            self.still_steps += 1;
        }
        is_needed
    }

    pub fn take(&mut self, body: &mut Body) {
        let tracked = &mut self.tracked[&body.id];
        let rigid = &self.physics.bodies[tracked.handle];
        if rigid.is_sleeping() {
            (body.velocity, body.spin) = (Vec3::ZERO, Vec3::ZERO);
        } else {
            (body.position, body.rotation) = (rigid.translation(), rigid.rotation().as_quat());
            (body.velocity, body.spin) = (rigid.linvel().as_vec3(), rigid.angvel().as_vec3());
        }
        tracked.last = *body;
    }
}

fn insert(physics: &mut PhysicsWorld, body: &Body) -> Tracked {
    let reach = body.shape.iter().map(Shape::reach).fold(0.0, f32::max);
    let builder = match body.dynamic {
        Some(_) => RigidBodyBuilder::dynamic()
            .linvel(body.velocity.as_dvec3())
            .angvel(body.spin.as_dvec3())
            .angular_damping(SPIN_DAMPING)
            .ccd_enabled(reach < BULLET_REACH),
        None if body.id == body.space => RigidBodyBuilder::fixed(),
        None => RigidBodyBuilder::kinematic_position_based(),
    };
    let handle = physics.insert_body(builder.pose(pose(body)));
    for part in colliders::parts(body.shape, body.dynamic) {
        physics.insert_collider(part, Some(handle));
    }
    Tracked { handle, last: *body, reach: reach.into(), is_listed: true }
}

/// Sweeps a kinematic body to its new pose, unless it has jumped there: that would launch what it touched.
fn follow(physics: &mut PhysicsWorld, tracked: &mut Tracked, body: &Body) {
    if has_moved(&tracked.last, body) {
        if tracked.last.position.distance(body.position) > travel(body) * BUNCHED_TICKS + SLACK {
            // Unlike a move, a removal wakes whatever rested on it.
            physics.remove_body(tracked.handle);
            *tracked = insert(physics, body);
        } else {
            physics.bodies[tracked.handle].set_next_kinematic_position(pose(body));
            tracked.last = *body;
        }
    }
}

/// Applies what the game has done to a dynamic body since the last step. Returns whether the body is at rest.
fn overrule(physics: &mut PhysicsWorld, tracked: &Tracked, body: &Body) -> bool {
    let differs = |old: Vec3, new: Vec3| !old.abs_diff_eq(new, ROUNDING * old.length().max(1.0));
    if has_moved(&tracked.last, body) {
        let rigid: &mut RigidBody = &mut physics.bodies[tracked.handle];
        // Waking a body that is awake puts off its rest, and far out in a large container rounding alone gets here.
        rigid.set_position(pose(body), rigid.is_sleeping());
    }
    if differs(tracked.last.velocity, body.velocity) {
        physics.bodies[tracked.handle].set_linvel(body.velocity.as_dvec3(), true);
    }
    if differs(tracked.last.spin, body.spin) {
        physics.bodies[tracked.handle].set_angvel(body.spin.as_dvec3(), true);
    }
    physics.bodies[tracked.handle].is_sleeping()
}

fn has_moved(old: &Body, new: &Body) -> bool {
    let is_same_turn = |rotation| old.rotation.abs_diff_eq(rotation, ROUNDING);
    old.position.distance(new.position) >= ROUNDING.into()
        || !(is_same_turn(new.rotation) || is_same_turn(-new.rotation))
}

fn is_same_shape(old: &[Shape], new: &[Shape]) -> bool {
    std::ptr::eq(old, new) || old == new
}

fn travel(body: &Body) -> f64 {
    f64::from(body.velocity.length()) * STEP_SECONDS
}

fn pose(body: &Body) -> Pose {
    Pose::from_parts(body.position, body.rotation.as_dquat().normalize())
}
