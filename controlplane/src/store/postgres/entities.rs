//! Saved entities in Postgres. Each statement takes all its rows at once, a column to a parameter.

use anyhow::Result;
use futures_util::future::try_join_all;
use nebula_api::{Bytes, SavedEntity, StoreMark};
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::{LIMIT_IDLING, Postgres};
use crate::archive::{EntityEdits, EntityStore, Filter};
use crate::store::entities as sql;

type Parameter<'a> = (Box<dyn ToSql + Send + Sync + 'a>, Type);

fn parameter<'a>(value: impl ToSql + Send + Sync + 'a, type_: Type) -> Parameter<'a> {
    (Box::new(value), type_)
}

fn borrow<'a>(parameters: &'a [Parameter<'_>]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    parameters.iter().map(|(value, type_)| (&**value as _, type_.clone())).collect()
}

impl Postgres {
    async fn query(&mut self, sql: &str, only: Parameter<'_>) -> Result<Vec<Row>> {
        let connection = self.connection().await?;
        let rows = connection.client.query_typed(sql, &borrow(&[only])).await?;
        self.idle = Some(connection);
        Ok(rows)
    }
}

impl EntityStore for Postgres {
    async fn open(&mut self, term: u64) -> Result<Option<u64>> {
        let rows = self.query(sql::OPEN, parameter(term.cast_signed(), Type::INT8)).await?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?.map(i64::cast_unsigned))
    }

    async fn write(&mut self, mark: StoreMark, edits: &EntityEdits) -> Result<bool> {
        let statements = statements(edits);
        let mark = [mark.term, mark.writes].map(|number| parameter(number.cast_signed(), Type::INT8));
        let mut connection = self.connection().await?;
        let transaction = connection.client.transaction().await?;
        let count = async { transaction.execute_typed(sql::COUNT_WRITE, &borrow(&mark)).await };
        let ((), counted) = tokio::try_join!(biased; transaction.batch_execute(LIMIT_IDLING), count)?;
        if counted == 1 {
            let transaction = &transaction;
            // Sent together, and run in this order.
            try_join_all(statements.iter().map(|(sql, parameters)| async move {
                transaction.execute_typed(sql, &borrow(parameters)).await
            }))
            .await?;
        }
        transaction.commit().await?;
        self.idle = Some(connection);
        Ok(counted == 1)
    }

    async fn select(&mut self, filter: Filter<'_>, with_state: bool) -> Result<Vec<SavedEntity>> {
        let (condition, value) = match filter {
            Filter::Keys(keys) => ("key = ANY($1)", parameter(keys, Type::TEXT_ARRAY)),
            Filter::NetId(net_id) => ("net_id = $1", parameter(net_id.cast_signed(), Type::INT8)),
            Filter::Name(name) => ("name = $1", parameter(name, Type::TEXT)),
            Filter::Containers(ids) => ("container = ANY($1)", parameter(ids, Type::TEXT_ARRAY)),
            Filter::Aboard(ids) => {
                let ids: Vec<i64> = ids.iter().map(|id| id.cast_signed()).collect();
                ("carrier = ANY($1)", parameter(ids, Type::INT8_ARRAY))
            }
            Filter::HeldByOthersThan(holders) => {
                ("holder IS NOT NULL AND holder <> ALL($1)", parameter(holders, Type::TEXT_ARRAY))
            }
        };
        let rows = self.query(&sql::select(condition, with_state), value).await?;
        rows.iter().map(|row| entity(row, with_state)).collect()
    }

    async fn parts(&mut self, keys: &[String]) -> Result<Vec<(String, String, Bytes)>> {
        let sql = "SELECT key, field, value FROM entity_parts WHERE key = ANY($1) ORDER BY key, field";
        let rows = self.query(sql, parameter(keys, Type::TEXT_ARRAY)).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?, Bytes(row.try_get(2)?)))).collect()
    }
}

fn entity(row: &Row, with_state: bool) -> Result<SavedEntity> {
    let unsigned = |column| row.try_get(column).map(i64::cast_unsigned);
    Ok(SavedEntity {
        key: row.try_get(0)?,
        net_id: unsigned(1)?,
        epoch: unsigned(2)?.try_into()?,
        tick: unsigned(3)?,
        holder: row.try_get(4)?,
        deleted: row.try_get(5)?,
        prefab: row.try_get(6)?,
        name: row.try_get(7)?,
        carrier: row.try_get::<_, Option<i64>>(8)?.map(i64::cast_unsigned),
        position: [row.try_get(9)?, row.try_get(10)?, row.try_get(11)?],
        scope: row.try_get(12)?,
        container: row.try_get(13)?,
        state: Bytes(if with_state { row.try_get(14)? } else { Vec::new() }),
        parts: Vec::new(),
    })
}

fn statements(edits: &EntityEdits) -> Vec<(String, Vec<Parameter<'_>>)> {
    fn column<'a, Item, T: ToSql + Send + Sync + 'a>(
        items: impl IntoIterator<Item = Item>,
        type_: Type,
        cell: impl Fn(Item) -> T,
    ) -> Parameter<'a> {
        parameter(items.into_iter().map(cell).collect::<Vec<_>>(), type_)
    }

    let mut statements = Vec::new();
    if edits.purge {
        statements.push((sql::purge("now() - interval '7 days'"), Vec::new()));
    }
    for holder in &edits.released {
        let holders = vec![parameter(holder, Type::TEXT), parameter(SavedEntity::NOBODY, Type::TEXT)];
        statements.push((sql::RELEASE.into(), holders));
    }
    if !edits.cleared.is_empty() {
        let keys = column(&edits.cleared, Type::TEXT_ARRAY, |key| key);
        statements.push(("DELETE FROM entity_parts WHERE key = ANY($1)".into(), vec![keys]));
    }
    let rows = || edits.rows.values();
    if !edits.rows.is_empty() {
        let columns = vec![
            column(rows(), Type::TEXT_ARRAY, |row| &row.key),
            column(rows(), Type::INT8_ARRAY, |row| row.net_id.cast_signed()),
            column(rows(), Type::INT8_ARRAY, |row| i64::from(row.epoch)),
            column(rows(), Type::INT8_ARRAY, |row| row.tick.cast_signed()),
            column(rows(), Type::TEXT_ARRAY, |row| &row.holder),
            column(rows(), Type::BOOL_ARRAY, |row| row.deleted),
            column(rows(), Type::TEXT_ARRAY, |row| &row.prefab),
            column(rows(), Type::TEXT_ARRAY, |row| &row.name),
            column(rows(), Type::INT8_ARRAY, |row| row.carrier.map(u64::cast_signed)),
            column(rows(), Type::FLOAT8_ARRAY, |row| row.position[0]),
            column(rows(), Type::FLOAT8_ARRAY, |row| row.position[1]),
            column(rows(), Type::FLOAT8_ARRAY, |row| row.position[2]),
            column(rows(), Type::TEXT_ARRAY, |row| &row.scope),
            column(rows(), Type::TEXT_ARRAY, |row| &row.container),
            column(rows(), Type::BYTEA_ARRAY, |row| &row.state.0),
        ];
        let source =
            "SELECT *, now() FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";
        statements.push((sql::upsert(source), columns));
    }
    let parts: Vec<_> = rows().flat_map(|row| row.parts.iter().map(move |part| (&row.key, part))).collect();
    if !parts.is_empty() {
        let columns = vec![
            column(parts.clone(), Type::TEXT_ARRAY, |(key, _)| key),
            column(parts.clone(), Type::TEXT_ARRAY, |(_, (field, _))| field),
            column(parts, Type::BYTEA_ARRAY, |(_, (_, value))| &value.0),
        ];
        statements.push((sql::upsert_parts("SELECT * FROM unnest($1, $2, $3)"), columns));
    }
    statements
}
