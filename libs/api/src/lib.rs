//! The nebula-mesh control plane's types and client.
//!
//! A process keeps one stream to the control plane. It sends [`ToLedger`], receives [`FromLedger`], and
//! folds the snapshot and the changes into a [`Mirror`]. [`Link`] keeps that stream open. Tools use
//! [`Client`], which speaks plain HTTP.

pub mod backend;
mod client;
pub mod dashboard;
mod dev;
mod directory;
mod holdings;
mod link;
mod messages;
mod mirror;
pub mod recovery;
mod rows;
mod saves;
mod status;

pub use client::{Client, ClientError, ControlPlaneUrl, root_cause};
pub use dev::{DevManifest, DevProcess};
pub use directory::{Listing, Location};
pub use holdings::{Holding, Holdings};
pub use link::{Link, connect};
pub use messages::*;
pub use mirror::Mirror;
pub use rows::*;
pub use saves::*;
pub use status::*;
