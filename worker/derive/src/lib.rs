//! Derive macros of the nebula-mesh game SDK.
