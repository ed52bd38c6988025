use super::*;

const SHIP: &str = "Ship#7";

fn listing(key: &str, net_id: u64, epoch: u32) -> Vec<Listing> {
    vec![Listing { key: key.into(), net_id, epoch }]
}

impl Mesh {
    fn list(&mut self, worker: &str, listed: Vec<Listing>) {
        self.send(worker, ToLedger::Directory { listed, unlisted: Vec::new() });
    }

    fn unlist(&mut self, worker: &str, unlisted: Vec<Listing>) {
        self.send(worker, ToLedger::Directory { listed: Vec::new(), unlisted });
    }

    /// The net id and worker index in each answer that `w1` has had.
    fn answers(&mut self) -> Vec<Option<(u64, u16)>> {
        let answer = |message| match message {
            FromLedger::Found { found, .. } => Some(found.map(|it| (it.net_id, it.worker))),
            _ => None,
        };
        self.take("w1").into_iter().filter_map(answer).collect()
    }

    fn find(&mut self, key: &str) -> Vec<Option<(u64, u16)>> {
        self.send("w1", ToLedger::Find { key: key.into() });
        self.answers()
    }

    /// A ship on `w1`, whose interior is leased to `w2`.
    fn with_interior() -> Self {
        let mut mesh = Self::with(&["w1", "w2", "w3"]);
        mesh.place("a", "w1");
        mesh.list("w1", listing("entity:7", 7, 1));
        let holds = vec![HoldLoad { carrier: 7, label: "Ship".into(), ..HoldLoad::default() }];
        mesh.send("w1", ToLedger::WorkerHeartbeat(WorkerHeartbeat { holds, ..ready() }));
        assert_eq!(mesh.ledger.status().interiors[0].id, SHIP);
        mesh.ledger.move_container(SHIP, "w2").unwrap();
        mesh.settle();
        mesh
    }
}

#[test]
fn the_directory_follows_an_entity_whatever_the_order_of_reports() {
    let mut mesh = Mesh::with(&["w1", "w2", "w3"]);
    mesh.list("w3", listing("name:boss", 5, 3));
    mesh.list("w2", listing("name:boss", 5, 2));
    assert_eq!(mesh.find("name:boss"), [Some((5, 3))]);

    mesh.list("w1", listing("name:boss", 4, 1));
    assert_eq!(mesh.find("name:boss"), [Some((4, 1))]);
    mesh.unlist("w3", listing("name:boss", 5, 3));
    assert_eq!(mesh.find("name:boss"), [Some((4, 1))]);

    mesh.unlist("w2", listing("name:boss", 4, 2));
    mesh.list("w1", listing("name:boss", 4, 1));
    assert_eq!(mesh.find("name:boss"), [None]);

    mesh.list("w2", listing("player:9", 6, 1));
    mesh.send("w2", ToLedger::Leave);
    assert_eq!(mesh.find("player:9"), [None]);
}

#[test]
fn a_new_leader_says_that_there_is_none_only_when_every_worker_has_listed() {
    let mut mesh = Mesh::with(&["w1", "w2", "w3"]);
    mesh.elect();
    mesh.resume("w1");
    mesh.list("w1", Vec::new());
    assert_eq!((mesh.find("name:boss"), mesh.find("name:nobody")), (vec![], vec![]));

    mesh.resume("w2");
    mesh.list("w2", listing("name:boss", 5, 1));
    assert_eq!(mesh.answers(), [Some((5, 2))]);
    mesh.pass(LIFETIME * 2);
    assert_eq!((mesh.is_registered("w3"), mesh.answers()), (false, vec![None]));

    mesh.resume("w2");
    mesh.list("w2", Vec::new());
    assert_eq!(mesh.find("name:boss"), [None]);
}

#[test]
fn an_interior_is_leased_at_once_and_outlives_an_edit_and_a_leader() {
    let mut mesh = Mesh::with_interior();
    assert_eq!(mesh.lease(SHIP), "active w2> @1");
    assert!(matches!(mesh.ledger.move_container("Ship#8", "w2"), Err(Refusal::Unknown(_))));
    mesh.assign(SHIP, "w3");
    mesh.send("op", ToLedger::Intent(Intent::SetWorld(world(&["a", "b", "c"]))));

    mesh.elect();
    for worker in ["w1", "w2", "w3"] {
        mesh.resume(worker);
        mesh.list(worker, if worker == "w1" { listing("entity:7", 7, 1) } else { Vec::new() });
    }
    mesh.pass(Duration::from_secs(15));
    assert_eq!(mesh.lease(SHIP), "active w3> @2");
}

#[test]
fn an_interior_ends_with_its_worker_or_its_carrier() {
    let endings: [fn(&mut Mesh); 5] = [
        |mesh| mesh.send("w2", ToLedger::Leave),
        |mesh| mesh.send("op", ToLedger::Intent(Intent::DrainWorker { worker: "w2".into() })),
        |mesh| mesh.send("op", ToLedger::Intent(Intent::Rejoin { interior: SHIP.into() })),
        |mesh| mesh.unlist("w1", listing("entity:7", 7, 1)),
        |mesh| {
            mesh.send("w1", ToLedger::Leave);
            mesh.pass(Duration::from_secs(11));
        },
    ];
    for end in endings {
        let mut mesh = Mesh::with_interior();
        end(&mut mesh);
        assert!(
            !mesh.saved.leases.contains_key(SHIP) && !mesh.processes["w3"].mirror.leases.contains_key(SHIP)
        );
    }
}
