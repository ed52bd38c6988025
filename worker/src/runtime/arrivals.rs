//! New players: the game's say on each, and the line that those it holds wait in.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::mesh::{GatewayKey, MeshMessage, NotAdmitted};
use nebula_wire::{ContainerRef, Now, SpawnPlayer, f16};

use super::Worker;
use super::sessions::Session;
use crate::sdk::{Admission, Arrival, Player};

const MAX_WAITING: usize = 4096;
const CAPACITY_SATURATION: f32 = 0.9;

pub(crate) struct Waiting {
    pub gateway: GatewayKey,
    pub claim: SpawnPlayer,
}

#[derive(Default)]
pub(crate) struct Arrivals {
    line: VecDeque<Waiting>,
    /// When the line last moved, and how long it has lately taken to.
    moved_at: Option<Instant>,
    pace: Duration,
}

impl Arrivals {
    pub fn len(&self) -> usize {
        self.line.len()
    }

    pub fn withdraw(&mut self, client_id: u64, generation: u64) {
        self.line
            .retain(|waiting| waiting.claim.client_id != client_id || waiting.claim.generation > generation);
    }

    pub fn withdraw_gateway(&mut self, gateway: &GatewayKey) {
        self.line.retain(|waiting| waiting.gateway != *gateway);
    }
}

impl Worker {
    pub(super) fn is_at_capacity(&self) -> bool {
        self.players.pawns.len() + self.saves.logins.len() >= self.game.max_players
            || self.load.saturation() >= CAPACITY_SATURATION
    }

    /// A claim for a player who has no pawn. Gateways repeat it while the player waits, and it keeps its place.
    pub(super) fn arrive(&mut self, now: Now, gateway: GatewayKey, claim: SpawnPlayer) {
        let Some(arrival) = self.saves.logins.renew(Waiting { gateway, claim }) else { return };
        let line = &self.arrivals.line;
        if let Some(place) =
            line.iter().position(|waiting| waiting.claim.client_id == arrival.claim.client_id)
        {
            if arrival.claim.generation >= line[place].claim.generation {
                self.turn_away(&arrival, Admission::Hold, place);
                self.arrivals.line[place] = arrival;
            }
            return;
        }
        // Those in line get any room first.
        self.advance_line(now, 1);
        let place = self.arrivals.len();
        match self.judge(&arrival) {
            Admission::Admit => self.log_in(now, arrival),
            Admission::Hold if place < MAX_WAITING => {
                self.turn_away(&arrival, Admission::Hold, place);
                self.arrivals.moved_at.get_or_insert(now.mono);
                self.arrivals.line.push_back(arrival);
            }
            Admission::Hold => {
                self.turn_away(&arrival, Admission::Refuse("Too many players are waiting.".into()), 0)
            }
            refusal => self.turn_away(&arrival, refusal, 0),
        }
    }

    /// Asks the game about those in line, from the front, until it has held `max_held` or one for lack of room.
    pub(super) fn advance_line(&mut self, now: Now, max_held: usize) {
        let mut held = Vec::new();
        while let Some(waiting) = self.arrivals.line.pop_front() {
            match self.judge(&waiting) {
                Admission::Hold => {
                    held.push(waiting);
                    if held.len() >= max_held || self.is_at_capacity() {
                        break;
                    }
                }
                Admission::Admit => {
                    let waited = now.mono - self.arrivals.moved_at.replace(now.mono).unwrap_or(now.mono);
                    self.arrivals.pace = (self.arrivals.pace * 3 + waited) / 4;
                    self.log_in(now, waiting);
                }
                refusal => self.turn_away(&waiting, refusal, 0),
            }
        }
        held.into_iter().rev().for_each(|waiting| self.arrivals.line.push_front(waiting));
        self.arrivals.moved_at.take_if(|_| self.arrivals.line.is_empty());
    }

    fn judge(&mut self, waiting: &Waiting) -> Admission {
        self.judge_entry(&Player::claiming(&waiting.claim), waiting.claim.container)
    }

    pub(super) fn judge_entry(&mut self, player: &Player, site: ContainerRef) -> Admission {
        let Some(world) = self.topology.atlas().cloned() else { return Admission::Hold };
        let Some(container) = world.get(site).filter(|_| self.is_enterable(site)) else {
            return Admission::Hold;
        };
        let arrival = Arrival {
            player,
            scope: world.scope_key(world.scope_of(site)),
            container,
            players: self.players.pawns.len() + self.saves.logins.len(),
            saturation: self.load.saturation(),
            at_capacity: self.is_at_capacity(),
        };
        let verdict = self.with_scene(self.tick, site, &world, |scene| (scene.game.admit)(&arrival));
        verdict.unwrap_or_else(|| Admission::Refuse("The game could not admit you.".into()))
    }

    /// `restore` may put another entity in the place of the one that the game made. Returns the pawn's index.
    pub(super) fn make_pawn(
        &mut self,
        now: Now,
        waiting: Waiting,
        restore: impl FnOnce(&mut Self, usize) -> usize,
    ) -> Option<usize> {
        let (world, site) = (self.topology.atlas()?.clone(), waiting.claim.container);
        let (player, container) = (Player::claiming(&waiting.claim), world.get(site)?);
        let Some(pawn) = self.with_scene(self.tick, site, &world, |mut scene| {
            (scene.game.join)(&mut scene, &player, container)
        }) else {
            self.turn_away(&waiting, Admission::Refuse("The game could not place you.".into()), 0);
            return None;
        };
        let index = self.entities.owned.get_index_of(&pawn.0).expect("it was just spawned");
        let index = restore(self, index);
        tracing::debug!(
            player = player.id.0,
            container = container.id,
            entity = self.entities.owned[index].body.id,
            epoch = 1,
            "spawned a pawn"
        );
        self.attach_session(now, index, Session::new(player, waiting.gateway, waiting.claim.generation));
        Some(index)
    }

    pub(super) fn turn_away(&mut self, waiting: &Waiting, verdict: Admission, place: usize) {
        let by_players = self.players.pawns.len() as f32 / self.game.max_players.max(1) as f32;
        let answer = NotAdmitted {
            client_id: waiting.claim.client_id,
            generation: waiting.claim.generation,
            held: verdict == Admission::Hold,
            at_capacity: self.is_at_capacity(),
            saturation: f16::from_f32(self.load.saturation().max(by_players)),
            estimated_seconds: (self.arrivals.pace.as_secs_f32() * (place + 1) as f32).ceil() as u16,
            reason: if let Admission::Refuse(reason) = verdict {
                reason.chars().take(1000).collect()
            } else {
                String::new()
            },
        };
        let gateway = self.links.gateway_slot(&waiting.gateway).map(Peer::Gateway);
        self.links.send_to_all(gateway, Delivery::Reliable, &MeshMessage::NotAdmitted(answer));
    }
}
