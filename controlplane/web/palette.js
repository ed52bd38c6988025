// A worker has one colour everywhere, which follows from its index.

import { h } from "./dom.js";

const NOBODY = "#6b7690";

/** Workers that have gone keep their colour, for the handovers that name them. @type {Map<string, string>} */
const colours = new Map();
const REMEMBERED = 4096;

/** @param {import("./api.js").Worker[]} workers @returns {boolean} Whether any is new. */
export function learnWorkers(workers) {
  const fresh = workers.filter(({ id }) => !colours.has(id));
  if (colours.size > REMEMBERED) colours.clear();
  for (const { id, index } of workers) colours.set(id, colourAt(index));
  return fresh.length > 0;
}

/** Hues a golden angle apart, as in the arena's overlay. @param {number} index */
function colourAt(index) {
  const hue = (index * 137.5 + 60) % 360;
  const channel = (/** @type {number} */ offset) => {
    const sector = (offset + hue / 30) % 12;
    const level = 0.64 - 0.306 * Math.max(-1, Math.min(sector - 3, 9 - sector, 1));
    return Math.round(level * 255).toString(16).padStart(2, "0");
  };
  return `#${[0, 8, 4].map(channel).join("")}`;
}

/** @param {?string} worker */
export function colourOf(worker) {
  return colours.get(worker ?? "") ?? NOBODY;
}

/** @param {?string} worker */
export function workerName(worker) {
  return h("span.worker-name", {}, h("i.swatch", { "--colour": colourOf(worker) }), worker ?? "nobody");
}
