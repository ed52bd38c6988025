//! Performs the archive's jobs for one term, in a task of its own.

use std::time::Duration;

use anyhow::{Result, anyhow};
use prometheus::{Histogram, IntCounter};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::leader::Input;
use crate::archive::{Archive, Deposed, Done, EntityStore, Job};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const JOB_TIMEOUT: Duration = Duration::from_secs(20);

/// A job of the ledger's has no other reader for its result.
pub type Request = (Job, Option<oneshot::Sender<Done>>);

pub struct Clerk<S> {
    pub store: S,
    pub archive: Archive,
    pub inputs: mpsc::Sender<Input>,
    pub job_seconds: Histogram,
    pub errors: IntCounter,
}

impl<S: EntityStore> Clerk<S> {
    /// Fails when this term can save no more.
    pub async fn work(mut self, mut requests: mpsc::Receiver<Request>) -> Result<()> {
        while let Some((job, reader)) = requests.recv().await {
            let started = Instant::now();
            let done = self.insist(&job).await?;
            self.job_seconds.observe(started.elapsed().as_secs_f64());
            match reader {
                Some(reader) => drop(reader.send(done)),
                None => drop(self.inputs.send(Input::Archived(done)).await),
            }
        }
        Ok(())
    }

    async fn insist(&mut self, job: &Job) -> Result<Done> {
        let mut logged = String::new();
        loop {
            let attempt = timeout(JOB_TIMEOUT, self.archive.perform(&mut self.store, job)).await;
            match attempt.unwrap_or_else(|_| Err(anyhow!("no answer in {JOB_TIMEOUT:?}"))) {
                Err(error) if !error.is::<Deposed>() => {
                    self.errors.inc();
                    let cause = format!("{error:#}");
                    if cause != logged {
                        tracing::warn!("saves are waiting: {cause}");
                        logged = cause;
                    }
                    sleep(RETRY_INTERVAL).await;
                }
                outcome => return outcome,
            }
        }
    }
}
