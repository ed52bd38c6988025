//! Starting, stopping and restarting.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nebula_api::DevProcess;
use nebula_e2e::dev::{Dev, owner, resource, row, signal};
use nebula_e2e::{Run, eventually, free_port, nebula_mesh, until};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

/// The process group that all of a mesh's children are in.
fn group_of(process: &DevProcess) -> String {
    Command::new("ps").args(["-o", "pgid=", "-p", &process.pid.to_string()]).succeeds()
}

/// The live processes of a group. One that has exited but has not been reaped does not count.
fn survivors(group: &str) -> Vec<String> {
    let all = Command::new("ps").args(["-A", "-o", "pgid=,stat=,args="]).succeeds();
    let is_alive = |line: &&str| {
        let mut fields = line.split_whitespace();
        fields.next() == Some(group) && !fields.next().is_some_and(|state| state.starts_with('Z'))
    };
    all.lines().filter(is_alive).map(str::to_owned).collect()
}

#[test]
fn without_flags_bots_play_and_an_interrupt_leaves_nothing_behind() {
    let dev = Dev::start_in(TempDir::new().unwrap(), |_| {});
    let manifest = dev.data_dir().join("dev.json");
    assert_eq!(manifest.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    until("play", || dev.status(), |status| status.totals.players > 0 && status.totals.handovers > 0);
    dev.process.wait_for("p99 tick");
    assert!(dev.nebula_mesh(&["dev", "--free-ports"]).fails().contains("another `nebula-mesh dev` is using"));

    let group = group_of(&dev.process("g1"));
    assert!(survivors(&group).len() > dev.processes().len());
    let (succeeded, directory) = dev.stop(Signal::INT);
    assert!(succeeded && !manifest.exists());
    assert_eq!(survivors(&group), [""; 0]);

    // The next run may have another world altogether.
    std::fs::write(
        directory.path().join("other.json"),
        resource("World", "other", json!(row(3))).to_string(),
    )
    .unwrap();
    let dev = Dev::start_in(directory, |command| _ = command.args(["-f", "other.json"]));
    assert_eq!(dev.settled(2, 0).leases.len(), 3);
}

#[test]
fn killing_dev_takes_every_process_with_it() {
    let script = "sh -c 'sleep 600 & exec \"$E2E_BINARY\" arena'";
    let dev =
        Dev::start(&row(2), json!({"replicas": 2}), |command| _ = command.args(["--worker-cmd", script]));
    let group = group_of(&dev.process("g1"));
    assert!(survivors(&group).iter().any(|process| process.ends_with("sleep 600")));
    let (_, directory) = dev.stop(Signal::KILL);
    until("the children to end", || Ok(survivors(&group)), Vec::is_empty);

    // The ledger still lists the dead, and the mesh must get past that.
    Dev::start_in(directory, |command| _ = command.args(["-f", "mesh.yaml"])).settled(2, 0);
}

#[test]
fn whatever_dies_is_started_again() {
    let dev = Dev::start(&row(2), json!({"replicas": 2}), |_| {});
    for id in ["controlplane", "g1"] {
        let old = dev.process(id);
        signal(&old, Signal::KILL);
        let new = until("a new process", || Ok(dev.process(id)), |new| new.pid != old.pid);
        assert_eq!(DevProcess { pid: old.pid, ..new }, old);
        dev.settled(2, 0);
    }
    let dead = owner(&dev.settled(2, 0), "cell-0-0");
    signal(&dev.process(&dead), Signal::KILL);
    until("the verdict", || dev.status(), |status| status.workers.iter().all(|worker| worker.id != dead));
    dev.settled(2, 0);
    eventually("dev.json", || {
        dev.processes().iter().all(|process| process.id != dead).then_some(()).ok_or("stale")
    });
    dev.bots(2).finish_unharmed();
}

#[test]
fn what_stops_a_start_is_named_in_one_message() {
    let directory = TempDir::new().unwrap();
    let refusal = |args: &[&str]| {
        let message = nebula_mesh(&["dev"]).args(args).current_dir(directory.path()).fails();
        assert_eq!(message.lines().count(), 1, "{message}");
        message
    };

    let file = "apiVersion: nebula.mesh/v1alpha1\nkind: World\nspec:\n  containers:\n    - {id: a, centre: [0, 0, 0]}\n";
    std::fs::write(directory.path().join("bad.yaml"), file).unwrap();
    assert_eq!(
        refusal(&["--free-ports", "-f", "bad.yaml"]),
        "error: bad.yaml:5: unknown key `centre`; did you mean `center`? (in the container \"a\")"
    );

    let port = free_port();
    let message =
        refusal(&["--free-ports", "--database-url", &format!("postgres://me:hunter2@127.0.0.1:{port}/db")]);
    assert!(message.contains("refused") && !message.contains("hunter2"), "{message}");

    assert!(refusal(&["--free-ports", "--worker-cmd", "./no-such-game"]).contains("no-such-game"));
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = nebula_mesh(&["completions", "bash"]).succeeds();
    let complete = r#"
        COMP_WORDS=(nebula-mesh dev --free) COMP_CWORD=2
        read -ra rule < <(complete -p nebula-mesh | sed 's/.*-F //')
        "${rule[0]}" nebula-mesh --free dev
        echo "${COMPREPLY[@]}""#;
    assert_eq!(Command::new("bash").attempt_with(&(script + complete)).unwrap(), "--free-ports");
}
