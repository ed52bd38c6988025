//! Finding the portals of live containers.

use glam::DVec3;
use nebula_wire::{ContainerRef, PortalRecord};

use super::Atlas;
use crate::{Faces, PORTAL_BAND, PortalPlan, Target, WINDOW_DEPTH, WINDOW_MARGIN, portal_id, scope_id};

/// A portal of one live container, which is on its near side.
#[derive(Clone, Copy, Debug)]
pub struct Portal<'a> {
    atlas: &'a Atlas,
    pub container: ContainerRef,
    /// Its place among the container's portals.
    pub index: u16,
    pub near_scope: u64,
    pub plan: &'a PortalPlan,
}

impl Portal<'_> {
    /// It takes a hash to work out.
    pub fn id(&self) -> u64 {
        portal_id(&self.atlas.lease_id(self.container), &self.plan.id)
    }

    /// From the side that is in `scope`.
    pub fn faces_in(&self, scope: u64) -> Faces {
        if scope == self.near_scope { self.plan.faces } else { self.plan.faces.reversed() }
    }

    pub fn record(&self) -> PortalRecord {
        let Faces { here, there, half } = self.plan.faces;
        let (far_kind, far_scope, template_id) = match &self.plan.target {
            Target::Scope(key) => (0, scope_id(key), String::new()),
            Target::Template(template) => (1, 0, template.clone()),
        };
        PortalRecord {
            portal_id: self.id(),
            id: self.plan.id.clone(),
            near_scope: self.near_scope,
            near_container_id: self.atlas.lease_id(self.container).into(),
            near_container: self.container,
            near_origin: here.origin,
            near_rotation: here.rotation.as_quat(),
            far_kind,
            far_scope,
            far_origin: there.origin,
            far_rotation: there.rotation.as_quat(),
            template_id,
            aperture_kind: 0,
            half_width: half.x as f32,
            half_height: half.y as f32,
            band_margin: PORTAL_BAND as f32,
            band_depth: PORTAL_BAND as f32,
            window_margin: WINDOW_MARGIN as f32,
            window_depth: WINDOW_DEPTH as f32,
            flags: self.plan.observe_only.into(),
        }
    }
}

impl Atlas {
    pub fn portal(&self, container: ContainerRef, index: u16) -> Option<Portal<'_>> {
        let plan = self.get(container)?.portals.get(usize::from(index))?;
        Some(Portal { atlas: self, container, index, near_scope: self.scope_of(container), plan })
    }

    pub fn portals(&self, container: ContainerRef) -> impl Iterator<Item = Portal<'_>> {
        (0..).map_while(move |index| self.portal(container, index))
    }

    /// Visits the portals that have a face within `radius` of a point: the scope's own, and the public world's that
    /// lead to it. Which instance's portal leads here is known only to its link.
    pub fn faces_near<'a>(
        &'a self,
        scope: u64,
        point: DVec3,
        radius: f64,
        mut visit: impl FnMut(Portal<'a>),
    ) {
        let mut offer = |portal: Option<Portal<'a>>| {
            portal.filter(|it| it.faces_in(scope).distance(point) <= radius).into_iter().for_each(&mut visit);
        };
        self.level(scope).portals_in(point - radius, point + radius, |(container, index)| {
            offer(self.authored_at(scope, container).and_then(|container| self.portal(container, index)));
        });
        let key = self.scope_key(scope);
        for &(container, index) in self.world().entrances(key) {
            let portal = self.portal(ContainerRef::Static(container), index);
            offer(portal.filter(|portal| portal.plan.target.party_of(key).is_some()));
        }
    }
}
