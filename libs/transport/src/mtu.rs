//! Finding the largest datagram that reaches the other end.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::Outbox;
use crate::packet::{INITIAL_MTU, MAX_DATAGRAM, Packet, SMALLEST_PROBE, first_byte, property};

const STEPS: [usize; 5] = [1164, 1392, 1404, 1424, MAX_DATAGRAM];
const ROUNDS: u32 = 4;
const ROUND_SPACING: Duration = Duration::from_millis(500);
/// Several times what an honest end asks for.
const MAX_ANSWERS: u8 = 64;

pub struct Discovery {
    mtu: usize,
    rounds: u32,
    next_round: Option<Instant>,
    answers: u8,
}

impl Discovery {
    pub fn new(now: Instant) -> Self {
        Self { mtu: INITIAL_MTU, rounds: 0, next_round: Some(now), answers: 0 }
    }

    /// Never falls, so packets that were cut to it stay valid.
    pub fn mtu(&self) -> usize {
        self.mtu
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_round
    }

    /// Most paths carry the largest size, so the first round tries nothing else.
    pub fn poll(&mut self, now: Instant, to: SocketAddr, connection_number: u8, outbox: &mut Outbox) {
        if self.next_round.is_none_or(|due| now < due) {
            return;
        }
        let above = if self.rounds == 0 { MAX_DATAGRAM - 1 } else { self.mtu };
        for size in STEPS.into_iter().filter(|&size| size > above) {
            probe(size, to, connection_number, outbox);
        }
        self.rounds += 1;
        self.next_round = (self.rounds < ROUNDS).then(|| now + ROUND_SPACING * self.rounds);
    }

    pub fn handle_answer(&mut self, size: usize) {
        if STEPS.contains(&size) {
            self.mtu = self.mtu.max(size);
        }
        if self.mtu == MAX_DATAGRAM {
            self.next_round = None;
        }
    }

    /// Returns false if the other end has asked too often.
    pub fn answer(
        &mut self,
        check: Packet,
        to: SocketAddr,
        connection_number: u8,
        outbox: &mut Outbox,
    ) -> bool {
        if self.answers == MAX_ANSWERS {
            return false;
        }
        self.answers += 1;
        outbox.push(to, check.bytes)[0] = first_byte(property::MTU_OK, connection_number);
        // The C# library stops climbing after three steps, unless it is probed meanwhile.
        if STEPS[1..3].contains(&check.bytes.len()) {
            probe(SMALLEST_PROBE, to, connection_number, outbox);
        }
        true
    }
}

fn probe(size: usize, to: SocketAddr, connection_number: u8, outbox: &mut Outbox) {
    let stated = (size as u32).to_le_bytes();
    let probe = outbox.push(to, &[0; MAX_DATAGRAM][..size]);
    probe[0] = first_byte(property::MTU_CHECK, connection_number);
    probe[1..5].copy_from_slice(&stated);
    probe[size - 4..].copy_from_slice(&stated);
}
