//! Nebula protocol 30: message types and codecs.
//!
//! [`Message::decode`] borrows from its input. The messages that flow every tick (state, inputs and
//! batches) are checked once and then read in place, without allocating.

#[macro_use]
mod codec;
mod batch;
pub mod compact;
mod container;
mod entity;
mod interest;
mod list;
pub mod mesh;
mod message;
mod player;
mod portal;
mod quat;
mod region;
mod session;
mod state;
mod time;
mod transfer;

pub use batch::{Batcher, unbatch};
pub use codec::{Blob32, DecodeError, EncodeError, Reader, Wire, Writer};
pub use container::*;
pub use entity::*;
pub use glam;
pub use half::f16;
pub use interest::*;
pub use list::{Count, List};
pub use message::{Message, MessageId};
pub use player::*;
pub use portal::*;
pub use quat::{Quat32, Quat48};
pub use region::*;
pub use session::*;
pub use state::*;
pub use time::*;
pub use transfer::*;

pub const PROTOCOL_VERSION: u16 = 30;
/// The oldest version that a client may speak. Workers and gateways must match exactly.
pub const MIN_CLIENT_VERSION: u16 = 29;

#[cfg(test)]
mod tests;
