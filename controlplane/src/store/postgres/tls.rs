//! libpq's rules for trusting a server, on rustls.
//!
//! libpq accepts three kinds of certificate that browsers do not, and that plain `openssl` commands make: one
//! that is marked as a CA, one of X.509 version 1, and one that names its host only in the common name. The
//! first two are accepted here if they are a root, or were signed by one directly.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, NameConstraints, SubjectAltName};
use x509_cert::{Certificate, Version};

pub struct TlsSettings {
    /// Without roots, the connection is encrypted to whoever answers.
    pub roots: Option<Roots>,
    pub check_name: bool,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Debug, PartialEq)]
pub enum Roots {
    File(PathBuf),
    System,
}

pub fn client_config(settings: &TlsSettings) -> Result<ClientConfig> {
    let roots = match &settings.roots {
        None => None,
        Some(Roots::File(path)) => Some(read_certificates("sslrootcert", path)?),
        Some(Roots::System) => Some(rustls_native_certs::load_native_certs().certs),
    };
    let provider = aws_lc_rs::default_provider();
    let mut anchors = RootCertStore::empty();
    anchors.add_parsable_certificates(roots.iter().flatten().cloned());
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier {
            roots,
            anchors,
            check_name: settings.check_name,
            algorithms,
        }));
    let mut config = match &settings.identity {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => {
            let key =
                PrivateKeyDer::from_pem_slice(&read("sslkey", key)?).context("sslkey is not a PEM key")?;
            let chain = read_certificates("sslcert", certificate)?;
            builder.with_client_auth_cert(chain, key).context("sslcert and sslkey are not usable together")?
        }
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

/// Puts a failure to trust the server in the terms of the URL.
pub fn explain(error: tokio_postgres::Error) -> anyhow::Error {
    let io = std::error::Error::source(&error).and_then(|source| source.downcast_ref::<std::io::Error>());
    match io.and_then(std::io::Error::get_ref).and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)) => {
            anyhow!("its certificate was not issued by a CA in sslrootcert")
        }
        Some(Error::InvalidCertificate(
            cause @ (CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }),
        )) => anyhow!("its certificate is for another host name ({cause})"),
        _ => error.into(),
    }
}

fn read(option: &str, path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {option} {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn read_certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> =
        CertificateDer::pem_slice_iter(&read(option, path)?).filter_map(Result::ok).collect();
    ensure!(!certificates.is_empty(), "{option} {} holds no PEM certificate", path.display());
    Ok(certificates)
}

#[derive(Debug)]
struct Verifier {
    roots: Option<Vec<CertificateDer<'static>>>,
    anchors: RootCertStore,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Whether `root`, which may vouch for any name, signed `leaf` itself.
    fn signed(&self, root: &CertificateDer<'_>, leaf: &Certificate) -> Option<bool> {
        let root = Certificate::from_der(root).ok().filter(|_| !constrains_names(root))?.tbs_certificate;
        let key = root.subject_public_key_info.subject_public_key.as_bytes()?;
        let (message, signature) = (leaf.tbs_certificate.to_der().ok()?, leaf.signature.as_bytes()?);
        let named = leaf.signature_algorithm.to_der().ok()?;
        let mut algorithms = self.algorithms.all.iter().filter(|it| named.ends_with(&it.signature_alg_id()));
        Some(algorithms.any(|algorithm| algorithm.verify_signature(key, &message, signature).is_ok()))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let leaf = Certificate::from_der(der).map_err(bad_encoding)?;
        let fields = &leaf.tbs_certificate;
        let is_root = roots.iter().any(|root| root == der);
        if is_root || is_unusual(&leaf).map_err(bad_encoding)? {
            if !is_root && !roots.iter().any(|root| self.signed(root, &leaf) == Some(true)) {
                return Err(CertificateError::UnknownIssuer.into());
            } else if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
                return Err(CertificateError::NotValidYet.into());
            } else if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
                return Err(CertificateError::Expired.into());
            }
        } else {
            let parsed = ParsedCertificate::try_from(der)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.anchors,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }

        if self.check_name {
            if fields.get::<SubjectAltName>().map_err(bad_encoding)?.is_some() {
                verify_server_name(&ParsedCertificate::try_from(der)?, host)?;
            } else {
                let name =
                    fields.subject.0.iter().flat_map(|rdn| rdn.0.iter()).find(|it| it.oid == COMMON_NAME);
                // Name constraints were checked against alternative names only.
                if roots.iter().chain(intermediates).any(constrains_names)
                    || !name.is_some_and(|name| names_host(name.value.value(), &host.to_str()))
                {
                    return Err(CertificateError::NotValidForName.into());
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, der, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key =
            Certificate::from_der(der).and_then(|it| it.tbs_certificate.subject_public_key_info.to_der());
        verify_tls13_signature_with_raw_key(
            message,
            &key.map_err(bad_encoding)?.into(),
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Whether webpki would refuse it as a server's, although it says nothing against that use.
fn is_unusual(leaf: &Certificate) -> x509_cert::der::Result<bool> {
    let fields = &leaf.tbs_certificate;
    let is_authority = fields.get::<BasicConstraints>()?.is_some_and(|(_, constraints)| constraints.ca);
    Ok(fields.version == Version::V1 || (is_authority && fields.get::<ExtendedKeyUsage>()?.is_none()))
}

fn constrains_names(der: &CertificateDer<'_>) -> bool {
    let constraints = Certificate::from_der(der).and_then(|it| it.tbs_certificate.get::<NameConstraints>());
    !matches!(constraints, Ok(None))
}

fn bad_encoding(_: x509_cert::der::Error) -> Error {
    CertificateError::BadEncoding.into()
}

/// A leading `*` stands for exactly one label.
fn names_host(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest.as_bytes()),
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::names_host;

    #[test]
    fn a_wildcard_covers_one_label() {
        assert!(names_host(b"DB.example.com", "db.example.com"));
        assert!(names_host(b"*.example.com", "db.example.com"));
        assert!(!names_host(b"*.example.com", "a.db.example.com"));
        assert!(!names_host(b"*.example.com", "example.com"));
    }
}
