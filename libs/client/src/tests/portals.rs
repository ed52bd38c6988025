use std::cell::RefCell;
use std::collections::BTreeMap;
use std::f32::consts::FRAC_PI_2;
use std::rc::Rc;

use nebula_transport::Delivery;
use nebula_wire::glam::{DAffine3, DVec3, Quat, Vec3};
use nebula_wire::*;
use nebula_world::Passage;

use super::harness::*;
use crate::{Config, Faces, Frame, Interpolator, Movement, Pose, Predictor, Step};

const DEN: u64 = 5;
const HALL: ContainerRef = ContainerRef::Runtime(50);
const HALL_CENTER: Vec3 = Vec3::new(100.0, 0.0, 0.0);
const RAT: u64 = 9;

/// At z = 10 in the public world. One comes out in the middle of the hall, along its +X.
fn door() -> PortalRecord {
    PortalRecord {
        portal_id: 1,
        near_container: ContainerRef::Static(0),
        near_origin: DVec3::Z * 10.0,
        far_origin: HALL_CENTER.as_dvec3(),
        far_rotation: Quat::from_rotation_y(FRAC_PI_2),
        half_width: 2.0,
        half_height: 2.0,
        ..Default::default()
    }
}

fn link(state: LinkState, generation: u32) -> Message<'static> {
    let flags = LinkFlags::MEMBER | LinkFlags::OBSERVER;
    let link = PortalLinkRecord {
        link_id: 2,
        portal_id: 1,
        far_scope: DEN,
        far_entry: HALL,
        state,
        generation,
        flags,
        ..Default::default()
    };
    Message::PortalLinks(PortalLinks { upserts: vec![link], removes: vec![] })
}

fn at_the_door(configure: impl FnOnce(&mut Config)) -> Rig {
    let mut rig = Rig::joined_with(|config| {
        config.static_frames = [DAffine3::IDENTITY].into();
        configure(config);
    });
    let instance = InstanceInfo {
        instance_id: DEN,
        content_resource: "hall".into(),
        scope_key: "den/a".into(),
        part_id: String::new(),
    };
    let hall = OwnershipEntry {
        container_index: ContainerRef::RUNTIME_INDEX,
        container_id: "rt_50".into(),
        instance: Some(instance),
        bounds: Some([HALL_CENTER, Vec3::splat(40.0)]),
        ..Default::default()
    };
    let entries = vec![OwnershipEntry { container_id: "c0".into(), ..Default::default() }, hall];
    rig.tell(Message::ContainerOwnership(ContainerOwnership { entries, ..Default::default() }));
    rig.tell(Message::Portals(Portals { upserts: vec![door()], removes: vec![] }));
    rig
}

/// The generations that the client has said it is warm for, and its answers to preparations.
fn answers(rig: &mut Rig) -> (Vec<u32>, Vec<bool>) {
    rig.run(30);
    let (mut warm, mut ready) = (Vec::new(), Vec::new());
    for (.., message) in rig.gateways[0].messages() {
        match message {
            Message::PortalWarm(it) => warm.push(it.generation),
            Message::InstanceReady(it) => ready.push(it.success),
            _ => {}
        }
    }
    (warm, ready)
}

fn prepare() -> Message<'static> {
    Message::InstancePrepare(InstancePreparation { entity_id: PAWN, destination: HALL, ..Default::default() })
}

#[test]
fn content_is_ready_at_once_and_each_generation_of_a_link_is_answered_once() {
    let mut rig = at_the_door(|_| {});
    for message in
        [prepare(), link(LinkState::PREPARING, 1), link(LinkState::OPEN, 1), link(LinkState::PREPARING, 2)]
    {
        rig.tell(message);
    }
    assert_eq!(answers(&mut rig), (vec![1, 2], vec![true]));
}

#[test]
fn a_game_that_loads_content_is_asked_once_and_waited_for() {
    let mut rig = at_the_door(|config| config.loads_content = true);
    rig.tell(link(LinkState::PREPARING, 1));
    rig.tell(prepare());
    assert_eq!(answers(&mut rig), (vec![], vec![]));
    assert_eq!(rig.take_events(), ["prepare hall", "prepare c0"]);
    rig.client.content_loaded(ContainerRef::Static(0), true);
    rig.client.content_loaded(HALL, false);
    assert_eq!(answers(&mut rig), (vec![], vec![false]));

    rig.tell(prepare());
    assert_eq!(rig.take_events(), ["prepare hall"]);
    rig.client.content_loaded(HALL, true);
    assert_eq!(answers(&mut rig), (vec![1], vec![false, true]));
}

#[test]
fn a_replica_beyond_a_window_is_drawn_as_it_is_seen_and_a_new_gateway_does_not_make_it_blink() {
    let mut rig = at_the_door(|_| {});
    rig.tell(link(LinkState::OPEN, 1));
    rig.tell(Message::EntitySpawn(EntitySpawn {
        container: HALL,
        position: Vec3::X * 3.0,
        ..spawn(RAT, 1, 1)
    }));
    let drawn = |rig: &Rig| {
        Interpolator::default().pose(rig.client.view(), RAT).map(|it| (it.scope, it.position.round()))
    };
    let view = rig.client.view();
    assert_eq!(view.pose(view.replica(RAT).unwrap()).map(|it| (it.scope, it.position.x)), Some((DEN, 103.0)));
    assert_eq!(drawn(&rig), Some((0, DVec3::Z * 13.0)));

    rig.gateways[0].is_running = false;
    rig.run_until_event("welcomed");
    rig.gateways[1]
        .tell(Message::ContainerOwnership(ContainerOwnership { full: true, ..Default::default() }));
    rig.run(100);
    assert_eq!(drawn(&rig), Some((0, DVec3::Z * 13.0)));
    rig.run_until_event("despawned 9");
    assert_eq!(rig.client.view().apertures(0).count(), 0);
}

/// It walks the way that its state points, at the speed of its input.
struct Stride;

impl Movement for Stride {
    type Input = f32;
    type State = [i8; 3];

    fn read(&self, reader: &mut Reader<'_>, _: &mut Pose) -> Result<[i8; 3], DecodeError> {
        Ok(reader.get::<Vec3>()?.to_array().map(|axis| axis.round() as i8))
    }

    fn step(&self, pose: &mut Pose, way: &mut [i8; 3], speed: &f32, step: &Step<'_>) {
        assert_eq!(step.scope_key(), if pose.scope == DEN { "den/a" } else { "" });
        pose.position += DVec3::from(way.map(f64::from)) * f64::from(speed * TICK_SECONDS);
    }

    fn cross(&self, way: &mut [i8; 3], mapping: &Frame) {
        *way = (mapping.rotation * DVec3::from(way.map(f64::from))).to_array().map(|axis| axis.round() as i8);
    }
}

/// Walks at the door for four seconds. Returns the largest error, and each drawn pose as seen from the public world.
fn walk(is_open: bool) -> (f64, Vec<DVec3>, Pose) {
    let mut rig = at_the_door(|_| {});
    rig.tell(link(if is_open { LinkState::OPEN } else { LinkState::PREPARING }, 1));
    let parts = Rc::new(RefCell::new((Predictor::pawn(Stride), Interpolator::default())));
    let theirs = parts.clone();
    rig.listener = Box::new(move |_, event| theirs.borrow_mut().0.handle(event));
    let (mut position, mut way, mut container) = (DVec3::ZERO, DVec3::Z, ContainerRef::Static(0));
    let (mut inputs, mut error, mut drawn) = (BTreeMap::new(), 0.0_f64, Vec::new());
    for ms in 0..5000 {
        let tick = rig.tick();
        rig.gateways[0].received.clear();
        rig.step();
        for (.., message) in rig.gateways[0].messages() {
            if let Message::ClientInput(ClientInput { frames, .. }) = message {
                inputs
                    .extend(frames.iter().map(|it| (it.tick, Reader::new(it.payload).get::<f32>().unwrap())));
            }
        }
        if let Some(tick) = Some(rig.tick()).filter(|new| *new != tick) {
            let (faces, from) = (Faces::of(&door()), position);
            position += way * f64::from(inputs.remove(&tick).unwrap_or(0.0) * TICK_SECONDS);
            match faces.step(from, position, is_open) {
                Passage::Stopped(short) => position = short,
                Passage::Crossed if container != HALL => {
                    (position, way, container) = (faces.mapping().to_world_exact(position), DVec3::X, HALL)
                }
                _ => {}
            }
            let (local, mut state) =
                (position.as_vec3() - if container == HALL { HALL_CENTER } else { Vec3::ZERO }, vec![]);
            Writer::append(&mut state, |w| _ = w.put(&local).put(&way.as_vec3())).unwrap();
            let report = OwnerState {
                net_id: PAWN,
                epoch: 1,
                tick,
                last_input_tick: tick,
                input_lead: 3,
                container,
                state: &state,
                ..Default::default()
            };
            rig.gateways[0].send(Delivery::Sequenced, &Message::OwnerState(report).to_vec().unwrap());
        }
        let (predictor, scene) = &mut *parts.borrow_mut();
        scene.advance(rig.now);
        predictor.advance(rig.now, &mut rig.client, |_| if ms < 2000 { 0.0 } else { 6.0 });
        error = predictor.verdicts().iter().map(|it| it.first_error).fold(error, f64::max);
        if let Some(pose) = predictor.draw(rig.now, &rig.client, scene) {
            assert_eq!(scene.scope(rig.client.view()), pose.scope);
            drawn.push(rig.client.view().seen_from(0, pose).unwrap().position);
        }
    }
    (error, drawn, *parts.borrow().0.present().unwrap().0)
}

#[test]
fn a_prediction_stops_at_a_shut_aperture_and_goes_through_an_open_one_with_no_correction() {
    for is_open in [false, true] {
        let (error, drawn, last) = walk(is_open);
        assert!(error < 0.001, "{error}");
        assert!(drawn.windows(2).all(|pair| pair[0].distance(pair[1]) < 0.02), "it jumped");
        match is_open {
            true => assert!(last.scope == DEN && last.position.x > 107.0, "{last:?}"),
            false => {
                assert!(last.scope == 0 && last.position.abs_diff_eq(DVec3::Z * 9.95, 0.001), "{last:?}")
            }
        }
    }
}
