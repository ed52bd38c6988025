//! Counts of what an endpoint discarded, by reason.

macro_rules! reasons {
    ($($variant:ident => $label:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Dropped { $($variant,)* }

        const LABELS: &[&str] = &[$($label,)*];
    };
}

reasons! {
    Malformed => "malformed_packet",
    Unsupported => "unsupported_packet",
    UnknownAddress => "unknown_address",
    WrongConnection => "wrong_connection",
    OtherProtocol => "other_transport_protocol",
    WrongKey => "wrong_connection_key",
    ConnectRate => "connect_rate",
    PeerLimit => "peer_limit",
    Unproven => "unproven_address",
    ReplyRate => "reply_rate",
    PacketRate => "packet_rate",
    Late => "late_packet",
    Duplicate => "duplicate_packet",
    OutsideWindow => "outside_window",
    BadFragment => "bad_fragment",
    ReassemblyLimit => "reassembly_limit",
    HandshakeRate => "handshake_rate",
    BadHandshake => "bad_handshake",
    BadEnvelope => "bad_envelope",
    Oversized => "oversized_message",
    SendQueue => "send_queue",
}

#[derive(Default)]
pub struct Drops([u64; LABELS.len()]);

impl Drops {
    /// Returns the new total.
    pub fn count(&mut self, reason: Dropped) -> u64 {
        self.0[reason as usize] += 1;
        self.0[reason as usize]
    }

    pub fn totals(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        LABELS.iter().copied().zip(self.0)
    }
}
