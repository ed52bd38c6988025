//! Entities' lifecycle, variables, sync state, maps and calls.

use std::borrow::Cow;
use std::collections::BTreeMap;

use glam::{Quat, Vec3};
use half::f16;

use crate::{Blob32, Claims, ContainerRef, DecodeError, List, Reader, Wire, Writer};

flags! {
    pub struct EntityFlags(u8) {
        OWNER_IS_BOT = 0x01,
        SERVER_DRIVEN = 0x02,
        OWNER_DISCONNECTED = 0x04,
        PORTAL_GHOST = 0x08,
    }

    pub struct InterestFlags(u8) {
        ALWAYS_RELEVANT = 0x01,
    }

    pub struct ChunkFlags(u8) {
        /// A keyframe.
        FULL = 0x01,
        /// The client has left the behaviour's audience.
        CLEARED = 0x08,
    }

    pub struct CallFlags(u8) {
        WANTS_REPLY = 0x01,
    }
}

codes! {
    pub struct CallOutcome(u8) {
        ACCEPTED = 1,
        STALE_EPOCH = 2,
        UNKNOWN_ENTITY = 3,
        HOP_LIMIT = 4,
        DUPLICATE = 5,
        UNREACHABLE = 6,
    }
}

/// How often clients at a distance hear of an entity's movement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    #[default]
    Normal,
    High,
    Low,
    Background,
}

impl InterestFlags {
    pub fn new(always_relevant: bool, priority: Priority) -> Self {
        Self(u8::from(always_relevant) | (priority as u8) << 1)
    }

    pub fn priority(self) -> Priority {
        [Priority::Normal, Priority::High, Priority::Low, Priority::Background][usize::from(self.0 >> 1 & 3)]
    }
}

/// Which clients receive a behaviour's sync state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Everyone,
    Owner,
    WorkersOnly,
    Custom,
}

impl ChunkFlags {
    pub fn with_audience(self, audience: Audience) -> Self {
        Self(self.0 & !6 | (audience as u8) << 1)
    }

    pub fn audience(self) -> Audience {
        [Audience::Everyone, Audience::Owner, Audience::WorkersOnly, Audience::Custom]
            [usize::from(self.0 >> 1 & 3)]
    }
}

wire_structs! {
    pub struct EntityVars<'a> {
        net_id: u64,
        epoch: u32,
        vars: &'a [u8],
    }

    #[derive(Copy)]
    pub struct SyncChunk<'a> {
        behavior_index: u8,
        flags: ChunkFlags,
        data: &'a [u8],
    }

    pub struct SyncAudience<'a> {
        net_id: u64,
        epoch: u32,
        generation: u32,
        sets: &'a [u8],
    }

    pub struct AudienceSet {
        behavior_index: u8,
        members: Vec<u64>,
    }

    pub struct EntityMaps<'a> {
        net_id: u64,
        epoch: u32,
        maps: Blob32<'a>,
    }

    pub struct EntityRpc<'a> {
        net_id: u64,
        epoch: u32,
        behavior_index: u8,
        method_hash: u32,
        /// Towards clients, 0 is everyone who holds the entity.
        client_id: u64,
        radius: f32,
        args: &'a [u8],
    }

    pub struct AuthorityCall<'a> {
        call_id: u64,
        hops: u8,
        flags: CallFlags,
        net_id: u64,
        epoch: u32,
        behavior_index: u8,
        method_hash: u32,
        args: &'a [u8],
    }

    pub struct AuthorityCallReply {
        call_id: u64,
        outcome: CallOutcome,
        epoch: u32,
        hops: u8,
    }
}

/// What [`EntitySpawn::state`] and [`EntitySync::chunks`] hold.
pub type SyncChunks<'a> = List<'a, SyncChunk<'a>>;
/// What [`EntitySpawn::audience_sets`] and [`SyncAudience::sets`] hold.
pub type AudienceSets<'a> = List<'a, AudienceSet>;
/// What [`EntitySpawn::maps`] and [`EntityMaps::maps`] hold.
pub type MapSection<'a> = List<'a, MapEntry<'a>>;

impl AudienceSet {
    pub const MAX_MEMBERS: usize = 256;
}

/// FNV-1a over the UTF-16 code units of a method's or an event type's name.
pub fn method_hash(name: &str) -> u32 {
    name.encode_utf16().fold(2_166_136_261, |hash, unit| (hash ^ u32::from(unit)).wrapping_mul(16_777_619))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EntitySpawn<'a> {
    pub net_id: u64,
    pub prefab_id: u16,
    pub owner_client_id: u64,
    pub container: ContainerRef,
    pub epoch: u32,
    pub owner_worker_index: u16,
    pub position: Vec3,
    pub rotation: Quat,
    pub scale: Vec3,
    pub velocity: Vec3,
    pub flags: EntityFlags,
    pub scene_id: u32,
    pub vars: &'a [u8],
    pub state: &'a [u8],
    pub owner_identity: Cow<'a, str>,
    pub relevance_radius: f16,
    pub interest_flags: InterestFlags,
    pub interest_group: u8,
    /// Counts the entity's entries into one client's view. It is 0 in an update.
    pub view_seq: u16,
    pub cohesion_group: u32,
    /// Reads as 1, the default weight, from a message that stops before it.
    pub cost_weight: f16,
    pub audience_generation: u32,
    pub audience_sets: &'a [u8],
    pub maps: Blob32<'a>,
    pub owner_claims: Claims,
    pub driver_client_id: u64,
}

impl EntitySpawn<'_> {
    /// A body that has fields after it must write every section.
    pub(crate) fn write_body(&self, w: &mut Writer<'_>, nested: bool) {
        w.put(&self.net_id).put(&self.prefab_id).put(&self.owner_client_id).put(&self.container);
        w.put(&self.epoch).put(&self.owner_worker_index);
        w.put(&self.position).put(&self.rotation).put(&self.scale).put(&self.velocity);
        w.put(&self.flags).put(&self.scene_id).put(&self.vars).put(&self.state).put(&self.owner_identity);
        w.put(&self.relevance_radius).put(&self.interest_flags).put(&self.interest_group).put(&self.view_seq);
        w.put(&self.cohesion_group).put(&self.cost_weight);
        sections!(w,
            self.audience_generation != 0 || !self.audience_sets.is_empty()
                => [self.audience_generation, self.audience_sets],
            !self.maps.0.is_empty() => [self.maps],
            !self.owner_claims.0.is_empty() => [self.owner_claims],
            self.driver_client_id != 0 || nested => [self.driver_client_id],
        );
    }
}

impl<'a> Wire<'a> for EntitySpawn<'a> {
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let mut spawn = Self {
            net_id: r.get()?,
            prefab_id: r.get()?,
            owner_client_id: r.get()?,
            container: r.get()?,
            epoch: r.get()?,
            owner_worker_index: r.get()?,
            position: r.get()?,
            rotation: r.get()?,
            scale: r.get()?,
            velocity: r.get()?,
            flags: r.get()?,
            scene_id: r.get()?,
            vars: r.get()?,
            state: r.get()?,
            owner_identity: r.get()?,
            relevance_radius: r.get()?,
            interest_flags: r.get()?,
            interest_group: r.get()?,
            view_seq: r.get()?,
            cohesion_group: r.trailing()?.unwrap_or_default(),
            cost_weight: r.trailing()?.unwrap_or(f16::ONE),
            ..Self::default()
        };
        if let Some(generation) = r.trailing()? {
            (spawn.audience_generation, spawn.audience_sets) = (generation, r.get()?);
        }
        spawn.maps = r.trailing()?.unwrap_or_default();
        spawn.owner_claims = r.trailing()?.unwrap_or_default();
        spawn.driver_client_id = r.trailing()?.unwrap_or_default();
        Ok(spawn)
    }
    fn write(&self, w: &mut Writer<'_>) {
        self.write_body(w, false);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EntityDespawn {
    pub net_id: u64,
    pub epoch: u32,
    pub view_seq: u16,
    /// Between workers: the entity's riders go with it, and this is its persistence key.
    pub takes_riders: Option<String>,
}

impl Wire<'_> for EntityDespawn {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            net_id: r.get()?,
            epoch: r.get()?,
            view_seq: r.get()?,
            takes_riders: r.trailing()?.flatten(),
        })
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.net_id).put(&self.epoch).put(&self.view_seq);
        sections!(w, self.takes_riders.is_some() => [self.takes_riders]);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EntitySync<'a> {
    pub net_id: u64,
    pub epoch: u32,
    pub tick: u32,
    pub container: ContainerRef,
    pub reliable: bool,
    pub chunks: &'a [u8],
    pub audience_generation: u32,
}

impl<'a> Wire<'a> for EntitySync<'a> {
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(Self {
            net_id: r.get()?,
            epoch: r.get()?,
            tick: r.get()?,
            container: r.get()?,
            reliable: r.get()?,
            chunks: r.get()?,
            audience_generation: r.trailing()?.unwrap_or_default(),
        })
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.net_id).put(&self.epoch).put(&self.tick).put(&self.container).put(&self.reliable);
        w.put(&self.chunks);
        sections!(w, self.audience_generation != 0 => [self.audience_generation]);
    }
}

/// The changes to one of an entity's maps.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MapEntry<'a> {
    pub map_index: u8,
    /// Empty the map first. A full copy has this set.
    pub clear: bool,
    pub ops: List<'a, MapOp<'a>, u32>,
}

/// A map whose keys and values are still in their wire form, as a peer without the game's types holds it.
pub type RawMap = BTreeMap<Vec<u8>, Vec<u8>>;

impl MapEntry<'_> {
    pub const VERSION: u8 = 1;

    pub fn apply(&self, map: &mut RawMap) {
        if self.clear {
            map.clear();
        }
        for op in self.ops.iter() {
            match op.value {
                Some(value) => map.insert(op.key.to_vec(), value.to_vec()),
                None => map.remove(op.key),
            };
        }
    }
}

impl<'a> Wire<'a> for MapEntry<'a> {
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let map_index = r.get()?;
        let mut body = Reader::new(r.get::<Blob32>()?.0);
        if body.get::<u8>()? != Self::VERSION {
            return Err(DecodeError::Invalid("map version"));
        }
        Ok(Self { map_index, clear: body.get::<u8>()? & 1 != 0, ops: body.get()? })
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.map_index).prefixed::<i32>(|w| {
            w.put(&Self::VERSION).put(&self.clear).put(&self.ops);
        });
    }
}

/// Sets a key or, with no value, removes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MapOp<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

impl<'a> Wire<'a> for MapOp<'a> {
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let op = r.get::<u8>()?;
        if op > 1 {
            return Err(DecodeError::Invalid("map operation"));
        }
        Ok(Self { key: r.get()?, value: r.get_if(op == 1)? })
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.value.is_some()).put(&self.key);
        self.value.iter().for_each(|value| value.write(w));
    }
}
