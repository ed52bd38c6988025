//! What a client tells its game.

use std::net::SocketAddr;

use nebula_transport::DisconnectReason;
use nebula_wire::{
    ContainerRef, EntityRpc, FarState, Fields, GatewayDraining, JoinRejected, JoinStatus, Kicked, OwnerState,
    ServerEvent, SyncChunk, Welcome,
};

use crate::{ContainerRow, Replica};

pub type Handler<'h> = dyn FnMut(Event<'_>) + 'h;

/// Replicas are shown as they are after the change.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A gateway has admitted the client, for the first time or again. A token in it is worth saving.
    Welcomed {
        gateway: SocketAddr,
        welcome: &'a Welcome,
    },
    JoinStatus(JoinStatus),
    /// The client is looking for another link, and keeps its replicas meanwhile.
    Reconnecting(LinkTrouble),
    /// The client has stopped, and stays so until [`crate::Client::rejoin`].
    Ended(&'a Ending),
    ContainersChanged,

    Spawned(&'a Replica),
    /// A known entity was described afresh: after a handover, a change of owner or driver, or a new link.
    Respawned {
        replica: &'a Replica,
        previous_epoch: u32,
    },
    Despawned(&'a Replica),
    Moved {
        replica: &'a Replica,
        tick: u32,
        /// With [`Fields::TELEPORT`], jump to the pose.
        fields: Fields,
    },
    VarsChanged(&'a Replica),
    MapsChanged(&'a Replica),
    SyncChunk {
        replica: &'a Replica,
        tick: u32,
        chunk: SyncChunk<'a>,
    },
    Rpc {
        replica: &'a Replica,
        call: &'a EntityRpc<'a>,
    },
    /// Reported once, before the first `OwnerState` that carries it.
    ServerEvent {
        replica: &'a Replica,
        event: &'a ServerEvent<'a>,
    },
    OwnerState(&'a OwnerState<'a>),
    /// An entity in the far tier has moved or, with no state, left it.
    Far {
        net_id: u64,
        state: Option<&'a FarState>,
    },
    /// A portal or one of the player's links has come, gone or changed. See [`crate::View::apertures`].
    PortalsChanged,
    /// The player may soon be in this container, by a portal or a scripted move. Its content should be loaded.
    Prepare {
        container: ContainerRef,
        row: &'a ContainerRow,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkTrouble {
    Draining { server_shutdown: bool },
    Stalled,
    Lost(DisconnectReason),
}

impl From<&GatewayDraining> for LinkTrouble {
    fn from(notice: &GatewayDraining) -> Self {
        Self::Draining { server_shutdown: notice.server_shutdown }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Ending {
    #[error("left the game")]
    Left,
    #[error("refused: {}", .0.reason)]
    Refused(JoinRejected),
    #[error("kicked: {}", .0.reason)]
    Kicked(Kicked),
    #[error("replaced by another connection: {0}")]
    Replaced(String),
    /// Trying again would not help.
    #[error("{0}")]
    Incompatible(DisconnectReason),
    /// With the last thing that went wrong.
    #[error("no gateway could be joined: {0}")]
    Unreachable(String),
    #[error("the name, token or scope key is over 65,534 bytes")]
    HelloTooLong,
}

/// Running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub datagrams: u64,
    /// UDP payload received.
    pub bytes: u64,
    /// Transform entries applied.
    pub updates: u64,
    /// Entries and messages that were overtaken, or were for an entity not held. Loss causes some.
    pub ignored: u64,
    /// Messages that could not be read, or that no gateway should send.
    pub malformed: u64,
    /// Spawns that brought into view an entity that was in view already.
    pub doubled: u64,
    /// Reliable messages with an epoch older than an earlier one on the same link.
    pub epoch_regressions: u64,
}
