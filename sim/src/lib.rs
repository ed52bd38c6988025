//! The whole of nebula-mesh on a simulated clock and network.
