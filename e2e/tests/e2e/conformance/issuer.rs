//! An OpenID issuer on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

pub struct Key {
    id: &'static str,
    pair: EcdsaKeyPair,
}

impl Key {
    pub fn new(id: &'static str) -> Self {
        Self { id, pair: EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap() }
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_as("ES256", claims)
    }

    pub fn sign_as(&self, algorithm: &str, claims: &Value) -> String {
        let header = json!({"alg": algorithm, "kid": self.id});
        let signed = [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = self.pair.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
    }
}

pub fn claims_of(token: &str) -> Value {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

pub struct Issuer {
    pub url: String,
    key_set: Arc<Mutex<Value>>,
}

impl Issuer {
    pub fn start(key: &Key) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let issuer =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), key_set: Arc::default() };
        issuer.publish(key);
        let discovery = json!({"issuer": issuer.url, "jwks_uri": format!("{}/keys", issuer.url)});
        let key_set = issuer.key_set.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: String = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let (status, body) = match head.split(' ').nth(1) {
                    Some("/.well-known/openid-configuration") => ("200 OK", discovery.clone()),
                    Some("/keys") => ("200 OK", key_set.lock().unwrap().clone()),
                    _ => ("404 Not Found", Value::Null),
                };
                let _ = write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}");
            }
        });
        issuer
    }

    /// Makes this its only key.
    pub fn publish(&self, key: &Key) {
        let [x, y] =
            [1..33, 33..65].map(|range| URL_SAFE_NO_PAD.encode(&key.pair.public_key().as_ref()[range]));
        *self.key_set.lock().unwrap() =
            json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": key.id, "x": x, "y": y}]});
    }
}
