//! A client's copy of one entity.

use std::collections::BTreeMap;

use nebula_wire::{
    ChunkFlags, ContainerRef, EntityFlags, EntitySpawn, MapSection, SyncChunk, SyncChunks, Transform,
};

use crate::is_after;

/// What every update touches comes first, and `repr(C)` keeps it together in memory.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Replica {
    /// In the space of `container`.
    pub transform: Transform,
    pub container: ContainerRef,
    pub net_id: u64,
    /// The newest epoch seen.
    pub epoch: u32,
    /// The tick of `transform`, unless it is from a spawn.
    pub tick: Option<u32>,

    pub prefab_id: u16,
    pub scene_id: u32,
    pub flags: EntityFlags,
    pub worker_index: u16,
    pub owner_client_id: u64,
    pub driver_client_id: u64,
    pub owner_identity: String,
    /// Every variable, one after another, in the game's order.
    pub vars: Vec<u8>,
    maps: BTreeMap<u8, BTreeMap<Vec<u8>, Vec<u8>>>,
    behaviors: BTreeMap<u8, Behavior>,

    /// The epoch that the reliable stream has reached. Sequenced state may overtake it, and must not make the
    /// former owner's last calls look stale.
    pub(crate) reliable_epoch: u32,
    /// None until the present link has announced the entity.
    pub(crate) view_seq: Option<u16>,
    /// The epoch and tick of the last `OwnerState`.
    pub(crate) owner_state: Option<(u32, u32)>,
}

#[derive(Clone, Debug, Default)]
struct Behavior {
    keyframe: Option<Vec<u8>>,
    tick: Option<u32>,
}

impl Replica {
    pub fn map(&self, map_index: u8) -> Option<&BTreeMap<Vec<u8>, Vec<u8>>> {
        self.maps.get(&map_index)
    }

    /// The latest full chunk of a behaviour's sync state.
    pub fn keyframe(&self, behavior_index: u8) -> Option<&[u8]> {
        self.behaviors.get(&behavior_index)?.keyframe.as_deref()
    }

    /// False for a replica that is left over from the last link, and may no longer be in view.
    pub fn is_announced(&self) -> bool {
        self.view_seq.is_some()
    }

    /// Whether state of this epoch and tick is newer than the pose held.
    pub(crate) fn is_behind(&self, epoch: u32, tick: u32) -> bool {
        epoch > self.epoch || (epoch == self.epoch && self.tick.is_none_or(|held| is_after(tick, held)))
    }

    pub(crate) fn describe(&mut self, spawn: &EntitySpawn, chunks: &SyncChunks, maps: &MapSection) {
        // A handover's spawn may arrive after the new owner's first entries, whose pose is then newer.
        let is_overtaken = spawn.view_seq == 0 && self.tick.is_some() && spawn.container == self.container;
        if spawn.epoch > self.epoch || (spawn.epoch == self.epoch && !is_overtaken) {
            let EntitySpawn { position, rotation, scale, velocity, .. } = *spawn;
            self.transform = Transform { position, rotation, scale, velocity, ..Transform::default() };
            (self.container, self.epoch, self.tick) = (spawn.container, spawn.epoch, None);
        }
        (self.net_id, self.prefab_id, self.scene_id) = (spawn.net_id, spawn.prefab_id, spawn.scene_id);
        (self.flags, self.worker_index) = (spawn.flags, spawn.owner_worker_index);
        (self.owner_client_id, self.driver_client_id) = (spawn.owner_client_id, spawn.driver_client_id);
        (*spawn.owner_identity).clone_into(&mut self.owner_identity);
        spawn.vars.clone_into(&mut self.vars);
        self.reliable_epoch = spawn.epoch;
        self.maps.clear();
        self.apply_maps(maps);
        self.behaviors.clear();
        for chunk in chunks.iter() {
            self.apply_chunk(chunk, None);
        }
    }

    pub(crate) fn apply_maps(&mut self, section: &MapSection) {
        section.iter().for_each(|entry| entry.apply(self.maps.entry(entry.map_index).or_default()));
    }

    pub(crate) fn has_chunk_after(&self, behavior_index: u8, tick: u32) -> bool {
        self.behaviors
            .get(&behavior_index)
            .and_then(|behavior| behavior.tick)
            .is_some_and(|held| is_after(held, tick))
    }

    pub(crate) fn apply_chunk(&mut self, chunk: SyncChunk, tick: Option<u32>) {
        let behavior = self.behaviors.entry(chunk.behavior_index).or_default();
        behavior.tick = tick;
        if chunk.flags.has(ChunkFlags::CLEARED) {
            behavior.keyframe = None;
        } else if chunk.flags.has(ChunkFlags::FULL) {
            chunk.data.clone_into(behavior.keyframe.get_or_insert_default());
        }
    }
}
