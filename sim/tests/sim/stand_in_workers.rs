//! The real gateway, against workers that say exactly what each rule is about.

use nebula_sim::{RawClient, Setup, Sim};
use nebula_transport::Delivery::{self, Reliable, Sequenced};
use nebula_wire::glam::{Quat, Vec3};
use nebula_wire::mesh::{MeshMessage, PlayerView};
use nebula_wire::*;

use crate::support::*;

pub const PAWN: u64 = 1000;
pub const THING: u64 = 2000;

pub struct Stage {
    pub sim: Sim,
    client: usize,
}

pub fn spawn(net_id: u64, epoch: u32) -> EntitySpawn<'static> {
    EntitySpawn {
        net_id,
        epoch,
        container: ContainerRef::Static(0),
        scale: Vec3::ONE,
        ..EntitySpawn::default()
    }
}

impl Stage {
    /// A client with a pawn, and `THING` at epoch 5 on `p1`.
    pub fn new() -> Self {
        let mut stage = Self::in_world(Setup::default());
        stage.sim.until("both links", |sim| sim.puppet("p1").is_linked() && sim.puppet("p2").is_linked());
        stage.sim.run_ms(300);
        stage.say("p1", Reliable, Message::EntitySpawn(spawn(THING, 5)));
        assert!(stage.client().holds(THING));
        stage
    }

    /// A client with a pawn in the middle of `c0`.
    pub fn in_world(setup: Setup) -> Self {
        let mut sim = Sim::new(Setup { puppets: true, ..setup });
        let client = sim.greet("g1", RawClient::hello());
        let home = sim.owner_of("c0");
        sim.until("the claim", |sim| only!(sim.puppet(&home), SpawnPlayer).count() > 0);
        let client_id = sim.client_id(client);
        sim.puppet_mut(&home).send(
            Reliable,
            &MeshMessage::View(PlayerView { client_id, generation: 1, epoch: 1, ..Default::default() }),
        );
        let mut stage = Self { sim, client };
        stage.say(
            &home,
            Reliable,
            Message::EntitySpawn(EntitySpawn { owner_client_id: client_id, ..spawn(PAWN, 1) }),
        );
        stage
    }

    pub fn client(&self) -> &RawClient {
        &self.sim.raw[self.client]
    }

    /// Returns what the client got because of it.
    pub fn say(&mut self, worker: &str, delivery: Delivery, message: Message<'_>) -> Vec<Message<'_>> {
        let before = self.client().log.len();
        self.sim.puppet_mut(worker).send(delivery, &message);
        self.sim.run_ms(20);
        self.client().messages().skip(before).collect()
    }

    /// Returns the entry that the client got because of it, if any, with its class.
    fn entry(
        &mut self,
        worker: &str,
        epoch: u32,
        ticks_ago: u64,
        header: EntryHeader,
        transform: Transform,
    ) -> Option<(Delivery, Fields, Transform)> {
        let (mut entry, mut packet, before) = (Vec::new(), StatePacket::default(), self.client().log.len());
        StateEntry { header: EntryHeader { net_id: THING, epoch, ..header }, ext: Ext(0), transform }
            .encode(&mut entry);
        packet.begin(MessageId::WorldState, (self.sim.tick().0 - ticks_ago) as u32, 0);
        packet.push(&entry, usize::MAX, |_| {});
        packet.flush(|bytes| _ = self.say(worker, Sequenced, Message::decode(bytes).unwrap()));
        self.client().log[before..].iter().find_map(|received| {
            let Message::WorldState(batch) = received.message() else { return None };
            let (entry, mut transform) = (batch.entries.iter().next()?, Transform::default());
            entry.apply(&mut transform);
            Some((received.delivery, entry.header.fields, transform))
        })
    }
}

fn in_c0(fields: Fields) -> EntryHeader {
    EntryHeader { container: ContainerRef::Static(0), fields, ..EntryHeader::default() }
}

fn vars(epoch: u32, vars: &[u8]) -> Message<'_> {
    Message::EntityVars(EntityVars { net_id: THING, epoch, vars })
}

#[test]
fn state_is_taken_only_from_the_newest_owner_and_tick() {
    let mut stage = Stage::new();
    let mut passes = |worker, epoch, ticks_ago| {
        stage.entry(worker, epoch, ticks_ago, in_c0(Fields::MOTION), Transform::default()).is_some()
    };
    assert!(passes("p1", 5, 0));
    assert!(!passes("p1", 5, 10), "an older tick");
    assert!(!passes("p1", 4, 0), "an older epoch");
    assert!(!passes("p2", 5, 0), "another worker at the same epoch");
    assert!(passes("p2", 6, 0), "a new owner need not wait for its spawn");
    assert!(!passes("p1", 5, 0), "the old owner");
}

#[test]
fn messages_from_an_older_epoch_or_another_worker_are_dropped() {
    let mut stage = Stage::new();
    let map = [1, 0, 6, 0, 0, 0, 1, 1, 0, 0, 0, 0];
    for (worker, epoch) in [("p1", 4), ("p2", 5)] {
        for message in [
            vars(epoch, &[1]),
            Message::EntityMaps(EntityMaps { net_id: THING, epoch, maps: Blob32(&map) }),
            Message::EntityRpc(EntityRpc { net_id: THING, epoch, ..EntityRpc::default() }),
            Message::EntitySpawn(spawn(THING, epoch)),
            Message::EntityForget(EntityForget { net_id: THING, epoch }),
            Message::EntityDespawn(EntityDespawn { net_id: THING, epoch, ..EntityDespawn::default() }),
        ] {
            assert_eq!(stage.say(worker, Reliable, message), []);
        }
    }
    let maps = Message::EntityMaps(EntityMaps { net_id: THING, epoch: 5, maps: Blob32(&map) });
    assert_eq!(stage.say("p1", Reliable, maps.clone()), [maps]);
}

#[test]
fn a_new_owners_reliable_messages_wait_for_the_old_owners_last() {
    let mut stage = Stage::new();
    assert_eq!(stage.say("p2", Reliable, Message::EntitySpawn(spawn(THING, 6))), []);
    assert_eq!(stage.say("p2", Reliable, vars(6, b"new")), []);
    assert_eq!(stage.say("p1", Reliable, vars(5, b"old")), [vars(5, b"old")]);
    let new_worker_index = stage.sim.puppet("p2").index();
    let released = stage.say(
        "p1",
        Reliable,
        Message::EntityRedirect(EntityRedirect { net_id: THING, new_worker_index }),
    );
    assert_eq!(
        released,
        [
            Message::EntitySpawn(EntitySpawn { owner_worker_index: new_worker_index, ..spawn(THING, 6) }),
            vars(6, b"new")
        ]
    );

    // If the last word never comes, the wait ends by itself.
    stage.say("p1", Reliable, Message::EntitySpawn(spawn(THING, 8)));
    assert!(
        stage.sim.until("the spawn", |sim| sim.raw[0].spawns().any(|spawn| spawn.epoch == 8)).as_millis()
            > 400
    );
}

#[test]
fn an_entity_that_does_not_show_up_is_asked_for_by_name_and_then_given_up() {
    let mut stage = Stage::new();
    let new_worker_index = stage.sim.puppet("p2").index();
    stage.say("p1", Reliable, Message::EntityRedirect(EntityRedirect { net_id: THING, new_worker_index }));
    stage.sim.until("the request", |sim| {
        only!(sim.puppet("p2"), InterestSubscribe).any(|update| update.entities == [THING])
    });
    assert_eq!(stage.sim.until("the despawn", |sim| !sim.raw[0].holds(THING)).as_secs(), 4);
}

#[test]
fn a_slow_spawn_cannot_bring_back_an_entity_that_has_ended() {
    let mut stage = Stage::new();
    stage.say(
        "p1",
        Reliable,
        Message::EntityDespawn(EntityDespawn { net_id: THING, epoch: 5, ..EntityDespawn::default() }),
    );
    stage.say("p2", Reliable, Message::EntitySpawn(spawn(THING, 4)));
    stage.sim.run_ms(500);
    assert!(!stage.client().holds(THING));
}

#[test]
fn every_transform_form_passes_and_no_axis_is_lost_to_thinning() {
    let mut stage = Stage::new();
    let pose = Transform {
        position: Vec3::new(1.0, 2.0, 3.0),
        rotation: Quat::from_rotation_y(1.0),
        scale: Vec3::splat(2.0),
        ..Transform::default()
    };
    let (_, fields, got) = stage.entry("p1", 5, 0, in_c0(Fields(0b001)), pose).unwrap();
    assert_eq!((fields, got.position), (Fields(0b001), Vec3::X));
    let (_, fields, got) = stage.entry("p1", 5, 0, in_c0(Fields(0b100)), pose).unwrap();
    assert_eq!((fields, got.position), (Fields(0b101), Vec3::new(1.0, 0.0, 3.0)));
    for form in [
        Fields(0),
        Fields::HALF,
        Fields::QUATERNION,
        Fields::QUATERNION | Fields::HALF,
        Fields::QUATERNION | Fields::COMPRESSED,
    ] {
        let (delivery, fields, got) = stage.entry("p1", 5, 0, in_c0(Fields::AXES | form), pose).unwrap();
        assert_eq!(
            (delivery, fields, got.position, got.scale),
            (Sequenced, Fields::AXES | form, pose.position, pose.scale)
        );
        assert!(got.rotation.angle_between(pose.rotation) < 0.01);
    }

    // Into the next container by one axis alone: it goes reliably, and the others are carried over.
    let header = EntryHeader { container: ContainerRef::Static(1), ..in_c0(Fields(0b010)) };
    let (delivery, fields, got) = stage.entry("p1", 5, 0, header, pose).unwrap();
    assert_eq!(
        (delivery, fields.has(Fields::RELIABLE), got.position),
        (Reliable, true, Vec3::new(-39.0, 2.0, 3.0))
    );
    let unknown = EntryHeader { container: ContainerRef::Runtime(9), ..header };
    assert!(stage.entry("p1", 5, 0, unknown, pose).is_none() && stage.client().holds(THING));
}

#[test]
fn claims_audiences_and_workers_only_state_stop_at_the_gateway() {
    let mut stage = Stage::new();
    let member = stage.sim.client_id(stage.client);
    let chunk = |behavior_index, audience, data| SyncChunk {
        behavior_index,
        flags: ChunkFlags::FULL.with_audience(audience),
        data,
    };
    let (mut chunks, mut sets, mut custom) = (Vec::new(), Vec::new(), Vec::new());
    let state = [
        chunk(0, Audience::Everyone, b"public"),
        chunk(1, Audience::Owner, b"hidden"),
        chunk(2, Audience::WorkersOnly, b"hidden"),
        chunk(3, Audience::Custom, b"member"),
    ];
    let state = SyncChunks::pack_blob(state, &mut chunks).unwrap();
    let audience_sets = AudienceSets::pack_blob(
        [AudienceSet { behavior_index: 3, members: vec![member, 0x6E65_6464_6968] }],
        &mut sets,
    )
    .unwrap();
    let owner_claims = Claims(vec![Claim { name: "email".into(), value: "hidden".into() }]);
    let body = EntitySpawn {
        state,
        audience_generation: 4,
        audience_sets,
        owner_claims,
        driver_client_id: 77,
        ..spawn(THING, 5)
    };
    let got = stage.say("p1", Reliable, Message::EntitySpawn(body.clone()));
    let [Message::EntitySpawn(got)] = &got[..] else { panic!("{got:?}") };
    assert_eq!(
        (got.driver_client_id, got.audience_generation, SyncChunks::from_blob(got.state).unwrap().len()),
        (77, 0, 2)
    );

    let sync = |chunks, audience_generation| EntitySync {
        net_id: THING,
        epoch: 5,
        container: ContainerRef::Static(0),
        chunks,
        audience_generation,
        ..EntitySync::default()
    };
    assert_eq!(stage.say("p1", Sequenced, Message::EntityState(sync(state, 4))).len(), 1);
    // From a generation whose audience has not come yet.
    let early = SyncChunks::pack_blob([chunk(3, Audience::Custom, b"hidden")], &mut custom).unwrap();
    assert_eq!(stage.say("p1", Sequenced, Message::EntityState(sync(early, 5))), []);
    let theirs = OwnerState {
        net_id: THING,
        epoch: 5,
        owner_client_id: member,
        state: b"hidden",
        ..OwnerState::default()
    };
    assert_eq!(stage.say("p1", Sequenced, Message::OwnerState(theirs)), []);
    assert!(stage.client().has_seen(b"member") && !stage.client().has_seen(b"hidden"));

    // An owner's state comes with the spawn that names it, and is cleared by the one that names another.
    stage.say("p1", Reliable, Message::EntitySpawn(EntitySpawn { owner_client_id: member, ..body.clone() }));
    assert!(stage.client().has_seen(b"hidden"));
    let got = stage.say("p1", Reliable, Message::EntitySpawn(body));
    let Some(Message::EntityState(cleared)) = got.last() else { panic!("{got:?}") };
    assert_eq!(cleared.chunks, [1, 1, 0x0A, 0, 0]);
}

#[test]
fn a_kick_or_an_end_from_an_older_generation_is_ignored_and_neither_is_echoed() {
    for is_kick in [true, false] {
        let mut stage = Stage::new();
        let client_id = stage.sim.client_id(stage.client);
        let end = |generation| match is_kick {
            true => Message::KickPlayer(KickPlayer { client_id, generation, code: 3, reason: "Out.".into() }),
            false => Message::EndSession(EndSession { client_id, generation, reason: "Out.".into() }),
        };
        assert_eq!(stage.say("p1", Reliable, end(0)), []);
        assert_eq!(
            stage.say("p1", Reliable, end(1))[0].id(),
            if is_kick { MessageId::Kicked } else { MessageId::SessionReplaced }
        );
        stage.sim.until("the link to close", |sim| sim.raw[0].closed_at.is_some());
        assert!(
            ["p1", "p2"].iter().all(|worker| only!(stage.sim.puppet(worker), DespawnPlayer).count() == 0)
        );
    }
}

#[test]
fn subscriptions_are_full_at_first_after_a_resync_and_for_an_audit() {
    let mut stage = Stage::new();
    let fulls = |sim: &Sim| {
        only!(sim.puppet("p1"), InterestSubscribe)
            .filter(|update| update.flags.has(SubscribeFlags::FULL))
            .count()
    };
    let last = only!(stage.sim.puppet("p1"), InterestSubscribe).last().unwrap();
    assert!(fulls(&stage.sim) == 1 && last.grid == Grid::STANDARD && last.set_count > 0);
    stage.say("p1", Reliable, Message::InterestResync(InterestResync { have_seq: 0 }));
    let full = only!(stage.sim.puppet("p1"), InterestSubscribe).last().unwrap();
    assert_eq!(
        (fulls(&stage.sim), full.add.len() as u32, region_set_hash(&full.add)),
        (2, last.set_count, last.set_hash)
    );
    stage.sim.run_ms(31_000);
    assert_eq!(fulls(&stage.sim), 3);
}

#[test]
fn a_pose_that_changed_while_the_link_was_down_reaches_the_client() {
    let mut stage = Stage::new();
    stage.entry("p1", 5, 0, in_c0(Fields::MOTION), Transform::default()).unwrap();
    let (gateway, worker) = (stage.sim.host_of("g1"), stage.sim.host_of("p1"));
    stage.sim.network.partition(gateway, worker);
    stage.sim.run_ms(8500);
    stage.sim.network.cut.clear();
    stage.sim.until("the link", |sim| sim.puppet("p1").is_linked());
    let got =
        stage.say("p1", Reliable, Message::EntitySpawn(EntitySpawn { position: Vec3::X, ..spawn(THING, 5) }));
    let Some(Message::WorldState(batch)) = got.last() else { panic!("{got:?}") };
    let mut transform = Transform::default();
    batch.entries.iter().for_each(|entry| entry.apply(&mut transform));
    assert_eq!(transform.position, Vec3::X);
}
