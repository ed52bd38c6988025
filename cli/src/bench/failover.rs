//! `bench failover`: what players see when processes of a real mesh are killed or frozen.

mod watch;

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nebula_api::{Status, WorkerStatus};
use nebula_world::WorldSpec;
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;

use self::watch::{Players, Seen};
use super::live::LiveMesh;

const CONTAINER_METRES: f64 = 30.0;
const CRATES_EACH: u32 = 4;
/// For shadows and checkpoints to be in their stride.
const WARM_UP: Duration = Duration::from_secs(3);
/// A trial ends this long after everything is back, so that a late effect is seen.
const AFTERMATH: Duration = Duration::from_millis(1500);
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// SIGKILL a worker
    Kill,
    /// SIGSTOP a worker, and wake it once its entities are back
    Freeze,
    /// SIGKILL a worker and its shadow together
    KillPair,
}

impl Fault {
    /// In milliseconds: until the entities are back, and the state that may be lost.
    fn targets(self) -> (f64, f64) {
        match self {
            Self::Kill => (500.0, 250.0),
            Self::Freeze => (2000.0, 250.0),
            Self::KillPair => (3000.0, 2000.0),
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "kill")]
    fault: Fault,
    /// Each has a mesh of its own, with two workers and a spare
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    trials: u32,
    /// Half of them are on the worker that fails
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(2..=100))]
    players: u32,
    /// On each worker
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(..=5000))]
    npcs: u32,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    fault: Fault,
    /// The trials that were within both targets, and did no other harm.
    met: usize,
    trials: Vec<Seen>,
}

pub fn run(args: Args) -> Result<Report> {
    let trials: Vec<Seen> =
        (0..args.trials).map(|number| crate::block_on(trial(&args, number))).collect::<Result<_>>()?;
    let (back_ms, lost_ms) = args.fault.targets();
    let is_met = |seen: &&Seen| {
        let keeps_pawns = args.fault == Fault::KillPair || seen.pawn_changes == 0;
        let harm = seen.missing + seen.disconnects + seen.stale_effects;
        seen.back_ms <= back_ms && seen.lost_ms <= lost_ms && keeps_pawns && harm == 0
    };
    Ok(Report { fault: args.fault, met: trials.iter().filter(is_met).count(), trials })
}

/// Two containers side by side, each with some crates along its far wall.
fn world() -> Result<WorldSpec> {
    let container = |side: u32| {
        let crates = (1..=CRATES_EACH).map(|number| {
            let id = side * CRATES_EACH + number;
            json!({"sceneId": id, "name": format!("crate-{id}"), "prefab": "Crate", "position": [number, -4.6, -12]})
        });
        json!({
            "id": format!("c{side}"), "spawn": true, "entities": Vec::from_iter(crates),
            "center": [(f64::from(side) - 0.5) * CONTAINER_METRES, 5, 0], "size": [CONTAINER_METRES, 10, CONTAINER_METRES],
        })
    };
    Ok(serde_json::from_value(json!({"containers": [container(0), container(1)]}))?)
}

async fn trial(args: &Args, number: u32) -> Result<Seen> {
    let pool = json!({"replicas": 2, "warm": 1});
    let mesh = LiveMesh::start_in(&world()?, pool, &[("ARENA_NPCS", args.npcs)], &[]).await?;
    let processes = |role: &str| -> Result<Vec<_>> {
        Ok(mesh.manifest()?.processes.into_iter().filter(|process| process.role == role).collect())
    };
    let gateway = processes("gateway")?.first().and_then(|gateway| gateway.udp);
    let players = Players::join(gateway.context("the mesh has no gateway")?, args.players);
    let population = u64::from(args.players + 2 * (args.npcs + CRATES_EACH));
    let is_whole = |status: &Status| {
        status.totals.entities == population
            && status.workers.len() == 3
            && status.workers.iter().all(|worker| worker.shadow.is_some())
            && status.leases[0].owner != status.leases[1].owner
    };
    mesh.until("the mesh to fill", is_whole).await?;
    // The fault falls at every phase of the heartbeat and the checkpoint.
    sleep(WARM_UP + Duration::from_secs(1) * number / args.trials).await;

    let status = mesh.until("the mesh to be whole", is_whole).await?;
    let worker = |id: Option<&String>| status.workers.iter().find(|worker| Some(&worker.id) == id);
    let victim = worker(status.leases[number as usize % 2].owner.as_ref()).context("a lease has no owner")?;
    let shadow = worker(victim.shadow.as_ref()).context("the worker has no shadow")?;
    let workers = processes("worker")?;
    let signal = |worker: &WorkerStatus, signal| -> Result<()> {
        let process = workers.iter().find(|process| process.id == worker.id);
        let pid = process.and_then(|process| Pid::from_raw(process.pid as i32));
        Ok(kill_process(pid.with_context(|| format!("{} has no process", worker.id))?, signal)?)
    };

    players.expect_back(victim.index, args.fault == Fault::KillPair);
    if args.fault == Fault::KillPair {
        signal(shadow, Signal::KILL)?;
    }
    signal(victim, if args.fault == Fault::Freeze { Signal::STOP } else { Signal::KILL })?;
    let deadline = tokio::time::Instant::now() + PATIENCE;
    while players.seen().missing > 0 && tokio::time::Instant::now() < deadline {
        sleep(Duration::from_millis(20)).await;
    }
    if args.fault == Fault::Freeze {
        signal(victim, Signal::CONT)?;
    }
    sleep(AFTERMATH).await;
    let seen = players.finish()?;
    ensure!(seen.watched > 0, "the players saw none of the worker's entities");
    Ok(seen)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (back_ms, lost_ms) = self.fault.targets();
        writeln!(f, "{} of {} trials met the targets", self.met, self.trials.len())?;
        let (backs, losses): (Vec<f64>, Vec<f64>) =
            self.trials.iter().map(|seen| (seen.back_ms, seen.lost_ms)).unzip();
        for (name, target, mut sorted) in
            [("back on clients", back_ms, backs), ("state lost", lost_ms, losses)]
        {
            sorted.sort_by(f64::total_cmp);
            let (median, worst) = (sorted[sorted.len() / 2], sorted[sorted.len() - 1]);
            writeln!(f, "{name:16} median {median:.0} ms, worst {worst:.0} ms, target {target:.0} ms")?;
        }
        let total = |of: fn(&Seen) -> u64| self.trials.iter().map(of).sum::<u64>();
        write!(
            f,
            "of {} entities {} never came back; {} pawn changes, {} disconnects, {} stale effects",
            total(|seen| seen.watched),
            total(|seen| seen.missing),
            total(|seen| seen.pawn_changes),
            total(|seen| seen.disconnects),
            total(|seen| seen.stale_effects),
        )
    }
}
