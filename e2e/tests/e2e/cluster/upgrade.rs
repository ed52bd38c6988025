//! Maintenance during play.

use std::collections::BTreeSet;

use nebula_e2e::{Release, Run, chart, kubectl, until};
use serde_json::{Value, json};

const SERVICES: [&str; 4] = ["controlplane", "gateway", "operator", "worker"];

fn service_pods(release: &Release) -> BTreeSet<String> {
    SERVICES.iter().flat_map(|component| release.pods(component)).collect()
}

fn replaces_every_pod(release: &Release, change: impl FnOnce()) {
    let old = service_pods(release);
    change();
    until("the old pods to go", || Ok(service_pods(release)), |pods| pods.is_disjoint(&old));
    release.settled();
}

/// Puts a node back in service, however the test ends.
struct Drained(String);

impl Drop for Drained {
    fn drop(&mut self) {
        kubectl(&["uncordon", &self.0]).attempt().ok();
    }
}

fn usable_nodes() -> Vec<String> {
    let nodes: Value = serde_json::from_str(&kubectl(&["get", "nodes", "-o=json"]).succeeds()).unwrap();
    let usable = nodes["items"].as_array().unwrap().iter().filter(|node| node["spec"]["taints"].is_null());
    usable.map(|node| node["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn an_upgrade_a_rollback_and_a_node_drain_drop_nobody() {
    let mut values =
        json!({"postgres": {"persistence": {"enabled": true}}, "pods": {"podLabels": {"e2e": "upgrade"}}});
    let release = Release::install("upgrade", values.clone());
    let node_of = |pod| release.get(&["pod", pod])["spec"]["nodeName"].as_str().unwrap().to_owned();
    let postgres_node = node_of("mesh-postgres-0");
    let other_node =
        usable_nodes().into_iter().find(|node| *node != postgres_node).expect("a cluster of two nodes");
    let bots = release.bots(20, Some(&other_node));
    let entities =
        until("the players", || release.status(), |status| status.totals.players == 20).totals.entities;

    // An older chart's CRD, which lacks a field that the upgrade sets.
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/autoscaling";
    let patch = json!([{"op": "remove", "path": field}]).to_string();
    kubectl(&["patch", "crd", "workerpools.nebula.mesh", "--type=json", "-p", &patch]).succeeds();
    values["pools"] = json!({"default": {"autoscaling": {"minWorkers": 2, "maxWorkers": 2}}});
    values["logLevel"] = "info,hyper=warn".into();
    replaces_every_pod(&release, || release.deploy("upgrade", &chart(), &values));
    assert_eq!(release.get(&["workerpool", "default"])["spec"]["autoscaling"]["maxWorkers"], 2);

    replaces_every_pod(&release, || {
        drop(release.helm("rollback").args(["--wait", "--timeout=4m"]).succeeds())
    });

    // A volume that is tied to its node, as kind's are, keeps Postgres there.
    let volume =
        release.get(&["pvc", "data-mesh-postgres-0"])["spec"]["volumeName"].as_str().unwrap().to_owned();
    let tied = release.get(&["pv", &volume])["spec"]["nodeAffinity"].to_string().contains(&postgres_node);
    let selector = format!(
        "--pod-selector=e2e=upgrade{}",
        if tied { ",app.kubernetes.io/component!=postgres" } else { "" }
    );
    let drained = Drained(postgres_node);
    kubectl(&["drain", &drained.0, &selector, "--delete-emptydir-data", "--timeout=3m"]).succeeds();
    let status = release.settled();
    assert!(status.workers.iter().all(|worker| worker.node.as_ref() != Some(&drained.0)), "{status:#?}");

    until("every entity", || release.status(), |status| status.totals.entities == entities);
    let report = bots.finish_unharmed();
    assert!(report["drains"].as_u64() >= Some(40), "{report:#}");
}
