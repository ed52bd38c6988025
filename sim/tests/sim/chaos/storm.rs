//! Choosing faults, and ending them.

use std::time::Duration;

use nebula_sim::{Backup, Conditions, Setup, Sim};
use nebula_wire::Tick;

const FAULTS: u32 = 10;
const GATEWAYS: [&str; 2] = ["g1", "g2"];
/// A quarantine that the storm brought about takes 30 s to end.
const MEND_WITHIN_SECONDS: u32 = 45;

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

pub struct Storm {
    pub sim: Sim,
    pub rollbacks: u32,
    /// A second rollback goes to the history that the first abandoned, as when an old primary comes back.
    pub has_branches: bool,
    /// Runs every 10 ms.
    pub chore: Box<dyn FnMut(&mut Sim)>,
    backup: Backup,
    /// Faults that last, and when each ends.
    lasting: Vec<(Tick, Fault)>,
}

impl Storm {
    /// Three workers, a spare and two gateways, on a network that loses, doubles and reorders.
    pub fn gather(setup: Setup) -> Self {
        let seed = setup.seed;
        // One seed in five runs through the wrap of the wire's tick.
        let start = if seed.is_multiple_of(5) { Tick((1 << 32) - 400) } else { setup.start };
        let mut sim = Sim::new(Setup { workers: 3, warm: 1, gateways: GATEWAYS.len(), start, ..setup });
        sim.network.between_workers = Conditions::ms(seed % 3 * 8, 2).lossy(0.03);
        sim.network.gateway_to_worker = Conditions::ms(1, 1).lossy(0.02);
        sim.network.client_to_gateway = Conditions::ms(15, 5).lossy(0.02);
        sim.set_commit_time(Duration::from_millis(seed % 4 * 10));
        Self {
            backup: sim.back_up(),
            sim,
            lasting: Vec::new(),
            rollbacks: 0,
            has_branches: true,
            chore: Box::new(|_| {}),
        }
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.sim.next_random() % limit
    }

    fn choose(&mut self) -> Option<Fault> {
        let sim = &mut self.sim;
        let workers = sim.worker_ids();
        let mut containers: Vec<String> = sim.world().containers().iter().map(|it| it.id.clone()).collect();
        if sim.has_control_plane() {
            containers.extend(
                sim.rows()
                    .leases
                    .values()
                    .filter(|row| row.runtime.is_some())
                    .map(|row| row.container.clone()),
            );
        }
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
                self.rollbacks += 1;
                let next = if self.has_branches { sim.back_up() } else { self.backup.clone() };
                sim.roll_back(std::mem::replace(&mut self.backup, next));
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
            (self.chore)(&mut self.sim);
            let present = self.sim.tick();
            for (_, fault) in self.lasting.extract_if(.., |(ends, _)| *ends <= present).collect::<Vec<_>>() {
                tracing::info!("{present:?} end of {fault:?}");
                self.end(&fault);
            }
            for gateway in GATEWAYS.iter().filter(|_| present.0.is_multiple_of(30)) {
                if !self.sim.is_alive(gateway) {
                    self.sim.restart_gateway(gateway);
                }
            }
        }
    }

    pub fn rage(&mut self) {
        self.sim.until("every worker to have a shadow", is_shadowed);
        // A crash may undo what is younger than this.
        self.sim.run_ms(250);
        self.backup = self.sim.back_up();
        for _ in 0..FAULTS {
            if let Some(fault) = self.choose() {
                tracing::info!("{:?} {fault:?}", self.sim.tick());
                self.begin(fault);
            }
            let pause = self.below(1500);
            if !self.has_branches && pause.is_multiple_of(3) {
                self.backup = self.sim.back_up();
            }
            self.run_ms(pause);
        }
    }

    /// Ends every fault, and waits until `ailment` finds nothing wrong.
    pub fn heal(&mut self, ailment: impl Fn(&Sim) -> Option<String>) -> Result<(), String> {
        while !self.lasting.is_empty() {
            self.run_ms(100);
        }
        // Long enough for the checker to stop making allowances.
        self.run_ms(5500);
        let ailment = |sim: &Sim| match sim.is_settled() && is_shadowed(sim) {
            true => ailment(sim),
            false => Some(format!("{:?}", (&sim.rows().leases, &sim.rows().workers))),
        };
        for _ in 0..MEND_WITHIN_SECONDS * 10 {
            if ailment(&self.sim).is_none() {
                break;
            }
            self.run_ms(100);
        }
        let breach = self.sim.violations().into_iter().next();
        breach
            .or_else(|| ailment(&self.sim).map(|it| format!("it did not recover: {it}")))
            .map_or(Ok(()), Err)
    }
}

fn is_shadowed(sim: &Sim) -> bool {
    sim.rows().workers.values().all(|row| row.care.shadow.is_some() && row.care.restoring.is_empty())
}
