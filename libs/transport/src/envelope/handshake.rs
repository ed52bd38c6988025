//! The one-round-trip handshake: X25519, signed by the server's RSA key.
//!
//! Secrets come from the operating system, never from the endpoint's seed. They change no length and no
//! decision, so a seeded run still repeats.

use std::sync::Arc;

use aws_lc_rs::agreement::{self, PrivateKey, UnparsedPublicKey, X25519};
use aws_lc_rs::{digest, hkdf, hmac, signature};

use super::cipher::{Cipher, Direction};
use super::identity::public_key_of;
use super::{CLIENT_HELLO, Envelope, FINISHED, Fingerprint, SERVER_HELLO, ServerIdentity};
use crate::{DisconnectReason, PeerId};

const VERSION: u8 = 2;

pub type FinishedFrame = [u8; 33];

/// What each end contributes: the version, a public key and a random number.
type Share = [u8; 65];

#[derive(Clone, Copy)]
pub struct ClientHello(Share);

impl ClientHello {
    pub fn parse(frame: &[u8]) -> Option<Self> {
        frame[1..].try_into().ok().filter(|share: &Share| share[0] == VERSION).map(Self)
    }
}

struct Ephemeral {
    key: PrivateKey,
    share: Share,
}

impl Ephemeral {
    fn generate() -> Self {
        let mut secrets = [0; 64];
        aws_lc_rs::rand::fill(&mut secrets).expect("the operating system supplies randomness");
        Self::new(&secrets[..32], &secrets[32..])
    }

    fn new(private: &[u8], random: &[u8]) -> Self {
        let key = PrivateKey::from_private_key(&X25519, private).expect("any 32 bytes are an X25519 key");
        let mut share = [VERSION; 65];
        share[1..33]
            .copy_from_slice(key.compute_public_key().expect("X25519 keys have a public half").as_ref());
        share[33..].copy_from_slice(random);
        Self { key, share }
    }
}

struct MaterialLength;

impl hkdf::KeyType for MaterialLength {
    fn len(&self) -> usize {
        104
    }
}

struct Agreed {
    to_server: Direction,
    to_client: Direction,
    /// What the server signs.
    statement: Vec<u8>,
    finished: FinishedFrame,
}

impl Agreed {
    /// Fails if the other end's key forces an all-zero secret, which aws-lc checks.
    fn new(ours: &PrivateKey, theirs: &Share, client: &Share, server: &Share) -> Option<Self> {
        let salt = hkdf::Salt::new(hkdf::HKDF_SHA256, &[&client[33..], &server[33..]].concat());
        let their_key = UnparsedPublicKey::new(&X25519, &theirs[1..33]);
        let secret = agreement::agree(ours, their_key, (), |secret| Ok(salt.extract(secret))).ok()?;
        let mut material = [0; 104];
        secret.expand(&[b"nebula-transport-v1"], MaterialLength).ok()?.fill(&mut material).ok()?;

        let transcript = digest::digest(&digest::SHA256, [*client, *server].as_flattened());
        let finished_key = hmac::Key::new(hmac::HMAC_SHA256, &material[72..]);
        let mut finished = [FINISHED; 33];
        finished[1..].copy_from_slice(
            hmac::sign(&finished_key, &[b"client finished", transcript.as_ref()].concat()).as_ref(),
        );
        Some(Self {
            to_server: Direction::new(&material[..32], &material[64..68]),
            to_client: Direction::new(&material[32..64], &material[68..72]),
            statement: [b"nebula-transport-v1 server", transcript.as_ref()].concat(),
            finished,
        })
    }
}

pub struct ClientHandshake {
    ours: Ephemeral,
    pin: Option<Fingerprint>,
}

impl ClientHandshake {
    pub fn new(pin: Option<Fingerprint>) -> Self {
        Self { ours: Ephemeral::generate(), pin }
    }

    pub fn hello_frame(&self) -> Vec<u8> {
        [&[CLIENT_HELLO][..], &self.ours.share].concat()
    }

    pub fn finish(&self, server_hello: &[u8]) -> Result<(Cipher, FinishedFrame), DisconnectReason> {
        const FAILED: DisconnectReason = DisconnectReason::HandshakeFailed;
        let (theirs, rest) =
            server_hello[1..].split_first_chunk().filter(|(s, _)| s[0] == VERSION).ok_or(FAILED)?;
        let (certificate, rest) = split_prefixed(rest).ok_or(FAILED)?;
        let (signed, _) = split_prefixed(rest).ok_or(FAILED)?;
        let public_key = public_key_of(certificate).ok_or(FAILED)?;
        let presented = Fingerprint::of(&public_key);
        if self.pin.is_some_and(|pin| pin != presented) {
            return Err(DisconnectReason::PinMismatch { presented });
        }
        let agreed = Agreed::new(&self.ours.key, theirs, &self.ours.share, theirs).ok_or(FAILED)?;
        signature::UnparsedPublicKey::new(&signature::RSA_PKCS1_2048_8192_SHA256, public_key)
            .verify(&agreed.statement, signed)
            .map_err(|_| FAILED)?;
        Ok((Cipher::new(agreed.to_server, agreed.to_client), agreed.finished))
    }
}

fn split_prefixed(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(usize::from(u16::from_le_bytes(*length)))
}

/// The slow part of a server's handshake, to be run off the tick thread.
pub struct HandshakeJob {
    pub(crate) peer: PeerId,
    pub(crate) hello: ClientHello,
    /// The endpoint counts these to know how many jobs are out, so dropping a job frees its place.
    pub(crate) ticket: Arc<()>,
}

/// For [`crate::Endpoint::finish_handshake`].
pub struct HandshakeDone {
    pub(crate) peer: PeerId,
    /// The keyed envelope and the ServerHello, unless the client's key was bad.
    pub(crate) answer: Option<(Envelope, Vec<u8>)>,
    _ticket: Arc<()>,
}

impl HandshakeJob {
    pub fn run(self, identity: &ServerIdentity) -> HandshakeDone {
        let answer = answer(&Ephemeral::generate(), self.hello, identity);
        HandshakeDone { peer: self.peer, answer, _ticket: self.ticket }
    }
}

fn answer(ours: &Ephemeral, hello: ClientHello, identity: &ServerIdentity) -> Option<(Envelope, Vec<u8>)> {
    let agreed = Agreed::new(&ours.key, &hello.0, &hello.0, &ours.share)?;
    let mut frame = [&[SERVER_HELLO][..], &ours.share].concat();
    for field in [identity.certificate(), &identity.sign(&agreed.statement)] {
        frame.extend_from_slice(&(field.len() as u16).to_le_bytes());
        frame.extend_from_slice(field);
    }
    let cipher = Box::new(Cipher::new(agreed.to_client, agreed.to_server));
    Some((Envelope::Keyed { cipher, expected: Some(agreed.finished) }, frame))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Delivery;

    #[test]
    fn matches_the_protocols_worked_example() {
        let identity = ServerIdentity::generate();
        let client = ClientHandshake { ours: Ephemeral::new(&[0x11; 32], &[0x33; 32]), pin: None };
        let server = Ephemeral::new(&[0x22; 32], &[0x44; 32]);
        assert_eq!(
            hex::encode(client.hello_frame()),
            format!(
                "e0027b4e909bbe7ffe44c465a220037d608ee35897d31ef972f07f74892cb0f73f13{}",
                "33".repeat(32)
            )
        );
        let hello = ClientHello::parse(&client.hello_frame()).unwrap();
        let (mut envelope, frame) = answer(&server, hello, &identity).unwrap();
        assert_eq!(
            hex::encode(&frame[..34]),
            "e1020faa684ed28867b97f4a6a2dee5df8ce974e76b7018e3f22a1c4cf2678570f20"
        );
        let transcript =
            hex::decode("a09e980e3c504d5ef2dc71591f292808f3447b6115264dcaa0aeb8b13ea2975f").unwrap();
        assert!(frame.ends_with(&identity.sign(&[b"nebula-transport-v1 server", &transcript[..]].concat())));

        let (mut cipher, finished) = client.finish(&frame).unwrap();
        assert_eq!(
            hex::encode(finished),
            "e206001643f68b07fd8b7c3037f9a12f48649866e6384738370ba18763a8dad38b"
        );
        let mut sealed = Vec::new();
        cipher.seal(Delivery::Reliable, &[0x18], &mut sealed);
        assert_eq!(hex::encode(&sealed), "e400000000047588d2c611bd3ed4039743cd5993094b");
        for _counter in 0..=5 {
            sealed.clear();
            envelope.seal(Delivery::Sequenced, &[&[4][..], &[0; 12]].concat(), &mut sealed);
        }
        assert_eq!(
            hex::encode(&sealed),
            "e3050000009b283a77e25ea5980cf10de4dc8c35239799f2ae12556a955c3f6aecdf"
        );

        // Nothing that the signature or the pin covers can be changed, and no cut is accepted.
        let pinned = ClientHandshake { pin: Some(identity.fingerprint()), ..client };
        for index in (1..68).chain(frame.len() - 258..frame.len()) {
            let mut altered = frame.clone();
            altered[index] ^= 1;
            assert!(pinned.finish(&altered).is_err(), "byte {index}");
        }
        assert!((1..frame.len()).all(|size| pinned.finish(&frame[..size]).is_err()));

        let mut zero_key = hello;
        zero_key.0[1..33].fill(0);
        assert!(answer(&server, zero_key, &identity).is_none());
    }
}
