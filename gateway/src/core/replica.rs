//! The gateway's copy of each entity, from which any client can be told of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};
use std::time::Instant;

use foldhash::HashMap;
use nebula_wire::compact::Track;
use nebula_wire::glam::DVec3;
use nebula_wire::{
    Audience, AudienceSet, AudienceSets, Blob32, ChunkFlags, ContainerRef, DecodeError, EncodeError,
    EntitySpawn, Fields, InterestFlags, List, MapEntry, MapOp, MapSection, Message, RawMap, SyncChunk,
    SyncChunks, Tick, Transform,
};

use slab::Slab;
use smallvec::SmallVec;

use super::carriers::Chart;
use super::client::{ClientSlot, ReplicaSlot};
use super::coasting::Latest;

const MAX_RADIUS: f32 = 1024.0;

/// The entity has left its worker, or that worker's link is down, and its next spawn is awaited.
#[derive(Clone, Copy)]
pub struct Transit {
    pub to: u16,
    pub since: Instant,
    /// What the worker had yet to say will never come.
    pub link_lost: bool,
    /// The index of the dead worker that had it or was to get it. `to` is then its restorer.
    pub casualty: Option<u16>,
}

impl Transit {
    pub fn new(to: u16, now: nebula_wire::Now) -> Self {
        Self { to, since: now.mono, link_lost: false, casualty: None }
    }
}

/// What entries and evaluations read comes first, and `repr(C)` keeps it together in memory.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Replica {
    pub net_id: u64,
    pub owner_client_id: u64,
    pub driver_client_id: u64,
    pub scope: u64,
    pub position: DVec3,
    /// False while its container or a carrier is unknown, and then nobody sees it.
    pub is_placed: bool,
    /// It is in a runtime container that the ledger has yet to name here. If it was placed, it stays as it was last seen.
    pub is_adrift: bool,
    /// Every axis that an entry has carried.
    pub axes: Fields,
    /// How often the wire's tick had wrapped when clients last heard one.
    pub wraps: u32,

    pub transform: Transform,

    pub container: ContainerRef,
    /// None for a rider, which is found through its carrier.
    pub region: Option<u64>,
    pub filed_aboard: Option<u64>,
    /// The last tick applied at `epoch`.
    pub tick: Option<Tick>,

    /// The last entry of a moving entity: its epoch, and when the next should come.
    pub expected: Option<(u32, Instant)>,
    pub observers: Vec<ClientSlot>,
    /// Its worker has been told that no client is near. It is not told so before `needed_until`.
    pub needed_until: Tick,
    pub is_sparse: bool,
    /// The newest owner that anything has come from, and its epoch. Clients are told only these.
    pub route: u16,
    pub epoch: u32,

    /// The fields of its last spawn that nothing else changes. Its blobs are empty.
    pub outline: EntitySpawn<'static>,
    /// The worker whose reliable messages are being applied, and at what epoch.
    pub worker: u16,
    pub worker_epoch: u32,
    pub transit: Option<Transit>,
    /// Reliable messages from later owners, and since when they have been waiting.
    pub held: Vec<(u16, Vec<u8>)>,
    pub held_since: Option<Instant>,
    pub input_copies: SmallVec<[u16; 4]>,

    pub vars: Vec<u8>,
    pub keyframes: BTreeMap<u8, (ChunkFlags, Vec<u8>)>,
    pub audiences: Vec<AudienceSet>,
    pub audience_generation: u32,
    pub maps: BTreeMap<u8, RawMap>,
}

/// Buffers for the blobs of a spawn.
#[derive(Default)]
pub struct SpawnBuffers {
    chunks: Vec<u8>,
    maps: Vec<u8>,
    ops: Vec<u8>,
    message: Vec<u8>,
}

impl Replica {
    /// Loads what an entry or an evaluation reads. In a tight loop, the cache misses of many overlap.
    #[inline]
    pub fn touch(&self) {
        let (is_filed, velocity) = (self.region.is_some(), self.transform.velocity.x);
        std::hint::black_box((
            self.net_id,
            velocity,
            is_filed,
            self.observers.len(),
            self.outline.interest_group,
        ));
    }

    pub fn is_always_relevant(&self) -> bool {
        self.outline.interest_flags.has(InterestFlags::ALWAYS_RELEVANT)
    }

    /// Its own radius, if it has one.
    #[inline]
    pub fn radius(&self) -> Option<f32> {
        let radius = self.outline.relevance_radius;
        (radius.to_bits() != 0).then(|| radius.to_f32().min(MAX_RADIUS))
    }

    pub fn is_driven_by(&self, client_id: u64) -> bool {
        self.driver_client_id == client_id && self.owner_client_id == 0
    }

    pub fn is_steered_by(&self, client_id: u64) -> bool {
        self.owner_client_id == client_id || self.is_driven_by(client_id)
    }

    /// Whether a chunk may go to a client.
    pub fn shows(&self, chunk: &SyncChunk<'_>, client_id: u64) -> bool {
        match chunk.flags.audience() {
            Audience::Everyone => true,
            Audience::Owner => client_id == self.owner_client_id,
            Audience::WorkersOnly => false,
            Audience::Custom => self
                .audiences
                .iter()
                .any(|set| set.behavior_index == chunk.behavior_index && set.members.contains(&client_id)),
        }
    }

    pub fn keyframes(&self) -> impl Iterator<Item = SyncChunk<'_>> + Clone {
        self.keyframes.iter().map(|(index, (flags, data))| SyncChunk {
            behavior_index: *index,
            flags: *flags,
            data,
        })
    }

    pub fn keep_keyframe(&mut self, chunk: SyncChunk<'_>) {
        if chunk.flags.has(ChunkFlags::FULL) {
            let (flags, data) = self.keyframes.entry(chunk.behavior_index).or_default();
            *flags = chunk.flags;
            chunk.data.clone_into(data);
        }
    }

    pub fn apply_maps(&mut self, section: &MapSection<'_>) {
        section.iter().for_each(|entry| entry.apply(self.maps.entry(entry.map_index).or_default()));
    }

    /// Takes all that a spawn says, apart from the pose and the owning worker.
    pub fn absorb(&mut self, spawn: &EntitySpawn<'_>) -> Result<(), DecodeError> {
        let (chunks, maps) = (SyncChunks::from_blob(spawn.state)?, MapSection::from_blob(spawn.maps.0)?);
        self.audiences = AudienceSets::from_blob(spawn.audience_sets)?.iter().collect();
        self.audience_generation = spawn.audience_generation;
        (self.net_id, self.owner_client_id, self.driver_client_id) =
            (spawn.net_id, spawn.owner_client_id, spawn.driver_client_id);
        spawn.vars.clone_into(&mut self.vars);
        self.keyframes.clear();
        chunks.iter().for_each(|chunk| self.keep_keyframe(chunk));
        self.maps.clear();
        self.apply_maps(&maps);
        // Listed one by one, so that claims and audiences cannot be kept, and so cannot reach a client.
        self.outline = EntitySpawn {
            net_id: spawn.net_id,
            prefab_id: spawn.prefab_id,
            owner_client_id: spawn.owner_client_id,
            flags: spawn.flags,
            scene_id: spawn.scene_id,
            owner_identity: spawn.owner_identity.to_string().into(),
            relevance_radius: spawn.relevance_radius,
            interest_flags: spawn.interest_flags,
            interest_group: spawn.interest_group,
            cohesion_group: spawn.cohesion_group,
            cost_weight: spawn.cost_weight,
            driver_client_id: spawn.driver_client_id,
            ..EntitySpawn::default()
        };
        Ok(())
    }

    /// The `EntitySpawn` message that describes it, as it is now, to one client.
    pub fn describe<'b>(
        &self,
        client_id: u64,
        view_seq: u16,
        buffers: &'b mut SpawnBuffers,
    ) -> Result<&'b [u8], EncodeError> {
        let SpawnBuffers { chunks, maps, ops, message } = buffers;
        maps.clear();
        if !self.maps.is_empty() {
            maps.push(self.maps.len() as u8);
        }
        for (map_index, map) in &self.maps {
            let ops = List::pack(map.iter().map(|(key, value)| MapOp { key, value: Some(value) }), ops)?;
            nebula_wire::Writer::append(maps, |w| {
                _ = w.put(&MapEntry { map_index: *map_index, clear: true, ops })
            })?;
        }
        let Transform { position, rotation, scale, velocity, .. } = self.transform;
        let spawn = EntitySpawn {
            container: self.container,
            epoch: self.epoch,
            owner_worker_index: self.route,
            position,
            rotation,
            scale,
            velocity,
            vars: &self.vars,
            state: SyncChunks::pack_blob(
                self.keyframes().filter(|chunk| self.shows(chunk, client_id)),
                chunks,
            )?,
            owner_identity: self.outline.owner_identity.as_ref().into(),
            view_seq,
            maps: Blob32(maps),
            owner_claims: Default::default(),
            ..self.outline
        };
        Message::EntitySpawn(spawn).encode(message)
    }
}

#[derive(Default)]
pub struct Replicas {
    slab: Slab<Replica>,
    /// By slot, and apart from the rest, because the fan-out reads nothing else.
    pub latest: Vec<Latest>,

    /// Only of those that a client with compact state holds, or did lately.
    pub tracks: Slab<Track>,
    by_id: HashMap<u64, ReplicaSlot>,
    by_region: HashMap<u64, Vec<ReplicaSlot>>,
    /// Riders, by the net id of their carrier.
    pub aboard: HashMap<u64, Vec<ReplicaSlot>>,
    /// Those that can be seen from beyond the gateway's radius, after their scopes.
    pub wide: BTreeSet<(u64, ReplicaSlot)>,
    /// Those that are adrift, other than riders.
    pub adrift: BTreeSet<ReplicaSlot>,
    /// Those that are in transit or hold messages.
    pub unsettled: BTreeSet<ReplicaSlot>,
    /// The last epochs of entities that ended lately, so that a slow message cannot bring one back.
    pub ended: HashMap<u64, u32>,
    pub ended_until: VecDeque<(u64, Instant)>,
    pub spawn_buffers: SpawnBuffers,
}

impl Replicas {
    pub fn len(&self) -> usize {
        self.slab.len()
    }

    /// One more than the highest slot that has been used.
    pub fn slot_count(&self) -> usize {
        self.latest.len()
    }

    #[inline]
    pub fn slot_of(&self, net_id: u64) -> Option<ReplicaSlot> {
        self.by_id.get(&net_id).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (ReplicaSlot, &Replica)> {
        self.slab.iter().map(|(slot, replica)| (slot as ReplicaSlot, replica))
    }

    pub fn has_ended(&self, net_id: u64) -> bool {
        self.ended.contains_key(&net_id) && self.slot_of(net_id).is_none()
    }

    pub fn in_region(&self, region: u64) -> &[ReplicaSlot] {
        self.by_region.get(&region).map_or(&[], Vec::as_slice)
    }

    pub fn wide_in(&self, scope: u64) -> impl Iterator<Item = ReplicaSlot> {
        self.wide.range((scope, 0)..=(scope, ReplicaSlot::MAX)).map(|(_, slot)| *slot)
    }

    pub fn insert(&mut self, replica: Replica) -> ReplicaSlot {
        let net_id = replica.net_id;
        let slot = self.slab.insert(replica);
        self.latest.resize(self.latest.len().max(slot + 1), Latest::NONE);
        self.latest[slot] = Latest::NONE;
        self.by_id.insert(net_id, slot as ReplicaSlot);
        slot as ReplicaSlot
    }

    pub fn remove(&mut self, slot: ReplicaSlot) -> Replica {
        self.drop_track(slot);
        self.file(slot, None, None);
        self.wide.remove(&(self[slot].scope, slot));
        self.adrift.remove(&slot);
        self.unsettled.remove(&slot);
        let replica = self.slab.remove(slot as usize);
        self.by_id.remove(&replica.net_id);
        replica
    }

    pub fn place_all(&mut self, atlas: Chart<'_>) {
        let slots: Vec<ReplicaSlot> = self.iter().map(|(slot, _)| slot).collect();
        slots.into_iter().for_each(|slot| self.place(slot, atlas));
    }

    pub fn describe(
        &mut self,
        slot: ReplicaSlot,
        client_id: u64,
        view_seq: u16,
    ) -> Result<&[u8], EncodeError> {
        self.catch_up_pose(slot);
        self.slab[slot as usize].describe(client_id, view_seq, &mut self.spawn_buffers)
    }

    /// Files a replica under its region, or else under its carrier.
    #[inline]
    pub fn file(&mut self, slot: ReplicaSlot, region: Option<u64>, carrier: Option<u64>) {
        let replica = &mut self.slab[slot as usize];
        refile(&mut self.by_region, slot, &mut replica.region, region);
        refile(&mut self.aboard, slot, &mut replica.filed_aboard, carrier);
    }
}

#[inline]
fn refile(
    index: &mut HashMap<u64, Vec<ReplicaSlot>>,
    slot: ReplicaSlot,
    filed: &mut Option<u64>,
    key: Option<u64>,
) {
    let old = std::mem::replace(filed, key);
    if old == key {
        return;
    }
    if let Some((old, slots)) = old.and_then(|old| Some((old, index.get_mut(&old)?))) {
        slots.retain(|filed| *filed != slot);
        if slots.is_empty() {
            index.remove(&old);
        }
    }
    key.into_iter().for_each(|key| index.entry(key).or_default().push(slot));
}

impl Index<ReplicaSlot> for Replicas {
    type Output = Replica;
    #[inline]
    fn index(&self, slot: ReplicaSlot) -> &Replica {
        &self.slab[slot as usize]
    }
}

impl IndexMut<ReplicaSlot> for Replicas {
    #[inline]
    fn index_mut(&mut self, slot: ReplicaSlot) -> &mut Replica {
        &mut self.slab[slot as usize]
    }
}
