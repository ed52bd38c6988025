//! The chart and the operator, on real Kubernetes.

mod install;
mod neighbours;
mod upgrade;
mod operator;
mod rendering;
