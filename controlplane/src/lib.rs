//! The nebula-mesh control plane: the ledger, its stores and its HTTP API.
