//! The rows of the ledger that every process watches.

use std::net::SocketAddr;

use nebula_world::{RuntimeSpec, WorldSpec};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerRow {
    pub id: String,
    /// Random, and new at each registration. A verdict fences one incarnation.
    pub incarnation: u32,
    /// The lowest index that was free, from 1.
    pub index: u16,
    pub pool: String,
    /// The machine it runs on, where that is known.
    pub node: Option<String>,
    /// Where gateways and other workers dial it.
    pub udp: SocketAddr,
    /// It has the world loaded and can take leases.
    pub ready: bool,
    /// It must give up its leases, and gets no more.
    pub draining: bool,
    /// It has no room for another player.
    pub at_capacity: bool,
    /// It has always-relevant or far entities, so every gateway must link to it.
    pub wide_entities: bool,
    /// How its build of the game clashes with those that hold leases. It is not ready while it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incompatible: Option<String>,
    pub care: crate::recovery::Care,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayRow {
    pub id: String,
    pub incarnation: u32,
    pub draining: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LeaseState {
    /// `target` is getting ready. The owner, if there is one, keeps serving and copies its entities over.
    Assigning,
    Active,
    /// The owner is handing everything to `target`.
    Draining,
    Orphaned,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseRow {
    pub container: String,
    pub owner: Option<String>,
    pub target: Option<String>,
    pub epoch: u64,
    pub state: LeaseState,
    /// The game has put its initial entities in the container and, in a runtime one, the saved ones are back.
    pub seeded: bool,
    /// Why it is where it is, or is going where it is going.
    pub reason: String,
    /// A person chose its worker, with `nebula-mesh move`.
    pub manual: bool,
    /// Its state has killed one owner after another, so it is `orphaned` and only a person can lease it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quarantined: bool,
    /// What it is, unless it is a static container or an interior.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Box<RuntimeSpec>>,
    /// Its owner is to save and remove all that is in it, unless a player is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retiring: bool,
}

/// An instance of a template. One that is retired has no row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScopeRow {
    pub key: String,
    pub state: ScopeState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ScopeState {
    /// Some part has yet to get its entities.
    Restoring,
    Active,
    Retiring,
}

impl ScopeState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Restoring => "restoring",
            Self::Active => "active",
            Self::Retiring => "retiring",
        }
    }
}

impl LeaseState {
    pub const ALL: [Self; 4] = [Self::Assigning, Self::Active, Self::Draining, Self::Orphaned];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Assigning => "assigning",
            Self::Active => "active",
            Self::Draining => "draining",
            Self::Orphaned => "orphaned",
        }
    }
}

/// The net id in `LABEL#NET_ID`, which names the lease of a carrier's interior. No other lease has a `#`.
pub fn carrier_of(lease: &str) -> Option<u64> {
    lease.rsplit_once('#')?.1.parse().ok()
}

impl LeaseRow {
    /// The worker that entities in the container belong on, and the epoch at which that holds. A draining
    /// lease already counts as its target's, so a drain that is undone must skip an epoch.
    pub fn holder(&self) -> (Option<&str>, u64) {
        match self.state {
            LeaseState::Draining => (self.target.as_deref(), self.epoch + 1),
            _ => (self.owner.as_deref(), self.epoch),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub version: u64,
    pub world: Option<Box<WorldSpec>>,
    pub workers: Vec<WorkerRow>,
    pub gateways: Vec<GatewayRow>,
    pub leases: Vec<LeaseRow>,
    pub scopes: Vec<ScopeRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    World(WorldSpec),
    Worker(WorkerRow),
    WorkerGone(String),
    Gateway(GatewayRow),
    GatewayGone(String),
    Lease(LeaseRow),
    LeaseGone(String),
    Scope(ScopeRow),
    ScopeGone(String),
    /// Ends each commit's changes. Of two copies of the rows, the one with the higher version is the newer.
    Version(u64),
}
