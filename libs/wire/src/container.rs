//! Naming containers, and telling clients who owns them.

use glam::{DVec3, Quat, Vec3};

use crate::{DecodeError, Reader, Wire, Writer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ContainerRef {
    /// An index into the world's list, below [`ContainerRef::RUNTIME_INDEX`].
    Static(u16),
    Runtime(u64),
    /// Carried by the entity with this net id.
    Carried(u64),
    /// The pose is in world space.
    #[default]
    None,
}

impl ContainerRef {
    pub const RUNTIME_INDEX: u16 = 65533;
    pub const CARRIED_INDEX: u16 = 65534;
}

impl Wire<'_> for ContainerRef {
    #[inline]
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(match r.get()? {
            Self::RUNTIME_INDEX => Self::Runtime(r.get()?),
            Self::CARRIED_INDEX => Self::Carried(r.get()?),
            u16::MAX => Self::None,
            index => Self::Static(index),
        })
    }
    #[inline]
    fn write(&self, w: &mut Writer<'_>) {
        match self {
            Self::Static(index) => w.put(index),
            Self::Runtime(id) => w.put(&Self::RUNTIME_INDEX).put(id),
            Self::Carried(net_id) => w.put(&Self::CARRIED_INDEX).put(net_id),
            Self::None => w.put(&u16::MAX),
        };
    }
}

wire_structs! {
    pub struct InstanceInfo {
        instance_id: u64,
        content_resource: String,
        scope_key: String,
        part_id: String,
    }

    pub struct Placement {
        entry_index: u16,
        parent_id: String,
        center: DVec3,
        authority: u8,
        flags: u8,
    }

    pub struct InstancePose {
        entry_index: u16,
        origin: DVec3,
        rotation: Quat,
    }

    pub struct InstancePreparation {
        request_id: u32,
        entity_id: u64,
        destination: ContainerRef,
        source_worker: u16,
        lease_epoch: u64,
        success: bool,
        ..
        link_id: u64,
        held: bool,
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnershipEntry {
    pub container_index: u16,
    pub container_id: String,
    pub worker_index: u16,
    pub worker_id: String,
    pub lease_epoch: u64,
    pub lease_state: String,
    pub instance: Option<InstanceInfo>,
    /// The centre and size of a runtime container.
    pub bounds: Option<[Vec3; 2]>,
}

impl OwnershipEntry {
    pub const NO_WORKER: u16 = u16::MAX;
}

impl Wire<'_> for OwnershipEntry {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            container_index: r.get()?,
            container_id: r.get()?,
            worker_index: r.get()?,
            worker_id: r.get()?,
            lease_epoch: r.get()?,
            lease_state: r.get()?,
            instance: r.get()?,
            bounds: r.get::<u8>().and_then(|flags| r.get_if(flags & 1 != 0))?,
        })
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.container_index).put(&self.container_id).put(&self.worker_index).put(&self.worker_id);
        w.put(&self.lease_epoch).put(&self.lease_state).put(&self.instance).put(&self.bounds);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerOwnership {
    /// The client forgets every container that the message does not name.
    pub full: bool,
    pub entries: Vec<OwnershipEntry>,
    pub removes: Vec<String>,
    pub placements: Vec<Placement>,
    pub poses: Vec<InstancePose>,
}

impl Wire<'_> for ContainerOwnership {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            full: r.get::<u8>()? & 1 != 0,
            entries: r.get()?,
            removes: r.get()?,
            placements: r.trailing()?.unwrap_or_default(),
            poses: r.trailing()?.unwrap_or_default(),
        })
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.full).put(&self.entries).put(&self.removes);
        sections!(w, !self.placements.is_empty() => [self.placements], !self.poses.is_empty() => [self.poses]);
    }
}
