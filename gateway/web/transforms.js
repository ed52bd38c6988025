// Protocol 30's state entries. Nothing else knows their layout: the view takes an `Update` from any source.

/** @import { ContainerRef, Reader } from "./bytes.js" */
/** @import { Frame, Quat, Vec3 } from "./math.js" */
import { ZERO, clamp, each, fromYaw, multiply, normalize } from "./math.js";

/** @typedef {Frame & {scale: Vec3, velocity: Vec3, angularVelocity: Vec3}} Transform */
/**
 * @typedef {object} Update
 * @property {bigint} netId
 * @property {number} epoch
 * @property {ContainerRef} container
 * @property {boolean} isTeleport
 * @property {{position: Vec3, rotation: number, velocity: Vec3}} [motion] Of the usual entry, with its rotation packed.
 * @property {(previous: Transform) => Transform} apply What it leaves out stays, but velocities become zero.
 */

const [POSITION_SHIFT, ROTATION_SHIFT, SCALE_SHIFT] = [0, 3, 6];
const [ROTATION, VELOCITY, TELEPORT, HALF, QUATERNION, COMPRESSED] = [0x38, 0x200, 0x400, 0x800, 0x1000, 0x2000];
const [ANGULAR_VELOCITY, PRECISE_ROTATION] = [1, 2];
const MOTION = 0x323f;
const RADIANS = Math.PI / 180;

/** @param {Reader} r @returns {Update} */
export function readUpdate(r) {
  const [netId, epoch, container, fields, ext] = [r.u64(), r.u32(), r.container(), r.u16(), r.u8()];
  const number = () => (fields & HALF ? r.f16() : r.f32());
  /** @param {number} shift @returns {(previous: Vec3) => Vec3} */
  const axes = (shift) => {
    const given = [0, 1, 2].map((axis) => ((fields >> (shift + axis)) & 1 ? number() : undefined));
    return (previous) => each(previous, (kept, axis) => given[axis] ?? kept);
  };
  let packed = 0;
  /** @returns {(previous: Quat) => Quat} */
  const turn = () => {
    if (!(fields & ROTATION)) return (previous) => previous;
    if (!(fields & QUATERNION)) {
      const degrees = axes(ROTATION_SHIFT);
      return (previous) => fromEuler(degrees(toEuler(previous)));
    }
    if (!(fields & COMPRESSED)) {
      const whole = normalize([number(), number(), number(), number()]);
      return () => whole;
    }
    packed = ext & PRECISE_ROTATION ? r.u16() * 2 ** 32 + r.u32() : r.u32();
    return () => expandRotation(packed, ext & PRECISE_ROTATION ? 2 ** 15 : 2 ** 10);
  };

  const [position, rotation, scale] = [axes(POSITION_SHIFT), turn(), axes(SCALE_SHIFT)];
  const velocity = fields & VELOCITY ? r.half3() : ZERO;
  const angularVelocity = ext & ANGULAR_VELOCITY ? r.half3() : ZERO;
  /** @param {Transform} previous */
  const apply = (previous) => ({
    position: position(previous.position),
    rotation: rotation(previous.rotation),
    scale: scale(previous.scale),
    velocity,
    angularVelocity,
  });
  const motion = (fields & ~HALF) === MOTION && !ext ? { position: position(ZERO), rotation: packed, velocity } : undefined;
  return { netId, epoch, container, isTeleport: (fields & TELEPORT) !== 0, motion, apply };
}

/** The three smallest components, after the index of the fourth. @param {number} packed */
export function expandRotation(packed, steps = 2 ** 10) {
  const digit = (/** @type {number} */ place) => Math.floor(packed / steps ** place) % steps;
  const parts = [2, 1, 0].map((place) => ((digit(place) / (steps - 1)) * 2 - 1) * Math.SQRT1_2);
  parts.splice(digit(3) & 3, 0, Math.sqrt(Math.max(0, 1 - Math.hypot(...parts) ** 2)));
  return /** @type {Quat} */ (parts);
}

/** Degrees, turning about Z, then X, then Y. @type {(degrees: Vec3) => Quat} */
function fromEuler(degrees) {
  const [x, y, z] = each(degrees, (angle) => angle * RADIANS);
  const pitched = multiply(fromYaw(y), [Math.sin(x / 2), 0, 0, Math.cos(x / 2)]);
  return multiply(pitched, [0, 0, Math.sin(z / 2), Math.cos(z / 2)]);
}

/** @type {(rotation: Quat) => Vec3} */
function toEuler([x, y, z, w]) {
  const sine = clamp(2 * (w * x - y * z), -1, 1);
  const isAtPole = Math.abs(sine) > 0.999999;
  const yaw = isAtPole
    ? Math.atan2(2 * (w * y - x * z), 1 - 2 * (y * y + z * z))
    : Math.atan2(2 * (w * y + x * z), 1 - 2 * (x * x + y * y));
  const roll = isAtPole ? 0 : Math.atan2(2 * (w * z + x * y), 1 - 2 * (x * x + z * z));
  return each([Math.asin(sine), yaw, roll], (angle) => angle / RADIANS);
}
