//! The status as tables.

use nebula_api::{LeaseRow, Status};

const RUNTIME_SHOWN: usize = 20;

pub fn render(status: &Status) -> String {
    let totals = &status.totals;
    let summary = format!(
        "{} players, {} entities, {} handovers, p99 tick {:.2} ms, operator {}",
        totals.players,
        totals.entities,
        totals.handovers,
        totals.tick_p99_ms,
        status.operator.as_deref().unwrap_or("absent"),
    );
    let pools = table(
        ["POOL", "WORKERS", "WARM", "REASON"],
        status
            .pools
            .iter()
            .map(|it| [it.name.clone(), it.workers.to_string(), it.warm.to_string(), it.reason.clone()]),
    );
    let workers = table(
        ["WORKER", "INDEX", "POOL", "STATE", "P99 MS", "ENTITIES", "PLAYERS", "SHADOW", "NODE"],
        status.workers.iter().map(|it| {
            [
                it.id.clone(),
                it.index.to_string(),
                it.pool.clone(),
                it.state.as_str().to_owned(),
                format!("{:.2}", it.tick_p99_ms),
                it.entities.to_string(),
                it.players.to_string(),
                or_dash(&it.shadow),
                or_dash(&it.node),
            ]
        }),
    );
    let (runtime, lasting): (Vec<_>, Vec<_>) = status.leases.iter().partition(|it| it.runtime.is_some());
    let leases = lease_table(lasting.into_iter().chain(runtime.into_iter().take(RUNTIME_SHOWN)));
    let places = (totals.runtime_containers > 0).then(|| {
        let (scopes, all) = (totals.scopes, totals.runtime_containers);
        let shown = if all > RUNTIME_SHOWN as u64 {
            format!(", of which {RUNTIME_SHOWN} are shown")
        } else {
            String::new()
        };
        format!("{scopes} scopes and {all} runtime containers{shown}; see `scope list` and `scope show`")
    });
    let gateways = table(
        ["GATEWAY", "STATE", "CLIENTS", "WAITING"],
        status.gateways.iter().map(|it| {
            let state = if it.draining { "draining" } else { "serving" };
            [it.id.clone(), state.to_owned(), it.clients.to_string(), it.waiting.to_string()]
        }),
    );
    let interiors = table(
        ["INTERIOR", "WORKER", "ENTITIES", "PLAYERS", "TICK MS"],
        status.interiors.iter().map(|it| {
            let [entities, players] = [it.entities, it.players].map(|count| count.to_string());
            [it.id.clone(), it.worker.clone(), entities, players, format!("{:.2}", it.tick_ms)]
        }),
    );
    let clashes = table(
        ["INCOMPATIBLE", "BECAUSE"],
        status.workers.iter().filter_map(|it| Some([it.id.clone(), it.incompatible.clone()?])),
    );
    let parts = [Some(summary), pools, workers, clashes, leases, places, interiors, gateways];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

pub fn lease_table<'a>(leases: impl Iterator<Item = &'a LeaseRow>) -> Option<String> {
    let row = |it: &LeaseRow| {
        let reason = match it.runtime.as_deref() {
            Some(spec) if spec.scope.is_empty() => format!("{}: {}", spec.name(), it.reason),
            Some(spec) => format!("{} of {}: {}", spec.name(), spec.scope, it.reason),
            None => it.reason.clone(),
        };
        let state = if it.retiring { "retiring" } else { it.state.as_str() };
        [
            it.container.clone(),
            or_dash(&it.owner),
            it.epoch.to_string(),
            state.to_owned(),
            or_dash(&it.target),
            reason,
        ]
    };
    table(["CONTAINER", "OWNER", "EPOCH", "STATE", "TARGET", "REASON"], leases.map(row))
}

fn or_dash(text: &Option<String>) -> String {
    text.clone().unwrap_or_else(|| "-".to_owned())
}

/// `None` if there are no rows.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Option<String> {
    let rows: Vec<_> = std::iter::once(header.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned()
    };
    (rows.len() > 1).then(|| rows.iter().map(line).collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    use nebula_api::GatewayStatus;

    use super::*;

    #[test]
    fn columns_line_up_and_empty_tables_are_left_out() {
        let gateway =
            |id: &str, draining| GatewayStatus { id: id.to_owned(), clients: 12, waiting: 0, draining };
        let status =
            Status { gateways: vec![gateway("g1", false), gateway("gateway-2", true)], ..Status::default() };
        assert_eq!(
            render(&status),
            "0 players, 0 entities, 0 handovers, p99 tick 0.00 ms, operator absent\n\n\
             GATEWAY    STATE     CLIENTS  WAITING\n\
             g1         serving   12       0\n\
             gateway-2  draining  12       0"
        );
    }
}
