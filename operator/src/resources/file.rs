//! The resources in a file, for running without Kubernetes.

use nebula_world::{FileError, Manifest};

use super::{ContainerLeaseSpec, DEFAULT_POOL, WorkerPoolSpec};
use crate::{Desired, DesiredPool};

impl Desired {
    /// Reads and checks a World with its pools and leases.
    pub fn from_manifest(manifest: &Manifest) -> Result<Self, FileError> {
        let documents = manifest.documents()?;
        let of_kind = |kind| documents.iter().filter(move |document| document.kind() == kind);
        let known = ["World", "WorkerPool", "ContainerLease"];
        if let Some(other) = documents.iter().find(|document| !known.contains(&document.kind())) {
            let cause = format!("`kind` must be World, WorkerPool or ContainerLease, not {:?}", other.kind());
            return Err(other.error("kind", cause));
        }
        for document in of_kind("World").chain(of_kind("ContainerLease")) {
            if document.name().is_ok_and(|name| !crate::names::is_legal(name)) {
                let cause = "a name must be at most 253 lower-case letters, digits, `-` and `.`, with a letter or a digit at each end";
                return Err(document.error("metadata.name", cause));
            }
        }
        let world = manifest.world()?;

        let mut desired = Self::default();
        for document in of_kind("WorkerPool") {
            let name = document.name()?;
            if !crate::names::is_legal(name) || name.len() > 57 {
                let cause = "a pool's name must be at most 57 lower-case letters, digits, `-` and `.`";
                return Err(document.error("metadata.name", cause));
            }
            let spec: WorkerPoolSpec = document.spec()?;
            spec.check().map_err(|(field, cause)| document.error(&format!("spec.{field}"), cause))?;
            if desired.pools.insert(name.into(), DesiredPool::new(spec)).is_some() {
                return Err(document.error("metadata.name", format!("two pools are named {name:?}")));
            }
        }
        let ids: std::collections::BTreeSet<&str> =
            world.containers.iter().map(|spec| spec.id.as_str()).collect();
        for document in of_kind("ContainerLease") {
            let spec: ContainerLeaseSpec = document.spec()?;
            let (id, pool) = (spec.container.clone(), &spec.pool);
            if !ids.contains(id.as_str()) {
                return Err(document.error("spec.container", format!("the World has no container {id:?}")));
            }
            // A file without pools leaves them to the chart.
            if pool != DEFAULT_POOL && !desired.pools.is_empty() && !desired.pools.contains_key(pool) {
                return Err(
                    document.error("spec.pool", format!("no WorkerPool in the file is named {pool:?}"))
                );
            }
            if desired.leases.insert(id.clone(), spec).is_some() {
                return Err(document.error("spec.container", format!("{id:?} has a lease already")));
            }
        }
        Ok(Self { world: Some(world), ..desired })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\
apiVersion: nebula.mesh/v1alpha1
kind: World
spec: {containers: [{id: hangar, center: [0, 5, 0], size: [40, 10, 40]}]}
---
apiVersion: nebula.mesh/v1alpha1
kind: WorkerPool
metadata: {name: big}
spec:
  warm: 1
  autoscaling:
    maxWorkers: 8
    prometheus: {url: \"http://prometheus:9090\"}
  template: {spec: {nodeSelector: {disk: fast}}}
---
apiVersion: nebula.mesh/v1alpha1
kind: ContainerLease
spec: {container: hangar, pool: big, hold: true}
status: {owner: big-x7k2p, epoch: 3, state: active}
";

    fn read(text: &str) -> Result<Desired, FileError> {
        Desired::from_manifest(&Manifest::parse("mesh.yaml", text.into())?)
    }

    #[test]
    fn a_file_gets_the_same_defaults_as_a_cluster() {
        let desired = read(FILE).unwrap();
        let pool = &desired.pools["big"].spec;
        let scaling = pool.autoscaling.as_ref().unwrap();
        assert_eq!(
            (pool.replicas, pool.warm, scaling.min_workers, scaling.target_p99_tick_ms),
            (1, 1, 1, 12.0)
        );
        assert!(desired.leases["hangar"].hold);
    }

    #[test]
    fn mistakes_in_pools_and_leases_name_their_line() {
        let cases = [
            ("maxWorkers", "maxWorker", "mesh.yaml:11: unknown key `maxWorker`; did you mean `maxWorkers`?"),
            (
                "maxWorkers: 8",
                "maxWorkers: 0",
                "mesh.yaml:11: `autoscaling.maxWorkers` must be from 1 to 10000",
            ),
            ("warm: 1", "warm: -1", "mesh.yaml:9: `spec.warm`: invalid value"),
            ("http://prometheus", "prometheus", "mesh.yaml:12: `url` must be"),
            ("kind: WorkerPool", "kind: Workerpool", "mesh.yaml:6: `kind` must be"),
            ("container: hangar", "container: hanger", "mesh.yaml:17: the World has no container \"hanger\""),
            ("kind: World", "kind: World\nmetadata: {name: My_World}", "mesh.yaml:3: a name must be"),
            ("pool: big", "pool: bog", "mesh.yaml:17: no WorkerPool"),
        ];
        for (from, to, expected) in cases {
            let error = read(&FILE.replace(from, to)).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
