//! Durable commits. The entities are gathered on the worker of the one that asked, and stay there until the store
//! has the outcome, so that no later save of one of them can come before it.

use nebula_wire::{Now, Reader, Tick, Writer, wire_structs};
use nebula_world::Atlas;

use super::queue::{self, MOST_BATCH_BYTES, Ticket};
use crate::runtime::Worker;
use crate::runtime::lateral::Lateral;
use crate::sdk::commit::Member;
use crate::sdk::erased::AnyState;
use crate::sdk::handlers::Occasion;
use crate::sdk::{EntityId, Outcome, Packed, Party};

/// How long the entities have to come together.
const GATHER_TICKS: i64 = 60;
const SUMMON_EVERY_TICKS: i64 = 6;
const MAX_COMMITS: usize = 4096;

wire_structs! {
    /// Asks a worker to hand an entity to the sender, for a commit of `by`.
    pub(in crate::runtime) struct Summons {
        entity: u64,
        by: u64,
    }
}

#[derive(Default)]
pub(super) struct Commits {
    open: Vec<Commit>,
    /// How many of those each entity is in.
    pins: foldhash::HashMap<u64, u32>,
    /// The members of a dead worker's commits, each pinned until its save is done.
    inherited: Vec<(u64, Ticket)>,
}

struct Commit {
    /// The call's, as its entity awaits it.
    id: u64,
    /// The one that asked comes first.
    members: Vec<u64>,
    call: Packed,
    stage: Stage,
}

enum Stage {
    Gathering { since: Tick },
    Saving(Vec<Ticket>),
    Failed(Outcome),
}

impl Commits {
    fn pin(&mut self, entity: u64) {
        *self.pins.entry(entity).or_default() += 1;
    }

    fn release(&mut self, members: &[u64]) {
        for member in members {
            if self.pins.get_mut(member).map(|count| std::mem::replace(count, *count - 1)) == Some(1) {
                self.pins.remove(member);
            }
        }
    }
}

impl Worker {
    /// Whether a commit keeps the entity on this worker.
    #[inline]
    pub(in crate::runtime) fn is_pinned(&self, entity: u64) -> bool {
        !self.saves.commits.pins.is_empty() && self.saves.commits.pins.contains_key(&entity)
    }

    /// Keeps entities on this worker, those that are yet to come too, until they are released.
    pub(in crate::runtime) fn pin(&mut self, entities: &[u64]) {
        entities.iter().for_each(|entity| self.saves.commits.pin(*entity));
    }

    pub(in crate::runtime) fn release(&mut self, entities: &[u64]) {
        self.saves.commits.release(entities);
    }

    pub(in crate::runtime) fn summon(&mut self, now: Now, worker: u16, entity: u64, by: u64) {
        self.links.want(now, worker, &self.topology);
        self.pass_on(worker, &Lateral::Summons(Summons { entity, by }));
    }

    pub(super) fn begin_commit(&mut self, id: u64, entity: u64, mut members: Vec<u64>, call: Packed) {
        members.sort_unstable();
        members.dedup();
        members.retain(|member| *member != entity);
        members.insert(0, entity);
        let commits = &mut self.saves.commits;
        members.iter().for_each(|member| commits.pin(*member));
        let stage = match commits.open.len() < MAX_COMMITS {
            true => Stage::Gathering { since: self.tick },
            false => Stage::Failed(Outcome::Unreachable),
        };
        commits.open.push(Commit { id, members, call, stage });
    }

    /// Of two commits that want one entity on different workers, the one of the lower net id wins.
    pub(in crate::runtime) fn on_summons(&mut self, worker: u16, Summons { entity, by }: Summons) {
        let Some(summoned) = self.entities.owned.get_mut(&entity) else { return };
        let mut is_free = true;
        for commit in self.saves.commits.open.iter_mut().filter(|commit| commit.members.contains(&entity)) {
            match commit.stage {
                Stage::Gathering { .. } if by < commit.members[0] => {
                    commit.stage = Stage::Failed(Outcome::Unreachable)
                }
                Stage::Failed(_) => {}
                _ => is_free = false,
            }
        }
        if is_free {
            (summoned.ties.stay.threshold, summoned.touched) = (Some(worker), true);
        }
    }

    /// Saves the entities of a dead worker's unfinished commits in one batch, and keeps them here until then, so that a
    /// second crash splits none.
    pub(in crate::runtime) fn save_together(&mut self, ids: &[u64], world: &Atlas) {
        for &id in ids {
            let Some(index) = self.entities.owned.get_index_of(&id) else {
                self.saves.queue.hasten(id);
                continue;
            };
            if let Some(ticket) = self.save_now(index, world) {
                self.saves.commits.pin(id);
                self.saves.commits.inherited.push((id, ticket));
            }
        }
    }

    /// Called once the game has had its tick.
    pub(in crate::runtime) fn tend_commits(&mut self, now: Now, world: &Atlas) {
        for (id, ticket) in std::mem::take(&mut self.saves.commits.inherited) {
            match self.is_saved(ticket) {
                true => self.saves.commits.release(&[id]),
                false => self.saves.commits.inherited.push((id, ticket)),
            }
        }
        for mut commit in std::mem::take(&mut self.saves.commits.open) {
            if let Stage::Gathering { since } = commit.stage {
                commit.stage = self.gather(now, &mut commit, since, world);
            }
            match &commit.stage {
                Stage::Saving(tickets) if tickets.iter().all(|it| self.is_saved(*it)) => {
                    self.end_commit(&commit, Outcome::Accepted);
                }
                Stage::Failed(outcome) => self.end_commit(&commit, *outcome),
                _ => self.saves.commits.open.push(commit),
            }
        }
    }

    fn gather(&mut self, now: Now, commit: &mut Commit, since: Tick, world: &Atlas) -> Stage {
        let (asker, age) = (commit.members[0], self.tick - since);
        let errands = self.entities.owned.get(&asker).and_then(|entity| entity.errands.as_ref());
        // An entity that has been told of a time-out may already be trying again.
        if age > GATHER_TICKS || !errands.is_some_and(|errands| errands.awaits(commit.id)) {
            return Stage::Failed(Outcome::Unreachable);
        }
        if commit.members.iter().any(|member| self.entities.living(*member).is_none()) {
            return Stage::Failed(Outcome::UnknownEntity);
        }
        let mut is_ready =
            self.is_registered && !self.saves.is_closed && self.saves.queue.has_room_for_commits();
        for &entity in commit.members.iter().filter(move |_| is_ready) {
            match self.entities.owned.get_index_of(&entity) {
                Some(index) => is_ready &= self.load_all_parts(index),
                None => {
                    is_ready = false;
                    if age % SUMMON_EVERY_TICKS == 0 {
                        self.summon(now, self.entities.ghosts[&entity].worker, entity, asker);
                    }
                }
            }
        }
        if is_ready { self.carry_out(commit, world) } else { Stage::Gathering { since } }
    }

    fn carry_out(&mut self, commit: &mut Commit, world: &Atlas) -> Stage {
        let (game, first_spawned) = (self.game.clone(), self.entities.owned.len());
        let index_of = |id| self.entities.owned.get_index_of(id).expect("it was gathered");
        let mut indexes: Vec<usize> = commit.members.iter().map(index_of).collect();
        let prefab = self.entities.owned[indexes[0]].body.prefab.id;
        let handle = &game.commits[&(prefab, commit.call.behavior, commit.call.method_hash)];
        let backups = indexes.iter().map(|index| back_up(self.entities.owned[*index].body.state()));
        let Some(backups) = backups.collect::<Option<Vec<_>>>() else {
            return Stage::Failed(Outcome::Declined);
        };

        let lend = |index: &usize| {
            let body = &mut self.entities.owned[*index].body;
            Member {
                id: EntityId(body.id),
                state: body.state.take().expect("it is not running"),
                despawns: false,
            }
        };
        let mut party = Party { members: indexes[1..].iter().map(lend).collect() };
        let run = |state: &mut dyn AnyState, scene: crate::Scene<'_>| {
            handle(state, scene, &commit.call.args, &mut party)
        };
        let stands = self.with_state(indexes[0], world, run) == Some(true);
        for (index, member) in indexes[1..].iter().zip(party.members) {
            let entity = &mut self.entities.owned[*index];
            entity.wake();
            (entity.body.state, entity.touched) = (Some(member.state), true);
            (entity.despawned, entity.is_uncopied) = (member.despawns, true);
        }

        let spawned = first_spawned..self.entities.owned.len();
        if !stands || !self.fit_one_batch(indexes.iter().copied().chain(spawned), world) {
            for (index, backup) in indexes.into_iter().zip(backups) {
                self.entities.owned[index].despawned = false;
                put_back(self.entities.owned[index].body.state(), &backup);
            }
            let spawned: Vec<u64> = self.entities.owned.as_slice()[first_spawned..].keys().copied().collect();
            spawned.into_iter().for_each(|id| drop(self.entities.remove(id)));
            return Stage::Failed(Outcome::Declined);
        }
        for index in first_spawned..self.entities.owned.len() {
            let id = self.entities.owned[index].body.id;
            self.saves.commits.pin(id);
            commit.members.push(id);
            indexes.push(index);
        }
        Stage::Saving(indexes.into_iter().filter_map(|index| self.save_now(index, world)).collect())
    }

    /// Were one of them too large, the others would be saved without it.
    fn fit_one_batch(&mut self, indexes: impl Iterator<Item = usize>, world: &Atlas) -> bool {
        let size = |index: usize| {
            if !self.entities.owned[index].body.prefab.is_persistent {
                return Some(0);
            }
            let row = self
                .encode(index, world)
                .ok()
                .and_then(|_| self.row_of(index, self.custody_of(index), world));
            row.as_ref().map(queue::size)
        };
        indexes.map(size).sum::<Option<usize>>().is_some_and(|bytes| bytes <= MOST_BATCH_BYTES)
    }

    fn end_commit(&mut self, commit: &Commit, outcome: Outcome) {
        self.saves.commits.release(&commit.members);
        let label = match outcome {
            Outcome::Accepted => "durable",
            Outcome::Declined => "declined",
            _ => "failed",
        };
        self.metrics.saves.commits.with_label_values(&[label]).inc();
        self.tell_outcome(commit.members[0], commit.id, outcome);
    }

    /// Unless the entity has been told that its call timed out.
    pub(in crate::runtime) fn tell_outcome(&mut self, entity: u64, id: u64, outcome: Outcome) {
        let Some((index, asker)) = self.entities.owned.get_full_mut(&entity) else { return };
        if let Some(awaited) = asker.errands.as_mut().and_then(|errands| errands.take(|it| it.id == id)) {
            let Packed { behavior, method_hash, args } = &awaited.call;
            self.run_handler(index, (*behavior, *method_hash), args, Occasion::Reply(outcome));
        }
    }
}

/// Every field, with the value of each lazy one. None if they cannot be written.
fn back_up(state: &mut dyn AnyState) -> Option<Vec<u8>> {
    let mut backup = Vec::new();
    let write = |w: &mut Writer<'_>| {
        for index in 0..state.fields().len() {
            let field = state.field_at(index);
            match field.as_lazy() {
                Some(lazy) => lazy.write_value(w.put(&true)),
                None => field.save(w),
            }
        }
    };
    Writer::append(&mut backup, write).ok().map(|()| backup)
}

fn put_back(state: &mut dyn AnyState, backup: &[u8]) {
    let mut r = Reader::new(backup);
    for index in 0..state.fields().len() {
        state.field_at(index).load(&mut r).expect("it was just written");
    }
}
