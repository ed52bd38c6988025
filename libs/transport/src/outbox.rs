//! Datagrams waiting for the socket, and the packing of a link's packets into them.

use std::net::SocketAddr;

use crate::packet::{first_byte, property};

/// The bytes that turn a lone packet into a Merged of one entry.
pub(crate) const WRAPPER: usize = 3;
/// The smallest entry that can pad a Merged.
pub(crate) const LEAST_PADDING: usize = 6;

#[derive(Clone, Copy)]
pub(crate) struct Datagram {
    pub to: SocketAddr,
    pub start: usize,
    pub end: usize,
    /// For a link's packets: where their Merged form starts, which is before `start` for a lone packet.
    pub merged_start: usize,
    /// The size that the link has proved, or 0 for a datagram that must be sent as it is, by itself.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub mtu: usize,
}

#[derive(Default)]
pub struct Outbox {
    pub(crate) datagrams: Vec<Datagram>,
    pub(crate) bytes: Vec<u8>,
}

impl Outbox {
    pub fn iter(&self) -> impl Iterator<Item = (SocketAddr, &[u8])> {
        self.datagrams.iter().map(|datagram| (datagram.to, &self.bytes[datagram.start..datagram.end]))
    }

    pub fn len(&self) -> usize {
        self.datagrams.len()
    }

    pub fn is_empty(&self) -> bool {
        self.datagrams.is_empty()
    }

    pub fn clear(&mut self) {
        self.datagrams.clear();
        self.bytes.clear();
    }

    /// Adds a datagram as it is, and lends back the copy.
    pub fn push(&mut self, to: SocketAddr, datagram: &[u8]) -> &mut [u8] {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(datagram);
        self.datagrams.push(Datagram { to, start, end: self.bytes.len(), merged_start: start, mtu: 0 });
        &mut self.bytes[start..]
    }
}

/// Packs one link's packets into as few datagrams as keep them in order.
pub(crate) struct Packer<'a> {
    outbox: &'a mut Outbox,
    to: SocketAddr,
    connection_number: u8,
    mtu: usize,
    started: bool,
}

impl<'a> Packer<'a> {
    pub fn new(outbox: &'a mut Outbox, to: SocketAddr, connection_number: u8, mtu: usize) -> Self {
        Self { outbox, to, connection_number, mtu, started: false }
    }

    pub fn has_started(&self) -> bool {
        self.started
    }

    pub fn first_byte(&self, property: u8) -> u8 {
        first_byte(property, self.connection_number)
    }

    pub fn push(&mut self, packet: &[u8]) {
        self.push_with(packet.len(), |bytes| bytes.extend_from_slice(packet));
    }

    /// Adds a packet of `size` bytes, which `write` appends.
    pub fn push_with(&mut self, size: usize, write: impl FnOnce(&mut Vec<u8>)) {
        debug_assert!(size <= self.mtu);
        let merged = self.first_byte(property::MERGED);
        let Outbox { datagrams, bytes } = &mut *self.outbox;
        match datagrams.last_mut() {
            // Room is left for padding, so that the socket can bring a link's datagrams to one size.
            Some(open)
                if self.started && open.end - open.merged_start + 2 + size + LEAST_PADDING <= self.mtu =>
            {
                open.start = open.merged_start;
                open.end += 2 + size;
            }
            _ => {
                let merged_start = bytes.len();
                let start = merged_start + WRAPPER;
                datagrams.push(Datagram {
                    to: self.to,
                    start,
                    end: start + size,
                    merged_start,
                    mtu: self.mtu,
                });
                bytes.push(merged);
            }
        }
        self.started = true;
        bytes.extend_from_slice(&(size as u16).to_le_bytes());
        write(bytes);
        debug_assert_eq!(datagrams.last().map(|datagram| datagram.end), Some(bytes.len()));
    }
}
