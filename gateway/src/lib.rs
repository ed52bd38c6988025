//! The nebula-mesh gateway: one connection for each player, and only what that player may see.
//!
//! [`Gateway`] is the logic, and does no I/O. [`run`] gives it sockets and a clock.

mod certificate;
mod config;
mod core;
mod http;
mod shell;
mod webrtc;

pub use config::{Config, Options};
pub use shell::{Args, run};

pub use crate::core::{Gateway, Outboxes};
