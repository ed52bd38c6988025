//! Running a pawn's missed ticks the moment that it arrives. Left to the next tick, its player and everyone
//! watching would wait up to a tick longer for news of it, and so be corrected by more.

use nebula_wire::{ContainerRef, Now, Tick};

use super::{Entity, Worker};

impl Entity {
    /// Riders, carriers and groups wait for the tick, so that those which came together catch up together.
    fn is_lone_pawn(&self) -> bool {
        let body = &self.body;
        self.session.is_some()
            && !matches!(body.container, ContainerRef::Carried(_))
            && body.group == 0
            && body.prefab.hold.is_none()
    }
}

impl Worker {
    pub(super) fn welcome_pawns(&mut self, now: Now) {
        if self.entities.newcomers.is_empty() || !self.config.safeguards.catch_up {
            return;
        }
        let Some(world) = self.topology.atlas().cloned() else { return };
        while let Some((tick, due)) = self.furthest_behind() {
            due.iter().for_each(|index| self.step(*index, tick, &world));
            self.physics.step(&mut self.entities, &world, tick, true);
            self.metrics.caught_up_ticks.inc_by(due.len() as u64);
            for index in due {
                self.settle(index, &world);
                let position = self.entities.owned[index].body.pose().position_in_space(&world);
                let published = self.publish(index, tick, position, &world);
                self.note_oversized(index, published);
                self.tend_ghosts(now, index, tick, position, &world);
            }
            self.links.end_entries();
        }
    }

    /// The earliest tick that this worker has run and some new pawns have not, and those pawns.
    fn furthest_behind(&self) -> Option<(Tick, Vec<usize>)> {
        let newcomers = self.entities.newcomers.iter().filter_map(|id| self.entities.owned.get_full(id));
        let late = newcomers.filter(|(_, _, entity)| {
            entity.is_lone_pawn() && (1..Self::MAX_CATCH_UP_TICKS).contains(&(self.tick - entity.last_tick))
        });
        let done = late.clone().map(|(_, _, entity)| entity.last_tick).min()?;
        let due = late.filter(|(_, _, entity)| entity.last_tick == done);
        Some((done + 1, due.map(|(index, ..)| index).collect()))
    }
}
