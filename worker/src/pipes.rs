//! The TCP connections between a worker and its shadows and wards. Each frame goes behind its length.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use nebula_transport::Waker;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use crate::{PipeId, PipeOrder, Worker};

const MAX_ACCEPTED: usize = 256;
/// Out of file descriptors, accepting fails at once, again and again.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Anyone who reaches the port can send a first frame. If it is not a sound greeting, the worker closes the pipe.
const MAX_GREETING_BYTES: u32 = 1024;
const MAX_FRAME_BYTES: u32 = 1 << 30;
/// Frames come ten times a second, so this ends a connection whose other end has vanished.
const MAX_SILENCE: Duration = Duration::from_secs(10);
/// More than a ward sends before it waits for an answer.
const QUEUED_FRAMES: usize = 64;

enum Event {
    Accepted(mpsc::Sender<Vec<u8>>),
    Frame(Vec<u8>),
    Closed,
}

#[derive(Clone)]
struct Mailbox {
    events: mpsc::Sender<(PipeId, Event)>,
    waker: Waker,
}

pub(crate) struct Pipes {
    pub port: u16,
    runtime: Handle,
    mailbox: Mailbox,
    events: mpsc::Receiver<(PipeId, Event)>,
    /// Dropping a sender closes its connection.
    open: BTreeMap<PipeId, mpsc::Sender<Vec<u8>>>,
}

impl Pipes {
    pub fn listen(address: SocketAddr, runtime: &Handle, waker: Waker) -> Result<Self> {
        let _context = runtime.enter();
        let listener = nebula_service::bind_tcp("shadow copies", address)?;
        let (sender, events) = mpsc::channel(QUEUED_FRAMES);
        let (port, mailbox) = (listener.local_addr()?.port(), Mailbox { events: sender, waker });
        runtime.spawn(accept(listener, mailbox.clone()));
        Ok(Self { port, runtime: runtime.clone(), mailbox, events, open: BTreeMap::new() })
    }

    pub fn deliver(&mut self, now: nebula_wire::Now, worker: &mut Worker) {
        while let Ok((pipe, event)) = self.events.try_recv() {
            match event {
                Event::Accepted(sender) => _ = self.open.insert(pipe, sender),
                Event::Frame(frame) if self.open.contains_key(&pipe) => {
                    worker.handle_pipe(now, pipe, Some(&frame))
                }
                Event::Closed if self.open.remove(&pipe).is_some() => worker.handle_pipe(now, pipe, None),
                _ => {}
            }
        }
    }

    pub fn obey(&mut self, worker: &mut Worker) {
        while let Some((pipe, order)) = worker.poll_pipes() {
            match order {
                PipeOrder::Dial(address) => {
                    let ((sender, frames), mailbox) = (mpsc::channel(QUEUED_FRAMES), self.mailbox.clone());
                    self.open.insert(pipe, sender);
                    self.runtime.spawn(async move {
                        let stream = timeout(MAX_SILENCE, TcpStream::connect(address)).await;
                        serve(stream.unwrap_or_else(|elapsed| Err(elapsed.into())), pipe, frames, mailbox)
                            .await;
                    });
                }
                // A frame is never skipped, so a pipe with no room is closed, and the worker dials again.
                PipeOrder::Send(frame) => {
                    if self.open.get(&pipe).is_some_and(|sender| sender.try_send(frame).is_err()) {
                        self.open.remove(&pipe);
                    }
                }
                PipeOrder::Close => _ = self.open.remove(&pipe),
            }
        }
    }
}

impl Mailbox {
    async fn post(&self, pipe: PipeId, event: Event) -> io::Result<()> {
        self.events.send((pipe, event)).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        self.waker.wake();
        Ok(())
    }
}

async fn accept(listener: TcpListener, mailbox: Mailbox) {
    let places = Arc::new(Semaphore::new(MAX_ACCEPTED));
    for pipe in (1..).step_by(2) {
        let Ok(place) = places.clone().acquire_owned().await else { return };
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let mailbox = mailbox.clone();
        tokio::spawn(async move {
            let (sender, frames) = mpsc::channel(QUEUED_FRAMES);
            if mailbox.post(pipe, Event::Accepted(sender)).await.is_ok() {
                serve(Ok(stream), pipe, frames, mailbox).await;
            }
            drop(place);
        });
    }
}

async fn serve(
    stream: io::Result<TcpStream>,
    pipe: PipeId,
    frames: mpsc::Receiver<Vec<u8>>,
    mailbox: Mailbox,
) {
    if let Ok(stream) = stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream)) {
        let (reader, writer) = stream.into_split();
        let mut reading = std::pin::pin!(read(reader, pipe, &mailbox));
        let ended = tokio::select! {
            ended = &mut reading => ended,
            ended = write(writer, frames) => match ended {
                // A dead worker refuses the answer to one frame while its later ones are still to be read.
                Err(error) if error.kind() != io::ErrorKind::TimedOut => reading.await,
                ended => ended,
            },
        };
        tracing::debug!(pipe, ?ended, "a shadow's connection ended");
    }
    let _ = mailbox.post(pipe, Event::Closed).await;
}

async fn read(reader: OwnedReadHalf, pipe: PipeId, mailbox: &Mailbox) -> io::Result<()> {
    let (mut reader, mut limit) = (BufReader::new(reader), MAX_GREETING_BYTES);
    loop {
        let length = timeout(MAX_SILENCE, reader.read_u32_le()).await??;
        if length > std::mem::replace(&mut limit, MAX_FRAME_BYTES) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // It grows as the bytes come, so a false length reserves nothing.
        let mut frame = Vec::with_capacity(length.min(1 << 20) as usize);
        timeout(MAX_SILENCE, (&mut reader).take(length.into()).read_to_end(&mut frame)).await??;
        if frame.len() < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        mailbox.post(pipe, Event::Frame(frame)).await?;
    }
}

async fn write(mut writer: OwnedWriteHalf, mut frames: mpsc::Receiver<Vec<u8>>) -> io::Result<()> {
    while let Some(frame) = frames.recv().await {
        let length = (frame.len() as u32).to_le_bytes();
        let sent = async {
            writer.write_all(&length).await?;
            writer.write_all(&frame).await
        };
        timeout(MAX_SILENCE, sent).await??;
    }
    Ok(())
}
