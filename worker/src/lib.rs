//! The nebula-mesh game SDK and the worker that runs it.
