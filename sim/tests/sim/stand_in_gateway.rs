//! A real worker, against gateways that say exactly what each rule is about.

use nebula_sim::game::{Input, Order, encode};
use nebula_sim::{Setup, Sim};
use nebula_transport::Delivery::Reliable;
use nebula_wire::glam::{DVec3, Vec2};
use nebula_wire::mesh::{MeshMessage, OrderedCall};
use nebula_wire::*;

use crate::support::*;

const PLAYER: u64 = 77;

fn stage(walkers: u32) -> Sim {
    let mut sim = Sim::new(
        Setup { world: Setup::row(1, 60.0), workers: 1, gateways: 0, ..Setup::default() }
            .with_walkers(walkers),
    );
    ["a", "b"].iter().for_each(|gateway| sim.start_puppet(Role::GATEWAY, gateway));
    sim.until("the links", |sim| sim.puppet("a").is_linked() && sim.puppet("b").is_linked());
    sim
}

fn say<'m>(sim: &mut Sim, gateway: &str, message: &impl Wire<'m>) {
    sim.puppet_mut(gateway).send(Reliable, message);
    sim.run_ms(100);
}

fn claim(generation: u64) -> Message<'static> {
    let claims = Claims(vec![Claim { name: "email".into(), value: "private".into() }]);
    Message::SpawnPlayer(SpawnPlayer {
        client_id: PLAYER,
        container: ContainerRef::Static(0),
        generation,
        claims,
        ..SpawnPlayer::default()
    })
}

fn end(generation: u64) -> Message<'static> {
    Message::DespawnPlayer(DespawnPlayer { client_id: PLAYER, generation, end_now: true })
}

#[test]
fn an_older_generation_can_neither_claim_nor_end_a_session() {
    let mut sim = stage(0);
    say(&mut sim, "a", &claim(2));
    say(&mut sim, "b", &claim(1));
    say(&mut sim, "b", &end(1));
    assert_eq!((sim.pawn_count(), only!(sim.puppet("b"), EntitySpawn).count()), (1, 0));

    say(&mut sim, "b", &claim(3));
    assert_eq!(only!(sim.puppet("a"), EndSession).map(|end| end.generation).collect::<Vec<_>>(), [3]);
    say(&mut sim, "a", &end(2));
    assert_eq!((sim.pawn_count(), only!(sim.puppet("b"), EntitySpawn).count()), (1, 1));
    say(&mut sim, "b", &end(3));
    assert_eq!(sim.pawn_count(), 0);
}

#[test]
fn only_the_sessions_gateway_steers_and_calls_and_hears_owner_state() {
    let mut sim = stage(0);
    say(&mut sim, "a", &claim(1));
    let pawn = only!(sim.puppet("a"), EntitySpawn).next().unwrap().net_id;
    for (gateway, is_holder) in [("b", false), ("a", true)] {
        let (input, mut scratch, command) =
            (encode(&Input { heading: Vec2::X }), Vec::new(), encode(&Order::SetLabel.with(5, 0)));
        let frames =
            List::pack([InputFrame { tick: (sim.tick() + 2).wire(), payload: &input }], &mut scratch)
                .unwrap();
        say(&mut sim, gateway, &Message::ClientInput(ClientInput { client_id: PLAYER, frames }));
        say(
            &mut sim,
            gateway,
            &MeshMessage::Call(OrderedCall {
                generation: 1,
                number: 0,
                rpc: EntityRpc { client_id: PLAYER, ..call(pawn, &command) },
            }),
        );
        let moved =
            sim.workers().flat_map(|worker| worker.owned()).next().unwrap().0.position() != DVec3::ZERO;
        let (called, heard) = (
            only!(sim.puppet("a"), EntityVars).count() == 1,
            only!(sim.puppet(gateway), OwnerState).count() > 0,
        );
        assert_eq!([moved, called, heard], [is_holder; 3]);
    }
    assert_eq!(
        only!(sim.puppet("a"), OwnerState)
            .filter_map(|state| (state.input_lead != i8::MIN).then_some(state.input_lead))
            .count(),
        1
    );
}

#[test]
fn a_gateway_is_sent_no_claims_and_no_server_state() {
    let mut sim = stage(0);
    say(&mut sim, "a", &claim(1));
    let pawn = only!(sim.puppet("a"), EntitySpawn).next().unwrap().net_id;
    let command = encode(&Order::SetSecret.with(u64::from_le_bytes(*b"private!"), 0));
    say(
        &mut sim,
        "a",
        &MeshMessage::Call(OrderedCall {
            generation: 1,
            number: 0,
            rpc: EntityRpc { client_id: PLAYER, ..call(pawn, &command) },
        }),
    );
    say(&mut sim, "a", &claim(2));
    assert_eq!(only!(sim.puppet("a"), EntitySpawn).count(), 2);
    assert!(
        sim.puppet("a")
            .log
            .iter()
            .all(|received| !received.bytes.windows(7).any(|window| window == b"private"))
    );
}

#[test]
fn a_subscriber_is_told_of_entities_entering_and_leaving_its_regions() {
    let mut sim = stage(40);
    let region = [Grid::STANDARD.region(DVec3::splat(1.0))];
    let (flags, set_hash) = (SubscribeFlags::FULL | SubscribeFlags::COMMIT, region_set_hash(&region));
    let update = InterestSubscribe {
        seq: 1,
        grid: Grid::STANDARD,
        flags,
        add: region.to_vec(),
        set_count: 1,
        set_hash,
        ..Default::default()
    };
    say(&mut sim, "a", &Message::InterestSubscribe(InterestSubscribe { set_count: 2, ..update.clone() }));
    assert_eq!(
        (only!(sim.puppet("a"), InterestResync).count(), only!(sim.puppet("a"), EntitySpawn).count()),
        (1, 0)
    );

    say(&mut sim, "a", &Message::InterestSubscribe(update));
    sim.run_ms(5008);
    let mut held = std::collections::BTreeSet::new();
    for received in &sim.puppet("a").log {
        match received.message() {
            Message::EntitySpawn(spawn) => assert!(held.insert(spawn.net_id) && spawn.view_seq == 0),
            Message::EntityForget(forget) => assert!(held.remove(&forget.net_id)),
            Message::WorldState(batch) => {
                let is_reliable = received.delivery == Reliable;
                assert!(batch.entries.iter().all(|entry| held.contains(&entry.header.net_id)
                    && entry.header.fields.has(Fields::RELIABLE) == is_reliable));
            }
            _ => {}
        }
    }
    let inside = sim
        .workers()
        .flat_map(|worker| worker.owned())
        .filter(|(entity, ..)| Grid::STANDARD.region(entity.position()) == region[0]);
    assert_eq!(held, inside.map(|(entity, ..)| entity.id().0).collect());
    assert!(
        only!(sim.puppet("a"), EntityForget).count() > 0 && only!(sim.puppet("b"), EntitySpawn).count() == 0
    );

    say(&mut sim, "b", &Message::Ping(Ping { client_time: 4.0 }));
    assert_eq!(only!(sim.puppet("b"), Pong).next().unwrap().client_time, 4.0);
}

#[test]
fn an_entity_that_stops_sends_its_pose_once_more_reliably_and_then_nothing() {
    let mut sim = stage(0);
    say(&mut sim, "a", &claim(1));
    for heading in [Vec2::X, Vec2::ZERO] {
        let (input, mut scratch) = (encode(&Input { heading }), Vec::new());
        let frames =
            List::pack([InputFrame { tick: (sim.tick() + 2).wire(), payload: &input }], &mut scratch)
                .unwrap();
        say(&mut sim, "a", &Message::ClientInput(ClientInput { client_id: PLAYER, frames }));
    }
    sim.run_ms(2000);
    let entries: Vec<_> = only!(sim.puppet("a"), WorldState)
        .map(|batch| (batch.tick, batch.entries.iter().next().unwrap().header.fields))
        .collect();
    let [(_, first), .., (stopped, _), (settled, last)] = entries[..] else { panic!("{entries:?}") };
    assert_eq!((first, settled - stopped, last), (Fields(0xF3FF), 30, Fields::MOTION | Fields::RELIABLE));
}
