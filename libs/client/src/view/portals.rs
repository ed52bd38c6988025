//! Portals, and seeing from one scope into another.

use std::collections::BTreeMap;

use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerRef, LinkFlags, PortalLinkRecord, PortalLinks, PortalRecord, Portals};
use nebula_world::{Faces, PORTAL_BAND};

use super::View;
use crate::event::Handler;
use crate::{Event, Pose};

const OBSERVE_ONLY: u8 = 0x01;

/// A portal from one of its sides.
#[derive(Clone, Copy, Debug)]
pub struct Aperture<'a> {
    pub portal: &'a PortalRecord,
    /// The player's own, if there is one.
    pub link: Option<&'a PortalLinkRecord>,
    pub faces: Faces,
    /// The scope on the other side, if there is a link.
    pub beyond: Option<u64>,
}

impl Aperture<'_> {
    /// Whether the player can go through.
    pub fn is_open(&self) -> bool {
        self.portal.flags & OBSERVE_ONLY == 0
            && self.link.is_some_and(|link| link.state.is_passable() && link.flags.has(LinkFlags::MEMBER))
    }
}

/// Each record is kept with whether the present connection has announced it.
#[derive(Default)]
pub(super) struct PortalTables {
    portals: BTreeMap<u64, (PortalRecord, bool)>,
    links: BTreeMap<u64, (PortalLinkRecord, bool)>,
}

impl PortalTables {
    pub fn begin_link(&mut self) {
        self.portals.values_mut().for_each(|(_, is_announced)| *is_announced = false);
        self.links.values_mut().for_each(|(_, is_announced)| *is_announced = false);
    }

    pub fn sweep(&mut self, on_event: &mut Handler) {
        let before = self.portals.len() + self.links.len();
        self.portals.retain(|_, (_, is_announced)| *is_announced);
        self.links.retain(|_, (_, is_announced)| *is_announced);
        if self.portals.len() + self.links.len() < before {
            on_event(Event::PortalsChanged);
        }
    }
}

impl View {
    /// The id of the pawn's scope. The public world's is 0.
    pub fn scope(&self) -> u64 {
        let pose_of = |net_id| self.pose(self.replica(net_id)?);
        self.pawn.and_then(|pawn| pose_of(pawn)?.in_world(pose_of)).map_or(0, |pose| pose.scope)
    }

    /// It is empty for the public world, and for a scope of which the client has no container.
    pub fn scope_key(&self, scope: u64) -> &str {
        self.containers.scope_key(scope).max(self.former_containers.scope_key(scope))
    }

    /// The portals that have a face in a scope, as seen from there.
    pub fn apertures(&self, scope: u64) -> impl Iterator<Item = Aperture<'_>> {
        self.portals.portals.values().filter_map(move |(portal, _)| {
            let is_near = portal.near_scope == scope;
            let is_here = |link: &&PortalLinkRecord| {
                link.portal_id == portal.portal_id && (is_near || link.far_scope == scope)
            };
            let links = self.portals.links.values().map(|(link, _)| link).filter(is_here);
            let link = links.max_by_key(|link| (link.flags.has(LinkFlags::MEMBER), link.state.is_passable()));
            let (faces, beyond) = match is_near {
                true => (Faces::of(portal), link.map(|link| link.far_scope)),
                false => (Faces::of(portal).reversed(), Some(link.map(|_| portal.near_scope)?)),
            };
            Some(Aperture { portal, link, faces, beyond })
        })
    }

    pub(crate) fn has_links(&self) -> bool {
        !self.portals.links.is_empty()
    }

    /// Where a pose that is aboard nothing appears from `scope`. None if it is in another, with no link between them.
    pub fn seen_from(&self, scope: u64, pose: Pose) -> Option<Pose> {
        if pose.scope == scope {
            return Some(pose);
        }
        Some(pose.through(&self.nearest_way(pose.scope, scope, pose.position)?, scope))
    }

    /// Whether something at a pose that is aboard nothing can be bumped into from `scope`.
    pub(crate) fn is_solid_in(&self, scope: u64, pose: &Pose) -> bool {
        let is_in_band = |faces: Faces| faces.distance(pose.position) <= PORTAL_BAND;
        pose.scope == scope || self.nearest_way(pose.scope, scope, pose.position).is_some_and(is_in_band)
    }

    fn nearest_way(&self, from: u64, to: u64, point: DVec3) -> Option<Faces> {
        let ways = self.apertures(from).filter(|way| way.beyond == Some(to)).map(|way| way.faces);
        ways.min_by(|a, b| a.distance(point).total_cmp(&b.distance(point)))
    }

    /// The links that the present connection lists the player as a member of, each with the containers at its ends.
    pub(crate) fn memberships(&self) -> impl Iterator<Item = (&PortalLinkRecord, Vec<ContainerRef>)> {
        let links = self.portals.links.values();
        let links = links.filter(|(link, is_announced)| *is_announced && link.flags.has(LinkFlags::MEMBER));
        links.filter(|(link, _)| link.far_entry != ContainerRef::None).map(|(link, _)| {
            let near = self.portals.portals.get(&link.portal_id).map(|(portal, _)| portal.near_container);
            (
                link,
                [link.far_entry]
                    .into_iter()
                    .chain(link.far_rows.iter().map(|row| row.container))
                    .chain(near)
                    .collect(),
            )
        })
    }

    pub(crate) fn apply_portals(&mut self, message: Portals, on_event: &mut Handler) {
        let held = &mut self.portals.portals;
        held.extend(message.upserts.into_iter().map(|portal| (portal.portal_id, (portal, true))));
        message.removes.iter().for_each(|portal_id| _ = held.remove(portal_id));
        on_event(Event::PortalsChanged);
    }

    pub(crate) fn apply_links(&mut self, message: PortalLinks, on_event: &mut Handler) {
        let held = &mut self.portals.links;
        held.extend(message.upserts.into_iter().map(|link| (link.link_id, (link, true))));
        message.removes.iter().for_each(|link_id| _ = held.remove(link_id));
        on_event(Event::PortalsChanged);
    }
}
