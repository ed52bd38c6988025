//! The directory in which a development mesh keeps everything.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nebula_api::DevManifest;

const MANIFEST: &str = "dev.json";

pub struct DataDir {
    root: PathBuf,
    /// Kept between runs, because it also signs the players' identities.
    pub token: String,
    _lock: File,
}

impl DataDir {
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = || format!("cannot use {} as the data directory", path.display());
        let root = std::path::absolute(path).with_context(unusable)?;
        DirBuilder::new().recursive(true).mode(0o700).create(root.join("logs")).with_context(unusable)?;
        let lock = File::create(root.join("dev.lock")).with_context(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another `nebula-mesh dev` is using {}; stop it, or pass --data-dir", path.display())
            }
            locked => locked.with_context(unusable)?,
        }

        let saved = fs::read_to_string(root.join("token")).unwrap_or_default();
        let mut directory = Self { root, token: saved.trim().to_owned(), _lock: lock };
        if directory.token.is_empty() {
            directory.token = hex::encode(rand::random::<[u8; 32]>());
            directory.write_private("token", directory.token.as_bytes())?;
        }
        directory.withdraw();
        directory.clear_logs().with_context(unusable)?;
        Ok(directory)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn log(&self, id: &str) -> PathBuf {
        self.root.join("logs").join(format!("{id}.nebula.log"))
    }

    pub fn publish(&self, manifest: &DevManifest) -> Result<()> {
        self.write_private(MANIFEST, &serde_json::to_vec_pretty(manifest)?)
    }

    /// Scripts take the file to mean that players can join.
    pub fn withdraw(&self) {
        fs::remove_file(self.path(MANIFEST)).ok();
    }

    /// Workers get new names in every run, so their logs would pile up.
    fn clear_logs(&self) -> std::io::Result<()> {
        for entry in fs::read_dir(self.root.join("logs"))? {
            let path = entry?.path();
            if path.to_string_lossy().ends_with(".nebula.log") {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// Replaces the file in one step, so that nobody reads half of it.
    fn write_private(&self, name: &str, contents: &[u8]) -> Result<()> {
        let (path, draft) = (self.path(name), self.path(&format!("{name}.new")));
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft);
        let written =
            file.and_then(|mut file| file.write_all(contents)).and_then(|()| fs::rename(&draft, &path));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}
