//! Finding an entity that has no ghost here, through the ledger's entity directory.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nebula_api::{Listing, Location, ToLedger};
use nebula_wire::{CallOutcome, Now};

use super::letters::Letter;
use super::{Entity, Worker};
use crate::sdk::{Address, EntityId, PlayerId, is_fit_name};
use crate::stage::Whereabouts;

/// An entity is within a call's hop limit of where it was this long ago.
const FRESH: Duration = Duration::from_secs(2);
/// Older news is still used when the directory has nothing better, or cannot be asked.
const REMEMBERED: Duration = Duration::from_secs(40);
/// An entity is listed with its worker's next heartbeat, so one that is not found may only be new.
const UNLISTED_FOR: Duration = Duration::from_millis(750);
const PATIENCE: Duration = Duration::from_secs(4);
const MAX_WAITING_LETTERS: usize = 16_384;
const MAX_HINTS: usize = 262_144;

struct Search {
    address: Address,
    since: Instant,
    letters: Vec<Letter>,
}

#[derive(Default)]
pub(crate) struct Directory {
    /// Where callers and found entities were, and when that was heard.
    hints: HashMap<u64, (Whereabouts, Instant)>,
    found: HashMap<String, u64>,
    searches: BTreeMap<String, Search>,
    waiting_letters: usize,
    listed: Vec<Listing>,
    unlisted: Vec<Listing>,
}

fn listings(entity: &Entity) -> impl Iterator<Item = Listing> {
    let (body, player) = (&entity.body, entity.session.as_ref().map(|session| &session.player));
    let is_listed = player.is_some() || body.name.is_some() || body.prefab.hold.is_some();
    let keys = [
        is_listed.then(|| Address::Entity(EntityId(body.id)).key()),
        player.map(|player| Address::Player(player.id).key()),
        player.map(|player| format!("identity:{}", player.identity)),
        body.name.as_deref().map(|name| Address::from(name).key()),
    ];
    keys.into_iter().flatten().map(|key| Listing { key, net_id: body.id, epoch: body.epoch })
}

impl Directory {
    pub fn list(&mut self, entity: &Entity) {
        self.listed.extend(listings(entity));
    }

    pub fn unlist(&mut self, entity: &Entity) {
        self.unlisted.extend(listings(entity));
    }

    pub fn note(&mut self, now: Now, heard: Whereabouts) {
        let is_news = self.hints.get(&heard.net_id).is_none_or(|(known, _)| known.epoch <= heard.epoch);
        if heard.net_id != 0 && is_news && self.hints.len() < MAX_HINTS {
            self.hints.insert(heard.net_id, (heard, now.mono));
        }
    }

    pub fn forget_worker(&mut self, worker: u16) {
        self.hints.retain(|_, (hint, _)| hint.worker != worker);
    }
}

impl Worker {
    /// The newest word on an entity, from having it, its ghost, its departure or its calls.
    pub(super) fn whereabouts(&self, net_id: u64) -> Option<Whereabouts> {
        self.trace(net_id).map(|(whereabouts, _)| whereabouts)
    }

    /// With the time of the word, unless it is kept current.
    fn trace(&self, net_id: u64) -> Option<(Whereabouts, Option<Instant>)> {
        let me = self.links.me.index;
        let held = self.entities.whereabouts(net_id, me).map(|held| (held, None));
        if self.entities.owned.contains_key(&net_id) {
            return held;
        }
        let hint = self.directory.hints.get(&net_id).filter(|(hint, _)| hint.worker != me);
        let departure = self.departed.get(&net_id);
        let departure =
            departure.map(|it| (Whereabouts { net_id, epoch: it.epoch, worker: it.worker }, Some(it.at)));
        let words = [departure, hint.map(|(hint, at)| (*hint, Some(*at))), held];
        words.into_iter().flatten().max_by_key(|(whereabouts, _)| whereabouts.epoch)
    }

    fn trace_address(&self, address: &Address) -> Option<(Whereabouts, Option<Instant>)> {
        let near = match address {
            Address::Entity(EntityId(id)) => return self.trace(*id),
            Address::Name(name) => self.entities.named.get(name.as_str()).copied(),
            Address::Player(PlayerId(player)) => self.players.pawns.get(player).copied().or_else(|| {
                let mut ghosts = self.entities.ghosts.values().map(|ghost| &ghost.body);
                ghosts.find(|body| *player != 0 && body.owner == *player).map(|body| body.id)
            }),
        };
        self.trace(near.or_else(|| self.directory.found.get(&address.key()).copied())?)
    }

    pub(super) fn address_letter(&mut self, now: Now, address: Address, letter: Letter) {
        let is_usable =
            |at: Option<Instant>| !self.is_registered || at.is_none_or(|at| now.mono - at < FRESH);
        // Letters to one address keep their order.
        let is_awaited =
            !self.directory.searches.is_empty() && self.directory.searches.contains_key(&address.key());
        if let Some((to, _)) = self.trace_address(&address).filter(|(_, at)| is_usable(*at) && !is_awaited) {
            return self.send_letter(now, to, letter);
        }
        if self.directory.waiting_letters >= MAX_WAITING_LETTERS {
            return self.return_letter(now, letter, CallOutcome::UNREACHABLE);
        }
        if matches!(&address, Address::Name(name) if !is_fit_name(name)) {
            return self.return_letter(now, letter, CallOutcome::UNKNOWN_ENTITY);
        }
        self.search_for(now, address).letters.push(letter);
        self.directory.waiting_letters += 1;
    }

    /// As [`Worker::whereabouts`], and asks the directory if that word is old or lacking.
    pub(super) fn track(&mut self, now: Now, net_id: u64) -> Option<Whereabouts> {
        let traced = self.trace(net_id);
        if traced.is_none_or(|(_, at)| at.is_some_and(|at| now.mono - at >= UNLISTED_FOR)) {
            self.search_for(now, Address::Entity(EntityId(net_id)));
        }
        traced.map(|(whereabouts, _)| whereabouts)
    }

    fn search_for(&mut self, now: Now, address: Address) -> &mut Search {
        self.directory.searches.entry(address.key()).or_insert_with_key(|key| {
            self.to_ledger.extend(self.is_registered.then(|| ToLedger::Find { key: key.clone() }));
            Search { address, since: now.mono, letters: Vec::new() }
        })
    }

    pub(super) fn on_found(&mut self, now: Now, key: String, found: Option<Location>) {
        let Some(search) = self.directory.searches.get(&key) else { return };
        let is_old = now.mono - search.since >= UNLISTED_FOR;
        let listed = found.map(|Location { net_id, epoch, worker }| Whereabouts { net_id, epoch, worker });
        if let Some(listed) = listed {
            self.directory.note(now, listed);
            self.directory.found.insert(key.clone(), listed.net_id);
        }
        let traced = self.trace_address(&self.directory.searches[&key].address).map(|(traced, _)| traced);
        if listed.or(traced).is_some() || is_old {
            self.end_search(now, &key, listed.or(traced), CallOutcome::UNKNOWN_ENTITY);
        }
    }

    fn end_search(&mut self, now: Now, key: &str, to: Option<Whereabouts>, otherwise: CallOutcome) {
        let letters = self.directory.searches.remove(key).map(|search| search.letters).unwrap_or_default();
        self.directory.waiting_letters -= letters.len();
        for letter in letters {
            match to {
                Some(to) => self.send_letter(now, to, letter),
                None => self.return_letter(now, letter, otherwise),
            }
        }
    }

    /// Everything, for a ledger that may know nothing.
    pub(super) fn list_all(&mut self) {
        let listed = self.entities.owned.values().flat_map(listings).collect();
        self.directory.listed.clear();
        self.to_ledger.push_back(ToLedger::Directory {
            listed,
            unlisted: std::mem::take(&mut self.directory.unlisted),
        });
    }

    /// Called with each heartbeat.
    pub(super) fn tend_directory(&mut self, now: Now) {
        let directory = &mut self.directory;
        directory.hints.retain(|_, (_, at)| now.mono - *at < REMEMBERED);
        directory.found.retain(|_, id| directory.hints.contains_key(id));
        let (listed, unlisted) =
            (std::mem::take(&mut directory.listed), std::mem::take(&mut directory.unlisted));
        if self.is_registered && !(listed.is_empty() && unlisted.is_empty()) {
            self.to_ledger.push_back(ToLedger::Directory { listed, unlisted });
        }
        for key in self.directory.searches.keys().cloned().collect::<Vec<_>>() {
            let Some(search) = self.directory.searches.get(&key) else { continue };
            let waited = now.mono - search.since;
            let traced =
                self.trace_address(&search.address).filter(|_| !self.is_registered || waited >= UNLISTED_FOR);
            if traced.is_some() || waited >= PATIENCE {
                self.end_search(now, &key, traced.map(|(traced, _)| traced), CallOutcome::UNREACHABLE);
            } else if self.is_registered {
                self.to_ledger.push_back(ToLedger::Find { key });
            }
        }
    }
}
