//! OpenID Connect: checking a player's ID token against its issuer's keys.
//!
//! [`OidcVerifier`] does no I/O. [`keep_keys_fresh`] fetches the keys for it.

mod discovery;
mod keys;
#[cfg(test)]
mod tests;

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
pub use discovery::{IssuerError, keep_keys_fresh};
use keys::Algorithm;
pub use keys::KeySet;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

const MAX_TOKEN_BYTES: usize = 16 * 1024;
const CLOCK_SKEW_SECONDS: f64 = 60.0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OidcConfig {
    pub issuer: String,
    /// The game's client id at the issuer.
    pub audience: String,
}

/// Each reads as a reason to show the player.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OidcError {
    #[error("The sign-in token is not a valid ID token.")]
    Malformed,
    #[error("The sign-in token is over 16 KiB.")]
    TooLarge,
    #[error("The sign-in token is signed with an algorithm that is not accepted.")]
    Algorithm,
    #[error("The sign-in token is from a provider that this server does not use.")]
    Issuer,
    /// The issuer may have rotated its keys, or not have been reached yet. Refresh, and try again.
    #[error("The sign-in token is signed with a key that this server does not know.")]
    UnknownKey,
    #[error("The sign-in token's signature is wrong.")]
    Signature,
    #[error("The sign-in token is for another application.")]
    Audience,
    #[error("The sign-in token has expired. Sign in again.")]
    Expired,
    #[error("The sign-in token is not valid yet.")]
    NotYetValid,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verified {
    pub issuer: String,
    pub subject: String,
    pub claims: Map<String, Value>,
}

/// Fields that name or carry a key (`jwk`, `jku`, `x5u`) are the sender's word, and are never read.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    /// Extensions that a verifier must understand. We know none.
    crit: Option<Value>,
}

#[derive(Clone, Debug)]
pub struct OidcVerifier {
    config: OidcConfig,
    keys: KeySet,
}

impl OidcVerifier {
    pub fn new(config: OidcConfig) -> Self {
        Self { config, keys: KeySet::default() }
    }

    pub fn set_keys(&mut self, keys: KeySet) {
        self.keys = keys;
    }

    pub fn verify(&self, token: &str, wall: SystemTime) -> Result<Verified, OidcError> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(OidcError::TooLarge);
        }
        let (signed, signature) = token.trim().rsplit_once('.').ok_or(OidcError::Malformed)?;
        let (header, payload) = signed.split_once('.').ok_or(OidcError::Malformed)?;
        let (header, claims): (Header, Map<String, Value>) = (decode_part(header)?, decode_part(payload)?);
        let signature = URL_SAFE_NO_PAD.decode(signature).map_err(|_| OidcError::Malformed)?;
        let algorithm =
            Algorithm::named(&header.alg).filter(|_| header.crit.is_none()).ok_or(OidcError::Algorithm)?;
        // The claims come first, so that a token which could never pass costs no signature check and no refresh.
        let subject = self.check_claims(&claims, wall)?.to_owned();
        self.keys.verify(header.kid.as_deref(), algorithm, signed.as_bytes(), &signature)?;
        Ok(Verified { issuer: normalise(&self.config.issuer).to_owned(), subject, claims })
    }

    /// Returns the subject.
    fn check_claims<'a>(
        &self,
        claims: &'a Map<String, Value>,
        wall: SystemTime,
    ) -> Result<&'a str, OidcError> {
        let text = |name| claims.get(name).and_then(Value::as_str);
        let time =
            |name| claims.get(name).map(|value| value.as_f64().ok_or(OidcError::Malformed)).transpose();
        if text("iss").map(normalise) != Some(normalise(&self.config.issuer)) {
            return Err(OidcError::Issuer);
        }
        let audiences = match claims.get("aud") {
            Some(Value::Array(several)) => several,
            one => one.map(std::slice::from_ref).unwrap_or_default(),
        };
        if !audiences.iter().any(|audience| audience.as_str() == Some(&self.config.audience)) {
            return Err(OidcError::Audience);
        }
        let now = wall.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        if time("exp")?.ok_or(OidcError::Malformed)? + CLOCK_SKEW_SECONDS <= now {
            return Err(OidcError::Expired);
        }
        if time("nbf")?.is_some_and(|not_before| not_before - CLOCK_SKEW_SECONDS > now) {
            return Err(OidcError::NotYetValid);
        }
        text("sub").filter(|subject| !subject.is_empty()).ok_or(OidcError::Malformed)
    }
}

fn decode_part<T: DeserializeOwned>(part: &str) -> Result<T, OidcError> {
    let json = URL_SAFE_NO_PAD.decode(part).map_err(|_| OidcError::Malformed)?;
    serde_json::from_slice(&json).map_err(|_| OidcError::Malformed)
}

/// Providers differ on whether their name ends in a slash.
fn normalise(issuer: &str) -> &str {
    issuer.trim().trim_end_matches('/')
}
