//! What the cluster's objects should say, and the writes that would make them say it. When they already do,
//! there are none.

use std::collections::BTreeSet;
use std::time::SystemTime;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::core::ApiResource;
use kube::{Resource, ResourceExt};
use nebula_api::{Mirror, carrier_of};
use nebula_world::Severity;
use serde::Serialize;

use super::pods::{POOL_LABEL, ROLE_LABEL};
use super::view::{GENERATED_LABEL, View};
use super::writer::Write;
use crate::resources::*;
use crate::{PoolState, Report, Signal, WorldState, names};

/// Missing leases are made only with `generate`.
pub(super) fn differences(
    view: &View,
    report: &Report,
    mirror: &Mirror,
    now: SystemTime,
    generate: bool,
) -> Vec<Write> {
    let statuses = Statuses { view, report, mirror, now: timestamp(now) };
    let mut writes = Vec::new();
    for world in view.worlds.iter().filter_map(|world| world.0.as_ref().ok()) {
        writes.extend(if_changed(world, world.status.as_ref(), statuses.of_world(world)));
    }
    for (name, state) in &report.pools {
        if let Some(Ok(pool)) = view.pools.get(name).map(|pool| &pool.0) {
            writes.extend(if_changed(pool, pool.status.as_ref(), statuses.of_pool(pool, state)));
        }
    }
    writes.extend(statuses.roles());
    for (position, lease) in view.leases.iter().enumerate() {
        let Ok(lease) = &lease.0 else { continue };
        let container = &lease.spec.container;
        let counts = view.lease_of[container] == position;
        let obsolete =
            !counts || (report.world == WorldState::Live && !mirror.leases.contains_key(container));
        if obsolete && lease.labels().contains_key(GENERATED_LABEL) {
            writes.push(Write::DeleteLease { name: lease.name_any(), uid: lease.uid() });
        } else {
            writes.extend(if_changed(lease, lease.status.as_ref(), statuses.of_lease(lease, counts)));
        }
    }
    if generate {
        writes.extend(statuses.missing_leases());
    }
    writes
}

/// Whole seconds, as the API server keeps them.
fn timestamp(time: SystemTime) -> Timestamp {
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    Timestamp::from_second(seconds as i64).unwrap_or_default()
}

fn if_changed<K: Resource<DynamicType = ()>, S: PartialEq + Serialize>(
    object: &K,
    old: Option<&S>,
    new: S,
) -> Option<Write> {
    (old != Some(&new)).then(|| Write::Status {
        resource: ApiResource::erase::<K>(&()),
        name: object.name_any(),
        seen: object.resource_version(),
        status: serde_json::to_value(new).expect("a status is plain data"),
    })
}

/// Builds an object's conditions, keeping the time of each whose status has not changed.
struct Conditions<'a> {
    old: &'a [Condition],
    new: Vec<Condition>,
    generation: i64,
    now: Timestamp,
}

impl Conditions<'_> {
    fn set(&mut self, type_: &str, holds: impl Into<Option<bool>>, reason: &str, message: impl Into<String>) {
        let status = holds.into().map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let same = self.old.iter().find(|old| old.type_ == type_ && old.status == status);
        self.new.push(Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: Some(self.generation),
            last_transition_time: same.map_or(Time(self.now), |same| same.last_transition_time.clone()),
        });
    }
}

struct Statuses<'a> {
    view: &'a View,
    report: &'a Report,
    mirror: &'a Mirror,
    now: Timestamp,
}

impl Statuses<'_> {
    fn conditions<'a>(&self, metadata: &ObjectMeta, old: Option<&'a Vec<Condition>>) -> Conditions<'a> {
        let generation = metadata.generation.unwrap_or_default();
        Conditions { old: old.map_or(&[], Vec::as_slice), new: Vec::new(), generation, now: self.now }
    }

    fn of_world(&self, world: &World) -> WorldStatus {
        let mut conditions =
            self.conditions(&world.metadata, world.status.as_ref().map(|status| &status.conditions));
        let chosen = self.view.worlds[0].name_any();
        let is_chosen = world.name_any() == chosen;
        let in_ledger = self.mirror.world.iter().filter(|_| is_chosen).flat_map(|live| &live.containers);
        let live = || {
            in_ledger.clone().zip(&world.spec.world.containers).take_while(|(live, own)| live.id == own.id)
        };
        let has_owner = |id| self.mirror.leases.get(id).is_some_and(|row| row.owner.is_some());
        let (containers, leased) = (live().count(), live().filter(|(live, _)| has_owner(&live.id)).count());

        let (ready, reason, message) = match &self.report.world {
            _ if !is_chosen => {
                (false, "Duplicate", format!("a namespace has one World, and {chosen} is older; delete one"))
            }
            WorldState::Invalid(problem) => (false, "Invalid", problem.clone()),
            WorldState::Incompatible(problem) => (false, "Incompatible", problem.clone()),
            WorldState::Missing | WorldState::Publishing => {
                (false, "Publishing", "the ledger does not have it yet".into())
            }
            WorldState::Live if !live().all(|(live, _)| self.view.lease_of.contains_key(&live.id)) => {
                (false, "Publishing", "its ContainerLeases are being made".into())
            }
            WorldState::Live if leased == containers => (true, "Live", "every container has a worker".into()),
            WorldState::Live if let Some(row) = self.mirror.lasting_leases().find(|row| row.quarantined) => {
                (false, "Quarantined", format!("{} is quarantined; see its ContainerLease", row.container))
            }
            WorldState::Live if self.report.pools.values().any(|pool| pool.asleep) => {
                (true, "Asleep", "nobody is playing, and a player will wake it".into())
            }
            WorldState::Live if self.report.pools.is_empty() => {
                (false, "NoPool", "create a WorkerPool to run it".into())
            }
            WorldState::Live => {
                (false, "Unleased", "some containers have no worker; see the WorkerPools".into())
            }
        };
        conditions.set("Ready", ready, reason, message);

        let findings = if is_chosen { self.report.findings.clone() } else { Vec::new() };
        match findings.first().filter(|finding| finding.severity != Severity::Note) {
            Some(first) => {
                conditions.set("Sound", false, &first.reason, format!("{}: {}", first.field, first.message))
            }
            None if is_chosen => conditions.set("Sound", true, "NoWarnings", "the validator has no warning"),
            None => {}
        }
        WorldStatus {
            findings,
            observed_generation: conditions.generation,
            containers: containers as u32,
            leased: leased as u32,
            conditions: conditions.new,
        }
    }

    fn of_pool(&self, pool: &WorkerPool, state: &PoolState) -> WorkerPoolStatus {
        let mut conditions =
            self.conditions(&pool.metadata, pool.status.as_ref().map(|status| &status.conditions));
        let clash = state.incompatible.as_ref().map(|clash| {
            format!("new workers get no leases, as {clash}; roll back, or declare it under a new name")
        });
        let (ready, reason, message) = match &state.trouble {
            _ if self.mirror.world.is_none() => (false, "NoWorld", "the mesh has no valid World yet"),
            _ if let Some(clash) = &clash => (false, "IncompatibleBuild", clash.as_str()),
            Some(trouble) if state.outdated == 0 => (false, "WorkersFailing", trouble.as_str()),
            Some(trouble) => (false, "RolloutStalled", trouble.as_str()),
            None if state.outdated > 0 => {
                (false, "RollingOut", "workers of an earlier template are being replaced")
            }
            None if state.settled => (true, "Ready", "every worker and spare is ready"),
            None => (false, "Scaling", "workers are starting, or containers are moving"),
        };
        conditions.set("Ready", ready, reason, message);

        match (&state.trouble, &state.held) {
            _ if clash.is_some() => conditions.set("Progressing", false, "IncompatibleBuild", message),
            (Some(trouble), _) if state.outdated > 0 => {
                let message = format!("new workers do not start, so the old ones carry on: {trouble}");
                conditions.set("Progressing", false, "RolloutStalled", message);
            }
            (Some(trouble), _) => conditions.set("Progressing", false, "WorkersFailing", trouble),
            (_, Some(held)) => {
                let message = format!("the lease of {held} has `hold`, which keeps its old worker running");
                conditions.set("Progressing", false, "HeldContainer", message);
            }
            _ if state.outdated > 0 => conditions.set("Progressing", true, "RollingOut", message),
            _ => conditions.set("Progressing", true, "UpToDate", "every worker runs the present template"),
        }
        match (&state.limit, &pool.spec.autoscaling) {
            (Some((reason, message)), Some(_)) => conditions.set("ScalingLimited", true, reason, message),
            (_, Some(_)) => conditions.set(
                "ScalingLimited",
                false,
                "Autoscaling",
                "tick times set the size; spec.replicas is unused",
            ),
            (_, None) => conditions.set("ScalingLimited", false, "FixedSize", "spec.replicas sets the size"),
        }
        match &state.signal {
            Signal::Heartbeats => {}
            Signal::Awaited => conditions.set(
                "MetricsAvailable",
                None,
                "Querying",
                "Prometheus has no data on every worker yet",
            ),
            Signal::Prometheus => {
                conditions.set("MetricsAvailable", true, "Prometheus", "tick times come from Prometheus")
            }
            Signal::Fallback(reason, cause) => {
                let message = format!("{cause}; heartbeats stand in, and the pool will not shrink");
                conditions.set("MetricsAvailable", false, reason, message);
            }
        }
        WorkerPoolStatus {
            observed_generation: conditions.generation,
            desired: state.desired as u32,
            replicas: state.active.len() as u32,
            warm: state.warm as u32,
            starting: state.starting as u32,
            draining: state.draining as u32,
            outdated: state.outdated as u32,
            selector: format!("{POOL_LABEL}={},{ROLE_LABEL}=active", pool.name_any()),
            reason: state.reason.clone(),
            conditions: conditions.new,
        }
    }

    fn of_lease(&self, lease: &ContainerLease, counts: bool) -> ContainerLeaseStatus {
        let mut conditions =
            self.conditions(&lease.metadata, lease.status.as_ref().map(|status| &status.conditions));
        let (spec, id) = (&lease.spec, &lease.spec.container);
        let row = self.mirror.leases.get(id).filter(|_| counts);
        let worker = row.and_then(|row| self.mirror.workers.get(row.owner.as_ref()?));
        match (row, worker) {
            _ if !counts => {
                let first = self.view.leases[self.view.lease_of[id]].name_any();
                conditions.set(
                    "Ready",
                    false,
                    "Duplicate",
                    format!("the lease {first} is for the same container, and is older"),
                );
            }
            (None, _) => {
                conditions.set("Ready", false, "UnknownContainer", format!("the World has no container {id}"))
            }
            (Some(row), _) if row.quarantined => {
                let message =
                    format!("{}; it is retried by itself, or now with `nebula-mesh move`", row.reason);
                conditions.set("Ready", false, "Quarantined", message)
            }
            (_, None) => {
                conditions.set("Ready", false, "NoOwner", "no worker runs the container; see its WorkerPool")
            }
            (_, Some(_)) => conditions.set("Ready", true, "Leased", "a worker runs the container"),
        }
        if let Some(worker) = worker {
            let pool = &spec.pool;
            let crowded = self.report.pools.get(&worker.pool).is_some_and(|state| state.crowded.contains(id));
            let (honoured, reason, message) = if pool != DEFAULT_POOL && !self.report.pools.contains_key(pool)
            {
                (
                    false,
                    "UnknownPool",
                    format!("no WorkerPool is named {pool}, so another runs the container"),
                )
            } else if self.view.desired.pool_for(Some(spec)).is_some_and(|wished| wished != worker.pool) {
                (
                    false,
                    "OtherPool",
                    "the container is held, was moved by hand, or waits for a worker in its pool".into(),
                )
            } else if crowded {
                (false, "SharedWorker", "the pool needs one more worker to give the container its own".into())
            } else {
                (true, "AsWished", "the container runs where the spec wishes".into())
            };
            conditions.set("Honoured", honoured, reason, message);
        }
        ContainerLeaseStatus {
            observed_generation: conditions.generation,
            owner: row.and_then(|row| row.owner.clone()),
            target: row.and_then(|row| row.target.clone()),
            epoch: row.map(|row| row.epoch as i64),
            state: row.map(|row| row.state.as_str().into()),
            reason: row.map(|row| row.reason.clone()).filter(|reason| !reason.is_empty()),
            conditions: conditions.new,
        }
    }

    /// `/scale` selects by this label, which leaves spares out.
    fn roles(&self) -> impl Iterator<Item = Write> {
        self.view.pods.iter().filter(|pod| pod.meta().deletion_timestamp.is_none()).filter_map(|pod| {
            let (name, labels) = (pod.name_any(), pod.labels());
            let role = if self.report.pools.get(labels.get(POOL_LABEL)?)?.active.contains(&name) {
                "active"
            } else {
                "spare"
            };
            let differs = labels.get(ROLE_LABEL).is_none_or(|label| label != role);
            differs.then(|| Write::Role { name, seen: pod.resource_version(), role })
        })
    }

    fn missing_leases(&self) -> Vec<Write> {
        let containers =
            self.mirror.lasting_leases().map(|row| &row.container).filter(|id| carrier_of(id).is_none());
        let missing = containers.filter(|id| !self.view.lease_of.contains_key(*id));
        let missing: Vec<&String> = missing.collect();
        let Some(world) = self.view.worlds.first().filter(|_| !missing.is_empty()) else { return Vec::new() };
        let taken: BTreeSet<String> = self.view.leases.iter().map(|lease| lease.name_any()).collect();
        let create = |id: &String| {
            let name =
                if names::is_legal(id) && !taken.contains(id) { id.clone() } else { names::hashed(id) };
            let mut lease = ContainerLease::new(&name, ContainerLeaseSpec::new(id));
            lease.labels_mut().insert(GENERATED_LABEL.into(), "true".into());
            lease.owner_references_mut().extend(world.owner_ref(&()));
            Write::CreateLease(Box::new(lease))
        };
        missing.into_iter().map(create).collect()
    }
}
