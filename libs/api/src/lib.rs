//! The nebula-mesh control plane's types and client.
//!
//! A process keeps one stream to the control plane. It sends [`ToLedger`], receives [`FromLedger`], and
//! folds the snapshot and the changes into a [`Mirror`].

mod messages;
mod mirror;
mod rows;

pub use messages::*;
pub use mirror::Mirror;
pub use rows::*;
