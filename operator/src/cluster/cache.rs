//! Watches that keep a copy of the namespace's objects.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::core::DeserializeGuard;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use nebula_api::root_cause;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::pods::POOL_LABEL;
use crate::resources::{ContainerLease, WorkerPool, World};

/// The server ends each watch after this long, and the client gives up on one that is silent for 5 s more.
/// So a connection that died without a word costs seconds.
const WATCH_SECONDS: u32 = 15;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// An object that cannot be read stays in its cache as an error, and so does not end the watch for the rest.
pub(super) type Cache<K> = Store<DeserializeGuard<K>>;

pub(super) struct Caches {
    pub worlds: Cache<World>,
    pub pools: Cache<WorkerPool>,
    pub leases: Cache<ContainerLease>,
    pub pods: Cache<Pod>,
    changed: Arc<Notify>,
}

impl Caches {
    pub fn watch(client: &Client, namespace: &str) -> Self {
        let changed = Arc::new(Notify::new());
        let all = watcher::Config::default().timeout(WATCH_SECONDS).page_size(200);
        Self {
            worlds: watch(client, namespace, all.clone(), &changed, |_| {}),
            pools: watch(client, namespace, all.clone(), &changed, |_| {}),
            leases: watch(client, namespace, all.clone(), &changed, |_| {}),
            pods: watch(client, namespace, all.labels(POOL_LABEL), &changed, super::pods::trim),
            changed,
        }
    }

    pub fn are_filled(&self) -> bool {
        is_filled(&self.worlds) && is_filled(&self.pools) && is_filled(&self.leases) && is_filled(&self.pods)
    }

    /// Cancel safe.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}

fn is_filled<K: Resource<DynamicType = ()> + Clone + 'static>(cache: &Cache<K>) -> bool {
    matches!(cache.wait_until_ready().now_or_never(), Some(Ok(())))
}

fn watch<K>(
    client: &Client,
    namespace: &str,
    config: watcher::Config,
    changed: &Arc<Notify>,
    trim: fn(&mut K),
) -> Cache<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    let (cache, writer) = reflector::store();
    let events = watcher(Api::<DeserializeGuard<K>>::namespaced(client.clone(), namespace), config).modify(
        move |object| {
            let metadata = object.meta_mut();
            (metadata.managed_fields, metadata.annotations) = (None, None);
            match &mut object.0 {
                Ok(object) => trim(object),
                Err(invalid) => {
                    tracing::warn!(name = invalid.metadata.name, "cannot read a {}: {invalid}", K::kind(&()))
                }
            }
        },
    );
    let (mut events, changed) = (events.reflect(writer).boxed(), changed.clone());
    tokio::spawn(async move {
        let mut last_error = None;
        while let Some(event) = events.next().await {
            let Err(error) = event else {
                last_error = None;
                changed.notify_one();
                continue;
            };
            let cause = root_cause(&error);
            if last_error.replace(cause.clone()) != Some(cause.clone()) {
                tracing::warn!("cannot watch {}, and will keep trying: {cause}", K::plural(&()));
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    });
    cache
}
