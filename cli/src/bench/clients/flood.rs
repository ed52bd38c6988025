//! One sender that misbehaves in five ways, for a set time and up to a set rate.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use nebula_client::wire::{ClientInput, Hello, InputFrame, List, Message, Now, PROTOCOL_VERSION, Role, Tick};
use nebula_transport::{Config, Delivery, Endpoint, Event, Inbox, MAX_DATAGRAM, Outbox, PeerId, Socket};
use rand::RngExt;
use serde::Serialize;

const PORTS: usize = 32;
const SLICE: Duration = Duration::from_millis(1);
/// A dial that was ignored is made afresh after this.
const REDIAL: Duration = Duration::from_millis(5);
const CLIENT_HELLO: [u8; 2] = [0xe0, 2];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Flood {
    /// Random bytes
    Junk,
    /// Valid requests that are never followed up
    Connects,
    /// Links that ask for a signed handshake, and start again when they have it
    Handshakes,
    /// Links that send parts of a message too large to accept, and start again when they are closed
    Fragments,
    /// A player who sends inputs without pause
    Inputs,
}

impl Flood {
    /// Returns the number of datagrams sent. Kinds that need answers may get too few to reach `rate`.
    pub fn send(self, gateway: SocketAddr, rate: u32, duration: Duration) -> Result<u64> {
        let ports = if self == Self::Inputs { 1 } else { PORTS };
        let mut senders: Vec<_> = (0..ports).map(|_| Sender::new(gateway)).collect::<Result<_>>()?;
        let (started, mut outbox, mut sent) = (Now::real().mono, Outbox::default(), 0);
        for turn in 0.. {
            let now = Now::real();
            if now.mono - started >= duration {
                break;
            }
            let allowed = ((now.mono - started).as_secs_f64() * f64::from(rate)) as u64;
            let sender = &mut senders[turn % ports];
            if sent < allowed {
                sender.misbehave(self, now, &mut outbox)?;
                sent += outbox.len() as u64;
                sender.socket.send(&mut outbox);
            }
            if sent >= allowed || (turn % ports == 0 && matches!(self, Self::Handshakes | Self::Fragments)) {
                std::thread::sleep(SLICE);
            }
        }
        for sender in &mut senders {
            sender.hang_up(&mut outbox);
        }
        Ok(sent)
    }
}

struct Sender {
    gateway: SocketAddr,
    socket: Socket,
    endpoint: Endpoint,
    inbox: Inbox,
    peer: PeerId,
}

impl Sender {
    /// Datagrams in one turn, for the kinds that need no answer.
    const BURST: usize = 32;

    fn new(gateway: SocketAddr) -> Result<Self> {
        let now = Now::real();
        let mut endpoint = Endpoint::new(Config::client(), now.mono, now.wall, rand::random());
        let peer = endpoint.connect(now.mono, gateway);
        Ok(Self { gateway, socket: Socket::bind_towards(gateway)?, endpoint, inbox: Inbox::default(), peer })
    }

    fn misbehave(&mut self, kind: Flood, now: Now, outbox: &mut Outbox) -> Result<()> {
        match kind {
            Flood::Junk => (0..Self::BURST).for_each(|_| {
                let datagram =
                    outbox.push(self.gateway, &[0; MAX_DATAGRAM][..rand::random_range(1..=MAX_DATAGRAM)]);
                rand::rng().fill(datagram);
            }),
            Flood::Connects => (0..Self::BURST).for_each(|_| {
                self.redial(now);
                self.endpoint.poll(now.mono, &mut self.inbox, outbox);
            }),
            Flood::Handshakes | Flood::Fragments | Flood::Inputs => self.converse(kind, now, outbox)?,
        }
        Ok(())
    }

    fn redial(&mut self, now: Now) {
        self.endpoint.disconnect(now.mono, self.peer);
        self.peer = self.endpoint.connect(now.mono, self.gateway);
    }

    fn converse(&mut self, kind: Flood, now: Now, outbox: &mut Outbox) -> Result<()> {
        self.socket.recv(|from, datagram| {
            self.endpoint.handle_datagram(now.mono, from, datagram, &mut self.inbox)
        })?;
        let mut is_done =
            !self.endpoint.is_proven(self.peer) && self.endpoint.silence(now.mono, self.peer) > REDIAL;
        for event in self.inbox.iter() {
            match event {
                Event::Connected { peer, .. } => {
                    _ = self.endpoint.send(peer, Delivery::Reliable, &opening(kind)?)
                }
                Event::Message { .. } => is_done |= kind == Flood::Handshakes,
                Event::Disconnected { .. } => {}
            }
        }
        self.inbox.clear();
        if is_done {
            self.redial(now);
        }
        self.endpoint.poll(now.mono, &mut self.inbox, outbox);
        if kind == Flood::Inputs {
            let (tick, mut scratch) = (Tick::at(now.wall).wire(), Vec::new());
            let frames =
                (1..=3).map(|ahead| InputFrame { tick: tick.wrapping_add(ahead), payload: &[0; 21] });
            let input =
                Message::ClientInput(ClientInput { client_id: 0, frames: List::pack(frames, &mut scratch)? })
                    .to_vec()?;
            for _ in 0..Self::BURST {
                let _ = self.endpoint.send(self.peer, Delivery::Sequenced, &input);
                self.endpoint.poll(now.mono, &mut self.inbox, outbox);
            }
        }
        Ok(())
    }

    fn hang_up(&mut self, outbox: &mut Outbox) {
        let now = Now::real().mono;
        self.endpoint.disconnect(now, self.peer);
        self.endpoint.poll(now, &mut self.inbox, outbox);
        self.socket.send(outbox);
    }
}

/// The first message on a new link.
fn opening(kind: Flood) -> Result<Vec<u8>> {
    Ok(match kind {
        Flood::Handshakes => [&CLIENT_HELLO[..], &rand::random::<[u8; 64]>()].concat(),
        Flood::Fragments => vec![1; 200_000],
        _ => Message::Hello(Hello {
            protocol_version: PROTOCOL_VERSION,
            role: Role::CLIENT,
            ..Hello::default()
        })
        .to_vec()?,
    })
}
