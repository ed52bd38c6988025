//! The TCP connections between a worker and its shadows and wards. Each frame goes behind its length.
//!
//! They are opened in the background. The loop then reads and writes them itself, without blocking, as handing each
//! frame and each answer to another thread cost an idle worker more than its ticks.

mod pipe;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use nebula_transport::{Socket, Waker};
use nebula_wire::Now;
use rustix::event::{PollFd, PollFlags};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use self::pipe::{MAX_SILENCE, Pipe};
use crate::{PipeId, PipeOrder, Worker};

const MAX_ACCEPTED: usize = 256;
/// Out of file descriptors, accepting fails at once, again and again.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Those that were accepted have odd ids, and those that the worker dialled even ones.
type Opened = (PipeId, io::Result<std::net::TcpStream>);

#[derive(Clone)]
struct Mailbox {
    opened: mpsc::Sender<Opened>,
    waker: Waker,
}

pub(crate) struct Pipes {
    pub port: u16,
    runtime: Handle,
    mailbox: Mailbox,
    opened: mpsc::Receiver<Opened>,
    pipes: BTreeMap<PipeId, Pipe>,
    /// As of the last wait.
    readable: Vec<PipeId>,
}

impl Pipes {
    pub fn listen(address: SocketAddr, runtime: &Handle, waker: Waker) -> Result<Self> {
        let _context = runtime.enter();
        let listener = nebula_service::bind_tcp("shadow copies", address)?;
        let (sender, opened) = mpsc::channel(MAX_ACCEPTED);
        let (port, mailbox) = (listener.local_addr()?.port(), Mailbox { opened: sender, waker });
        runtime.spawn(accept(listener, mailbox.clone()));
        Ok(Self {
            port,
            runtime: runtime.clone(),
            mailbox,
            opened,
            pipes: BTreeMap::new(),
            readable: Vec::new(),
        })
    }

    pub fn deliver(&mut self, now: Now, worker: &mut Worker) {
        while let Ok((id, stream)) = self.opened.try_recv() {
            if id % 2 == 1 && self.pipes.keys().filter(|id| *id % 2 == 1).count() < MAX_ACCEPTED {
                self.pipes.insert(id, Pipe::new(now.mono));
            }
            self.pipes.get_mut(&id).into_iter().zip([stream]).for_each(|(pipe, stream)| pipe.attach(stream));
        }
        self.pipes.retain(|&id, pipe| {
            if self.readable.contains(&id) {
                pipe.read(now.mono, |frame| worker.handle_pipe(now, id, Some(frame)));
            }
            let Some(cause) = pipe.ending(now.mono) else { return true };
            tracing::debug!(pipe = id, %cause, "a shadow's connection ended");
            worker.handle_pipe(now, id, None);
            false
        });
    }

    pub fn obey(&mut self, now: Now, worker: &mut Worker) {
        while let Some((id, order)) = worker.poll_pipes() {
            match order {
                PipeOrder::Dial(address) => {
                    self.pipes.insert(id, Pipe::new(now.mono));
                    let mailbox = self.mailbox.clone();
                    self.runtime.spawn(async move {
                        let stream = timeout(MAX_SILENCE, TcpStream::connect(address)).await;
                        mailbox.post(id, stream.unwrap_or_else(|elapsed| Err(elapsed.into()))).await;
                    });
                }
                PipeOrder::Send(frame) => {
                    self.pipes.get_mut(&id).into_iter().for_each(|pipe| pipe.queue(&frame))
                }
                PipeOrder::Close => self.pipes.remove(&id).into_iter().for_each(|mut pipe| pipe.write()),
            }
        }
        self.pipes.values_mut().for_each(Pipe::write);
    }

    /// Sleeps until `socket` or a pipe has work, the waker is woken, or `timeout` has passed.
    pub fn wait(&mut self, socket: &Socket, timeout: Duration) {
        let attached = self.pipes.iter().filter_map(|(id, pipe)| Some((*id, pipe.descriptor()?)));
        let (ids, mut descriptors): (Vec<PipeId>, Vec<PollFd>) = attached.unzip();
        descriptors.push(PollFd::new(socket, PollFlags::IN));
        nebula_transport::wait_for(&mut descriptors, &self.mailbox.waker, timeout);
        let has_news = |(_, polled): &(PipeId, PollFd)| !(polled.revents() - PollFlags::OUT).is_empty();
        self.readable = ids.into_iter().zip(descriptors).filter(has_news).map(|(id, _)| id).collect();
    }
}

impl Mailbox {
    async fn post(&self, id: PipeId, stream: io::Result<TcpStream>) {
        let stream = stream.and_then(|stream| stream.set_nodelay(true).and_then(|()| stream.into_std()));
        if self.opened.send((id, stream)).await.is_ok() {
            self.waker.wake();
        }
    }
}

async fn accept(listener: TcpListener, mailbox: Mailbox) {
    for id in (1..).step_by(2) {
        match listener.accept().await {
            Ok((stream, _)) => mailbox.post(id, Ok(stream)).await,
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}
