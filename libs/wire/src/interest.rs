//! Subscriptions, focus hints and the far tier.

use glam::DVec3;
use half::f16;

use crate::{DecodeError, Grid, Quat32, Reader, Wire, Writer};

flags! {
    pub struct SubscribeFlags(u8) {
        /// The update replaces the whole set.
        FULL = 0x01,
        /// The last message of an update.
        COMMIT = 0x02,
    }
}

wire_structs! {
    pub struct InterestSubscribe {
        seq: u32,
        base_seq: u32,
        grid: Grid,
        flags: SubscribeFlags,
        add: Vec<u64>,
        remove: Vec<u64>,
        foci: Vec<u64>,
        entities: Vec<u64>,
        set_count: u32,
        set_hash: u64,
    }

    pub struct InterestResync {
        have_seq: u32,
    }

    pub struct EntityRedirect {
        net_id: u64,
        new_worker_index: u16,
    }

    pub struct EntityForget {
        net_id: u64,
        epoch: u32,
    }

    pub struct FarEntities {
        entries: Vec<FarEntry>,
    }
}

impl InterestSubscribe {
    /// Added and removed regions in one message.
    pub const MAX_CHANGES: usize = 512;
}

impl FarEntities {
    pub const MAX_ENTRIES: usize = 64;
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FocusHint {
    pub generation: u8,
    /// In world space. None withdraws the hint.
    pub point: Option<DVec3>,
}

impl Wire<'_> for FocusHint {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self { generation: r.get()?, point: r.get::<u8>().and_then(|clear| r.get_if(clear & 1 == 0))? })
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.generation).put(&self.point.is_none());
        self.point.iter().for_each(|point| point.write(w));
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FarEntry {
    pub net_id: u64,
    pub epoch: u32,
    /// None when the entity has left the far tier.
    pub state: Option<FarState>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FarState {
    pub prefab_id: u16,
    pub interest_group: u8,
    pub far_radius: f32,
    pub far_rate: f32,
    pub owner_client_id: Option<u64>,
    pub instance_id: Option<u64>,
    pub position: DVec3,
    pub rotation: Quat32,
    pub velocity: [f16; 3],
}

impl Wire<'_> for FarEntry {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (net_id, epoch, kind) = (r.get()?, r.get()?, r.get::<u8>()?);
        if kind > 1 {
            return Err(DecodeError::Invalid("far entry kind"));
        }
        Ok(Self { net_id, epoch, state: r.get_if(kind == 0)? })
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.net_id).put(&self.epoch).put(&self.state.is_none());
        self.state.iter().for_each(|state| state.write(w));
    }
}

impl Wire<'_> for FarState {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let flags = r.get::<u8>()?;
        Ok(Self {
            prefab_id: r.get()?,
            interest_group: r.get()?,
            far_radius: r.get()?,
            far_rate: r.get()?,
            owner_client_id: r.get_if(flags & 1 != 0)?,
            instance_id: r.get_if(flags & 2 != 0)?,
            position: r.get()?,
            rotation: r.get()?,
            velocity: r.get()?,
        })
    }
    fn write(&self, w: &mut Writer<'_>) {
        let flags = u8::from(self.owner_client_id.is_some()) | u8::from(self.instance_id.is_some()) << 1;
        w.put(&flags)
            .put(&self.prefab_id)
            .put(&self.interest_group)
            .put(&self.far_radius)
            .put(&self.far_rate);
        self.owner_client_id.iter().chain(&self.instance_id).for_each(|id| id.write(w));
        w.put(&self.position).put(&self.rotation).put(&self.velocity);
    }
}
