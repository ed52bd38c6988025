//! Tokens, bans, kicks and live settings.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::{Duration, Instant};

use nebula_api::FromLedger;
use nebula_api::backend::{Ban, BanRequest, Order, Question, Report, Scope, Token, TokenRequest, check_name};
use nebula_auth::digest;
use nebula_wire::Now;
use serde_json::Value;

use super::commands::Commands;
use super::{Ledger, Output, Refusal, Role};
use crate::records::{BackendRecords, BackendWrites, BanRecord, SettingRecord, TokenRecord, Writes};

const MAX_TOKENS: usize = 256;
const MAX_BANS: usize = 100_000;
/// Every worker is sent all of them on each change.
const MAX_SETTINGS: usize = 256;
const MAX_SETTING_BYTES: usize = 4096;
const MAX_REASON_BYTES: usize = 500;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// A table that knows which of its rows have yet to be saved.
pub(super) struct Book<Record> {
    pub rows: BTreeMap<String, Record>,
    unsaved: BTreeSet<String>,
}

impl<Record: Clone> Book<Record> {
    pub fn new(rows: BTreeMap<String, Record>) -> Self {
        Self { rows, unsaved: BTreeSet::new() }
    }

    pub fn put(&mut self, key: &str, record: Record) {
        self.unsaved.insert(key.to_owned());
        self.rows.insert(key.to_owned(), record);
    }

    pub fn remove(&mut self, key: &str) -> Option<Record> {
        self.rows.remove(key).inspect(|_| _ = self.unsaved.insert(key.to_owned()))
    }

    pub fn take_writes(&mut self) -> Writes<Record> {
        take(&mut self.unsaved).into_iter().map(|key| (key.clone(), self.rows.get(&key).cloned())).collect()
    }

    fn check_room(&self, key: &str, limit: usize, what: &str) -> Result<(), Refusal> {
        match self.rows.len() < limit || self.rows.contains_key(key) {
            true => Ok(()),
            false => Err(Refusal::Conflict(format!("there are {limit} {what} already; remove some"))),
        }
    }
}

pub(super) struct Backend {
    tokens: Book<TokenRecord>,
    bans: Book<BanRecord>,
    settings: Book<SettingRecord>,
    pub commands: Commands,
    sweep_due: Instant,
}

impl Backend {
    pub fn new(records: BackendRecords, now: Now) -> Self {
        Self {
            tokens: Book::new(records.tokens),
            bans: Book::new(records.bans),
            settings: Book::new(records.settings),
            commands: Commands::new(records.commands),
            sweep_due: now.mono,
        }
    }

    pub fn take_writes(&mut self) -> BackendWrites {
        BackendWrites {
            tokens: self.tokens.take_writes(),
            bans: self.bans.take_writes(),
            settings: self.settings.take_writes(),
            commands: self.commands.book.take_writes(),
        }
    }
}

impl Ledger {
    /// The token with this secret, unless it has expired.
    pub fn token(&self, now: Now, secret: &str) -> Option<Token> {
        // Comparing digests gives away nothing of a secret.
        let presented = digest(secret);
        let found = self.backend.tokens.rows.values().find(|record| record.digest == presented);
        found.filter(|record| is_in_force(now, record.expires_at)).map(describe_token)
    }

    pub fn tokens(&self) -> Vec<Token> {
        self.backend.tokens.rows.values().map(describe_token).collect()
    }

    pub fn create_token(
        &mut self,
        now: Now,
        request: TokenRequest,
        secret: String,
    ) -> Result<Token, Refusal> {
        let (TokenRequest { name, scopes, seconds }, tokens) = (request, &mut self.backend.tokens);
        check_name("a token's name", &name).map_err(Refusal::Invalid)?;
        if scopes.is_empty() {
            return Err(Refusal::Invalid("a token needs at least one scope".into()));
        }
        if tokens.rows.contains_key(&name) {
            return Err(Refusal::Conflict(format!("there is a token {name:?} already")));
        }
        tokens.check_room(&name, MAX_TOKENS, "tokens")?;
        let scopes: BTreeSet<&str> = scopes.into_iter().map(Scope::as_str).collect();
        let record = TokenRecord {
            name: name.clone(),
            digest: digest(&secret),
            scopes: Vec::from_iter(scopes).join(","),
            created_at: now.unix_seconds(),
            expires_at: seconds.map(|seconds| now.unix_seconds() + u64::from(seconds)),
        };
        let token = Token { secret: Some(secret), ..describe_token(&record) };
        tokens.put(&name, record);
        Ok(token)
    }

    pub fn revoke_token(&mut self, name: &str) -> Result<(), Refusal> {
        let revoked = self.backend.tokens.remove(name);
        revoked.map(drop).ok_or_else(|| Refusal::Unknown(format!("there is no token {name:?}")))
    }

    /// Ends a player's session. The player may join again.
    pub fn kick(&mut self, identity: &str, reason: &str) -> Result<(), Refusal> {
        check_reason(reason)?;
        let Some((gateway, generation)) = self.sessions.connection_of(identity) else {
            return Err(Refusal::Unknown(format!("the player {identity:?} is not connected")));
        };
        let reason = if reason.is_empty() { "You were removed from the game." } else { reason };
        let kick = Order::Kick { identity: identity.to_owned(), generation, reason: reason.to_owned() };
        match self.order(Role::Gateway, |id| id == gateway, usize::MAX, kick) {
            0 => Err(Refusal::Conflict(format!("the player's gateway {gateway} is out of touch; try again"))),
            _ => Ok(()),
        }
    }

    pub fn ban(&mut self, now: Now, identity: &str, request: BanRequest, by: &str) -> Result<Ban, Refusal> {
        check_name("an identity", identity).map_err(Refusal::Invalid)?;
        check_reason(&request.reason)?;
        self.backend.bans.check_room(identity, MAX_BANS, "bans")?;
        let record = BanRecord {
            identity: identity.to_owned(),
            reason: request.reason,
            banned_by: by.to_owned(),
            created_at: now.unix_seconds(),
            expires_at: request.seconds.map(|seconds| now.unix_seconds() + u64::from(seconds)),
        };
        let ban = describe_ban(&record);
        self.backend.bans.put(identity, record);
        self.enforce_ban(now, identity);
        Ok(ban)
    }

    pub fn unban(&mut self, identity: &str) -> Result<(), Refusal> {
        let lifted = self.backend.bans.remove(identity);
        lifted.map(drop).ok_or_else(|| Refusal::Unknown(format!("the player {identity:?} is not banned")))
    }

    pub fn ban_of(&self, now: Now, identity: &str) -> Option<Ban> {
        self.backend.bans.rows.get(identity).filter(|ban| is_in_force(now, ban.expires_at)).map(describe_ban)
    }

    /// In order of identity.
    pub fn bans(&self, now: Now, after: &str, limit: usize) -> Vec<Ban> {
        let later =
            self.backend.bans.rows.range(after.to_owned()..).filter(|(identity, _)| *identity != after);
        let standing = later.map(|(_, ban)| ban).filter(|ban| is_in_force(now, ban.expires_at));
        standing.take(limit).map(describe_ban).collect()
    }

    /// What to tell a player who is banned.
    pub(super) fn ban_notice(&self, now: Now, identity: &str) -> Option<String> {
        let reason = self.ban_of(now, identity)?.reason;
        Some(if reason.is_empty() { "You are banned from the game.".to_owned() } else { reason })
    }

    /// A gateway that is out of touch is told when it registers again.
    pub(super) fn enforce_ban(&mut self, now: Now, identity: &str) {
        if let Some(reason) = self.ban_notice(now, identity) {
            self.turn_away_waiting(identity, &reason);
            let _ = self.kick(identity, &reason);
        }
    }

    pub fn settings(&self) -> BTreeMap<String, Value> {
        let parsed = |record: &SettingRecord| Some((record.name.clone(), record.value.parse().ok()?));
        self.backend.settings.rows.values().filter_map(parsed).collect()
    }

    /// None goes back to the game's default.
    pub fn set_setting(&mut self, name: &str, value: Option<&Value>) -> Result<(), Refusal> {
        check_name("a setting's name", name).map_err(Refusal::Invalid)?;
        let settings = &mut self.backend.settings;
        match value.map(Value::to_string) {
            Some(value) if value.len() > MAX_SETTING_BYTES => {
                return Err(Refusal::Invalid(format!(
                    "a setting takes {MAX_SETTING_BYTES} bytes of JSON at most"
                )));
            }
            Some(value) => {
                settings.check_room(name, MAX_SETTINGS, "settings")?;
                settings.put(name, SettingRecord { name: name.to_owned(), value });
            }
            None => {
                _ = settings.remove(name).ok_or_else(|| Refusal::Unknown(format!("{name:?} is not set")))?
            }
        }
        self.order(Role::Worker, |_| true, usize::MAX, Order::Settings(self.settings()));
        Ok(())
    }

    /// Puts a question to those who can answer it, and returns how many they are.
    pub fn ask(&mut self, ticket: u64, question: Question) -> usize {
        // During a rollout only some workers may know a new setting or command.
        const SAMPLE: usize = 16;
        let (role, most) = match question {
            Question::Players(_) => (Role::Gateway, usize::MAX),
            Question::Inspect(_) => (Role::Worker, usize::MAX),
            _ => (Role::Worker, SAMPLE),
        };
        self.order(role, |_| true, most, Order::Ask { ticket, question })
    }

    /// Tells up to `most` of the chosen members that have a stream, and returns how many.
    pub(super) fn order(
        &mut self,
        role: Role,
        is_chosen: impl Fn(&str) -> bool,
        most: usize,
        order: Order,
    ) -> usize {
        let chosen =
            self.streams.iter().rev().filter(|(_, member)| member.role == role && is_chosen(&member.id));
        let to: Vec<_> = chosen.map(|(stream, _)| *stream).take(most).collect();
        let count = to.len();
        self.pending.replies.push(Output::Send { to, message: FromLedger::Backend(order) });
        count
    }

    pub(super) fn backend_report(&mut self, now: Now, role: Role, id: &str, report: Report) {
        match report {
            Report::WantsSettings => {
                self.tell(role, id, FromLedger::Backend(Order::Settings(self.settings())))
            }
            Report::Delivered { id, sequence, rejection } => {
                self.command_delivered(now, &id, sequence, rejection)
            }
            // It is for whoever asked.
            Report::Answer { .. } => {}
        }
    }

    pub(super) fn tend_backend(&mut self, now: Now) {
        self.tend_commands(now);
        let backend = &mut self.backend;
        if now.mono >= backend.sweep_due {
            backend.sweep_due = now.mono + SWEEP_INTERVAL;
            let over = backend.bans.rows.values().filter(|ban| !is_in_force(now, ban.expires_at));
            for identity in over.map(|ban| ban.identity.clone()).collect::<Vec<_>>() {
                backend.bans.remove(&identity);
            }
        }
    }
}

fn is_in_force(now: Now, expires_at: Option<u64>) -> bool {
    expires_at.is_none_or(|at| now.unix_seconds() < at)
}

fn check_reason(reason: &str) -> Result<(), Refusal> {
    match reason.len() <= MAX_REASON_BYTES && !reason.contains(char::is_control) {
        true => Ok(()),
        false => Err(Refusal::Invalid(format!("a reason is one line of {MAX_REASON_BYTES} bytes at most"))),
    }
}

fn describe_token(record: &TokenRecord) -> Token {
    let scopes = record.scopes.split(',').filter_map(|scope| scope.parse().ok()).collect();
    let TokenRecord { name, created_at, expires_at, .. } = record.clone();
    Token { name, scopes, created_at, expires_at, secret: None }
}

fn describe_ban(record: &BanRecord) -> Ban {
    let BanRecord { identity, reason, banned_by, created_at, expires_at } = record.clone();
    Ban { identity, reason, banned_by, created_at, expires_at }
}
