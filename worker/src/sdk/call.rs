//! Calls: between an entity and clients, and between entities.

use nebula_wire::{Writer, method_hash, wire_structs};

use super::Value;

/// A message to or from clients or other entities. Its fields are the call's arguments.
pub trait Call: Value {
    /// Its hash names the call on the wire.
    const METHOD: &'static str;
    const BEHAVIOR: u8 = 0;
    /// Limits [`Context::tell_all`](crate::Context::tell_all) to players within this many metres. 0 is no limit.
    const RADIUS: f32 = 0.0;
    /// Towards clients and areas: send it once, and accept that it may be lost, rather than wait behind a lost
    /// packet.
    const SEQUENCED: bool = false;
    /// How long [`ask`](crate::Context::ask) and [`query`](crate::Context::query) wait.
    const TIMEOUT_SECONDS: f32 = 5.0;
}

wire_structs! {
    /// A call without its type.
    pub(crate) struct Packed {
        behavior: u8,
        method_hash: u32,
        args: Vec<u8>,
    }
}

impl Packed {
    /// Leaves room for an envelope in a 16-bit length.
    pub const MAX_ARGS: usize = 65_000;
    const MAX_SEQUENCED_ARGS: usize = 368;

    pub fn new<C: Call>(call: &C) -> Self {
        let mut args = Vec::new();
        let fits = Writer::append(&mut args, |w| call.write(w)).is_ok() && args.len() <= Self::MAX_ARGS;
        assert!(fits, "the arguments of {} take more than 65,000 bytes", C::METHOD);
        Self { behavior: C::BEHAVIOR, method_hash: method_hash(C::METHOD), args }
    }

    /// A sequenced packet cannot be split.
    pub fn is_sequenced<C: Call>(&self) -> bool {
        C::SEQUENCED && self.args.len() <= Self::MAX_SEQUENCED_ARGS
    }
}

pub(crate) struct OutgoingCall {
    pub call: Packed,
    /// 0 is everyone.
    pub client_id: u64,
    pub radius: f32,
    pub sequenced: bool,
}

impl OutgoingCall {
    pub fn new<C: Call>(call: &C, client_id: u64) -> Self {
        let call = Packed::new(call);
        let radius = if client_id == 0 { C::RADIUS } else { 0.0 };
        Self { sequenced: call.is_sequenced::<C>(), call, client_id, radius }
    }
}
