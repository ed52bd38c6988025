//! The benchmarks of what clients live through: a join storm, a lost gateway, a late join and a flood.

mod flood;

use std::collections::BTreeMap;
use std::fmt;
use std::net::{SocketAddr, UdpSocket};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use flood::Flood;
use nebula_api::DevProcess;
use nebula_client::Encryption;

use nebula_world::{World, WorldSpec};
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::live::LiveMesh;
use crate::bots::report::{Report, Spread};
use crate::bots::swarm::{Plan, Swarm};

const JOIN_PATIENCE: Duration = Duration::from_secs(60);
/// For the view to fill and the input lead to settle.
const WARM_UP: Duration = Duration::from_secs(2);
const WINDOW: Duration = Duration::from_secs(3);
/// The world in which a client sees about 100 of 1,000 evenly spread entities is 16 of these across.
const CELL_METRES: f64 = 38.0;

#[derive(clap::Args)]
pub struct JoinArgs {
    #[arg(long, default_value = "1000")]
    clients: NonZeroUsize,
    /// Datagrams that each client sends a second
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(2..=60))]
    input_rate: u32,
}

#[derive(clap::Args)]
pub struct LossArgs {
    /// Half of them are on the gateway that goes
    #[arg(long, default_value = "200")]
    clients: NonZeroUsize,
}

#[derive(clap::Args)]
pub struct LateJoinArgs {
    /// The width of the square world. At 1,000 a client sees about 420 of its 10,000 NPCs
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(100..))]
    metres: u32,
}

#[derive(clap::Args)]
pub struct FloodArgs {
    /// The most datagrams to send a second, for three seconds of each kind
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1000..=1_000_000))]
    rate: u32,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    kind: Vec<Flood>,
}

/// A mesh of two workers, and a plan for encrypted bots that pin its certificate.
struct Stage {
    mesh: LiveMesh,
    gateways: Vec<DevProcess>,
    plan: Plan,
}

impl Stage {
    async fn start(world: WorldSpec, npcs_each: u32, gateways: u32) -> Result<Self> {
        let args = ["--gateways", &gateways.to_string()];
        let mesh =
            LiveMesh::start_in(&world, json!({"replicas": 2}), &[("ARENA_NPCS", npcs_each)], &args).await?;
        let npcs = world.containers.len() as u64 * u64::from(npcs_each);
        mesh.until("the world to fill", |status| status.totals.entities == npcs).await?;
        let gateways: Vec<_> = mesh
            .manifest()?
            .processes
            .into_iter()
            .filter(|process| process.udp.is_some() && process.role == "gateway")
            .collect();

        let mut plan = Plan::new(gateways.iter().filter_map(|gateway| gateway.udp).collect(), 0);
        plan.config.encryption = Encryption::Require { pin: Some(mesh.fingerprint()?) };
        plan.world = Some(Arc::new(World::new(&world)?));
        Ok(Self { mesh, gateways, plan })
    }

    async fn join(&self, count: usize) -> Result<Swarm> {
        let (swarm, deadline) =
            (Swarm::start(Plan { count, ..self.plan.clone() })?, Instant::now() + JOIN_PATIENCE);
        while swarm.joined() < count {
            ensure!(
                Instant::now() < deadline && swarm.is_running(),
                "only {} of {count} clients joined",
                swarm.joined()
            );
            sleep(Duration::from_millis(10)).await;
        }
        Ok(swarm)
    }

    /// Clients that have joined and settled, with their counts at zero.
    async fn populate(&self, count: usize) -> Result<Swarm> {
        let mut swarm = self.join(count).await?;
        watch(&mut swarm, WARM_UP).await;
        Ok(swarm)
    }

    fn address(&self) -> SocketAddr {
        self.plan.config.gateways[0]
    }

    /// The first gateway's resident memory in MiB, and its drops by reason.
    async fn gauges(&self) -> Result<(f64, BTreeMap<String, u64>)> {
        let page = self.mesh.get(&self.gateways[0].metrics).await?;
        let resident = page
            .lines()
            .find_map(|line| line.strip_prefix("nebula_process_resident_memory_bytes ")?.parse().ok());
        let drops = page.lines().filter_map(|line| {
            let (reason, count) =
                line.strip_prefix("nebula_gateway_dropped_total{reason=\"")?.split_once("\"} ")?;
            Some((reason.to_owned(), count.parse().ok()?))
        });
        let resident: f64 = resident.context("the gateway reports its memory only on Linux")?;
        Ok((resident / f64::from(1 << 20), drops.collect()))
    }
}

async fn take_port(address: SocketAddr) -> Result<UdpSocket> {
    let deadline = Instant::now() + WINDOW;
    loop {
        match UdpSocket::bind(address) {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(1)).await,
            bound => return bound.context("the killed gateway's port did not come free"),
        }
    }
}

async fn watch(swarm: &mut Swarm, duration: Duration) -> Report {
    sleep(duration).await;
    swarm.report()
}

/// What clients saw in each phase of a benchmark, after a line that sums it up.
#[derive(Serialize)]
pub struct Phases {
    #[serde(skip)]
    summary: String,
    #[serde(flatten)]
    phases: BTreeMap<&'static str, Report>,
}

impl fmt::Display for Phases {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.phases.iter().try_for_each(|(name, report)| writeln!(f, "# {name}\n{report}\n"))?;
        f.write_str(&self.summary)
    }
}

pub fn join_storm(args: JoinArgs) -> Result<Phases> {
    crate::block_on(async {
        let mut stage = Stage::start(WorldSpec::grid(16, CELL_METRES), 0, 1).await?;
        stage.plan.input_rate = args.input_rate;
        let mut swarm = stage.join(args.clients.get()).await?;
        let (joining, playing) = (swarm.report(), watch(&mut swarm, WINDOW).await);
        let summary = format!(
            "{} encrypted clients had their pawn and first state in {} ms, and then saw {} entities each",
            args.clients, joining.join_ms.max, playing.mean_entities_in_view
        );
        Ok(Phases { summary, phases: [("joining", joining), ("playing", playing)].into() })
    })
}

/// Sends one of two gateways `signal`.
pub fn lose_gateway(args: LossArgs, signal: Signal) -> Result<Phases> {
    crate::block_on(async {
        let stage = Stage::start(WorldSpec::grid(16, CELL_METRES), 3, 2).await?;
        let mut swarm = stage.populate(args.clients.get()).await?;
        let before = watch(&mut swarm, WINDOW).await;
        let pid = Pid::from_raw(stage.gateways[0].pid as i32).context("the gateway has no pid")?;
        kill_process(pid, signal)?;
        // `dev` would start another on the same port, whose answers would spare the clients their timeout.
        let _silent_port =
            if signal == Signal::KILL { Some(take_port(stage.address()).await?) } else { None };
        let during = watch(&mut swarm, 2 * WINDOW).await;
        ensure!(during.playing_at_end == during.bots, "some clients never played again:\n{during}");
        let summary = format!(
            "{} clients moved and {} changed pawn; the longest time without state was {} ms, against {} ms before",
            during.reconnects, during.pawn_changes, during.gap_ms.max, before.gap_ms.max
        );
        Ok(Phases { summary, phases: [("before", before), ("during", during)].into() })
    })
}

pub fn late_join(args: LateJoinArgs) -> Result<Phases> {
    crate::block_on(async {
        let stage = Stage::start(WorldSpec::grid(10, f64::from(args.metres) / 10.0), 100, 1).await?;
        let mut residents = stage.populate(100).await?;
        let before = watch(&mut residents, WINDOW).await;
        let mut joiners = stage.join(100).await?;
        // Their views go on filling after their pawns have come.
        let during = watch(&mut residents, Duration::from_secs(1)).await;
        let joiners = joiners.report();
        let summary = format!(
            "100 clients joined in {} ms; the others' p99 gap between updates went from {} ms to {} ms",
            joiners.join_ms.max, before.gap_ms.p99, during.gap_ms.p99
        );
        Ok(Phases { summary, phases: [("before", before), ("during", during), ("joiners", joiners)].into() })
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FloodOutcome {
    kind: Flood,
    datagrams_per_second: u64,
    /// Of the rate in the quiet spells before and after.
    updates_kept_percent: f64,
    owner_states_kept_percent: f64,
    gap_ms: Spread,
    disconnects: u64,
    gateway_mib_before: f64,
    gateway_mib_after: f64,
    dropped: BTreeMap<String, u64>,
}

#[derive(Serialize)]
pub struct FloodReport(Vec<FloodOutcome>);

impl fmt::Display for FloodReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "flood       datagrams/s  updates  owner states  p99 gap  disconnects  gateway MiB  dropped"
        )?;
        for outcome in &self.0 {
            let dropped: Vec<_> =
                outcome.dropped.iter().map(|(reason, count)| format!("{reason} {count}")).collect();
            write!(
                f,
                "\n{:<11} {:>11}  {:>6.1}%  {:>11.1}%  {:>4.1} ms  {:>11}  {:>4.0} to {:<3.0}  {}",
                format!("{:?}", outcome.kind).to_lowercase(),
                outcome.datagrams_per_second,
                outcome.updates_kept_percent,
                outcome.owner_states_kept_percent,
                outcome.gap_ms.p99,
                outcome.disconnects,
                outcome.gateway_mib_before,
                outcome.gateway_mib_after,
                dropped.join(", ")
            )?;
        }
        Ok(())
    }
}

/// Floods a gateway that this process has just started on loopback, and no other.
pub fn flood(args: FloodArgs) -> Result<FloodReport> {
    crate::block_on(async {
        let stage = Stage::start(WorldSpec::grid(16, CELL_METRES), 4, 1).await?;
        let mut swarm = stage.populate(100).await?;
        let mut before = watch(&mut swarm, WINDOW).await;
        let mut outcomes = Vec::new();
        for &kind in if args.kind.is_empty() { Flood::value_variants() } else { &args.kind } {
            let (gateway_mib_before, dropped_before) = stage.gauges().await?;
            swarm.report();
            let sent = kind.send(stage.address(), args.rate, WINDOW)?;
            let during = swarm.report();
            let (gateway_mib_after, _) = stage.gauges().await?;
            let after = watch(&mut swarm, WINDOW).await;
            let (_, mut dropped) = stage.gauges().await?;
            dropped.iter_mut().for_each(|(reason, count)| *count -= dropped_before.get(reason).unwrap_or(&0));
            dropped.retain(|_, count| *count > 0);
            let kept = |count: fn(&Report) -> u64| {
                let rate = |report: &Report| count(report) as f64 / report.seconds;
                200.0 * rate(&during) / (rate(&before) + rate(&after))
            };
            outcomes.push(FloodOutcome {
                kind,
                datagrams_per_second: sent / WINDOW.as_secs(),
                updates_kept_percent: kept(|report| report.updates),
                owner_states_kept_percent: kept(|report| report.owner_states),
                gap_ms: during.gap_ms,
                disconnects: during.disconnects,
                gateway_mib_before,
                gateway_mib_after,
                dropped,
            });
            before = after;
        }
        Ok(FloodReport(outcomes))
    })
}
