//! What the game's back end can change: `setting set damage 50`, and `command send player:ID Award`.

use std::ops::RangeInclusive;

use nebula::{Call, Game, Value};

use crate::{Pawn, Rules};

pub const DAMAGES: RangeInclusive<f32> = 0.0..=100.0;

#[derive(Value)]
pub struct Settings {
    /// The health that a shot takes.
    pub damage: f32,
}

/// Adds to a player's score.
#[derive(Value)]
struct Award {
    kills: u16,
}

impl Call for Award {
    const METHOD: &'static str = "Award";
}

pub fn register(game: Game, rules: &Rules) -> Game {
    let check = |settings: &Settings| match DAMAGES.contains(&settings.damage) {
        true => Ok(()),
        false => Err("damage must be from 0 to 100".into()),
    };
    game.settings(Settings { damage: rules.damage }, check).on_command(|pawn: &mut Pawn, _, award: Award| {
        pawn.kills = pawn.kills.checked_add(award.kills).ok_or("the score is full")?;
        Ok(())
    })
}
