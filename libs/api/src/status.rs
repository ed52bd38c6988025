//! The bodies of the control plane's HTTP API.

use serde::{Deserialize, Serialize};

use crate::{LeaseRow, ScopeState, TICK_BUCKETS};

/// `GET /v1/status`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub workers: Vec<WorkerStatus>,
    /// Of runtime containers, only the first 500.
    pub leases: Vec<LeaseRow>,
    pub interiors: Vec<InteriorStatus>,
    pub gateways: Vec<GatewayStatus>,
    pub pools: Vec<PoolReport>,
    /// The leading operator.
    pub operator: Option<String>,
    pub totals: Totals,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerStatus {
    pub id: String,
    pub index: u16,
    pub pool: String,
    pub node: Option<String>,
    pub state: WorkerState,
    /// Wall time, over the last five seconds.
    pub tick_p99_ms: f64,
    /// How many it owns.
    pub leases: u32,
    /// Owned; no ghosts.
    pub entities: u32,
    pub players: u32,
    pub handovers: u64,
    /// The worker that has a whole copy of its entities.
    pub shadow: Option<String>,
    /// How far its clock is ahead of the mesh's, to the nearest tick. Beyond 250 ms either way it is not ready.
    pub clock_skew_ms: i64,
    /// Why its build of the game gets no leases.
    pub incompatible: Option<String>,
}

/// The inside of a carrier that can be leased apart from it, whether or not it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InteriorStatus {
    /// `LABEL#NET_ID`.
    pub id: String,
    /// Where its riders are simulated.
    pub worker: String,
    pub entities: u32,
    pub players: u32,
    pub tick_ms: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WorkerState {
    Starting,
    /// Ready, and without a lease.
    Warm,
    Active,
    Draining,
}

impl WorkerState {
    pub const ALL: [Self; 4] = [Self::Starting, Self::Warm, Self::Active, Self::Draining];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Warm => "warm",
            Self::Active => "active",
            Self::Draining => "draining",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayStatus {
    pub id: String,
    pub clients: u32,
    /// Welcomed, and not placed yet.
    pub waiting: u32,
    pub draining: bool,
}

/// The size that the operator wants a pool to have, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolReport {
    pub name: String,
    pub workers: u32,
    pub warm: u32,
    /// The p99 tick that its workers should stay under.
    pub target_ms: f64,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    /// Clients connected to a gateway.
    pub players: u64,
    pub entities: u64,
    /// By the present workers, and by those that have left since this leader took over.
    pub handovers: u64,
    pub scopes: u64,
    /// Parts of scopes, chunks and the game's own containers.
    pub runtime_containers: u64,
    /// The worst worker's.
    pub tick_p99_ms: f64,
}

/// `GET /v1/scopes/TEMPLATE/KEY`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScopeStatus {
    pub key: String,
    pub state: ScopeState,
    /// Its parts first.
    pub leases: Vec<LeaseRow>,
}

/// The query of `GET /v1/scopes`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ScopeQuery {
    pub prefix: String,
    /// The last key of the page before.
    pub after: String,
    pub limit: Option<usize>,
}

/// The query of `PUT /v1/scopes/TEMPLATE/KEY`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ActivateQuery {
    pub wait_seconds: Option<u32>,
}

/// `POST /v1/move`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MoveRequest {
    pub container: String,
    pub worker: String,
}

/// `POST /v1/drain`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DrainRequest {
    /// A worker or a gateway.
    pub id: String,
}

/// The body of every response that is not a success.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: String,
}

/// A quantile of a tick histogram in milliseconds, interpolated within its bucket as Prometheus does.
/// `None` if it counts no tick.
pub fn tick_quantile_ms(histogram: &[u32], quantile: f64) -> Option<f64> {
    let total: f64 = histogram.iter().copied().map(f64::from).sum();
    if total == 0.0 {
        return None;
    }
    let mut rank = quantile * total;
    let mut lower = 0.0;
    for (count, upper) in histogram.iter().copied().map(f64::from).zip(TICK_BUCKETS) {
        if count > 0.0 && rank <= count {
            return Some(1000.0 * (lower + (upper - lower) * rank / count));
        }
        rank -= count;
        lower = upper;
    }
    Some(1000.0 * lower)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_interpolated_within_its_bucket() {
        let mut histogram = vec![0; TICK_BUCKETS.len() + 1];
        assert_eq!(tick_quantile_ms(&histogram, 0.99), None);
        histogram[0] = 98;
        histogram[11] = 2;
        assert!((tick_quantile_ms(&histogram, 0.99).unwrap() - 11.5).abs() < 1e-9);
        histogram[TICK_BUCKETS.len()] = 50;
        assert_eq!(tick_quantile_ms(&histogram, 0.99), Some(1000.0));
    }
}
