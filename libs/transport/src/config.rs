//! An endpoint's timing and limits.

use std::time::Duration;

use crate::{Fingerprint, Rate};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    Off,
    /// Accepted links may ask for the envelope. The owner must run [`crate::Endpoint::poll_handshake`]'s jobs.
    Offer,
    /// Dialled links use the envelope. Without a pin, any certificate is accepted.
    Require {
        pin: Option<Fingerprint>,
    },
}

#[derive(Clone, Debug)]
pub struct Config {
    pub accepts: bool,
    pub encryption: Encryption,

    pub ping_interval: Duration,
    /// Silence that ends a link.
    pub timeout: Duration,
    pub dial_retry: Duration,
    pub dial_timeout: Duration,
    /// The least time to wait for an acknowledgement, on top of the round trip.
    pub resend_margin: Duration,
    /// Repeated timeouts stretch the wait for an acknowledgement up to this.
    pub max_resend_backoff: Duration,
    /// How many packets a timeout resends. Their acknowledgement shows which others were lost.
    pub resend_burst: usize,
    /// How long a reliable packet may stay unacknowledged before the link is closed.
    pub ack_timeout: Duration,

    /// Links beyond this are refused.
    pub max_peers: usize,
    /// Accepted requests whose sender has yet to prove its address. The oldest makes way.
    pub max_unproven: usize,
    pub connects_per_source: Rate,
    pub connects: Rate,
    /// Answers to addresses that have no link.
    pub replies_per_source: Rate,
    pub replies: Rate,
    pub handshakes: Rate,
    /// Handshake jobs that may be out at once.
    pub max_handshake_jobs: usize,

    /// Packets from one link, counting each entry of a merged datagram.
    pub packets_per_link: Rate,
    /// The largest message received. A larger one closes the link.
    pub max_message: usize,
    /// Bytes that all links together may hold in unfinished messages and out-of-order packets.
    pub max_reassembly: usize,
    /// Reliable bytes queued or in flight on one link. More closes it.
    pub max_unacked: usize,
}

impl Config {
    /// For a port that is open to the world. The bursts let 2,000 clients behind one address join at once.
    pub fn gateway() -> Self {
        Self {
            accepts: true,
            encryption: Encryption::Offer,
            ping_interval: Duration::from_millis(500),
            timeout: Duration::from_secs(8),
            dial_retry: Duration::from_millis(250),
            dial_timeout: Duration::from_millis(5500),
            resend_margin: Duration::from_millis(30),
            max_resend_backoff: Duration::from_millis(500),
            resend_burst: 4,
            ack_timeout: Duration::from_secs(10),
            max_peers: 16_384,
            max_unproven: 8192,
            connects_per_source: Rate::new(200, 2048),
            connects: Rate::new(4000, 8192),
            replies_per_source: Rate::new(200, 2048),
            replies: Rate::new(2000, 8192),
            handshakes: Rate::new(1000, 4096),
            max_handshake_jobs: 256,
            packets_per_link: Rate::new(2000, 2000),
            max_message: 80 * KIB,
            max_reassembly: 64 * MIB,
            max_unacked: 4 * MIB,
        }
    }

    pub fn client() -> Self {
        Self {
            accepts: false,
            encryption: Encryption::Off,
            packets_per_link: Rate::UNLIMITED,
            max_message: 16 * MIB,
            max_unacked: MIB,
            ..Self::gateway()
        }
    }

    /// For links between workers and gateways, where a late resend costs a tick.
    pub fn mesh() -> Self {
        Self {
            encryption: Encryption::Off,
            dial_retry: Duration::from_millis(50),
            resend_margin: Duration::from_millis(5),
            max_resend_backoff: Duration::from_millis(100),
            resend_burst: 16,
            max_peers: 4096,
            packets_per_link: Rate::UNLIMITED,
            max_message: 32 * MIB,
            max_reassembly: 256 * MIB,
            max_unacked: 64 * MIB,
            ..Self::gateway()
        }
    }
}
