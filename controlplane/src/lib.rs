//! The nebula-mesh control plane: the ledger, its stores and its HTTP API.
//!
//! [`Ledger`] holds every rule and does no I/O. A store only saves its rows, and the server owns the sockets
//! and the clock.

mod archive;
mod ledger;
mod records;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod store;

pub use archive::{Archive, Deposed, Done, Job, Lookup, MemoryStore};
pub use ledger::{
    Cause, Config, Ledger, Output, Probe, ProbeResult, Refusal, Role, StreamId, TIMER_INTERVAL, next_term,
};
pub use records::*;
#[cfg(feature = "server")]
pub use server::{Args, run};
