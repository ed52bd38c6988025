//! Requests, accepts, and the proof of address that turns an accepted request into a link.

use std::cmp::Ordering;
use std::net::SocketAddr;

use rand::RngExt;

use super::Endpoint;
use super::candidates::{Candidate, FIRST_PINGS};
use super::table::Record;
use crate::drops::Dropped;
use crate::envelope::Envelope;
use crate::link::Link;
use crate::packet::{Connection, Packet, Request, RequestError, address_bytes, property, split_entry};
use crate::ping::Pinger;
use crate::{DisconnectReason, Encryption, Event, Inbox};

impl Endpoint {
    pub(super) fn handle_request(
        &mut self,
        from: SocketAddr,
        packet: Packet,
        inbox: &mut Inbox,
    ) -> Result<(), Dropped> {
        if !self.config.accepts {
            return Err(Dropped::Unsupported);
        }
        let request = match Request::parse(packet) {
            Ok(request) => request,
            Err(RequestError::Malformed) => return Err(Dropped::Malformed),
            Err(RequestError::OtherProtocol) => {
                self.reply(from, &[property::INVALID_PROTOCOL]);
                return Err(Dropped::OtherProtocol);
            }
        };
        let mut connection = request.connection;
        if !request.has_key {
            self.reply(from, &connection.disconnect());
            return Err(Dropped::WrongKey);
        }
        if let Some(candidate) = self.candidates.get_mut(from) {
            match connection.time.cmp(&candidate.connection.time) {
                Ordering::Less => return Err(Dropped::WrongConnection),
                Ordering::Greater => {}
                Ordering::Equal => {
                    let accept = candidate.connection.accept();
                    self.reply(from, &accept);
                    self.challenge(from);
                    return Ok(());
                }
            }
        }

        let mut crossed_dial = None;
        match self.table.find(from) {
            Some((peer, Record::Dialling(dial))) if yields_to(dial.connection, from, &request) => {
                crossed_dial = Some(peer);
            }
            Some((_, Record::Dialling(_))) => return Ok(()),
            // A proven link's accept has arrived, so a request that is no newer is a stray copy.
            Some((_, record)) if connection.time <= record.route().1.time => {
                return Err(Dropped::WrongConnection);
            }
            // The new number keeps the old connection's late packets out.
            Some((_, record)) => connection.number = (record.route().1.number + 1) % 4,
            None if self.table.len() >= self.config.max_peers => {
                self.reply(from, &connection.disconnect());
                return Err(Dropped::PeerLimit);
            }
            None => {}
        }
        if !self.connect_limiter.take(
            self.now,
            from.ip(),
            self.config.connects_per_source,
            self.config.connects,
        ) {
            return Err(Dropped::ConnectRate);
        }
        if let Some(peer) = crossed_dial {
            self.end(peer, DisconnectReason::CrossedDial, inbox);
        }
        let candidate = Candidate::new(self.now, connection, self.random.random_range(FIRST_PINGS));
        self.candidates.insert(from, candidate, self.config.max_unproven, &mut self.drops);
        self.replies.push(from, &connection.accept());
        self.challenge(from);
        Ok(())
    }

    fn challenge(&mut self, addr: SocketAddr) {
        if let Some(candidate) = self.candidates.get_mut(addr) {
            candidate.challenge(self.now, addr, &mut self.replies);
        }
    }

    /// Handles a datagram for no link. Returns false if it is for no candidate either.
    pub(super) fn handle_unproven(&mut self, from: SocketAddr, datagram: Packet, inbox: &mut Inbox) -> bool {
        let Some(candidate) = self.candidates.get_mut(from) else { return false };
        if datagram.connection_number() != candidate.connection.number {
            self.drops.count(Dropped::WrongConnection);
            return true;
        }
        let Some(proof) = candidate.examine(self.now, datagram) else {
            candidate.keep(datagram, &mut self.drops);
            candidate.challenge(self.now, from, &mut self.replies);
            return true;
        };
        let candidate = self.candidates.remove(from).expect("it was found above");
        if let Some((replaced, _)) = self.table.find(from) {
            self.end(replaced, DisconnectReason::Reconnected, inbox);
        }
        if self.table.len() >= self.config.max_peers {
            self.drops.count(Dropped::PeerLimit);
            self.replies.push(from, &candidate.connection.disconnect());
            return true;
        }

        let pinger = Pinger::new(candidate.latest_ping(), self.now + self.config.ping_interval);
        let mut link = Link::new(self.now, from, candidate.connection, false, pinger);
        link.envelope = Envelope::Plain { offered: self.config.encryption == Encryption::Offer };
        if let Some(sample) = proof.round_trip {
            link.round_trip.sample(sample);
        }
        let peer = self.table.insert(Record::Open(Box::new(link)));
        inbox.push(Event::Connected { peer, addr: from, dialled: false });
        let mut early = &candidate.early[..];
        while let Some((packet, rest)) = split_entry(early) {
            self.handle_in_link(peer, packet, inbox);
            early = rest;
        }
        self.handle_in_link(peer, datagram, inbox);
        true
    }

    pub(super) fn handle_accept(
        &mut self,
        from: SocketAddr,
        accept: Packet,
        inbox: &mut Inbox,
    ) -> Result<(), Dropped> {
        if accept.is_version_2_request() {
            if self.drops.count(Dropped::OtherProtocol).is_power_of_two() {
                tracing::warn!(%from, "a client dialled with LiteNetLib 2.x, whose packets differ from those of 1.x");
            }
            return Ok(());
        }
        let Some((peer, Record::Dialling(dial))) = self.table.find(from) else {
            return Err(Dropped::WrongConnection);
        };
        let connection = dial.connection.accepted_by(accept).ok_or(Dropped::WrongConnection)?;
        let mut link =
            Link::new(self.now, from, connection, true, Pinger::new(0, self.now + self.config.ping_interval));
        if dial.sent == 1 {
            link.round_trip.sample(self.now - dial.since);
        }
        if let Encryption::Require { pin } = self.config.encryption {
            let (envelope, client_hello) = Envelope::ask(self.now, pin);
            link.set_envelope(envelope, &client_hello);
        } else {
            inbox.push(Event::Connected { peer, addr: from, dialled: true });
        }
        self.table.change(peer, |_| Record::Open(Box::new(link)));
        Ok(())
    }
}

/// When both ends dial at once, the earlier dial stands.
fn yields_to(ours: Connection, dialled: SocketAddr, theirs: &Request) -> bool {
    match theirs.connection.time.cmp(&ours.time) {
        Ordering::Less => true,
        Ordering::Greater => false,
        Ordering::Equal => {
            address_bytes(dialled).iter().zip(theirs.dialled).any(|(ours, theirs)| ours < theirs)
        }
    }
}
