//! LiteNetLib's channels. We send on two of them, and receive on all eight.

mod fragments;
mod receiver;
mod sender;
mod staging;
mod window;

pub use receiver::{Allowance, Receiver};
pub use sender::ReliableSender;
pub use staging::{Staged, Staging};

/// Reliable packets that may be unacknowledged at once.
const WINDOW: usize = 64;
