//! The far tier: entities that a client knows as a pose and nothing else.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nebula_transport::Delivery;
use nebula_wire::glam::DVec3;
use nebula_wire::{FarEntities, FarEntry, FarState, Message, Now};

use super::client::ClientSlot;
use super::{Gateway, Table};

const MAX_PER_CLIENT: usize = 64;
/// An entity that moved to a worker which this gateway does not hear from is dropped after this many updates.
const MISSED_UPDATES: f32 = 3.0;

struct FarEntity {
    epoch: u32,
    state: FarState,
    stamp: u64,
    until: Instant,
}

/// What a client was last sent of a far entity.
#[derive(Default)]
pub struct FarSent {
    stamp: u64,
    epoch: u32,
}

#[derive(Default)]
pub struct FarTier {
    entities: Table<u64, FarEntity>,
    /// Each one's scope and net id.
    by_scope: BTreeSet<(u64, u64)>,
    stamp: u64,
    /// Something has changed since clients were last served.
    pub stirred: bool,
}

impl FarEntity {
    fn scope(&self) -> u64 {
        self.state.instance_id.unwrap_or(0)
    }
}

impl FarTier {
    pub fn update(&mut self, now: Now, entries: Vec<FarEntry>) {
        for FarEntry { net_id, epoch, state } in entries {
            if self.entities.get(&net_id).is_some_and(|held| held.epoch > epoch) {
                continue;
            }
            let Some(state) = state else {
                self.remove(net_id);
                continue;
            };
            let patience = Duration::try_from_secs_f32((MISSED_UPDATES / state.far_rate).clamp(1.0, 600.0))
                .unwrap_or_default();
            (self.stamp, self.stirred) = (self.stamp + 1, true);
            let entity = FarEntity { epoch, state, stamp: self.stamp, until: now.mono + patience };
            let scope = entity.scope();
            if let Some(old) = self.entities.insert(net_id, entity) {
                self.by_scope.remove(&(old.scope(), net_id));
            }
            self.by_scope.insert((scope, net_id));
        }
    }

    pub fn remove(&mut self, net_id: u64) {
        if let Some(old) = self.entities.swap_remove(&net_id) {
            self.stirred = self.by_scope.remove(&(old.scope(), net_id));
        }
    }

    pub fn expire(&mut self, now: Now) {
        let expired = self.entities.iter().filter(|(_, entity)| now.mono >= entity.until);
        expired
            .map(|(net_id, _)| *net_id)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|net_id| self.remove(net_id));
    }
}

impl Gateway {
    /// Chooses a client's far tier: the nearest of those in range that it does not hold.
    pub(super) fn evaluate_far(&mut self, slot: ClientSlot, foci: &[DVec3]) {
        let client = &mut self.clients[slot];
        if self.far.entities.is_empty() && client.far.is_empty() {
            return;
        }
        let mut in_range: Vec<(f64, u64)> = Vec::new();
        let scope = client.session.scope.into_iter();
        for &(_, net_id) in scope.flat_map(|scope| self.far.by_scope.range((scope, 0)..=(scope, u64::MAX))) {
            let state = &self.far.entities[&net_id].state;
            let distance =
                foci.iter().map(|focus| focus.distance(state.position)).fold(f64::INFINITY, f64::min);
            let is_held =
                || self.replicas.slot_of(net_id).is_some_and(|replica| client.view.contains_key(&replica));
            if distance <= f64::from(state.far_radius)
                && client.may_see_group(state.interest_group)
                && !is_held()
            {
                in_range.push((distance, net_id));
            }
        }
        in_range.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let chosen = in_range
            .iter()
            .take(MAX_PER_CLIENT)
            .map(|(_, net_id)| (*net_id, client.far.swap_remove(net_id).unwrap_or_default()));
        let chosen: Table<u64, FarSent> = chosen.collect();
        let dropped = std::mem::replace(&mut client.far, chosen);
        let gone = dropped
            .into_iter()
            .map(|(net_id, sent)| FarEntry { net_id, epoch: sent.epoch, state: None })
            .collect();
        self.send_far(slot, gone);
    }

    /// Sends what has changed in a client's far tier, after `entries`.
    pub(super) fn send_far(&mut self, slot: ClientSlot, mut entries: Vec<FarEntry>) {
        let client = &mut self.clients[slot];
        let (behind, scope) = (client.behind, client.session.scope);
        client.far.retain(|&net_id, sent| {
            let entity = self.far.entities.get(&net_id).filter(|entity| Some(entity.scope()) == scope);
            match entity {
                None => entries.push(FarEntry { net_id, epoch: sent.epoch, state: None }),
                Some(entity) if entity.stamp != sent.stamp && !behind => {
                    *sent = FarSent { stamp: entity.stamp, epoch: entity.epoch };
                    entries.push(FarEntry { net_id, epoch: entity.epoch, state: Some(entity.state) });
                }
                Some(_) => {}
            }
            entity.is_some()
        });
        for entries in entries.chunks(FarEntities::MAX_ENTRIES) {
            self.out.send(
                client,
                Delivery::Reliable,
                &Message::FarEntities(FarEntities { entries: entries.to_vec() }),
            );
        }
    }
}
