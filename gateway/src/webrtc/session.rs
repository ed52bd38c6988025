//! One browser's connection: ICE, DTLS and two data channels.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use nebula_transport::{Bridge, Bucket, Config, Delivery, DisconnectReason, PeerId};
use smallvec::SmallVec;
use str0m::channel::{ChannelConfig, ChannelData, ChannelId, Reliability};
use str0m::config::DtlsCert;
use str0m::net::{Protocol, Receive, Transmit};
use str0m::{Candidate, Event, IceCreds, Input, Output, Rtc};

use super::sdp::Offer;
use super::{Io, Path};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A browser checks a path from each of its interfaces to each candidate.
const MAX_PATHS: usize = 32;
/// Beyond this the link is congested, and movement would be stale before it left.
const MAX_SEQUENCED_BACKLOG: usize = 64 * 1024;
/// What is left of a datagram by DTLS, SCTP and the sequence number.
const SEQUENCED_CAPACITY: usize = 1050;

/// The local candidates that ICE is told of. Behind NAT a socket cannot tell which of the answer's addresses a
/// datagram was sent to, and all that matters is how to reply.
const DIRECT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);
const RELAYED: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 2);

pub struct Session {
    rtc: Box<Rtc>,
    pub ufrag: String,
    /// Those on which it has shown the ICE password, newest last.
    pub paths: SmallVec<[Path; 2]>,
    /// None until the channels are open.
    pub peer: Option<PeerId>,
    pub wake_at: Instant,
    pub has_unsent: bool,
    pub packets: Bucket,
    offered_at: Instant,
    heard_at: Instant,
    first_flight_at: Option<Instant>,
    round_trip: Option<Duration>,
    reliable: ChannelId,
    sequenced: ChannelId,
    next_number: u16,
    last_taken: Option<u16>,
}

impl Session {
    pub fn new(now: Instant, offer: &Offer, own: IceCreds, certificate: DtlsCert, limits: &Config) -> Self {
        let ufrag = own.ufrag.clone();
        let mut rtc = Rtc::builder()
            .clear_codecs()
            .set_ice_lite(true)
            .set_local_ice_credentials(own)
            .set_dtls_cert(certificate)
            .set_sctp_max_buffered_amount(limits.max_unacked)
            .set_sctp_max_message_size(limits.max_message as u32)
            .build(now);
        for address in [DIRECT, RELAYED] {
            rtc.add_local_candidate(
                Candidate::host(address, Protocol::Udp).expect("it is a unicast address"),
            );
        }
        let mut api = rtc.direct_api();
        api.set_ice_controlling(false);
        api.set_remote_ice_credentials(offer.credentials.clone());
        api.set_remote_fingerprint(offer.fingerprint.clone());
        api.start_dtls(false).expect("it has not been started");
        api.start_sctp(false);
        let reliable = api.create_data_channel(ChannelConfig { negotiated: Some(0), ..Default::default() });
        let sequenced = api.create_data_channel(ChannelConfig {
            negotiated: Some(1),
            ordered: false,
            reliability: Reliability::MaxRetransmits { retransmits: 0 },
            ..Default::default()
        });
        Self {
            rtc: Box::new(rtc),
            ufrag,
            paths: SmallVec::new(),
            peer: None,
            wake_at: now,
            has_unsent: false,
            packets: Bucket::full(now),
            offered_at: now,
            heard_at: now,
            first_flight_at: None,
            round_trip: None,
            reliable,
            sequenced,
            next_number: 0,
            last_taken: None,
        }
    }

    /// Whether a connectivity check has the session's password, and the session has room for its path.
    pub fn admits(&self, now: Instant, path: Path, check: &[u8]) -> bool {
        // From an address in use, ICE would accept anything.
        let stranger = Path { browser: DIRECT, ..path };
        self.paths.len() < MAX_PATHS && input(now, stranger, check).is_some_and(|it| self.rtc.accepts(&it))
    }

    /// Returns whether the datagram made sense.
    pub fn receive(&mut self, now: Instant, path: Path, datagram: &[u8]) -> bool {
        if super::is_dtls(datagram) && self.round_trip.is_none() {
            self.round_trip = self.first_flight_at.map(|sent| now - sent);
        }
        let is_taken = input(now, path, datagram).is_some_and(|input| self.rtc.handle_input(input).is_ok());
        if is_taken {
            self.heard_at = now;
        }
        is_taken
    }

    /// Only queues the message, so that those of one turn share datagrams. Returns whether there was room.
    pub fn write(&mut self, delivery: Delivery, payload: &[u8], scratch: &mut Vec<u8>) -> bool {
        if delivery == Delivery::Reliable {
            let channel = self.rtc.channel(self.reliable);
            return channel.is_some_and(|mut channel| matches!(channel.write(true, payload), Ok(true)));
        }
        scratch.clear();
        scratch.extend(self.next_number.to_le_bytes());
        scratch.extend_from_slice(payload);
        self.next_number = self.next_number.wrapping_add(1);
        self.rtc.channel(self.sequenced).is_some_and(|mut channel| {
            channel.buffered_amount() < MAX_SEQUENCED_BACKLOG
                && matches!(channel.write(true, scratch), Ok(true))
        })
    }

    pub fn handle_timeout(&mut self, now: Instant, limits: &Config) -> Result<(), DisconnectReason> {
        if now >= self.expires_at(limits) {
            return Err(DisconnectReason::Timeout);
        }
        self.rtc.handle_input(Input::Timeout(now)).map_err(|_| DisconnectReason::RemoteClose)
    }

    /// Passes on everything that the connection has to say, to either side.
    pub fn drain(&mut self, now: Instant, io: &mut Io<'_>) -> Result<(), DisconnectReason> {
        self.has_unsent = false;
        let timeout = loop {
            match self.rtc.poll_output().map_err(|_| DisconnectReason::HandshakeFailed)? {
                Output::Timeout(at) => break at,
                Output::Transmit(transmit) => self.transmit(now, &transmit, io),
                Output::Event(Event::ChannelOpen(id, _)) if id != self.reliable && id != self.sequenced => {
                    return Err(DisconnectReason::LimitExceeded);
                }
                Output::Event(Event::ChannelOpen(..)) if self.peer.is_none() => {
                    self.peer = self.bridge().map(|bridge| io.endpoint.open_bridge(bridge, io.inbox));
                }
                Output::Event(Event::ChannelData(message)) => self.deliver(&message, io),
                Output::Event(Event::ChannelClose(_) | Event::Closed) => {
                    return Err(DisconnectReason::RemoteClose);
                }
                Output::Event(_) => {}
            }
        };
        self.wake_at = timeout.min(self.expires_at(io.limits));
        if let Some((peer, bridge)) = self.peer.zip(self.bridge()) {
            io.endpoint.update_bridge(peer, bridge);
        }
        Ok(())
    }

    /// Sends what is queued, once, and then tells the browser.
    pub fn close(&mut self, now: Instant, io: &mut Io<'_>) {
        for is_last in [false, true] {
            if is_last && self.rtc.close().is_err() {
                return;
            }
            while let Ok(output @ (Output::Transmit(_) | Output::Event(_))) = self.rtc.poll_output() {
                if let Output::Transmit(transmit) = output {
                    self.transmit(now, &transmit, io);
                }
            }
        }
    }

    fn expires_at(&self, limits: &Config) -> Instant {
        if self.peer.is_some() { self.heard_at + limits.timeout } else { self.offered_at + CONNECT_TIMEOUT }
    }

    fn bridge(&mut self) -> Option<Bridge> {
        Some(Bridge {
            addr: self.paths.last()?.browser,
            heard_at: self.heard_at,
            round_trip: self.round_trip,
            unacked_bytes: self.rtc.channel(self.reliable).map_or(0, |mut channel| channel.buffered_amount()),
            sequenced_capacity: SEQUENCED_CAPACITY,
        })
    }

    fn transmit(&mut self, now: Instant, transmit: &Transmit, io: &mut Io<'_>) {
        if super::is_dtls(&transmit.contents) {
            self.first_flight_at.get_or_insert(now);
        }
        let leads_there =
            |path: &&Path| path.browser == transmit.destination && local_candidate(**path) == transmit.source;
        if let Some(path) = self.paths.iter().rfind(leads_there) {
            io.send(*path, &transmit.contents);
        }
    }

    fn deliver(&mut self, message: &ChannelData, io: &mut Io<'_>) {
        let Some(peer) = self.peer.filter(|_| message.binary) else { return io.drops.malformed.inc() };
        if message.id == self.reliable {
            return io.endpoint.receive_bridged(peer, Delivery::Reliable, &message.data, io.inbox);
        }
        let Some((number, payload)) = message.data.split_first_chunk() else {
            return io.drops.malformed.inc();
        };
        let number = u16::from_le_bytes(*number);
        if self.last_taken.is_some_and(|last| number.wrapping_sub(last) as i16 <= 0) {
            return io.drops.late.inc();
        }
        self.last_taken = Some(number);
        io.endpoint.receive_bridged(peer, Delivery::Sequenced, payload, io.inbox);
    }
}

fn local_candidate(path: Path) -> SocketAddr {
    if path.via.is_some() { RELAYED } else { DIRECT }
}

fn input(now: Instant, path: Path, datagram: &[u8]) -> Option<Input<'_>> {
    let received = Receive::new(Protocol::Udp, path.browser, local_candidate(path), datagram).ok()?;
    Some(Input::Receive(now, received))
}
