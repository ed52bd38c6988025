//! Getting a welcomed client its pawn.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nebula_api::{ScopeState, ToLedger};
use nebula_peers::Peer;
use nebula_wire::glam::DVec3;
use nebula_wire::mesh::{NotAdmitted, PlayerView};
use nebula_wire::{ContainerRef, HoldReason, JoinState, JoinStatus, Message, Now, RejectCode, SpawnPlayer};
use nebula_world::scope_id;

use super::Gateway;
use super::admission::Refusal;
use super::client::{ClientSlot, ReplicaSlot};
use super::scopes::Leftover;

/// Asking again is harmless: the ledger names the same worker, and that makes one pawn.
const RETRY: Duration = Duration::from_secs(1);
const RETRY_IN_LINE: Duration = Duration::from_secs(5);
/// A pawn that seems lost may have been handed over just before, and be about to show up.
const RECOVERY_PAUSE: Duration = Duration::from_millis(500);

pub struct Placing {
    /// None while there is nowhere to make a pawn, when only one that exists is claimed.
    container: Option<ContainerRef>,
    pub worker: Option<u16>,
    /// The claim is yet to be sent, as the worker's link is not up.
    unsent: bool,
    /// It is in that worker's line. The ledger does not know, and might name another, which would make a second pawn.
    in_line: bool,
    retry_at: Instant,
}

#[derive(Default)]
pub struct Placement {
    turn: usize,
    /// The clients that have named a scope, after its key.
    by_scope: BTreeSet<(String, ClientSlot)>,
}

impl Placement {
    pub fn forget(&mut self, scope_key: &str, slot: ClientSlot) {
        self.by_scope.remove(&(scope_key.to_owned(), slot));
    }
}

impl Gateway {
    pub(super) fn begin_placing(&mut self, now: Now, slot: ClientSlot, reason: HoldReason) {
        let session = &mut self.clients[slot].session;
        let names_scope = !session.scope_key.is_empty();
        self.placement.by_scope.extend(names_scope.then(|| (session.scope_key.clone(), slot)));
        session.placing = Some(Placing {
            container: None,
            worker: None,
            unsent: false,
            in_line: false,
            retry_at: now.mono + RECOVERY_PAUSE,
        });
        // The scope's own state is the reason, which `locate` gives.
        if !names_scope || reason == HoldReason::RECOVERING {
            self.set_status(slot, JoinState::STARTING, reason, 0);
        }
        if reason != HoldReason::RECOVERING {
            self.locate(now, slot);
        }
    }

    pub(super) fn retry_placements(&mut self, now: Now) {
        for slot in self.clients.slots() {
            let placing = self.clients.get(slot).and_then(|client| client.session.placing.as_ref());
            match placing {
                Some(placing) if now.mono >= placing.retry_at => self.ask_again(now, slot),
                Some(placing) if placing.unsent => self.claim_pawn(now, slot),
                _ => {}
            }
        }
    }

    /// Its index may be another worker's by the time that a claim could be sent, and that one would make a second pawn.
    pub(super) fn forget_placements_on(&mut self, now: Now, dead: u16) {
        for client in self.clients.iter_mut() {
            if let Some(placing) =
                client.session.placing.as_mut().filter(|placing| placing.worker == Some(dead))
            {
                (placing.worker, placing.unsent, placing.in_line, placing.retry_at) =
                    (None, false, false, now.mono);
            }
        }
    }

    fn ask_again(&mut self, now: Now, slot: ClientSlot) {
        let is_open = self.scope_hold(&self.clients[slot].session.scope_key).is_none();
        let Some(placing) = &mut self.clients[slot].session.placing else { return };
        placing.in_line &=
            is_open && placing.worker.is_some_and(|worker| self.topology.worker(worker).is_some());
        if placing.in_line {
            placing.retry_at = now.mono + RETRY_IN_LINE;
            self.claim_pawn(now, slot);
        } else {
            self.locate(now, slot);
        }
    }

    /// A scope has come, gone or changed its state.
    pub(super) fn place_those_waiting_for(&mut self, now: Now, key: &str) {
        let named = self.placement.by_scope.range((key.to_owned(), 0)..=(key.to_owned(), ClientSlot::MAX));
        for slot in named.map(|(_, slot)| *slot).collect::<Vec<_>>() {
            self.ask_again(now, slot);
        }
    }

    /// Why nobody can be placed in the scope with this key just now.
    fn scope_hold(&self, key: &str) -> Option<HoldReason> {
        match self.topology.scope(key).map(|row| row.state) {
            _ if key.is_empty() => None,
            None => Some(HoldReason::SCOPE_INACTIVE),
            Some(ScopeState::Restoring) => Some(HoldReason::SCOPE_RESTORING),
            Some(ScopeState::Retiring) => Some(HoldReason::SCOPE_RETIRING),
            Some(ScopeState::Active) => None,
        }
    }

    /// Asks the ledger which worker has the client's pawn, offering one to make it.
    fn locate(&mut self, now: Now, slot: ClientSlot) {
        let session = &self.clients[slot].session;
        let (key, chosen) = (session.scope_key.clone(), session.placing.as_ref().and_then(|it| it.container));
        let hold = self.scope_hold(&key);
        let held = chosen.and_then(|container| Some((container, self.topology.holder(container).worker?)));
        let place =
            if hold.is_none() { held.or_else(|| self.next_spawn_container(scope_id(&key))) } else { None };
        if !key.is_empty() {
            let hold = hold.or(place.is_none().then_some(HoldReason::SCOPE_INACTIVE));
            let reason = self.clients[slot].session.status.reason;
            let was_held =
                [HoldReason::SCOPE_INACTIVE, HoldReason::SCOPE_RESTORING, HoldReason::SCOPE_RETIRING]
                    .contains(&reason);
            let otherwise = if was_held { HoldReason::NONE } else { reason };
            self.set_status(slot, JoinState::STARTING, hold.unwrap_or(otherwise), 0);
        }

        let session = &mut self.clients[slot].session;
        let Some(placing) = &mut session.placing else { return };
        placing.container = place.map(|(container, _)| container);
        let proposed = place.and_then(|(_, worker)| self.topology.worker(worker));
        // A resumed session's pawn may have left the scope that it started in, which may have retired since.
        if proposed.is_none() && (key.is_empty() || !session.is_resumed) {
            return;
        }
        placing.retry_at = now.mono + RETRY;
        let request = ToLedger::Locate {
            identity: session.identity.clone(),
            generation: session.generation,
            proposed_worker: proposed.map(|row| row.id.clone()).unwrap_or_default(),
        };
        self.tell_ledger(request);
        place.into_iter().for_each(|(_, worker)| _ = self.links.want(now, worker, &self.topology));
    }

    /// The spawn containers take turns, and those on a worker with room go first.
    fn next_spawn_container(&mut self, scope: u64) -> Option<(ContainerRef, u16)> {
        let atlas = self.topology.atlas()?;
        let is_marked = |container: &ContainerRef| atlas.get(*container).is_some_and(|it| it.spawn);
        let mut usable: Vec<ContainerRef> = atlas.authored(scope).filter(is_marked).collect();
        if usable.is_empty() {
            usable.extend(atlas.authored(scope));
        }
        // A scope may be all landscape.
        usable.extend(usable.is_empty().then(|| atlas.container_at(scope, DVec3::ZERO)).flatten());
        let places = (0..usable.len()).map(|step| (self.placement.turn + step) % usable.len());
        let mut held = places.filter_map(|place| Some((place, self.topology.holder(usable[place]).worker?)));
        let has_room =
            |(_, worker): &(usize, u16)| self.topology.worker(*worker).is_some_and(|row| !row.at_capacity);
        let (place, worker) = held.clone().find(has_room).or_else(|| held.next())?;
        // Scopes of one container each would otherwise keep every other at its second.
        if usable.len() > 1 {
            self.placement.turn = place + 1;
        }
        Some((usable[place], worker))
    }

    pub(super) fn on_located(&mut self, now: Now, client_id: u64, generation: u64, worker: &str) {
        let Some(slot) = self.clients.holding(client_id, generation) else { return };
        if let Some(placing) = self.clients[slot].session.placing.as_mut().filter(|placing| !placing.in_line)
        {
            placing.worker = self.topology.index_of(worker);
            self.claim_pawn(now, slot);
        }
    }

    fn claim_pawn(&mut self, now: Now, slot: ClientSlot) {
        let session = &mut self.clients[slot].session;
        let Some(Placing { container, worker: Some(worker), unsent, .. }) = &mut session.placing else {
            return;
        };
        *unsent = !self.links.want(now, *worker, &self.topology);
        let (worker, container) = (*worker, *container);
        self.send_claim(slot, worker, container.unwrap_or_default());
    }

    pub(super) fn send_claim(&mut self, slot: ClientSlot, worker: u16, container: ContainerRef) {
        let session = &self.clients[slot].session;
        let claim = SpawnPlayer {
            client_id: session.client_id,
            container,
            name: session.name.clone(),
            is_bot: session.is_bot,
            identity: session.identity.clone(),
            generation: session.generation,
            claims: session.claims.clone(),
        };
        self.links.send(Peer::Worker(worker), &Message::SpawnPlayer(claim));
    }

    pub(super) fn on_not_admitted(&mut self, now: Now, worker: u16, answer: NotAdmitted) {
        let Some(slot) = self.clients.holding(answer.client_id, answer.generation) else { return };
        let placing = self.clients[slot].session.placing.as_mut();
        let Some(placing) = placing.filter(|placing| placing.container.is_some()) else { return };
        if answer.held {
            (placing.worker, placing.in_line, placing.retry_at) =
                (Some(worker), true, now.mono + RETRY_IN_LINE);
            return self.set_status(
                slot,
                JoinState::STARTING,
                HoldReason::AT_CAPACITY,
                answer.estimated_seconds,
            );
        }
        let refusal = match answer.at_capacity {
            true => Refusal {
                saturation: answer.saturation,
                ..Refusal::firm("capacity", RejectCode::AT_CAPACITY, answer.reason)
            },
            false => Refusal::firm("denied", RejectCode::DENIED, answer.reason),
        };
        self.refuse(now, slot, refusal);
    }

    /// A worker sends this to a session's gateway ahead of the pawn, and whenever the game changes it.
    pub(super) fn on_view(&mut self, worker: u16, mut update: PlayerView) {
        let Some(slot) = self.clients.holding(update.client_id, update.generation) else {
            return self.disown(worker, update.client_id, update.generation);
        };
        update.view.pinned.truncate(nebula_wire::mesh::View::MAX_PINNED);
        update.view.foci.truncate(nebula_wire::mesh::View::MAX_FOCI);
        update.view.foci.retain(|focus| focus.is_finite());
        let client = &mut self.clients[slot];
        let held = client.session.policy.as_ref();
        if client.session.pawn.is_none() || held.is_none_or(|held| update.epoch >= held.epoch) {
            let changed = held.is_none_or(|held| held.view != update.view);
            client.session.policy = Some(update);
            if changed && client.session.pawn.is_some() {
                // What has just been hidden must not get one more message through.
                self.evaluate(slot);
                self.subscriptions.hurry();
            }
        }
    }

    /// Gives a pawn to its client, if that is here and waiting for it.
    pub(super) fn offer_pawn(&mut self, replica: ReplicaSlot) {
        let Some(&slot) = self.clients.by_id.get(&self.replicas[replica].owner_client_id) else { return };
        let client = &mut self.clients[slot];
        if client.session.policy.is_none() || client.session.pawn.is_some() {
            return;
        }
        (client.session.pawn, client.session.placing, client.evaluate_now) = (Some(replica), None, true);
        let pawn = &self.replicas[replica];
        // The same pawn, back after a lost link, expects the numbering to go on.
        if std::mem::replace(&mut client.session.last_pawn, pawn.net_id) != pawn.net_id {
            client.session.next_call = 0;
        }
        tracing::debug!(
            player = client.session.client_id,
            entity = pawn.net_id,
            worker = pawn.route,
            epoch = pawn.epoch,
            "joined"
        );
        self.follow_pawn(slot);
        self.subscriptions.hurry();
    }

    /// A pawn's replica is about to be removed, so its client needs another.
    pub(super) fn withdraw_pawn(&mut self, now: Now, replica: ReplicaSlot, was_lost: bool) {
        let Some(slot) = self.player_of(replica) else { return };
        let client = &mut self.clients[slot];
        if client.session.leftover == Leftover::Ending {
            client.session.leftover = if was_lost { Leftover::Possible } else { Leftover::None };
        }
        (client.session.pawn, client.evaluate_now) = (None, true);
        self.begin_placing(now, slot, if was_lost { HoldReason::RECOVERING } else { HoldReason::NONE });
    }

    pub(super) fn set_status(
        &mut self,
        slot: ClientSlot,
        state: JoinState,
        reason: HoldReason,
        estimated_seconds: u16,
    ) {
        let (client, status) = (&mut self.clients[slot], JoinStatus { state, estimated_seconds, reason });
        if std::mem::replace(&mut client.session.status, status) != status {
            self.out.send_alone(client, &Message::JoinStatus(status));
        }
    }
}
