//! A player of any game: the production client, and a brain that plays through it.

use std::any::Any;
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};

use nebula_client::{Client, Event, Port};
use nebula_wire::Now;

use crate::network::{Datagram, Network};

const FIRST_PORT: u16 = 20_000;

/// What a game's client does each frame.
pub trait Brain: Any {
    fn on_event(&mut self, _now: Now, _event: Event<'_>) {}

    /// Sends inputs and calls. It runs whenever a datagram has come, or an input or a timer is due.
    fn think(&mut self, now: Now, client: &mut Client);
}

/// Names a player that [`Sim::seat`](crate::Sim::seat) added.
pub struct Seat<B> {
    pub(crate) number: usize,
    pub(crate) brain: PhantomData<fn() -> B>,
}

impl<B> Clone for Seat<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Copy for Seat<B> {}

pub(crate) struct Seated {
    pub client: Client,
    pub brain: Box<dyn Brain>,
    pub host: IpAddr,
    pub datagrams: Vec<Datagram>,
}

impl Seated {
    pub fn turn(&mut self, now: Now, network: &mut Network) {
        let Self { client, brain, host, datagrams } = self;
        let timers = [client.next_timeout(now), client.next_input_at()];
        if datagrams.is_empty() && timers.into_iter().flatten().all(|at| at > now.mono) {
            return;
        }
        for Datagram { from, to, data } in datagrams.drain(..) {
            let port = Port((to.port() - FIRST_PORT).into());
            client.handle_datagram(now, port, from, &data, &mut |event| brain.on_event(now, event));
        }
        brain.think(now, client);
        client.poll(now, &mut |event| brain.on_event(now, event), &mut |port, _, outbox| {
            network.send(now.mono, SocketAddr::new(*host, FIRST_PORT + port.0 as u16), outbox);
        });
    }
}
