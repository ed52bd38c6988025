//! `nebula-mesh dev`, and the operator's behaviour where local processes are enough to show it.

mod lifecycle;
mod scaling;
