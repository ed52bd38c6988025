//! `bench gateway`: what one gateway spends on many players, and how long it holds up what passes through.

mod links;
mod player;

use std::fmt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nebula_api::DevProcess;
use nebula_trace::{MEASURED_TICKS, WARM_UP_TICKS, Workload};
use nebula_wire::{Now, TICK_PERIOD, Tick};
use serde::Serialize;

use self::links::{Link, Udp, WebRtc};
use self::player::{Player, Tally};
use super::compare::{spent_by, start_mesh};
use super::live::LiveMesh;

/// So many of the players ping with every input.
const PROBES: usize = 50;
const JOIN_TICKS: u64 = 1800;
const SETTLING_TICKS: u64 = 180;

#[derive(clap::Args)]
pub struct Args {
    /// Each sees about 100 moving entities, and sends 60 inputs a second
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    clients: u16,
    /// The gateway's. If the machine has more cores than that, it gets as many to itself
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=64))]
    threads: u8,
    /// Ask for compact state
    #[arg(long)]
    compact: bool,
    /// Join over WebRTC
    #[arg(long)]
    browsers: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    clients: u16,
    entities_in_view: f64,
    /// Each for one client.
    inputs_per_second: f64,
    owner_states_per_second: f64,
    updates_per_second: f64,
    bytes_per_second: f64,
    /// Processor time of all the gateway's threads.
    cores: f64,
    /// The rise in its resident memory since before anyone joined, with its replicas.
    kib_per_client: f64,
    /// The median and the 99th percentile, from just before a ping leaves with an input until the kernel has its
    /// answer. The gateway passes the input on in the same turn, first.
    input_delay_ms: [f64; 2],
    /// The same for `nebula_gateway_state_delay_seconds`, as the upper bounds of its buckets.
    state_delay_ms: [f64; 2],
}

fn present() -> Tick {
    Tick::at(Now::real().wall)
}

/// Gives each player one turn a tick, evenly spread.
fn play_until(players: &mut [Player], tally: &mut Tally, is_done: impl Fn(&[Player]) -> bool) -> Result<()> {
    const WORTH_SLEEPING: Duration = Duration::from_micros(100);
    let (deadline, spacing, mut due) =
        (present() + JOIN_TICKS, TICK_PERIOD / players.len() as u32, Now::real().mono);
    while !is_done(players) {
        ensure!(present() < deadline, "the players waited too long");
        for player in &mut *players {
            let now = Now::real().mono;
            if due > now + WORTH_SLEEPING {
                std::thread::sleep(due - now);
            }
            due = due.max(now - TICK_PERIOD) + spacing;
            player.turn(tally)?;
        }
    }
    Ok(())
}

/// Keeps the gateway on the first cores, and everything else on the rest.
fn pin(mesh: &LiveMesh, gateway: &DevProcess, threads: usize) -> Result<()> {
    let cores = std::thread::available_parallelism()?.get();
    let pids = mesh.manifest()?.processes.into_iter().map(|process| process.pid).chain([std::process::id()]);
    for pid in pids.filter(|_| cores > threads) {
        let (first, end) = if pid == gateway.pid { (0, threads) } else { (threads, cores) };
        let mut taskset = Command::new("taskset");
        taskset.args(["-acp", &format!("{first}-{}", end - 1), &pid.to_string()]).stdout(Stdio::null());
        ensure!(
            taskset.status().context("cannot run taskset")?.success(),
            "cannot keep a process to its cores"
        );
    }
    Ok(())
}

/// The gateway's resident bytes, and each bound of its state's delay with a thread's count up to that.
async fn scrape(mesh: &LiveMesh, gateway: &DevProcess) -> Result<(f64, Vec<(f64, f64)>)> {
    let page = mesh.get(&gateway.metrics).await?;
    let resident = page
        .lines()
        .find_map(|line| line.strip_prefix("nebula_process_resident_memory_bytes ")?.parse().ok());
    let buckets = page.lines().filter_map(|line| {
        let (_, rest) =
            line.strip_prefix("nebula_gateway_state_delay_seconds_bucket")?.split_once("le=\"")?;
        Some((rest.split_once('"')?.0.parse().ok()?, rest.rsplit_once(' ')?.1.parse().ok()?))
    });
    Ok((resident.context("the gateway reports its memory only on Linux")?, buckets.collect()))
}

fn bound_ms(before: &[(f64, f64)], after: &[(f64, f64)], share: f64) -> f64 {
    let rise = |bound: f64| -> f64 {
        before.iter().zip(after).filter(|(old, _)| old.0 == bound).map(|(old, new)| new.1 - old.1).sum()
    };
    let bounds =
        after.iter().map(|(bound, _)| *bound).filter(|bound| rise(*bound) >= share * rise(f64::INFINITY));
    bounds.fold(f64::INFINITY, f64::min) * 1e3
}

pub fn run(args: Args) -> Result<Report> {
    crate::block_on(measure(args))
}

async fn measure(Args { clients, threads, compact, browsers }: Args) -> Result<Report> {
    crate::bots::swarm::allow_sockets(clients.into());
    let settings =
        [("NEBULA_GATEWAY_THREADS", threads.to_string()), ("NEBULA_MAX_CLIENTS", u16::MAX.to_string())];
    let (mesh, gateway) = start_mesh(Workload::plaza(clients.into()), 1, false, &settings).await?;
    let address = gateway.udp.context("the gateway has no address")?;
    pin(&mesh, &gateway, threads.into())?;
    let (resident_before, _) = scrape(&mesh, &gateway).await?;

    let (mut players, mut tally) = (Vec::new(), Tally::default());
    for number in 0..usize::from(clients) {
        let socket = std::net::UdpSocket::bind((address.ip(), 0))?;
        socket.connect(address)?;
        let link: Box<dyn Link> = match browsers {
            true => Box::new(WebRtc::dial(&mesh, socket.local_addr()?, address).await?),
            false => Box::new(Udp::dial(address)),
        };
        let is_probe = number % usize::from(clients).div_ceil(PROBES) == 0;
        players.push(Player::new(socket, link, number, compact, is_probe)?);
    }
    play_until(&mut players, &mut tally, |players| players.iter().all(Player::has_pawn))?;
    let start = present() + SETTLING_TICKS;
    players[0].start_trace(start)?;
    let (first, end) = (start + u64::from(WARM_UP_TICKS), start + u64::from(WARM_UP_TICKS + MEASURED_TICKS));
    // The players stop while the metrics are read, so that is well ahead of the measured ticks.
    play_until(&mut players, &mut tally, |_| present() >= start + u64::from(WARM_UP_TICKS / 2))?;
    let (_, delays_before) = scrape(&mesh, &gateway).await?;
    play_until(&mut players, &mut tally, |_| present() >= first)?;

    let (mut tally, began, spent_before) = (Tally::default(), Now::real().mono, spent_by(&mesh, "gateway")?);
    play_until(&mut players, &mut tally, |_| present() >= end)?;
    let (seconds, spent) =
        ((Now::real().mono - began).as_secs_f64(), spent_by(&mesh, "gateway")? - spent_before);
    let (resident, delays) = scrape(&mesh, &gateway).await?;
    let (count, pings) = (f64::from(clients), &mut tally.round_trips);
    ensure!(!pings.is_empty(), "void: no ping was answered");
    pings.sort_by(f64::total_cmp);
    let input_delay_ms = [50, 99].map(|percent| pings[pings.len() * percent / 100] * 1e3);
    let rate = |total: u64| total as f64 / count / seconds;
    Ok(Report {
        clients,
        entities_in_view: players.iter().map(Player::entities_in_view).sum::<usize>() as f64 / count,
        inputs_per_second: rate(tally.inputs),
        owner_states_per_second: rate(tally.owner_states),
        updates_per_second: rate(tally.updates),
        bytes_per_second: rate(tally.bytes),
        cores: spent / 1e9 / seconds,
        kib_per_client: (resident - resident_before) / 1024.0 / count,
        input_delay_ms,
        state_delay_ms: [0.5, 0.99].map(|share| bound_ms(&delays_before, &delays, share)),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { clients, cores, kib_per_client, input_delay_ms: input, state_delay_ms: state, .. } = self;
        writeln!(f, "{clients} clients, each with {:.0} entities in view", self.entities_in_view)?;
        writeln!(
            f,
            "each second, each sent {:.1} inputs and got {:.1} owner states, {:.0} updates and {:.0} bytes",
            self.inputs_per_second,
            self.owner_states_per_second,
            self.updates_per_second,
            self.bytes_per_second
        )?;
        writeln!(f, "gateway: {cores:.3} cores, and {kib_per_client:.0} KiB for each client")?;
        writeln!(f, "inputs wait {:.2} ms, and {:.2} ms at p99", input[0], input[1])?;
        write!(f, "state waits under {} ms, and under {} ms at p99", state[0], state[1])
    }
}
