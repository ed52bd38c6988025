//! LiteNetLib 1.2.0, the encryption envelope and batched UDP sockets.
