//! Every fault that the simulator has, at random and overlapping. Then the mesh is healed, and must recover.
//!
//! `SIM_SEEDS=N` runs N seeds, and `SIM_SEED=N` replays one, with the logs that `RUST_LOG` asks for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use nebula::Safeguards;
use nebula_sim::game::Walker;
use nebula_sim::{Backup, Conditions, Player, Setup, Sim};
use nebula_wire::Tick;
use nebula_world::WorldSpec;
use tracing_subscriber::EnvFilter;

use crate::support::*;

const PLAYERS: usize = 4;
const WALKERS: usize = 4 * 4;
const FAULTS: u32 = 10;
const GATEWAYS: [&str; 2] = ["g1", "g2"];

/// Each of these once failed.
const PAST_FAILURES: &[u64] = &[];

#[derive(Clone, Debug)]
enum Fault {
    Move {
        container: String,
        to: String,
    },
    Terminate(String),
    Kill(String),
    Freeze(String),
    Isolate(String),
    CutFromLedger(String),
    /// One way.
    Cut(String, String),
    Skew(String, i64),
    ControlPlaneOutage,
    OperatorOutage,
    Rollback,
}

struct Storm {
    sim: Sim,
    backup: Backup,
    /// Faults that last, and when each ends.
    lasting: Vec<(Tick, Fault)>,
}

impl Storm {
    fn new(seed: u64, safeguards: Safeguards) -> Self {
        // One seed in five runs through the wrap of the wire's tick.
        let start = if seed.is_multiple_of(5) { Tick((1 << 32) - 400) } else { Setup::default().start };
        let world = WorldSpec::grid(2, 15.0);
        let setup =
            Setup { seed, world, workers: 3, warm: 1, gateways: 2, safeguards, start, ..Setup::default() };
        let mut sim = Sim::new(setup.with_walkers(WALKERS as u32 / 4));
        sim.network.between_workers = Conditions::ms(seed % 3 * 8, 2).lossy(0.03);
        sim.network.gateway_to_worker = Conditions::ms(1, 1).lossy(0.02);
        sim.network.client_to_gateway = Conditions::ms(15, 5).lossy(0.02);
        sim.set_commit_time(Duration::from_millis(seed % 4 * 10));
        sim.join(PLAYERS);
        sim.players.iter_mut().enumerate().for_each(|(lane, player)| player.route = shuttle(lane));
        sim.until("every worker to have a shadow", is_shadowed);
        // A crash may undo a join that is younger than this.
        sim.run_ms(250);
        Self { backup: sim.back_up(), sim, lasting: Vec::new() }
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.sim.next_random() % limit
    }

    fn choose(&mut self) -> Option<Fault> {
        let sim = &mut self.sim;
        let workers = sim.worker_ids();
        let containers: Vec<String> = sim.world().containers().iter().map(|it| it.id.clone()).collect();
        let (worker, other) = (sim.pick(&workers)?.clone(), sim.pick(&workers)?.clone());
        let (container, gateway) = (sim.pick(&containers)?.clone(), sim.pick(&GATEWAYS)?.to_string());
        let faults = [
            Fault::Move { container: container.clone(), to: worker.clone() },
            Fault::Move { container, to: other.clone() },
            Fault::Terminate(worker.clone()),
            Fault::Kill(worker.clone()),
            Fault::Kill(other.clone()),
            Fault::Freeze(worker.clone()),
            Fault::Isolate(worker.clone()),
            Fault::CutFromLedger(worker.clone()),
            Fault::Cut(worker.clone(), other),
            Fault::Cut(worker.clone(), gateway.clone()),
            Fault::Cut(gateway.clone(), worker.clone()),
            Fault::Skew(worker, *sim.pick(&[-30_000, -100, 100, 30_000])?),
            Fault::Terminate(gateway.clone()),
            Fault::Kill(gateway.clone()),
            Fault::Freeze(gateway),
            Fault::ControlPlaneOutage,
            Fault::OperatorOutage,
            Fault::Rollback,
        ];
        sim.pick(&faults).cloned()
    }

    fn begin(&mut self, fault: Fault) {
        let sim = &mut self.sim;
        match &fault {
            Fault::Move { container, to } if sim.has_control_plane() => {
                _ = sim.ledger().move_container(container, to)
            }
            Fault::Move { .. } => {}
            Fault::Terminate(id) => sim.terminate(id),
            Fault::Kill(id) => sim.kill(id),
            Fault::Freeze(id) => sim.freeze(id, true),
            Fault::Isolate(id) => sim.isolate(id),
            Fault::CutFromLedger(id) => sim.cut_from_ledger(id),
            Fault::Cut(from, to) => sim.cut(from, to),
            Fault::Skew(id, ms) => sim.skew(id, *ms),
            Fault::ControlPlaneOutage => sim.stop_control_plane(),
            Fault::OperatorOutage => sim.stop_operator(),
            Fault::Rollback => {
                let newer = sim.back_up();
                sim.roll_back(std::mem::replace(&mut self.backup, newer));
            }
        }
        let ends = self.sim.tick() + self.below(240);
        self.lasting.push((ends, fault));
    }

    fn end(&mut self, fault: &Fault) {
        let sim = &mut self.sim;
        match fault {
            Fault::Freeze(id) => sim.freeze(id, false),
            Fault::Isolate(_) | Fault::CutFromLedger(_) | Fault::Cut(..) => sim.reconnect(),
            Fault::Skew(id, _) => sim.skew(id, 0),
            Fault::ControlPlaneOutage if !sim.has_control_plane() => sim.start_control_plane(),
            Fault::OperatorOutage => sim.start_operator(),
            _ => {}
        }
    }

    fn run_ms(&mut self, ms: u64) {
        for _ in 0..ms / 10 {
            self.sim.run_ms(10);
            let present = self.sim.tick();
            for (_, fault) in self.lasting.extract_if(.., |(ends, _)| *ends <= present).collect::<Vec<_>>() {
                println!("{present:?} end of {fault:?}");
                self.end(&fault);
            }
            for gateway in GATEWAYS.iter().filter(|_| present.0.is_multiple_of(30)) {
                if !self.sim.is_alive(gateway) {
                    self.sim.restart_gateway(gateway);
                }
            }
        }
    }

    fn rage(&mut self) {
        for _ in 0..FAULTS {
            if let Some(fault) = self.choose() {
                println!("{:?} {fault:?}", self.sim.tick());
                self.begin(fault);
            }
            let pause = self.below(1500);
            self.run_ms(pause);
        }
    }

    #[track_caller]
    fn heal(&mut self) {
        while !self.lasting.is_empty() {
            self.run_ms(100);
        }
        // Long enough for the checker to stop making allowances.
        self.run_ms(5500);
        let is_mended = (0..MEND_WITHIN_SECONDS * 10).any(|_| {
            self.run_ms(100);
            ailment(&self.sim).is_none()
        });
        self.sim.assert_rules_held();
        assert!(is_mended, "it did not recover: {}", ailment(&self.sim).unwrap_or_default());
    }
}

/// A quarantine that the storm brought about takes 30 s to end.
const MEND_WITHIN_SECONDS: u32 = 45;

fn is_shadowed(sim: &Sim) -> bool {
    sim.rows().workers.values().all(|row| row.care.shadow.is_some() && row.care.restoring.is_empty())
}

fn ailment(sim: &Sim) -> Option<String> {
    let owned = || sim.workers().flat_map(|worker| worker.owned()).map(|(entity, ..)| entity);
    let (walkers, all) = (owned().filter(|entity| entity.is::<Walker>()).count(), owned().count());
    let is_playing = |player: &Player| {
        let is_current =
            player.sighting.as_ref().is_some_and(|sighting| (sim.tick() - sighting.tick).abs() < 10);
        is_current && player.client.view().replicas().len() == all
    };
    let is_intact = sim.double_faults() == 0;
    if !(sim.is_settled() && is_shadowed(sim)) {
        Some(format!("{:#?}", (&sim.rows().leases, &sim.rows().workers)))
    } else if all - walkers != PLAYERS || is_intact && walkers != WALKERS {
        Some(format!(
            "there are {walkers} walkers, and pawns {:?}",
            Vec::from_iter(owned().filter_map(|it| Some((it.id(), it.owner()?))))
        ))
    } else if let Some(player) = sim.players.iter().find(|player| !is_playing(player)) {
        let (seen, status) = (player.client.view().replicas().len(), player.client.join_status());
        Some(format!(
            "on {:?} a player sees {seen} of {all} entities: {status:?}, {:?}",
            sim.tick(),
            player.sighting
        ))
    } else {
        let has_new_pawn = sim.players.iter().any(|player| player.pawn_changes > 0);
        (is_intact && has_new_pawn).then(|| "a player has a new pawn".into())
    }
}

/// Returns the mesh, or why the seed failed.
fn weather(seed: u64, safeguards: Safeguards) -> Result<Sim, String> {
    println!("seed {seed}");
    let run = catch_unwind(AssertUnwindSafe(|| {
        let mut storm = Storm::new(seed, safeguards);
        storm.rage();
        storm.heal();
        storm.sim
    }));
    run.map_err(|panic| panic.downcast_ref::<String>().cloned().unwrap_or_default())
}

#[test]
fn the_rules_hold_through_any_storm_and_the_mesh_recovers() {
    let seeds: Vec<u64> = match std::env::var("SIM_SEED") {
        Ok(seed) => {
            tracing_subscriber::fmt::fmt()
                .with_env_filter(EnvFilter::from_default_env())
                .without_time()
                .with_ansi(false)
                .with_test_writer()
                .init();
            vec![seed.parse().expect("SIM_SEED is a number")]
        }
        Err(_) => seeds(12).chain(PAST_FAILURES.iter().copied()).collect(),
    };
    let (mut failed, mut intact) = (Vec::new(), 0);
    for &seed in &seeds {
        match weather(seed, Safeguards::default()) {
            Ok(sim) => intact += usize::from(sim.double_faults() == 0),
            Err(_) => failed.push(seed),
        }
    }
    println!("{} seeds, of which {intact} were allowed to lose nothing", seeds.len());
    assert!(failed.is_empty(), "replay with SIM_SEED: {failed:?}");
    assert!(intact >= seeds.len() / 4, "too few storms spared every shadow to show that nothing is lost");
}

#[test]
fn a_storm_replays_exactly() {
    let digest = |seed| weather(seed, Safeguards::default()).unwrap().network.digest;
    assert_eq!(digest(3), digest(3));
}
