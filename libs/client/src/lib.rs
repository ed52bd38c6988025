//! A Rust client for nebula-mesh and Nebula protocol 30.
