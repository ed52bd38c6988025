//! What the end-to-end suites share: the binary under test, child processes, and Helm releases.

#![allow(clippy::disallowed_methods, reason = "these tests run on real time")]

pub mod dev;
mod metrics;
mod process;
mod release;

use std::fmt::Display;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use metrics::Metrics;
pub use process::{Process, Run};
pub use release::{Bots, Release, chart, kubectl};

/// Only a broken test waits this long, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in the workspace")
}

/// A prerequisite that `e2e/run` or its caller supplies.
pub fn required(variable: &str, meaning: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("set {variable} to {meaning}; see e2e/run --help"))
}

/// The length or size of a test, which a variable may raise for a soak.
pub fn amount(variable: &str, usual: u64) -> u64 {
    std::env::var(variable)
        .map_or(usual, |text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

/// Checks in a report of `bots --json` that nobody was dropped and nothing was lost or doubled.
#[track_caller]
pub fn assert_unharmed(report: &serde_json::Value) {
    assert_eq!(report["playingAtEnd"], report["bots"], "{report:#}");
    for count in
        ["disconnects", "pawnChanges", "entitiesLost", "entitiesDoubled", "epochRegressions", "malformed"]
    {
        assert_eq!(report[count], 0, "{count} in {report:#}");
    }
}

pub fn binary() -> PathBuf {
    required("E2E_BINARY", "the nebula-mesh binary").into()
}

/// The binary under test, without any `NEBULA_*` or `PG*` variable of the caller's.
pub fn nebula_mesh(args: &[&str]) -> Command {
    let mut command = Command::new(binary());
    command.args(args);
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("NEBULA_") || name.starts_with("PG"))
    {
        command.env_remove(name);
    }
    command
}

/// Runs a script in `e2e/browser`.
pub fn node(script: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(repository().join("e2e/browser").join(script));
    command
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr()).expect("a free port").port()
}

/// Calls `attempt` until it succeeds, and panics with its last error if it never does.
#[track_caller]
pub fn eventually<T, E: Display>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}: {error}"),
        }
        std::thread::sleep(
            (started.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_millis(500)),
        );
    }
}

/// Reads a value until it is as `wanted`, and returns it.
#[track_caller]
pub fn until<T: std::fmt::Debug>(
    what: &str,
    mut read: impl FnMut() -> Result<T, String>,
    wanted: impl Fn(&T) -> bool,
) -> T {
    eventually(what, || {
        read().and_then(|value| if wanted(&value) { Ok(value) } else { Err(format!("{value:#?}")) })
    })
}
