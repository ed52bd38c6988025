//! One run on real processes. The players' latency and loss are made here, between each client and its socket.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nebula_api::LeaseState;
use nebula_client::{Client, Config, Port};
use nebula_sim::Brain;
use nebula_wire::{Now, Tick};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::json;

use super::fighter::{Fighter, LINE};
use super::history::{Entry, History};
use super::report::{COOL_DOWN, Run, WARM_UP, is_over};
use super::{Args, Scenario, field};
use crate::bench::live::LiveMesh;

const SLICE: Duration = Duration::from_millis(1);

#[derive(clap::Args)]
#[group(id = "seams-worker")]
pub struct WorkerArgs {
    /// Where to write what the game sees
    #[arg(long, env = "SEAMS_LOG_DIR")]
    log_dir: PathBuf,
    #[command(flatten)]
    server: nebula::Args,
}

pub fn run_worker(args: WorkerArgs) -> Result<()> {
    let mut log = BufWriter::new(File::create(args.log_dir.join(std::process::id().to_string()))?);
    let (sender, entries) = mpsc::sync_channel::<Entry>(1 << 16);
    std::thread::spawn(move || -> Result<()> {
        loop {
            std::thread::sleep(Duration::from_millis(100));
            entries.try_iter().try_for_each(|entry| writeln!(log, "{}", json!(entry)))?;
            log.flush()?;
        }
    });
    nebula::run(field::game(Arc::new(move |report| _ = sender.send(report.into()))), args.server)
}

pub fn play(args: &Args, scenario: Scenario) -> Result<Run> {
    let logs = tempfile::tempdir()?;
    crate::block_on(async {
        let workers = if scenario.round_trip_ms.is_some() { 2 } else { 1 };
        let program = std::env::current_exe()?;
        let environment = [("SEAMS_LOG_DIR", logs.path().display()), ("SEAMS_PROGRAM", program.display())];
        let round_trip = scenario.round_trip_ms.unwrap_or(0).to_string();
        let flags = ["--link-rtt-ms", &round_trip, "--worker-cmd", "\"$SEAMS_PROGRAM\" bench seams-worker"];
        let pool = json!({"replicas": workers, "warm": 0});
        let mesh = LiveMesh::start_in(&field::spec(args.squads), pool, &environment, &flags).await?;
        let is_settled =
            |status: &nebula_api::Status| status.leases.iter().all(|it| it.state == LeaseState::Active);
        let status = mesh.until("the workers", |it| it.workers.len() == workers && is_settled(it)).await?;
        for (half, worker) in field::HALVES.iter().zip(status.workers.iter().cycle()) {
            mesh.client.move_container(half, &worker.id).await?;
        }
        mesh.until("the moves", is_settled).await?;

        let processes = mesh.manifest()?.processes;
        let gateway =
            processes.iter().find(|it| it.role == "gateway").and_then(|it| it.udp).context("no gateway")?;
        let mut crowd = Crowd::new(args, gateway);
        crowd.play(WARM_UP)?;
        let (first, before) = (Tick::at(Now::real().wall), crowd.crossings());
        while !is_over(args, crowd.crossings() - before, Tick::at(Now::real().wall) - first) {
            crowd.play(Duration::from_millis(250))?;
        }
        let during = first.0..Tick::at(Now::real().wall).0;
        crowd.play(COOL_DOWN)?;

        let mut pages = String::new();
        for process in &processes {
            pages += &mesh.get(&process.metrics).await?;
        }
        let notes: Vec<_> = crowd.players.into_iter().map(|player| player.fighter.notes).collect();
        Ok(Run::new(scenario, during, read_logs(logs.path())?, &notes, &pages))
    })
}

fn read_logs(directory: &Path) -> Result<History> {
    let mut history = History::default();
    for (worker, file) in (0..).zip(directory.read_dir()?) {
        let text = std::fs::read_to_string(file?.path())?;
        // The worker may be part of the way through a line.
        for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            history.note(worker, serde_json::from_str(line)?);
        }
    }
    Ok(history)
}

struct Player {
    client: Client,
    fighter: Fighter,
    sockets: BTreeMap<Port, UdpSocket>,
}

struct Datagram {
    player: usize,
    port: Port,
    is_outbound: bool,
    bytes: Vec<u8>,
}

/// The datagrams that are on their way, by when they arrive.
struct Line {
    in_flight: BTreeMap<(Instant, u64), Datagram>,
    random: Pcg64,
}

impl Line {
    fn send(&mut self, now: Instant, datagram: Datagram) {
        if !self.random.random_bool(LINE.loss) {
            let arrival = now + LINE.latency + LINE.jitter.mul_f64(self.random.random());
            self.in_flight.insert((arrival, self.random.random()), datagram);
        }
    }
}

struct Crowd {
    players: Vec<Player>,
    gateway: SocketAddr,
    line: Line,
}

impl Crowd {
    fn new(args: &Args, gateway: SocketAddr) -> Self {
        let world = field::world(args.squads);
        let player = |number: usize| {
            let static_frames = crate::bots::static_frames(&world);
            let config = Config { static_frames, ..Config::new(vec![gateway], number.to_string()) };
            let fighter = Fighter::new(number, args.seed, world.clone());
            Player {
                client: Client::new(config, Now::real(), rand::random()),
                fighter,
                sockets: BTreeMap::new(),
            }
        };
        let players = (0..usize::from(args.squads) * field::SQUAD).map(player).collect();
        Self {
            players,
            gateway,
            line: Line { in_flight: BTreeMap::new(), random: Pcg64::seed_from_u64(args.seed) },
        }
    }

    fn crossings(&self) -> usize {
        self.players.iter().map(|player| player.fighter.crossings).sum()
    }

    fn play(&mut self, time: Duration) -> Result<()> {
        let end = Now::real().mono + time;
        while Now::real().mono < end {
            self.turn(Now::real())?;
            std::thread::sleep(SLICE);
        }
        Ok(())
    }

    fn turn(&mut self, now: Now) -> Result<()> {
        let Self { players, gateway, line } = self;
        while let Some(due) = line.in_flight.first_entry().filter(|first| first.key().0 <= now.mono) {
            let Datagram { player, port, is_outbound, bytes } = due.remove();
            let Player { client, fighter, sockets } = &mut players[player];
            if !is_outbound {
                client
                    .handle_datagram(now, port, *gateway, &bytes, &mut |event| fighter.on_event(now, event));
                continue;
            }
            if !sockets.contains_key(&port) {
                sockets
                    .entry(port)
                    .or_insert(UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?)
                    .set_nonblocking(true)?;
            }
            // A full buffer is one more loss.
            let _ = sockets[&port].send_to(&bytes, *gateway);
        }
        let mut buffer = [0; 2048];
        for (player, Player { client, fighter, sockets }) in players.iter_mut().enumerate() {
            for (&port, socket) in sockets.iter() {
                while let Ok(length) = socket.recv(&mut buffer) {
                    line.send(
                        now.mono,
                        Datagram { player, port, is_outbound: false, bytes: buffer[..length].into() },
                    );
                }
            }
            fighter.think(now, client);
            if client.next_timeout(now).is_some_and(|at| at <= now.mono) {
                client.poll(now, &mut |event| fighter.on_event(now, event), &mut |port, _, outbox| {
                    for (_, bytes) in outbox.iter() {
                        line.send(
                            now.mono,
                            Datagram { player, port, is_outbound: true, bytes: bytes.into() },
                        );
                    }
                });
            }
        }
        Ok(())
    }
}
