//! Working out who a `Hello` is from.

use nebula_auth::oidc::{KeySet, OidcError, OidcVerifier, Verified};
use nebula_auth::{Keyring, PlayerKeys};
use nebula_wire::{Claim, Claims, Hello, Now};
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::Value;

use crate::{Config, Options};

pub const MAX_NAME_BYTES: usize = 256;

pub struct Identities {
    pub keys: PlayerKeys,
    oidc: Option<OidcVerifier>,
    has_oidc_keys: bool,
}

#[derive(Default)]
pub struct Authenticated {
    pub identity: String,
    /// From a verified token.
    pub name: Option<String>,
    pub claims: Claims,
    /// For a client that presented none, or one that an older key signed.
    pub issued_token: String,
}

pub enum Unauthenticated {
    /// The provider may have a key that the gateway has not fetched yet.
    UnknownKey,
    Refused(String),
}

impl Identities {
    pub fn new(config: &Config) -> Self {
        Self {
            keys: PlayerKeys::new(&config.signing_keys),
            oidc: config.options.oidc().map(OidcVerifier::new),
            has_oidc_keys: false,
        }
    }

    pub fn set_signing_keys(&mut self, keys: &Keyring) {
        self.keys = PlayerKeys::new(keys);
    }

    pub fn set_oidc_keys(&mut self, keys: KeySet) {
        self.has_oidc_keys = !keys.is_empty();
        self.oidc.iter_mut().for_each(|oidc| oidc.set_keys(keys.clone()));
    }

    pub fn has_oidc_keys(&self) -> bool {
        self.has_oidc_keys
    }

    pub fn authenticate(
        &self,
        hello: &Hello,
        options: &Options,
        random: &mut StdRng,
        now: Now,
    ) -> Result<Authenticated, Unauthenticated> {
        let refuse = |reason: &str| Unauthenticated::Refused(reason.into());
        if !hello.token.is_empty() && !nebula_auth::claims_to_be_anonymous(&hello.token) {
            let oidc = self
                .oidc
                .as_ref()
                .ok_or_else(|| refuse("This server does not accept that sign-in token."))?;
            return match oidc.verify(&hello.token, now.wall) {
                Ok(verified) => Ok(signed_in(&verified, options)),
                Err(OidcError::UnknownKey) => Err(Unauthenticated::UnknownKey),
                Err(error) => Err(Unauthenticated::Refused(error.to_string())),
            };
        }
        if options.no_anonymous {
            return Err(refuse("Sign in to play on this server."));
        }
        if hello.token.is_empty() {
            let (identity, issued_token) = self.keys.issue_anonymous(random.random(), now.unix_seconds());
            return Ok(Authenticated { identity, issued_token, ..Authenticated::default() });
        }
        let (identity, renewed) = self
            .keys
            .verify_anonymous(&hello.token)
            .ok_or_else(|| refuse("Your saved identity is not from this server."))?;
        Ok(Authenticated { identity, issued_token: renewed.unwrap_or_default(), ..Authenticated::default() })
    }
}

fn signed_in(verified: &Verified, options: &Options) -> Authenticated {
    let claim = |name: &str| {
        let value = match verified.claims.get(name.trim())? {
            Value::Null => return None,
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        // A value that is too long is left out, because a shortened one could mean something else.
        Some(Claim { name: name.trim().to_owned(), value }).filter(Claim::is_within_limits)
    };
    Authenticated {
        identity: nebula_auth::identity(&verified.issuer, &verified.subject),
        name: options.name_claim.as_deref().and_then(claim).map(|claim| claim.value),
        claims: Claims(
            options.forward_claims.iter().filter_map(|name| claim(name)).take(Claims::MAX).collect(),
        ),
        issued_token: String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_claims_within_the_limits_are_forwarded() {
        let token = serde_json::json!({"nick": "Ada", "vip": true, "level": 7, "bio": "x".repeat(257), "email": "a@example.com", "none": null});
        let verified = Verified {
            issuer: "https://issuer.example".into(),
            subject: "1".into(),
            claims: token.as_object().unwrap().clone(),
        };
        let forward_claims = ["vip", " level", "bio", "none", "absent"].map(String::from).to_vec();
        let player = signed_in(
            &verified,
            &Options { name_claim: Some("nick".into()), forward_claims, ..Options::default() },
        );
        let claims: Vec<_> =
            player.claims.0.iter().map(|claim| (claim.name.as_str(), claim.value.as_str())).collect();
        assert_eq!(claims, [("vip", "true"), ("level", "7")]);
        assert_eq!(player.name.as_deref(), Some("Ada"));
    }
}
