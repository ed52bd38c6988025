//! Child processes that cannot outlive this one.

use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

/// How much of the end of a log is searched for the cause of an exit.
const TAIL_BYTES: u64 = 4096;

/// The process group of every child. Its leader is a shell that waits on a pipe from this process and then
/// kills the group, which works even if this process is killed outright, and reaches grandchildren too.
/// Being in another group also keeps the terminal's Ctrl-C from the children, so they can be stopped in order.
pub struct Group {
    leader: Child,
}

impl Group {
    pub fn new() -> Result<Self> {
        let mut leader = Command::new("sh");
        leader.args(["-c", "trap '' HUP INT TERM; read -r line; kill -s KILL 0"]).process_group(0);
        let leader = leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Ok(Self { leader: leader.context("cannot run sh")? })
    }

    /// Standard error is appended to `log`.
    pub fn spawn(&self, mut command: Command, log: PathBuf) -> Result<Process> {
        let file = OpenOptions::new().create(true).append(true).open(&log);
        command.stderr(file.with_context(|| format!("cannot write {}", log.display()))?);
        let child = command.stdin(Stdio::null()).process_group(self.leader.id() as i32).spawn();
        let child = child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Process { child, log })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        self.leader.wait().ok();
    }
}

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The file that it runs now, which `cargo run` changes when it has built the game. Only Linux tells.
    pub fn program(&self) -> Option<PathBuf> {
        std::fs::read_link(format!("/proc/{}/exe", self.pid())).ok().filter(|file| file.exists())
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// How it ended, with its own last word if it failed.
    pub fn epitaph(&mut self) -> String {
        match self.child.try_wait() {
            Ok(Some(status)) if status.success() => "it exited".into(),
            Ok(Some(status)) => match status.code().and_then(|_| last_word(&self.log)) {
                Some(cause) => cause,
                None => format!("it ended with {status}; see {}", self.log.display()),
            },
            _ => "it is still running".into(),
        }
    }

    pub fn signal(&mut self, signal: Signal) {
        // Until the child is reaped, its pid cannot have gone to another process.
        if !self.has_exited() {
            kill_process(Pid::from_child(&self.child), signal).ok();
        }
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        self.child.wait().ok();
    }
}

/// The last line of a log. One of our own errors says it all; for anything else the log is named too.
fn last_word(log: &Path) -> Option<String> {
    let mut file = File::open(log).ok()?;
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
    let mut tail = Vec::new();
    file.read_to_end(&mut tail).ok()?;
    let tail = String::from_utf8_lossy(&tail);
    let last = tail.lines().rfind(|line| !line.trim().is_empty())?;
    Some(
        last.strip_prefix("error: ").map_or_else(|| format!("{last} (see {})", log.display()), str::to_owned),
    )
}
