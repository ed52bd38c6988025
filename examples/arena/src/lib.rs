//! The sample game of nebula-mesh.
