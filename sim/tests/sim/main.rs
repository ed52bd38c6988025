//! The mesh's behaviour, end to end. `SIM_SEEDS=N` runs the seeded tests on N seeds each.

mod admission;
mod backend;
mod carriers;
mod chaos;
mod failover;
mod handover;
mod harness;
mod interest;
mod leases;
mod letters;
mod levels;
mod market;
mod outages;
mod replication;
mod saving;
mod sessions;
mod shots;
mod stand_in_carriers;
mod stand_in_gateway;
mod stand_in_workers;
mod staying;
mod strain;
mod support;
mod unsaved;
mod upheaval;
mod yard;
