//! One established link: its channels, pings, MTU and envelope.

use std::net::SocketAddr;
use std::time::Instant;

use crate::channel::{Allowance, Receiver, ReliableSender, Staged, Staging};
use crate::drops::{Dropped, Drops};
use crate::envelope::{Envelope, Opened};
use crate::mtu::Discovery;
use crate::outbox::{LEAST_PADDING, Packer, WRAPPER};
use crate::packet::{
    CHANNELED_HEADER, Connection, Packet, SEQUENCED_CHANNEL, advance, channel_header, property,
};
use crate::ping::{Pinger, RoundTrip};
use crate::rate::Bucket;
use crate::{Config, Delivery, DisconnectReason, Event, Inbox, Outbox, PeerId, SendError};

const MAX_PENDING_PONGS: usize = 16;

/// What a link needs from its endpoint to handle a packet.
pub struct Reception<'a> {
    pub now: Instant,
    pub peer: PeerId,
    pub config: &'a Config,
    pub allowance: Allowance,
    pub inbox: &'a mut Inbox,
    pub replies: &'a mut Outbox,
    pub drops: &'a mut Drops,
    pub handshake_requested: bool,
}

pub struct Link {
    pub addr: SocketAddr,
    pub connection: Connection,
    pub dialled: bool,
    pub heard_at: Instant,
    pub round_trip: RoundTrip,
    pub envelope: Envelope,
    /// Why the link must end. Nothing is sent or delivered once this is set.
    pub failure: Option<DisconnectReason>,
    pub receiver: Receiver,
    pub reliable: ReliableSender,
    staged: Staged,
    last_sequenced: u16,
    discovery: Discovery,
    pinger: Pinger,
    pending_pongs: Vec<u16>,
    packets: Bucket,
}

impl Link {
    pub fn new(
        now: Instant,
        addr: SocketAddr,
        connection: Connection,
        dialled: bool,
        pinger: Pinger,
    ) -> Self {
        Self {
            addr,
            connection,
            dialled,
            heard_at: now,
            round_trip: RoundTrip::default(),
            envelope: Envelope::Plain { offered: false },
            failure: None,
            receiver: Receiver::default(),
            reliable: ReliableSender::default(),
            staged: Staged::default(),
            last_sequenced: 0,
            discovery: Discovery::new(now),
            pinger,
            pending_pongs: Vec::new(),
            packets: Bucket::full(now),
        }
    }

    pub fn mtu(&self) -> usize {
        self.discovery.mtu()
    }

    pub fn sequenced_capacity(&self) -> usize {
        self.mtu() - CHANNELED_HEADER - self.envelope.overhead() - WRAPPER - LEAST_PADDING
    }

    /// The C# library numbers its probes 0 on every connection.
    pub fn owns(&self, packet: Packet) -> bool {
        let number = packet.connection_number();
        number == self.connection.number || (number == 0 && packet.property() == property::MTU_CHECK)
    }

    /// Switches to `envelope`, after queueing a handshake frame in the clear.
    pub fn set_envelope(&mut self, envelope: Envelope, frame: &[u8]) {
        self.reliable.queue(self.discovery.mtu(), |bytes| bytes.extend_from_slice(frame));
        self.envelope = envelope;
    }

    pub fn send(
        &mut self,
        delivery: Delivery,
        payload: &[u8],
        config: &Config,
        staging: &mut Staging,
    ) -> Result<(), SendError> {
        if self.envelope.is_exhausted() {
            self.failure = Some(DisconnectReason::KeysExhausted);
        }
        if self.failure.is_some() || self.envelope.deadline().is_some() {
            return Err(SendError::NotConnected);
        }
        let limit = match delivery {
            Delivery::Sequenced => self.mtu() - CHANNELED_HEADER,
            Delivery::Reliable => config.max_unacked.min(ReliableSender::MAX_MESSAGE),
        } - self.envelope.overhead();
        if payload.len() > limit {
            return Err(SendError::TooLarge { size: payload.len(), limit });
        }
        match delivery {
            Delivery::Sequenced if staging.push(&mut self.staged, payload) => Ok(()),
            Delivery::Sequenced => Err(SendError::Backlog),
            Delivery::Reliable if self.reliable.unacked_bytes() + payload.len() > config.max_unacked => {
                self.failure = Some(DisconnectReason::Backlog);
                Err(SendError::Backlog)
            }
            Delivery::Reliable => {
                self.reliable
                    .queue(self.discovery.mtu(), |bytes| self.envelope.seal(delivery, payload, bytes));
                Ok(())
            }
        }
    }

    /// Handles a datagram that [`Link::owns`]. Returns whether the link now has something to do.
    pub fn handle(&mut self, datagram: Packet, cx: &mut Reception) -> bool {
        self.heard_at = cx.now;
        let mut has_work = false;
        for entry in datagram.contents() {
            if self.failure.is_some() {
                break;
            }
            if !self.packets.take(cx.now, cx.config.packets_per_link) {
                cx.drops.count(Dropped::PacketRate);
                break;
            }
            let outcome = match entry {
                None => Err(Dropped::Malformed),
                Some(packet) if !self.owns(packet) => Err(Dropped::WrongConnection),
                Some(packet) => {
                    has_work |=
                        packet.property() != property::CHANNELED || packet.channel() != SEQUENCED_CHANNEL;
                    self.handle_packet(packet, cx)
                }
            };
            if let Err(reason) = outcome {
                cx.drops.count(reason);
                if reason == Dropped::ReassemblyLimit {
                    self.failure = Some(DisconnectReason::LimitExceeded);
                }
            }
        }
        has_work
    }

    fn handle_packet(&mut self, packet: Packet, cx: &mut Reception) -> Result<(), Dropped> {
        match packet.property() {
            property::CHANNELED | property::UNRELIABLE => return self.handle_data(packet, cx),
            property::ACK => self.reliable.handle_ack(cx.now, packet, &mut self.round_trip),
            property::PING if self.pending_pongs.len() == MAX_PENDING_PONGS => {
                return Err(Dropped::ReplyRate);
            }
            property::PING => self.pending_pongs.push(packet.sequence()),
            property::PONG => {
                if let Some(sample) = self.pinger.handle_pong(cx.now, packet.sequence()) {
                    self.round_trip.sample(sample);
                }
            }
            property::MTU_CHECK => {
                packet.probe_size().ok_or(Dropped::Malformed)?;
                if !self.discovery.answer(packet, self.addr, self.connection.number, cx.replies) {
                    return Err(Dropped::ReplyRate);
                }
            }
            property::MTU_OK => self.discovery.handle_answer(packet.probe_size().ok_or(Dropped::Malformed)?),
            _ => return Err(Dropped::Unsupported),
        }
        Ok(())
    }

    fn handle_data(&mut self, packet: Packet, cx: &mut Reception) -> Result<(), Dropped> {
        let allowance = cx.allowance;
        let Self { receiver, envelope, failure, reliable, discovery, addr, .. } = self;
        let mut deliver = |delivery, frame: &[u8]| {
            if failure.is_some() {
                return;
            }
            match envelope.open(cx.now, cx.peer, delivery, frame, cx.inbox) {
                Opened::Done => {}
                Opened::Dropped => _ = cx.drops.count(Dropped::BadEnvelope),
                Opened::HandshakeRequested => cx.handshake_requested = true,
                Opened::Established(finished) => {
                    reliable.queue(discovery.mtu(), |bytes| bytes.extend_from_slice(&finished));
                    cx.inbox.push(Event::Connected { peer: cx.peer, addr: *addr, dialled: true });
                }
                Opened::Failed(reason) => {
                    cx.drops.count(Dropped::BadHandshake);
                    *failure = Some(reason);
                }
            }
        };
        if packet.property() == property::UNRELIABLE {
            deliver(Delivery::Sequenced, &packet.bytes[1..]);
            return Ok(());
        }
        receiver.handle(packet, allowance, &mut deliver)
    }

    /// Runs the timers and writes what is queued. Returns when to be polled again, or why the link is over.
    pub fn poll(
        &mut self,
        now: Instant,
        clock: i64,
        config: &Config,
        staging: &Staging,
        outbox: &mut Outbox,
    ) -> Result<Instant, DisconnectReason> {
        if let Some(reason) = self.failure {
            return Err(reason);
        }
        let mut deadline = self.heard_at + config.timeout;
        for (limit, reason) in [
            (Some(deadline), DisconnectReason::Timeout),
            (self.reliable.oldest_sent().map(|sent| sent + config.ack_timeout), DisconnectReason::Backlog),
            (self.envelope.deadline(), DisconnectReason::HandshakeTimeout),
        ] {
            match limit {
                Some(limit) if limit <= now => return Err(reason),
                Some(limit) => deadline = deadline.min(limit),
                None => {}
            }
        }

        let mut packer = Packer::new(outbox, self.addr, self.connection.number, self.mtu());
        // Pongs go first: the other end holds back our data until one has proved our address.
        for number in self.pending_pongs.drain(..) {
            packer.push(&self.connection.pong(number, clock));
        }
        let resend = self.reliable.poll(now, &self.round_trip, config, &mut packer);
        self.write_sequenced(staging, &mut packer);
        self.receiver.write_acks(&mut packer);
        if let Some(number) = self.pinger.poll(now, config.ping_interval, packer.has_started()) {
            packer.push(&self.connection.ping(number));
        }
        self.discovery.poll(now, self.addr, self.connection.number, outbox);

        let timers = [resend, self.discovery.deadline(), Some(self.pinger.deadline())];
        Ok(timers.into_iter().flatten().fold(deadline, Instant::min))
    }

    fn write_sequenced(&mut self, staging: &Staging, packer: &mut Packer) {
        let first_byte = packer.first_byte(property::CHANNELED);
        for payload in staging.take(&mut self.staged) {
            let size = CHANNELED_HEADER + self.envelope.overhead() + payload.len();
            // Staged before the link was keyed, a message may no longer fit.
            if size > self.mtu() || self.envelope.is_exhausted() {
                continue;
            }
            self.last_sequenced = advance(self.last_sequenced, 1);
            packer.push_with(size, |bytes| {
                bytes.extend_from_slice(&channel_header(first_byte, self.last_sequenced, SEQUENCED_CHANNEL));
                self.envelope.seal(Delivery::Sequenced, payload, bytes);
            });
        }
    }
}
