//! Any events in any order keep the ledger's promises.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
enum Event {
    Assign(&'static str, &'static str),
    Step(&'static str, &'static str, LeaseStep),
    Start(&'static str),
    Resume(&'static str),
    Leave(&'static str),
    Disconnect(&'static str),
    Claim(&'static str, u64),
    Release(&'static str, bool),
    Probes(ProbeResult),
    Pass(u32),
    Elect,
}

fn event() -> impl Strategy<Value = Event> {
    let container = || select(&["a", "b"][..]);
    let worker = || select(&["w1", "w2", "w3"][..]);
    let gateway = || select(&["g1", "g2"][..]);
    let anyone = || select(&["w1", "w2", "w3", "g1", "g2", "op"][..]);
    let step = select(&[LeaseStep::Prepared, LeaseStep::Copied, LeaseStep::Released][..]);
    prop_oneof![
        8 => (container(), worker()).prop_map(|(container, worker)| Event::Assign(container, worker)),
        40 => (worker(), container(), step).prop_map(|(from, container, step)| Event::Step(from, container, step)),
        4 => anyone().prop_map(Event::Start),
        8 => anyone().prop_map(Event::Resume),
        1 => anyone().prop_map(Event::Leave),
        1 => anyone().prop_map(Event::Disconnect),
        4 => (gateway(), 0..4u64).prop_map(|(gateway, claim)| Event::Claim(gateway, claim)),
        4 => (gateway(), any::<bool>()).prop_map(|(gateway, end)| Event::Release(gateway, end)),
        2 => select(&[ProbeResult::Answered, ProbeResult::Refused][..]).prop_map(Event::Probes),
        2 => (1..30u32).prop_map(Event::Pass),
        1 => Just(Event::Elect),
    ]
}

fn apply(mesh: &mut Mesh, event: Event) {
    let identity = "ada".to_owned();
    match event {
        Event::Assign(container, worker) => mesh.assign(container, worker),
        Event::Step(from, container, step) => mesh.step(from, container, step),
        Event::Start(id) => mesh.start(id),
        Event::Resume(id) => mesh.resume(id),
        Event::Leave(id) => mesh.send(id, ToLedger::Leave),
        Event::Disconnect(id) => mesh.disconnect(id),
        Event::Claim(id, claim) => {
            mesh.send(id, ToLedger::Claim { claim, identity, fresh_client_id: claim, presented: None })
        }
        Event::Release(id, end) => {
            let generation = mesh.saved.sessions.get(&identity).map_or(0, |session| session.generation);
            mesh.send(id, ToLedger::Release { identity, generation, end });
        }
        Event::Probes(result) => mesh.answer_probes(result),
        Event::Pass(ticks) => mesh.pass(TIMER_INTERVAL * ticks),
        Event::Elect => mesh.elect(),
    }
}

fn check(mesh: &Mesh, before: &Mirror) {
    let rows = mesh.ledger.rows();
    assert_eq!(Ledger::new(mesh.config, mesh.now, mesh.saved.clone()).rows(), rows, "the store differs");
    for (id, process) in mesh.processes.iter().filter(|(_, process)| mesh.open.contains(&process.stream)) {
        assert_eq!(&process.mirror, rows, "{id}'s mirror differs");
    }
    for lease in rows.leases.values() {
        let ((holder, epoch), (earlier_holder, earlier_epoch)) =
            (lease.holder(), before.leases[&lease.container].holder());
        let changed_hands = holder.is_some() && holder != earlier_holder;
        assert!(epoch >= earlier_epoch + u64::from(changed_hands), "{lease:?}");
        assert!(lease.owner.iter().chain(&lease.target).all(|id| rows.workers.contains_key(id)), "{lease:?}");
        let well_formed = match lease.state {
            LeaseState::Orphaned => lease.owner.is_none() && lease.target.is_none(),
            LeaseState::Active => lease.owner.is_some() && lease.target.is_none(),
            LeaseState::Assigning => lease.target.is_some() && lease.target != lease.owner,
            LeaseState::Draining => lease.owner.is_some() && lease.target.is_some(),
        };
        assert!(well_formed, "{lease:?}");
    }
    for session in mesh.saved.sessions.values() {
        assert!(session.gateway.iter().all(|id| rows.gateways.contains_key(id)), "{session:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn store_watchers_and_epochs_stay_right(events in prop::collection::vec(event(), 200)) {
        let mut mesh = Mesh::with(&["w1", "w2", "w3", "g1", "g2"]);
        for event in events {
            let before = mesh.ledger.rows().clone();
            apply(&mut mesh, event);
            check(&mesh, &before);
        }
    }
}
