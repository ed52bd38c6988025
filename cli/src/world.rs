//! `nebula-mesh world` and `nebula-mesh crds`: tools for the resources.

mod import;
mod validate;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nebula_operator::resources;

#[derive(clap::Subcommand)]
pub enum WorldCommand {
    /// Check the World in a file against the seam contract, with its pools and leases
    Validate(validate::Args),
    /// Print the service manifest of a Unity build as a World, keeping its container indexes
    Import(import::Args),
}

pub fn world(command: WorldCommand) -> Result<()> {
    match command {
        WorldCommand::Validate(args) => validate::run(args),
        WorldCommand::Import(args) => import::run(args),
    }
}

/// A reader that stops early, as `head` does, is no failure.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

#[derive(clap::Args)]
pub struct CrdsArgs {
    /// Create or update them in the cluster, instead of printing them
    #[arg(long)]
    apply: bool,
    /// Write a file for each into this directory, instead of printing them
    #[arg(long, value_name = "DIR", conflicts_with = "apply")]
    out: Option<PathBuf>,
}

pub fn crds(args: CrdsArgs) -> Result<()> {
    if args.apply {
        return crate::block_on(nebula_operator::apply_definitions());
    }
    for definition in resources::definitions() {
        let yaml = resources::to_yaml(&definition);
        match &args.out {
            Some(directory) => {
                write(&directory.join(format!("{}.yaml", definition.spec.names.plural)), &yaml)?
            }
            None => write!(std::io::stdout(), "---\n{yaml}")?,
        }
    }
    Ok(())
}

fn write(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
