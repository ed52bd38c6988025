//! Grouping a link's datagrams for UDP segmentation offload, which needs all but the last to be of one size.

use crate::MAX_DATAGRAM;
use crate::outbox::{Datagram, LEAST_PADDING};
use crate::packet::{channel_header, property};

/// As many full datagrams as one send of 64 KiB holds.
pub const MAX_SEGMENTS: usize = 44;
/// Receivers drop a packet for this channel without a word.
const NO_CHANNEL: u8 = 255;

pub static ZEROS: [u8; MAX_DATAGRAM] = [0; MAX_DATAGRAM];

/// Leading datagrams that can leave in one send.
#[derive(Debug, PartialEq)]
pub struct Run {
    pub count: usize,
    pub segment_size: usize,
}

impl Datagram {
    pub fn size(&self) -> usize {
        self.end - self.start
    }

    fn merged_size(&self) -> usize {
        self.end - self.merged_start
    }

    fn can_grow_to(&self, size: usize) -> bool {
        self.size() == size || self.merged_size() == size || self.merged_size() + LEAST_PADDING <= size
    }

    /// The bytes to send for a segment of `size`, and how much padding must follow them.
    pub fn grown_to<'a>(&self, size: usize, bytes: &'a [u8]) -> (&'a [u8], usize) {
        let start = if self.size() == size { self.start } else { self.merged_start };
        (&bytes[start..self.end], size - (self.end - start))
    }
}

/// The start of a Merged entry that takes up `padding` bytes, the rest of which are zeros.
pub fn padding_header(merged_first_byte: u8, padding: usize) -> [u8; LEAST_PADDING] {
    let [low, high] = (padding as u16 - 2).to_le_bytes();
    let [a, b, c, d] = channel_header(merged_first_byte & 0x60 | property::CHANNELED, 0, NO_CHANNEL);
    [low, high, a, b, c, d]
}

/// `datagrams` must not be empty. No segment is over its link's MTU, or much over a tenth padding.
pub fn leading_run(datagrams: &[Datagram]) -> Run {
    let first = &datagrams[0];
    let same_link =
        |datagram: &&Datagram| datagram.to == first.to && datagram.mtu == first.mtu && first.mtu != 0;
    let link = &datagrams[..datagrams.iter().take(MAX_SEGMENTS).take_while(same_link).count()];

    let (mut smallest, mut largest, mut alike) = (first.size(), first.size(), 0);
    for datagram in link {
        let (low, high) = (smallest.min(datagram.size()), largest.max(datagram.size()));
        if high - low > high / 8 {
            break;
        }
        (smallest, largest, alike) = (low, high, alike + 1);
    }
    let run_of = |segment_size: usize| {
        let full = link[..alike].iter().take_while(|datagram| datagram.can_grow_to(segment_size)).count();
        let has_tail = link.get(full).is_some_and(|tail| tail.size() <= segment_size);
        Run { count: (full + usize::from(has_tail)).max(1), segment_size }
    };
    let tight = run_of(largest);
    if tight.count >= link.len() {
        return tight;
    }
    let loose = run_of((largest + crate::outbox::WRAPPER + LEAST_PADDING).min(first.mtu));
    if loose.count > tight.count { loose } else { tight }
}
