//! Where bots walk: in straight lines, turning back at walls and at the edge of the world.
//!
//! The protocol gives a static container's name but not its shape. Without a world file, bots take the places
//! where any of them crossed a seam as the measure of a container, and range further while they find none.

use std::collections::BTreeMap;
use std::f32::consts::{FRAC_PI_2, TAU};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nebula_client::wire::ContainerRef;
use nebula_client::wire::glam::{Vec2, Vec3, Vec3Swizzles};
use nebula_world::World;
use rand::seq::IndexedRandom;

const CHECK_INTERVAL: Duration = Duration::from_millis(400);
/// Half of what a free pawn covers between checks.
const LEAST_PROGRESS: f32 = 1.0;
/// Assumed from the middle to the edge of a container in which no seam has been found.
const FIRST_REACH: f32 = 60.0;
const REACH_MARGIN: f32 = 4.0;
const REMEMBERED_SEAMS: usize = 32;

#[derive(Default)]
struct Survey {
    /// Points at which a bot came in or went out.
    seams: Vec<Vec2>,
    reach: f32,
}

/// What the bots of one thread know of the world.
pub struct Atlas {
    world: Option<Arc<World>>,
    surveys: BTreeMap<ContainerRef, Survey>,
}

impl Atlas {
    pub fn new(world: Option<Arc<World>>) -> Self {
        Self { world, surveys: BTreeMap::new() }
    }

    fn note_seam(&mut self, container: ContainerRef, point: Vec2) {
        let survey = self.surveys.entry(container).or_default();
        if survey.seams.len() == REMEMBERED_SEAMS {
            survey.seams.swap_remove(rand::random_range(0..REMEMBERED_SEAMS));
        }
        survey.seams.push(point);
        // A point near a corner may lie outside the world, and must not draw the bots further out each time.
        if survey.reach == 0.0 || point.abs().max_element() > survey.reach + 2.0 * REACH_MARGIN {
            survey.reach = point.abs().max_element();
        }
    }

    /// `boldness` stretches a guess at the container's size.
    fn is_outside(&self, container: ContainerRef, position: Vec3, boldness: f32) -> bool {
        if let (Some(world), ContainerRef::Static(index)) = (&self.world, container)
            && let Some(own) = world.containers().get(usize::from(index))
        {
            let point = own.frame.to_world(position);
            return world.containers()[usize::from(world.container_at(point))].distance(point) > 0.0;
        }
        let reach = self.surveys.get(&container).map_or(FIRST_REACH, |survey| survey.reach + REACH_MARGIN);
        position.xz().abs().max_element() > reach * boldness
    }
}

pub struct Walker {
    /// Along the world's X and Z.
    heading: Vec2,
    last: Option<(ContainerRef, Vec2)>,
    checked: (Instant, Option<Vec2>),
    /// Times that it has turned back since it last crossed a seam.
    turns: i32,
    /// Turns in a row that led further out, as they do in a rotated container.
    misses: f32,
}

impl Walker {
    pub fn new(now: Instant) -> Self {
        Self { heading: any_direction(), last: None, checked: (now, None), turns: 0, misses: 0.0 }
    }

    pub fn steer(
        &mut self,
        now: Instant,
        container: ContainerRef,
        position: Vec3,
        atlas: &mut Atlas,
    ) -> Vec2 {
        let point = position.xz();
        if let Some((left, exit)) =
            self.last.replace((container, point)).filter(|(last, _)| *last != container)
        {
            atlas.note_seam(left, exit);
            atlas.note_seam(container, point);
            (self.turns, self.checked) = (0, (now, None));
        }
        if now - self.checked.0 < CHECK_INTERVAL {
            return self.heading;
        }
        let (_, Some(before)) = std::mem::replace(&mut self.checked, (now, Some(point))) else {
            return self.heading;
        };

        let boldness = 1.5_f32.powi((self.turns - 2).clamp(0, 8));
        if point.distance(before) < LEAST_PROGRESS {
            self.heading = any_direction();
        } else if atlas.is_outside(container, position, boldness) && point.length() > before.length() {
            let seams = atlas.surveys.get(&container).map_or(&[][..], |survey| &survey.seams);
            let target = match seams.choose(&mut rand::rng()) {
                Some(seam) if rand::random_bool(0.5) && seam.length() < point.length() => *seam,
                _ => any_direction() * point.length() * rand::random_range(0.0..0.7),
            };
            self.heading =
                Vec2::from_angle(self.misses * FRAC_PI_2).rotate((target - point).normalize_or(Vec2::X));
            self.turns += i32::from(self.misses == 0.0);
            self.misses += 1.0;
            // The next stretch is spent on the turn itself, so it says nothing about the new heading.
            self.checked.1 = None;
        } else {
            self.misses = 0.0;
        }
        self.heading
    }
}

fn any_direction() -> Vec2 {
    Vec2::from_angle(rand::random_range(0.0..TAU))
}
