//! Shots and blasts, against the world as it was.

use nebula_wire::glam::DVec3;
use nebula_wire::{Tick, wire_structs};

use super::grid::Found;
use super::{Body, Opening, Space, Vantage, Whereabouts};
use crate::sdk::Packed;

const MAX_RANGE_METRES: f64 = 100_000.0;
const MAX_VICTIMS: usize = 2048;
/// How far a rider may lean out of its carrier, beyond the carrier's own size.
const RIDER_METRES: f64 = 8.0;

wire_structs! {
    /// A ray or, with no direction, a ball, in a scope's space.
    #[derive(Copy)]
    pub(crate) struct Reach {
        tick: Tick,
scope: u64,
 origin: DVec3,
 direction: DVec3,
 range: f64,
/// How far the ray came before a portal.
 travelled: f64,
 }

    /// It visits each worker that it reaches into, and the last one claims the victims.
    pub(crate) struct Strike {
        from: Whereabouts,
        reach: Reach,
/// The rest of a ray that ends at an open portal.
onward: Option<Reach>,
call: Packed, visited: Vec<u16>,
        /// How far a ray gets before its victim so far.
        length: f64,
        victims: Vec<Whereabouts>,
    }
}

impl Reach {
    /// A ray stops at the level's geometry.
    pub fn new(then: Vantage<'_>, scope: u64, origin: DVec3, direction: DVec3, range: f64) -> Self {
        let reach = Self {
            tick: then.tick,
            scope,
            origin,
            direction,
            range: range.min(MAX_RANGE_METRES),
            travelled: 0.0,
        };
        let wall =
            reach.is_ray().then(|| then.world.level(scope).cast(origin, direction, reach.range)).flatten();
        Self { range: wall.unwrap_or(reach.range), ..reach }
    }

    pub fn is_ray(&self) -> bool {
        self.direction != DVec3::ZERO
    }

    /// The ids, rising, of at least the bodies that it touches.
    fn suspects(&self, then: Vantage<'_>) -> Found {
        let (places, mut found) = (&then.entities.places, Found::new());
        let (end, radius) =
            (self.origin + self.direction * self.range, if self.is_ray() { 0.0 } else { self.range });
        places.along(Space::Open(self.scope), self.origin, end, radius, &mut found);
        for carrier in places.laden_carriers() {
            let frame = then.space(carrier).frame;
            let [from, to] = [self.origin, end].map(|point| frame.to_local_exact(point));
            // Another build's carrier has no hold here, and so no known size.
            let size = then.entities.body(carrier).filter(|it| it.prefab.hold.is_some());
            let size = size.map_or(f64::INFINITY, |it| 2.0 * f64::from(it.prefab.reach) + RIDER_METRES);
            let heading = (to - from).normalize_or_zero();
            let nearest = from + heading * (-from.dot(heading)).clamp(0.0, self.range);
            if nearest.length() <= size + radius {
                places.along(Space::Hold(carrier), from, to, radius, &mut found);
            }
        }
        found.sort_unstable();
        found.dedup();
        let is_overlooked =
            |body: &Body| found.binary_search(&body.id).is_err() && self.touch(then, body).is_some();
        debug_assert!(!then.entities.bodies().any(is_overlooked), "the grid has lost a victim");
        found
    }

    /// The first point of the body that it touches.
    pub fn touch(&self, then: Vantage<'_>, body: &Body) -> Option<DVec3> {
        if body.prefab.shape.is_empty() {
            return None;
        }
        let pose = body.history.at(self.tick).filter(|pose| {
            then.find_root(pose.container).is_some_and(|root| then.world.scope_of(root) == self.scope)
        })?;
        let frame = then.in_world(&pose).frame;
        let (offset, size) = (frame.origin - self.origin, f64::from(body.prefab.reach));
        let solids = body.prefab.shape.iter().map(|shape| shape.placed(&frame));
        if self.is_ray() {
            let is_near = offset.reject_from_normalized(self.direction).length_squared() <= size * size;
            let casts =
                is_near.then_some(solids)?.filter_map(|it| it.cast(self.origin, self.direction, self.range));
            return casts.reduce(f64::min).map(|distance| self.origin + self.direction * distance);
        }
        let points =
            (offset.length() <= self.range + size).then_some(solids)?.map(|it| it.closest(self.origin));
        let point = points.min_by(|a, b| a.distance(self.origin).total_cmp(&b.distance(self.origin)))?;
        let (direction, distance) = (point - self.origin).normalize_and_length();
        // Something that lies against a wall is not behind it.
        let (start, gap) = (self.origin + direction * 0.01, distance - 0.02);
        let is_sheltered = || {
            let hull = |(carrier, pose): (&Body, _)| {
                let frame = then.in_world(&pose).frame;
                carrier
                    .prefab
                    .shape
                    .iter()
                    .any(|shape| shape.placed(&frame).cast(start, direction, gap).is_some())
            };
            then.world.level(self.scope).cast(start, direction, gap).is_some()
                || then.carriers(pose.container).any(hull)
        };
        (distance <= self.range && (gap <= 0.0 || !is_sheltered())).then_some(point)
    }
}

impl Strike {
    pub fn new(from: Whereabouts, reach: Reach, call: Packed) -> Self {
        Self {
            from,
            reach,
            onward: None,
            call,
            visited: Vec::new(),
            length: reach.range,
            victims: Vec::new(),
        }
    }

    /// Ends a ray at the first opening that it enters, to go on from there if it has hit nobody. `range` is what it
    /// would have had with no wall in its way.
    pub fn pass_through(&mut self, then: Vantage<'_>, openings: &[Opening], range: f64) {
        let Reach { origin, direction, .. } = self.reach;
        let met =
            openings.iter().filter_map(|it| Some((it.faces.cast(origin, direction, self.reach.range)?, it)));
        if let Some((travelled, opening)) = met.min_by(|a, b| a.0.total_cmp(&b.0)) {
            let origin = opening.inward.to_local_exact(origin + direction * travelled);
            let direction = opening.inward.rotation.conjugate() * direction;
            self.onward = Some(Reach {
                travelled,
                ..Reach::new(then, opening.there, origin, direction, range - travelled)
            });
            (self.reach.range, self.length) = (travelled, travelled);
        }
    }

    /// Tests ghosts too, which covers whatever is between workers or leans over a seam.
    pub fn search(&mut self, then: Vantage<'_>, me: u16) {
        let suspects = self.reach.suspects(then).into_iter().filter(|id| *id != self.from.net_id);
        for body in suspects.filter_map(|id| then.entities.living(id)) {
            let Some(point) = self.reach.touch(then, body) else { continue };
            let victim = then.entities.whereabouts(body.id, me).expect("it is here");
            let distance = point.distance(self.reach.origin);
            match self.victims.iter().position(|known| known.net_id == body.id) {
                Some(known) if victim.epoch > self.victims[known].epoch => self.victims[known] = victim,
                Some(_) => {}
                None if self.reach.is_ray() => {
                    let is_first = |other: &Whereabouts| (distance, body.id) < (self.length, other.net_id);
                    if self.victims.iter().all(is_first) {
                        (self.length, self.victims) = (distance, vec![victim]);
                    }
                }
                None if self.victims.len() < MAX_VICTIMS => self.victims.push(victim),
                None => {}
            }
        }
    }
}
