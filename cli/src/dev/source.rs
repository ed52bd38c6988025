//! The resources that `dev` runs, read again whenever their file is saved.

use std::path::PathBuf;

use anyhow::Result;
use nebula_operator::resources::{DEFAULT_POOL, WorkerPoolSpec};
use nebula_operator::{Desired, DesiredPool};
use nebula_world::{Manifest, Severity};

use super::watched::Watched;

/// `world validate` has the rest.
const SHOWN_WARNINGS: usize = 5;

pub struct Source {
    file: Option<Watched>,
}

impl Source {
    pub fn open(path: Option<PathBuf>) -> Result<(Self, Desired)> {
        let source = Self { file: path.map(Watched::new) };
        let desired = source.load()?;
        Ok((source, desired))
    }

    /// The file's new contents, if it has been saved.
    pub fn poll(&mut self) -> Option<Result<Desired>> {
        self.file.as_mut()?.has_changed().then(|| self.load())
    }

    fn load(&self) -> Result<Desired> {
        let manifest = match &self.file {
            Some(file) => Manifest::read(file.path())?,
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
