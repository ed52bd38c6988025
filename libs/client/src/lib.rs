//! A client for nebula-mesh, or any gateway of Nebula protocol 29 or 30.
//!
//! [`Connection`] is a client with sockets, for a game's loop. [`Client`] is the same without I/O: its owner
//! supplies the time and the datagrams.
//!
//! ```no_run
//! use nebula_client::{Config, Connection, Event};
//!
//! let mut connection = Connection::open(Config::new(vec!["127.0.0.1:7000".parse()?], "Ada"));
//! while connection.ending().is_none() {
//!     connection.receive(&mut |event| {
//!         if let Event::Spawned(replica) = event {
//!             println!("{} is at {}", replica.net_id, replica.transform.position);
//!         }
//!     })?;
//!     connection.send_inputs(|_tick, input| input.extend_from_slice(&[0; 21]));
//!     connection.flush(&mut |_| {})?;
//!     connection.wait(std::time::Duration::from_millis(16))?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod client;
mod clock;
mod config;
mod connection;
mod containers;
mod event;
mod inputs;
mod interpolation;
mod link;
mod pose;
mod prediction;
mod replica;
mod route;
#[cfg(test)]
mod tests;
mod view;

pub use client::{CallError, Client};
pub use config::Config;
pub use connection::Connection;
pub use containers::ContainerRow;
pub use event::{Ending, Event, Handler, LinkTrouble, Stats};
pub use interpolation::{Arrival, Interpolator};
pub use link::Port;
pub use nebula_transport::{Encryption, Fingerprint};
pub use nebula_wire as wire;
pub use nebula_world::{Faces, Frame};
pub use pose::Pose;
pub use prediction::{Movement, Predictor, Step, Verdict};
pub use replica::Replica;
pub use view::{Aperture, View};

/// Whether wire tick `a` is later than `b`, across the wrap.
fn is_after(a: u32, b: u32) -> bool {
    a.wrapping_sub(b) as i32 > 0
}
