//! The tree of nested containers that makes a nebula-mesh world.
