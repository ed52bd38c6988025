//! Becoming the leader, through the store's leadership row.
//!
//! A leader changes the row at least twice a second. A standby times how long it stays the same on its own
//! clock. A takeover that comes too soon is safe all the same, as the store fences the old leader.

use std::time::Duration;

use anyhow::{Context, Result};
use nebula_wire::Now;
use tokio::time::{Instant, sleep, timeout};

use super::leader::probe;
use super::{Instance, Route};
use crate::ledger::{ProbeResult, next_term};
use crate::records::Saved;
use crate::store::{Edits, Leadership, NewerSchema, Store};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const STORE_TIMEOUT: Duration = Duration::from_secs(8);

impl Instance {
    /// Returns once this instance leads. A store that has not worked yet is given up on after `patience`.
    pub(super) async fn campaign(
        &self,
        store: &mut impl Store,
        patience: Option<Duration>,
    ) -> Result<(Leadership, Saved)> {
        let mut deadline = patience.map(|patience| Instant::now() + patience);
        let mut logged = String::new();
        loop {
            let error = match self.stand_by(store, &mut deadline).await {
                Ok(won) => return Ok(won),
                Err(error) => error,
            };
            if error.is::<NewerSchema>() || deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Err(error);
            }
            self.metrics.store_errors.inc();
            let message = format!("cannot use {store}: {error:#}");
            if message != logged {
                tracing::warn!("{message}");
                self.set_route(Route::Nowhere(message.clone()));
                logged = message;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn stand_by(
        &self,
        store: &mut impl Store,
        deadline: &mut Option<Instant>,
    ) -> Result<(Leadership, Saved)> {
        self.in_time(store.migrate()).await?;
        let mut seen = self.in_time(store.leadership()).await?;
        let mut since = Instant::now();
        let mut followed = None;
        loop {
            if since.elapsed() > self.commit_limit() * 4 / 3 || self.is_vacant(&seen).await {
                let won = Leadership {
                    term: next_term(seen.term, Now::real().wall),
                    commit_number: seen.commit_number,
                    leader_id: Some(self.id.clone()),
                    leader_address: Some(self.address),
                };
                // A newer build may have changed the schema while this one stood by.
                self.in_time(store.migrate()).await?;
                if self.in_time(store.advance(&seen, &won, &Edits::default())).await? {
                    let saved = self.in_time(store.load(&won)).await?;
                    return Ok((won, saved));
                }
            } else if followed != Some(seen.term) {
                (followed, *deadline) = (Some(seen.term), None);
                tracing::info!(leader = seen.leader_id, term = seen.term, "standing by");
                self.set_route(match seen.leader_address.filter(|address| *address != self.address) {
                    Some(address) => Route::Leader(address),
                    None => Route::Nowhere(
                        "the leader gives this instance's address as its own; check --advertise".to_owned(),
                    ),
                });
            }
            sleep(POLL_INTERVAL).await;
            let latest = self.in_time(store.leadership()).await?;
            if latest != seen {
                (seen, since) = (latest, Instant::now());
            }
        }
    }

    /// The last leader resigned, or was this instance or the process that it replaces.
    async fn is_vacant(&self, leadership: &Leadership) -> bool {
        let Some(address) = leadership.leader_address else { return true };
        leadership.leader_id.as_ref() == Some(&self.id)
            && (address == self.address || probe(address).await == ProbeResult::Refused)
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.health.mark_alive();
        timeout(STORE_TIMEOUT, work).await.ok().with_context(|| format!("no answer in {STORE_TIMEOUT:?}"))?
    }
}
