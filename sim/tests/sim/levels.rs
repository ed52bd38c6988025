//! Content, placed entities, and builds of a game that differ.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nebula::glam::Vec3;
use nebula::{Context, EntityId, Game, Map, Prefab, Spawn, State};
use nebula_api::LeaseState;
use nebula_sim::game::game;
use nebula_sim::{Setup, Sim};
use nebula_world::EntitySpec;

use crate::support::*;
use crate::yard::*;

fn replace_workers(sim: &mut Sim) {
    for worker in sim.rows().workers.keys().cloned().collect::<Vec<_>>() {
        sim.terminate(&worker);
        sim.until("the worker to be replaced", |sim| !sim.is_alive(&worker));
        sim.run_ms(1500);
    }
}

fn door(scene_id: u32) -> EntitySpec {
    let (name, properties) = (format!("door-{scene_id}"), [("alarms".into(), "3".into())].into());
    EntitySpec {
        scene_id,
        name,
        prefab: "Thing".into(),
        position: [1.0, 0.0, 2.0],
        properties,
        ..EntitySpec::default()
    }
}

#[test]
fn a_placed_entity_exists_once_across_moves_restarts_and_edits() {
    let mut world = Setup::row(2, 40.0);
    world.containers[0].entities.push(door(7));
    let mut yard = Yard::with(Setup { world, ..Setup::default() }, |game| {
        game.on_place(|placed| Thing {
            alarms: placed.properties["alarms"].parse().unwrap(),
            ..Thing::default()
        })
    });
    yard.join(1);
    let scene_ids = |yard: &mut Yard| {
        yard.run_ms(1000);
        let things = yard.players[0].client.view().replicas().filter(|it| it.prefab_id == Thing::ID);
        let ids: Vec<u32> = things.map(|replica| replica.scene_id).collect();
        assert_eq!(yard.workers().flat_map(|worker| worker.owned()).count(), ids.len() + 1);
        ids
    };
    assert_eq!(scene_ids(&mut yard), [7]);
    let other = yard.owner_of("c1");
    yard.lease("c0", &other);
    replace_workers(&mut yard);
    assert_eq!(scene_ids(&mut yard), [7]);
    let placed =
        yard.workers().flat_map(|it| it.owned()).find(|(it, ..)| it.name() == Some("door-7")).unwrap().0;
    assert_eq!((placed.position(), placed.state::<Thing>().unwrap().alarms), (at(-19.0, 2.0), 3));

    yard.desired().world.as_mut().unwrap().containers[0].entities = vec![door(8)];
    assert_eq!(scene_ids(&mut yard), [8]);
}

#[test]
fn a_lease_is_not_active_until_its_content_has_loaded() {
    let mut world = Setup::row(2, 40.0);
    world.containers[0].content = Some("maps/hall".into());
    let is_broken = Arc::new(AtomicBool::new(false));
    let disk = is_broken.clone();
    let mut yard = Yard::with(Setup { world, workers: 1, warm: 1, ..Setup::default() }, move |game| {
        let disk = disk.clone();
        game.content(move |name| match disk.load(Ordering::Relaxed) {
            true => Err(std::io::Error::other("the disk is full").into()),
            false => Ok(name.to_uppercase()),
        })
    });
    let thing = yard.thing(at(-10.0, 0.0), Vec3::ZERO);
    let owner = yard.owner_of("c0");
    let spare = yard.rows().workers.keys().find(|id| **id != owner).unwrap().clone();
    is_broken.store(true, Ordering::Relaxed);
    yard.ledger().move_container("c0", &spare).unwrap();
    yard.run_ms(2000);
    assert_eq!(
        (yard.rows().leases["c0"].state, yard.worker_of(thing)),
        (LeaseState::Assigning, Some(&*owner))
    );
    // The target tried once, and so did the new spare, which keeps the owner's shadow.
    let rows = &yard.rows().workers;
    assert!(
        rows[&owner].care.shadow.iter().chain(&rows[&owner].care.next_shadow).any(|id| *id != spare),
        "{rows:?}"
    );
    assert_eq!(yard.metric("nebula_worker_content_failures_total"), 2);

    is_broken.store(false, Ordering::Relaxed);
    yard.until("the move", |sim| sim.worker_of(thing) == Some(&spare));
    let content = yard.direct(thing, |scene| scene.content::<String>(&scene.containers()[0]).cloned());
    assert_eq!(content.as_deref(), Some("MAPS/HALL"));
}

macro_rules! prefab {
    ($name:ident = $id:literal $wire_name:literal { $($(#[$meta:meta])* $field:ident: $ty:ty),* }) => {
        #[derive(Default, State)]
        struct $name { $($(#[$meta])* $field: $ty),* }

        impl Prefab for $name {
            const ID: u16 = $id;
            const NAME: &'static str = $wire_name;
            type Input = ();
            fn tick(&mut self, _: &mut Context<'_, Self>) {}
        }
    };
}
prefab!(Chest = 40 "Chest" { #[state(replicated)] keys: Map<u8, u8>, #[state(replicated)] loot: Map<u8, u8>, gold: u64 });
prefab!(PatchedChest = 42 "Chest" { #[state(replicated)] loot: Map<u8, u8>, rust: u8 });
prefab!(Pumpkin = 41 "Pumpkin" { #[state(replicated)] glow: u8 });

#[test]
fn a_rollback_finds_the_fields_maps_and_prefabs_that_the_patch_did_not_have() {
    let is_patched = Rc::new(Cell::new(false));
    let builds = is_patched.clone();
    let mut yard = Yard::with(Setup::default(), move |game| match builds.get() {
        true => game.prefab::<PatchedChest>(),
        false => game.prefab::<Chest>().prefab::<Pumpkin>(),
    });
    let (keys, loot) = ([(1, 2)].into_iter().collect(), [(3, 4)].into_iter().collect());
    let chest = yard.add(Spawn::new(Chest { keys, loot, gold: 77 }, at(-10.0, 0.0)));
    let pumpkin = yard.add(Spawn::new(Pumpkin { glow: 9 }, at(10.0, 0.0)));

    is_patched.set(true);
    replace_workers(&mut yard);
    assert_eq!(yard.get(chest).state::<PatchedChest>().unwrap().loot.get(&3), Some(&4));
    yard.join(1);
    yard.run_ms(300);
    let seen = |id: EntityId| yard.players[0].client.view().replicas().find(|it| it.net_id == id.0).unwrap();
    assert_eq!((seen(chest).prefab_id, seen(pumpkin).prefab_id, &seen(pumpkin).vars[..]), (42, 41, &[9][..]));

    is_patched.set(false);
    replace_workers(&mut yard);
    let chest: &Chest = yard.get(chest).state().unwrap();
    assert_eq!((chest.gold, chest.keys.get(&1), chest.loot.get(&3)), (77, Some(&2), Some(&4)));
    assert_eq!(yard.get(pumpkin).state::<Pumpkin>().unwrap().glow, 9);
    yard.assert_rules_held();
}

#[test]
fn the_schema_tells_a_client_how_each_field_and_call_is_laid_out() {
    let game: Game = game(0).prefab::<Chest>().announces::<Note>();
    let schema: serde_json::Value = serde_json::from_str(&game.schema().to_string()).unwrap();
    let named = |list: &str, key: &str, name: &str| {
        schema[list].as_array().unwrap().iter().find(|it| it[key] == name).unwrap()
    };
    assert_eq!(
        named("prefabs", "name", "Chest")["fields"],
        serde_json::json!([
            {"name": "keys", "type": {"map": ["u8", "u8"]}, "sentAs": "map", "index": 0},
            {"name": "loot", "type": {"map": ["u8", "u8"]}, "sentAs": "map", "index": 1},
            {"name": "gold", "type": "u64", "sentAs": "nothing"},
        ])
    );
    let hash = nebula_wire::method_hash("Note");
    assert_eq!(
        *named("calls", "method", "Note"),
        serde_json::json!({"method": "Note", "hash": hash, "behavior": 0, "routes": ["toClients"], "args": {"struct": [["0", "u64"]]}})
    );
}
