//! The chart, installed in the cluster that KUBECONFIG names.

use std::path::{Path, PathBuf};
use std::process::Command;

use nebula_api::{LeaseState, Status, WorkerState};
use serde_json::{Value, json};

use crate::{Process, Run, eventually, repository, required, until};

const NAME: &str = "mesh";

pub fn chart() -> PathBuf {
    repository().join("charts/nebula-mesh")
}

pub fn kubectl(args: &[&str]) -> Command {
    let mut command = Command::new("kubectl");
    command.args(args);
    command
}

/// A release named `mesh`, in a namespace of its own that enforces the restricted Pod Security level. Its
/// objects are `mesh-gateway`, `mesh-controlplane` and so on. Dropping it deletes the namespace.
pub struct Release {
    pub namespace: String,
}

impl Release {
    /// Makes the namespace only.
    pub fn prepare(label: &str) -> Self {
        let release = Self { namespace: format!("e2e-{label}-{}", std::process::id()) };
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let metadata = json!({"name": release.namespace, "labels": labels});
        release.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).to_string());
        release
    }

    /// Installs the chart with `values`, and waits until players can join.
    pub fn install(label: &str, values: Value) -> Self {
        let release = Self::prepare(label);
        release.deploy("install", &chart(), &values);
        release.settled();
        release
    }

    /// `helm install` or `helm upgrade`, with `--wait`. Unless `values` say otherwise, Postgres has no volume,
    /// and silence must last longer to count as death, because the tests share their machine.
    #[track_caller]
    pub fn deploy(&self, verb: &str, chart: &Path, values: &Value) {
        let (repository, tag) = image_parts();
        let mut base = json!({
            "fullnameOverride": NAME,
            "image": {"repository": repository, "tag": tag},
            "postgres": {"persistence": {"enabled": false}},
            "controlplane": {"lifetimeMs": 5000},
        });
        if let Ok(image) = std::env::var("E2E_POSTGRES_IMAGE") {
            base["postgres"]["image"] = image.into();
        }
        let file = tempfile::NamedTempFile::new().expect("a temporary file");
        std::fs::write(&file, base.to_string()).expect("a temporary file");
        let mut helm = self.helm(verb);
        helm.arg(chart).args(["--wait", "--timeout=4m", "-f"]).arg(file.path()).args(["-f", "-"]);
        if let Err(output) = helm.attempt_with(&values.to_string()) {
            panic!("helm {verb} failed:\n{output}");
        }
    }

    /// `helm VERB mesh`, in the namespace.
    pub fn helm(&self, verb: &str) -> Command {
        let mut command = Command::new("helm");
        command.args(verb.split(' ')).args([NAME, "--namespace", &self.namespace]);
        command
    }

    pub fn kubectl(&self, args: &[&str]) -> Command {
        kubectl(&[&["--namespace", &self.namespace], args].concat())
    }

    /// `kubectl apply`, of YAML or JSON.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        if let Err(output) = self.kubectl(&["apply", "-f", "-"]).attempt_with(manifest) {
            panic!("kubectl apply failed:\n{output}");
        }
    }

    /// `kubectl get ... -o json`.
    #[track_caller]
    pub fn get(&self, args: &[&str]) -> Value {
        let output = self.kubectl(&[&["get", "-o", "json"], args].concat()).succeeds();
        serde_json::from_str(&output).expect("kubectl prints JSON")
    }

    /// The names of a component's pods, with those that are terminating.
    pub fn pods(&self, component: &str) -> Vec<String> {
        let selector = format!("app.kubernetes.io/component={component}");
        let names = self
            .kubectl(&["get", "pods", "-l", &selector, "-o=jsonpath={.items[*].metadata.name}"])
            .succeeds();
        names.split_whitespace().map(str::to_owned).collect()
    }

    /// The command line tool, run in a control plane pod.
    pub fn nebula_mesh(&self, args: &[&str]) -> Command {
        self.kubectl(&[&["exec", "deploy/mesh-controlplane", "--", "nebula-mesh"], args].concat())
    }

    pub fn status(&self) -> Result<Status, String> {
        serde_json::from_str(&self.nebula_mesh(&["status", "--json"]).attempt()?)
            .map_err(|error| error.to_string())
    }

    /// Waits until there is a gateway, every lease is active, and nothing is starting or draining.
    #[track_caller]
    pub fn settled(&self) -> Status {
        until(
            "the mesh to settle",
            || self.status(),
            |status| {
                !status.leases.is_empty()
                    && !status.gateways.is_empty()
                    && status.leases.iter().all(|lease| lease.state == LeaseState::Active)
                    && status.gateways.iter().all(|gateway| !gateway.draining)
                    && status
                        .workers
                        .iter()
                        .all(|it| matches!(it.state, WorkerState::Active | WorkerState::Warm))
            },
        )
    }

    /// Rows as lines, with `|` between columns.
    #[track_caller]
    pub fn psql(&self, sql: &str) -> String {
        self.kubectl(&["exec", "mesh-postgres-0", "--", "psql", "-XAt", "-U", "nebula", "-c", sql]).succeeds()
    }

    /// Starts bots in a pod, on `node` if one is given, and waits until all have joined through the Service.
    #[track_caller]
    pub fn bots(&self, count: u32, node: Option<&str>) -> Bots<'_> {
        let pin = "-o=go-template={{.data.fingerprint | base64decode}}";
        let pin = self.kubectl(&["get", "secret", "mesh-gateway-certificate", pin]).succeeds();
        let container = json!({
            "name": "bots",
            "image": image(),
            "imagePullPolicy": "IfNotPresent",
            // Without a request, a busy machine can starve the bots until their links time out.
            "resources": {"requests": {"cpu": "100m"}},
            "args": ["bots", "--gateway=mesh-gateway:7000", "--count", count.to_string(), "--pin", pin, "--json"],
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "runAsNonRoot": true,
                "runAsUser": 65532,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        });
        let spec = json!({"restartPolicy": "Never", "nodeName": node, "containers": [container]});
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "bots-"}, "spec": spec});
        let pod =
            self.kubectl(&["create", "-o=name", "-f", "-"]).attempt_with(&pod.to_string()).expect("a pod");
        eventually("the bots to start", || self.kubectl(&["logs", &pod]).attempt());
        let logs = Process::spawn(&mut self.kubectl(&["logs", "--follow", &pod]));
        logs.wait_for("bots joined");
        Bots { release: self, pod, logs }
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let show =
                |args: &[&str]| eprintln!("{}\n", self.kubectl(args).attempt().unwrap_or_else(|error| error));
            show(&["get", "pods,worlds,workerpools,containerleases", "-o", "wide"]);
            show(&["get", "events", "--field-selector=type=Warning"]);
            show(&["logs", "-l", "app.kubernetes.io/component", "--prefix", "--tail=30", "--ignore-errors"]);
        }
        // Without this, workers would wait out their grace period for a control plane that is gone.
        self.kubectl(&["delete", "deployments,statefulsets,workerpools", "--all", "--wait=false"])
            .attempt()
            .ok();
        self.kubectl(&["delete", "pods", "--all", "--grace-period=1", "--wait=false"]).attempt().ok();
        kubectl(&["delete", "namespace", &self.namespace, "--wait=false"]).attempt().ok();
    }
}

pub struct Bots<'a> {
    release: &'a Release,
    pod: String,
    logs: Process,
}

impl Bots<'_> {
    /// For after the API server has been away, which ends the reading of their output.
    #[track_caller]
    pub fn follow_again(&mut self) {
        self.logs = Process::spawn(&mut self.release.kubectl(&["logs", "--follow", &self.pod]));
        self.logs.wait_for("bots joined");
    }

    /// Ends the run, and returns the report of `bots --json`.
    #[track_caller]
    pub fn finish(mut self) -> Value {
        self.release.kubectl(&["delete", &self.pod, "--wait=false"]).succeeds();
        self.logs.wait();
        let output = self.logs.stdout();
        let starts = output.match_indices("\n{").map(|(at, _)| at);
        let mut values = starts
            .filter_map(|at| serde_json::Deserializer::from_str(&output[at..]).into_iter().next()?.ok());
        values.find(|value: &Value| value.get("joined").is_some()).expect("the bots' report")
    }

    /// As [`Bots::finish`], and checks that nobody was dropped and nothing was lost or doubled.
    #[track_caller]
    pub fn finish_unharmed(self) -> Value {
        let report = self.finish();
        crate::assert_unharmed(&report);
        report
    }
}

fn image() -> String {
    required("E2E_IMAGE", "a nebula-mesh image, as NAME:TAG, that the cluster's nodes have or can pull")
}

fn image_parts() -> (String, String) {
    let image = image();
    let (repository, tag) = image.rsplit_once(':').expect("E2E_IMAGE has a tag");
    (repository.to_owned(), tag.to_owned())
}
