//! Players who have been admitted, and wait for their saved state.

use std::collections::BTreeMap;

use nebula_api::{LoggedIn, Login};
use nebula_wire::mesh::GatewayKey;
use nebula_wire::{ContainerRef, Now, Tick};
use nebula_world::{Atlas, Frame};

use super::record::{self, Unreadable, player_key};
use crate::runtime::Worker;
use crate::runtime::arrivals::Waiting;
use crate::sdk::Admission;
use crate::stage::Kinematics;

const RETRY_TICKS: u64 = 6;
/// How long a login waits for the final save of the player's last pawn, which may have been lost with a worker.
const PATIENCE_TICKS: i64 = 180;
/// Keeps a receipt short.
const LOGINS_A_BATCH: usize = 128;

/// By client id.
#[derive(Default)]
pub(crate) struct Logins(BTreeMap<u64, Pending>);

struct Pending {
    waiting: Waiting,
    /// The pawn's.
    net_id: u64,
    since: Tick,
    ask_at: Tick,
}

impl Logins {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn sites(&self) -> impl Iterator<Item = ContainerRef> {
        self.0.values().map(|pending| pending.waiting.claim.container)
    }

    /// Takes a repeated claim, or gives it back if the player is not waiting here.
    pub fn renew(&mut self, waiting: Waiting) -> Option<Waiting> {
        let Some(pending) = self.0.get_mut(&waiting.claim.client_id) else { return Some(waiting) };
        if waiting.claim.generation >= pending.waiting.claim.generation {
            pending.waiting = waiting;
        }
        None
    }

    pub fn withdraw(&mut self, client_id: u64, generation: u64) {
        self.0.retain(|id, pending| *id != client_id || pending.waiting.claim.generation > generation);
    }

    pub fn withdraw_gateway(&mut self, gateway: &GatewayKey) {
        self.0.retain(|_, pending| pending.waiting.gateway != *gateway);
    }
}

/// Where a player was, if that was in the scope of `site`. One who joins another starts where the game says.
fn last_frame(login: &LoggedIn, site: ContainerRef, world: &Atlas) -> Option<Frame> {
    let (row, scope) = (&login.row, world.scope_key(world.scope_of(site)));
    let placement = record::placement(row).ok().filter(|_| row.scope == scope)?.0;
    let carrier = login.carrier.as_ref().filter(|carrier| carrier.scope == scope);
    let carrier = carrier.and_then(|it| Some(record::placement(it).ok()?.0.world_frame(it)));
    let aboard = placement.in_space().frame;
    Some(carrier.map_or(placement.world_frame(row), |carrier| carrier.child(aboard.origin, aboard.rotation)))
}

impl Worker {
    /// Makes the player's pawn: at once if the game saves none, and otherwise when the store has answered.
    pub(in crate::runtime) fn log_in(&mut self, now: Now, waiting: Waiting) {
        if !self.game.prefabs[&self.game.pawn].is_persistent {
            self.make_pawn(now, waiting, |_, index| index);
            return;
        }
        // Without an id the claim is left for the gateway to repeat.
        if let Some(net_id) = self.entities.ids.next() {
            let pending = Pending { net_id, since: self.tick, ask_at: self.tick, waiting };
            self.saves.logins.0.insert(pending.waiting.claim.client_id, pending);
        }
    }

    pub(super) fn due_logins(&mut self) -> Vec<Login> {
        let due = self.saves.logins.0.values().filter(|pending| pending.ask_at <= self.tick);
        let login = |pending: &Pending| Login {
            key: player_key(&pending.waiting.claim.identity),
            net_id: pending.net_id,
            insists: self.tick - pending.since >= PATIENCE_TICKS,
        };
        due.take(LOGINS_A_BATCH).map(login).collect()
    }

    pub(super) fn finish_logins(&mut self, now: Now, asked: &[Login], granted: Vec<LoggedIn>) {
        let Some(world) = self.topology.atlas().cloned().filter(|_| !asked.is_empty()) else { return };
        let mut granted: BTreeMap<u64, LoggedIn> =
            granted.into_iter().map(|it| (it.row.net_id, it)).collect();
        // A login is asked for again until the ground that the player left on is back.
        let awaits_ground: Vec<u64> = (self.saves.logins.0.values())
            .filter(|pending| self.tick - pending.since < PATIENCE_TICKS)
            .filter_map(|pending| {
                Some((pending.net_id, pending.waiting.claim.container, granted.get(&pending.net_id)?))
            })
            .filter_map(|(id, site, login)| Some((id, site, last_frame(login, site, &world)?.origin)))
            .collect::<Vec<_>>()
            .into_iter()
            .filter_map(|(id, site, point)| {
                (!self.wish_ground(world.scope_of(site), point, &world)).then_some(id)
            })
            .collect();
        granted.retain(|id, _| !awaits_ground.contains(id));
        let is_granted = |_: &u64, pending: &mut Pending| {
            if asked.iter().any(|login| login.net_id == pending.net_id) {
                pending.ask_at = self.tick + RETRY_TICKS;
            }
            granted.contains_key(&pending.net_id)
        };
        for (_, pending) in self.saves.logins.0.extract_if(.., is_granted).collect::<Vec<_>>() {
            let login = granted.remove(&pending.net_id).expect("it was granted");
            self.bring_back(now, pending.waiting, &login, &world);
        }
        // Those who left meanwhile must not keep their next login waiting.
        for LoggedIn { mut row, .. } in granted.into_values() {
            row.holder = None;
            self.saves.queue.push(row, true, self.tick);
        }
    }

    fn bring_back(&mut self, now: Now, waiting: Waiting, login: &LoggedIn, world: &Atlas) {
        let (row, pawn) = (&login.row, &self.game.prefabs[&self.game.pawn]);
        let is_new = row.state.0.is_empty();
        let readable = match record::read(&self.game, row) {
            Ok((body, _)) if body.prefab.id != pawn.id => Err(Unreadable::Prefab(row.prefab.clone())),
            read => read.map(drop),
        };
        if let (Err(cause), false) = (readable, is_new) {
            self.note_unreadable(row, &cause);
            self.saves.queue.push(nebula_api::SavedEntity { holder: None, ..row.clone() }, true, self.tick);
            let reason = "This version of the game cannot load your saved character.";
            return self.turn_away(&waiting, Admission::Refuse(reason.into()), 0);
        }
        let site = waiting.claim.container;
        let made = self.make_pawn(now, waiting, |worker, index| {
            let mut entity =
                worker.entities.remove(worker.entities.owned[index].body.id).expect("it is there");
            entity.body.id = row.net_id;
            if !is_new {
                let placement = record::overlay(&mut entity.body, row).expect("it was just read");
                if let Some(frame) = last_frame(login, site, world) {
                    let aboard = Kinematics { frame: placement.in_space().frame, ..Kinematics::STILL };
                    worker.put_back(
                        &mut entity.body,
                        site,
                        row.carrier,
                        &aboard,
                        &Kinematics { frame, ..aboard },
                        world,
                    );
                }
                entity.body.history = Default::default();
                entity = crate::runtime::Entity::new(entity.body, entity.last_tick);
            }
            worker.entities.insert(entity, world)
        });
        if let Some(index) = made.filter(|_| !is_new) {
            self.welcome_back(index, world);
        }
    }
}
