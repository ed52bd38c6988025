//! The last few poses of the entities near a predicted one.

use std::collections::{BTreeMap, VecDeque};

use nebula_wire::{ContainerRef, Transform};

use crate::{Replica, is_after};

/// A replay starts within a tick or two of the newest pose.
const LENGTH: usize = 5;

type Sample = (u32, ContainerRef, Transform);

#[derive(Default)]
pub(super) struct Trails(BTreeMap<u64, VecDeque<Sample>>);

impl Trails {
    /// Returns whether the entity has changed course, so that guesses made before are wrong.
    pub fn note(&mut self, replica: &Replica, tick: u32) -> bool {
        let trail = self.0.entry(replica.net_id).or_default();
        let has_turned = trail.back().is_none_or(|(.., last)| last.velocity != replica.transform.velocity);
        trail.drain(..trail.len().saturating_sub(LENGTH - 1));
        trail.push_back((tick, replica.container, replica.transform));
        has_turned
    }

    pub fn keep(&mut self, sorted_ids: &[u64]) {
        self.0.retain(|net_id, _| sorted_ids.binary_search(net_id).is_ok());
    }

    /// The last pose from before `tick`, unless that is the replica's own.
    pub fn before(&self, replica: &Replica, tick: u32) -> Option<&Sample> {
        replica.tick.filter(|newest| !is_after(tick, *newest))?;
        self.0.get(&replica.net_id)?.iter().rfind(|(at, ..)| is_after(tick, *at))
    }
}
