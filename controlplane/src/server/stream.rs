//! The control plane's end of one process's stream.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::Bytes;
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
/// A socket copies each frame into a buffer that never shrinks, and a snapshot can have tens of megabytes.
const FRAME_BYTES: usize = 64 << 10;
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

fn frames(text: Utf8Bytes) -> impl Iterator<Item = Message> {
    let split = text.floor_char_boundary(text.len().saturating_sub(FRAME_BYTES));
    let mut beginning = Bytes::from(text);
    let end = Utf8Bytes::try_from(beginning.split_off(split)).expect("it starts on a character");
    let pieces =
        (0..split).step_by(FRAME_BYTES).map(move |at| beginning.slice(at..split.min(at + FRAME_BYTES)));
    pieces.map(Message::Binary).chain([Message::Text(end)])
}

async fn write(
    mut sink: SplitSink<WebSocket, Message>,
    mut outputs: mpsc::Receiver<Utf8Bytes>,
) -> Option<()> {
    let mut texts = Vec::new();
    loop {
        match timeout(PING_INTERVAL, outputs.recv_many(&mut texts, 256)).await {
            Ok(0) => return in_time(sink.close()).await.and(None),
            Ok(_) => {
                for frame in texts.drain(..).flat_map(frames) {
                    in_time(sink.feed(frame)).await?;
                }
            }
            // Unlike a ping, it asks for no answer.
            Err(_) => in_time(sink.feed(Message::Pong(Bytes::new()))).await?,
        }
        in_time(sink.flush()).await?;
    }
}

async fn in_time(writing: impl Future<Output = Result<(), axum::Error>>) -> Option<()> {
    timeout(WRITE_TIMEOUT, writing).await.ok()?.ok()
}
