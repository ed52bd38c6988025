//! Which container a point belongs to: the deepest that holds it, then the smallest; if none holds it, the nearest.

use glam::DVec3;

use crate::Container;

/// A set of containers in one space.
pub(crate) trait Layout {
    type Id: Copy + Ord;

    /// Visits the containers around `point`. `visit` returns how far from the point the search must still look.
    fn around(&self, point: DVec3, visit: impl FnMut(Self::Id, &Container) -> f64);

    fn owner_of(&self, point: DVec3) -> Option<Self::Id> {
        let mut best = None;
        self.around(point, |id, container| {
            let key = (container.distance(point).max(0.0), container.rank(), id);
            best.insert(best.filter(|best| *best <= key || key.0.is_nan()).unwrap_or(key)).0
        });
        best.map(|(.., id)| id)
    }

    /// How far `point` can move and be sure to still belong to `current`; at most 0 if it does not now.
    fn room_in(&self, current: Self::Id, container: &Container, point: DVec3) -> f64 {
        let (own, rank) = (container.distance(point), (container.rank(), current));
        let mut clearance = f64::INFINITY;
        self.around(point, |id, other| {
            if id != current {
                let theirs = other.distance(point);
                // Outside every box the nearer one wins, and a step changes each distance by at most its length.
                let to_midway = (theirs - own) / 2.0;
                let outranks = (other.rank(), id) < rank;
                clearance = clearance.min(if outranks { to_midway.min(theirs) } else { to_midway.max(-own) });
            }
            clearance.max(2.0 * clearance + own).max(0.0)
        });
        clearance
    }
}
