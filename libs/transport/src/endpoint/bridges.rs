//! Links that another transport carries, such as WebRTC. They share the endpoint's ids, events and
//! [`Endpoint::send`], so that its owner treats them like any other link.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::table::Record;
use super::{Endpoint, PeerId};
use crate::{Delivery, DisconnectReason, Event, Inbox};

/// What the carrying transport knows of a link.
#[derive(Clone, Copy, Debug)]
pub struct Bridge {
    pub addr: SocketAddr,
    pub heard_at: Instant,
    pub round_trip: Option<Duration>,
    /// Reliable bytes queued or in flight.
    pub unacked_bytes: usize,
    /// The largest sequenced message that fills no more than a datagram.
    pub sequenced_capacity: usize,
}

impl Endpoint {
    /// Adds a link that the caller carries. It must be encrypted, and its address proven.
    pub fn open_bridge(&mut self, bridge: Bridge, inbox: &mut Inbox) -> PeerId {
        let peer = self.table.insert(Record::Bridged(bridge));
        inbox.push(Event::Connected { peer, addr: bridge.addr, dialled: false });
        peer
    }

    pub fn update_bridge(&mut self, peer: PeerId, news: Bridge) {
        if let Some(Record::Bridged(bridge)) = self.table.get_mut(peer) {
            *bridge = news;
        }
    }

    pub fn receive_bridged(&self, peer: PeerId, delivery: Delivery, payload: &[u8], inbox: &mut Inbox) {
        if self.bridge(peer).is_some() {
            inbox.push_bytes(peer, delivery, payload);
        }
    }

    pub fn close_bridge(&mut self, peer: PeerId, reason: DisconnectReason, inbox: &mut Inbox) {
        self.end(peer, reason, inbox);
    }

    /// Replaces the contents of `outgoing` with what the owner has sent on bridges since the last call. A
    /// `Disconnected` is a link that the owner has closed.
    pub fn take_bridged(&mut self, outgoing: &mut Inbox) {
        outgoing.clear();
        std::mem::swap(&mut self.bridged, outgoing);
    }

    pub(super) fn bridge(&self, peer: PeerId) -> Option<&Bridge> {
        if let Record::Bridged(bridge) = self.table.get(peer)? { Some(bridge) } else { None }
    }
}
