//! Messages between two workers that take effect exactly once, in order, however often their link breaks.

use std::collections::{BTreeMap, VecDeque};

use nebula_peers::{Links, Peer};
use nebula_transport::Delivery;
use nebula_wire::mesh::{MeshMessage, Numbered};
use nebula_wire::{Blob32, Wire, Writer};

/// Beyond this, entities stay where they are until the other worker has caught up.
const MAX_UNRECEIVED_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Route {
    sent: u64,
    /// The last of those sent, already wrapped.
    unreceived: VecDeque<Vec<u8>>,
    unreceived_bytes: usize,
    taken: u64,
    owes_receipt: bool,
}

impl Route {
    fn received(&self) -> u64 {
        self.sent - self.unreceived.len() as u64
    }
}

#[derive(Default)]
pub(crate) struct Courier {
    routes: BTreeMap<u16, Route>,
}

impl Courier {
    /// Returns the message's number, or None if it cannot be encoded or too much is waiting.
    pub fn send<'m>(&mut self, links: &mut Links, worker: u16, message: &impl Wire<'m>) -> Option<u64> {
        let mut inner = Vec::with_capacity(128);
        Writer::append(&mut inner, |w| message.write(w)).ok()?;
        self.send_bytes(links, worker, &inner)
    }

    pub fn send_bytes(&mut self, links: &mut Links, worker: u16, inner: &[u8]) -> Option<u64> {
        let route = self.routes.entry(worker).or_default();
        if route.unreceived_bytes > MAX_UNRECEIVED_BYTES {
            return None;
        }
        let mut wrapped = Vec::with_capacity(inner.len() + 16);
        let numbered = MeshMessage::Numbered(Numbered { number: route.sent + 1, message: Blob32(inner) });
        Writer::append(&mut wrapped, |w| numbered.write(w)).ok()?;
        links.send_bytes(Peer::Worker(worker), Delivery::Reliable, &wrapped);
        route.sent += 1;
        route.unreceived_bytes += wrapped.len();
        route.unreceived.push_back(wrapped);
        Some(route.sent)
    }

    /// Whether an arriving message is new.
    pub fn take(&mut self, worker: u16, number: u64) -> bool {
        let route = self.routes.entry(worker).or_default();
        let is_next = number == route.taken + 1;
        route.taken += u64::from(is_next);
        route.owes_receipt = true;
        is_next
    }

    pub fn on_receipt(&mut self, worker: u16, number: u64) {
        let Some(route) = self.routes.get_mut(&worker) else { return };
        while route.received() < number
            && let Some(message) = route.unreceived.pop_front()
        {
            route.unreceived_bytes -= message.len();
        }
    }

    pub fn send_receipts(&mut self, links: &mut Links) {
        for (worker, route) in &mut self.routes {
            if std::mem::take(&mut route.owes_receipt) {
                links.send(Peer::Worker(*worker), &MeshMessage::Received(route.taken));
            }
        }
    }

    pub fn resend(&self, links: &mut Links, worker: u16) {
        for message in self.routes.get(&worker).into_iter().flat_map(|route| &route.unreceived) {
            links.send_bytes(Peer::Worker(worker), Delivery::Reliable, message);
        }
    }

    pub fn was_received(&self, worker: u16, number: u64) -> bool {
        self.routes.get(&worker).is_some_and(|route| route.received() >= number)
    }

    /// The workers that have yet to confirm something.
    pub fn awaited(&self) -> impl Iterator<Item = u16> {
        self.routes.iter().filter(|(_, route)| !route.unreceived.is_empty()).map(|(worker, _)| *worker)
    }

    /// The worker is dead, and its index will be another's.
    pub fn forget(&mut self, worker: u16) {
        self.routes.remove(&worker);
    }
}
