//! Which gateways want which entities.

use std::collections::BTreeMap;
use std::ops::{BitAnd, BitOr, Not};

use foldhash::{HashMap, HashSet};
use nebula_peers::Peer;
use nebula_wire::glam::{DVec3, Vec3};
use nebula_wire::mesh::SPARSE_METRES;
use nebula_wire::{Grid, InterestResync, InterestSubscribe, SubscribeFlags, region_set_hash};

use super::Entity;

/// How far an entity that only sparse gateways hold may go between two calls of [`Watchers::hearing`].
pub(super) const UNHEARD_METRES: f32 = 1.0;

/// A set of gateway slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct GatewaySet(u128);

impl GatewaySet {
    pub fn of(slot: Option<u8>) -> Self {
        Self(slot.map_or(0, |slot| 1 << slot))
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn slots(mut self) -> impl Iterator<Item = u8> {
        std::iter::from_fn(move || {
            let slot = (self.0 != 0).then(|| self.0.trailing_zeros() as u8)?;
            self.0 &= self.0 - 1;
            Some(slot)
        })
    }

    #[inline]
    pub fn peers(self) -> impl Iterator<Item = Peer> {
        self.slots().map(Peer::Gateway)
    }
}

impl BitOr for GatewaySet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for GatewaySet {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for GatewaySet {
    type Output = Self;
    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// The gateways that have been told of an entity.
#[derive(Default)]
pub(crate) struct Watchers {
    pub holding: GatewaySet,
    /// Those that have no client near it, and where in its container they last heard that it was.
    sparse: GatewaySet,
    pub heard_at: Vec3,
    pub far: GatewaySet,
    /// The last of its far tier's periods in which it was sent.
    pub far_period: u64,
    /// The region and the version of the subscriptions for which `holding` is right.
    pub valid_for: Option<(u64, u64)>,
}

impl Watchers {
    /// A gateway says so again after each spawn, so nothing here need follow `holding`.
    pub fn set_pace(&mut self, slot: u8, is_sparse: bool) {
        let gateway = GatewaySet::of(Some(slot));
        self.sparse = if is_sparse { self.sparse | gateway } else { self.sparse & !gateway };
    }

    #[inline]
    pub fn are_all_sparse(&self) -> bool {
        (self.holding & !self.sparse).is_empty()
    }

    /// The gateways that are to get a sequenced entry with this position.
    #[inline]
    pub fn hearing(&mut self, position: Vec3) -> GatewaySet {
        if position.distance_squared(self.heard_at) < (SPARSE_METRES - UNHEARD_METRES).powi(2) {
            return self.holding & !self.sparse;
        }
        self.heard_at = position;
        self.holding
    }
}

#[derive(Default)]
struct Subscription {
    seq: u32,
    regions: HashSet<u64>,
    /// The set as an update that has not been committed yet would leave it.
    staged: Option<(u32, HashSet<u64>)>,
    foci: Vec<u64>,
    entities: HashSet<u64>,
}

#[derive(Default)]
pub(crate) struct Subscriptions {
    gateways: BTreeMap<u8, Subscription>,
    by_region: HashMap<u64, GatewaySet>,
    by_entity: HashMap<u64, GatewaySet>,
    version: u64,
    /// Those whose gateways have changed since the last tick.
    pub changed_regions: Vec<u64>,
    pub changed_entities: Vec<u64>,
}

/// What gateways clamp an entity's radius to, plus the margins within which they keep and expect it.
const MAX_RADIUS: f32 = 1024.0;
const RADIUS_MARGIN: f32 = 48.0;
/// A focus does not say what scope it is in, but few of another's seem this near. Gateways sort out those that do.
const SCOPE_RADIUS: f32 = 1e6;

impl Subscriptions {
    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn linked(&self) -> GatewaySet {
        self.gateways.keys().fold(GatewaySet::default(), |set, slot| set | GatewaySet::of(Some(*slot)))
    }

    pub fn open(&mut self, slot: u8) {
        self.gateways.insert(slot, Subscription::default());
        self.version += 1;
    }

    pub fn close(&mut self, slot: u8) {
        let Some(old) = self.gateways.remove(&slot) else { return };
        reindex(&mut self.by_region, slot, &old.regions, &HashSet::default());
        reindex(&mut self.by_entity, slot, &old.entities, &HashSet::default());
        self.version += 1;
    }

    /// Returns the entities that the gateway has just asked for by name. After an error the set is as it was.
    pub fn apply(&mut self, slot: u8, update: InterestSubscribe) -> Result<Vec<u64>, InterestResync> {
        let held = self.gateways.entry(slot).or_default();
        let resync = InterestResync { have_seq: held.seq };
        let describes = |set: &HashSet<u64>| {
            set.len() == update.set_count as usize && region_set_hash(set) == update.set_hash
        };
        let staged = held.staged.take().filter(|(seq, _)| *seq == update.seq);
        let mut regions = match staged {
            _ if !update.grid.matches(&Grid::STANDARD) => return Err(resync),
            Some((_, regions)) => regions,
            None if update.flags.has(SubscribeFlags::FULL) => HashSet::default(),
            None if update.base_seq == held.seq => held.regions.clone(),
            None if update.seq == held.seq && describes(&held.regions) => return Ok(Vec::new()),
            None => return Err(resync),
        };
        regions.extend(&update.add);
        update.remove.iter().for_each(|region| _ = regions.remove(region));
        if !update.flags.has(SubscribeFlags::COMMIT) {
            held.staged = Some((update.seq, regions));
            return Ok(Vec::new());
        }
        if !describes(&regions) {
            return Err(resync);
        }

        let entities: HashSet<u64> = update.entities.iter().copied().collect();
        let named = update.entities.into_iter().filter(|id| !held.entities.contains(id)).collect();
        self.changed_regions.extend(held.regions.symmetric_difference(&regions));
        self.changed_entities.extend(held.entities.symmetric_difference(&entities));
        reindex(&mut self.by_region, slot, &held.regions, &regions);
        reindex(&mut self.by_entity, slot, &held.entities, &entities);
        *held = Subscription { seq: update.seq, regions, staged: None, foci: update.foci, entities };
        self.version += 1;
        Ok(named)
    }

    /// The gateways that should hold an entity that is in `region`, of the scope with that salt.
    pub fn wanting(&self, entity: &Entity, region: u64, salt: u64) -> GatewaySet {
        let relevance = entity.body.prefab.relevance;
        if relevance.always && salt == 0 {
            return self.linked();
        }
        let radius =
            if relevance.always { Some(SCOPE_RADIUS) } else { relevance.radius.map(|it| it.min(MAX_RADIUS)) };
        let in_sight = radius.map(|radius| {
            // From anywhere in the region, since this is not asked again until the entity leaves it.
            let (min, max) = Grid::STANDARD.bounds(region ^ salt);
            let half = (max - min).with_y(0.0) / 2.0;
            self.focused_near(salt, min.with_y(0.0) + half, f64::from(radius + RADIUS_MARGIN) + half.length())
        });
        let sets =
            [self.by_region.get(&region).copied(), self.by_entity.get(&entity.body.id).copied(), in_sight];
        let own = GatewaySet::of(entity.session.as_ref().and_then(|session| session.gateway_slot));
        sets.into_iter().flatten().fold(own, BitOr::bitor)
    }

    /// The gateways that asked for an entity by its id.
    pub fn naming(&self, id: u64) -> GatewaySet {
        self.by_entity.get(&id).copied().unwrap_or_default()
    }

    /// Another scope's focus, with this one's salt taken out, is as good as anywhere in 2^64 regions.
    pub fn focused_near(&self, salt: u64, point: DVec3, radius: f64) -> GatewaySet {
        let is_near = |held: &Subscription| {
            held.foci.iter().any(|focus| Grid::STANDARD.distance(focus ^ salt, point) <= radius)
        };
        let near = self.gateways.iter().filter(|(_, held)| is_near(held));
        near.fold(GatewaySet::default(), |set, (slot, _)| set | GatewaySet::of(Some(*slot)))
    }
}

fn reindex(index: &mut HashMap<u64, GatewaySet>, slot: u8, old: &HashSet<u64>, new: &HashSet<u64>) {
    let bit = GatewaySet::of(Some(slot));
    for key in old.symmetric_difference(new) {
        let set = index.entry(*key).or_default();
        *set = if new.contains(key) { *set | bit } else { *set & !bit };
        if set.is_empty() {
            index.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: SubscribeFlags = SubscribeFlags::FULL;
    const COMMIT: SubscribeFlags = SubscribeFlags::COMMIT;

    fn update(
        seq: u32,
        flags: SubscribeFlags,
        add: &[u64],
        remove: &[u64],
        result: &[u64],
    ) -> InterestSubscribe {
        InterestSubscribe {
            seq,
            base_seq: seq - 1,
            grid: Grid::STANDARD,
            flags,
            add: add.to_vec(),
            remove: remove.to_vec(),
            set_count: result.len() as u32,
            set_hash: region_set_hash(result),
            ..Default::default()
        }
    }

    fn regions(subscriptions: &Subscriptions) -> Vec<u64> {
        let mut regions: Vec<u64> = subscriptions.by_region.keys().copied().collect();
        regions.sort();
        regions
    }

    #[test]
    fn a_split_update_is_adopted_only_when_its_commit_verifies() {
        let mut held = Subscriptions::default();
        held.apply(0, update(1, FULL, &[1, 2], &[], &[1, 2, 3])).unwrap();
        assert!(regions(&held).is_empty());
        held.apply(0, update(1, FULL | COMMIT, &[3], &[], &[1, 2, 3])).unwrap();
        assert_eq!(regions(&held), [1, 2, 3]);
        for _repeat in 0..2 {
            held.apply(0, update(2, COMMIT, &[4], &[1], &[2, 3, 4])).unwrap();
            assert_eq!(regions(&held), [2, 3, 4]);
        }
    }

    #[test]
    fn a_wrong_base_hash_or_grid_keeps_the_set_and_asks_for_a_resync() {
        let mut held = Subscriptions::default();
        held.apply(0, update(1, FULL | COMMIT, &[1], &[], &[1])).unwrap();
        held.apply(0, update(2, SubscribeFlags(0), &[7], &[], &[1, 7, 8])).unwrap();
        let other_grid = Grid { planar: false, ..Grid::STANDARD };
        for wrong in [
            update(2, COMMIT, &[8], &[], &[1, 7, 9]),
            update(2, COMMIT, &[8], &[], &[1, 7, 8]),
            update(3, COMMIT, &[2], &[], &[1, 2]),
            InterestSubscribe { grid: other_grid, ..update(2, FULL | COMMIT, &[2], &[], &[2]) },
        ] {
            assert_eq!(held.apply(0, wrong), Err(InterestResync { have_seq: 1 }));
            assert_eq!(regions(&held), [1]);
        }
    }
}
