use std::collections::BTreeMap;

use nebula_transport::Delivery;
use nebula_wire::glam::DVec3;
use nebula_wire::*;

use super::harness::*;
use crate::CallError;

/// The ticks in each ClientInput, with the tick at which it reached the gateway.
fn packets(gateway: &Gateway) -> Vec<(u32, Vec<u32>)> {
    let ticks = |(arrived, delivery, message)| match message {
        Message::ClientInput(input) if delivery == Delivery::Sequenced => {
            assert!(input.frames.iter().all(|frame| frame.payload == frame.tick.to_le_bytes()));
            Some((arrived, input.frames.iter().map(|frame| frame.tick).collect()))
        }
        _ => None,
    };
    gateway.messages().filter_map(ticks).collect()
}

/// Plays with a frame every `frame_ms`, against a worker whose clock is `skew` ticks ahead of the gateway's.
/// Returns how early each tick's input came.
fn play(rig: &mut Rig, millis: u64, frame_ms: u64, skew: i32) -> Vec<i32> {
    let mut leads = BTreeMap::new();
    let (first_tick, mut least_lead) = (rig.tick(), None::<i32>);
    for elapsed in 0..millis {
        let tick = rig.tick();
        rig.is_paused = elapsed % frame_ms != 0;
        if !rig.is_paused {
            rig.client.send_inputs(rig.now, |tick, bytes| bytes.extend(tick.to_le_bytes()));
        }
        rig.gateways[0].received.clear();
        rig.step();
        for (arrived, frames) in packets(&rig.gateways[0]) {
            for frame in frames {
                leads.entry(frame.wrapping_sub(first_tick) as i32).or_insert_with(|| {
                    let lead = frame.wrapping_sub(arrived) as i32 - skew;
                    least_lead = Some(least_lead.map_or(lead, |least| least.min(lead)));
                    lead
                });
            }
        }
        if rig.tick() != tick {
            let input_lead = least_lead.take().map_or(OwnerState::NO_INPUT, |lead| lead as i8);
            let state = OwnerState { net_id: PAWN, epoch: 1, tick, input_lead, ..Default::default() };
            rig.gateways[0].send(Delivery::Sequenced, &Message::OwnerState(state).to_vec().unwrap());
        }
    }
    rig.is_paused = false;
    assert_eq!(
        leads.keys().last().unwrap() - leads.keys().next().unwrap() + 1,
        leads.len() as i32,
        "a tick was skipped"
    );
    leads.into_values().collect()
}

#[test]
fn each_packet_repeats_the_last_three_frames() {
    let mut rig = Rig::joined();
    for _ in 0..5 {
        rig.client.send_inputs(rig.now, |tick, bytes| bytes.extend(tick.to_le_bytes()));
        let due = rig.client.next_input_at().unwrap();
        rig.run_until(|rig| rig.now.mono >= due);
    }
    let packets = packets(&rig.gateways[0]);
    let first = packets[0].1[0];
    let frames: Vec<Vec<u32>> =
        packets.iter().map(|(_, ticks)| ticks.iter().map(|tick| tick - first).collect()).collect();
    assert_eq!(frames, [&[0][..], &[0, 1], &[0, 1, 2], &[1, 2, 3], &[2, 3, 4]]);
}

#[test]
fn the_lead_settles_on_three_ticks_whatever_the_workers_clock_and_across_the_wrap() {
    for skew in [0, 12, -12] {
        let mut rig = Rig::joined();
        let leads = play(&mut rig, 15_000, 1, skew);
        assert!(leads[30..].iter().all(|lead| *lead >= 2), "late with a skew of {skew}: {leads:?}");
        assert!(leads[700..].iter().all(|lead| *lead <= 4), "early with a skew of {skew}: {leads:?}");
        assert!((rig.client.server_tick(rig.now).unwrap().wrapping_sub(rig.tick()) as i32).abs() <= 1);
    }
}

#[test]
fn a_client_at_ten_frames_a_second_is_in_time_for_every_tick() {
    let leads = play(&mut Rig::joined(), 10_000, 100, 0);
    assert!(leads[60..].iter().all(|lead| (1..12).contains(lead)), "{leads:?}");
}

#[test]
fn after_a_pause_inputs_resume_at_the_present() {
    let mut rig = Rig::joined();
    play(&mut rig, 1000, 1, 0);
    rig.run(50);
    rig.is_paused = true;
    rig.run(3000);
    let leads = play(&mut rig, 1000, 1, 0);
    assert!(leads.len() <= 62 && leads.iter().all(|lead| (2..=5).contains(lead)), "{leads:?}");
}

#[test]
fn only_the_driver_drives_and_only_the_owner_calls() {
    let mut rig = Rig::joined();
    for driver_client_id in [0, CLIENT_ID] {
        rig.tell(Message::EntitySpawn(EntitySpawn { driver_client_id, ..spawn(9, 1, 0) }));
        rig.client.send_drive_inputs(rig.now, 9, |_, bytes| bytes.push(1));
    }
    assert_eq!(rig.client.call(9, 0, "Use", &[]), Err(CallError::NotOwned));
    assert_eq!(rig.client.call(PAWN, 0, "Use", &[0; 65_536]), Err(CallError::TooLarge));
    rig.client.call(PAWN, 2, "RpcRequestUse", &[5]).unwrap();
    rig.run(20);
    let sent: Vec<_> = rig.gateways[0]
        .messages()
        .filter(|(.., sent)| !matches!(sent, Message::Hello(_) | Message::Ping(_)))
        .collect();
    let call = EntityRpc {
        net_id: PAWN,
        epoch: 1,
        behavior_index: 2,
        method_hash: 0x8e01_41ac,
        args: &[5],
        ..Default::default()
    };
    assert!(
        matches!(&sent[..], [
        (_, Delivery::Reliable, Message::ServerRpc(sent_call)),
        (_, Delivery::Sequenced, Message::DriveInput(DriveInput { client_id: 0, net_id: 9, .. })),
    ] if *sent_call == call),
        "{sent:?}"
    );
}

#[test]
fn hints_keep_to_the_rate_and_a_clear_is_reliable_and_a_generation_ahead() {
    let mut rig = Rig::joined();
    for x in 0..1000 {
        rig.client.set_focus(Some(DVec3::X * f64::from(x)));
        rig.step();
    }
    rig.client.set_focus(Some(DVec3::NAN));
    rig.run(3000);
    let hints = rig.gateways[0].messages().filter_map(|(_, delivery, message)| match message {
        Message::ClientFocusHint(hint) => Some((delivery, hint.generation, hint.point.is_some())),
        _ => None,
    });
    let expected = [&[(Delivery::Sequenced, 0, true); 5][..], &[(Delivery::Reliable, 1, false)]].concat();
    assert_eq!(hints.collect::<Vec<_>>(), expected);
}
