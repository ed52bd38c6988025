//! A mesh whose processes a test starts one by one, so that each can have settings of its own.

use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use nebula_api::{LeaseState, Link, Status};
use nebula_auth::Keyring;
use nebula_e2e::{Metrics, Process, Run, eventually, nebula_mesh, until};
use nebula_operator::{Action, Desired, Orchestrator};
use nebula_world::WorldSpec;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::watch;

pub const MESH_TOKEN: &str = "the-first-mesh-token-0123456789abcdef";
pub const LOOPBACK: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

/// A port that is free for both TCP and UDP, and below the range that clients' source ports come from.
pub fn free_address(host: IpAddr) -> SocketAddr {
    std::iter::repeat_with(|| SocketAddr::new(host, rand::random_range(10_000..30_000)))
        .take(100)
        .find(|address| TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok())
        .expect("a free port")
}

pub struct Service {
    pub process: Process,
    pub address: SocketAddr,
    metrics: SocketAddr,
}

impl Service {
    pub fn metrics(&self) -> Metrics {
        Metrics::scrape(&format!("http://{}/metrics", self.metrics))
    }
}

pub struct Mesh {
    /// The address that its processes give each other.
    host: IpAddr,
    /// The one that they listen on.
    listen: IpAddr,
    url: String,
    /// Runs an operator that places containers and starts nothing.
    _operator: Runtime,
    operator_token: watch::Sender<Keyring>,
    pub services: Vec<Service>,
    directory: TempDir,
}

impl Mesh {
    /// Workers `w1` and up, with `npcs` in each container, and no gateway yet.
    pub fn start(world: WorldSpec, workers: u32, npcs: u32) -> Self {
        Self::start_on(LOOPBACK, LOOPBACK, world, workers, npcs)
    }

    pub fn start_on(host: IpAddr, listen: IpAddr, world: WorldSpec, workers: u32, npcs: u32) -> Self {
        let control_plane = free_address(host);
        let url = format!("http://{control_plane}");
        let (operator_token, token) = watch::channel(Keyring::parse(MESH_TOKEN).unwrap());
        let operator =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        operator.spawn(operate(url.clone(), token, Desired::new(world, workers, 0)));
        let directory = TempDir::new().unwrap();
        let mut mesh =
            Self { host, listen, url, _operator: operator, operator_token, services: vec![], directory };
        mesh.set_mesh_token(&[MESH_TOKEN]);

        let database = format!("sqlite://{}", mesh.path("mesh.db").display());
        let service = mesh.launch("controlplane", "controlplane", control_plane, |command| {
            // The tests share their machine, so silence must last longer than usual to count as death.
            command.env("NEBULA_DATABASE_URL", database).env("NEBULA_LIFETIME_MS", "5000");
        });
        mesh.services.push(service);
        (1..=workers).for_each(|index| mesh.add_worker(&format!("w{index}"), npcs));
        mesh.wait_for("every worker to hold a lease", |status| {
            let holds = |id: &String| status.leases.iter().any(|lease| lease.owner.as_ref() == Some(id));
            status.workers.iter().filter(|worker| holds(&worker.id)).count() == workers as usize
                && status.leases.iter().all(|lease| lease.state == LeaseState::Active)
        });
        mesh
    }

    pub fn add_worker(&mut self, id: &str, npcs: u32) {
        let address = free_address(self.host);
        let worker =
            self.launch("arena", id, address, |command| _ = command.env("ARENA_NPCS", npcs.to_string()));
        self.services.push(worker);
    }

    /// Starts a gateway, and waits until it is ready.
    pub fn gateway(&self, id: &str, args: &[&str]) -> Service {
        let gateway = self.launch("gateway", id, free_address(self.host), |command| _ = command.args(args));
        let url = format!("http://{}/readyz", gateway.metrics);
        eventually("the gateway to be ready", || {
            Command::new("curl").args(["-sSf", "--noproxy", "*", &url]).attempt()
        });
        gateway
    }

    fn launch(
        &self,
        role: &str,
        id: &str,
        address: SocketAddr,
        prepare: impl FnOnce(&mut Command),
    ) -> Service {
        let metrics = free_address(self.host);
        let mut command = self.command(&[role]);
        command.env("NEBULA_ID", id).env("NEBULA_ADVERTISE", self.host.to_string());
        for (name, port) in [("NEBULA_LISTEN", address.port()), ("NEBULA_METRICS_LISTEN", metrics.port())] {
            command.env(name, SocketAddr::new(self.listen, port).to_string());
        }
        prepare(&mut command);
        Service { process: Process::spawn(&mut command), address, metrics }
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = nebula_mesh(args);
        command.env("NEBULA_URL", &self.url).env("NEBULA_MESH_TOKEN_FILE", self.path("mesh-token"));
        command
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        let read =
            || self.command(&["status", "--json"]).attempt().map(|json| serde_json::from_str(&json).unwrap());
        until(what, read, holds)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Replaces a file in one step, as Kubernetes does a mounted Secret, and returns its path.
    pub fn write_secret(&self, name: &str, lines: &[&str]) -> String {
        std::fs::write(self.path("next"), lines.join("\n")).unwrap();
        std::fs::rename(self.path("next"), self.path(name)).unwrap();
        self.path(name).display().to_string()
    }

    pub fn set_mesh_token(&self, lines: &[&str]) {
        self.write_secret("mesh-token", lines);
        self.operator_token.send_replace(Keyring::parse(&lines.join("\n")).unwrap());
    }
}

async fn operate(url: String, token: watch::Receiver<Keyring>, desired: Desired) {
    let mut link = Link::open(url.parse().unwrap(), token, || {});
    let mut orchestrator = Orchestrator::new("operator", 1);
    loop {
        if let Ok(event) = tokio::time::timeout(Duration::from_millis(50), link.next_event()).await {
            orchestrator.handle(Instant::now(), event);
        }
        for action in orchestrator.step(Instant::now(), &desired, &[]) {
            if let Action::Send(message) = action {
                link.send(message);
            }
        }
    }
}
