//! One term of office: feeds the ledger, commits its batches and carries out what it says.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::mem::take;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use axum::extract::ws::Utf8Bytes;
use nebula_api::backend::{Answer, Report};
use nebula_api::{Change, FromLedger, ScopeRow, ScopeState, ToLedger};
use nebula_wire::Now;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::saves::{Clerk, Request};
use super::{Instance, Route};
use crate::archive::{Archive, Done};
use crate::ledger::{Ledger, Output, Probe, ProbeResult, StreamId};
use crate::records::{Batch, Saved};
use crate::store::{Edits, Leadership, Store};

/// A full queue makes senders wait, which pushes back on their sockets.
const INPUT_QUEUE: usize = 8192;
/// One place is kept for the ledger's own job.
const REQUEST_QUEUE: usize = 64;
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
const METRICS_INTERVAL: Duration = Duration::from_secs(1);

/// Delivers the answer to an HTTP request.
pub type Reply = Box<dyn FnOnce() + Send>;

pub enum Input {
    Opened(StreamId, mpsc::Sender<Utf8Bytes>),
    Message(StreamId, ToLedger),
    Closed(StreamId),
    Probed(Probe, ProbeResult),
    /// A job for the archive that is not the ledger's.
    Request(Request),
    Archived(Done),
    /// Where the answers to a question go.
    Listen(u64, mpsc::UnboundedSender<Answer>),
    /// Where to say that a scope has become active.
    AwaitScope(String, oneshot::Sender<()>),
    /// The reply is held until everything that the call saw or did is committed.
    Call(Box<dyn FnOnce(&mut Ledger) -> Reply + Send>),
}

struct Term<'a> {
    instance: &'a Instance,
    ledger: Ledger,
    inputs: mpsc::Receiver<Input>,
    sender: mpsc::Sender<Input>,
    /// Dropping a sender closes its stream.
    streams: HashMap<StreamId, mpsc::Sender<Utf8Bytes>>,
    replies: Vec<Reply>,
    listeners: HashMap<u64, mpsc::UnboundedSender<Answer>>,
    scope_waiters: HashMap<String, Vec<oneshot::Sender<()>>>,
    clerk: mpsc::Sender<Request>,

    metrics_due: Instant,
}

impl Instance {
    /// Returns `Ok` when told to stop, and an error when the leadership is lost. Every stream closes either way.
    pub(super) async fn lead(
        &self,
        store: &mut impl Store,
        leadership: Leadership,
        saved: Saved,
    ) -> Result<()> {
        let (inputs, (requester, requests)) = (mpsc::channel(INPUT_QUEUE), mpsc::channel(REQUEST_QUEUE));
        let clerk = Clerk {
            store: store.entities()?,
            archive: Archive::new(leadership.term),
            inputs: inputs.0.clone(),
            job_seconds: self.metrics.save_seconds.clone(),
            errors: self.metrics.store_errors.clone(),
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(clerk.work(requests));
        tokio::select! {
            biased;
            outcome = self.keep_ledger(store, leadership, saved, inputs, requester) => outcome,
            Some(outcome) = tasks.join_next() => outcome?,
        }
    }

    async fn keep_ledger(
        &self,
        store: &mut impl Store,
        mut leadership: Leadership,
        saved: Saved,
        (sender, inputs): (mpsc::Sender<Input>, mpsc::Receiver<Input>),
        clerk: mpsc::Sender<Request>,
    ) -> Result<()> {
        self.set_route(Route::Here(sender.clone()));

        let mut term = Term {
            instance: self,
            ledger: Ledger::new(self.config, Now::real(), saved),
            inputs,
            sender,
            streams: HashMap::new(),
            replies: Vec::new(),
            listeners: HashMap::new(),
            scope_waiters: HashMap::new(),
            clerk,
            metrics_due: Instant::now(),
        };
        loop {
            let stopping = *self.stop.borrow();
            let replies = take(&mut term.replies);
            let batch = term.ledger.poll_batch(Now::real());
            let idle = batch.is_none();
            if let Some(batch) = batch {
                let mut commit = pin!(self.commit(store, &mut leadership, batch));
                loop {
                    tokio::select! {
                        biased;
                        committed = &mut commit => break committed?,
                        () = term.take_input() => term.carry_out(),
                    }
                }
                term.ledger.committed();
            }
            term.carry_out();
            replies.into_iter().for_each(|reply| reply());
            if stopping {
                break;
            } else if idle {
                term.take_input().await;
            }
        }
        self.set_route(Route::Nowhere("it is stopping".to_owned()));
        // Resigning spares the next leader the wait. If it fails, the hold runs out by itself.
        let resigned = Leadership { leader_id: None, leader_address: None, ..leadership.clone() };
        timeout(self.commit_limit(), store.advance(&leadership, &resigned, &Edits::default())).await.ok();
        Ok(())
    }

    /// Tries again after an error, in which the batch may have been committed or not.
    async fn commit(&self, store: &mut impl Store, leadership: &mut Leadership, batch: Batch) -> Result<()> {
        let next = Leadership { commit_number: batch.number, ..leadership.clone() };
        let edits = Edits::from(batch);
        let started = Instant::now();
        let mut failure = anyhow!("no answer in {:?}", self.commit_limit());
        loop {
            let attempt = async {
                anyhow::Ok(if store.advance(leadership, &next, &edits).await? {
                    next.clone()
                } else {
                    store.leadership().await?
                })
            };
            match timeout_at(started + self.commit_limit(), attempt).await {
                Ok(Ok(found)) if found == next => break,
                Ok(Ok(found)) if found.term > next.term => {
                    bail!("{} has taken over", found.leader_id.as_deref().unwrap_or("another instance"));
                }
                Ok(Ok(found)) => bail!(
                    "{store} went back from commit {} to {}",
                    leadership.commit_number,
                    found.commit_number
                ),
                Ok(Err(error)) => failure = error,
                Err(_) => {}
            }
            self.metrics.store_errors.inc();
            sleep(RETRY_INTERVAL).await;
            if started.elapsed() >= self.commit_limit() {
                return Err(failure.context(format!("cannot commit to {store}")));
            }
        }
        self.metrics.commit_seconds.observe(started.elapsed().as_secs_f64());
        *leadership = next;
        Ok(())
    }
}

impl Term<'_> {
    /// Waits for input or the timer, and gives the ledger all that there is. Cancel safe.
    async fn take_input(&mut self) {
        let mut inputs = Vec::new();
        let due = self.ledger.next_timer().into();
        timeout_at(due, self.inputs.recv_many(&mut inputs, INPUT_QUEUE)).await.ok();
        let timer_fired = due <= Instant::now();
        if timer_fired {
            // Heartbeats that are already here count before anyone is judged silent.
            inputs.extend(std::iter::from_fn(|| self.inputs.try_recv().ok()).take(INPUT_QUEUE));
        }
        let now = Now::real();
        for input in inputs {
            match input {
                Input::Opened(stream, sender) => drop(self.streams.insert(stream, sender)),
                Input::Listen(ticket, sender) => drop(self.listeners.insert(ticket, sender)),
                Input::AwaitScope(key, waiter) => self.scope_waiters.entry(key).or_default().push(waiter),
                Input::Message(_, ToLedger::Backend(Report::Answer { ticket, answer })) => {
                    self.listeners.get(&ticket).map(|listener| listener.send(answer));
                }
                Input::Message(stream, message) if self.streams.contains_key(&stream) => {
                    self.ledger.handle_message(now, stream, message);
                }
                Input::Message(..) => {}
                Input::Closed(stream) => self.close(stream),
                Input::Probed(probe, result) => self.ledger.handle_probe(now, probe, result),
                Input::Request(request) if self.clerk.capacity() > 1 => drop(self.clerk.try_send(request)),
                Input::Request(_) => {}
                Input::Archived(done) => self.ledger.finish_job(done),
                Input::Call(call) => self.replies.push(call(&mut self.ledger)),
            }
        }
        if timer_fired {
            self.listeners.retain(|_, listener| !listener.is_closed());
            self.scope_waiters.retain(|_, waiters| {
                waiters.retain(|waiter| !waiter.is_closed());
                !waiters.is_empty()
            });
            self.ledger.handle_timer(now);
            self.instance.health.mark_alive();
            self.instance.metrics.loop_cpu.update();
            if self.metrics_due <= Instant::now() {
                self.metrics_due = Instant::now() + METRICS_INTERVAL;
                self.instance.metrics.observe(&mut self.ledger);
            }
        }
        if let Some(job) = self.ledger.poll_job() {
            self.clerk.try_send((job, None)).ok();
        }
    }

    fn carry_out(&mut self) {
        while let Some(output) = self.ledger.poll_output() {
            match output {
                Output::Send { to, message } => {
                    self.release_scope_waiters(&message);
                    let text = Utf8Bytes::from(
                        serde_json::to_string(&message).expect("messages have only string keys"),
                    );
                    for stream in to {
                        let sent = self.streams.get(&stream).map(|sender| sender.try_send(text.clone()));
                        if let Some(Err(mpsc::error::TrySendError::Full(_))) = sent {
                            // It starts over from a snapshot when it reconnects.
                            self.instance.metrics.lagging_streams.inc();
                            self.close(stream);
                        }
                    }
                }
                Output::Close(stream) => self.close(stream),
                Output::Probe(target) => {
                    let sender = self.sender.clone();
                    tokio::spawn(async move {
                        let result = probe(target.address).await;
                        sender.send(Input::Probed(target, result)).await.ok();
                    });
                }
            }
        }
    }

    fn release_scope_waiters(&mut self, message: &FromLedger) {
        let FromLedger::Changes(changes) = message else { return };
        for change in changes {
            if let Change::Scope(ScopeRow { key, state: ScopeState::Active }) = change {
                self.scope_waiters.remove(key).into_iter().flatten().for_each(|waiter| _ = waiter.send(()));
            }
        }
    }

    fn close(&mut self, stream: StreamId) {
        self.streams.remove(&stream);
        self.ledger.handle_closed(Now::real(), stream);
    }
}

pub async fn probe(address: SocketAddr) -> ProbeResult {
    match timeout(PROBE_TIMEOUT, TcpStream::connect(address)).await {
        Ok(Ok(_)) => ProbeResult::Answered,
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => ProbeResult::Refused,
        _ => ProbeResult::Inconclusive,
    }
}
