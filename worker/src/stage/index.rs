//! Where each body is filed, and where those with a shape lately were.

use std::collections::VecDeque;

use nebula_wire::Tick;
use nebula_wire::glam::DVec3;
use nebula_world::Atlas;

use super::grid::{Cell, Found, Grid};
use super::history::KEPT_TICKS;
use super::{Body, Space};

/// A ray is looked along in boxes of this length.
const STRIDE_METRES: f64 = 16.0;
/// About how many cells such a box has.
const CELLS_A_STRIDE: usize = 10;
/// Between two records, a history can stray this far from both.
const STRAY_METRES: f64 = 1.0;

#[derive(Default)]
pub(super) struct Index {
    /// Those with a shape are kept apart, as most searches are for them alone.
    solids: Grid,
    shapeless: Grid,
    /// The cells that solids have left, for as long as a shot can be rewound to them.
    trails: Grid,
    fading: VecDeque<(Tick, Cell, u64)>,
}

impl Index {
    /// Files a body that has just come, by all of its history.
    pub fn enter(&mut self, body: &mut Body, world: &Atlas) {
        self.file(body, world);
        if !body.prefab.shape.is_empty() {
            let (newest, mut last) = (body.history.newest_tick(), body.cell);
            for pose in
                (1..=KEPT_TICKS as u64).map_while(|ago| body.history.at(Tick(newest.0.checked_sub(ago)?)))
            {
                let cell = Cell::of(&pose, body.prefab.reach, world);
                if last.replace(cell) != Some(cell) {
                    self.leave_trail(cell, body);
                }
            }
        }
    }

    #[inline]
    pub fn file(&mut self, body: &mut Body, world: &Atlas) {
        let cell = Cell::of(body.history.newest(), body.prefab.reach, world);
        if body.cell != Some(cell) {
            if let Some(old) = body.cell.filter(|_| !body.prefab.shape.is_empty()) {
                self.leave_trail(old, body);
            }
            self.remove(body);
            self.grid_for(body).add(cell, body.id);
            body.cell = Some(cell);
        }
    }

    pub fn remove(&mut self, body: &mut Body) {
        if let Some(cell) = body.cell.take() {
            self.grid_for(body).remove(cell, body.id);
        }
    }

    pub fn fade_trails(&mut self, present: Tick) {
        while let Some((_, cell, id)) =
            self.fading.pop_front_if(|(left, ..)| present - *left > 2 * KEPT_TICKS)
        {
            self.trails.remove(cell, id);
        }
    }

    pub fn around(&self, space: Space, point: DVec3, radius: f64, only_solids: bool, found: &mut Found) {
        self.solids.search(space, point - radius, point + radius, found);
        if !only_solids {
            self.shapeless.search(space, point - radius, point + radius, found);
        }
    }

    /// Adds at least the solids of a space that are, or lately were, within `radius` of a line. Some may come twice.
    pub fn along(&self, space: Space, from: DVec3, to: DVec3, radius: f64, found: &mut Found) {
        let (strides, margin) = ((from.distance(to) / STRIDE_METRES) as usize + 1, radius + STRAY_METRES);
        for grid in [&self.solids, &self.trails] {
            let strides = if strides * CELLS_A_STRIDE < grid.occupied_cells() { strides } else { 1 };
            for stride in 0..strides {
                let [start, end] = [stride, stride + 1].map(|at| from.lerp(to, at as f64 / strides as f64));
                grid.search(space, start.min(end) - margin, start.max(end) + margin, found);
            }
        }
    }

    /// The carriers that have, or lately had, a solid aboard. Some may come twice.
    pub fn laden_carriers(&self) -> impl Iterator<Item = u64> {
        self.solids.carriers().chain(self.trails.carriers())
    }

    fn leave_trail(&mut self, cell: Cell, body: &Body) {
        self.trails.add(cell, body.id);
        self.fading.push_back((body.history.newest_tick(), cell, body.id));
    }

    fn grid_for(&mut self, body: &Body) -> &mut Grid {
        if body.prefab.shape.is_empty() { &mut self.shapeless } else { &mut self.solids }
    }
}
