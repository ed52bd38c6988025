//! What the game's back end has put in the ledger.

use std::collections::BTreeMap;

use nebula_api::backend::{Address, CommandState};
use serde::{Deserialize, Serialize};

use super::{Writes, write};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BackendRecords {
    pub tokens: BTreeMap<String, TokenRecord>,
    pub bans: BTreeMap<String, BanRecord>,
    pub settings: BTreeMap<String, SettingRecord>,
    pub commands: BTreeMap<String, CommandRecord>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BackendWrites {
    pub tokens: Writes<TokenRecord>,
    pub bans: Writes<BanRecord>,
    pub settings: Writes<SettingRecord>,
    pub commands: Writes<CommandRecord>,
}

impl BackendRecords {
    pub(super) fn apply(&mut self, writes: BackendWrites) {
        write(&mut self.tokens, writes.tokens);
        write(&mut self.bans, writes.bans);
        write(&mut self.settings, writes.settings);
        write(&mut self.commands, writes.commands);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenRecord {
    pub name: String,
    /// Of the secret, which is not kept.
    pub digest: String,
    /// Separated by commas.
    pub scopes: String,
    pub created_at: u64,
    pub expires_at: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BanRecord {
    pub identity: String,
    pub reason: String,
    pub banned_by: String,
    pub created_at: u64,
    pub expires_at: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingRecord {
    pub name: String,
    /// JSON.
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandRecord {
    pub id: String,
    pub sequence: u64,
    pub target: Address,
    pub command: String,
    /// JSON, until the command has ended.
    pub args: Option<String>,
    /// Of the target, the command and its arguments, so that a repeat is told from a clash.
    pub digest: String,
    pub state: CommandState,
    pub reason: Option<String>,
    pub created_at: u64,
    /// When it stops waiting or, once it has ended, when it is forgotten.
    pub expires_at: u64,
}
