//! The transport through its public interface.

mod abuse;
mod delivery;
mod encryption;
mod network;
mod sockets;
mod traces;
