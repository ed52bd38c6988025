//! The control plane and the operator, in place of their processes.

use std::time::{Duration, Instant};

use nebula_api::{LinkEvent, ToLedger};
use nebula_controlplane::{
    Archive, Batch, Config, Ledger, MemoryStore, Output, ProbeResult, Saved, StreamId, TIMER_INTERVAL,
    WorkerRecord, next_term,
};
use nebula_operator::{Action, Desired, Instance, Orchestrator};
use nebula_wire::Now;

use crate::node::{Fall, Node};

/// Everything that the store held at one moment.
#[derive(Clone)]
pub struct Backup {
    saved: Saved,
    entities: MemoryStore,
}

pub(crate) struct Control {
    /// None while the control plane is down.
    pub ledger: Option<Ledger>,
    /// What a store would hold.
    saved: Saved,
    pub entities: MemoryStore,
    archive: Archive,
    pub commit_time: Duration,
    pub tamper: fn(ToLedger) -> Option<ToLedger>,
    committing: Option<(Instant, Batch)>,
    /// Streams that a cut has left with something unsaid. They break when it ends.
    torn: Vec<StreamId>,
    next_timer: Instant,
    streams: StreamId,

    pub desired: Desired,
    pub instances: Vec<Instance>,
    /// None while it is down.
    operator: Option<Orchestrator>,
    operator_stream: Option<StreamId>,
}

impl Control {
    pub fn new(now: Now, desired: Desired, seed: u64) -> Self {
        let (saved, operator) = (Saved::default(), Some(Orchestrator::new("operator", seed)));
        let mut control = Self {
            ledger: None,
            saved,
            entities: MemoryStore::default(),
            archive: Archive::new(0),
            commit_time: Duration::ZERO,
            tamper: Some,
            committing: None,
            torn: Vec::new(),
            next_timer: now.mono,
            streams: 0,
            desired,
            instances: Vec::new(),
            operator,
            operator_stream: None,
        };
        control.start(now);
        control
    }

    pub fn start(&mut self, now: Now) {
        self.saved.term = next_term(self.saved.term, now.wall);
        self.archive = Archive::new(self.saved.term);
        self.ledger = Some(Ledger::new(Config::default(), now, self.saved.clone()));
    }

    pub fn stop(&mut self, now: Now, nodes: &mut [Node]) {
        self.ledger = None;
        self.committing.take().into_iter().for_each(|(_, batch)| commit(&mut self.saved, batch, nodes));
        for stream in
            nodes.iter().filter_map(|node| node.stream).chain(self.operator_stream).collect::<Vec<_>>()
        {
            self.deliver(now, stream, LinkEvent::Down, nodes);
        }
    }

    pub fn shadow_of(&self, worker: &str) -> Option<&str> {
        self.saved.workers.get(worker)?.shadow.as_deref()
    }

    pub fn back_up(&self) -> Backup {
        Backup { saved: self.saved.clone(), entities: self.entities.clone() }
    }

    pub fn roll_back(&mut self, backup: Backup) {
        (self.saved, self.entities) = (backup.saved, backup.entities);
    }

    pub fn stop_operator(&mut self, now: Now) {
        self.operator = None;
        if let Some((ledger, stream)) = self.ledger.as_mut().zip(self.operator_stream.take()) {
            ledger.handle_closed(now, stream);
        }
    }

    pub fn start_operator(&mut self, seed: u64) {
        self.operator.get_or_insert_with(|| Orchestrator::new("operator", seed));
    }

    pub fn hear(&mut self, now: Now, node: &mut Node, messages: Vec<ToLedger>) {
        for message in &messages {
            if let ToLedger::RegisterWorker(worker) = message {
                node.is_condemned &= node.incarnation.replace(worker.incarnation) == Some(worker.incarnation);
            }
        }
        let (Some(ledger), Some(stream)) = (&mut self.ledger, node.stream) else { return };
        if node.is_cut_from_ledger {
            return self.torn.extend((!self.torn.contains(&stream)).then_some(stream));
        }
        if self.torn.contains(&stream) {
            self.torn.retain(|torn| *torn != stream);
            node.stream = None;
            node.from_ledger.push_back(LinkEvent::Down);
            return ledger.handle_closed(now, stream);
        }
        // What was said before the process heard of this stream was meant for the last one.
        if !node.from_ledger.contains(&LinkEvent::Up) {
            messages
                .into_iter()
                .filter_map(self.tamper)
                .for_each(|message| ledger.handle_message(now, stream, message));
        }
        if !node.is_alive() {
            node.stream = None;
            ledger.handle_closed(now, stream);
        }
    }

    /// Returns the processes that the operator wants started or stopped.
    pub fn turn(&mut self, now: Now, nodes: &mut [Node]) -> Vec<Action> {
        let Some(ledger) = &mut self.ledger else { return Vec::new() };
        let mut actions = Vec::new();
        if now.mono >= self.next_timer {
            self.next_timer = now.mono + TIMER_INTERVAL;
            ledger.handle_timer(now);
            for node in nodes.iter_mut().filter(|node| {
                node.is_alive() && !node.frozen && !node.is_cut_from_ledger && node.stream.is_none()
            }) {
                self.streams += 1;
                node.stream = Some(self.streams);
                node.from_ledger.push_back(LinkEvent::Up);
            }
            if let Some(operator) = &mut self.operator {
                let stream = *self.operator_stream.get_or_insert_with(|| {
                    self.streams += 1;
                    operator.handle(now.mono, LinkEvent::Up);
                    self.streams
                });
                for action in operator.step(now.mono, &self.desired, &self.instances) {
                    match action {
                        Action::Send(message) => ledger.handle_message(now, stream, message),
                        other => actions.push(other),
                    }
                }
            }
        }
        while let Some(job) = ledger.poll_job() {
            ledger.finish_job(
                self.entities.perform(&mut self.archive, &job).expect("the store is this leader's"),
            );
        }
        loop {
            let next = || Some((now.mono + self.commit_time, ledger.poll_batch(now)?));
            self.committing = self.committing.take().or_else(next);
            let Some((_, batch)) = self.committing.take_if(|(done_at, _)| *done_at <= now.mono) else {
                break;
            };
            commit(&mut self.saved, batch, nodes);
            ledger.committed();
        }
        while let Some(output) = self.ledger.as_mut().and_then(Ledger::poll_output) {
            match output {
                Output::Send { to, message } => {
                    to.into_iter().for_each(|stream| {
                        self.deliver(now, stream, LinkEvent::Message(message.clone()), nodes)
                    });
                }
                Output::Close(stream) => self.deliver(now, stream, LinkEvent::Down, nodes),
                Output::Probe(probe) => {
                    let result = match nodes.iter().find(|node| node.host == probe.address.ip()) {
                        Some(node) if node.is_cut_from_ledger => ProbeResult::Inconclusive,
                        Some(node) if node.is_alive() => ProbeResult::Answered,
                        _ => ProbeResult::Refused,
                    };
                    self.ledger.iter_mut().for_each(|ledger| ledger.handle_probe(now, probe.clone(), result));
                }
            }
        }
        actions
    }

    fn deliver(&mut self, now: Now, stream: StreamId, event: LinkEvent, nodes: &mut [Node]) {
        let ends = event == LinkEvent::Down;
        if self.operator_stream == Some(stream) {
            self.operator_stream.take_if(|_| ends);
            self.operator.iter_mut().for_each(|operator| operator.handle(now.mono, event.clone()));
        } else if let Some(node) =
            nodes.iter_mut().find(|node| node.stream == Some(stream) && !node.is_cut_from_ledger)
        {
            node.stream.take_if(|_| ends);
            node.from_ledger.push_back(event);
        }
    }
}

/// A verdict counts from its commit.
fn commit(saved: &mut Saved, batch: Batch, nodes: &mut [Node]) {
    for node in nodes {
        let Some(record) = batch.workers.get(&node.id) else { continue };
        let is_own = |record: &WorkerRecord| Some(record.incarnation) == node.incarnation;
        match record.as_ref().is_some_and(is_own) {
            // A store that went backwards lists the dead again for a commit or two, which revives only one that is in touch.
            true => node.is_condemned &= node.stream.is_none() || node.is_cut_from_ledger,
            false => {
                let Some(last) = saved.workers.get(&node.id).filter(|last| is_own(last)) else { continue };
                node.is_condemned = true;
                let is_lost = |id: &String| batch.workers.get(id).is_some_and(Option::is_none);
                let is_quarantine = batch
                    .leases
                    .values()
                    .flatten()
                    .chain(saved.leases.values())
                    .any(|lease| lease.quarantined);
                let is_hopeless = last.restoring.is_some() || is_quarantine;
                let shadow = last.shadow.clone().filter(|shadow| !is_lost(shadow) && !is_hopeless);
                node.fall = (!node.has_left_empty).then_some(Fall { shadow });
            }
        }
    }
    saved.apply(batch);
}
