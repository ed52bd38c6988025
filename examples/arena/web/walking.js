// A pawn's movement, as `src/movement/walking.rs` has it.

/** @import { Movement, Pose, Solid, Vec3 } from "nebula-mesh/client" */
import { ZERO, add, dot, each, fromYaw, length, limit, place, rotate, scale, subtract, unit } from "nebula-mesh/client";
import { contact, near, slide, strides, withY } from "./contact.js";
import { BODY_HEIGHT, BODY_RADIUS, HOLD_SIZE, PAWN, SHAPES, SHIP } from "./prefabs.js";

export const BUTTONS = { fire: 1, jump: 2, use: 4, grenade: 8 };
const [SPEED, JUMP_SPEED, GRAVITY] = [5, 5, 9.81];
const HALF_SPINE = BODY_HEIGHT / 2 - BODY_RADIUS;
/** The share of its drift that a pawn on the ground keeps for a tick. */
const SKID = 0.85;
const REST_SPEED = 0.05;
/** A surface is ground if its normal points up by this much. */
const LEVEL = 0.7;
const MAX_SHOVE = 0.15;

/** @typedef {{move: Vec3, yaw: number, buttons: number, viewTick: number}} Input */
/** @typedef {{drift: Vec3, isGrounded: boolean, ship: bigint, isAlive: boolean}} Stance */

/** @type {Movement<Input, Stance>} */
export const walking = {
  reach: length(HOLD_SIZE) / 2 + 4,
  hold: (other) => (other.prefab === SHIP ? HOLD_SIZE : undefined),
  cross: (stance, turn) => ({ ...stance, drift: rotate(turn, stance.drift) }),

  write(w, { move, yaw, buttons, viewTick }) {
    w.f32(move[0]).f32(move[2]).f32(yaw).f32(0).u8(buttons).u32(viewTick);
  },

  read: (r, pose) => [pose, { drift: r.vec3(), isGrounded: r.bool(), ship: r.u64(), isAlive: r.bool() }],

  step(pose, stance, input, { seconds, solids, near: others, events }) {
    let { drift, isGrounded } = stance;
    // Whatever its legs cannot account for is the speed of the ship that it has boarded or left.
    if (stance.ship !== pose.carrier) drift = subtract(pose.velocity, limit(withY(pose.velocity, 0), SPEED));
    for (const knock of events("Knock")) [drift, isGrounded] = [add(drift, knock.vec3()), false];
    const reach = BODY_HEIGHT / 2 + MAX_SHOVE + (length(drift) + SPEED + JUMP_SPEED) * seconds;
    const { move, buttons } = stance.isAlive ? input : { move: ZERO, buttons: 0 };
    if (isGrounded) {
      const skid = scale(withY(drift, 0), SKID);
      drift = withY(length(skid) < REST_SPEED ? ZERO : skid, buttons & BUTTONS.jump ? JUMP_SPEED : 0);
    }
    drift = withY(drift, drift[1] - GRAVITY * seconds);

    const stride = scale(add(scale(limit(move, 1), SPEED), drift), seconds);
    const pawns = others.filter(({ replica }) => replica.prefab === PAWN);
    const shoves = pawns.map((other) => shove(subtract(pose.position, other.pose.position), stride));
    const travel = add(stride, limit(shoves.reduce(add, ZERO), MAX_SHOVE));
    const things = others.flatMap((other) => SHAPES[other.replica.prefab]?.map((it) => place(other.pose, it)) ?? []);
    const obstacles = near([...((pose.carrier && SHAPES[SHIP]) || solids), ...things], pose.position, reach);

    const end = sweep(pose, travel, drift, obstacles);
    const moved = scale(subtract(end.position, pose.position), 1 / seconds);
    const velocity = each(moved, (speed) => (Math.abs(speed) < 1e-3 ? 0 : speed));
    const rotation = stance.isAlive ? fromYaw(input.yaw) : pose.rotation;
    return [
      { ...pose, position: end.position, rotation, velocity },
      { ...stance, drift: end.drift, isGrounded: end.isGrounded, ship: pose.carrier },
    ];
  },
};

/** @param {Pose} pose @param {Vec3} travel @param {Vec3} drift @param {Solid[]} solids */
function sweep({ position, carrier }, travel, drift, solids) {
  const parts = solids.length ? strides(length(travel), BODY_RADIUS * 0.9) : 1;
  let isGrounded = false;
  for (let part = 0; part < parts; part++) {
    position = add(position, scale(travel, 1 / parts));
    for (const solid of solids) {
      const touch = contact(solid, position, HALF_SPINE, BODY_RADIUS);
      if (!touch) continue;
      // Ground holds a pawn straight up, or it would creep down every slope.
      const isGround = touch.normal[1] >= LEVEL;
      const away = isGround ? withY(ZERO, 1) : touch.normal;
      position = add(position, scale(away, touch.depth / dot(away, touch.normal)));
      drift = slide(drift, away);
      isGrounded ||= isGround;
    }
    if (!carrier && position[1] <= BODY_HEIGHT / 2) {
      [position, drift, isGrounded] = [withY(position, BODY_HEIGHT / 2), withY(drift, 0), true];
    }
  }
  return { position, drift, isGrounded };
}

/** Two pawns move in the same tick, so each may close only half of their gap. @type {(apart: Vec3, travel: Vec3) => Vec3} */
function shove(apart, travel) {
  const above = Math.max(Math.abs(apart[1]) - 2 * HALF_SPINE, 0);
  const touching = Math.sqrt(Math.max((2 * BODY_RADIUS) ** 2 - above ** 2, 0));
  const [before, after] = [withY(apart, 0), withY(add(apart, travel), 0)];
  const least = Math.min((length(before) + touching) / 2, 2 * touching);
  return scale(unit(after), Math.max(least - length(after), 0));
}
