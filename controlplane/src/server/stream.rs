//! The control plane's end of one process's stream.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::extract::ws::{Message, Utf8Bytes, WebSocket};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use nebula_api::backend::Report;
use nebula_api::{PING_INTERVAL, ToLedger};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::leader::Input;
use crate::ledger::StreamId;

/// Room for the answers to a full gateway's claims, all released by one commit.
const OUTPUT_QUEUE: usize = 32_768;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(socket: WebSocket, inputs: mpsc::Sender<Input>) {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let stream = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let (sender, outputs) = mpsc::channel(OUTPUT_QUEUE);
    if inputs.send(Input::Opened(stream, sender)).await.is_err() {
        return;
    }
    let (sink, source) = socket.split();
    tokio::select! {
        () = read(stream, source, &inputs) => {}
        _ = write(sink, outputs) => {}
    }
    inputs.send(Input::Closed(stream)).await.ok();
}

async fn read(stream: StreamId, mut source: SplitStream<WebSocket>, inputs: &mpsc::Sender<Input>) {
    while let Some(Ok(frame)) = source.next().await {
        let Message::Text(text) = frame else { continue };
        match decode(&text) {
            Ok(message) => drop(inputs.send(Input::Message(stream, message)).await),
            Err(cause) => return tracing::warn!(cause, "closing a stream that sent an unreadable message"),
        }
    }
}

fn decode(text: &str) -> Result<ToLedger, String> {
    let message = serde_json::from_str(text).map_err(|error| error.to_string())?;
    // An answer can have a player's own text in it, and is never stored.
    let is_answer = matches!(message, ToLedger::Backend(Report::Answer { .. }));
    // Postgres cannot store one, and a batch that can never be committed would bring down every leader.
    if !is_answer && text.contains(r"\u0000") && text.replace(r"\\", "").contains(r"\u0000") {
        return Err("it has a NUL character in it".to_owned());
    }
    Ok(message)
}

async fn write(
    mut sink: SplitSink<WebSocket, Message>,
    mut outputs: mpsc::Receiver<Utf8Bytes>,
) -> Option<()> {
    let mut texts = Vec::new();
    loop {
        let received = timeout(PING_INTERVAL, outputs.recv_many(&mut texts, 256)).await;
        let send = async {
            match received {
                Ok(0) => return sink.close().await.ok().and(None),
                Ok(_) => {
                    for text in texts.drain(..) {
                        sink.feed(Message::Text(text)).await.ok()?;
                    }
                }
                Err(_) => sink.feed(Message::Ping(Default::default())).await.ok()?,
            }
            sink.flush().await.ok()
        };
        timeout(WRITE_TIMEOUT, send).await.ok()??;
    }
}
