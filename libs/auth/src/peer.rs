//! The credential with which workers and gateways prove to each other that they hold the mesh token.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::{Keyring, sha256};

const MAX_CLOCK_DIFFERENCE_SECONDS: u64 = 300;

/// Who a `Hello` says that it is from.
#[derive(Clone, Copy, Debug)]
pub struct PeerName<'a> {
    pub role: u8,
    pub id: &'a str,
    pub incarnation: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CredentialError {
    #[error("its credential was not made with this mesh's token")]
    WrongToken,
    #[error("its clock is more than {MAX_CLOCK_DIFFERENCE_SECONDS} s from this one")]
    ClockDiffers,
}

impl PeerName<'_> {
    pub fn credential(&self, mesh_token: &Keyring, unix_seconds: u64) -> String {
        let mac = hmac::sign(&peer_key(mesh_token.primary()), self.signed_text(unix_seconds).as_bytes());
        format!("{unix_seconds}.{}", URL_SAFE_NO_PAD.encode(mac))
    }

    pub fn verify(
        &self,
        credential: &str,
        mesh_token: &Keyring,
        unix_seconds: u64,
    ) -> Result<(), CredentialError> {
        let (made_at, mac) = credential
            .split_once('.')
            .and_then(|(time, mac)| Some((time.parse::<u64>().ok()?, URL_SAFE_NO_PAD.decode(mac).ok()?)))
            .ok_or(CredentialError::WrongToken)?;
        let text = self.signed_text(made_at);
        if !mesh_token.secrets().any(|secret| hmac::verify(&peer_key(secret), text.as_bytes(), &mac).is_ok())
        {
            return Err(CredentialError::WrongToken);
        }
        if made_at.abs_diff(unix_seconds) > MAX_CLOCK_DIFFERENCE_SECONDS {
            return Err(CredentialError::ClockDiffers);
        }
        Ok(())
    }

    fn signed_text(&self, unix_seconds: u64) -> String {
        format!("{}|{}|{}|{unix_seconds}", self.role, self.id, self.incarnation)
    }
}

fn peer_key(mesh_token: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, &sha256(&[b"nebula-peer-auth:", mesh_token.as_bytes()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const W1: PeerName = PeerName { role: 3, id: "w1", incarnation: 7 };
    const AT: u64 = 1_800_000_000;

    #[test]
    fn a_credential_binds_name_time_and_token() {
        let ring = |text| Keyring::parse(text).unwrap();
        let credential = W1.credential(&ring("secret"), AT);
        assert_eq!(credential, "1800000000.EPz4q0MiMucV9ykVfygMb6JFJWky9FmyHB5O-XKG46Q");
        assert_eq!(W1.verify(&credential, &ring("next\nsecret"), AT + 300), Ok(()));
        assert_eq!(W1.verify(&credential, &ring("secret"), AT - 301), Err(CredentialError::ClockDiffers));
        assert_eq!(W1.verify(&credential, &ring("other"), AT), Err(CredentialError::WrongToken));
        assert_eq!(W1.verify("", &ring("secret"), AT), Err(CredentialError::WrongToken));
        for other in
            [PeerName { role: 2, ..W1 }, PeerName { id: "w2", ..W1 }, PeerName { incarnation: 8, ..W1 }]
        {
            assert_eq!(other.verify(&credential, &ring("secret"), AT), Err(CredentialError::WrongToken));
        }
    }
}
