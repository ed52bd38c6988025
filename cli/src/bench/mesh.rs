//! `bench mesh`: bots and NPCs on a chessboard of two workers, where every boundary is a seam.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nebula_api::{LeaseState, Status};
use nebula_world::{World, WorldSpec};
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;

use super::live::LiveMesh;
use crate::bots::report::Report as BotReport;
use crate::bots::swarm::{Plan, Swarm};

/// With the default 1,200 entities, a player sees about 100.
const SIDE: usize = 10;
const CELL_METRES: f64 = 73.0;
const SETTLE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..))]
    bots: u16,
    /// NPCs in each of the 100 containers
    #[arg(long, default_value_t = 10)]
    npcs: u32,
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// The round trip between the workers
    #[arg(long, default_value_t = 0, value_name = "MS")]
    link_rtt_ms: u32,
    /// Send every movement to every client that sees it
    #[arg(long)]
    no_rate_tiers: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    entities: u64,
    handovers: f64,
    authority_gaps: f64,
    input_gaps: f64,
    skipped_ticks: f64,
    mean_tick_ms: f64,
    /// Processor time of the tick threads, with the game's movement and all system calls.
    worker_ns_per_entity_tick: f64,
    /// Processor time of its loop, over the updates that the bots counted.
    gateway_ns_per_update: f64,
    gateway_cores: f64,
    bots: BotReport,
}

pub fn run(args: Args) -> Result<Report> {
    crate::block_on(measure(args))
}

async fn measure(args: Args) -> Result<Report> {
    let mut world = WorldSpec::grid(SIDE, CELL_METRES);
    world.containers.iter_mut().for_each(|container| container.spawn = true);
    let tiers = args.no_rate_tiers.to_string();
    let environment = [("ARENA_NPCS", args.npcs.to_string()), ("NEBULA_NO_RATE_TIERS", tiers)];
    let flags = ["--link-rtt-ms", &args.link_rtt_ms.to_string()];
    let mesh = LiveMesh::start_in(&world, json!({"replicas": 2, "warm": 0}), &environment, &flags).await?;
    deal_like_a_chessboard(&mesh, &world).await?;

    let gateway = mesh
        .manifest()?
        .processes
        .into_iter()
        .find(|process| process.role == "gateway")
        .context("no gateway")?;
    let mut plan = Plan::new(gateway.udp.into_iter().collect(), args.bots.into());
    plan.config.encryption = nebula_client::Encryption::Require { pin: None };
    plan.world = Some(Arc::new(World::new(&world)?));
    let mut swarm = Swarm::start(plan)?;
    let entities = u64::from(args.npcs) * world.containers.len() as u64 + u64::from(args.bots);
    let is_whole = |status: &Status| status.totals.entities == entities;
    mesh.until("the world to fill", is_whole).await?;
    sleep(SETTLE).await;

    let read = async || -> Result<_> {
        let workers = mesh.worker_totals([
            "nebula_handovers_total",
            "nebula_authority_gap_ticks_total",
            "nebula_input_gap_ticks_total",
            "nebula_worker_skipped_ticks_total",
            "nebula_worker_tick_seconds_count",
            "nebula_worker_tick_seconds_sum",
            "nebula_worker_loop_cpu_seconds_total",
        ]);
        Ok((workers.await?, mesh.metrics(&gateway, ["nebula_gateway_loop_cpu_seconds_total"]).await?[0]))
    };
    let (workers_before, gateway_before) = read().await?;
    swarm.report();
    sleep(Duration::from_secs(args.seconds)).await;
    let bots = swarm.report();
    let (workers, gateway_cpu) = read().await?;
    mesh.until("every entity to be accounted for", is_whole).await?;

    let [handovers, authority_gaps, input_gaps, skipped_ticks, ticks, tick_seconds, worker_cpu] =
        std::array::from_fn(|at| workers[at] - workers_before[at]);
    let gateway_cpu = gateway_cpu - gateway_before;
    Ok(Report {
        entities,
        handovers,
        authority_gaps,
        input_gaps,
        skipped_ticks,
        mean_tick_ms: tick_seconds / ticks * 1e3,
        worker_ns_per_entity_tick: worker_cpu / (entities as f64 * ticks / 2.0) * 1e9,
        gateway_ns_per_update: gateway_cpu / bots.updates as f64 * 1e9,
        gateway_cores: gateway_cpu / bots.seconds,
        bots,
    })
}

async fn deal_like_a_chessboard(mesh: &LiveMesh, world: &WorldSpec) -> Result<()> {
    let is_settled = |status: &Status| status.leases.iter().all(|lease| lease.state == LeaseState::Active);
    let workers =
        mesh.until("two workers", |status| status.workers.len() == 2 && is_settled(status)).await?.workers;
    for (place, container) in world.containers.iter().enumerate() {
        mesh.client.move_container(&container.id, &workers[(place / SIDE + place % SIDE) % 2].id).await?;
    }
    mesh.until("the moves", is_settled).await.map(drop)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bots = &self.bots;
        writeln!(
            f,
            "{} entities for {:.0} s; each of {} bots saw {:.0}",
            self.entities, bots.seconds, bots.bots, bots.mean_entities_in_view
        )?;
        writeln!(
            f,
            "{} handovers, {} authority gaps, {} input gaps, {} skipped ticks",
            self.handovers, self.authority_gaps, self.input_gaps, self.skipped_ticks
        )?;
        writeln!(
            f,
            "{} disconnects, {} entities lost, {} doubled",
            bots.disconnects, bots.entities_lost, bots.entities_doubled
        )?;
        writeln!(
            f,
            "worker: {:.2} ms a tick; {:.0} ns of processor for each entity and tick",
            self.mean_tick_ms, self.worker_ns_per_entity_tick
        )?;
        write!(
            f,
            "gateway: {:.0} ns of processor for each of {} delivered updates; {:.1}% of a core",
            self.gateway_ns_per_update,
            bots.updates,
            self.gateway_cores * 100.0
        )
    }
}
