//! What honest ends can count on.

use nebula_transport::Delivery::{Reliable, Sequenced};
use nebula_transport::{Config, DisconnectReason, Encryption, SendError};
use rand::RngExt;

use crate::network::{Network, ms};

fn pair(seed: u64) -> Network {
    Network::pair(seed, Config::gateway(), Config::client())
}

#[test]
fn messages_keep_their_promises_under_loss_duplication_and_reordering() {
    for seed in 0..48 {
        let mut net = Network::new(seed);
        (net.loss, net.duplication, net.jitter_ms) = (0.05 * (seed % 5) as f64, 0.1, 40);
        let encrypted = Config { encryption: Encryption::Require { pin: None }, ..Config::client() };
        let (server, client) = match seed % 3 {
            0 => (Config::gateway(), Config::client()),
            1 => (Config::gateway(), encrypted),
            _ => (Config::mesh(), Config::mesh()),
        };
        net.add(server);
        net.add_dialler(client);
        net.run_until(|net| net.nodes.iter().all(|node| !node.connected.is_empty()));

        let mut sent = [vec![], vec![]];
        for round in 0..300_u32 {
            for (side, sent) in sent.iter_mut().enumerate() {
                let longest = if net.random.random_bool(0.03) { 20_000 } else { 300 };
                sent.push(net.random_bytes(longest));
                // A first byte of 0xe0 would ask for the envelope.
                sent[round as usize].insert(0, 1);
                net.nodes[side].send(Reliable, &sent[round as usize]);
                net.nodes[side].send(Sequenced, &round.to_be_bytes());
            }
            net.run(8);
        }
        net.run_until(|net| net.nodes.iter().all(|node| node.endpoint.unacked_bytes(node.peer()) == 0));

        for (node, sent) in net.nodes.iter().zip(sent.iter().rev()) {
            assert_eq!(node.disconnected, [], "seed {seed}");
            assert!(node.received(Reliable) == *sent, "seed {seed}");
            let sequenced = node.received(Sequenced);
            assert!(sequenced.len() > 60 && sequenced.is_sorted_by(|a, b| a < b), "seed {seed}");
            assert_eq!(node.endpoint.reassembly_bytes(), 0, "seed {seed}");
        }
    }
}

#[test]
fn sequence_numbers_wrap() {
    let mut net = Network::pair(1, Config::mesh(), Config::mesh());
    net.latency_ms = 1;
    let messages: Vec<_> = (0..70_000_u32).map(u32::to_le_bytes).collect();
    for chunk in messages.chunks(100) {
        for message in chunk {
            net.nodes[1].send(Reliable, message);
            net.nodes[1].send(Sequenced, message);
        }
        net.run(2);
    }
    net.run_until(|net| net.nodes[0].messages.len() == 2 * messages.len());
    assert!(net.nodes[0].received(Reliable) == messages && net.nodes[0].received(Sequenced) == messages);
}

#[test]
fn no_datagram_but_a_probe_exceeds_what_the_path_has_proved() {
    for (path_mtu, found) in [(1100, 1024), (1232, 1164), (1400, 1392), (1472, 1432)] {
        let mut net = Network::new(2);
        net.path_mtu = path_mtu;
        net.add(Config::mesh());
        net.add_dialler(Config::mesh());
        net.run_until(|net| !net.nodes[0].connected.is_empty());
        for _ in 0..100 {
            for node in &mut net.nodes {
                node.send(Reliable, &[7; 5000]);
                node.send(Sequenced, &vec![7; node.endpoint.sequenced_capacity(node.peer())]);
                (0..5).for_each(|_| node.send(Sequenced, &[7; 400]));
            }
            net.run(50);
        }
        for node in &net.nodes {
            assert_eq!((node.endpoint.mtu(node.peer()), node.messages.len()), (found, 700));
        }
        let is_probe = |first_byte: u8| matches!(first_byte & 0x1f, 9 | 10);
        let largest =
            net.log.iter().filter(|sent| !is_probe(sent.bytes[0])).map(|sent| sent.bytes.len()).max();
        assert_eq!(largest, Some(found));
    }
}

#[test]
fn small_messages_share_a_datagram_with_the_reliable_ones_first() {
    let mut net = pair(3);
    net.run(100);
    net.log.clear();
    net.nodes[0].send(Sequenced, &[1; 400]);
    net.nodes[0].send(Reliable, &[2; 400]);
    net.nodes[0].send(Sequenced, &[3; 400]);
    net.step();
    assert_eq!(net.log.len(), 1);
    net.run(10);
    assert_eq!(net.nodes[1].messages.iter().map(|(_, payload)| payload[0]).collect::<Vec<_>>(), [2, 1, 3]);
}

#[test]
fn an_oversized_message_is_refused_and_the_link_lives() {
    let mut net = pair(4);
    net.run(100);
    let server = &mut net.nodes[0];
    let refusal = server.endpoint.send(server.peer(), Sequenced, &[0; 1429]);
    assert_eq!(refusal, Err(SendError::TooLarge { size: 1429, limit: 1428 }));
    server.send(Sequenced, &[0; 1428]);
    net.run(10);
    assert_eq!(net.nodes[1].messages.len(), 1);
}

#[test]
fn an_idle_link_stays_up_and_a_dead_one_times_out() {
    let mut net = pair(5);
    net.latency_ms = 20;
    net.run(30_000);
    let rtt = net.nodes[1].endpoint.rtt(net.nodes[1].peer()).unwrap();
    assert!(rtt.abs_diff(ms(40)) < ms(1), "{rtt:?}");
    net.loss = 1.0;
    let took =
        net.run_until(|net| net.nodes.iter().all(|node| node.disconnected == [DisconnectReason::Timeout]));
    assert!((ms(7500)..=ms(8020)).contains(&took), "{took:?}");
    net.run(1000);
    assert!(net.nodes.iter().all(|node| node.endpoint.next_timeout().is_none()));
}

#[test]
fn an_unanswered_dial_fails() {
    let mut net = Network::new(6);
    net.add(Config::client());
    net.add_dialler(Config::client());
    let took = net.run_until(|net| net.nodes[1].disconnected == [DisconnectReason::DialFailed]);
    assert_eq!(took, ms(5500));
}

#[test]
fn a_close_carries_the_last_message_and_survives_a_lost_packet() {
    let mut net = pair(7);
    net.nodes[0].send(Reliable, b"last");
    let (now, closed) = (net.now, net.nodes[0].peer());
    net.nodes[0].endpoint.disconnect(now, closed);
    net.run(20);
    assert_eq!(net.nodes[1].received(Reliable), [b"last"]);

    net.dial(1, 0);
    net.run(20);
    let (now, peer) = (net.now, net.nodes[0].peer());
    assert_eq!(peer.slot(), closed.slot());
    assert_eq!(net.nodes[0].endpoint.send(closed, Reliable, b""), Err(SendError::NotConnected));
    net.nodes[0].endpoint.disconnect(now, peer);
    net.loss = 1.0;
    net.step();
    net.loss = 0.0;
    net.run(400);
    assert_eq!(net.nodes[1].disconnected, [DisconnectReason::RemoteClose; 2]);
    assert_eq!((net.nodes[0].disconnected.len(), net.nodes[0].endpoint.peer_count()), (0, 0));
}

#[test]
fn a_restarted_server_ends_old_links_in_two_round_trips() {
    let mut net = pair(8);
    net.restart(0, Config::gateway());
    net.nodes[1].send(Sequenced, b"input");
    let took = net.run_until(|net| net.nodes[1].disconnected == [DisconnectReason::PeerNotFound]);
    assert!(took <= ms(21), "{took:?}");
}

#[test]
fn crossed_dials_make_one_link() {
    for head_start in [0, 2] {
        let mut net = Network::new(9);
        net.add(Config::mesh());
        net.add_dialler(Config::mesh());
        net.run(head_start);
        net.dial(0, 1);
        net.run(1000);
        assert!(net.nodes.iter().all(|node| node.connected.len() == 1 && node.endpoint.peer_count() == 1));
        let endings: Vec<_> = net.nodes.iter().flat_map(|node| node.disconnected.clone()).collect();
        assert_eq!(endings, [DisconnectReason::CrossedDial]);
    }
}

#[test]
fn a_stalled_receiver_is_not_buried_in_copies() {
    let mut net = pair(10);
    net.run(100);
    net.loss = 1.0;
    net.log.clear();
    net.nodes[0].send(Reliable, &[0; 64 * 1422]);
    net.run(3000);
    assert!(net.log.iter().filter(|sent| sent.bytes.len() > 1000).count() < 2 * 64);
    net.loss = 0.0;
    assert!(net.run_until(|net| net.nodes[1].messages.len() == 1) < ms(600));
}

#[test]
fn two_thousand_clients_behind_one_address_join_at_once() {
    let mut net = Network::new(11);
    net.add(Config::gateway());
    (0..2000).for_each(|_| _ = net.add_dialler(Config::client()));
    assert!(net.run_until(|net| net.nodes[0].connected.len() == 2000) <= ms(16));
    assert_eq!(net.nodes[0].endpoint.drops().map(|(_, count)| count).sum::<u64>(), 0);
}
