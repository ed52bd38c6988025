//! What a bot that knows the world adds to walking: prediction and, when asked, a fight.

use std::sync::Arc;

use nebula::Prefab;
use nebula_arena::prediction::Walking;
use nebula_arena::{FIRE, GRENADE, Input, JUMP, Pawn, USE};
use nebula_client::wire::Now;
use nebula_client::wire::glam::Vec3;
use nebula_client::{Client, Event, Interpolator, Pose, Predictor};
use nebula_world::World;

use super::report::Tally;

/// In metres. A smaller error is not seen.
const NOTICEABLE: f64 = 0.05;
const SIGHT_METRES: f64 = 30.0;
/// In radians. Bots that never miss leave nobody alive to walk.
const TREMOR: f32 = 0.08;

pub struct Senses {
    world: Arc<World>,
    predictor: Predictor<Walking>,
    /// Only a fighter needs to know where others are drawn.
    scene: Option<Interpolator>,
}

impl Senses {
    pub fn new(world: Arc<World>, fights: bool) -> Self {
        let predictor = Predictor::pawn(Walking::new(world.clone()));
        Self { world, predictor, scene: fights.then(Interpolator::default) }
    }

    pub fn observe(&mut self, now: Now, event: &Event<'_>) {
        self.predictor.handle(event);
        if let Some(scene) = &mut self.scene {
            scene.handle(now, event);
        }
    }

    /// Sends a walker's input, with a fighter's aim and buttons added.
    pub fn act(&mut self, now: Now, client: &mut Client, walk: Input, tally: &mut Tally) {
        self.scene.iter_mut().for_each(|scene| scene.advance(now));
        let input = self.fight(client, walk).unwrap_or(walk);
        self.predictor.advance(now, client, |_| input);
        let verdicts = self.predictor.verdicts();
        tally.predictions += verdicts.len() as u64;
        tally.corrections += verdicts.iter().filter(|verdict| verdict.error > NOTICEABLE).count() as u64;
    }

    fn fight(&self, client: &Client, walk: Input) -> Option<Input> {
        let (scene, (own, _)) = (self.scene.as_ref()?, self.predictor.present()?);
        // Aboard, `USE` would take the helm, and aim is along the ship's axes.
        if own.carrier.is_some() {
            return None;
        }
        let now_and_then =
            |button, seconds: f64| if rand::random_bool(1.0 / 60.0 / seconds) { button } else { 0 };
        let is_blocked = own.velocity.length() < 1.0;
        let buttons = now_and_then(JUMP, 10.0) | if is_blocked { now_and_then(USE, 0.3) } else { 0 };
        let input = Input { buttons, view_tick: scene.view_tick()?, ..walk };
        let Some(line) = self.line_to_enemy(client, scene, own) else { return Some(input) };
        let aimed = Input {
            buttons: buttons | now_and_then(FIRE, 0.7) | now_and_then(GRENADE, 20.0),
            ..input.aimed(line)
        };
        Some(Input { yaw: aimed.yaw + rand::random_range(-TREMOR..TREMOR), ..aimed })
    }

    /// To the nearest living player, unless a wall is between.
    fn line_to_enemy(&self, client: &Client, scene: &Interpolator, own: &Pose) -> Option<Vec3> {
        let (view, me) = (client.view(), client.view().pawn()?.net_id);
        let is_alive =
            |vars: &[u8]| vars.first_chunk().is_some_and(|health| f32::from_le_bytes(*health) > 0.0);
        let enemies =
            view.replicas().filter(|it| it.prefab_id == Pawn::ID && it.net_id != me && is_alive(&it.vars));
        let lines = enemies.filter_map(|enemy| Some(scene.pose(view, enemy.net_id)?.position - own.position));
        let line =
            lines.min_by(|a, b| a.length().total_cmp(&b.length())).filter(|it| it.length() < SIGHT_METRES)?;
        self.world.cast(own.position, line.try_normalize()?, line.length()).is_none().then(|| line.as_vec3())
    }
}
