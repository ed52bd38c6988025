//! Tokens for a game's back end. The control plane keeps only their digests.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::sha256;

/// Lets a secret scanner know one.
pub const API_TOKEN_PREFIX: &str = "nebula_api_";

pub fn new_api_token() -> String {
    let mut secret = [0; 32];
    aws_lc_rs::rand::fill(&mut secret).expect("the system has a source of randomness");
    format!("{API_TOKEN_PREFIX}{}", URL_SAFE_NO_PAD.encode(secret))
}

/// SHA-256, in hexadecimal.
pub fn digest(text: &str) -> String {
    hex::encode(sha256(&[text.as_bytes()]))
}
