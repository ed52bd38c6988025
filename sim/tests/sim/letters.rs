//! Calls between entities, and to areas.

use nebula::glam::Vec3;
use nebula::{Address, Answers, EntityId, Outcome, PlayerId, Spawn};
use nebula_sim::game::{Pawn, encode};
use nebula_sim::{Conditions, Setup, Sim};
use nebula_wire::mesh::MeshMessage;
use nebula_wire::{AuthorityCall, CallFlags, CallOutcome, Message, Role, method_hash};

use crate::support::*;
use crate::yard::*;

fn shuttle(yard: &mut Yard, z: f64, speed: f32) -> EntityId {
    yard.add(Spawn::new(Thing { leash: Some(2.0), ..Thing::default() }, at(-1.0, z)).moving(Vec3::X * speed))
}

/// Five rooms of 400 m on a worker each, and a caller in the first.
fn far_apart() -> (Yard, EntityId) {
    let mut yard = Yard::new(Setup { world: Setup::row(5, 400.0), workers: 5, ..Setup::default() });
    let caller = yard.thing(at(-800.0, 50.0), Vec3::ZERO);
    (yard, caller)
}

fn ask(yard: &mut Yard, caller: EntityId, to: impl Into<Address>) -> Outcome {
    let (to, script) = (to.into(), yard.script.clone());
    yard.act(caller, move |_, cx| cx.ask(to, &Note(1)));
    yard.until("the outcome", |_| !script.outcomes.borrow().is_empty());
    script.outcomes.take()[0].1
}

#[test]
fn each_call_runs_once_and_is_answered_once_while_both_ends_keep_changing_worker() {
    for seed in seeds(2) {
        let mut yard = Yard::new(Setup { seed, ..Setup::default() });
        let (caller, target) = (shuttle(&mut yard, 0.0, 3.0), shuttle(&mut yard, 2.0, -3.7));
        yard.network.between_workers = Conditions::ms(20, 10).lossy(0.05);
        (0..1200).for_each(|note| yard.queue(caller, move |_, cx| cx.ask(target, &Note(note))));
        yard.run_ms(22_000);
        assert!(yard.metric("nebula_handovers_total") >= 30);
        yard.until("the target", |sim| sim.worker_of(target).is_some());
        let (mut notes, mut outcomes) = (yard.diary(target).notes.clone(), yard.script.outcomes.take());
        notes.sort_unstable();
        outcomes.sort_unstable_by_key(|(note, _)| *note);
        assert!(notes.into_iter().eq(0..1200), "seed {seed}");
        assert!(outcomes.into_iter().eq((0..1200).map(|note| (note, Outcome::Accepted))), "seed {seed}");
        yard.assert_rules_held();
    }
}

#[test]
fn a_player_or_a_name_is_reached_with_no_ghost_even_while_the_control_plane_is_away() {
    let (mut yard, caller) = far_apart();
    let vault = yard.add(Spawn::new(Thing::default(), at(0.0, 0.0)).named("vault").moving(Vec3::X * 80.0));
    yard.join(1);
    yard.players[0].command(nebula_sim::game::Order::Teleport.at(at(400.0, 0.0)));
    let (player, pawn) = (PlayerId(yard.players[0].id()), EntityId(yard.players[0].pawn()));
    yard.run_ms(1500);
    assert_eq!([ask(&mut yard, caller, "vault"), ask(&mut yard, caller, player)], [Outcome::Accepted; 2]);

    yard.stop_control_plane();
    yard.run_ms(4000);
    assert_eq!([ask(&mut yard, caller, "vault"), ask(&mut yard, caller, pawn)], [Outcome::Accepted; 2]);
    assert_eq!((yard.diary(vault).notes.len(), yard.get(pawn).state::<Pawn>().unwrap().secret), (2, 2));
    assert_eq!(ask(&mut yard, caller, "never asked for"), Outcome::Unreachable);
}

#[test]
fn a_call_to_nobody_or_with_no_handler_or_no_answer_says_so() {
    let (mut yard, caller) = far_apart();
    let target = yard.add(Spawn::new(Thing::default(), at(800.0, 0.0)).named("vault"));
    for nobody in [Address::from("attic"), Address::from("a\0b"), EntityId(5).into(), PlayerId(0).into()] {
        assert_eq!(ask(&mut yard, caller, nobody), Outcome::UnknownEntity);
    }
    yard.act(caller, |_, cx| cx.ask("vault", &Unheard(2)));
    yard.run_ms(500);
    assert_eq!(yard.script.outcomes.take(), [(2, Outcome::UnknownEntity)]);

    yard.stop_control_plane();
    yard.network.between_workers = Conditions::ms(3000, 0);
    assert_eq!(ask(&mut yard, caller, "vault"), Outcome::TimedOut);

    yard.network.between_workers = Conditions::default();
    yard.run_ms(4000);
    assert_eq!((yard.script.outcomes.take(), yard.diary(target).notes.len()), (vec![], 1));
}

#[test]
fn a_worker_rejects_repeats_wrong_epochs_and_too_many_hops() {
    let mut yard = Yard::new(Setup::default());
    let target = shuttle(&mut yard, 0.0, 3.0);
    let epoch_of =
        |sim: &Sim| sim.workers().flat_map(|it| it.owned()).next().map_or(0, |(_, epoch, _)| epoch);
    yard.until("five handovers", |sim| epoch_of(sim) == 6);
    yard.act(target, |_, cx| cx.set_velocity(Vec3::ZERO));
    yard.start_puppet(Role::WORKER, "caller");
    yard.run_ms(300);
    let index_of = |sim: &Sim, is_owner: bool| {
        let worker = ["c0", "c1"].map(|it| sim.owner_of(it)).into_iter();
        worker
            .filter(|id| (sim.worker_of(target) == Some(id)) == is_owner)
            .map(|id| sim.rows().workers[&id].index)
            .sum()
    };
    let (owner, neighbour) = (index_of(&yard, true), index_of(&yard, false));
    // No sender, a plain message, and its argument.
    let args = [&[0; 15][..], &encode(&Note(9))].concat();
    let mut decide = |number: u64, worker, net_id, epoch, hops| {
        let call_id = u64::from(yard.puppet("caller").index()) << 48 | number;
        let (flags, method_hash) = (CallFlags::WANTS_REPLY, method_hash("Note"));
        let call = AuthorityCall {
            call_id,
            hops,
            flags,
            net_id,
            epoch,
            behavior_index: 0,
            method_hash,
            args: &args,
        };
        yard.puppet_mut("caller").log.clear();
        for worker_to_link in [owner, neighbour] {
            let ping = Message::Ping(Default::default());
            while !{
                let now = yard.now;
                yard.puppet_mut("caller").send_to_worker(now, worker_to_link, &ping)
            } {
                yard.step();
            }
        }
        let now = yard.now;
        assert!(yard.puppet_mut("caller").send_to_worker(now, worker, &Message::AuthorityRpc(call)));
        yard.run_ms(20);
        let reply = only!(yard.puppet("caller"), WorkerMessage).find_map(|message| {
            let MeshMessage::Numbered(numbered) = MeshMessage::parse(&message).ok()?? else { return None };
            let Message::AuthorityRpcReply(reply) = Message::decode(numbered.message.0).ok()? else {
                return None;
            };
            Some(reply)
        });
        reply
            .filter(|reply| reply.call_id == call_id)
            .map(|reply| (reply.outcome, reply.epoch, reply.hops))
            .unwrap()
    };
    assert_eq!(decide(1, owner, target.0, 3, 0), (CallOutcome::ACCEPTED, 6, 0));
    assert_eq!(decide(1, owner, target.0, 6, 0), (CallOutcome::DUPLICATE, 6, 0));
    assert_eq!(decide(2, owner, target.0, 2, 0), (CallOutcome::STALE_EPOCH, 6, 0));
    assert_eq!(decide(3, owner, target.0, 7, 0), (CallOutcome::STALE_EPOCH, 6, 0));
    assert_eq!(decide(4, owner, 99, 1, 0), (CallOutcome::UNKNOWN_ENTITY, 0, 0));
    assert_eq!(decide(5, neighbour, target.0, 6, 2), (CallOutcome::ACCEPTED, 6, 3));
    assert_eq!(decide(6, neighbour, target.0, 6, 3), (CallOutcome::HOP_LIMIT, 6, 3));
    assert_eq!(yard.diary(target).notes, [9, 9]);
}

#[test]
fn notices_and_queries_reach_each_worker_of_an_area_once() {
    let (mut yard, caller) = far_apart();
    for x in [-400.0, -390.0, 0.0, 400.0] {
        yard.thing(at(x, 0.0), Vec3::ZERO);
    }
    yard.act(caller, |_, cx| {
        cx.notify(at(-200.0, 0.0), 100.0, &Siren(0));
        cx.query(at(-400.0, 0.0), 300.0, &Census(0));
    });
    yard.run_ms(500);
    let (mut notices, mut counts) = (yard.script.notices.take(), yard.script.counts.take());
    notices.sort_unstable();
    counts[0].answers.sort_unstable();
    assert_eq!((notices, counts), (vec![1, 2], vec![Answers { answers: vec![1, 1, 2], complete: true }]));

    let silent = yard.owner_of("c2");
    yard.stop_control_plane();
    yard.kill(&silent);
    yard.act(caller, |_, cx| cx.query(at(-400.0, 0.0), 300.0, &Census(0)));
    yard.run_ms(5200);
    assert_eq!(yard.script.counts.take(), [Answers { answers: vec![1, 2], complete: false }]);
}

#[test]
fn a_scheduled_event_happens_once_on_its_tick_across_a_handover() {
    let mut yard = Yard::new(Setup::default());
    yard.network.between_workers = Conditions::ms(40, 0);
    let thing = yard.thing(at(-5.0, 0.0), Vec3::X * 5.0);
    yard.act(thing, |_, cx| (0..5).for_each(|_| cx.schedule(90, &Shove(0))));
    let (due, first) = (yard.tick().0 + 90, yard.worker_of(thing).map(String::from));
    yard.run_ms(2500);
    assert_ne!(yard.worker_of(thing), first.as_deref());
    assert_eq!(yard.diary(thing).shoves, [due, due, due, due, due + 1]);
}
