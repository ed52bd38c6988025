// A ship's movement, as `src/movement/flying.rs` has it.

/** @import { Movement, Vec3 } from "nebula-mesh/client" */
import { add, fromYaw, length, limit, rotate, scale, subtract, yawOf } from "nebula-mesh/client";
import { contact, near, slide, strides, withY } from "./contact.js";
import { HOLD_SIZE } from "./prefabs.js";

const CRUISE = { speed: 20, acceleration: 20 };
const BOOST = { speed: 1000, acceleration: 250 };
const TURN_RATE = 1;
/** The hull is taken for a raft of balls, as high as the hold. */
const BALL_RADIUS = HOLD_SIZE[1] / 2;
/** @type {Vec3[]} */
const BALLS = [-8.3, -5, -1.7, 1.7, 5, 8.3].flatMap((z) => [-3.3, 0, 3.3].map((x) => /** @type {Vec3} */ ([x, 0, z])));

/** @typedef {{thrust: Vec3, turn: number, boost: boolean}} Helm */

/** Its state is its heading. @type {Movement<Helm, number>} */
export const flying = {
  reach: 0,
  hold: () => undefined,
  cross: (heading, turn) => (heading + yawOf(turn)) % (2 * Math.PI),

  write(w, { thrust, turn, boost }) {
    w.vec3(thrust).f32(turn).bool(boost);
  },

  read(r, pose) {
    const [velocity, heading] = [r.vec3(), r.f32()];
    return [{ ...pose, velocity, rotation: fromYaw(heading) }, heading];
  },

  step(pose, lastHeading, { thrust, turn, boost }, { seconds, solids: level }) {
    let { position, velocity } = pose;
    const solids = near(level, position, length(HOLD_SIZE) / 2 + (length(velocity) + BOOST.acceleration) * seconds);
    const heading = (lastHeading + turn * TURN_RATE * seconds) % (2 * Math.PI);
    const rotation = fromYaw(heading);
    const { acceleration } = boost || length(velocity) > 2 * CRUISE.speed ? BOOST : CRUISE;
    const wanted = scale(rotate(rotation, limit(thrust, 1)), (boost ? BOOST : CRUISE).speed);
    velocity = add(velocity, limit(subtract(wanted, velocity), acceleration * seconds));

    const parts = solids.length ? strides(length(velocity) * seconds, BALL_RADIUS * 0.9) : 1;
    for (let part = 0; part < parts; part++) {
      position = add(position, scale(velocity, seconds / parts));
      for (const solid of solids) {
        for (const ball of BALLS) {
          const touch = contact(solid, add(position, rotate(rotation, ball)), 0, BALL_RADIUS);
          if (!touch) continue;
          [position, velocity] = [add(position, scale(touch.normal, touch.depth)), slide(velocity, touch.normal)];
        }
      }
      // Landed, its deck is level with the floor.
      if (position[1] <= BALL_RADIUS) [position, velocity] = [withY(position, BALL_RADIUS), slide(velocity, [0, 1, 0])];
    }
    return [{ ...pose, position, rotation, velocity }, heading];
  },
};
