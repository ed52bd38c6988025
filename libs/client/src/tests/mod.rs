//! The client against scripted gateways, over the real transport on a pretend clock.

mod harness;
mod inputs;
mod portals;
mod prediction;
mod replicas;
mod session;
