use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use nebula_transport::{Delivery, Endpoint, Inbox, Outbox, PeerId, ServerIdentity};
use nebula_wire::glam::{Quat, Vec3};
use nebula_wire::*;

use crate::{Client, Config, Event, Port};

pub const CLIENT_ID: u64 = 77;
pub const PAWN: u64 = 1;
const LATENCY: Duration = Duration::from_millis(10);

pub static IDENTITY: LazyLock<ServerIdentity> = LazyLock::new(ServerIdentity::generate);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn address(index: usize) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, 1 + index as u8], 7000))
}

pub fn spawn(net_id: u64, epoch: u32, view_seq: u16) -> EntitySpawn<'static> {
    let owner_client_id = if net_id == PAWN { CLIENT_ID } else { 0 };
    let (container, rotation, scale) = (ContainerRef::Static(0), Quat::IDENTITY, Vec3::ONE);
    EntitySpawn { net_id, epoch, view_seq, owner_client_id, container, rotation, scale, ..Default::default() }
}

/// Welcomes any Hello with the same pawn, answers pings, and does the rest when a test says so.
pub struct Gateway {
    endpoint: Endpoint,
    pub peer: Option<PeerId>,
    pub is_running: bool,
    pub refusal: Option<JoinRejected>,
    pub client_id: u64,
    /// Every message, with the tick at which it came.
    pub received: Vec<(u32, Delivery, Vec<u8>)>,
}

impl Gateway {
    pub fn send(&mut self, delivery: Delivery, bytes: &[u8]) {
        let _ = self.endpoint.send(self.peer.unwrap(), delivery, bytes);
    }

    pub fn tell(&mut self, message: Message) {
        self.send(Delivery::Reliable, &message.to_vec().unwrap());
    }

    pub fn close(&mut self, now: Now) {
        self.endpoint.disconnect(now.mono, self.peer.take().unwrap());
    }

    pub fn messages(&self) -> impl Iterator<Item = (u32, Delivery, Message<'_>)> {
        self.received
            .iter()
            .map(|(tick, delivery, bytes)| (*tick, *delivery, Message::decode(bytes).unwrap()))
    }

    pub fn hellos(&self) -> Vec<Hello> {
        self.messages()
            .filter_map(|(.., message)| if let Message::Hello(hello) = message { Some(hello) } else { None })
            .collect()
    }

    fn answer(&mut self, peer: PeerId, tick: u32, message: Message) {
        match message {
            Message::Hello(hello) => {
                self.peer = Some(peer);
                if let Some(refusal) = self.refusal.clone() {
                    return self.tell(Message::JoinRejected(refusal));
                }
                self.tell(Message::Welcome(Welcome {
                    client_id: self.client_id,
                    tick_rate: TICK_RATE,
                    server_tick: tick,
                    token: if hello.token.is_empty() { "issued".into() } else { String::new() },
                    session_token: "session".into(),
                    ..Default::default()
                }));
                let pawn = spawn(PAWN + self.client_id - CLIENT_ID, 1, 1);
                self.tell(Message::EntitySpawn(EntitySpawn { owner_client_id: self.client_id, ..pawn }));
            }
            Message::Ping(Ping { client_time }) => {
                let pong = Message::Pong(Pong { client_time, server_tick: tick }).to_vec().unwrap();
                let _ = self.endpoint.send(peer, Delivery::Sequenced, &pong);
            }
            _ => {}
        }
    }
}

struct Datagram {
    arrives: Now,
    port: Port,
    /// The address that the client dialled.
    address: SocketAddr,
    bytes: Vec<u8>,
}

type Listener = dyn FnMut(Now, &Event);

pub struct Rig {
    pub now: Now,
    pub client: Client,
    pub gateways: Vec<Gateway>,
    /// Which gateway a flow reaches: a load balancer, if it ignores the address.
    pub route: Box<dyn Fn(Port, SocketAddr) -> Option<usize>>,
    /// A paused client neither reads nor polls.
    pub is_paused: bool,
    pub events: Vec<String>,
    /// Also gets what the gateways say.
    pub listener: Box<Listener>,
    pub ports_used: BTreeSet<Port>,
    up: VecDeque<Datagram>,
    down: VecDeque<Datagram>,
}

fn note(events: &mut Vec<String>, event: Event) {
    events.push(match event {
        Event::Welcomed { .. } => "welcomed".into(),
        Event::Reconnecting(trouble) => format!("{trouble:?}"),
        Event::Ended(ending) => ending.to_string(),
        Event::Spawned(replica) => format!("spawned {}", replica.net_id),
        Event::Respawned { replica, .. } => format!("respawned {}", replica.net_id),
        Event::Despawned(replica) => format!("despawned {}", replica.net_id),
        Event::Rpc { call, .. } => format!("rpc {}", call.method_hash),
        Event::SyncChunk { chunk, .. } => format!("chunk {:?}", chunk.data),
        Event::ServerEvent { event, .. } => format!("event {} {}", event.tick, event.index),
        Event::OwnerState(state) => format!("owner state {}", state.tick),
        Event::Far { net_id, state } => format!("far {net_id} {}", state.is_some()),
        Event::Prepare { row, .. } => format!("prepare {}", row.content().unwrap_or(&row.entry.container_id)),
        _ => return,
    });
}

impl Rig {
    /// Two gateways. The mesh's tick wraps five seconds in.
    pub fn new(configure: impl FnOnce(&mut Config)) -> Self {
        let now = Now { wall: Tick((1 << 32) - 300).start(), ..Now::real() };
        let mut config = Config::new(vec![address(0), address(1)], "ada");
        configure(&mut config);
        let gateway = |seed| Gateway {
            endpoint: Endpoint::new(nebula_transport::Config::gateway(), now.mono, now.wall, seed),
            peer: None,
            is_running: true,
            refusal: None,
            client_id: CLIENT_ID,
            received: vec![],
        };
        Self {
            now,
            client: Client::new(config, now, 1),
            gateways: vec![gateway(1), gateway(2)],
            route: Box::new(|_, dialled| (0..2).find(|index| address(*index) == dialled)),
            is_paused: false,
            events: vec![],
            listener: Box::new(|_, _| {}),
            ports_used: BTreeSet::new(),
            up: VecDeque::new(),
            down: VecDeque::new(),
        }
    }

    pub fn joined_with(configure: impl FnOnce(&mut Config)) -> Self {
        let mut rig = Self::new(configure);
        rig.run_until(|rig| rig.client.view().pawn().is_some());
        assert_eq!(rig.take_events(), ["welcomed", "spawned 1"]);
        rig
    }

    pub fn joined() -> Self {
        Self::joined_with(|_| {})
    }

    pub fn tick(&self) -> u32 {
        Tick::at(self.now.wall).wire()
    }

    /// Loses what is on its way to the client.
    pub fn drop_answers(&mut self) {
        self.down.clear();
    }

    pub fn take_events(&mut self) -> Vec<String> {
        std::mem::take(&mut self.events)
    }

    /// Has the first gateway send a message, and lets it arrive.
    pub fn deliver(&mut self, delivery: Delivery, message: Message) {
        self.gateways[0].send(delivery, &message.to_vec().unwrap());
        self.run(12);
    }

    pub fn tell(&mut self, message: Message) {
        self.deliver(Delivery::Reliable, message);
    }

    /// One millisecond. The client is polled only when it has asked to be.
    pub fn step(&mut self) {
        self.now = self.now + ms(1);
        let (now, tick) = (self.now, self.tick());
        let arrived: Vec<_> =
            std::iter::from_fn(|| self.up.pop_front_if(|sent| sent.arrives.mono <= now.mono)).collect();
        for (index, gateway) in self.gateways.iter_mut().enumerate().filter(|(_, gateway)| gateway.is_running)
        {
            let (mut inbox, mut outbox) = (Inbox::default(), Outbox::default());
            for sent in arrived.iter().filter(|sent| (self.route)(sent.port, sent.address) == Some(index)) {
                // The gateway sees the dialled IP as the source, which tells the way back whom to answer as.
                let from = SocketAddr::new(sent.address.ip(), sent.port.0 as u16);
                gateway.endpoint.handle_datagram(now.mono, from, &sent.bytes, &mut inbox);
            }
            for event in inbox.iter() {
                if let nebula_transport::Event::Message { peer, delivery, payload } = event {
                    gateway.received.push((tick, delivery, payload.to_vec()));
                    match payload {
                        [compact::MISSING, handles @ ..] => _ = compact::read_missing(handles).unwrap(),
                        _ => gateway.answer(peer, tick, Message::decode(payload).unwrap()),
                    }
                }
            }
            while let Some(job) = gateway.endpoint.poll_handshake() {
                gateway.endpoint.finish_handshake(now.mono, job.run(&IDENTITY));
            }
            gateway.endpoint.poll(now.mono, &mut inbox, &mut outbox);
            for (to, bytes) in outbox.iter() {
                let (port, address) = (Port(to.port().into()), SocketAddr::new(to.ip(), 7000));
                if (self.route)(port, address) == Some(index) {
                    self.down.push_back(Datagram {
                        arrives: now + LATENCY,
                        port,
                        address,
                        bytes: bytes.to_vec(),
                    });
                }
            }
        }
        if self.is_paused {
            return;
        }
        let mut on_event = |event: Event| {
            (self.listener)(now, &event);
            note(&mut self.events, event);
        };
        while let Some(sent) = self.down.pop_front_if(|sent| sent.arrives.mono <= now.mono) {
            self.client.handle_datagram(now, sent.port, sent.address, &sent.bytes, &mut on_event);
        }
        self.poll_client();
    }

    pub fn poll_client(&mut self) {
        let now = self.now;
        if self.client.next_timeout(now).is_some_and(|at| at <= now.mono) {
            self.client.poll(
                now,
                &mut |event| note(&mut self.events, event),
                &mut |port, address, outbox| {
                    self.ports_used.insert(port);
                    let sent = outbox.iter().map(|(_, bytes)| Datagram {
                        arrives: now + LATENCY,
                        port,
                        address,
                        bytes: bytes.to_vec(),
                    });
                    self.up.extend(sent);
                },
            );
        }
    }

    pub fn run(&mut self, millis: u64) {
        (0..millis).for_each(|_| self.step());
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) -> Duration {
        let since = self.now.mono;
        while !done(self) {
            assert!(self.now.mono - since < ms(60_000), "the condition was never met: {:?}", self.events);
            self.step();
        }
        self.now.mono - since
    }

    #[track_caller]
    pub fn run_until_event(&mut self, event: &str) -> Duration {
        self.run_until(|rig| rig.events.iter().any(|seen| seen == event))
    }
}
