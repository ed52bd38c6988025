//! Pods are killed, frozen and unplugged during play. With RUST_TEST_NOCAPTURE=1 it prints what each cost.

use std::collections::BTreeSet;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nebula_api::{Status, WorkerState};
use nebula_e2e::dev::row;
use nebula_e2e::{Release, Run, eventually, required, until};
use serde_json::{Value, json};

const BOTS: u32 = 10;

struct Stage {
    release: Release,
    /// Without pawns.
    entities: u64,
}

fn fault(args: &[&str]) {
    let script = format!("{} \"$@\"", required("E2E_FAULTS", "a command that injects faults"));
    Command::new("sh").args(["-c", &script, "sh"]).args(args).succeeds();
}

fn is_protected(status: &Status) -> bool {
    let is_ready = |state| matches!(state, WorkerState::Active | WorkerState::Warm);
    status.workers.len() == 3 && status.workers.iter().all(|it| is_ready(it.state) && it.shadow.is_some())
}

impl Stage {
    fn hurt(&self, verb: &str, pod: &str) {
        fault(&[verb, &self.release.namespace, pod]);
    }

    #[track_caller]
    fn whole(&self, players: u32) -> Status {
        let is_whole = |status: &Status| {
            let totals = &status.totals;
            let has_all =
                totals.entities == self.entities + u64::from(players) && totals.players == u64::from(players);
            has_all && is_protected(status) && status.gateways.len() == 2 && status.operator.is_some()
        };
        self.release.settled();
        until("the mesh to be whole", || self.release.status(), is_whole)
    }

    /// Returns the bots' report of a fault, once the mesh has mended.
    #[track_caller]
    fn play(&self, name: &str, harm: impl FnOnce(&Status)) -> Value {
        let mut bots = self.release.bots(BOTS, None);
        harm(&self.whole(BOTS));
        self.whole(BOTS);
        bots.follow_again();
        let report = bots.finish();
        println!("{name}: longest gap {} ms", report["gapMs"]["max"]);
        assert_eq!(report["playingAtEnd"], BOTS, "{name}: {report:#}");
        report
    }

    #[track_caller]
    fn play_unharmed(&self, name: &str, harm: impl FnOnce(&Status)) {
        nebula_e2e::assert_unharmed(&self.play(name, harm));
    }

    fn leader(&self) -> String {
        self.release.psql("SELECT leader_id FROM leadership")
    }

    fn gone(&self, worker: &str) {
        until("the verdict", || self.release.status(), |now| now.workers.iter().all(|it| it.id != worker));
    }

    /// Nobody may be declared dead for an outage that was not theirs.
    #[track_caller]
    fn play_through(&self, name: &str, begin: impl FnOnce(), end: impl FnOnce()) {
        let seconds =
            std::env::var("E2E_SOAK_SECONDS").map_or(7, |it| it.parse().expect("a number of seconds"));
        self.play_unharmed(name, |before| {
            begin();
            sleep(Duration::from_secs(seconds));
            end();
            let workers = |status: &Status| -> BTreeSet<_> {
                status.workers.iter().map(|worker| (worker.id.clone(), worker.index)).collect()
            };
            assert_eq!(workers(&self.whole(BOTS)), workers(before), "{name}");
        });
    }
}

fn busiest(status: &Status) -> (&str, &str) {
    let worker = status.workers.iter().max_by_key(|worker| worker.players).unwrap();
    (&worker.id, worker.shadow.as_ref().unwrap())
}

#[test]
fn players_play_on_whatever_dies() {
    let lifetime: u64 = std::env::var("E2E_LIFETIME_MS").map_or(5000, |it| it.parse().expect("milliseconds"));
    let values = json!({
        "postgres": {"persistence": {"enabled": true}},
        "controlplane": {"lifetimeMs": lifetime},
        "world": {"spec": row(4)},
        "worker": {"extraEnv": [{"name": "ARENA_NPCS", "value": "25"}]},
    });
    let stage = Stage { release: Release::install("failover", values), entities: 4 * 25 };

    stage.play_unharmed("a worker is killed", |status| {
        stage.hurt("kill", busiest(status).0);
        stage.gone(busiest(status).0);
    });
    for (name, verb, undo) in
        [("a worker is frozen", "freeze", "thaw"), ("a worker is cut off", "cut", "heal")]
    {
        let report = stage.play(name, |status| {
            stage.hurt(verb, busiest(status).0);
            stage.gone(busiest(status).0);
            stage.hurt(undo, busiest(status).0);
        });
        for count in ["pawnChanges", "entitiesLost", "entitiesDoubled", "epochRegressions"] {
            assert_eq!(report[count], 0, "{count} when {name}: {report:#}");
        }
    }

    let report = stage.play("a gateway is killed", |status| {
        let gateway = status.gateways.iter().max_by_key(|gateway| gateway.clients).unwrap();
        stage.hurt("kill", &gateway.id);
        let restarts =
            || stage.release.kubectl(&["get", "pod", &gateway.id, "-o=jsonpath={..restartCount}"]).attempt();
        until("its restart", restarts, |count| count.split(' ').any(|count| count != "0"));
    });
    assert!(report["reconnects"].as_u64() > Some(0) && report["pawnChanges"] == 0, "{report:#}");

    stage.play_unharmed("both leaders are killed", |status| {
        let term = || stage.release.psql("SELECT term FROM leadership");
        let (before, operator) = (term(), status.operator.clone().unwrap());
        let begun = Instant::now();
        stage.hurt("kill", &operator);
        let is_replaced = |now: &Status| now.operator.as_ref().is_some_and(|it| *it != operator);
        until("the standby operator", || stage.release.status(), is_replaced);
        println!("the standby operator led within {:.1?}", begun.elapsed());
        let (leader, begun) = (stage.leader(), Instant::now());
        stage.hurt("kill", &leader);
        until("an election", || Ok(term()), |now| *now != before);
        println!("another control plane led within {:.1?}", begun.elapsed());
        let spare = status.workers.iter().find(|worker| worker.state == WorkerState::Warm).unwrap();
        let drain = || match stage.release.status()?.workers.iter().any(|worker| worker.id == spare.id) {
            true => stage.release.nebula_mesh(&["drain", &spare.id]).attempt().map(drop),
            false => Ok(()),
        };
        eventually("a drain", drain);
    });
    let postgres = "mesh-postgres-0";
    stage.play_through(
        "Postgres is frozen",
        || stage.hurt("freeze", postgres),
        || stage.hurt("thaw", postgres),
    );
    if std::env::var_os("E2E_SOAK_SECONDS").is_some() {
        for part in ["controlplane", "operator"] {
            let scale = |replicas| {
                let deployment = format!("deployment/mesh-{part}");
                stage.release.kubectl(&["scale", &deployment, "--replicas", replicas]).succeeds();
            };
            stage.play_through(&format!("no {part} runs"), || scale("0"), || scale("2"));
        }
        // Kubelets are slow to start pods for a while afterwards, which would hold up every other test.
        stage.play_through(
            "the API server is down",
            || fault(&["apiserver", "stop"]),
            || fault(&["apiserver", "start"]),
        );
    }
}
