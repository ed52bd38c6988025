//! Sleeping until there is something to do.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Socket;

/// Ends a [`wait`] from another thread. A wake that comes first ends the next wait at once.
#[derive(Clone)]
pub struct Waker(Arc<(UnixStream, UnixStream)>);

impl Waker {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self(Arc::new((reader, writer))))
    }

    pub fn wake(&self) {
        // This fails only when the pipe is full of earlier wakes.
        let _ = (&self.0.1).write(&[0]);
    }
}

/// Sleeps until a socket is readable, the waker is woken, a signal arrives, or `timeout` has passed.
pub fn wait(sockets: &[&Socket], waker: &Waker, timeout: Duration) {
    wait_for(&mut sockets.iter().map(|socket| PollFd::new(*socket, PollFlags::IN)).collect(), waker, timeout);
}

/// As [`wait`], for any descriptors, which afterwards say what they are ready for.
pub fn wait_for<'a>(descriptors: &mut Vec<PollFd<'a>>, waker: &'a Waker, timeout: Duration) {
    let mut reader = &waker.0.0;
    descriptors.push(PollFd::new(reader, PollFlags::IN));
    // Returning early is always allowed, so an error needs no handling.
    let _ = poll(descriptors, Timespec::try_from(timeout).ok().as_ref());
    if descriptors.pop().is_some_and(|woken| !woken.revents().is_empty()) {
        let _ = reader.read(&mut [0; 1024]);
    }
}

/// The keys of the sockets that have a datagram waiting, found in one system call and without sleeping.
pub fn readable<'a, K>(sockets: impl IntoIterator<Item = (K, &'a Socket)>) -> Vec<K> {
    let (keys, mut descriptors): (Vec<K>, Vec<PollFd>) =
        sockets.into_iter().map(|(key, socket)| (key, PollFd::new(socket, PollFlags::IN))).unzip();
    let _ = poll(&mut descriptors, Some(&Timespec::default()));
    keys.into_iter()
        .zip(descriptors)
        .filter(|(_, polled)| !polled.revents().is_empty())
        .map(|(key, _)| key)
        .collect()
}
