//! What is replicated: one component of 22 bytes, with a serialiser of its own.

use std::sync::atomic::{AtomicUsize, Ordering};

use bevy::prelude::*;
use bevy::state::app::StatesPlugin;
use bevy_replicon::bytes::{Buf, Bytes};
use bevy_replicon::prelude::*;
use bevy_replicon::shared::replication::registry::ctx::{SerializeCtx, WriteCtx};
use bevy_replicon_renet::renet::ConnectionConfig;
use bevy_replicon_renet::{RenetChannelsExt, RepliconRenetPlugins};
use nebula_trace::Pose;
use nebula_wire::{Quat32, Reader, Writer, from_half3, to_half3};

/// The updates that clients have read.
pub static DELIVERED: AtomicUsize = AtomicUsize::new(0);

/// Its place in the trace.
#[derive(Component)]
pub struct Number(pub u32);

#[derive(Component, PartialEq)]
pub struct Motion(pub Pose);

pub fn app() -> App {
    let mut app = App::new();
    let replicon = RepliconPlugins.set(ServerPlugin::new(PostUpdate));
    app.add_plugins((MinimalPlugins, StatesPlugin, replicon, RepliconRenetPlugins))
        .replicate_with(RuleFns::new(write_motion, read_motion))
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

fn write_number(_: &mut SerializeCtx, Number(number): &Number, message: &mut Vec<u8>) -> Result {
    message.extend(number.to_le_bytes());
    Ok(())
}

fn read_number(_: &mut WriteCtx, message: &mut Bytes) -> Result<Number> {
    Ok(Number(message.try_get_u32_le()?))
}
