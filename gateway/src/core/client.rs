//! A client's connection, and the means of sending to it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::time::Instant;

use foldhash::HashMap;
use nebula_transport::{Delivery, Endpoint, PeerId};
use nebula_wire::compact::Handle;
use nebula_wire::mesh::PlayerView;
use nebula_wire::{
    Batcher, Claims, ContainerRef, Hello, JoinStatus, Message, Now, PortalLinkRecord, PortalRecord, Tick,
};
use prometheus::IntCounter;

use super::Table;
use super::compact::Handles;
use super::from_clients::{Hint, Limits};
use super::metrics::Metrics;
use super::placement::Placing;
use super::preparations::Preparation;
use super::scopes::Leftover;
use super::windows::Window;

/// An index into [`Clients`].
pub type ClientSlot = usize;
/// An index into the gateway's replicas.
pub type ReplicaSlot = u32;

const BATCH_BYTES: usize = 1100;

pub enum Stage {
    /// Waiting for its `Hello`, until the deadline.
    Connected,
    /// Its `Hello` is waiting for its turn, or for an OpenID key.
    Greeted(Box<Hello>),
    /// The ledger has been asked for its session.
    Claiming(Box<super::admission::Claiming>),
    Welcomed,
    /// It has been told that its player is now elsewhere, and is served until it has heard that.
    Replaced,
    /// It has had its last message.
    Closing,
}

#[derive(Default)]
pub struct Session {
    pub client_id: u64,
    pub generation: u64,
    pub identity: String,
    pub name: String,
    pub is_bot: bool,
    pub claims: Claims,
    /// Where it asked to be placed.
    pub scope_key: String,
    /// Where it is. None until it is let into the scope that it named.
    pub scope: Option<u64>,
    /// It presented the token of an earlier connection.
    pub is_resumed: bool,
    pub leftover: Leftover,
    pub preparations: Vec<Preparation>,
    pub status: JoinStatus,
    pub placing: Option<Placing>,
    pub pawn: Option<ReplicaSlot>,
    /// The net ids of what it drives.
    pub driven: Vec<u64>,
    /// What the game lets it see. None until its pawn's worker has said.
    pub policy: Option<PlayerView>,
    /// The net id of the pawn that its calls have been numbered for.
    pub last_pawn: u64,
    pub next_call: u64,
}

/// An entity that a client holds.
pub struct Seen {
    /// The first tick whose movement is to be sent.
    pub due: Tick,
    /// Ticks for each update. 0 is no updates.
    pub divisor: u8,
    pub view_seq: u16,
    pub distance: f32,
    /// While it is too far away: the tick from which it is removed.
    pub leaves_at: Option<Tick>,
    /// It changed while the client was behind, so it is to be sent whole.
    pub stale: bool,
    /// For compact state: its name on the link, and the tick of the last entry under that.
    pub handle: Option<Handle>,
    pub base: Tick,
}

pub struct Client {
    pub peer: PeerId,
    pub stage: Stage,
    /// When a stage other than `Welcomed` runs out.
    pub deadline: Instant,
    pub version: u16,
    /// Only if it asked for compact state.
    pub handles: Option<Handles>,
    pub session: Session,
    pub limits: Limits,
    pub hint: Hint,

    pub view: Table<ReplicaSlot, Seen>,
    /// The net ids that are yet to be sent, nearest last.
    pub entering: Vec<u64>,
    /// The last `view_seq` of entities that have left the view.
    pub past_views: HashMap<u64, u16>,
    /// The far tier, by net id.
    pub far: Table<u64, super::far::FarSent>,
    pub rows: BTreeSet<ContainerRef>,
    /// A digest of the places that `rows` was worked out for, and the containers that it was kept for besides.
    pub rows_for: u64,
    pub expected: Vec<ContainerRef>,
    /// As it was last told, by id.
    pub portals: BTreeMap<u64, PortalRecord>,
    pub portal_links: BTreeMap<u64, PortalLinkRecord>,
    /// Nearest first.
    pub windows: Vec<Window>,
    pub evaluate_now: bool,
    /// It is over its budget, or has too much unacknowledged, to be sent what can be caught up on later.
    pub behind: bool,
    pub has_stale: bool,
    /// What is left of its byte budget.
    pub allowance: i64,
    batch: Batcher,
}

impl Client {
    pub fn new(peer: PeerId, now: Now, deadline: Instant) -> Self {
        Self {
            peer,
            stage: Stage::Connected,
            deadline,
            version: 0,
            handles: None,
            session: Session::default(),
            limits: Limits::new(now),
            hint: Hint::default(),
            view: Table::default(),
            entering: Vec::new(),
            past_views: HashMap::default(),
            far: Table::default(),
            rows: BTreeSet::new(),
            rows_for: 0,
            expected: Vec::new(),
            portals: BTreeMap::new(),
            portal_links: BTreeMap::new(),
            windows: Vec::new(),
            evaluate_now: false,
            behind: false,
            has_stale: false,
            allowance: i64::MAX,
            batch: Batcher::default(),
        }
    }

    pub fn slot(&self) -> ClientSlot {
        self.peer.slot()
    }

    /// Whether it holds a session.
    #[inline]
    pub fn is_served(&self) -> bool {
        matches!(self.stage, Stage::Welcomed | Stage::Replaced)
    }
}

#[derive(Default)]
pub struct Clients {
    slots: Vec<Option<Client>>,
    /// The clients that hold a session, by its id.
    pub by_id: HashMap<u64, ClientSlot>,
}

impl Clients {
    pub fn insert(&mut self, client: Client) {
        let slot = client.slot();
        if self.slots.len() <= slot {
            self.slots.resize_with(slot + 1, || None);
        }
        self.slots[slot] = Some(client);
    }

    pub fn remove(&mut self, slot: ClientSlot) {
        self.slots[slot] = None;
    }

    pub fn slots(&self) -> std::ops::Range<ClientSlot> {
        0..self.slots.len()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Client> {
        self.slots.iter_mut().flatten()
    }

    #[inline]
    pub fn get(&self, slot: ClientSlot) -> Option<&Client> {
        self.slots.get(slot)?.as_ref()
    }

    pub fn get_mut(&mut self, slot: ClientSlot) -> Option<&mut Client> {
        self.slots.get_mut(slot)?.as_mut()
    }

    pub fn of_peer(&self, peer: PeerId) -> Option<ClientSlot> {
        self.get(peer.slot()).filter(|client| client.peer == peer).map(Client::slot)
    }

    /// The client that holds a session at exactly this generation.
    pub fn holding(&self, client_id: u64, generation: u64) -> Option<ClientSlot> {
        self.by_id.get(&client_id).copied().filter(|slot| self[*slot].session.generation == generation)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Client> {
        self.slots.iter().flatten()
    }

    pub fn served(&self) -> impl Iterator<Item = &Client> {
        self.iter().filter(|client| client.is_served())
    }

    pub fn served_mut(&mut self) -> impl Iterator<Item = &mut Client> {
        self.slots.iter_mut().flatten().filter(|client| client.is_served())
    }
}

impl Index<ClientSlot> for Clients {
    type Output = Client;
    #[inline]
    fn index(&self, slot: ClientSlot) -> &Client {
        self.slots[slot].as_ref().expect("a client is taken out of every table before it is removed")
    }
}

impl IndexMut<ClientSlot> for Clients {
    #[inline]
    fn index_mut(&mut self, slot: ClientSlot) -> &mut Client {
        self.slots[slot].as_mut().expect("a client is taken out of every table before it is removed")
    }
}

/// The sending side of the clients' endpoint. Everything sent is charged to the client's allowance.
pub struct Outlet {
    pub endpoint: Endpoint,
    /// Clients whose batch has something in it.
    unflushed: Vec<ClientSlot>,
    /// Clients with an answer that must not wait for a tick's state.
    pub prompt: Vec<ClientSlot>,
    scratch: Vec<u8>,
    unreported_bytes: u64,
    sent_bytes: IntCounter,
    unsendable: IntCounter,
}

impl Outlet {
    pub fn new(endpoint: Endpoint, metrics: &Metrics) -> Self {
        let (sent_bytes, unsendable) = (metrics.sent_bytes.clone(), metrics.unsendable.clone());
        Self {
            endpoint,
            unflushed: Vec::new(),
            prompt: Vec::new(),
            scratch: Vec::new(),
            unreported_bytes: 0,
            sent_bytes,
            unsendable,
        }
    }

    pub fn send(&mut self, client: &mut Client, delivery: Delivery, message: &Message<'_>) {
        let mut scratch = std::mem::take(&mut self.scratch);
        match message.encode(&mut scratch) {
            Ok(bytes) => self.send_bytes(client, delivery, bytes),
            Err(_) => self.unsendable.inc(),
        }
        self.scratch = scratch;
    }

    /// A reliable message joins the client's batch.
    #[inline]
    pub fn send_bytes(&mut self, client: &mut Client, delivery: Delivery, bytes: &[u8]) {
        client.allowance -= bytes.len() as i64;
        if delivery == Delivery::Sequenced {
            return self.transmit(client.peer, delivery, bytes);
        }
        if client.batch.is_empty() {
            self.unflushed.push(client.slot());
        }
        let limit = BATCH_BYTES.min(self.endpoint.sequenced_capacity(client.peer));
        client.batch.push(bytes, limit, |batch| self.transmit(client.peer, delivery, batch));
    }

    /// Sends a message of the kind that is never in a batch, after what is in the batch.
    pub fn send_alone(&mut self, client: &mut Client, message: &Message<'_>) {
        self.flush_batch(client);
        match message.to_vec() {
            Ok(bytes) => self.transmit(client.peer, Delivery::Reliable, &bytes),
            Err(_) => self.unsendable.inc(),
        }
    }

    pub fn flush_batch(&mut self, client: &mut Client) {
        client.batch.flush(|batch| self.transmit(client.peer, Delivery::Reliable, batch));
    }

    pub fn flush_batches(&mut self, clients: &mut Clients) {
        while let Some(slot) = self.unflushed.pop() {
            clients.get_mut(slot).into_iter().for_each(|client| self.flush_batch(client));
        }
        self.sent_bytes.inc_by(std::mem::take(&mut self.unreported_bytes));
    }

    #[inline]
    fn transmit(&mut self, peer: PeerId, delivery: Delivery, bytes: &[u8]) {
        match self.endpoint.send(peer, delivery, bytes) {
            Ok(()) => self.unreported_bytes += bytes.len() as u64,
            Err(_) => self.unsendable.inc(),
        }
    }
}
