//! One link to one gateway, from a source port of its own.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use nebula_transport::{Delivery, Encryption, Endpoint, PeerId, SendError};
use nebula_wire::Now;
use nebula_wire::compact::Unpacker;

/// Stands for a local UDP socket. Each link gets a new one, and so a new source port, because a NAT or load
/// balancer can keep sending an old flow to a gateway that is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port(pub u32);

pub struct Link {
    pub port: Port,
    pub gateway: SocketAddr,
    pub endpoint: Endpoint,
    pub peer: PeerId,
    pub heard_at: Instant,
    /// When the transport, and any encryption, was ready.
    pub connected_at: Option<Instant>,
    pub hello_sent_at: Option<Instant>,
    pub unpacker: Unpacker,
}

impl Link {
    pub fn dial(now: Now, port: Port, gateway: SocketAddr, encryption: Encryption, seed: u64) -> Self {
        let config = nebula_transport::Config { encryption, ..nebula_transport::Config::client() };
        let mut endpoint = Endpoint::new(config, now.mono, now.wall, seed);
        let peer = endpoint.connect(now.mono, gateway);
        Self {
            port,
            gateway,
            endpoint,
            peer,
            heard_at: now.mono,
            connected_at: None,
            hello_sent_at: None,
            unpacker: Unpacker::default(),
        }
    }

    pub fn is_answered(&self) -> bool {
        self.endpoint.is_proven(self.peer)
    }

    pub fn round_trip(&self) -> Duration {
        self.endpoint.rtt(self.peer).unwrap_or_default()
    }

    pub fn send(&mut self, delivery: Delivery, message: &[u8]) -> Result<(), SendError> {
        self.endpoint.send(self.peer, delivery, message)
    }
}
