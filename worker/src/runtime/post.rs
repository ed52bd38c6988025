//! What game code sends to other entities and to areas. It is queued, so that no handler runs inside another.

use std::collections::{BTreeSet, VecDeque};

use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::Now;
use nebula_wire::glam::DVec3;

use super::Worker;
use super::lateral::{Lateral, Notice, Query};
use super::letters::{Enclosure, Letter};
use crate::sdk::handlers::Route;
use crate::sdk::{Address, Packed};
use crate::stage::{Strike, Vantage, Whereabouts};

const MAX_QUEUED: usize = 65_536;
/// Calls that answer each other go on in the next tick.
const MAX_ROUNDS: usize = 4;
/// The ghost band reaches further than this, so a ray that skips it misses nobody.
const MIN_RAY_STEP_METRES: f64 = 2.0;
/// An entity can be this far outside the containers of the worker that has it.
const AREA_MARGIN_METRES: f64 = 8.0;

pub(crate) enum Mail {
    /// `asked` is the call's id, if its outcome is wanted.
    Letter {
        from: Whereabouts,
        to: Address,
        call: Packed,
        asked: Option<u64>,
    },
    Notice {
        scope: u64,
        centre: DVec3,
        radius: f64,
        call: Packed,
        sequenced: bool,
        query: Option<(Whereabouts, u64)>,
    },
    Request {
        from: Whereabouts,
        id: u64,
        call: Packed,
    },
    Response {
        to: Whereabouts,
        id: u64,
        response: Vec<u8>,
    },
    /// It has been tested against this worker's entities.
    Strike(Strike),
    Store(super::StoreMail),
    Wish(super::Wish),
    Journey(Box<super::Journey>),
}

#[derive(Default)]
pub(crate) struct Post {
    queue: VecDeque<Mail>,
    overflowed: u64,
    worker: u16,
    sequence: u64,
}

impl Post {
    /// Call ids start at a random place, as an earlier worker with this index may have calls about.
    pub fn new(seed: u64) -> Self {
        Self { sequence: seed, ..Self::default() }
    }

    pub fn set_worker(&mut self, index: u16) {
        self.worker = index;
    }

    pub fn next_id(&mut self) -> u64 {
        self.sequence = self.sequence.wrapping_add(1);
        u64::from(self.worker) << 48 | self.sequence & ((1 << 48) - 1)
    }

    pub fn push(&mut self, mail: Mail) {
        match self.queue.len() < MAX_QUEUED {
            true => self.queue.push_back(mail),
            false => self.overflowed += 1,
        }
    }
}

impl Worker {
    pub(super) fn deliver_mail(&mut self, now: Now) {
        for _ in 0..MAX_ROUNDS {
            for _ in 0..self.post.queue.len() {
                match self.post.queue.pop_front().expect("it was counted") {
                    Mail::Letter { from, to, call, asked } => {
                        let letter = Letter::new(self.here(from), call, Enclosure::Message, asked);
                        self.address_letter(now, to, letter);
                    }
                    Mail::Notice { scope, centre, radius, call, sequenced, query } => {
                        let workers = self.workers_around(scope, centre, radius + AREA_MARGIN_METRES);
                        let query = query.map(|(from, id)| Query {
                            from: self.here(from),
                            id,
                            of: workers.len() as u16,
                        });
                        let notice = Notice::new(scope, &call, query);
                        workers
                            .into_iter()
                            .for_each(|worker| self.send_notice(now, worker, &notice, sequenced));
                    }
                    Mail::Wish(wish) => self.wish(wish),
                    Mail::Journey(journey) => self.begin_journey(*journey),
                    Mail::Store(mail) => self.on_store_mail(mail),
                    Mail::Request { from, id, call } => self.start_request(now, self.here(from), id, call),
                    Mail::Response { to, id, response } => self.respond(now, to, id, response),
                    Mail::Strike(mut strike) => {
                        strike.from = self.here(strike.from);
                        strike.victims.iter_mut().for_each(|victim| *victim = self.here(*victim));
                        self.relay_strike(now, strike);
                    }
                }
            }
        }
        self.metrics.mail_queue_full.inc_by(std::mem::take(&mut self.post.overflowed));
    }

    fn here(&self, entity: Whereabouts) -> Whereabouts {
        Whereabouts { worker: if entity.worker == 0 { self.links.me.index } else { entity.worker }, ..entity }
    }

    /// A part of the area that nobody has counts as worker 0.
    fn workers_around(&self, scope: u64, centre: DVec3, radius: f64) -> BTreeSet<u16> {
        let mut workers = BTreeSet::new();
        if let Some(world) = self.topology.atlas().filter(|_| centre.is_finite()) {
            let mut add = |container| {
                let holder = self.topology.holder(container);
                workers.extend(holder.outgoing.into_iter().chain([holder.worker.unwrap_or(0)]));
            };
            world.container_at(scope, centre).into_iter().for_each(&mut add);
            world.overlapping(scope, centre - radius, centre + radius, add);
        }
        workers.extend(self.holds.leased_near(scope, centre, radius));
        workers.extend(workers.is_empty().then_some(0));
        workers
    }

    fn send_notice(&mut self, now: Now, worker: u16, notice: &Notice<'_>, sequenced: bool) {
        if worker == self.links.me.index {
            return self.on_notice(now, notice);
        }
        if worker == 0 {
            return self.answer_query(now, notice, None);
        }
        let message = Lateral::Notice(notice.clone());
        self.links.want(now, worker, &self.topology);
        match sequenced {
            true => self.links.send_to_all([Peer::Worker(worker)], Delivery::Sequenced, &message),
            false => self.pass_on(worker, &message),
        }
    }

    pub(super) fn on_notice(&mut self, now: Now, notice: &Notice<'_>) {
        let (game, route) = (self.game.clone(), notice.query.map_or(Route::Notice, |_| Route::Query));
        let handler = game.handlers.of_area(route, (notice.behavior, notice.method_hash));
        let answer = handler.zip(self.topology.atlas().cloned()).and_then(|(handle, world)| {
            let site = world.authored(notice.scope).next()?;
            self.with_scene(self.tick, site, &world, |mut scene| handle(&mut scene, notice.args))?.ok()
        });
        if answer.is_none() {
            self.metrics.bad_call.inc();
        }
        self.answer_query(now, notice, answer);
    }

    fn answer_query(&mut self, now: Now, notice: &Notice<'_>, answer: Option<Vec<u8>>) {
        if let Some(Query { from, id, of }) = notice.query {
            let args = answer.filter(|bytes| bytes.len() < Packed::MAX_ARGS);
            let enclosure = Enclosure::Answer { id, of, is_given: args.is_some() };
            let call = Packed { args: args.unwrap_or_default(), ..Packed::default() };
            self.send_letter(now, from, Letter::new(Whereabouts::default(), call, enclosure, None));
        }
    }

    pub(super) fn on_strike(&mut self, now: Now, mut strike: Strike) {
        if let Some(world) = self.topology.atlas() {
            let tick = strike.reach.tick;
            strike.search(Vantage { entities: &self.entities, world, tick }, self.links.me.index);
        }
        self.relay_strike(now, strike);
    }

    /// Passes a strike to the next worker that it reaches into or, if there is none, claims its victims.
    fn relay_strike(&mut self, now: Now, mut strike: Strike) {
        strike.visited.push(self.links.me.index);
        while let Some(next) = self.next_in_reach(&strike) {
            self.links.want(now, next, &self.topology);
            if self.courier.send(&mut self.links, next, &Lateral::Strike(strike.clone())).is_some() {
                return;
            }
            self.metrics.forward_queue_full.inc();
            strike.visited.push(next);
        }
        if let Some(onward) = strike.onward.filter(|_| strike.victims.is_empty()) {
            return self.on_strike(now, Strike::new(strike.from, onward, strike.call));
        }
        for victim in strike.victims {
            let claim = Letter::new(strike.from, strike.call.clone(), Enclosure::Hit(strike.reach), None);
            self.send_letter(now, victim, claim);
        }
    }

    fn next_in_reach(&self, strike: &Strike) -> Option<u16> {
        let (world, reach) = (self.topology.atlas()?, strike.reach);
        let is_new = |worker: &u16| *worker != 0 && !strike.visited.contains(worker);
        if !reach.is_ray() {
            return self.workers_around(reach.scope, reach.origin, reach.range).into_iter().find(is_new);
        }
        let mut along = 0.0_f64;
        loop {
            let point = reach.origin + reach.direction * along.min(strike.length);
            let container = world.container_at(reach.scope, point)?;
            let holder = self.topology.holder(container);
            let next = holder.outgoing.into_iter().chain(holder.worker).find(is_new);
            if next.is_some() || along >= strike.length {
                return next;
            }
            along += world.clearance(container, point).max(MIN_RAY_STEP_METRES);
        }
    }
}
