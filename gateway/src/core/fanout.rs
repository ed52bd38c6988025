//! Once a tick: giving each client what is new, within its budget.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nebula_transport::Delivery;
use nebula_wire::{MessageId, Now, StatePacket, Tick};

use super::Gateway;
use super::client::{ClientSlot, ReplicaSlot};
use super::interest::PROMPT_OFFERS;
use super::transforms::entry_for;

/// After one worker's tick has come in, the others' get this long to join it in the same datagrams.
const WAIT_FOR_WORKERS: Duration = Duration::from_millis(1);
/// The wait for the end of a tick whose state has begun to come, in case that marker is lost.
const WAIT_FOR_TICK_END: Duration = Duration::from_millis(4);
const IDLE_INTERVAL: Duration = Duration::from_millis(50);
/// Each client's view is evaluated on one tick in this many.
const EVALUATION_TICKS: u64 = 15;
/// Spawns in one pass, for all clients together, so that a crowd of newcomers cannot make the others wait.
const SPAWNS_PER_PASS: usize = 2000;
/// With this much unacknowledged a client is sent no more spawns, and with twice as much only what cannot wait.
const BACKLOG_BYTES: usize = 24 * 1024;
/// A client that has been silent for this long is not reading, and what it is sent would only go stale.
const SILENCE: Duration = Duration::from_secs(1);
/// The protocol's budget for a sequenced `WorldState`.
const STATE_BYTES: usize = 479;
/// What the envelope, the packet header and a merged entry's length add to a message.
const FRAMING_BYTES: usize = 21 + 4 + 2;

pub struct Fanout {
    due: Instant,
    is_gathering: bool,
    last_pass: Instant,
    last_tick: Tick,
    /// The last tick that each linked worker has ended.
    ended: BTreeMap<u16, Tick>,
    /// The client that is first in line for spawns.
    turn: usize,
    pub new_replicas: u32,
    pub unreported_updates: u64,

    /// One for each tick and worker that a client's entries come from.
    packets: Vec<((Tick, u16), StatePacket)>,
    selected: Vec<usize>,
    pub candidates: Vec<(f32, u64)>,
    pub single: StatePacket,
    pub entry: Vec<u8>,
    pub downgraded: Vec<u8>,
    pub message: Vec<u8>,
}

impl Fanout {
    pub fn new(now: Now) -> Self {
        Self {
            due: now.mono,
            is_gathering: false,
            last_pass: now.mono,
            last_tick: Tick::at(now.wall),
            ended: BTreeMap::new(),
            turn: 0,
            new_replicas: 0,
            unreported_updates: 0,
            packets: Vec::new(),
            selected: Vec::new(),
            candidates: Vec::new(),
            single: StatePacket::default(),
            entry: Vec::new(),
            downgraded: Vec::new(),
            message: Vec::new(),
        }
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    pub fn is_due(&self, now: Now) -> bool {
        now.mono >= self.due
    }

    pub fn is_gathering(&self) -> bool {
        self.is_gathering
    }

    #[inline]
    pub fn on_state(&mut self, now: Now) {
        self.gather_until(now.mono + WAIT_FOR_TICK_END);
    }

    pub fn on_tick_end(&mut self, now: Now, worker: u16, tick: Tick) {
        self.ended.insert(worker, tick);
        let all_ended = self.ended.values().all(|ended| *ended >= tick);
        self.gather_until(if all_ended { now.mono } else { now.mono + WAIT_FOR_WORKERS });
    }

    pub fn forget(&mut self, worker: u16) {
        self.ended.remove(&worker);
    }

    #[inline]
    fn gather_until(&mut self, deadline: Instant) {
        (self.due, self.is_gathering) = (self.due.min(deadline), true);
    }
}

impl Gateway {
    pub(super) fn serve_clients(&mut self, now: Now) {
        let (fanout, present) = (&mut self.fanout, self.clock.tick());
        let rate = f64::from(self.config.options.client_bytes_per_second);
        let (refill, burst) =
            (((now.mono - fanout.last_pass).as_secs_f64() * rate) as i64, (rate / 10.0) as i64);
        let (first_tick, ticks) = (fanout.last_tick.0 + 1, (present - fanout.last_tick).max(0) as u64);
        // Those who have just joined are waiting for exactly this crowd.
        let crowd_arrived = fanout.new_replicas > PROMPT_OFFERS;
        let far_stirred = std::mem::take(&mut self.far.stirred);
        (fanout.due, fanout.is_gathering, fanout.last_pass, fanout.last_tick) =
            (now.mono + IDLE_INTERVAL, false, now.mono, present);
        fanout.new_replicas = 0;

        let (count, turn, mut spawns) = (self.clients.slots().len(), fanout.turn, SPAWNS_PER_PASS);
        for slot in (turn..count).chain(0..turn.min(count)) {
            let Some(client) = self.clients.get(slot).filter(|client| client.is_served()) else { continue };
            let (backlog, is_silent) =
                (self.out.endpoint.unacked_bytes(client.peer), self.is_silent(now, slot));
            let client = &mut self.clients[slot];
            // Reliable messages are never refused, so they can overdraw it.
            client.allowance = client.allowance.saturating_add(refill).clamp(-burst, burst);
            client.behind = is_silent || backlog > 2 * BACKLOG_BYTES || client.allowance < 0;
            let is_their_turn = (slot as u64).wrapping_sub(first_tick).wrapping_add(EVALUATION_TICKS << 40)
                % EVALUATION_TICKS
                < ticks;
            if is_their_turn || client.evaluate_now || crowd_arrived && client.view.len() <= 1 {
                self.evaluate(slot);
            } else if far_stirred {
                self.send_far(slot, Vec::new());
            }
            if is_silent {
                continue;
            }
            if spawns > 0 && backlog < BACKLOG_BYTES {
                spawns -= self.catch_up(slot, BACKLOG_BYTES - backlog, spawns);
                self.fanout.turn = slot + 1;
            }
            // Movement keeps half of the budget, whatever reliable messages have taken.
            self.send_state(slot, self.clients[slot].allowance.max(refill.min(burst) / 2));
        }
        self.metrics.updates.inc_by(std::mem::take(&mut self.fanout.unreported_updates));
    }

    pub(super) fn is_silent(&self, now: Now, slot: ClientSlot) -> bool {
        self.out.endpoint.silence(now.mono, self.clients[slot].peer) > SILENCE
    }

    /// Sends whole entities: those that went stale, then those entering the view, nearest first. It leaves half
    /// of the allowance for movement, and returns how many it sent.
    fn catch_up(&mut self, slot: ClientSlot, max_bytes: usize, max_count: usize) -> usize {
        let allowance = self.clients[slot].allowance;
        let (floor, mut sent) = (allowance - (allowance / 2).min(max_bytes as i64), 0);
        let mut stale_from = 0;
        while sent < max_count && self.clients[slot].allowance > floor {
            let client = &mut self.clients[slot];
            if client.has_stale {
                let next =
                    client.view.iter_mut().enumerate().skip(stale_from).find(|(_, (_, seen))| seen.stale);
                let Some((place, (&replica, seen))) = next else {
                    client.has_stale = false;
                    continue;
                };
                (seen.stale, stale_from) = (false, place);
                self.send_spawn(slot, replica, 0);
                self.send_whole_pose(slot, replica);
                sent += 1;
            } else if let Some(net_id) = client.entering.pop() {
                sent += usize::from(
                    self.replicas.slot_of(net_id).is_some_and(|replica| self.offer(slot, replica)),
                );
            } else {
                client.entering.shrink_to(16);
                break;
            }
        }
        sent
    }

    fn send_state(&mut self, slot: ClientSlot, mut allowance: i64) {
        let (client, latest, fanout) = (&mut self.clients[slot], &self.replicas.latest, &mut self.fanout);
        let newest = |replica: &ReplicaSlot| &latest[*replica as usize];
        let mut bytes = 0;
        fanout.selected.clear();
        for (place, (replica, seen)) in client.view.iter().enumerate() {
            if newest(replica).tick >= seen.due {
                fanout.selected.push(place);
                bytes += newest(replica).bytes().len();
            }
        }
        if bytes as i64 > allowance {
            let entry = |place: &usize| client.view.get_index(*place).expect("it was just selected");
            // Waiting raises an entity's claim, so the distant are delayed and never starved.
            let urgency = |place: &usize| {
                let (replica, seen) = entry(place);
                (1 + (newest(replica).tick - seen.due).min(3600)) as f32 / (seen.distance + 1.0)
            };
            fanout.selected.sort_unstable_by(|a, b| urgency(b).total_cmp(&urgency(a)));
            let fitting =
                fanout.selected.iter().map(|place| newest(entry(place).0).bytes().len()).take_while(|len| {
                    allowance -= *len as i64;
                    allowance >= 0
                });
            let fitting = fitting.count();
            self.metrics.deferred_updates.inc_by((fanout.selected.len() - fitting) as u64);
            fanout.selected.truncate(fitting);
        }

        // Three messages to a datagram where that costs each little, and otherwise two.
        let third = (self.out.endpoint.mtu(client.peer).saturating_sub(1) / 3).saturating_sub(FRAMING_BYTES);
        let (limit, mut open) = (if third >= 400 { third } else { STATE_BYTES }, 0);
        for &place in &fanout.selected {
            let (replica, seen) = client.view.get_index_mut(place).expect("it was just selected");
            let newest = newest(replica);
            seen.due = newest.tick
                + u64::from(if seen.divisor == 1 { 1 } else { seen.divisor - newest.phase % seen.divisor });
            let source = (newest.tick, newest.worker);
            let packet =
                fanout.packets[..open].iter().position(|(held, _)| *held == source).unwrap_or_else(|| {
                    fanout.packets.resize_with(fanout.packets.len().max(open + 1), Default::default);
                    fanout.packets[open].0 = source;
                    fanout.packets[open].1.begin(MessageId::WorldState, newest.tick.wire(), newest.worker);
                    open += 1;
                    open - 1
                });
            let entry = entry_for(client.version, newest.bytes(), &mut fanout.downgraded);
            fanout.packets[packet]
                .1
                .push(entry, limit, |state| self.out.send_bytes(client, Delivery::Sequenced, state));
        }
        for (_, packet) in &mut fanout.packets[..open] {
            packet.flush(|state| self.out.send_bytes(client, Delivery::Sequenced, state));
        }
        fanout.unreported_updates += fanout.selected.len() as u64;
    }
}
