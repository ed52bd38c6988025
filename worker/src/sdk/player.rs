//! Who is playing.

use nebula_wire::{Claims, DecodeError, Reader, SpawnPlayer, Wire, Writer};

/// A player's session. It stays the same across reconnects; [`Player::identity`] stays the same for good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PlayerId(pub u64);

impl Wire<'_> for PlayerId {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        r.get().map(Self)
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.0);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Player {
    pub id: PlayerId,
    /// Chosen by the client, unless the gateway takes it from a verified token.
    pub name: String,
    pub identity: String,
    pub is_bot: bool,
    pub(crate) claims: Claims,
}

impl Player {
    /// A claim of the player's verified OpenID token, if the gateway forwards it.
    pub fn claim(&self, name: &str) -> Option<&str> {
        self.claims.0.iter().find(|claim| claim.name == name).map(|claim| claim.value.as_str())
    }

    pub(crate) fn as_claim(&self) -> SpawnPlayer {
        let Self { id: PlayerId(client_id), name, identity, is_bot, claims } = self.clone();
        SpawnPlayer { client_id, name, identity, is_bot, claims, ..SpawnPlayer::default() }
    }

    pub(crate) fn claiming(claim: &SpawnPlayer) -> Self {
        let SpawnPlayer { client_id, name, identity, is_bot, claims, .. } = claim.clone();
        Self { id: PlayerId(client_id), name, identity, is_bot, claims }
    }
}
