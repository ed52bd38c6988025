//! What can go wrong.

use std::time::Duration;

use nebula_api::ToLedger;
use nebula_operator::Phase;

use super::Sim;
use crate::control::Backup;
use crate::node::{DRAIN_TIMEOUT, Process};

impl Sim {
    pub fn kill(&mut self, id: &str) {
        self.upset(id);
        self.node(id).process = Process::Exited;
    }

    pub fn freeze(&mut self, id: &str, frozen: bool) {
        self.upset(id);
        self.node(id).frozen = frozen;
    }

    /// As SIGTERM does.
    pub fn terminate(&mut self, id: &str) {
        let now = self.now;
        let node = self.node(id);
        let now = node.time(now);
        match &mut node.process {
            Process::Worker(worker) => worker.stop(now, now.mono + DRAIN_TIMEOUT),
            Process::Gateway(gateway) => gateway.drain(now, DRAIN_TIMEOUT),
            Process::Puppet(_) | Process::Exited => {}
        }
        let stopping = self.control.instances.iter_mut().filter(|instance| instance.id == id);
        stopping.for_each(|instance| instance.phase = Phase::Stopping);
    }

    /// Nothing that the first sends reaches the second, until [`Sim::reconnect`].
    pub fn cut(&mut self, from: &str, to: &str) {
        self.upset(from);
        self.upset(to);
        self.network.cut.insert((self.host_of(from), self.host_of(to)));
    }

    /// The process runs on, and neither hears the control plane nor is heard by it.
    pub fn cut_from_ledger(&mut self, id: &str) {
        self.upset(id);
        self.node(id).is_cut_from_ledger = true;
    }

    /// The process runs on, with no network at all.
    pub fn isolate(&mut self, id: &str) {
        self.cut_from_ledger(id);
        self.network.isolated.insert(self.host_of(id));
    }

    /// Ends every cut.
    pub fn reconnect(&mut self) {
        self.checker.upset(self.tick());
        self.network.cut.clear();
        self.network.isolated.clear();
        self.nodes.iter_mut().for_each(|node| node.is_cut_from_ledger = false);
    }

    /// Steps a process's wall clock to this far ahead of everyone's.
    pub fn skew(&mut self, id: &str, ms: i64) {
        self.upset(id);
        self.node(id).skew_ms = ms;
    }

    /// Steps every wall clock ahead, as waking a suspended machine does.
    pub fn suspend(&mut self, time: Duration) {
        self.now.wall += time;
        self.checker.skip(self.tick());
    }

    /// As a crash does, or an outage of its store. A commit that is under way is made, and never announced.
    pub fn stop_control_plane(&mut self) {
        self.control.stop(self.now, &mut self.nodes);
    }

    pub fn start_control_plane(&mut self) {
        self.control.start(self.now);
    }

    pub fn has_control_plane(&self) -> bool {
        self.control.ledger.is_some()
    }

    pub fn set_commit_time(&mut self, time: Duration) {
        self.control.commit_time = time;
    }

    /// Changes or drops what workers and gateways tell the ledger, to take one of its fences away.
    pub fn tamper(&mut self, tamper: fn(ToLedger) -> Option<ToLedger>) {
        self.control.tamper = tamper;
    }

    /// Takes that fence from the gateways that are running.
    pub fn stop_checking_epochs(&mut self) {
        for node in &mut self.nodes {
            if let Process::Gateway(gateway) = &mut node.process {
                gateway.stop_checking_epochs();
            }
        }
    }

    pub fn back_up(&self) -> Backup {
        self.control.back_up()
    }

    /// The store goes back to what it held, and a new leader is elected on it.
    pub fn roll_back(&mut self, backup: Backup) {
        self.stop_control_plane();
        self.control.roll_back(backup);
        self.checker.note_rollback(self.checked);
        self.start_control_plane();
    }

    pub fn stop_operator(&mut self) {
        self.control.stop_operator(self.now);
    }

    pub fn start_operator(&mut self) {
        let seed = self.next_random();
        self.control.start_operator(seed);
    }

    /// How often a worker was lost along with the other copy of its entities. Only then may any vanish.
    pub fn double_faults(&self) -> u32 {
        self.checker.double_faults
    }

    pub(super) fn account_for_verdicts(&mut self) {
        for number in 0..self.nodes.len() {
            let Some(fall) = self.nodes[number].fall.take() else { continue };
            // What a worker takes in while it is cut off from its shadow has only its sender's copy.
            let follows_another = self.checker.note_verdict(self.checked);
            let is_cut = |shadow: &String| self.network.is_cut(self.nodes[number].host, self.host_of(shadow));
            if fall.shadow.is_none_or(|shadow| follows_another && is_cut(&shadow)) {
                self.checker.write_off(&self.nodes, self.checked);
            }
        }
    }

    pub(super) fn check(&mut self) {
        let (nodes, network) = (&self.nodes, &self.network);
        let shadows = nodes.iter().map(|ward| {
            let id = self.control.shadow_of(&ward.id)?;
            let (number, shadow) = nodes.iter().enumerate().rfind(|(_, node)| node.id == id)?;
            let is_cut = network.is_cut(ward.host, shadow.host) || network.is_cut(shadow.host, ward.host);
            (shadow.is_alive() && !is_cut).then_some(number)
        });
        self.checker.note_shadows(nodes, shadows);
        let is_whole = network.cut.is_empty() && network.isolated.is_empty() && self.has_control_plane();
        self.checker.check(self.checked, nodes, is_whole);
    }

    /// A worker's trouble may cost its entities some ticks. A gateway's may not.
    fn upset(&mut self, id: &str) {
        if matches!(self.node(id).process, Process::Worker(_)) {
            self.checker.upset(self.tick());
        }
    }
}
