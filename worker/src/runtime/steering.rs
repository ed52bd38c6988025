//! Getting each input to its entity, even while the entity changes worker.

use std::collections::VecDeque;

use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::{ClientInput, DriveInput, InputFrame, List, Message, Tick};

use super::Worker;
use super::inputs::{Payload, WINDOW_TICKS};

/// Who is steering what.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Steering {
    pub client_id: u64,
    /// 0 is the client's pawn.
    pub net_id: u64,
}

/// An input for an entity that may be on its way here.
pub(crate) struct EarlyInput {
    tick: Tick,
    payload: Payload,
    from: Peer,
}

impl Worker {
    /// A copy is one that the gateway also sent to the owner.
    pub(super) fn on_inputs(
        &mut self,
        from: Peer,
        steering: Steering,
        frames: &List<InputFrame>,
        is_copy: bool,
    ) {
        let present = self.clock.tick();
        let frames = || {
            let widened = frames.iter().map(|frame| (Tick::widen(frame.tick, present), frame.payload));
            widened.filter(|(tick, _)| (*tick - present).abs() <= WINDOW_TICKS)
        };
        let net_id = match steering.net_id {
            0 => self.players.pawns.get(&steering.client_id).copied().unwrap_or_default(),
            driven => driven,
        };
        if let Some(index) = self.entities.owned.get_index_of(&net_id) {
            return frames()
                .for_each(|(tick, payload)| self.offer_input(index, steering, from, tick, payload));
        }

        if is_copy || matches!(from, Peer::Worker(_)) {
            let early = self.early_inputs.entry(steering).or_default();
            for (tick, payload) in frames() {
                if !early.iter().any(|held| (held.tick, held.from) == (tick, from)) {
                    early.push_back(EarlyInput { tick, payload: payload.into(), from });
                }
            }
            while early.pop_front_if(|held| present - held.tick > Self::MAX_CATCH_UP_TICKS).is_some() {}
        }
        if !is_copy {
            let in_time = frames().filter(|(tick, _)| *tick > present);
            self.forward_inputs(
                from,
                steering,
                in_time.map(|(tick, payload)| InputFrame { tick: tick.wire(), payload }),
            );
        }
    }

    /// Gives a newly adopted entity what came before it.
    pub(super) fn take_early_inputs(&mut self, index: usize) {
        let body = &self.entities.owned[index].body;
        let steering = match body.owner {
            0 => Steering { client_id: body.driver, net_id: body.id },
            client_id => Steering { client_id, net_id: 0 },
        };
        for early in self.early_inputs.remove(&steering).unwrap_or_default() {
            self.offer_input(index, steering, early.from, early.tick, &early.payload);
        }
    }

    pub(super) fn expire_early_inputs(&mut self) {
        let present = self.clock.tick();
        let is_recent = |early: &VecDeque<EarlyInput>| {
            early.back().is_some_and(|last| present - last.tick < Self::MAX_CATCH_UP_TICKS)
        };
        self.early_inputs.retain(|_, early| is_recent(early));
    }

    fn offer_input(&mut self, index: usize, steering: Steering, from: Peer, tick: Tick, payload: &[u8]) {
        let entity = &mut self.entities.owned[index];
        let allowed = match (&entity.session, from) {
            (Some(session), Peer::Gateway(slot)) => {
                steering.net_id == 0 && session.gateway_slot == Some(slot)
            }
            (Some(_), Peer::Worker(_)) => steering.net_id == 0,
            (None, _) => entity.body.driver == steering.client_id,
        };
        let Some(inputs) = entity.inputs.as_mut().filter(|_| allowed) else {
            return self.metrics.unauthorized.inc();
        };
        if !entity.body.state().accepts_input(payload) {
            return self.metrics.bad_input.inc();
        }
        // A worker forwards only what reached it in time, and so would have made its tick but for the handover.
        if matches!(from, Peer::Worker(_)) && inputs.missed(tick, entity.last_tick) {
            self.metrics.input_gap_ticks.inc();
        }
        if !inputs.offer(tick, payload, entity.last_tick) {
            self.metrics.input_queue_full.inc();
        }
    }

    fn forward_inputs<'f>(
        &mut self,
        from: Peer,
        steering: Steering,
        frames: impl Iterator<Item = InputFrame<'f>>,
    ) {
        let Steering { client_id, net_id } = steering;
        let worker = match (net_id, from) {
            (0, Peer::Gateway(slot)) => self.players.departed_from(client_id, self.links.gateway_key(slot)),
            (0, Peer::Worker(_)) => self.players.departed.get(&client_id).map(|pawn| pawn.worker),
            _ => self.departed.get(&net_id).map(|departure| departure.worker),
        };
        let Some(to) = worker.map(Peer::Worker).filter(|to| *to != from) else { return };
        let Some(frames) = List::pack(frames, &mut self.scratch).ok().filter(|frames| !frames.is_empty())
        else {
            return;
        };
        let message = match net_id {
            0 => Message::ForwardInput(ClientInput { client_id, frames }),
            _ => Message::DriveInput(DriveInput { client_id, net_id, frames }),
        };
        self.links.send_to_all([to], Delivery::Sequenced, &message);
    }
}
