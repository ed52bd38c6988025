//! Sorting datagrams to the record that they belong to.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::table::Record;
use super::{Endpoint, PeerId};
use crate::channel::Allowance;
use crate::drops::Dropped;
use crate::link::Reception;
use crate::packet::{Packet, property};
use crate::{DisconnectReason, Inbox};

const NO_SUCH_LINK: [u8; 1] = [property::PEER_NOT_FOUND];
const STILL_NO_SUCH_LINK: [u8; 2] = [property::PEER_NOT_FOUND, 1];
/// An accepted link heard from this recently is alive, whatever a forgeable notice says.
const CREDIBLE_SILENCE: Duration = Duration::from_secs(1);
/// What a link may still buffer when the endpoint's allowance is used up: enough for a Hello with a token.
const LAST_ALLOWANCE: usize = 8 * 1024;

impl Endpoint {
    pub fn handle_datagram(&mut self, now: Instant, from: SocketAddr, data: &[u8], inbox: &mut Inbox) {
        self.now = now;
        let outcome =
            Packet::parse(data).ok_or(Dropped::Malformed).and_then(|packet| match packet.property() {
                property::UNCONNECTED | property::BROADCAST | property::NAT_MESSAGE => {
                    Err(Dropped::Unsupported)
                }
                property::CONNECT_REQUEST => self.handle_request(from, packet, inbox),
                property::CONNECT_ACCEPT => self.handle_accept(from, packet, inbox),
                property::DISCONNECT => self.handle_disconnect(from, packet, inbox),
                property::PEER_NOT_FOUND => self.handle_not_found(from, packet, inbox),
                property::INVALID_PROTOCOL | property::SHUTDOWN_OK => self.handle_notice(from, packet, inbox),
                _ => self.handle_traffic(from, packet, inbox),
            });
        if let Err(reason) = outcome {
            self.drops.count(reason);
        }
    }

    /// Answers a datagram whose source may be forged.
    pub(super) fn reply(&mut self, to: SocketAddr, datagram: &[u8]) {
        if self.reply_limiter.take(self.now, to.ip(), self.config.replies_per_source, self.config.replies) {
            self.replies.push(to, datagram);
        } else {
            self.drops.count(Dropped::ReplyRate);
        }
    }

    fn handle_traffic(&mut self, from: SocketAddr, packet: Packet, inbox: &mut Inbox) -> Result<(), Dropped> {
        let has_record = match self.table.find(from) {
            Some((peer, Record::Open(link))) if link.owns(packet) => {
                self.handle_in_link(peer, packet, inbox);
                return Ok(());
            }
            other => other.is_some(),
        };
        if self.handle_unproven(from, packet, inbox) {
            return Ok(());
        }
        if has_record {
            return Err(Dropped::WrongConnection);
        }
        self.reply(from, &NO_SUCH_LINK);
        Err(Dropped::UnknownAddress)
    }

    pub(super) fn handle_in_link(&mut self, peer: PeerId, packet: Packet, inbox: &mut Inbox) {
        let Some(link) = self.table.open_mut(peer) else { return };
        let message = self.config.max_message;
        let has_room = self.reassembly_bytes < self.config.max_reassembly;
        let mut reception = Reception {
            now: self.now,
            peer,
            config: &self.config,
            // A quarter more pays for the bookkeeping of a message's parts.
            allowance: Allowance {
                message,
                buffered: if has_room { message + message / 4 } else { LAST_ALLOWANCE },
            },
            inbox,
            replies: &mut self.replies,
            drops: &mut self.drops,
            handshake_requested: false,
        };
        self.reassembly_bytes -= link.receiver.buffered();
        let has_work = link.handle(packet, &mut reception);
        self.reassembly_bytes += link.receiver.buffered();

        if reception.handshake_requested {
            if self.handshakes.len() < self.config.max_peers
                && self.handshake_limiter.take(self.now, self.config.handshakes)
            {
                self.handshakes.push_back(peer);
            } else {
                self.drops.count(Dropped::HandshakeRate);
                link.failure = Some(DisconnectReason::LimitExceeded);
            }
        }
        if let Some(reason) = link.failure {
            self.fail(peer, reason, inbox);
        } else if has_work {
            self.table.mark_ready(peer);
        }
    }

    fn handle_disconnect(
        &mut self,
        from: SocketAddr,
        packet: Packet,
        inbox: &mut Inbox,
    ) -> Result<(), Dropped> {
        match self.table.find(from) {
            Some((peer, record)) if record.route().1.is_ended_by(packet) => {
                let is_dial = matches!(record, Record::Dialling(_));
                self.end(
                    peer,
                    if is_dial { DisconnectReason::Refused } else { DisconnectReason::RemoteClose },
                    inbox,
                );
                self.replies.push(from, &[property::SHUTDOWN_OK]);
            }
            Some(_) => return Err(Dropped::WrongConnection),
            None => {
                if self
                    .candidates
                    .get_mut(from)
                    .is_some_and(|candidate| candidate.connection.is_ended_by(packet))
                {
                    self.candidates.remove(from);
                }
                self.reply(from, &[property::SHUTDOWN_OK]);
            }
        }
        Ok(())
    }

    /// Neither notice is ever answered.
    fn handle_notice(&mut self, from: SocketAddr, packet: Packet, inbox: &mut Inbox) -> Result<(), Dropped> {
        match (packet.property(), self.table.find(from)) {
            (property::INVALID_PROTOCOL, Some((peer, Record::Dialling(_)))) => {
                self.end(peer, DisconnectReason::InvalidProtocol, inbox);
            }
            (property::SHUTDOWN_OK, Some((peer, Record::Closing(_)))) => _ = self.remove(peer),
            _ => return Err(Dropped::WrongConnection),
        }
        Ok(())
    }

    fn handle_not_found(
        &mut self,
        from: SocketAddr,
        packet: Packet,
        inbox: &mut Inbox,
    ) -> Result<(), Dropped> {
        match self.table.find(from) {
            Some((_, Record::Open(link))) if packet.bytes.len() == 1 => {
                let answer = link.connection.network_changed();
                self.reply(from, &answer);
            }
            Some((peer, Record::Open(link)))
                if packet.bytes[1..] == [1]
                    && (link.dialled || self.now - link.heard_at >= CREDIBLE_SILENCE) =>
            {
                self.end(peer, DisconnectReason::PeerNotFound, inbox);
            }
            // Answering the short forms too would let two ends bounce one packet for ever.
            None if packet.bytes.len() == 15 => self.reply(from, &STILL_NO_SUCH_LINK),
            _ => return Err(Dropped::WrongConnection),
        }
        Ok(())
    }
}
