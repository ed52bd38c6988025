//! Calls between an entity and clients.

use nebula_wire::{Writer, method_hash};

use super::Value;

/// A message to or from clients. Its fields are the call's arguments.
pub trait Call: Value {
    /// Its hash names the call on the wire.
    const METHOD: &'static str;
    const BEHAVIOR: u8 = 0;
    /// Limits [`Context::tell_all`](crate::Context::tell_all) to players within this many metres. 0 is no limit.
    const RADIUS: f32 = 0.0;
    /// Towards clients: send it once, and accept that it may be lost, rather than wait behind a lost packet.
    const SEQUENCED: bool = false;
}

pub(crate) struct OutgoingCall {
    pub behavior: u8,
    pub method_hash: u32,
    /// 0 is everyone.
    pub client_id: u64,
    pub radius: f32,
    pub sequenced: bool,
    pub args: Vec<u8>,
}

impl OutgoingCall {
    const MAX_SEQUENCED_ARGS: usize = 368;

    pub fn new<C: Call>(call: &C, client_id: u64) -> Self {
        let mut args = Vec::new();
        let fits =
            Writer::append(&mut args, |w| call.write(w)).is_ok() && args.len() <= usize::from(u16::MAX);
        assert!(fits, "the arguments of {} take more than 65,535 bytes", C::METHOD);
        Self {
            behavior: C::BEHAVIOR,
            method_hash: method_hash(C::METHOD),
            client_id,
            radius: if client_id == 0 { C::RADIUS } else { 0.0 },
            sequenced: C::SEQUENCED && args.len() <= Self::MAX_SEQUENCED_ARGS,
            args,
        }
    }
}
