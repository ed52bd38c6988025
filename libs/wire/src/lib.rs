//! Nebula protocol 30: message types and codecs.
