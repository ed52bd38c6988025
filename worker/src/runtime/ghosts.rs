//! Ghosts: read-only copies of an entity on the workers that it is near or heading for.

use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::glam::DVec3;
use nebula_wire::{
    ContainerRef, DecodeError, EncodeError, EntityDespawn, EntitySpawn, EntitySync, Message, Now, StateBatch,
    Tick,
};
use nebula_world::World;
use smallvec::SmallVec;

use super::entity::Ghost;
use super::{Worker, fields, snapshot};

const BAND_METRES: f64 = 4.0;
const MIN_APPROACH_MS: u32 = 500;
const LINGER_TICKS: u64 = 120;
/// The band is wide enough that looking around on every tick would be wasted.
const SURVEY_TICKS: u64 = 4;
/// How long a ghost outlives a change of owner that the new owner does not confirm.
const UNCONFIRMED_TICKS: u64 = 60;

/// An entity is ghosted wherever its velocity would take it in this time: the longest that any seam asks for.
pub(super) fn approach_seconds(world: &World) -> f64 {
    let seams = world.containers().iter().filter_map(|container| container.seam);
    f64::from(seams.map(|seam| seam.approach_ms).fold(MIN_APPROACH_MS, u32::max)) / 1000.0
}

/// An owned entity's place in the ghost band.
#[derive(Default)]
pub(crate) struct Band {
    /// Within `clearance` of `anchor`, every point belongs to the entity's container.
    anchor: DVec3,
    clearance: f64,
    next_survey: Tick,
    /// The workers that have a ghost, and when they stop needing it.
    holders: SmallVec<[(u16, Tick); 2]>,
    sent_fields: Vec<u8>,
}

impl Band {
    /// How far an entity at `position` is from another container, at least.
    #[inline]
    pub fn room(&self, position: DVec3) -> f64 {
        self.clearance - self.anchor.distance(position)
    }

    pub fn measure(&mut self, position: DVec3, clearance: f64) {
        (self.anchor, self.clearance) = (position, clearance);
    }

    /// The entity's surroundings have changed, so nothing measured holds.
    pub fn unsettle(&mut self) {
        (self.clearance, self.next_survey) = (0.0, Tick(0));
    }

    #[inline]
    pub fn workers(&self) -> impl Iterator<Item = u16> {
        self.holders.iter().map(|(worker, _)| *worker)
    }

    #[inline]
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.workers().map(Peer::Worker)
    }

    pub fn remove(&mut self, worker: u16) {
        self.holders.retain(|(holder, _)| *holder != worker);
    }
}

impl Worker {
    /// Keeps an owned entity's ghosts current, and makes and ends them.
    pub(super) fn tend_ghosts(
        &mut self,
        now: Now,
        index: usize,
        tick: Tick,
        position: DVec3,
        world: &World,
    ) -> Result<(), EncodeError> {
        let entity = &mut self.entities.owned[index];
        if std::mem::take(&mut entity.reannounce) && !entity.band.holders.is_empty() {
            let holders: SmallVec<[Peer; 2]> = entity.band.peers().collect();
            let spawn = Message::GhostSpawn(self.snapshots.for_workers(entity, self.links.me.index)?);
            self.links.send_to_all(holders, Delivery::Reliable, &spawn);
        }
        let (body, band) = (&mut entity.body, &mut entity.band);
        if !band.holders.is_empty()
            && fields::update(&mut band.sent_fields, self.snapshots.fields(body.state())?)
        {
            let (net_id, epoch, container) = (body.id, body.epoch, ContainerRef::Static(body.container));
            let sync = EntitySync {
                net_id,
                epoch,
                tick: tick.wire(),
                container,
                reliable: true,
                chunks: &band.sent_fields,
                audience_generation: 0,
            };
            self.links.send_to_all(band.peers(), Delivery::Reliable, &Message::GhostSyncState(sync));
        }
        if tick < band.next_survey {
            return Ok(());
        }
        band.next_survey = tick + SURVEY_TICKS;

        let mut wanted: SmallVec<[u16; 4]> =
            self.topology.holder(body.container).incoming.into_iter().collect();
        let ahead = body.transform.velocity.as_dvec3() * self.approach_seconds;
        if band.room(position) <= BAND_METRES + ahead.length() {
            let (low, high) = (position.min(position + ahead), position.max(position + ahead));
            world.overlapping(low - BAND_METRES, high + BAND_METRES, |container| {
                let holder = self.topology.holder(container);
                wanted.extend(holder.worker.into_iter().chain(holder.incoming));
            });
            band.measure(position, world.clearance(body.container, position));
        }
        wanted.retain(|worker| *worker != self.links.me.index);
        if wanted.is_empty() && band.holders.is_empty() {
            Ok(())
        } else {
            self.set_ghosts(now, index, tick, &wanted)
        }
    }

    fn set_ghosts(&mut self, now: Now, index: usize, tick: Tick, wanted: &[u16]) -> Result<(), EncodeError> {
        let entity = &mut self.entities.owned[index];
        let mut changed = false;
        for &worker in wanted {
            let is_up = self.links.want(now, worker, &self.topology);
            if let Some((_, until)) = entity.band.holders.iter_mut().find(|(holder, _)| *holder == worker) {
                *until = tick + LINGER_TICKS;
            } else if is_up && self.budget.ghosts.spend() {
                let spawn = self.snapshots.for_workers(entity, self.links.me.index)?;
                let sent_fields = spawn.state.to_vec();
                self.links.send(Peer::Worker(worker), &Message::GhostSpawn(spawn));
                entity.band.sent_fields = sent_fields;
                entity.band.holders.push((worker, tick + LINGER_TICKS));
                changed = true;
            } else {
                entity.band.next_survey = tick;
            }
        }
        let despawn =
            EntityDespawn { net_id: entity.body.id, epoch: entity.body.epoch, ..EntityDespawn::default() };
        entity.band.holders.retain(|(worker, until)| {
            if tick >= *until {
                self.links.send(Peer::Worker(*worker), &Message::GhostDespawn(despawn.clone()));
                changed = true;
            }
            tick < *until
        });
        if changed {
            self.publish_input_copies(index);
        }
        Ok(())
    }

    pub(super) fn on_ghost_spawn(&mut self, worker: u16, spawn: &EntitySpawn<'_>) -> Result<(), DecodeError> {
        let newer =
            self.entities.ghosts.get(&spawn.net_id).is_some_and(|ghost| ghost.body.epoch > spawn.epoch);
        let placed = self.known_container(spawn.container).zip(self.game.prefabs.get(&spawn.prefab_id));
        let Some((container, prefab)) =
            placed.filter(|_| !newer && !self.entities.owned.contains_key(&spawn.net_id))
        else {
            self.metrics.stale.inc();
            return Ok(());
        };
        let (body, loaded) = snapshot::restore(spawn, container, prefab);
        self.entities.ghosts.insert(spawn.net_id, Ghost { body, worker, last_tick: Tick(0), expires: None });
        loaded
    }

    pub(super) fn on_ghost_state(&mut self, worker: u16, batch: &StateBatch<'_>) {
        let tick = Tick::widen(batch.tick, self.clock.tick());
        for entry in batch.entries.iter() {
            if let Some(container) = self.known_container(entry.header.container)
                && let Some(ghost) = self.ghost_from(worker, entry.header.net_id, entry.header.epoch)
                && tick > ghost.last_tick
            {
                (ghost.last_tick, ghost.body.container) = (tick, container);
                entry.apply(&mut ghost.body.transform);
            }
        }
    }

    /// The ghost that a message from `worker` is about, unless the message is from an earlier owner.
    pub(super) fn ghost_from(&mut self, worker: u16, net_id: u64, epoch: u32) -> Option<&mut Ghost> {
        self.entities
            .ghosts
            .get_mut(&net_id)
            .filter(|ghost| ghost.worker == worker && ghost.body.epoch == epoch)
    }

    /// `worker` has handed the entity over.
    pub(super) fn doubt_ghost(&mut self, worker: u16, net_id: u64) {
        if let Some(ghost) = self.entities.ghosts.get_mut(&net_id).filter(|ghost| ghost.worker == worker) {
            ghost.expires = Some(self.tick + UNCONFIRMED_TICKS);
        }
    }

    pub(super) fn expire_ghosts(&mut self) {
        self.entities.ghosts.retain(|_, ghost| ghost.expires.is_none_or(|at| self.tick < at));
    }
}
