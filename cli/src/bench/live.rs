//! A mesh of real processes, for benchmarks.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nebula_api::{Client, DevManifest, DevProcess, Status};
use nebula_transport::{Fingerprint, ServerIdentity};
use nebula_world::{API_VERSION, WorldSpec};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::spending::{self, ByRole, Spending};

const PATIENCE: Duration = Duration::from_secs(120);
const POLL_EVERY: Duration = Duration::from_millis(5);

/// A child that ends with this value.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub struct LiveMesh {
    bots: Vec<Running>,
    dev: Running,
    pub directory: TempDir,
    pub client: Client,
    http: reqwest::Client,
}

impl LiveMesh {
    /// Runs `nebula-mesh dev` on a row of containers, with `pool` as the spec of its one pool.
    pub async fn start(containers: usize, pool: Value, environment: &[(&str, u32)]) -> Result<Self> {
        let mut world = WorldSpec::grid(containers, 40.0);
        world.containers.truncate(containers);
        Self::start_in(&world, pool, environment, &[]).await
    }

    /// As [`LiveMesh::start`], in any world and with more arguments for `dev`.
    pub async fn start_in(
        world: &WorldSpec,
        pool: Value,
        environment: &[(&str, impl ToString)],
        args: &[&str],
    ) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let file = directory.path().join("mesh.yaml");
        std::fs::write(
            &file,
            format!("{}\n---\n{}\n", resource("World", json!(world)), resource("WorkerPool", pool)),
        )?;

        Self::launch(directory, environment, args).await
    }

    /// Runs `nebula-mesh dev` in the directory of an earlier mesh.
    pub async fn launch(
        directory: TempDir,
        environment: &[(&str, impl ToString)],
        args: &[&str],
    ) -> Result<Self> {
        let (mut dev, file) = (this_program("dev")?, directory.path().join("mesh.yaml"));
        dev.args(args).arg("--free-ports").arg("--file").arg(file).arg("--data-dir").arg(directory.path());
        dev.env_remove("NEBULA_DATABASE_URL")
            .envs(environment.iter().map(|(name, value)| (name, value.to_string())));
        let mut dev = Running(dev.spawn()?);
        let manifest = loop {
            ensure!(dev.0.try_wait()?.is_none(), "the mesh did not start");
            match read_manifest(&directory) {
                Ok(manifest) => break manifest,
                Err(_) => sleep(POLL_EVERY).await,
            }
        };
        let client =
            Client::new(manifest.control_plane.parse().map_err(anyhow::Error::msg)?, &manifest.token);
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build()?;
        Ok(Self { bots: Vec::new(), dev, directory, client, http })
    }

    /// Kills every process, and gives the directory once the control plane no longer answers.
    pub async fn kill(self) -> Result<TempDir> {
        let Self { dev, directory, client, .. } = self;
        drop(dev);
        while client.status().await.is_ok() {
            sleep(POLL_EVERY).await;
        }
        std::fs::remove_file(directory.path().join("dev.json"))?;
        Ok(directory)
    }

    pub fn manifest(&self) -> Result<DevManifest> {
        read_manifest(&self.directory)
    }

    /// `dev` stands for itself and for any child that is not in the manifest.
    pub fn spending(&self) -> Result<ByRole> {
        let (listed, mut roles) = (self.manifest()?.processes, ByRole::new());
        for pid in spending::children_of(self.dev.0.id())?.into_iter().chain([self.dev.0.id()]) {
            let role =
                listed.iter().find(|process| process.pid == pid).map_or("dev", |process| &process.role);
            let spent = roles.entry(role.to_owned()).or_default();
            *spent = spent.plus(&Spending::of(pid)?);
        }
        Ok(roles)
    }

    /// Of the gateways' certificate.
    pub fn fingerprint(&self) -> Result<Fingerprint> {
        Ok(ServerIdentity::from_pem(&std::fs::read_to_string(self.directory.path().join("gateway.pem"))?)?
            .fingerprint())
    }

    pub fn add_bots(&mut self, count: u32) -> Result<()> {
        let gateway = self.manifest()?.processes.into_iter().find(|process| process.role == "gateway");
        let gateway = gateway.and_then(|gateway| gateway.udp).context("the mesh has no gateway")?;
        let mut bots = this_program("bots")?;
        bots.args(["--gateway", &gateway.to_string(), "--count", &count.to_string(), "--seconds", "3600"]);
        self.bots.push(Running(bots.stderr(Stdio::null()).spawn()?));
        Ok(())
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Result<Status> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let status = self.client.status().await?;
            if holds(&status) {
                return Ok(status);
            }
            sleep(POLL_EVERY).await;
        }
        bail!("waited {} s for {what}", PATIENCE.as_secs())
    }

    pub async fn get(&self, url: &str) -> Result<String> {
        Ok(self.http.get(url).send().await?.error_for_status()?.text().await?)
    }

    pub async fn post(&self, url: &str, body: String) -> Result<String> {
        Ok(self.http.post(url).body(body).send().await?.error_for_status()?.text().await?)
    }

    /// The values of these series, which are written as `/metrics` prints them.
    pub async fn metrics<const N: usize>(&self, process: &DevProcess, series: [&str; N]) -> Result<[f64; N]> {
        let (page, mut values) = (self.get(&process.metrics).await?, [0.0; N]);
        for (name, value) in series.iter().zip(&mut values) {
            let text = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            *value = text.with_context(|| format!("{} has no metric {name}", process.id))?.parse()?;
        }
        Ok(values)
    }

    /// The sum over all workers of each of these series.
    pub async fn worker_totals<const N: usize>(&self, series: [&str; N]) -> Result<[f64; N]> {
        let mut totals = [0.0; N];
        for worker in self.manifest()?.processes.iter().filter(|process| process.role == "worker") {
            let values = self.metrics(worker, series).await?;
            totals.iter_mut().zip(values).for_each(|(total, value)| *total += value);
        }
        Ok(totals)
    }
}

pub fn resource(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "default"}, "spec": spec})
}

pub fn this_program(subcommand: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(subcommand).stdin(Stdio::null()).stdout(Stdio::null());
    Ok(command)
}

fn read_manifest(directory: &TempDir) -> Result<DevManifest> {
    Ok(serde_json::from_slice(&std::fs::read(directory.path().join("dev.json"))?)?)
}
