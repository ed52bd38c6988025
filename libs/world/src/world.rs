use std::collections::BTreeMap;
use std::sync::Arc;

use glam::DVec3;

use crate::index::{Aabb, SpatialIndex};
use crate::locate::Layout;
use crate::validate::{self, Ids};
use crate::{Container, ContainerIndex, LandscapeSpec, PlaceError, Problem, Solid, WorldError, WorldSpec};

/// Boxes this close count as touching, which forgives the rounding in exported worlds.
pub(crate) const TOUCH_SLACK: f64 = 0.05;
/// Bounds the time and memory that a pile of overlapping boxes can take.
const MAX_NEIGHBOUR_ENTRIES: usize = 4_000_000;

/// A container, and the place of a portal among its own.
type PortalIndex = (ContainerIndex, u16);

/// A checked world. A point belongs to the deepest container that holds it, then to the smallest; if none
/// holds it, to the nearest.
#[derive(Clone, Debug)]
pub struct World {
    containers: Vec<Container>,
    ids: Ids,
    index: SpatialIndex<ContainerIndex>,
    solids: Vec<Solid>,
    solid_index: SpatialIndex<u32>,
    landscape: Option<LandscapeSpec>,
    retire_after_seconds: u32,
    templates: BTreeMap<String, Arc<World>>,
    portal_index: SpatialIndex<PortalIndex>,
    /// By the template that they lead to.
    entrances: BTreeMap<String, Vec<PortalIndex>>,
    has_portals: bool,
}

impl World {
    pub fn new(spec: &WorldSpec) -> Result<Self, WorldError> {
        let mut world = Self::level(spec, 0)?;
        world.templates = validate::scopes::compile_templates(spec)?;
        world.has_portals |= world.templates.values().any(|template| template.has_portals);
        validate::scopes::check_targets(spec, &world)?;
        Ok(world)
    }

    /// All but the templates.
    pub(crate) fn level(spec: &WorldSpec, retire_after_seconds: u32) -> Result<Self, WorldError> {
        let (mut containers, ids) = validate::resolve(spec)?;
        let solids = validate::level::resolve(spec, &ids, &mut containers)?;
        spec.landscape.iter().try_for_each(validate::scopes::check_landscape)?;
        validate::scopes::place_portals(spec, &mut containers)?;
        let solid_index = SpatialIndex::new(solids.iter().map(Solid::bounds).zip(0..));
        let index = SpatialIndex::new(containers.iter().map(Container::bounds).zip(0..));

        let mut entries = 0;
        for (container, own) in containers.iter_mut().zip(0..) {
            let (min, max) = container.bounds();
            index.overlapping(Aabb { min: min - TOUCH_SLACK, max: max + TOUCH_SLACK }, |other| {
                container.neighbours.extend((other != own).then_some(other));
            });
            container.neighbours.sort_unstable();
            entries += container.neighbours.len();
            if entries > MAX_NEIGHBOUR_ENTRIES {
                return Err(Problem::Crowded(container.id.clone()).at(format!("containers.{own}")));
            }
        }
        let portals = containers.iter().zip(0..).flat_map(|(container, own)| {
            container.portals.iter().zip(0..).map(move |(portal, item)| (portal, (own, item)))
        });
        let mut entrances: BTreeMap<String, Vec<PortalIndex>> = BTreeMap::new();
        for (portal, at) in portals.clone() {
            if let Some((template, _)) = portal.target.key_for("").split_once('/') {
                entrances.entry(template.into()).or_default().push(at);
            }
        }
        let world = Self {
            has_portals: portals.clone().next().is_some(),
            portal_index: SpatialIndex::new(portals.map(|(portal, at)| (portal.faces.bounds(0.0), at))),
            landscape: spec.landscape.clone(),
            templates: BTreeMap::new(),
            containers,
            ids,
            index,
            solids,
            solid_index,
            entrances,
            retire_after_seconds,
        };
        validate::level::check_joints(spec, &world)?;
        Ok(world)
    }

    #[inline]
    pub fn containers(&self) -> &[Container] {
        &self.containers
    }

    pub fn index_of(&self, id: &str) -> Option<ContainerIndex> {
        self.ids.get(id).copied()
    }

    /// Whether `container` gets the space that it shares with `other`.
    pub(crate) fn outranks(&self, container: ContainerIndex, other: ContainerIndex) -> bool {
        let rank = |index: ContainerIndex| (self.containers[usize::from(index)].rank(), index);
        rank(container) < rank(other)
    }

    /// The container that `point` belongs to.
    pub fn container_at(&self, point: DVec3) -> ContainerIndex {
        self.owner_of(point).unwrap_or_default()
    }

    /// Visits each container whose bounds meet the box, in an order that depends only on the world. The
    /// corners may be infinite.
    #[inline]
    pub fn overlapping(&self, min: DVec3, max: DVec3, visit: impl FnMut(ContainerIndex)) {
        self.index.overlapping(Aabb { min, max }, visit);
    }

    /// Visits each solid of the level whose bounds meet the box, with a number that is its own in this world.
    #[inline]
    pub fn solids(&self, min: DVec3, max: DVec3, mut visit: impl FnMut(u32, &Solid)) {
        self.solid_index.overlapping(Aabb { min, max }, |solid| visit(solid, &self.solids[solid as usize]));
    }

    /// How far a ray goes before it meets the level's geometry, if that is within `range`.
    pub fn cast(&self, origin: DVec3, unit_direction: DVec3, range: f64) -> Option<f64> {
        let mut nearest = None;
        self.solid_index.along(origin, unit_direction, range, |solid| {
            let hit = self.solids[solid as usize].cast(origin, unit_direction, nearest.unwrap_or(range));
            nearest = hit.or(nearest);
            nearest.unwrap_or(range)
        });
        nearest
    }

    /// How far `point` can move and be sure to still belong to `current`; at most 0 if it does not now.
    /// It may be less than the true distance, never more, and is infinite in a world of one container.
    pub fn clearance(&self, current: ContainerIndex, point: DVec3) -> f64 {
        self.room_in(current, &self.containers[usize::from(current)], point)
    }

    pub fn landscape(&self) -> Option<&LandscapeSpec> {
        self.landscape.as_ref()
    }

    /// How long an instance of this template outlasts its last player. 0 is never.
    pub fn retire_after_seconds(&self) -> u32 {
        self.retire_after_seconds
    }

    /// A template is a world of its own, whose containers are its parts.
    pub fn template(&self, id: &str) -> Option<&Arc<World>> {
        self.templates.get(id)
    }

    pub fn templates(&self) -> impl Iterator<Item = (&str, &Arc<World>)> {
        self.templates.iter().map(|(id, template)| (id.as_str(), template))
    }

    /// Returns the template that a scope's key names.
    pub fn check_scope_key(&self, key: &str) -> Result<&Arc<World>, PlaceError> {
        let (template, _) = key
            .split_once('/')
            .filter(|(template, key)| validate::is_fit_name(template) && validate::is_fit_name(key))
            .ok_or(PlaceError::MalformedKey)?;
        self.template(template).ok_or_else(|| {
            let known: Vec<&str> = self.templates.keys().take(20).map(String::as_str).collect();
            let hint = match known.is_empty() {
                true => "add it under `scopeTemplates`".into(),
                false => format!("it has {}", known.join(", ")),
            };
            PlaceError::UnknownTemplate(template.into(), hint)
        })
    }

    /// Whether it, or any of its templates, has a portal.
    #[inline]
    pub fn has_portals(&self) -> bool {
        self.has_portals
    }

    pub(crate) fn portals_in(&self, min: DVec3, max: DVec3, visit: impl FnMut(PortalIndex)) {
        self.portal_index.overlapping(Aabb { min, max }, visit);
    }

    /// The portals that lead to instances of the template that a scope's key names.
    pub(crate) fn entrances(&self, key: &str) -> &[PortalIndex] {
        key.split_once('/').and_then(|(template, _)| self.entrances.get(template)).map_or(&[], Vec::as_slice)
    }
}

impl Layout for World {
    type Id = ContainerIndex;

    fn around(&self, point: DVec3, mut visit: impl FnMut(ContainerIndex, &Container) -> f64) {
        self.index.around(point, |index| visit(index, &self.containers[usize::from(index)]));
    }
}
