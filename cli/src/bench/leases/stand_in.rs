//! A process that keeps a real stream to the control plane, and does so little else that hundreds fit on a core.

use std::mem::take;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{SinkExt, StreamExt};
use nebula_api::{HEARTBEAT_INTERVAL, ToLedger};
use nebula_wire::{Now, Tick};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_tungstenite::tungstenite::Message;

use crate::bench::ledger::ControlPlane;

const PATIENCE: Duration = Duration::from_secs(15);

/// All the stand-ins, and the lease that they are looking out for.
#[derive(Clone, Default)]
pub struct Audience(watch::Sender<Lookout>);

#[derive(Default)]
struct Lookout {
    watchers: usize,
    /// In quotes, as JSON has it.
    lease: String,
    unaware: usize,
}

impl Audience {
    /// How long it is from `cause` until every stand-in has read a change of `lease`.
    pub async fn time(&self, lease: &str, cause: impl FnOnce()) -> Result<Duration> {
        self.0.send_modify(|lookout| {
            (lookout.lease, lookout.unaware) = (format!("{lease:?}"), lookout.watchers)
        });
        let (started, mut lookout) = (Instant::now(), self.0.subscribe());
        cause();
        let all_know = timeout(PATIENCE, lookout.wait_for(|lookout| lookout.unaware == 0)).await;
        all_know.with_context(|| format!("some watcher never heard of {lease}"))??;
        Ok(started.elapsed())
    }

    fn hear(&self, message: &str) {
        let Some(changes) = message.strip_prefix("{\"changes\"") else { return };
        self.0.send_if_modified(|lookout| {
            lookout.unaware -= usize::from(lookout.unaware > 0 && changes.contains(&lookout.lease));
            lookout.unaware == 0
        });
    }
}

pub struct StandIn {
    outgoing: mpsc::UnboundedSender<ToLedger>,
    /// As JSON, with no clock.
    heartbeat: Arc<Mutex<String>>,
}

impl StandIn {
    pub async fn start(
        plane: &ControlPlane,
        audience: &Audience,
        introduction: ToLedger,
        heartbeat: &ToLedger,
    ) -> Result<Self> {
        let (mut socket, _) =
            nebula_api::connect(&plane.url, &plane.token).await.map_err(anyhow::Error::msg)?;
        let (outgoing, mut queue) = mpsc::unbounded_channel();
        let stand_in = Self { outgoing, heartbeat: Mutex::new(json(heartbeat)).into() };
        stand_in.send(introduction);
        audience.0.send_modify(|lookout| lookout.watchers += 1);
        let (audience, heartbeat) = (audience.clone(), stand_in.heartbeat.clone());
        let first = Instant::now() + HEARTBEAT_INTERVAL.mul_f64(rand::random_range(0.1..1.1));
        let mut beats = interval_at(first, HEARTBEAT_INTERVAL);
        beats.set_missed_tick_behavior(MissedTickBehavior::Skip);
        tokio::spawn(async move {
            let mut beginning = Vec::new();
            loop {
                let text = tokio::select! {
                    biased;
                    message = queue.recv() => json(&message?),
                    _ = beats.tick() => {
                        let clock = format!("\"clock\":{}", Tick::at(Now::real().wall).0);
                        heartbeat.lock().ok()?.replacen("\"clock\":null", &clock, 1)
                    }
                    frame = socket.next() => {
                        // Parsing every row 500 times over would take minutes.
                        match frame?.ok()? {
                            Message::Binary(piece) => beginning.extend_from_slice(&piece),
                            Message::Text(end) if beginning.is_empty() => audience.hear(&end),
                            Message::Text(end) => audience.hear(&(String::from_utf8(take(&mut beginning)).ok()? + &end)),
                            _ => {}
                        }
                        continue;
                    }
                };
                if socket.send(Message::text(text)).await.is_err() {
                    return None::<()>;
                }
            }
        });
        Ok(stand_in)
    }

    /// A stream that has ended is noticed as a watcher that does not hear.
    pub fn send(&self, message: ToLedger) {
        self.outgoing.send(message).ok();
    }

    pub fn beat_with(&self, heartbeat: &ToLedger) {
        *self.heartbeat.lock().expect("nothing panics with it") = json(heartbeat);
    }
}

fn json(message: &ToLedger) -> String {
    serde_json::to_string(message).expect("messages have only string keys")
}
