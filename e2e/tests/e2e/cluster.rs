//! The chart and the operator, on real Kubernetes.

mod failover;
mod install;
mod neighbours;
mod operator;
mod rendering;
mod upgrade;
