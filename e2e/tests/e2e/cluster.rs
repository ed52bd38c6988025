//! The chart and the operator, on real Kubernetes.

mod install;
