//! Sending ghosts: read-only copies of an entity, for the workers that it is near or heading for.

use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::glam::DVec3;
use nebula_wire::{EncodeError, EntityDespawn, EntitySync, Message, Now, Tick};
use nebula_world::{Atlas, PORTAL_BAND, World};
use smallvec::SmallVec;

use super::Worker;
use super::snapshot::Detail;
use crate::stage::{Vantage, carrier_of};

/// How near another worker's container an entity's shape comes before it is ghosted there, and how far it must
/// go again.
const ENTER_METRES: f64 = 4.0;
pub(super) const EXIT_METRES: f64 = 5.0;
const MIN_APPROACH_MS: u32 = 500;
const LINGER_TICKS: u64 = 120;
/// The band is wide enough that looking around on every tick would be wasted.
const SURVEY_TICKS: u64 = 4;
/// With less room than this to the band, an entity would soon be surveyed anyway.
const SPARE_METRES: f64 = 1.0;

/// Transfers share the link, so ghosts give way when this much is waiting on it: first their fields, which then go
/// once a second, and then new ones.
const MAX_FIELD_BACKLOG_BYTES: usize = 24 * 1024;
const MAX_FIELD_AGE_TICKS: u64 = 60;
const MAX_SPAWN_BACKLOG_BYTES: usize = 128 * 1024;

type Workers = SmallVec<[u16; 4]>;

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
    /// That of the scope, when it was measured.
    pub revision: u64,
    pub next_survey: Tick,
    /// The workers that have a ghost, and when they stop needing it.
    holders: SmallVec<[(u16, Tick); 2]>,
    sent_fields: Vec<u8>,
    fields_due: Tick,
}

impl Band {
    /// How far an entity at `position` is from another container, at least.
    #[inline]
    pub fn room(&self, position: DVec3) -> f64 {
        self.clearance - self.anchor.distance(position)
    }

    /// How far from `position`, and until when, an entity that looks `ahead` this far needs no survey.
    pub fn leeway(&self, position: DVec3, ahead: f64) -> (f64, Tick) {
        let room = self.room(position);
        match room - ENTER_METRES - ahead {
            spare if spare > SPARE_METRES && self.holders.is_empty() => (spare, Tick(u64::MAX)),
            _ => (room, self.next_survey),
        }
    }

    /// Whether a survey on `tick` found that it needs no ghost.
    pub fn is_alone_as_of(&self, tick: Tick) -> bool {
        self.holders.is_empty() && self.next_survey == tick + SURVEY_TICKS
    }

    pub fn measure(&mut self, position: DVec3, clearance: f64) {
        (self.anchor, self.clearance) = (position, clearance);
    }

    /// Returns whether it is new.
    #[inline]
    pub fn note_revision(&mut self, revision: u64) -> bool {
        std::mem::replace(&mut self.revision, revision) != revision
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
    /// Keeps an owned entity's ghosts current, and makes and ends them. `position` is in the world.
    #[inline]
    pub(super) fn tend_ghosts(&mut self, now: Now, index: usize, tick: Tick, position: DVec3, world: &Atlas) {
        let mut result = self.update_ghosts(index, tick);
        let band = &mut self.entities.owned[index].ties.band;
        if tick >= band.next_survey {
            band.next_survey = tick + SURVEY_TICKS;
            let mut wanted = self.survey(index, tick, position, world);
            wanted.retain(|worker| *worker != self.links.me.index);
            if !(wanted.is_empty() && self.entities.owned[index].ties.band.holders.is_empty()) {
                result = result.and(self.set_ghosts(now, index, tick, &wanted));
            }
        }
        self.note_oversized(index, result);
    }

    #[inline]
    pub(super) fn update_ghosts(&mut self, index: usize, tick: Tick) -> Result<(), EncodeError> {
        let entity = self.entities.owned.undisturbed(index);
        let reannounce = std::mem::take(&mut entity.reannounce);
        if entity.ties.band.holders.is_empty() {
            return Ok(());
        }
        if reannounce {
            self.snapshots.all_fields(&mut entity.body)?.clone_into(&mut entity.ties.band.sent_fields);
            let holders: SmallVec<[Peer; 2]> = entity.ties.band.peers().collect();
            let spawn = Message::GhostSpawn(self.snapshots.for_workers(
                entity,
                self.links.me.index,
                Detail::Whole,
            )?);
            self.links.send_to_all(holders, Delivery::Reliable, &spawn);
        }
        let (body, band) = (&mut entity.body, &mut entity.ties.band);
        if tick < band.fields_due
            && band.peers().any(|peer| self.links.backlog(peer) > MAX_FIELD_BACKLOG_BYTES)
        {
            return Ok(());
        }
        band.fields_due = tick + MAX_FIELD_AGE_TICKS;
        if let Some(chunks) = self.snapshots.changed_fields(body, &mut band.sent_fields)? {
            let (net_id, epoch, container) = (body.id, body.epoch, body.container);
            let sync = EntitySync {
                net_id,
                epoch,
                tick: tick.wire(),
                container,
                reliable: true,
                chunks,
                audience_generation: 0,
            };
            self.links.send_to_all(band.peers(), Delivery::Reliable, &Message::GhostSyncState(sync));
        }
        Ok(())
    }

    /// The workers that should have a ghost: by distance, by extent and by projected path.
    fn survey(&mut self, index: usize, tick: Tick, mut position: DVec3, world: &Atlas) -> Workers {
        let entity = &self.entities.owned[index];
        let (body, mut wanted) = (&entity.body, Workers::new());
        let margin = if entity.ties.band.holders.is_empty() { ENTER_METRES } else { EXIT_METRES };
        let (reach, mut velocity) = (margin + f64::from(body.prefab.reach), body.transform.velocity);
        let (carrier, vantage) =
            (carrier_of(body.container), Vantage { entities: &self.entities, world, tick });
        let scope = vantage.scope(body.container);
        if carrier != 0 {
            let motion = vantage.in_world(&body.pose());
            (position, velocity) = (motion.frame.origin, motion.velocity);
            wanted.extend(self.entities.ghosts.get(&carrier).map(|ghost| ghost.worker));
        }
        wanted.extend(self.holds.leased_near(scope, position, reach));
        if !self.config.safeguards.prewarm {
            return wanted;
        }
        if let Some(carrier) = self.entities.owned.get(&carrier) {
            wanted.extend(carrier.ties.band.workers());
            return wanted;
        }

        let mut add = |container| {
            let holder = self.topology.holder(container);
            wanted.extend(holder.worker.into_iter().chain(holder.incoming));
        };
        let own = Some(body.container).filter(|_| carrier == 0);
        own.into_iter().for_each(&mut add);
        let ahead = velocity.as_dvec3() * self.approach_seconds;
        for opening in entity.ties.portals.openings() {
            if opening.faces.distance(position) <= reach + ahead.length() {
                let (min, max) = opening.faces.reversed().bounds(PORTAL_BAND);
                world.overlapping(opening.there, min, max, &mut add);
            }
        }
        if entity.ties.band.room(position) <= reach + ahead.length() {
            let (low, high) = (position.min(position + ahead), position.max(position + ahead));
            world.overlapping(scope, low - reach, high + reach, &mut add);
            // Outside every box, the nearest one decides.
            [position, position + ahead]
                .into_iter()
                .filter_map(|point| world.container_at(scope, point))
                .for_each(add);
            own.into_iter().for_each(|own| {
                self.entities.owned[index].ties.band.measure(position, world.clearance(own, position));
            });
        }
        wanted
    }

    fn set_ghosts(&mut self, now: Now, index: usize, tick: Tick, wanted: &[u16]) -> Result<(), EncodeError> {
        let entity = &mut self.entities.owned[index];
        let mut changed = false;
        for &worker in wanted {
            let is_up = self.links.want(now, worker, &self.topology);
            if let Some((_, until)) =
                entity.ties.band.holders.iter_mut().find(|(holder, _)| *holder == worker)
            {
                *until = tick + LINGER_TICKS;
            } else if is_up
                && self.links.backlog(Peer::Worker(worker)) < MAX_SPAWN_BACKLOG_BYTES
                && self.budget.ghosts.spend()
            {
                let spawn = self.snapshots.for_workers(entity, self.links.me.index, Detail::Whole)?;
                self.links.send(Peer::Worker(worker), &Message::GhostSpawn(spawn));
                // The others may be behind, so from now on a field is sent unless all of them have it.
                let fields = self.snapshots.all_fields(&mut entity.body)?;
                if entity.ties.band.holders.is_empty() {
                    fields.clone_into(&mut entity.ties.band.sent_fields);
                } else if entity.ties.band.sent_fields != fields {
                    entity.ties.band.sent_fields.clear();
                }
                entity.ties.band.holders.push((worker, tick + LINGER_TICKS));
                changed = true;
            } else {
                entity.ties.band.next_survey = tick;
            }
        }
        let despawn =
            EntityDespawn { net_id: entity.body.id, epoch: entity.body.epoch, ..EntityDespawn::default() };
        entity.ties.band.holders.retain(|(worker, until)| {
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
}
