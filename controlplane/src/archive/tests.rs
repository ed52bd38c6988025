//! One story, told to each store. Postgres hears it when `TEST_DATABASE_URL` names an empty database.

use super::*;

fn entity(key: &str, net_id: u64, (epoch, tick): (u32, u64), state: &str) -> SavedEntity {
    SavedEntity {
        key: key.into(),
        net_id,
        epoch,
        tick,
        holder: Some("w1/1".into()),
        prefab: "Chest".into(),
        position: [1e7, -0.1, 3.0],
        state: Bytes(state.into()),
        ..SavedEntity::default()
    }
}

fn part(field: &str, value: &str) -> (String, Bytes) {
    (field.into(), Bytes(value.into()))
}

struct Leader<'a, S> {
    store: &'a mut S,
    archive: Archive,
}

impl<S: EntityStore> Leader<'_, S> {
    async fn send(&mut self, batch: SaveBatch) -> Receipt {
        let job =
            Job::Save { batches: vec![("w2/1".into(), batch)], living: vec!["w1/1".into(), "w2/1".into()] };
        let Done::Saved(mut receipts) = self.archive.perform(self.store, &job).await.unwrap() else {
            panic!()
        };
        receipts.remove(0).0
    }

    async fn wake(&mut self, holder: &str, container: &str) -> Vec<u64> {
        let batch = SaveBatch { wakes: vec![container.into()], ..SaveBatch::default() };
        let job =
            Job::Save { batches: vec![(holder.into(), batch)], living: vec!["w1/1".into(), "w2/1".into()] };
        let Done::Saved(mut outcomes) = self.archive.perform(self.store, &job).await.unwrap() else {
            panic!()
        };
        let (receipt, rows) = outcomes.remove(0);
        assert_eq!(receipt.woken, [container]);
        assert!(rows.iter().all(|row| row.container.as_deref() == Some(container) && row.scope == "cave/a"));
        rows.iter().map(|row| row.net_id).collect()
    }

    /// Returns who was disowned.
    async fn save(&mut self, save: SavedEntity) -> Vec<u64> {
        self.send(SaveBatch { saves: vec![save], ..SaveBatch::default() }).await.disowned
    }

    async fn log_in(&mut self, net_id: u64, insists: bool) -> Option<LoggedIn> {
        let logins = vec![Login { key: ADA.into(), net_id, insists }];
        self.send(SaveBatch { logins, ..SaveBatch::default() }).await.logins.pop()
    }

    async fn rows(&mut self, job: Job) -> Vec<SavedEntity> {
        let Done::Rows(rows) = self.archive.perform(self.store, &job).await.unwrap() else { panic!() };
        rows
    }

    async fn state(&mut self, key: &str) -> Option<String> {
        let row = self.rows(Job::Export(Lookup::Key(key.into()))).await.pop()?;
        Some(String::from_utf8(row.state.0).unwrap())
    }
}

const ADA: &str = "identity:ada'; --\"";
const CHEST: &str = "entity:18446744073709551615";

async fn the_newest_save_wins_and_no_save_undoes_a_delete(leader: &mut Leader<'_, impl EntityStore>) {
    let mut chest = entity(CHEST, u64::MAX, (u32::MAX - 1, 50), "full");
    (chest.name, chest.carrier, chest.parts) =
        (Some("loot".into()), Some(1 << 63), vec![part("items", "a\0b")]);
    leader.save(chest.clone()).await;
    for lookup in [Lookup::Name("loot".into()), Lookup::NetId(u64::MAX)] {
        assert_eq!(leader.rows(Job::Export(lookup)).await, [chest.clone()]);
    }
    for late in [(u32::MAX - 1, 49), (3, 99)] {
        assert_eq!(leader.save(entity(CHEST, u64::MAX, late, "late")).await, [0; 0]);
    }
    assert_eq!(leader.state(CHEST).await.unwrap(), "full");
    leader.save(entity(CHEST, u64::MAX, (u32::MAX, 10), "handed over")).await;
    assert_eq!(leader.state(CHEST).await.unwrap(), "handed over");

    let ask = || SaveBatch {
        probes: vec!["scene:1".into(), CHEST.into()],
        parts: vec![(CHEST.into(), "gold".into()), (CHEST.into(), "items".into())],
        ..SaveBatch::default()
    };
    assert_eq!(leader.send(ask()).await.parts, [None, Some(Bytes("a\0b".into()))]);

    assert_eq!(leader.rows(Job::Erase(Lookup::NetId(u64::MAX))).await.len(), 1);
    assert_eq!(leader.save(entity(CHEST, u64::MAX, (u32::MAX, 999), "late")).await, [u64::MAX]);
    let receipt = leader.send(ask()).await;
    assert_eq!(
        (leader.state(CHEST).await, receipt.parts, receipt.found),
        (None, vec![None; 2], vec![CHEST.into()])
    );
}

async fn a_player_has_one_pawn_at_a_time(leader: &mut Leader<'_, impl EntityStore>) {
    assert_eq!(leader.log_in(1, false).await.unwrap().row.state, Bytes::default());
    assert!(leader.log_in(1, false).await.is_some() && leader.log_in(2, false).await.is_none());

    leader.save(entity("entity:9", 9, (1, 5), "ship")).await;
    leader.save(SavedEntity { holder: None, carrier: Some(9), ..entity(ADA, 1, (7, 5), "rich") }).await;
    let LoggedIn { row, carrier } = leader.log_in(2, false).await.unwrap();
    assert_eq!((row.state.0, carrier.unwrap().state.0), ("rich".into(), "ship".into()));
    assert_eq!(leader.save(entity(ADA, 1, (8, 6), "stale")).await, [1]);
    leader.save(entity(ADA, 2, (1, 7), "richer")).await;

    assert_eq!(leader.log_in(3, true).await.unwrap().row.state.0, b"richer");
    leader.rows(Job::Erase(Lookup::Key(ADA.into()))).await;
    assert_eq!(leader.save(entity(ADA, 3, (1, 8), "late")).await, [3]);
    assert_eq!(leader.log_in(4, false).await.unwrap().row.state, Bytes::default());
}

async fn only_the_entities_of_dead_holders_are_strays(leader: &mut Leader<'_, impl EntityStore>) {
    leader.save(SavedEntity { holder: Some("w1/2".into()), ..entity("scene:4", 4, (1, 1), "door") }).await;
    leader.save(SavedEntity { holder: None, ..entity("seeded:hall", 0, (0, 0), "") }).await;
    for (key, holder) in [("scene:5", "w1/1 > w2/1"), ("scene:6", "w3/1 > w1/1")] {
        leader.save(SavedEntity { holder: Some(holder.into()), ..entity(key, 5, (1, 1), "in flight") }).await;
    }
    let mut strays = leader.rows(Job::Survey { living: vec!["w1/1".into(), "w2/1".into()] }).await;
    strays.sort_by_key(|row| row.net_id);
    assert_eq!(strays.iter().map(|row| row.key.as_str()).collect::<Vec<_>>(), ["scene:4", "scene:6"]);
    assert_eq!(leader.rows(Job::Fetch { keys: vec!["scene:4".into()] }).await[0].state.0, b"door");
}

async fn a_wake_takes_what_nobody_has_in_play(leader: &mut Leader<'_, impl EntityStore>) {
    let row = |net_id: u64, container: &str, holder: Option<&str>, carrier| SavedEntity {
        scope: "cave/a".into(),
        container: Some(container.into()),
        holder: holder.map(String::from),
        carrier,
        ..entity(&format!("entity:{net_id}"), net_id, (1, 1), "saved")
    };
    let ship = 1 << 63 | 5;
    let saves = vec![
        row(ship, "rt_1", None, None),
        row(101, "rt_1", Some("dead/1"), None),
        row(102, "rt_1", Some("w1/1"), None),
        // Last saved when its ship was somewhere else.
        row(103, "rt_2", Some("dead/1"), Some(ship)),
        row(104, "rt_1", None, Some(103)),
        row(105, "rt_2", None, Some(999)),
        SavedEntity { key: "identity:bob".into(), ..row(106, "rt_1", None, Some(ship)) },
    ];
    leader.send(SaveBatch { saves, ..SaveBatch::default() }).await;

    assert_eq!(leader.wake("w1/1", "rt_2").await, [105]);
    assert_eq!(leader.wake("w2/1", "rt_1").await, [101, ship, 103, 104]);
    assert_eq!(leader.wake("w1/1", "rt_1").await, [0; 0]);
    leader.save(SavedEntity { epoch: 2, ..row(101, "rt_1", Some("w2/1"), None) }).await;
    assert_eq!(leader.wake("w2/1", "rt_1").await, [ship, 103, 104]);
}

async fn tell_the_story(store: &mut impl EntityStore) {
    let mut leader = Leader { store, archive: Archive::new(5) };
    the_newest_save_wins_and_no_save_undoes_a_delete(&mut leader).await;
    a_player_has_one_pawn_at_a_time(&mut leader).await;
    only_the_entities_of_dead_holders_are_strays(&mut leader).await;
    a_wake_takes_what_nobody_has_in_play(&mut leader).await;

    for (key, holder) in [("scene:7", "w2/1"), ("scene:8", "w2/1 > w1/1"), ("scene:9", "w2/10")] {
        leader.save(SavedEntity { holder: Some(holder.into()), ..entity(key, 7, (1, 1), "moved on") }).await;
    }
    let mark = leader.send(SaveBatch::default()).await.mark;
    let mut deposed = std::mem::replace(&mut leader.archive, Archive::new(6));
    assert!(!leader.send(SaveBatch { mark, ..SaveBatch::default() }).await.rewound);
    let ahead = StoreMark { writes: mark.writes + 1, ..mark };
    let saves = vec![entity(ADA, 5, (1, 100), "the store never heard of this pawn")];
    let receipt = leader.send(SaveBatch { mark: ahead, saves, ..SaveBatch::default() }).await;
    assert!(receipt.rewound && receipt.disowned.is_empty());
    let living = ["w1/1", "w1/2", "w2/1", "w2/10", "w3/1"].map(String::from).into();
    let strays = leader.rows(Job::Survey { living }).await.into_iter().map(|row| row.key);
    let released = BTreeSet::from_iter(strays.filter(|key| key.starts_with("scene:")));
    assert_eq!(Vec::from_iter(released), ["scene:7", "scene:8"]);

    let erase = Job::Erase(Lookup::Key("scene:4".into()));
    assert!(deposed.perform(leader.store, &erase).await.is_err());
    assert!(deposed.perform(leader.store, &erase).await.unwrap_err().is::<Deposed>());
    assert!(leader.state("scene:4").await.is_some());
}

#[tokio::test]
async fn in_memory() {
    tell_the_story(&mut MemoryStore::default()).await;
}

#[cfg(feature = "server")]
#[tokio::test]
async fn in_sqlite() {
    use crate::store::{Sqlite, Store};

    let dir = tempfile::tempdir().unwrap();
    tell_the_story(&mut Sqlite::open(&dir.path().join("ledger.db")).unwrap().entities().unwrap()).await;
}

#[cfg(feature = "server")]
#[tokio::test]
#[ignore = "needs TEST_DATABASE_URL"]
async fn in_postgres() {
    use crate::store::{Postgres, Store};

    let mut store = Postgres::new(&std::env::var("TEST_DATABASE_URL").unwrap()).unwrap();
    store.migrate().await.unwrap();
    tell_the_story(&mut store.entities().unwrap()).await;
}
