//! `bench scopes`: a matchmaker activates scopes over HTTP, on a mesh of real processes.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use nebula_api::Client;
use nebula_world::WorldSpec;
use serde::Serialize;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::live::LiveMesh;

const FEW: usize = 100;
/// Activations that are timed one at a time, at each size.
const SAMPLES: usize = 200;
const WAIT_SECONDS: u32 = 60;
/// Longer than a new lease is watched over by the ledger.
const SETTLE: Duration = Duration::from_secs(3);
const REST: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Args {
    /// How many scopes are live at the end
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1000..=49_000))]
    scopes: u32,
    /// How many requests are under way at once while the mesh fills
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u16).range(1..=1000))]
    concurrency: u16,
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..))]
    workers: u16,
    /// An empty database that no mesh uses [default: SQLite in a temporary directory]
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    few: Size,
    many: Size,
    /// From the first request to the last answer, each of which means that the scope is joinable.
    activations_per_second: f64,
    under_load: Latency,
}

/// What was measured with this many live scopes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Size {
    scopes: usize,
    joinable: Latency,
    /// Processor time of the workers' and gateways' loops for each activation, less what they use at rest.
    loop_us_per_activation: f64,
    /// The same for the thread that keeps the ledger.
    ledger_us_per_activation: f64,
    idle_tick_us: f64,
    /// Processor time of a worker's loop, with its heartbeats and system calls.
    idle_loop_us_per_tick: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    median_ms: f64,
    p99_ms: f64,
}

impl Latency {
    pub fn of(mut times: Vec<Duration>) -> Self {
        times.sort_unstable();
        let at =
            |quantile: f64| times[((times.len() - 1) as f64 * quantile).ceil() as usize].as_secs_f64() * 1e3;
        Self { median_ms: at(0.5), p99_ms: at(0.99) }
    }
}

pub fn run(args: Args) -> Result<Report> {
    crate::block_on(measure(args))
}

async fn measure(Args { scopes, concurrency, workers, database_url }: Args) -> Result<Report> {
    let room = json!({"id": "room", "center": [0, 5, 0], "size": [30, 10, 30], "spawn": true});
    let template = json!({"id": "match", "retireAfterSeconds": 3600, "parts": [room]});
    let world =
        WorldSpec { scope_templates: vec![serde_json::from_value(template)?], ..WorldSpec::grid(1, 40.0) };
    let mut environment = vec![("ARENA_NPCS", "0".to_owned())];
    environment.extend(database_url.map(|url| ("NEBULA_DATABASE_URL", url)));
    let mesh = LiveMesh::start_in(&world, json!({"replicas": workers, "warm": 0}), &environment, &[]).await?;

    let (scopes, concurrency) = (scopes as usize, usize::from(concurrency));
    activate(&mesh.client, 0..FEW, concurrency).await?;
    let few = measure_size(&mesh, FEW).await?;
    let (started, rest) = (Instant::now(), FEW + SAMPLES..scopes);
    let times = activate(&mesh.client, rest.clone(), concurrency).await?;
    let activations_per_second = rest.len() as f64 / started.elapsed().as_secs_f64();
    let many = measure_size(&mesh, scopes).await?;
    let live = mesh.client.status().await?.totals.scopes;
    anyhow::ensure!(live == (scopes + SAMPLES) as u64, "{live} scopes are live; is the database empty?");
    Ok(Report { few, many, activations_per_second, under_load: Latency::of(times) })
}

async fn measure_size(mesh: &LiveMesh, scopes: usize) -> Result<Size> {
    let processes = mesh.manifest()?.processes;
    let find =
        |role| processes.iter().find(|it| it.role == role).with_context(|| format!("the mesh has no {role}"));
    let (gateway, ledger) = (find("gateway")?, find("controlplane")?);
    let read = async || -> Result<[f64; 5]> {
        let series = [
            "nebula_worker_tick_seconds_count",
            "nebula_worker_tick_seconds_sum",
            "nebula_worker_loop_cpu_seconds_total",
        ];
        let [ticks, tick_seconds, cpu] = mesh.worker_totals(series).await?;
        let [gateway_cpu] = mesh.metrics(gateway, ["nebula_gateway_loop_cpu_seconds_total"]).await?;
        let [ledger_cpu] = mesh.metrics(ledger, ["nebula_controlplane_loop_cpu_seconds_total"]).await?;
        Ok([ticks, tick_seconds, cpu, cpu + gateway_cpu, ledger_cpu])
    };
    let between = |before: [f64; 5], after: [f64; 5]| std::array::from_fn(|at| after[at] - before[at]);

    sleep(SETTLE).await;
    let before = read().await?;
    sleep(REST).await;
    let rested = read().await?;
    let times = activate(&mesh.client, scopes..scopes + SAMPLES, 1).await?;
    sleep(SETTLE / 3).await;
    let [busy_ticks, _, _, busy_cpu, busy_ledger_cpu]: [f64; 5] = between(rested, read().await?);
    let [ticks, tick_seconds, worker_cpu, all_cpu, ledger_cpu] = between(before, rested);
    let us_each = |busy: f64, at_rest: f64| (busy - at_rest * busy_ticks / ticks) / SAMPLES as f64 * 1e6;
    Ok(Size {
        scopes,
        joinable: Latency::of(times),
        loop_us_per_activation: us_each(busy_cpu, all_cpu),
        ledger_us_per_activation: us_each(busy_ledger_cpu, ledger_cpu),
        idle_tick_us: tick_seconds / ticks * 1e6,
        idle_loop_us_per_tick: worker_cpu / ticks * 1e6,
    })
}

/// Returns how long each took to be joinable.
async fn activate(client: &Client, keys: Range<usize>, concurrency: usize) -> Result<Vec<Duration>> {
    let mut lanes = JoinSet::new();
    for lane in 0..concurrency {
        let (client, keys) = (client.clone(), keys.clone().skip(lane).step_by(concurrency));
        lanes.spawn(async move {
            let mut times = Vec::new();
            for key in keys {
                let started = Instant::now();
                client.activate_scope(&format!("match/{key}"), WAIT_SECONDS).await?;
                times.push(started.elapsed());
            }
            anyhow::Ok(times)
        });
    }
    Ok(lanes.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for size in [&self.few, &self.many] {
            writeln!(f, "with {} live scopes, one more is joinable in {}", size.scopes, size.joinable)?;
            writeln!(
                f,
                "  it takes {:.0} µs of processor in the ledger, and {:.0} µs in the workers and the gateway",
                size.ledger_us_per_activation, size.loop_us_per_activation
            )?;
            writeln!(
                f,
                "  a tick at rest takes {:.1} µs, and {:.0} µs of processor with the loop around it",
                size.idle_tick_us, size.idle_loop_us_per_tick
            )?;
        }
        write!(
            f,
            "{:.0} activations a second, each joinable in {}",
            self.activations_per_second, self.under_load
        )
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} ms (p99 {:.1} ms)", self.median_ms, self.p99_ms)
    }
}
