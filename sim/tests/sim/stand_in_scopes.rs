//! The real gateway and ledger, against workers that tell it of scopes and runtime containers.

use nebula_api::{PlaceReport, ScopeState, ToLedger};
use nebula_sim::{RawClient, Setup, Sim};
use nebula_transport::Delivery::{Reliable, Sequenced};
use nebula_wire::glam::{DVec3, Quat, Vec3};
use nebula_wire::mesh::{MeshMessage, PlayerView};
use nebula_wire::*;
use nebula_world::{MadeSpec, RuntimeKind, RuntimeSpec, parse_world, runtime_lease, scope_id};

use crate::stand_in_workers::spawn;
use crate::support::*;

const WORLD: &str = "
apiVersion: nebula.mesh/v1alpha1
kind: World
metadata: {name: test}
spec:
  containers:
    - {id: c0, center: [0, 0, 0], size: [40, 20, 40], spawn: true}
    - id: c1
      center: [2000, 0, 0]
      size: [40, 20, 40]
      portals: [{id: door, center: [0, 0, 10], size: [4, 4], to: {template: den, center: [0, 0, -10]}}]
  scopeTemplates:
    - id: den
      retireAfterSeconds: 5
      parts: [{id: hall, center: [0, 0, 0], size: [40, 20, 400], content: den/hall}]
";
pub const C0: ContainerRef = ContainerRef::Static(0);
pub const C1: ContainerRef = ContainerRef::Static(1);

pub fn hall(key: &str) -> ContainerRef {
    ContainerRef::Runtime(RuntimeSpec::id_of(key, "hall"))
}

fn lease(container: ContainerRef) -> String {
    match container {
        ContainerRef::Runtime(id) => runtime_lease(id),
        ContainerRef::Static(index) => format!("c{index}"),
        _ => unreachable!("only those are leased here"),
    }
}

/// Each client's pawn has the client's number plus 1,000 as its net id.
pub struct Theatre {
    pub sim: Sim,
}

pub fn pawn(client: usize) -> u64 {
    1000 + client as u64
}

impl Theatre {
    pub fn new() -> Self {
        Self {
            sim: Sim::new(Setup { puppets: true, world: parse_world(WORLD).unwrap(), ..Setup::default() }),
        }
    }

    pub fn owner(&self, container: ContainerRef) -> String {
        self.sim.owner_of(&lease(container))
    }

    fn tell_ledger(&mut self, worker: &str, message: ToLedger) {
        self.sim.puppet_mut(worker).to_ledger.push(message);
        self.sim.run_ms(20);
    }

    fn begin_activating(&mut self, worker: &str, key: &str) {
        self.tell_ledger(worker, ToLedger::Place(PlaceReport::Activate { key: key.into() }));
    }

    fn seed(&mut self, container: ContainerRef) {
        self.tell_ledger(&self.owner(container), ToLedger::Seeded { container: lease(container) });
    }

    pub fn activate(&mut self, worker: &str, key: &str) {
        self.begin_activating(worker, key);
        self.seed(hall(key));
    }

    fn greet(&mut self, key: &str) -> usize {
        let client = self.sim.greet("g1", Hello { scope_key: key.into(), ..RawClient::hello() });
        self.sim.until("the welcome", |sim| sim.raw[client].welcome().is_some());
        client
    }

    fn claims(&self, client: usize) -> Vec<(String, SpawnPlayer)> {
        let claims =
            |id: &'static str| only!(self.sim.puppet(id), SpawnPlayer).map(move |it| (id.to_owned(), it));
        let all = claims("p1").chain(claims("p2"));
        all.filter(|(_, claim)| claim.client_id == self.sim.client_id(client)).collect()
    }

    /// Answers a client's last claim.
    fn give_pawn(&mut self, client: usize, net_id: u64, container: ContainerRef) {
        let (worker, SpawnPlayer { client_id, generation, .. }) = self.claims(client).pop().expect("a claim");
        let view = MeshMessage::View(PlayerView { client_id, generation, epoch: 1, ..Default::default() });
        self.sim.puppet_mut(&worker).send(Reliable, &view);
        let pawn = EntitySpawn { owner_client_id: client_id, container, ..spawn(net_id, 1) };
        self.say(&worker, Message::EntitySpawn(pawn));
    }

    pub fn join(&mut self, key: &str) -> usize {
        let client = self.greet(key);
        self.sim.run_ms(100);
        self.give_pawn(client, pawn(client), self.claims(client)[0].1.container);
        self.sim.run_ms(100);
        client
    }

    pub fn say(&mut self, worker: &str, message: Message<'_>) {
        self.sim.until("the worker's link", |sim| sim.puppet(worker).is_linked());
        self.sim.run_ms(5);
        self.sim.puppet_mut(worker).send(Reliable, &message);
        self.sim.run_ms(20);
    }

    pub fn put(&mut self, worker: &str, net_id: u64, container: ContainerRef, z: f32) {
        let (position, rotation) = (Vec3::Z * z, Quat::IDENTITY);
        self.say(
            worker,
            Message::EntitySpawn(EntitySpawn { container, position, rotation, ..spawn(net_id, 1) }),
        );
    }

    pub fn move_to(&mut self, worker: &str, net_id: u64, container: ContainerRef, z: f32) {
        let (mut entry, mut packet) = (Vec::new(), StatePacket::default());
        let header = EntryHeader { net_id, epoch: 1, container, fields: Fields::MOTION };
        StateEntry {
            header,
            ext: Ext(0),
            transform: Transform { position: Vec3::Z * z, ..Default::default() },
        }
        .encode(&mut entry);
        packet.begin(MessageId::WorldState, self.sim.tick().wire(), 0);
        packet.push(&entry, usize::MAX, |_| {});
        packet.flush(|bytes| self.sim.puppet_mut(worker).send(Sequenced, &Message::decode(bytes).unwrap()));
        self.sim.run_ms(20);
    }

    /// The ids of the rows that a client has, having checked that it had each before anything named it.
    #[track_caller]
    pub fn rows(&self, client: usize) -> Vec<String> {
        let mut rows = std::collections::BTreeSet::new();
        for message in self.sim.raw[client].messages() {
            let named = match message {
                Message::ContainerOwnership(update) => {
                    update.removes.iter().for_each(|id| assert!(rows.remove(id)));
                    rows.extend(update.entries.into_iter().map(|entry| entry.container_id));
                    assert!(
                        update
                            .placements
                            .iter()
                            .all(|it| it.parent_id.is_empty() || rows.contains(&it.parent_id))
                    );
                    continue;
                }
                Message::EntitySpawn(spawn) => vec![spawn.container],
                Message::WorldState(batch) => batch.entries.iter().map(|it| it.header.container).collect(),
                Message::InstancePrepare(request) => vec![request.destination],
                Message::Portals(portals) => portals.upserts.iter().map(|it| it.near_container).collect(),
                Message::PortalLinks(links) => links.upserts.iter().map(|it| it.far_entry).collect(),
                _ => continue,
            };
            for container in named.into_iter().filter(|it| !matches!(it, ContainerRef::Carried(_))) {
                assert!(rows.contains(&lease(container)), "{container:?} was named before its row");
            }
        }
        rows.into_iter().collect()
    }

    /// Whether a client has had a scope's key or id, or its hall's id, in any form.
    pub fn has_heard_of(&self, client: usize, key: &str) -> bool {
        let ContainerRef::Runtime(id) = hall(key) else { unreachable!() };
        let needles =
            [key.as_bytes(), &scope_id(key).to_le_bytes(), &id.to_le_bytes(), &id.to_string().into_bytes()];
        needles.iter().any(|needle| self.sim.raw[client].has_seen(needle))
    }

    fn reasons(&self, client: usize) -> Vec<HoldReason> {
        let held = only!(self.sim.raw[client], JoinStatus).filter(|it| it.state == JoinState::STARTING);
        held.map(|status| status.reason).collect()
    }
}

#[test]
fn a_client_waits_for_its_scope_with_the_reason_and_never_lands_elsewhere() {
    let mut theatre = Theatre::new();
    let client = theatre.greet("den/a");
    theatre.sim.run_ms(3000);
    theatre.begin_activating("p2", "den/a");
    theatre.sim.run_ms(1000);
    assert_eq!((theatre.claims(client), theatre.rows(client)), (vec![], vec![]));
    theatre.seed(hall("den/a"));
    let claims = theatre.claims(client);
    assert_eq!((claims.len(), &*claims[0].0, claims[0].1.container), (1, "p2", hall("den/a")));
    assert_eq!(
        theatre.reasons(client),
        [HoldReason::SCOPE_INACTIVE, HoldReason::SCOPE_RESTORING, HoldReason::NONE]
    );

    theatre.give_pawn(client, pawn(client), hall("den/a"));
    assert_eq!(theatre.rows(client), [lease(hall("den/a"))]);
    let row = only!(theatre.sim.raw[client], ContainerOwnership).flat_map(|it| it.entries).next().unwrap();
    let (content_resource, scope_key, part_id) = ("den/hall".into(), "den/a".into(), "hall".into());
    assert_eq!(
        row.instance,
        Some(InstanceInfo { instance_id: scope_id("den/a"), content_resource, scope_key, part_id })
    );
    assert_eq!(row.bounds, Some([Vec3::ZERO, Vec3::new(40.0, 20.0, 400.0)]));

    theatre.sim.until("the scope to idle", |sim| sim.rows().scopes["den/a"].state == ScopeState::Retiring);
    let late = theatre.greet("den/a");
    theatre.sim.run_ms(500);
    assert_eq!((theatre.reasons(late), theatre.claims(late)), (vec![HoldReason::SCOPE_RETIRING], vec![]));
}

#[test]
fn nothing_is_seen_across_scopes_at_the_same_coordinates() {
    let mut theatre = Theatre::new();
    let keys = ["", "den/a", "den/b"];
    keys[1..].iter().for_each(|key| theatre.activate("p1", key));
    let (clients, waiting) = (keys.map(|key| theatre.join(key)), theatre.greet("den/c"));
    for (key, number) in keys.iter().zip(0..) {
        let container = if key.is_empty() { C0 } else { hall(key) };
        theatre.put("p1", 10 + number, container, 1.0);
        let everywhere = EntitySpawn {
            container,
            interest_flags: InterestFlags::ALWAYS_RELEVANT,
            ..spawn(20 + number, 1)
        };
        theatre.say("p1", Message::EntitySpawn(everywhere));
        let instance_id = (!key.is_empty()).then(|| scope_id(key));
        let state = Some(FarState { instance_id, far_radius: 1000.0, far_rate: 1.0, ..Default::default() });
        let entries = vec![FarEntry { net_id: 30 + number, epoch: 1, state }];
        theatre.say("p1", Message::FarEntities(FarEntities { entries }));
    }
    theatre.sim.run_ms(600);
    for (client, number) in clients.into_iter().zip(0..) {
        let raw = &theatre.sim.raw[client];
        let far = only!(raw, FarEntities).flat_map(|it| it.entries).map(|it| it.net_id);
        let seen = Vec::from_iter(raw.spawns().map(|it| it.net_id).chain(far));
        assert_eq!(seen, [pawn(client), 10 + number, 20 + number, 30 + number]);
        assert_eq!(theatre.rows(client).len(), 1);
    }
    assert!(!theatre.has_heard_of(clients[0], "den/a") && !theatre.has_heard_of(clients[2], "den/a"));
    assert_eq!(theatre.sim.raw[waiting].spawns().count(), 0);
    let asked: Vec<u64> = only!(theatre.sim.puppet("p1"), InterestSubscribe).flat_map(|it| it.add).collect();
    let middle = Grid::STANDARD.region(DVec3::ZERO);
    assert!(keys[1..].iter().all(|key| asked.contains(&(middle ^ scope_salt(scope_id(key))))));
}

#[test]
fn a_ship_that_changes_scope_takes_its_players_along_and_is_gone_at_once_for_the_rest() {
    let (mut theatre, ship) = (Theatre::new(), 50);
    let home = theatre.owner(C0);
    theatre.activate(&home, "den/a");
    let [rider, bystander, native] = ["", "", "den/a"].map(|key| theatre.join(key));
    theatre.put(&home, ship, C0, 5.0);
    theatre.move_to(&home, pawn(rider), ContainerRef::Carried(ship), 0.0);
    theatre.move_to(&home, ship, hall("den/a"), 5.0);
    let holds = |theatre: &Theatre, client: usize| {
        [ship, pawn(rider), pawn(bystander), pawn(native)].map(|id| theatre.sim.raw[client].holds(id))
    };
    assert_eq!(holds(&theatre, bystander), [false, false, true, false]);
    assert_eq!(holds(&theatre, rider)[..3], [true, true, false]);
    theatre.sim.run_ms(600);
    assert_eq!([rider, native].map(|client| holds(&theatre, client)), [[true, true, false, true]; 2]);
    assert_eq!(only!(theatre.sim.raw[rider], EntityDespawn).count(), 1);
    assert_eq!(theatre.rows(rider), [lease(hall("den/a"))]);
    assert!(!theatre.has_heard_of(bystander, "den/a"));
}

#[test]
fn an_entity_that_reaches_a_container_before_its_lease_does_waits_where_it_was() {
    let mut theatre = Theatre::new();
    let (client, home) = (theatre.join(""), theatre.owner(C0));
    let made = |name: &str, parent: Option<String>, x| {
        let made = MadeSpec {
            name: name.into(),
            parent,
            center: [x, 0.0, 0.0],
            size: [8.0; 3],
            ..Default::default()
        };
        RuntimeSpec { scope: String::new(), kind: RuntimeKind::Made(made) }
    };
    let outer = made("outer", None, 1e9 + 0.25);
    let inner = made("inner", Some(outer.lease()), 1.0);
    theatre.move_to(&home, pawn(client), ContainerRef::Runtime(inner.id()), 2.0);
    theatre.sim.run_ms(1000);
    assert!(theatre.sim.raw[client].holds(pawn(client)) && theatre.rows(client) == ["c0"]);

    for spec in [&outer, &inner] {
        theatre.tell_ledger(&home, ToLedger::Place(PlaceReport::Open(spec.clone())));
    }
    theatre.sim.run_ms(600);
    let raw = &theatre.sim.raw[client];
    let entry = only!(raw, WorldState).last().map(|batch| batch.entries.iter().next().unwrap().header);
    assert_eq!(entry.unwrap().container, ContainerRef::Runtime(inner.id()));
    let placements = only!(raw, ContainerOwnership).flat_map(|it| it.placements);
    let placements = Vec::from_iter(placements.map(|it| (it.parent_id, it.center.x)));
    assert_eq!(placements, [(String::new(), 1e9 + 0.25), (outer.lease(), 1.0)]);
    assert_eq!((theatre.rows(client).len(), only!(raw, EntityDespawn).count()), (2, 0));
}

#[test]
fn only_a_resumed_session_keeps_a_pawn_that_is_in_another_scope() {
    for resumes in [true, false] {
        let mut theatre = Theatre::new();
        let home = theatre.owner(C0);
        theatre.activate(&home, "den/a");
        let first = theatre.join("");
        theatre.move_to(&home, pawn(first), hall("den/a"), 0.0);
        let hello = theatre.sim.returning(first);
        let session = if resumes { hello.session.clone() } else { String::new() };
        let second = theatre.sim.greet("g1", Hello { session, ..hello });
        theatre.sim.run_ms(300);
        theatre.give_pawn(second, pawn(first), hall("den/a"));
        theatre.sim.run_ms(600);
        let ends = only!(theatre.sim.puppet(&home), DespawnPlayer).filter(|it| it.end_now).count();
        assert_eq!((theatre.sim.raw[second].holds(pawn(first)), ends), (resumes, usize::from(!resumes)));
        assert_eq!(theatre.has_heard_of(second, "den/a"), resumes);
        if !resumes {
            theatre.say(
                &home,
                Message::EntityDespawn(EntityDespawn { net_id: pawn(first), epoch: 1, ..Default::default() }),
            );
            theatre.give_pawn(second, pawn(second), C0);
            assert!(theatre.sim.raw[second].holds(pawn(second)));
        }
    }
}

#[test]
fn a_preparation_goes_from_the_pawns_worker_to_its_client_and_back() {
    let mut theatre = Theatre::new();
    let (home, other) = (theatre.owner(C0), theatre.owner(C1));
    theatre.activate(&other, "den/b");
    let [client, stranger] = ["", "den/b"].map(|key| theatre.join(key));
    let request = InstancePreparation {
        request_id: 7,
        entity_id: pawn(client),
        destination: hall("den/a"),
        lease_epoch: 3,
        ..Default::default()
    };
    theatre.say(&other, Message::InstancePrepare(InstancePreparation { request_id: 6, ..request.clone() }));
    theatre.say(&home, Message::InstancePrepare(request.clone()));
    assert_eq!(only!(theatre.sim.raw[client], InstancePrepare).count(), 0, "its row comes first");
    theatre.activate(&other, "den/a");
    theatre.sim.run_ms(1000);
    assert_eq!(
        Vec::from_iter(only!(theatre.sim.raw[client], InstancePrepare)),
        std::slice::from_ref(&request)
    );
    assert!(theatre.rows(client).contains(&lease(hall("den/a"))));

    let ready = InstancePreparation { success: true, ..request };
    theatre.sim.raw[stranger].send(Message::InstanceReady(ready.clone()));
    for _ in 0..2 {
        theatre.sim.raw[client]
            .send(Message::InstanceReady(InstancePreparation { destination: C1, ..ready.clone() }));
    }
    theatre.sim.run_ms(50);
    assert_eq!(Vec::from_iter(only!(theatre.sim.puppet(&home), InstanceReady)), [ready]);
    assert_eq!(theatre.sim.dropped("unauthorized"), 3);
}
