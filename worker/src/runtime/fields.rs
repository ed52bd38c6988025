//! Finding what changed in an entity's fields, and putting it in protocol 30's three forms: variables,
//! sync state and maps.

use nebula_peers::Links;
use nebula_transport::Delivery;
use nebula_wire::{
    Audience, AudienceSet, AudienceSets, Blob32, ChunkFlags, EncodeError, EntityMaps, EntitySync, EntityVars,
    MapEntry, Message, SyncAudience, SyncChunk, SyncChunks, Tick, Writer,
};

use smallvec::SmallVec;

use super::{Entity, snapshot};
use crate::sdk::PrefabInfo;
use crate::sdk::erased::AnyState;
use crate::sdk::map::MapField;
use crate::sdk::state::Sharing;

const KEYFRAME_TICKS: u64 = 30;

/// The fields as gateways last heard them.
#[derive(Default)]
pub(crate) struct PublishedFields {
    pub vars: SmallVec<[u8; 32]>,
    synced: Vec<Synced>,
    pub audience_generation: u32,
    is_frozen: bool,
}

struct Synced {
    behavior: u8,
    audience: Audience,
    sequenced: bool,
    data: SmallVec<[u8; 32]>,
    members: Vec<u64>,
    due: bool,
}

impl Synced {
    fn chunk(&self) -> SyncChunk<'_> {
        SyncChunk {
            behavior_index: self.behavior,
            flags: ChunkFlags::FULL.with_audience(self.audience),
            data: &self.data,
        }
    }
}

impl PublishedFields {
    /// For another build's prefab, whose variables this build cannot write.
    pub fn frozen(vars: &[u8]) -> Self {
        Self { vars: vars.into(), is_frozen: true, ..Self::default() }
    }

    pub fn keyframes<'b>(&self, scratch: &'b mut Vec<u8>) -> Result<&'b [u8], EncodeError> {
        SyncChunks::pack_blob(self.synced.iter().map(Synced::chunk), scratch)
    }

    pub fn audience_sets<'b>(&self, scratch: &'b mut Vec<u8>) -> Result<&'b [u8], EncodeError> {
        let custom = self.synced.iter().filter(|synced| synced.audience == Audience::Custom);
        let sets = custom
            .map(|synced| AudienceSet { behavior_index: synced.behavior, members: synced.members.clone() });
        AudienceSets::pack_blob(sets, scratch)
    }

    /// Returns whether the variables changed.
    fn refresh_vars(&mut self, state: &mut dyn AnyState, scratch: &mut Vec<u8>) -> Result<bool, EncodeError> {
        scratch.clear();
        Writer::append(scratch, |w| state.write_vars(w))?;
        Ok(update(&mut self.vars, scratch))
    }

    /// Marks the sync state that is due, and returns whether an audience changed.
    fn refresh_synced(
        &mut self,
        state: &mut dyn AnyState,
        keyframe: bool,
        scratch: &mut Vec<u8>,
    ) -> Result<bool, EncodeError> {
        let (mut position, mut audience_changed) = (0, false);
        for (index, info) in state.fields().iter().enumerate() {
            let Sharing::Synced { behavior, owner_only, sequenced } = info.sharing else { continue };
            let field = state.field_at(index);
            if position == self.synced.len() {
                let audience = match field.members() {
                    Some(_) => Audience::Custom,
                    None if owner_only => Audience::Owner,
                    None => Audience::Everyone,
                };
                self.synced.push(Synced {
                    behavior,
                    audience,
                    sequenced,
                    data: SmallVec::new(),
                    members: Vec::new(),
                    due: false,
                });
            }
            let synced = &mut self.synced[position];
            position += 1;
            scratch.clear();
            Writer::append(scratch, |w| field.publish(w))?;
            synced.due = update(&mut synced.data, scratch) || sequenced && keyframe;
            let members = field.members().unwrap_or_default().iter().map(|member| member.0);
            if !members.clone().eq(synced.members.iter().copied()) {
                synced.members = members.collect();
                audience_changed = true;
            }
        }
        self.audience_generation += u32::from(audience_changed);
        Ok(audience_changed)
    }
}

/// Copies `new` over `held`, and returns whether they differed.
#[inline]
fn update(held: &mut SmallVec<[u8; 32]>, new: &[u8]) -> bool {
    let differs = **held != *new;
    if differs {
        held.clear();
        held.extend_from_slice(new);
    }
    differs
}

/// Sends what changed to those who already hold the entity.
pub(super) fn publish(
    entity: &mut Entity,
    tick: Tick,
    links: &mut Links,
    scratch: &mut Vec<u8>,
) -> Result<(), EncodeError> {
    let Some(fields) = entity.ties.fields.as_mut().filter(|fields| !fields.is_frozen) else { return Ok(()) };
    let (net_id, epoch, container) = (entity.body.id, entity.body.epoch, entity.body.container);
    let PrefabInfo { has_synced, has_maps, .. } = *entity.body.prefab;
    let (state, gateways) = (entity.body.state(), entity.ties.watchers.holding);
    let mut send = |delivery, message: &Message<'_>| links.send_to_all(gateways.peers(), delivery, message);

    if fields.refresh_vars(state, scratch)? {
        send(Delivery::Reliable, &Message::EntityVars(EntityVars { net_id, epoch, vars: &fields.vars }));
    }
    if !(has_synced || has_maps) {
        return Ok(());
    }
    if fields.refresh_synced(state, tick.0.wrapping_add(net_id).is_multiple_of(KEYFRAME_TICKS), scratch)? {
        let (generation, sets) = (fields.audience_generation, fields.audience_sets(scratch)?);
        send(Delivery::Reliable, &Message::SyncAudience(SyncAudience { net_id, epoch, generation, sets }));
    }
    for (delivery, reliable) in [(Delivery::Reliable, true), (Delivery::Sequenced, false)] {
        let due = fields.synced.iter().filter(|synced| synced.due && synced.sequenced != reliable);
        if due.clone().next().is_some() {
            let (chunks, audience_generation) =
                (SyncChunks::pack_blob(due.map(Synced::chunk), scratch)?, fields.audience_generation);
            let sync = EntitySync {
                net_id,
                epoch,
                tick: tick.wire(),
                container,
                reliable,
                chunks,
                audience_generation,
            };
            send(delivery, &Message::EntityState(sync));
        }
    }
    let changes = pack_maps(state, scratch, |map| map.has_changes(), |map, w| map.write_changes(w))?;
    if !changes.is_empty() {
        let maps = EntityMaps { net_id, epoch, maps: Blob32(changes) };
        send(Delivery::Reliable, &Message::EntityMaps(maps.clone()));
        if entity.ties.band.workers().next().is_some() || entity.ties.copy.wants_map_changes() {
            let mut named = Vec::new();
            snapshot::name_maps(state, changes, &mut named)?;
            entity.ties.copy.add_map_changes(&named);
            let maps = Message::GhostMaps(EntityMaps { maps: Blob32(&named), ..maps });
            links.send_to_all(entity.ties.band.peers(), Delivery::Reliable, &maps);
        }
    }
    Ok(())
}

/// A map section with every replicated map in full.
pub(super) fn whole_maps<'b>(
    state: &mut dyn AnyState,
    scratch: &'b mut Vec<u8>,
) -> Result<&'b [u8], EncodeError> {
    pack_maps(state, scratch, |_| true, |map, w| map.write_all(w))
}

fn pack_maps<'b>(
    state: &mut dyn AnyState,
    scratch: &'b mut Vec<u8>,
    include: impl Fn(&dyn MapField) -> bool,
    write: impl Fn(&mut dyn MapField, &mut Writer<'_>),
) -> Result<&'b [u8], EncodeError> {
    let mut count = 0;
    scratch.clear();
    scratch.push(0);
    Writer::append(scratch, |w| {
        for_each_map(state, |index, _, map| {
            if include(map) {
                w.put(&index).prefixed::<i32>(|w| write(map, w.put(&MapEntry::VERSION)));
                count += 1;
            }
        });
    })?;
    scratch[0] = count;
    Ok(if count == 0 { &[] } else { scratch })
}

/// Visits each replicated map, with its index and name.
pub(super) fn for_each_map(state: &mut dyn AnyState, mut visit: impl FnMut(u8, &str, &mut dyn MapField)) {
    let mut map_index = 0;
    for (index, info) in
        state.fields().iter().enumerate().filter(|(_, info)| info.sharing == Sharing::Replicated)
    {
        if let Some(map) = state.field_at(index).as_map() {
            visit(map_index, info.name, map);
            map_index += 1;
        }
    }
}
