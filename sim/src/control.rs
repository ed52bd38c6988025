//! The control plane and the operator, in place of their processes.

use std::time::Instant;

use nebula_api::{LinkEvent, ToLedger};
use nebula_controlplane::{
    Archive, Config, Ledger, MemoryStore, Output, ProbeResult, Saved, StreamId, TIMER_INTERVAL, next_term,
};
use nebula_operator::{Action, Desired, Instance, Orchestrator};
use nebula_wire::Now;

use crate::node::Node;

pub(crate) struct Control {
    /// None while the control plane is down.
    pub ledger: Option<Ledger>,
    /// What a store would hold.
    saved: Saved,
    pub entities: MemoryStore,
    archive: Archive,
    next_timer: Instant,
    streams: StreamId,

    pub desired: Desired,
    pub instances: Vec<Instance>,
    operator: Orchestrator,
    operator_stream: Option<StreamId>,
}

impl Control {
    pub fn new(now: Now, desired: Desired, seed: u64) -> Self {
        let (saved, operator) = (Saved::default(), Orchestrator::new("operator", seed));
        let mut control = Self {
            ledger: None,
            saved,
            entities: MemoryStore::default(),
            archive: Archive::new(0),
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
        for stream in 1..=self.streams {
            self.deliver(now, stream, LinkEvent::Down, nodes);
        }
    }

    pub fn hear(&mut self, now: Now, node: &mut Node, messages: Vec<ToLedger>) {
        let (Some(ledger), Some(stream)) = (&mut self.ledger, node.stream) else { return };
        // What was said before the process heard of this stream was meant for the last one.
        if !node.from_ledger.contains(&LinkEvent::Up) {
            messages.into_iter().for_each(|message| ledger.handle_message(now, stream, message));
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
            for node in
                nodes.iter_mut().filter(|node| node.is_alive() && !node.frozen && node.stream.is_none())
            {
                self.streams += 1;
                node.stream = Some(self.streams);
                node.from_ledger.push_back(LinkEvent::Up);
            }
            let stream = *self.operator_stream.get_or_insert_with(|| {
                self.streams += 1;
                self.operator.handle(now.mono, LinkEvent::Up);
                self.streams
            });
            for action in self.operator.step(now.mono, &self.desired, &self.instances) {
                match action {
                    Action::Send(message) => ledger.handle_message(now, stream, message),
                    other => actions.push(other),
                }
            }
        }
        while let Some(job) = ledger.poll_job() {
            ledger.finish_job(
                self.entities.perform(&mut self.archive, &job).expect("the store is this leader's"),
            );
        }
        while let Some(batch) = ledger.poll_batch(now) {
            self.saved.apply(batch);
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
                    let answers = nodes.iter().any(|node| node.host == probe.address.ip() && node.is_alive());
                    let result = if answers { ProbeResult::Answered } else { ProbeResult::Refused };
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
            self.operator.handle(now.mono, event);
        } else if let Some(node) = nodes.iter_mut().find(|node| node.stream == Some(stream)) {
            node.stream.take_if(|_| ends);
            node.from_ledger.push_back(event);
        }
    }
}
