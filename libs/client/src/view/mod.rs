//! Everything that a client can see: containers, replicas and the far tier.

mod lifecycle;
mod portals;
mod state;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use foldhash::fast::FixedState;
use nebula_wire::glam::{DAffine3, DVec3};
use nebula_wire::{ContainerRef, FarState};

pub use self::portals::Aperture;
use crate::containers::Containers;
use crate::pose::Space;
use crate::{ContainerRow, Replica, Stats};

/// Ends a chain of parents that loops.
pub(crate) const MAX_NESTING: usize = 16;

#[derive(Default)]
pub struct View {
    replicas: HashMap<u64, Replica, FixedState>,
    containers: Containers,
    /// The last link's, which place the replicas that are left over from it.
    former_containers: Containers,
    portals: portals::PortalTables,
    static_frames: Arc<[DAffine3]>,
    far: BTreeMap<u64, (u32, FarState)>,
    /// For each replica, the newest entry that names a container not yet known: its tick and its bytes.
    held: BTreeMap<u64, (u32, Vec<u8>)>,
    /// The entity, tick and index of recent server events.
    server_events: Vec<(u64, u32, u8)>,
    client_id: u64,
    pawn: Option<u64>,
    /// When replicas that a new link has not announced are let go.
    sweep_at: Option<Instant>,
    pub(crate) stats: Stats,
}

impl View {
    pub(crate) fn new(static_frames: Arc<[DAffine3]>) -> Self {
        Self { static_frames, ..Self::default() }
    }

    pub fn replica(&self, net_id: u64) -> Option<&Replica> {
        self.replicas.get(&net_id)
    }

    /// In no particular order.
    pub fn replicas(&self) -> impl ExactSizeIterator<Item = &Replica> {
        self.replicas.values()
    }

    /// The first entity that the client was given to own.
    pub fn pawn(&self) -> Option<&Replica> {
        self.replica(self.pawn?)
    }

    pub fn container(&self, container: ContainerRef) -> Option<&ContainerRow> {
        self.containers.get(container)
    }

    pub fn containers(&self) -> impl Iterator<Item = (ContainerRef, &ContainerRow)> {
        self.containers.iter()
    }

    /// Entities seen as a pose in world space and nothing else.
    pub fn far_entities(&self) -> impl ExactSizeIterator<Item = (u64, &FarState)> {
        self.far.iter().map(|(net_id, (_, state))| (*net_id, state))
    }

    /// From a container's space to its scope's. A static container needs [`crate::Config::static_frames`].
    pub fn frame(&self, container: ContainerRef) -> Option<DAffine3> {
        let (Space { carrier, .. }, inside) = self.anchor(container)?;
        let Some(carrier) = carrier else { return Some(inside) };
        let pose_of = |net_id| self.pose(self.replica(net_id)?);
        Some(pose_of(carrier)?.in_world(pose_of)?.frame() * inside)
    }

    /// The space that a container is in, and its place there.
    pub(crate) fn anchor(&self, mut container: ContainerRef) -> Option<(Space, DAffine3)> {
        let (mut frame, mut space) = (DAffine3::IDENTITY, Space::default());
        for _ in 0..MAX_NESTING {
            let (row, rows) = match container {
                ContainerRef::None => return Some((space, frame)),
                ContainerRef::Static(index) => {
                    return Some((space, *self.static_frames.get(usize::from(index))? * frame));
                }
                ContainerRef::Carried(net_id) => {
                    return self.replica(net_id).map(|_| (Space::aboard(net_id), frame));
                }
                ContainerRef::Runtime(_) => [&self.containers, &self.former_containers]
                    .into_iter()
                    .find_map(|rows| Some((rows.get(container)?, rows)))?,
            };
            (frame.translation, space.scope) = (frame.translation + row.center()?, row.scope());
            container = match &row.placement {
                Some(placement) if !placement.parent_id.is_empty() => rows.find(&placement.parent_id)?,
                _ => ContainerRef::None,
            };
        }
        None
    }

    /// In the replica's own scope.
    pub fn world_position(&self, replica: &Replica) -> Option<DVec3> {
        Some(self.frame(replica.container)?.transform_point3(replica.transform.position.as_dvec3()))
    }

    /// Static containers are part of the game's content, so they need no row.
    fn knows(&self, container: ContainerRef) -> bool {
        match container {
            ContainerRef::Static(_) | ContainerRef::None => true,
            ContainerRef::Runtime(_) => self.container(container).is_some(),
            ContainerRef::Carried(net_id) => self.replicas.contains_key(&net_id),
        }
    }
}
