//! An entity as a row of the store, and back.
//!
//! The state is a version byte, a [`Placement`], and then for each field its name, a hash of its type and its value.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use nebula_api::{Bytes, SavedEntity};
use nebula_wire::glam::{DVec3, Quat, Vec3};
use nebula_wire::{Blob32, ContainerRef, DecodeError, EncodeError, Reader, Writer, wire_structs};
use nebula_world::{Atlas, Frame};

use super::Custody;
use crate::runtime::{Entity, Worker};
use crate::sdk::erased::AnyState;
use crate::sdk::{Game, PrefabInfo};
use crate::stage::{Body, Foreign, Kinematics, Vantage, carrier_of};

const VERSION: u8 = 1;
const MAX_BYTES: usize = 1 << 20;
/// For a field that came from another build, whose type this one never knew.
const UNKNOWN_TYPE: u32 = 0;

wire_structs! {
    pub(crate) struct Placement {
        /// In its carrier's space, or the world's.
        position: DVec3,
        rotation: Quat,
        velocity: Vec3,
        spin: Vec3,
        /// With the row's position, where a rider goes if its carrier does not come back.
        world_rotation: Quat,
        scale: Vec3,
        group: u32,
        scene_id: u32,
    }
}

impl Placement {
    pub fn in_space(&self) -> Kinematics {
        let frame = Frame { origin: self.position, rotation: self.rotation.as_dquat().normalize() };
        Kinematics { frame, velocity: self.velocity, spin: self.spin }
    }

    pub fn world_frame(&self, row: &SavedEntity) -> Frame {
        Frame { origin: row.position.into(), rotation: self.world_rotation.as_dquat().normalize() }
    }
}

/// Why a row is left as it is.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("it was saved by a newer release, in format {0}")]
    Newer(u8),
    #[error("the game has no persistent prefab {0}")]
    Prefab(String),
    #[error("its field `{0}` was saved as another type; restore that type, or give the field a new name")]
    Retyped(&'static str),
    #[error("it is damaged: {0}")]
    Damaged(#[from] DecodeError),
}

fn key_of(entity: &Entity) -> String {
    match (&entity.session, entity.body.scene_id) {
        (Some(session), _) => player_key(&session.player.identity),
        (None, 0) => format!("entity:{}", entity.body.id),
        (None, scene_id) => scene_key(scene_id, entity.body.home()),
    }
}

pub(super) fn player_key(identity: &str) -> String {
    format!("identity:{identity}")
}

pub(super) fn scene_key(scene_id: u32, scope: &str) -> String {
    if scope.is_empty() { format!("scene:{scene_id}") } else { format!("scene:{scene_id}@{scope}") }
}

fn write_fields(prefab: &PrefabInfo, state: &mut dyn AnyState, foreign: &[u8], w: &mut Writer<'_>) {
    for &(index, type_hash) in &prefab.saved_fields {
        let (name, field) = (state.fields()[index].name, state.field_at(index));
        w.put(&name.as_bytes()).put(&type_hash);
        match field.as_lazy() {
            Some(_) => w.prefixed::<i32>(|w| _ = w.put(&false)),
            None => w.prefixed::<i32>(|w| field.save(w)),
        };
    }
    let mut foreign = Reader::new(foreign);
    while let (Ok(name), Ok(value)) = (foreign.get::<&[u8]>(), foreign.get::<Blob32>()) {
        w.put(&name).put(&UNKNOWN_TYPE).put(&value);
    }
}

/// Gives the state its saved fields, and returns those that it has no place for. Others keep their value.
fn read_fields(
    prefab: &PrefabInfo,
    state: &mut dyn AnyState,
    mut r: Reader<'_>,
) -> Result<Vec<u8>, Unreadable> {
    let mut foreign = Vec::new();
    while !r.remaining().is_empty() {
        let (name, saved_type, value): (&[u8], u32, Blob32) = (r.get()?, r.get()?, r.get()?);
        let Some(index) = state.fields().iter().position(|info| info.name.as_bytes() == name) else {
            Writer::append(&mut foreign, |w| _ = w.put(&name).put(&value)).expect("it was read as such");
            continue;
        };
        if let Some((_, own_type)) = prefab.saved_fields.iter().find(|(saved, _)| *saved == index) {
            if ![*own_type, UNKNOWN_TYPE].contains(&saved_type) {
                return Err(Unreadable::Retyped(state.fields()[index].name));
            }
            state.field_at(index).load(&mut Reader::new(value.0))?;
        }
    }
    Ok(foreign)
}

pub(super) fn placement(row: &SavedEntity) -> Result<(Placement, Reader<'_>), Unreadable> {
    let mut r = Reader::new(&row.state.0);
    match r.get()? {
        VERSION => Ok((r.get()?, r)),
        newer => Err(Unreadable::Newer(newer)),
    }
}

/// Lays a row over a body of the same prefab, apart from its pose.
pub(super) fn overlay(body: &mut Body, row: &SavedEntity) -> Result<Placement, Unreadable> {
    let (placement, r) = placement(row)?;
    let fields = read_fields(&body.prefab.clone(), body.state(), r)?;
    body.foreign = (!fields.is_empty()).then(|| Box::new(Foreign { fields, ..Foreign::default() }));
    body.transform.scale = placement.scale;
    let state = body.state();
    for (name, value) in &row.parts {
        let index = state.fields().iter().position(|info| info.name == name);
        if let Some(lazy) = index.and_then(|index| state.field_at(index).as_lazy()) {
            lazy.fill(Some(&value.0))?;
        }
    }
    Ok(placement)
}

/// The body that a row describes, in no place yet.
pub(crate) fn read(game: &Game, row: &SavedEntity) -> Result<(Body, Placement), Unreadable> {
    let is_its = |prefab: &&Rc<PrefabInfo>| prefab.is_persistent && prefab.name == row.prefab;
    let prefab = game.prefabs.values().find(is_its).ok_or_else(|| Unreadable::Prefab(row.prefab.clone()))?;
    let mut body = Body::new(row.net_id, prefab.clone(), (prefab.make)());
    let placement = overlay(&mut body, row)?;
    (body.name, body.group) = (row.name.as_deref().map(Into::into), placement.group);
    body.scene_id = placement.scene_id;
    Ok((body, placement))
}

impl Worker {
    pub(super) fn key_of(&self, index: usize) -> String {
        key_of(&self.entities.owned[index])
    }

    /// The container around it, and where it is in that one's scope.
    fn in_world(&self, index: usize, world: &Atlas) -> (ContainerRef, Frame) {
        let entity = &self.entities.owned[index];
        let vantage = Vantage { entities: &self.entities, world, tick: entity.last_tick };
        (vantage.root(entity.body.container), vantage.in_world(&entity.body.pose()).frame)
    }

    /// Leaves the entity's state in `scratch`, and returns a digest of all that is worth a save.
    pub(super) fn encode(&mut self, index: usize, world: &Atlas) -> Result<u64, EncodeError> {
        self.undo_bad_pose(index);
        let ((root, in_world), entity) = (self.in_world(index, world), &self.entities.owned[index]);
        let carrier = carrier_of(entity.body.container);
        // Cargo is not saved again each time that a ship moves, if the ship will bring it back.
        let goes_with_carrier =
            entity.session.is_none() && self.entities.body(carrier).is_some_and(|it| it.prefab.is_persistent);

        let body = &mut self.entities.owned[index].body;
        let Kinematics { frame, velocity, spin } = body.pose().in_space(world);
        let rotation = frame.rotation.as_quat();
        let placement = Placement {
            position: frame.origin,
            rotation,
            velocity,
            spin,
            world_rotation: if goes_with_carrier { rotation } else { in_world.rotation.as_quat() },
            scale: body.transform.scale,
            group: body.group,
            scene_id: body.scene_id,
        };
        let state = body.state.as_deref_mut().expect("the game's code is not running");
        let foreign = body.foreign.as_ref().map_or(&[][..], |foreign| &foreign.fields);
        self.scratch.clear();
        Writer::append(&mut self.scratch, |w| {
            write_fields(&body.prefab, state, foreign, w.put(&VERSION).put(&placement));
        })?;

        let mut digest = std::hash::DefaultHasher::new();
        digest.write(&self.scratch);
        digest.write_u64(carrier);
        digest.write_u64(world.scope_of(root));
        if !goes_with_carrier {
            root.hash(&mut digest);
            in_world.origin.to_array().iter().for_each(|axis| digest.write_u64(axis.to_bits()));
        }
        Ok(digest.finish())
    }

    /// Follows [`Worker::encode`]. None if it is too large.
    pub(super) fn row_of(&mut self, index: usize, custody: Custody, world: &Atlas) -> Option<SavedEntity> {
        let ((root, in_world), parts) = (self.in_world(index, world), self.changed_parts(index).ok()?);
        let entity = &self.entities.owned[index];
        let body = &entity.body;
        let (holder, epoch) = match custody {
            Custody::Here => (Some(self.holder(self.links.me.index)), body.epoch),
            Custody::Worker(worker) => (
                Some(format!("{} > {}", self.holder(self.links.me.index), self.holder(worker))),
                body.epoch + 1,
            ),
            Custody::Nobody => (Some(SavedEntity::NOBODY.into()), body.epoch),
            Custody::Stored | Custody::Ended => (None, body.epoch),
        };
        let row = SavedEntity {
            key: key_of(entity),
            net_id: body.id,
            epoch,
            // The next worker's first save can be of this same tick, and must win.
            tick: entity.last_tick.0 - u64::from(epoch > body.epoch),
            ..Default::default()
        };
        if custody == Custody::Ended && entity.session.is_none() {
            return Some(SavedEntity { deleted: true, ..row });
        }
        let size = self.scratch.len() + parts.iter().map(|(_, value)| value.0.len()).sum::<usize>();
        (size <= MAX_BYTES).then(|| SavedEntity {
            holder,
            prefab: body.prefab.name.to_string(),
            name: body.name.as_deref().map(Into::into),
            carrier: if let ContainerRef::Carried(carrier) = body.container { Some(carrier) } else { None },
            scope: world.scope_key(world.scope_of(root)).into(),
            container: world.spec(root).map(|_| world.lease_id(root).into()),
            position: in_world.origin.into(),
            state: Bytes(self.scratch.clone()),
            parts,
            ..row
        })
    }

    /// A worker that has no row is dead, and so is whoever this names.
    fn holder(&self, worker: u16) -> String {
        self.topology.worker(worker).map(|row| row.holder()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::any::Any;

    use super::*;
    use crate::{Context, Lazy, Prefab, Spawn, State};

    /// A `Chest` with `gold: 7`, `label: "old"` and a lazy `items`, as format 1 was first written.
    const VERSION_1: &str = include_str!("record/version_1.hex");

    macro_rules! build {
        ($module:ident { $($fields:tt)* }) => {
            mod $module {
                use super::*;

                #[derive(Default, State)]
                pub struct Chest { $($fields)* }

                impl Prefab for Chest {
                    const ID: u16 = 0;
                    type Input = ();
                    fn tick(&mut self, _: &mut Context<'_, Self>) {}
                }

                pub fn game() -> Game {
                    Game::new(|_, _, _| Spawn::new(Chest::default(), DVec3::ZERO))
                }
            }
        };
    }
    build!(first { #[state(persistent)] pub gold: u32, #[state(replicated, persistent)] pub label: String, #[state(persistent)] pub items: Lazy<Vec<u8>> });
    build!(later { #[state(persistent)] pub level: u8, #[state(persistent)] pub gold: u32 });
    build!(retyped { #[state(persistent)] pub gold: f32 });

    fn row() -> SavedEntity {
        let digits: Vec<u8> = VERSION_1.bytes().filter(u8::is_ascii_hexdigit).collect();
        let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
        SavedEntity {
            prefab: "Chest".into(),
            state: Bytes(digits.chunks(2).map(byte).collect()),
            ..Default::default()
        }
    }

    fn state<P: Prefab>(body: &mut Body) -> &P {
        (body.state() as &dyn Any).downcast_ref().unwrap()
    }

    #[test]
    fn the_first_format_loads_by_name_and_survives_a_build_that_lacks_its_fields() {
        let (mut body, placement) = read(&later::game(), &row()).unwrap();
        assert_eq!((placement.position, placement.scene_id), (DVec3::new(1.0, 2.0, 3.0), 9));
        let chest = state::<later::Chest>(&mut body);
        assert_eq!((chest.level, chest.gold), (0, 7));

        let (mut again, foreign) = (Vec::new(), body.foreign.take().unwrap().fields);
        let write = |w: &mut Writer<'_>| {
            write_fields(&body.prefab.clone(), body.state(), &foreign, w.put(&VERSION).put(&placement))
        };
        Writer::append(&mut again, write).unwrap();
        let (mut body, _) = read(&first::game(), &SavedEntity { state: Bytes(again), ..row() }).unwrap();
        let chest = state::<first::Chest>(&mut body);
        assert_eq!((chest.gold, chest.label.as_str(), chest.items.get()), (7, "old", None));
    }

    #[test]
    fn what_cannot_be_read_is_refused() {
        assert_eq!(read(&retyped::game(), &row()).err(), Some(Unreadable::Retyped("gold")));
        let mut newer = row();
        newer.state.0[0] = 2;
        assert_eq!(read(&first::game(), &newer).err(), Some(Unreadable::Newer(2)));

        let game = first::game();
        let cut = |length| SavedEntity { state: Bytes(row().state.0[..length].into()), ..row() };
        let readable = (0..row().state.0.len()).filter(|length| read(&game, &cut(*length)).is_ok());
        assert_eq!(readable.count(), 3, "only a cut between two fields leaves a whole row");
    }
}
