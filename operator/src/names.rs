//! Names that Kubernetes accepts.

const MAX_NAME_LENGTH: usize = 253;

pub(crate) fn is_legal(name: &str) -> bool {
    let is_label = |label: &str| {
        let plain = label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        plain && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    name.len() <= MAX_NAME_LENGTH && name.split('.').all(is_label)
}

#[cfg(feature = "kubernetes")]
pub(crate) fn short_hash(bytes: &[u8]) -> String {
    use aws_lc_rs::digest::{SHA256, digest};
    hex::encode(&digest(&SHA256, bytes).as_ref()[..5])
}

/// A legal name that resembles `id`, and that no other id gets.
#[cfg(feature = "kubernetes")]
pub(crate) fn hashed(id: &str) -> String {
    let words = id.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let hash = short_hash(id.as_bytes());
    words.chain([hash.as_str()]).collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

/// `id` if it is a legal object name, and otherwise one that resembles it.
#[cfg(feature = "kubernetes")]
pub fn object_name(id: &str) -> String {
    if is_legal(id) { id.into() } else { hashed(id) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_id_gets_a_legal_name_of_its_own() {
        let ids = ["Cell_0_n3", "cell_0_n3", "-", "格納庫", "a..b"];
        let names: std::collections::BTreeSet<_> = ids.map(hashed).into();
        assert!(ids.iter().all(|id| !is_legal(id)));
        assert!(names.len() == ids.len() && names.iter().all(|name| is_legal(name)));
        assert!(hashed("Cell_0_n3").starts_with("cell-0-n3-"));
    }
}
