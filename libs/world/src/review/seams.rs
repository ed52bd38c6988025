//! The soft part of the seam contract. docs/worlds.md explains the figures.

use glam::{DVec3, dvec3};

use super::boxes::Block;
use super::{Review, Severity, length, tenths};
use crate::world::TOUCH_SLACK;
use crate::{Container, SeamSpec};

/// Between workers.
const ROUND_TRIP_SECONDS: f64 = 0.040;
const TICK_SECONDS: f64 = 1.0 / 60.0;
/// How old an entity's state is when the far side first uses it.
const STALENESS_SECONDS: f64 = ROUND_TRIP_SECONDS / 2.0 + TICK_SECONDS;
/// Time for a ghost to be noticed, sent, and sent again if it is lost.
const LEAST_APPROACH_MS: u32 = 100;
/// A link has 64 reliable packets in flight. A crossing takes about one, and half are left for other traffic.
const CROSSINGS_A_SECOND: f64 = 64.0 / 2.0 / ROUND_TRIP_SECONDS;

const RUNNING_SPEED: f64 = 5.0;
/// Runners in a crowd, to a square metre.
const CROWD_DENSITY: f64 = 1.0;
const EYE_HEIGHT: f64 = 1.5;
/// Sight lines start this far into each side, clear of a wall on its border.
const STANDING_BACK: f64 = 1.0;
/// Shared among all the world's seams.
const SIGHT_LINES: f64 = 1e6;

struct Passage<'a> {
    index: usize,
    container: &'a Container,
    spec: &'a SeamSpec,
    sides: [Block; 2],
}

impl Review<'_> {
    pub(super) fn check_seams(&mut self) {
        let (spec, containers) = (self.spec, self.world.containers());
        let passages = containers.iter().enumerate().filter_map(|(index, container)| {
            let sides = container.seam?.between.map(|side| Block::from(&containers[usize::from(side)]));
            Some(Passage { index, container, spec: spec.containers[index].seam.as_ref()?, sides })
        });
        let passages: Vec<Passage> = passages.collect();
        let viewpoints = (SIGHT_LINES / passages.len() as f64).sqrt().clamp(4.0, 32.0) as usize;
        for passage in &passages {
            if self.is_full() {
                return;
            }
            self.check_contact(passage);
            self.check_sight(passage, viewpoints);
            self.check_speed(passage);
            self.check_throughput(passage);
        }
        // Last, so that they crowd out no warning.
        passages.iter().for_each(|passage| self.note_speed(passage));
    }

    fn check_contact(&mut self, passage: &Passage) {
        for (side, id) in passage.sides.iter().zip(&passage.spec.between) {
            let gap = Block::from(passage.container).separation(side);
            if gap > TOUCH_SLACK {
                let message = format!(
                    "the seam {:?} ends {} short of {id:?}; extend it, or name the container that it touches",
                    passage.container.id,
                    length(gap)
                );
                self.warn("SeamDetached", passage.index, "seam.between", message);
            }
        }
    }

    fn check_sight(&mut self, passage: &Passage, viewpoints: usize) {
        if passage.spec.closable {
            return;
        }
        let [near, far] = passage.sides.map(|side| {
            let points = passage.eye_level(viewpoints).map(|point| side.nearest(point, STANDING_BACK));
            points.collect::<Vec<_>>()
        });
        let is_open = |from: DVec3, to: DVec3| {
            let (direction, range) = (to - from).normalize_and_length();
            self.world.cast(from, direction, range).is_none()
        };
        let open: usize = near.iter().map(|from| far.iter().filter(|to| is_open(*from, **to)).count()).sum();
        if open > 0 {
            let [first, second] = &passage.spec.between;
            let message = format!(
                "the seam {:?} does not occlude: {open} of {} sight lines between {first:?} and {second:?} are \
                 open, and a hit along one takes up to {:.0} ms longer to confirm; block them with `geometry`, \
                 or set `closable: true` if a door does",
                passage.container.id,
                viewpoints * viewpoints,
                ROUND_TRIP_SECONDS * 1000.0
            );
            self.warn("SeamOpen", passage.index, "seam", message);
        }
    }

    fn check_speed(&mut self, passage: &Passage) {
        let (id, speed) = (&passage.container.id, passage.spec.max_speed.unwrap_or(RUNNING_SPEED));
        if passage.spec.approach_ms < LEAST_APPROACH_MS {
            let message = format!(
                "the seam {id:?} asks for {} ms of approach, too little for a ghost to arrive; set `approachMs` \
                 to at least {LEAST_APPROACH_MS}",
                passage.spec.approach_ms
            );
            self.warn("SeamApproach", passage.index, "seam.approachMs", message);
        }
        if speed > passage.clean_speed() {
            let message = format!(
                "the seam {id:?} is clean up to {} m/s; at {speed} m/s expect corrections of up to {} for \
                 whatever swerves on its way in; lengthen it from {} to {}, or keep the approach straight",
                tenths(passage.clean_speed()),
                length(speed * STALENESS_SECONDS),
                length(passage.length()),
                length(speed * passage.approach_seconds())
            );
            self.warn("SeamShort", passage.index, "seam", message);
        }
    }

    fn note_speed(&mut self, passage: &Passage) {
        let clean = passage.clean_speed();
        if passage.spec.max_speed.is_none() && clean >= RUNNING_SPEED {
            let message = format!(
                "the seam {:?} is clean up to {} m/s; above that expect corrections from {}; set `maxSpeed` to \
                 have it checked",
                passage.container.id,
                tenths(clean),
                length(clean * STALENESS_SECONDS)
            );
            self.add(Severity::Note, "SeamSpeed", passage.index, "seam", message);
        }
    }

    fn check_throughput(&mut self, passage: &Passage) {
        let width = || passage.container.size.x * passage.container.size.z / passage.length();
        let (rate, claim, fix) = match passage.spec.crossings_per_second {
            Some(rate) => (f64::from(rate), "expects", "spread them over more seams"),
            None => (
                width() * RUNNING_SPEED * CROWD_DENSITY,
                "is wide enough for",
                "narrow it, or give the real peak as `crossingsPerSecond`",
            ),
        };
        if rate > CROSSINGS_A_SECOND {
            let message = format!(
                "the seam {:?} {claim} {rate:.0} crossings a second, and two workers are good for about \
                 {CROSSINGS_A_SECOND:.0}, so each second of that delays handovers by {:.0} ms; {fix}",
                passage.container.id,
                (rate / CROSSINGS_A_SECOND - 1.0) * 1000.0
            );
            self.warn("SeamThroughput", passage.index, "seam", message);
        }
    }
}

impl Passage<'_> {
    /// The shortest way from one side to the other. A seam that straddles their border counts in full.
    fn length(&self) -> f64 {
        let [first, second] = &self.sides;
        match first.separation(second) {
            apart if apart > TOUCH_SLACK => apart,
            _ => {
                let across = (second.frame.origin - first.frame.origin).normalize_or(DVec3::X);
                Block::from(self.container).chord(across)
            }
        }
    }

    fn approach_seconds(&self) -> f64 {
        f64::from(self.spec.approach_ms.max(LEAST_APPROACH_MS)) / 1000.0
    }

    /// Up to this speed the whole approach happens inside the seam, so it does not rest on a projected path.
    fn clean_speed(&self) -> f64 {
        self.length() / self.approach_seconds()
    }

    /// Points at eye level, evenly spread along both of the seam's horizontal axes.
    fn eye_level(&self, count: usize) -> impl Iterator<Item = DVec3> {
        let Container { size, frame, .. } = self.container;
        let height = (EYE_HEIGHT - size.y * 0.5).min(0.0);
        let spread = move |step: usize| ((step % count) as f64 + 0.5) / count as f64 - 0.5;
        // A stride that shares no factor with the count, so that z also takes each step once.
        let stride = (count * 3 / 8..).find(|stride: &usize| {
            (2..=*stride).all(|d| !stride.is_multiple_of(d) || !count.is_multiple_of(d))
        });
        let stride = stride.expect("some number is prime to the count");
        (0..count).map(move |at| {
            frame.to_world_exact(dvec3(spread(at) * size.x, height, spread(at * stride) * size.z))
        })
    }
}
