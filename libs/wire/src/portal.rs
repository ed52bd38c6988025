//! Portals between scopes, and the state of their links.

use glam::{DVec3, Quat};

use crate::{ContainerRef, DecodeError, Reader, Wire, Writer};

codes! {
    pub struct LinkState(u8) {
        CLOSED = 0,
        PREPARING = 1,
        OPEN = 2,
        CLOSING = 3,
    }

    /// What keeps a link from its next state.
    pub struct LinkWait(u8) {
        NONE = 0,
        FAR_SCOPE_ACTIVATING = 1,
        FAR_CONTENT = 2,
        FAR_RESTORING = 3,
        CLIENT_WARMING = 4,
        FAR_HANDSHAKE = 5,
        BAND_OCCUPIED = 6,
        FAR_SCOPE_RETIRED = 7,
        NEAR_CONTAINER_MOVING = 8,
        CLOSE_HOLD = 9,
        FAR_CONTENT_HELD = 10,
    }
}

flags! {
    /// What a link is to the client that is told of it.
    pub struct LinkFlags(u8) {
        OBSERVER = 0x01,
        MEMBER = 0x02,
    }
}

impl LinkState {
    /// A closing link still lets through what is in its band.
    pub fn is_passable(self) -> bool {
        self == Self::OPEN || self == Self::CLOSING
    }
}

wire_structs! {
    pub struct Portals {
        upserts: Vec<PortalRecord>,
        removes: Vec<u64>,
    }

    pub struct PortalRecord {
        portal_id: u64,
        id: String,
        near_scope: u64,
        near_container_id: String,
        near_container: ContainerRef,
        near_origin: DVec3,
        near_rotation: Quat,
        far_kind: u8,
        far_scope: u64,
        far_origin: DVec3,
        far_rotation: Quat,
        template_id: String,
        aperture_kind: u8,
        half_width: f32,
        half_height: f32,
        band_margin: f32,
        band_depth: f32,
        window_margin: f32,
        window_depth: f32,
        flags: u8,
    }

    pub struct PortalLinks {
        upserts: Vec<PortalLinkRecord>,
        removes: Vec<u64>,
    }

    pub struct PortalLinkRecord {
        link_id: u64,
        portal_id: u64,
        party_hash: u64,
        far_scope: u64,
        far_entry_id: String,
        far_entry: ContainerRef,
        state: LinkState,
        wait: LinkWait,
        wait_client: u64,
        progress: u8,
        generation: u32,
        flags: LinkFlags,
        members: Vec<u64>,
        observers: Vec<u64>,
        far_rows: Vec<FarRow>,
    }

    pub struct FarRow {
        container_id: String,
        container: ContainerRef,
    }

    pub struct PortalWarm {
        link_id: u64,
        generation: u32,
        client_id: u64,
    }

    pub struct AdjacentLink {
        generation: u32,
        state: LinkState,
        far_scope: u64,
        portal: PortalRecord,
        near_container: ContainerRef,
        far_containers: Vec<ContainerRef>,
        ..
        far_rows: Vec<ContainerRef>,
    }

    pub struct PortalHandoff {
        portal_id: u64,
        near_container_id: String,
        links: Vec<HandoffLink>,
    }

    pub struct HandoffLink {
        party: String,
        generation: u32,
        state: LinkState,
        members: Vec<u64>,
        warm: Vec<u64>,
        observers: Vec<u64>,
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PortalAdjacency {
    pub link_id: u64,
    /// None withdraws the link.
    pub link: Option<Box<AdjacentLink>>,
}

impl Wire<'_> for PortalAdjacency {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let removed: bool = r.get()?;
        Ok(Self { link_id: r.get()?, link: r.get_if(!removed)?.map(Box::new) })
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.link.is_none()).put(&self.link_id);
        self.link.iter().for_each(|link| link.write(w));
    }
}
