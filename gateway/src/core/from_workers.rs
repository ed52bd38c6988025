//! What workers send: sorting it, and keeping each entity's reliable messages in order across owners.
//!
//! An old owner's last word on an entity is `EntityRedirect`. The new owner's reliable messages wait for
//! that. Its sequenced ones do not, so the entity never seems to stop.

use std::time::Duration;

use nebula_peers::{LinkChange, Peer};
use nebula_transport::Delivery;
use nebula_wire::mesh::MeshMessage;
use nebula_wire::{DecodeError, EntityRedirect, EntitySpawn, Message, Now, Transform, unbatch};

use super::Gateway;
use super::client::ReplicaSlot;
use super::replica::{Replica, Transit};

/// An owner in between may never have told this gateway of the entity, so the wait for it has an end.
const MAX_HOLD: Duration = Duration::from_millis(500);
/// About a fifth of a millisecond's worth, where a message costs as much again as so many of its bytes.
const SLICE_BYTES: usize = 80 * 1024;
const MESSAGE_WORK_BYTES: usize = 256;
const MAX_HELD_MESSAGES: usize = 1024;
/// An entity that has not shown up after this long is asked for by name, and after the other is given up.
pub const FOLLOW_AFTER: Duration = Duration::from_millis(100);
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);
const REMEMBER_ENDED: Duration = Duration::from_secs(10);

impl Replica {
    /// Whether an earlier owner may still have something to say before a spawn at `epoch`.
    fn is_too_early(&self, epoch: u32) -> bool {
        epoch > self.worker_epoch
            && !self.transit.is_some_and(|transit| transit.link_lost || epoch == self.worker_epoch + 1)
    }
}

impl Gateway {
    /// Reads a slice of what has come, and leaves the rest for the next turn.
    pub(super) fn read_workers(&mut self, now: Now) {
        let (mut inbox, mut work) = (std::mem::take(&mut self.worker_inbox), 0);
        for event in inbox.iter().skip(self.worker_events_read) {
            if work >= SLICE_BYTES {
                break;
            }
            self.worker_events_read += 1;
            if let Some((Peer::Worker(worker), delivery, payload)) =
                self.links.handle(now, event, &self.topology)
            {
                work += payload.len() + MESSAGE_WORK_BYTES;
                unbatch(payload).for_each(|bytes| self.on_worker_message(now, worker, delivery, bytes));
            }
            self.handle_link_changes(now);
        }
        if work < SLICE_BYTES {
            inbox.clear();
            self.worker_events_read = 0;
        }
        self.worker_inbox = inbox;
    }

    pub(super) fn handle_link_changes(&mut self, now: Now) {
        while let Some(change) = self.links.poll_change() {
            match change {
                LinkChange::Up(Peer::Worker(_)) => {
                    self.subscriptions.hurry();
                    self.retry_placements(now);
                }
                LinkChange::Down(Peer::Worker(worker)) => {
                    self.subscriptions.forget(worker);
                    self.fanout.forget(worker);
                    self.drop_links_of(worker);
                    // If the link comes back, the worker describes again what it still has.
                    for slot in self.replicas_of(worker) {
                        let transit = self.replicas[slot].transit.unwrap_or(Transit::new(worker, now));
                        self.replicas[slot].transit =
                            Some(Transit { link_lost: true, since: now.mono, ..transit });
                        self.replicas.unsettled.insert(slot);
                        self.release_held(now, slot, false);
                    }
                }
                LinkChange::Up(Peer::Gateway(_)) | LinkChange::Down(Peer::Gateway(_)) => {}
            }
        }
    }

    fn replicas_of(&self, worker: u16) -> Vec<ReplicaSlot> {
        self.replicas.iter().filter(|(_, replica)| replica.worker == worker).map(|(slot, _)| slot).collect()
    }

    fn on_worker_message(&mut self, now: Now, worker: u16, delivery: Delivery, bytes: &[u8]) {
        let handled =
            Message::decode(bytes).and_then(|message| self.sort(now, worker, delivery, message, bytes));
        if handled.is_err() {
            self.metrics.malformed.inc();
        }
    }

    fn sort(
        &mut self,
        now: Now,
        worker: u16,
        delivery: Delivery,
        message: Message<'_>,
        bytes: &[u8],
    ) -> Result<(), DecodeError> {
        match message {
            Message::WorldState(batch) => self.on_state(now, worker, &batch, bytes),
            Message::OwnerState(state) => self.on_owner_state(now, worker, &state, bytes),
            Message::FarEntities(far) => self.far.update(now, far.entries),
            Message::InterestResync(_) => self.subscriptions.forget(worker),
            Message::PortalLinks(links) => self.on_portal_links(worker, links),
            Message::InstancePrepare(request) => self.on_prepare(now, worker, request),
            Message::EndSession(end) => self.on_end_session(now, &end),
            Message::KickPlayer(kick) => self.on_kick(now, kick),
            Message::WorkerMessage(ref own) => match MeshMessage::parse(own)? {
                Some(MeshMessage::TickEnd(tick)) => self.fanout.on_tick_end(now, worker, tick),
                Some(MeshMessage::View(view)) => self.on_view(worker, view),
                Some(MeshMessage::NotAdmitted(answer)) => self.on_not_admitted(now, worker, answer),
                Some(MeshMessage::InputCopies(copies)) => {
                    if let Some(slot) = self
                        .replicas
                        .slot_of(copies.net_id)
                        .filter(|slot| self.replicas[*slot].route == worker)
                    {
                        if !copies.workers.iter().all(|worker| self.links.is_up(Peer::Worker(*worker))) {
                            self.subscriptions.hurry();
                        }
                        self.replicas[slot].input_copies = copies.workers.into();
                    }
                }
                _ => self.metrics.unexpected.inc(),
            },
            Message::EntitySpawn(EntitySpawn { net_id, .. }) if self.topology.worker(worker).is_none() => {
                self.on_entity_message(now, worker, delivery, &message, bytes)?;
                self.after_posthumous_spawn(now, net_id, worker);
            }
            message => return self.on_entity_message(now, worker, delivery, &message, bytes),
        }
        Ok(())
    }

    fn on_entity_message(
        &mut self,
        now: Now,
        worker: u16,
        delivery: Delivery,
        message: &Message<'_>,
        bytes: &[u8],
    ) -> Result<(), DecodeError> {
        let (net_id, epoch) = match message {
            Message::EntitySpawn(body) => (body.net_id, body.epoch),
            Message::EntityDespawn(body) => (body.net_id, body.epoch),
            Message::EntityForget(body) => (body.net_id, body.epoch),
            Message::EntityRedirect(body) => (body.net_id, 0),
            Message::EntityVars(body) => (body.net_id, body.epoch),
            Message::EntityState(body) => (body.net_id, body.epoch),
            Message::SyncAudience(body) => (body.net_id, body.epoch),
            Message::EntityMaps(body) => (body.net_id, body.epoch),
            Message::EntityRpc(body) => (body.net_id, body.epoch),
            _ => {
                self.metrics.unexpected.inc();
                return Ok(());
            }
        };
        if let Message::EntityDespawn(_) = message {
            self.far.remove(net_id);
            self.replicas.ended.insert(net_id, epoch);
            self.replicas.ended_until.push_back((net_id, now.mono + REMEMBER_ENDED));
        }
        let Some(slot) = self.replicas.slot_of(net_id) else {
            return self.on_unknown_entity(now, worker, message, epoch);
        };
        if delivery == Delivery::Sequenced {
            return if self.accept_owner(slot, worker, epoch) {
                self.relay(slot, delivery, message)
            } else {
                Ok(())
            };
        }

        let replica = &mut self.replicas[slot];
        let is_spawn = matches!(message, Message::EntitySpawn(_));
        if is_spawn && replica.is_too_early(epoch) || replica.held.iter().any(|(from, _)| *from == worker) {
            replica.held.push((worker, bytes.to_vec()));
            replica.held_since.get_or_insert(now.mono);
            let is_full = replica.held.len() >= MAX_HELD_MESSAGES;
            self.replicas.unsettled.insert(slot);
            self.release_held(now, slot, is_full);
            return Ok(());
        }
        let is_current = worker == replica.worker && epoch == replica.worker_epoch;
        match message {
            Message::EntitySpawn(spawn) if is_current || epoch > replica.worker_epoch => {
                self.update_replica(slot, worker, spawn)?
            }
            Message::EntityRedirect(redirect) => self.on_redirect(now, slot, worker, redirect),
            Message::EntityDespawn(_) if is_current => {
                self.put_riders_out(slot);
                self.remove_replica(now, slot, false)
            }
            Message::EntityForget(_) if is_current => self.remove_replica(now, slot, true),
            _ if is_current => self.relay(slot, delivery, message)?,
            _ => self.metrics.stale.inc(),
        }
        Ok(())
    }

    fn on_unknown_entity(
        &mut self,
        now: Now,
        worker: u16,
        message: &Message<'_>,
        epoch: u32,
    ) -> Result<(), DecodeError> {
        match message {
            Message::EntitySpawn(spawn)
                if self.replicas.ended.get(&spawn.net_id).is_none_or(|ended| epoch > *ended) =>
            {
                let mut replica = Replica { wraps: self.clock.tick().wraps(), ..Replica::default() };
                replica.absorb(spawn)?;
                let slot = self.replicas.insert(replica);
                self.take_ownership(slot, worker, spawn);
                self.offer_new_replica(slot);
                if self.topology.interior(spawn.net_id).is_some() {
                    self.subscriptions.hurry();
                }
                if !self.replicas.riders(spawn.net_id).is_empty() {
                    self.alert_players(slot);
                }
            }
            // A claimed pawn has moved on, and its worker announces it once it is linked.
            Message::EntityRedirect(redirect) => {
                _ = self.links.want(now, redirect.new_worker_index, &self.topology)
            }
            Message::EntityDespawn(_) => {}
            _ => self.metrics.stale.inc(),
        }
        Ok(())
    }

    fn update_replica(
        &mut self,
        slot: ReplicaSlot,
        worker: u16,
        spawn: &EntitySpawn<'_>,
    ) -> Result<(), DecodeError> {
        self.replicas.stop_coasting(slot);
        let before = self.private_access(slot);
        self.replicas[slot].absorb(spawn)?;
        let replica = &mut self.replicas[slot];
        let had_observers = replica.observers.len();
        // It may have moved and stopped while the link was down, and then no entry will say so.
        let missed_entries =
            replica.transit.is_some_and(|transit| transit.link_lost) && spawn.epoch == replica.epoch;
        let last_heard = replica.tick.take_if(|_| missed_entries);
        let was_restored = replica.transit.is_some_and(|transit| transit.casualty.is_some());
        self.take_ownership(slot, worker, spawn);
        if was_restored {
            self.reclaim_restored_pawn(slot);
        }
        self.relay_spawn(slot, had_observers.min(self.replicas[slot].observers.len()));
        if missed_entries {
            self.relay_whole_pose(slot, last_heard.map_or(self.clock.tick(), |tick| tick + 1));
        }
        self.relay_access_changes(slot, &before, false);
        Ok(())
    }

    fn take_ownership(&mut self, slot: ReplicaSlot, worker: u16, spawn: &EntitySpawn<'_>) {
        let replica = &mut self.replicas[slot];
        (replica.worker, replica.worker_epoch, replica.transit) = (worker, spawn.epoch, None);
        // Sequenced state that overtook the spawn is newer than its pose.
        if self.accept_owner(slot, worker, spawn.epoch) && self.replicas[slot].tick.is_none() {
            let EntitySpawn { position, rotation, scale, velocity, container, .. } = *spawn;
            let replica = &mut self.replicas[slot];
            (replica.container, replica.transform) =
                (container, Transform { position, rotation, scale, velocity, ..replica.transform });
            let Replica { scope, is_adrift: was_adrift, .. } = *replica;
            self.replicas.place(slot, self.topology.atlas());
            self.follow_container(slot, scope);
            if was_adrift {
                self.describe_afresh(slot);
            }
        }
        if self.replicas[slot].is_always_relevant() || self.replicas[slot].radius().is_some() {
            self.replicas.wide.insert((self.replicas[slot].scope, slot));
        }
        self.reset_pace(slot, worker);
        self.offer_pawn(slot);
        self.offer_to_driver(slot);
    }

    /// Whether output of `worker` at `epoch` is the newest owner's. A later epoch proves a new owner.
    #[inline]
    pub(super) fn accept_owner(&mut self, slot: ReplicaSlot, worker: u16, epoch: u32) -> bool {
        let replica = &self.replicas[slot];
        if epoch > replica.epoch || epoch < replica.epoch && !self.checks_epochs {
            self.replicas.withdraw_entry(slot);
            let replica = &mut self.replicas[slot];
            // The old owner keeps getting inputs for now, in case the entity turns straight back.
            if replica.epoch != 0
                && !replica.input_copies.is_empty()
                && !replica.input_copies.contains(&replica.route)
            {
                replica.input_copies.push(replica.route);
            }
            (replica.epoch, replica.route, replica.tick) = (epoch, worker, None);

            return true;
        }
        let is_current = epoch == replica.epoch && worker == replica.route;
        if !is_current {
            self.metrics.stale.inc();
        }
        is_current
    }

    fn on_redirect(&mut self, now: Now, slot: ReplicaSlot, worker: u16, redirect: &EntityRedirect) {
        let (replica, to) = (&mut self.replicas[slot], redirect.new_worker_index);
        match &mut replica.transit {
            None if worker == replica.worker => replica.transit = Some(Transit::new(to, now)),
            // The answer to asking for it by name: it has moved on again.
            Some(transit) if worker == transit.to => transit.to = to,
            _ => return self.metrics.stale.inc(),
        }
        if self.topology.worker(to).is_none() && self.topology.restorer_of(to).is_some() {
            self.mourn(now, slot, to);
        }
        self.replicas.unsettled.insert(slot);
        self.links.want(now, to, &self.topology);
        self.release_held(now, slot, false);
    }

    /// Applies the held messages that need wait no longer, starting with the earliest owner's.
    pub(super) fn release_held(&mut self, now: Now, slot: ReplicaSlot, force: bool) {
        let replica = &mut self.replicas[slot];
        let epoch_of = |(_, bytes): &(u16, Vec<u8>)| match Message::decode(bytes) {
            Ok(Message::EntitySpawn(spawn)) => Some(spawn.epoch),
            _ => None,
        };
        let Some(first) = replica.held.iter().filter_map(epoch_of).min() else { return };
        if replica.is_too_early(first) {
            if !force {
                return;
            }
            replica.transit = Some(Transit { link_lost: true, ..Transit::new(replica.route, now) });
        }
        let mut held = std::mem::take(&mut replica.held);
        let leader = held.iter().find(|message| epoch_of(message) == Some(first)).map(|(worker, _)| *worker);
        held.sort_by_key(|(worker, _)| Some(*worker) != leader);
        replica.held_since = None;
        held.iter()
            .for_each(|(worker, bytes)| self.on_worker_message(now, *worker, Delivery::Reliable, bytes));
    }

    pub(super) fn tend_unsettled_replicas(&mut self, now: Now) {
        for slot in self.replicas.unsettled.clone() {
            if !self.replicas.unsettled.contains(&slot) {
                continue;
            }
            match (self.replicas[slot].held_since, self.replicas[slot].transit) {
                (Some(since), _) if now.mono >= since + MAX_HOLD => self.release_held(now, slot, true),
                (Some(_), _) => {}
                (None, Some(transit)) if transit.casualty.is_some() => {
                    self.await_restoration(now, slot, transit)
                }
                (None, Some(transit))
                    if now.mono >= transit.since + GIVE_UP_AFTER
                        || self.topology.worker(transit.to).is_none() =>
                {
                    self.remove_replica(now, slot, true);
                }
                (None, Some(transit)) if now.mono >= transit.since + FOLLOW_AFTER => {
                    self.subscriptions.hurry()
                }
                (None, Some(_)) => {}
                (None, None) => _ = self.replicas.unsettled.remove(&slot),
            }
        }
        while let Some((net_id, _)) = self.replicas.ended_until.pop_front_if(|(_, until)| now.mono >= *until)
        {
            self.replicas.ended.remove(&net_id);
        }
    }

    pub(super) fn remove_replica(&mut self, now: Now, slot: ReplicaSlot, may_live_on: bool) {
        // A pawn is forgotten when its session has gone to another gateway, and lost otherwise.
        self.withdraw_pawn(now, slot, may_live_on);
        for observer in std::mem::take(&mut self.replicas[slot].observers) {
            self.hide(observer, slot);
        }
        let replica = self.replicas.remove(slot);
        self.replicas.place_riders(replica.net_id, self.topology.atlas());
        replica
            .held
            .iter()
            .for_each(|(worker, bytes)| self.on_worker_message(now, *worker, Delivery::Reliable, bytes));
    }
}
