//! What workers and gateways share: the mesh's topology, and the links between them.

mod links;
mod metrics;
mod topology;

pub use links::{Identity, LinkChange, Links, MAX_GATEWAY_LINKS, Peer};
pub use metrics::{Drops, MetricSet};
pub use topology::{Holder, Shift, Topology};
