//! Messages between two workers that take effect exactly once, in order, however often their link breaks. The
//! sender keeps each until the receiver's shadow has its effects too.

use std::collections::{BTreeMap, VecDeque};

use nebula_peers::{Links, Peer};
use nebula_transport::Delivery;
use nebula_wire::mesh::{MeshMessage, Numbered};
use nebula_wire::{Blob32, MessageId, Tick, Wire, Writer};

use super::lateral::Lateral;

/// Beyond this, what the other worker has received is let go, and then entities stay where they are until it has caught up.
const MAX_UNKEPT_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Route {
    sent: u64,
    received: u64,
    /// The last of those sent.
    unkept: VecDeque<Vec<u8>>,
    unkept_bytes: usize,

    taken: u64,
    /// The last number taken after each tick, until the shadow has a later tick.
    takings: VecDeque<(Tick, u64)>,
    safe: u64,
    owes_receipt: bool,
}

impl Route {
    fn kept(&self) -> u64 {
        self.sent - self.unkept.len() as u64
    }
}

#[derive(Default)]
pub(crate) struct Courier {
    routes: BTreeMap<u16, Route>,
}

fn transmit(links: &mut Links, worker: u16, number: u64, message: &[u8]) {
    let numbered = MeshMessage::Numbered(Numbered { number, message: Blob32(message) });
    links.send_to_all([Peer::Worker(worker)], Delivery::Reliable, &numbered);
}

impl Courier {
    /// Returns the message's number, or None if it cannot be encoded or too much is waiting.
    pub fn send<'m>(&mut self, links: &mut Links, worker: u16, message: &impl Wire<'m>) -> Option<u64> {
        let mut bytes = Vec::with_capacity(128);
        Writer::append(&mut bytes, |w| message.write(w)).ok()?;
        self.send_bytes(links, worker, &bytes)
    }

    pub fn send_bytes(&mut self, links: &mut Links, worker: u16, message: &[u8]) -> Option<u64> {
        let route = self.routes.entry(worker).or_default();
        // Handovers do not wait for a shadow that is stuck.
        while route.unkept_bytes > MAX_UNKEPT_BYTES && route.kept() < route.received.min(route.sent) {
            route.unkept_bytes -= route.unkept.pop_front().map_or(0, |message| message.len());
        }
        if route.unkept_bytes > MAX_UNKEPT_BYTES {
            return None;
        }
        route.sent += 1;
        transmit(links, worker, route.sent, message);
        route.unkept_bytes += message.len();
        route.unkept.push_back(message.to_vec());
        Some(route.sent)
    }

    /// Whether a message that arrives after `tick` is new.
    pub fn take(&mut self, worker: u16, number: u64, tick: Tick) -> bool {
        let route = self.routes.entry(worker).or_default();
        let is_next = number == route.taken + 1;
        if is_next {
            route.taken = number;
            route.takings.pop_back_if(|(last, _)| *last == tick);
            route.takings.push_back((tick, number));
        }
        route.owes_receipt = true;
        is_next
    }

    pub fn on_receipt(&mut self, worker: u16, number: u64) {
        self.routes.entry(worker).and_modify(|route| route.received = route.received.max(number));
    }

    pub fn on_kept(&mut self, worker: u16, number: u64) {
        let Some(route) = self.routes.get_mut(&worker) else { return };
        while route.kept() < number
            && let Some(message) = route.unkept.pop_front()
        {
            route.unkept_bytes -= message.len();
        }
    }

    /// What was taken before `kept_tick` is safe.
    pub fn send_receipts(&mut self, links: &mut Links, kept_tick: Tick) {
        for (worker, route) in &mut self.routes {
            let mut says_kept = false;
            while let Some((_, number)) = route.takings.pop_front_if(|(tick, _)| *tick < kept_tick) {
                (route.safe, says_kept) = (number, true);
            }
            if std::mem::take(&mut route.owes_receipt) {
                links.send(Peer::Worker(*worker), &MeshMessage::Received(route.taken));
                // A repeat shows that the last word of it may have been lost with a link.
                says_kept |= route.takings.is_empty();
            }
            if says_kept {
                links.send(Peer::Worker(*worker), &Lateral::Kept(route.safe));
            }
        }
    }

    pub fn resend(&self, links: &mut Links, worker: u16) {
        let Some(route) = self.routes.get(&worker) else { return };
        (route.kept() + 1..)
            .zip(&route.unkept)
            .for_each(|(number, message)| transmit(links, worker, number, message));
    }

    pub fn was_received(&self, worker: u16, number: u64) -> bool {
        self.routes.get(&worker).is_some_and(|route| route.received >= number)
    }

    pub fn was_kept(&self, worker: u16, number: u64) -> bool {
        self.routes.get(&worker).is_some_and(|route| route.kept() >= number)
    }

    /// The workers that have yet to confirm something.
    pub fn awaited(&self) -> impl Iterator<Item = u16> {
        self.routes.iter().filter(|(_, route)| !route.unkept.is_empty()).map(|(worker, _)| *worker)
    }

    /// The worker is dead, and its index will be another's. Returns the transfers that its shadow may not have.
    pub fn forget(&mut self, worker: u16) -> Vec<Vec<u8>> {
        let unkept = self.routes.remove(&worker).into_iter().flat_map(|route| route.unkept);
        unkept.filter(|message| message.first() == Some(&(MessageId::AuthorityTransfer as u8))).collect()
    }
}
