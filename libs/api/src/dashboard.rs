//! What the dashboard shows, and what workers report for it while somebody is looking.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Bytes, LeaseState};

/// What one worker has in one scope.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sightings {
    pub scope: String,
    pub tick: u64,
    /// [`Dot`]s, one after another.
    pub dots: Bytes,
    /// How many entities were left out for want of room.
    pub omitted: u32,
    /// By the ids in the dots.
    pub prefabs: BTreeMap<u16, PrefabLook>,
    /// Those that it has made since its last report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handovers: Vec<Handover>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PrefabLook {
    pub name: String,
    /// The width and length of its hold, if it carries others.
    pub hold: Option<[f32; 2]>,
}

/// An entity or a ghost, seen from above.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dot {
    pub net_id: u64,
    /// Along x and z, in its scope.
    pub position: [f32; 2],
    /// In radians; 0 is +Z, and a quarter turn is +X.
    pub yaw: f32,
    pub prefab: u16,
    pub is_player: bool,
    pub is_ghost: bool,
}

impl Dot {
    pub const BYTES: usize = 20;

    /// Little-endian: the id, x, z, the prefab, the yaw in 256ths of a turn, and flags (1 player, 2 ghost).
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.net_id.to_le_bytes());
        self.position.iter().for_each(|axis| out.extend_from_slice(&axis.to_le_bytes()));
        out.extend_from_slice(&self.prefab.to_le_bytes());
        let yaw = (self.yaw / std::f32::consts::TAU * 256.0).round() as i32 as u8;
        out.extend_from_slice(&[yaw, u8::from(self.is_player) | u8::from(self.is_ghost) << 1]);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    /// In decimal, as JSON's numbers do not hold 64 bits everywhere.
    pub entity: String,
    pub from: String,
    pub to: String,
    /// The one that it arrives at.
    pub epoch: u32,
    pub position: [f32; 2],
    /// The receiver had its ghost beforehand.
    pub prewarmed: bool,
}

/// Something that happened, with a number that rises and the time in Unix milliseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dated<T> {
    pub number: u64,
    pub at: u64,
    #[serde(flatten)]
    pub what: T,
}

/// A decision of the operator's, or a verdict of the control plane's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// One word in PascalCase.
    pub reason: String,
    pub message: String,
    pub warning: bool,
}

/// `GET /v1/map`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MapView {
    /// Give it as `layout` next time, and `containers` is left out unless it may have changed.
    pub layout: u64,
    pub containers: Option<Vec<MapContainer>>,
    /// By worker.
    pub sightings: BTreeMap<String, Sightings>,
    /// Those after the number `since`, oldest first.
    pub handovers: Vec<Dated<Handover>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MapContainer {
    /// Of its lease.
    pub id: String,
    pub name: String,
    pub depth: u8,
    /// Its outline from above, as x and z.
    pub corners: [[f64; 2]; 4],
    /// It was authored as the way between two others.
    pub is_seam: bool,
    /// The two ends of each of its portals.
    pub portals: Vec<[[f64; 2]; 2]>,
    pub owner: Option<String>,
    pub target: Option<String>,
    pub epoch: u64,
    pub state: LeaseState,
    pub reason: String,
}
