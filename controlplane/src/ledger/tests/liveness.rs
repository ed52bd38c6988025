use super::*;

fn was_fenced(mesh: &mut Mesh, id: &str) -> bool {
    matches!(mesh.take(id).last(), Some(FromLedger::Fenced { .. }))
        && !mesh.open.contains(&mesh.processes[id].stream)
}

#[test]
fn silence_for_a_lifetime_is_death() {
    for id in ["w1", "g1"] {
        let mut mesh = Mesh::with(&["w1", "w2", "g1"]);
        mesh.freeze(id);
        mesh.pass(LIFETIME - TIMER_INTERVAL);
        assert!(mesh.is_registered(id));
        mesh.pass(TIMER_INTERVAL);
        assert!(!mesh.is_registered(id) && was_fenced(&mut mesh, id));

        mesh.resume(id);
        assert!(!mesh.is_registered(id) && was_fenced(&mut mesh, id));
        mesh.start(id);
        assert!(mesh.is_registered(id));
    }
}

#[test]
fn a_broken_stream_and_a_port_that_stopped_answering_is_death_at_once() {
    let mut mesh = Mesh::with(&["w1", "w2"]);
    mesh.pass(TIMER_INTERVAL);
    mesh.answer_probes(ProbeResult::Answered);
    mesh.disconnect("w1");
    for result in [ProbeResult::Answered, ProbeResult::Inconclusive] {
        mesh.answer_probes(result);
        mesh.pass(TIMER_INTERVAL * 2);
        assert!(mesh.is_registered("w1"));
    }
    mesh.answer_probes(ProbeResult::Refused);
    assert!(!mesh.is_registered("w1") && mesh.is_registered("w2"));
}

#[test]
fn a_port_that_never_answered_is_no_evidence() {
    let mut mesh = Mesh::with(&["w1"]);
    mesh.pass(TIMER_INTERVAL);
    mesh.disconnect("w1");
    mesh.answer_probes(ProbeResult::Refused);
    mesh.pass(LIFETIME / 2);
    mesh.answer_probes(ProbeResult::Refused);
    mesh.resume("w1");
    assert!(matches!(mesh.take("w1")[..], [FromLedger::Registered { index: 1, .. }]));
}

#[test]
fn a_new_incarnation_replaces_the_old_as_a_death() {
    let mut mesh = Mesh::with(&["w1"]);
    mesh.place("a", "w1");
    let old = mesh.processes["w1"].stream;
    mesh.start("w1");
    assert_eq!(mesh.lease("a"), "orphaned > @1");
    assert_eq!(mesh.saved.workers["w1"].incarnation, mesh.processes["w1"].incarnation);
    assert!(!mesh.open.contains(&old));
}

#[test]
fn a_stalled_leader_blames_nobody() {
    let mut mesh = Mesh::with(&["w1"]);
    mesh.freeze("w1");
    mesh.skip(LIFETIME * 10);
    mesh.pass(LIFETIME);
    assert!(mesh.is_registered("w1"));
    mesh.pass(TIMER_INTERVAL);
    assert!(!mesh.is_registered("w1"));
}

#[test]
fn workers_that_fall_silent_together_get_one_more_lifetime() {
    let mut mesh = Mesh::with(&["w1", "w2", "w3"]);
    mesh.freeze("w1");
    mesh.pass(HEARTBEAT_INTERVAL);
    mesh.freeze("w2");
    mesh.pass(LIFETIME * 2 - HEARTBEAT_INTERVAL - TIMER_INTERVAL);
    assert_eq!(mesh.saved.workers.len(), 3);
    mesh.pass(TIMER_INTERVAL);
    assert_eq!(mesh.saved.workers.keys().collect::<Vec<_>>(), ["w3"]);
}

#[test]
fn a_new_leader_waits_for_the_living_but_not_for_those_whose_port_refuses() {
    let mut mesh = Mesh::with(&["w1", "w2"]);
    mesh.place("a", "w1");
    mesh.pass(TIMER_INTERVAL);
    mesh.answer_probes(ProbeResult::Answered);
    mesh.skip(LIFETIME * 10);
    mesh.config.start_grace = LIFETIME * 8;
    mesh.elect();
    mesh.pass(LIFETIME * 7);
    mesh.resume("w1");
    assert_eq!((mesh.lease("a").as_str(), mesh.is_registered("w2")), ("active w1> @1", true));

    mesh.answer_probes(ProbeResult::Refused);
    assert!(mesh.is_registered("w1") && !mesh.is_registered("w2"));
}
