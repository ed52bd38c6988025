//! The resources that `dev` runs, read again whenever their file is saved.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use nebula_operator::resources::{DEFAULT_POOL, WorkerPoolSpec};
use nebula_operator::{Desired, DesiredPool};
use nebula_world::{Manifest, Severity};

/// `world validate` has the rest.
const SHOWN_WARNINGS: usize = 5;

pub struct Source {
    path: Option<PathBuf>,
    /// The file's time and length when it was last read, and when it was last looked at.
    read: Option<(SystemTime, u64)>,
    seen: Option<(SystemTime, u64)>,
}

impl Source {
    pub fn open(path: Option<PathBuf>) -> Result<(Self, Desired)> {
        let mut source = Self { path, read: None, seen: None };
        source.read = source.stamp();
        let desired = source.load()?;
        Ok((source, desired))
    }

    /// The file's new contents, once it has changed and then been left alone between two calls, so that one
    /// that is half written is not read.
    pub fn poll(&mut self) -> Option<Result<Desired>> {
        let stamp = self.stamp();
        let steady = std::mem::replace(&mut self.seen, stamp) == stamp;
        (steady && stamp.is_some() && stamp != self.read).then(|| {
            self.read = stamp;
            self.load()
        })
    }

    fn stamp(&self) -> Option<(SystemTime, u64)> {
        // A pipe cannot be read twice.
        let metadata = self.path.as_ref()?.metadata().ok().filter(|metadata| metadata.is_file())?;
        Some((metadata.modified().ok()?, metadata.len()))
    }

    fn load(&self) -> Result<Desired> {
        let manifest = match &self.path {
            Some(path) => Manifest::read(path)?,
            None => Manifest::parse("the built-in world", nebula_arena::WORLD.into())?,
        };
        let mut desired = Desired::from_manifest(&manifest)?;
        let findings = desired.world.iter().flat_map(|world| manifest.place(world.review()));
        for warning in findings.filter(|it| it.finding.severity == Severity::Warning).take(SHOWN_WARNINGS) {
            eprintln!("{warning}");
        }
        if desired.pools.is_empty() {
            let two_workers = WorkerPoolSpec { replicas: 2, ..WorkerPoolSpec::default() };
            desired.pools.insert(DEFAULT_POOL.into(), DesiredPool::new(two_workers));
        }
        Ok(desired)
    }
}
