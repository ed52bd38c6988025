//! `scope`: the instances of a world's templates.

use anyhow::Result;
use clap::Subcommand;
use nebula_api::{ScopeQuery, ScopeRow, ScopeStatus};

use crate::admin::{lease_table, table};
use crate::backend::Args;
use crate::block_on;

#[derive(Subcommand)]
pub enum Action {
    /// Make a scope or bring it back, and wait until players can join it
    Activate {
        #[arg(value_name = "TEMPLATE/KEY")]
        key: String,
        /// Fail if it is not joinable in this time. The mesh carries on with it all the same
        #[arg(long, default_value_t = 60, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(..=300))]
        timeout_seconds: u32,
    },
    /// List the live scopes
    List {
        /// Only those whose key starts with this, such as dungeon/
        #[arg(default_value = "")]
        prefix: String,
    },
    /// Show a scope's containers and their workers
    Show {
        #[arg(value_name = "TEMPLATE/KEY")]
        key: String,
    },
}

pub fn run(Args { action, target }: Args<Action>) -> Result<()> {
    let client = target.client()?;
    block_on(async {
        match action {
            Action::Activate { key, timeout_seconds } => {
                let row = client.activate_scope(&key, timeout_seconds).await?;
                target.print(&row, &format!("{key} is {}", row.state.as_str()))
            }
            Action::List { prefix } => {
                let mut rows: Vec<ScopeRow> = Vec::new();
                loop {
                    let after = rows.last().map(|row| row.key.clone()).unwrap_or_default();
                    let query = ScopeQuery { prefix: prefix.clone(), after, limit: None };
                    match client.query::<Vec<ScopeRow>>(&["scopes"], &query).await? {
                        page if page.is_empty() => break,
                        page => rows.extend(page),
                    }
                }
                let cells = rows.iter().map(|row| [row.key.clone(), row.state.as_str().to_owned()]);
                target.print(&rows, table(["SCOPE", "STATE"], cells).as_deref().unwrap_or("no scope is live"))
            }
            Action::Show { key } => {
                let scope: ScopeStatus = client.get(&["scopes", &key]).await?;
                let leases = lease_table(scope.leases.iter()).unwrap_or_default();
                target.print(&scope, &format!("{key} is {}\n\n{leases}", scope.state.as_str()))
            }
        }
    })
}
