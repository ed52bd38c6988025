//! Readying one member of a journey: the destination must admit its players, and their clients must load it.

use std::collections::BTreeMap;

use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::{ContainerRef, InstancePreparation, Message, Now, SpawnPlayer, Tick, wire_structs};
use nebula_world::Atlas;

use crate::runtime::Worker;
use crate::runtime::lateral::Lateral;
use crate::sdk::{Admission, Player};

/// It is dropped when the journey has not asked for this long.
const PATIENCE_TICKS: u64 = 60;
const WORKER_RETRY_TICKS: u64 = 6;
const CLIENT_RETRY_TICKS: u64 = 60;

wire_structs! {
    /// Asks the destination's worker whether these players may come. It answers with `InstanceReady` once it knows.
    pub(in crate::runtime) struct Travellers {
        request: InstancePreparation,
        players: Vec<SpawnPlayer>,
    }
}

pub(super) struct Preparation {
    /// The journey's request.
    asked: InstancePreparation,
    until: Tick,
    is_admitted: bool,
    is_refused: bool,
    /// The pawns whose clients were asked, and whether each has loaded.
    loaded: BTreeMap<u64, bool>,
    next_ask: Tick,
}

impl Preparation {
    pub fn note(&mut self, from: Peer, ready: &InstancePreparation) {
        match from {
            Peer::Worker(_) if !self.is_admitted => (self.is_admitted, self.next_ask) = (true, Tick(0)),
            Peer::Gateway(_) if let Some(loaded) = self.loaded.get_mut(&ready.entity_id) => *loaded = true,
            _ => return,
        }
        self.is_refused |= !ready.success;
    }
}

impl Worker {
    pub(super) fn ask_to_prepare(
        &mut self,
        now: Now,
        worker: u16,
        request_id: u32,
        entity_id: u64,
        destination: ContainerRef,
    ) {
        let (source_worker, lease_epoch) = (self.links.me.index, self.topology.holder(destination).epoch);
        let request = InstancePreparation {
            request_id,
            entity_id,
            destination,
            source_worker,
            lease_epoch,
            ..Default::default()
        };
        if worker == source_worker {
            self.on_prepare(request);
        } else if self.links.want(now, worker, &self.topology) {
            self.links.send(Peer::Worker(worker), &Message::InstancePrepare(request));
        }
    }

    pub(in crate::runtime) fn on_prepare(&mut self, asked: InstancePreparation) {
        let until = self.tick + PATIENCE_TICKS;
        match self.journeys.preparations.values_mut().find(|known| known.asked == asked) {
            Some(known) => known.until = until,
            None => {
                let (request, loaded) = (self.journeys.next_request(), BTreeMap::new());
                let new = Preparation {
                    asked,
                    until,
                    is_admitted: false,
                    is_refused: false,
                    loaded,
                    next_ask: Tick(0),
                };
                self.journeys.preparations.insert(request, new);
            }
        }
    }

    pub(super) fn tend_preparations(&mut self, now: Now, world: &Atlas) {
        for request in self.journeys.preparations.keys().copied().collect::<Vec<_>>() {
            if !self.prepare(now, request, world) {
                self.journeys.preparations.remove(&request);
            }
        }
    }

    /// Returns whether it goes on.
    fn prepare(&mut self, now: Now, request_id: u32, world: &Atlas) -> bool {
        let preparation = &self.journeys.preparations[&request_id];
        let (asked, me) = (preparation.asked.clone(), self.links.me.index);
        let index =
            self.entities.owned.get_index_of(&asked.entity_id).filter(|_| self.tick < preparation.until);
        let Some(clients) = index.map(|index| self.clients_of(index, world)) else { return false };
        let pawns = clients.iter().map(|client| &self.entities.owned[&self.players.pawns[client]]);
        let sessions = pawns.filter_map(|pawn| Some((pawn.body.id, pawn.session.as_deref()?)));
        let loading = sessions.clone().filter(|(pawn, _)| preparation.loaded.get(pawn) != Some(&true));
        if preparation.is_refused || preparation.is_admitted && loading.clone().next().is_none() {
            let success = !preparation.is_refused;
            self.answer(InstancePreparation { success, ..asked });
            return false;
        }
        if self.tick < preparation.next_ask {
            return true;
        }

        // A client hears nothing of a place that will not have it.
        let request = InstancePreparation { request_id, source_worker: me, ..asked };
        let (is_admitted, mut travellers, mut pawns) = (preparation.is_admitted, None, Vec::new());
        if is_admitted {
            for (entity_id, session) in loading {
                pawns.push((entity_id, false));
                let prepare = Message::InstancePrepare(InstancePreparation { entity_id, ..request.clone() });
                self.links.send_to_all(session.gateway_slot.map(Peer::Gateway), Delivery::Reliable, &prepare);
            }
        } else {
            let players = sessions.map(|(_, session)| session.player.as_claim()).collect();
            travellers =
                self.topology.holder(request.destination).worker.zip(Some(Travellers { request, players }));
        }
        let pause = if is_admitted { CLIENT_RETRY_TICKS } else { WORKER_RETRY_TICKS };
        let preparation = self.journeys.preparations.get_mut(&request_id).expect("it is under way");
        preparation.next_ask = self.tick + pause;
        preparation.loaded.extend(pawns);
        match travellers {
            Some((worker, travellers)) if worker == me => self.on_travellers(travellers),
            Some((worker, travellers)) if self.links.want(now, worker, &self.topology) => {
                self.links.send(Peer::Worker(worker), &Lateral::Travellers(travellers));
            }
            _ => {}
        }
        true
    }

    /// A hold counts as a refusal, as a journey has no line to wait in.
    pub(in crate::runtime) fn on_travellers(&mut self, Travellers { request, players }: Travellers) {
        let (site, Some(world)) = (request.destination, self.topology.atlas().cloned()) else { return };
        if self.has_seeded(site) && self.is_enterable(site) && self.is_ready_by_game(site, &world) {
            let success =
                players.iter().all(|it| self.judge_entry(&Player::claiming(it), site) == Admission::Admit);
            self.answer(InstancePreparation { success, ..request });
        }
    }

    fn answer(&mut self, ready: InstancePreparation) {
        let (asker, me) = (Peer::Worker(ready.source_worker), Peer::Worker(self.links.me.index));
        match asker == me {
            true => self.journeys.on_ready(me, &ready),
            false => self.links.send(asker, &Message::InstanceReady(ready)),
        }
    }

    pub(in crate::runtime) fn is_ready_by_game(&mut self, site: ContainerRef, world: &Atlas) -> bool {
        let ask = |scene: crate::Scene<'_>| {
            world.get(site).is_some_and(|it| (scene.game.places.is_ready)(&scene, it))
        };
        self.with_scene(self.tick, site, world, ask) == Some(true)
    }
}
