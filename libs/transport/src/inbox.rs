//! What an endpoint tells its owner.

use std::net::SocketAddr;
use std::ops::Range;

use crate::{Fingerprint, PeerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Delivery {
    /// Sent once, and dropped if a later one has arrived. Must fit in a datagram.
    Sequenced,
    /// Arrives once and in order.
    Reliable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DisconnectReason {
    #[error("the other end did not answer")]
    DialFailed,
    #[error("the other end refused the connection")]
    Refused,
    #[error("the other end speaks another version of LiteNetLib")]
    InvalidProtocol,
    #[error("both ends dialled at once, and the other's dial won")]
    CrossedDial,
    #[error("the other end closed the link")]
    RemoteClose,
    #[error("the other end fell silent")]
    Timeout,
    #[error("the other end opened a new link from the same address")]
    Reconnected,
    #[error("the other end does not know this link")]
    PeerNotFound,
    #[error("the other end did not keep up with reliable messages")]
    Backlog,
    #[error("the other end broke a limit of size or rate")]
    LimitExceeded,
    #[error("the encryption handshake failed")]
    HandshakeFailed,
    #[error("the encryption handshake was not answered")]
    HandshakeTimeout,
    #[error("the certificate's fingerprint is {presented}, not the one pinned")]
    PinMismatch { presented: Fingerprint },
    #[error("the link has sent as many messages as its keys allow")]
    KeysExhausted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// An accepted link is reported only once the other end has shown that it receives at `addr`.
    Connected {
        peer: PeerId,
        addr: SocketAddr,
        dialled: bool,
    },
    Message {
        peer: PeerId,
        delivery: Delivery,
        payload: &'a [u8],
    },
    /// The link or the dial is over. Not reported for [`crate::Endpoint::disconnect`].
    Disconnected {
        peer: PeerId,
        reason: DisconnectReason,
    },
}

enum Entry {
    Message(PeerId, Delivery, Range<usize>),
    Other(Event<'static>),
}

/// Events in the order they happened. The caller owns it, so a handler can send while it reads.
#[derive(Default)]
pub struct Inbox {
    entries: Vec<Entry>,
    payloads: Vec<u8>,
}

impl Inbox {
    pub fn iter(&self) -> impl Iterator<Item = Event<'_>> {
        self.entries.iter().map(|entry| match entry {
            Entry::Message(peer, delivery, range) => {
                Event::Message { peer: *peer, delivery: *delivery, payload: &self.payloads[range.clone()] }
            }
            Entry::Other(event) => *event,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.payloads.clear();
    }

    pub(crate) fn push(&mut self, event: Event<'static>) {
        self.entries.push(Entry::Other(event));
    }

    pub(crate) fn push_bytes(&mut self, peer: PeerId, delivery: Delivery, payload: &[u8]) {
        self.push_message(peer, delivery, |bytes| {
            bytes.extend_from_slice(payload);
            true
        });
    }

    /// Adds the message that `write` appends, unless it returns false.
    pub(crate) fn push_message(
        &mut self,
        peer: PeerId,
        delivery: Delivery,
        write: impl FnOnce(&mut Vec<u8>) -> bool,
    ) -> bool {
        let start = self.payloads.len();
        let written = write(&mut self.payloads);
        if written {
            self.entries.push(Entry::Message(peer, delivery, start..self.payloads.len()));
        } else {
            self.payloads.truncate(start);
        }
        written
    }
}
