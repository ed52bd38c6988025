//! `nebula-mesh bench`: the benchmarks in docs/performance.md.

mod live;
mod plan;
mod reassign;
mod split;

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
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
    /// Time the planner on a large world
    Plan(plan::Args),
    /// Time moving a full container between workers
    Move(reassign::Args),
    /// Time a split, from a step in the load
    Split(split::Args),
}

pub fn run(Args { json, case }: Args) -> Result<()> {
    match case {
        Case::Plan(args) => print(&plan::run(args)?, json),
        Case::Move(args) => print(&reassign::run(args)?, json),
        Case::Split(args) => print(&split::run(args)?, json),
    }
}

fn print(report: &(impl Serialize + Display), json: bool) -> Result<()> {
    let text = if json { serde_json::to_string_pretty(report)? } else { report.to_string() };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}
