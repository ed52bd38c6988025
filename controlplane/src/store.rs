//! Saving the ledger. A store knows tables and transactions, and nothing of what the rows mean.

mod entities;
mod postgres;
mod sqlite;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::postgres::Postgres;
pub use self::sqlite::Sqlite;
use crate::archive::EntityStore;
use crate::records::{BackendRecords, Batch, Saved, Writes};

/// Displays as a name for messages, which never has a password in it.
pub trait Store: Display + Send {
    type Entities: EntityStore + 'static;

    /// Another connection, for the saved entities.
    fn entities(&self) -> Result<Self::Entities>;

    /// Brings the schema up to date. Fails with [`NewerSchema`] if it is ahead of this build.
    fn migrate(&mut self) -> impl Future<Output = Result<()>> + Send;

    fn read(&mut self, table: Table) -> impl Future<Output = Result<Vec<Row>>> + Send;

    /// In one transaction, replaces the leadership row with `to` and makes the edits, if the row is still at
    /// the term and commit of `from`. Returns whether it was.
    fn advance(
        &mut self,
        from: &Leadership,
        to: &Leadership,
        edits: &Edits,
    ) -> impl Future<Output = Result<bool>> + Send;

    fn leadership(&mut self) -> impl Future<Output = Result<Leadership>> + Send {
        async { records(self, LEADERSHIP).await?.pop().context("the leadership table is empty") }
    }

    /// For the leader, whose hold keeps the tables still between the reads.
    fn load(&mut self, leadership: &Leadership) -> impl Future<Output = Result<Saved>> + Send {
        async {
            let settings: BTreeMap<String, Setting> = keyed(self, SETTINGS).await?;
            Ok(Saved {
                term: leadership.term,
                commit: leadership.commit_number,
                version: setting(&settings, VERSION)?.unwrap_or(0),
                world: setting(&settings, WORLD)?,
                next_id: setting(&settings, NEXT_ID)?.unwrap_or(0),
                workers: keyed(self, WORKERS).await?,
                gateways: keyed(self, GATEWAYS).await?,
                leases: keyed(self, LEASES).await?,
                scopes: keyed(self, SCOPES).await?,
                sessions: keyed(self, SESSIONS).await?,
                backend: BackendRecords {
                    tokens: keyed(self, TOKENS).await?,
                    bans: keyed(self, BANS).await?,
                    settings: keyed(self, LIVE_SETTINGS).await?,
                    commands: keyed(self, COMMANDS).await?,
                },
            })
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("its schema is at version {found}, and this build knows only up to {known}; run a newer nebula-mesh")]
pub struct NewerSchema {
    found: usize,
    known: usize,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Leadership {
    pub term: u64,
    pub commit_number: u64,
    /// Both are `None` when the last leader has resigned.
    pub leader_id: Option<String>,
    pub leader_address: Option<SocketAddr>,
}

/// Column names and values.
pub type Row = Map<String, Value>;

#[derive(Clone, Copy)]
pub struct Table {
    name: &'static str,
    key: &'static str,
}

const LEADERSHIP: Table = Table { name: "leadership", key: "term" };
const SETTINGS: Table = Table { name: "settings", key: "name" };
const WORKERS: Table = Table { name: "workers", key: "id" };
const GATEWAYS: Table = Table { name: "gateways", key: "id" };
const LEASES: Table = Table { name: "container_leases", key: "container_id" };
const SCOPES: Table = Table { name: "scopes", key: "key" };
const SESSIONS: Table = Table { name: "sessions", key: "identity" };
const TOKENS: Table = Table { name: "api_tokens", key: "name" };
const BANS: Table = Table { name: "bans", key: "identity" };
const LIVE_SETTINGS: Table = Table { name: "live_settings", key: "name" };
const COMMANDS: Table = Table { name: "commands", key: "id" };

const WORLD: &str = "world";
const VERSION: &str = "version";
const NEXT_ID: &str = "next_id";

const CREATE_MIGRATIONS: &str = "CREATE TABLE IF NOT EXISTS schema_migrations (version integer PRIMARY KEY)";
const LATEST_MIGRATION: &str = "SELECT coalesce(max(version), 0) FROM schema_migrations";
const ADVANCE: &str = "UPDATE leadership SET term = $1, commit_number = $2, leader_id = $3, leader_address = $4 \
                       WHERE term = $5 AND commit_number = $6";

#[derive(Serialize, Deserialize)]
struct Setting {
    name: String,
    value: String,
}

/// A batch, as rows.
#[derive(Clone, Default)]
pub struct Edits {
    tables: Vec<TableEdits>,
    /// A worker's id, and its `heartbeat_at` and `expires_at` in Unix seconds.
    heartbeats: Vec<(String, f64, f64)>,
}

#[derive(Clone)]
struct TableEdits {
    table: Table,
    upserts: Vec<Row>,
    deletes: Vec<String>,
}

impl From<Batch> for Edits {
    fn from(batch: Batch) -> Self {
        let settings = [
            batch.world.map(|it| (WORLD, json(it))),
            batch.version.map(|it| (VERSION, json(it))),
            batch.next_id.map(|it| (NEXT_ID, json(it))),
        ];
        let settings = settings.into_iter().flatten().map(|(name, value)| {
            (name.to_owned(), Some(Setting { name: name.to_owned(), value: value.to_string() }))
        });
        let seconds = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        Self {
            tables: vec![
                TableEdits::new(SETTINGS, settings.collect()),
                TableEdits::new(WORKERS, batch.workers),
                TableEdits::new(GATEWAYS, batch.gateways),
                TableEdits::new(LEASES, batch.leases),
                TableEdits::new(SCOPES, batch.scopes),
                TableEdits::new(SESSIONS, batch.sessions),
                TableEdits::new(TOKENS, batch.backend.tokens),
                TableEdits::new(BANS, batch.backend.bans),
                TableEdits::new(LIVE_SETTINGS, batch.backend.settings),
                TableEdits::new(COMMANDS, batch.backend.commands),
            ],
            heartbeats: batch
                .heartbeats
                .into_iter()
                .map(|it| (it.worker, seconds(it.at), seconds(it.expires_at)))
                .collect(),
        }
    }
}

impl TableEdits {
    fn new(table: Table, writes: Writes<impl Serialize>) -> Self {
        let mut edits = Self { table, upserts: Vec::new(), deletes: Vec::new() };
        for (key, record) in writes {
            match record.map(json) {
                Some(Value::Object(row)) => edits.upserts.push(row),
                Some(_) => unreachable!("records are structs"),
                None => edits.deletes.push(key),
            }
        }
        edits
    }

    /// The statement that upserts from `source`, which is given the column names. `None` if there are no rows.
    fn upsert_sql(&self, source: impl FnOnce(&[&str]) -> String) -> Option<String> {
        let columns: Vec<_> = self.upserts.first()?.keys().map(String::as_str).collect();
        let Table { name, key } = self.table;
        let updates: Vec<_> =
            columns.iter().filter(|it| **it != key).map(|it| format!("{it} = excluded.{it}")).collect();
        let (source, columns, updates) = (source(&columns), columns.join(", "), updates.join(", "));
        Some(format!("INSERT INTO {name} ({columns}) {source} ON CONFLICT ({key}) DO UPDATE SET {updates}"))
    }
}

/// The script that takes a schema from version `found` to the last of `migrations`.
fn migration_script(migrations: &[&str], found: usize) -> Result<String, NewerSchema> {
    let due = migrations.get(found..).ok_or(NewerSchema { found, known: migrations.len() })?;
    let step = |(sql, version)| format!("{sql}\nINSERT INTO schema_migrations VALUES ({version});\n");
    Ok(due.iter().zip(found + 1..).map(step).collect())
}

fn json(value: impl Serialize) -> Value {
    serde_json::to_value(value).expect("records have only string keys")
}

fn decode<Record: DeserializeOwned>(table: Table, row: Row) -> Result<Record> {
    serde_json::from_value(row.into()).with_context(|| format!("a row of {} is not valid", table.name))
}

async fn records<Record: DeserializeOwned>(
    store: &mut (impl Store + ?Sized),
    table: Table,
) -> Result<Vec<Record>> {
    store.read(table).await?.into_iter().map(|row| decode(table, row)).collect()
}

async fn keyed<Record: DeserializeOwned>(
    store: &mut (impl Store + ?Sized),
    table: Table,
) -> Result<BTreeMap<String, Record>> {
    let key = |row: &Row| row.get(table.key).and_then(Value::as_str).unwrap_or_default().to_owned();
    store.read(table).await?.into_iter().map(|row| Ok((key(&row), decode(table, row)?))).collect()
}

fn setting<T: DeserializeOwned>(settings: &BTreeMap<String, Setting>, name: &str) -> Result<Option<T>> {
    let parsed = settings.get(name).map(|setting| serde_json::from_str(&setting.value)).transpose();
    parsed.with_context(|| format!("the setting {name} is not valid"))
}
