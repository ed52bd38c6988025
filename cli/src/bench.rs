//! `nebula-mesh bench`: the benchmarks in docs/performance.md.

mod breadth;
mod capacity;
mod clients;
mod compare;
mod entities;
mod failover;
mod gateway;
mod idle;
mod leases;
mod ledger;
mod live;
mod mesh;
mod plan;
mod reassign;
mod restore;
mod scale;
mod scopes;
mod seams;
mod ship;
mod spending;
mod split;

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use rustix::process::Signal;
use serde::Serialize;

#[derive(clap::Args)]
pub struct Args {
    /// Print the report as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    case: Case,
}

#[derive(clap::Subcommand)]
enum Case {
    /// Measure what a delivered update costs here, on bevy_replicon and on a bare socket. `bench/run` starts it
    Compare(compare::Args),
    /// A worker for `compare`
    #[command(hide = true)]
    CompareWorker(Box<compare::WorkerArgs>),
    /// Measure what a moving and a sleeping entity cost a worker
    Entities(entities::Args),
    /// Play on two workers, and report handovers and what a tick and a delivered update cost
    Mesh(mesh::Args),
    /// Play a firefight across a seam and on one worker, and fail if a player could tell them apart
    Seams(seams::Args),
    /// A worker for `seams --real`
    #[command(hide = true)]
    SeamsWorker(Box<seams::WorkerArgs>),
    /// Fly a full ship over a seam at 1,000 m/s, in the simulator, and report what its passengers felt
    Ship(ship::Args),
    /// Time the return of a large saved world, after every process was killed
    Restore(restore::Args),
    /// A worker for `restore`
    #[command(hide = true)]
    RestoreWorker(Box<restore::WorkerArgs>),
    /// Kill or freeze workers of a real mesh, and time what its players see
    Failover(failover::Args),
    /// Time the activation of scopes, and what thousands of idle ones cost
    Scopes(scopes::Args),
    /// Time the planner on a large world
    Plan(plan::Args),
    /// Time moving a full container between workers
    Move(reassign::Args),
    /// Time a split, from a step in the load
    Split(split::Args),
    /// Time the control plane on a crowd that joins at once
    Ledger(ledger::Args),
    /// Measure the control plane of a large mesh, and time a lease change to its last watcher
    Leases(leases::Args),
    /// Measure what `dev` costs while nobody plays
    Idle(idle::Args),
    /// Play with thousands of fighters in the simulator, and report each worker's links and traffic
    Scale(scale::Args),
    /// Find how many fighting players this machine holds, and what each thousand costs
    Capacity(capacity::Args),
    /// Time each feature at a tenth of its usual size, at that size and at ten times it
    Breadth(breadth::Args),
    /// Measure a gateway's processor time, memory and delay, with many players
    Gateway(gateway::Args),
    /// Time a storm of encrypted joins on one gateway
    Join(clients::JoinArgs),
    /// Time how long clients go without state when their gateway is drained
    GatewayDrain(clients::LossArgs),
    /// Time how long clients go without state when their gateway is killed
    GatewayKill(clients::LossArgs),
    /// Measure what 100 clients joining a world of 10,000 entities do to those playing
    LateJoin(clients::LateJoinArgs),
    /// Measure what one flooding sender does to those playing, on a mesh of the benchmark's own
    Flood(clients::FloodArgs),
}

pub fn run(Args { json, case }: Args) -> Result<()> {
    match case {
        Case::Compare(args) => print(&compare::run(args)?, json),
        Case::CompareWorker(args) => compare::run_worker(*args),
        Case::Entities(args) => print(&entities::run(args)?, json),
        Case::Mesh(args) => print(&mesh::run(args)?, json),
        Case::Seams(args) => {
            let report = seams::run(args)?;
            print(&report, json)?;
            anyhow::ensure!(report.failures.is_empty(), "{}", report.failures.join("; "));
            Ok(())
        }
        Case::SeamsWorker(args) => seams::run_worker(*args),
        Case::Ship(args) => print(&ship::run(args)?, json),
        Case::Restore(args) => print(&restore::run(args)?, json),
        Case::RestoreWorker(args) => restore::run_worker(*args),
        Case::Failover(args) => print(&failover::run(args)?, json),
        Case::Scopes(args) => print(&scopes::run(args)?, json),
        Case::Plan(args) => print(&plan::run(args)?, json),
        Case::Move(args) => print(&reassign::run(args)?, json),
        Case::Split(args) => print(&split::run(args)?, json),
        Case::Ledger(args) => print(&ledger::run(args)?, json),
        Case::Leases(args) => print(&leases::run(args)?, json),
        Case::Idle(args) => print(&idle::run(args)?, json),
        Case::Scale(args) => print(&scale::run(args)?, json),
        Case::Capacity(args) => print(&capacity::run(args)?, json),
        Case::Breadth(args) => print(&breadth::run(args)?, json),
        Case::Gateway(args) => print(&gateway::run(args)?, json),
        Case::Join(args) => print(&clients::join_storm(args)?, json),
        Case::GatewayDrain(args) => print(&clients::lose_gateway(args, Signal::TERM)?, json),
        Case::GatewayKill(args) => print(&clients::lose_gateway(args, Signal::KILL)?, json),
        Case::LateJoin(args) => print(&clients::late_join(args)?, json),
        Case::Flood(args) => print(&clients::flood(args)?, json),
    }
}

fn print(report: &(impl Serialize + Display), json: bool) -> Result<()> {
    let text = if json { serde_json::to_string_pretty(report)? } else { report.to_string() };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}
