//! Exporting and deleting what is saved of an entity.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use nebula_api::SavedEntity;
use nebula_api::backend::{Address, Export, Question, Scope};

use super::access::Caller;
use super::backend::{ask, audit};
use super::{Failure, Routes, call, saved_entity};
use crate::archive::{Job, Lookup};

type Target = Result<Path<Address>, PathRejection>;

pub async fn export(route: Routes, caller: Caller, address: Target) -> Result<Json<Export>, Failure> {
    caller.require(Scope::Export)?;
    let Path(address) = address?;
    let saved = find(&route, &address, Job::Export).await?;
    let (mut answers, _) = ask(&route, Question::Describe(saved.clone().into()), Result::is_ok).await?;
    let described = answers.pop().unwrap_or_else(|| Err("no worker is there to read it".into()));
    audit(&caller, "exported an entity", &address.to_string());
    Ok(Json(Export { unreadable: described.as_ref().err().cloned(), fields: described.ok(), saved }))
}

pub async fn erase(route: Routes, caller: Caller, address: Target) -> Result<StatusCode, Failure> {
    caller.require(Scope::Delete)?;
    let Path(address) = address?;
    let net_id = find(&route, &address, Job::Erase).await?.net_id;
    audit(&caller, "deleted an entity", &address.to_string());
    call(route, move |ledger| ledger.announce_erasure(net_id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn find(route: &Routes, address: &Address, job: fn(Lookup) -> Job) -> Result<SavedEntity, Failure> {
    let lookup = match address {
        Address::Player(_) => Lookup::Key(address.key()),
        Address::Name(name) => Lookup::Name(name.clone()),
        Address::Entity(net_id) => Lookup::NetId(*net_id),
    };
    let found = saved_entity(route.clone(), job(lookup)).await?.filter(|row| !row.deleted);
    found.ok_or_else(|| Failure(StatusCode::NOT_FOUND, format!("nothing is saved of {address}")))
}
