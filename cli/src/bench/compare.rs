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

pub use self::game::{Go, WorkerArgs, run_worker};
use self::ours::{Cost, Variant};
pub use self::ours::{spent_by, start_mesh, walking_time};

#[derive(clap::Args)]
pub struct Args {
    /// Where the programs of bench/peer are, which `bench/run` builds
    #[arg(long, value_name = "DIR")]
    peers: PathBuf,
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
    peer_bytes: f64,
    /// The same with compact state, and with the peer rounding as that does. The rest is for protocol 30.
    compact: f64,
    compact_gateway: f64,
    compact_bytes: f64,
    compact_peer: f64,
    compact_peer_bytes: f64,
}

#[derive(Serialize)]
pub struct Report(Vec<Case>);

/// Nanoseconds and bytes for each delivered update.
type PeerCost = [f64; 2];

struct Round {
    ours: Cost,
    peer: PeerCost,
    compact: Cost,
    compact_peer: PeerCost,
    shadowed: Cost,
    floor: f64,
}

pub fn run(Args { peers, case, rounds }: Args) -> Result<Report> {
    let measure = |workload: Workload| -> Result<Case> {
        let round = |seed| -> Result<Round> {
            let ours = |variant| crate::block_on(ours::measure(workload, seed, variant));
            Ok(Round {
                ours: ours(Variant::Protocol30)?,
                peer: run_peer(&peers, workload, seed, "exact")?,
                compact: ours(Variant::Compact)?,
                compact_peer: run_peer(&peers, workload, seed, "rounded")?,
                shadowed: ours(Variant::Shadowed)?,
                floor: floor::measure(workload, seed)?,
            })
        };
        let rounds = (1..=rounds).map(round).collect::<Result<Vec<_>>>().context(workload.name)?;
        let median = |figure: fn(&Round) -> f64| {
            let mut figures = Vec::from_iter(rounds.iter().map(figure));
            *figures.select_nth_unstable_by(rounds.len() / 2, f64::total_cmp).1
        };
        Ok(Case {
            case: workload.name,
            ours: median(|it| it.ours.workers + it.ours.gateway),
            peer: median(|it| it.peer[0]),
            floor: median(|it| it.floor),
            shadow: median(|it| it.shadowed.workers - it.ours.workers),
            gateway: median(|it| it.ours.gateway),
            worker_ns_per_entity_tick: median(|it| it.ours.per_entity_tick),
            bytes: median(|it| it.ours.bytes),
            peer_bytes: median(|it| it.peer[1]),
            compact: median(|it| it.compact.workers + it.compact.gateway),
            compact_gateway: median(|it| it.compact.gateway),
            compact_bytes: median(|it| it.compact.bytes),
            compact_peer: median(|it| it.compact_peer[0]),
            compact_peer_bytes: median(|it| it.compact_peer[1]),
        })
    };
    case.map_or(WORKLOADS.to_vec(), |case| vec![case])
        .into_iter()
        .map(measure)
        .collect::<Result<_>>()
        .map(Report)
}

fn run_peer(directory: &Path, workload: Workload, seed: u64, precision: &str) -> Result<PeerCost> {
    // Each case has the allocator that serves the peer best.
    let program = directory.join(if workload.name == "crowd" { "peer-mimalloc" } else { "peer-system" });
    let output = Command::new(&program).args([&workload.full_name(), &seed.to_string(), precision]).output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(output.status.success(), "the peer failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(serde_json::from_slice(&output.stdout)?)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ns/update         ours    peer  ratio  gateway  bytes  peer's   floor  shadow  worker ns/entity-tick"
        )?;
        for it in &self.0 {
            let mut row = |name: &str, [ours, peer, gateway, bytes, peer_bytes]: [f64; 5], rest: &str| {
                write!(
                    f,
                    "\n{name:15}{ours:7.0}{peer:8.0}{:7.1}{gateway:9.0}{bytes:7.1}{peer_bytes:8.1}{rest}",
                    peer / ours
                )
            };
            let rest = format!("{:8.0}{:8.0}{:8.0}", it.floor, it.shadow, it.worker_ns_per_entity_tick);
            row(it.case, [it.ours, it.peer, it.gateway, it.bytes, it.peer_bytes], &rest)?;
            row(
                "  compact",
                [it.compact, it.compact_peer, it.compact_gateway, it.compact_bytes, it.compact_peer_bytes],
                "",
            )?;
        }
        Ok(())
    }
}
