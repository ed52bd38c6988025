//! What the chart renders, including for things that a test cluster lacks.

use std::process::Command;

use nebula_e2e::{Process, Release, Run, chart, eventually, repository};
use serde_json::{Value, json};

fn template(namespace: &str, values: &Value) -> Result<String, String> {
    let mut helm = Command::new("helm");
    helm.args(["template", "mesh"]).arg(chart()).args([
        "-n",
        namespace,
        "--set=fullnameOverride=mesh",
        "-f",
        "-",
    ]);
    helm.attempt_with(&values.to_string())
}

fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

fn render(values: &Value) -> Vec<Value> {
    documents(&template("game", values).unwrap())
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).expect(name)
}

/// Every pod spec, with the workers', which is inside the operator's.
fn pod_specs(objects: &[Value]) -> Vec<Value> {
    let spec = |object: &Value| {
        object.pointer(if object["kind"] == "Pod" { "/spec" } else { "/spec/template/spec" }).cloned()
    };
    let env =
        &find(objects, "Deployment", "mesh-operator")["spec"]["template"]["spec"]["containers"][0]["env"];
    let worker = env.as_array().unwrap().iter().find(|it| it["name"] == "NEBULA_WORKER_TEMPLATE").unwrap();
    let worker: Value = serde_json::from_str(worker["value"].as_str().unwrap()).unwrap();
    objects.iter().filter_map(spec).chain([worker["spec"].clone()]).collect()
}

fn every_option() -> Value {
    let restricted = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    json!({
        "pods": {
            "imagePullSecrets": [{"name": "registry"}],
            "nodeSelector": {"pool": "general"},
            "tolerations": [{"key": "game", "operator": "Exists"}],
            "podAnnotations": {"team": "it's: ours"},
            "extraEnv": [{"name": "NEBULA_LOG", "value": "debug"}],
        },
        "worker": {"nodeSelector": {"pool": "fast"}},
        "gateway": {
            "contentVersion": 20270102,
            "oidc": {"issuer": "https://id.example", "audience": "game", "forwardClaims": ["a", "b"]},
            "service": {"type": "LoadBalancer", "http": true, "loadBalancerSourceRanges": ["192.0.2.0/24"], "externalTrafficPolicy": "Local"},
            "browsers": {"addresses": ["udp.example:7000", "[2001:db8::7]:7000"], "ingress": {"host": "play.example", "tlsSecret": "play"}},
            "autoscaling": {"enabled": true},
            "sidecars": [{"name": "relay", "image": "relay:1", "securityContext": restricted}],
        },
        "operator": {"prometheusSecrets": ["prometheus"]},
        "pools": {"default": {"replicas": null}, "second": {"replicas": 1}},
        "networkPolicy": {"enabled": true, "apiFrom": [{"podSelector": {"matchLabels": {"app": "backend"}}}]},
        "monitoring": {"dashboard": {"enabled": true}},
    })
}

#[test]
fn the_default_is_repeatable_and_asks_for_little() {
    assert_eq!(template("game", &json!({})).unwrap(), template("game", &json!({})).unwrap());
    let objects = render(&json!({}));
    let cluster_roles: Vec<_> = objects.iter().filter(|it| it["kind"] == "ClusterRole").collect();
    let [role] = &cluster_roles[..] else { panic!("{cluster_roles:#?}") };
    let names = ["containerleases", "workerpools", "worlds"].map(|plural| format!("{plural}.nebula.mesh"));
    assert!(role["rules"].as_array().unwrap().iter().all(|rule| rule["resourceNames"] == json!(names)));
    assert!(!template("game", &json!({"crds": {"upgrade": false}})).unwrap().contains("ClusterRole"));

    for object in &objects {
        assert_ne!(object["kind"], "Secret");
        assert!(!object["metadata"]["annotations"]["helm.sh/hook"].to_string().contains("delete"));
    }
    for spec in pod_specs(&objects) {
        assert!(spec["containers"][0]["resources"]["limits"].is_null(), "{spec:#}");
    }
    let arena = documents(&std::fs::read_to_string(repository().join("examples/arena/world.yaml")).unwrap());
    assert_eq!(find(&objects, "World", "station")["spec"], arena[0]["spec"]);
}

#[test]
fn every_option_lands_where_it_should_and_the_api_server_accepts_it() {
    let objects = render(&every_option());
    let specs = pod_specs(&objects);
    assert_eq!(specs.len(), 8);
    for spec in specs {
        let container = &spec["containers"][0];
        assert_eq!(
            spec["nodeSelector"]["pool"],
            if container["name"] == "worker" { "fast" } else { "general" }
        );
        assert_eq!(
            (&spec["imagePullSecrets"][0]["name"], &spec["tolerations"][0]["key"]),
            (&json!("registry"), &json!("game"))
        );
        let logs: Vec<_> =
            container["env"].as_array().unwrap().iter().filter(|it| it["name"] == "NEBULA_LOG").collect();
        assert_eq!(logs, [&json!({"name": "NEBULA_LOG", "value": "debug"})]);
    }
    // Whatever an autoscaler owns is left out, or a GitOps tool would fight it.
    let gateway = &find(&objects, "Deployment", "mesh-gateway")["spec"];
    assert_eq!(
        (gateway.get("replicas"), find(&objects, "WorkerPool", "default")["spec"].get("replicas")),
        (None, None)
    );
    assert!(gateway.to_string().contains("\"20270102\""));
    assert_eq!(gateway["template"]["spec"]["containers"][1]["name"], "relay");
    assert!(gateway.to_string().contains("\"udp.example:7000,[2001:db8::7]:7000\""));
    assert_eq!(find(&objects, "Ingress", "mesh-gateway")["spec"]["tls"][0]["secretName"], "play");
    let native_only = render(&json!({"gateway": {"browsers": {"enabled": false}}}));
    assert_eq!(find(&native_only, "Service", "mesh-gateway")["spec"]["ports"].as_array().unwrap().len(), 1);

    let on_nodes = render(&json!({"gateway": {"hostPort": 7777, "service": {"nodePort": 30777}}}));
    let gateway = &find(&on_nodes, "Deployment", "mesh-gateway")["spec"];
    assert_eq!(gateway["strategy"]["rollingUpdate"]["maxSurge"], 0);
    for udp_or_tcp in [0, 1] {
        assert_eq!(gateway["template"]["spec"]["containers"][0]["ports"][udp_or_tcp]["hostPort"], 7777);
        assert_eq!(
            find(&on_nodes, "Service", "mesh-gateway")["spec"]["ports"][udp_or_tcp]["nodePort"],
            30777
        );
    }

    // A plain apply stores each definition in an annotation, which has a size limit.
    let release = Release::prepare("render");
    release.kubectl(&["apply", "-f"]).arg(repository().join("crds")).succeeds();
    release.kubectl(&["wait", "--for=condition=Established", "-f"]).arg(repository().join("crds")).succeeds();
    eventually("the default account", || release.kubectl(&["get", "serviceaccount/default"]).attempt());
    let apply = ["apply", "--dry-run=server", "--warnings-as-errors", "-f", "-"];
    release.kubectl(&apply).attempt_with(&template(&release.namespace, &every_option()).unwrap()).unwrap();
}

#[test]
fn a_network_policy_allows_each_flow_at_both_ends_and_keeps_workers_private() {
    let objects = render(&every_option());
    let allows = |component: &str, direction: &str, peer: &str, port: u16| {
        let rules = find(&objects, "NetworkPolicy", &format!("mesh-{component}"))["spec"][direction]
            .as_array()
            .cloned();
        rules.unwrap_or_default().iter().any(|rule| {
            let peers = rule.get("from").or(rule.get("to"));
            rule["ports"].as_array().unwrap().iter().any(|it| it["port"] == port)
                && peers.is_none_or(|peers| peers.to_string().contains(&format!("component\":\"{peer}\"")))
        })
    };
    for (from, to, port) in [
        ("worker", "controlplane", 7080),
        ("gateway", "controlplane", 7080),
        ("operator", "controlplane", 7080),
        ("controlplane", "controlplane", 7080),
        ("controlplane", "postgres", 5432),
        ("controlplane", "worker", 9100),
        ("gateway", "gateway", 7000),
        ("gateway", "worker", 7100),
        ("worker", "worker", 7100),
    ] {
        assert!(allows(from, "egress", to, port) && allows(to, "ingress", from, port), "{from} to {to}");
    }
    assert!(allows("gateway", "ingress", "anyone", 7000) && allows("secrets", "egress", "anyone", 443));
    assert!(!allows("worker", "ingress", "anyone", 7100) && !allows("postgres", "ingress", "worker", 5432));
}

#[test]
fn a_mistake_in_the_values_is_named() {
    for (values, cause) in [
        (json!({"gateway": {"replica": 3}}), "replica"),
        (json!({"worker": {"tolerations": "all"}}), "tolerations"),
        (json!({"gateway": {"service": {"type": "Ingress"}}}), "LoadBalancer"),
        (json!({"gateway": {"anonymous": false}}), "nobody could join"),
        (json!({"gateway": {"browsers": {"ingress": {"host": "play.example"}}}}), "browsers.addresses"),
        (json!({"gateway": {"browsers": {"addresses": ["play.example"]}}}), "addresses"),
    ] {
        let message = template("game", &values).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn prometheus_loads_the_alerts_and_the_dashboards_queries() {
    let on = json!({"enabled": true});
    let objects = render(&json!({"monitoring": {"podMonitor": on, "alerts": on, "dashboard": on}}));
    assert_eq!(
        find(&objects, "PodMonitor", "mesh-monitoring")["spec"]["podMetricsEndpoints"][0]["port"],
        "metrics"
    );
    let dashboard =
        find(&objects, "ConfigMap", "mesh-monitoring")["data"]["nebula-mesh.json"].as_str().unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard.replace("$__rate_interval", "1m")).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> = targets.map(|target| json!({"record": "panel", "expr": target["expr"]})).collect();
    let mut rules = find(&objects, "PrometheusRule", "mesh-monitoring")["spec"].clone();
    rules["groups"].as_array_mut().unwrap().push(json!({"name": "dashboard", "rules": queries}));

    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("rules.json"), rules.to_string()).unwrap();
    std::fs::write(dir.path().join("config.yml"), "rule_files: [rules.json]").unwrap();
    let flags = ["--config.file=config.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"];
    Process::spawn(Command::new("prometheus").args(flags).current_dir(dir.path()))
        .wait_for("ready to receive web requests");
}
