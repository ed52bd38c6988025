//! From `helm install` to `helm uninstall`.

use nebula_api::WorkerState;
use nebula_e2e::{Release, Run, chart, node, until};
use serde_json::json;

const LEASE_COLUMNS: &str = "-o=jsonpath={range .items[*]}{.spec.container}|{.status.owner}|{.status.epoch}|{.status.state}{'\\n'}{end}";

fn leases_agree(release: &Release) {
    let both = || {
        let rows = release.psql("SELECT container_id, owner_node, epoch, state FROM leases ORDER BY 1");
        Ok((rows, release.kubectl(&["get", "containerleases", LEASE_COLUMNS]).attempt()?))
    };
    until("kubectl and psql to agree", both, |(rows, resources)| {
        rows == resources && rows.matches("|active").count() == 4
    });
}

fn alerts_and_dashboard_name_only_metrics_that_exist(release: &Release) {
    let scrape = |pod: String| {
        let path = format!("/api/v1/namespaces/{}/pods/{pod}:9100/proxy/metrics", release.namespace);
        release.kubectl(&["get", "--raw", &path]).succeeds()
    };
    let pods = ["controlplane", "gateway", "operator", "worker"].into_iter().flat_map(|it| release.pods(it));
    let exported: String = pods.map(scrape).collect();
    for file in ["files/alerts.yaml", "files/dashboard.json"] {
        let text = std::fs::read_to_string(chart().join(file)).unwrap();
        for name in
            text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| it.starts_with("nebula_"))
        {
            assert!(
                [' ', '{'].iter().any(|next| exported.contains(&format!("\n{name}{next}"))),
                "{name} in {file}"
            );
        }
    }
}

/// What a GitOps tool would see, after the pool has been scaled from outside.
fn nothing_drifts(release: &Release) {
    release.kubectl(&["scale", "workerpool/default", "--replicas=2"]).succeeds();
    let manifest = release.helm("get manifest").succeeds();
    let diff = ["diff", "--server-side", "--field-manager=gitops", "--force-conflicts", "-f", "-"];
    assert_eq!(release.kubectl(&diff).attempt_with(&manifest), Ok(String::new()));
}

fn a_browser_joins_through_the_service(release: &Release) {
    let read = |args: &[&str]| release.kubectl(&[&["get"], args].concat()).succeeds();
    let address = read(&["nodes", "-o=jsonpath={.items[0].status.addresses[0].address}"]);
    let port = read(&["service", "mesh-gateway", "-o=jsonpath={.spec.ports[?(@.name=='http')].nodePort}"]);
    node("service.js").args([format!("http://{address}:{port}"), format!("{address}:{port}")]).succeeds();
    until("the browser's pawn to go", || release.status(), |status| status.totals.players == 0);
}

#[test]
fn players_cross_between_pods_and_data_outlives_the_release() {
    let values =
        json!({"postgres": {"persistence": {"enabled": true}}, "pools": {"default": {"replicas": null}}});
    let release = Release::install("install", values.clone());
    until("two gateways", || release.status(), |status| status.gateways.len() == 2);
    a_browser_joins_through_the_service(&release);
    nothing_drifts(&release);
    let bots = release.bots(20, None);
    let tested = release.helm("test").arg("--logs").succeeds();
    assert!(tested.contains("2 bots joined"), "{tested}");
    until("handovers", || release.status(), |status| status.totals.handovers >= 10);
    leases_agree(&release);

    let lost = release.settled().workers.into_iter().find(|it| it.state == WorkerState::Active).unwrap().id;
    release.kubectl(&["delete", "pod", &lost]).succeeds();
    until(
        "a replacement",
        || release.status(),
        |status| status.workers.len() == 3 && status.workers.iter().all(|worker| worker.id != lost),
    );
    let before = release.settled();
    leases_agree(&release);
    alerts_and_dashboard_name_only_metrics_that_exist(&release);
    let report = bots.finish_unharmed();
    assert!(
        report["handovers"].as_u64() > Some(0) && report["workersSeen"].as_array().unwrap().len() >= 2,
        "{report:#}"
    );

    let secrets = || {
        release
            .kubectl(&["get", "secrets", "-l=app.kubernetes.io/name=nebula-mesh", "-o=jsonpath={..uid}"])
            .succeeds()
    };
    let made = secrets();
    assert_eq!(made.split(' ').count(), 4);
    release.kubectl(&["delete", "pod", "mesh-test"]).succeeds();
    release.helm("uninstall").args(["--wait", "--timeout=2m"]).succeeds();
    let left = || release.kubectl(&["get", "pods,worlds,workerpools,containerleases", "-o=name"]).attempt();
    until("everything to go", left, String::is_empty);

    release.deploy("install", &chart(), &values);
    let after = release.settled();
    assert_eq!(secrets(), made);
    assert!(
        before.leases.iter().zip(&after.leases).all(|(before, after)| after.epoch > before.epoch),
        "{after:#?}"
    );
}
