//! An issuer's public keys. Signatures go to aws-lc directly, as `jsonwebtoken` lacks ES512.

use std::sync::Arc;

use aws_lc_rs::signature::{
    self, EcdsaVerificationAlgorithm, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey,
};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;

use super::OidcError;

const MAX_KEYS: usize = 64;
/// A token with no key id is tried against this many keys, so that it cannot buy many signature checks.
const MAX_TRIES: usize = 4;

#[derive(Clone, Copy)]
pub struct Algorithm {
    name: &'static str,
    scheme: Scheme,
}

#[derive(Clone, Copy)]
enum Scheme {
    Rsa(&'static RsaParameters),
    Ecdsa { curve: &'static str, verifier: &'static EcdsaVerificationAlgorithm },
}

impl Algorithm {
    /// Only public-key algorithms: with HS256, anyone who knows the public key could sign.
    pub fn named(name: &str) -> Option<Self> {
        let ecdsa = |curve, verifier| Scheme::Ecdsa { curve, verifier };
        let accepted = [
            ("RS256", Scheme::Rsa(&signature::RSA_PKCS1_2048_8192_SHA256)),
            ("RS384", Scheme::Rsa(&signature::RSA_PKCS1_2048_8192_SHA384)),
            ("RS512", Scheme::Rsa(&signature::RSA_PKCS1_2048_8192_SHA512)),
            ("ES256", ecdsa("P-256", &signature::ECDSA_P256_SHA256_FIXED)),
            ("ES384", ecdsa("P-384", &signature::ECDSA_P384_SHA384_FIXED)),
            ("ES512", ecdsa("P-521", &signature::ECDSA_P521_SHA512_FIXED)),
        ];
        accepted
            .into_iter()
            .find(|(accepted, _)| *accepted == name)
            .map(|(name, scheme)| Self { name, scheme })
    }
}

#[derive(Debug, PartialEq)]
enum Material {
    Rsa { modulus: Vec<u8>, exponent: Vec<u8> },
    Ecdsa { curve: String, point: Vec<u8> },
}

#[derive(Debug, PartialEq)]
struct Key {
    id: Option<String>,
    algorithm: Option<String>,
    material: Material,
}

impl Key {
    /// None for a key that is not for signing, or of a kind that we do not verify.
    fn from_jwk(jwk: &serde_json::Value) -> Option<Self> {
        let text = |name: &str| jwk[name].as_str();
        let bytes = |name| URL_SAFE_NO_PAD.decode(text(name)?.trim_end_matches('=')).ok();
        // Some issuers keep the sign byte of a big integer.
        let number =
            |name| bytes(name).map(|bytes| bytes.into_iter().skip_while(|byte| *byte == 0).collect());
        let material = match (text("use").unwrap_or("sig"), text("kty")?) {
            ("sig", "RSA") => Material::Rsa { modulus: number("n")?, exponent: number("e")? },
            ("sig", "EC") => Material::Ecdsa {
                curve: text("crv")?.into(),
                point: [vec![4], bytes("x")?, bytes("y")?].concat(),
            },
            _ => return None,
        };
        Some(Self { id: text("kid").map(Into::into), algorithm: text("alg").map(Into::into), material })
    }

    /// None if the key is not one for this algorithm.
    fn verify(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> Option<bool> {
        let outcome = match (&self.material, algorithm.scheme) {
            _ if self.algorithm.as_ref().is_some_and(|stated| stated != algorithm.name) => return None,
            (Material::Rsa { modulus, exponent }, Scheme::Rsa(parameters)) => {
                RsaPublicKeyComponents { n: modulus, e: exponent }.verify(parameters, message, signature)
            }
            (Material::Ecdsa { curve, point }, Scheme::Ecdsa { curve: needed, verifier })
                if curve == needed =>
            {
                UnparsedPublicKey::new(verifier, point).verify(message, signature)
            }
            _ => return None,
        };
        Some(outcome.is_ok())
    }
}

/// Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeySet(Arc<[Key]>);

impl KeySet {
    /// Reads a JWK Set, skipping the keys that are of no use for verifying.
    pub fn parse(json: &[u8]) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<serde_json::Value>,
        }
        let Document { keys } = serde_json::from_slice(json)?;
        Ok(Self(keys.iter().filter_map(Key::from_jwk).take(MAX_KEYS).collect()))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn verify(
        &self,
        key_id: Option<&str>,
        algorithm: Algorithm,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), OidcError> {
        let named = || self.0.iter().filter(|key| key_id.is_none() || key.id.as_deref() == key_id);
        let mut outcomes =
            named().filter_map(|key| key.verify(algorithm, message, signature)).take(MAX_TRIES).peekable();
        let any_suits = outcomes.peek().is_some();
        match () {
            () if outcomes.any(|is_valid| is_valid) => Ok(()),
            // With no id to go by, a failure may as well mean that the issuer has a new key.
            () if key_id.is_none() || named().next().is_none() => Err(OidcError::UnknownKey),
            () if any_suits => Err(OidcError::Signature),
            () => Err(OidcError::Algorithm),
        }
    }
}
