//! LiteNetLib's packets: sizes, parsing, and the fixed forms that open and close a link.

use std::net::SocketAddr;
use std::time::{SystemTime, UNIX_EPOCH};

/// The largest datagram that LiteNetLib reads, whatever the path allows.
pub const MAX_DATAGRAM: usize = 1432;
/// The largest datagram sent on a link until discovery has proved more.
pub const INITIAL_MTU: usize = 1024;

pub const CHANNELED_HEADER: usize = 4;
pub const FRAGMENT_HEADER: usize = 6;
pub const FRAGMENT_FLAG: u8 = 0x80;
pub const SEQUENCED_CHANNEL: u8 = 1;
pub const RELIABLE_CHANNEL: u8 = 6;
pub const SEQUENCE_MODULUS: u16 = 32768;
pub const SMALLEST_PROBE: usize = 508;

const PROTOCOL_ID: i32 = 13;
const CONNECTION_KEY: &[u8] = b"\x0a\x00nebula-v1";
const UNIX_EPOCH_TICKS: i64 = 621_355_968_000_000_000;

pub mod property {
    pub const UNRELIABLE: u8 = 0;
    pub const CHANNELED: u8 = 1;
    pub const ACK: u8 = 2;
    pub const PING: u8 = 3;
    pub const PONG: u8 = 4;
    pub const CONNECT_REQUEST: u8 = 5;
    pub const CONNECT_ACCEPT: u8 = 6;
    pub const DISCONNECT: u8 = 7;
    pub const UNCONNECTED: u8 = 8;
    pub const MTU_CHECK: u8 = 9;
    pub const MTU_OK: u8 = 10;
    pub const BROADCAST: u8 = 11;
    pub const MERGED: u8 = 12;
    pub const SHUTDOWN_OK: u8 = 13;
    pub const PEER_NOT_FOUND: u8 = 14;
    pub const INVALID_PROTOCOL: u8 = 15;
    pub const NAT_MESSAGE: u8 = 16;
}

/// The least size of a packet, by property.
const LEAST_SIZE: [usize; 18] = [1, 4, 4, 3, 11, 18, 15, 9, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1];

/// A packet that is long enough for the fixed fields of its property.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub bytes: &'a [u8],
}

impl<'a> Packet<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let first = *bytes.first()?;
        let fragment_header = if first & FRAGMENT_FLAG == 0 { 0 } else { FRAGMENT_HEADER };
        let least = LEAST_SIZE.get(usize::from(first & 0x1f))? + fragment_header;
        (least..=MAX_DATAGRAM).contains(&bytes.len()).then_some(Self { bytes })
    }

    pub fn property(self) -> u8 {
        self.bytes[0] & 0x1f
    }

    pub fn connection_number(self) -> u8 {
        (self.bytes[0] >> 5) & 3
    }

    pub fn is_fragment(self) -> bool {
        self.bytes[0] & FRAGMENT_FLAG != 0
    }

    pub fn field<const N: usize>(self, offset: usize) -> [u8; N] {
        *self.bytes[offset..].first_chunk().expect("the size was checked for this property")
    }

    /// The sequence of a Channeled packet, the base of an Ack, or the number of a Ping or Pong.
    pub fn sequence(self) -> u16 {
        u16::from_le_bytes(self.field(1))
    }

    pub fn channel(self) -> u8 {
        self.bytes[3]
    }

    /// The connect time in a ConnectAccept or a Disconnect.
    pub fn connect_time(self) -> i64 {
        i64::from_le_bytes(self.field(1))
    }

    /// The packet itself or, for a Merged, its entries. A malformed or nested entry is `None`, and the last.
    pub fn contents(self) -> impl Iterator<Item = Option<Packet<'a>>> {
        let merged = self.property() == property::MERGED;
        let mut entries = if merged { &self.bytes[1..] } else { &[] };
        let next_entry = move || {
            if entries.is_empty() {
                return None;
            }
            let split = split_entry(entries);
            entries = split.map_or(&[], |(_, rest)| rest);
            Some(split.map(|(entry, _)| entry))
        };
        (!merged).then_some(Some(self)).into_iter().chain(std::iter::from_fn(next_entry))
    }

    /// The size that a valid MtuCheck or MtuOk proves.
    pub fn probe_size(self) -> Option<usize> {
        let size = self.bytes.len();
        let stated = (size as u32).to_le_bytes();
        (size >= SMALLEST_PROBE && self.field(1) == stated && self.field(size - 4) == stated).then_some(size)
    }

    /// LiteNetLib 2.x renumbered its properties but kept the protocol id, so its request reads as an accept.
    pub fn is_version_2_request(self) -> bool {
        self.property() == property::CONNECT_ACCEPT
            && self.bytes.len() > 15
            && self.field(1) == PROTOCOL_ID.to_le_bytes()
    }
}

/// Splits a length-prefixed packet off the front of `entries`.
pub fn split_entry(entries: &[u8]) -> Option<(Packet<'_>, &[u8])> {
    let (length, rest) = entries.split_first_chunk()?;
    let (entry, rest) = rest.split_at_checked(usize::from(u16::from_le_bytes(*length)))?;
    Packet::parse(entry).filter(|entry| entry.property() != property::MERGED).map(|entry| (entry, rest))
}

pub fn first_byte(property: u8, connection_number: u8) -> u8 {
    property | connection_number << 5
}

/// The first four bytes of a Channeled packet or an Ack.
pub fn channel_header(first_byte: u8, sequence: u16, channel: u8) -> [u8; CHANNELED_HEADER] {
    let [low, high] = sequence.to_le_bytes();
    [first_byte, low, high, channel]
}

/// The signed distance from sequence `b` to sequence `a`.
pub fn distance(a: u16, b: u16) -> i32 {
    i32::from((a.wrapping_sub(b) << 1) as i16 >> 1)
}

pub fn advance(sequence: u16, by: u16) -> u16 {
    sequence.wrapping_add(by) % SEQUENCE_MODULUS
}

/// A time as .NET counts it: in 100 ns ticks since the year 1.
pub fn clock_ticks(wall: SystemTime) -> i64 {
    UNIX_EPOCH_TICKS + (wall.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() / 100) as i64
}

/// What both ends know a connection by.
#[derive(Clone, Copy)]
pub struct Connection {
    pub time: i64,
    pub number: u8,
    /// The other end's id for the connection.
    pub remote_id: i32,
}

impl Connection {
    pub fn request(self, dialled: SocketAddr) -> Vec<u8> {
        let address = address_bytes(dialled);
        [
            &[first_byte(property::CONNECT_REQUEST, self.number)][..],
            &PROTOCOL_ID.to_le_bytes(),
            &self.time.to_le_bytes(),
            &[0, 0, 0, 0, address.len() as u8],
            &address,
            CONNECTION_KEY,
        ]
        .concat()
    }

    pub fn accept(self) -> [u8; 15] {
        let mut packet = self.with_time(property::CONNECT_ACCEPT);
        packet[9] = self.number;
        packet
    }

    /// The connection that a valid answer to our request describes.
    pub fn accepted_by(self, accept: Packet) -> Option<Self> {
        let (number, remote_id) = (accept.bytes[9], i32::from_le_bytes(accept.field(11)));
        let valid = accept.bytes.len() == 15 && number <= 3 && accept.bytes[10] <= 1 && remote_id >= 0;
        (valid && accept.connect_time() == self.time).then_some(Self { time: self.time, number, remote_id })
    }

    pub fn disconnect(self) -> [u8; 9] {
        self.with_time(first_byte(property::DISCONNECT, self.number))
    }

    pub fn is_ended_by(self, disconnect: Packet) -> bool {
        disconnect.connect_time() == self.time && disconnect.connection_number() == self.number
    }

    pub fn network_changed(self) -> [u8; 15] {
        let mut packet = self.with_time(property::PEER_NOT_FOUND);
        packet[9..11].copy_from_slice(&[self.number, 1]);
        packet[11..].copy_from_slice(&self.remote_id.to_le_bytes());
        packet
    }

    pub fn ping(self, number: u16) -> [u8; 3] {
        let [low, high] = number.to_le_bytes();
        [first_byte(property::PING, self.number), low, high]
    }

    pub fn pong(self, number: u16, clock: i64) -> [u8; 11] {
        let mut packet = [first_byte(property::PONG, self.number); 11];
        packet[1..3].copy_from_slice(&number.to_le_bytes());
        packet[3..].copy_from_slice(&clock.to_le_bytes());
        packet
    }

    fn with_time<const N: usize>(self, first_byte: u8) -> [u8; N] {
        let mut packet = [0; N];
        packet[0] = first_byte;
        packet[1..9].copy_from_slice(&self.time.to_le_bytes());
        packet
    }
}

pub struct Request<'a> {
    pub connection: Connection,
    /// The address that the sender dialled. Good only for breaking a tie, as NAT changes it.
    pub dialled: &'a [u8],
    pub has_key: bool,
}

pub enum RequestError {
    OtherProtocol,
    Malformed,
}

impl<'a> Request<'a> {
    pub fn parse(packet: Packet<'a>) -> Result<Self, RequestError> {
        if packet.field(1) != PROTOCOL_ID.to_le_bytes() {
            return Err(RequestError::OtherProtocol);
        }
        let (dialled, data) = packet.bytes[18..]
            .split_at_checked(usize::from(packet.bytes[17]))
            .filter(|(address, _)| matches!(address.len(), 16 | 28))
            .ok_or(RequestError::Malformed)?;
        let connection = Connection {
            time: i64::from_le_bytes(packet.field(5)),
            number: packet.connection_number(),
            remote_id: i32::from_le_bytes(packet.field(13)),
        };
        Ok(Self { connection, dialled, has_key: data.starts_with(CONNECTION_KEY) })
    }
}

/// An address as a Linux `sockaddr`.
pub fn address_bytes(addr: SocketAddr) -> Vec<u8> {
    let port = addr.port().to_be_bytes();
    match addr {
        SocketAddr::V4(v4) => [&[2, 0][..], &port, &v4.ip().octets(), &[0; 8]].concat(),
        SocketAddr::V6(v6) => [&[10, 0][..], &port, &[0; 4], &v6.ip().octets(), &[0; 4]].concat(),
    }
}
