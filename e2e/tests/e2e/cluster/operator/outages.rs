//! The operator loses the API server, loudly and in silence.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{sleep, spawn};
use std::time::Duration;

use nebula_e2e::dev::{resource, row};
use nebula_e2e::{Process, Release, Run, eventually, free_port, kubectl, nebula_mesh};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Operated;

/// Relays TCP to the API server, and can fail in the two ways that a network does.
#[derive(Default)]
struct Relay {
    refusing: AtomicBool,
    open: Mutex<Vec<TcpStream>>,
    /// Connections from before the last increase stay open and carry nothing.
    era: AtomicUsize,
}

impl Relay {
    fn serve(self: Arc<Self>, listener: TcpListener, upstream: String) {
        for client in listener.incoming().flatten().filter(|_| !self.refusing.load(SeqCst)) {
            let Ok(server) = TcpStream::connect(&upstream) else { continue };
            self.open.lock().unwrap().push(client.try_clone().unwrap());
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (relay, from, to) = (self.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
                spawn(move || relay.carry(from, to));
            }
        }
    }

    fn carry(&self, mut from: TcpStream, mut to: TcpStream) {
        let (era, mut buffer) = (self.era.load(SeqCst), [0; 16384]);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if self.era.load(SeqCst) == era && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        if self.era.load(SeqCst) == era {
            to.shutdown(Shutdown::Both).ok();
        }
    }

    fn break_for(&self, duration: Duration) {
        self.refusing.store(true, SeqCst);
        self.open.lock().unwrap().drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        sleep(duration);
        self.refusing.store(false, SeqCst);
    }
}

/// Writes a kubeconfig that leads through `relay` to the cluster.
fn reroute(relay: Arc<Relay>, directory: &TempDir) -> std::path::PathBuf {
    let mut config: Value =
        serde_json::from_str(&kubectl(&["config", "view", "--minify", "--flatten", "-o=json"]).succeeds())
            .unwrap();
    let cluster = &mut config["clusters"][0]["cluster"];
    let upstream = cluster["server"].as_str().unwrap().trim_start_matches("https://").to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    cluster["server"] = format!("https://{}", listener.local_addr().unwrap()).into();
    cluster["tls-server-name"] = "kubernetes".into();
    spawn(move || relay.serve(listener, upstream));
    let path = directory.path().join("kubeconfig");
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

/// Each outage breaks every connection and refuses new ones. With E2E_RESTART_APISERVER, it also runs that
/// command, for clusters whose API server can really be restarted.
#[test]
fn edits_are_acted_on_after_outages_and_after_watches_go_silent() {
    nebula_mesh(&["crds", "--apply"]).succeeds();
    kubectl(&["wait", "--for=condition=Established", "crd/worlds.nebula.mesh"]).succeeds();
    let (release, directory, relay) =
        (Release::prepare("outages"), TempDir::new().unwrap(), Arc::new(Relay::default()));
    let kubeconfig = reroute(relay.clone(), &directory);
    let address = format!("127.0.0.1:{}", free_port());
    let service = |args: &[&str]| {
        let mut command = nebula_mesh(args);
        command
            .env("NEBULA_MESH_TOKEN", "a-token-for-this-test-alone-0123456789")
            .env("NEBULA_METRICS_LISTEN", "127.0.0.1:0");
        Process::spawn(
            command
                .env("NEBULA_LIFETIME_MS", "5000")
                .env("KUBECONFIG", &kubeconfig)
                .current_dir(directory.path()),
        )
    };
    let _ledger = service(&["controlplane", "--listen", &address, "--database-url", "sqlite://mesh.db"]);
    let mut operator =
        service(&["operator", "--url", &format!("http://{address}"), "--namespace", &release.namespace]);

    let append = |length: usize| {
        let world = resource("World", "world", json!(row(length))).to_string();
        eventually("the API server", || release.kubectl(&["apply", "-f", "-"]).attempt_with(&world));
        release.condition(&format!("cl/cell-{}-0", length - 1), "Ready", "NoOwner");
    };
    append(1);
    for length in 2..=6 {
        if let Ok(restart) = std::env::var("E2E_RESTART_APISERVER") {
            Command::new("sh").args(["-c", &restart]).succeeds();
        }
        relay.break_for(Duration::from_millis(1200));
        append(length);
    }
    relay.era.fetch_add(1, SeqCst);
    append(7);
    assert!(!operator.has_exited() && operator.stderr().contains("cannot watch"));
}
