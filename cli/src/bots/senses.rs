//! What a bot that knows the world adds to walking: prediction and, when asked, a fight.

use std::sync::Arc;

use nebula::Prefab;
use nebula_arena::prediction::Walking;
use nebula_arena::{FIRE, GRENADE, Input, JUMP, Pawn, USE};
use nebula_client::wire::Now;
use nebula_client::wire::glam::DVec3;

use nebula_client::{Client, Event, Predictor, Replica};
use nebula_world::World;

use super::report::Tally;

/// In metres. A smaller error is not seen.
const NOTICEABLE: f64 = 0.05;
const SIGHT_METRES: f64 = 30.0;
/// Between looks for a target, on average. Looking on every tick would cost more than all else that a bot does.
const TICKS_A_LOOK: u32 = 15;
/// In radians. Bots that never miss leave nobody alive to walk.
const TREMOR: f32 = 0.08;

pub struct Senses {
    world: Arc<World>,
    predictor: Predictor<Walking>,
    fights: bool,
    target: Option<u64>,
}

impl Senses {
    pub fn new(world: Arc<World>, fights: bool) -> Self {
        let predictor = Predictor::pawn(Walking::new(world.clone()));
        Self { world, predictor, fights, target: None }
    }

    pub fn observe(&mut self, event: &Event<'_>) {
        self.predictor.handle(event);
    }

    /// Sends a walker's input, with a fighter's aim and buttons added.
    pub fn act(&mut self, now: Now, client: &mut Client, walk: Input, tally: &mut Tally) {
        let input = self.fight(client, walk).unwrap_or(walk);
        self.predictor.advance(now, client, |_| input);
        let verdicts = self.predictor.verdicts();
        tally.predictions += verdicts.len() as u64;
        tally.corrections += verdicts.iter().filter(|verdict| verdict.error > NOTICEABLE).count() as u64;
    }

    fn fight(&mut self, client: &Client, walk: Input) -> Option<Input> {
        let (own, _) = self.predictor.present().filter(|_| self.fights)?;
        // Aboard, `USE` would take the helm, and aim is along the ship's axes.
        if own.carrier.is_some() {
            return None;
        }
        let now_and_then =
            |button, seconds: f64| if rand::random_bool(1.0 / 60.0 / seconds) { button } else { 0 };
        let is_blocked = own.velocity.length() < 1.0;
        let buttons = now_and_then(JUMP, 10.0) | if is_blocked { now_and_then(USE, 0.3) } else { 0 };
        let (input, own, view) = (Input { buttons, ..walk }, own.position, client.view());
        if rand::random_ratio(1, TICKS_A_LOOK) {
            self.target = self.nearest_enemy(client, own);
        }
        let target = self.target.and_then(|target| view.replica(target)).filter(|target| is_alive(target));
        let Some(target) = target else { return Some(input) };
        // It aims where the target was last reported, and the worker rewinds to that tick.
        let (line, view_tick) =
            ((view.world_position(target)? - own).as_vec3(), target.tick.unwrap_or(walk.view_tick));
        let aimed = Input {
            buttons: buttons | now_and_then(FIRE, 0.7) | now_and_then(GRENADE, 20.0),
            view_tick,
            ..input.aimed(line)
        };
        Some(Input { yaw: aimed.yaw + rand::random_range(-TREMOR..TREMOR), ..aimed })
    }

    /// The nearest living player, unless a wall is between.
    fn nearest_enemy(&self, client: &Client, own: DVec3) -> Option<u64> {
        let (view, me) = (client.view(), client.view().pawn()?.net_id);
        let enemies =
            view.replicas().filter(|it| it.prefab_id == Pawn::ID && it.net_id != me && is_alive(it));
        let lines = enemies.filter_map(|enemy| Some((enemy.net_id, view.world_position(enemy)? - own)));
        let (enemy, line) = lines.min_by(|a, b| a.1.length().total_cmp(&b.1.length()))?;
        let is_seen = line.length() < SIGHT_METRES
            && self.world.cast(own, line.try_normalize()?, line.length()).is_none();
        is_seen.then_some(enemy)
    }
}

fn is_alive(pawn: &Replica) -> bool {
    pawn.vars.first_chunk().is_some_and(|health| f32::from_le_bytes(*health) > 0.0)
}
