// Vectors, rotations and poses. Metres, Y up. No function changes its arguments.

/** @typedef {[number, number, number]} Vec3 */
/** @typedef {[number, number, number, number]} Quat x, y, z, w */
/** @typedef {{position: Vec3, rotation: Quat}} Frame Where one space lies in another. */
/**
 * A place and a motion in a scope or, if `carrier` is not 0, inside that entity.
 * @typedef {Frame & {velocity: Vec3, scope: bigint, carrier: bigint}} Pose
 */

/** @type {Vec3} */
export const ZERO = [0, 0, 0];
/** @type {Frame} */
export const IDENTITY = { position: ZERO, rotation: [0, 0, 0, 1] };

/** @type {(a: Vec3, change: (value: number, axis: number) => number) => Vec3} */
export const each = (a, change) => [change(a[0], 0), change(a[1], 1), change(a[2], 2)];
/** @type {(a: Vec3, b: Vec3) => Vec3} */
export const add = (a, b) => [a[0] + b[0], a[1] + b[1], a[2] + b[2]];
/** @type {(a: Vec3, b: Vec3) => Vec3} */
export const subtract = (a, b) => [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
/** @type {(a: Vec3, factor: number) => Vec3} */
export const scale = (a, factor) => [a[0] * factor, a[1] * factor, a[2] * factor];
/** @type {(a: Vec3, b: Vec3) => number} */
export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
/** @type {(a: Vec3, b: Vec3) => Vec3} */
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
/** @type {(a: Vec3) => number} */
export const length = (a) => Math.sqrt(dot(a, a));
/** @type {(a: Vec3, b: Vec3) => number} */
export const distance = (a, b) => length(subtract(a, b));
/** @type {(a: Vec3, most: number) => Vec3} */
export const limit = (a, most) => (length(a) > most ? scale(a, most / length(a)) : a);
/** @type {(a: Vec3) => Vec3} */
export const unit = (a) => (length(a) > 0 ? scale(a, 1 / length(a)) : ZERO);
/** @type {(a: Vec3, b: Vec3, part: number) => Vec3} */
export const lerp = (a, b, part) => add(a, scale(subtract(b, a), part));
/** @type {(value: number, least: number, most: number) => number} */
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/** @type {(q: Quat) => Quat} */
export const conjugate = ([x, y, z, w]) => [-x, -y, -z, w];

/** @type {(a: Quat, b: Quat) => Quat} */
export const multiply = ([ax, ay, az, aw], [bx, by, bz, bw]) => [
  aw * bx + ax * bw + ay * bz - az * by,
  aw * by - ax * bz + ay * bw + az * bx,
  aw * bz + ax * by - ay * bx + az * bw,
  aw * bw - ax * bx - ay * by - az * bz,
];

/** @type {(q: Quat) => Quat} */
export function normalize(q) {
  const size = Math.hypot(...q);
  return size > 0 ? [q[0] / size, q[1] / size, q[2] / size, q[3] / size] : IDENTITY.rotation;
}

/** @type {(q: Quat, v: Vec3) => Vec3} */
export function rotate([x, y, z, w], v) {
  const twice = scale(cross([x, y, z], v), 2);
  return add(add(v, scale(twice, w)), cross([x, y, z], twice));
}

/** Yaw 0 faces +Z, and a quarter turn faces +X. @type {(yaw: number) => Quat} */
export const fromYaw = (yaw) => [0, Math.sin(yaw / 2), 0, Math.cos(yaw / 2)];

/** @type {(q: Quat) => number} */
export function yawOf(q) {
  const [x, , z] = rotate(q, [0, 0, 1]);
  return Math.atan2(x, z);
}

/** @type {(frame: Frame, point: Vec3) => Vec3} */
export const toOuter = (frame, point) => add(frame.position, rotate(frame.rotation, point));
/** @type {(frame: Frame, point: Vec3) => Vec3} */
export const toInner = (frame, point) => rotate(conjugate(frame.rotation), subtract(point, frame.position));
/** @type {(frame: Frame) => Frame} */
export const invert = (frame) => ({ position: toInner(frame, ZERO), rotation: conjugate(frame.rotation) });

/** Something placed in `outer`, as seen from outside. @type {<T extends Frame>(outer: Frame, inner: T) => T} */
export const place = (outer, inner) => ({
  ...inner,
  position: toOuter(outer, inner.position),
  rotation: multiply(outer.rotation, inner.rotation),
});

/** A rider's pose as seen from outside its carrier. @type {(pose: Pose, carrier: Pose) => Pose} */
export const outOf = (pose, carrier) => ({
  ...place(carrier, pose),
  velocity: add(carrier.velocity, rotate(carrier.rotation, pose.velocity)),
  scope: carrier.scope,
  carrier: carrier.carrier,
});

/** The inverse of {@link outOf}. @type {(pose: Pose, carrier: Pose, id: bigint) => Pose} */
export const within = (pose, carrier, id) => ({
  ...place(invert(carrier), pose),
  velocity: rotate(conjugate(carrier.rotation), subtract(pose.velocity, carrier.velocity)),
  scope: 0n,
  carrier: id,
});

/** @type {(a: Pose, b: Pose) => boolean} */
export const sharesSpace = (a, b) => a.carrier === b.carrier && a.scope === b.scope;

/** @type {(pose: Pose, seconds: number) => Pose} */
export const coast = (pose, seconds) => ({ ...pose, position: add(pose.position, scale(pose.velocity, seconds)) });

/** Between two poses in one space. @type {(a: Pose, b: Pose, part: number) => Pose} */
export function blend(a, b, part) {
  const [p, q] = [a.rotation, b.rotation];
  const weight = p[0] * q[0] + p[1] * q[1] + p[2] * q[2] + p[3] * q[3] < 0 ? -part : part;
  const rotation = /** @type {Quat} */ (p.map((value, index) => value * (1 - part) + q[index] * weight));
  return { ...b, position: lerp(a.position, b.position, part), rotation: normalize(rotation) };
}
