use super::*;

impl Mesh {
    fn register_build(&mut self, id: &str, schema: &[(&str, &str)]) {
        let registration = worker_registration(id, self.processes[id].incarnation, true, Vec::new());
        let ToLedger::RegisterWorker(mut registration) = registration else { unreachable!() };
        registration.schema =
            schema.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        self.connect(id, ToLedger::RegisterWorker(registration));
    }
}

#[test]
fn a_build_that_clashes_with_a_holder_gets_no_lease_until_that_is_gone() {
    let mut mesh = Mesh::with(&["w1", "w2", "w3"]);
    let (old, clashing) = ([("Pawn.health", "f32"), ("Pawn.ammo", "u8")], [("Pawn.health", "u8")]);
    mesh.register_build("w1", &old);
    mesh.register_build("w2", &[("Pawn.health", "f32"), ("Pawn.shield", "f32")]);
    mesh.register_build("w3", &clashing);
    mesh.place("a", "w1");

    let refusal = mesh.ledger.move_container("b", "w3").unwrap_err().to_string();
    assert!(refusal.contains("`Pawn.health` is `u8` in its build and `f32` in the one that is running"));
    mesh.pass(HEARTBEAT_INTERVAL);
    let standing =
        |mesh: &Mesh, id: &str| (mesh.saved.workers[id].ready, mesh.saved.workers[id].incompatible.is_some());
    assert_eq!([standing(&mesh, "w2"), standing(&mesh, "w3")], [(true, false), (false, true)]);

    mesh.elect();
    mesh.register_build("w3", &clashing);
    mesh.pass(HEARTBEAT_INTERVAL);
    assert_eq!(standing(&mesh, "w3"), (false, true));

    mesh.register_build("w1", &old);
    mesh.send("w1", ToLedger::Leave);
    mesh.pass(HEARTBEAT_INTERVAL * 2);
    assert_eq!(standing(&mesh, "w3"), (true, false));
}
