//! Player tokens, peer credentials and OpenID Connect for nebula-mesh.

mod api_token;
mod keyring;
#[cfg(feature = "oidc")]
pub mod oidc;
mod peer;
mod player;

use aws_lc_rs::digest::{Context, SHA256};

pub use api_token::{API_TOKEN_PREFIX, digest, new_api_token};
pub use keyring::{EmptyKeyring, Keyring};
pub use peer::{CredentialError, PeerName};
pub use player::{PlayerKeys, Session, claims_to_be_anonymous, identity};

fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    let mut context = Context::new(&SHA256);
    parts.iter().for_each(|part| context.update(part));
    context.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
}
