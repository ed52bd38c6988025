//! The worker's side of its stream to the control plane.

use nebula_api::backend::Report;
use nebula_api::{FromLedger, HEARTBEAT_INTERVAL, LinkEvent, ToLedger, WorkerHeartbeat, WorkerRegistration};
use nebula_peers::Shift;
use nebula_wire::{ContainerRef, Message, Now};

use super::{Entity, Worker, band};
use crate::stage::Vantage;

impl Worker {
    pub fn handle_ledger(&mut self, now: Now, event: LinkEvent) {
        match event {
            LinkEvent::Up => self.register(),
            LinkEvent::Down => self.is_registered = false,
            LinkEvent::Message(FromLedger::Registered { index, ids }) => {
                self.links.me.index = index;
                self.entities.ids.add(index, ids);
                self.post.set_worker(index);
                self.list_all();
                self.to_ledger.push_back(ToLedger::Backend(Report::WantsSettings));
                self.resend_saves();
                (self.is_registered, self.was_registered) = (true, true);
                tracing::info!(index, incarnation = self.links.me.incarnation, "registered");
            }
            LinkEvent::Message(FromLedger::Ids(ids)) => self.entities.ids.add(self.links.me.index, ids),
            LinkEvent::Message(FromLedger::Fenced { reason }) => {
                tracing::warn!(
                    entities = self.entities.owned.len(),
                    "declared dead, so starting afresh: {reason}"
                );
                self.start_afresh(now);
            }
            LinkEvent::Message(FromLedger::Snapshot(snapshot)) => {
                let shifts = self.topology.apply_snapshot(snapshot);
                self.follow(now, shifts);
                self.next_heartbeat = now.mono;
            }
            LinkEvent::Message(FromLedger::Changes(changes)) => {
                let shifts = self.topology.apply(changes);
                self.follow(now, shifts);
            }
            LinkEvent::Message(FromLedger::Inquest { from, inquest }) => self.on_inquest(now, from, inquest),
            LinkEvent::Message(FromLedger::Found { key, found }) => self.on_found(now, key, found),
            LinkEvent::Message(FromLedger::Archived(message)) => self.on_archived(now, message),
            LinkEvent::Message(FromLedger::PlaceRefused { name, reason }) => {
                self.on_place_refused(name, reason)
            }
            LinkEvent::Message(FromLedger::Backend(order)) => self.on_order(order),
            LinkEvent::Message(FromLedger::Watch(scopes)) => self.on_watch(now, scopes),
            LinkEvent::Message(_) => {}
        }
    }

    fn register(&mut self) {
        self.to_ledger.clear();
        if self.was_registered {
            self.to_ledger.push_back(ToLedger::Remembered(self.topology.mirror().snapshot()));
        }
        self.to_ledger.push_back(ToLedger::RegisterWorker(WorkerRegistration {
            id: self.config.id.clone(),
            incarnation: self.links.me.incarnation,
            resuming: self.was_registered,
            pool: self.config.pool.clone(),
            node: self.config.node.clone(),
            udp: self.config.udp,
            probe: self.config.probe,
            schema: self.game.schema().signature(),

            pawns: self
                .entities
                .owned
                .values()
                .filter_map(Entity::directory_entry)
                .chain(self.players.passed_on())
                .collect(),
        }));
    }

    fn follow(&mut self, now: Now, shifts: Vec<Shift>) {
        // A change to another scope's containers must cost nothing here.

        let is_near = |shift: &Shift| match shift {
            Shift::Lease(container) => {
                matches!(container, ContainerRef::Static(_))
                    || self.load.occupied.binary_search(container).is_ok()
            }
            shift => !matches!(shift, Shift::Scope(_)),
        };
        let is_near = shifts.iter().any(is_near);
        if is_near {
            self.stir();
        }
        self.links.follow(now, &shifts, &self.topology);
        self.handle_link_changes(now);
        for shift in &shifts {
            match shift {
                Shift::World => self.on_world_changed(now),
                Shift::Lease(container) => {
                    if !is_near {
                        self.rouse_near(*container);
                    }
                    self.on_lease_changed(*container);
                }
                Shift::WorkerGone(worker) => {
                    self.shadowing.inquests.keep_evidence(*worker, self.courier.forget(*worker));
                    self.shadowing.ward.note_death(*worker);
                    self.doubt_ghosts(*worker);
                    self.portals.forget_worker(*worker);
                    self.directory.forget_worker(*worker);
                    self.departed.retain(|_, departure| departure.worker != *worker);
                    self.players.lose_track_of(now, *worker);
                }
                Shift::GatewayGone(gateway) => {
                    self.orphan_sessions(gateway);
                    self.arrivals.withdraw_gateway(gateway);
                    self.saves.logins.withdraw_gateway(gateway);
                }
                Shift::Worker(_) | Shift::Interior(_) | Shift::Scope(_) => {}
            }
        }
        if shifts.iter().any(|shift| matches!(shift, Shift::Worker(_) | Shift::WorkerGone(_))) {
            self.tend_shadowing(now);
        }
        if shifts.iter().any(|shift| matches!(shift, Shift::Lease(_))) {
            if is_near {
                self.link_to_neighbours(now);
            }
            self.tend_leases(now);

            self.adopt_waiting(now);
        }
    }

    fn on_world_changed(&mut self, now: Now) {
        self.approach_seconds =
            self.topology.atlas().map_or(0.0, |world| band::approach_seconds(world.world()));
        self.next_heartbeat = now.mono;
        self.entities.owned.values_mut().for_each(|entity| entity.ties.band.unsettle());
        let new = self.topology.world().cloned();
        if let Some((old, new)) = std::mem::replace(&mut self.last_world, new.clone()).zip(new) {
            self.replace_placed(&old, &new);
        }
    }

    fn adopt_waiting(&mut self, now: Now) {
        for (from, bytes) in std::mem::take(&mut self.waiting_transfers) {
            if let Ok(Message::AuthorityTransfer(transfer)) = Message::decode(&bytes)
                && self.adopt(now, from, &transfer, &bytes).is_err()
            {
                self.metrics.malformed.inc();
            }
        }
    }

    pub(super) fn heartbeat(&mut self, now: Now) {
        self.next_heartbeat = now.mono + HEARTBEAT_INTERVAL;
        self.tend_directory(now);
        let care = self.report_care(now);
        let (entities, owned) = (&self.entities, &self.entities.owned);
        let mut report =
            self.topology.atlas().map(|world| self.load.report(Vantage { entities, world, tick: self.tick }));
        report.iter_mut().for_each(|report| report.cohesion.extend(self.linked_containers()));
        let unreported = std::mem::take(&mut self.players.unreported);
        if !self.is_registered {
            return;
        }

        self.to_ledger.push_back(ToLedger::WorkerHeartbeat(WorkerHeartbeat {
            clock: Some(self.latest_time(now).0),
            care,
            ready: self.topology.atlas().is_some(),
            draining: self.stop_by.is_some(),
            at_capacity: self.is_at_capacity(),

            entities: owned.len() as u32,
            players: self.players.pawns.len() as u32,
            handovers: self.metrics.handovers.get(),

            pawns_gained: unreported.values().flatten().copied().collect(),
            pawns_ended: unreported
                .iter()
                .filter(|(_, pawn)| pawn.is_none())
                .map(|(client_id, _)| *client_id)
                .collect(),
            ..report.unwrap_or_default()
        }));
        if self.entities.ids.are_low() {
            self.to_ledger.push_back(ToLedger::MoreIds);
        }
        self.leases.repeat_reports();
    }
}
