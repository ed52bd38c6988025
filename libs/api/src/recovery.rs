//! Shadows, and what a dead worker's restorer asks the others.

use serde::{Deserialize, Serialize};

use crate::saves::Bytes;

/// Who keeps a worker's second copy, and whose entities it is bringing back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Care {
    /// The TCP port, at its UDP address, on which it takes others' copies.
    pub port: Option<u16>,
    /// The worker that has a whole copy, and gets its leases if it dies.
    pub shadow: Option<String>,
    /// The worker that becomes its shadow once it has a whole copy.
    pub next_shadow: Option<String>,
    pub restoring: Vec<Casualty>,
}

/// A worker that was declared dead. Its index is not reused until it has been restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Casualty {
    pub index: u16,
    pub incarnation: u32,
    /// The restorer was its shadow.
    pub was_ward: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CareReport {
    pub port: Option<u16>,
    /// The workers that have a whole and recent copy.
    pub copied_to: Vec<String>,
    /// The indexes of the casualties that it has finished with.
    pub restored: Vec<u16>,
    /// The workers that it needs and has not heard from for two seconds.
    pub unreachable: Vec<u16>,
}

/// The ledger passes these between workers, behind the verdict that they are about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Inquest {
    /// From a restorer. Adoptions before the tick `since` are of no interest.
    Summons {
        casualty: Casualty,
        since: u64,
    },
    Testimony {
        casualty: Casualty,
        testimony: Testimony,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Testimony {
    /// The net id and epoch of each entity that the witness, or a worker that it shadows, took in.
    pub adopted: Vec<(u64, u32)>,
    /// It no longer remembers that far back.
    pub has_forgotten: bool,
    /// What it sent to the casualty that the casualty's shadow may not have.
    pub transfers: Vec<Bytes>,
    /// The net id, epoch and worker of each carrier that it knows.
    pub carriers: Vec<(u64, u32, u16)>,
}
