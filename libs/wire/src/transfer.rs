//! Handing an entity from one worker to another.

use glam::Vec3;

use crate::{DecodeError, EntitySpawn, List, Reader, Wire, Writer};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AuthorityTransfer<'a> {
    pub entity: EntitySpawn<'a>,
    pub new_epoch: u32,
    pub pending_inputs: &'a [u8],
    pub handover_state: &'a [u8],
    pub ghost_workers: Vec<String>,
    pub session_generation: u64,
    pub session_gateway: String,
    pub interest_gateways: Vec<String>,
    pub crossing: bool,
    pub orphan: Orphan,
    pub extent: Option<Extent>,
    /// In ticks. None is every tick.
    pub update_interval: Option<u8>,
    pub dormancy: Dormancy,
}

/// What [`AuthorityTransfer::handover_state`] holds.
pub type HandoverChunks<'a> = List<'a, &'a [u8]>;

codes! {
    pub struct OrphanKind(u8) {
        CONNECTED = 0,
        DISCONNECTED = 1,
        GATEWAY_LINK_LOST = 2,
        ENDED = 3,
    }
}

wire_structs! {
    /// A session that is waiting to be reclaimed.
    #[derive(Copy)]
    pub struct Orphan {
        kind: OrphanKind,
        seconds_remaining: f32,
    }

    #[derive(Copy)]
    pub struct Extent {
        source: u8,
        center: Vec3,
        size: Vec3,
    }

    #[derive(Copy)]
    pub struct Dormancy {
        flags: u8,
        sleep_when_unobserved: f32,
    }
}

impl Extent {
    /// Written only to reach a later section.
    const UNCHANGED: Self = Self { source: 255, center: Vec3::ZERO, size: Vec3::ZERO };
}

impl<'a> Wire<'a> for AuthorityTransfer<'a> {
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(Self {
            entity: r.get()?,
            new_epoch: r.get()?,
            pending_inputs: r.get()?,
            handover_state: r.get()?,
            ghost_workers: r.get()?,
            session_generation: r.get()?,
            session_gateway: r.get()?,
            interest_gateways: r.get()?,
            crossing: r.trailing()?.unwrap_or_default(),
            orphan: r.trailing()?.unwrap_or_default(),
            extent: r.trailing()?.filter(|extent: &Extent| extent.source != Extent::UNCHANGED.source),
            update_interval: r.trailing()?.filter(|ticks| *ticks > 1),
            dormancy: r.trailing()?.unwrap_or_default(),
        })
    }
    fn write(&self, w: &mut Writer<'_>) {
        self.entity.write_body(w, true);
        w.put(&self.new_epoch).put(&self.pending_inputs).put(&self.handover_state).put(&self.ghost_workers);
        w.put(&self.session_generation).put(&self.session_gateway).put(&self.interest_gateways);
        sections!(w,
            self.crossing => [self.crossing],
            self.orphan != Orphan::default() => [self.orphan],
            self.extent.is_some() => [self.extent.unwrap_or(Extent::UNCHANGED)],
            self.update_interval.is_some() => [self.update_interval.unwrap_or(1)],
            self.dormancy != Dormancy::default() => [self.dormancy],
        );
    }
}

/// A message whose `kind` the game assigns. Kinds from [`crate::mesh::FIRST_KIND`] up are the mesh's own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkerMessage<'a> {
    pub kind: u16,
    pub payload: &'a [u8],
}

impl<'a> Wire<'a> for WorkerMessage<'a> {
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(Self { kind: r.get()?, payload: r.take_rest() })
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.kind).raw(self.payload);
    }
}
