//! A client with real sockets and the real clock.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::Once;
use std::time::Duration;

use nebula_transport::{Encryption, Socket, Waker};
use nebula_wire::Now;

use crate::event::Handler;
use crate::{Client, Config, Port};

/// Reads of up to 1,024 datagrams each: enough to empty a socket's buffer after a pause.
const MAX_READS: usize = 8;

/// Dereferences to its [`Client`]. Nothing blocks but [`Connection::wait`].
pub struct Connection {
    client: Client,
    sockets: Vec<(Port, Socket)>,
    waker: Option<Waker>,
}

impl Connection {
    /// Starts dialling at the first [`Connection::flush`].
    pub fn open(config: Config) -> Self {
        if config.encryption == (Encryption::Require { pin: None }) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!("no certificate is pinned, so any server can pose as the gateway")
            });
        }
        Self { client: Client::new(config, Now::real(), rand::random()), sockets: Vec::new(), waker: None }
    }

    /// Applies everything that has arrived, which leaves the replicas at the present however slow the caller is.
    pub fn receive(&mut self, on_event: &mut Handler) -> io::Result<()> {
        let now = Now::real();
        for (port, socket) in &self.sockets {
            for _ in 0..MAX_READS {
                let count = socket
                    .recv(|from, data| self.client.handle_datagram(now, *port, from, data, on_event))?;
                if count < Socket::RECEIVE_LIMIT {
                    break;
                }
            }
        }
        Ok(())
    }

    /// See [`Client::send_inputs`].
    pub fn send_inputs(&mut self, sample: impl FnMut(u32, &mut Vec<u8>)) {
        self.client.send_inputs(Now::real(), sample);
    }

    /// Runs the timers and sends what is queued. Fails if the system has no IPv4 socket to give.
    pub fn flush(&mut self, on_event: &mut Handler) -> io::Result<()> {
        let (sockets, mut failure) = (&mut self.sockets, None);
        self.client.poll(Now::real(), on_event, &mut |port, gateway, outbox| {
            if !sockets.iter().any(|(open, _)| *open == port) {
                match Socket::bind_towards(gateway) {
                    Ok(socket) => sockets.push((port, socket)),
                    // A host without IPv6 cannot reach this address, but may reach the next.
                    Err(_) if gateway.is_ipv6() => {}
                    Err(error) => failure = Some(error),
                }
            }
            sockets.iter().filter(|(open, _)| *open == port).for_each(|(_, socket)| socket.send(outbox));
        });
        sockets.retain(|(open, _)| self.client.ports().any(|(port, _)| port == *open));
        failure.map_or(Ok(()), Err)
    }

    /// Sleeps until a datagram arrives, an input or a timer is due, or `limit` has passed.
    pub fn wait(&mut self, limit: Duration) -> io::Result<()> {
        let waker = match &self.waker {
            Some(waker) => waker,
            None => self.waker.insert(Waker::new()?),
        };
        let now = Now::real();
        // An input that is overdue is one that the game has chosen not to send.
        let input = self.client.next_input_at().filter(|at| *at > now.mono);
        let timeout = input
            .into_iter()
            .chain(self.client.next_timeout(now))
            .map(|at| at - now.mono)
            .fold(limit, Duration::min);
        nebula_transport::wait(
            &self.sockets.iter().map(|(_, socket)| socket).collect::<Vec<_>>(),
            waker,
            timeout,
        );
        Ok(())
    }

    /// For watching many connections from one thread.
    pub fn sockets(&self) -> impl Iterator<Item = &Socket> {
        self.sockets.iter().map(|(_, socket)| socket)
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}
