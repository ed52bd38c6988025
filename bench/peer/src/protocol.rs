//! What is replicated: one component, with a serialiser of its own.

use std::sync::atomic::{AtomicUsize, Ordering};

use bevy::prelude::*;
use bevy::state::app::StatesPlugin;
use bevy_replicon::bytes::{Buf, Bytes};
use bevy_replicon::postcard_utils;
use bevy_replicon::prelude::*;
use bevy_replicon::shared::replication::registry::ctx::{SerializeCtx, WriteCtx};
use bevy_replicon_renet::renet::ConnectionConfig;
use bevy_replicon_renet::{RenetChannelsExt, RepliconRenetPlugins};
use nebula_trace::Pose;
use nebula_wire::compact::Steps;
use nebula_wire::{Quat32, Reader, Writer, from_half3, to_half3};

/// The updates that clients have read.
pub static DELIVERED: AtomicUsize = AtomicUsize::new(0);

/// Its place in the trace.
#[derive(Component)]
pub struct Number(pub u32);

#[derive(Component, PartialEq)]
pub struct Motion(pub Pose);

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    /// As protocol 30, in 22 bytes.
    Exact,
    /// As compact state, in integers of variable length.
    Rounded,
}

pub fn app(precision: Precision) -> App {
    let motion = match precision {
        Precision::Exact => RuleFns::new(write_motion, read_motion),
        Precision::Rounded => RuleFns::new(write_rounded, read_rounded),
    };
    let mut app = App::new();
    let replicon = RepliconPlugins.set(ServerPlugin::new(PostUpdate));
    app.add_plugins((MinimalPlugins, StatesPlugin, replicon, RepliconRenetPlugins))
        .replicate_with(motion)
        .replicate_with((RuleFns::new(write_number, read_number), ReplicationMode::Once))
        .finish();
    app
}

pub fn connection(app: &App) -> ConnectionConfig {
    let channels = app.world().resource::<RepliconChannels>();
    let (server_channels_config, client_channels_config) =
        (channels.server_configs(), channels.client_configs());
    ConnectionConfig { server_channels_config, client_channels_config, ..default() }
}

fn write_motion(_: &mut SerializeCtx, Motion(pose): &Motion, message: &mut Vec<u8>) -> Result {
    let (rotation, velocity) = (Quat32::from(pose.rotation), to_half3(pose.velocity));
    Ok(Writer::append(message, |w| _ = w.put(&pose.position).put(&rotation).put(&velocity))?)
}

fn read_motion(_: &mut WriteCtx, message: &mut Bytes) -> Result<Motion> {
    let mut r = Reader::new(message);
    let pose =
        Pose { position: r.get()?, rotation: r.get::<Quat32>()?.into(), velocity: from_half3(r.get()?) };
    message.advance(message.len() - r.remaining().len());
    DELIVERED.fetch_add(1, Ordering::Relaxed);
    Ok(Motion(pose))
}

fn write_rounded(_: &mut SerializeCtx, Motion(pose): &Motion, message: &mut Vec<u8>) -> Result {
    let rotation = Quat32::from(pose.rotation);
    let Steps([x, y, z, _, _, _, u, v, w, _]) =
        Steps::new(pose.position, rotation, pose.velocity).ok_or("it is too far out")?;
    Ok(postcard_utils::to_extend_mut(&([x, y, z, u, v, w], rotation.0.to_le_bytes()), message)?)
}

fn read_rounded(_: &mut WriteCtx, message: &mut Bytes) -> Result<Motion> {
    let ([x, y, z, u, v, w], rotation) = postcard_utils::from_buf::<([i32; 6], [u8; 4]), _>(message)?;
    let (steps, rotation) =
        (Steps([x, y, z, 0, 0, 0, u, v, w, 0]), Quat32(u32::from_le_bytes(rotation)).into());
    DELIVERED.fetch_add(1, Ordering::Relaxed);
    Ok(Motion(Pose { position: steps.position(), rotation, velocity: steps.velocity() }))
}

fn write_number(_: &mut SerializeCtx, Number(number): &Number, message: &mut Vec<u8>) -> Result {
    message.extend(number.to_le_bytes());
    Ok(())
}

fn read_number(_: &mut WriteCtx, message: &mut Bytes) -> Result<Number> {
    Ok(Number(message.try_get_u32_le()?))
}
