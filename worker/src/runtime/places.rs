//! Asking the ledger for scopes and runtime containers, and for the ground ahead of whatever explores it.

use foldhash::HashMap;
use nebula_api::{PlaceReport, ToLedger};
use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerRef, Now, TICK_RATE, Tick};
use nebula_world::{Atlas, MAX_CHUNK, RETIRE_AFTER_SECONDS, RuntimeKind, RuntimeSpec, scope_id};

use super::Worker;
use crate::sdk::Refused;
use crate::stage::Vantage;

const SECOND: u64 = TICK_RATE as u64;
const EXPLORE_TICKS: u64 = 6;
/// The ground is kept as far as a client subscribes by default, along this much of the way ahead.
const GROUND_METRES: f64 = 168.0;
const LEAD_SECONDS: f64 = 2.0;
/// Bounds what one absurd velocity can ask for.
const MAX_LEAD_CHUNKS: f64 = 32.0;
const MAX_WISHES: usize = 65_536;

pub(crate) enum Wish {
    Scope(String),
    Container(RuntimeSpec),
}

/// It is quicker to work out than a container's id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Wished {
    Scope(u64),
    Chunk(u64, [i64; 2]),
    Container(u64),
}

#[derive(Default)]
pub(crate) struct Places {
    /// When each is next to be said.
    wishes: HashMap<Wished, Tick>,
    /// By the scope's key or the container's lease, until a tick.
    refusals: HashMap<String, (String, Tick)>,
    /// Entities whose scope has no container left.
    pub stranded: Vec<u64>,
}

impl Places {
    pub fn refusal(&self, name: &str) -> Result<(), Refused> {
        self.refusals.get(name).map_or(Ok(()), |(reason, _)| Err(Refused::ForNow(reason.clone())))
    }
}

impl Worker {
    /// Whether entities may be put in a container.
    pub(super) fn is_enterable(&self, container: ContainerRef) -> bool {
        let is_settled = || {
            self.topology.lease(container).is_some_and(|row| {
                !row.retiring && row.owner.is_some() && (row.seeded || self.has_seeded(container))
            })
        };
        matches!(container, ContainerRef::Static(_)) || is_settled()
    }

    pub(super) fn wish(&mut self, wish: Wish) {
        match wish {
            Wish::Scope(key) => self.wish_scope(&key),
            Wish::Container(spec) => self.wish_container(spec),
        }
    }

    pub(super) fn wish_scope(&mut self, key: &str) {
        let wished = Wished::Scope(scope_id(key));
        if !key.is_empty() && self.is_due(wished) {
            let is_there =
                self.topology.scope(key).is_some_and(|row| row.state == nebula_api::ScopeState::Active);
            let level = self.topology.world().and_then(|world| world.check_scope_key(key).ok());
            let lasts = level.filter(|_| is_there).map(|level| level.retire_after_seconds());
            self.say(wished, lasts, PlaceReport::Activate { key: key.into() });
        }
    }

    fn wish_container(&mut self, spec: RuntimeSpec) {
        let (wished, lasts) = match &spec.kind {
            RuntimeKind::Part(_) => return self.wish_scope(&spec.scope),
            RuntimeKind::Made(made) => (Wished::Container(spec.id()), made.retire_after_seconds),
            RuntimeKind::Chunk(at) => {
                let scope = scope_id(&spec.scope);
                let landscape = self.topology.atlas().and_then(|world| world.level(scope).landscape());
                (
                    Wished::Chunk(scope, *at),
                    landscape.and_then(|it| it.retire_after_seconds).unwrap_or(RETIRE_AFTER_SECONDS),
                )
            }
        };
        if self.is_due(wished) {
            let is_there = self.is_enterable(ContainerRef::Runtime(spec.id()));
            self.say(wished, is_there.then_some(lasts), PlaceReport::Open(spec));
        }
    }

    /// Asks for the chunk at a point, if the scope has a landscape. Returns whether there is ground to stand on.
    pub(super) fn wish_ground(&mut self, scope: u64, point: DVec3, world: &Atlas) -> bool {
        let Some(at) = world.level(scope).landscape().map(|landscape| landscape.chunk_at(point)) else {
            return true;
        };
        let spec = RuntimeSpec { scope: world.scope_key(scope).into(), kind: RuntimeKind::Chunk(at) };
        let (is_there, is_beyond) =
            (self.is_enterable(ContainerRef::Runtime(spec.id())), world.check(&spec).is_err());
        if !is_beyond {
            self.wish_container(spec);
        }
        is_there || is_beyond
    }

    fn is_due(&self, wished: Wished) -> bool {
        self.is_registered && self.places.wishes.get(&wished).is_none_or(|next| self.tick >= *next)
    }

    /// `lasts` is how long the place outlasts a wish, if it is there.
    fn say(&mut self, wished: Wished, lasts: Option<u32>, report: PlaceReport) {
        if self.places.wishes.len() >= MAX_WISHES && !self.places.wishes.contains_key(&wished) {
            return self.metrics.wishes_full.inc();
        }
        let pause = match lasts {
            None => SECOND / 4,
            Some(0) => 10 * SECOND,
            Some(seconds) => (u64::from(seconds) * SECOND / 4).min(10 * SECOND),
        };
        self.places.wishes.insert(wished, self.tick + pause);
        self.to_ledger.push_back(ToLedger::Place(report));
    }

    /// A place that is going, or gone, is asked for again as soon as it is wanted.
    pub(super) fn renew_wishes(&mut self, container: ContainerRef) {
        let Some((world, spec)) =
            self.topology.atlas().and_then(|world| Some((world, world.spec(container)?)))
        else {
            return;
        };
        let scope = world.scope_of(container);
        self.places.wishes.remove(&match spec.kind {
            RuntimeKind::Part(_) => Wished::Scope(scope),
            RuntimeKind::Chunk(at) => Wished::Chunk(scope, at),
            RuntimeKind::Made(_) => Wished::Container(spec.id()),
        });
    }

    pub(super) fn on_place_refused(&mut self, name: String, reason: String) {
        self.metrics.refused_places.inc();
        if self.metrics.refused_places.get().is_power_of_two() {
            tracing::warn!(name, "a scope or container was refused: {reason}");
        }
        self.places.refusals.insert(name, (reason, self.tick + SECOND));
    }

    pub(super) fn forget_old_wishes(&mut self) {
        self.places.wishes.retain(|_, next| self.tick < *next);
        self.places.refusals.retain(|_, (_, until)| self.tick < *until);
    }

    /// Called at the end of a tick.
    pub(super) fn tend_places(&mut self, now: Now, world: &Atlas) {
        self.put_stranded_away(now, world);
        if !self.tick.0.is_multiple_of(EXPLORE_TICKS) || world.is_as_authored() {
            return;
        }
        let explorers = self.entities.owned.active().filter(|(_, entity)| entity.keeps_its_place());
        for index in explorers.map(|(index, _)| index).collect::<Vec<_>>() {
            self.explore(index, world);
        }
    }

    fn explore(&mut self, index: usize, world: &Atlas) {
        let (entity, vantage) =
            (&self.entities.owned[index], Vantage { entities: &self.entities, world, tick: self.tick });
        let (root, motion) = (vantage.root(entity.body.container), vantage.in_world(&entity.body.pose()));
        // Heartbeats already say where players are.
        if let Some(spec) = world.spec(root).filter(|_| entity.session.is_none() || !self.is_enterable(root))
        {
            self.wish_container(spec.clone());
        }
        let scope = world.scope_of(root);
        let Some(landscape) = world.level(scope).landscape() else { return };
        let way = (motion.velocity.as_dvec3() * LEAD_SECONDS)
            .clamp_length_max(MAX_LEAD_CHUNKS * landscape.chunk_size);
        let steps = (way.length() / GROUND_METRES).ceil().max(1.0);
        for step in 0..=steps as u32 {
            let point = motion.frame.origin + way * f64::from(step) / steps;
            let [low, high] =
                [point - GROUND_METRES, point + GROUND_METRES].map(|corner| landscape.chunk_at(corner));
            let span = |axis: usize| low[axis].max(-MAX_CHUNK)..=high[axis].min(MAX_CHUNK);
            for at in span(0).flat_map(|x| span(1).map(move |z| [x, z])) {
                if self.is_due(Wished::Chunk(scope, at)) {
                    self.wish_container(RuntimeSpec {
                        scope: world.scope_key(scope).into(),
                        kind: RuntimeKind::Chunk(at),
                    });
                }
            }
        }
    }
}
