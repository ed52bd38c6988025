//! The cluster's objects, read as the orchestrator's input.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::core::DeserializeGuard;
use kube::{Resource, ResourceExt};
use serde_json::{Map, Value};

use super::cache::{Cache, Caches};
use super::pods::{self, Template};
use crate::resources::{ContainerLease, WorkerPool, World};
use crate::{Desired, DesiredPool, Instance, Subject};

/// Marks the leases that the operator made.
pub(super) const GENERATED_LABEL: &str = "nebula.mesh/generated";

pub(super) type Object<K> = Arc<DeserializeGuard<K>>;

pub(super) struct View {
    pub desired: Desired,
    pub instances: Vec<Instance>,
    /// Oldest first. The first is the mesh's.
    pub worlds: Vec<Object<World>>,
    pub pools: BTreeMap<String, Object<WorkerPool>>,
    pub leases: Vec<Object<ContainerLease>>,
    /// By container, the position in `leases` of the one that counts: a user's before the operator's, then
    /// the oldest.
    pub lease_of: BTreeMap<String, usize>,
    pub pods: Vec<Object<Pod>>,
    templates: BTreeMap<String, Template>,
}

impl View {
    pub fn new(caches: &Caches, base_template: &Map<String, Value>) -> Self {
        let mut desired = Desired::default();
        let mut worlds = oldest_first(&caches.worlds);
        // Creation times are whole seconds. Of Worlds made in the same one, that in use must stay first.
        worlds.sort_by_key(|world| {
            let status = world.0.as_ref().ok().and_then(|world| world.status.as_ref());
            (world.creation_timestamp(), status.is_none_or(|status| status.containers == 0))
        });
        desired.world =
            worlds.first().and_then(|world| world.0.as_ref().ok()).map(|world| world.spec.world.clone());

        let pools: BTreeMap<_, _> =
            oldest_first(&caches.pools).into_iter().map(|pool| (pool.name_any(), pool)).collect();
        let mut templates = BTreeMap::new();
        for (name, pool) in &pools {
            let wish = match &pool.0 {
                Ok(pool) => {
                    let template = Template::new(base_template, &pool.spec.template);
                    let revision = template.revision.clone();
                    templates.insert(name.clone(), template);
                    DesiredPool { spec: pool.spec.clone(), revision, frozen: false }
                }
                Err(_) => DesiredPool { frozen: true, ..DesiredPool::default() },
            };
            desired.pools.insert(name.clone(), wish);
        }

        let mut leases = oldest_first(&caches.leases);
        leases.sort_by_key(|lease| lease.labels().contains_key(GENERATED_LABEL));
        let mut lease_of = BTreeMap::new();
        for (position, lease) in leases.iter().enumerate() {
            if let Ok(lease) = &lease.0
                && !lease_of.contains_key(&lease.spec.container)
            {
                lease_of.insert(lease.spec.container.clone(), position);
                desired.leases.insert(lease.spec.container.clone(), lease.spec.clone());
            }
        }

        // A pod with our label that no pool made is somebody else's.
        let mut pods = caches.pods.state();
        pods.retain(|pod| pod.labels().contains_key(pods::REVISION_LABEL));
        let instances = pods.iter().filter_map(|pod| pod.0.as_ref().ok()).map(pods::instance).collect();
        Self { desired, instances, worlds, pools, leases, lease_of, pods, templates }
    }

    pub fn new_pod(&self, pool: &str, id: &str) -> Value {
        self.templates[pool].pod(pool, id, self.pools[pool].controller_owner_ref(&()))
    }

    pub fn reference(&self, subject: &Subject) -> Option<ObjectReference> {
        match subject {
            Subject::Pool(name) => Some(self.pools.get(name)?.object_ref(&())),
            Subject::Runtime => None,
            Subject::Container(id) => Some(self.leases[*self.lease_of.get(id)?].object_ref(&())),
        }
    }
}

/// Leaves out those that are being deleted.
fn oldest_first<K: Resource<DynamicType = ()> + Clone + 'static>(cache: &Cache<K>) -> Vec<Object<K>> {
    let mut objects = cache.state();
    objects.retain(|object| object.meta().deletion_timestamp.is_none());
    objects.sort_by(|a, b| {
        let (a, b) = (a.meta(), b.meta());
        (&a.creation_timestamp, &a.name).cmp(&(&b.creation_timestamp, &b.name))
    });
    objects
}
