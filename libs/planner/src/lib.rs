//! Container placement and pool scaling for nebula-mesh, as pure functions.
