//! The SQL that both entity stores share.

pub const OPEN: &str =
    "UPDATE entity_fence SET term = $1, writes = writes + 1 WHERE term <= $1 RETURNING writes";
pub const COUNT_WRITE: &str = "UPDATE entity_fence SET writes = writes + 1 WHERE term = $1 AND writes = $2";

const HEAD: &str =
    "key, net_id, epoch, tick, holder, deleted, prefab, name, carrier, x, y, z, scope, container";

pub fn select(condition: &str, with_state: bool) -> String {
    format!("SELECT {HEAD}{} FROM entities WHERE {condition}", if with_state { ", state" } else { "" })
}

/// `source` gives the columns that [`select`] does, and then the time.
pub fn upsert(source: &str) -> String {
    let columns = format!("{HEAD}, state, saved_at");
    let updates: Vec<_> = columns.split(", ").skip(1).map(|it| format!("{it} = excluded.{it}")).collect();
    format!(
        "INSERT INTO entities ({columns}) {source} ON CONFLICT (key) DO UPDATE SET {}",
        updates.join(", ")
    )
}

pub fn upsert_parts(source: &str) -> String {
    format!("INSERT INTO entity_parts {source} ON CONFLICT (key, field) DO UPDATE SET value = excluded.value")
}

/// Gives the rows that the holder `$1` wrote to `$2`.
pub const RELEASE: &str =
    "UPDATE entities SET holder = $2 WHERE substr(holder || ' ', 1, length($1) + 1) = $1 || ' '";

pub fn purge(a_week_ago: &str) -> String {
    format!("DELETE FROM entities WHERE deleted AND key LIKE 'entity:%' AND saved_at < {a_week_ago}")
}
