//! The end-to-end suites. Each module is one argument of `e2e/run`.

#![allow(clippy::disallowed_methods, reason = "these tests run on real time")]

mod browser;
mod cluster;
mod conformance;
mod dev;
mod postgres;
