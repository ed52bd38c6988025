//! What an entity near a portal has of the other side.

use nebula_wire::glam::DVec3;
use nebula_world::{Faces, Frame, PORTAL_BAND};

use super::{Body, Entities, Space, Vantage};

/// A portal's link that is open to one entity.
#[derive(Clone, Copy)]
pub(crate) struct Opening {
    pub faces: Faces,
    /// The scope on the other side.
    pub there: u64,
    /// That scope's space, as it lies in this one's.
    pub inward: Frame,
}

impl Opening {
    pub fn new(faces: Faces, there: u64) -> Self {
        Self { faces, there, inward: faces.reversed().mapping() }
    }

    /// Whether an entity, in the scope and at the position given, is near enough to be felt on this side.
    pub fn has_proxy_of(&self, body: &Body, scope: u64, position: DVec3) -> bool {
        let distance = || self.faces.distance(self.inward.to_world_exact(position));
        scope == self.there && distance() <= PORTAL_BAND + f64::from(body.prefab.reach)
    }
}

/// The entities beyond these openings that may have a proxy within `radius` of a point on this side.
pub(crate) fn proxies<'a>(
    openings: &'a [Opening],
    entities: &'a Entities,
    point: DVec3,
    radius: f64,
    only_solids: bool,
) -> impl Iterator<Item = u64> + 'a {
    openings.iter().flat_map(move |opening| {
        entities.around(Space::Open(opening.there), opening.inward.to_local_exact(point), radius, only_solids)
    })
}

impl Vantage<'_> {
    /// The opening through which an entity of another scope is felt, if any.
    pub fn opening_to<'o>(self, openings: &'o [Opening], body: &Body) -> Option<&'o Opening> {
        let pose = body.history.nearest(self.tick);
        let (scope, position) = (self.scope(pose.container), || self.in_world(&pose).frame.origin);
        openings.iter().find(|opening| opening.has_proxy_of(body, scope, position()))
    }
}
