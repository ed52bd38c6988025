//! `status`, `move` and `drain`.

mod report;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nebula_api::{Client, ClientError, ControlPlaneUrl, LeaseRow, LeaseState, Status, WorkerState};
use nebula_service::TokenArgs;
use serde_json::json;

pub use self::report::{lease_table, table};
use crate::block_on;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Which mesh to act on.
#[derive(clap::Args)]
pub struct Target {
    /// The data directory of a running `nebula-mesh dev` [default: .nebula]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// The control plane of any mesh, used unless --data-dir is given. It needs the mesh token
    #[arg(long, env = "NEBULA_URL")]
    url: Option<ControlPlaneUrl>,

    #[command(flatten)]
    token: TokenArgs,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
struct Patience {
    /// Fail if it is not done in this time. The mesh carries on with it all the same
    #[arg(long, default_value_t = 60, value_name = "SECONDS")]
    timeout_seconds: u64,
}

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct MoveArgs {
    /// The container's id in the world, or a runtime container's or an interior's as `status` shows it
    container: String,
    /// The worker's id, as `status` shows it
    worker: String,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    patience: Patience,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    /// A worker's or a gateway's id, as `status` shows it
    id: String,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    patience: Patience,
}

pub fn status(StatusArgs { target }: StatusArgs) -> Result<()> {
    let status = block_on(async { Ok(target.client()?.status().await?) })?;
    target.print(&status, &report::render(&status))
}

pub fn move_container(MoveArgs { container, worker, target, patience }: MoveArgs) -> Result<()> {
    let lease = block_on(async {
        let client = target.client()?;
        client.move_container(&container, &worker).await?;
        let arrived = |lease: LeaseRow| {
            if lease.state == LeaseState::Active && lease.owner.as_ref() == Some(&worker) {
                Ok(Progress::Done(lease))
            } else if lease.target.as_ref() == Some(&worker) {
                Ok(Progress::Waiting(format!("{container} is still {}", lease.state.as_str())))
            } else {
                bail!("{container} did not move to {worker}: {}", lease.reason)
            }
        };
        patience.wait(async || client.get(&["leases", &container]).await, arrived).await
    })?;
    target.print(&lease, &format!("{container} is active on {worker} at epoch {}", lease.epoch))
}

pub fn drain(DrainArgs { id, target, patience }: DrainArgs) -> Result<()> {
    block_on(async {
        let client = target.client()?;
        client.drain(&id).await?;
        patience.wait(async || client.status().await, |status| Ok(drain_progress(&status, &id))).await
    })?;
    target.print(&json!({ "id": id, "drained": true }), &format!("{id} is drained"))
}

#[derive(Debug, PartialEq)]
enum Progress<T> {
    Done(T),
    Waiting(String),
}

/// A row that is no longer draining belongs to a successor with the same id.
fn drain_progress(status: &Status, id: &str) -> Progress<()> {
    if let Some(worker) = status.workers.iter().find(|it| it.id == id && it.state == WorkerState::Draining) {
        let leases = worker.leases;
        if leases > 0 || worker.entities > 0 {
            return Progress::Waiting(format!(
                "{id} still has {leases} leases and {} entities",
                worker.entities
            ));
        }
    }
    match status.gateways.iter().find(|it| it.id == id && it.draining && it.clients > 0) {
        Some(gateway) => Progress::Waiting(format!("{id} still has {} clients", gateway.clients)),
        None => Progress::Done(()),
    }
}

impl Target {
    pub fn client(&self) -> Result<Client> {
        if let (None, Some(url)) = (&self.data_dir, &self.url) {
            return Ok(Client::new(url.clone(), self.token.watch()?.borrow().primary()));
        }
        let dir = self.data_dir.clone().unwrap_or_else(|| ".nebula".into());
        let path = dir.join("dev.json");
        let text = std::fs::read_to_string(&path).with_context(|| {
            format!("no mesh is running in {}; start `nebula-mesh dev`, or give --url", dir.display())
        })?;
        let manifest: nebula_api::DevManifest =
            serde_json::from_str(&text).with_context(|| format!("cannot read {}", path.display()))?;
        let url = manifest.control_plane.parse().map_err(|error| anyhow!("{}: {error}", path.display()))?;
        Ok(Client::new(url, &manifest.token))
    }

    pub fn print(&self, value: &impl serde::Serialize, text: &str) -> Result<()> {
        let json = self.json.then(|| serde_json::to_string_pretty(value)).transpose()?;
        match writeln!(std::io::stdout(), "{}", json.as_deref().unwrap_or(text)) {
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}

impl Patience {
    /// Reads until `check` is satisfied, through restarts of the control plane.
    async fn wait<Read, T>(
        &self,
        read: impl AsyncFn() -> Result<Read, ClientError>,
        check: impl Fn(Read) -> Result<Progress<T>>,
    ) -> Result<T> {
        let started = tokio::time::Instant::now();
        loop {
            let state = match read().await {
                Ok(value) => match check(value)? {
                    Progress::Done(value) => return Ok(value),
                    Progress::Waiting(state) => state,
                },
                Err(error @ ClientError::Unavailable { .. }) => error.to_string(),
                Err(error) => return Err(error.into()),
            };
            if started.elapsed().as_secs() >= self.timeout_seconds {
                bail!("not done after {} s: {state}", self.timeout_seconds);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
