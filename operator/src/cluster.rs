//! The operator as it runs in Kubernetes: watches feed the orchestrator, and its actions become pods,
//! statuses and Events.
//!
//! The loop never waits for the API server. While that is away, it goes on from its caches, so spares still
//! take over from workers that die.

mod cache;
mod metrics;
mod pods;
mod status;
mod view;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Config, ResourceExt};
use nebula_api::{Change, FromLedger, LinkEvent, ToLedger, root_cause};
use nebula_service::{Node, NodeArgs};
use nebula_wire::Now;
use nebula_world::runtime_id_of;
use prometheus::Registry;
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep_until};

use self::cache::Caches;
use self::metrics::Metrics;
use self::view::View;
use self::writer::{Write, Writer};
use crate::prometheus::{Pollers, ReadSecret};
use crate::resources::{SecretKey, definitions};
use crate::{Action, Note, Orchestrator, Report, STEP_INTERVAL, Subject};

const MANAGER: &str = "nebula-mesh-operator";
/// Changes that come closer together than this are handled in one step.
const BATCH: Duration = Duration::from_millis(20);
/// Leases that are applied together with a World arrive just after it. Making ours first would take their names.
const USERS_LEASES_FIRST: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub node: NodeArgs,

    /// The namespace of the mesh [default: that of the pod, or of the kubeconfig's context]
    #[arg(long, env = "NEBULA_NAMESPACE")]
    pub namespace: Option<String>,

    /// The pod template, in JSON or YAML, that each pool's own is merged over
    #[arg(long, env = "NEBULA_WORKER_TEMPLATE", default_value = "{}", value_parser = parse_template, hide_env_values = true)]
    pub worker_template: Map<String, Value>,
}

fn parse_template(text: &str) -> Result<Map<String, Value>, String> {
    serde_saphyr::from_str(text).map_err(|error| error.without_snippet().to_string())
}

pub fn run(args: Args) -> Result<()> {
    nebula_service::init_logs();
    let registry = Registry::new();
    let metrics = Metrics::new(&registry)?;
    let mut node = Node::start(&args.node, registry, || {})?;
    let runtime = node.runtime().clone();
    let result = runtime.block_on(async {
        let client = connect().await?;
        let namespace = args.namespace.as_deref().unwrap_or(client.default_namespace());
        let span = tracing::info_span!("operator", id = args.node.id, namespace);
        let mut operator = Operator {
            orchestrator: Orchestrator::new(&args.node.id, rand::random()),
            caches: Caches::watch(&client, namespace),
            pollers: Pollers::new(namespace, secret_reader(Api::namespaced(client.clone(), namespace))),
            writer: Writer::new(client.clone(), namespace, &args.node.id, metrics.clone()),
            view: None,
            shown: None,
            world_changed_at: Instant::now(),
            base_template: args.worker_template,
            metrics,
            node: &mut node,
        };
        tracing::Instrument::instrument(operator.serve(), span).await;
        Ok(())
    });
    node.send(ToLedger::Leave);
    node.finish();
    result
}

/// Creates the custom resource definitions in the cluster, or brings them up to date.
pub async fn apply_definitions() -> Result<()> {
    let api = Api::<CustomResourceDefinition>::all(connect().await?);
    for definition in definitions() {
        let (name, params) = (definition.name_any(), PatchParams::apply(MANAGER).force());
        let applied = api.patch(&name, &params, &Patch::Apply(&definition)).await;
        applied.map_err(|error| anyhow::anyhow!("cannot apply {name}: {}", describe(&error)))?;
    }
    Ok(())
}

async fn connect() -> Result<Client> {
    let config = Config::infer().await.map_err(|error| anyhow::anyhow!(root_cause(&error)));
    let mut config = config.context("not in a pod, and no usable kubeconfig")?;
    // Every request is repeated from a fresh look at the cluster, never as it was.
    config.default_retry = false;
    config.connect_timeout = Some(REQUEST_TIMEOUT / 2);
    Ok(Client::try_from(config)?)
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => root_cause(other),
    }
}

fn secret_reader(secrets: Api<Secret>) -> ReadSecret {
    Arc::new(move |SecretKey { name, key }| {
        let secrets = secrets.clone();
        Box::pin(async move {
            let secret = match tokio::time::timeout(REQUEST_TIMEOUT, secrets.get(&name)).await {
                Ok(Ok(secret)) => secret,
                Ok(Err(kube::Error::Api(status))) if status.is_forbidden() => {
                    return Err(format!(
                        "the operator may not read the Secret {name}; add it to operator.prometheusSecrets"
                    ));
                }
                Ok(Err(error)) => return Err(format!("cannot read the Secret {name}: {}", describe(&error))),
                Err(_) => return Err(format!("cannot read the Secret {name}: no answer")),
            };
            let value = secret.data.and_then(|mut data| data.remove(&key));
            value.map(|value| value.0).ok_or_else(|| format!("the Secret {name} has no key {key}"))
        })
    })
}

struct Operator<'a> {
    node: &'a mut Node,
    orchestrator: Orchestrator,
    caches: Caches,
    /// `None` until every cache has been filled once.
    view: Option<View>,
    world_changed_at: Instant,
    /// The report that the cluster's objects agree with, until they or the ledger change.
    shown: Option<Report>,
    pollers: Pollers,
    writer: Writer,
    base_template: Map<String, Value>,
    metrics: Metrics,
}

impl Operator<'_> {
    async fn serve(&mut self) {
        let mut due = Instant::now();
        let mut stale = true;
        while !self.node.stop_requested() {
            tokio::select! {
                // A step that is due comes first, so that a flood of changes cannot starve the heartbeat.
                biased;
                () = sleep_until(due) => {
                    self.step(std::mem::take(&mut stale));
                    due = Instant::now() + STEP_INTERVAL;
                    continue;
                }
                event = self.node.next_event() => {
                    let routine = matches!(event, LinkEvent::Message(FromLedger::Load(_)));
                    let is_runtime = is_of_runtime_alone(&event);
                    self.orchestrator.handle(Now::real().mono, event);
                    if routine || (is_runtime && !self.orchestrator.has_runtime_work()) {
                        continue;
                    }
                    self.shown.take_if(|_| !is_runtime);
                }
                () = self.caches.changed() => stale = true,
                (pool, answer) = self.pollers.next() => self.orchestrator.handle_prometheus(Now::real().mono, &pool, answer),
                (id, failure) = self.writer.work() => self.orchestrator.handle_start_failure(&id, failure),
            }
            due = due.min(Instant::now() + BATCH);
        }
    }

    fn step(&mut self, stale: bool) {
        self.node.mark_alive();
        if stale && self.caches.are_filled() {
            let view = View::new(&self.caches, &self.base_template);
            if self.view.as_ref().is_none_or(|old| old.desired.world != view.desired.world) {
                self.world_changed_at = Instant::now();
            }
            (self.view, self.shown) = (Some(view), None);
            self.node.set_ready(true);
        }
        // Half a picture of the cluster would look like an order to stop everything.
        let Some(view) = &self.view else { return };
        let _timer = self.metrics.pass_seconds.start_timer();
        let now = Now::real();
        let was_leading = self.metrics.leader.get() == 1;

        for action in self.orchestrator.step(now.mono, &view.desired, &view.instances) {
            self.metrics.count(&action);
            match action {
                Action::Send(message) => self.node.send(message),
                Action::Start { pool, id } => {
                    self.writer.push(Write::CreatePod { pod: view.new_pod(&pool, &id), id })
                }
                Action::Stop { id } => self.writer.push(Write::DeletePod(id)),
                Action::Note(note) => {
                    log(&note);
                    if let Some(regarding) = view.reference(&note.subject) {
                        self.writer.push_event(Write::Event {
                            regarding: Box::new(regarding),
                            note,
                            at: now.wall,
                        });
                    }
                }
            }
        }

        let (report, mirror) = (self.orchestrator.report(), self.orchestrator.mirror());
        if report.is_some() != was_leading {
            tracing::info!("{}", if was_leading { "no longer leading" } else { "leading" });
        }
        self.metrics.observe(report, self.orchestrator.holdings());
        match report {
            Some(report) if self.shown.as_ref() == Some(report) => {}
            Some(report) => {
                self.pollers.follow(&view.desired);
                let generate = self.world_changed_at.elapsed() >= USERS_LEASES_FIRST;
                let differences = status::differences(view, report, mirror, now.wall, generate);
                self.shown = (generate && differences.is_empty()).then(|| report.clone());
                self.writer.converge(differences);
            }
            None => {
                self.pollers.follow(&Default::default());
                self.writer.converge(Vec::new());
            }
        }
    }
}

/// No object in the cluster shows a scope or a runtime container.
fn is_of_runtime_alone(event: &LinkEvent) -> bool {
    let LinkEvent::Message(FromLedger::Changes(changes)) = event else { return false };
    changes.iter().all(|change| match change {
        Change::Lease(row) => row.runtime.is_some(),
        Change::LeaseGone(id) => runtime_id_of(id).is_some(),
        other => matches!(other, Change::Scope(_) | Change::ScopeGone(_) | Change::Version(_)),
    })
}

fn log(Note { subject, reason, message, warning }: &Note) {
    match subject {
        Subject::Pool(pool) if *warning => tracing::warn!(pool, reason, "{message}"),
        Subject::Pool(pool) => tracing::info!(pool, reason, "{message}"),
        Subject::Runtime => tracing::info!(reason, "{message}"),
        Subject::Container(container) => tracing::debug!(container, reason, "{message}"),
    }
}
