//! A throwaway Postgres server, with a database `game` that belongs to a user `game` without special rights.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nebula_e2e::{Process, Run, eventually, free_port, required};
use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

pub const PASSWORD: &str = "Hunter2-secret";
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: u16,
    process: Option<Process>,
    dir: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let mut postgres = Self::empty();
        let mut initdb = program("initdb");
        initdb.args([
            "-U",
            "admin",
            "--auth-local=trust",
            "--auth-host=scram-sha-256",
            "--no-sync",
            "--no-locale",
        ]);
        initdb.args(["-E", "UTF8"]).arg(postgres.path("data")).succeeds();
        postgres.resume();
        postgres.admin(&format!("CREATE USER game PASSWORD '{PASSWORD}'"));
        postgres.admin("CREATE DATABASE game OWNER game");
        postgres
    }

    /// A read-only copy as of now, which never catches up.
    pub fn lagging_replica(&self) -> Self {
        let mut replica = Self::empty();
        let mut backup = program("pg_basebackup");
        backup
            .args(["--no-sync", "--checkpoint=fast", "-d", &self.admin_url(), "-D"])
            .arg(replica.path("data"))
            .succeeds();
        replica.write("data/standby.signal", "");
        replica.resume();
        replica
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn resume(&mut self) {
        let mut server = program("postgres");
        server.args(["-F", "-h", "127.0.0.1", "-p", &self.port.to_string(), "-k"]).arg(self.dir.path());
        self.process = Some(Process::spawn(server.arg("-D").arg(self.path("data"))).ended_by(Signal::INT));
        eventually("Postgres", || psql(&self.admin_url(), "SELECT 1").attempt());
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    pub fn psql(&self, sql: &str) -> String {
        psql(&self.url(), sql).succeeds()
    }

    pub fn admin(&self, sql: &str) -> String {
        psql(&self.admin_url(), sql).succeeds()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a file that only the server's user can read.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        give_away(&path);
        path
    }

    fn empty() -> Self {
        let dir = tempfile::tempdir().unwrap();
        give_away(dir.path());
        Self { port: free_port(), process: None, dir }
    }

    fn admin_url(&self) -> String {
        format!("postgres://admin@/postgres?host={}&port={}", self.dir.path().display(), self.port)
    }
}

pub fn url(port: u16) -> String {
    format!("postgres://game:{PASSWORD}@127.0.0.1:{port}/game")
}

pub fn client(name: &str) -> Command {
    let mut command = Command::new(bin().join(name));
    command.env_clear();
    command
}

pub fn psql(url: &str, sql: &str) -> Command {
    let mut command = client("psql");
    command.args(["-XAtqw", "-v", "ON_ERROR_STOP=1", url, "-c", sql]);
    command
}

/// Postgres and PgBouncer refuse to run as root.
pub fn unprivileged(mut command: Command) -> Command {
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY).current_dir("/");
    }
    command
}

fn give_away(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

fn bin() -> PathBuf {
    required("E2E_POSTGRES_BIN", "the directory of initdb and postgres").into()
}

fn program(name: &str) -> Command {
    unprivileged(Command::new(bin().join(name)))
}
