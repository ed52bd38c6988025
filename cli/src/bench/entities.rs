//! `bench entities`: what an entity costs its worker on each tick, apart from the game's own code.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use nebula_trace::{MEASURED_TICKS, WARM_UP_TICKS, Workload};
use nebula_wire::{Now, Tick};
use nebula_world::WorldSpec;
use serde::Serialize;
use serde_json::json;

use super::compare::{spent_by, walking_time};
use super::live::LiveMesh;

/// For the mesh to start and spawn them.
const LEAD_TICKS: u64 = 150;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// The world is a grid of this many containers each way
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    columns: u8,
}

/// In nanoseconds of the worker's processor time for each entity and tick, over what an empty worker takes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    moving: f64,
    /// It can be hit, and so keeps a history.
    moving_with_a_shape: f64,
    sleeping: f64,
    empty_worker_ns_per_tick: f64,
}

pub fn run(Args { count, columns }: Args) -> Result<Report> {
    let wide = Workload::named("wide").map_err(anyhow::Error::msg)?;
    let world = WorldSpec::grid(columns.into(), wide.side / f64::from(columns));
    let tick_of = |kind, count| crate::block_on(tick_time(&world, kind, count));
    let empty = tick_of("walker", 0)?;
    let walking =
        walking_time(&Workload { entities: count as usize, ..wide }.walks(1)) / f64::from(MEASURED_TICKS);
    let each = |kind, own: f64| anyhow::Ok((tick_of(kind, count)? - empty - own) / f64::from(count));
    Ok(Report {
        moving: each("walker", walking)?,
        moving_with_a_shape: each("solid", walking)?,
        sleeping: each("sleeper", 0.0)?,
        empty_worker_ns_per_tick: empty,
    })
}

async fn tick_time(world: &WorldSpec, kind: &str, count: u32) -> Result<f64> {
    let start = Tick::at(Now::real().wall) + LEAD_TICKS;
    let environment = [
        ("TRACE_PROGRAM", std::env::current_exe()?.display().to_string()),
        ("TRACE_CASE", "wide".into()),
        ("TRACE_SEED", 1.to_string()),
        ("TRACE_KIND", kind.into()),
        ("TRACE_COUNT", count.to_string()),
        ("TRACE_START", start.0.to_string()),
    ];
    let flags = ["--worker-cmd", "\"$TRACE_PROGRAM\" bench compare-worker"];
    let mesh = LiveMesh::start_in(world, json!({"replicas": 1, "warm": 0}), &environment, &flags).await?;
    mesh.until("the entities", |status| status.workers.iter().any(|it| it.entities == count)).await?;
    let mut spent = [0.0; 2];
    for (reading, ticks) in spent.iter_mut().zip([WARM_UP_TICKS, WARM_UP_TICKS + MEASURED_TICKS]) {
        let wait = (start + u64::from(ticks)).start().duration_since(Now::real().wall).unwrap_or_default();
        ensure!(wait > Duration::ZERO, "void: the mesh took too long to start");
        tokio::time::sleep(wait).await;
        *reading = spent_by(&mesh, "worker")?;
    }
    Ok((spent[1] - spent[0]) / f64::from(MEASURED_TICKS))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { moving, moving_with_a_shape, sleeping, empty_worker_ns_per_tick } = self;
        writeln!(
            f,
            "ns for each entity and tick: moving {moving:.0}, with a shape {moving_with_a_shape:.0}, sleeping {sleeping:.1}"
        )?;
        write!(f, "an empty worker takes {:.0} µs a tick", empty_worker_ns_per_tick / 1000.0)
    }
}
