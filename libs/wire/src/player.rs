//! Players' pawns, inputs and predicted state.

use crate::{ContainerRef, DecodeError, List, Reader, Wire, Writer};

wire_structs! {
    pub struct Claim {
        name: String,
        value: String,
    }

    /// Asks for a pawn, and claims the session for the sending gateway.
    pub struct SpawnPlayer {
        client_id: u64,
        container: ContainerRef,
        name: String,
        is_bot: bool,
        identity: String,
        generation: u64,
        ..
        claims: Claims,
    }

    pub struct DespawnPlayer {
        client_id: u64,
        generation: u64,
        /// The session is over, so the pawn does not wait for a reclaim.
        end_now: bool,
    }

    pub struct EndSession {
        client_id: u64,
        generation: u64,
        reason: String,
    }

    pub struct KickPlayer {
        client_id: u64,
        generation: u64,
        code: u16,
        reason: String,
    }

    #[derive(Copy)]
    pub struct InputFrame<'a> {
        tick: u32,
        payload: &'a [u8],
    }

    pub struct ClientInput<'a> {
        client_id: u64,
        frames: List<'a, InputFrame<'a>>,
    }

    pub struct DriveInput<'a> {
        client_id: u64,
        net_id: u64,
        frames: List<'a, InputFrame<'a>>,
    }

    pub struct ServerEvent<'a> {
        tick: u32,
        index: u8,
        type_id: u32,
        payload: &'a [u8],
    }
}

/// What [`OwnerState::events`] holds.
pub type ServerEvents<'a> = List<'a, ServerEvent<'a>>;

impl Claim {
    /// Lengths are counted in UTF-16 code units.
    pub fn is_within_limits(&self) -> bool {
        (1..=64).contains(&self.name.encode_utf16().count()) && self.value.encode_utf16().count() <= 256
    }
}

/// The forwarded claims of a player's token.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claims(pub Vec<Claim>);

impl Claims {
    pub const MAX: usize = 16;
}

impl Wire<'_> for Claims {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let claims: Vec<Claim> = (0..r.get::<u8>()?).map(|_| r.get()).collect::<Result<_, _>>()?;
        let valid = claims.len() <= Self::MAX && claims.iter().all(Claim::is_within_limits);
        if valid { Ok(Self(claims)) } else { Err(DecodeError::Invalid("claims")) }
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.length::<u8>(self.0.len());
        self.0.iter().for_each(|claim| claim.write(w));
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnerState<'a> {
    pub net_id: u64,
    pub epoch: u32,
    pub tick: u32,
    pub last_input_tick: u32,
    /// How many ticks early the tardiest input came since the last report.
    pub input_lead: i8,
    pub owner_client_id: u64,
    pub container: ContainerRef,
    pub state: &'a [u8],
    pub events: &'a [u8],
}

impl OwnerState<'_> {
    /// The `input_lead` of a report since which no input came.
    pub const NO_INPUT: i8 = i8::MIN;
}

impl<'a> Wire<'a> for OwnerState<'a> {
    #[inline]
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(Self {
            net_id: r.get()?,
            epoch: r.get()?,
            tick: r.get()?,
            last_input_tick: r.get()?,
            input_lead: r.get()?,
            owner_client_id: r.get()?,
            container: r.get()?,
            state: r.get()?,
            events: r.trailing()?.unwrap_or_default(),
        })
    }
    #[inline]
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.net_id).put(&self.epoch).put(&self.tick).put(&self.last_input_tick).put(&self.input_lead);
        w.put(&self.owner_client_id).put(&self.container).put(&self.state);
        sections!(w, !self.events.is_empty() => [self.events]);
    }
}
