//! Working out which workers the clients need, and what to ask each for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use nebula_peers::{Peer, Topology};
use nebula_wire::glam::DVec3;
use nebula_wire::{
    ContainerRef, Grid, InterestSubscribe, Message, Now, SubscribeFlags, region_set_hash, scope_salt,
};
use nebula_world::PORTAL_REACH;

use super::client::{Client, ReplicaSlot};
use super::from_workers::FOLLOW_AFTER;
use super::interest::{EXIT_MARGIN, is_sane};
use super::replica::Replicas;
use super::routes::Routes;
use super::{Gateway, Table};

const INTERVAL: Duration = Duration::from_millis(250);
const HURRIED_INTERVAL: Duration = Duration::from_millis(15);
/// Regions are subscribed this far beyond where a client could hold an entity, so that it arrives in time.
const SUBSCRIBE_MARGIN: f64 = 32.0;
const LINGER: Duration = Duration::from_secs(3);
const SEARCH_TIME: Duration = Duration::from_secs(2);
const AUDIT_INTERVAL: Duration = Duration::from_secs(30);
/// Beyond its reach, so that the worker is linked by the time that it opens a link for the client.
const PORTAL_MARGIN: f64 = 16.0;
/// The width of a region.
const PATH_STEP: f64 = 64.0;
const MAX_LISTED: usize = u16::MAX as usize;

/// What one worker is asked for.
#[derive(Clone, Default, PartialEq)]
struct Request {
    regions: BTreeSet<u64>,
    foci: Vec<u64>,
    entities: Vec<u64>,
}

struct Sent {
    seq: u32,
    request: Request,
    audit_at: Instant,
}

pub struct Subscriptions {
    last_update: Instant,
    hurried: bool,
    /// The scopes and regions that a client's focus is in, and until when they count once it has left.
    foci: Table<(u64, u64), Instant>,
    routes: Routes,
    /// Pinned entities that have no replica, and until when every worker is asked for each.
    sought: BTreeMap<u64, Instant>,
    sent: BTreeMap<u16, Sent>,
}

impl Subscriptions {
    pub fn new(now: Now) -> Self {
        let (foci, routes, sought, sent) = Default::default();
        Self { last_update: now.mono, hurried: false, foci, routes, sought, sent }
    }

    pub fn hurry(&mut self) {
        self.hurried = true;
    }

    pub fn reroute(&mut self) {
        self.routes.doubt_all();
        self.hurried = true;
    }

    pub fn reroute_around(&mut self, container: ContainerRef, topology: &Topology) {
        self.hurried |= self.routes.doubt(container, topology);
    }

    /// The worker's copy cannot be relied on, so the next update is a full one.
    pub fn forget(&mut self, worker: u16) {
        self.sent.remove(&worker);
        self.hurried = true;
    }
}

/// Points along the way that a fast entity is about to go.
fn path_of(slot: ReplicaSlot, replicas: &Replicas) -> impl Iterator<Item = DVec3> {
    let (start, lead) = (replicas.outermost(slot).position, replicas.lead(slot).unwrap_or_default());
    let steps = (lead.length() / PATH_STEP).ceil();
    (1..=steps as u32).map(move |step| start + lead * f64::from(step) / steps).filter(is_sane)
}

impl Gateway {
    pub(super) fn update_subscriptions(&mut self, now: Now) {
        let held = &mut self.subscriptions;
        if now.mono < held.last_update + if held.hurried { HURRIED_INTERVAL } else { INTERVAL } {
            return;
        }
        (held.last_update, held.hurried) = (now.mono, false);
        held.routes.refresh(&self.topology);
        let mut requests = self.requests(now);
        // A worker that is no longer needed is asked for nothing, and its link then lapses.
        for worker in requests.keys() {
            self.links.want(now, *worker, &self.topology);
        }
        self.subscriptions.sent.keys().for_each(|worker| _ = requests.entry(*worker).or_default());
        for (worker, request) in requests {
            if self.links.is_up(Peer::Worker(worker)) {
                self.subscribe(now, worker, request);
            }
        }
    }

    /// Adds the places in other scopes that a client may soon see, and the workers that decide whether it does.
    fn look_beyond(&self, client: &Client, places: &mut Vec<(u64, DVec3)>, workers: &mut BTreeSet<u16>) {
        let Some(atlas) = self.topology.atlas() else { return };
        let mut need = |container| workers.extend(self.topology.holder(container).workers());
        if let Some(pawn) = client.session.pawn.map(|pawn| &self.replicas[pawn]).filter(|pawn| pawn.is_placed)
        {
            atlas.faces_near(pawn.scope, pawn.position, PORTAL_REACH + PORTAL_MARGIN, |portal| {
                need(portal.container)
            });
        }
        for (link, portal, scope, faces) in self.links_at_hand(client.slot()) {
            need(portal.container);
            // The far scope of a link that has only begun is not known.
            places
                .extend((link.record.far_entry != ContainerRef::None).then_some((scope, faces.there.origin)));
        }
        client.session.preparations.iter().for_each(|it| need(it.request.destination));
    }

    /// What each worker that is needed should be asked for.
    fn requests(&mut self, now: Now) -> BTreeMap<u16, Request> {
        let reach = f64::from(self.config.options.interest_radius) + EXIT_MARGIN + SUBSCRIBE_MARGIN;
        let (mut needed, mut named, mut places) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for client in self.clients.served() {
            let path = client.session.pawn.into_iter().flat_map(|pawn| path_of(pawn, &self.replicas));
            let session = &client.session;
            places.extend(
                client
                    .foci(&self.replicas)
                    .into_iter()
                    .chain(path)
                    .filter_map(|at| Some((session.scope?, at))),
            );
            self.look_beyond(client, &mut places, &mut needed);
            needed.extend(session.placing.as_ref().and_then(|placing| placing.worker));
            for net_id in client.named(&self.replicas) {
                let slot = self.replicas.slot_of(net_id);
                named.extend(slot.into_iter().flat_map(|slot| self.replicas.carriers(slot)));
                match slot.filter(|slot| Some(*slot) == session.pawn).map(|pawn| &self.replicas[pawn]) {
                    Some(pawn) => needed.extend(pawn.input_copies.iter().copied().chain([pawn.route])),
                    None => _ = named.insert(net_id),
                }
            }
        }
        let (held, topology) = (&mut self.subscriptions, &self.topology);
        for focus in places.into_iter().map(|(scope, at)| (scope, Grid::STANDARD.region(at))) {
            if held.foci.insert(focus, now.mono + LINGER).is_none() {
                held.routes.count(focus, reach, true, topology);
            }
        }
        let left: Vec<(u64, u64)> =
            held.foci.iter().filter(|(_, until)| now.mono >= **until).map(|(focus, _)| *focus).collect();
        for focus in left {
            held.foci.swap_remove(&focus);
            held.routes.count(focus, reach, false, topology);
        }

        let unfound = named.iter().filter(|net_id| self.replicas.slot_of(**net_id).is_none());
        held.sought = unfound
            .map(|net_id| (*net_id, held.sought.get(net_id).copied().unwrap_or(now.mono + SEARCH_TIME)))
            .collect();
        if held.sought.values().any(|until| now.mono < *until) {
            needed.extend(topology.mirror().workers.values().map(|row| row.index));
        }
        // A vehicle can be far from its driver's pawn, and so about to cross to a worker that nothing else needs.
        for replica in
            named.iter().filter_map(|net_id| self.replicas.slot_of(*net_id)).map(|slot| &self.replicas[slot])
        {
            needed.extend(replica.input_copies.iter().copied().chain([replica.route]));
        }
        for replica in self.replicas.unsettled.iter().map(|slot| &self.replicas[*slot]) {
            if let Some(transit) = replica.transit.filter(|transit| {
                transit.casualty.is_some() || !transit.link_lost && now.mono >= transit.since + FOLLOW_AFTER
            }) {
                needed.insert(transit.to);
                named.insert(replica.net_id);
            }
        }
        let wide = topology
            .mirror()
            .workers
            .values()
            .filter(|row| row.wide_entities && !self.clients.by_id.is_empty());
        let wide: Vec<u16> = wide.map(|row| row.index).collect();
        // A wide entity can cross to any worker, which must then know the foci before its row says that it has one.
        let mut foci: Vec<u64> = held
            .foci
            .keys()
            .filter(|_| !wide.is_empty())
            .map(|(scope, region)| region ^ scope_salt(*scope))
            .take(MAX_LISTED)
            .collect();
        foci.sort_unstable();
        held.routes.by_worker.retain(|_, regions| !regions.is_empty());
        let entities: Vec<u64> = named.into_iter().take(MAX_LISTED).collect();
        // The worker of a leased interior has its riders wherever the carrier goes.
        let mut interiors: BTreeMap<u16, BTreeSet<u64>> = BTreeMap::new();
        for (carrier, worker) in topology.interiors() {
            let Some(slot) = self.replicas.slot_of(carrier).filter(|slot| self.replicas[*slot].is_placed)
            else {
                continue;
            };
            let (regions, outermost) = (interiors.entry(worker).or_default(), self.replicas.outermost(slot));
            let (position, salt) = (outermost.position, scope_salt(outermost.scope));
            for point in path_of(slot, &self.replicas).chain([position]).filter(is_sane) {
                Grid::STANDARD.around(point, PATH_STEP, |region| _ = regions.insert(region ^ salt));
            }
        }
        needed.extend(interiors.keys());
        let request = |worker: u16| {
            let mut regions = held.routes.by_worker.get(&worker).cloned().unwrap_or_default();
            regions.extend(interiors.get(&worker).into_iter().flatten());
            (worker, Request { regions, foci: foci.clone(), entities: entities.clone() })
        };
        needed.into_iter().chain(wide).chain(held.routes.by_worker.keys().copied()).map(request).collect()
    }

    fn subscribe(&mut self, now: Now, worker: u16, request: Request) {
        let last = self.subscriptions.sent.get(&worker);
        let base = last.filter(|sent| now.mono < sent.audit_at);
        if base.is_some_and(|sent| sent.request == request) {
            return;
        }
        let (nothing, base_seq) = (BTreeSet::new(), last.map_or(0, |sent| sent.seq));
        let old = base.map_or(&nothing, |sent| &sent.request.regions);
        let added = request.regions.difference(old).map(|region| (*region, true));
        let changes: Vec<(u64, bool)> =
            added.chain(old.difference(&request.regions).map(|region| (*region, false))).collect();
        let parts = changes.len().div_ceil(InterestSubscribe::MAX_CHANGES).max(1);
        for part in 0..parts {
            let changes = changes
                .iter()
                .skip(part * InterestSubscribe::MAX_CHANGES)
                .take(InterestSubscribe::MAX_CHANGES);
            let regions = |added: bool| {
                changes.clone().filter(|change| change.1 == added).map(|change| change.0).collect()
            };
            let is_last = part + 1 == parts;
            let update = InterestSubscribe {
                seq: base_seq.wrapping_add(1),
                base_seq,
                grid: Grid::STANDARD,
                flags: SubscribeFlags(0)
                    .with(SubscribeFlags::FULL, base.is_none())
                    .with(SubscribeFlags::COMMIT, is_last),
                add: regions(true),
                remove: regions(false),
                foci: if is_last { request.foci.clone() } else { Vec::new() },
                entities: if is_last { request.entities.clone() } else { Vec::new() },
                set_count: request.regions.len() as u32,
                set_hash: region_set_hash(&request.regions),
            };
            self.links.send(Peer::Worker(worker), &Message::InterestSubscribe(update));
        }
        let audit_at = base.map_or(now.mono + AUDIT_INTERVAL, |sent| sent.audit_at);
        self.subscriptions.sent.insert(worker, Sent { seq: base_seq.wrapping_add(1), request, audit_at });
    }
}
