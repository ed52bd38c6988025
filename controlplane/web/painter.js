// Draws the map: the ground when it changes, and what moves on it in every frame.

import { meet } from "./layout.js";
import { colourOf } from "./palette.js";

/** @import { Point } from "./api.js" */
/** @import { Camera } from "./camera.js" */
/** @import { Layout, Plot } from "./layout.js" */
/** @import { Entity, Swarm } from "./swarm.js" */
/** @typedef {CanvasRenderingContext2D} Pen */

const PAGE = "#0b0f17";
const FONT = "system-ui, sans-serif";
const TURN = 2 * Math.PI;
const RIPPLE_MS = 900;
const MOST_RIPPLES = 150;
/** With more than this on the screen, entities are plain squares. */
const MOST_DETAILED = 1200;

/** @param {Pen} pen @param {Camera} camera @param {Layout} layout @param {Plot} [selected] */
export function paintGround(pen, camera, layout, selected) {
  pen.fillStyle = PAGE;
  pen.fillRect(0, 0, camera.width, camera.height);
  const view = camera.bounds();
  paintGrid(pen, camera);
  const plots = layout.plots.filter(({ bounds }) => meet(bounds, view));
  for (const plot of plots) paintPlot(pen, camera, plot);

  const isClose = plots.length < 200;
  pen.setLineDash(isClose ? [7, 5] : []);
  strokeLines(pen, camera, layout.seams, isClose ? "#ffffffd9" : "#ffffff99", isClose ? 2 : 1);
  pen.setLineDash([]);
  strokeLines(pen, camera, plots.flatMap(({ portals }) => portals), "#f0f4a0", 5);
  if (selected) strokeLines(pen, camera, [[...selected.corners, selected.corners[0]]], "#fff", 3);
  if (isClose) for (const plot of plots) paintLabel(pen, camera, plot);
  paintRuler(pen, camera);
}

/** @param {Pen} pen @param {Camera} camera @param {Plot} plot */
function paintPlot(pen, camera, { corners, bounds, owner, target, isSeam }) {
  const colour = colourOf(owner);
  pen.fillStyle = dim(colour, isSeam ? 0.24 : 0.14);
  pen.strokeStyle = target ? colourOf(target) : dim(colour, 0.5);
  pen.lineWidth = target ? 3 : 1;
  if (corners[0][1] === corners[1][1] && !target) {
    // Whole pixels need no smoothing, which is most of the cost of a thousand boxes.
    const [left, right] = [bounds[0], bounds[2]].map((x) => Math.round(camera.screenX(x)));
    const [top, bottom] = [bounds[3], bounds[1]].map((z) => Math.round(camera.screenY(z)));
    const inside = pen.fillStyle;
    pen.fillStyle = pen.strokeStyle;
    pen.fillRect(left, top, right - left + 1, bottom - top + 1);
    pen.fillStyle = inside;
    pen.fillRect(left + 1, top + 1, right - left - 1, bottom - top - 1);
    return;
  }
  pen.beginPath();
  trace(pen, camera, corners);
  pen.closePath();
  pen.fill();
  pen.stroke();
}

/** @param {Pen} pen @param {Camera} camera @param {Plot} plot */
function paintLabel(pen, camera, { name, bounds, owner, target }) {
  const [left, top] = [Math.max(camera.screenX(bounds[0]), 0) + 8, Math.max(camera.screenY(bounds[3]), 44) + 17];
  const [width, height] = [camera.screenX(bounds[2]) - left - 6, camera.screenY(bounds[1]) - top];
  pen.font = `600 12px ${FONT}`;
  if (height < 8 || pen.measureText(name).width > width) return;
  pen.fillStyle = "#e6ebf5";
  pen.fillText(name, left, top);
  const holder = `${owner ?? "no owner"}${target ? ` → ${target}` : ""}`;
  pen.font = `11px ${FONT}`;
  pen.fillStyle = colourOf(owner);
  if (height > 24 && pen.measureText(holder).width <= width) pen.fillText(holder, left, top + 14);
}

/** @param {Pen} pen @param {Camera} camera */
function paintGrid(pen, camera) {
  const [step, [minX, minZ, maxX, maxZ]] = [gridMetres(camera), camera.bounds()];
  pen.fillStyle = "#131a28";
  for (let x = Math.ceil(minX / step); x <= maxX / step; x++) pen.fillRect(camera.screenX(x * step) | 0, 0, 1, camera.height);
  for (let z = Math.ceil(minZ / step); z <= maxZ / step; z++) pen.fillRect(0, camera.screenY(z * step) | 0, camera.width, 1);
}

/** A round length of at most 120 pixels. @param {Camera} camera */
function gridMetres({ scale }) {
  const power = 10 ** Math.floor(Math.log10(120 / scale));
  return power * ([5, 2].find((step) => step * power * scale <= 120) ?? 1);
}

/** @param {Pen} pen @param {Camera} camera */
function paintRuler(pen, camera) {
  const metres = gridMetres(camera);
  pen.fillStyle = "#8f9bb5";
  pen.fillRect(14, camera.height - 44, metres * camera.scale, 2);
  pen.font = `11px ${FONT}`;
  pen.fillText(metres < 1000 ? `${Number(metres.toPrecision(1))} m` : `${metres / 1000} km`, 14, camera.height - 49);
}

/**
 * @param {Pen} pen @param {Camera} camera @param {Swarm} swarm @param {number} now
 * @param {Map<number, string>} names Of players, by the key of their pawn.
 * @param {Entity} [selected]
 */
export function paintSwarm(pen, camera, swarm, now, names, selected) {
  const [minX, minZ, maxX, maxZ] = camera.bounds();
  /** @param {{x: number, z: number}} point */
  const isInView = ({ x, z }) => x >= minX && x <= maxX && z >= minZ && z <= maxZ;
  const sheets = [...swarm.sheets].map(([worker, { entities, ghosts, carriers }]) => ({
    colour: colourOf(worker),
    entities: entities.filter(isInView),
    ghosts: ghosts.filter(isInView).map((ghost) => swarm.entities.get(ghost.key) ?? ghost),
    carriers,
  }));
  const isDetailed = sheets.reduce((sum, { entities, ghosts }) => sum + entities.length + ghosts.length, 0) <= MOST_DETAILED;
  const radius = Math.min(Math.max(camera.scale * 0.35, 2), 9);

  if (isDetailed) pen.clearRect(0, 0, camera.width, camera.height);
  else paintCrowd(pen, camera, sheets, radius * 1.2);
  for (const { colour, carriers } of sheets) {
    for (const it of carriers) paintCarrier(pen, camera.screenX(it.x), camera.screenY(it.z), it, camera.scale, colour);
  }
  for (const [layer, { colour, entities, ghosts }] of isDetailed ? sheets.entries() : []) {
    [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = [colour, `${colour}c0`, 1.25];
    for (const { x, z } of ghosts) ring(pen, camera.screenX(x), camera.screenY(z), radius * 1.5 + 2.5 + 2 * (layer % 2));
    for (const it of entities) paintEntity(pen, camera.screenX(it.x), camera.screenY(it.z), it, radius);
  }
  if (isDetailed && camera.scale > 3) {
    pen.font = `11px ${FONT}`;
    pen.fillStyle = "#c3cce0";
    for (const [key, name] of names) {
      const pawn = swarm.entities.get(key);
      if (pawn && isInView(pawn)) pen.fillText(name, camera.screenX(pawn.x) + radius * 1.5 + 7, camera.screenY(pawn.z) + 4, 120);
    }
  }
  paintRipples(pen, camera, swarm, now, isDetailed ? 22 : 7);
  if (selected) {
    [pen.strokeStyle, pen.lineWidth] = ["#fff", 2];
    ring(pen, camera.screenX(selected.x), camera.screenY(selected.z), radius * 1.5 + 9);
  }
}

/** @type {ImageData | undefined} */
let crowd;

/**
 * Writes squares straight into the pixels, as thousands of calls to the canvas cost more than copying all of it.
 * @param {Pen} pen @param {Camera} camera
 * @param {({colour: string} & Record<"entities" | "ghosts", {x: number, z: number}[]>)[]} sheets @param {number} size
 */
function paintCrowd(pen, camera, sheets, size) {
  const { width, height } = pen.canvas;
  if (crowd?.width !== width || crowd.height !== height) crowd = pen.createImageData(width, height);
  const [pixels, density] = [new Uint32Array(crowd.data.buffer).fill(0), width / camera.width];
  for (const [kind, alpha, margin] of /** @type {const} */ ([["ghosts", 110, 2], ["entities", 255, 0]])) {
    const side = Math.round((size + margin) * density);
    for (const sheet of sheets) {
      const channels = [1, 3, 5].map((at) => parseInt(sheet.colour.slice(at, at + 2), 16));
      const [pixel] = new Uint32Array(Uint8Array.of(...channels, alpha).buffer);
      for (const { x, z } of sheet[kind]) {
        const left = Math.max(Math.min(camera.screenX(x) * density - side / 2, width - side), 0) | 0;
        const top = Math.max(Math.min(camera.screenY(z) * density - side / 2, height - side), 0) | 0;
        for (let row = top; row < top + side; row++) {
          for (let column = left; column < left + side; column++) pixels[row * width + column] = pixel;
        }
      }
    }
  }
  pen.putImageData(crowd, 0, 0);
}

/** @param {Pen} pen @param {number} left @param {number} top @param {Entity} entity @param {number} radius */
function paintEntity(pen, left, top, { isPlayer, yaw }, radius) {
  pen.beginPath();
  pen.arc(left, top, isPlayer ? radius * 1.5 : radius, 0, TURN);
  pen.fill();
  if (!isPlayer) return;
  pen.moveTo(left, top);
  pen.lineTo(left + Math.sin(yaw) * radius * 2.6, top - Math.cos(yaw) * radius * 2.6);
  [pen.strokeStyle, pen.lineWidth] = ["#fff", 1.5];
  pen.stroke();
}

/**
 * @param {Pen} pen @param {number} left @param {number} top @param {Entity} entity @param {number} scale
 * @param {string} colour
 */
function paintCarrier(pen, left, top, { prefab, yaw }, scale, colour) {
  const [width, length] = (prefab.hold ?? []).map((metres) => Math.max(metres * scale, 5));
  pen.save();
  pen.translate(left, top);
  pen.rotate(yaw);
  pen.beginPath();
  pen.roundRect(-width / 2, -length / 2, width, length, [width / 3, width / 3, 2, 2]);
  [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = [`${colour}30`, colour, 1.5];
  pen.fill();
  pen.stroke();
  pen.restore();
}

/** @param {Pen} pen @param {Camera} camera @param {Swarm} swarm @param {number} now @param {number} reach */
function paintRipples(pen, camera, swarm, now, reach) {
  pen.lineWidth = 2;
  for (const { seenAt, position, to } of swarm.handovers.slice(-MOST_RIPPLES)) {
    const age = Math.max(now - seenAt, 0) / RIPPLE_MS;
    if (age >= 1) continue;
    [pen.globalAlpha, pen.strokeStyle] = [1 - age, colourOf(to)];
    for (const part of [1, 0.6]) ring(pen, camera.screenX(position[0]), camera.screenY(position[1]), 3 + reach * age * part);
  }
  pen.globalAlpha = 1;
}

/** @param {Pen} pen @param {number} left @param {number} top @param {number} radius */
function ring(pen, left, top, radius) {
  pen.beginPath();
  pen.arc(left, top, radius, 0, TURN);
  pen.stroke();
}

/** @param {Pen} pen @param {Camera} camera @param {Point[][]} lines @param {string} colour @param {number} width */
function strokeLines(pen, camera, lines, colour, width) {
  [pen.strokeStyle, pen.lineWidth] = [colour, width];
  pen.beginPath();
  for (const line of lines) trace(pen, camera, line);
  pen.stroke();
}

/** @param {Pen} pen @param {Camera} camera @param {Point[]} points */
function trace(pen, camera, points) {
  points.forEach(([x, z], at) => pen[at === 0 ? "moveTo" : "lineTo"](camera.screenX(x), camera.screenY(z)));
}

/** @type {Map<string, string>} */
const dimmed = new Map();

/** The colour over the page, opaque so that a nested container hides its parent. @param {string} colour @param {number} strength */
function dim(colour, strength) {
  const channel = (/** @type {number} */ at) => {
    const [own, page] = [colour, PAGE].map((hex) => parseInt(hex.slice(at, at + 2), 16));
    return Math.round(page + (own - page) * strength);
  };
  const key = colour + strength;
  if (!dimmed.has(key)) dimmed.set(key, `rgb(${[1, 3, 5].map(channel).join(" ")})`);
  return /** @type {string} */ (dimmed.get(key));
}
