//! Scripted moves between scopes.
//!
//! The leader's worker runs a journey. Each member's own worker prepares it, by asking the destination's worker and
//! the players' clients, so that they play on where they are. Then they are gathered here and moved on one tick, and
//! stay until the shadow has that tick, so that no crash splits them.

mod preparation;

use std::collections::{BTreeMap, BTreeSet};

use nebula_peers::Peer;
use nebula_wire::{ContainerRef, InstancePreparation, Now, Tick};
use nebula_world::{Atlas, scope_id};

use self::preparation::Preparation;
pub(super) use self::preparation::Travellers;
use super::Worker;
use crate::sdk::{Destination, Outcome};
use crate::stage::Vantage;

const ASK_TICKS: u64 = 6;
const MAX_JOURNEYS: usize = 4096;
/// The directory lists a new entity within this time.
const SEARCH_TICKS: i64 = 120;

pub(crate) struct Journey {
    /// The call's, as the leader awaits it.
    id: u64,
    leader: u64,
    others: Vec<u64>,
    to: Destination,
    stage: Stage,
    since: Tick,
    next_ask: Tick,
}

enum Stage {
    /// The members that are yet to be ready.
    Preparing(BTreeSet<u64>),
    Gathering,
    Moved(Tick),
    Refused,
}

#[derive(Default)]
pub(crate) struct Journeys {
    /// Both by a request id from `requests`.
    open: BTreeMap<u32, Journey>,
    preparations: BTreeMap<u32, Preparation>,
    requests: u32,
}

impl Journey {
    pub fn new(id: u64, leader: u64, others: impl Iterator<Item = u64>, to: Destination) -> Self {
        let members: BTreeSet<u64> = others.chain([leader]).collect();
        let others = members.iter().copied().filter(|member| *member != leader).collect();
        Self { id, leader, others, to, stage: Stage::Preparing(members), since: Tick(0), next_ask: Tick(0) }
    }

    fn members(&self) -> impl Iterator<Item = u64> {
        [self.leader].into_iter().chain(self.others.iter().copied())
    }
}

impl Journeys {
    fn next_request(&mut self) -> u32 {
        self.requests = self.requests.wrapping_add(1).max(1);
        self.requests
    }

    pub fn on_ready(&mut self, from: Peer, ready: &InstancePreparation) {
        if let Some(preparation) = self.preparations.get_mut(&ready.request_id) {
            return preparation.note(from, ready);
        }
        if let Some(journey) =
            self.open.get_mut(&ready.request_id).filter(|_| matches!(from, Peer::Worker(_)))
            && let Stage::Preparing(awaited) = &mut journey.stage
            && awaited.remove(&ready.entity_id)
            && !ready.success
        {
            journey.stage = Stage::Refused;
        }
    }

    /// A traveller is run here for a few ticks after it has moved, so these need their content.
    pub fn destinations<'j>(&'j self, world: &'j Atlas) -> impl Iterator<Item = ContainerRef> + 'j {
        self.open
            .values()
            .filter_map(|journey| world.container_at(scope_id(&journey.to.scope), journey.to.position))
    }
}

impl Worker {
    pub(super) fn begin_journey(&mut self, journey: Journey) {
        if self.journeys.open.len() >= MAX_JOURNEYS {
            return self.tell_outcome(journey.leader, journey.id, Outcome::Unreachable);
        }
        self.pin(&[journey.leader]);
        let request = self.journeys.next_request();
        self.journeys.open.insert(request, Journey { since: self.tick, ..journey });
    }

    /// Called once the game has had its tick.
    pub(super) fn tend_journeys(&mut self, now: Now, world: &Atlas) {
        for request in self.journeys.open.keys().copied().collect::<Vec<_>>() {
            let mut journey = self.journeys.open.remove(&request).expect("it is open");
            let Some(outcome) = self.advance(now, request, &mut journey, world) else {
                self.journeys.open.insert(request, journey);
                continue;
            };
            self.release(&[journey.leader]);
            if matches!(journey.stage, Stage::Gathering | Stage::Moved(_)) {
                self.release(&journey.others);
            }
            self.metrics.journeys[usize::from(outcome == Outcome::Accepted)].inc();
            self.tell_outcome(journey.leader, journey.id, outcome);
        }
        self.tend_preparations(now, world);
    }

    /// Returns its outcome, once it has one.
    fn advance(&mut self, now: Now, request: u32, journey: &mut Journey, world: &Atlas) -> Option<Outcome> {
        let errands = self.entities.owned.get(&journey.leader).and_then(|leader| leader.errands.as_ref());
        match journey.stage {
            Stage::Moved(at) => {
                return self.shadowed_tick().is_none_or(|has| has >= at).then_some(Outcome::Accepted);
            }
            Stage::Refused => return Some(Outcome::Declined),
            _ if !errands.is_some_and(|errands| errands.awaits(journey.id)) => {
                return Some(Outcome::TimedOut);
            }
            _ if self.places.refusal(&journey.to.scope).is_err() => return Some(Outcome::Declined),
            _ => {}
        }
        self.wish_scope(&journey.to.scope);
        let scope = scope_id(&journey.to.scope);
        let destination = world.container_at(scope, journey.to.position)?;
        let is_open = self.wish_ground(scope, journey.to.position, world) && self.is_enterable(destination);
        if !(is_open && self.is_loaded(world.get(destination)?)) {
            return None;
        }

        if matches!(&journey.stage, Stage::Preparing(awaited) if awaited.is_empty()) {
            self.pin(&journey.others);
            (journey.stage, journey.since, journey.next_ask) = (Stage::Gathering, self.tick, self.tick);
        }
        let awaited: Vec<u64> = match &journey.stage {
            Stage::Preparing(awaited) => awaited.iter().copied().collect(),
            _ => journey.members().filter(|member| !self.entities.owned.contains_key(member)).collect(),
        };
        if awaited.is_empty() {
            return self.move_party(journey, scope, world);
        }
        if self.tick < journey.next_ask {
            return None;
        }
        journey.next_ask = self.tick + ASK_TICKS;
        for member in awaited {
            let Some(worker) = self.track(now, member).map(|found| found.worker) else {
                if self.tick - journey.since > SEARCH_TICKS {
                    return Some(Outcome::UnknownEntity);
                }
                continue;
            };
            match journey.stage {
                Stage::Gathering => self.summon(now, worker, member, journey.leader),
                _ => self.ask_to_prepare(now, worker, request, member, destination),
            }
        }
        None
    }

    fn move_party(&mut self, journey: &mut Journey, scope: u64, world: &Atlas) -> Option<Outcome> {
        let vantage = Vantage { entities: &self.entities, world, tick: self.tick };
        let leader = &self.entities.owned[&journey.leader].body;
        let (origin, mapping) =
            (vantage.scope(leader.container), journey.to.mapping(&vantage.in_world(&leader.pose()).frame));
        let mut moves = Vec::new();
        for member in journey.members() {
            let (index, _, entity) = self.entities.owned.get_full(&member).expect("it was gathered");
            if entity.despawned || vantage.scope(entity.body.container) != origin {
                return Some(Outcome::UnknownEntity);
            }
            if vantage
                .carriers(entity.body.container)
                .all(|(carrier, _)| journey.members().all(|it| it != carrier.id))
            {
                let motion = vantage.in_world(&entity.body.pose());
                moves.push((
                    index,
                    world.container_at(scope, mapping.to_world_exact(motion.frame.origin))?,
                    motion,
                ));
            }
        }
        for (index, container, motion) in moves {
            self.entities.owned[index].teleported = true;
            self.leap(index, container, &motion, &mapping, world);
        }
        for member in journey.members() {
            self.save_now(self.entities.owned.get_index_of(&member).expect("it was gathered"), world);
        }
        journey.stage = Stage::Moved(self.tick);
        None
    }
}
