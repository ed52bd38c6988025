//! The trace on a real mesh of one worker and one gateway.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nebula::Call;
use nebula_api::DevProcess;
use nebula_client::{Config, Connection, Encryption, Event, Replica};
use nebula_trace::{LAST_TICK, MEASURED_TICKS, WARM_UP_TICKS, Walk, Workload, check_final_world, cpu_time};
use nebula_wire::{Now, Reader, Tick};
use nebula_world::WorldSpec;
use serde_json::json;

use super::game::Go;
use crate::bench::live::LiveMesh;

/// Clients do not sleep on their sockets, so that no sender pays for waking one.
const POLL_EVERY: Duration = Duration::from_millis(4);
const PATIENCE_TICKS: u64 = 1800;
/// For what has gone out of range to be dropped.
const SETTLING_TICKS: u64 = 120;

#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    Protocol30,
    Compact,
    /// Protocol 30, and a second worker that keeps a copy.
    Shadowed,
}

/// In nanoseconds and bytes for each delivered update.
pub struct Cost {
    pub workers: f64,
    pub gateway: f64,
    pub bytes: f64,
    pub per_entity_tick: f64,
}

struct Clients {
    all: Vec<Connection>,
    /// The ticks whose updates are counted.
    window: std::ops::Range<u32>,
    delivered: u64,
    /// One for each entity that a client held on each of those ticks.
    due: u64,
}

fn present() -> Tick {
    Tick::at(Now::real().wall)
}

impl Clients {
    fn play_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        let (mut counted, deadline) = (present(), present() + PATIENCE_TICKS);
        while !is_done(self) {
            ensure!(present() < deadline, "the clients waited too long");
            let ticks =
                (std::mem::replace(&mut counted, present()).0..counted.0).map(|tick| Tick(tick).wire());
            let ticks = ticks.filter(|tick| self.window.contains(tick)).count() as u64;
            for client in &mut self.all {
                let mut count = |event: Event<'_>| {
                    self.delivered +=
                        u64::from(matches!(event, Event::Moved { tick, .. } if self.window.contains(&tick)));
                };
                client.receive(&mut count)?;
                client.flush(&mut count)?;
                self.due += ticks * client.view().replicas().len() as u64;
            }
            std::thread::sleep(POLL_EVERY);
        }
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.all.iter().map(|client| client.stats().bytes).sum()
    }
}

/// The processor time of all the threads of the processes with a role, in nanoseconds.
pub fn spent_by(mesh: &LiveMesh, role: &str) -> Result<f64> {
    let mut total = 0.0;
    for process in mesh.manifest()?.processes.iter().filter(|process| process.role == role) {
        for thread in std::fs::read_dir(format!("/proc/{}/task", process.pid))? {
            let figures = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            total += figures.split(' ').next().unwrap_or_default().parse::<f64>()?;
        }
    }
    Ok(total)
}

/// What the walks alone take for the measured ticks, in nanoseconds.
pub fn walking_time(walks: &[Walk]) -> f64 {
    let walk =
        || (0..MEASURED_TICKS).for_each(|tick| walks.iter().for_each(|walk| _ = black_box(walk.at(tick))));
    cpu_time(walk).as_nanos() as f64
}

/// A mesh that plays the trace, and its gateway.
pub async fn start_mesh(
    workload: Workload,
    seed: u64,
    has_shadow: bool,
    settings: &[(&str, String)],
) -> Result<(LiveMesh, DevProcess)> {
    let trace = [
        ("TRACE_PROGRAM", std::env::current_exe()?.display().to_string()),
        ("TRACE_CASE", workload.full_name()),
        ("TRACE_SEED", seed.to_string()),
    ];
    let pool = json!({"replicas": 1, "warm": u8::from(has_shadow)});
    let flags = ["--worker-cmd", "\"$TRACE_PROGRAM\" bench compare-worker"];
    let mesh = LiveMesh::start_in(&world_of(workload), pool, &[&trace, settings].concat(), &flags).await?;
    let gateway = mesh.manifest()?.processes.into_iter().find(|process| process.role == "gateway");
    Ok((mesh, gateway.context("the mesh has no gateway")?))
}

fn world_of(workload: Workload) -> WorldSpec {
    WorldSpec::grid(1, workload.side)
}

pub async fn measure(workload: Workload, seed: u64, variant: Variant) -> Result<Cost> {
    let settings = [
        ("NEBULA_NO_RATE_TIERS", true.to_string()),
        ("NEBULA_CLIENT_BYTES_PER_SECOND", u32::MAX.to_string()),
    ];
    let (mesh, gateway) = start_mesh(workload, seed, variant == Variant::Shadowed, &settings).await?;
    let gateway = gateway.udp.context("the gateway has no address")?;
    let static_frames = crate::bots::static_frames(&nebula_world::World::new(&world_of(workload))?);
    let open = |number: usize| {
        let (encryption, static_frames) = (Encryption::Require { pin: None }, static_frames.clone());
        Connection::open(Config {
            encryption,
            static_frames,
            compact_state: variant == Variant::Compact,
            ..Config::new(vec![gateway], number.to_string())
        })
    };
    let mut clients =
        Clients { all: (0..workload.clients).map(open).collect(), window: 0..0, delivered: 0, due: 0 };
    clients.play_until(|clients| clients.all.iter().all(|client| client.view().pawn().is_some()))?;

    let start = present() + SETTLING_TICKS;
    let (first, end) = (start + u64::from(WARM_UP_TICKS), start + u64::from(WARM_UP_TICKS + MEASURED_TICKS));
    let pawn = clients.all[0].view().pawn().context("a pawn went")?.net_id;
    clients.all[0].call(pawn, Go::BEHAVIOR, Go::METHOD, &nebula_sim::game::encode(&Go(start)))?;
    clients.window = first.wire()..end.wire();
    let mut read_at = |tick: Tick| -> Result<[f64; 3]> {
        clients.play_until(|_| present() >= tick)?;
        Ok([spent_by(&mesh, "worker")?, spent_by(&mesh, "gateway")?, clients.bytes() as f64])
    };
    let (before, after) = (read_at(first)?, read_at(end)?);
    read_at(start + u64::from(LAST_TICK) + SETTLING_TICKS)?;

    let (walks, delivered, due) = (workload.walks(seed), clients.delivered, clients.due);
    ensure!(delivered * 100 >= due * 99, "void: {delivered} of {due} updates were delivered");
    for (number, client) in clients.all.iter().enumerate() {
        let locate = |replica: &Replica| {
            let number = Reader::new(&replica.vars).get::<u32>().ok()?;
            Some((number as usize, client.view().world_position(replica)?.as_vec3()))
        };
        let held = client.view().replicas().filter_map(locate);
        check_final_world(&walks, number, held, 0.001).map_err(|error| anyhow!("void: {error}"))?;
    }

    let [workers, gateway, bytes] = std::array::from_fn(|figure| after[figure] - before[figure]);
    let (workers, delivered) = (workers - walking_time(&walks), delivered as f64);
    Ok(Cost {
        workers: workers / delivered,
        gateway: gateway / delivered,
        bytes: bytes / delivered,
        per_entity_tick: workers / (workload.entities as f64 * f64::from(MEASURED_TICKS)),
    })
}
