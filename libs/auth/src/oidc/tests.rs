use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, KeyPair, RsaKeyPair, RsaPublicKeyComponents};
use aws_lc_rs::{hmac, rsa};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, watch};

use super::discovery::fetch_keys;
use super::*;

const NOW: u64 = 1_800_000_000;
const ISSUER: &str = "https://id.example";

static RSA: LazyLock<RsaKeyPair> = LazyLock::new(|| RsaKeyPair::generate(rsa::KeySize::Rsa2048).unwrap());

fn base64(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

fn rsa_jwk(id: &str) -> Value {
    let RsaPublicKeyComponents::<Vec<u8>> { n, e } = RSA.public_key().into();
    json!({"kty": "RSA", "kid": id, "n": base64(n), "e": base64(e)})
}

fn rsa_sign(padding: &'static dyn signature::RsaEncoding, message: &[u8]) -> Vec<u8> {
    let mut signature = vec![0; 256];
    RSA.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
    signature
}

fn claims() -> Value {
    json!({"iss": ISSUER, "aud": "game", "sub": "ada", "exp": NOW + 300})
}

fn token(header: Value, claims: &Value, sign: impl FnOnce(&[u8]) -> Vec<u8>) -> String {
    let signed = format!("{}.{}", base64(header.to_string()), base64(claims.to_string()));
    format!("{signed}.{}", base64(sign(signed.as_bytes())))
}

fn rs256(header: Value, claims: &Value) -> String {
    token(header, claims, |message| rsa_sign(&signature::RSA_PKCS1_SHA256, message))
}

fn config(issuer: &str) -> OidcConfig {
    OidcConfig { issuer: issuer.into(), audience: "game".into() }
}

fn verify(keys: &[Value], token: &str) -> Result<Verified, OidcError> {
    let mut verifier = OidcVerifier::new(config(&format!(" {ISSUER}/")));
    verifier.set_keys(KeySet::parse(json!({"keys": keys}).to_string().as_bytes()).unwrap());
    verifier.verify(token, UNIX_EPOCH + Duration::from_secs(NOW))
}

#[test]
fn all_six_algorithms_verify() {
    let paddings: [&dyn signature::RsaEncoding; 3] =
        [&signature::RSA_PKCS1_SHA256, &signature::RSA_PKCS1_SHA384, &signature::RSA_PKCS1_SHA512];
    for (alg, padding) in ["RS256", "RS384", "RS512"].into_iter().zip(paddings) {
        let token = token(json!({"alg": alg, "kid": "a"}), &claims(), |message| rsa_sign(padding, message));
        let verified = verify(&[json!({"kty": "OKP"}), rsa_jwk("a")], &token).unwrap();
        assert_eq!(
            (&*verified.issuer, &*verified.subject, Value::Object(verified.claims)),
            (ISSUER, "ada", claims())
        );
    }
    for (alg, curve, signing) in [
        ("ES256", "P-256", &signature::ECDSA_P256_SHA256_FIXED_SIGNING),
        ("ES384", "P-384", &signature::ECDSA_P384_SHA384_FIXED_SIGNING),
        ("ES512", "P-521", &signature::ECDSA_P521_SHA512_FIXED_SIGNING),
    ] {
        let key = EcdsaKeyPair::generate(signing).unwrap();
        let point = &key.public_key().as_ref()[1..];
        let (x, y) = point.split_at(point.len() / 2);
        let jwk = json!({"kty": "EC", "crv": curve, "x": base64(x), "y": base64(y)});
        let sign = |message: &[u8]| key.sign(&SystemRandom::new(), message).unwrap().as_ref().to_vec();
        assert!(verify(&[rsa_jwk("a"), jwk], &token(json!({"alg": alg}), &claims(), sign)).is_ok(), "{alg}");
    }
}

#[test]
fn each_claim_is_checked() {
    for (name, value, expected) in [
        ("iss", json!("https://id.example/"), None),
        ("iss", json!("https://id.example.evil"), Some(OidcError::Issuer)),
        ("aud", json!(["other", "game"]), None),
        ("aud", json!(["other"]), Some(OidcError::Audience)),
        ("aud", Value::Null, Some(OidcError::Audience)),
        ("exp", json!(NOW - 59), None),
        ("exp", json!(NOW - 60), Some(OidcError::Expired)),
        ("exp", json!("never"), Some(OidcError::Malformed)),
        ("exp", Value::Null, Some(OidcError::Malformed)),
        ("nbf", json!(NOW + 60), None),
        ("nbf", json!(NOW + 61), Some(OidcError::NotYetValid)),
        ("sub", json!(""), Some(OidcError::Malformed)),
        ("pad", json!("x".repeat(13_000)), Some(OidcError::TooLarge)),
    ] {
        let mut claims = claims();
        claims[name] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let token = rs256(json!({"alg": "RS256", "kid": "a"}), &claims);
        assert_eq!(verify(&[rsa_jwk("a")], &token).err(), expected, "{name}");
    }
}

#[test]
fn a_token_cannot_choose_its_own_algorithm_or_key() {
    let public_as_secret = hmac::Key::new(hmac::HMAC_SHA256, RSA.public_key().as_ref());
    let hs256 = |message: &[u8]| hmac::sign(&public_as_secret, message).as_ref().to_vec();
    let mut only_rs512 = rsa_jwk("b");
    only_rs512["alg"] = "RS512".into();
    let mut for_encryption = rsa_jwk("c");
    for_encryption["use"] = "enc".into();
    for (token, expected) in [
        (token(json!({"alg": "none", "kid": "a"}), &claims(), |_| vec![]), OidcError::Algorithm),
        (token(json!({"alg": "HS256", "kid": "a"}), &claims(), hs256), OidcError::Algorithm),
        (token(json!({"alg": "RS256", "kid": "a"}), &claims(), |_| vec![1; 256]), OidcError::Signature),
        (rs256(json!({"alg": "ES256", "kid": "a"}), &claims()), OidcError::Algorithm),
        (rs256(json!({"alg": "RS256", "kid": "a", "crit": ["b64"]}), &claims()), OidcError::Algorithm),
        (rs256(json!({"alg": "RS256", "kid": "b"}), &claims()), OidcError::Algorithm),
        (rs256(json!({"alg": "RS256", "kid": "c"}), &claims()), OidcError::UnknownKey),
        (rs256(json!({"alg": "RS256", "kid": "d", "jwk": rsa_jwk("d")}), &claims()), OidcError::UnknownKey),
    ] {
        assert_eq!(
            verify(&[rsa_jwk("a"), only_rs512.clone(), for_encryption.clone()], &token),
            Err(expected)
        );
    }
}

#[test]
fn no_cut_or_altered_token_passes() {
    let (keys, token) = ([rsa_jwk("a")], rs256(json!({"alg": "RS256", "kid": "a"}), &claims()));
    for index in 0..token.len() {
        let other = if &token[index..=index] == "A" { "B" } else { "A" };
        assert!(verify(&keys, &token[..index]).is_err());
        assert!(verify(&keys, &[&token[..index], other, &token[index + 1..]].concat()).is_err());
    }
}

/// An issuer on loopback that serves whatever it is told to.
struct Issuer {
    url: String,
    /// The discovery document and the key set.
    documents: Arc<Mutex<[String; 2]>>,
    key_fetches: watch::Receiver<u32>,
}

impl Issuer {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let discovery = json!({"issuer": url, "jwks_uri": format!("{url}/keys")});
        let documents =
            Arc::new(Mutex::new([discovery, json!({"keys": [rsa_jwk("a")]})].map(|json| json.to_string())));
        let (served, (count, key_fetches)) = (documents.clone(), watch::channel(0));
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut request = Vec::new();
                while !request.ends_with(b"\r\n\r\n") {
                    request.push(stream.read_u8().await.unwrap());
                }
                let wants_keys = request.starts_with(b"GET /keys ");
                let body = served.lock().unwrap()[usize::from(wants_keys)].clone();
                count.send_modify(|count| *count += u32::from(wants_keys));
                let _ = stream
                    .write_all(format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}").as_bytes())
                    .await;
            }
        });
        Self { url, documents, key_fetches }
    }

    fn serve(&self, index: usize, document: impl ToString) {
        self.documents.lock().unwrap()[index] = document.to_string();
    }
}

#[tokio::test]
async fn many_requests_for_a_refresh_cause_one_fetch_which_brings_the_rotated_keys() {
    let issuer = Issuer::start().await;
    let ((sender, mut keys), refresh) = (watch::channel(KeySet::default()), Arc::new(Notify::new()));
    let task = tokio::spawn(keep_keys_fresh(config(&issuer.url), sender, refresh.clone()));
    keys.wait_for(|keys| keys.len() == 1).await.unwrap();
    issuer.serve(1, json!({"keys": [rsa_jwk("a"), rsa_jwk("b")]}));
    (0..1000).for_each(|_| refresh.notify_one());
    keys.wait_for(|keys| keys.len() == 2).await.unwrap();
    assert_eq!(*issuer.key_fetches.borrow(), 2);
    drop(keys);
    task.await.unwrap();
}

#[tokio::test]
async fn a_bad_issuer_is_named_for_what_is_wrong() {
    let issuer = Issuer::start().await;
    let url = &issuer.url;
    for (index, document, expected) in [
        (1, json!({"keys": []}).to_string(), "lists no RSA or EC signing key"),
        (1, " ".repeat(300_000), "is over 256 KiB"),
        (1, "<html>".into(), "is not the expected JSON"),
        (0, json!({"issuer": url, "jwks_uri": url.replace("http", "ftp")}).to_string(), "must use https"),
        (0, json!({"issuer": ISSUER, "jwks_uri": url}).to_string(), "names the issuer"),
    ] {
        issuer.serve(index, document);
        let error = fetch_keys(&config(url)).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn only_loopback_may_be_plain_http() {
    let issuers =
        ["https://id.example", "http://localhost:1", "http://[::1]:1", "http://id.example", "id.example"];
    assert_eq!(issuers.map(|issuer| config(issuer).validate().is_ok()), [true, true, true, false, false]);
}
