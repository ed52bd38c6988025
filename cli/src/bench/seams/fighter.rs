//! A player who runs back and forth over the seam, firing, and notes what that was like.

use std::sync::Arc;
use std::time::Duration;

use nebula_arena::prediction::Walking;
use nebula_arena::{FIRE, Input};
use nebula_client::{Client, Event, Interpolator, Predictor};
use nebula_sim::{Brain, Conditions};
use nebula_wire::glam::{DVec3, Vec3};
use nebula_wire::{Now, Tick};
use nebula_world::World;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::field::{FRONT_METRES, front_of};

/// Each way between a player and the gateway.
pub const LINE: Conditions = Conditions {
    latency: Duration::from_millis(30),
    jitter: Duration::from_millis(5),
    loss: 0.02,
    duplication: 0.0,
};
/// How far a fighter runs beyond the seam.
const DEPTH: std::ops::Range<f64> = 3.0..5.0;
/// How far to either side of a target it aims. A pawn's radius is 0.4 m, so many shots only just hit or miss.
const SCATTER: f64 = 0.55;
/// The share of frames on which it aims and pulls the trigger. The gun takes 30 ticks to reload.
const TRIGGER: f64 = 0.2;

#[derive(Default)]
pub struct Notes {
    pub pawn: u64,
    /// For each reported tick, in order: the error of the prediction that was held, and of the first.
    pub errors: Vec<(Tick, [f32; 2])>,
    /// Whose update was late, its tick, and the stall in seconds.
    pub stalls: Vec<(u64, Tick, f32)>,
}

pub struct Fighter {
    pub notes: Notes,
    pub crossings: usize,
    predictor: Predictor<Walking>,
    scene: Interpolator,
    front: f64,
    goal: Option<DVec3>,
    /// Two, so that where it runs does not depend on whom it sees.
    legs: Pcg64,
    arms: Pcg64,
}

impl Fighter {
    pub fn new(number: usize, seed: u64, world: Arc<World>) -> Self {
        let mut legs = Pcg64::seed_from_u64(nebula_wire::mix(seed) ^ number as u64);
        Self {
            notes: Notes::default(),
            crossings: 0,
            predictor: Predictor::pawn(Walking::new(world)),
            scene: Interpolator::default(),
            front: front_of(number),
            goal: None,
            arms: Pcg64::seed_from_u64(legs.random()),
            legs,
        }
    }

    fn heading(&mut self, own: DVec3) -> Vec3 {
        let has_arrived = self.goal.is_some_and(|goal| own.x * goal.x.signum() >= goal.x.abs());
        self.crossings += usize::from(has_arrived);
        if has_arrived || self.goal.is_none() {
            let x = -own.x.signum() * self.legs.random_range(DEPTH);
            let z = self.front + FRONT_METRES * self.legs.random_range(-0.5..0.5);
            self.goal = Some(DVec3::new(x, own.y, z.clamp(own.z - 4.0, own.z + 4.0)));
        }
        // It heads a little past its goal, so that it does not turn sharply as it gets there.
        let goal = self.goal.unwrap_or(own);
        (goal + DVec3::X * goal.x.signum() - own).with_y(0.0).normalize_or_zero().as_vec3()
    }

    /// At someone across the seam, where that player is drawn.
    fn aim(&mut self, own: DVec3, client: &Client) -> Option<Vec3> {
        let others = client.view().replicas().filter(|other| other.net_id != self.notes.pawn);
        let drawn = others.filter_map(|other| self.scene.pose(client.view(), other.net_id));
        let across = drawn.map(|pose| pose.position).filter(|other| other.x * own.x < 0.0);
        let line = across.min_by(|a, b| a.distance(own).total_cmp(&b.distance(own)))? - own;
        let aside = line.cross(DVec3::Y).normalize_or_zero() * self.arms.random_range(-SCATTER..SCATTER);
        Some((line + aside).as_vec3())
    }
}

impl Brain for Fighter {
    fn on_event(&mut self, now: Now, event: Event<'_>) {
        self.predictor.handle(&event);
        if let Some(late) = self.scene.handle(now, &event).filter(|arrival| !arrival.stall.is_zero()) {
            self.notes.stalls.push((
                late.net_id,
                Tick::widen(late.tick, Tick::at(now.wall)),
                late.stall.as_secs_f32(),
            ));
        }
    }

    /// One frame for each tick, as in a game at 60 frames a second.
    fn think(&mut self, now: Now, client: &mut Client) {
        if client.next_input_at().is_some_and(|at| at > now.mono) {
            return;
        }
        self.scene.advance(now);
        self.notes.pawn = client.view().pawn().map_or(self.notes.pawn, |pawn| pawn.net_id);
        let mut input = Input { view_tick: self.scene.view_tick().unwrap_or_default(), ..Input::default() };
        if let Some(own) = self.predictor.present().map(|(pose, _)| pose.position) {
            let heading = self.heading(own);
            (input.move_x, input.move_z) = (heading.x, heading.z);
            let aim = self.arms.random_bool(TRIGGER).then(|| self.aim(own, client)).flatten();
            input = aim.map_or(input, |aim| Input { buttons: FIRE, ..input.aimed(aim) });
        }
        self.predictor.advance(now, client, |_| input);
        let verdicts = self.predictor.verdicts().iter();
        self.notes.errors.extend(
            verdicts.map(|it| {
                (Tick::widen(it.tick, Tick::at(now.wall)), [it.error as f32, it.first_error as f32])
            }),
        );
    }
}
