//! The operator and its resources.

mod outages;
mod prometheus;
mod resources;
mod rest;
mod rollout;

use nebula_api::Status;
use nebula_e2e::dev::has_settled;
use nebula_e2e::{Metrics, Release, Run, eventually, until};
use serde_json::{Value, json};

/// One replica of what these tests are not about.
fn lean(mut values: Value) -> Value {
    for component in ["gateway", "controlplane"] {
        values[component]["replicas"] = json!(1);
    }
    values
}

fn npcs(each: u32) -> Value {
    json!({"extraEnv": [{"name": "ARENA_NPCS", "value": each.to_string()}]})
}

trait Operated {
    fn patch(&self, object: &str, spec: Value);
    /// Waits until the condition, for the present spec, has this reason. Returns its message.
    fn condition(&self, object: &str, type_: &str, reason: &str) -> String;
    /// Waits for this many workers with leases and this many spares, no others, and no move.
    fn shaped(&self, active: usize, warm: usize) -> Status;
    fn holds_entities(&self, count: u64);
    fn has_event(&self, reason: &str, text: &str);
    /// The leading operator's pod.
    fn leader(&self) -> String;
    fn metrics(&self, pod: &str) -> Metrics;
}

impl Operated for Release {
    #[track_caller]
    fn patch(&self, object: &str, spec: Value) {
        self.kubectl(&["patch", object, "--type=merge", "-p", &json!({"spec": spec}).to_string()]).succeeds();
    }

    #[track_caller]
    fn condition(&self, object: &str, type_: &str, reason: &str) -> String {
        eventually(&format!("{type_} of {object} to be {reason}"), || {
            let found: Value =
                serde_json::from_str(&self.kubectl(&["get", object, "-o=json"]).attempt()?).unwrap();
            let mut conditions = found["status"]["conditions"].as_array().into_iter().flatten();
            let condition = conditions.find(|condition| {
                condition["type"] == type_
                    && condition["reason"] == reason
                    && condition["observedGeneration"] == found["metadata"]["generation"]
            });
            condition
                .map(|condition| condition["message"].to_string())
                .ok_or_else(|| format!("{:#}", found["status"]))
        })
    }

    #[track_caller]
    fn shaped(&self, active: usize, warm: usize) -> Status {
        until("the mesh to settle", || self.status(), |status| has_settled(status, active, warm))
    }

    #[track_caller]
    fn holds_entities(&self, count: u64) {
        until("every entity", || self.status(), |status| status.totals.entities == count);
    }

    #[track_caller]
    fn has_event(&self, reason: &str, text: &str) {
        let selector = format!("--field-selector=reason={reason}");
        let messages =
            || self.kubectl(&["get", "events", &selector, "-o=jsonpath={.items[*].message}"]).attempt();
        until(&format!("an Event {reason}"), messages, |messages| messages.contains(text));
    }

    #[track_caller]
    fn leader(&self) -> String {
        eventually("a leader", || self.status()?.operator.ok_or("none".to_owned()))
    }

    #[track_caller]
    fn metrics(&self, pod: &str) -> Metrics {
        let path = format!("/api/v1/namespaces/{}/pods/{pod}:9100/proxy/metrics", self.namespace);
        Metrics::parse(&self.kubectl(&["get", "--raw", &path]).succeeds())
    }
}
