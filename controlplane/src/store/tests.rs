//! The SQLite store. The end-to-end suite takes Postgres through the same ground.

use std::path::PathBuf;
use std::time::Duration;

use nebula_api::LeaseState;
use tempfile::TempDir;

use super::*;
use crate::records::*;

fn scratch() -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("ledger.db");
    (dir, path)
}

async fn open(path: &std::path::Path) -> Sqlite {
    let mut store = Sqlite::open(path).unwrap();
    store.migrate().await.unwrap();
    store
}

fn at(term: u64, commit_number: u64) -> Leadership {
    Leadership { term, commit_number, leader_id: None, leader_address: None }
}

/// The rows of `tests/version_1.sql`.
fn first_batch() -> Batch {
    let world =
        r#"{"containers": [{"id": "hangar", "center": [0, 5, 0], "size": [40, 10, 40], "spawn": true}]}"#;
    let worker = WorkerRecord {
        id: "w1".into(),
        incarnation: u32::MAX,
        worker_index: 1,
        pool: "default".into(),
        node: Some("node-1".into()),
        udp: "[::1]:7100".parse().unwrap(),
        probe: "127.0.0.1:9100".parse().ok(),
        ready: true,
        draining: false,
        at_capacity: false,
        wide_entities: true,
        incompatible: None,
        shadow_port: Some(7101),
        shadow: Some("w2".into()),
        next_shadow: None,
        restoring: Some(r#"[{"incarnation":5,"index":3,"wasWard":true}]"#.into()),
    };
    let lease = LeaseRecord {
        container_id: "hangar".into(),
        owner_node: Some("w1".into()),
        target_node: None,
        epoch: 3,
        state: LeaseState::Active,
        seeded: true,
        reason: "it's \"quiet\"".into(),
        manual: false,
        quarantined: false,
        scope: None,
        definition: None,
        retiring: false,
    };
    let part = LeaseRecord {
        container_id: "rt_7".into(),
        owner_node: None,
        epoch: 1,
        state: LeaseState::Orphaned,
        seeded: false,
        reason: String::new(),
        scope: Some("dungeon/a".into()),
        definition: Some(nebula_world::RuntimeKind::Part("crypt".into())),
        retiring: true,
        ..lease.clone()
    };
    let scope = nebula_api::ScopeRow { key: "dungeon/a".into(), state: nebula_api::ScopeState::Retiring };
    let session = SessionRecord {
        identity: "ada".into(),
        client_id: u64::MAX,
        generation: 2,
        gateway: Some("g1".into()),
        claim: 9,
        reclaimed: true,
        reserved_worker: Some("w1".into()),
        released_at: None,
    };
    let at = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    Batch {
        term: 1,
        number: 1,
        world: Some(serde_json::from_str(world).unwrap()),
        version: Some(31_622_400_000_001),
        next_id: Some(262_145),
        workers: [("w1".into(), Some(worker))].into(),
        gateways: [(
            "g1".into(),
            Some(GatewayRecord { id: "g1".into(), incarnation: 7, probe: None, draining: true }),
        )]
        .into(),
        leases: [("hangar".into(), Some(lease)), ("rt_7".into(), Some(part))].into(),
        scopes: [("dungeon/a".into(), Some(scope))].into(),
        sessions: [("ada".into(), Some(session))].into(),
        backend: backend_rows(),
        heartbeats: vec![Heartbeat { worker: "w1".into(), at, expires_at: at + Duration::from_millis(1250) }],
    }
}

fn backend_rows() -> BackendWrites {
    let created_at = 1_800_000_000;
    let token = TokenRecord {
        name: "shop".into(),
        digest: "ab12".into(),
        scopes: "commands,read".into(),
        created_at,
        expires_at: None,
    };
    let ban = BanRecord {
        identity: "eve".into(),
        reason: "cheating".into(),
        banned_by: "shop".into(),
        created_at,
        expires_at: Some(created_at + 60),
    };
    let command = CommandRecord {
        id: "order-1".into(),
        sequence: created_at << 20,
        target: "player:ada".parse().unwrap(),
        command: "Heal".into(),
        args: Some(r#"{"amount":5}"#.into()),
        digest: "cd34".into(),
        state: nebula_api::backend::CommandState::Pending,
        reason: None,
        created_at,
        expires_at: 1_802_592_000,
    };
    BackendWrites {
        tokens: [("shop".into(), Some(token))].into(),
        bans: [("eve".into(), Some(ban))].into(),
        settings: [("damage".into(), Some(SettingRecord { name: "damage".into(), value: "12.5".into() }))]
            .into(),
        commands: [("order-1".into(), Some(command))].into(),
    }
}

fn after(batches: &[Batch]) -> Saved {
    let mut saved = Saved { term: 1, ..Saved::default() };
    batches.iter().for_each(|batch| saved.apply(batch.clone()));
    saved
}

#[tokio::test]
async fn what_is_committed_is_loaded_and_can_be_read_by_a_person() {
    let (_dir, path) = scratch();
    let mut store = open(&path).await;
    let first = first_batch();
    let mut second =
        Batch { term: 1, number: 2, sessions: [("ada".into(), None)].into(), ..Batch::default() };
    second
        .workers
        .insert("w1".into(), first.workers["w1"].clone().map(|it| WorkerRecord { draining: true, ..it }));
    assert!(store.advance(&at(0, 0), &at(1, 1), &first.clone().into()).await.unwrap());
    assert!(store.advance(&at(1, 1), &at(1, 2), &second.clone().into()).await.unwrap());

    assert_eq!(open(&path).await.load(&at(1, 2)).await.unwrap(), after(&[first, second]));
    let sql = "SELECT concat_ws('|', container_id, owner_node, epoch, state, heartbeat_at, expires_at) FROM leases WHERE scope IS NULL";
    let row: String =
        rusqlite::Connection::open(&path).unwrap().query_row(sql, [], |row| row.get(0)).unwrap();
    assert_eq!(row, "hangar|w1|3|active|2027-01-15 08:00:00.000|2027-01-15 08:00:01.250");
}

#[tokio::test]
async fn a_deposed_leader_writes_nothing() {
    let (_dir, path) = scratch();
    let (mut old, mut new) = (open(&path).await, open(&path).await);
    assert!(old.advance(&at(0, 0), &at(1, 0), &Edits::default()).await.unwrap());
    assert!(new.advance(&at(1, 0), &at(2, 0), &Edits::default()).await.unwrap());
    assert!(!old.advance(&at(1, 0), &at(1, 1), &first_batch().into()).await.unwrap());
    assert_eq!(new.leadership().await.unwrap(), at(2, 0));
    assert_eq!(new.load(&at(2, 0)).await.unwrap(), Saved { term: 2, ..Saved::default() });
}

#[tokio::test]
async fn a_database_of_the_first_version_loads() {
    let (_dir, path) = scratch();
    let schema = migration_script(&[include_str!("../../migrations/sqlite/0001_ledger.sql")], 0).unwrap();
    let script = format!("{CREATE_MIGRATIONS}; {schema} {}", include_str!("tests/version_1.sql"));
    rusqlite::Connection::open(&path).unwrap().execute_batch(&script).unwrap();

    let mut store = open(&path).await;
    let leadership = store.leadership().await.unwrap();
    assert_eq!(store.load(&leadership).await.unwrap(), after(&[first_batch()]));
}

#[tokio::test]
async fn a_newer_schema_is_refused() {
    let (_dir, path) = scratch();
    let mut store = open(&path).await;
    rusqlite::Connection::open(&path)
        .unwrap()
        .execute("INSERT INTO schema_migrations VALUES (999)", [])
        .unwrap();
    assert!(store.migrate().await.unwrap_err().is::<NewerSchema>());
}
