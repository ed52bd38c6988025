//! Finding the entities near a point.

use foldhash::HashMap;
use nebula_wire::glam::{DVec3, I64Vec2, Vec3Swizzles};
use nebula_world::Atlas;
use smallvec::SmallVec;

use super::{Body, Space};

/// The width of a column at each level. An entity is filed at the first whose quarter holds all of it.
const WIDTHS: [f64; 5] = [8.0, 64.0, 512.0, 4096.0, 32768.0];
/// An entity is looked for at poses up to this much older or newer than the one that it was filed at.
const SLACK_SECONDS: f32 = 0.15;

pub(crate) type Found = SmallVec<[u64; 32]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cell {
    space: Space,
    level: u8,
    column: I64Vec2,
}

#[derive(Default)]
pub(crate) struct Grid {
    cells: HashMap<Cell, SmallVec<[u64; 4]>>,
    population: [usize; WIDTHS.len()],
}

#[inline]
fn column(point: DVec3, width: f64) -> I64Vec2 {
    (point.xz() / width).floor().as_i64vec2()
}

impl Grid {
    #[inline]
    pub(super) fn file(&mut self, body: &mut Body, world: &Atlas) {
        let pose = body.history.newest();
        let size = f64::from(body.prefab.reach + pose.velocity.length() * SLACK_SECONDS);
        let level = WIDTHS.iter().position(|width| size <= width / 4.0).unwrap_or(WIDTHS.len() - 1);
        let column = column(pose.position_in_space(world), WIDTHS[level]);
        let cell = Cell { space: Space::of(pose.container, world), level: level as u8, column };
        if body.cell != Some(cell) {
            self.remove(body);
            self.cells.entry(cell).or_default().push(body.id);
            self.population[level] += 1;
            body.cell = Some(cell);
        }
    }

    pub(super) fn remove(&mut self, body: &mut Body) {
        let Some(cell) = body.cell.take() else { return };
        self.population[usize::from(cell.level)] -= 1;
        let ids = self.cells.get_mut(&cell).expect("it was filed there");
        ids.swap_remove(ids.iter().position(|id| *id == body.id).expect("it was filed there"));
        if ids.is_empty() {
            self.cells.remove(&cell);
        }
    }

    /// Adds them in no fixed order.
    pub(super) fn search(&self, space: Space, point: DVec3, radius: f64, found: &mut Found) {
        for (level, width) in (0..).zip(WIDTHS).filter(|(level, _)| self.population[usize::from(*level)] > 0)
        {
            let span = radius + width / 4.0;
            let (low, high) = (column(point - span, width), column(point + span, width));
            if (high.as_dvec2() - low.as_dvec2() + 1.0).element_product() > self.cells.len() as f64 {
                let is_in = |cell: &Cell| cell.column.cmpge(low).all() && cell.column.cmple(high).all();
                let cells = self
                    .cells
                    .iter()
                    .filter(|(cell, _)| (cell.space, cell.level) == (space, level) && is_in(cell));
                found.extend(cells.flat_map(|(_, ids)| ids).copied());
                continue;
            }
            for column in (low.x..=high.x).flat_map(|x| (low.y..=high.y).map(move |z| I64Vec2::new(x, z))) {
                found
                    .extend_from_slice(self.cells.get(&Cell { space, level, column }).map_or(&[], |ids| ids));
            }
        }
    }
}
