//! The nebula-mesh operator: runs workers and places containers on them.
