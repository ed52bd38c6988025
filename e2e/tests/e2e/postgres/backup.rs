//! Saved entities, through a stop, `pg_dump` and `pg_restore`.

use nebula_e2e::dev::{Dev, row};
use nebula_e2e::{Run, until};
use nebula_world::{EntitySpec, WorldSpec};
use rustix::process::Signal;
use serde_json::json;

use super::server::{Postgres, client};

const CRATES: &str =
    "SELECT key, net_id, name, round(x::numeric, 1) FROM entities WHERE prefab = 'Crate' ORDER BY 1";

fn world() -> WorldSpec {
    let mut world = row(2);
    for (container, scene_id) in world.containers.iter_mut().zip(1..) {
        let (name, prefab) = (format!("crate-{scene_id}"), "Crate".into());
        let position = [8.0, -4.6, 8.0];
        container.entities.push(EntitySpec { scene_id, name, prefab, position, ..EntitySpec::default() });
    }
    world
}

fn start(postgres: &Postgres) -> Dev {
    Dev::start(&world(), json!({"replicas": 2}), |command| {
        _ = command.env("NEBULA_DATABASE_URL", postgres.url())
    })
}

#[test]
fn a_dump_of_a_running_mesh_restores_each_entity_once() {
    let (original, copy) = (Postgres::start(), Postgres::start());
    let dev = start(&original);
    let crates =
        until("the crates to be saved", || Ok(original.psql(CRATES)), |rows| rows.lines().count() == 2);
    let dump = original.path("mesh.dump");
    client("pg_dump").args(["--format=custom", "--dbname", &original.url(), "--file"]).arg(&dump).succeeds();

    let _bots = dev.bots(3);
    until("the pawns", || dev.status(), |status| status.totals.entities == 5);
    assert!(dev.stop(Signal::INT).0);
    assert_eq!(original.psql("SELECT count(*) FROM entities WHERE prefab = 'Pawn'"), "3");

    client("pg_restore")
        .args(["--no-owner", "--single-transaction", "--dbname", &copy.url()])
        .arg(&dump)
        .succeeds();
    let dev = start(&copy);
    let held = "SELECT count(*) FROM entities JOIN workers ON holder = id || '/' || incarnation";
    until("the crates to be in play", || Ok(copy.psql(held)), |count| count == "2");
    until("the crates to be counted", || dev.status(), |status| status.totals.entities == 2);
    assert_eq!((copy.psql(CRATES), dev.worker_total("nebula_worker_restores_total")), (crates, 2.0));
}
