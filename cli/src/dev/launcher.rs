//! The command line and environment of each kind of child.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::Args;
use super::data_dir::DataDir;
use super::ports::Ports;

const CONTROL_PLANE_PORT: u16 = 7080;
const FIRST_GATEWAY_PORT: u16 = 7000;
const FIRST_WORKER_PORT: u16 = 7101;
const FIRST_METRICS_PORT: u16 = 9101;
const SHOWCASE_BOTS: u32 = 20;
const SHOWCASE_NPCS: &str = "10";
/// Bots play for a set time, and are started again after it.
const BOT_SECONDS: &str = "86400";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    ControlPlane,
    Gateway,
    Worker { pool: String },
    Bots { count: u32 },
}

/// Everything that stays the same when a child is started again.
#[derive(Clone, Debug)]
pub struct Service {
    pub id: String,
    pub role: Role,
    /// Where it listens or, for bots, the gateway that they dial.
    pub address: SocketAddr,
    pub metrics: Option<SocketAddr>,
}

pub struct Launcher {
    args: Args,
    program: PathBuf,
    ports: Ports,
    pub control_plane: Service,
    pub gateways: Vec<Service>,
}

impl Launcher {
    pub fn new(args: Args) -> Result<Self> {
        let mut ports = Ports::new(args.free_ports);
        let mut service = |id: String, role, port, what| {
            let address = ports.exactly(port, what)?;
            anyhow::Ok(Service { id, role, address, metrics: Some(ports.at_or_after(FIRST_METRICS_PORT)?) })
        };
        let gateways = (0..args.gateways)
            .map(|at| service(format!("g{}", at + 1), Role::Gateway, FIRST_GATEWAY_PORT + at, "a gateway"))
            .collect::<Result<_>>()?;
        let control_plane =
            service("controlplane".into(), Role::ControlPlane, CONTROL_PLANE_PORT, "the control plane")?;
        let program = std::env::current_exe().context("cannot find this program's own file")?;
        Ok(Self { args, program, ports, control_plane, gateways })
    }

    pub fn runs_own_game(&self) -> bool {
        self.args.worker_cmd.is_some()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.control_plane.address)
    }

    pub fn worker(&mut self, id: String, pool: String) -> Result<Service> {
        let (address, metrics) =
            (self.ports.at_or_after(FIRST_WORKER_PORT)?, self.ports.at_or_after(FIRST_METRICS_PORT)?);
        Ok(Service { id, role: Role::Worker { pool }, address, metrics: Some(metrics) })
    }

    pub fn release(&mut self, worker: &Service) {
        [worker.address].into_iter().chain(worker.metrics).for_each(|address| self.ports.release(address));
    }

    /// The bots, shared among the gateways.
    pub fn bots(&self) -> Vec<Service> {
        let total = self.args.bots.unwrap_or(if self.args.is_showcase() { SHOWCASE_BOTS } else { 0 });
        let gateways = u32::from(self.args.gateways);
        let bots = self.gateways.iter().zip(0..total).map(|(gateway, at)| Service {
            id: format!("bots-{}", gateway.id),
            role: Role::Bots { count: (total - at).div_ceil(gateways) },
            address: gateway.address,
            metrics: None,
        });
        bots.collect()
    }

    pub fn command(&self, service: &Service, data: &DataDir) -> Command {
        let args = &self.args;
        let mut command = Command::new(&self.program);
        match &service.role {
            Role::ControlPlane => {
                let sqlite = || format!("sqlite://{}", data.path("mesh.db").display());
                command
                    .arg("controlplane")
                    .env("NEBULA_DATABASE_URL", args.database_url.clone().unwrap_or_else(sqlite))
                    .args(args.breakpoints.then_some("--patient"));
            }
            Role::Gateway => {
                command.arg("gateway").env("NEBULA_CERTIFICATE_FILE", data.path("gateway.pem"));
                command.args(args.require_encryption.then_some("--require-encryption"));
            }
            Role::Worker { pool } => {
                if let Some(game) = &args.worker_cmd {
                    // With `exec`, signals and the pid in dev.json are the game's and not a shell's.
                    command = Command::new("sh");
                    command.arg("-c").arg(format!("exec env {game}"));
                } else {
                    command.arg("arena");
                }
                if args.is_showcase() && std::env::var_os("ARENA_NPCS").is_none() {
                    command.env("ARENA_NPCS", SHOWCASE_NPCS);
                }
                command
                    .env("NEBULA_POOL", pool)
                    .envs(args.link_rtt_ms.map(|ms| ("NEBULA_LINK_RTT_MS", ms.to_string())));
            }
            Role::Bots { count } => {
                command.args(["bots", "--seconds", BOT_SECONDS, "--count", &count.to_string()]);
                command.args(["--gateway", &service.address.to_string()]).stdout(Stdio::null());
                command.args(args.require_encryption.then_some("--encrypt"));
                command.args((args.is_showcase() && args.bots.is_none()).then_some("--fight"));
            }
        }
        if service.role != Role::ControlPlane {
            command.env_remove("NEBULA_DATABASE_URL");
        }
        if let Some(metrics) = service.metrics {
            command
                .env("NEBULA_ID", &service.id)
                .env("NEBULA_URL", self.url())
                .env("NEBULA_LISTEN", service.address.to_string())
                .env("NEBULA_METRICS_LISTEN", metrics.to_string())
                .env("NEBULA_ADVERTISE", service.address.ip().to_string())
                .env("NEBULA_MESH_TOKEN", &data.token)
                .env_remove("NEBULA_MESH_TOKEN_FILE");
        }
        command
    }
}
