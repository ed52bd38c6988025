//! A client that is only a transport, for saying exactly what a test wants and keeping every byte of the answer.

use std::net::SocketAddr;
use std::time::Instant;

use nebula_transport::{Config, Delivery, Endpoint, Event, Inbox, Outbox, PeerId};
use nebula_wire::{EntitySpawn, Hello, Message, MessageId, Now, PROTOCOL_VERSION, Role, Welcome};

use crate::network::{Datagram, Network};

/// One message, out of its batch if it came in one.
#[derive(Clone, Debug)]
pub struct Received {
    pub at: Instant,
    pub delivery: Delivery,
    pub batched: bool,
    pub bytes: Vec<u8>,
    pub(crate) version: u16,
}

impl Received {
    pub fn message(&self) -> Message<'_> {
        Message::decode_as(&self.bytes, self.version).expect("the mesh sends only what decodes")
    }
}

pub struct RawClient {
    pub log: Vec<Received>,
    pub closed_at: Option<Instant>,
    pub paused: bool,
    version: u16,
    address: SocketAddr,
    endpoint: Endpoint,
    peer: PeerId,
    connected: bool,
    unsent: Vec<(Delivery, Vec<u8>)>,
    pub(crate) datagrams: Vec<Datagram>,
}

impl RawClient {
    pub(crate) fn new(now: Now, address: SocketAddr, to: SocketAddr, config: Config) -> Self {
        let mut endpoint = Endpoint::new(config, now.mono, now.wall, 1);
        let (peer, (log, unsent, datagrams)) = (endpoint.connect(now.mono, to), Default::default());
        Self {
            log,
            closed_at: None,
            paused: false,
            version: PROTOCOL_VERSION,
            address,
            endpoint,
            peer,
            connected: false,
            unsent,
            datagrams,
        }
    }

    pub fn hello() -> Hello {
        Hello { protocol_version: PROTOCOL_VERSION, role: Role::CLIENT, id: "raw".into(), ..Hello::default() }
    }

    /// Sends in the class that the protocol gives the message.
    pub fn send(&mut self, message: Message<'_>) {
        let delivery = match &message {
            Message::Ping(_) | Message::ClientInput(_) | Message::DriveInput(_) => Delivery::Sequenced,
            _ => Delivery::Reliable,
        };
        if let Message::Hello(hello) = &message {
            self.version = hello.protocol_version;
        }
        self.send_bytes(delivery, message.to_vec().expect("the test's message fits"));
    }

    pub fn send_bytes(&mut self, delivery: Delivery, bytes: Vec<u8>) {
        self.unsent.push((delivery, bytes));
    }

    pub fn disconnect(&mut self, now: Now) {
        self.endpoint.disconnect(now.mono, self.peer);
    }

    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        self.log.iter().map(Received::message)
    }

    pub fn ids(&self) -> Vec<MessageId> {
        self.messages().map(|message| message.id()).collect()
    }

    pub fn welcome(&self) -> Option<Welcome> {
        self.messages()
            .find_map(|message| if let Message::Welcome(welcome) = message { Some(welcome) } else { None })
    }

    pub fn spawns(&self) -> impl Iterator<Item = EntitySpawn<'_>> {
        self.messages()
            .filter_map(|message| if let Message::EntitySpawn(spawn) = message { Some(spawn) } else { None })
    }

    pub fn pawn(&self) -> Option<u64> {
        let client_id = self.welcome()?.client_id;
        self.spawns().filter(|spawn| spawn.owner_client_id == client_id).last().map(|spawn| spawn.net_id)
    }

    /// Whether its last word of an entity was a spawn.
    pub fn holds(&self, net_id: u64) -> bool {
        self.messages().fold(false, |held, message| match message {
            Message::EntitySpawn(spawn) if spawn.net_id == net_id => true,
            Message::EntityDespawn(despawn) if despawn.net_id == net_id => false,
            _ => held,
        })
    }

    /// Whether these bytes have reached it in any message at all.
    pub fn has_seen(&self, needle: &[u8]) -> bool {
        self.log.iter().any(|received| received.bytes.windows(needle.len()).any(|window| window == needle))
    }

    pub(crate) fn turn(&mut self, now: Now, network: &mut Network) {
        if self.paused {
            return;
        }
        let (mut inbox, mut outbox) = (Inbox::default(), Outbox::default());
        self.datagrams.drain(..).for_each(|datagram| {
            self.endpoint.handle_datagram(now.mono, datagram.from, &datagram.data, &mut inbox)
        });
        if self.connected {
            self.unsent
                .drain(..)
                .for_each(|(delivery, bytes)| _ = self.endpoint.send(self.peer, delivery, &bytes));
        }
        self.endpoint.poll(now.mono, &mut inbox, &mut outbox);
        network.send(now.mono, self.address, &mut outbox);
        for event in inbox.iter() {
            match event {
                Event::Connected { .. } => self.connected = true,
                Event::Disconnected { .. } => self.closed_at = Some(now.mono),
                Event::Message { delivery, payload, .. } => {
                    let (batched, version) = (payload[0] == MessageId::Batch as u8, self.version);
                    let messages = nebula_wire::unbatch(payload);
                    self.log.extend(messages.map(|bytes| Received {
                        at: now.mono,
                        delivery,
                        batched,
                        bytes: bytes.to_vec(),
                        version,
                    }));
                }
            }
        }
    }
}
