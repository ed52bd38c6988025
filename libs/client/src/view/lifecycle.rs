//! Entities and containers coming into view and leaving it.

use std::time::{Duration, Instant};

use nebula_wire::{
    ContainerOwnership, DecodeError, EntityDespawn, EntitySpawn, FarEntities, MapSection, SyncChunks,
};

use super::View;
use crate::event::Handler;
use crate::{Event, Replica};

/// How long after a new link's last familiar spawn the replicas that it has not announced are kept.
const SWEEP_DELAY: Duration = Duration::from_secs(2);

impl View {
    /// A session that moves keeps its replicas, so that the world does not blink, until the new gateway has had
    /// time to announce them.
    pub(crate) fn begin_link(&mut self, now: Instant, client_id: u64, on_event: &mut Handler) {
        for replica in self.replicas.values_mut() {
            replica.view_seq = None;
        }
        self.held.clear();
        self.portals.begin_link();
        for net_id in std::mem::take(&mut self.far).into_keys() {
            on_event(Event::Far { net_id, state: None });
        }
        let is_same_session = std::mem::replace(&mut self.client_id, client_id) == client_id;
        self.sweep_at = Some(if is_same_session { now + SWEEP_DELAY } else { now });
        self.sweep(now, on_event);
    }

    pub(crate) fn clear(&mut self, now: Instant, on_event: &mut Handler) {
        self.begin_link(now, 0, on_event);
        (self.containers, self.former_containers) = Default::default();
    }

    pub(crate) fn sweep_at(&self) -> Option<Instant> {
        self.sweep_at
    }

    pub(crate) fn sweep(&mut self, now: Instant, on_event: &mut Handler) {
        if self.sweep_at.take_if(|at| *at <= now).is_some() {
            let stale = self.replicas().filter(|replica| !replica.is_announced());
            let mut stale: Vec<u64> = stale.map(|replica| replica.net_id).collect();
            stale.sort_unstable();
            stale.into_iter().for_each(|net_id| self.remove(net_id, on_event));
            self.former_containers = Default::default();
            self.portals.sweep(on_event);
        }
    }

    /// Whether the present link has announced the entity, and so will pass on calls to it.
    pub(crate) fn is_announced(&self, net_id: u64) -> bool {
        self.replica(net_id).is_some_and(Replica::is_announced)
    }

    pub(crate) fn apply_containers(&mut self, message: ContainerOwnership, on_event: &mut Handler) {
        if message.full && self.sweep_at.is_some() && self.containers().next().is_some() {
            self.former_containers = std::mem::take(&mut self.containers);
        }
        self.containers.apply(message);
        on_event(Event::ContainersChanged);
        self.release_held(on_event);
    }

    pub(crate) fn spawn(
        &mut self,
        now: Instant,
        spawn: &EntitySpawn,
        on_event: &mut Handler,
    ) -> Result<(), DecodeError> {
        let (chunks, maps) = (SyncChunks::from_blob(spawn.state)?, MapSection::from_blob(spawn.maps.0)?);
        if self.far.remove(&spawn.net_id).is_some() {
            on_event(Event::Far { net_id: spawn.net_id, state: None });
        }
        let is_new = !self.replicas.contains_key(&spawn.net_id);
        let needs_pawn = self.pawn.is_none_or(|pawn| !self.is_announced(pawn));
        let replica = self.replicas.entry(spawn.net_id).or_default();
        let was_announced = replica.is_announced();
        if spawn.view_seq != 0 || !was_announced {
            self.stats.doubled += u64::from(was_announced);
            replica.view_seq = Some(spawn.view_seq);
        }
        if was_announced && spawn.epoch < replica.reliable_epoch {
            self.stats.epoch_regressions += 1;
            return Ok(());
        }
        if !is_new && !was_announced {
            self.sweep_at = Some(now + SWEEP_DELAY);
        }

        let previous_epoch = replica.reliable_epoch;
        replica.describe(spawn, &chunks, &maps);
        on_event(if is_new { Event::Spawned(replica) } else { Event::Respawned { replica, previous_epoch } });
        if spawn.owner_client_id == self.client_id && needs_pawn {
            self.pawn = Some(spawn.net_id);
        } else if spawn.owner_client_id != self.client_id {
            self.give_up_pawn(spawn.net_id);
        }
        self.release_held(on_event);
        Ok(())
    }

    pub(crate) fn despawn(&mut self, despawn: &EntityDespawn, on_event: &mut Handler) {
        let is_older = |held: u16| despawn.view_seq != 0 && (despawn.view_seq.wrapping_sub(held) as i16) < 0;
        match self.replica(despawn.net_id) {
            Some(replica) if !replica.view_seq.is_some_and(is_older) => self.remove(despawn.net_id, on_event),
            _ => self.stats.ignored += 1,
        }
    }

    fn remove(&mut self, net_id: u64, on_event: &mut Handler) {
        if let Some(replica) = self.replicas.remove(&net_id) {
            self.held.remove(&net_id);
            self.give_up_pawn(net_id);
            on_event(Event::Despawned(&replica));
        }
    }

    /// A game may spawn a player's next pawn before it removes the last.
    fn give_up_pawn(&mut self, net_id: u64) {
        if self.pawn == Some(net_id) {
            let owned = self.replicas().filter(|replica| replica.owner_client_id == self.client_id);
            self.pawn = owned.map(|replica| replica.net_id).min();
        }
    }

    pub(crate) fn apply_far(&mut self, message: &FarEntities, on_event: &mut Handler) {
        for entry in &message.entries {
            let held_epoch = self.far.get(&entry.net_id).map(|(epoch, _)| *epoch);
            match &entry.state {
                Some(state) if !self.is_announced(entry.net_id) && held_epoch <= Some(entry.epoch) => {
                    // A replica left over from the last link gives way.
                    self.remove(entry.net_id, on_event);
                    self.far.insert(entry.net_id, (entry.epoch, *state));
                }
                None if held_epoch.is_some() => _ = self.far.remove(&entry.net_id),
                _ => {
                    self.stats.ignored += 1;
                    continue;
                }
            }
            on_event(Event::Far { net_id: entry.net_id, state: entry.state.as_ref() });
        }
    }
}
