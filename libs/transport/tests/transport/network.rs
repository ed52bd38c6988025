//! Endpoints joined by a seeded, faulty network on a pretend clock.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use nebula_transport::{
    Config, Delivery, DisconnectReason, Endpoint, Event, Inbox, Outbox, PeerId, ServerIdentity,
};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

pub static IDENTITY: LazyLock<ServerIdentity> = LazyLock::new(ServerIdentity::generate);

#[allow(clippy::disallowed_methods)]
pub fn origin() -> Instant {
    Instant::now()
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// An endpoint, and everything that it has reported.
pub struct Node {
    pub addr: SocketAddr,
    pub endpoint: Endpoint,
    pub inbox: Inbox,
    pub connected: Vec<PeerId>,
    pub messages: Vec<(Delivery, Vec<u8>)>,
    pub disconnected: Vec<DisconnectReason>,
}

impl Node {
    pub fn new(addr: SocketAddr, config: Config, now: Instant, wall: SystemTime, seed: u64) -> Self {
        let endpoint = Endpoint::new(config, now, wall, seed);
        Self {
            addr,
            endpoint,
            inbox: Inbox::default(),
            connected: vec![],
            messages: vec![],
            disconnected: vec![],
        }
    }

    pub fn receive(&mut self, now: Instant, from: SocketAddr, datagram: &[u8]) {
        self.endpoint.handle_datagram(now, from, datagram, &mut self.inbox);
        self.note_events();
    }

    pub fn poll(&mut self, now: Instant) -> Vec<(SocketAddr, Vec<u8>)> {
        let mut outbox = Outbox::default();
        self.endpoint.poll(now, &mut self.inbox, &mut outbox);
        self.note_events();
        outbox.iter().map(|(to, datagram)| (to, datagram.to_vec())).collect()
    }

    fn note_events(&mut self) {
        for event in self.inbox.iter() {
            match event {
                Event::Connected { peer, .. } => self.connected.push(peer),
                Event::Message { delivery, payload, .. } => self.messages.push((delivery, payload.to_vec())),
                Event::Disconnected { reason, .. } => self.disconnected.push(reason),
            }
        }
        self.inbox.clear();
    }

    pub fn peer(&self) -> PeerId {
        *self.connected.last().expect("the node has connected")
    }

    pub fn send(&mut self, delivery: Delivery, payload: &[u8]) {
        self.endpoint.send(self.peer(), delivery, payload).unwrap();
    }

    pub fn received(&self, class: Delivery) -> Vec<&[u8]> {
        self.messages
            .iter()
            .filter(|(delivery, _)| *delivery == class)
            .map(|(_, payload)| &payload[..])
            .collect()
    }

    pub fn drops(&self, reason: &str) -> u64 {
        self.endpoint.drops().find(|(label, _)| *label == reason).expect("a known reason").1
    }
}

#[derive(Clone)]
pub struct Sent {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub bytes: Vec<u8>,
}

pub struct Network {
    pub now: Instant,
    pub nodes: Vec<Node>,
    pub random: Pcg64,
    pub latency_ms: u64,
    pub jitter_ms: u64,
    pub loss: f64,
    pub duplication: f64,
    pub path_mtu: usize,
    pub runs_handshakes: bool,
    /// Everything that any node sent.
    pub log: Vec<Sent>,
    started: Instant,
    in_flight: BTreeMap<Instant, Vec<Sent>>,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        let now = origin();
        Self {
            now,
            nodes: vec![],
            random: Pcg64::seed_from_u64(seed),
            latency_ms: 5,
            jitter_ms: 0,
            loss: 0.0,
            duplication: 0.0,
            path_mtu: usize::MAX,
            runs_handshakes: true,
            log: vec![],
            started: now,
            in_flight: BTreeMap::new(),
        }
    }

    /// Node 1, linked to node 0.
    pub fn pair(seed: u64, server: Config, client: Config) -> Self {
        let mut network = Self::new(seed);
        network.add(server);
        network.add_dialler(client);
        network.run_until(|network| network.nodes.iter().all(|node| !node.connected.is_empty()));
        network
    }

    /// Every node has the same IP address.
    pub fn add(&mut self, config: Config) -> usize {
        let node = self.make(self.nodes.len(), config);
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn add_dialler(&mut self, config: Config) -> usize {
        let index = self.add(config);
        self.dial(index, 0);
        index
    }

    pub fn restart(&mut self, index: usize, config: Config) {
        self.nodes[index] = self.make(index, config);
    }

    fn make(&mut self, index: usize, config: Config) -> Node {
        let addr = SocketAddr::from(([10, 0, 0, 1], 1000 + index as u16));
        Node::new(
            addr,
            config,
            self.now,
            SystemTime::UNIX_EPOCH + (self.now - self.started),
            self.random.random(),
        )
    }

    pub fn dial(&mut self, from: usize, to: usize) -> PeerId {
        let addr = self.nodes[to].addr;
        self.nodes[from].endpoint.connect(self.now, addr)
    }

    /// Hands node 0 a datagram that claims to come from node 1.
    pub fn forge(&mut self, datagram: &[u8]) {
        let from = self.nodes[1].addr;
        self.nodes[0].receive(self.now, from, datagram);
    }

    /// One millisecond. A node is polled only when it has asked to be, which tests `next_timeout` too.
    pub fn step(&mut self) {
        self.now += ms(1);
        for sent in self.in_flight.remove(&self.now).unwrap_or_default() {
            let index = usize::from(sent.to.port().wrapping_sub(1000));
            if let Some(node) = self.nodes.get_mut(index).filter(|node| node.addr == sent.to) {
                node.receive(self.now, sent.from, &sent.bytes);
            }
        }
        for node in &mut self.nodes {
            while self.runs_handshakes
                && let Some(job) = node.endpoint.poll_handshake()
            {
                node.endpoint.finish_handshake(self.now, job.run(&IDENTITY));
            }
            if node.endpoint.next_timeout().is_none_or(|at| at > self.now) {
                continue;
            }
            for (to, bytes) in node.poll(self.now) {
                let sent = Sent { from: node.addr, to, bytes };
                for _ in 0..1 + u8::from(self.random.random_bool(self.duplication)) {
                    if sent.bytes.len() <= self.path_mtu && !self.random.random_bool(self.loss) {
                        let delay = ms(self.latency_ms + self.random.random_range(0..=self.jitter_ms));
                        self.in_flight.entry(self.now + delay).or_default().push(sent.clone());
                    }
                }
                self.log.push(sent);
            }
        }
    }

    pub fn run(&mut self, millis: u64) {
        (0..millis).for_each(|_| self.step());
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) -> Duration {
        let since = self.now;
        while !done(self) {
            assert!(self.now - since < Duration::from_secs(120), "the condition was never met");
            self.step();
        }
        self.now - since
    }

    pub fn random_bytes(&mut self, max: usize) -> Vec<u8> {
        let mut bytes = vec![0; self.random.random_range(0..=max)];
        self.random.fill(&mut bytes[..]);
        bytes
    }
}

/// The packets of a datagram that an honest end sent.
pub fn packets(datagram: &[u8]) -> Vec<&[u8]> {
    if datagram[0] & 0x1f != 12 {
        return vec![datagram];
    }
    let (mut rest, mut packets) = (&datagram[1..], vec![]);
    while let [low, high, tail @ ..] = rest {
        let packet;
        (packet, rest) = tail.split_at(usize::from(u16::from_le_bytes([*low, *high])));
        packets.push(packet);
    }
    packets
}

/// The answer to a ping, if `packet` is one.
pub fn pong_for(packet: &[u8]) -> Option<Vec<u8>> {
    (packet[0] & 0x1f == 3).then(|| [&[packet[0] + 1], &packet[1..3], &[0; 8]].concat())
}
