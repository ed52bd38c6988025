//! A control plane process, and members that do just what the ledger asks of them.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use nebula_api::*;
use nebula_auth::Keyring;
use nebula_e2e::{Process, Run, free_port, nebula_mesh, until};
use serde_json::json;
use tokio::runtime::Runtime;
use tokio::sync::watch;

const TOKEN: &str = "the-mesh-token";

pub struct ControlPlane {
    pub process: Process,
    pub port: u16,
    metrics_port: u16,
}

pub fn command(database_url: &str, port: u16) -> Command {
    let mut command = nebula_mesh(&["controlplane", "--listen", &format!("127.0.0.1:{port}")]);
    // The lifetime leaves room for a loaded machine.
    command.env("NEBULA_LIFETIME_MS", "4000").env("NEBULA_METRICS_LISTEN", "127.0.0.1:0");
    command.env("NEBULA_ID", format!("cp-{port}")).env("NEBULA_MESH_TOKEN", TOKEN).env_remove("HOME");
    command.env("NEBULA_DATABASE_URL", database_url);
    command
}

impl ControlPlane {
    /// Returns once it leads or follows.
    pub fn start(database_url: &str, port: u16) -> Self {
        let metrics_port = free_port();
        let mut command = command(database_url, port);
        command.env("NEBULA_METRICS_LISTEN", format!("127.0.0.1:{metrics_port}"));
        let started = Self { process: Process::spawn(&mut command), port, metrics_port };
        started.until("a leader", |_| true);
        started
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = nebula_mesh(args);
        command.env("NEBULA_URL", self.url()).env("NEBULA_MESH_TOKEN", TOKEN);
        command
    }

    pub fn until(&self, what: &str, wanted: impl Fn(&Status) -> bool) -> Status {
        let status =
            || self.command(&["status", "--json"]).attempt().map(|it| serde_json::from_str(&it).unwrap());
        until(what, status, wanted)
    }

    /// Moves a container, and returns its new epoch.
    pub fn move_to(&self, container: &str, worker: &str) -> u64 {
        let lease = self.command(&["move", container, worker, "--json"]).succeeds();
        serde_json::from_str::<LeaseRow>(&lease).unwrap().epoch
    }

    pub fn metric(&self, series: &str) -> f64 {
        let text = http_get(self.metrics_port, "/metrics");
        text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).expect(series)
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

/// The whole response to a request without a token.
pub fn http_get(port: u16, path: &str) -> String {
    let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
    connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    connection.read_to_string(&mut response).unwrap();
    response
}

/// Workers `w1` and `w2`, and an operator that publishes `hangar` and `plaza` and places nothing.
pub struct Members {
    _runtime: Runtime,
}

impl Members {
    pub fn join(control_plane: &ControlPlane) -> Self {
        let runtime = Runtime::new().unwrap();
        let _context = runtime.enter();
        let token = watch::channel(Keyring::parse(TOKEN).unwrap()).1;
        let link = || Link::open(control_plane.url().parse().unwrap(), token.clone(), || {});
        runtime.spawn(operate(link()));
        runtime.spawn(work(link(), "w1"));
        runtime.spawn(work(link(), "w2"));
        control_plane.until("the members", |status| {
            status.leases.len() == 2
                && status.workers.iter().filter(|it| it.state == WorkerState::Warm).count() == 2
        });
        Self { _runtime: runtime }
    }
}

async fn operate(mut link: Link) {
    let room = |id, x| json!({"id": id, "center": [x, 0, 0], "size": [10, 10, 10], "spawn": true});
    let world = json!({"containers": [room("hangar", 0), room("plaza", 10)]});
    loop {
        let message = match link.next_event().await {
            LinkEvent::Up => ToLedger::RegisterOperator { id: "operator".into() },
            LinkEvent::Message(FromLedger::Leading) => {
                ToLedger::Intent(Intent::SetWorld(serde_json::from_value(world.clone()).unwrap()))
            }
            _ => ToLedger::OperatorHeartbeat,
        };
        link.send(message);
    }
}

/// It never comes back from a verdict, so a test sees any.
async fn work(mut link: Link, id: &str) {
    let mut mirror = Mirror::default();
    let mut heartbeats = tokio::time::interval(HEARTBEAT_INTERVAL);
    let mut resuming = false;
    loop {
        tokio::select! {
            _ = heartbeats.tick() => link.send(ToLedger::WorkerHeartbeat(WorkerHeartbeat { ready: true, ..Default::default() })),
            event = link.next_event() => match event {
                LinkEvent::Up => {
                    link.send(ToLedger::Remembered(mirror.snapshot()));
                    link.send(registration(id, resuming));
                }
                LinkEvent::Message(FromLedger::Registered { .. }) => resuming = true,
                LinkEvent::Message(FromLedger::Snapshot(snapshot)) => {
                    mirror.changes_to(snapshot).into_iter().for_each(|change| mirror.apply(change));
                }
                LinkEvent::Message(FromLedger::Changes(changes)) => changes.into_iter().for_each(|change| mirror.apply(change)),
                _ => {}
            },
        }
        for LeaseRow { container, epoch, target, .. } in
            mirror.leases.values().filter(|it| it.target.as_deref() == Some(id))
        {
            for step in [LeaseStep::Prepared, LeaseStep::Copied, LeaseStep::Released] {
                let (container, target) = (container.clone(), target.clone().unwrap());
                link.send(ToLedger::LeaseProgress { container, epoch: *epoch, target, step });
            }
        }
    }
}

fn registration(id: &str, resuming: bool) -> ToLedger {
    ToLedger::RegisterWorker(WorkerRegistration {
        id: id.to_owned(),
        incarnation: 1,
        resuming,
        pool: "default".into(),
        node: None,
        udp: "127.0.0.1:7100".parse().unwrap(),
        probe: None,
        schema: Default::default(),
        pawns: Vec::new(),
    })
}
