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
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const CHECK_INTERVAL: Duration = Duration::from_millis(400);
/// Half of what a free pawn covers between checks.
const LEAST_PROGRESS: f32 = 1.0;
/// Assumed from the middle to the edge of a container in which no seam has been found. Too much costs little,
/// as the first bot to find one turns the others back.
const FIRST_REACH: f32 = 300.0;
const REACH_MARGIN: f32 = 4.0;
const REMEMBERED_SEAMS: usize = 32;

#[derive(Default)]
struct Survey {
    /// Points at which a bot came in or went out.
    seams: Vec<Vec2>,
    /// How near the middle each neighbour has been met. The least is kept, because a seam seems to go on beyond
    /// the edge of the world, and crossings there must not draw the bots further out.
    neighbours: BTreeMap<ContainerRef, f32>,
}

/// What the bots of one thread know of the world.
pub struct Atlas {
    world: Option<Arc<World>>,
    surveys: BTreeMap<ContainerRef, Survey>,
    random: StdRng,
}

impl Atlas {
    pub fn new(world: Option<Arc<World>>, seed: u64) -> Self {
        Self { world, surveys: BTreeMap::new(), random: StdRng::seed_from_u64(seed) }
    }

    fn note_seam(&mut self, container: ContainerRef, neighbour: ContainerRef, point: Vec2) {
        let survey = self.surveys.entry(container).or_default();
        if survey.seams.len() == REMEMBERED_SEAMS {
            survey.seams.swap_remove(self.random.random_range(0..REMEMBERED_SEAMS));
        }
        survey.seams.push(point);
        let nearest = survey.neighbours.entry(neighbour).or_insert(f32::MAX);
        *nearest = nearest.min(point.abs().max_element());
    }

    fn any_direction(&mut self) -> Vec2 {
        Vec2::from_angle(self.random.random_range(0.0..TAU))
    }

    /// A place to turn back to from `point`: half the time, a seam.
    fn inward_target(&mut self, container: ContainerRef, point: Vec2) -> Vec2 {
        let seams = self.surveys.get(&container).map_or(&[][..], |survey| &survey.seams);
        match seams.choose(&mut self.random) {
            Some(seam) if self.random.random_bool(0.5) && seam.length() < point.length() => *seam,
            _ => self.any_direction() * point.length() * self.random.random_range(0.0..0.7),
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
        let neighbours =
            self.surveys.get(&container).into_iter().flat_map(|survey| survey.neighbours.values());
        let reach =
            neighbours.copied().reduce(f32::max).map_or(FIRST_REACH, |furthest| furthest + REACH_MARGIN);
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
    /// Where it came aboard the ship that it is in.
    hatch: Option<Vec2>,
}

impl Walker {
    pub fn new(now: Instant) -> Self {
        Self { heading: Vec2::ZERO, last: None, checked: (now, None), turns: 0, misses: 0.0, hatch: None }
    }

    pub fn steer(
        &mut self,
        now: Instant,
        container: ContainerRef,
        position: Vec3,
        atlas: &mut Atlas,
    ) -> Vec2 {
        let point = position.xz();
        // A ship says nothing of the world's shape, so it goes back out the way that it came in.
        if let ContainerRef::Carried(_) = container {
            let hatch = *self.hatch.get_or_insert(point);
            return (hatch + hatch.normalize_or(Vec2::X) * 2.0 - point).normalize_or_zero();
        }
        if self.hatch.take().is_some() {
            (self.heading, self.checked) = (-self.heading, (now, None));
        }
        if self.last.is_none() {
            self.heading = atlas.any_direction();
        }
        if let Some((left, exit)) =
            self.last.replace((container, point)).filter(|(last, _)| *last != container)
        {
            atlas.note_seam(left, container, exit);
            atlas.note_seam(container, left, point);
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
            self.heading = atlas.any_direction();
        } else if atlas.is_outside(container, position, boldness) && point.length() > before.length() {
            let target = atlas.inward_target(container, point);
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

#[cfg(test)]
mod tests {
    use nebula_client::wire::Now;
    use nebula_world::WorldSpec;

    use super::*;

    /// Walks 100 bots for five minutes on four cells. Returns their crossings, and where they end up.
    fn walk(cell_metres: f64, has_file: bool, seed: u64) -> (usize, Vec<Vec2>) {
        let world = Arc::new(World::new(&WorldSpec::grid(2, cell_metres)).unwrap());
        let (mut atlas, started) = (Atlas::new(has_file.then(|| world.clone()), seed), Now::real().mono);
        let spawn = |index: usize| (Walker::new(started), world.containers()[index % 4].frame.origin);
        let (mut bots, mut crossings): (Vec<_>, _) = ((0..100).map(spawn).collect(), 0);
        for step in 0..1500 {
            for (walker, point) in &mut bots {
                let index = world.container_at(*point);
                let local = world.containers()[usize::from(index)].frame.to_local(*point);
                let now = started + Duration::from_millis(200) * step;
                let metre = walker.steer(now, ContainerRef::Static(index), local, &mut atlas);
                *point += Vec3::new(metre.x, 0.0, metre.y).as_dvec3();
                crossings += usize::from(world.container_at(*point) != index);
            }
        }
        (crossings, bots.into_iter().map(|(_, point)| point.as_vec3().xz()).collect())
    }

    #[test]
    fn bots_keep_crossing_seams_and_stay_spread_over_the_world() {
        for (cell_metres, has_file) in [(20.0, false), (250.0, false), (20.0, true), (250.0, true)] {
            let (crossings, points) = walk(cell_metres, has_file, 1);
            let cells_walked = 100.0 * 1500.0 / cell_metres;
            assert!(crossings as f64 > cells_walked / 3.0, "{crossings} in {cell_metres} m, {has_file}");
            let distances = points.iter().map(|point| f64::from(point.abs().max_element()) / cell_metres);
            let spread_out = distances.filter(|distance| (0.25..1.6).contains(distance)).count();
            assert!(spread_out >= 60, "{spread_out} in {cell_metres} m, {has_file}");
        }
    }
}
