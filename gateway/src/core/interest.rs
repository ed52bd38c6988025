//! Deciding which entities each client holds, and how often it hears of each.

use nebula_transport::Delivery;
use nebula_wire::glam::DVec3;
use nebula_wire::mesh::FocusMode;
use nebula_wire::{EntityDespawn, Grid, Message, Priority, TICK_SECONDS, Tick, scope_salt};
use smallvec::SmallVec;

use super::Gateway;
use super::client::{Client, ClientSlot, ReplicaSlot, Seen};
use super::paces::APPROACH_METRES;
use super::replica::{Replica, Replicas};

/// An entity leaves once it has been this far outside its radius for this long.
pub const EXIT_MARGIN: f64 = 16.0;
const EXIT_TICKS: u64 = 60;
const MAX_HINT_DISTANCE: f64 = 60.0;
const NEAR: f32 = 30.0;
const MIDDLE: f32 = 80.0;
/// In metres. A fast entity is sent more often than its tier, so that it goes no further between updates.
const MAX_TRAVEL: f32 = 4.0;
/// Up to this many new entities a tick are offered to clients at once. More wait for the next evaluation.
pub const PROMPT_OFFERS: u32 = 64;
const MAX_PAST_VIEWS: usize = 2048;

/// The places that a client sees from, in its own scope.
pub type Foci = SmallVec<[DVec3; 9]>;

/// The bound keeps the arithmetic on regions finite, whatever point was asked for.
pub fn is_sane(focus: &DVec3) -> bool {
    focus.is_finite() && focus.abs().max_element() < 1e12
}

impl Client {
    pub fn foci(&self, replicas: &Replicas) -> Foci {
        let placed = self.session.pawn.filter(|pawn| self.has_sight_of(&replicas[*pawn]));
        let pawn = placed.map(|pawn| replicas[pawn].position);
        let ahead = placed.and_then(|pawn| Some(replicas[pawn].position + replicas.lead(pawn)?));
        let Some(view) = self.session.policy.as_ref().map(|policy| &policy.view) else { return Foci::new() };
        let hint = self.hint.point.and_then(|point| match view.focus_mode {
            FocusMode::FREE => Some(point),
            FocusMode::PAWN_CLAMPED => {
                pawn.map(|pawn| pawn + (point - pawn).clamp_length_max(MAX_HINT_DISTANCE))
            }
            _ => None,
        });
        pawn.into_iter().chain(ahead).chain(hint).chain(view.foci.iter().copied()).filter(is_sane).collect()
    }

    /// The net ids of what it holds at any distance: its pawn, what it drives and what the game pins.
    pub fn named<'c>(&'c self, replicas: &'c Replicas) -> impl Iterator<Item = u64> + 'c {
        let pinned = self.session.policy.iter().flat_map(|policy| &policy.view.pinned);
        pinned.chain(&self.session.driven).copied().chain(self.session.pawn.map(|pawn| replicas[pawn].net_id))
    }

    /// Until the game has said what is hidden from a player, only the default group is known not to be.
    pub fn may_see_group(&self, group: u8) -> bool {
        self.session.policy.as_ref().map_or(group == 0, |policy| !policy.view.hides(group))
    }
}

/// One client's point of view.
struct Viewer<'a> {
    client: &'a Client,
    replicas: &'a Replicas,
    foci: Foci,
    radius: f64,
    is_unthinned: bool,
}

enum Standing {
    Forbidden,
    /// The distance, and whether that is within the entity's radius, almost so, or only within the margin beyond.
    Inside(f32),
    Approaching(f32),
    Margin(f32),
    Outside(f32),
}

impl Viewer<'_> {
    #[inline]
    fn judge(&self, replica: &Replica) -> Standing {
        let session = &self.client.session;
        let is_own = session.policy.is_some() && self.is_own(replica);
        if !self.client.has_sight_of(replica)
            || !is_own && !self.client.may_see_group(replica.outline.interest_group)
        {
            return Standing::Forbidden;
        } else if session.scope != Some(replica.scope) {
            return self.judge_through_windows(replica);
        }
        let distance = self
            .foci
            .iter()
            .map(|focus| focus.distance_squared(replica.position))
            .fold(f64::INFINITY, f64::min)
            .sqrt();
        let radius = replica.radius().map_or(self.radius, f64::from);
        let is_pinned = || {
            let pinned = session.policy.iter().flat_map(|policy| &policy.view.pinned);
            pinned.clone().any(|net_id| *net_id == replica.net_id) || self.carries(replica, pinned.copied())
        };
        match distance {
            _ if is_own => Standing::Inside(0.0),
            // A rider comes and goes with its carrier.
            _ if replica.carrier().is_some() => Standing::Inside(distance as f32),
            _ if distance <= radius || replica.is_always_relevant() || is_pinned() => {
                Standing::Inside(distance as f32)
            }
            _ if distance <= radius + APPROACH_METRES => Standing::Approaching(distance as f32),
            _ if distance <= radius + EXIT_MARGIN => Standing::Margin(distance as f32),
            _ => Standing::Outside(distance as f32),
        }
    }

    fn judge_through_windows(&self, replica: &Replica) -> Standing {
        let windows = self.client.windows.iter().filter(|window| window.scope == replica.scope);
        let showing =
            windows.filter(|window| replica.carrier().is_some() || window.faces.shows(replica.position));
        let nearest = showing.map(|window| window.distance_to(replica.position) as f32).reduce(f32::min);
        nearest.map_or(Standing::Outside(f32::INFINITY), Standing::Inside)
    }

    /// Whether the client steers it, or something aboard it.
    #[inline]
    fn is_own(&self, replica: &Replica) -> bool {
        let session = &self.client.session;
        let pawn = session.pawn.into_iter().map(|pawn| self.replicas[pawn].net_id);
        replica.is_steered_by(session.client_id)
            || self.carries(replica, pawn.chain(session.driven.iter().copied()))
    }

    #[inline]
    fn carries(&self, carrier: &Replica, net_ids: impl Iterator<Item = u64>) -> bool {
        !self.replicas.aboard.is_empty()
            && !self.replicas.riders(carrier.net_id).is_empty()
            && net_ids
                .filter_map(|net_id| self.replicas.slot_of(net_id))
                .any(|rider| self.replicas.carriers(rider).any(|net_id| net_id == carrier.net_id))
    }

    /// Ticks for each update. 0 is none.
    fn divisor(&self, replica: &Replica, distance: f32) -> u8 {
        let tiers = match replica.outline.interest_flags.priority() {
            _ if self.is_unthinned || self.is_own(replica) => return 1,
            Priority::High => [1, 1, 4],
            Priority::Normal => [1, 4, 12],
            Priority::Low => [4, 12, 12],
            Priority::Background => [4, 0, 0],
        };
        let tier = tiers[usize::from(distance > NEAR) + usize::from(distance > MIDDLE)];
        let most = MAX_TRAVEL / (replica.transform.velocity.length() * TICK_SECONDS);
        // Only these divide the cycle of `Latest::phase`.
        [12, 6, 4, 3, 2]
            .into_iter()
            .find(|ticks| *ticks <= tier && f32::from(*ticks) <= most)
            .unwrap_or(tier.min(1))
    }
}

impl Gateway {
    fn viewer(&self, slot: ClientSlot) -> Viewer<'_> {
        let client = &self.clients[slot];
        Viewer {
            client,
            replicas: &self.replicas,
            is_unthinned: self.config.options.no_rate_tiers,
            foci: client.foci(&self.replicas),
            radius: self.config.options.interest_radius.into(),
        }
    }

    /// Removes from a client's view what no longer belongs in it, and queues what now does.
    pub(super) fn evaluate(&mut self, slot: ClientSlot) {
        self.follow_pawn(slot);
        self.update_windows(slot);
        let mut view = std::mem::take(&mut self.clients[slot].view);
        let (mut entering, mut leaving) = (std::mem::take(&mut self.fanout.candidates), Vec::new());
        let mut is_held = std::mem::take(&mut self.fanout.is_held);
        is_held.resize(self.replicas.slot_count(), false);
        let (viewer, present) = (self.viewer(slot), self.clock.tick());
        view.keys().for_each(|held| self.replicas[*held].touch());
        for (&replica_slot, seen) in &mut view {
            is_held[replica_slot as usize] = true;
            let replica = &self.replicas[replica_slot];
            (seen.distance, seen.leaves_at) = match viewer.judge(replica) {
                Standing::Inside(distance) | Standing::Approaching(distance) | Standing::Margin(distance) => {
                    (distance, None)
                }
                Standing::Outside(distance) => (distance, seen.leaves_at.or(Some(present + EXIT_TICKS))),
                Standing::Forbidden => (f32::INFINITY, Some(present)),
            };
            if seen.leaves_at.is_some_and(|at| present >= at) {
                leaving.push(replica_slot);
            }
            seen.retier(viewer.divisor(replica, seen.distance), present);
        }

        let mut near = Vec::with_capacity(view.len());
        let mut consider = |other: ReplicaSlot| near.extend((!is_held[other as usize]).then_some(other));
        let scope = viewer.client.session.scope;
        let around =
            viewer.foci.iter().filter_map(|focus| Some((scope?, *focus, viewer.radius + APPROACH_METRES)));
        let beyond = viewer.client.windows.iter().map(|window| {
            let (min, max) = window.faces.window();
            (window.scope, min.midpoint(max), min.distance(max) / 2.0)
        });
        for (scope, middle, radius) in around.chain(beyond) {
            Grid::STANDARD.around(middle, radius, |region| {
                self.replicas.in_region(region ^ scope_salt(scope)).iter().copied().for_each(&mut consider)
            });
        }
        let named = viewer.client.named(&self.replicas).filter_map(|net_id| self.replicas.slot_of(net_id));
        let riders = view.keys().filter(|_| !self.replicas.aboard.is_empty());
        let riders = riders.flat_map(|held| self.replicas.riders(self.replicas[*held].net_id));
        let wide = scope.into_iter().flat_map(|scope| self.replicas.wide_in(scope));
        named.chain(riders.copied()).chain(wide).for_each(consider);
        view.keys().for_each(|held| is_held[*held as usize] = false);
        near.iter().for_each(|other| self.replicas[*other].touch());
        near.retain(|other| {
            let standing = viewer.judge(&self.replicas[*other]);
            if let Standing::Inside(distance) = standing {
                entering.push((distance, self.replicas[*other].net_id));
            }
            matches!(standing, Standing::Inside(_) | Standing::Approaching(_))
        });
        entering.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));

        let foci = viewer.foci;
        let client = &mut self.clients[slot];
        let client_id = client.session.client_id;
        let is_driven = |net_id: &u64| {
            self.replicas.slot_of(*net_id).is_some_and(|slot| self.replicas[slot].is_driven_by(client_id))
        };
        client.session.driven.retain(is_driven);
        client.entering.clear();
        client.entering.extend(entering.drain(..).map(|(_, net_id)| net_id));
        (client.view, client.evaluate_now, self.fanout.candidates) = (view, false, entering);
        self.fanout.is_held = is_held;
        near.into_iter().for_each(|replica_slot| self.need_every_tick(replica_slot));
        for replica_slot in leaving {
            self.drop_from_view(slot, replica_slot);
        }
        self.ask_to_prepare(slot);
        self.update_rows(slot, &foci);
        self.evaluate_far(slot, &foci);
    }

    /// Shows an entity to a client if it belongs in its view now. Returns whether it did.
    pub(super) fn offer(&mut self, slot: ClientSlot, replica: ReplicaSlot) -> bool {
        let Standing::Inside(distance) = self.viewer(slot).judge(&self.replicas[replica]) else {
            return false;
        };
        self.show(slot, replica, distance)
    }

    /// So that what an entity does on its first tick, such as a call, is not lost on those near it.
    pub(super) fn offer_new_replica(&mut self, replica: ReplicaSlot) {
        self.fanout.new_replicas += 1;
        if self.fanout.new_replicas > PROMPT_OFFERS {
            return;
        }
        for slot in self.clients.slots() {
            // A client with a queue is being sent the nearest first, and gets this one in its turn.
            if self.clients.get(slot).is_some_and(|client| {
                client.is_served() && !client.behind && client.entering.is_empty() && !client.evaluate_now
            }) {
                self.offer(slot, replica);
            }
        }
    }

    pub(super) fn offer_to_driver(&mut self, replica: ReplicaSlot) {
        if let Some(&slot) = self.clients.by_id.get(&self.replicas[replica].driver_client_id) {
            self.clients[slot].evaluate_now = true;
            self.note_driving(slot, replica);
            self.offer(slot, replica);
        }
    }

    fn note_driving(&mut self, slot: ClientSlot, replica: ReplicaSlot) {
        let (session, replica) = (&mut self.clients[slot].session, &self.replicas[replica]);
        if replica.is_driven_by(session.client_id) && !session.driven.contains(&replica.net_id) {
            session.driven.push(replica.net_id);
            self.subscriptions.hurry();
        }
    }

    /// Puts an entity in a client's view, unless it is there. Returns whether it did.
    pub(super) fn show(&mut self, slot: ClientSlot, replica_slot: ReplicaSlot, distance: f32) -> bool {
        let replica = &self.replicas[replica_slot];
        if self.clients[slot].view.contains_key(&replica_slot)
            || !self.clients[slot].has_sight_of(replica)
            || replica.is_adrift
            || !self.has_carrier(slot, replica_slot)
        {
            return false;
        }
        self.replicas.catch_up_pose(replica_slot);
        let replica = &self.replicas[replica_slot];
        let divisor = self.viewer(slot).divisor(replica, distance);
        let client = &mut self.clients[slot];
        client
            .entering
            .extend(self.replicas.riders(replica.net_id).iter().map(|rider| self.replicas[*rider].net_id));
        let view_seq = client.past_views.remove(&replica.net_id).unwrap_or(0).wrapping_add(1).max(1);
        let due = if divisor == 0 { Tick(u64::MAX) } else { replica.tick.unwrap_or_default() + 1 };
        client.view.insert(
            replica_slot,
            Seen {
                due,
                divisor,
                view_seq,
                distance,
                leaves_at: None,
                stale: false,
                handle: None,
                base: Tick(0),
            },
        );
        client.far.swap_remove(&replica.net_id);
        self.replicas[replica_slot].observers.push(slot);
        self.need_every_tick(replica_slot);
        self.note_driving(slot, replica_slot);
        self.send_spawn(slot, replica_slot, view_seq);
        true
    }

    pub(super) fn drop_from_view(&mut self, slot: ClientSlot, replica: ReplicaSlot) {
        self.replicas[replica].observers.retain(|observer| *observer != slot);
        self.hide(slot, replica);
    }

    /// Takes an entity out of a client's view, after its riders. The caller takes the client out of the entity's observers.
    pub(super) fn hide(&mut self, slot: ClientSlot, replica_slot: ReplicaSlot) {
        let Some(Seen { view_seq, handle, .. }) = self.clients[slot].view.swap_remove(&replica_slot) else {
            return;
        };
        let net_id = self.replicas[replica_slot].net_id;
        for index in 0..self.replicas.riders(net_id).len() {
            let rider = self.replicas.riders(net_id)[index];
            if self.clients[slot].view.contains_key(&rider) {
                self.drop_from_view(slot, rider);
            }
        }
        let (client, replica) = (&mut self.clients[slot], &self.replicas[replica_slot]);
        if let Some((handles, handle)) = client.handles.as_mut().zip(handle) {
            handles.release(handle, self.replicas.track(replica_slot).expect("it was sent under the handle"));
        }
        // Counting from 1 again is safe, since a despawn and the next spawn share one ordered channel.
        if client.past_views.len() == MAX_PAST_VIEWS {
            client.past_views.clear();
        }
        client.past_views.insert(replica.net_id, view_seq);
        let despawn =
            EntityDespawn { net_id: replica.net_id, epoch: replica.epoch, view_seq, takes_riders: None };
        self.out.send(client, Delivery::Reliable, &Message::EntityDespawn(despawn));
    }
}

impl Seen {
    fn retier(&mut self, divisor: u8, present: Tick) {
        if divisor == 0 {
            self.due = Tick(u64::MAX);
        } else if divisor != self.divisor {
            self.due = self.due.min(present + 1);
        }
        self.divisor = divisor;
    }
}
