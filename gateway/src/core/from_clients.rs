//! What clients send: checking it, limiting it, and passing it to workers.

use std::sync::LazyLock;

use nebula_peers::Peer;
use nebula_transport::{Bucket, Delivery, Event, Rate};
use nebula_wire::glam::DVec3;
use nebula_wire::mesh::{MeshMessage, OrderedCall};
use nebula_wire::{
    ClientInput, DriveInput, EntityRpc, FocusHint, InputFrame, Kicked, List, Message, MessageId, Now, Pong,
    compact,
};

use super::Gateway;
use super::admission::HELLO_TIMEOUT;
use super::client::{Client, ClientSlot, ReplicaSlot, Stage};
use super::sessions::Ending;

const MAX_INPUT_FRAMES: usize = 32;
const MAX_INPUT_BYTES: usize = 1432;
/// A call counts once more for each of these in its arguments.
const CALL_UNIT_BYTES: usize = 256;
/// The `Kicked` code of a client that sends calls too fast. Dropping some would break their promise.
const TOO_MANY_CALLS: u16 = u16::MAX;

static INPUTS: LazyLock<Rate> = LazyLock::new(|| Rate::new(300, 300));
static CALLS: LazyLock<Rate> = LazyLock::new(|| Rate::new(300, 1200));
static PINGS: LazyLock<Rate> = LazyLock::new(|| Rate::new(100, 100));
static MISSES: LazyLock<Rate> = LazyLock::new(|| Rate::new(120, 120));
static HINTS: LazyLock<Rate> = LazyLock::new(|| Rate::new(5, 2));

pub struct Limits {
    inputs: Bucket,
    calls: Bucket,
    pings: Bucket,
    hints: Bucket,
    misses: Bucket,
}

impl Limits {
    pub fn new(now: Now) -> Self {
        let full = Bucket::full(now.mono);
        Self { inputs: full, calls: full, pings: full, hints: full, misses: full }
    }
}

#[derive(Default)]
pub struct Hint {
    generation: Option<u8>,
    pub point: Option<DVec3>,
}

impl Hint {
    /// Hints and clears travel on different channels, so a later one can arrive first.
    fn update(&mut self, hint: FocusHint) -> bool {
        let age = self.generation.map_or(-1, |newest| newest.wrapping_sub(hint.generation) as i8);
        let overtaken = age > 0 || age == 0 && hint.point.is_none();
        if !overtaken {
            *self = Self { generation: Some(hint.generation), point: hint.point };
        }
        !overtaken
    }
}

impl Gateway {
    pub(super) fn read_clients(&mut self, now: Now) {
        let mut inbox = std::mem::take(&mut self.client_inbox);
        for event in inbox.iter() {
            match event {
                Event::Connected { peer, .. } => {
                    if self.clients.get(peer.slot()).is_some() {
                        self.close(now, peer.slot(), Ending::ForNow);
                    }
                    self.clients.insert(Client::new(peer, now, now.mono + HELLO_TIMEOUT));
                }
                Event::Disconnected { peer, .. } => {
                    self.clients
                        .of_peer(peer)
                        .into_iter()
                        .for_each(|slot| self.close(now, slot, Ending::ForNow));
                }
                Event::Message { peer, payload, .. } => {
                    self.clients
                        .of_peer(peer)
                        .into_iter()
                        .for_each(|slot| self.on_client_message(now, slot, payload));
                }
            }
        }
        inbox.clear();
        self.client_inbox = inbox;
        self.close_replaced(now);
    }

    fn on_client_message(&mut self, now: Now, slot: ClientSlot, payload: &[u8]) {
        let client = &mut self.clients[slot];
        match (&client.stage, payload.strip_prefix(&[MessageId::Hello as u8])) {
            (Stage::Connected, Some(body)) => return self.on_hello(now, slot, body),
            (Stage::Welcomed | Stage::Replaced, None) => {}
            _ => return self.metrics.unexpected.inc(),
        }
        if let ([compact::MISSING, body @ ..], Some(_)) = (payload, &client.handles) {
            if body.len() > MAX_INPUT_BYTES || !client.limits.misses.take(now.mono, *MISSES) {
                return self.metrics.rate_limited.inc();
            }
            let Ok(handles) = compact::read_missing(body) else { return self.metrics.malformed.inc() };
            return self.on_missing(slot, handles);
        }
        let Ok(message) = Message::decode(payload) else { return self.metrics.malformed.inc() };
        let limits = &mut client.limits;
        let is_within_rate = match &message {
            Message::ClientInput(_) | Message::DriveInput(_) => {
                payload.len() <= MAX_INPUT_BYTES && limits.inputs.take(now.mono, *INPUTS)
            }
            Message::Ping(_) => limits.pings.take(now.mono, *PINGS),
            Message::PortalWarm(_) => limits.calls.take(now.mono, *CALLS),
            Message::ClientFocusHint(hint) => hint.point.is_none() || limits.hints.take(now.mono, *HINTS),
            _ => true,
        };
        match message {
            _ if !is_within_rate => self.metrics.rate_limited.inc(),
            Message::ClientInput(input) => match client.session.pawn {
                Some(pawn) => self.pass_inputs(slot, pawn, input.frames),
                None => self.metrics.unroutable.inc(),
            },
            Message::DriveInput(input) => {
                let drives =
                    |replica: &ReplicaSlot| self.replicas[*replica].is_driven_by(client.session.client_id);
                match self.replicas.slot_of(input.net_id).filter(drives) {
                    Some(vehicle) => self.pass_inputs(slot, vehicle, input.frames),
                    None => self.metrics.unauthorized.inc(),
                }
            }
            Message::ServerRpc(call) => self.pass_call(now, slot, call),
            Message::PortalWarm(warm) => self.pass_warm(slot, warm),
            Message::InstanceReady(answer) => self.pass_ready(slot, answer),
            Message::Ping(ping) => {
                let pong = Pong { client_time: ping.client_time, server_tick: self.clock.tick().wire() };
                self.out.send(client, Delivery::Sequenced, &Message::Pong(pong));
                self.out.prompt.push(slot);
            }
            Message::ClientFocusHint(hint) if hint.point.is_some_and(|point| !point.is_finite()) => {
                self.metrics.malformed.inc()
            }
            Message::ClientFocusHint(hint) => {
                if !client.hint.update(hint) {
                    self.metrics.stale.inc();
                }
            }
            // The session now belongs to the connection that replaced this one.
            Message::Goodbye(()) if matches!(client.stage, Stage::Replaced) => {
                self.close(now, slot, Ending::ForNow)
            }
            Message::Goodbye(()) => self.close(now, slot, Ending::ForGood),
            _ => self.metrics.unexpected.inc(),
        }
    }

    /// Sends inputs to the entity's worker, and copies to those that it may be about to cross to.
    fn pass_inputs<'a>(&mut self, slot: ClientSlot, replica: ReplicaSlot, frames: List<'a, InputFrame<'a>>) {
        if frames.len() > MAX_INPUT_FRAMES {
            return self.metrics.malformed.inc();
        }
        let (client_id, replica) = (self.clients[slot].session.client_id, &self.replicas[replica]);
        let net_id = if replica.owner_client_id == client_id { 0 } else { replica.net_id };
        let copy = DriveInput { client_id, net_id, frames: frames.clone() };
        let original = if net_id == 0 {
            Message::ClientInput(ClientInput { client_id, frames })
        } else {
            Message::DriveInput(copy.clone())
        };
        self.links.send_to_all([Peer::Worker(replica.route)], Delivery::Sequenced, &original);
        let others = replica
            .input_copies
            .iter()
            .filter(|worker| **worker != replica.route)
            .map(|worker| Peer::Worker(*worker));
        self.links.send_to_all(others, Delivery::Sequenced, &MeshMessage::InputCopy(copy));
    }

    fn pass_call(&mut self, now: Now, slot: ClientSlot, call: EntityRpc<'_>) {
        let client = &mut self.clients[slot];
        if !(0..=call.args.len() / CALL_UNIT_BYTES).all(|_| client.limits.calls.take(now.mono, *CALLS)) {
            self.metrics.rate_limited.inc();
            let kicked = Kicked { code: TOO_MANY_CALLS, reason: "Your game sent too many calls.".into() };
            return self.dismiss(now, slot, &Message::Kicked(kicked), Ending::ForGood);
        }
        let session = &mut client.session;
        let Some(pawn) =
            session.pawn.map(|pawn| &self.replicas[pawn]).filter(|pawn| pawn.net_id == call.net_id)
        else {
            return self.metrics.unauthorized.inc();
        };
        if !self.links.is_up(Peer::Worker(pawn.route)) {
            return self.metrics.unroutable.inc();
        }
        let rpc = EntityRpc { client_id: session.client_id, radius: 0.0, ..call };
        let ordered = OrderedCall { generation: session.generation, number: session.next_call, rpc };
        session.next_call += 1;
        self.links.send(Peer::Worker(pawn.route), &MeshMessage::Call(ordered));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hints_and_clears_that_cross_leave_the_newest() {
        let mut held = Hint::default();
        let mut send = |generation, x: Option<f64>| {
            held.update(FocusHint { generation, point: x.map(DVec3::splat) });
            held.point.map(|point| point.x)
        };
        assert_eq!(send(255, Some(1.0)), Some(1.0), "the first generation is adopted");
        assert_eq!(send(0, None), None, "generations wrap");
        assert_eq!(send(255, Some(2.0)), None, "a hint from before the clear");
        assert_eq!(send(1, Some(3.0)), Some(3.0));
        assert_eq!(send(1, None), Some(3.0), "a clear that a newer hint overtook");
    }
}
