//! The Postgres store.
//!
//! It leaves nothing on the connection between transactions (no named statement, lock or setting), so it
//! works through a pooler in transaction mode.

mod entities;
mod tls;
mod url;

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::task::AbortHandle;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Transaction};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::url::Settings;
use super::{
    ADVANCE, CREATE_MIGRATIONS, Edits, LATEST_MIGRATION, Leadership, Row, Store, Table, migration_script,
};

const MIGRATIONS: &[&str] = &[concat!(
    include_str!("../../migrations/postgres/0001_ledger.sql"),
    include_str!("../../migrations/postgres/0001_entities.sql")
)];

/// Any number will do, as long as every instance takes the same one.
const MIGRATION_LOCK: &str = "SELECT pg_advisory_xact_lock(7080)";

/// A leader that freezes in mid-transaction must not keep its successor from the leadership row.
const LIMIT_IDLING: &str = "SET LOCAL idle_in_transaction_session_timeout = '2s'";

const HEARTBEATS: &str = "UPDATE workers SET heartbeat_at = to_timestamp((beat->>1)::float8), \
                          expires_at = to_timestamp((beat->>2)::float8) \
                          FROM json_array_elements($1::json) AS beat WHERE id = beat->>0";

pub struct Postgres {
    settings: Arc<Settings>,
    /// Taken for each use and put back only after a success. So a connection to a demoted primary, or one
    /// whose caller gave up waiting, is never used again.
    idle: Option<Connection>,
}

struct Connection {
    client: Client,
    driver: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Postgres {
    /// Takes what the URL leaves out from libpq's `PG*` variables. Connects on first use.
    pub fn new(url: &str) -> Result<Self> {
        let settings = Settings::parse(url, |name| std::env::var(name).ok())?;
        tls::client_config(&settings.tls)?;
        Ok(Self { settings: settings.into(), idle: None })
    }

    async fn connection(&mut self) -> Result<Connection> {
        if let Some(connection) = self.idle.take() {
            return Ok(connection);
        }
        // Certificates are read each time, as they may have been renewed.
        let tls = MakeRustlsConnect::new(tls::client_config(&self.settings.tls)?);
        let (client, driver) = self.settings.config.connect(tls).await.map_err(tls::explain)?;
        Ok(Connection { client, driver: tokio::spawn(driver).abort_handle() })
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Postgres at {}", self.settings.name)
    }
}

impl Store for Postgres {
    type Entities = Self;

    fn entities(&self) -> Result<Self> {
        Ok(Self { settings: self.settings.clone(), idle: None })
    }

    async fn migrate(&mut self) -> Result<()> {
        let mut connection = self.connection().await?;
        let transaction = connection.client.transaction().await?;
        let quiet = "SET LOCAL client_min_messages = warning";
        transaction
            .batch_execute(&format!("{LIMIT_IDLING}; {quiet}; {MIGRATION_LOCK}; {CREATE_MIGRATIONS}"))
            .await?;
        let found: i32 = transaction.query_typed_one(LATEST_MIGRATION, &[]).await?.try_get(0)?;
        transaction.batch_execute(&migration_script(MIGRATIONS, found.try_into()?)?).await?;
        transaction.commit().await?;
        self.idle = Some(connection);
        Ok(())
    }

    async fn read(&mut self, table: Table) -> Result<Vec<Row>> {
        let connection = self.connection().await?;
        let sql = format!("SELECT row_to_json(t)::text FROM {} t", table.name);
        let rows = connection.client.query_typed(&sql, &[]).await?;
        self.idle = Some(connection);
        rows.iter().map(|row| Ok(serde_json::from_str(row.try_get(0)?)?)).collect()
    }

    async fn advance(&mut self, from: &Leadership, to: &Leadership, edits: &Edits) -> Result<bool> {
        let statements = statements(edits)?;
        let mut connection = self.connection().await?;
        let transaction = connection.client.transaction().await?;
        let advanced = advance_leadership(&transaction, from, to).await?;
        if advanced {
            let transaction = &transaction;
            // Sent together, so that a batch costs the same number of round trips whatever is in it.
            try_join_all(statements.iter().map(|(sql, json)| async move {
                transaction.execute_typed(sql, &[(json, Type::TEXT)]).await
            }))
            .await?;
        }
        transaction.commit().await?;
        self.idle = Some(connection);
        Ok(advanced)
    }
}

async fn advance_leadership(
    transaction: &Transaction<'_>,
    from: &Leadership,
    to: &Leadership,
) -> Result<bool> {
    let numbers = [to.term, to.commit_number, from.term, from.commit_number].map(u64::cast_signed);
    let address = to.leader_address.map(|address| address.to_string());
    let update = async {
        let parameters = [
            (&numbers[0] as _, Type::INT8),
            (&numbers[1] as _, Type::INT8),
            (&to.leader_id as _, Type::TEXT),
            (&address as _, Type::TEXT),
            (&numbers[2] as _, Type::INT8),
            (&numbers[3] as _, Type::INT8),
        ];
        transaction.execute_typed(ADVANCE, &parameters).await
    };
    let ((), updated) = tokio::try_join!(biased; transaction.batch_execute(LIMIT_IDLING), update)?;
    Ok(updated == 1)
}

/// Each statement takes all its rows as one JSON parameter.
fn statements(edits: &Edits) -> Result<Vec<(String, String)>> {
    let mut statements = Vec::new();
    for edits in &edits.tables {
        let Table { name, key } = edits.table;
        if !edits.deletes.is_empty() {
            let sql =
                format!("DELETE FROM {name} WHERE {key} IN (SELECT json_array_elements_text($1::json))");
            statements.push((sql, serde_json::to_string(&edits.deletes)?));
        }
        let rows = |columns: &[&str]| {
            format!("SELECT {} FROM json_populate_recordset(NULL::{name}, $1::json)", columns.join(", "))
        };
        if let Some(sql) = edits.upsert_sql(rows) {
            statements.push((sql, serde_json::to_string(&edits.upserts)?));
        }
    }
    if !edits.heartbeats.is_empty() {
        statements.push((HEARTBEATS.to_owned(), serde_json::to_string(&edits.heartbeats)?));
    }
    Ok(statements)
}
