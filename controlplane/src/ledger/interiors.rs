//! Leases on the inside of a carrier. They have no stages, as workers move the riders themselves, and no
//! orphans, as riders without a lease go with their carrier.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nebula_api::{Change, LeaseRow, LeaseState, carrier_of};

use super::{Ledger, Refusal};

/// How long a carrier may be missing from the directory, as it is while it is being recovered.
const CARRIER_PATIENCE: Duration = Duration::from_secs(10);

/// By carrier.
pub(super) type Interiors = BTreeMap<u64, Interior>;

pub(super) struct Interior {
    lease: String,
    missing_since: Option<Instant>,
}

pub(super) fn interior_of(lease: &str) -> Option<(u64, Interior)> {
    Some((carrier_of(lease)?, Interior { lease: lease.to_owned(), missing_since: None }))
}

impl Ledger {
    pub(super) fn lease_interior(
        &mut self,
        id: &str,
        decided_at: Option<u64>,
        worker: &str,
        reason: String,
    ) -> Result<(), Refusal> {
        let held = self.rows.leases.get(id);
        let (carrier, interior) =
            interior_of(id).filter(|_| held.is_some() || self.reports.has_hold(id)).ok_or_else(|| {
                Refusal::Unknown(format!("there is no carrier whose interior {id:?} can be leased"))
            })?;
        let (epoch, manual) = (held.map_or(0, |lease| lease.epoch), decided_at.is_none());
        if decided_at.is_some_and(|decided| decided != epoch) {
            return Err(Refusal::Conflict(format!("{id} is now at epoch {epoch}")));
        }
        let stays = held.is_some_and(|lease| lease.owner.as_deref() == Some(worker));
        self.check_can_lease(worker)?;
        // A new build can give a carrier another label.
        if held.is_none() {
            self.end_interior_of(carrier);
        }
        self.interiors.insert(carrier, interior);
        self.change(Change::Lease(LeaseRow {
            container: id.to_owned(),
            owner: Some(worker.to_owned()),
            target: None,
            epoch: if stays { epoch } else { (epoch + 1).max(self.floors.epoch) },
            state: LeaseState::Active,
            seeded: true,
            reason,
            manual,
            quarantined: false,
            runtime: None,
            retiring: false,
        }));
        Ok(())
    }

    pub(super) fn end_interior_of(&mut self, carrier: u64) {
        if let Some(interior) = self.interiors.remove(&carrier) {
            self.change(Change::LeaseGone(interior.lease));
        }
    }

    pub(super) fn end_interiors_on(&mut self, worker: &str) {
        let is_there =
            |interior: &Interior| self.rows.leases[&interior.lease].owner.as_deref() == Some(worker);
        let there: Vec<u64> =
            self.interiors.iter().filter(|(_, it)| is_there(it)).map(|(id, _)| *id).collect();
        there.into_iter().for_each(|carrier| self.end_interior_of(carrier));
    }

    pub(super) fn end_abandoned_interiors(&mut self, now: Instant) {
        for carrier in self.interiors.keys().copied().collect::<Vec<_>>() {
            let missing = self.directory.is_complete() && self.find(&format!("entity:{carrier}")).is_none();
            let since = &mut self.interiors.get_mut(&carrier).expect("it was just listed").missing_since;
            *since = since.or(Some(now)).filter(|_| missing);
            if since.is_some_and(|since| now - since >= CARRIER_PATIENCE) {
                self.end_interior_of(carrier);
            }
        }
    }
}
