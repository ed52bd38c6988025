//! The world as it is now: what was authored, and the scopes and containers that play has added.

mod portals;
mod scope;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use glam::{DQuat, DVec3};
use nebula_wire::ContainerRef;

pub use self::portals::Portal;
use self::scope::{Scope, View};
use crate::locate::Layout;
use crate::world::TOUCH_SLACK;
use crate::{
    Container, ContainerIndex, Frame, MAX_CHUNK, MAX_DEPTH, PlaceError, RuntimeKind, RuntimeSpec, World,
    runtime_id_of, runtime_lease, scope_id, validate,
};

/// How many removed containers can still be looked up, for the messages and pose histories that name them.
const REMEMBERED: usize = 16_384;

/// Containers are named as on the wire, and a scope by its id, of which 0 is the public world's. No change or
/// search costs more for there being other scopes.
#[derive(Clone, Debug)]
pub struct Atlas {
    public: Scope,
    scopes: HashMap<u64, Scope>,
    runtime: HashMap<u64, Entry>,
    /// Oldest first, with the revision at which each went.
    removed: VecDeque<(u64, u64)>,
    revision: u64,
}

#[derive(Clone, Debug)]
struct Entry {
    spec: RuntimeSpec,
    scope: u64,
    parent: Option<ContainerRef>,
    source: Source,
    removed_at: Option<u64>,
}

#[derive(Clone, Debug)]
enum Source {
    /// All instances share their template's.
    Part(Arc<World>, ContainerIndex),
    Own(Box<Container>),
}

impl Source {
    #[inline]
    fn container(&self) -> &Container {
        match self {
            Self::Part(level, index) => &level.containers()[usize::from(*index)],
            Self::Own(container) => container,
        }
    }
}

impl Atlas {
    pub fn new(world: Arc<World>) -> Self {
        let (scopes, runtime, removed) = Default::default();
        Self { public: Scope::new(String::new(), world), scopes, runtime, removed, revision: 0 }
    }

    #[inline]
    pub fn world(&self) -> &Arc<World> {
        &self.public.level
    }

    /// Follows an edit of the world. A container that the edit does not allow keeps the shape that it had.
    pub fn rebase(&mut self, world: Arc<World>) {
        for scope in self.scopes.values_mut() {
            scope.level = world.check_scope_key(&scope.key).unwrap_or(&scope.level).clone();
        }
        self.public.level = world;
        let live = self.runtime.iter().filter(|(_, entry)| entry.removed_at.is_none());
        let mut live: Vec<_> = live.map(|(id, entry)| (entry.source.container().depth, *id)).collect();
        live.sort_unstable();
        for (_, id) in live {
            if let Ok(entry) = self.resolve(&self.runtime[&id].spec) {
                self.file(id, entry);
            }
        }
        self.revision += 1;
        self.public.revision = self.revision;
    }

    /// Adds a container, unless it is there already. Its parent must be in first, unless it is a part.
    pub fn insert(&mut self, spec: &RuntimeSpec) -> Result<ContainerRef, PlaceError> {
        let id = spec.id();
        match self.runtime.get(&id).filter(|entry| entry.removed_at.is_none()) {
            Some(entry) if entry.spec != *spec => return Err(PlaceError::Taken(spec.name())),
            Some(_) => {}
            None => self.file(id, self.resolve(spec)?),
        }
        Ok(ContainerRef::Runtime(id))
    }

    /// What [`Atlas::insert`] would refuse a new container for.
    pub fn check(&self, spec: &RuntimeSpec) -> Result<(), PlaceError> {
        self.resolve(spec).map(drop)
    }

    /// Takes a container out of every search. It can still be looked up for a long while.
    pub fn remove(&mut self, id: u64) {
        if !self.unfile(id) {
            return;
        }
        self.removed.push_back((id, self.revision));
        let is_full = self.removed.len() > REMEMBERED;
        if let Some((old, at)) = self.removed.pop_front_if(|_| is_full)
            && self.runtime.get(&old).is_some_and(|entry| entry.removed_at == Some(at))
        {
            let scope = self.runtime.remove(&old).expect("it was just found").scope;
            self.scope_mut(scope).entries -= 1;
            if self.scopes.get(&scope).is_some_and(|scope| scope.entries == 0) {
                self.scopes.remove(&scope);
            }
        }
    }

    /// A part's or a chunk's `id` is its name in its scope, and its `parent` and `neighbours` are its template's.
    #[inline]
    pub fn get(&self, container: ContainerRef) -> Option<&Container> {
        match container {
            ContainerRef::Static(index) => self.world().containers().get(usize::from(index)),
            _ => self.get_runtime(container),
        }
    }

    /// Where a container lies in its scope. A hold, like anything else that is not here, is all of its space.
    #[inline]
    pub fn frame(&self, container: ContainerRef) -> &Frame {
        self.get(container).map_or(&Frame::IDENTITY, |container| &container.frame)
    }

    /// It is 0 for a hold, whose scope is its carrier's.
    #[inline]
    pub fn scope_of(&self, container: ContainerRef) -> u64 {
        self.entry(container).map_or(0, |entry| entry.scope)
    }

    pub fn scope_key(&self, scope: u64) -> &str {
        self.scope(scope).map_or("", |scope| &scope.key)
    }

    /// The public world, or the template of a scope.
    #[inline]
    pub fn level(&self, scope: u64) -> &World {
        &self.scope(scope).unwrap_or(&self.public).level
    }

    /// It rises whenever a scope's containers change.
    #[inline]
    pub fn revision(&self, scope: u64) -> u64 {
        self.scope(scope).map_or(0, |scope| scope.revision)
    }

    /// It rises whenever any scope's containers change.
    pub fn latest_revision(&self) -> u64 {
        self.revision
    }

    pub fn lease_id(&self, container: ContainerRef) -> Cow<'_, str> {
        match container {
            ContainerRef::Runtime(id) => runtime_lease(id).into(),
            _ => self.get(container).map_or("", |container| &container.id).into(),
        }
    }

    /// The container that a lease is of.
    pub fn find(&self, lease: &str) -> Option<ContainerRef> {
        match runtime_id_of(lease) {
            Some(id) => self.runtime.contains_key(&id).then_some(ContainerRef::Runtime(id)),
            None => self.world().index_of(lease).map(ContainerRef::Static),
        }
    }

    pub fn parent(&self, container: ContainerRef) -> Option<ContainerRef> {
        match container {
            ContainerRef::Static(_) => self.get(container)?.parent.map(ContainerRef::Static),
            _ => self.entry(container)?.parent,
        }
    }

    pub fn spec(&self, container: ContainerRef) -> Option<&RuntimeSpec> {
        self.entry(container).map(|entry| &entry.spec)
    }

    #[inline]
    pub fn is_live(&self, container: ContainerRef) -> bool {
        self.entry(container)
            .map_or_else(|| self.get(container).is_some(), |entry| entry.removed_at.is_none())
    }

    /// The public world's static containers, or a scope's live parts, in the order in which they were written.
    pub fn authored(&self, scope: u64) -> impl Iterator<Item = ContainerRef> {
        let count = self.scope(scope).map_or(0, |scope| scope.level.containers().len());
        (0..count as ContainerIndex).filter_map(move |index| self.authored_at(scope, index))
    }

    /// The container that a point belongs to. None if the scope has no live one.
    pub fn container_at(&self, scope: u64, point: DVec3) -> Option<ContainerRef> {
        self.view(scope)?.owner_of(point)
    }

    /// Visits each live container of a scope whose bounds meet the box. The corners may be infinite.
    #[inline]
    pub fn overlapping(&self, scope: u64, min: DVec3, max: DVec3, visit: impl FnMut(ContainerRef)) {
        if let Some(view) = self.view(scope) {
            view.overlapping(min, max, visit);
        }
    }

    /// Visits a container, and the live ones that touch it, hold it or lie in it.
    pub fn neighbours(&self, container: ContainerRef, visit: impl FnMut(ContainerRef)) {
        if let Some((min, max)) = self.get(container).map(Container::bounds) {
            self.overlapping(self.scope_of(container), min - TOUCH_SLACK, max + TOUCH_SLACK, visit);
        }
    }

    /// Whether play has added nothing, and has no landscape to add.
    #[inline]
    pub fn is_as_authored(&self) -> bool {
        self.runtime.is_empty() && self.world().landscape().is_none()
    }

    /// How far `point` can move and be sure to still belong to `current`, while the scope's revision holds. It may be
    /// less than the true distance, never more, and is at most 0 if the point does not belong there now.
    pub fn clearance(&self, current: ContainerRef, point: DVec3) -> f64 {
        let found =
            self.view(self.scope_of(current)).zip(self.get(current)).filter(|_| self.is_live(current));
        found.map_or(0.0, |(view, container)| view.room_in(current, container, point))
    }

    /// Apart from [`Atlas::get`], so that the usual case is inlined.
    #[inline(never)]
    fn get_runtime(&self, container: ContainerRef) -> Option<&Container> {
        self.entry(container).map(|entry| entry.source.container())
    }

    fn authored_at(&self, scope: u64, index: ContainerIndex) -> Option<ContainerRef> {
        if scope == 0 {
            return Some(ContainerRef::Static(index));
        }
        let id =
            *self.scope(scope)?.parts.get(&self.level(scope).containers().get(usize::from(index))?.id)?;
        Some(ContainerRef::Runtime(id))
    }

    #[inline]
    fn entry(&self, container: ContainerRef) -> Option<&Entry> {
        if let ContainerRef::Runtime(id) = container { self.runtime.get(&id) } else { None }
    }

    #[inline]
    fn scope(&self, scope: u64) -> Option<&Scope> {
        if scope == 0 { Some(&self.public) } else { self.scopes.get(&scope) }
    }

    fn scope_mut(&mut self, scope: u64) -> &mut Scope {
        if scope == 0 { &mut self.public } else { self.scopes.get_mut(&scope).expect("it has an entry") }
    }

    #[inline]
    fn view(&self, scope: u64) -> Option<View<'_>> {
        Some(View { atlas: self, scope: self.scope(scope)? })
    }

    fn resolve(&self, spec: &RuntimeSpec) -> Result<Entry, PlaceError> {
        let scope = scope_id(&spec.scope);
        let level = if scope == 0 { self.world() } else { self.world().check_scope_key(&spec.scope)? };
        let is_other = |known: &Entry| known.spec.scope != spec.scope;
        if self.scope(scope).is_some_and(|known| known.key != spec.scope)
            || self.runtime.get(&spec.id()).is_some_and(is_other)
        {
            return Err(PlaceError::Taken(spec.name()));
        }
        let (parent, source) = match &spec.kind {
            RuntimeKind::Part(part) => {
                let index = level.index_of(part).filter(|_| scope != 0);
                let index = index.ok_or_else(|| PlaceError::UnknownPart(part.clone()))?;
                let parent = level.containers()[usize::from(index)].parent.map(|parent| {
                    ContainerRef::Runtime(RuntimeSpec::id_of(
                        &spec.scope,
                        &level.containers()[usize::from(parent)].id,
                    ))
                });
                (parent, Source::Part(level.clone(), index))
            }
            RuntimeKind::Chunk(at) => {
                let landscape = level.landscape().ok_or(PlaceError::NoLandscape)?;
                if !at.iter().all(|axis| (-MAX_CHUNK..=MAX_CHUNK).contains(axis)) {
                    return Err(PlaceError::BeyondLandscape);
                }
                let (origin, size) = landscape.extent(*at);
                let chunk = Container::bare(spec.name(), Frame { origin, ..Frame::IDENTITY }, size);
                let chunk = Container { content: landscape.content.clone(), chunk: Some(*at), ..chunk };
                (None, Source::Own(chunk.into()))
            }
            RuntimeKind::Made(made) => {
                validate::check_made(made)?;
                if made.name.starts_with("c/") || level.index_of(&made.name).is_some() {
                    return Err(PlaceError::Taken(made.name.clone()));
                }
                let find = |lease: &String| {
                    let parent =
                        self.find(lease).filter(|it| self.is_live(*it) && self.scope_of(*it) == scope);
                    parent.ok_or_else(|| PlaceError::UnknownParent(lease.clone()))
                };
                let parent = made.parent.as_ref().map(find).transpose()?;
                let outer = parent.and_then(|parent| self.get(parent));
                let depth = outer.map_or(0, |outer| outer.depth + 1);
                if usize::from(depth) > MAX_DEPTH {
                    return Err(PlaceError::TooDeep);
                }
                let frame =
                    outer.map_or(Frame::IDENTITY, |it| it.frame).child(made.center.into(), DQuat::IDENTITY);
                let own = Container::bare(made.name.clone(), frame, made.size.into());
                (parent, Source::Own(Container { depth, content: made.content.clone(), ..own }.into()))
            }
        };
        Ok(Entry { spec: spec.clone(), scope, parent, source, removed_at: None })
    }

    fn file(&mut self, id: u64, entry: Entry) {
        self.unfile(id);
        if entry.scope != 0 && !self.scopes.contains_key(&entry.scope) {
            let level = self.world().check_scope_key(&entry.spec.scope).expect("it was resolved").clone();
            self.scopes.insert(entry.scope, Scope::new(entry.spec.scope.clone(), level));
        }
        self.revision += 1;
        let (revision, is_new) = (self.revision, !self.runtime.contains_key(&id));
        let scope = self.scope_mut(entry.scope);
        scope.add(id, &entry);
        (scope.revision, scope.entries) = (revision, scope.entries + usize::from(is_new));
        self.runtime.insert(id, entry);
    }

    /// Returns whether it was live.
    fn unfile(&mut self, id: u64) -> bool {
        let Some(entry) = self.runtime.get_mut(&id).filter(|entry| entry.removed_at.is_none()) else {
            return false;
        };
        self.revision += 1;
        entry.removed_at = Some(self.revision);
        let scope = self.scopes.get_mut(&entry.scope).unwrap_or(&mut self.public);
        scope.take(id, entry);
        scope.revision = self.revision;
        true
    }
}
