//! What the workers' game code saw in one run, and the fight as one server would have judged it. Nothing here
//! uses the mesh's own history or geometry.

use std::collections::BTreeMap;
use std::ops::Range;

use nebula_arena::{BODY_HEIGHT, BODY_RADIUS, RANGE, Report};
use nebula_wire::Tick;
use nebula_wire::glam::DVec3;
use serde::{Deserialize, Serialize};

/// How far into the other half a pawn has crossed.
const HYSTERESIS: f64 = 0.35;
const MAX_REWIND_TICKS: u64 = 32;
/// A crossing is in contact if the pawn touches another within this many ticks of it.
const CONTACT_TICKS: u64 = 6;
const TOUCHING: f64 = 2.0 * BODY_RADIUS + 0.02;

/// A [`Report`], in a form that another process can send.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Entry {
    Stood { id: u64, tick: u64, position: [f64; 3] },
    Shot { by: u64, tick: u64, view_tick: u32, origin: [f64; 3], direction: [f64; 3] },
    Hit { by: u64, tick: u64, victim: u64 },
}

impl From<Report> for Entry {
    fn from(report: Report) -> Self {
        match report {
            Report::Stood { id, tick, position, .. } => {
                Self::Stood { id: id.0, tick: tick.0, position: position.into() }
            }
            Report::Shot { by, tick, view_tick, origin, direction } => Self::Shot {
                by: by.0,
                tick: tick.0,
                view_tick,
                origin: origin.into(),
                direction: direction.into(),
            },
            Report::Hit { by, victim, tick } => Self::Hit { by: by.0, tick: tick.0, victim: victim.0 },
        }
    }
}

#[derive(Clone, Copy)]
struct Step {
    tick: u64,
    position: DVec3,
    worker: u16,
}

struct Shot {
    by: u64,
    tick: u64,
    view_tick: u32,
    origin: DVec3,
    direction: DVec3,
    worker: u16,
}

#[derive(Default)]
pub struct History {
    /// In order of tick.
    paths: BTreeMap<u64, Vec<Step>>,
    shots: Vec<Shot>,
    /// The victims of each shooter and tick.
    hits: BTreeMap<(u64, u64), Vec<u64>>,
}

pub struct Crossing {
    pub pawn: u64,
    pub tick: Tick,
    pub is_in_contact: bool,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Shots {
    pub count: usize,
    /// Those whose victim, or lack of one, is the same as in the rewind.
    pub agreed: usize,
}

impl History {
    pub fn note(&mut self, worker: u16, entry: Entry) {
        match entry {
            Entry::Stood { id, tick, position } => {
                self.paths.entry(id).or_default().push(Step { tick, position: position.into(), worker })
            }
            Entry::Shot { by, tick, view_tick, origin, direction } => self.shots.push(Shot {
                by,
                tick,
                view_tick,
                origin: origin.into(),
                direction: direction.into(),
                worker,
            }),
            Entry::Hit { by, tick, victim } => self.hits.entry((by, tick)).or_default().push(victim),
        }
    }

    /// Call it once everything has been noted.
    pub fn sort(&mut self) {
        self.paths.values_mut().for_each(|path| path.sort_by_key(|step| step.tick));
    }

    fn step(&self, pawn: u64, tick: u64) -> Option<&Step> {
        let path = self.paths.get(&pawn)?;
        path.get(path.partition_point(|step| step.tick <= tick).checked_sub(1)?)
    }

    fn steps_at(&self, tick: u64, apart_from: u64) -> impl Iterator<Item = (u64, &Step)> {
        let others = self.paths.keys().filter(move |pawn| **pawn != apart_from);
        others.filter_map(move |pawn| Some((*pawn, self.step(*pawn, tick)?)))
    }

    /// The changes of worker, and the ticks that were skipped or repeated in them.
    pub fn handovers(&self, during: &Range<u64>) -> (usize, u64) {
        let pairs = self.paths.values().flat_map(|path| path.windows(2));
        let changes = pairs.filter(|pair| pair[0].worker != pair[1].worker && during.contains(&pair[0].tick));
        changes
            .fold((0, 0), |(count, gaps), pair| (count + 1, gaps + pair[1].tick.abs_diff(pair[0].tick + 1)))
    }

    pub fn crossings(&self, during: &Range<u64>) -> Vec<Crossing> {
        let mut crossings = Vec::new();
        for (&pawn, path) in &self.paths {
            let mut side = path[0].position.x.signum();
            for step in path {
                if step.position.x * side < -HYSTERESIS {
                    side = -side;
                    let is_in_contact = (step.tick - CONTACT_TICKS..=step.tick + CONTACT_TICKS)
                        .any(|tick| self.touches(pawn, tick));
                    crossings.push(Crossing { pawn, tick: Tick(step.tick), is_in_contact });
                }
            }
        }
        crossings.retain(|crossing| during.contains(&crossing.tick.0));
        crossings
    }

    fn touches(&self, pawn: u64, tick: u64) -> bool {
        self.step(pawn, tick).is_some_and(|own| {
            self.steps_at(tick, pawn).any(|(_, other)| other.position.distance(own.position) <= TOUCHING)
        })
    }

    /// All shots, and those that hit or should have hit a pawn on another worker than the shooter's.
    pub fn judge_shots(&self, during: &Range<u64>) -> [Shots; 2] {
        let [mut all, mut across] = [Shots::default(); 2];
        for shot in self.shots.iter().filter(|shot| during.contains(&shot.tick)) {
            let expected = self.rewind(shot);
            let actual = self.hits.get(&(shot.by, shot.tick)).map_or(&[][..], Vec::as_slice);
            let is_remote =
                |victim: &u64| self.step(*victim, shot.tick).is_some_and(|it| it.worker != shot.worker);
            let is_across = expected.iter().chain(actual).any(is_remote);
            for shots in [Some(&mut all), is_across.then_some(&mut across)].into_iter().flatten() {
                shots.count += 1;
                shots.agreed += usize::from(actual == expected.as_slice());
            }
        }
        [all, across]
    }

    fn rewind(&self, shot: &Shot) -> Option<u64> {
        let seen =
            Tick::widen(shot.view_tick, Tick(shot.tick)).0.clamp(shot.tick - MAX_REWIND_TICKS, shot.tick - 1);
        let struck = self.steps_at(seen, shot.by).filter_map(|(pawn, step)| {
            Some((distance_to_pawn(shot.origin - step.position, shot.direction.normalize())?, pawn))
        });
        struck
            .filter(|(distance, _)| *distance <= RANGE)
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, pawn)| pawn)
    }
}

/// How far a ray goes to a pawn that stands at the origin.
fn distance_to_pawn(from: DVec3, direction: DVec3) -> Option<f64> {
    let half_spine = BODY_HEIGHT / 2.0 - BODY_RADIUS;
    let to_ball = |from: DVec3, along: DVec3| {
        let (a, b, c) =
            (along.length_squared(), from.dot(along), from.length_squared() - BODY_RADIUS.powi(2));
        let entry = if c <= 0.0 { 0.0 } else { (-b - (b * b - a * c).sqrt()) / a };
        // A miss makes it negative, or not a number.
        (entry >= 0.0).then_some(entry)
    };
    let side = to_ball(from.with_y(0.0), direction.with_y(0.0))
        .filter(|at| (from.y + direction.y * at).abs() <= half_spine);
    let ends = [-half_spine, half_spine].map(|y| to_ball(from - DVec3::Y * y, direction));
    side.into_iter().chain(ends.into_iter().flatten()).reduce(f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shot_is_judged_by_where_the_nearest_pawn_stood_on_the_tick_that_was_seen() {
        let mut history = History::default();
        for tick in 100..=110 {
            for (id, x, z) in [(1, -1.0, 0.0), (2, 3.0, (tick - 100) as f64 * 0.1), (3, 6.0, 0.0)] {
                history.note(u16::from(x > 0.0), Entry::Stood { id, tick, position: [x, 0.9, z] });
            }
        }
        let shots: [(u64, u32, &[u64]); 5] =
            [(106, 103, &[2]), (107, 105, &[3]), (108, 105, &[2]), (109, 103, &[2, 2]), (110, 103, &[])];
        for (tick, view_tick, victims) in shots {
            history.note(
                0,
                Entry::Shot { by: 1, tick, view_tick, origin: [-1.0, 0.9, 0.0], direction: [1.0, 0.0, 0.0] },
            );
            victims.iter().for_each(|&victim| history.note(1, Entry::Hit { by: 1, tick, victim }));
        }
        let [_, across] = history.judge_shots(&(0..200));
        assert_eq!((across.count, across.agreed), (5, 2));
        assert_eq!(distance_to_pawn(DVec3::Y * 2.9, DVec3::NEG_Y).map(|it| (it * 1e6).round()), Some(2e6));
        assert_eq!(distance_to_pawn(DVec3::new(-5.0, 0.95, 0.0), DVec3::X), None);
    }
}
