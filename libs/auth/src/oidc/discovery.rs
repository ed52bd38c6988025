//! Fetching an issuer's keys, and keeping them current.

use std::error::Error as _;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, Url, redirect};
use serde::Deserialize;
use tokio::sync::{Notify, watch};

use super::{KeySet, OidcConfig, normalise};

const REFRESH_INTERVAL: Duration = Duration::from_secs(600);
/// Any client can ask for a refresh, by naming a key that does not exist.
const LEAST_INTERVAL: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 256 * 1024;
const MAX_REDIRECTS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum IssuerError {
    #[error("the OpenID audience is empty; it must be the game's client id at the issuer")]
    NoAudience,
    #[error("{0:?} is not a URL")]
    NotUrl(String),
    #[error("{0} must use https, as it is not on this machine")]
    Insecure(Url),
    #[error("cannot fetch {url}: {cause}")]
    Fetch { url: Url, cause: String },
    #[error("{0} is over 256 KiB")]
    TooLarge(Url),
    #[error("{url} is not the expected JSON: {cause}")]
    Json { url: Url, cause: serde_json::Error },
    #[error("the discovery document names the issuer {0:?}, and tokens will too; configure that")]
    OtherIssuer(String),
    #[error("{0} lists no RSA or EC signing key")]
    NoKeys(Url),
}

impl OidcConfig {
    /// Finds the mistakes that no retry would mend, for a service to stop at its start.
    pub fn validate(&self) -> Result<(), IssuerError> {
        if self.audience.trim().is_empty() {
            return Err(IssuerError::NoAudience);
        }
        secure_url(normalise(&self.issuer)).map(drop)
    }
}

/// Fetches the issuer's keys now, every ten minutes, and when `refresh` is notified, but at most once in 3 s.
/// A failure is logged and leaves the keys as they were. Every success is sent, changed or not, so that a caller
/// can hold a token with an unknown key until the next. Returns when `keys` has no receiver.
pub async fn keep_keys_fresh(config: OidcConfig, keys: watch::Sender<KeySet>, refresh: Arc<Notify>) {
    let keep_fresh = async {
        loop {
            let interval = match fetch_keys(&config).await {
                Ok(fetched) => {
                    if keys.send_replace(fetched.clone()) != fetched {
                        tracing::info!(
                            issuer = config.issuer,
                            keys = fetched.len(),
                            "loaded the OpenID issuer's keys"
                        );
                    }
                    REFRESH_INTERVAL
                }
                Err(error) => {
                    tracing::warn!(issuer = config.issuer, %error, "cannot load the OpenID issuer's keys");
                    RETRY_INTERVAL
                }
            };
            tokio::time::sleep(LEAST_INTERVAL).await;
            let _ = tokio::time::timeout(interval - LEAST_INTERVAL, refresh.notified()).await;
        }
    };
    tokio::select! {
        () = keep_fresh => {}
        () = keys.closed() => {}
    }
}

pub(super) async fn fetch_keys(config: &OidcConfig) -> Result<KeySet, IssuerError> {
    #[derive(Deserialize)]
    struct Discovery {
        issuer: String,
        jwks_uri: String,
    }
    let issuer = normalise(&config.issuer);
    let url = secure_url(&format!("{issuer}/.well-known/openid-configuration"))?;
    let discovery: Discovery =
        serde_json::from_slice(&fetch(&url).await?).map_err(|cause| IssuerError::Json { url, cause })?;
    if normalise(&discovery.issuer) != issuer {
        return Err(IssuerError::OtherIssuer(discovery.issuer));
    }
    let url = secure_url(&discovery.jwks_uri)?;
    match KeySet::parse(&fetch(&url).await?) {
        Ok(keys) if keys.is_empty() => Err(IssuerError::NoKeys(url)),
        Ok(keys) => Ok(keys),
        Err(cause) => Err(IssuerError::Json { url, cause }),
    }
}

async fn fetch(url: &Url) -> Result<Vec<u8>, IssuerError> {
    let failed = |error: reqwest::Error| {
        let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        let cause = root.map(ToString::to_string).unwrap_or_else(|| error.without_url().to_string());
        IssuerError::Fetch { url: url.clone(), cause }
    };
    let redirects = redirect::Policy::custom(|attempt| {
        let is_allowed = attempt.previous().len() <= MAX_REDIRECTS && is_secure(attempt.url());
        if is_allowed {
            attempt.follow()
        } else {
            attempt.error("a redirect left https, or there were too many")
        }
    });
    let mut builder = Client::builder().timeout(TIMEOUT).redirect(redirects);
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    let response = builder.build().map_err(failed)?.get(url.clone()).send().await;
    let mut response = response.and_then(reqwest::Response::error_for_status).map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if body.len() + chunk.len() > MAX_DOCUMENT_BYTES {
            return Err(IssuerError::TooLarge(url.clone()));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn secure_url(text: &str) -> Result<Url, IssuerError> {
    let url = Url::parse(text).map_err(|_| IssuerError::NotUrl(text.into()))?;
    if is_secure(&url) { Ok(url) } else { Err(IssuerError::Insecure(url)) }
}

fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
