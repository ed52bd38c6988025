//! The nebula-mesh gateway: one connection for each player.
