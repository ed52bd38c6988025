#![no_main]

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant, UNIX_EPOCH};

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use nebula_transport::*;

static IDENTITY: LazyLock<ServerIdentity> = LazyLock::new(ServerIdentity::generate);
#[allow(clippy::disallowed_methods)]
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Arbitrary, Debug)]
struct Script<'a> {
    server_offers: bool,
    client_requires: bool,
    /// For the server if true, and otherwise for the client.
    steps: Vec<(bool, Step<'a>)>,
}

#[derive(Arbitrary, Debug)]
enum Step<'a> {
    Receive(&'a [u8]),
    /// Repeats a datagram with a rising sequence number, to fill windows and reach limits.
    ReceiveRun {
        datagram: &'a [u8],
        count: u8,
        padding: u8,
    },
    Send {
        reliable: bool,
        payload: &'a [u8],
        padding: u8,
    },
    Flush,
    /// Each bit loses a datagram. The others get one byte changed.
    FlushBadly {
        losses: u8,
        offset: u16,
        flip: u8,
    },
    Wait(u16),
    Dial,
    Disconnect,
}

struct End {
    addr: SocketAddr,
    endpoint: Endpoint,
    peer: Option<PeerId>,
    inbox: Inbox,
}

impl End {
    fn new(port: u16, config: Config) -> Self {
        let config = Config { max_message: 16 * 1024, max_unacked: 64 * 1024, ..config };
        let endpoint = Endpoint::new(config, *ORIGIN, UNIX_EPOCH, port.into());
        Self { addr: ([10, 0, 0, 1], port).into(), endpoint, peer: None, inbox: Inbox::default() }
    }

    fn receive(&mut self, now: Instant, from: SocketAddr, datagram: &[u8]) {
        self.endpoint.handle_datagram(now, from, datagram, &mut self.inbox);
        for event in self.inbox.iter() {
            match event {
                Event::Connected { peer, .. } => self.peer = Some(peer),
                Event::Message { payload, .. } => assert!(payload.len() <= 16 * 1024),
                Event::Disconnected { .. } => {}
            }
        }
        self.inbox.clear();
        assert!(self.endpoint.reassembly_bytes() <= 41 * 1024 * self.endpoint.peer_count());
    }

    fn flush(&mut self, now: Instant, other: &mut End, (losses, offset, flip): (u8, u16, u8)) {
        if let Some(job) = self.endpoint.poll_handshake() {
            self.endpoint.finish_handshake(now, job.run(&IDENTITY));
        }
        let mut outbox = Outbox::default();
        self.endpoint.poll(now, &mut self.inbox, &mut outbox);
        assert!(self.endpoint.next_timeout().is_none_or(|at| at > now));
        for (index, (_, datagram)) in outbox.iter().enumerate() {
            assert!(datagram.len() <= MAX_DATAGRAM);
            if losses >> (index % 8) & 1 == 0 {
                let mut altered = datagram.to_vec();
                altered[usize::from(offset) % datagram.len()] ^= flip;
                other.receive(now, self.addr, &altered);
            }
        }
    }
}

fn padded(bytes: &[u8], padding: usize) -> Vec<u8> {
    [bytes, &vec![0; padding]].concat()
}

libfuzzer_sys::fuzz_target!(|script: Script| {
    let offer = if script.server_offers { Encryption::Offer } else { Encryption::Off };
    let require = if script.client_requires { Encryption::Require { pin: None } } else { Encryption::Off };
    let mut server = End::new(1, Config { encryption: offer, ..Config::gateway() });
    let mut client = End::new(2, Config { encryption: require, ..Config::mesh() });
    let mut now = *ORIGIN;
    // No fuzzer would find the way through the opening by itself.
    client.endpoint.connect(now, server.addr);
    client.flush(now, &mut server, (0, 0, 0));
    server.flush(now, &mut client, (0, 0, 0));
    client.flush(now, &mut server, (0, 0, 0));

    for (is_server, step) in script.steps {
        let (end, other) = if is_server { (&mut server, &mut client) } else { (&mut client, &mut server) };
        match step {
            Step::Receive(datagram) => end.receive(now, other.addr, datagram),
            Step::ReceiveRun { datagram, count, padding } => {
                let mut datagram = padded(datagram, 8 + usize::from(padding) * 5);
                for _ in 0..count {
                    end.receive(now, other.addr, &datagram);
                    // The low bytes of the sequence and of a fragment's index.
                    [1, 6].into_iter().for_each(|index| datagram[index] = datagram[index].wrapping_add(1));
                }
            }
            Step::Send { reliable, payload, padding } => {
                let delivery = if reliable { Delivery::Reliable } else { Delivery::Sequenced };
                let _ = end.peer.map(|peer| {
                    end.endpoint.send(peer, delivery, &padded(payload, usize::from(padding) * 70))
                });
            }
            Step::Flush => end.flush(now, other, (0, 0, 0)),
            Step::FlushBadly { losses, offset, flip } => end.flush(now, other, (losses, offset, flip)),
            Step::Wait(millis) => now += Duration::from_millis(u64::from(millis) % 9000),
            Step::Dial => end.peer = Some(end.endpoint.connect(now, other.addr)),
            Step::Disconnect => end.peer.into_iter().for_each(|peer| end.endpoint.disconnect(now, peer)),
        }
    }
});
