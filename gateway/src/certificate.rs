//! The certificate that encrypted clients pin.

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use nebula_transport::ServerIdentity;

/// Reads the certificate at `path`, making it first if there is none.
pub fn load_or_create(path: &Path) -> Result<ServerIdentity> {
    if !path.exists() {
        create(path).with_context(|| format!("cannot create the certificate {}", path.display()))?;
    }
    let pem = std::fs::read_to_string(path).map_err(anyhow::Error::from);
    pem.and_then(|pem| Ok(ServerIdentity::from_pem(&pem)?))
        .with_context(|| format!("cannot use the certificate {}", path.display()))
}

/// Gateways that start together all end up with the first one's certificate.
fn create(path: &Path) -> Result<()> {
    let mut file =
        tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().context("it has no directory")?)?;
    file.write_all(ServerIdentity::generate().to_pem().as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error.into()),
        _ => Ok(()),
    }
}
