//! Carries out writes to the API server, a few at a time, without ever holding up the loop.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{ApiResource, DynamicObject, Request};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::metrics::Metrics;
use super::pods::ROLE_LABEL;
use super::{MANAGER, REQUEST_TIMEOUT, describe};
use crate::resources::ContainerLease;
use crate::{Note, StartFailure};

const MOST_IN_FLIGHT: usize = 8;
const MOST_QUEUED_EVENTS: usize = 512;
/// A write is not repeated on the same version of an object for this long: the cache needs a moment to show
/// it, and one that fails must not be hammered.
const REPEAT_AFTER: Duration = Duration::from_secs(3);
/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;

pub(super) enum Write {
    CreatePod {
        id: String,
        pod: Value,
    },
    DeletePod(String),
    /// `seen` is the version of the object that the write was decided on.
    Role {
        name: String,
        seen: Option<String>,
        role: &'static str,
    },
    Status {
        resource: ApiResource,
        name: String,
        seen: Option<String>,
        status: Value,
    },
    CreateLease(Box<ContainerLease>),
    DeleteLease {
        name: String,
        uid: Option<String>,
    },
    Event {
        regarding: Box<ObjectReference>,
        note: Note,
        at: SystemTime,
    },
}

/// A kind and a name.
type Target = (String, String);

impl Write {
    fn target(&self) -> Target {
        let (kind, name) = match self {
            Self::CreatePod { id: name, .. } | Self::DeletePod(name) | Self::Role { name, .. } => {
                ("Pod", name.clone())
            }
            Self::Status { resource, name, .. } => (resource.kind.as_str(), name.clone()),
            Self::CreateLease(lease) => ("ContainerLease", lease.name_any()),
            Self::DeleteLease { name, .. } => ("ContainerLease", name.clone()),
            Self::Event { note, .. } => ("Event", note.reason.into()),
        };
        (kind.into(), name)
    }

    fn seen(&self) -> Option<&String> {
        match self {
            Self::Role { seen, .. } | Self::Status { seen, .. } => seen.as_ref(),
            _ => None,
        }
    }
}

struct Failure {
    cause: String,
    /// The API server judged the request, rather than failing to serve it.
    refused: bool,
}

struct Attempt {
    seen: Option<String>,
    /// `None` while it is in flight.
    ended_at: Option<Instant>,
}

pub(super) struct Writer {
    connection: Connection,
    /// In order of urgency. The orchestrator bounds the first, and the number of objects the second.
    pods: VecDeque<Write>,
    differences: VecDeque<Write>,
    events: VecDeque<Write>,
    attempts: BTreeMap<Target, Attempt>,
    in_flight: FuturesUnordered<BoxFuture<'static, (Write, Result<(), Failure>)>>,
    metrics: Metrics,
    warned_at: Option<Instant>,
}

impl Writer {
    pub fn new(client: Client, namespace: &str, instance: &str, metrics: Metrics) -> Self {
        Self {
            connection: Connection { client, namespace: namespace.into(), instance: instance.into() },
            pods: VecDeque::new(),
            differences: VecDeque::new(),
            events: VecDeque::new(),
            attempts: BTreeMap::new(),
            in_flight: FuturesUnordered::new(),
            metrics,
            warned_at: None,
        }
    }

    pub fn push(&mut self, write: Write) {
        let is_delete = |write: &Write| matches!(write, Write::DeletePod(_));
        if !self.pods.iter().any(|queued| is_delete(queued) && queued.target() == write.target()) {
            self.pods.push_back(write);
        }
    }

    pub fn push_event(&mut self, write: Write) {
        if self.events.len() < MOST_QUEUED_EVENTS {
            self.events.push_back(write);
        } else {
            self.metrics.events_dropped.inc();
        }
    }

    /// Replaces the queued differences with those that are left now.
    pub fn converge(&mut self, mut differences: Vec<Write>) {
        let now = Instant::now();
        self.attempts.retain(|_, attempt| attempt.ended_at.is_none_or(|ended| now - ended < REPEAT_AFTER));
        differences.retain(|write| {
            let attempt = self.attempts.get(&write.target());
            attempt.is_none_or(|attempt| attempt.ended_at.is_some() && attempt.seen.as_ref() != write.seen())
        });
        self.differences = differences.into();
    }

    /// Works through the queues. Returns only when a pod cannot be created: its name, and why. Cancel safe.
    pub async fn work(&mut self) -> (String, StartFailure) {
        loop {
            self.launch();
            let Some((write, result)) = self.in_flight.next().await else {
                return std::future::pending().await;
            };
            let (now, target) = (Instant::now(), write.target());
            if let Some(attempt) = self.attempts.get_mut(&target) {
                attempt.ended_at = Some(now);
            }
            let (Err(Failure { cause, refused }), (kind, name)) = (result, target) else { continue };
            self.metrics.api_errors.with_label_values(&[&kind]).inc();
            if let Write::CreatePod { id, .. } = write {
                // Without the name, the next pod's failure reads the same, and the status stays as it is.
                let cause = cause.replace(&format!(" {id:?}"), "");
                return (id, StartFailure { cause, passing: !refused });
            }
            if self.warned_at.is_none_or(|warned| now - warned >= REPEAT_AFTER) {
                self.warned_at = Some(now);
                tracing::warn!("cannot write the {kind} {name}: {cause}");
            }
        }
    }

    fn launch(&mut self) {
        while self.in_flight.len() < MOST_IN_FLIGHT {
            let write = if let Some(write) = self.pods.pop_front() {
                write
            } else if let Some(write) = self.differences.pop_front() {
                self.attempts.insert(write.target(), Attempt { seen: write.seen().cloned(), ended_at: None });
                write
            } else if let Some(write) = self.events.pop_front() {
                write
            } else {
                return;
            };
            self.metrics.api_writes.with_label_values(&[&write.target().0]).inc();
            let connection = self.connection.clone();
            self.in_flight.push(Box::pin(async move {
                let creates = matches!(write, Write::CreatePod { .. } | Write::CreateLease(_));
                let result = match tokio::time::timeout(REQUEST_TIMEOUT, connection.perform(&write)).await {
                    // The object went away, or came, before the cache knew.
                    Ok(Err(kube::Error::Api(status))) if status.is_not_found() && !creates => Ok(()),
                    Ok(Err(kube::Error::Api(status))) if status.is_already_exists() => Ok(()),
                    Ok(result) => result.map_err(|error| Failure {
                        cause: describe(&error),
                        refused: matches!(&error, kube::Error::Api(status) if matches!(status.code, 400 | 403 | 422)),
                    }),
                    Err(_) => Err(Failure { cause: "the API server did not answer".into(), refused: false }),
                };
                (write, result)
            }));
        }
    }
}

#[derive(Clone)]
struct Connection {
    client: Client,
    namespace: String,
    instance: String,
}

impl Connection {
    fn api<K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn perform(&self, write: &Write) -> kube::Result<()> {
        let post = PostParams { field_manager: Some(MANAGER.into()), dry_run: false };
        match write {
            Write::CreatePod { pod, .. } => {
                // As raw JSON and strictly, so that the server names a misspelt field and knows the newest ones.
                let request = Request::new(Pod::url_path(&(), Some(&self.namespace)))
                    .create(&post, pod.to_string().into());
                let mut request = request.map_err(kube::Error::BuildRequest)?;
                let strict = format!("{}&fieldValidation=Strict", request.uri());
                *request.uri_mut() = strict.parse().expect("a valid URI with one more parameter");
                self.client.request::<IgnoredAny>(request).await.map(drop)
            }
            Write::DeletePod(name) => {
                self.api::<Pod>().delete(name, &DeleteParams::default()).await.map(drop)
            }
            Write::Role { name, role, .. } => {
                let patch = Patch::Merge(json!({"metadata": {"labels": {ROLE_LABEL: role}}}));
                self.api::<Pod>().patch_metadata(name, &PatchParams::default(), &patch).await.map(drop)
            }
            Write::Status { resource, name, status, .. } => {
                let api =
                    Api::<DynamicObject>::namespaced_with(self.client.clone(), &self.namespace, resource);
                let patch = Patch::Apply(
                    json!({"apiVersion": resource.api_version, "kind": resource.kind, "status": status}),
                );
                api.patch_status(name, &PatchParams::apply(MANAGER).force(), &patch).await.map(drop)
            }
            Write::CreateLease(lease) => self.api().create(&post, &**lease).await.map(drop),
            Write::DeleteLease { name, uid } => {
                let params = DeleteParams::default()
                    .preconditions(Preconditions { uid: uid.clone(), resource_version: None });
                self.api::<ContainerLease>().delete(name, &params).await.map(drop)
            }
            // Each is an Event of its own, because a series keeps only its first note.
            Write::Event { regarding, note, at } => {
                let name = regarding.name.as_deref().unwrap_or_default();
                let event = Event {
                    metadata: ObjectMeta { generate_name: Some(format!("{name}-")), ..ObjectMeta::default() },
                    event_time: Some(MicroTime((*at).try_into().unwrap_or_default())),
                    regarding: Some((**regarding).clone()),
                    type_: Some(if note.warning { "Warning" } else { "Normal" }.into()),
                    reason: Some(note.reason.into()),
                    action: Some("Reconcile".into()),
                    note: Some(note.message[..note.message.floor_char_boundary(MAX_NOTE_BYTES)].into()),
                    reporting_controller: Some("nebula.mesh/operator".into()),
                    reporting_instance: Some(self.instance.clone()),
                    ..Event::default()
                };
                self.api().create(&post, &event).await.map(drop)
            }
        }
    }
}
