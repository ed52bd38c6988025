//! All of an entity as one message, and back.

use std::time::SystemTime;

use nebula_wire::glam::{DVec3, Quat, Vec3};
use nebula_wire::mesh::{GatewayKey, View};
use nebula_wire::{
    AuthorityTransfer, ContainerRef, DecodeError, EncodeError, EntityFlags, HandoverChunks, Message, Now,
    Reader, Tick, Wire, Writer, wire_structs,
};
use nebula_world::{Atlas, Frame};

use super::departures::Leaving;
use super::errands::Errands;
use super::fields::PublishedFields;
use super::inputs::Inputs;
use super::rest::{Rest, Sleep};
use super::sessions::{Away, Session};
use super::snapshot::Detail;
use super::{Entity, Worker};
use crate::sdk::{Player, PlayerId};
use crate::stage::{History, Kinematics, Vantage};

wire_structs! {
    /// What a transfer carries beyond protocol 30's fields. It is the first chunk of its `handover_state`, and the
    /// entity's history is the second.
    pub(super) struct Continuity {
        last_tick: Tick,
        /// On the sender's wall clock, in microseconds since 1970.
        sent_at: u64,
        /// The epoch at which the sender knows the receiver to hold the container, or 0.
        lease_epoch: u64,
        angular_velocity: Vec3,
        sleep: Option<Sleep>,
        errands: Option<Errands>,
        /// A rider's place in the world, should the receiver not know its carrier.
        ashore: Option<Ashore>,
        player_name: String,
        next_call: u64,
        view: View,
    }

    pub(super) struct Ashore {
/// Any container of its scope.
near: ContainerRef,
        position: DVec3,
        rotation: Quat,
        velocity: Vec3,
    }
}

pub(super) struct Unpacked {
    pub entity: Entity,
    pub session: Option<Session>,
    pub continuity: Continuity,
    /// An entity is made even if some of its state cannot be read, because it must not vanish.
    pub loaded: Result<(), DecodeError>,
}

pub(super) fn unix_micros(now: Now) -> u64 {
    now.wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

impl Worker {
    /// Appends an `AuthorityTransfer` at the entity's next epoch.
    pub(super) fn pack_transfer(
        &mut self,
        now: Now,
        index: usize,
        leaving: Leaving,
        detail: Detail,
        world: &Atlas,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let entity = &self.entities.owned[index];
        let (body, session) = (&entity.body, entity.session.as_deref());
        let (lease_epoch, ashore) = match body.container {
            container @ (ContainerRef::Static(_) | ContainerRef::Runtime(_)) => {
                let holder = self.topology.holder(container);
                (if holder.worker == Some(leaving.worker) { holder.epoch } else { 0 }, None)
            }
            _ => {
                let vantage = Vantage { entities: &self.entities, world, tick: entity.last_tick };
                let Kinematics { frame, velocity, .. } = vantage.in_world(&body.pose());
                (
                    0,
                    Some(Ashore {
                        near: vantage.root(body.container),
                        position: frame.origin,
                        rotation: frame.rotation.as_quat(),
                        velocity,
                    }),
                )
            }
        };
        let continuity = Continuity {
            last_tick: entity.last_tick,
            sent_at: unix_micros(now),
            lease_epoch,
            angular_velocity: body.transform.angular_velocity,
            sleep: if let Rest::Asleep(sleep) = entity.rest { Some(sleep) } else { None },
            errands: entity.errands.as_deref().cloned(),
            ashore,
            player_name: session.map(|session| session.player.name.clone()).unwrap_or_default(),
            next_call: session.map_or(0, |session| session.calls.next),
            view: session.map(|session| session.view.clone()).unwrap_or_default(),
        };
        let (mut inputs, chunks) = (Vec::new(), &mut self.scratch);
        Writer::append(&mut inputs, |w| entity.inputs.iter().for_each(|inputs| inputs.save(w)))?;
        chunks.clear();
        Writer::append(chunks, |w| {
            w.put(&2u8).prefixed::<u16>(|w| continuity.write(w));
            w.prefixed::<u16>(|w| {
                if detail == Detail::Whole {
                    body.history.save(w);
                }
            });
        })?;
        let owner_claims = session.map(|session| session.player.claims.clone()).unwrap_or_default();
        let mut transfer = AuthorityTransfer {
            new_epoch: body.epoch + 1,
            pending_inputs: &inputs,
            handover_state: chunks,
            session_generation: session.map_or(0, |session| session.generation),
            session_gateway: session.map(|session| session.gateway.to_string()).unwrap_or_default(),
            crossing: leaving.crossing,
            orphan: session
                .and_then(|session| session.away)
                .map(|away| away.to_wire(now))
                .unwrap_or_default(),
            update_interval: Some(entity.interval).filter(|ticks| *ticks > 1),
            entity: self.snapshots.for_workers(&mut self.entities.owned[index], leaving.worker, detail)?,
            ..AuthorityTransfer::default()
        };
        (transfer.entity.epoch, transfer.entity.owner_claims) = (transfer.new_epoch, owner_claims);
        Writer::append(out, |w| Message::AuthorityTransfer(transfer).write(w))
    }

    /// Its container must be a known one, or carried.
    pub(super) fn unpack_transfer(
        &self,
        now: Now,
        transfer: &AuthorityTransfer<'_>,
        world: &Atlas,
    ) -> Result<Unpacked, DecodeError> {
        let (spawn, chunks) = (&transfer.entity, HandoverChunks::from_blob(transfer.handover_state)?);
        let mut chunks = chunks.iter();
        let mut continuity: Continuity = Reader::new(chunks.next().unwrap_or_default()).get()?;
        let last_tick = continuity.last_tick;
        let (mut body, _, loaded) = self.restore_body(spawn)?;
        body.transform.angular_velocity = continuity.angular_velocity;
        body.history = History::load(chunks.next().unwrap_or_default(), last_tick, world, |pose| {
            self.is_placeable(pose.container)
        })?;

        let mut entity = Entity::new(body, last_tick);
        entity.interval = transfer.update_interval.unwrap_or(1);
        entity.rest = continuity.sleep.map_or(Rest::Awake, Rest::Asleep);
        entity.errands = continuity.errands.take().map(Box::new);
        if !transfer.pending_inputs.is_empty() {
            entity.inputs = Some(Box::new(Inputs::load(transfer.pending_inputs, last_tick)?));
        }
        if entity.body.prefab.is_stranger() {
            entity.ties.fields = Some(PublishedFields::frozen(spawn.vars));
        }
        if let Some(fields) = &mut entity.ties.fields {
            // An audience may change before it is first published here, and a gateway must not use the old one.
            fields.audience_generation =
                spawn.audience_generation + u32::from(spawn.audience_generation != 0);
        }
        let session = GatewayKey::parse(&transfer.session_gateway).map(|gateway| {
            let player = Player {
                id: PlayerId(spawn.owner_client_id),
                name: std::mem::take(&mut continuity.player_name),
                identity: spawn.owner_identity.to_string(),
                is_bot: spawn.flags.has(EntityFlags::OWNER_IS_BOT),
                claims: spawn.owner_claims.clone(),
            };
            let mut session = Session::new(player, gateway, transfer.session_generation);
            (session.view, session.calls.next) = (std::mem::take(&mut continuity.view), continuity.next_call);
            session.away = Away::from_wire(transfer.orphan, now);
            session
        });
        Ok(Unpacked { entity, session, continuity, loaded })
    }

    /// A rider whose carrier is unknown here is put where it last was in the world.
    pub(super) fn put_ashore_if_stranded(&self, unpacked: &mut Unpacked, world: &Atlas) {
        let (body, tick) = (&mut unpacked.entity.body, unpacked.entity.last_tick);
        let vantage = Vantage { entities: &self.entities, world, tick };
        if let Some(Ashore { near, position, rotation, velocity }) = unpacked.continuity.ashore
            && !vantage.knows(body.container)
        {
            let frame = Frame { origin: position, rotation: rotation.as_dquat() };
            let container = vantage.container_near(near, position);
            body.place(container, &Kinematics { frame, velocity, ..Kinematics::STILL }, world);
        }
    }
}
