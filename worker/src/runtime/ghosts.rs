//! Keeping the ghosts that other workers send.

use nebula_wire::{DecodeError, EntitySpawn, Message, Now, StateBatch, Tick};

use super::{Worker, snapshot};
use crate::stage::Ghost;

/// How long a ghost outlives a change of owner, or a lost link, with no word from an owner.
const UNCONFIRMED_TICKS: u64 = 60;

impl Worker {
    pub(super) fn on_ghost_message(
        &mut self,
        now: Now,
        worker: u16,
        message: Message<'_>,
    ) -> Result<(), DecodeError> {
        match message {
            Message::GhostSpawn(spawn) => self.on_ghost_spawn(worker, &spawn)?,
            Message::GhostState(batch) => self.on_ghost_state(now, worker, &batch),
            Message::GhostSyncState(sync) => {
                if let Some(index) = self.ghost_from(worker, sync.net_id, sync.epoch) {
                    snapshot::load_fields(
                        self.entities.ghosts[index].body.state(),
                        sync.chunks,
                        &mut Vec::new(),
                    )?;
                }
            }
            Message::GhostMaps(maps) => {
                if let Some(index) = self.ghost_from(worker, maps.net_id, maps.epoch) {
                    snapshot::load_maps(
                        self.entities.ghosts[index].body.state(),
                        maps.maps.0,
                        &mut Vec::new(),
                    )?;
                }
            }
            Message::GhostDespawn(despawn) => {
                if self.ghost_from(worker, despawn.net_id, despawn.epoch).is_some() {
                    self.drop_ghost(despawn.net_id);
                }
            }
            Message::EntityRedirect(redirect) => self.doubt_ghost(worker, redirect.net_id),
            _ => self.metrics.unexpected.inc(),
        }
        Ok(())
    }

    fn on_ghost_spawn(&mut self, worker: u16, spawn: &EntitySpawn<'_>) -> Result<(), DecodeError> {
        let is_news = !self.entities.owned.contains_key(&spawn.net_id)
            && self.entities.ghosts.get(&spawn.net_id).is_none_or(|ghost| ghost.body.epoch <= spawn.epoch);
        let Some(world) =
            self.topology.atlas().cloned().filter(|_| is_news && self.is_placeable(spawn.container))
        else {
            self.metrics.stale.inc();
            return Ok(());
        };
        let (body, tick, loaded) = self.restore_body(spawn)?;
        let mut ghost = Ghost { body, worker, since: tick, expires: None };
        // Shots are still to be resolved against where it was.
        if let Some(old) = self.entities.remove_ghost(spawn.net_id) {
            (ghost.since, ghost.body.history) = (old.since, old.body.history);
        }
        self.entities.insert_ghost(ghost, tick, &world);
        loaded
    }

    fn on_ghost_state(&mut self, now: Now, worker: u16, batch: &StateBatch<'_>) {
        let Some(world) = self.topology.atlas().cloned() else { return };
        let tick = Tick::widen(batch.tick, self.clock.tick());
        self.metrics
            .ghost_staleness
            .observe(now.wall.duration_since(tick.start()).unwrap_or_default().as_secs_f64());
        for entry in batch.entries.iter() {
            if self.is_placeable(entry.header.container)
                && let Some(index) = self.ghost_from(worker, entry.header.net_id, entry.header.epoch)
                && let body = &mut self.entities.ghosts[index].body
                && tick > body.history.newest_tick()
            {
                body.container = entry.header.container;
                entry.apply(&mut body.transform);
                self.entities.settle_ghost(index, tick, &world);
            }
        }
    }

    /// The ghost that a message from `worker` is about, unless the message is from an earlier owner.
    fn ghost_from(&self, worker: u16, net_id: u64, epoch: u32) -> Option<usize> {
        let (index, _, ghost) = self.entities.ghosts.get_full(&net_id)?;
        (ghost.worker == worker && ghost.body.epoch == epoch).then_some(index)
    }

    /// `worker` has handed the entity over.
    pub(super) fn doubt_ghost(&mut self, worker: u16, net_id: u64) {
        if let Some(ghost) = self.entities.ghosts.get_mut(&net_id).filter(|ghost| ghost.worker == worker) {
            ghost.expires = Some(self.tick + UNCONFIRMED_TICKS);
        }
    }

    /// The link to `worker` is down.
    pub(super) fn doubt_ghosts(&mut self, worker: u16) {
        for ghost in self.entities.ghosts.values_mut().filter(|ghost| ghost.worker == worker) {
            ghost.expires.get_or_insert(self.tick + UNCONFIRMED_TICKS);
        }
    }

    pub(super) fn expire_ghosts(&mut self) {
        let doubted =
            self.entities.ghosts.values().filter(|ghost| ghost.expires.is_some_and(|at| self.tick >= at));
        // Riders keep their carrier for as long as someone may have it.
        let is_needed = |ghost: &&Ghost| {
            self.topology.worker(ghost.worker).or(self.topology.restorer_of(ghost.worker)).is_some()
                && !self.riders_of(ghost.body.id).is_empty()
        };
        let expired: Vec<u64> =
            doubted.filter(|ghost| !is_needed(ghost)).map(|ghost| ghost.body.id).collect();
        expired.into_iter().for_each(|id| self.drop_ghost(id));
    }

    fn drop_ghost(&mut self, id: u64) {
        if let Some(world) = self.topology.atlas().cloned() {
            self.put_riders_out(id, &world);
        }
        self.entities.remove_ghost(id);
    }
}
