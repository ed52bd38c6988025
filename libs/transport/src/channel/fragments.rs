//! Joining the parts of long messages. Memory follows what has arrived, never what a header claims.

use std::ops::Range;

use super::{Allowance, WINDOW};
use crate::drops::Dropped;
use crate::packet::{CHANNELED_HEADER, FRAGMENT_HEADER, Packet};

struct Part {
    index: u16,
    range: Range<usize>,
}

struct Group {
    id: u16,
    channel: u8,
    count: u16,
    /// Sorted by index.
    parts: Vec<Part>,
    /// In order of arrival.
    bytes: Vec<u8>,
}

impl Group {
    fn cost(&self) -> usize {
        self.bytes.len() + self.parts.len() * size_of::<Part>()
    }

    fn join(self) -> Vec<u8> {
        if self.parts.is_sorted_by_key(|part| part.range.start) {
            return self.bytes;
        }
        self.parts.iter().flat_map(|part| &self.bytes[part.range.clone()]).copied().collect()
    }
}

#[derive(Default)]
pub struct Reassembly {
    groups: Vec<Group>,
}

impl Reassembly {
    pub fn buffered(&self) -> usize {
        self.groups.iter().map(Group::cost).sum()
    }

    /// Returns the message that this part completes.
    pub fn add(&mut self, packet: Packet, allowance: Allowance) -> Result<Option<Vec<u8>>, Dropped> {
        let [id, index, count] = [4, 6, 8].map(|offset| u16::from_le_bytes(packet.field(offset)));
        let data = &packet.bytes[CHANNELED_HEADER + FRAGMENT_HEADER..];
        if count == 0 || self.buffered() + data.len() + size_of::<Part>() > allowance.buffered {
            return Err(Dropped::ReassemblyLimit);
        }
        let position = match self.groups.iter().position(|group| group.id == id) {
            Some(position) => position,
            None if self.groups.len() == WINDOW => return Err(Dropped::ReassemblyLimit),
            None => {
                self.groups.push(Group {
                    id,
                    channel: packet.channel(),
                    count,
                    parts: vec![],
                    bytes: vec![],
                });
                self.groups.len() - 1
            }
        };
        let group = &mut self.groups[position];
        let place = match group.parts.binary_search_by_key(&index, |part| part.index) {
            Err(place) if index < group.count && packet.channel() == group.channel => place,
            _ => return Err(Dropped::BadFragment),
        };
        let range = group.bytes.len()..group.bytes.len() + data.len();
        if range.end > allowance.message {
            return Err(Dropped::ReassemblyLimit);
        }
        group.bytes.extend_from_slice(data);
        group.parts.insert(place, Part { index, range });
        let complete = group.parts.len() == usize::from(group.count);
        Ok(complete.then(|| self.groups.swap_remove(position).join()))
    }
}
