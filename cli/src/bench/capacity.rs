//! `bench capacity`: the most fighting players that this machine holds, and what each thousand costs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nebula_client::Encryption;
use nebula_world::{World, WorldSpec};
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;

use super::live::LiveMesh;
use super::scale::SQUARE_METRES_A_PLAYER;
use super::spending::{self, ByRole, Spending};
use crate::bots::report::Report as BotReport;
use crate::bots::swarm::{Plan, Swarm};

const PLAYERS_A_CONTAINER: f64 = 6.0;
/// For everyone to join, and to walk away from where they started.
const SETTLE: Duration = Duration::from_secs(8);
const WINDOW: Duration = Duration::from_secs(8);
/// Three ticks.
const MOST_GAP_MS: f64 = 50.0;

#[derive(clap::Args)]
pub struct Args {
    /// The first number of players to try
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u16).range(1..))]
    from: u16,
    /// The search ends when it is this close. 0 tries only the first number
    #[arg(long, default_value_t = 50)]
    within: u16,
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..))]
    workers: u16,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    gateways: u16,
    /// Play as stock clients do, without compact state
    #[arg(long)]
    stock: bool,
    /// A database that no mesh uses [default: SQLite in a temporary directory]
    #[arg(long, env = "NEBULA_BENCH_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
}

#[derive(Serialize)]
pub struct Report {
    /// In rising order of players.
    trials: Vec<Trial>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Trial {
    /// All played throughout and had 98% of their ticks, 99% of them within three ticks of the last.
    held: bool,
    skipped_ticks: f64,
    /// The benchmark's own process, which runs the bots, is among them.
    spending: ByRole,
    per_second: Rates,
    bots: BotReport,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rates {
    shots: f64,
    egress_bytes: f64,
    shadow_bytes: f64,
    saved_rows: f64,
    transactions: f64,
}

pub fn run(args: Args) -> Result<Report> {
    let (mut trials, mut players, mut most, mut too_many) = (Vec::new(), u32::from(args.from), 0, None);
    loop {
        let trial = crate::block_on(play(&args, players as usize))?;
        if trial.held {
            most = players
        } else {
            too_many = Some(players)
        }
        trials.push(trial);
        if args.within == 0 || too_many.is_some_and(|too_many| too_many - most <= args.within.into()) {
            trials.sort_by_key(|trial| trial.bots.bots);
            return Ok(Report { trials });
        }
        players = too_many.map_or(2 * most, |too_many| most.midpoint(too_many));
    }
}

/// The world grows with the players, so that each sees as many others.
async fn play(args: &Args, players: usize) -> Result<Trial> {
    let side = (players as f64 / PLAYERS_A_CONTAINER).sqrt().ceil();
    let world = WorldSpec::grid(side as usize, (players as f64 * SQUARE_METRES_A_PLAYER).sqrt() / side);
    let mut environment = vec![("ARENA_NPCS", "0")];
    environment.extend(args.database_url.as_deref().map(|url| ("NEBULA_DATABASE_URL", url)));
    let (pool, flags) = (json!({"replicas": args.workers}), ["--gateways", &args.gateways.to_string()]);
    let mesh = LiveMesh::start_in(&world, pool, &environment, &flags).await?;
    let processes = mesh.manifest()?.processes;
    let ledger = processes.iter().find(|it| it.role == "controlplane").context("no control plane")?;
    let gateways = processes.iter().filter(|it| it.role == "gateway").filter_map(|it| it.udp);

    let mut plan = Plan::new(gateways.collect(), players);
    plan.config.encryption = Encryption::Require { pin: Some(mesh.fingerprint()?) };
    plan.config.compact_state = !args.stock;
    (plan.world, plan.fights) = (Some(Arc::new(World::new(&world)?)), true);
    let mut swarm = Swarm::start(plan)?;
    sleep(SETTLE).await;

    let read = async || -> Result<_> {
        let series = [
            "nebula_worker_skipped_ticks_total",
            "nebula_arena_shots_total",
            "nebula_shadow_sent_bytes_total",
            "nebula_worker_saves_total",
        ];
        let jobs = ["nebula_controlplane_commit_seconds_count", "nebula_controlplane_save_seconds_count"];
        let mut spent = mesh.spending()?;
        spent.insert("bots".into(), Spending::of(std::process::id())?);
        Ok((mesh.worker_totals(series).await?, mesh.metrics(ledger, jobs).await?.iter().sum::<f64>(), spent))
    };
    let before = read().await?;
    swarm.report();
    sleep(WINDOW).await;
    let (bots, after) = (swarm.report(), read().await?);

    let [skipped_ticks, shots, shadow_bytes, saves] = std::array::from_fn(|at| after.0[at] - before.0[at]);
    let (seconds, ticks) = (bots.seconds, bots.seconds * f64::from(nebula_wire::TICK_RATE) * players as f64);
    let all_played = bots.playing_at_end == players && bots.disconnects == 0 && skipped_ticks == 0.0;
    Ok(Trial {
        held: all_played && bots.owner_states as f64 >= 0.98 * ticks && bots.gap_ms.p99 <= MOST_GAP_MS,
        skipped_ticks,
        spending: spending::rates(&before.2, after.2, seconds),
        per_second: Rates {
            shots: shots / seconds,
            egress_bytes: bots.bytes as f64 / seconds,
            shadow_bytes: shadow_bytes / seconds,
            saved_rows: saves / seconds,
            transactions: (after.1 - before.1) / seconds,
        },
        bots,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "players  held   in view  shots/s  p99 gap, ms  states/s each  skipped ticks  cores")?;
        for Trial { held, skipped_ticks, spending, per_second, bots } in &self.trials {
            let (players, states) = (bots.bots, bots.owner_states as f64 / bots.seconds / bots.bots as f64);
            let (seen, shots, gap) = (bots.mean_entities_in_view, per_second.shots, bots.gap_ms.p99);
            let cores = spending::total(spending).cpu;
            writeln!(
                f,
                "{players:7}  {held:5}{seen:9.0}{shots:9.0}{gap:13.1}{states:15.1}{skipped_ticks:15}{cores:7.2}"
            )?;
        }
        let held: Vec<_> = self.trials.iter().filter(|trial| trial.held).map(Trial::costs).collect();
        let Some(most) = held.last() else { return write!(f, "no number that was tried held") };
        write!(f, "\nthe trials that held, and then the last in proportion:")?;
        for (row, (name, value)) in most.iter().enumerate() {
            write!(f, "\n{name:34}")?;
            held.iter().try_for_each(|costs| write!(f, "{:10.2}", costs[row].1))?;
            write!(f, "{:12.2}", value * 1000.0 / most[0].1)?;
        }
        Ok(())
    }
}

impl Trial {
    fn costs(&self) -> Vec<(String, f64)> {
        let mut costs = vec![
            ("players".into(), self.bots.bots as f64),
            ("egress, MB/s of UDP payload".into(), self.per_second.egress_bytes / 1e6),
            ("to shadows, MB/s".into(), self.per_second.shadow_bytes / 1e6),
            ("rows saved a second".into(), self.per_second.saved_rows),
            ("transactions a second".into(), self.per_second.transactions),
        ];
        for (role, spent) in self.spending.iter().filter(|(role, _)| *role != "dev") {
            costs.push((format!("{role} ({}), cores", spent.processes), spent.cpu));
            costs.push((format!("{role} ({}), MiB of PSS", spent.processes), spent.proportional_mib));
        }
        costs
    }
}
