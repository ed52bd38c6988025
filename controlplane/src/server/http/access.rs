//! Who may use which route.

use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use nebula_api::backend::{Scope, Token};
use nebula_auth::{API_TOKEN_PREFIX, Keyring};
use nebula_wire::Now;
use tokio::sync::watch;

use super::{Failure, Route, call};

/// A route is either behind [`mesh_only`], or asks this for a scope.
#[derive(Clone)]
pub enum Caller {
    Mesh,
    Api(Token),
}

impl Caller {
    pub fn name(&self) -> &str {
        match self {
            Self::Mesh => "the mesh token",
            Self::Api(token) => &token.name,
        }
    }

    pub(super) fn require(&self, scope: Scope) -> Result<(), Failure> {
        match self {
            Self::Api(token) if !token.scopes.contains(&scope) => Err(Failure(
                StatusCode::FORBIDDEN,
                format!("the token {:?} lacks the scope {}", token.name, scope.as_str()),
            )),
            _ => Ok(()),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        Ok(parts.extensions.get::<Self>().expect("every route is behind `identify`").clone())
    }
}

pub async fn identify(
    State((route, mesh_token)): State<(watch::Receiver<Route>, watch::Receiver<Keyring>)>,
    mut request: Request,
    next: Next,
) -> Response {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| str::from_utf8(value.as_bytes()).ok());
    let bearer =
        header.and_then(|it| it.split_once(' ')).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let caller = match bearer.map(|(_, secret)| secret.trim().to_owned()) {
        None => Err("send a token as `Authorization: Bearer TOKEN`"),
        Some(secret) if mesh_token.borrow().accepts(&secret) => Ok(Caller::Mesh),
        Some(secret) if secret.starts_with(API_TOKEN_PREFIX) => {
            match call(State(route), move |ledger| ledger.token(Now::real(), &secret)).await {
                Ok(token) => token.map(Caller::Api).ok_or("the token is unknown, revoked or expired"),
                Err(failure) => return failure.into_response(),
            }
        }
        Some(_) => Err("the mesh token is wrong"),
    };
    match caller {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(text) => {
            ([(WWW_AUTHENTICATE, "Bearer")], Failure(StatusCode::UNAUTHORIZED, text.into())).into_response()
        }
    }
}

pub async fn mesh_only(caller: Caller, request: Request, next: Next) -> Response {
    match caller {
        Caller::Mesh => next.run(request).await,
        Caller::Api(_) => Failure(StatusCode::FORBIDDEN, "this needs the mesh token".into()).into_response(),
    }
}
