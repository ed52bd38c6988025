//! `nebula-mesh dev`: a whole mesh on loopback. Each service is a child process, and this one is their
//! operator.

mod data_dir;
mod launcher;
mod ports;
mod processes;
mod source;
mod supervisor;
mod watched;

use std::path::PathBuf;

use anyhow::Result;

/// Prints a line. Whoever was reading may have gone, which is no reason to stop the mesh.
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stdout(), $($text)*).ok();
    }};
}
use say;

#[derive(Clone, clap::Args)]
pub struct Args {
    /// A World, with any pools and leases. Edits apply during play [default: the arena's]
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// How many bots play [default: 20 in the built-in world, and otherwise none]
    #[arg(long, value_name = "N")]
    bots: Option<u32>,

    /// How many gateways to run, on ports from 7000 up
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    gateways: u16,

    /// Where to keep the database, the secrets, the logs and dev.json
    #[arg(long, value_name = "DIR", default_value = ".nebula")]
    data_dir: PathBuf,

    /// Listen on free ports instead of 7000 and 7080. dev.json says which
    #[arg(long)]
    free_ports: bool,

    /// Keep the ledger in this database [default: SQLite in the data directory]
    #[arg(long, env = "NEBULA_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,

    /// The game's worker and its arguments, such as "cargo run". When it is built again, it is swapped in [default: the arena]
    #[arg(long, value_name = "CMD")]
    worker_cmd: Option<String>,

    /// Let workers stop in a debugger for any length of time. One that hangs is then not replaced
    #[arg(long)]
    breakpoints: bool,

    /// Delay the links between workers by this round trip
    #[arg(long, value_name = "MS")]
    link_rtt_ms: Option<u32>,

    /// Refuse clients that do not encrypt
    #[arg(long)]
    require_encryption: bool,
}

impl Args {
    /// The built-in world with the built-in game, which comes with NPCs and bots.
    fn is_showcase(&self) -> bool {
        self.file.is_none() && self.worker_cmd.is_none()
    }
}

pub fn run(args: Args) -> Result<()> {
    crate::block_on(supervisor::run(args))
}
