//! The back end's answers, for people.

use k8s_openapi::jiff::Timestamp;
use nebula_api::backend::*;

use crate::admin::table;

pub fn players(list: &PlayerList) -> String {
    let rows = list.players.iter().map(|player| {
        let place = player.pawn.as_ref().map_or("waiting".into(), place);
        [
            harmless(&player.name),
            player.identity.clone(),
            player.gateway.clone(),
            format!("{:.0}", player.round_trip_ms),
            place,
        ]
    });
    let rows =
        table(["NAME", "IDENTITY", "GATEWAY", "PING MS", "WHERE"], rows).unwrap_or("no players".into());
    if list.complete { rows } else { format!("{rows}\n(there may be more)") }
}

pub fn player(report: &PlayerReport) -> String {
    let online =
        report.online.clone().map(|player| players(&PlayerList { players: vec![player], complete: true }));
    let ban = report.ban.as_ref().map(|ban| bans(std::slice::from_ref(ban)));
    let waiting = Some(&report.pending_commands).filter(|ids| !ids.is_empty());
    let waiting = waiting.map(|ids| format!("commands waiting: {}", ids.join(", ")));
    let parts = [online.or(Some(format!("{} is not connected", report.identity))), ban, waiting];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

pub fn bans(bans: &[Ban]) -> String {
    let rows = bans
        .iter()
        .map(|ban| [ban.identity.clone(), until(ban.expires_at), ban.banned_by.clone(), ban.reason.clone()]);
    table(["BANNED", "UNTIL", "BY", "REASON"], rows).unwrap_or("no bans".into())
}

pub fn entity(found: &Inspection) -> String {
    let Inspection { whereabouts, prefab, epoch, fields } = found;
    format!("{prefab} {} at epoch {epoch}, {}\n{fields:#}", whereabouts.entity, place(whereabouts))
}

pub fn settings(settings: &[Setting]) -> String {
    let show = |value: &Option<serde_json::Value>| value.as_ref().map_or("-".into(), ToString::to_string);
    let rows = settings.iter().map(|it| [it.name.clone(), show(&it.value), show(&it.default)]);
    table(["SETTING", "VALUE", "DEFAULT"], rows).unwrap_or("no settings".into())
}

pub fn command(Command { id, to, state, reason, .. }: &Command) -> String {
    let reason = harmless(reason.as_deref().unwrap_or_default());
    match state {
        CommandState::Pending => format!("{id} is waiting for {to}"),
        CommandState::Applied => format!("{id} was applied to {to}"),
        CommandState::Rejected => format!("{id} was rejected: {reason}"),
        CommandState::Expired => format!("{id} expired: {reason}"),
    }
}

pub fn tokens(tokens: &[Token]) -> String {
    let rows = tokens.iter().map(|token| {
        let scopes: Vec<_> = token.scopes.iter().map(|scope| scope.as_str()).collect();
        [token.name.clone(), scopes.join(","), until(token.expires_at)]
    });
    table(["TOKEN", "SCOPES", "UNTIL"], rows).unwrap_or("no tokens".into())
}

fn place(Whereabouts { worker, container, aboard, position: [x, y, z], .. }: &Whereabouts) -> String {
    let aboard = aboard.as_ref().map(|carrier| format!(" aboard {carrier}")).unwrap_or_default();
    let [container, worker] = [container, worker].map(|name| name.as_deref().unwrap_or("?"));
    format!("({x:.1}, {y:.1}, {z:.1}){aboard} in {container} on {worker}")
}

fn until(unix_seconds: Option<u64>) -> String {
    let time = unix_seconds.and_then(|seconds| Timestamp::from_second(seconds.cast_signed()).ok());
    time.map_or("-".into(), |time| time.to_string())
}

/// Players choose their names, which must not drive a moderator's terminal.
fn harmless(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
