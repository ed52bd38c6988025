//! `bench compare`: what a delivered update costs here, on a single-server stack, and on a bare socket.

mod floor;
mod game;
mod ours;

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nebula_trace::{WORKLOADS, Workload};
use serde::Serialize;

pub use self::game::{WorkerArgs, run_worker};
pub use self::ours::{spent_by, walking_time};

#[derive(clap::Args)]
pub struct Args {
    /// The program in bench/peer, which `bench/run` builds
    #[arg(long, value_name = "FILE")]
    peer: PathBuf,
    /// Run only this one: spread, crowd or wide
    #[arg(long, value_parser = Workload::named)]
    case: Option<Workload>,
    /// Each has a seed of its own, and the medians are reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
}

/// In nanoseconds of processor time for each delivered update, unless it says otherwise.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Case {
    case: &'static str,
    /// The worker's and the gateway's, without the game's own movement.
    ours: f64,
    peer: f64,
    floor: f64,
    /// What keeping a second copy adds, in the worker and its shadow.
    shadow: f64,
    gateway: f64,
    worker_ns_per_entity_tick: f64,
    /// Of UDP payload, with everything else that clients are sent.
    bytes: f64,
}

#[derive(Serialize)]
pub struct Report(Vec<Case>);

pub fn run(Args { peer, case, rounds }: Args) -> Result<Report> {
    let measure = |workload: Workload| -> Result<Case> {
        let round = |seed| -> Result<[f64; 7]> {
            let alone = crate::block_on(ours::measure(workload, seed, false))?;
            let peer = run_peer(&peer, workload, seed)?;
            let shadowed = crate::block_on(ours::measure(workload, seed, true))?;
            let (floor, shadow) = (floor::measure(workload, seed)?, shadowed.workers - alone.workers);
            Ok([
                alone.workers + alone.gateway,
                peer,
                floor,
                shadow,
                alone.gateway,
                alone.per_entity_tick,
                alone.bytes,
            ])
        };
        let mut rounds = (1..=rounds).map(round).collect::<Result<Vec<_>>>().context(workload.name)?;
        let [ours, peer, floor, shadow, gateway, worker_ns_per_entity_tick, bytes] =
            std::array::from_fn(|figure| {
                rounds.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
                rounds[rounds.len() / 2][figure]
            });
        Ok(Case { case: workload.name, ours, peer, floor, shadow, gateway, worker_ns_per_entity_tick, bytes })
    };
    case.map_or(WORKLOADS.to_vec(), |case| vec![case])
        .into_iter()
        .map(measure)
        .collect::<Result<_>>()
        .map(Report)
}

fn run_peer(program: &Path, workload: Workload, seed: u64) -> Result<f64> {
    let output = Command::new(program).args([workload.name, &seed.to_string()]).output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(output.status.success(), "the peer failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ns/update   ours    peer  ratio   floor  shadow  gateway  bytes  worker ns/entity-tick")?;
        self.0.iter().try_for_each(|Case { case, ours, peer, floor, shadow, gateway, worker_ns_per_entity_tick: each, bytes }| {
            let ratio = peer / ours;
            write!(f, "\n{case:9}{ours:7.0}{peer:8.0}{ratio:7.1}{floor:8.0}{shadow:8.0}{gateway:9.0}{bytes:7.1}{each:8.0}")
        })
    }
}
