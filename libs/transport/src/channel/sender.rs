//! The sending half of the reliable ordered channel.
//!
//! A packet is resent soon after a later one is acknowledged. A timeout resends only a few, and backs off, so
//! a receiver that is merely slow is not buried in copies.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::WINDOW;
use crate::Config;
use crate::outbox::Packer;
use crate::packet::{
    CHANNELED_HEADER, FRAGMENT_FLAG, FRAGMENT_HEADER, INITIAL_MTU, Packet, RELIABLE_CHANNEL,
    SEQUENCE_MODULUS, advance, channel_header, distance, property,
};
use crate::ping::RoundTrip;

/// A buffer that a burst grew beyond this is given back once it is empty.
const KEPT_BYTES: usize = 16 * 1024;

/// One packet's share of a message.
struct Piece {
    /// Counted from the first byte ever queued.
    offset: usize,
    size: u16,
    /// Group id, index and number of parts.
    fragment: Option<[u16; 3]>,
}

struct Flight {
    first_sent: Instant,
    last_sent: Instant,
    /// The place of its last transmission among all of them.
    order: u64,
    resent: bool,
    acked: bool,
}

#[derive(Default)]
pub struct ReliableSender {
    bytes: Vec<u8>,
    /// The offset of `bytes[0]`.
    discarded: usize,
    /// From the oldest unacknowledged packet on.
    pieces: VecDeque<Piece>,
    /// The front of `pieces` that has been sent.
    flights: VecDeque<Flight>,
    /// The sequence of `pieces[0]`.
    start: u16,
    last_group: u16,
    transmissions: u64,
    newest_acked: u64,
    /// Timeouts since anything was acknowledged, and the time of the last.
    timeouts: u32,
    timed_out_at: Option<Instant>,
}

impl ReliableSender {
    /// The longest message whose parts can be numbered at any MTU.
    pub const MAX_MESSAGE: usize = u16::MAX as usize * (INITIAL_MTU - CHANNELED_HEADER - FRAGMENT_HEADER);

    pub fn unacked_bytes(&self) -> usize {
        let oldest = self.pieces.front().map_or(self.bytes.len(), |piece| piece.offset - self.discarded);
        self.bytes.len() - oldest + self.pieces.len() * CHANNELED_HEADER
    }

    pub fn oldest_sent(&self) -> Option<Instant> {
        self.flights.front().map(|flight| flight.first_sent)
    }

    /// Queues the message that `write` appends.
    pub fn queue(&mut self, mtu: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let offset = self.discarded + self.bytes.len();
        write(&mut self.bytes);
        let size = self.discarded + self.bytes.len() - offset;
        if size + CHANNELED_HEADER <= mtu {
            self.pieces.push_back(Piece { offset, size: size as u16, fragment: None });
            return;
        }
        self.last_group = self.last_group.wrapping_add(1);
        let (group, part_size) = (self.last_group, mtu - CHANNELED_HEADER - FRAGMENT_HEADER);
        let count = size.div_ceil(part_size);
        self.pieces.extend((0..count).map(|index| Piece {
            offset: offset + index * part_size,
            size: part_size.min(size - index * part_size) as u16,
            fragment: Some([group, index as u16, count as u16]),
        }));
    }

    pub fn handle_ack(&mut self, now: Instant, ack: Packet, round_trip: &mut RoundTrip) {
        if ack.bytes.len() != 13 || ack.channel() != RELIABLE_CHANNEL || ack.sequence() >= SEQUENCE_MODULUS {
            return;
        }
        let Ok(behind @ 0..WINDOW) = usize::try_from(distance(self.start, ack.sequence())) else { return };
        let received = u64::from_le_bytes(ack.field(4)).rotate_right(u32::from(self.start));
        let mut sample = None;
        for (index, flight) in self.flights.iter_mut().take(WINDOW - behind).enumerate() {
            if received >> index & 1 == 1 && !flight.acked {
                flight.acked = true;
                self.newest_acked = self.newest_acked.max(flight.order);
                self.timeouts = 0;
                // The acknowledgement of a resent packet may answer either copy.
                if !flight.resent {
                    sample = Some(now - flight.first_sent);
                }
            }
        }
        if let Some(sample) = sample {
            round_trip.sample(sample);
        }
        while self.flights.pop_front_if(|flight| flight.acked).is_some() {
            self.pieces.pop_front();
            self.start = advance(self.start, 1);
        }
        self.discard_acked_bytes();
    }

    fn discard_acked_bytes(&mut self) {
        let acked = self.pieces.front().map_or(self.bytes.len(), |piece| piece.offset - self.discarded);
        // Waiting for half keeps the cost of moving the rest linear.
        if acked * 2 >= self.bytes.len() {
            self.bytes.drain(..acked);
            self.discarded += acked;
        }
        if self.pieces.is_empty() {
            self.bytes.shrink_to(KEPT_BYTES);
            self.pieces.shrink_to(WINDOW);
        }
    }

    /// Sends what is lost and what the window has room for. Returns when to be polled again.
    pub fn poll(
        &mut self,
        now: Instant,
        round_trip: &RoundTrip,
        config: &Config,
        packer: &mut Packer,
    ) -> Option<Instant> {
        if self.pieces.is_empty() {
            return None;
        }
        let reordering = round_trip.reordering_timeout();
        let timeout = round_trip.resend_timeout(config.resend_margin);
        let mut probes = 0;
        if self.timeout_at(timeout, config).is_some_and(|at| at <= now) {
            self.timeouts += 1;
            self.timed_out_at = Some(now);
            probes = config.resend_burst;
        }
        let mut next_loss: Option<Instant> = None;
        for index in 0..self.flights.len() {
            let flight = &mut self.flights[index];
            if flight.acked {
                continue;
            }
            let lost_at = (flight.order < self.newest_acked).then(|| flight.last_sent + reordering);
            if lost_at.is_none_or(|at| at > now) {
                if probes == 0 || flight.last_sent + timeout > now {
                    next_loss = next_loss.into_iter().chain(lost_at).min();
                    continue;
                }
                probes -= 1;
            }
            self.transmissions += 1;
            (flight.last_sent, flight.order, flight.resent) = (now, self.transmissions, true);
            self.write(index, packer);
        }
        for index in self.flights.len()..self.pieces.len().min(WINDOW) {
            self.transmissions += 1;
            let order = self.transmissions;
            self.flights.push_back(Flight {
                first_sent: now,
                last_sent: now,
                order,
                resent: false,
                acked: false,
            });
            self.write(index, packer);
        }
        next_loss.into_iter().chain(self.timeout_at(timeout, config)).min()
    }

    fn timeout_at(&self, timeout: Duration, config: &Config) -> Option<Instant> {
        let waiting_since =
            self.flights.iter().filter(|flight| !flight.acked).map(|flight| flight.last_sent).min()?;
        // A single timeout is most likely plain loss, so backing off starts with the second.
        let stretched = timeout * (1 << self.timeouts.saturating_sub(1).min(8));
        let since = self.timed_out_at.map_or(waiting_since, |at| at.max(waiting_since));
        Some(since + stretched.min(config.max_resend_backoff).max(timeout))
    }

    fn write(&self, index: usize, packer: &mut Packer) {
        let piece = &self.pieces[index];
        let data = &self.bytes[piece.offset - self.discarded..][..usize::from(piece.size)];
        let (flag, fragment_header) =
            if piece.fragment.is_some() { (FRAGMENT_FLAG, FRAGMENT_HEADER) } else { (0, 0) };
        let first_byte = packer.first_byte(property::CHANNELED) | flag;
        packer.push_with(CHANNELED_HEADER + fragment_header + data.len(), |bytes| {
            bytes.extend_from_slice(&channel_header(
                first_byte,
                advance(self.start, index as u16),
                RELIABLE_CHANNEL,
            ));
            bytes.extend(piece.fragment.into_iter().flatten().flat_map(u16::to_le_bytes));
            bytes.extend_from_slice(data);
        });
    }
}
