//! The mesh's clients.

use std::any::Any;
use std::marker::PhantomData;
use std::net::SocketAddr;

use nebula_client::{Client, Config};
use nebula_wire::glam::DAffine3;
use nebula_world::World;

use super::Sim;
use crate::network::{Kind, host, identify};
use crate::node::{CLIENT_PORT, MESH_PORT, Process};
use crate::seat::Seated;
use crate::{Brain, Player, RawClient, Seat};

impl Sim {
    /// Adds a player of any game. It starts to join at the next step.
    pub fn seat<B: Brain>(&mut self, brain: B, configure: impl FnOnce(&mut Config)) -> Seat<B> {
        let (number, client) = (self.seats.len(), self.new_client(configure));
        let host = host(Kind::Seat, number);
        self.seats.push(Seated { client, brain: Box::new(brain), host, datagrams: Vec::new() });
        Seat { number, brain: PhantomData }
    }

    pub fn brain<B: Brain>(&self, seat: Seat<B>) -> &B {
        (&*self.seats[seat.number].brain as &dyn Any).downcast_ref().expect("the seat is of this mesh")
    }

    pub fn brain_mut<B: Brain>(&mut self, seat: Seat<B>) -> &mut B {
        let brain: &mut dyn Any = &mut *self.seats[seat.number].brain;
        brain.downcast_mut().expect("the seat is of this mesh")
    }

    pub fn client<B>(&self, seat: Seat<B>) -> &Client {
        &self.seats[seat.number].client
    }

    pub fn client_mut<B>(&mut self, seat: Seat<B>) -> &mut Client {
        &mut self.seats[seat.number].client
    }

    /// Adds a player of [`crate::game`], and returns its number.
    pub fn add_player(&mut self, configure: impl FnOnce(&mut Config)) -> usize {
        let (number, client) = (self.players.len(), self.new_client(configure));
        self.players.push(Player::new(client, host(Kind::Player, number)));
        number
    }

    /// Adds players, and waits until each has its pawn.
    #[track_caller]
    pub fn join(&mut self, count: usize) {
        (0..count).for_each(|_| _ = self.add_player(|_| {}));
        self.until("the players to join", |sim| sim.players.iter().all(|player| player.sighting.is_some()));
    }

    /// Dials the port of `id` that clients use or, for a worker, the only one it has. Returns the client's number.
    pub fn dial(&mut self, id: &str, config: nebula_transport::Config) -> usize {
        let to = self.host_of(id);
        let port = if identify(to).0 == Kind::Worker { MESH_PORT } else { CLIENT_PORT };
        let address = SocketAddr::new(host(Kind::Raw, self.raw.len()), 30_000);
        self.raw.push(RawClient::new(self.now, address, SocketAddr::new(to, port), config));
        self.raw.len() - 1
    }

    pub fn world(&self) -> World {
        World::new(self.control.desired.world.as_ref().expect("there is a world"))
            .expect("the world is valid")
    }

    /// A client that knows every gateway.
    fn new_client(&mut self, configure: impl FnOnce(&mut Config)) -> Client {
        let gateways = self.nodes.iter().filter(|node| matches!(node.process, Process::Gateway(_)));
        let mut config =
            Config::new(gateways.map(|node| SocketAddr::new(node.host, CLIENT_PORT)).collect(), "player");
        if let Some(spec) = self.control.desired.world.as_ref().filter(|spec| **spec != self.frames.0) {
            let world = self.world();
            let frames = world.containers().iter().map(|container| container.frame);
            let frames =
                frames.map(|frame| DAffine3::from_rotation_translation(frame.rotation, frame.origin));
            self.frames = (spec.clone(), frames.collect());
        }
        config.static_frames = self.frames.1.clone();
        configure(&mut config);
        Client::new(config, self.now, self.next_random())
    }
}
