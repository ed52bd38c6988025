//! Real sockets on loopback.

use std::net::SocketAddr;
use std::time::Duration;

use nebula_transport::{Config, Delivery, Outbox, Socket, Waker, readable, wait};
use rand::RngExt;

use crate::network::{Network, origin};

fn bind(addr: &str) -> Socket {
    Socket::bind(addr.parse().unwrap()).unwrap()
}

fn receive(socket: &Socket, count: usize) -> Vec<(SocketAddr, Vec<u8>)> {
    let (mut received, waker, started) = (vec![], Waker::new().unwrap(), origin());
    while received.len() < count {
        assert!(origin() - started < Duration::from_secs(60), "only {} of {count} arrived", received.len());
        wait(&[socket], &waker, Duration::from_secs(1));
        socket.recv(|from, data| received.push((from, data.to_vec()))).unwrap();
    }
    received
}

#[test]
fn the_unspecified_ipv6_address_serves_ipv4_and_hides_the_mapping() {
    let (server, client) = (bind("[::]:0"), bind("127.0.0.1:0"));
    let server_addr = SocketAddr::from(([127, 0, 0, 1], server.local_addr().port()));
    let mut outbox = Outbox::default();
    (0..100).for_each(|n| _ = outbox.push(server_addr, &[n]));
    client.send(&mut outbox);
    for (n, (from, datagram)) in (0..).zip(receive(&server, 100)) {
        assert_eq!((from, &datagram[..]), (client.local_addr(), &[n][..]));
        outbox.push(from, &datagram);
    }
    server.send(&mut outbox);
    assert!(receive(&client, 100).iter().all(|(from, _)| *from == server_addr));
}

#[test]
fn a_refused_datagram_is_counted_and_does_not_hold_up_the_rest() {
    let (sender, receiver) = (bind("127.0.0.1:0"), bind("127.0.0.1:0"));
    let mut outbox = Outbox::default();
    outbox.push(receiver.local_addr(), b"before");
    outbox.push(receiver.local_addr(), &[0; 70_000]);
    outbox.push(receiver.local_addr(), b"after");
    sender.send(&mut outbox);
    assert_eq!(receive(&receiver, 2)[1].1, b"after");
    assert_eq!(sender.send_failures(), 1);
}

#[test]
fn segmented_runs_arrive_as_the_same_messages_within_the_mtu() {
    send_runs_to(bind("127.0.0.1:0"));
    send_runs_to(bind("127.0.0.1:0").coalescing());
}

fn send_runs_to(receiver: Socket) {
    let (sender, mut net) = (bind("127.0.0.1:0"), Network::new(1));
    net.add(Config::mesh());
    net.add(Config::mesh());
    // The link is made on the pretend network, under the receiving socket's address.
    net.nodes[1].addr = receiver.local_addr();
    net.dial(1, 0);
    let [server_addr, client_addr] = [0, 1].map(|index| net.nodes[index].addr);
    for _ in 0..4 {
        net.nodes[1]
            .poll(net.now)
            .iter()
            .for_each(|(_, bytes)| net.nodes[0].receive(net.now, client_addr, bytes));
        net.nodes[0]
            .poll(net.now)
            .iter()
            .for_each(|(_, bytes)| net.nodes[1].receive(net.now, server_addr, bytes));
    }

    let mut padded = 0;
    for round in 0..200 {
        let smallest = [1, 450, 1300, 1415][round % 4];
        let messages: Vec<_> = (0..net.random.random_range(1..60))
            .map(|n| vec![n; net.random.random_range(smallest..=(smallest + 60).min(1428))])
            .collect();
        let (mut outbox, server) = (Outbox::default(), &mut net.nodes[0]);
        messages.iter().for_each(|message| server.send(Delivery::Sequenced, message));
        server.endpoint.poll(net.now, &mut server.inbox, &mut outbox);
        let sizes: Vec<_> = outbox.iter().map(|(_, datagram)| datagram.len()).collect();
        sender.send(&mut outbox);
        for (size, (_, datagram)) in sizes.iter().zip(receive(&receiver, sizes.len())) {
            assert!(datagram.len() <= 1432 && datagram.len() <= size + size / 6 + 9);
            padded += usize::from(datagram.len() > *size);
            net.nodes[1].receive(net.now, server_addr, &datagram);
        }
        assert!(net.nodes[1].received(Delivery::Sequenced) == messages, "round {round}");
        net.nodes[1].messages.clear();
    }
    assert_eq!(net.nodes[1].endpoint.drops().map(|(_, count)| count).sum::<u64>(), 0);
    assert_eq!(padded > 0, cfg!(target_os = "linux"));
}

#[cfg(target_os = "linux")]
#[test]
fn an_unread_socket_reports_the_kernels_drops() {
    let (sender, receiver) = (bind("127.0.0.1:0"), bind("127.0.0.1:0"));
    assert_eq!(receiver.kernel_drops(), 0);
    let mut outbox = Outbox::default();
    (0..10_000).for_each(|_| _ = outbox.push(receiver.local_addr(), &[0; 1400]));
    sender.send(&mut outbox);
    assert!(receiver.kernel_drops() > 0);
    assert_eq!(readable([("sender", &sender), ("receiver", &receiver)]), ["receiver"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_group_shares_out_senders_and_keeps_its_port_to_itself() {
    let group = Socket::bind_group("127.0.0.1:0".parse().unwrap(), 2).unwrap();
    let (address, mut outbox) = (group[0].local_addr(), Outbox::default());
    assert!(Socket::bind_group(address, 2).is_err());
    for _ in 0..64 {
        outbox.push(address, b"hello");
        bind("127.0.0.1:0").send(&mut outbox);
    }
    assert!(group.iter().all(|socket| !receive(socket, 1).is_empty()));
}

#[test]
fn a_wake_ends_a_wait() {
    let waker = Waker::new().unwrap();
    let remote = waker.clone();
    let started = origin();
    std::thread::spawn(move || remote.wake());
    wait(&[], &waker, Duration::from_secs(120));
    assert!(origin() - started < Duration::from_secs(120));
}
