//! An entity that this worker owns.

use nebula_wire::Tick;

use super::band::Band;
use super::departures::Stay;
use super::errands::Errands;
use super::fields::PublishedFields;
use super::inputs::Inputs;
use super::portals::Nearby;
use super::publish::SentPose;
use super::rest::Rest;
use super::routine::Attention;
use super::sessions::Session;
use super::shadow::CopyState;
use super::subscriptions::Watchers;
use crate::sdk::{Motion, OutgoingCall};
use crate::stage::Body;

/// What every tick reads is here, and the rest is behind `ties`, so that a pass over the table stays in the cache.
pub(crate) struct Entity {
    pub body: Body,
    pub attention: Attention,
    /// Stale while it is parked: see [`Roster::last_tick_of`](crate::stage::Roster::last_tick_of).
    pub last_tick: Tick,
    pub interval: u8,
    pub rest: Rest,
    pub inputs: Option<Box<Inputs>>,
    pub session: Option<Box<Session>>,
    pub errands: Option<Box<Errands>>,

    /// Something may have changed since it was last published.
    pub touched: bool,
    /// Its pose or fields may have changed since its shadow was sent them, and since they were saved.
    pub is_uncopied: bool,
    pub is_unsaved: bool,
    pub despawned: bool,
    pub teleported: bool,
    /// Something changed that only a spawn message carries.
    pub reannounce: bool,
    pub ties: Box<Ties>,
}

/// What an entity has to do with gateways, other workers and its surroundings.
pub(crate) struct Ties {
    pub motion: Motion,
    pub calls: Vec<OutgoingCall>,
    /// The one that it is listed in, with its scope's salt.
    pub region: Option<u64>,
    pub sent: SentPose,
    /// None if clients get none of its fields.
    pub fields: Option<PublishedFields>,
    pub watchers: Watchers,
    pub band: Band,
    pub stay: Stay,
    pub portals: Nearby,
    pub copy: CopyState,
}

impl Entity {
    pub fn new(body: Body, last_tick: Tick) -> Self {
        Self {
            attention: Attention::Full,
            last_tick,
            interval: body.prefab.interval,
            rest: Rest::Awake,
            inputs: None,
            session: None,
            errands: None,

            touched: true,
            is_uncopied: true,
            is_unsaved: true,
            despawned: false,
            teleported: false,
            reannounce: false,
            ties: Box::new(Ties {
                motion: body.prefab.motion,
                calls: Vec::new(),
                region: None,
                sent: SentPose::new(body.transform),
                fields: body.prefab.shares_fields.then(Default::default),
                watchers: Watchers::default(),
                band: Band::default(),
                stay: Stay::default(),
                portals: Nearby::default(),
                copy: CopyState::default(),
            }),
            body,
        }
    }

    #[inline]
    pub fn has_sound_pose(&self) -> bool {
        let pose = &self.body.transform;
        (pose.position + pose.velocity + pose.angular_velocity).element_sum().is_finite()
            && pose.rotation.length_squared().is_normal()
    }

    /// Called once its changes are published.
    #[inline]
    pub fn note_changes(&mut self) {
        if std::mem::take(&mut self.touched) {
            (self.is_uncopied, self.is_unsaved) = (true, true);
        }
    }

    /// Whether it keeps the place that it is in, as a player does.
    #[inline]
    pub fn keeps_its_place(&self) -> bool {
        self.inputs.is_some() || self.body.prefab.explores
    }

    /// Moves it on to the end of `tick` without running it. The events that it misses happen next.
    pub fn skip_to(&mut self, tick: Tick) {
        if self.last_tick < tick {
            self.errands.iter_mut().for_each(|errands| errands.postpone_events(self.last_tick, tick));
            self.last_tick = tick;
        }
    }

    pub fn set_driver(&mut self, client_id: u64) {
        if self.body.driver != client_id {
            self.body.driver = client_id;
            self.inputs = (client_id != 0).then(Box::default);
            self.interval = if client_id != 0 { 1 } else { self.body.prefab.interval };
            self.reannounce = true;
        }
    }
}
