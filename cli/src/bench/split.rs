//! `bench split`: a crowd joins one worker, and the operator splits it onto a spare.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nebula_api::{LeaseState, Status};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::live::{LiveMesh, Running};

/// 16 players tick in 3.2 ms, and 80 in 16 ms, against a target of 12 ms.
const ENTITY_COST_US: u32 = 200;
const REGULARS: u32 = 16;
const CROWD: u32 = 64;
const CONTAINERS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Take the signal from Prometheus, scraping at this interval. It runs the `prometheus` on the PATH
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..=30))]
    scrape_every: Option<u32>,
    /// Each round has a mesh of its own
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    scrape_seconds: Option<u32>,
    /// From starting the crowd's process until two workers hold leases and none is moving, in rising order.
    split_seconds: Vec<f64>,
}

pub fn run(args: Args) -> Result<Report> {
    let mut split_seconds = Vec::new();
    for round in 0..args.rounds {
        split_seconds
            .push(crate::block_on(measure(args.scrape_every, f64::from(round) / f64::from(args.rounds)))?);
    }
    split_seconds.sort_by(f64::total_cmp);
    Ok(Report { scrape_seconds: args.scrape_every, split_seconds })
}

/// The crowd comes `phase` of the way from one scrape to the next.
async fn measure(scrape_every: Option<u32>, phase: f64) -> Result<f64> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let source =
        scrape_every.map(|seconds| json!({"url": format!("http://{address}"), "settleSeconds": 2 * seconds}));
    let pool = json!({"warm": 1, "autoscaling": {"prometheus": source}});
    let mut mesh =
        LiveMesh::start(CONTAINERS, pool, &[("ARENA_NPCS", 0), ("ARENA_ENTITY_COST_US", ENTITY_COST_US)])
            .await?;
    mesh.add_bots(REGULARS)?;
    mesh.until("the first bots", |status| status.totals.players == u64::from(REGULARS)).await?;

    let _prometheus = match scrape_every {
        Some(seconds) => Some(scrape(&mesh, address, seconds).await?),
        None => None,
    };
    // Long enough for the operator to have measured the worker, and to have heard from Prometheus.
    sleep(Duration::from_secs_f64(3.0 + phase * f64::from(scrape_every.unwrap_or(1)))).await;

    let stepped_at = Instant::now();
    mesh.add_bots(CROWD)?;
    let is_split = |Status { leases, .. }: &Status| {
        leases.iter().all(|row| row.state == LeaseState::Active)
            && leases.iter().any(|row| row.owner != leases[0].owner)
    };
    mesh.until("the split", is_split).await?;
    Ok(stepped_at.elapsed().as_secs_f64())
}

/// Starts Prometheus, and returns once it has scraped every worker three times.
async fn scrape(mesh: &LiveMesh, address: SocketAddr, seconds: u32) -> Result<Running> {
    let workers: Vec<_> =
        mesh.manifest()?.processes.into_iter().filter(|process| process.role == "worker").collect();
    let targets = workers.iter().map(|worker| {
        let target = worker.metrics.trim_start_matches("http://").trim_end_matches("/metrics");
        json!({"targets": [target], "labels": {"pod": worker.id}})
    });
    let job = json!({"job_name": "workers", "scrape_interval": format!("{seconds}s"), "static_configs": Vec::from_iter(targets)});
    std::fs::write(
        mesh.directory.path().join("prometheus.yml"),
        json!({"scrape_configs": [job]}).to_string(),
    )?;

    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", &format!("--web.listen-address={address}")]);
    let child = command.current_dir(mesh.directory.path()).stderr(Stdio::null()).spawn();
    let mut prometheus = Running(child.context("cannot run `prometheus`")?);
    let query =
        format!("http://{address}/api/v1/query?query=count(sum_over_time(up[1h])>2)=={}", workers.len());
    while !mesh.get(&query).await.is_ok_and(|answer| answer.contains("\"value\"")) {
        anyhow::ensure!(prometheus.0.try_wait()?.is_none(), "Prometheus exited");
        sleep(Duration::from_millis(100)).await;
    }
    Ok(prometheus)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signal = self
            .scrape_seconds
            .map_or("heartbeats".into(), |seconds| format!("Prometheus, scraping every {seconds} s"));
        let times = &self.split_seconds;
        let (median, slowest) = (times[times.len() / 2], times[times.len() - 1]);
        write!(f, "{} splits by {signal}: median {median:.2} s, slowest {slowest:.2} s", times.len())
    }
}
