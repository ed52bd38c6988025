//! Finding the entities near a point.

use std::collections::BTreeMap;

use foldhash::HashMap;
use nebula_wire::glam::{DVec3, IVec2, Vec3Swizzles};
use nebula_world::Atlas;
use smallvec::SmallVec;

use super::{Pose, Space};

/// The width of a column at each level. An entity is filed at the first whose quarter holds all of it.
const WIDTHS: [f64; 5] = [8.0, 64.0, 512.0, 4096.0, 32768.0];
/// An entity is looked for at poses up to this much older or newer than the one that it was filed at.
const SLACK_SECONDS: f32 = 0.15;

pub(crate) type Found = SmallVec<[u64; 32]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cell {
    space: Space,
    level: u8,
    column: IVec2,
}

impl Cell {
    #[inline]
    pub fn of(pose: &Pose, reach: f32, world: &Atlas) -> Self {
        let size = f64::from(reach + pose.velocity.length() * SLACK_SECONDS);
        let level = WIDTHS.iter().position(|width| size <= width / 4.0).unwrap_or(WIDTHS.len() - 1);
        let column = column(pose.position_in_space(world), WIDTHS[level]);
        Self { space: Space::of(pose.container, world), level: level as u8, column }
    }

    /// Its corners, and the speed up to which it will do for an entity of that reach.
    pub fn limits(&self, reach: f32) -> (DVec3, DVec3, f32) {
        let width = WIDTHS[usize::from(self.level)];
        let low = (self.column.as_dvec2() * width).extend(0.0).xzy();
        let speed = ((width as f32 / 4.0 - reach) / SLACK_SECONDS).max(0.0);
        (low.with_y(f64::NEG_INFINITY), (low + width).with_y(f64::INFINITY), speed)
    }
}

#[inline]
fn column(point: DVec3, width: f64) -> IVec2 {
    (point.xz() / width).floor().as_ivec2()
}

/// An id can be filed several times, in one cell too.
#[derive(Default)]
pub(crate) struct Grid {
    cells: HashMap<Cell, SmallVec<[u64; 4]>>,
    population: [usize; WIDTHS.len()],
    /// How many are filed aboard each carrier.
    aboard: BTreeMap<u64, usize>,
}

impl Grid {
    pub(super) fn add(&mut self, cell: Cell, id: u64) {
        self.cells.entry(cell).or_default().push(id);
        self.population[usize::from(cell.level)] += 1;
        if let Space::Hold(carrier) = cell.space {
            *self.aboard.entry(carrier).or_default() += 1;
        }
    }

    pub(super) fn remove(&mut self, cell: Cell, id: u64) {
        self.population[usize::from(cell.level)] -= 1;
        let ids = self.cells.get_mut(&cell).expect("it was filed there");
        ids.swap_remove(ids.iter().position(|filed| *filed == id).expect("it was filed there"));
        if ids.is_empty() {
            self.cells.remove(&cell);
        }
        if let Space::Hold(carrier) = cell.space
            && self.aboard.get_mut(&carrier).is_some_and(|count| std::mem::replace(count, *count - 1) == 1)
        {
            self.aboard.remove(&carrier);
        }
    }

    pub(super) fn occupied_cells(&self) -> usize {
        self.cells.len()
    }

    /// The carriers that have something filed aboard.
    pub(super) fn carriers(&self) -> impl Iterator<Item = u64> {
        self.aboard.keys().copied()
    }

    /// Adds those that may reach into a box, in no fixed order.
    pub(super) fn search(&self, space: Space, low: DVec3, high: DVec3, found: &mut Found) {
        for (level, width) in (0..).zip(WIDTHS).filter(|(level, _)| self.population[usize::from(*level)] > 0)
        {
            let (low, high) = (column(low - width / 4.0, width), column(high + width / 4.0, width));
            if (high.as_dvec2() - low.as_dvec2() + 1.0).element_product() > self.cells.len() as f64 {
                let is_in = |cell: &Cell| cell.column.cmpge(low).all() && cell.column.cmple(high).all();
                let cells = self
                    .cells
                    .iter()
                    .filter(|(cell, _)| (cell.space, cell.level) == (space, level) && is_in(cell));
                found.extend(cells.flat_map(|(_, ids)| ids).copied());
                continue;
            }
            for column in (low.x..=high.x).flat_map(|x| (low.y..=high.y).map(move |z| IVec2::new(x, z))) {
                found
                    .extend_from_slice(self.cells.get(&Cell { space, level, column }).map_or(&[], |ids| ids));
            }
        }
    }
}
