//! What passes on a pipe.

use nebula_wire::glam::{Quat, Vec3};
use nebula_wire::{Blob32, ContainerRef, DecodeError, Reader, Tick, Wire, Writer, wire_structs};

wire_structs! {
    /// The first frame from a ward.
    pub(super) struct Greeting {
        id: String,
        incarnation: u32,
        credential: String,
    }

    /// Starts each later frame, and is also the shadow's answer to it.
    #[derive(Copy)]
    pub(super) struct Mark {
        tick: Tick,
        /// Every entity has been sent on this pipe.
        is_whole: bool,
        /// The store has every save from before this tick.
        unsaved_since: Tick,
    }

    #[derive(Copy)]
    pub(super) struct Moved {
        container: ContainerRef,
        position: Vec3,
        rotation: Quat,
        velocity: Vec3,
        spin: Vec3,
    }
}

/// What happened to the entity whose net id comes before it.
pub(super) enum Entry<'a> {
    /// A transfer with no maps or history.
    Whole {
        epoch: u32,
        transfer: &'a [u8],
    },
    Moved(Moved),
    Fields(&'a [u8]),
    Maps(&'a [u8]),
    MapChanges(&'a [u8]),
    Adopted {
        epoch: u32,
    },
    /// The transfer that was sent, which arrives at `epoch`.
    Departed {
        epoch: u32,
        transfer: &'a [u8],
    },
    /// Its new worker's shadow has it.
    Kept {
        epoch: u32,
    },
    Despawned,
    /// It despawned, and has a last save to make.
    Buried,
    /// It went with its container, and has a last save to make.
    Stored,
    /// Its save belongs to a commit that the store has yet to acknowledge. Each frame says so anew.
    Committed,
}

impl<'a> Wire<'a> for Entry<'a> {
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let blob = |r: &mut Reader<'a>| r.get().map(|Blob32(bytes)| bytes);
        Ok(match r.get::<u8>()? {
            0 => Self::Whole { epoch: r.get()?, transfer: blob(r)? },
            1 => Self::Moved(r.get()?),
            2 => Self::Fields(blob(r)?),
            3 => Self::Maps(blob(r)?),
            4 => Self::MapChanges(blob(r)?),
            5 => Self::Adopted { epoch: r.get()? },
            6 => Self::Departed { epoch: r.get()?, transfer: blob(r)? },
            7 => Self::Kept { epoch: r.get()? },
            8 => Self::Despawned,
            9 => Self::Buried,
            10 => Self::Committed,
            11 => Self::Stored,
            _ => return Err(DecodeError::Invalid("shadow entry")),
        })
    }

    #[inline]
    fn write(&self, w: &mut Writer<'_>) {
        match *self {
            Self::Whole { epoch, transfer } => w.put(&0u8).put(&epoch).put(&Blob32(transfer)),
            Self::Moved(moved) => w.put(&1u8).put(&moved),
            Self::Fields(fields) => w.put(&2u8).put(&Blob32(fields)),
            Self::Maps(maps) => w.put(&3u8).put(&Blob32(maps)),
            Self::MapChanges(changes) => w.put(&4u8).put(&Blob32(changes)),
            Self::Adopted { epoch } => w.put(&5u8).put(&epoch),
            Self::Departed { epoch, transfer } => w.put(&6u8).put(&epoch).put(&Blob32(transfer)),
            Self::Kept { epoch } => w.put(&7u8).put(&epoch),
            Self::Despawned => w.put(&8u8),
            Self::Buried => w.put(&9u8),
            Self::Committed => w.put(&10u8),
            Self::Stored => w.put(&11u8),
        };
    }
}

impl Entry<'_> {
    #[inline]
    pub fn append(&self, net_id: u64, frame: &mut Vec<u8>) {
        Writer::append(frame, |w| _ = w.put(&net_id).put(self)).expect("no entity takes 2 GiB");
    }
}

pub(super) fn encode<'a>(value: &impl Wire<'a>) -> Vec<u8> {
    let mut bytes = Vec::new();
    Writer::append(&mut bytes, |w| value.write(w)).expect("it has only short strings");
    bytes
}
