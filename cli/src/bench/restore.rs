//! `bench restore`: a large saved world comes back after every process was killed.

use std::fmt;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use nebula::glam::{DVec3, dvec3};
use nebula::{Context, Game, Prefab, Spawn, State};
use nebula_api::{LeaseState, Status};
use nebula_world::WorldSpec;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::live::LiveMesh;
use super::spending;

const CELL_METRES: f64 = 40.0;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..=2_000_000))]
    pub entities: u32,
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..=65_000))]
    pub containers: u32,
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=64))]
    pub workers: u32,
    /// An empty Postgres database to fill [default: SQLite, in a temporary directory]
    #[arg(long, env = "NEBULA_BENCH_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: Option<String>,
}

#[derive(clap::Args)]
#[group(id = "restore-worker")]
pub struct WorkerArgs {
    #[arg(long, env = "RESTORE_ENTITIES")]
    entities: u32,
    #[command(flatten)]
    server: nebula::Args,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    entities: u32,
    containers: u32,
    /// Both count from the start of `dev`: until every lease is active, and until every entity is in play.
    leased_seconds: f64,
    restored_seconds: f64,
    /// Until the store also names the new workers as their holders.
    saved_again_seconds: f64,
    /// Processor time of the whole mesh, without Postgres: to make and save the world, and to restore and save it again.
    pub first_cpu_seconds: f64,
    pub second_cpu_seconds: f64,
    skipped_ticks: f64,
    missed_heartbeats: f64,
    workers_declared_dead: f64,
}

#[derive(Default, State)]
struct Chest {
    #[state(replicated, persistent)]
    gold: u32,
    #[state(persistent)]
    items: Vec<u32>,
}

impl Prefab for Chest {
    const ID: u16 = 0;
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        cx.sleep();
    }
}

pub fn run_worker(WorkerArgs { entities, server }: WorkerArgs) -> Result<()> {
    let game =
        Game::new(|_, _, _| Spawn::new(Chest::default(), DVec3::ZERO)).on_seed(move |scene, container| {
            let all = scene.containers();
            let place = all.iter().position(|it| it.id == container.id).unwrap_or_default();
            for gold in (place as u32..entities).step_by(all.len()) {
                let offset = dvec3(scene.random().into(), 0.5, scene.random().into()) - 0.5;
                let chest = Chest { gold, items: (0..10).collect() };
                scene.spawn(Spawn::new(chest, container.frame.origin + offset * CELL_METRES));
            }
        });
    nebula::run(game, server)
}

pub fn run(args: Args) -> Result<Report> {
    crate::block_on(measure(args))
}

async fn measure(Args { entities, containers, workers, database_url }: Args) -> Result<Report> {
    let mut world = WorldSpec::grid(f64::from(containers).sqrt().ceil() as usize, CELL_METRES);
    world.containers.truncate(containers as usize);
    let program = std::env::current_exe()?.display().to_string();
    let mut environment = vec![("RESTORE_PROGRAM", program), ("RESTORE_ENTITIES", entities.to_string())];
    environment.extend(database_url.map(|url| ("NEBULA_DATABASE_URL", url)));
    let flags = ["--worker-cmd", "\"$RESTORE_PROGRAM\" bench restore-worker"];
    let is_whole = |status: &Status| status.totals.entities == u64::from(entities);

    let mesh = LiveMesh::start_in(&world, json!({"replicas": workers}), &environment, &flags).await?;
    mesh.until("the world to fill", is_whole).await?;
    until_saved(&mesh, entities).await?;

    let first_cpu_seconds = spending::total(&mesh.spending()?).cpu;
    let directory = mesh.kill().await?;
    let started = Instant::now();
    let mesh = LiveMesh::launch(directory, &environment, &flags).await?;
    mesh.until("the leases", |status| status.leases.iter().all(|it| it.state == LeaseState::Active)).await?;
    let leased_seconds = started.elapsed().as_secs_f64();
    let [deaths_before, _] = lapses(&mesh).await?;
    mesh.until("the entities to come back", is_whole).await?;
    let restored_seconds = started.elapsed().as_secs_f64();
    until_saved(&mesh, entities).await?;
    let saved_again_seconds = started.elapsed().as_secs_f64();

    let second_cpu_seconds = spending::total(&mesh.spending()?).cpu;
    let [restored, skipped_ticks] =
        mesh.worker_totals(["nebula_worker_restores_total", "nebula_worker_skipped_ticks_total"]).await?;
    ensure!(restored == f64::from(entities), "of {entities} entities, {restored} were restored");
    let [deaths, missed_heartbeats] = lapses(&mesh).await?;
    Ok(Report {
        missed_heartbeats,
        entities,
        containers,
        leased_seconds,
        restored_seconds,
        saved_again_seconds,
        first_cpu_seconds,
        second_cpu_seconds,
        skipped_ticks,
        workers_declared_dead: deaths - deaths_before,
    })
}

async fn until_saved(mesh: &LiveMesh, entities: u32) -> Result<()> {
    let wait = async {
        let series = ["nebula_worker_saves_total", "nebula_worker_unsaved_bytes"];
        while !matches!(mesh.worker_totals(series).await?, [saves, 0.0] if saves >= entities.into()) {
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    };
    tokio::time::timeout(Duration::from_secs(120), wait)
        .await
        .context("the entities were not saved in 120 s")?
}

/// Workers declared dead for their silence, and heartbeats missed.
async fn lapses(mesh: &LiveMesh) -> Result<[f64; 2]> {
    let processes = mesh.manifest()?.processes;
    let control_plane = processes.iter().find(|it| it.role == "controlplane").context("no control plane")?;
    let series = "nebula_controlplane_verdicts_total{cause=\"silent\",role=\"worker\"}";
    mesh.metrics(control_plane, [series, "nebula_controlplane_missed_heartbeats_total"]).await
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { entities, containers, leased_seconds, restored_seconds, saved_again_seconds, .. } = self;
        write!(
            f,
            "{entities} entities in {containers} containers: leased after {leased_seconds:.2} s, in play after \
             {restored_seconds:.2} s, saved again after {saved_again_seconds:.2} s\n\
             {} ticks skipped, {} heartbeats missed, {} workers declared dead",
            self.skipped_ticks, self.missed_heartbeats, self.workers_declared_dead
        )
    }
}
