//! Having a client load a container's content before its pawn is moved there.

use std::time::{Duration, Instant};

use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::{InstancePreparation, Message, Now};

use super::Gateway;
use super::client::ClientSlot;

/// How long a request can be answered, and the client keeps the destination's row for it.
const LIFETIME: Duration = Duration::from_secs(60);
/// For each client. A further one takes the place of the oldest.
const MAX_PREPARATIONS: usize = 4;

pub struct Preparation {
    pub request: InstancePreparation,
    worker: u16,
    until: Instant,
    step: Step,
}

#[derive(PartialEq)]
enum Step {
    /// The ledger has yet to tell this gateway of the destination.
    Unsent,
    Asked,
    Answered,
}

impl Gateway {
    pub(super) fn on_prepare(&mut self, now: Now, worker: u16, request: InstancePreparation) {
        let pawn =
            self.replicas.slot_of(request.entity_id).filter(|pawn| self.replicas[*pawn].route == worker);
        let Some(slot) = pawn.and_then(|pawn| self.player_of(pawn)).filter(|_| request.link_id == 0) else {
            return self.metrics.unauthorized.inc();
        };
        let held = &mut self.clients[slot].session.preparations;
        held.retain(|old| (old.worker, old.request.request_id) != (worker, request.request_id));
        held.drain(..held.len().saturating_sub(MAX_PREPARATIONS - 1));
        held.push(Preparation { request, worker, until: now.mono + LIFETIME, step: Step::Unsent });
        self.ask_to_prepare(slot);
        self.subscriptions.hurry();
    }

    pub(super) fn ask_to_prepare(&mut self, slot: ClientSlot) {
        let mut held = std::mem::take(&mut self.clients[slot].session.preparations);
        for preparation in held.iter_mut().filter(|it| it.step == Step::Unsent) {
            if self.ensure_row(slot, preparation.request.destination) {
                preparation.step = Step::Asked;
                let message = Message::InstancePrepare(preparation.request.clone());
                self.out.send(&mut self.clients[slot], Delivery::Reliable, &message);
            }
        }
        self.clients[slot].session.preparations = held;
    }

    /// Only the verdict is the client's. The worker gets the rest back as it sent it.
    pub(super) fn pass_ready(&mut self, slot: ClientSlot, answer: InstancePreparation) {
        let is_answered = |it: &&mut Preparation| {
            it.step == Step::Asked
                && (it.request.request_id, it.request.entity_id, it.request.source_worker)
                    == (answer.request_id, answer.entity_id, answer.source_worker)
        };
        let Some(preparation) = self.clients[slot].session.preparations.iter_mut().find(is_answered) else {
            return self.metrics.unauthorized.inc();
        };
        preparation.step = Step::Answered;
        let ready = InstancePreparation { success: answer.success, ..preparation.request.clone() };
        self.links.send(Peer::Worker(preparation.worker), &Message::InstanceReady(ready));
    }

    pub(super) fn expire_preparations(&mut self, now: Now) {
        self.clients
            .iter_mut()
            .for_each(|client| client.session.preparations.retain(|it| now.mono < it.until));
    }
}
