//! Opening and ending a connection.

use half::f16;

use crate::{DecodeError, Reader, Wire, Writer};

codes! {
    pub struct Role(u8) {
        CLIENT = 1,
        GATEWAY = 2,
        WORKER = 3,
    }

    pub struct JoinState(u8) {
        /// Welcomed, but not placed yet.
        STARTING = 1,
        JOINED = 2,
    }

    /// Why a join is being held.
    pub struct HoldReason(u8) {
        NONE = 0,
        WORLD_STARTING = 1,
        SCOPE_INACTIVE = 2,
        SCOPE_RESTORING = 3,
        SCOPE_RETIRING = 4,
        AT_CAPACITY = 5,
        RECOVERING = 6,
    }

    pub struct RejectCode(u8) {
        /// See `reason` and `retry`.
        NONE = 0,
        AT_CAPACITY = 1,
        /// The game refused this player, although there was room.
        DENIED = 2,
        PROTOCOL_UNSUPPORTED = 3,
        CONTENT_MISMATCH = 4,
        ENCRYPTION_REQUIRED = 5,
    }
}

flags! {
    pub struct HelloFlags(u8) {
        BOT = 1,
    }
}

wire_structs! {
    pub struct Hello {
        protocol_version: u16,
        role: Role,
        /// A player's name, or a worker's or gateway's id.
        id: String,
        index: u32,
        flags: HelloFlags,
        token: String,
        session: String,
        incarnation: u32,
        ..
        scope_key: String,
        game_content_version: u32,
    }

    pub struct Welcome {
        client_id: u64,
        tick_rate: u8,
        server_tick: u32,
        identity: String,
        /// Set only for a client that presented none.
        token: String,
        session_token: String,
        reclaimed: bool,
        ..
        negotiated_version: u16,
    }

    pub struct Ping {
        client_time: f64,
    }

    pub struct Pong {
        client_time: f64,
        server_tick: u32,
    }

    pub struct JoinRejected {
        reason: String,
        /// The refusal is about this gateway, so another may accept.
        retry: bool,
        ..
        code: RejectCode,
        saturation: f16,
        supported_min_version: u16,
        supported_max_version: u16,
        server_content_version: u32,
    }

    pub struct GatewayDraining {
        reconnect_within_seconds: u16,
        /// No other gateway is serving.
        server_shutdown: bool,
    }

    pub struct SessionReplaced {
        reason: String,
    }

    pub struct Kicked {
        code: u16,
        reason: String,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JoinStatus {
    pub state: JoinState,
    pub estimated_seconds: u16,
    pub reason: HoldReason,
}

impl Wire<'_> for JoinStatus {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (state, estimated_seconds) = (r.get()?, r.get()?);
        let implied =
            if state == JoinState::STARTING { HoldReason::WORLD_STARTING } else { HoldReason::NONE };
        Ok(Self { state, estimated_seconds, reason: r.trailing()?.unwrap_or(implied) })
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.state).put(&self.estimated_seconds).put(&self.reason);
    }
}
