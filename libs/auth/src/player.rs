//! The tokens that a gateway issues: one for an anonymous identity, one for a session.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Validation};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Keyring, sha256};

pub const ANONYMOUS_ISSUER: &str = "nebula";
const SESSION_ISSUER: &str = "nebula-session";
const SESSION_SECONDS: u64 = 86_400;
/// `{"alg":"HS256","typ":"JWT"}`. The protocol fixes the order, and the library's is the other one.
const HEADER: &str = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9";

/// A player's identity: the same for one subject of one issuer, on any mesh.
pub fn identity(issuer: &str, subject: &str) -> String {
    hex::encode(sha256(&[issuer.trim().trim_end_matches('/').as_bytes(), &[0], subject.as_bytes()]))
}

/// Whether a token says that a gateway issued it. Nothing is verified.
pub fn claims_to_be_anonymous(token: &str) -> bool {
    #[derive(Deserialize)]
    struct Issuer {
        iss: String,
    }
    jsonwebtoken::dangerous::insecure_decode::<Issuer>(token)
        .is_ok_and(|data| data.claims.iss == ANONYMOUS_ISSUER)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    pub client_id: u64,
    pub identity: String,
    pub name: String,
    pub is_bot: bool,
    pub generation: u64,
}

#[derive(Serialize, Deserialize)]
struct AnonymousClaims {
    iss: String,
    sub: String,
    iat: u64,
}

#[derive(Serialize, Deserialize)]
struct SessionClaims {
    iss: String,
    sid: String,
    idn: String,
    nm: String,
    bot: u8,
    r#gen: String,
    iat: u64,
    exp: u64,
}

/// The keys derived from the signing secrets. The first of each kind signs.
#[derive(Clone)]
pub struct PlayerKeys {
    anonymous: Vec<[u8; 32]>,
    session: Vec<[u8; 32]>,
}

impl PlayerKeys {
    pub fn new(secrets: &Keyring) -> Self {
        let anonymous: Vec<_> = secrets
            .secrets()
            .map(|secret| sha256(&[b"nebula-anonymous-identities:", secret.as_bytes()]))
            .collect();
        let session = anonymous.iter().map(|key| sha256(&[b"nebula-sessions:", key])).collect();
        Self { anonymous, session }
    }

    /// Returns the new identity and its token. `subject` must be random.
    pub fn issue_anonymous(&self, subject: [u8; 16], unix_seconds: u64) -> (String, String) {
        let claims =
            AnonymousClaims { iss: ANONYMOUS_ISSUER.into(), sub: hex::encode(subject), iat: unix_seconds };
        (identity(ANONYMOUS_ISSUER, &claims.sub), sign(&claims, &self.anonymous[0]))
    }

    /// Returns the identity that a token names and, if an older key signed it, the same token under the first
    /// key. Anonymous tokens never expire, so a key could otherwise never be retired.
    pub fn verify_anonymous(&self, token: &str) -> Option<(String, Option<String>)> {
        let current = verify::<AnonymousClaims>(token, &self.anonymous[..1]);
        let is_old = current.is_none();
        let claims = current.or_else(|| verify(token, &self.anonymous[1..]))?;
        let renewed = is_old.then(|| sign(&claims, &self.anonymous[0]));
        (claims.iss == ANONYMOUS_ISSUER).then(|| (identity(ANONYMOUS_ISSUER, &claims.sub), renewed))
    }

    pub fn issue_session(&self, session: &Session, unix_seconds: u64) -> String {
        let claims = SessionClaims {
            iss: SESSION_ISSUER.into(),
            sid: session.client_id.to_string(),
            idn: session.identity.clone(),
            nm: session.name.clone(),
            bot: session.is_bot.into(),
            r#gen: session.generation.to_string(),
            iat: unix_seconds,
            exp: unix_seconds + SESSION_SECONDS,
        };
        sign(&claims, &self.session[0])
    }

    pub fn verify_session(&self, token: &str, unix_seconds: u64) -> Option<Session> {
        let claims: SessionClaims = verify(token, &self.session)?;
        let client_id = claims.sid.parse().ok().filter(|id| *id != 0)?;
        let generation = claims.r#gen.parse().ok()?;
        let session =
            Session { client_id, identity: claims.idn, name: claims.nm, is_bot: claims.bot != 0, generation };
        (claims.iss == SESSION_ISSUER && unix_seconds < claims.exp).then_some(session)
    }
}

fn sign(claims: &impl Serialize, key: &[u8; 32]) -> String {
    let claims = serde_json::to_vec(claims).expect("claims are strings and numbers");
    let signed = format!("{HEADER}.{}", URL_SAFE_NO_PAD.encode(claims));
    let signature = EncodingKey::from_secret(key)
        .and_then(|key| jsonwebtoken::crypto::sign(signed.as_bytes(), &key, Algorithm::HS256))
        .expect("32 bytes make an HS256 key");
    format!("{signed}.{signature}")
}

fn verify<Claims: DeserializeOwned>(token: &str, keys: &[[u8; 32]]) -> Option<Claims> {
    let mut validation = Validation::new(Algorithm::HS256);
    // The library would judge expiry by the real clock.
    validation.validate_exp = false;
    validation.required_spec_claims.clear();
    let decode =
        |key: &[u8; 32]| jsonwebtoken::decode(token, &DecodingKey::from_secret(key).ok()?, &validation).ok();
    keys.iter().find_map(decode).map(|data| data.claims)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(secrets: &str) -> PlayerKeys {
        PlayerKeys::new(&Keyring::parse(secrets).unwrap())
    }

    fn part(token: &str, index: usize) -> String {
        String::from_utf8(URL_SAFE_NO_PAD.decode(token.split('.').nth(index).unwrap()).unwrap()).unwrap()
    }

    #[test]
    fn keys_are_derived_as_the_protocol_says() {
        let keys = keys("secret");
        assert_eq!(
            hex::encode(keys.anonymous[0]),
            "baec00435c7f6ddb40df8e2c1bdccd621a5bb333443fee23dd015baa21ad44bc"
        );
        assert_eq!(
            hex::encode(keys.session[0]),
            "ed774b2c53c2b965048d89198b59a6f531a72a672f9dadb2f24cce6f3f6129e6"
        );
        assert_eq!(identity(" https://issuer.example// ", "a"), identity("https://issuer.example", "a"));
    }

    #[test]
    fn an_anonymous_token_outlives_a_rotation_but_not_its_key() {
        let (identity, token) = keys("old").issue_anonymous([1; 16], 5);
        assert_eq!(part(&token, 0), r#"{"alg":"HS256","typ":"JWT"}"#);
        assert_eq!(part(&token, 1), format!(r#"{{"iss":"nebula","sub":"{}","iat":5}}"#, "01".repeat(16)));
        assert!(claims_to_be_anonymous(&token));
        let (same, renewed) = keys("new\nold").verify_anonymous(&token).unwrap();
        assert_eq!(same, identity);
        assert_eq!(keys("new").verify_anonymous(&renewed.unwrap()), Some((identity, None)));
        assert_eq!(keys("new").verify_anonymous(&token), None);
    }

    #[test]
    fn a_token_with_another_algorithm_is_refused() {
        let keys = keys("secret");
        let (_, token) = keys.issue_anonymous([1; 16], 5);
        let claims = token.split('.').nth(1).unwrap();
        let signed =
            |alg: &str| format!("{}.{claims}", URL_SAFE_NO_PAD.encode(format!(r#"{{"alg":"{alg}"}}"#)));
        let key = EncodingKey::from_secret(&keys.anonymous[0]).unwrap();
        let mac =
            |alg, algorithm| jsonwebtoken::crypto::sign(signed(alg).as_bytes(), &key, algorithm).unwrap();
        assert!(
            keys.verify_anonymous(&format!("{}.{}", signed("HS256"), mac("HS256", Algorithm::HS256)))
                .is_some()
        );
        assert!(
            keys.verify_anonymous(&format!("{}.{}", signed("HS384"), mac("HS384", Algorithm::HS384)))
                .is_none()
        );
        assert!(
            keys.verify_anonymous(&format!("{}.{}", signed("RS256"), mac("RS256", Algorithm::HS256)))
                .is_none()
        );
        assert!(keys.verify_anonymous(&format!("{}.", signed("none"))).is_none());
    }

    #[test]
    fn a_session_token_expires_and_is_no_identity() {
        let keys = keys("secret");
        let session =
            Session { client_id: 9, identity: "ab".into(), name: "\"x".into(), is_bot: true, generation: 2 };
        let token = keys.issue_session(&session, 10);
        let claims = r#"{"iss":"nebula-session","sid":"9","idn":"ab","nm":"\"x","bot":1,"gen":"2","iat":10,"exp":86410}"#;
        assert_eq!(part(&token, 1), claims);
        assert_eq!(keys.verify_session(&token, 86_409), Some(session));
        assert_eq!(keys.verify_session(&token, 86_410), None);
        assert_eq!(keys.verify_anonymous(&token), None);
    }
}
