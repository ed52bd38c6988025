//! `bench idle`: what `dev` costs in the built-in world while nobody plays.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tokio::time::sleep;

use super::live::LiveMesh;
use super::spending::{self, ByRole};

/// For the spare to start, and the crates to come to rest.
const SETTLE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// NPCs that wander in each container. `dev` has 10
    #[arg(long, default_value_t = 10)]
    npcs: u16,
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
    seconds: u16,
}

#[derive(Serialize)]
pub struct Report(ByRole);

pub fn run(Args { npcs, seconds }: Args) -> Result<Report> {
    crate::block_on(async {
        let directory = tempfile::tempdir()?;
        std::fs::write(directory.path().join("mesh.yaml"), nebula_arena::WORLD)?;
        let mesh = LiveMesh::launch(directory, &[("ARENA_NPCS", npcs)], &[]).await?;
        sleep(SETTLE).await;
        let before = mesh.spending()?;
        sleep(Duration::from_secs(seconds.into())).await;
        Ok(Report(spending::rates(&before, mesh.spending()?, seconds.into())))
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "              processes  % of a core  PSS, MiB  RSS, MiB")?;
        let all = spending::total(&self.0);
        for (role, spent) in
            self.0.iter().map(|(role, spent)| (role.as_str(), spent)).chain([("in all", &all)])
        {
            let (count, percent) = (spent.processes, spent.cpu * 100.0);
            write!(
                f,
                "\n{role:14}{count:9}{percent:13.2}{:10.1}{:10.1}",
                spent.proportional_mib, spent.resident_mib
            )?;
        }
        Ok(())
    }
}
