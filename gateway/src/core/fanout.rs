//! Once a tick: giving each client what is new, within its budget.

use std::collections::BTreeMap;
use std::iter::Chain;
use std::ops::Range;
use std::time::{Duration, Instant};

use nebula_wire::compact::Packer;
use nebula_wire::{Now, StatePacket, Tick};

use super::client::ClientSlot;
use super::interest::PROMPT_OFFERS;
use super::movement::Drafts;
use super::{Gateway, Outboxes};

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
/// A pass is made in slices of about a fifth of a millisecond, between which inputs go on to workers. The unit is
/// the work of sending one movement.
const SLICE_WORK: usize = 2000;
const CLIENT_WORK: usize = 60;

/// One round of all the clients.
struct Pass {
    slots: Chain<Range<ClientSlot>, Range<ClientSlot>>,
    /// When the first of the state that it passes on was read.
    state_since: Option<Instant>,
    /// What each client's allowance gains, and the most that it holds.
    refill: i64,
    burst: i64,
    /// The ticks since the last pass.
    first_tick: u64,
    ticks: u64,
    /// Those who have just joined are waiting for exactly this crowd.
    crowd_arrived: bool,
    far_stirred: bool,
    spawns: usize,
}

pub struct Fanout {
    due: Instant,
    gathering_since: Option<Instant>,
    pass: Option<Pass>,
    last_pass: Instant,
    last_tick: Tick,
    /// The last tick that each linked worker has ended.
    ended: BTreeMap<u16, Tick>,
    /// The client that is first in line for spawns.
    turn: usize,
    pub new_replicas: u32,
    pub unreported_updates: u64,

    /// By tick and worker.
    pub packets: Drafts<(Tick, u16), StatePacket>,
    pub packers: Drafts<Tick, Packer>,
    /// Places in the view of the client that is being served.
    pub selected: Vec<usize>,
    /// By replica: whether the client that is being evaluated holds it. All false otherwise.
    pub is_held: Vec<bool>,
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
            gathering_since: None,
            pass: None,
            last_pass: now.mono,
            last_tick: Tick::at(now.wall),
            ended: BTreeMap::new(),
            turn: 0,
            new_replicas: 0,
            unreported_updates: 0,
            packets: Drafts::default(),
            packers: Drafts::default(),
            selected: Vec::new(),
            is_held: Vec::new(),
            candidates: Vec::new(),
            single: StatePacket::default(),
            entry: Vec::new(),
            downgraded: Vec::new(),
            message: Vec::new(),
        }
    }

    pub fn due(&self) -> Instant {
        if self.is_serving() { self.last_pass } else { self.due }
    }

    pub fn is_serving(&self) -> bool {
        self.pass.is_some()
    }

    /// Whether what is queued for a client waits to share the datagrams of a tick's state.
    pub fn holds_back(&self) -> bool {
        self.gathering_since.is_some() || self.is_serving()
    }

    #[inline]
    pub fn on_state(&mut self, now: Now) {
        self.gather(now, WAIT_FOR_TICK_END);
    }

    pub fn on_tick_end(&mut self, now: Now, worker: u16, tick: Tick) {
        self.ended.insert(worker, tick);
        let all_ended = self.ended.values().all(|ended| *ended >= tick);
        self.gather(now, if all_ended { Duration::ZERO } else { WAIT_FOR_WORKERS });
    }

    pub fn forget(&mut self, worker: u16) {
        self.ended.remove(&worker);
    }

    #[inline]
    fn gather(&mut self, now: Now, wait: Duration) {
        self.due = self.due.min(now.mono + wait);
        self.gathering_since.get_or_insert(now.mono);
    }
}

impl Gateway {
    fn begin_pass(&mut self, now: Now) -> Pass {
        let (fanout, present) = (&mut self.fanout, self.clock.tick());
        let (rate, count) =
            (f64::from(self.config.options.client_bytes_per_second), self.clients.slots().len());
        let pass = Pass {
            slots: (fanout.turn..count).chain(0..fanout.turn.min(count)),
            state_since: fanout.gathering_since.take(),
            refill: ((now.mono - fanout.last_pass).as_secs_f64() * rate) as i64,
            burst: (rate / 10.0) as i64,
            first_tick: fanout.last_tick.0 + 1,
            ticks: (present - fanout.last_tick).max(0) as u64,
            crowd_arrived: std::mem::take(&mut fanout.new_replicas) > PROMPT_OFFERS,
            far_stirred: std::mem::take(&mut self.far.stirred),
            spawns: SPAWNS_PER_PASS,
        };
        (fanout.due, fanout.last_pass, fanout.last_tick) = (now.mono + IDLE_INTERVAL, now.mono, present);
        pass
    }

    /// Serves the next few clients of a pass that is due or under way. Returns whether that ended the pass.
    pub(super) fn serve_some(&mut self, now: Now, out: &mut Outboxes) -> bool {
        let under_way = self.fanout.pass.take();
        let Some(mut pass) = under_way.or_else(|| {
            (now.mono >= self.fanout.due && !self.is_behind_workers()).then(|| self.begin_pass(now))
        }) else {
            return false;
        };
        out.state_since = pass.state_since;
        let mut work = 0;
        while let Some(slot) = pass.slots.next() {
            if self.clients.get(slot).is_some_and(|client| client.is_served()) {
                work += CLIENT_WORK + self.serve(now, slot, &mut pass);
                self.flush_client(now, slot, &mut out.clients);
            }
            if work >= SLICE_WORK {
                self.fanout.pass = Some(pass);
                return false;
            }
        }
        self.metrics.updates.inc_by(std::mem::take(&mut self.fanout.unreported_updates));
        true
    }

    /// Returns how many movements it sent.
    fn serve(&mut self, now: Now, slot: ClientSlot, pass: &mut Pass) -> usize {
        let Pass { refill, burst, .. } = *pass;
        let (backlog, is_silent) =
            (self.out.endpoint.unacked_bytes(self.clients[slot].peer), self.is_silent(now, slot));
        let client = &mut self.clients[slot];
        // Reliable messages are never refused, so they can overdraw it.
        client.allowance = client.allowance.saturating_add(refill).clamp(-burst, burst);
        client.behind = is_silent || backlog > 2 * BACKLOG_BYTES || client.allowance < 0;
        let is_their_turn = (slot as u64).wrapping_sub(pass.first_tick).wrapping_add(EVALUATION_TICKS << 40)
            % EVALUATION_TICKS
            < pass.ticks;
        if is_their_turn || client.evaluate_now || pass.crowd_arrived && client.view.len() <= 1 {
            self.evaluate(slot);
        } else if pass.far_stirred {
            self.send_far(slot, Vec::new());
        }
        if is_silent {
            return 0;
        }
        if pass.spawns > 0 && backlog < BACKLOG_BYTES {
            pass.spawns -= self.catch_up(slot, BACKLOG_BYTES - backlog, pass.spawns);
            self.fanout.turn = slot + 1;
        }
        // Movement keeps half of the budget, whatever reliable messages have taken.
        let sent = self.send_movement(slot, self.clients[slot].allowance.max(refill.min(burst) / 2));
        self.fanout.unreported_updates += sent as u64;
        sent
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
}
