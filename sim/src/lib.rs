//! The whole of nebula-mesh on a simulated clock and network.
//!
//! The transport, gateway, worker, client, ledger and orchestrator here are the production ones. Only the
//! shells that own sockets and clocks are replaced, so a seed replays exactly. [`Sim`] checks on every tick that
//! each entity has one writer, that none vanishes or doubles, and that none loses or repeats a tick.
//!
#![doc = include_str!("../README.md")]

mod checker;
mod control;
pub mod game;
mod harness;
mod mesh;
mod network;
mod node;
mod pipes;
mod player;
mod puppet;
mod raw;
mod seat;
mod usage;

pub use control::Backup;
pub use harness::{Harness, Rig, Tester};
pub use mesh::{Setup, Sim};
pub use network::{Conditions, Network};
pub use player::{Player, Sighting};
pub use puppet::Puppet;
pub use raw::{RawClient, Received};
pub use seat::{Brain, Seat};
pub use usage::{ProcessUsage, Usage};
