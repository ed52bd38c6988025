//! A load balancer may give a browser's offer to one gateway and its datagrams to another. That one passes them
//! on, and passes the replies back. It learns where from the browser's ICE username, so gateways need no list of
//! each other.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use aws_lc_rs::{constant_time, hmac};
use foldhash::HashMap;
use nebula_auth::Keyring;

/// First bytes that are not STUN's, DTLS's or LiteNetLib's.
pub const TO_OWNER: u8 = 0x1E;
pub const TO_BROWSER: u8 = 0x1F;
const TICKET: u8 = 0;

const ADDRESS_BYTES: usize = 18;
const TAG_BYTES: usize = 12;
const MAX_FLOWS: usize = 16_384;
const FLOW_LIFE: Duration = Duration::from_secs(8);

pub struct Relay {
    /// The first signs.
    keys: Vec<hmac::Key>,
    /// For each browser whose owner has answered it through here: that owner, and when it last did.
    flows: HashMap<SocketAddr, (SocketAddr, Instant)>,
    sealed: Vec<u8>,
}

impl Relay {
    pub fn new(mesh_token: &Keyring) -> Self {
        Self { keys: keys(mesh_token), flows: HashMap::default(), sealed: Vec::new() }
    }

    pub fn set_mesh_token(&mut self, mesh_token: &Keyring) {
        self.keys = keys(mesh_token);
    }

    /// Names a gateway in a way that only the mesh can, in letters and digits.
    pub fn ticket(&mut self, gateway: SocketAddr) -> String {
        hex::encode(self.seal(TICKET, gateway, &[]))
    }

    pub fn read_ticket(&self, ticket: &str) -> Option<SocketAddr> {
        let mut bytes = [0; 1 + ADDRESS_BYTES + TAG_BYTES];
        hex::decode_to_slice(ticket, &mut bytes).ok()?;
        self.open(&bytes).filter(|_| bytes[0] == TICKET).map(|(gateway, _)| gateway)
    }

    pub fn seal(&mut self, kind: u8, address: SocketAddr, datagram: &[u8]) -> &[u8] {
        let ip = match address.ip() {
            IpAddr::V4(v4) => v4.to_ipv6_mapped(),
            IpAddr::V6(v6) => v6,
        };
        self.sealed.clear();
        for part in [&[kind][..], &ip.octets(), &address.port().to_le_bytes(), datagram] {
            self.sealed.extend_from_slice(part);
        }
        let tag = hmac::sign(&self.keys[0], &self.sealed);
        self.sealed.extend_from_slice(&tag.as_ref()[..TAG_BYTES]);
        &self.sealed
    }

    /// The address and the datagram, if a gateway of this mesh sealed them.
    pub fn open<'a>(&self, sealed: &'a [u8]) -> Option<(SocketAddr, &'a [u8])> {
        let (signed, tag) = sealed.split_last_chunk::<TAG_BYTES>()?;
        let (ip, rest) = signed.get(1..)?.split_first_chunk::<16>()?;
        let (port, datagram) = rest.split_first_chunk()?;
        let has_signed = |key| {
            constant_time::verify_slices_are_equal(&hmac::sign(key, signed).as_ref()[..TAG_BYTES], tag)
                .is_ok()
        };
        let address = SocketAddr::new(Ipv6Addr::from(*ip).to_canonical(), u16::from_le_bytes(*port));
        self.keys.iter().any(has_signed).then_some((address, datagram))
    }

    pub fn owner_of(&self, browser: SocketAddr) -> Option<SocketAddr> {
        self.flows.get(&browser).map(|(owner, _)| *owner)
    }

    /// An owner answers only a browser that has its password, so no stranger can fill the table. A live flow is
    /// never taken over, or a player could forge another's address and divert that player's datagrams.
    pub fn note_reply(&mut self, now: Instant, browser: SocketAddr, owner: SocketAddr) -> bool {
        let is_allowed = self.owner_of(browser).map_or(self.flows.len() < MAX_FLOWS, |held| held == owner);
        if is_allowed {
            self.flows.insert(browser, (owner, now));
        }
        is_allowed
    }

    /// Returns how many flows are left.
    pub fn expire(&mut self, now: Instant) -> usize {
        self.flows.retain(|_, (_, answered_at)| now < *answered_at + FLOW_LIFE);
        self.flows.len()
    }
}

fn keys(mesh_token: &Keyring) -> Vec<hmac::Key> {
    let key = |secret| hmac::Key::new(hmac::HMAC_SHA256, format!("nebula-webrtc-relay:{secret}").as_bytes());
    mesh_token.secrets().map(key).collect()
}
