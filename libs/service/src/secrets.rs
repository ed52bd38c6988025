//! Secrets that can change under a running process.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nebula_auth::Keyring;
use tokio::sync::watch;

/// Kubernetes swaps a symbolic link to update a mounted Secret, which reading the path again always notices.
const REREAD_INTERVAL: Duration = Duration::from_millis(500);

/// The keyring in `file` or, without a file, in `value`. The file is watched, and an edit that leaves it
/// unusable is logged and ignored.
pub fn watch_secret(
    what: &str,
    value: Option<String>,
    file: Option<PathBuf>,
) -> Result<watch::Receiver<Keyring>> {
    let Some(file) = file else {
        let Some(value) = value else { bail!("no {what} was given") };
        return Ok(watch::channel(parse(what, &value)?).1);
    };
    let mut text = read(what, &file)?;
    let (sender, receiver) = watch::channel(parse(what, &text).with_context(|| file.display().to_string())?);
    let what = what.to_owned();
    std::thread::Builder::new().name("secret".to_owned()).spawn(move || {
        while !sender.is_closed() {
            std::thread::sleep(REREAD_INTERVAL);
            let latest = read(&what, &file).unwrap_or_default();
            if latest == text {
                continue;
            }
            text = latest;
            match parse(&what, &text) {
                Ok(keyring) => {
                    sender.send_replace(keyring);
                    tracing::info!("the {what} changed");
                }
                Err(error) => {
                    tracing::warn!(file = %file.display(), "keeping the previous {what}: {error:#}")
                }
            }
        }
    })?;
    Ok(receiver)
}

fn read(what: &str, file: &Path) -> Result<String> {
    std::fs::read_to_string(file).with_context(|| format!("cannot read the {what} from {}", file.display()))
}

fn parse(what: &str, text: &str) -> Result<Keyring> {
    Keyring::parse(text.trim_start_matches('\u{feff}')).with_context(|| format!("the {what} is not usable"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "old-secret-of-a-decent-length-0123456789";
    const NEW: &str = "new-secret-of-a-decent-length-0123456789";

    #[tokio::test]
    async fn an_edited_file_is_read_again() {
        let dir = tempfile::tempdir().unwrap();
        let (file, next) = (dir.path().join("token"), dir.path().join("next"));
        std::fs::write(&file, format!("\u{feff}{OLD}\r\n")).unwrap();
        let mut secret = watch_secret("mesh token", None, Some(file.clone())).unwrap();
        assert_eq!(secret.borrow().primary(), OLD);

        std::fs::write(&next, format!("{NEW}\n{OLD}\n")).unwrap();
        std::fs::rename(next, file).unwrap();
        secret.changed().await.unwrap();
        assert_eq!(secret.borrow().primary(), NEW);
        assert!(secret.borrow().accepts(OLD));
    }

    #[test]
    fn a_missing_file_is_named() {
        let Err(error) = watch_secret("mesh token", None, Some("/no/such/token".into())) else { panic!() };
        assert_eq!(error.to_string(), "cannot read the mesh token from /no/such/token");
    }
}
