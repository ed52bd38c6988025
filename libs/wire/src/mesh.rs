//! What workers and gateways tell each other beyond protocol 30. Each is a `WorkerMessage` kind, and none
//! reaches a client.

use glam::DVec3;
use half::f16;

use crate::{Blob32, DriveInput, EntityRpc, SpawnPlayer, Tick};

pub const FIRST_KIND: u16 = 0xFF00;
pub const SPARSE_METRES: f32 = 4.0;

/// Declares an enum of `WorkerMessage` kinds. Those from `0xFF80` up pass only between workers, which declare them.
#[macro_export]
macro_rules! mesh_messages {
    ($vis:vis enum $enum:ident<$a:lifetime> { $($(#[$meta:meta])* $kind:literal $name:ident($body:ty),)* }) => {
        #[derive(Clone, Debug, PartialEq)]
        $vis enum $enum<$a> {
            $($(#[$meta])* $name($body),)*
        }

        impl<$a> $enum<$a> {
            /// None for a kind that this build does not know, which a newer peer may send during a rollout.
            pub fn parse(message: &$crate::WorkerMessage<$a>) -> Result<Option<Self>, $crate::DecodeError> {
                let mut r = $crate::Reader::new(message.payload);
                Ok(match message.kind {
                    $($kind => Some(Self::$name(r.get()?)),)*
                    _ => None,
                })
            }
        }

        /// The whole `WorkerMessage`, from its id byte on.
        impl<$a> $crate::Wire<$a> for $enum<$a> {
            fn read(r: &mut $crate::Reader<$a>) -> Result<Self, $crate::DecodeError> {
                let is_worker_message = r.get::<u8>()? == $crate::MessageId::WorkerMessage as u8;
                Self::parse(&r.get()?)?.filter(|_| is_worker_message).ok_or($crate::DecodeError::Invalid("mesh message"))
            }

            fn write(&self, w: &mut $crate::Writer<'_>) {
                w.put(&($crate::MessageId::WorkerMessage as u8));
                match self {
                    $(Self::$name(body) => w.put::<u16>(&$kind).put(body),)*
                };
            }
        }
    };
}

mesh_messages! {
    pub enum MeshMessage<'a> {
        /// Between workers: a message that is resent across reconnects until it is `Received`.
        0xFF00 Numbered(Numbered<'a>),
        /// Between workers: every `Numbered` up to this one has taken effect.
        0xFF01 Received(u64),
        /// Between workers: a `SpawnPlayer` that is following the pawn.
        0xFF02 Claim(ForwardedClaim),
        /// From a gateway, and between workers: a client's call.
        0xFF03 Call(OrderedCall<'a>),
        /// To a gateway: all of this tick's state has been sent.
        0xFF04 TickEnd(Tick),
        /// To a gateway: where else an entity's inputs should go.
        0xFF05 InputCopies(InputCopies),
        /// To a gateway: the game did not admit a player.
        0xFF06 NotAdmitted(NotAdmitted),
        /// To a gateway: what the game lets a player see.
        0xFF07 View(PlayerView),
        /// From a gateway: inputs for an entity that may be about to arrive. `net_id` is 0 for a pawn.
        0xFF08 InputCopy(DriveInput<'a>),
        /// From a gateway: how often it needs the movement of entities that it holds, in the order that it decided.
        0xFF09 Paces(Vec<Pace>),
    }
}

wire_structs! {
    pub struct Numbered<'a> {
        /// From 1, for each pair of incarnations.
        number: u64,
        /// Empty when only the receipt matters.
        message: Blob32<'a>,
    }

    pub struct ForwardedClaim {
        gateway: GatewayKey,
        claim: SpawnPlayer,
    }

    /// A call that takes the old owner's path can be overtaken by a later one that goes direct.
    pub struct OrderedCall<'a> {
        generation: u64,
        /// From 0, for each generation of a session.
        number: u64,
        rpc: EntityRpc<'a>,
    }

    pub struct InputCopies {
        net_id: u64,
        /// The indexes of the workers that may be about to own the entity.
        workers: Vec<u16>,
    }

    pub struct Pace {
        net_id: u64,
        /// No client is near, so an entry every [`SPARSE_METRES`] will do.
        is_sparse: bool,
    }

    pub struct NotAdmitted {
        client_id: u64,
        generation: u64,
        /// The player is waiting in line. Otherwise it was refused.
        held: bool,
        at_capacity: bool,
        saturation: f16,
        estimated_seconds: u16,
        reason: String,
    }

    pub struct PlayerView {
        client_id: u64,
        generation: u64,
        /// The pawn's, because two workers' messages can cross.
        epoch: u32,
        view: View,
    }

    /// What a player may see, beyond what is near its pawn.
    pub struct View {
        focus_mode: FocusMode,
        /// A bit for each interest group that it must not see.
        hidden_groups: [u64; 4],
        /// Entities that it sees at any distance.
        pinned: Vec<u64>,
        /// Further places that it sees from.
        foci: Vec<DVec3>,
    }

    /// One run of one gateway.
    #[derive(Eq, Hash, PartialOrd, Ord)]
    pub struct GatewayKey {
        id: String,
        incarnation: u32,
    }
}

codes! {
    /// How far a client's focus hints are believed.
    pub struct FocusMode(u8) {
        PAWN_CLAMPED = 0,
        FREE = 1,
        DISABLED = 2,
    }
}

impl View {
    pub const MAX_PINNED: usize = 16;
    /// With the pawn and a hint, a client has eight at most.
    pub const MAX_FOCI: usize = 6;

    #[inline]
    pub fn hides(&self, group: u8) -> bool {
        self.hidden_groups[usize::from(group / 64)] >> (group % 64) & 1 != 0
    }

    /// # Panics
    /// For group 0, which players see before they have a pawn, and so a view.
    pub fn set_hidden(&mut self, group: u8, hidden: bool) {
        assert!(group != 0, "group 0 cannot be hidden: give the prefab another in its RELEVANCE");
        let (word, bit) = (&mut self.hidden_groups[usize::from(group / 64)], 1 << (group % 64));
        *word = if hidden { *word | bit } else { *word & !bit };
    }
}

impl std::fmt::Display for GatewayKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}#{}", self.id, self.incarnation)
    }
}

impl GatewayKey {
    pub fn parse(text: &str) -> Option<Self> {
        let (id, incarnation) = text.rsplit_once('#')?;
        Some(Self { id: id.to_owned(), incarnation: incarnation.parse().ok()? })
    }
}
