use nebula_api::dashboard::{Handover, Sightings};

use super::*;

fn watches(mesh: &mut Mesh, id: &str) -> usize {
    mesh.take(id).iter().filter(|message| matches!(message, FromLedger::Watch(_))).count()
}

#[test]
fn workers_are_asked_only_while_somebody_looks() {
    let mut mesh = Mesh::with(&["w1", "g1"]);
    mesh.pass(LIFETIME);
    assert_eq!(watches(&mut mesh, "w1"), 0);

    let first = mesh.ledger.look(mesh.now.mono, "", None, 0).unwrap();
    assert_eq!(first.containers.unwrap()[1].corners, [[5.0, -5.0], [15.0, -5.0], [15.0, 5.0], [5.0, 5.0]]);
    mesh.settle();
    assert_eq!([watches(&mut mesh, "w1"), watches(&mut mesh, "g1")], [1, 0]);

    let sightings = Sightings { handovers: vec![Handover::default(); 2], ..Sightings::default() };
    mesh.send("w1", ToLedger::Sightings(sightings.into()));
    let second = mesh.ledger.look(mesh.now.mono, "", Some(first.layout), 0).unwrap();
    assert_eq!((second.containers, second.sightings.len(), second.handovers.len()), (None, 1, 2));
    let third = mesh.ledger.look(mesh.now.mono, "", None, second.handovers[0].number).unwrap();
    assert_eq!(third.handovers, second.handovers[1..]);

    mesh.pass(LIFETIME * 2);
    assert!(watches(&mut mesh, "w1") > 1);
    mesh.pass(LIFETIME);
    assert_eq!(watches(&mut mesh, "w1"), 0);
}

#[test]
fn a_death_is_an_event_that_says_what_became_of_the_containers() {
    let mut mesh = Mesh::with(&["w1", "w2"]);
    mesh.place("a", "w1");
    mesh.freeze("w1");
    mesh.pass(LIFETIME * 2);
    let [event] = &mesh.ledger.events(0)[..] else { panic!() };
    assert_eq!(event.what.message, "w1 fell silent, leaving 1 container to be restored from the store");
    assert_eq!(mesh.ledger.events(event.number), []);
}
