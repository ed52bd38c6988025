//! Describing a whole entity in a spawn body, and making one from it. Between workers the prefab, its fields and
//! its maps go by name, so that builds which differ can exchange entities.

use std::any::TypeId;
use std::rc::Rc;

use nebula_wire::{
    Audience, Blob32, ChunkFlags, DecodeError, EncodeError, EntityFlags, EntitySpawn, InterestFlags,
    MapEntry, MapSection, OrphanKind, Reader, SyncChunk, SyncChunks, Tick, Transform, Wire, Writer, f16,
    wire_structs,
};

use super::{Entity, Worker, fields};
use crate::sdk::erased::AnyState;
use crate::sdk::{Context, Prefab, PrefabInfo, Relevance};
use crate::stage::{Body, Foreign};

wire_structs! {
    /// The second chunk of a spawn between workers. The first is the fields.
    struct Label {
        prefab: String,
        name: Option<String>,
        /// The one that the pose is of.
        tick: Tick,
    }
}

/// Stands in for a prefab that only another build has. It does nothing, and keeps its state for that build.
#[derive(Default, crate::State)]
struct Stranger;

impl Prefab for Stranger {
    const ID: u16 = u16::MAX;
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        cx.set_velocity(Default::default());
    }
}

impl PrefabInfo {
    pub(super) fn is_stranger(&self) -> bool {
        self.type_id == TypeId::of::<Stranger>()
    }
}

/// A shadow gets fields and maps apart from the rest, at any size, and has no use for history.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Whole,
    Lean,
}

/// Buffers for the blobs of a spawn body.
#[derive(Default)]
pub(crate) struct Snapshots {
    saved: Vec<u8>,
    label: Vec<u8>,
    changed: Vec<u8>,
    state: Vec<u8>,
    audiences: Vec<u8>,
    maps: Vec<u8>,
    named_maps: Vec<u8>,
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
        if let Some(fields) = &entity.ties.fields {
            spawn.state = fields.keyframes(&mut self.state)?;
            spawn.audience_sets = fields.audience_sets(&mut self.audiences)?;
        }
        Ok(spawn)
    }

    /// Every field, for a ghost or a transfer.
    pub(super) fn for_workers<'a>(
        &'a mut self,
        entity: &'a mut Entity,
        worker: u16,
        detail: Detail,
    ) -> Result<EntitySpawn<'a>, EncodeError> {
        let body = &mut entity.body;
        self.named_maps.clear();
        self.saved.clear();
        if detail == Detail::Whole {
            self.all_maps(body)?;
            self.all_fields(body)?;
        }
        let (prefab, name) = (body.prefab.name.to_string(), body.name.as_deref().map(String::from));
        self.label.clear();
        Writer::append(&mut self.label, |w| Label { prefab, name, tick: entity.last_tick }.write(w))?;
        let state = SyncChunks::pack_blob([chunk(0, &self.saved), chunk(1, &self.label)], &mut self.state)?;
        Ok(EntitySpawn { state, maps: Blob32(&self.named_maps), ..outline(entity, worker) })
    }

    /// By name, with those of other builds.
    pub fn all_fields(&mut self, body: &mut Body) -> Result<&[u8], EncodeError> {
        save_fields(body, &mut self.saved)?;
        self.saved.extend(body.foreign.iter().flat_map(|foreign| &foreign.fields));
        Ok(&self.saved)
    }

    pub fn all_maps(&mut self, body: &mut Body) -> Result<&[u8], EncodeError> {
        let maps = fields::whole_maps(body.state(), &mut self.maps)?;
        name_maps(body.state(), maps, &mut self.named_maps)?;
        self.named_maps.extend(body.foreign.iter().flat_map(|foreign| &foreign.maps));
        Ok(&self.named_maps)
    }

    /// The sync state that keeps a ghost current: the fields that differ from `sent`, which it updates, by name and
    /// in one chunk that no client may get.
    pub fn changed_fields(
        &mut self,
        body: &mut Body,
        sent: &mut Vec<u8>,
    ) -> Result<Option<&[u8]>, EncodeError> {
        if self.all_fields(body)? == sent {
            return Ok(None);
        }
        let mut old = entries(sent);
        self.changed.clear();
        entries(&self.saved).filter(|new| old.next() != Some(new)).for_each(|new| self.changed.extend(new));
        drop(old);
        self.saved.clone_into(sent);
        SyncChunks::pack_blob([chunk(0, &self.changed)], &mut self.state).map(Some)
    }
}

/// Each field's name and value.
fn entries(fields: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut r = Reader::new(fields);
    std::iter::from_fn(move || {
        let rest = r.remaining();
        r.get::<&[u8]>().and_then(|_| r.get::<Blob32>()).ok()?;
        Some(&rest[..rest.len() - r.remaining().len()])
    })
}

fn chunk(behavior_index: u8, data: &[u8]) -> SyncChunk<'_> {
    SyncChunk { behavior_index, flags: ChunkFlags::FULL.with_audience(Audience::WorkersOnly), data }
}

fn save_fields(body: &mut Body, saved: &mut Vec<u8>) -> Result<(), EncodeError> {
    saved.clear();
    Writer::append(saved, |w| body.state().save(w))
}

/// The opposite of [`Snapshots::changed_fields`].
pub(super) fn load_fields(
    state: &mut dyn AnyState,
    chunks: &[u8],
    foreign: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    state.load(SyncChunks::from_blob(chunks)?.iter().next().map_or(&[], |chunk| chunk.data), foreign)
}

/// Rewrites a map section as its entries, each behind its field's name.
pub(super) fn name_maps(
    state: &mut dyn AnyState,
    section: &[u8],
    named: &mut Vec<u8>,
) -> Result<(), EncodeError> {
    let section = MapSection::from_blob(section).map_err(|_| EncodeError)?;
    named.clear();
    Writer::append(named, |w| {
        fields::for_each_map(state, |index, name, _| {
            section
                .iter()
                .filter(|entry| entry.map_index == index)
                .for_each(|entry| _ = w.put(&name.as_bytes()).put(&entry));
        });
    })
}

/// Applies what [`name_maps`] wrote. The maps that this build lacks are added to `foreign`.
pub(super) fn load_maps(
    state: &mut dyn AnyState,
    named: &[u8],
    foreign: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    let (mut r, mut result) = (Reader::new(named), Ok(()));
    while let bytes @ [_, ..] = r.remaining() {
        let (name, entry, mut is_known): (&[u8], MapEntry, _) = (r.get()?, r.get()?, false);
        fields::for_each_map(state, |_, own_name, map| {
            if own_name.as_bytes() == name {
                (result, is_known) = (result.and(map.apply(&entry)), true);
                map.mark_sent();
            }
        });
        if !is_known {
            foreign.extend(&bytes[..bytes.len() - r.remaining().len()]);
        }
    }
    result
}

impl Worker {
    /// Makes the body that [`Snapshots::for_workers`] described, and gives the tick of its pose. Fields that cannot
    /// be read keep their defaults, and that error comes back beside the body.
    pub(super) fn restore_body(
        &self,
        spawn: &EntitySpawn<'_>,
    ) -> Result<(Body, Tick, Result<(), DecodeError>), DecodeError> {
        let label = SyncChunks::from_blob(spawn.state)?.iter().nth(1).ok_or(DecodeError::Truncated)?;
        let label: Label = Reader::new(label.data).get()?;
        let same_id = self.game.prefabs.get(&spawn.prefab_id).into_iter();
        let known = same_id.chain(self.game.prefabs.values()).find(|prefab| prefab.name == label.prefab);
        let prefab = known.cloned().unwrap_or_else(|| stranger(spawn, label.prefab));
        let (mut state, mut foreign) = ((prefab.make)(), Foreign::default());
        let loaded = load_fields(state.as_mut(), spawn.state, &mut foreign.fields).and(load_maps(
            state.as_mut(),
            spawn.maps.0,
            &mut foreign.maps,
        ));

        let mut body = Body::new(spawn.net_id, prefab, state);
        let EntitySpawn { position, rotation, scale, velocity, .. } = *spawn;
        body.transform = Transform { position, rotation, scale, velocity, ..Transform::default() };
        (body.epoch, body.container) = (spawn.epoch, spawn.container);
        (body.owner, body.driver) = (spawn.owner_client_id, spawn.driver_client_id);
        (body.group, body.scene_id, body.name) =
            (spawn.cohesion_group, spawn.scene_id, label.name.map(Into::into));
        body.foreign = (foreign != Foreign::default()).then(|| Box::new(foreign));
        Ok((body, label.tick, loaded))
    }
}

fn stranger(spawn: &EntitySpawn<'_>, name: String) -> Rc<PrefabInfo> {
    let relevance = Relevance {
        radius: Some(spawn.relevance_radius.to_f32()).filter(|radius| *radius > 0.0),
        always: spawn.interest_flags.has(InterestFlags::ALWAYS_RELEVANT),
        priority: spawn.interest_flags.priority(),
        group: spawn.interest_group,
        far: None,
    };
    Rc::new(PrefabInfo { id: spawn.prefab_id, name: name.into(), relevance, ..PrefabInfo::of::<Stranger>() })
}

fn outline(entity: &Entity, worker: u16) -> EntitySpawn<'_> {
    let (body, session, relevance) = (&entity.body, entity.session.as_deref(), entity.body.prefab.relevance);
    let disconnected =
        session.and_then(|session| session.away).is_some_and(|away| away.kind == OrphanKind::DISCONNECTED);
    EntitySpawn {
        net_id: body.id,
        prefab_id: body.prefab.id,
        owner_client_id: body.owner,
        container: body.container,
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
        scene_id: body.scene_id,
        cohesion_group: body.group,
        vars: entity.ties.fields.as_ref().map_or(&[], |fields| &fields.vars),
        cost_weight: f16::ONE,
        audience_generation: entity.ties.fields.as_ref().map_or(0, |fields| fields.audience_generation),
        driver_client_id: body.driver,
        ..EntitySpawn::default()
    }
}
