//! What a hostile sender can and cannot do to an endpoint.

use std::net::SocketAddr;

use nebula_transport::Delivery::{Reliable, Sequenced};
use nebula_transport::{Config, DisconnectReason, Encryption, SendError};
use rand::RngExt;

use crate::network::{Network, ms, pong_for};

fn pair(seed: u64) -> Network {
    let mut net = Network::pair(seed, Config::gateway(), Config::client());
    net.run(50);
    net.log.clear();
    net
}

fn stranger(host: u32, port: u16) -> SocketAddr {
    SocketAddr::from(((0xc633_0000 + host).to_be_bytes(), port))
}

fn request(time: i64, key: &[u8]) -> Vec<u8> {
    [&[5, 13, 0, 0, 0][..], &time.to_le_bytes(), &[0, 0, 0, 0, 16], &[0; 16], &[10, 0], key].concat()
}

fn fragment(sequence: u16, channel: u8, [group, index, count]: [u16; 3], data: &[u8]) -> Vec<u8> {
    let fields = [group, index, count].map(u16::to_le_bytes);
    [&[0x81][..], &sequence.to_le_bytes(), &[channel], fields.as_flattened(), data].concat()
}

fn sent_to(net: &Network, addr: SocketAddr) -> Vec<Vec<u8>> {
    net.log.iter().filter(|sent| sent.to == addr).map(|sent| sent.bytes.clone()).collect()
}

#[test]
fn a_forged_request_draws_fewer_bytes_than_it_took_and_reaches_no_one() {
    for (key, expected_sizes) in [(b"nebula-v1", &[15, 3][..]), (b"wrong-key", &[9])] {
        let (mut net, victim) = (pair(1), stranger(1, 1));
        net.nodes[0].receive(net.now, victim, &request(1, key));
        net.run(10_000);
        assert_eq!(sent_to(&net, victim).iter().map(Vec::len).collect::<Vec<_>>(), expected_sizes);
        let server = &net.nodes[0];
        assert_eq!(
            (server.connected.len(), server.endpoint.peer_count(), server.endpoint.unproven_count()),
            (1, 1, 0)
        );
    }
}

#[test]
fn data_waits_for_proof_of_address_and_guessing_is_cut_short() {
    for wrong_guesses in [0, 3] {
        let (mut net, from) = (pair(2), stranger(1, 1));
        net.nodes[0].receive(net.now, from, &request(1, b"nebula-v1"));
        net.nodes[0].receive(net.now, from, b"\x01\x00\x00\x06hello");
        (0..wrong_guesses).for_each(|_| net.nodes[0].receive(net.now, from, &pong_for(&[3, 0, 0]).unwrap()));
        net.step();
        assert_eq!(net.nodes[0].messages, []);
        let pong = pong_for(&sent_to(&net, from)[1]).unwrap();
        net.nodes[0].receive(net.now, from, &pong);
        assert_eq!(net.nodes[0].received(Reliable) == [b"hello"], wrong_guesses == 0);
    }
}

#[test]
fn connect_floods_are_bounded_and_one_source_cannot_keep_others_out() {
    let mut net = pair(3);
    for port in 1..20_000 {
        net.nodes[0].receive(net.now, stranger(1, port), &request(1, b"nebula-v1"));
    }
    assert_eq!(net.nodes[0].endpoint.unproven_count(), 2048);
    assert_eq!(net.nodes[0].drops("connect_rate"), 19_999 - 2048);
    net.add_dialler(Config::client());
    assert!(net.run_until(|net| net.nodes[0].connected.len() == 2) < ms(20));

    for host in 0..60_000 {
        net.nodes[0].receive(net.now, stranger(host, 1), &request(1, b"nebula-v1"));
        if host % 20 == 0 {
            net.step();
        }
        assert!(net.nodes[0].endpoint.unproven_count() <= Config::gateway().max_unproven);
    }
    assert_eq!(net.nodes[0].disconnected, []);
}

#[test]
fn links_past_the_limit_are_refused_at_once() {
    let mut net = Network::pair(4, Config { max_peers: 1, ..Config::gateway() }, Config::client());
    net.add_dialler(Config::client());
    assert!(net.run_until(|net| net.nodes[2].disconnected == [DisconnectReason::Refused]) < ms(15));
}

#[test]
fn a_forged_reconnect_or_not_found_leaves_a_live_link_alone() {
    let mut net = pair(5);
    net.forge(&request(i64::MAX, b"nebula-v1"));
    net.forge(&[0x0e]);
    net.forge(&[0x0e, 1]);
    net.forge(&[7; 9]);
    net.run(7000);
    net.nodes[1].send(Reliable, b"still here");
    net.run(10);
    assert!(net.nodes.iter().all(|node| node.disconnected.is_empty()));
    assert_eq!(net.nodes[0].received(Reliable), [b"still here"]);
}

#[test]
fn replies_to_strangers_cannot_loop_and_are_limited() {
    let (mut net, from) = (pair(6), stranger(1, 1));
    for notice in [&[0x0e][..], &[0x0e, 1], &[0x0d], &[0x0f]] {
        net.nodes[0].receive(net.now, from, notice);
    }
    net.step();
    assert_eq!(sent_to(&net, from).len(), 0);
    (0..10_000).for_each(|_| net.nodes[0].receive(net.now, from, &[0, 0]));
    net.step();
    assert_eq!(sent_to(&net, from), vec![[0x0e]; 2048]);
}

#[test]
fn a_closed_link_delivers_nothing() {
    let mut net = pair(7);
    let peer = net.nodes[0].peer();
    net.nodes[0].endpoint.disconnect(net.now, peer);
    net.forge(b"\x00data");
    assert_eq!(net.nodes[0].messages, []);
}

#[test]
fn fragments_cost_what_they_carry_and_a_breach_closes_the_link() {
    let breaches: [&dyn Fn(u16) -> Vec<u8>; 4] = [
        &|n| fragment(n, 6, [1, n, 0], b"no parts"),
        &|n| fragment(n, 6, [n, 0, u16::MAX], b"too many groups"),
        &|n| fragment(n, 6, [1, n, u16::MAX], &[0; 1400]),
        &|n| fragment(n, 6, [1, n, u16::MAX], b""),
    ];
    for breach in breaches {
        let mut net = pair(8);
        for n in 0..10_000 {
            net.forge(&breach(n));
            let held = net.nodes[0].endpoint.reassembly_bytes();
            assert!(held <= (100 * 1024).min(1500 * usize::from(n + 1)));
            net.step();
        }
        assert_eq!(net.nodes[0].disconnected, [DisconnectReason::LimitExceeded]);
        assert_eq!(net.nodes[0].endpoint.reassembly_bytes(), 0);
    }
}

#[test]
fn all_links_together_have_one_allowance_for_reassembly() {
    let mut net = Network::new(9);
    net.add(Config { max_reassembly: 200_000, ..Config::gateway() });
    (0..20).for_each(|_| _ = net.add_dialler(Config::client()));
    net.run(50);
    for index in 1..=20 {
        let from = net.nodes[index].addr;
        (0..50).for_each(|n| net.nodes[0].receive(net.now, from, &fragment(n, 6, [1, n, 999], &[0; 1400])));
    }
    assert!((140_000..=202_000).contains(&net.nodes[0].endpoint.reassembly_bytes()));
}

#[test]
fn every_channel_delivers_and_parts_join_by_index() {
    let mut net = pair(10);
    net.forge(&fragment(2, 0, [5, 2, 3], b"ef"));
    net.forge(&fragment(0, 0, [5, 0, 3], b"abc"));
    net.forge(&fragment(1, 0, [5, 1, 3], b"d"));
    for channel in 1..=8 {
        net.forge(&[1, channel % 2, 0, channel, channel]);
    }
    assert_eq!(net.nodes[0].received(Reliable), [&b"abcdef"[..], &[2], &[4], &[6]]);
    assert_eq!(net.nodes[0].received(Sequenced), [[1], [3], [5], [7]]);
    net.step();
    let acks = crate::network::packets(&net.log[0].bytes);
    assert!(acks.contains(&&[2, 1, 0, 3][..]) && acks.len() == 6, "{acks:?}");
}

#[test]
fn a_packet_a_whole_window_ahead_cannot_jam_the_channel() {
    let mut net = pair(11);
    net.forge(&[1, 64, 0, 6, 9]);
    net.nodes[1].send(Reliable, b"first");
    net.run(10);
    assert_eq!(net.nodes[0].received(Reliable), [b"first"]);
}

#[test]
fn bad_lengths_and_nesting_end_a_merged_datagram() {
    let mut net = pair(12);
    net.forge(b"\x0c\x02\x00\x00a\x09\x00\x00b");
    net.forge(b"\x0c\x05\x00\x0c\x02\x00\x00c\x02\x00\x00d");
    net.forge(&[0; 1433]);
    net.forge(&request(1, b"")[..20]);
    assert_eq!(net.nodes[0].received(Sequenced), [b"a"]);
    assert_eq!(net.nodes[0].drops("malformed_packet"), 4);
}

#[test]
fn a_receiver_that_pings_but_never_acknowledges_is_closed() {
    let mut net = pair(13);
    net.loss = 1.0;
    net.nodes[0].send(Reliable, b"unheard");
    for _ in 0..11 {
        assert_eq!(net.nodes[0].disconnected, []);
        net.forge(&[3, 1, 0]);
        net.run(990);
    }
    assert_eq!(net.nodes[0].disconnected, [DisconnectReason::Backlog]);

    let mut net = pair(14);
    let server = &mut net.nodes[0];
    let peer = server.peer();
    let outcomes: Vec<_> =
        (0..5).map(|_| server.endpoint.send(peer, Reliable, &vec![0; 1_000_000])).collect();
    assert_eq!(outcomes[3..], [Ok(()), Err(SendError::Backlog)]);
    net.step();
    assert_eq!(net.nodes[0].disconnected, [DisconnectReason::Backlog]);
}

#[test]
fn one_link_gets_a_limited_share_of_packets() {
    let mut net = pair(15);
    let merged = [&[0x0c][..], &[1, 0, 0].repeat(400)].concat();
    (0..100).for_each(|_| net.forge(&merged));
    assert_eq!(net.nodes[0].messages.len(), 2000);
    assert!(net.nodes[0].drops("packet_rate") >= 95);
}

#[test]
fn no_datagram_panics_an_endpoint_or_draws_an_oversized_one() {
    for seed in 0..200 {
        let encryption = if seed % 2 == 0 { Encryption::Off } else { Encryption::Require { pin: None } };
        let mut net = Network::new(seed);
        net.add(Config::gateway());
        net.add_dialler(Config { encryption, ..Config::client() });
        for _ in 0..300 {
            net.step();
            let payload = net.random_bytes(4000);
            for node in &mut net.nodes {
                if let Some(&peer) = node.connected.last() {
                    let _ = node.endpoint.send(peer, Reliable, &payload);
                }
            }
            if net.nodes[1].endpoint.peer_count() == 0 {
                net.dial(1, 0);
            }
            // Damaged copies of real traffic get further than noise does.
            let mut sent =
                net.log[net.log.len() - 1 - net.random.random_range(0..net.log.len().min(8))].clone();
            match net.random.random_range(0..4) {
                0 => sent.bytes = net.random_bytes(40),
                1 => sent.bytes.truncate(net.random.random_range(0..=sent.bytes.len())),
                kind => {
                    let within = if kind == 2 { sent.bytes.len().min(12) } else { sent.bytes.len() };
                    sent.bytes[net.random.random_range(0..within)] ^= 1 << net.random.random_range(0..8);
                }
            }
            net.nodes[usize::from(sent.to.port() - 1000)].receive(net.now, sent.from, &sent.bytes);
            assert!(net.nodes[0].endpoint.reassembly_bytes() <= 200 * 1024, "seed {seed}");
        }
        assert!(net.log.iter().all(|sent| sent.bytes.len() <= 1432), "seed {seed}");
    }
}
