//! How long the control plane takes to admit and place a crowd that joins at once.

use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nebula_api::{
    Client, ControlPlaneUrl, FromLedger, GatewayRegistration, Link, LinkEvent, ToLedger, WorkerRegistration,
};
use nebula_auth::Keyring;
use serde::Serialize;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::live::{Running, this_program};
use crate::block_on;

const PATIENCE: Duration = Duration::from_secs(15);
const WORKER: &str = "bench-worker";

#[derive(clap::Args)]
pub struct Args {
    /// How many players join at once
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    players: u64,
    /// How many times
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=100))]
    rounds: u64,
    /// A database that no mesh uses [default: SQLite in a temporary directory]
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    players: u64,
    median_ms: f64,
    max_ms: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { players, median_ms, max_ms } = self;
        write!(
            f,
            "{players} players have a session and a worker in {median_ms:.1} ms (median), {max_ms:.1} ms at worst"
        )
    }
}

/// A control plane on its own, in a child process.
pub struct ControlPlane {
    process: Running,
    _directory: TempDir,
    pub address: SocketAddr,
    pub url: ControlPlaneUrl,
    pub token: String,
    pub client: Client,
}

impl ControlPlane {
    /// Returns once it leads.
    pub async fn start(database_url: Option<String>, flags: &[&str]) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let database_url =
            database_url.unwrap_or_else(|| format!("sqlite://{}/ledger.db", directory.path().display()));
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let token = hex::encode(rand::random::<[u8; 32]>());
        let mut command = this_program("controlplane")?;
        command.args(["--listen", &address.to_string(), "--metrics-listen=127.0.0.1:0"]).args(flags);
        command
            .env("NEBULA_DATABASE_URL", database_url)
            .env("NEBULA_MESH_TOKEN", &token)
            .env("NEBULA_LOG", "warn");
        let mut process = Running(command.env_remove("NEBULA_MESH_TOKEN_FILE").spawn()?);
        let url: ControlPlaneUrl = format!("http://{address}").parse().map_err(anyhow::Error::msg)?;
        let (client, deadline) = (Client::new(url.clone(), &token), Instant::now() + PATIENCE);
        while client.status().await.is_err() {
            ensure!(
                process.0.try_wait()?.is_none() && Instant::now() < deadline,
                "the control plane did not start"
            );
            sleep(Duration::from_millis(10)).await;
        }
        Ok(Self { process, _directory: directory, address, url, token, client })
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }
}

pub fn worker_registration(id: String, udp: SocketAddr) -> ToLedger {
    ToLedger::RegisterWorker(WorkerRegistration {
        id,
        incarnation: rand::random(),
        resuming: false,
        pool: "default".to_owned(),
        node: None,
        udp,
        probe: None,
        pawns: Vec::new(),
        schema: Default::default(),
    })
}

pub fn run(Args { players, rounds, database_url }: Args) -> Result<Report> {
    block_on(async {
        // The stand-in worker and gateway send no heartbeats.
        let plane = ControlPlane::start(database_url, &["--lifetime-ms=600000"]).await?;
        let token = watch::channel(Keyring::parse(&plane.token)?).1;
        let open = || Link::open(plane.url.clone(), token.clone(), || {});
        let (incarnation, resuming, probe) = (rand::random(), false, None);
        let _worker = register(open(), worker_registration(WORKER.to_owned(), plane.address)).await?;
        let gateway = GatewayRegistration {
            id: "bench-gateway".to_owned(),
            incarnation,
            resuming,
            probe,
            sessions: Vec::new(),
        };
        let mut gateway = register(open(), ToLedger::RegisterGateway(gateway)).await?;

        let mut times = Vec::new();
        for round in 0..rounds {
            let first = (u64::from(incarnation) << 32) + round * players;
            let started = Instant::now();
            join(&mut gateway, first..first + players).await?;
            times.push(started.elapsed().as_secs_f64() * 1000.0);
        }
        times.sort_by(f64::total_cmp);
        Ok(Report { players, median_ms: times[times.len() / 2], max_ms: times[times.len() - 1] })
    })
}

async fn next(link: &mut Link) -> Result<LinkEvent> {
    timeout(PATIENCE, link.next_event()).await.ok().context("the control plane does not answer")
}

async fn register(mut link: Link, registration: ToLedger) -> Result<Link> {
    loop {
        match next(&mut link).await? {
            LinkEvent::Up => link.send(registration.clone()),
            LinkEvent::Message(FromLedger::Snapshot(_)) => return Ok(link),
            _ => {}
        }
    }
}

async fn join(gateway: &mut Link, clients: std::ops::Range<u64>) -> Result<()> {
    let mut unplaced = clients.end - clients.start;
    for claim in clients {
        gateway.send(ToLedger::Claim {
            claim,
            identity: format!("{claim:064x}"),
            fresh_client_id: claim,
            presented: None,
        });
    }
    while unplaced > 0 {
        match next(gateway).await? {
            LinkEvent::Message(FromLedger::Granted { identity, generation, .. }) => {
                gateway.send(ToLedger::Locate { identity, generation, proposed_worker: WORKER.to_owned() });
            }
            LinkEvent::Message(FromLedger::Located { .. }) => unplaced -= 1,
            other => bail!("the control plane sent {other:?}"),
        }
    }
    Ok(())
}
