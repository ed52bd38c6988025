//! The HTTP client that tools use.

use std::error::Error;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use reqwest::{RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{ActivateQuery, DrainRequest, ErrorBody, MoveRequest, STREAM_PATH, ScopeRow, Status};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The control plane's address, as `http://HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlPlaneUrl(String);

impl ControlPlaneUrl {
    pub(crate) fn stream(&self) -> String {
        format!("{}{STREAM_PATH}", self.0.replacen("http", "ws", 1))
    }
}

impl FromStr for ControlPlaneUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Url::parse(text.trim())
            .ok()
            .filter(|url| url.scheme() == "http" && url.username().is_empty() && url.password().is_none())
            .filter(|url| url.query().is_none() && url.fragment().is_none())
            .map(|url| Self(url.as_str().trim_end_matches('/').to_owned()))
            .ok_or("expected http://HOST:PORT")
    }
}

impl fmt::Display for ControlPlaneUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// Worth trying again: the control plane is restarting, or has no leader.
    #[error("cannot reach the control plane at {url}: {cause}")]
    Unavailable { url: ControlPlaneUrl, cause: String },
    #[error("{0}")]
    Refused(String),
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: ControlPlaneUrl,
    token: String,
}

impl Client {
    pub fn new(url: ControlPlaneUrl, token: &str) -> Self {
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(REQUEST_TIMEOUT)
            .build()
            .expect("a client without certificates or a proxy has nothing to load");
        Self { http, url, token: token.to_owned() }
    }

    pub async fn status(&self) -> Result<Status, ClientError> {
        self.get(&["status"]).await
    }

    /// Returns once the move has begun.
    pub async fn move_container(&self, container: &str, worker: &str) -> Result<(), ClientError> {
        let body = MoveRequest { container: container.to_owned(), worker: worker.to_owned() };
        self.send(self.http.post(format!("{}/v1/move", self.url)).json(&body)).await.map(drop)
    }

    /// Returns once the worker or gateway is marked as draining.
    pub async fn drain(&self, id: &str) -> Result<(), ClientError> {
        let body = DrainRequest { id: id.to_owned() };
        self.send(self.http.post(format!("{}/v1/drain", self.url)).json(&body)).await.map(drop)
    }

    /// Returns once players can join the scope, and fails if that takes longer than `wait_seconds`. With 0 it
    /// returns at once.
    pub async fn activate_scope(&self, key: &str, wait_seconds: u32) -> Result<ScopeRow, ClientError> {
        let request = self
            .http
            .put(self.route(&["scopes", key]))
            .query(&ActivateQuery { wait_seconds: Some(wait_seconds) });
        self.fetch(request.timeout(REQUEST_TIMEOUT + Duration::from_secs(wait_seconds.into()))).await
    }

    /// For the routes of [`crate::backend`]. `path` follows `/v1`, and each part of it may be any text.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, ClientError> {
        self.fetch(self.http.get(self.route(path))).await
    }

    pub async fn query<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.fetch(self.http.get(self.route(path)).query(query)).await
    }

    pub async fn put<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.fetch(self.http.put(self.route(path)).json(body)).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.fetch(self.http.post(self.route(path)).json(body)).await
    }

    pub async fn delete(&self, path: &[&str]) -> Result<(), ClientError> {
        self.fetch(self.http.delete(self.route(path))).await
    }

    fn route(&self, path: &[&str]) -> Url {
        let mut url = Url::parse(&format!("{}/v1", self.url)).expect("it was parsed before");
        url.path_segments_mut().expect("an HTTP address has a path").extend(path);
        url
    }

    /// An answer with no content reads as `()`.
    async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ClientError> {
        let body =
            self.send(request).await?.bytes().await.map_err(|error| self.unavailable(root_cause(&error)))?;
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
            .map_err(|error| ClientError::Refused(format!("cannot read the answer of {}: {error}", self.url)))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, ClientError> {
        let sent = request.bearer_auth(&self.token).send().await;
        let response = sent.map_err(|error| self.unavailable(root_cause(&error)))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let message = match response.json::<ErrorBody>().await {
            Ok(body) => body.error,
            Err(_) => format!("{} answered {status}; is it a nebula-mesh control plane?", self.url),
        };
        Err(match status {
            StatusCode::SERVICE_UNAVAILABLE => self.unavailable(message),
            _ => ClientError::Refused(message),
        })
    }

    fn unavailable(&self, cause: String) -> ClientError {
        ClientError::Unavailable { url: self.url.clone(), cause }
    }
}

/// The innermost error, since HTTP clients wrap the cause in several that say little.
pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_plain_http_without_credentials() {
        let url: ControlPlaneUrl = " http://[::1]:7080/\n".parse().unwrap();
        assert_eq!(url.stream(), "ws://[::1]:7080/v1/stream");
        for bad in ["localhost:7080", "ftp://host", "http://user:secret@host", "http://host?a=b", ""] {
            assert!(bad.parse::<ControlPlaneUrl>().is_err(), "{bad}");
        }
    }
}
