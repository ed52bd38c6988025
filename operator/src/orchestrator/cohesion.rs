//! Containers that a cohesion group has straddled for long enough to be placed as one.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nebula_world::ContainerIndex;

/// A group that is only passing a seam is through it by then.
const BINDS_AFTER: Duration = Duration::from_secs(5);
/// Outlasts the heartbeats that miss a group while its containers move.
const LINGERS: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Cohesion {
    /// For each pair of containers: when a group began to straddle them, and when it last did.
    ties: BTreeMap<(ContainerIndex, ContainerIndex), (Instant, Instant)>,
}

impl Cohesion {
    pub fn note(&mut self, now: Instant, mut containers: Vec<ContainerIndex>) {
        containers.sort_unstable();
        for pair in containers.windows(2) {
            self.ties.entry((pair[0], pair[1])).or_insert((now, now)).1 = now;
        }
    }

    /// A number for each container that is tied to others, which they share.
    pub fn groups(&mut self, now: Instant) -> BTreeMap<ContainerIndex, u32> {
        self.ties.retain(|_, (_, last)| now - *last < LINGERS);
        let mut tied: BTreeMap<ContainerIndex, Vec<ContainerIndex>> = BTreeMap::new();
        for (&(a, b), _) in self.ties.iter().filter(|(_, (first, last))| *last - *first >= BINDS_AFTER) {
            tied.entry(a).or_default().push(b);
            tied.entry(b).or_default().push(a);
        }
        let mut groups = BTreeMap::new();
        while let Some((first, mut reached)) = tied.pop_first() {
            groups.insert(first, first.into());
            while let Some(container) = reached.pop() {
                groups.insert(container, first.into());
                reached.extend(tied.remove(&container).into_iter().flatten());
            }
        }
        groups
    }
}
