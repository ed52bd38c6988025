//! Scopes and runtime containers, from their activation to their retirement.

use nebula_world::{MAX_SCOPES, MadeSpec, RuntimeKind, RuntimeSpec};
use serde_json::json;

use super::*;
use crate::archive::{Archive, MemoryStore};

pub const KEY: &str = "cave/a";
const SECOND: Duration = Duration::from_secs(1);

pub fn growing_world() -> WorldSpec {
    let part = |id, x| json!({"id": id, "center": [x, 0, 0], "size": [10, 10, 10]});
    let templates = json!([
        {"id": "cave", "retireAfterSeconds": 5, "parts": [part("mouth", 0), part("depths", 10)]},
        {"id": "plot", "retireAfterSeconds": 0, "parts": [part("lawn", 0)]},
    ]);
    WorldSpec {
        scope_templates: serde_json::from_value(templates).unwrap(),
        landscape: serde_json::from_value(json!({"chunkSize": 100, "retireAfterSeconds": 2})).unwrap(),
        ..world(&["a", "b"])
    }
}

pub fn part(name: &str) -> String {
    RuntimeSpec { scope: KEY.into(), kind: RuntimeKind::Part(name.into()) }.lease()
}

pub fn chunk(x: i64) -> RuntimeSpec {
    RuntimeSpec { scope: String::new(), kind: RuntimeKind::Chunk([x, 0]) }
}

pub fn made(scope: &str, name: &str, parent: Option<String>) -> RuntimeSpec {
    let made =
        MadeSpec { name: name.into(), parent, size: [2.0; 3], retire_after_seconds: 2, ..Default::default() };
    RuntimeSpec { scope: scope.into(), kind: RuntimeKind::Made(made) }
}

impl Mesh {
    pub fn growing(members: &[&str]) -> Self {
        let mut mesh = Self::with(members);
        mesh.send("op", ToLedger::Intent(Intent::SetWorld(growing_world())));
        mesh
    }

    /// `cave/a` is active on `w1`.
    fn with_cave(members: &[&str]) -> Self {
        let mut mesh = Self::growing(members);
        mesh.ask("w1", PlaceReport::Activate { key: KEY.into() });
        mesh.seed("w1", "mouth");
        mesh.seed("w1", "depths");
        mesh
    }

    fn ask(&mut self, worker: &str, report: PlaceReport) {
        self.send(worker, ToLedger::Place(report));
    }

    fn activate(&mut self, key: &str) -> Result<ScopeState, String> {
        let outcome = self.ledger.activate_scope(self.now.mono, key);
        self.settle();
        outcome.map(|row| row.state).map_err(|refusal| refusal.to_string())
    }

    fn seed(&mut self, worker: &str, name: &str) {
        self.send(worker, ToLedger::Seeded { container: part(name) });
    }

    fn empty(&mut self, worker: &str, container: String) {
        let epoch = self.saved.leases[&container].epoch;
        self.ask(worker, PlaceReport::Emptied { container, epoch });
    }

    fn state(&self) -> Option<ScopeState> {
        self.saved.scopes.get(KEY).map(|row| row.state)
    }

    fn refusals(&mut self, worker: &str) -> Vec<String> {
        let reason =
            |message| if let FromLedger::PlaceRefused { reason, .. } = message { Some(reason) } else { None };
        self.take(worker).into_iter().filter_map(reason).collect()
    }

    /// Runs the archive, with every worker flushing when it is asked to. Returns who was sent which entities.
    fn run_archive(&mut self, (store, archive): &mut (MemoryStore, Archive)) -> Vec<(String, u64)> {
        let mut restored = Vec::new();
        for _ in 0..4 {
            while let Some(job) = self.ledger.poll_job() {
                self.ledger.finish_job(store.perform(archive, &job).unwrap());
            }
            self.settle();
            for worker in self.saved.workers.keys().cloned().collect::<Vec<_>>() {
                for message in self.take(&worker) {
                    match message {
                        FromLedger::Archived(Archived::Flush(round)) => {
                            self.save(&worker, SaveBatch { flushed: Some(round), ..SaveBatch::default() });
                        }
                        FromLedger::Archived(Archived::Restore(rows)) => {
                            restored.extend(rows.iter().map(|row| (worker.clone(), row.net_id)));
                        }
                        _ => {}
                    }
                }
            }
        }
        restored
    }

    fn save(&mut self, worker: &str, batch: SaveBatch) {
        self.send(worker, ToLedger::Save(batch.into()));
    }
}

#[test]
fn racing_activations_make_one_scope_on_the_first_asker() {
    let mut mesh = Mesh::growing(&["w1", "w2"]);
    for worker in ["w2", "w1", "w2"] {
        mesh.ask(worker, PlaceReport::Activate { key: KEY.into() });
    }
    assert_eq!(mesh.activate(KEY), Ok(ScopeState::Restoring));
    assert_eq!([mesh.lease(&part("mouth")), mesh.lease(&part("depths"))], ["active w2> @1"; 2]);
    mesh.seed("w2", "mouth");
    assert_eq!(mesh.state(), Some(ScopeState::Restoring));
    mesh.seed("w2", "depths");
    assert_eq!(mesh.activate(KEY), Ok(ScopeState::Active));
    assert_eq!(mesh.processes["w1"].mirror, *mesh.ledger.rows());
    assert_eq!(mesh.ledger.take_place_counts().activated, 1);
}

#[test]
fn a_matchmakers_scopes_are_spread_over_the_hosts_or_wake_the_pool() {
    let mut mesh = Mesh::growing(&[]);
    mesh.activate(KEY).unwrap();
    mesh.pass(HEARTBEAT_INTERVAL);
    assert_eq!(mesh.lease(&part("mouth")), "orphaned > @1");
    assert!(mesh.take("op").contains(&FromLedger::Occupied));

    ["w1", "w2", "w3"].into_iter().for_each(|worker| mesh.start(worker));
    mesh.send("op", ToLedger::Intent(Intent::Hosts(["w1".into(), "w3".into()].into())));
    (0..10).for_each(|key| _ = mesh.activate(&format!("plot/{key}")).unwrap());
    assert_eq!(["w1", "w2", "w3"].map(|worker| mesh.ledger.holdings().of(worker).owned), [5, 0, 5]);
}

#[test]
fn a_refusal_names_its_cause_and_leaves_no_row() {
    let mut mesh = Mesh::growing(&["w1", "g1"]);
    assert!(mesh.activate("cave").unwrap_err().contains("TEMPLATE/KEY"));
    assert!(mesh.activate("cove/1").unwrap_err().contains("no scope template \"cove\"; it has cave, plot"));
    mesh.ask("w1", PlaceReport::Open(made("", "tent", Some("rt_9".into()))));
    assert!(mesh.refusals("w1")[0].contains("its parent \"rt_9\""));
    mesh.ask("g1", PlaceReport::Activate { key: KEY.into() });
    assert_eq!((mesh.saved.scopes.len(), mesh.saved.leases.len()), (0, 2));

    mesh.ask("w1", PlaceReport::Open(made("", "tent", None)));
    mesh.ask("w1", PlaceReport::Open(made("", "tent", Some("a".into()))));
    assert!(mesh.refusals("w1")[0].contains("is taken"));
}

#[test]
fn the_scope_after_the_limit_is_refused_and_the_status_stays_short() {
    let mut mesh = Mesh::growing(&["w1"]);
    let mut activate = |key| mesh.ledger.activate_scope(mesh.now.mono, &format!("plot/{key}"));
    (0..MAX_SCOPES).for_each(|key| drop(activate(key).unwrap()));
    assert!(activate(MAX_SCOPES).unwrap_err().to_string().contains("50000 scopes are live"));
    assert!(activate(0).is_ok());

    let status = mesh.ledger.status();
    assert_eq!((status.leases.len(), status.totals.scopes, status.workers[0].leases), (502, 50_000, 50_000));
    let page = mesh.ledger.scopes("plot/4999", "plot/49997", 10);
    assert_eq!(Vec::from_iter(page.iter().map(|row| &row.key)), ["plot/49998", "plot/49999"]);
}

#[test]
fn an_idle_scope_retires_with_all_in_it_and_returns_at_a_higher_epoch() {
    let mut mesh = Mesh::with_cave(&["w1"]);
    let mut shrine = made(KEY, "shrine", Some(part("depths")));
    if let RuntimeKind::Made(made) = &mut shrine.kind {
        made.retire_after_seconds = 0;
    }
    mesh.ask("w1", PlaceReport::Open(shrine.clone()));
    let occupied = ContainerLoad { container: shrine.lease(), players: 1, ..ContainerLoad::default() };
    for _ in 0..3 {
        mesh.pass(SECOND * 4);
        mesh.send(
            "w1",
            ToLedger::WorkerHeartbeat(WorkerHeartbeat { containers: vec![occupied.clone()], ..ready() }),
        );
    }
    mesh.pass(SECOND * 5 - TIMER_INTERVAL);
    assert_eq!(mesh.state(), Some(ScopeState::Active));
    mesh.pass(TIMER_INTERVAL);
    assert_eq!(mesh.state(), Some(ScopeState::Retiring));
    assert!(mesh.ledger.move_container(&part("mouth"), "w1").is_err());

    [part("mouth"), part("depths"), shrine.lease()].into_iter().for_each(|id| mesh.empty("w1", id));
    assert_eq!((mesh.state(), mesh.saved.leases.len()), (None, 2));
    assert_eq!(mesh.activate(KEY), Ok(ScopeState::Restoring));
    assert_eq!(mesh.lease(&part("mouth")), "active w1> @2");
}

#[test]
fn a_player_or_an_activation_calls_a_retirement_off_and_what_was_emptied_is_restored() {
    for is_player in [true, false] {
        let mut mesh = Mesh::with_cave(&["w1"]);
        mesh.pass(SECOND * 5);
        mesh.empty("w1", part("mouth"));
        if is_player {
            mesh.ask("w1", PlaceReport::Kept { container: part("depths"), epoch: 1 });
        } else {
            assert_eq!(mesh.activate(KEY), Ok(ScopeState::Retiring));
            mesh.empty("w1", part("depths"));
        }
        let seeded = ["mouth", "depths"].map(|name| mesh.saved.leases[&part(name)].seeded);
        assert_eq!((mesh.state(), seeded), (Some(ScopeState::Restoring), [false, is_player]));

        mesh.pass(SECOND * 5);
        for name in ["mouth", "depths"] {
            mesh.ask("w1", PlaceReport::Emptied { container: part(name), epoch: 1 });
        }
        assert_eq!(mesh.state(), Some(ScopeState::Retiring), "answers of the first round were counted");
    }
}

#[test]
fn a_retirement_outlasts_its_leader_and_its_owner() {
    let mut mesh = Mesh::with_cave(&["w1", "w2"]);
    mesh.pass(SECOND * 4);
    let elect = |mesh: &mut Mesh| {
        mesh.elect();
        ["op", "w1", "w2"].into_iter().for_each(|id| mesh.resume(id));
    };
    elect(&mut mesh);
    mesh.pass(SECOND * 4);
    assert_eq!(mesh.state(), Some(ScopeState::Active));
    mesh.pass(SECOND);
    mesh.empty("w1", part("mouth"));
    elect(&mut mesh);
    mesh.empty("w1", part("depths"));
    mesh.empty("w2", part("mouth"));
    assert_eq!(mesh.state(), Some(ScopeState::Retiring));
    mesh.freeze("w1");
    mesh.pass(SECOND * 2);
    assert_eq!((mesh.state(), mesh.saved.leases.len()), (None, 2));
}

#[test]
fn a_container_stays_while_it_is_wanted_or_has_a_child() {
    let mut mesh = Mesh::growing(&["w1"]);
    let (ground, behind, tent) = (chunk(0), chunk(1), made("", "tent", Some(chunk(0).lease())));
    [&ground, &behind].into_iter().for_each(|spec| mesh.ask("w1", PlaceReport::Open(spec.clone())));
    let retiring = |mesh: &Mesh| {
        [&ground, &behind, &tent].map(|it| mesh.saved.leases.get(&it.lease()).map(|it| it.retiring))
    };
    for _ in 0..4 {
        mesh.ask("w1", PlaceReport::Open(tent.clone()));
        mesh.pass(SECOND);
    }
    assert_eq!(retiring(&mesh), [Some(false), Some(true), Some(false)]);
    mesh.pass(SECOND);
    mesh.empty("w1", tent.lease());
    assert_eq!(retiring(&mesh), [Some(false), Some(true), None]);
    mesh.pass(SECOND * 2);
    assert_eq!(retiring(&mesh), [Some(true), Some(true), None]);
}

#[test]
fn an_edit_adds_parts_to_live_scopes_and_removes_only_what_no_worker_runs() {
    let mut mesh = Mesh::with_cave(&["w1"]);
    let mut edited = growing_world();
    edited.scope_templates[0].parts[1].id = "lake".into();
    mesh.send("op", ToLedger::Intent(Intent::SetWorld(edited.clone())));
    assert_eq!(mesh.saved.world, Some(growing_world()));

    edited.scope_templates[0].parts.push(growing_world().scope_templates[0].parts[1].clone());
    mesh.send("op", ToLedger::Intent(Intent::SetWorld(edited)));
    assert_eq!(
        (mesh.lease(&part("lake")), mesh.state()),
        ("active w1> @1".into(), Some(ScopeState::Restoring))
    );

    mesh.send("w1", ToLedger::Leave);
    mesh.send("op", ToLedger::Intent(Intent::SetWorld(world(&["a", "b"]))));
    assert_eq!((mesh.state(), mesh.saved.leases.len()), (None, 2));
}

#[test]
fn scopes_that_a_rollback_lost_are_taken_from_the_mesh() {
    let mut mesh = Mesh::growing(&["w1"]);
    mesh.ask("w1", PlaceReport::Open(chunk(0)));
    let backup = mesh.saved.clone();
    mesh.pass(SECOND * 2);
    mesh.empty("w1", chunk(0).lease());
    mesh.ask("w1", PlaceReport::Activate { key: KEY.into() });
    let before = mesh.processes["w1"].mirror.clone();

    mesh.saved = backup;
    mesh.elect();
    mesh.ledger.handle_message(mesh.now, 900, ToLedger::Remembered(before.snapshot()));
    mesh.resume("w1");
    assert_eq!((&mesh.ledger.rows().leases, &mesh.saved.scopes), (&before.leases, &before.scopes));
    mesh.pass(SECOND * 5);
    assert_eq!(mesh.state(), Some(ScopeState::Retiring));
}

#[test]
fn a_stray_is_restored_once_and_only_into_its_own_container() {
    let mut mesh = Mesh::with_cave(&["w1", "w2"]);
    let mut store = (MemoryStore::default(), Archive::new(1));
    mesh.place("a", "w2");
    mesh.run_archive(&mut store);
    let holder = Some(mesh.ledger.rows().workers["w1"].holder());
    let row = |net_id: u64, scope: &str, container| SavedEntity {
        key: format!("entity:{net_id}"),
        holder: holder.clone(),
        scope: scope.into(),
        container: Some(container),
        state: Bytes(vec![1]),
        net_id,
        ..SavedEntity::default()
    };
    let saves = vec![row(1, KEY, part("mouth")), row(2, "", chunk(0).lease()), row(3, "", chunk(1).lease())];
    mesh.save("w1", SaveBatch { saves, ..SaveBatch::default() });
    mesh.run_archive(&mut store);
    mesh.ask("w2", PlaceReport::Open(chunk(0)));

    mesh.send("w1", ToLedger::Leave);
    let wake = || SaveBatch { wakes: vec![chunk(0).lease()], ..SaveBatch::default() };
    mesh.save("w2", wake());
    assert_eq!(mesh.run_archive(&mut store), [], "a wake must wait for the flush");
    mesh.save("w2", wake());
    assert_eq!(mesh.run_archive(&mut store), [("w2".into(), 2)]);
    mesh.send("w2", ToLedger::Seeded { container: chunk(0).lease() });
    mesh.place(&part("mouth"), "w2");
    assert_eq!(mesh.run_archive(&mut store), [("w2".into(), 1)]);
}
