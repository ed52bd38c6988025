//! The API's socket. A standby passes whole connections on to the leader.

use std::io;
use std::net::SocketAddr;

use axum::serve::Listener;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::Route;

pub struct Front {
    listener: TcpListener,
    route: watch::Receiver<Route>,
}

impl Front {
    pub fn new(listener: TcpListener, route: watch::Receiver<Route>) -> Self {
        Self { listener, route }
    }
}

impl Listener for Front {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let (connection, from) = Listener::accept(&mut self.listener).await;
            connection.set_nodelay(true).ok();
            let mut route = self.route.clone();
            let Route::Leader(leader) = route.borrow_and_update().clone() else { return (connection, from) };
            tokio::spawn(async move {
                tokio::select! {
                    _ = forward(connection, leader) => {}
                    _ = route.changed() => {}
                }
            });
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

async fn forward(mut connection: TcpStream, leader: SocketAddr) -> io::Result<()> {
    let mut onward = TcpStream::connect(leader).await?;
    onward.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut connection, &mut onward).await.map(drop)
}
