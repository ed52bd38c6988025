//! The entity directory: which worker has a pawn, a named entity or a carrier.

use serde::{Deserialize, Serialize};

/// One key of an entity, as its owner reports it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// `entity:NET_ID`, `player:CLIENT_ID`, `identity:IDENTITY` or `name:NAME`, with numbers in decimal.
    pub key: String,
    pub net_id: u64,
    pub epoch: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Location {
    pub net_id: u64,
    pub epoch: u32,
    pub worker: u16,
}
