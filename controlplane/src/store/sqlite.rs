//! The embedded store, for a mesh on one machine.

mod entities;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rusqlite::types::{Value as Sql, ValueRef};
use rusqlite::{Connection, TransactionBehavior, params, params_from_iter};
use serde_json::Value;
use tokio::sync::Mutex;

use self::entities::SqliteEntities;
use super::{
    ADVANCE, CREATE_MIGRATIONS, Edits, LATEST_MIGRATION, Leadership, Row, Store, Table, migration_script,
};

const MIGRATIONS: &[&str] = &[include_str!("../../migrations/sqlite/0001_ledger.sql")];

const HEARTBEAT: &str = "UPDATE workers SET heartbeat_at = datetime(?2, 'unixepoch', 'subsec'), \
                         expires_at = datetime(?3, 'unixepoch', 'subsec') WHERE id = ?1";

pub struct Sqlite {
    path: PathBuf,
    connection: Arc<Mutex<Connection>>,
}

impl Sqlite {
    /// Creates the file and its directory if they are missing.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Connection> {
            std::fs::create_dir_all(path.parent().unwrap_or(path))?;
            let connection = Connection::open(path)?;
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
            Ok(connection)
        };
        let connection =
            open().with_context(|| format!("cannot open the SQLite database {}", path.display()))?;
        Ok(Self { path: path.to_owned(), connection: Arc::new(Mutex::new(connection)) })
    }

    async fn migrate_to(&self, migrations: &'static [&str]) -> Result<()> {
        self.run(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            transaction.execute_batch(CREATE_MIGRATIONS)?;
            let found: u32 = transaction.query_row(LATEST_MIGRATION, [], |row| row.get(0))?;
            transaction.execute_batch(&migration_script(migrations, found as usize)?)?;
            Ok(transaction.commit()?)
        })
        .await
    }

    /// Work that its caller gave up on still finishes before the next begins.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut connection = self.connection.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || work(&mut connection)).await?
    }
}

impl fmt::Display for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the SQLite database {}", self.path.display())
    }
}

impl Store for Sqlite {
    type Entities = SqliteEntities;

    fn entities(&self) -> Result<SqliteEntities> {
        Self::open(&self.path.with_added_extension("entities")).map(SqliteEntities)
    }

    async fn migrate(&mut self) -> Result<()> {
        self.migrate_to(MIGRATIONS).await
    }

    async fn read(&mut self, table: Table) -> Result<Vec<Row>> {
        self.run(move |connection| {
            let mut statement = connection.prepare_cached(&format!("SELECT * FROM {}", table.name))?;
            let columns: Vec<_> = statement
                .columns()
                .map(|it| (it.name().to_owned(), it.decl_type() == Some("boolean")))
                .collect();
            let rows = statement.query_and_then([], |row| {
                let cell = |(index, (name, boolean)): (usize, &(String, bool))| -> Result<_> {
                    Ok((name.clone(), from_sql(row.get_ref(index)?, *boolean)?))
                };
                columns.iter().enumerate().map(cell).collect()
            })?;
            rows.collect()
        })
        .await
    }

    async fn advance(&mut self, from: &Leadership, to: &Leadership, edits: &Edits) -> Result<bool> {
        let (from, to, edits) = (from.clone(), to.clone(), edits.clone());
        self.run(move |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let advanced = transaction.prepare_cached(ADVANCE)?.execute(params![
                to.term.cast_signed(),
                to.commit_number.cast_signed(),
                to.leader_id,
                to.leader_address.map(|address| address.to_string()),
                from.term.cast_signed(),
                from.commit_number.cast_signed(),
            ])?;
            if advanced == 0 {
                return Ok(false);
            }
            for edits in &edits.tables {
                let Table { name, key } = edits.table;
                for deleted in &edits.deletes {
                    transaction
                        .prepare_cached(&format!("DELETE FROM {name} WHERE {key} = ?"))?
                        .execute([deleted])?;
                }
                if let Some(sql) =
                    edits.upsert_sql(|columns| format!("VALUES ({})", vec!["?"; columns.len()].join(", ")))
                {
                    let mut upsert = transaction.prepare_cached(&sql)?;
                    for row in &edits.upserts {
                        upsert.execute(params_from_iter(row.values().map(to_sql)))?;
                    }
                }
            }
            for (worker, at, expires_at) in &edits.heartbeats {
                transaction.prepare_cached(HEARTBEAT)?.execute(params![worker, at, expires_at])?;
            }
            transaction.commit()?;
            Ok(true)
        })
        .await
    }
}

fn to_sql(value: &Value) -> Sql {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().into(),
        other => other.as_str().map(str::to_owned).into(),
    }
}

fn from_sql(value: ValueRef<'_>, boolean: bool) -> Result<Value> {
    Ok(match value {
        ValueRef::Integer(number) if boolean => (number != 0).into(),
        ValueRef::Integer(number) => number.into(),
        other => other.as_str_or_null()?.into(),
    })
}
