//! Noticing that a file has been written.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

type Stamp = Option<(SystemTime, u64)>;

pub struct Watched {
    path: PathBuf,
    /// The file's time and length when a change was last reported, and when it was last looked at.
    reported: Stamp,
    seen: Stamp,
}

impl Watched {
    pub fn new(path: PathBuf) -> Self {
        Self { reported: stamp(&path), seen: None, path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// True once it has changed and then been left alone between two calls, and so is not half written.
    pub fn has_changed(&mut self) -> bool {
        let stamp = stamp(&self.path);
        let is_steady = std::mem::replace(&mut self.seen, stamp) == stamp;
        is_steady && stamp.is_some() && std::mem::replace(&mut self.reported, stamp) != stamp
    }
}

fn stamp(path: &Path) -> Stamp {
    // A pipe cannot be read twice.
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
    Some((metadata.modified().ok()?, metadata.len()))
}
