//! The far tier: entities that a client knows as a pose and nothing else.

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
    stamp: u64,
    /// Something has changed since clients were last served.
    pub stirred: bool,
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
            self.entities
                .insert(net_id, FarEntity { epoch, state, stamp: self.stamp, until: now.mono + patience });
        }
    }

    pub fn remove(&mut self, net_id: u64) {
        self.stirred |= self.entities.swap_remove(&net_id).is_some();
    }

    pub fn expire(&mut self, now: Now) {
        let before = self.entities.len();
        self.entities.retain(|_, entity| now.mono < entity.until);
        self.stirred |= self.entities.len() != before;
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
        for (&net_id, FarEntity { state, .. }) in &self.far.entities {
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
        let behind = client.behind;
        client.far.retain(|&net_id, sent| {
            let entity = self.far.entities.get(&net_id);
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
