//! Player tokens, peer credentials and OpenID Connect for nebula-mesh.
