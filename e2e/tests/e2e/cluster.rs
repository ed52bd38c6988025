//! The chart and the operator, on real Kubernetes.

mod install;
mod neighbours;
mod operator;
mod rendering;
mod upgrade;
