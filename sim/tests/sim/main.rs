//! The mesh's behaviour, end to end. `SIM_SEEDS=N` runs the seeded tests on N seeds each.

mod admission;
mod handover;
mod harness;

mod interest;
mod leases;
mod replication;
mod sessions;
mod stand_in_carriers;
mod stand_in_gateway;
mod stand_in_workers;
mod strain;
mod support;
mod upheaval;
