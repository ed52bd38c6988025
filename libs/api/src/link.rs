//! Keeps a process's stream to the control plane open.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use nebula_auth::Keyring;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::http::header::AUTHORIZATION;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use crate::{
    ControlPlaneUrl, ErrorBody, FromLedger, KNOWN_VERSIONS_HEADER, KnownVersions, LinkEvent, PING_INTERVAL,
    ToLedger,
};

/// Room for a lease report or a claim from each of ten thousand containers or clients at once.
const QUEUE: usize = 32_768;
/// Short, because a new leader waits only so long for the processes that it has on its books.
const RETRY: Duration = Duration::from_millis(100);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const SILENCE_LIMIT: Duration = PING_INTERVAL.saturating_mul(6);
/// The default of 128 KiB is zeroed before every read.
const READ_BUFFER: usize = 16 << 10;
const FINISH_TIMEOUT: Duration = Duration::from_millis(500);

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

/// Each stream has a queue of its own, which the owner gets with `Up`. So nothing that was meant for one
/// stream can arrive on the next, ahead of the registration.
enum Event {
    Up(mpsc::Sender<ToLedger>),
    Message(FromLedger),
    Down,
}

/// A stream that reconnects by itself. Nothing here blocks, so a tick loop may own it.
pub struct Link {
    events: mpsc::Receiver<Event>,
    outgoing: Option<mpsc::Sender<ToLedger>>,
    overflows: u64,
    task: JoinHandle<()>,
}

impl Link {
    /// Must be called within a tokio runtime. `wake` is called whenever there is a new event.
    pub fn open(
        url: ControlPlaneUrl,
        token: watch::Receiver<Keyring>,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let (sender, events) = mpsc::channel(QUEUE);
        let dialler = Dialler { url, token, events: sender, wake: Box::new(wake) };
        Self { events, outgoing: None, overflows: 0, task: tokio::spawn(dialler.run()) }
    }

    pub fn poll_event(&mut self) -> Option<LinkEvent> {
        let event = self.events.try_recv().ok()?;
        Some(self.accept(event))
    }

    /// Cancel safe.
    pub async fn next_event(&mut self) -> LinkEvent {
        let event = self.events.recv().await.expect("the dialler runs for as long as the link exists");
        self.accept(event)
    }

    /// Discards the message while the stream is down. A full queue ends the stream, so that the ledger never
    /// sees a stream with a hole in it.
    pub fn send(&mut self, message: ToLedger) {
        if let Some(outgoing) = &self.outgoing
            && let Err(error) = outgoing.try_send(message)
        {
            self.overflows += u64::from(matches!(error, mpsc::error::TrySendError::Full(_)));
            self.outgoing = None;
        }
    }

    /// How many streams were ended by a full queue.
    pub fn overflows(&self) -> u64 {
        self.overflows
    }

    /// Closes the stream, waiting briefly for what was sent to arrive.
    pub async fn finish(self) {
        let Self { events, outgoing, task, .. } = self;
        drop(events);
        if outgoing.is_some() {
            drop(outgoing);
            timeout(FINISH_TIMEOUT, task).await.ok();
        }
    }

    fn accept(&mut self, event: Event) -> LinkEvent {
        match event {
            Event::Up(outgoing) => {
                self.outgoing = Some(outgoing);
                LinkEvent::Up
            }
            Event::Message(message) => LinkEvent::Message(message),
            Event::Down => {
                self.outgoing = None;
                LinkEvent::Down
            }
        }
    }
}

/// Opens one stream, or says why not. Most processes want a [`Link`].
pub async fn connect(url: &ControlPlaneUrl, token: &str) -> Result<(Socket, Option<KnownVersions>), String> {
    let mut request = url.stream().into_client_request().map_err(|error| error.to_string())?;
    let bearer = format!("Bearer {token}");
    let bearer = bearer.parse().map_err(|_| "the mesh token has a control character in it")?;
    request.headers_mut().insert(AUTHORIZATION, bearer);

    let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER);
    let connecting = tokio_tungstenite::connect_async_with_config(request, Some(config), true);
    match timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| "it does not answer")? {
        Ok((socket, response)) => {
            let known = response.headers().get(KNOWN_VERSIONS_HEADER);
            Ok((socket, known.and_then(|known| serde_json::from_slice(known.as_bytes()).ok())))
        }
        Err(tungstenite::Error::Http(response)) => {
            let body = response.body().as_deref().unwrap_or_default();
            Err(serde_json::from_slice::<ErrorBody>(body)
                .map_or_else(|_| format!("it answered {}", response.status()), |body| body.error))
        }
        Err(error) => Err(error.to_string()),
    }
}

fn decode(mut beginning: Vec<u8>, end: &str) -> serde_json::Result<FromLedger> {
    beginning.extend_from_slice(end.as_bytes());
    serde_json::from_slice(&beginning)
}

struct Dialler {
    url: ControlPlaneUrl,
    token: watch::Receiver<Keyring>,
    events: mpsc::Sender<Event>,
    wake: Box<dyn Fn() + Send + Sync>,
}

impl Dialler {
    async fn run(self) {
        // An outage is logged once for each cause, and not at all if it is as short as a restart.
        let mut failures = 0u32;
        let mut logged = None;
        loop {
            let token = self.token.borrow().primary().to_owned();
            match connect(&self.url, &token).await {
                Ok((socket, known)) => {
                    (failures, logged) = (0, None);
                    tracing::debug!(url = %self.url, "connected to the control plane");
                    let cause = self.exchange(socket, known).await;
                    if !self.events.is_closed() {
                        tracing::warn!(url = %self.url, cause, "lost the control plane");
                    }
                    self.emit(Event::Down).await;
                }
                Err(cause) => {
                    failures = failures.saturating_add(1);
                    if failures >= 10 && logged.as_ref() != Some(&cause) {
                        tracing::warn!(url = %self.url, cause, "cannot reach the control plane");
                        logged = Some(cause);
                    }
                }
            }
            tokio::select! {
                () = self.events.closed() => return,
                () = sleep(RETRY) => {}
            }
        }
    }

    /// Runs one stream to its end, and returns why it ended.
    async fn exchange(&self, socket: Socket, known: Option<KnownVersions>) -> String {
        let (mut sink, mut source) = socket.split();
        let (sender, mut outgoing) = mpsc::channel(QUEUE);
        self.emit(Event::Up(sender)).await;

        // After an election every process would send the leader a whole copy of the rows.
        let is_redundant = |message: &ToLedger| match (message, &known) {
            (ToLedger::Remembered(copy), Some(known)) => known.contains(copy.version),
            _ => false,
        };
        let write = async {
            let mut batch = Vec::new();
            while outgoing.recv_many(&mut batch, 256).await > 0 {
                for message in batch.drain(..).filter(|message| !is_redundant(message)) {
                    let text = serde_json::to_string(&message).expect("messages have only string keys");
                    sink.feed(Message::text(text)).await?;
                }
                sink.flush().await?;
            }
            sink.close().await?;
            // Dropping the socket now could reset it before the other end has read everything.
            sleep(FINISH_TIMEOUT).await;
            Ok::<_, tungstenite::Error>(())
        };
        let read = async {
            let mut message = Vec::new();
            loop {
                match timeout(SILENCE_LIMIT, source.next()).await {
                    Ok(Some(Ok(Message::Binary(piece)))) => message.extend_from_slice(&piece),
                    Ok(Some(Ok(Message::Text(end)))) => match decode(std::mem::take(&mut message), &end) {
                        Ok(message) => self.emit(Event::Message(message)).await,
                        Err(error) => {
                            return format!("it sent a message that this build cannot read: {error}");
                        }
                    },
                    Ok(Some(Ok(Message::Close(_))) | None) => return "it closed the stream".to_owned(),
                    Ok(Some(Ok(_))) => {}
                    Ok(Some(Err(error))) => return error.to_string(),
                    Err(_) => return format!("it was silent for {SILENCE_LIMIT:?}"),
                }
            }
        };
        tokio::select! {
            cause = read => cause,
            written = write => written.map_or_else(|error| error.to_string(), |()| "the queue to it overflowed".to_owned()),
        }
    }

    async fn emit(&self, event: Event) {
        if self.events.send(event).await.is_ok() {
            (self.wake)();
        }
    }
}
