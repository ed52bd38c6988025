//! `bench move`: a full container goes back and forth between two workers, while bots play.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nebula_api::{LeaseState, Status, WorkerState};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::live::LiveMesh;

const PAUSE: Duration = Duration::from_secs(1);
const SERIES: [&str; 4] = [
    "nebula_worker_tick_seconds_count",
    "nebula_worker_tick_seconds_bucket{le=\"0.0167\"}",
    "nebula_authority_gap_ticks_total",
    "nebula_input_gap_ticks_total",
];

#[derive(clap::Args)]
pub struct Args {
    /// NPCs in the container, and in its neighbour
    #[arg(long, default_value_t = 1000)]
    entities: u32,
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    bots: u32,
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    moves: u32,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// From the request until the ledger shows the lease active on the new owner, in rising order.
    move_ms: Vec<f64>,
    moving: Ticks,
    /// The same length of time beforehand, without moves.
    at_rest: Ticks,
}

/// Summed over the workers.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Ticks {
    ticks: f64,
    over_budget: f64,
    authority_gaps: f64,
    input_gaps: f64,
}

impl Ticks {
    fn between(before: [f64; 4], after: [f64; 4]) -> Self {
        let [ticks, in_budget, authority_gaps, input_gaps] = std::array::from_fn(|at| after[at] - before[at]);
        Self { ticks, over_budget: ticks - in_budget, authority_gaps, input_gaps }
    }
}

pub fn run(args: Args) -> Result<Report> {
    crate::block_on(measure(args))
}

async fn measure(args: Args) -> Result<Report> {
    let mut mesh =
        LiveMesh::start(2, json!({"replicas": 2, "warm": 1}), &[("ARENA_NPCS", args.entities)]).await?;
    mesh.add_bots(args.bots)?;
    let population = u64::from(2 * args.entities + args.bots);
    let is_whole = |status: &Status| status.totals.entities == population;
    let status = mesh.until("the world to fill", is_whole).await?;
    let spare = status.workers.iter().find(|worker| worker.state == WorkerState::Warm).context("no spare")?;
    let (container, home) =
        (&status.leases[0].container, status.leases[0].owner.as_ref().context("no owner")?);
    sleep(PAUSE * 2).await;

    let start = mesh.worker_totals(SERIES).await?;
    sleep(PAUSE * args.moves).await;
    let rested = mesh.worker_totals(SERIES).await?;
    let mut move_ms = Vec::new();
    for worker in [&spare.id, home].into_iter().cycle().take(args.moves as usize) {
        let asked_at = Instant::now();
        mesh.client.move_container(container, worker).await?;
        let arrived = |status: &Status| {
            status.leases[0].state == LeaseState::Active && status.leases[0].owner.as_ref() == Some(worker)
        };
        mesh.until("the move", arrived).await?;
        move_ms.push(asked_at.elapsed().as_secs_f64() * 1000.0);
        tokio::time::sleep_until(asked_at + PAUSE).await;
    }
    let moved = mesh.worker_totals(SERIES).await?;
    let status = mesh.until("every entity to be accounted for", is_whole).await?;
    ensure!(status.totals.players == u64::from(args.bots), "bots were disconnected");

    move_ms.sort_by(f64::total_cmp);
    Ok(Report { move_ms, moving: Ticks::between(rested, moved), at_rest: Ticks::between(start, rested) })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = &self.move_ms;
        write!(
            f,
            "{} moves: median {:.0} ms, slowest {:.0} ms",
            times.len(),
            times[times.len() / 2],
            times[times.len() - 1]
        )?;
        for (when, Ticks { ticks, over_budget, authority_gaps, input_gaps }) in
            [("moving", &self.moving), ("at rest", &self.at_rest)]
        {
            write!(
                f,
                "\n{when}: {over_budget} of {ticks} ticks over 16.7 ms, {authority_gaps} authority gaps, {input_gaps} input gaps"
            )?;
        }
        Ok(())
    }
}
