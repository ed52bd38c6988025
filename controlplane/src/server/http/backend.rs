//! The routes for a game's back end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use nebula_api::backend::*;
use nebula_wire::Now;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::access::Caller;
use super::{Failure, Input, Route, Routes, call, inputs};
use crate::ledger::{Ledger, Refusal};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than an entity is between two workers.
const IN_FLIGHT: Duration = Duration::from_millis(150);
const MAX_PAGE: usize = 1000;
/// A message adds levels of its own, and a worker ends its stream at one that is 128 deep.
const MAX_NESTING: usize = 64;

type Name = Result<Path<String>, PathRejection>;
type Body<T> = Result<Json<T>, JsonRejection>;
type Reply<T> = Result<Json<T>, Failure>;

pub fn scoped_routes() -> Router<watch::Receiver<Route>> {
    Router::new()
        .route("/v1/players", get(find_players))
        .route("/v1/players/{identity}", get(player))
        .route("/v1/players/{identity}/kick", post(kick))
        .route("/v1/bans", get(bans))
        .route("/v1/bans/{identity}", put(ban).delete(unban))
        .route("/v1/entities/{address}", get(inspect))
        .route("/v1/settings", get(settings))
        .route("/v1/settings/{name}", put(set).delete(unset))
        .route("/v1/commands/{id}", put(submit).get(command))
}

pub fn token_routes() -> Router<watch::Receiver<Route>> {
    Router::new()
        .route("/v1/tokens", get(tokens).post(create_token))
        .route("/v1/tokens/{name}", delete(revoke))
}

async fn tokens(route: Routes) -> Reply<Vec<Token>> {
    call(route, |ledger| ledger.tokens()).await.map(Json)
}

async fn create_token(route: Routes, caller: Caller, body: Body<TokenRequest>) -> Reply<Token> {
    let (Json(request), secret) = (body?, nebula_auth::new_api_token());
    let token = call(route, move |ledger| ledger.create_token(Now::real(), request, secret)).await??;
    audit(&caller, "created a token", &token.name);
    Ok(Json(token))
}

async fn revoke(route: Routes, caller: Caller, name: Name) -> Result<StatusCode, Failure> {
    change(route, &caller, "revoked a token", name?.0, |ledger, name| ledger.revoke_token(name)).await
}

async fn find_players(
    route: Routes,
    caller: Caller,
    query: Result<Query<PlayerQuery>, QueryRejection>,
) -> Reply<PlayerList> {
    caller.require(Scope::Read)?;
    online(&route, query?.0).await.map(Json)
}

async fn online(route: &Routes, query: PlayerQuery) -> Result<PlayerList, Failure> {
    let limit = query.limit.unwrap_or(100).min(MAX_PAGE);
    let question = Question::Players(PlayerQuery { limit: Some(limit + 1), ..query });
    let (answers, all_answered) = ask(route, question, |_| false).await?;
    let lists = answers.into_iter().filter_map(parse::<Vec<OnlinePlayer>>);
    let mut players: Vec<_> = lists.flatten().collect();
    players.sort_by(|a, b| (&a.name, &a.identity).cmp(&(&b.name, &b.identity)));
    let complete = all_answered && players.len() <= limit;
    players.truncate(limit);
    Ok(PlayerList { players, complete })
}

async fn player(route: Routes, caller: Caller, identity: Name) -> Reply<PlayerReport> {
    caller.require(Scope::Read)?;
    let Path(identity) = identity?;
    let mut found =
        online(&route, PlayerQuery { identity: Some(identity.clone()), name: None, limit: None }).await?;
    if found.players.is_empty() && !found.complete {
        return Err(unanswered("a gateway"));
    }
    let report = move |ledger: &mut Ledger| PlayerReport {
        online: found.players.pop(),
        ban: ledger.ban_of(Now::real(), &identity),
        pending_commands: ledger.commands_waiting_for(&Address::Player(identity.clone())),
        identity,
    };
    call(route, report).await.map(Json)
}

async fn kick(
    route: Routes,
    caller: Caller,
    identity: Name,
    body: Body<KickRequest>,
) -> Result<StatusCode, Failure> {
    caller.require(Scope::Moderate)?;
    let Json(KickRequest { reason }) = body?;
    change(route, &caller, "kicked a player", identity?.0, move |ledger, identity| {
        ledger.kick(identity, &reason)
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    #[serde(default)]
    after: String,
}

async fn bans(route: Routes, caller: Caller, page: Result<Query<Page>, QueryRejection>) -> Reply<Vec<Ban>> {
    caller.require(Scope::Read)?;
    let Query(Page { after }) = page?;
    call(route, move |ledger| ledger.bans(Now::real(), &after, MAX_PAGE)).await.map(Json)
}

async fn ban(route: Routes, caller: Caller, identity: Name, body: Body<BanRequest>) -> Reply<Ban> {
    caller.require(Scope::Moderate)?;
    let (Path(identity), Json(request), by) = (identity?, body?, caller.name().to_owned());
    let ban = call(route, move |ledger| ledger.ban(Now::real(), &identity, request, &by)).await??;
    audit(&caller, "banned a player", &ban.identity);
    Ok(Json(ban))
}

async fn unban(route: Routes, caller: Caller, identity: Name) -> Result<StatusCode, Failure> {
    caller.require(Scope::Moderate)?;
    change(route, &caller, "lifted a ban", identity?.0, |ledger, identity| ledger.unban(identity)).await
}

async fn inspect(
    route: Routes,
    caller: Caller,
    address: Result<Path<Address>, PathRejection>,
) -> Reply<Inspection> {
    caller.require(Scope::Read)?;
    let Path(address) = address?;
    live(&route, &address)
        .await?
        .map(Json)
        .ok_or_else(|| Failure(StatusCode::NOT_FOUND, format!("{address} is not in the world")))
}

/// The entity, if a worker has it.
pub(super) async fn live(route: &Routes, address: &Address) -> Result<Option<Inspection>, Failure> {
    for pause in [Duration::ZERO, IN_FLIGHT] {
        sleep(pause).await;
        let is_found = |answer: &Answer| answer.as_ref().is_ok_and(|found| !found.is_null());
        let (answers, all_answered) = ask(route, Question::Inspect(address.clone()), is_found).await?;
        match answers.into_iter().find_map(parse) {
            None if all_answered => {}
            None => return Err(unanswered("a worker")),
            found => return Ok(found),
        }
    }
    Ok(None)
}

async fn settings(route: Routes, caller: Caller) -> Reply<Vec<Setting>> {
    caller.require(Scope::Read).or_else(|_| caller.require(Scope::Settings))?;
    let (answers, _) = ask(&route, Question::Settings, Result::is_ok).await?;
    let mut defaults: BTreeMap<String, Value> = answers.into_iter().find_map(parse).unwrap_or_default();
    let set = call(route, |ledger| ledger.settings()).await?.into_iter();
    let mut all: Vec<_> = set
        .map(|(name, value)| Setting { default: defaults.remove(&name), value: Some(value), name })
        .collect();
    all.extend(defaults.into_iter().map(|(name, default)| Setting {
        name,
        value: None,
        default: Some(default),
    }));
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Json(all))
}

async fn set(
    route: Routes,
    caller: Caller,
    name: Name,
    body: Body<SettingRequest>,
) -> Result<StatusCode, Failure> {
    caller.require(Scope::Settings)?;
    let (Path(name), Json(SettingRequest { value })) = (name?, body?);
    check_nesting(&value, 0)?;
    check(&route, Question::CheckSetting { name: name.clone(), value: value.clone() }).await?;
    change(route, &caller, "changed a setting", name, move |ledger, name| {
        ledger.set_setting(name, Some(&value))
    })
    .await
}

async fn unset(route: Routes, caller: Caller, name: Name) -> Result<StatusCode, Failure> {
    caller.require(Scope::Settings)?;
    change(route, &caller, "reset a setting", name?.0, |ledger, name| ledger.set_setting(name, None)).await
}

async fn submit(route: Routes, caller: Caller, id: Name, body: Body<CommandRequest>) -> Reply<Command> {
    caller.require(Scope::Commands)?;
    let (Path(id), Json(request)) = (id?, body?);
    check_nesting(&request.args, 0)?;
    let wanted = id.clone();
    // A repeat gets the first one's outcome, even from a game that has changed since.
    if call(route.clone(), move |ledger| ledger.command(&wanted)).await?.is_err() {
        check(
            &route,
            Question::CheckCommand { command: request.command.clone(), args: request.args.clone() },
        )
        .await?;
    }
    let command = call(route, move |ledger| ledger.submit_command(Now::real(), &id, request)).await??;
    audit(&caller, "sent a command", &command.id);
    Ok(Json(command))
}

async fn command(route: Routes, caller: Caller, id: Name) -> Reply<Command> {
    caller.require(Scope::Read).or_else(|_| caller.require(Scope::Commands))?;
    let Path(id) = id?;
    Ok(Json(call(route, move |ledger| ledger.command(&id)).await??))
}

async fn change(
    route: Routes,
    caller: &Caller,
    deed: &str,
    subject: String,
    work: impl FnOnce(&mut Ledger, &str) -> Result<(), Refusal> + Send + 'static,
) -> Result<StatusCode, Failure> {
    let subject = call(route, move |ledger| work(ledger, &subject).map(|()| subject)).await??;
    audit(caller, deed, &subject);
    Ok(StatusCode::NO_CONTENT)
}

pub(super) fn audit(caller: &Caller, deed: &str, subject: &str) {
    tracing::info!(by = caller.name(), subject, "{deed}");
}

fn check_nesting(value: &Value, depth: usize) -> Result<(), Failure> {
    if depth > MAX_NESTING {
        return Err(Refusal::Invalid(format!("a value may be nested {MAX_NESTING} deep")).into());
    }
    let members = value.as_object().into_iter().flat_map(|object| object.values());
    members.chain(value.as_array().into_iter().flatten()).try_for_each(|it| check_nesting(it, depth + 1))
}

/// Refuses what no worker's build of the game understands. With no worker running there is nobody to object.
async fn check(route: &Routes, question: Question) -> Result<(), Failure> {
    let (mut answers, all_answered) = ask(route, question, Result::is_ok).await?;
    if answers.is_empty() && !all_answered {
        return Err(unanswered("a worker"));
    }
    let objection = answers.pop().and_then(Result::err);
    objection.map_or(Ok(()), |objection| Err(Failure(StatusCode::UNPROCESSABLE_ENTITY, objection)))
}

/// The answers up to the first that `settles` it, and whether there are as many as were asked.
pub(super) async fn ask(
    route: &Routes,
    question: Question,
    settles: impl Fn(&Answer) -> bool,
) -> Result<(Vec<Answer>, bool), Failure> {
    static NEXT_TICKET: AtomicU64 = AtomicU64::new(0);
    // Bounded by the number asked, as each answers once.
    let (ticket, (sender, mut receiver)) =
        (NEXT_TICKET.fetch_add(1, Ordering::Relaxed), mpsc::unbounded_channel());
    inputs(route.clone())?
        .send(Input::Listen(ticket, sender))
        .await
        .map_err(|_| Failure::leader_changed())?;
    let asked = call(route.clone(), move |ledger| ledger.ask(ticket, question)).await?;
    let (deadline, mut answers) = (Instant::now() + ANSWER_TIMEOUT, Vec::new());
    while answers.len() < asked && !answers.last().is_some_and(&settles) {
        match timeout_at(deadline, receiver.recv()).await {
            Ok(answer) => answers.push(answer.ok_or_else(Failure::leader_changed)?),
            Err(_) => break,
        }
    }
    let all_answered = answers.len() == asked;
    Ok((answers, all_answered))
}

pub(super) fn parse<T: DeserializeOwned>(answer: Answer) -> Option<T> {
    serde_json::from_value(answer.ok()?).ok()
}

fn unanswered(who: &str) -> Failure {
    Failure(StatusCode::SERVICE_UNAVAILABLE, format!("{who} did not answer in time; try again"))
}
