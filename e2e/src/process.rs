//! Running commands.

use std::io::Write;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::eventually;

/// Runs a command to its end. Output is returned without surrounding white space.
pub trait Run {
    /// Standard output on success, and otherwise all that it printed.
    fn attempt_with(&mut self, input: &str) -> Result<String, String>;

    fn attempt(&mut self) -> Result<String, String> {
        self.attempt_with("")
    }

    #[track_caller]
    fn succeeds(&mut self) -> String;

    #[track_caller]
    fn fails(&mut self) -> String;
}

impl Run for Command {
    fn attempt_with(&mut self, input: &str) -> Result<String, String> {
        let spawned = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child =
            spawned.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", self.get_program()));
        let mut stdin = child.stdin.take().expect("it is piped");
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input.as_bytes()));
            child.wait_with_output().expect("the child's output")
        });
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(text(&[output.stdout, output.stderr].concat()))
        }
    }

    fn succeeds(&mut self) -> String {
        match self.attempt() {
            Ok(output) => output,
            Err(output) => panic!("{self:?} failed:\n{output}"),
        }
    }

    fn fails(&mut self) -> String {
        match self.attempt() {
            Ok(output) => panic!("{self:?} did not fail:\n{output}"),
            Err(output) => output,
        }
    }
}

/// A process in the background. It ends when dropped, and its log is shown if the test is failing.
pub struct Process {
    child: Child,
    name: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    ending: Signal,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let file = || NamedTempFile::new().expect("a temporary file");
        let (stdout, stderr) = (file(), file());
        let handle = |file: &NamedTempFile| file.reopen().expect("a temporary file");
        let spawned = command.stdin(Stdio::null()).stdout(handle(&stdout)).stderr(handle(&stderr)).spawn();
        let child = spawned.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self { child, name: format!("{command:?}"), stdout, stderr, ending: Signal::KILL }
    }

    /// For a process that has children of its own to end.
    pub fn ended_by(mut self, signal: Signal) -> Self {
        self.ending = signal;
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process exists");
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().expect("the child's status").is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("a process to exit", || {
            self.child.try_wait().expect("the child's status").ok_or("it runs")
        })
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Waits for `text` to appear in its output.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        eventually(text, || {
            (self.stdout() + &self.stderr()).contains(text).then_some(()).ok_or("not printed")
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.has_exited() {
            self.signal(self.ending);
            self.child.wait().ok();
        }
        if std::thread::panicking() {
            eprintln!("--- {}\n{}{}", self.name, self.stdout(), self.stderr());
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file.path()).expect("a temporary file")).into_owned()
}
