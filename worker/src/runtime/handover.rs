//! Handing an entity to another worker, and taking one in.

use std::time::{Duration, Instant};

use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::{
    AuthorityTransfer, ContainerRef, DecodeError, EncodeError, EntityRedirect, Message, Now, Tick,
};
use nebula_world::Atlas;

use super::departures::{Entrance, Leaving};
use super::snapshot::Detail;
use super::transfer::{Unpacked, unix_micros};
use super::{Entity, Worker};
use crate::stage::{Ghost, Vantage, carrier_of};

/// How long a worker passes on what arrives for an entity that has left. It outlasts a session's reclaim.
pub(super) const FORWARD_FOR: Duration = Duration::from_secs(40);
/// A ghost younger than this came too late for gateways to have sent inputs after it.
const WARM_TICKS: i64 = 6;

pub(crate) struct Departure {
    pub worker: u16,
    /// The one that it arrives at.
    pub epoch: u32,
    pub at: Instant,
}

impl Worker {
    pub(super) fn hand_over(&mut self, now: Now, net_id: u64, leaving: Leaving, world: &Atlas) {
        let Some(index) = self.entities.owned.get_index_of(&net_id).filter(|_| !self.is_pinned(net_id))
        else {
            return;
        };
        let (worker, mut transfer) = (leaving.worker, Vec::with_capacity(512));
        let sent = self
            .pack_transfer(now, index, leaving, Detail::Whole, world, &mut transfer)
            .and_then(|()| self.courier.send_bytes(&mut self.links, worker, &transfer).ok_or(EncodeError));
        let Ok(number) = sent else { return self.note_oversized(index, Err(EncodeError)) };

        self.observe_handover(index, worker, world);
        self.save_departure(index, worker, world);
        let mut entity = self.entities.remove(net_id).expect("it was just described");
        // For a gateway this also marks the end of this worker's messages about the entity.
        let redirect = Message::EntityRedirect(EntityRedirect { net_id, new_worker_index: worker });
        let others = entity.ties.band.peers().filter(|peer| *peer != Peer::Worker(worker));
        self.links.send_to_all(
            entity.ties.watchers.holding.peers().chain(others),
            Delivery::Reliable,
            &redirect,
        );
        entity.body.epoch += 1;
        let epoch = entity.body.epoch;
        self.shadowing.ward.note_departure(net_id, epoch, &transfer, worker, number);
        tracing::trace!(entity = net_id, epoch, to = worker, "handed over");
        self.departed.insert(net_id, Departure { worker, epoch, at: now.mono });
        if let Some(session) = entity.session {
            tracing::debug!(
                player = entity.body.owner,
                entity = net_id,
                epoch,
                to = worker,
                "handed a pawn over"
            );
            self.pawn_departed(now, net_id, entity.last_tick, *session, worker);
        }
        let ghost = Ghost { body: entity.body, worker, since: Tick(0), expires: None };
        self.entities.insert_ghost(ghost, entity.last_tick, world);
        self.doubt_ghost(worker, net_id);
        self.metrics.handovers.inc();
    }

    pub(super) fn adopt(
        &mut self,
        now: Now,
        from: u16,
        transfer: &AuthorityTransfer<'_>,
        bytes: &[u8],
    ) -> Result<(), DecodeError> {
        let spawn = &transfer.entity;
        if self.entities.owned.get(&spawn.net_id).is_some_and(|own| own.body.epoch >= spawn.epoch) {
            self.metrics.stale.inc();
            return Ok(());
        }
        // Riders come after their carrier, and must not overtake it.
        let is_next = self.waiting_transfers.is_empty() || carrier_of(spawn.container) == 0;
        let Some(world) =
            self.topology.atlas().cloned().filter(|_| is_next && self.is_placeable(spawn.container))
        else {
            tracing::debug!(entity = spawn.net_id, container = ?spawn.container, "a transfer waits for its container");
            self.waiting_transfers.push((from, bytes.to_vec()));
            return Ok(());
        };
        let mut unpacked = self.unpack_transfer(now, transfer, &world)?;
        self.put_ashore_if_stranded(&mut unpacked, &world);
        let Unpacked { entity, continuity, .. } = &mut unpacked;
        self.metrics
            .handover_seconds
            .observe(unix_micros(now).saturating_sub(continuity.sent_at) as f64 / 1e6);
        self.measure_arrival(entity, &world);

        let (me, body) = (self.links.me.index, &entity.body);
        if let container @ (ContainerRef::Static(_) | ContainerRef::Runtime(_)) = body.container {
            self.is_stirred |= self.topology.learn_holder(container, me, continuity.lease_epoch);
            entity.ties.stay.home =
                Some(container).filter(|_| self.topology.holder(container).worker == Some(me));
        }
        let vantage = Vantage { entities: &self.entities, world: &world, tick: entity.last_tick };
        entity.ties.stay.entrance = Some(Entrance {
            tick: entity.last_tick,
            from,
            position: vantage.in_world(&body.pose()).frame.origin,
            carrier_epoch: self.entities.body(carrier_of(body.container)).map(|carrier| carrier.epoch),
            crossing: transfer.crossing,
            is_welcome: transfer.crossing || entity.ties.stay.home.is_some(),
        });
        self.take_in(now, unpacked, &world)
    }

    /// Makes an entity that was handed over or restored this worker's own.
    pub(super) fn take_in(&mut self, now: Now, unpacked: Unpacked, world: &Atlas) -> Result<(), DecodeError> {
        let Unpacked { entity, session, loaded, .. } = unpacked;
        self.departed.remove(&entity.body.id);
        self.note_adoption(entity.body.id, entity.body.epoch);
        let index = self.entities.insert(entity, world);
        if let Some(session) = session {
            self.attach_session(now, index, session);
        }
        self.take_early_inputs(index);
        loaded
    }

    /// Counts the rung of the ladder that an arrival is on, and how far off its ghost was.
    fn measure_arrival(&self, entity: &Entity, world: &Atlas) {
        let Some(ghost) = self.entities.ghosts.get(&entity.body.id) else {
            return self.metrics.cold_arrivals.inc();
        };
        match entity.last_tick - ghost.since >= WARM_TICKS {
            true => self.metrics.prewarmed_arrivals.inc(),
            false => self.metrics.late_arrivals.inc(),
        }
        let (truth, guess) = (entity.body.pose(), ghost.body.history.nearest(entity.last_tick));
        let vantage = Vantage { entities: &self.entities, world, tick: entity.last_tick };
        if vantage.scope(truth.container) != vantage.scope(guess.container) {
            return;
        }
        let guess = vantage.seen_from(carrier_of(truth.container), &guess).frame.origin;
        self.metrics.divergence_metres.observe(guess.distance(truth.position_in_space(world)));
    }
}
