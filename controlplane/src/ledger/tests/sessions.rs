use super::*;

const ADA: &str = "ada";

/// The fresh client id is 1000 more than the claim's number.
fn claim(claim: u64, presented: Option<(u64, u64)>) -> ToLedger {
    let presented = presented.map(|(client_id, generation)| PresentedSession { client_id, generation });
    ToLedger::Claim { claim, identity: ADA.into(), fresh_client_id: 1000 + claim, presented }
}

fn granted(claim: u64, client_id: u64, generation: u64, reclaimed: bool) -> FromLedger {
    FromLedger::Granted { claim, identity: ADA.into(), client_id, generation, reclaimed }
}

fn evict(generation: u64) -> FromLedger {
    FromLedger::Evict { identity: ADA.into(), generation }
}

fn release(generation: u64, end: bool) -> ToLedger {
    ToLedger::Release { identity: ADA.into(), generation, end }
}

fn held(generation: u64) -> Vec<HeldSession> {
    vec![HeldSession { identity: ADA.into(), client_id: 1001, generation }]
}

fn pawn(tick: u64) -> Vec<Pawn> {
    vec![Pawn { client_id: 1001, generation: 1, tick }]
}

/// Ada is client 1001, at generation 1, on g1.
fn playing() -> Mesh {
    let mut mesh = Mesh::with(&["w1", "w2", "w3", "g1", "g2"]);
    mesh.send("g1", claim(1, None));
    assert_eq!(mesh.take("g1"), [granted(1, 1001, 1, false)]);
    mesh
}

impl Mesh {
    fn resume_holding(&mut self, gateway: &str, sessions: Vec<HeldSession>) {
        self.connect(
            gateway,
            gateway_registration(gateway, self.processes[gateway].incarnation, true, sessions),
        );
    }

    fn locate(&mut self, proposed: &str) -> Option<String> {
        self.send(
            "g1",
            ToLedger::Locate { identity: ADA.into(), generation: 1, proposed_worker: proposed.into() },
        );
        self.located()
    }

    fn located(&mut self) -> Option<String> {
        self.take("g1").pop().map(|answer| match answer {
            FromLedger::Located { client_id: 1001, generation: 1, worker } => worker,
            other => panic!("{other:?}"),
        })
    }
}

#[test]
fn a_repeated_claim_gets_the_same_answer() {
    let mut mesh = playing();
    mesh.send("g1", claim(1, None));
    assert_eq!(mesh.take("g1"), [granted(1, 1001, 1, false)]);
}

#[test]
fn the_holder_is_evicted_before_the_next_is_granted() {
    for gateway in ["g1", "g2"] {
        let mut mesh = playing();
        mesh.send(gateway, claim(2, None));
        mesh.send(gateway, claim(2, None));
        assert_eq!((mesh.take("g1"), mesh.take("g2")), (vec![evict(1)], vec![]));
        mesh.send("g2", claim(3, None));
        assert!(matches!(mesh.take("g2")[..], [FromLedger::Refused { claim: 3, .. }]));

        mesh.send("g1", release(1, false));
        assert_eq!(mesh.take(gateway), [granted(2, 1001, 2, true)]);
        mesh.send("g1", release(1, true));
        assert_eq!(mesh.saved.sessions[ADA].gateway.as_deref(), Some(gateway));
    }
}

#[test]
fn a_claim_is_refused_when_the_holder_does_not_let_go() {
    let mut mesh = playing();
    mesh.send("g2", claim(2, None));
    mesh.pass(Duration::from_secs(10) - TIMER_INTERVAL);
    assert_eq!(mesh.take("g2"), []);
    mesh.pass(TIMER_INTERVAL);
    assert!(matches!(mesh.take("g2")[..], [FromLedger::Refused { claim: 2, .. }]));
}

#[test]
fn a_gateways_death_frees_its_players() {
    let mut mesh = playing();
    mesh.freeze("g1");
    mesh.send("g2", claim(2, Some((1001, 1))));
    mesh.pass(LIFETIME);
    assert_eq!(mesh.take("g2"), [granted(2, 1001, 2, true)]);
}

#[test]
fn an_eviction_or_a_release_lost_with_a_stream_is_made_up_for() {
    let mut mesh = playing();
    mesh.disconnect("g1");
    mesh.send("g2", claim(2, None));
    mesh.resume_holding("g1", held(1));
    assert_eq!((mesh.take("g1"), mesh.take("g2")), (vec![evict(1)], vec![]));
    mesh.resume_holding("g1", Vec::new());
    assert_eq!(mesh.take("g2"), [granted(2, 1001, 2, true)]);
}

#[test]
fn a_session_is_forgotten_when_it_ends_or_has_long_been_released() {
    let mut mesh = playing();
    mesh.send("g1", release(1, true));
    mesh.send("g1", claim(2, None));
    assert_eq!(mesh.take("g1"), [granted(2, 1002, 1, false)]);

    mesh.send("g1", release(1, false));
    for (seconds, remembered) in [(500, 1), (100, 0)] {
        mesh.skip(Duration::from_secs(seconds));
        mesh.pass(TIMER_INTERVAL);
        assert_eq!(mesh.saved.sessions.len(), remembered);
    }
    mesh.send("g1", claim(3, Some((1002, 7))));
    assert_eq!(mesh.take("g1"), [granted(3, 1002, 8, true)]);
}

#[test]
fn sessions_survive_a_store_that_went_back() {
    let mut mesh = playing();
    let backup = mesh.saved.clone();
    mesh.send("g1", release(1, false));
    mesh.send("g2", claim(2, None));
    mesh.saved = backup;
    mesh.elect();
    mesh.resume_holding("g2", held(2));
    mesh.resume_holding("g1", Vec::new());

    mesh.send("g1", claim(3, None));
    assert_eq!(mesh.take("g2").pop(), Some(evict(2)));
    mesh.send("g2", release(2, false));
    assert_eq!(mesh.take("g1"), [granted(3, 1001, mesh.saved.term, true)]);
}

#[test]
fn a_player_gets_one_pawn_however_often_a_gateway_asks() {
    let mut mesh = playing();
    assert_eq!(mesh.locate("w9"), None);
    assert_eq!(mesh.locate("w1").unwrap(), "w1");
    assert_eq!(mesh.saved.sessions[ADA].reserved_worker.as_deref(), Some("w1"));
    assert_eq!(mesh.locate("w2").unwrap(), "w1");
    mesh.send("w1", ToLedger::Leave);
    assert_eq!(mesh.locate("w2").unwrap(), "w2");

    // The reports of a handover from w2 to w3 arrive out of order.
    mesh.send("w3", ToLedger::WorkerHeartbeat(WorkerHeartbeat { pawns_gained: pawn(2), ..ready() }));
    mesh.send("w2", ToLedger::WorkerHeartbeat(WorkerHeartbeat { pawns_gained: pawn(1), ..ready() }));
    assert_eq!(mesh.locate("w2").unwrap(), "w3");

    mesh.send("w3", ToLedger::WorkerHeartbeat(WorkerHeartbeat { pawns_ended: vec![1001], ..ready() }));
    mesh.start("w1");
    assert_eq!(mesh.locate("w1").unwrap(), "w1");
}

#[test]
fn a_new_leader_hears_from_every_worker_before_it_has_a_pawn_made() {
    let mut mesh = playing();
    mesh.elect();
    mesh.resume_holding("g1", held(1));
    mesh.resume("w1");
    assert_eq!(mesh.locate("w1"), None);
    mesh.connect("w2", worker_registration("w2", mesh.processes["w2"].incarnation, true, pawn(4)));
    assert_eq!(mesh.located().unwrap(), "w2");
}
