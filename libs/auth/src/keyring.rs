//! A secret that can be rotated.

use std::fmt;

use aws_lc_rs::constant_time::verify_slices_are_equal;

use crate::sha256;

/// One secret a line. The first signs and all of them verify, so a rotation drops nobody: add the new
/// one, move it to the top, then remove the old one.
#[derive(Clone, PartialEq, Eq)]
pub struct Keyring(Vec<String>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is empty")]
pub struct EmptyKeyring;

impl Keyring {
    pub fn parse(text: &str) -> Result<Self, EmptyKeyring> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let secrets: Vec<String> = lines.filter(|line| !line.is_empty()).map(str::to_owned).collect();
        if secrets.is_empty() { Err(EmptyKeyring) } else { Ok(Self(secrets)) }
    }

    pub fn primary(&self) -> &str {
        &self.0[0]
    }

    /// Compares digests, so that the time taken says nothing about a secret, not even its length.
    pub fn accepts(&self, presented: &str) -> bool {
        let presented = sha256(&[presented.as_bytes()]);
        self.secrets()
            .any(|secret| verify_slices_are_equal(&sha256(&[secret.as_bytes()]), &presented).is_ok())
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Keyring({} secrets)", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let ring = Keyring::parse("\u{feff}new \r\n\r\nold\r\n").unwrap();
        assert_eq!(ring, Keyring::parse("new\nold").unwrap());
        assert_eq!(ring.primary(), "new");
        assert!(ring.accepts("old") && !ring.accepts("ol") && !ring.accepts(""));
        assert_eq!(format!("{ring:?}"), "Keyring(2 secrets)");
        assert_eq!(Keyring::parse(" \n"), Err(EmptyKeyring));
    }
}
