mod placement;
mod scaling;

use nebula_world::{World, WorldSpec};

use crate::{Balance, Goal, Map, Owner, Placement, Plan, Planner, Problem, Worker};

struct Pool {
    map: Map,
    problem: Problem,
}

impl Pool {
    fn new(spec: &WorldSpec, costs: impl IntoIterator<Item = f64>, workers: usize) -> Self {
        let containers = costs.into_iter().zip(0..spec.containers.len() as u16);
        let containers =
            containers.map(|(cost_ms, container)| Placement { container, cost_ms, ..Placement::default() });
        let workers = vec![Worker::default(); workers];
        let problem = Problem { containers: containers.collect(), workers, ..Problem::default() };
        Self { map: Map::new(&World::new(spec).unwrap()), problem }
    }

    /// Containers side by side, with these costs and owners.
    fn row(costs: &[f64], owners: &[usize], workers: usize) -> Self {
        let mut pool = Self::new(&row(costs.len()), costs.iter().copied(), workers);
        for (placement, &owner) in pool.problem.containers.iter_mut().zip(owners) {
            placement.owner = Owner::Worker(owner);
        }
        pool
    }

    fn planner(&self) -> Planner<'_> {
        Planner::new(&self.map, &self.problem)
    }

    /// Plans, and carries the plan out.
    fn place(&mut self, workers: usize, balance: Balance) -> Plan {
        let plan = self.planner().place(Goal { workers, balance, roll: true });
        for step in &plan.moves {
            self.problem.containers[usize::from(step.container)].owner = Owner::Worker(step.to);
        }
        plan
    }

    fn owners(&self) -> Vec<usize> {
        let owner = |placement: &Placement| match placement.owner {
            Owner::Worker(worker) => worker,
            other => panic!("container {} belongs to {other:?}", placement.container),
        };
        self.problem.containers.iter().map(owner).collect()
    }
}

fn row(length: usize) -> WorldSpec {
    let mut spec = WorldSpec::grid(length, 40.0);
    spec.containers.truncate(length);
    spec
}
