//! The streams between workers and their shadows, in place of TCP: late at times, and never lossy.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use nebula::{PipeId, PipeOrder};
use nebula_wire::Now;

use crate::network::{Network, identify};
use crate::node::{Node, Process};

/// A node's number, and its name for the pipe.
type End = (usize, PipeId);

struct Flow {
    to: End,
    /// None is the close.
    frames: VecDeque<(Instant, Option<Vec<u8>>)>,
    is_closed: bool,
}

/// One flow for each direction, by the end that writes to it.
#[derive(Default)]
pub(crate) struct Pipes {
    flows: BTreeMap<End, Flow>,
    accepted: PipeId,
}

impl Pipes {
    pub fn turn(&mut self, now: Now, nodes: &mut [Node], network: &Network, stopwatch: fn() -> Duration) {
        let arrival = now.mono + network.between_workers.latency + network.between_workers.jitter;
        for (number, node) in nodes.iter_mut().enumerate() {
            let Process::Worker(worker) = &mut node.process else { continue };
            while let Some((pipe, order)) = worker.poll_pipes() {
                match (order, self.flows.get_mut(&(number, pipe))) {
                    (PipeOrder::Dial(address), _) => {
                        self.accepted += 2;
                        let ends = [(number, pipe), (identify(address.ip()).1, self.accepted + 1)];
                        for (from, to) in [(ends[0], ends[1]), (ends[1], ends[0])] {
                            self.flows.insert(from, Flow { to, frames: VecDeque::new(), is_closed: false });
                        }
                    }
                    (PipeOrder::Send(frame), Some(flow)) if !flow.is_closed => {
                        node.usage.on_pipes += frame.len();
                        flow.frames.push_back((arrival, Some(frame)))
                    }
                    (PipeOrder::Close, Some(flow)) => flow.close(arrival),
                    _ => {}
                }
            }
        }

        let writing: Vec<End> =
            self.flows.iter().filter(|(_, flow)| !flow.is_closed).map(|(end, _)| *end).collect();
        let mut told = Vec::new();
        self.flows.retain(|(from, _), flow| {
            let (to, pipe) = flow.to;
            if !nodes[*from].is_alive() {
                flow.close(arrival);
            }
            let is_blocked = nodes[to].frozen || network.is_cut(nodes[*from].host, nodes[to].host);

            let Node { process: Process::Worker(worker), usage, .. } = &mut nodes[to] else {
                // Its writer can still read what the dead sent.
                flow.frames.clear();
                return !flow.is_closed;
            };
            while let Some((_, frame)) = flow.frames.pop_front_if(|(at, _)| !is_blocked && *at <= now.mono) {
                // An end that has closed hears no more.
                if writing.contains(&flow.to) {
                    let started = stopwatch();
                    worker.handle_pipe(now, pipe, frame.as_deref());
                    usage.busy += stopwatch() - started;
                    told.extend(frame.is_none().then_some(flow.to));
                }
            }
            !(flow.is_closed && flow.frames.is_empty())
        });
        told.iter().for_each(|end| _ = self.flows.remove(end));
    }
}

impl Flow {
    fn close(&mut self, arrival: Instant) {
        if !std::mem::replace(&mut self.is_closed, true) {
            self.frames.push_back((arrival, None));
        }
    }
}
