//! The protocol's names for scopes, runtime containers and portals.

use aws_lc_rs::digest::{SHA256, digest};

pub const MAX_SCOPES: usize = 50_000;
/// Parts of scopes, chunks and the game's own containers together.
pub const MAX_RUNTIME_CONTAINERS: usize = 200_000;

pub(crate) fn hash(text: &str) -> u64 {
    let digest = digest(&SHA256, text.as_bytes());
    u64::from_be_bytes(*digest.as_ref().first_chunk().expect("a digest has 32 bytes")).max(1)
}

/// The public world's key is empty, and its id is 0.
pub fn scope_id(key: &str) -> u64 {
    if key.is_empty() { 0 } else { hash(key) }
}

pub fn runtime_lease(id: u64) -> String {
    format!("rt_{id}")
}

pub fn runtime_id_of(lease: &str) -> Option<u64> {
    lease.strip_prefix("rt_")?.parse().ok()
}

pub fn portal_id(lease: &str, portal: &str) -> u64 {
    hash(&format!("{lease}#{portal}"))
}

pub fn party_hash(party: &str) -> u64 {
    hash(&format!("party:{party}"))
}

pub fn link_id(portal_id: u64, party: &str) -> u64 {
    hash(&format!("{portal_id}|{party}"))
}
