// How each prefab and effect looks. Each is drawn in its own space, facing +Z.

/** @import { Replica } from "nebula-mesh/client" */
/** @import { Effect } from "./game.js" */
/** @import { Pen } from "./pen.js" */
import { length } from "nebula-mesh/client";
import { BODY_RADIUS, CRATE, DOOR, FULL_HEALTH, GRENADE, HOLD_SIZE, NPC, PAWN, SHIP, readPawn } from "./prefabs.js";

const [OWN, HUMAN, BOT] = ["#5eead4", "#fbbf24", "#fb7185"];
const OWNER_IS_BOT = 1;
const BLAST_RADIUS = 5;

/** From the bottom up. @type {[number, (pen: Pen, replica: Replica, isOwn: boolean) => void][]} */
export const SPRITES = [
  [SHIP, ship],
  [DOOR, (pen) => pen.box([8, 0, 0.3], 0.1).fill("#3b2f12").path([-4, 0, 4, 0]).stroke("#facc15", 0.3, [0.4, 0.3])],
  [CRATE, crate],
  [NPC, (pen) => pen.path([0, 0.42, 0.3, -0.3, 0, -0.12, -0.3, -0.3]).fill("#7183a8")],
  [PAWN, pawn],
  [GRENADE, (pen) => pen.glow(0.7, "#fb923caa").circle(0.16).fill("#fed7aa")],
];

/** @param {Pen} pen @param {Replica} replica @param {boolean} isOwn */
function pawn(pen, replica, isOwn) {
  const { health } = readPawn(replica);
  const colour = isOwn ? OWN : replica.flags & OWNER_IS_BOT ? BOT : HUMAN;
  if (health <= 0) return void pen.path([-0.3, -0.3, 0.3, 0.3], [-0.3, 0.3, 0.3, -0.3]).stroke(`${colour}88`, 0.14);
  if (isOwn) pen.path([0, 1, 0, 9]).stroke(`${OWN}55`, 0.05, [0.25, 0.35]);
  pen.glow(isOwn ? 2.2 : 1.3, `${colour}44`).path([0, 0, 0, 0.85]).stroke("#f1f5f9", 0.17);
  pen.circle(BODY_RADIUS).fill(colour).stroke("#0a0f1e", 0.06);
  if (health < FULL_HEALTH) pen.circle(0.62, 0, 0, health / FULL_HEALTH).stroke(colour, 0.09);
}

/** @param {Pen} pen */
function crate(pen) {
  pen.box([0.8, 0, 0.8], 0.06).fill("#7c5a2e").stroke("#d6a55c", 0.07);
  pen.path([-0.3, -0.3, 0.3, 0.3], [-0.3, 0.3, 0.3, -0.3]).stroke("#d6a55c", 0.05);
}

/** @param {Pen} pen @param {Replica} replica */
function ship(pen, { driver, transform }) {
  const [x, z] = [HOLD_SIZE[0] / 2 + 0.15, HOLD_SIZE[2] / 2 + 0.15];
  const flame = driver ? 1.5 + Math.min(length(transform.velocity) / 8, 4) : 0;
  for (const side of [-x, x]) {
    if (flame) pen.glow(flame, "#38bdf8cc", side, -z);
    pen.path([side, -z, side, 4 - z]).stroke("#44588a", 1.1);
  }
  pen.path([-x, -z, -x, -z - 1.35, x, -z - 1.35, x, -z]).fill("#222c47");
  pen.path([-x, -z - 0.2, x, -z - 0.2]).stroke("#facc1588", 0.25, [0.5, 0.5]);
  pen.path([-x, z, -2, z + 2.6, 2, z + 2.6, x, z]).fill("#33446e");
  pen.path([-2.6, z + 0.6, -1.4, z + 1.8, 1.4, z + 1.8, 2.6, z + 0.6]).fill(driver ? "#7dd3fc" : "#1d4e70");
  pen.box(HOLD_SIZE).fill("#1e2947");
  pen.path(...[-7.5, -5, -2.5, 0, 2.5, 5, 7.5].map((rib) => [-x, rib, x, rib])).stroke("#2b3960", 0.08);
  pen.path(...[-4, -2, 0].map((at) => [-1.4, at, 0, at + 1.2, 1.4, at])).stroke("#3b4d7e", 0.3);
  pen.path([-x, -z, -x, z, x, z, x, -z]).stroke("#93a7d8", 0.3);
}

/** Drawn along the scope's axes. `age` runs from 0 to 1.
 * @type {Record<Effect["kind"], (pen: Pen, age: number, effect: Effect) => void>} */
export const EFFECTS = {
  shot(pen, _, { path: [x, , z], isOwn }) {
    pen.path([0, 0, x, z]).stroke(isOwn ? `${OWN}55` : "#fdba7444", 0.25).stroke(isOwn ? "#ccfbf1" : "#fed7aa", 0.06);
    pen.glow(0.8, "#fff7ed", x, z);
  },
  blast: (pen, age) => pen.glow(BLAST_RADIUS, "#fb923ccc").circle(BLAST_RADIUS * Math.sqrt(age)).stroke("#ffedd5", 0.15),
  hit: (pen, age) => pen.circle(0.5 + age).stroke("#ef4444", 0.18),
  handover: (pen, age) => pen.circle(0.6 + 1.4 * age).stroke("#ffffff", 0.07),
};
