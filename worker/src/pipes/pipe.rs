//! Frames over one connection that does not block.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

/// Anyone who reaches the port can send a first frame. If it is not a sound greeting, the worker closes the pipe.
const MAX_GREETING_BYTES: usize = 1024;
const MAX_FRAME_BYTES: usize = 1 << 30;
/// Frames come several times a second, so this ends a connection whose other end has vanished.
pub const MAX_SILENCE: Duration = Duration::from_secs(10);
/// Far more than a ward sends before it waits for an answer.
const MAX_BACKLOG_BYTES: usize = 256 << 20;
/// So that a fast sender cannot hold up a tick.
const BYTES_A_READ: u64 = 1 << 20;

pub struct Pipe {
    /// None while it is being dialled.
    stream: Option<TcpStream>,
    /// It grows as the bytes come, so a false length reserves nothing.
    incoming: Vec<u8>,
    outgoing: VecDeque<u8>,
    longest_frame: usize,
    last_frame_at: Instant,
    failure: Option<io::Error>,
}

impl Pipe {
    pub fn new(now: Instant) -> Self {
        let (incoming, outgoing) = Default::default();
        Self {
            stream: None,
            incoming,
            outgoing,
            longest_frame: MAX_GREETING_BYTES,
            last_frame_at: now,
            failure: None,
        }
    }

    pub fn attach(&mut self, stream: io::Result<TcpStream>) {
        match stream {
            Ok(stream) => self.stream = Some(stream),
            Err(error) => self.failure = Some(error),
        }
    }

    pub fn descriptor(&self) -> Option<PollFd<'_>> {
        let flags = if self.outgoing.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
        Some(PollFd::new(self.stream.as_ref()?, flags))
    }

    /// Why it is of no more use.
    pub fn ending(&mut self, now: Instant) -> Option<io::Error> {
        self.failure
            .take()
            .or_else(|| (now > self.last_frame_at + MAX_SILENCE).then(|| ErrorKind::TimedOut.into()))
    }

    pub fn read(&mut self, now: Instant, mut handle: impl FnMut(&[u8])) {
        let Some(stream) = &self.stream else { return };
        match stream.take(BYTES_A_READ).read_to_end(&mut self.incoming) {
            Ok(count) if (count as u64) < BYTES_A_READ => {
                self.failure = Some(ErrorKind::UnexpectedEof.into())
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => self.failure = Some(error),
            _ => {}
        }
        let mut rest = &self.incoming[..];
        while let Some((length, after)) = rest.split_first_chunk() {
            let length = u32::from_le_bytes(*length) as usize;
            if length > self.longest_frame {
                self.failure = Some(ErrorKind::InvalidData.into());
                break;
            }
            let Some((frame, after)) = after.split_at_checked(length) else { break };
            handle(frame);
            (rest, self.longest_frame, self.last_frame_at) = (after, MAX_FRAME_BYTES, now);
        }
        let used = self.incoming.len() - rest.len();
        self.incoming.drain(..used);
    }

    /// A frame is never skipped, so a pipe with no room fails, and the worker dials again.
    pub fn queue(&mut self, frame: &[u8]) {
        if self.outgoing.len() > MAX_BACKLOG_BYTES {
            self.failure = Some(ErrorKind::OutOfMemory.into());
        } else {
            self.outgoing.extend((frame.len() as u32).to_le_bytes());
            self.outgoing.extend(frame);
        }
    }

    pub fn write(&mut self) {
        while let Some(mut stream) = self.stream.as_ref().filter(|_| !self.outgoing.is_empty()) {
            match stream.write(self.outgoing.as_slices().0) {
                Ok(count) => _ = self.outgoing.drain(..count),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    return;
                }
                // A dead worker refuses the answer to one frame while its later ones are still to be read.
                Err(_) => self.outgoing.clear(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use nebula_wire::Now;

    use super::*;

    fn pair(now: Instant) -> [Pipe; 2] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let dialled = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        [dialled, listener.accept().unwrap().0].map(|stream| {
            let mut pipe = Pipe::new(now);
            pipe.attach(stream.set_nonblocking(true).map(|()| stream));
            pipe
        })
    }

    /// What `to` reads until it ends, and why it does. `from` closes once it has written everything.
    fn pass(now: Instant, from: Pipe, mut to: Pipe) -> (Vec<Vec<u8>>, ErrorKind) {
        let (mut from, mut frames) = (Some(from), Vec::new());
        loop {
            from.iter_mut().for_each(Pipe::write);
            from.take_if(|from| from.outgoing.is_empty());
            to.read(now, |frame| frames.push(frame.to_vec()));
            if let Some(cause) = to.ending(now) {
                return (frames, cause.kind());
            }
        }
    }

    #[test]
    fn frames_larger_than_the_kernel_takes_arrive_whole_and_before_the_close() {
        let now = Now::real().mono;
        let [mut from, to] = pair(now);
        let frames = vec![vec![1; MAX_GREETING_BYTES], vec![], vec![2; 9 << 20], vec![3; 5]];
        frames.iter().for_each(|frame| from.queue(frame));
        assert!(pass(now, from, to) == (frames, ErrorKind::UnexpectedEof));
    }

    #[test]
    fn a_long_greeting_or_a_long_silence_ends_a_pipe() {
        let now = Now::real().mono;
        let [mut from, to] = pair(now);
        assert!(from.ending(now + MAX_SILENCE).is_none());
        assert_eq!(from.ending(now + 2 * MAX_SILENCE).unwrap().kind(), ErrorKind::TimedOut);
        from.queue(&[1; MAX_GREETING_BYTES + 1]);
        assert_eq!(pass(now, from, to), (vec![], ErrorKind::InvalidData));
    }
}
