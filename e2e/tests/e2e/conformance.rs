//! Real clients against real gateways, over real sockets.

mod balancer;
mod edge;
mod identity;
mod issuer;
mod mesh;
mod networks;
pub mod player;
mod recordings;
mod threads;
mod unity;
