//! Browsers' connections. They share the UDP port of other clients, and reach the core as bridged links of its
//! endpoint. This does no I/O, but it is outside the core because DTLS draws on the system's randomness.

mod relay;
mod sdp;
mod session;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nebula_auth::Keyring;
use nebula_peers::{Drops, MetricSet};
use nebula_transport::{Config, Delivery, DisconnectReason, Endpoint, Event, Inbox, Outbox, PeerId};
use prometheus::{IntCounter, IntGauge, Registry};
use rand::distr::{Alphanumeric, SampleString};
use relay::Relay;
pub use sdp::Offer;
use session::Session;
use slab::Slab;
use str0m::IceCreds;
use str0m::config::{DtlsCert, Fingerprint};
use str0m::ice::StunMessage;

/// Connected or not.
pub const MAX_SESSIONS: usize = 1024;
const UFRAG_LENGTH: usize = 8;
const PASSWORD_LENGTH: usize = 24;
const TIDY_INTERVAL: Duration = Duration::from_secs(1);

/// The core's endpoint, and the inbox of its events.
pub type Links<'a> = (&'a mut Endpoint, &'a mut Inbox);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Path {
    browser: SocketAddr,
    /// The gateway that relays it.
    via: Option<SocketAddr>,
}

struct Dropped {
    malformed: IntCounter,
    unknown: IntCounter,
    rate: IntCounter,
    late: IntCounter,
    backlog: IntCounter,
    half_open: IntCounter,
    relay: IntCounter,
}

/// What a session can reach.
struct Io<'a> {
    endpoint: &'a mut Endpoint,
    inbox: &'a mut Inbox,
    outbox: &'a mut Outbox,
    relay: &'a mut Relay,
    limits: &'a Config,
    drops: &'a Dropped,
}

impl Io<'_> {
    fn send(&mut self, path: Path, datagram: &[u8]) {
        match path.via {
            Some(via) => self.outbox.push(via, self.relay.seal(relay::TO_BROWSER, path.browser, datagram)),
            None => self.outbox.push(path.browser, datagram),
        };
    }
}

pub struct Browsers {
    /// Datagrams for the clients' socket.
    pub outbox: Outbox,
    /// Where other gateways reach this one.
    address: SocketAddr,
    certificate: DtlsCert,
    fingerprint: Fingerprint,
    limits: Config,
    sessions: Slab<Session>,
    by_ufrag: HashMap<String, usize>,
    by_path: HashMap<Path, usize>,
    by_peer: HashMap<PeerId, usize>,
    relay: Relay,
    outgoing: Inbox,
    unsent: Vec<usize>,
    scratch: Vec<u8>,
    next_timeout: Instant,
    next_tidy: Instant,
    drops: Dropped,
    session_count: IntGauge,
    flow_count: IntGauge,
}

/// Whether a datagram is for [`Browsers`]. Its first byte would make it no LiteNetLib packet that we take.
pub fn is_webrtc(datagram: &[u8]) -> bool {
    is_dtls(datagram) || matches!(datagram, [0, 1, ..] | [relay::TO_OWNER | relay::TO_BROWSER, ..])
}

fn is_dtls(datagram: &[u8]) -> bool {
    matches!(datagram, [20..=23, ..])
}

impl Browsers {
    pub fn new(
        now: Instant,
        address: SocketAddr,
        token: &Keyring,
        registry: &Registry,
        drops: &Drops,
    ) -> Self {
        let provider = str0m::crypto::from_feature_flags();
        let certificate = provider.dtls_provider.generate_certificate().expect("this provider makes them");
        let bytes = provider.sha256_provider.sha256(&certificate.certificate).to_vec();
        let gauge = |name, help| MetricSet(registry).gauge(name, help);
        Self {
            outbox: Outbox::default(),
            address,
            certificate,
            fingerprint: Fingerprint { hash_func: "sha-256".into(), bytes },
            limits: Config::gateway(),
            sessions: Slab::new(),
            by_ufrag: HashMap::default(),
            by_path: HashMap::default(),
            by_peer: HashMap::default(),
            relay: Relay::new(token),
            outgoing: Inbox::default(),
            unsent: Vec::new(),
            scratch: Vec::new(),
            next_timeout: now,
            next_tidy: now,
            drops: Dropped {
                malformed: drops.reason("webrtc_malformed"),
                unknown: drops.reason("webrtc_unknown_sender"),
                rate: drops.reason("webrtc_packet_rate"),
                late: drops.reason("webrtc_late"),
                backlog: drops.reason("webrtc_send_queue"),
                half_open: drops.reason("webrtc_half_open"),
                relay: drops.reason("webrtc_relay"),
            },
            session_count: gauge(
                "nebula_gateway_webrtc_sessions",
                "Browsers that are connected or connecting",
            ),
            flow_count: gauge("nebula_gateway_webrtc_relayed", "Browsers that are relayed to other gateways"),
        }
    }

    pub fn set_mesh_token(&mut self, token: &Keyring) {
        self.relay.set_mesh_token(token);
    }

    /// The answer to an offer, or None if there are [`MAX_SESSIONS`] already. The first of `addresses` reaches
    /// only this gateway; the others may reach any.
    pub fn answer(&mut self, now: Instant, offer: &Offer, addresses: &[SocketAddr]) -> Option<String> {
        if self.sessions.len() >= MAX_SESSIONS {
            return None;
        }
        let random = |length| Alphanumeric.sample_string(&mut rand::rng(), length);
        let ticket = if addresses.len() > 1 { self.relay.ticket(self.address) } else { String::new() };
        let own = IceCreds { ufrag: random(UFRAG_LENGTH) + &ticket, pass: random(PASSWORD_LENGTH) };
        let answer = offer.answer(&own, &self.fingerprint, addresses);
        self.by_ufrag.insert(own.ufrag.clone(), self.sessions.vacant_key());
        self.sessions.insert(Session::new(now, offer, own, self.certificate.clone(), &self.limits));
        self.session_count.set(self.sessions.len() as i64);
        self.next_timeout = now;
        Some(answer)
    }

    pub fn handle_datagram(
        &mut self,
        now: Instant,
        from: SocketAddr,
        datagram: &[u8],
        links: &mut Links<'_>,
    ) {
        let [kind @ (relay::TO_OWNER | relay::TO_BROWSER), ..] = *datagram else {
            return self.receive(now, Path { browser: from, via: None }, datagram, links);
        };
        match self.relay.open(datagram) {
            Some((browser, inner)) if kind == relay::TO_OWNER => {
                self.receive(now, Path { browser, via: Some(from) }, inner, links)
            }
            Some((browser, inner)) if self.relay.note_reply(now, browser, from) => {
                self.outbox.push(browser, inner);
            }
            _ => self.drops.relay.inc(),
        }
    }

    /// Sends what the core has queued, and runs the timers.
    pub fn poll(&mut self, now: Instant, links: &mut Links<'_>) {
        let mut outgoing = std::mem::take(&mut self.outgoing);
        links.0.take_bridged(&mut outgoing);
        outgoing.iter().for_each(|event| self.pass_on(now, event, links));
        self.outgoing = outgoing;
        while let Some(key) = self.unsent.pop() {
            self.run(now, key, links, |_, _| Ok(()));
        }

        if now >= self.next_tidy {
            self.next_tidy = now + TIDY_INTERVAL;
            self.flow_count.set(self.relay.expire(now) as i64);
        }
        if now >= self.next_timeout {
            self.next_timeout = self.next_tidy;
            for key in 0..self.sessions.capacity() {
                match self.sessions.get(key).map(|session| session.wake_at) {
                    Some(at) if at > now => self.next_timeout = self.next_timeout.min(at),
                    _ => self.run(now, key, links, |session, io| session.handle_timeout(now, io.limits)),
                }
            }
        }
    }

    pub fn next_timeout(&self) -> Instant {
        self.next_timeout
    }

    fn receive(&mut self, now: Instant, path: Path, datagram: &[u8], links: &mut Links<'_>) {
        let Some(key) = self.by_path.get(&path).copied().or_else(|| self.route(now, path, datagram)) else {
            return;
        };
        if !self.sessions[key].packets.take(now, self.limits.packets_per_link) {
            return self.drops.rate.inc();
        }
        self.run(now, key, links, |session, io| {
            if !session.receive(now, path, datagram) {
                io.drops.malformed.inc();
            }
            Ok(())
        });
    }

    /// Finds the session that a new path belongs to, or else relays the datagram if it is another gateway's.
    fn route(&mut self, now: Instant, path: Path, datagram: &[u8]) -> Option<usize> {
        let check = Some(datagram).filter(|it| !is_dtls(it)).and_then(|it| StunMessage::parse(it).ok());
        let ufrag = check.as_ref().and_then(StunMessage::split_username).map(|(ours, _)| ours);
        if let Some(&key) = ufrag.and_then(|ufrag| self.by_ufrag.get(ufrag))
            && self.sessions[key].admits(now, path, datagram)
        {
            self.sessions[key].paths.push(path);
            self.by_path.insert(path, key);
            return Some(key);
        }
        let owner = match ufrag {
            Some(ufrag) => ufrag.get(UFRAG_LENGTH..).and_then(|ticket| self.relay.read_ticket(ticket)),
            None => self.relay.owner_of(path.browser),
        };
        match owner.filter(|owner| path.via.is_none() && *owner != self.address) {
            Some(owner) => {
                _ = self.outbox.push(owner, self.relay.seal(relay::TO_OWNER, path.browser, datagram))
            }
            None => self.drops.unknown.inc(),
        }
        None
    }

    fn pass_on(&mut self, now: Instant, event: Event<'_>, links: &mut Links<'_>) {
        let (Event::Message { peer, .. } | Event::Disconnected { peer, .. }) = event else { return };
        let Some(&key) = self.by_peer.get(&peer) else { return };
        let Event::Message { delivery, payload, .. } = event else {
            return self.run(now, key, links, |_, _| Err(DisconnectReason::RemoteClose));
        };
        let session = &mut self.sessions[key];
        if !std::mem::replace(&mut session.has_unsent, true) {
            self.unsent.push(key);
        }
        if !session.write(delivery, payload, &mut self.scratch) {
            self.drops.backlog.inc();
            // The stream would have a hole.
            if delivery == Delivery::Reliable {
                self.run(now, key, links, |_, _| Err(DisconnectReason::Backlog));
            }
        }
    }

    /// Acts on a session, if it exists, and sends what results. An error ends the session.
    fn run(
        &mut self,
        now: Instant,
        key: usize,
        (endpoint, inbox): &mut Links<'_>,
        act: impl FnOnce(&mut Session, &mut Io<'_>) -> Result<(), DisconnectReason>,
    ) {
        let Self { sessions, outbox, relay, limits, drops, .. } = self;
        let Some(session) = sessions.get_mut(key) else { return };
        let (io, was_open) =
            (&mut Io { endpoint, inbox, outbox, relay, limits, drops }, session.peer.is_some());
        // Anyone may feed these protocols, so a fault in one must cost only that player's link.
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            act(session, io).and_then(|()| session.drain(now, io)).inspect_err(|_| session.close(now, io))
        }));
        let Err(reason) = outcome.unwrap_or(Err(DisconnectReason::LimitExceeded)) else {
            self.by_peer.extend(session.peer.filter(|_| !was_open).map(|peer| (peer, key)));
            self.next_timeout = self.next_timeout.min(session.wake_at);
            return;
        };

        let session = self.sessions.remove(key);
        self.session_count.set(self.sessions.len() as i64);
        self.by_ufrag.remove(&session.ufrag);
        session.paths.iter().for_each(|path| _ = self.by_path.remove(path));
        match session.peer {
            Some(peer) => {
                self.by_peer.remove(&peer);
                endpoint.close_bridge(peer, reason, inbox);
            }
            None => self.drops.half_open.inc(),
        }
    }
}
