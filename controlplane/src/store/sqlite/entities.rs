//! Saved entities in SQLite. They have a file of their own, as a database has one writer at a time.

use anyhow::Result;
use nebula_api::{Bytes, SavedEntity, StoreMark};
use rusqlite::types::Value as Sql;
use rusqlite::{OptionalExtension, Row, TransactionBehavior, named_params, params};

use super::Sqlite;
use crate::archive::{EntityEdits, EntityStore, Filter};
use crate::store::entities as sql;

const MIGRATIONS: &[&str] = &[include_str!("../../../migrations/sqlite/0001_entities.sql")];

const IN_LIST: &str = "IN (SELECT value FROM json_each($1))";

pub struct SqliteEntities(pub(super) Sqlite);

impl EntityStore for SqliteEntities {
    async fn open(&mut self, term: u64) -> Result<Option<u64>> {
        self.0.migrate_to(MIGRATIONS).await?;
        let open = move |connection: &mut rusqlite::Connection| {
            let writes =
                connection.query_row(sql::OPEN, [term.cast_signed()], |row| row.get(0)).optional()?;
            Ok(writes.map(i64::cast_unsigned))
        };
        self.0.run(open).await
    }

    async fn write(&mut self, mark: StoreMark, edits: &EntityEdits) -> Result<bool> {
        let edits = edits.clone();
        let write = move |connection: &mut rusqlite::Connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if transaction.execute(sql::COUNT_WRITE, [mark.term, mark.writes].map(u64::cast_signed))? == 0 {
                return Ok(false);
            }
            if edits.purge {
                transaction.execute(&sql::purge("datetime('now', '-7 days')"), [])?;
            }
            for holder in &edits.released {
                transaction.execute(sql::RELEASE, named_params! {"$1": holder, "$2": SavedEntity::NOBODY})?;
            }
            let clear = format!("DELETE FROM entity_parts WHERE key {IN_LIST}");
            transaction.execute(&clear, [serde_json::to_string(&edits.cleared)?])?;
            let source = format!("VALUES ({}datetime('now'))", "?, ".repeat(15));
            let mut upsert = transaction.prepare_cached(&sql::upsert(&source))?;
            let mut upsert_part = transaction.prepare_cached(&sql::upsert_parts("VALUES (?, ?, ?)"))?;
            for row in edits.rows.values() {
                let SavedEntity {
                    key, epoch, holder, deleted, prefab, name, position: [x, y, z], state, ..
                } = row;
                let (net_id, tick) = (row.net_id.cast_signed(), row.tick.cast_signed());
                let carrier = row.carrier.map(u64::cast_signed);
                upsert.execute(params![
                    key,
                    net_id,
                    epoch,
                    tick,
                    holder,
                    deleted,
                    prefab,
                    name,
                    carrier,
                    x,
                    y,
                    z,
                    row.scope,
                    row.container,
                    state.0
                ])?;
                for (field, value) in &row.parts {
                    upsert_part.execute(params![key, field, value.0])?;
                }
            }
            drop((upsert, upsert_part));
            transaction.commit()?;
            Ok(true)
        };
        self.0.run(write).await
    }

    async fn select(&mut self, filter: Filter<'_>, with_state: bool) -> Result<Vec<SavedEntity>> {
        let (condition, value): (String, Sql) = match filter {
            Filter::Keys(keys) => (format!("key {IN_LIST}"), serde_json::to_string(keys)?.into()),
            Filter::NetId(net_id) => ("net_id = $1".into(), net_id.cast_signed().into()),
            Filter::Name(name) => ("name = $1".into(), name.to_owned().into()),
            Filter::Containers(ids) => (format!("container {IN_LIST}"), serde_json::to_string(ids)?.into()),
            Filter::Aboard(ids) => {
                let ids: Vec<i64> = ids.iter().map(|id| id.cast_signed()).collect();
                (format!("carrier {IN_LIST}"), serde_json::to_string(&ids)?.into())
            }
            Filter::HeldByOthersThan(holders) => (
                format!("holder IS NOT NULL AND holder NOT {IN_LIST}"),
                serde_json::to_string(holders)?.into(),
            ),
        };
        let select = move |connection: &mut rusqlite::Connection| {
            let mut statement = connection.prepare_cached(&sql::select(&condition, with_state))?;
            Ok(statement.query_map([value], |row| entity(row, with_state))?.collect::<Result<_, _>>()?)
        };
        self.0.run(select).await
    }

    async fn parts(&mut self, keys: &[String]) -> Result<Vec<(String, String, Bytes)>> {
        let keys = serde_json::to_string(keys)?;
        let select = move |connection: &mut rusqlite::Connection| {
            let sql =
                format!("SELECT key, field, value FROM entity_parts WHERE key {IN_LIST} ORDER BY key, field");
            let part = |row: &Row| Ok((row.get(0)?, row.get(1)?, Bytes(row.get(2)?)));
            Ok(connection.prepare_cached(&sql)?.query_map([keys], part)?.collect::<Result<_, _>>()?)
        };
        self.0.run(select).await
    }
}

fn entity(row: &Row, with_state: bool) -> rusqlite::Result<SavedEntity> {
    let unsigned = |column| row.get(column).map(i64::cast_unsigned);
    Ok(SavedEntity {
        key: row.get(0)?,
        net_id: unsigned(1)?,
        epoch: row.get(2)?,
        tick: unsigned(3)?,
        holder: row.get(4)?,
        deleted: row.get(5)?,
        prefab: row.get(6)?,
        name: row.get(7)?,
        carrier: row.get::<_, Option<i64>>(8)?.map(i64::cast_unsigned),
        position: [row.get(9)?, row.get(10)?, row.get(11)?],
        scope: row.get(12)?,
        container: row.get(13)?,
        state: Bytes(if with_state { row.get(14)? } else { Vec::new() }),
        parts: Vec::new(),
    })
}
