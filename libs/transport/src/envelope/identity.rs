//! A gateway's certificate and key, and the fingerprint that clients pin.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256, RsaKeyPair};
use aws_lc_rs::{digest, rsa};
use pem::{EncodeConfig, LineEnding, Pem};

/// SHA-256 of a certificate's SubjectPublicKeyInfo.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(crate) fn of(public_key_info: &[u8]) -> Self {
        Self(
            digest::digest(&digest::SHA256, public_key_info)
                .as_ref()
                .try_into()
                .expect("SHA-256 is 32 bytes"),
        )
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a fingerprint is 64 hexadecimal digits, and this has {0}")]
pub struct FingerprintError(usize);

impl FromStr for Fingerprint {
    type Err = FingerprintError;

    /// Ignores case and separators.
    fn from_str(text: &str) -> Result<Self, FingerprintError> {
        let digits: Vec<u8> = text.bytes().filter(u8::is_ascii_hexdigit).collect();
        hex::FromHex::from_hex(&digits).map(Self).map_err(|_| FingerprintError(digits.len()))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("it is not valid PEM: {0}")]
    Pem(#[from] pem::PemError),
    #[error("it holds no CERTIFICATE block")]
    NoCertificate,
    #[error("its certificate is not X.509, or is over 65,535 bytes")]
    BadCertificate,
    #[error("it holds no unencrypted PRIVATE KEY or RSA PRIVATE KEY block")]
    NoKey,
    #[error(
        "its key is not an unencrypted RSA key of 2,048 to 8,192 bits, the only kind that clients verify"
    )]
    BadKey,
    #[error("its key does not belong to its first certificate")]
    Mismatch,
}

#[derive(Clone)]
pub struct ServerIdentity {
    key: Arc<RsaKeyPair>,
    certificate: Arc<[u8]>,
    fingerprint: Fingerprint,
}

impl ServerIdentity {
    /// A self-signed RSA-2048 certificate. Takes up to a few hundred milliseconds.
    pub fn generate() -> Self {
        let key = rcgen::KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_2048)
            .expect("aws-lc generates RSA keys");
        let mut params = rcgen::CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, "nebula-gateway");
        let certificate = params.self_signed(&key).expect("the parameters are valid");
        Self::from_pem(&(certificate.pem() + &key.serialize_pem())).expect("the key is the certificate's")
    }

    /// Reads a certificate and its key, in either order. Of a chain, only the first is used.
    pub fn from_pem(text: &str) -> Result<Self, IdentityError> {
        let blocks = pem::parse_many(text)?;
        let block = |tag: &str| blocks.iter().find(|block| block.tag() == tag).map(Pem::contents);
        let certificate = block("CERTIFICATE").ok_or(IdentityError::NoCertificate)?;
        let certified = public_key_of(certificate)
            .filter(|_| certificate.len() <= usize::from(u16::MAX))
            .ok_or(IdentityError::BadCertificate)?;
        let key = match (block("PRIVATE KEY"), block("RSA PRIVATE KEY")) {
            (Some(pkcs8), _) => RsaKeyPair::from_pkcs8(pkcs8).map_err(|_| IdentityError::BadKey)?,
            (None, Some(pkcs1)) => RsaKeyPair::from_der(pkcs1).map_err(|_| IdentityError::BadKey)?,
            (None, None) if block("EC PRIVATE KEY").is_some() => return Err(IdentityError::BadKey),
            (None, None) => return Err(IdentityError::NoKey),
        };
        if !rsa::PublicKey::from_der(&certified)
            .is_ok_and(|public| public.as_ref() == key.public_key().as_ref())
        {
            return Err(IdentityError::Mismatch);
        }
        Ok(Self {
            key: Arc::new(key),
            certificate: certificate.into(),
            fingerprint: Fingerprint::of(&certified),
        })
    }

    /// The certificate, then its key.
    pub fn to_pem(&self) -> String {
        let key = self.key.as_der().expect("an RSA key has a PKCS#8 form");
        let blocks = [Pem::new("CERTIFICATE", &*self.certificate), Pem::new("PRIVATE KEY", key.as_ref())];
        pem::encode_many_config(&blocks, EncodeConfig::new().set_line_ending(LineEnding::LF))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub(crate) fn certificate(&self) -> &[u8] {
        &self.certificate
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Vec<u8> {
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key
            .sign(&RSA_PKCS1_SHA256, &aws_lc_rs::rand::SystemRandom::new(), message, &mut signature)
            .expect("the buffer is as long as the modulus");
        signature
    }
}

/// The SubjectPublicKeyInfo of an X.509 certificate of any version. Nothing else in it is checked.
pub(crate) fn public_key_of(certificate: &[u8]) -> Option<Vec<u8>> {
    const VERSION_TAG: u8 = 0xa0;
    let signed_part = sequence_items(certificate)?.into_iter().next()?;
    // After the optional version come the serial number, algorithm, issuer, validity and subject.
    sequence_items(&signed_part)?.into_iter().skip_while(|item| item.first() == Some(&VERSION_TAG)).nth(5)
}

fn sequence_items(der: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(der, |reader| reader.collect_sequence_of(|item| item.read_der())).ok()
}
