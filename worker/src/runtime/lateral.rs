//! The mesh's own messages that pass only between workers.

use nebula_wire::{mesh_messages, wire_structs};

use crate::sdk::Packed;
use crate::stage::{Strike, Whereabouts};

mesh_messages! {
    pub(super) enum Lateral<'a> {
        0xFF80 Strike(Strike),
        /// The shadow too has what every `Numbered` up to this one did.
        0xFF90 Kept(u64),
        0xFF81 Notice(Notice<'a>),
        0xFF82 Knock(super::portals::Knock),
        0xFF83 Adjacency(super::portals::Adjacency),
        0xFF84 Travellers(super::journeys::Travellers),
        0xFF88 Summons(super::saves::Summons),
    }
}

wire_structs! {
    /// A game's message to a worker or, with a `query`, its question.
    pub(super) struct Notice<'a> {
scope: u64,
        behavior: u8,
        method_hash: u32,
        args: &'a [u8],
        query: Option<Query>,
    }

    #[derive(Copy)]
    pub(super) struct Query {
        from: Whereabouts,
        id: u64,
        /// How many workers were asked.
        of: u16,
    }
}

impl<'a> Notice<'a> {
    pub fn new(scope: u64, call: &'a Packed, query: Option<Query>) -> Self {
        Self { scope, behavior: call.behavior, method_hash: call.method_hash, args: &call.args, query }
    }
}
