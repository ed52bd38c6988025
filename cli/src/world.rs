//! `nebula-mesh world` and `nebula-mesh crds`: tools for the resources.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nebula_operator::{Desired, resources};
use nebula_world::Manifest;
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum WorldCommand {
    /// Check the World in a file, with its pools and leases
    Validate {
        /// YAML or JSON, as for `kubectl apply -f`
        file: PathBuf,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
}

pub fn world(command: WorldCommand) -> Result<()> {
    let WorldCommand::Validate { file, json } = command;
    let read = Manifest::read(&file).and_then(|manifest| Desired::from_manifest(&manifest));
    let mut out = std::io::stdout();
    match &read {
        Ok(Desired { world, pools, leases }) => {
            let containers: Vec<_> = world.iter().flat_map(|world| &world.containers).collect();
            if json {
                let pools: Vec<_> = pools.keys().collect();
                let leases: Vec<_> = leases.values().collect();
                writeln!(
                    out,
                    "{:#}",
                    json!({"valid": true, "containers": containers, "pools": pools, "leases": leases})
                )?;
            } else {
                let counts =
                    [(containers.len(), "container"), (pools.len(), "pool"), (leases.len(), "lease")];
                let counts = counts
                    .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
                writeln!(out, "{} is valid: {}", file.display(), counts.join(", "))?;
            }
        }
        Err(error) if json => {
            writeln!(
                out,
                "{:#}",
                json!({"valid": false, "file": error.file, "line": error.line, "cause": error.cause})
            )?;
        }
        Err(_) => {}
    }
    Ok(read.map(drop)?)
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
