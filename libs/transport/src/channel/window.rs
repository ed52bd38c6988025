//! The receiving window of one reliable channel.

use super::WINDOW;
use crate::drops::Dropped;
use crate::packet::{SEQUENCE_MODULUS, advance, distance};

#[derive(Default)]
pub struct Window {
    /// Trails the highest sequence received by 63, and is not the next one expected.
    base: u16,
    /// Bit `s % 64` stands for sequence `s`.
    received: u64,
    /// The first sequence not yet received.
    next: u16,
    ack_due: bool,
}

fn bit(sequence: u16) -> u64 {
    1 << (usize::from(sequence) % WINDOW)
}

impl Window {
    pub fn is_next(&self, sequence: u16) -> bool {
        sequence == self.next
    }

    /// Records a packet that has not been seen before.
    pub fn record(&mut self, sequence: u16) -> Result<(), Dropped> {
        let offset = distance(sequence, self.base);
        if sequence >= SEQUENCE_MODULUS || offset < 0 || distance(sequence, self.next) >= WINDOW as i32 {
            return Err(Dropped::OutsideWindow);
        }
        for _ in WINDOW as i32..=offset {
            self.received &= !bit(self.base);
            self.base = advance(self.base, 1);
        }
        self.ack_due = true;
        if self.received & bit(sequence) != 0 {
            return Err(Dropped::Duplicate);
        }
        self.received |= bit(sequence);
        Ok(())
    }

    /// Steps past the next sequence if it has been received, and returns it.
    pub fn pop_received(&mut self) -> Option<u16> {
        let sequence = self.next;
        let received = distance(sequence, self.base) < WINDOW as i32 && self.received & bit(sequence) != 0;
        received.then(|| {
            self.next = advance(sequence, 1);
            sequence
        })
    }

    /// The base and bitmap of an acknowledgement, if one is due.
    pub fn take_ack(&mut self) -> Option<(u16, u64)> {
        std::mem::take(&mut self.ack_due).then_some((self.base, self.received))
    }
}
