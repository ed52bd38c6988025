//! A mesh of local processes, run by `nebula-mesh dev`.

use std::path::PathBuf;
use std::process::Command;

use nebula_api::{DevManifest, DevProcess, LeaseState, Status, WorkerState};
use nebula_world::{API_VERSION, WorldSpec};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Metrics, Process, Run, assert_unharmed, eventually, nebula_mesh, until};

/// Containers of 20 m side by side, named `cell-0-0`, `cell-1-0` and so on. A longer row starts the same.
pub fn row(length: usize) -> WorldSpec {
    let mut world = WorldSpec::grid(16, 20.0);
    world.containers.truncate(length);
    world
}

pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub struct Dev {
    pub process: Process,
    directory: TempDir,
}

impl Dev {
    /// Runs `world` on one pool with the spec `pool`, and waits until players can join. `prepare` may add
    /// arguments and variables. Silence must last longer than usual to count as death, because the tests
    /// share their machine.
    #[track_caller]
    pub fn start(world: &WorldSpec, pool: Value, prepare: impl FnOnce(&mut Command)) -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        write_resources(&directory, world, pool, &[]);
        Self::start_in(directory, |command| {
            command.args(["--file", "mesh.yaml"]);
            prepare(command);
        })
    }

    /// As [`Dev::start`], without a file. `directory` is the working directory.
    #[track_caller]
    pub fn start_in(directory: TempDir, prepare: impl FnOnce(&mut Command)) -> Self {
        let mut command = nebula_mesh(&["dev", "--free-ports"]);
        prepare(command.current_dir(directory.path()).env("NEBULA_LIFETIME_MS", "5000"));
        let mut process = Process::spawn(&mut command);
        eventually("the mesh to be ready", || {
            assert!(!process.has_exited(), "dev exited");
            process.stdout().contains("ready in").then_some(()).ok_or("it is starting")
        });
        Self { process, directory }
    }

    /// Sends `signal`, waits for `dev` to exit, and returns whether it succeeded, and its directory.
    pub fn stop(mut self, signal: Signal) -> (bool, TempDir) {
        self.process.signal(signal);
        let directory =
            std::mem::replace(&mut self.directory, TempDir::new().expect("a temporary directory"));
        (self.process.wait().success(), directory)
    }

    /// Saves the file again, as a person would.
    pub fn edit(&self, world: &WorldSpec, pool: Value, more: &[Value]) {
        write_resources(&self.directory, world, pool, more);
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join(".nebula")
    }

    pub fn processes(&self) -> Vec<DevProcess> {
        let manifest = std::fs::read(self.data_dir().join("dev.json")).expect("dev.json");
        serde_json::from_slice::<DevManifest>(&manifest).expect("dev.json").processes
    }

    #[track_caller]
    pub fn process(&self, id: &str) -> DevProcess {
        eventually(id, || {
            self.processes().into_iter().find(|process| process.id == id).ok_or("not in dev.json")
        })
    }

    #[track_caller]
    pub fn metrics(&self, id: &str) -> Metrics {
        Metrics::scrape(&self.process(id).metrics)
    }

    /// The sum of a metric over the present workers.
    pub fn worker_total(&self, name: &str) -> f64 {
        // The list names a worker for a moment after it has exited.
        eventually("every listed worker to answer", || {
            let workers = self.processes().into_iter().filter(|process| process.role == "worker");
            workers.map(|worker| Metrics::try_scrape(&worker.metrics).map(|page| page.sum(name))).sum()
        })
    }

    /// The command line tool, aimed at this mesh.
    pub fn nebula_mesh(&self, args: &[&str]) -> Command {
        let mut command = nebula_mesh(args);
        command.current_dir(self.directory.path());
        command
    }

    pub fn status(&self) -> Result<Status, String> {
        serde_json::from_str(&self.nebula_mesh(&["status", "--json"]).attempt()?)
            .map_err(|error| error.to_string())
    }

    /// Waits for this many workers with leases and this many spares, no others, and no move.
    #[track_caller]
    pub fn settled(&self, active: usize, warm: usize) -> Status {
        until("the mesh to settle", || self.status(), |status| has_settled(status, active, warm))
    }

    /// Starts bots on the first gateway, and waits until all have joined.
    #[track_caller]
    pub fn bots(&self, count: u32) -> LocalBots {
        let gateway = self.process("g1").udp.expect("a gateway has an address").to_string();
        let process = Process::spawn(&mut nebula_mesh(&[
            "bots",
            "--json",
            "--gateway",
            &gateway,
            "--count",
            &count.to_string(),
        ]));
        process.wait_for("bots joined");
        LocalBots(process)
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for log in std::fs::read_dir(self.data_dir().join("logs")).into_iter().flatten().flatten() {
                let text = std::fs::read_to_string(log.path()).unwrap_or_default();
                let lines: Vec<_> = text.lines().collect();
                eprintln!(
                    "--- {}\n{}",
                    log.file_name().display(),
                    lines[lines.len().saturating_sub(20)..].join("\n")
                );
            }
        }
    }
}

pub struct LocalBots(Process);

impl LocalBots {
    /// Ends the run, and returns the report of `bots --json`.
    #[track_caller]
    pub fn finish(mut self) -> Value {
        self.0.signal(Signal::INT);
        self.0.wait();
        serde_json::from_str(&self.0.stdout()).expect("the bots' report")
    }

    /// As [`LocalBots::finish`], and checks that nobody was dropped and nothing was lost or doubled.
    #[track_caller]
    pub fn finish_unharmed(self) -> Value {
        let report = self.finish();
        assert_unharmed(&report);
        report
    }
}

pub fn has_settled(status: &Status, active: usize, warm: usize) -> bool {
    let count = |state| status.workers.iter().filter(|worker| worker.state == state).count();
    (count(WorkerState::Active), count(WorkerState::Warm), status.workers.len())
        == (active, warm, active + warm)
        && status.leases.iter().all(|lease| lease.state == LeaseState::Active)
}

#[track_caller]
pub fn owner(status: &Status, container: &str) -> String {
    let lease = status.leases.iter().find(|lease| lease.container == container);
    lease.and_then(|lease| lease.owner.clone()).expect("the container has an owner")
}

/// Signals one of a mesh's processes.
#[track_caller]
pub fn signal(process: &DevProcess, signal: Signal) {
    kill_process(Pid::from_raw(process.pid as i32).expect("a pid"), signal).expect("the process exists");
}

fn write_resources(directory: &TempDir, world: &WorldSpec, pool: Value, more: &[Value]) {
    let basics = [resource("World", "world", json!(world)), resource("WorkerPool", "default", pool)];
    let documents: Vec<String> = basics.iter().chain(more).map(Value::to_string).collect();
    std::fs::write(directory.path().join("mesh.yaml"), documents.join("\n---\n")).expect("a temporary file");
}
