//! Describing a whole entity in a spawn body, and making one from it.

use nebula_wire::{
    Audience, Blob32, ChunkFlags, ContainerRef, DecodeError, EncodeError, EntityFlags, EntitySpawn,
    InterestFlags, OrphanKind, SyncChunk, SyncChunks, Transform, Writer, f16,
};

use super::{Body, Entity, fields};
use crate::sdk::PrefabInfo;
use crate::sdk::erased::AnyState;

/// Buffers for the blobs of a spawn body.
#[derive(Default)]
pub(crate) struct Snapshots {
    saved: Vec<u8>,
    state: Vec<u8>,
    audiences: Vec<u8>,
    maps: Vec<u8>,
}

impl Snapshots {
    /// What clients may be told, and who may be told what.
    pub fn for_gateways<'a>(
        &'a mut self,
        entity: &'a mut Entity,
        worker: u16,
    ) -> Result<EntitySpawn<'a>, EncodeError> {
        let maps = Blob32(fields::whole_maps(entity.body.state(), &mut self.maps)?);
        let mut spawn = EntitySpawn { maps, ..outline(entity, worker) };
        if let Some(fields) = &entity.fields {
            spawn.vars = &fields.vars;
            spawn.state = fields.keyframes(&mut self.state)?;
            spawn.audience_sets = fields.audience_sets(&mut self.audiences)?;
        }
        Ok(spawn)
    }

    /// Every field, for a ghost or a transfer.
    pub fn for_workers<'a>(
        &'a mut self,
        entity: &'a mut Entity,
        worker: u16,
    ) -> Result<EntitySpawn<'a>, EncodeError> {
        let maps = Blob32(fields::whole_maps(entity.body.state(), &mut self.maps)?);
        let state = pack_fields(entity.body.state(), &mut self.saved, &mut self.state)?;
        Ok(EntitySpawn { state, maps, ..outline(entity, worker) })
    }

    /// The sync state that workers exchange: every field by name, in one chunk that no client may get.
    pub fn fields(&mut self, state: &mut dyn AnyState) -> Result<&[u8], EncodeError> {
        pack_fields(state, &mut self.saved, &mut self.state)
    }
}

fn pack_fields<'b>(
    state: &mut dyn AnyState,
    saved: &mut Vec<u8>,
    packed: &'b mut Vec<u8>,
) -> Result<&'b [u8], EncodeError> {
    saved.clear();
    Writer::append(saved, |w| state.save(w))?;
    let flags = ChunkFlags::FULL.with_audience(Audience::WorkersOnly);
    SyncChunks::pack_blob([SyncChunk { behavior_index: 0, flags, data: saved }], packed)
}

/// The opposite of [`Snapshots::fields`].
pub(super) fn load_fields(state: &mut dyn AnyState, chunks: &[u8]) -> Result<(), DecodeError> {
    SyncChunks::from_blob(chunks)?.iter().try_for_each(|chunk| state.load(chunk.data))
}

/// Makes the body that [`Snapshots::for_workers`] described. Fields from an unreadable one on keep their
/// defaults, and the error comes back beside the body, because an entity must not vanish.
pub(super) fn restore(
    spawn: &EntitySpawn<'_>,
    container: u16,
    prefab: &PrefabInfo,
) -> (Body, Result<(), DecodeError>) {
    let mut state = (prefab.make)();
    let loaded =
        load_fields(state.as_mut(), spawn.state).and(fields::apply_maps(state.as_mut(), spawn.maps.0));
    let EntitySpawn { position, rotation, scale, velocity, .. } = *spawn;
    let body = Body {
        id: spawn.net_id,
        epoch: spawn.epoch,
        prefab: prefab.id,
        container,
        transform: Transform { position, rotation, scale, velocity, ..Transform::default() },
        owner: spawn.owner_client_id,
        driver: spawn.driver_client_id,
        state: Some(state),
    };
    (body, loaded)
}

fn outline(entity: &Entity, worker: u16) -> EntitySpawn<'_> {
    let (body, session, relevance) = (&entity.body, entity.session.as_deref(), entity.relevance);
    let disconnected =
        session.and_then(|session| session.away).is_some_and(|away| away.kind == OrphanKind::DISCONNECTED);
    EntitySpawn {
        net_id: body.id,
        prefab_id: body.prefab,
        owner_client_id: body.owner,
        container: ContainerRef::Static(body.container),
        epoch: body.epoch,
        owner_worker_index: worker,
        position: body.transform.position,
        rotation: body.transform.rotation,
        scale: body.transform.scale,
        velocity: body.transform.velocity,
        flags: EntityFlags(0)
            .with(EntityFlags::SERVER_DRIVEN, session.is_none())
            .with(EntityFlags::OWNER_IS_BOT, session.is_some_and(|session| session.player.is_bot))
            .with(EntityFlags::OWNER_DISCONNECTED, disconnected),
        owner_identity: session.map_or("", |session| &session.player.identity).into(),
        relevance_radius: f16::from_f32(relevance.radius.unwrap_or(0.0)),
        interest_flags: InterestFlags::new(relevance.always, relevance.priority),
        interest_group: relevance.group,
        cost_weight: f16::ONE,
        audience_generation: entity.fields.as_ref().map_or(0, |fields| fields.audience_generation),
        driver_client_id: body.driver,
        ..EntitySpawn::default()
    }
}
