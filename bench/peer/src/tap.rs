//! Counting a client's bytes, which its transport does not do exactly. The client dials this in place of the server.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The UDP payload that clients have been sent.
pub static BYTES: AtomicUsize = AtomicUsize::new(0);

pub struct Tap {
    socket: UdpSocket,
    server: SocketAddr,
    client: SocketAddr,
}

impl Tap {
    pub fn new(server: SocketAddr, client: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, server, client })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn pass_on(&self) -> io::Result<()> {
        let mut datagram = [0; 2048];
        while let Ok((size, from)) = self.socket.recv_from(&mut datagram) {
            let is_for_client = from == self.server;
            BYTES.fetch_add(if is_for_client { size } else { 0 }, Ordering::Relaxed);
            self.socket.send_to(&datagram[..size], if is_for_client { self.client } else { self.server })?;
        }
        Ok(())
    }
}
