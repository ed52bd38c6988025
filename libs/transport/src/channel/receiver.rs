//! Turning one link's Channeled packets into messages and acknowledgements.

use super::fragments::Reassembly;
use super::window::Window;
use crate::Delivery;
use crate::drops::Dropped;
use crate::outbox::Packer;
use crate::packet::{CHANNELED_HEADER, Packet, SEQUENCE_MODULUS, channel_header, distance, property};

const CHANNEL_IDS: u8 = 8;
/// Charged for each packet held, so that empty ones count too.
const HELD_OVERHEAD: usize = 32;

/// Even channel ids are reliable and odd ones sequenced. This bit then makes them ordered, or acknowledged.
const STRICT: u8 = 2;

#[derive(Clone, Copy)]
pub struct Allowance {
    pub message: usize,
    /// For unfinished messages, and again for packets held behind a gap.
    pub buffered: usize,
}

#[derive(Default)]
struct Sequenced {
    last: u16,
    ack_due: bool,
}

#[derive(Default)]
pub struct Receiver {
    sequenced: [Sequenced; CHANNEL_IDS as usize / 2],
    windows: [Window; CHANNEL_IDS as usize / 2],
    /// Whole packets that came ahead of their turn.
    held: Vec<Box<[u8]>>,
    reassembly: Reassembly,
}

impl Receiver {
    pub fn buffered(&self) -> usize {
        self.held_bytes() + self.reassembly.buffered()
    }

    fn held_bytes(&self) -> usize {
        self.held.iter().map(|packet| packet.len() + HELD_OVERHEAD).sum()
    }

    /// [`Dropped::ReassemblyLimit`] must end the link, as it loses data that was acknowledged.
    pub fn handle(
        &mut self,
        packet: Packet,
        allowance: Allowance,
        deliver: &mut impl FnMut(Delivery, &[u8]),
    ) -> Result<(), Dropped> {
        match packet.channel() {
            // Other ids are how a Merged is padded.
            CHANNEL_IDS.. => Ok(()),
            channel if channel % 2 == 1 => self.handle_sequenced(packet, deliver),
            _ => self.handle_reliable(packet, allowance, deliver),
        }
    }

    fn handle_sequenced(
        &mut self,
        packet: Packet,
        deliver: &mut impl FnMut(Delivery, &[u8]),
    ) -> Result<(), Dropped> {
        if packet.is_fragment() || packet.sequence() >= SEQUENCE_MODULUS {
            return Err(Dropped::Malformed);
        }
        let state = &mut self.sequenced[usize::from(packet.channel() / 2)];
        state.ack_due = packet.channel() & STRICT != 0;
        if distance(packet.sequence(), state.last) <= 0 {
            return Err(Dropped::Late);
        }
        state.last = packet.sequence();
        deliver(Delivery::Sequenced, &packet.bytes[CHANNELED_HEADER..]);
        Ok(())
    }

    fn handle_reliable(
        &mut self,
        packet: Packet,
        allowance: Allowance,
        deliver: &mut impl FnMut(Delivery, &[u8]),
    ) -> Result<(), Dropped> {
        let (channel, sequence) = (packet.channel(), packet.sequence());
        let index = usize::from(channel / 2);
        let must_wait = channel & STRICT != 0 && !self.windows[index].is_next(sequence);
        if must_wait && self.held_bytes() + packet.bytes.len() > allowance.buffered {
            // Unacknowledged, so it will come again.
            return Err(Dropped::OutsideWindow);
        }
        self.windows[index].record(sequence)?;
        if must_wait {
            self.held.push(packet.bytes.into());
            return Ok(());
        }
        let mut outcome = self.release(packet, allowance, deliver);
        while outcome != Err(Dropped::ReassemblyLimit)
            && let Some(next) = self.windows[index].pop_received()
        {
            let is_next =
                |bytes: &[u8]| Packet { bytes }.channel() == channel && Packet { bytes }.sequence() == next;
            if let Some(position) = self.held.iter().position(|bytes| is_next(bytes)) {
                let bytes = self.held.swap_remove(position);
                outcome = self.release(Packet { bytes: &bytes }, allowance, deliver).and(outcome);
            }
        }
        outcome
    }

    fn release(
        &mut self,
        packet: Packet,
        allowance: Allowance,
        deliver: &mut impl FnMut(Delivery, &[u8]),
    ) -> Result<(), Dropped> {
        if !packet.is_fragment() {
            deliver(Delivery::Reliable, &packet.bytes[CHANNELED_HEADER..]);
        } else if let Some(message) = self.reassembly.add(packet, allowance)? {
            deliver(Delivery::Reliable, &message);
        }
        Ok(())
    }

    pub fn write_acks(&mut self, packer: &mut Packer) {
        let first_byte = packer.first_byte(property::ACK);
        for (channel, window) in (0..).step_by(2).zip(&mut self.windows) {
            if let Some((base, received)) = window.take_ack() {
                let mut ack = [0; 13];
                ack[..4].copy_from_slice(&channel_header(first_byte, base, channel));
                ack[4..12].copy_from_slice(&received.to_le_bytes());
                packer.push(&ack);
            }
        }
        for (channel, state) in (1..).step_by(2).zip(&mut self.sequenced) {
            if std::mem::take(&mut state.ack_due) {
                packer.push(&channel_header(first_byte, state.last, channel));
            }
        }
    }
}
