//! The real gateway, against workers that tell it of portals' links.

use nebula_wire::*;
use nebula_world::{link_id, portal_id, scope_id};

use crate::stand_in_scopes::{C0, C1, Theatre, hall, pawn};
use crate::support::*;

const RAT: u64 = 60;

/// Two clients stand at the door. The den `a` is on the other worker, with a rat behind its face.
struct Doorway {
    theatre: Theatre,
    near: String,
    far: String,
    member: usize,
    outsider: usize,
}

impl Doorway {
    fn new() -> Self {
        let mut theatre = Theatre::new();
        let (near, far) = (theatre.owner(C1), theatre.owner(C0));
        let [member, outsider] = [""; 2].map(|key| theatre.join(key));
        theatre.activate(&far, "den/a");
        assert!(!theatre.sim.puppet(&near).is_linked());
        [member, outsider].into_iter().for_each(|client| theatre.move_to(&far, pawn(client), C1, 5.0));
        theatre.put(&far, RAT, hall("den/a"), 0.0);
        theatre.sim.run_ms(500);
        Self { theatre, near, far, member, outsider }
    }

    fn link(&self, party: &str, state: LinkState) -> PortalLinkRecord {
        let (portal_id, key) = (portal_id("c1", "door"), format!("den/{party}"));
        let listed = vec![self.theatre.sim.client_id(self.member)];
        PortalLinkRecord {
            link_id: link_id(portal_id, party),
            portal_id,
            far_scope: scope_id(&key),
            far_entry: hall(&key),
            state,
            generation: 9,
            members: listed.clone(),
            observers: listed,
            ..Default::default()
        }
    }

    fn announce(&mut self, worker: &str, link: PortalLinkRecord) {
        self.theatre.say(worker, Message::PortalLinks(PortalLinks { upserts: vec![link], removes: vec![] }));
    }

    fn open(&mut self) {
        self.announce(&self.near.clone(), self.link("a", LinkState::OPEN));
        self.theatre.sim.run_ms(300);
    }

    fn sees(&self, net_id: u64) -> bool {
        self.theatre.sim.raw[self.member].holds(net_id)
    }

    fn warms(&self, worker: &str) -> Vec<PortalWarm> {
        only!(self.theatre.sim.puppet(worker), PortalWarm).collect()
    }

    #[track_caller]
    fn assert_outsider_is_in_the_dark(&self) {
        let raw = &self.theatre.sim.raw[self.outsider];
        assert_eq!((only!(raw, Portals).count(), only!(raw, PortalLinks).count()), (1, 0));
        assert!(
            !self.theatre.has_heard_of(self.outsider, "den/a") && raw.spawns().all(|it| it.net_id != RAT)
        );
    }
}

#[test]
fn a_member_gets_the_far_row_and_then_its_link_and_alone_may_say_that_it_is_warm() {
    let mut door = Doorway::new();
    let link = door.link("a", LinkState::PREPARING);
    door.announce(&door.near.clone(), link.clone());
    let told = only!(door.theatre.sim.raw[door.member], PortalLinks).flat_map(|it| it.upserts);
    let flags = LinkFlags::MEMBER | LinkFlags::OBSERVER;
    assert_eq!(
        Vec::from_iter(told),
        [PortalLinkRecord { flags, members: vec![], observers: vec![], ..link }]
    );
    assert_eq!(door.theatre.rows(door.member).len(), 2);

    let client_id = door.theatre.sim.client_id(door.member);
    let warm = PortalWarm { link_id: link.link_id, generation: 9, client_id };
    for (client, generation) in [(door.outsider, 9), (door.member, 8), (door.member, 9)] {
        door.theatre.sim.raw[client].send(Message::PortalWarm(PortalWarm {
            generation,
            client_id: 1,
            ..warm
        }));
    }
    door.theatre.sim.run_ms(500);
    assert_eq!(door.warms(&door.near), [warm]);
    assert!(!door.sees(RAT), "it is not open yet");
    door.assert_outsider_is_in_the_dark();
}

#[test]
fn an_observer_sees_what_is_in_the_window_until_the_moment_that_it_is_struck_off() {
    let mut door = Doorway::new();
    door.theatre.put(&door.far.clone(), RAT + 1, hall("den/a"), 60.0);
    door.open();
    assert!(door.sees(RAT) && !door.sees(RAT + 1));
    let asked = only!(door.theatre.sim.puppet(&door.far), InterestSubscribe).flat_map(|it| it.add);
    assert!(Vec::from_iter(asked).contains(&scope_salt(scope_id("den/a"))));

    door.announce(
        &door.near.clone(),
        PortalLinkRecord { observers: vec![], ..door.link("a", LinkState::OPEN) },
    );
    assert!(!door.sees(RAT));
    let removes = vec![door.link("a", LinkState::OPEN).link_id];
    door.theatre.say(&door.near.clone(), Message::PortalLinks(PortalLinks { upserts: vec![], removes }));
    assert_eq!(door.theatre.rows(door.member), ["c1"]);
    door.assert_outsider_is_in_the_dark();
}

#[test]
fn a_crossing_despawns_nothing_that_stays_in_the_window_and_looks_back_through_it() {
    let mut door = Doorway::new();
    door.open();
    door.theatre.move_to(&door.far.clone(), pawn(door.member), hall("den/a"), -9.9);
    assert!(!door.theatre.sim.raw[door.outsider].holds(pawn(door.member)));
    door.theatre.sim.run_ms(2000);
    assert!(door.sees(RAT) && door.sees(pawn(door.outsider)));
    assert_eq!(only!(door.theatre.sim.raw[door.member], EntityDespawn).count(), 0);
    door.assert_outsider_is_in_the_dark();

    door.theatre.sim.kill(&door.near);
    door.theatre.sim.run_ms(2000);
    assert!(door.sees(RAT) && !door.sees(pawn(door.outsider)), "a link closes with its worker");
    assert_eq!(door.theatre.rows(door.member).len(), 1);
}

#[test]
fn a_client_has_four_windows_at_most_and_none_from_a_scope_that_it_is_not_in() {
    let mut door = Doorway::new();
    let (near, far) = (door.near.clone(), door.far.clone());
    for (party, rat) in ["a", "b", "c", "d", "e", "f"].into_iter().zip(RAT..) {
        door.theatre.activate(&far, &format!("den/{party}"));
        door.theatre.put(&far, rat, hall(&format!("den/{party}")), 0.0);
        door.announce(&near, door.link(party, LinkState::OPEN));
    }
    let rats = |door: &Doorway| (RAT..RAT + 6).filter(|rat| door.sees(*rat)).collect::<Vec<_>>();
    door.theatre.sim.run_ms(300);
    assert_eq!(rats(&door).len(), 4);
    door.theatre.move_to(&far, pawn(door.member), hall("den/a"), -9.9);
    door.theatre.sim.run_ms(300);
    assert_eq!(rats(&door), [RAT]);
}

#[test]
fn a_link_goes_on_with_the_worker_that_announces_it_next() {
    let mut door = Doorway::new();
    let (old, new, link) = (door.near.clone(), door.far.clone(), door.link("a", LinkState::OPEN));
    door.open();
    let warm = PortalWarm { link_id: link.link_id, generation: 9, client_id: 0 };
    door.theatre.sim.raw[door.member].send(Message::PortalWarm(warm));
    door.theatre.sim.run_ms(50);
    door.announce(&new, link.clone());
    door.theatre
        .say(&old, Message::PortalLinks(PortalLinks { upserts: vec![], removes: vec![link.link_id] }));
    assert!(door.sees(RAT) && door.warms(&new) == door.warms(&old) && door.warms(&new).len() == 1);
    assert_eq!(only!(door.theatre.sim.raw[door.member], PortalLinks).count(), 1);
}
