// Keeping round things out of solids, as `src/movement/contact.rs` does.

/** @import { Solid, Vec3 } from "nebula-mesh/client" */
import { add, clamp, distance, dot, each, length, limit, scale } from "nebula-mesh/client";
import { subtract, toInner, toOuter, unit } from "nebula-mesh/client";

const MAX_STRIDES = 64;

/** @type {(vector: Vec3, y: number) => Vec3} */
export const withY = ([x, , z], y) => [x, y, z];

/** @type {(solids: Solid[], center: Vec3, reach: number) => Solid[]} */
export const near = (solids, center, reach) =>
  solids.filter((solid) => distance(solid.position, center) <= reach + length(solid.size) / 2 + solid.radius);

/** The parts to cut a move into, so that none is longer than `stride`. @type {(way: number, stride: number) => number} */
export const strides = (way, stride) => clamp(Math.ceil(way / stride), 1, MAX_STRIDES);

/** What is left of a velocity that slides along a surface. @type {(velocity: Vec3, normal: Vec3) => Vec3} */
export const slide = (velocity, normal) => subtract(velocity, scale(normal, Math.min(dot(velocity, normal), 0)));

/** How an upright capsule overlaps a solid. `halfSpine` is from its centre to the centre of either end.
 * @param {Solid} solid @param {Vec3} center @param {number} halfSpine @param {number} radius */
export function contact(solid, center, halfSpine, radius) {
  const nearest = withY(center, clamp(closest(solid, center)[1], center[1] - halfSpine, center[1] + halfSpine));
  const depth = radius - gap(solid, nearest);
  return depth > 0 ? { normal: wayOut(solid, nearest), depth } : undefined;
}

/** To the surface, and negative inside. @type {(solid: Solid, point: Vec3) => number} */
function gap(solid, point) {
  const beyond = each(toInner(solid, point), (value, axis) => Math.abs(value) - solid.size[axis] / 2);
  const farthest = Math.max(...beyond);
  return (farthest <= 0 ? farthest : length(each(beyond, (value) => Math.max(value, 0)))) - solid.radius;
}

/** @type {(solid: Solid, point: Vec3) => Vec3} */
function closest(solid, point) {
  const local = toInner(solid, point);
  const core = each(local, (value, axis) => clamp(value, -solid.size[axis] / 2, solid.size[axis] / 2));
  const offset = subtract(local, core);
  return length(offset) <= solid.radius ? point : toOuter(solid, add(core, limit(offset, solid.radius)));
}

/** @type {(solid: Solid, point: Vec3) => Vec3} */
function wayOut(solid, point) {
  const nudged = (/** @type {number} */ along) => each(point, (value, axis) => value + (axis === along ? 0.001 : 0));
  const outward = subtract(point, closest(solid, point));
  const slope = length(outward) ? outward : each(point, (_, axis) => gap(solid, nudged(axis)) - gap(solid, point));
  return length(slope) ? unit(slope) : [0, 1, 0];
}
