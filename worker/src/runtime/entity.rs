//! The entities that a worker owns, and its ghosts of others'.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::fast::FixedState;
use indexmap::IndexMap;
use nebula_wire::glam::DVec3;
use nebula_wire::{Tick, Transform};
use nebula_world::{ContainerIndex, World};

use super::fields::PublishedFields;
use super::ghosts::Band;
use super::inputs::Inputs;
use super::publish::SentPose;
use super::sessions::Session;
use super::subscriptions::Watchers;
use crate::sdk::erased::AnyState;
use crate::sdk::{Motion, OutgoingCall, PrefabInfo, Relevance};

/// Dense, and iterated in an order that depends only on what was inserted and removed.
pub(crate) type Table<K, V> = IndexMap<K, V, FixedState>;

/// What an owned entity and a ghost have in common.
pub(crate) struct Body {
    pub id: u64,
    pub epoch: u32,
    pub prefab: u16,
    pub container: ContainerIndex,
    pub transform: Transform,
    /// Client ids; 0 for none.
    pub owner: u64,
    pub driver: u64,
    /// Absent only while the game's code has it.
    pub state: Option<Box<dyn AnyState>>,
}

impl Body {
    #[inline]
    pub fn position(&self, world: &World) -> DVec3 {
        world.containers()[usize::from(self.container)].frame.to_world(self.transform.position)
    }

    #[inline]
    pub fn state(&mut self) -> &mut dyn AnyState {
        self.state.as_deref_mut().expect("the game's code is not running")
    }

    /// Changes container without moving.
    pub fn enter(&mut self, container: ContainerIndex, world: &World) {
        let [from, to] =
            [self.container, container].map(|index| &world.containers()[usize::from(index)].frame);
        self.transform.position = to.to_local(from.to_world(self.transform.position));
        if from.rotation != to.rotation {
            let turn = (to.rotation.inverse() * from.rotation).as_quat();
            self.transform.rotation = turn * self.transform.rotation;
            self.transform.angular_velocity = turn * self.transform.angular_velocity;
        }
        self.container = container;
    }
}

pub(crate) struct Entity {
    pub body: Body,
    pub relevance: Relevance,
    pub motion: Motion,
    pub last_tick: Tick,
    pub inputs: Option<Box<Inputs>>,
    pub session: Option<Box<Session>>,
    pub calls: Vec<OutgoingCall>,
    pub despawned: bool,
    pub teleported: bool,
    /// Something changed that only a spawn message carries.
    pub reannounce: bool,
    pub sent: SentPose,
    /// None if clients get none of its fields.
    pub fields: Option<Box<PublishedFields>>,
    pub watchers: Watchers,
    pub band: Band,
}

impl Entity {
    pub fn new(body: Body, prefab: &PrefabInfo, last_tick: Tick) -> Self {
        Self {
            relevance: prefab.relevance,
            motion: prefab.motion,
            last_tick,
            inputs: None,
            session: None,
            calls: Vec::new(),
            despawned: false,
            teleported: false,
            reannounce: false,
            sent: SentPose::new(body.transform),
            fields: prefab.shares_fields.then(Box::default),
            watchers: Watchers::default(),
            band: Band::default(),
            body,
        }
    }

    pub fn set_driver(&mut self, client_id: u64) {
        if self.body.driver != client_id {
            self.body.driver = client_id;
            self.inputs = (client_id != 0).then(Box::default);
            self.reannounce = true;
        }
    }
}

pub(crate) struct Ghost {
    pub body: Body,
    pub worker: u16,
    pub last_tick: Tick,
    /// Set when the entity changes worker: the ghost goes unless the new owner sends it again.
    pub expires: Option<Tick>,
}

#[derive(Default)]
pub(crate) struct Entities {
    pub owned: Table<u64, Entity>,
    pub ghosts: Table<u64, Ghost>,
    pub ids: Ids,
}

/// The net ids that this worker may give out.
#[derive(Default)]
pub(crate) struct Ids {
    ranges: VecDeque<Range<u64>>,
}

impl Ids {
    const LOW: u64 = 1 << 17;

    pub fn add(&mut self, worker_index: u16, sequence: Range<u64>) {
        let prefix = u64::from(worker_index) << 48;
        self.ranges.push_back(prefix + sequence.start..prefix + sequence.end);
    }

    pub fn are_low(&self) -> bool {
        self.ranges.iter().map(|range| range.end - range.start).sum::<u64>() < Self::LOW
    }

    pub fn next(&mut self) -> Option<u64> {
        while self.ranges.pop_front_if(|range| range.is_empty()).is_some() {}
        self.ranges.front_mut()?.next()
    }
}
