//! Any events in any order keep the ledger's promises.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::places::{KEY, chunk, growing_world, made, part};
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
    /// These name a runtime container by a number.
    Open(&'static str, usize),
    Seed(usize),
    Answer(usize, bool),
    Move(usize, &'static str),
    /// Whether the template has its second part.
    Edit(bool),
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

fn event_among_places() -> impl Strategy<Value = Event> {
    let (worker, number) = (|| select(&["w1", "w2", "w3"][..]), || 0..60usize);
    prop_oneof![
    10 => event(),
    3 => (worker(), number()).prop_map(|(worker, number)| Event::Open(worker, number)),
    3 => number().prop_map(Event::Seed),
    10 => (number(), prop::bool::weighted(0.9)).prop_map(|(number, is_empty)| Event::Answer(number, is_empty)),
    2 => (number(), worker()).prop_map(|(number, worker)| Event::Move(number, worker)),
    3 => (30..90u32).prop_map(Event::Pass),
    1 => any::<bool>().prop_map(Event::Edit),
    ]
}

/// Has the owner, or else the target, of a runtime container say something.
fn report(mesh: &mut Mesh, number: usize, message: impl Fn(LeaseRow) -> Vec<ToLedger>) {
    let leases: Vec<LeaseRow> = mesh.ledger.rows().runtime_leases().cloned().collect();
    let Some(lease) = leases.get(number % leases.len().max(1)) else { return };
    if let Some(worker) = lease.owner.as_ref().or(lease.target.as_ref()) {
        message(lease.clone()).into_iter().for_each(|message| mesh.send(worker, message));
    }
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
        Event::Open(worker, number) => {
            let tent = made("", "tent", Some(chunk(0).lease()));
            let shrine = made(KEY, "shrine", Some(part("depths")));
            let specs = [
                chunk(0),
                made("", "bed", Some(tent.lease())),
                tent,
                made(KEY, "idol", Some(shrine.lease())),
                shrine,
            ];
            mesh.send(worker, ToLedger::Place(PlaceReport::Open(specs[number % specs.len()].clone())));
        }
        Event::Seed(number) => report(mesh, number, |LeaseRow { container, epoch, target, .. }| {
            let progress = |step| ToLedger::LeaseProgress {
                container: container.clone(),
                epoch,
                target: target.clone().unwrap_or_default(),
                step,
            };
            let mut messages =
                Vec::from([LeaseStep::Prepared, LeaseStep::Copied, LeaseStep::Released].map(progress));
            messages.push(ToLedger::Seeded { container });
            messages
        }),
        Event::Answer(number, is_empty) => report(mesh, number, |LeaseRow { container, epoch, .. }| {
            vec![ToLedger::Place(if is_empty {
                PlaceReport::Emptied { container, epoch }
            } else {
                PlaceReport::Kept { container, epoch }
            })]
        }),
        Event::Move(number, worker) => {
            let container = mesh.saved.leases.keys().nth(number % mesh.saved.leases.len()).unwrap().clone();
            mesh.assign(&container, worker);
        }
        Event::Edit(is_whole) => {
            let mut world = growing_world();
            world.scope_templates[0].parts.truncate(1 + usize::from(is_whole));
            mesh.send("op", ToLedger::Intent(Intent::SetWorld(world)));
        }
    }
}

fn check_places(mesh: &Mesh) {
    let rows = mesh.ledger.rows();
    assert_eq!(*mesh.ledger.holdings(), rows.leases.values().collect());
    for lease in rows.runtime_leases() {
        let spec = lease.runtime.as_deref().unwrap();
        assert!(spec.scope.is_empty() || rows.scopes.contains_key(&spec.scope), "{lease:?} has no scope");
        assert!(!lease.retiring || lease.target.is_none(), "{lease:?}");
        if let nebula_world::RuntimeKind::Made(made) = &spec.kind {
            assert!(made.parent.iter().all(|it| rows.leases.contains_key(it)), "{lease:?} has no parent");
        }
    }
    for key in rows.scopes.keys() {
        let ScopeStatus { state, leases, .. } = mesh.ledger.scope(key).unwrap();
        let parts = &leases[..rows.world.as_ref().unwrap().scope_templates[0].parts.len().min(leases.len())];
        match state {
            ScopeState::Retiring => assert!(leases.iter().all(|it| it.retiring), "{leases:?}"),
            _ => {
                let is_joinable = parts.iter().all(|it| it.seeded && it.owner.is_some() && !it.retiring);
                assert_eq!(state == ScopeState::Active, is_joinable, "{leases:?}");
            }
        }
    }
}

/// `before` has the last row of each lease that there has ever been.
fn check(mesh: &Mesh, before: &Mirror) {
    let rows = mesh.ledger.rows();
    assert_eq!(Ledger::new(mesh.config, mesh.now, mesh.saved.clone()).rows(), rows, "the store differs");
    for (id, process) in mesh.processes.iter().filter(|(_, process)| mesh.open.contains(&process.stream)) {
        assert_eq!(&process.mirror, rows, "{id}'s mirror differs");
    }
    for lease in rows.leases.values() {
        let ((holder, epoch), (earlier_holder, earlier_epoch)) =
            (lease.holder(), before.leases.get(&lease.container).unwrap_or(lease).holder());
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

    #[test]
    fn places_stay_whole(events in prop::collection::vec(event_among_places(), 60)) {
        let (mut mesh, mut before) = (Mesh::growing(&["w1", "w2", "w3", "g1", "g2"]), Mirror::default());
        for event in events {
            before.leases.extend(mesh.ledger.rows().leases.clone());
            apply(&mut mesh, event);
            check(&mesh, &before);
            check_places(&mesh);
        }
    }
}
