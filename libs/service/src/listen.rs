use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

/// Listens on `address`. `[::]` means both families, or IPv4 alone on a host without IPv6. Must be called
/// within a tokio runtime. `what` completes "cannot serve".
pub fn bind_tcp(what: &str, address: SocketAddr) -> Result<TcpListener> {
    let bound = match listen(address) {
        Err(error)
            if address.ip() == Ipv6Addr::UNSPECIFIED
                && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) =>
        {
            listen((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        bound => bound,
    };
    bound.with_context(|| format!("cannot serve {what} on {address}"))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_wildcard_takes_ipv4_and_a_taken_port_is_named() {
        let listener = bind_tcp("metrics", "[::]:0".parse().unwrap()).unwrap();
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, listener.local_addr().unwrap().port()));
        tokio::net::TcpStream::connect(address).await.unwrap();
        let message = format!("{:#}", bind_tcp("metrics", address).unwrap_err());
        assert!(message.starts_with(&format!("cannot serve metrics on {address}: Address already in use")));
    }
}
