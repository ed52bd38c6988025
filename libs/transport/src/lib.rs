//! LiteNetLib 1.2.0 with Nebula's settings, the encryption envelope above it, and batched UDP sockets.
//!
//! [`Endpoint`] is the protocol, and does no I/O. Its owner repeats four steps:
//!
//! 1. pass each datagram received to [`Endpoint::handle_datagram`];
//! 2. act on the events in the [`Inbox`], queueing messages with [`Endpoint::send`];
//! 3. call [`Endpoint::poll`], and transmit what it leaves in the [`Outbox`];
//! 4. sleep until a datagram arrives or [`Endpoint::next_timeout`].
//!
//! [`Socket`] and [`wait`] do the I/O for those steps.

mod channel;
mod config;
mod drops;
mod endpoint;
mod envelope;
mod inbox;
mod link;
mod mtu;
mod outbox;
mod packet;
mod ping;
mod rate;
mod socket;

pub use config::{Config, Encryption};
pub use endpoint::{Bridge, Endpoint, PeerId, SendError};
pub use envelope::{
    Fingerprint, FingerprintError, HandshakeDone, HandshakeJob, IdentityError, ServerIdentity,
};
pub use inbox::{Delivery, DisconnectReason, Event, Inbox};
pub use outbox::Outbox;
pub use packet::{INITIAL_MTU, MAX_DATAGRAM};
pub use rate::{Bucket, Rate};
pub use socket::{Socket, Waker, readable, wait, wait_for};
