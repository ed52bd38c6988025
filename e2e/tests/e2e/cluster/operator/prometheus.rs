//! Autoscaling on what a real Prometheus scrapes from the pods.

use std::net::{IpAddr, UdpSocket};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use nebula_e2e::dev::row;
use nebula_e2e::{Process, Release, Run, free_port, kubectl};
use serde_json::json;
use tempfile::TempDir;

use super::{Operated, lean};

const SCALE_IN_AFTER: u64 = 2;

/// Runs on this machine, and serves HTTPS under a CA of its own. It scrapes through the API server, because
/// not every cluster's pods can be dialled from outside.
struct Prometheus {
    directory: TempDir,
    address: IpAddr,
    port: u16,
    proxy_port: u16,
    _proxy: Process,
}

impl Prometheus {
    fn prepare() -> Self {
        // Pods reach this machine at the address from which it reaches the nodes.
        let node = kubectl(&[
            "get",
            "nodes",
            "-o=jsonpath={.items[0].status.addresses[?(@.type==\"InternalIP\")].address}",
        ])
        .succeeds();
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        socket.connect((node.split(' ').next().unwrap(), 9)).unwrap();
        let address = socket.local_addr().unwrap().ip();

        let directory = TempDir::new().unwrap();
        let certificate = |name: &str, more: &str| {
            let request = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
            );
            Command::new("openssl").args(request.split_whitespace()).current_dir(directory.path()).succeeds();
        };
        certificate("ca", "");
        certificate(
            "server",
            &format!(
                "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:{address} -addext basicConstraints=CA:FALSE"
            ),
        );

        let proxy_port = free_port();
        let web = json!({"tls_server_config": {"cert_file": "server.crt", "key_file": "server.key"}});
        std::fs::write(directory.path().join("web.yml"), web.to_string()).unwrap();
        let proxy = Process::spawn(&mut kubectl(&["proxy", &format!("--port={proxy_port}")]));
        proxy.wait_for("Starting to serve");
        Self { directory, address, port: free_port(), proxy_port, _proxy: proxy }
    }

    /// Scrapes the workers that there are now. Not every build of Prometheus can discover pods.
    fn start(&self, release: &Release) -> Process {
        let namespace = &release.namespace;
        let target = |pod: String| {
            let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}:9100/proxy/metrics");
            let labels =
                json!({"namespace": namespace, "pod": pod, "instance": pod, "__metrics_path__": path});
            json!({"targets": [format!("127.0.0.1:{}", self.proxy_port)], "labels": labels})
        };
        let targets: Vec<_> = release.pods("worker").into_iter().map(target).collect();
        let job = json!({"job_name": "workers", "scrape_interval": "1s", "static_configs": targets});
        std::fs::write(
            self.directory.path().join("prometheus.yml"),
            json!({"scrape_configs": [job]}).to_string(),
        )
        .unwrap();
        let listen = format!("--web.listen-address={}:{}", self.address, self.port);
        Process::spawn(
            Command::new("prometheus")
                .args([&listen, "--web.config.file=web.yml"])
                .current_dir(self.directory.path()),
        )
    }
}

#[test]
fn a_pool_scales_on_prometheus_and_never_shrinks_without_it() {
    let values = json!({
        "world": {"spec": row(4)},
        "worker": {"extraEnv": [{"name": "ARENA_ENTITY_COST_US", "value": "500"}]},
        "pools": {"default": {"replicas": 1, "warm": 1}},
        "operator": {"prometheusSecrets": ["reader"]},
    });
    let release = Release::install("prometheus", lean(values));
    release.shaped(1, 1);
    let prometheus = Prometheus::prepare();
    let server = prometheus.start(&release);
    let regulars = release.bots(2, None);
    let ca = format!("--from-file={}", prometheus.directory.path().join("ca.crt").display());
    for name in ["reader", "unlisted"] {
        release.kubectl(&["create", "secret", "generic", name, &ca, "--from-literal=token=t0ken"]).succeeds();
    }
    let source = |source| release.patch("wp/default", json!({"autoscaling": {"prometheus": source}}));
    let signal = |reason| release.condition("wp/default", "MetricsAvailable", reason);

    let url = format!("https://{}:{}", prometheus.address, prometheus.port);
    let autoscaling = json!({"maxWorkers": 2, "scaleInAfterSeconds": SCALE_IN_AFTER, "prometheus": {"url": url, "settleSeconds": 3}});
    release.patch("wp/default", json!({"autoscaling": autoscaling}));
    let mistake = |cause: &str| {
        let message = || Ok(signal("QueryFailed"));
        nebula_e2e::until("the cause", message, |message| message.contains(cause));
    };
    mistake("certificate");
    source(json!({"ca": {"name": "unlisted", "key": "ca.crt"}}));
    mistake("operator.prometheusSecrets");
    source(
        json!({"ca": {"name": "reader"}, "bearerToken": {"name": "reader", "key": "token"}, "query": "sum("}),
    );
    mistake("parse error");
    source(json!({"query": "no_such_metric"}));
    signal("NoData");

    // A query that calls every worker idle is believed, although the heartbeats know better.
    source(json!({"query": "0 * nebula_worker_tick_seconds_count{namespace=\"$namespace\"}"}));
    signal("Prometheus");
    let crowd = release.bots(26, None);
    sleep(Duration::from_secs(4));
    release.shaped(1, 1);

    source(json!({"query": null}));
    release.shaped(2, 1);
    release.has_event("Split", "over the target of 12 ms");
    signal("Prometheus");

    drop(server);
    mistake("refused");
    crowd.finish_unharmed();
    release.holds_entities(2);
    sleep(Duration::from_secs(SCALE_IN_AFTER * 3));
    release.shaped(2, 1);

    let _server = prometheus.start(&release);
    release.shaped(1, 1);
    release.has_event("ScaledIn", "well under the target");
    assert_eq!(release.get(&["wp/default"])["spec"]["replicas"], 1, "the operator leaves the spec alone");
    regulars.finish_unharmed();
}
