//! A dungeon for each party. The world has the portal and the template, so all that is left is who is in which party.

use nebula::{Access, Game, Player};

pub fn register(game: Game) -> Game {
    game.on_portal(|visitor| match visitor.player.and_then(party) {
        Some(party) => Access::Enter(party.to_lowercase()),
        None => Access::Shut,
    })
}

/// `red` for a player who is named `[red] Ada`. A game with accounts would read a [claim](Player::claim) instead.
fn party(player: &Player) -> Option<&str> {
    Some(player.name.strip_prefix('[')?.split_once(']')?.0.trim())
}
