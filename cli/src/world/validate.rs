//! `nebula-mesh world validate`.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use nebula_operator::Desired;
use nebula_world::{FileError, FileFinding, MAX_FINDINGS, Manifest, Severity};
use serde_json::json;

use super::print;

#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON, as for `kubectl apply -f`
    file: PathBuf,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Args { file, strict, json }: Args) -> Result<()> {
    let read = Manifest::read(&file).and_then(|manifest| {
        let desired = Desired::from_manifest(&manifest)?;
        let findings = desired.world.iter().flat_map(|world| manifest.place(world.review())).collect();
        Ok((desired, findings))
    });
    let (Desired { world, pools, leases }, findings): (_, Vec<FileFinding>) = match read {
        Ok(read) => read,
        Err(error) => {
            if json {
                let FileError { file, line, container, cause } = &error;
                let finding = json!({
                    "severity": Severity::Error, "reason": "Invalid", "file": file, "line": line,
                    "container": container, "message": cause,
                });
                print(&format!("{:#}\n", json!({"valid": false, "findings": [finding]})))?;
            }
            return Err(error.into());
        }
    };

    let containers = world.map(|world| world.containers).unwrap_or_default();
    let warnings = findings.iter().filter(|it| it.finding.severity == Severity::Warning).count();
    let fails = strict && warnings > 0;
    let mut report = String::new();
    if json {
        let (pools, leases): (Vec<_>, Vec<_>) = (pools.keys().collect(), leases.values().collect());
        let all = json!({
            "valid": !fails, "findings": findings, "containers": containers, "pools": pools, "leases": leases,
        });
        writeln!(report, "{all:#}")?;
    } else {
        findings.iter().try_for_each(|finding| writeln!(report, "{finding}"))?;
        if findings.len() == MAX_FINDINGS {
            writeln!(report, "there may be more: the review stops at {MAX_FINDINGS} findings")?;
        }
        if !fails {
            let parts = [(containers.len(), "container"), (pools.len(), "pool"), (leases.len(), "lease")];
            let counts = parts.into_iter().chain([(warnings, "warning")]).map(|(n, noun)| counted(n, noun));
            writeln!(report, "{} is valid: {}", file.display(), counts.collect::<Vec<_>>().join(", "))?;
        }
    }
    print(&report)?;
    if fails {
        bail!("{} has {}, and --strict allows none", file.display(), counted(warnings, "warning"));
    }
    Ok(())
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
