//! What the tests share.

use nebula_sim::game::{Command, Order, encode};
use nebula_sim::{RawClient, Sim};
use nebula_transport::Config;
use nebula_wire::glam::DVec3;
use nebula_wire::{EntityRpc, Hello, Message, method_hash};

/// The bodies of one kind of message, from anything that has `messages()`.
macro_rules! only {
    ($source:expr, $kind:ident) => {
        $source.messages().filter_map(|message| match message {
            nebula_wire::Message::$kind(body) => Some(body),
            _ => None,
        })
    };
}
pub(crate) use only;

pub fn seeds(usual: u64) -> std::ops::RangeInclusive<u64> {
    let Ok(seeds) = std::env::var("SIM_SEEDS") else { return 1..=usual };
    let (first, last) = seeds.split_once("..").unwrap_or(("1", &seeds));
    let number = |text: &str| text.parse().expect("SIM_SEEDS is N or A..B");
    number(first)..=number(last)
}

pub fn at(x: f64, z: f64) -> DVec3 {
    DVec3::new(x, 0.0, z)
}

/// Back and forth over the seam at x = 0, just slowly enough to be handed over each time.
pub fn shuttle(lane: usize) -> Vec<DVec3> {
    vec![at(3.75, lane as f64 * 0.5), at(-3.75, lane as f64 * 0.5)]
}

/// A call to a pawn, as a client writes it.
pub fn call<'a>(net_id: u64, args: &'a [u8]) -> EntityRpc<'a> {
    EntityRpc { net_id, method_hash: method_hash("Command"), args, ..EntityRpc::default() }
}

pub trait Clients {
    /// Dials and says `Hello`.
    fn greet(&mut self, gateway: &str, hello: Hello) -> usize;
    /// Greets, and waits for the pawn.
    fn enter(&mut self, gateway: &str, hello: Hello) -> usize;
    fn enter_at(&mut self, point: DVec3) -> usize;
    /// Has a raw client's pawn obey, and waits for the effects to spread.
    fn order(&mut self, client: usize, command: Command);
    /// Has a raw client's pawn spawn something, and returns its net id.
    fn spawn(&mut self, client: usize, prefab: u16, point: DVec3, speed: u64) -> u64;
    fn client_id(&self, client: usize) -> u64;
    /// The `Hello` with which a raw client would come back.
    fn returning(&self, client: usize) -> Hello;
    fn pawn_count(&self) -> usize;
}

impl Clients for Sim {
    fn greet(&mut self, gateway: &str, hello: Hello) -> usize {
        let client = self.dial(gateway, Config::client());
        self.raw[client].send(Message::Hello(hello));
        client
    }

    #[track_caller]
    fn enter(&mut self, gateway: &str, hello: Hello) -> usize {
        let client = self.greet(gateway, hello);
        self.until("the pawn", |sim| sim.raw[client].pawn().is_some());
        client
    }

    fn enter_at(&mut self, point: DVec3) -> usize {
        let client = self.enter("g1", RawClient::hello());
        self.order(client, Order::Teleport.at(point));
        self.run_ms(500);
        client
    }

    fn order(&mut self, client: usize, command: Command) {
        let pawn = self.raw[client].pawn().unwrap();
        self.raw[client].send(Message::ServerRpc(call(pawn, &encode(&command))));
        self.run_ms(60);
    }

    fn spawn(&mut self, client: usize, prefab: u16, point: DVec3, speed: u64) -> u64 {
        let ids = |sim: &Sim| -> Vec<u64> {
            sim.workers().flat_map(|worker| worker.owned()).map(|(entity, ..)| entity.id().0).collect()
        };
        let before = ids(self);
        self.order(client, Command { point, ..Order::Spawn.with(prefab.into(), speed) });
        self.until("the new entity", |sim| ids(sim).len() > before.len());
        ids(self).into_iter().find(|id| !before.contains(id)).unwrap()
    }

    fn client_id(&self, client: usize) -> u64 {
        self.raw[client].welcome().unwrap().client_id
    }

    fn returning(&self, client: usize) -> Hello {
        let welcome = self.raw[client].welcome().unwrap();
        Hello { token: welcome.token, session: welcome.session_token, ..RawClient::hello() }
    }

    fn pawn_count(&self) -> usize {
        self.workers()
            .flat_map(|worker| worker.owned())
            .filter(|(entity, ..)| entity.owner().is_some())
            .count()
    }
}
