//! `bench leases`: the control plane of a large mesh, with stand-ins for its workers and its operator.

mod stand_in;

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use nebula_api::recovery::CareReport;
use nebula_api::{
    ContainerLoad, Intent, LeaseRow, LeaseState, LeaseStep, PlaceReport, TICK_BUCKETS, ToLedger,
    WorkerHeartbeat,
};
use nebula_world::{LandscapeSpec, RuntimeKind, RuntimeSpec, WorldSpec};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use self::stand_in::{Audience, StandIn};
use super::ledger::{ControlPlane, worker_registration};
use super::scopes::Latency;
use super::spending::Spending;

/// Longer than a new lease is watched over by the ledger.
const SETTLE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(2..=5000))]
    workers: u16,
    /// They are chunks of a landscape, shared evenly among the workers
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(5000..=200_000))]
    leases: u32,
    /// The percentage of them that have a player, and so are listed in every heartbeat
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u8).range(..=100))]
    occupied: u8,
    /// How many lease changes to time. A move has three
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(3..))]
    changes: u32,
    /// The mean pause between one change and the next
    #[arg(long, default_value_t = 50, value_name = "MS")]
    pause_ms: u16,
    /// An empty database that no mesh uses [default: SQLite in a temporary directory]
    #[arg(long, env = "NEBULA_BENCH_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    workers: u16,
    leases: u64,
    changes_per_second: f64,
    /// From the request until the last watcher has read the change.
    to_every_watcher: Latency,
    /// Of the whole process, without its database: with heartbeats alone, and while leases move.
    cores_at_rest: f64,
    cores: f64,
    resident_mib: f64,
}

pub fn run(args: Args) -> Result<Report> {
    crate::block_on(measure(args))
}

async fn measure(
    Args { workers, leases, occupied, changes, pause_ms, database_url }: Args,
) -> Result<Report> {
    let plane = ControlPlane::start(database_url, &[]).await?;
    let (client, audience) = (&plane.client, Audience::default());
    let introduction = ToLedger::RegisterOperator { id: "bench".into() };
    let operator = StandIn::start(&plane, &audience, introduction, &ToLedger::OperatorHeartbeat).await?;
    let landscape =
        LandscapeSpec { chunk_size: 100.0, retire_after_seconds: Some(3600), ..Default::default() };
    let world = WorldSpec { landscape: Some(landscape), ..WorldSpec::grid(1, 40.0) };
    operator.send(ToLedger::Intent(Intent::SetWorld(world)));

    let (name, each) =
        (|worker: usize| format!("default-{worker:05}"), (leases / u32::from(workers)) as usize);
    let chunk = |x: usize, z: usize| RuntimeSpec {
        scope: String::new(),
        kind: RuntimeKind::Chunk([x as i64, z as i64]),
    };
    let heartbeat = |worker: usize, listed: usize, copied_to: Vec<String>| {
        let load = |z| ContainerLoad {
            container: chunk(worker, z).lease(),
            entities: 5,
            players: 1,
            tick_ms: rand::random_range(0.01..0.05),
            crossings: Vec::new(),
        };
        ToLedger::WorkerHeartbeat(WorkerHeartbeat {
            ready: true,
            tick_histogram: vec![1; TICK_BUCKETS.len() + 1],
            containers: (0..listed).map(load).collect(),
            care: CareReport { port: Some(1), copied_to, ..Default::default() },
            ..Default::default()
        })
    };
    let mut fleet = Vec::new();
    for worker in 0..workers.into() {
        let introduction = worker_registration(name(worker), plane.address);
        fleet.push(StandIn::start(&plane, &audience, introduction, &heartbeat(worker, 0, Vec::new())).await?);
    }
    sleep(SETTLE / 3).await;
    for (worker, stand_in) in fleet.iter().enumerate() {
        let open =
            || (0..each).for_each(|z| stand_in.send(ToLedger::Place(PlaceReport::Open(chunk(worker, z)))));
        audience.time(&chunk(worker, each - 1).lease(), open).await?;
    }
    // Each says that it has a copy on whichever worker it is told to.
    let everyone: Vec<String> = (0..fleet.len()).map(name).collect();
    fleet.iter().for_each(|stand_in| stand_in.beat_with(&heartbeat(0, 0, everyone.clone())));
    sleep(SETTLE / 3).await;
    for (worker, status) in client.status().await?.workers.into_iter().enumerate() {
        fleet[worker].beat_with(&heartbeat(
            worker,
            each * usize::from(occupied) / 100,
            Vec::from_iter(status.shadow),
        ));
    }
    sleep(SETTLE).await;

    let read = || anyhow::Ok((Spending::of(plane.pid())?, Instant::now()));
    let calm = read()?;
    sleep(SETTLE).await;
    let (rested, mut times) = (read()?, Vec::new());
    for turn in 0..changes as usize / 3 {
        let (from, to) = (turn % fleet.len(), (turn + 1) % fleet.len());
        let container = chunk(from, turn / fleet.len() % each).lease();
        let mut change = async |expected, cause: &dyn Fn(&LeaseRow)| {
            let before: LeaseRow = client.get(&["leases", &container]).await?;
            sleep(Duration::from_millis(pause_ms.into()).mul_f64(2.0 * rand::random::<f64>())).await;
            times.push(audience.time(&container, || cause(&before)).await?);
            let after: LeaseRow = client.get(&["leases", &container]).await?;
            ensure!(after.state == expected, "{container} is {}", after.state.as_str());
            Ok(())
        };
        let progress = |worker: usize, row: &LeaseRow, step| {
            let (container, epoch, target) = (row.container.clone(), row.epoch, name(to));
            fleet[worker].send(ToLedger::LeaseProgress { container, epoch, target, step });
        };
        change(LeaseState::Assigning, &|row| {
            let (container, epoch, reason) = (row.container.clone(), row.epoch, "to be timed".into());
            operator.send(ToLedger::Intent(Intent::Assign { container, epoch, worker: name(to), reason }));
        })
        .await?;
        change(LeaseState::Draining, &|row| {
            progress(to, row, LeaseStep::Prepared);
            progress(from, row, LeaseStep::Copied);
        })
        .await?;
        change(LeaseState::Active, &|row| progress(from, row, LeaseStep::Released)).await?;
    }
    let done = read()?;

    let status = client.status().await?;
    let shadowed = status.workers.iter().filter(|worker| worker.shadow.is_some()).count();
    ensure!(shadowed == fleet.len(), "only {shadowed} of {workers} workers are alive and have a shadow");

    let cores = |from: (Spending, Instant), to: (Spending, Instant)| {
        (to.0.cpu - from.0.cpu) / (to.1 - from.1).as_secs_f64()
    };
    Ok(Report {
        workers,
        leases: status.totals.runtime_containers,
        changes_per_second: times.len() as f64 / (done.1 - rested.1).as_secs_f64(),
        to_every_watcher: Latency::of(times),
        cores_at_rest: cores(calm, rested),
        cores: cores(rested, done),
        resident_mib: done.0.resident_mib,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            workers,
            leases,
            changes_per_second,
            to_every_watcher,
            cores_at_rest,
            cores,
            resident_mib,
        } = self;
        write!(
            f,
            "{workers} workers and {leases} leases take {resident_mib:.0} MiB, and {cores_at_rest:.2} of a core\n\
             with {changes_per_second:.0} lease changes a second they take {cores:.2}\n\
             a change reaches the last watcher in {to_every_watcher}"
        )
    }
}
