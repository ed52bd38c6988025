//! `nebula-mesh dev`, and the operator's behaviour where local processes are enough to show it.

pub mod backend;
mod developing;
mod failover;
mod lifecycle;
mod scaling;
mod scopes;
