// What the page must know of the arena's prefabs.

/** @import { Replica, Solid, Vec3 } from "nebula-mesh/client" */
import { IDENTITY, Reader, ZERO } from "nebula-mesh/client";

export const [PAWN, NPC, GRENADE, CRATE, DOOR, SHIP] = [0, 1, 2, 3, 4, 5];
export const [BODY_HEIGHT, BODY_RADIUS] = [1.8, 0.4];
export const FULL_HEALTH = 100;
/** @type {Vec3} */
export const HOLD_SIZE = [10, 4, 20];

/** @type {(size: Vec3, position?: Vec3) => Solid} */
const cuboid = (size, position = ZERO) => ({ ...IDENTITY, position, size, radius: 0 });

/** What blocks a pawn, other than pawns. @type {Partial<Record<number, Solid[]>>} */
export const SHAPES = {
  [CRATE]: [cuboid([0.8, 0.8, 0.8])],
  [DOOR]: [cuboid([8, 4, 0.2])],
  [SHIP]: [
    cuboid([10.6, 0.3, 21.5], [0, -2.15, -0.75]),
    cuboid([10.6, 0.3, 20], [0, 2.15, 0]),
    cuboid([0.3, 4, 20], [-5.15, 0, 0]),
    cuboid([0.3, 4, 20], [5.15, 0, 0]),
    cuboid([10.6, 4.6, 0.3], [0, 0, 10.15]),
  ],
};

/** @param {Replica} pawn */
export function readPawn({ vars }) {
  const r = new Reader(vars);
  return { health: r.f32(), kills: r.u16(), deaths: r.u16() };
}
