//! Scripted moves between scopes.

use nebula::glam::{DVec3, Quat};
use nebula::{Destination, EntityId, Outcome};
use nebula_sim::{Conditions, RawClient, Tester};
use nebula_wire::{InstancePreparation, Message};

use crate::realm::*;
use crate::support::Clients;

const RED: &str = "dungeon/red";

fn lead(realm: &mut Realm, leader: Tester<Hero>, others: &[EntityId]) {
    let (others, to) = (others.to_vec(), Destination::new(RED, DVec3::Z * 5.0));
    realm.act(leader, move |cx| cx.travel(&others, to, &Poke)).unwrap();
}

#[test]
fn a_party_on_two_workers_moves_on_one_tick_and_keeps_its_connections() {
    let mut realm = Realm::with(|rig| rig.workers(3).between_workers(Conditions::ms(10, 2).lossy(0.05)));
    let [leader, far, left] = [(); 3].map(|()| realm.join::<Hero>("nobody"));
    realm.put(leader, [-10.0, 0.0, 30.0]);
    realm.put(left, [-70.0, 0.0, 0.0]);
    realm.put(far, [8.0, 0.0, 30.0]);
    assert_ne!(realm.sim.worker_of(leader.pawn), realm.sim.worker_of(far.pawn));
    let to = Destination::new(RED, DVec3::Z * 5.0).facing(Quat::from_rotation_y(-90f32.to_radians()));
    realm.act(leader, move |cx| cx.travel(&[far.pawn], to, &Poke)).unwrap();
    realm.until("the move", |game| [leader, far].iter().any(|it| game.entity(*it).scope() == RED));
    assert_eq!([leader, far, left].map(|it| realm.scope_of(it).to_owned()), [RED, RED, ""]);
    assert_eq!(realm.outcome(), Outcome::Accepted);

    realm.run(1.0);
    assert_near(realm.position(far), [0.0, 0.0, 23.0], 0.001);
    assert_eq!([leader, far].map(|it| realm.state::<Hero>(it).stumbles), [0, 0]);
    assert!(realm.sees(leader, far) && realm.sees(far, realm.find("idol").unwrap()));
    assert!(!realm.sees(leader, left) && !realm.sees(left, leader));
    assert_eq!(realm.sim.labelled("nebula_journeys_total", "made"), 1);
}

#[test]
fn a_crewed_ship_waits_for_each_client_and_goes_whole_or_not_at_all() {
    let mut realm = Realm::new();
    let (captain, raw) = (realm.join::<Hero>("nobody"), realm.sim.enter("g1", RawClient::hello()));
    let ship = realm.act(captain, |cx| spawn_beside(cx, Barge, 0.0));
    let (mate, mut answered) = (EntityId(realm.sim.raw[raw].pawn().unwrap()), 0);
    realm.run(0.3);
    for (success, outcome, scope) in [(false, Outcome::Declined, ""), (true, Outcome::Accepted, RED)] {
        lead(&mut realm, captain, &[ship]);
        realm.run(0.8);
        assert_eq!(realm.scope_of(ship), "");
        let asked = realm.sim.raw[raw].messages().filter_map(|message| match message {
            Message::InstancePrepare(request) => Some(request),
            _ => None,
        });
        for request in asked.skip(answered).collect::<Vec<_>>() {
            realm.sim.raw[raw].send(Message::InstanceReady(InstancePreparation { success, ..request }));
            answered += 1;
        }
        assert_eq!(realm.outcome(), outcome);
        realm.run(1.2);
        assert_eq!([ship, mate, captain.pawn].map(|it| realm.scope_of(it).to_owned()), [scope; 3]);
    }
    assert_eq!(realm.entity(mate).carrier(), Some(ship));
    assert!(realm.sees(captain, mate) && realm.sim.raw[raw].holds(ship.0));
}

#[test]
fn one_refusal_an_unknown_member_or_a_silent_client_keeps_everyone_where_they_are() {
    let mut realm = Realm::new();
    let (leader, banned) = (realm.join::<Hero>("nobody"), realm.join::<Hero>("banned"));
    let silent = realm.sim.enter("g1", RawClient::hello());
    let silent = EntityId(realm.sim.raw[silent].pawn().unwrap());
    for (other, outcome) in
        [(banned.pawn, Outcome::Declined), (EntityId(7), Outcome::UnknownEntity), (silent, Outcome::TimedOut)]
    {
        lead(&mut realm, leader, &[other]);
        assert_eq!(realm.outcome(), outcome);
        realm.run(0.2);
        assert!(realm.within::<Hero>(RED).is_empty());
    }
    realm.hand_over(leader.pawn);
}

#[test]
fn a_crash_at_any_step_leaves_a_party_on_one_side() {
    let mut ends = std::collections::BTreeSet::new();
    for (kills_source, ms) in
        [true, false].into_iter().flat_map(|it| (0..280).step_by(20).map(move |ms| (it, ms)))
    {
        let mut realm =
            Realm::with(|rig| rig.workers(3).seed(ms).between_workers(Conditions::ms(10, 5).lossy(0.1)));
        let party = [(); 3].map(|()| realm.join::<Hero>("nobody"));
        realm.join_in::<Hero>(RED, "nobody");
        realm.until("shadows", |game| game.sim.is_protected());
        realm.part_from(&part(RED, "hall"), "west");
        let victim = realm.sim.owner_of(&if kills_source { "west".into() } else { part(RED, "hall") });
        lead(&mut realm, party[0], &[party[1].pawn, party[2].pawn]);
        realm.sim.run_ms(ms);
        realm.sim.kill(&victim);
        realm.run(3.0);
        let scopes = party.map(|it| realm.scope_of(it).to_owned());
        assert!(scopes.iter().all(|it| *it == scopes[0]), "{scopes:?} after {ms} ms, source: {kills_source}");
        ends.insert(scopes[0].clone());
    }
    assert_eq!(ends.len(), 2);
}
