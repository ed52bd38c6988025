// The view from above, centred on the pawn.

/** @import { Box, Gate, Replica, Vec3 } from "nebula-mesh/client" */
/** @import { Game } from "./game.js" */
import { IDENTITY, fromYaw, invert, length, toInner, toOuter } from "nebula-mesh/client";
import { EFFECT_SECONDS } from "./game.js";
import { Pen, workerColour } from "./pen.js";
import { EFFECTS, SPRITES } from "./sprites.js";

/** What the screen's diagonal spans, in metres. */
const [VIEW_ON_FOOT, VIEW_AT_HELM] = [78, 130];
const ZOOM_SECONDS = 0.4;
const TILE = 2;
const MAX_TILES = 200;
const PORTAL = "#c084fc";
/** The stars repeat at this distance. */
const SKY = VIEW_AT_HELM;
const STARS = Array.from({ length: 500 }, () => ({
  x: Math.random() * SKY,
  z: Math.random() * SKY,
  depth: 0.2 + Math.random() * 0.5,
}));

/** Off the middle, where players start. @param {Vec3} size */
const captionZ = (size) => size[2] / 8;

export class Painter {
  showsOverlay = false;
  #canvas;
  #pen;
  #game;
  #span = VIEW_ON_FOOT;
  #drawnAt = 0;

  /** @param {HTMLCanvasElement} canvas @param {Game} game */
  constructor(canvas, game) {
    this.#canvas = canvas;
    this.#pen = new Pen(/** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false })));
    this.#game = game;
  }

  /** @param {number} now */
  draw(now) {
    const [canvas, pen, game, c] = [this.#canvas, this.#pen, this.#game, this.#pen.context];
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const span = game.flown ? VIEW_AT_HELM : VIEW_ON_FOOT;
    this.#span = span + (this.#span - span) * Math.exp((this.#drawnAt - now) / ZOOM_SECONDS);
    this.#drawnAt = now;
    c.resetTransform();
    c.fillStyle = "#070a14";
    c.fillRect(0, 0, width, height);
    if (!game.me) return;

    const { position, scope } = game.me.pose;
    const zoom = Math.hypot(width, height) / this.#span;
    c.setTransform(zoom, 0, 0, -zoom, width / 2, height / 2);
    pen.within(invert({ position, rotation: fromYaw(game.heading(scope)) }), () => {
      const gates = game.client.view.portals.gates(scope);
      this.#drawStars(position);
      this.#drawScope(scope, position);
      for (const gate of gates) this.#drawBeyond(now, gate, position);
      for (const gate of gates) this.#drawGate(gate);
      this.#drawActors(scope, true);
      this.#drawEffects(now, scope);
    });
  }

  /** They show a ship's speed, where there is no floor. @param {Vec3} eye */
  #drawStars([x, , z]) {
    const c = this.#pen.context;
    const wrap = (/** @type {number} */ offset) => offset - SKY * Math.round(offset / SKY);
    for (const star of STARS) {
      c.fillStyle = `rgb(190 205 255 / ${star.depth})`;
      c.fillRect(x + wrap(star.x - x * star.depth), z + wrap(star.z - z * star.depth), 0.1, 0.1);
    }
  }

  /** @param {bigint} scope @param {Vec3} eye */
  #drawScope(scope, eye) {
    const [pen, game] = [this.#pen, this.#game];
    const { containers } = game.client.view;
    // Those that hold others go underneath.
    const boxes = containers.inScope(scope).sort((a, b) => length(b.size) - length(a.size));
    for (const box of boxes) pen.within(box, () => this.#drawFloor(box, toInner(box, eye)));
    if (this.showsOverlay) for (const box of boxes) pen.within(box, () => this.#drawLease(box));
    for (const solid of containers.level(scope).solids) {
      const { position, size, radius } = solid;
      if (Math.hypot(position[0] - eye[0], position[2] - eye[2]) > this.#span + length(size) + radius) continue;
      pen.within(solid, () => {
        pen.box(size, radius + 0.35, radius + 0.3).fill("#04061066");
        pen.box(size, radius + 0.05, radius).fill("#3a4a73").stroke("#7f95cc", 0.06);
      });
    }
    this.#drawActors(scope, false);
  }

  /** @param {number} now @param {bigint} scope */
  #drawEffects(now, scope) {
    const [pen, game] = [this.#pen, this.#game];
    for (const effect of game.effects) {
      if (effect.pose.scope !== scope || (effect.kind === "handover" && !this.showsOverlay)) continue;
      const age = Math.max(now - effect.start, 0) / EFFECT_SECONDS[effect.kind];
      pen.within({ ...IDENTITY, position: effect.pose.position }, () => {
        pen.context.globalAlpha = 1 - age;
        EFFECTS[effect.kind](pen, age, effect);
      });
    }
  }

  /** The pawn goes on top of portals, with its ship and all aboard. @param {bigint} scope @param {boolean} isTop */
  #drawActors(scope, isTop) {
    const [pen, { actors, me }] = [this.#pen, this.#game];
    const ship = typeof me?.replica.container === "bigint" ? me.replica.container : undefined;
    /** @param {Replica} other */
    const isWithMe = (other) => other === me?.replica || other.netId === ship || other.container === ship;
    const wanted = actors.filter(({ replica, pose }) => pose.scope === scope && isWithMe(replica) === isTop);
    for (const [prefab, sprite] of SPRITES) {
      for (const { replica, pose } of wanted.filter(({ replica }) => replica.prefab === prefab)) {
        pen.within(pose, () => {
          sprite(pen, replica, replica === me?.replica);
          if (this.showsOverlay && replica.owner) pen.circle(0.85).stroke(workerColour(replica.worker, 0.9), 0.06);
        });
      }
    }
  }

  /** @param {Box} box @param {Vec3} eye in the box's space */
  #drawFloor({ size, isSeam, scope, name }, eye) {
    const pen = this.#pen;
    /** Grid lines that can be on the screen. @param {0 | 2} axis */
    const lines = (axis) => {
      const first = Math.max(-size[axis] / 2, Math.floor((eye[axis] - this.#span / 2) / TILE) * TILE);
      return Array.from({ length: MAX_TILES }, (_, at) => first + at * TILE).filter((at) => at <= size[axis] / 2);
    };
    const [x, z] = [size[0] / 2, size[2] / 2];
    pen.box(size).fill(scope ? "#1a1430" : isSeam ? "#151d33" : "#10172b");
    pen.path(...lines(0).map((at) => [at, -z, at, z]), ...lines(2).map((at) => [-x, at, x, at]));
    pen.stroke(scope ? "#282048" : "#1b2542", 0.05);
    pen.label(name.toUpperCase(), { colour: "#8ea3d950", size: Math.min(10 + size[0] * 0.6, 32), z: captionZ(size) });
  }

  /** @param {Box} box */
  #drawLease({ size, worker, workerId, epoch, state }) {
    const [pen, colour] = [this.#pen, workerColour(worker)];
    pen.box(size, 0.3, -0.15).fill(workerColour(worker, 0.08)).stroke(colour, 0.09, state === "active" ? [] : [0.6, 0.5]);
    const text = workerId ? `${workerId} · epoch ${epoch}${state === "active" ? "" : ` · ${state}`}` : state;
    pen.label(text, { colour, size: 12, z: captionZ(size), down: 24 });
  }

  /** The other scope, in the wedge that the pawn sees through the aperture.
   * @param {number} now @param {Gate} gate @param {Vec3} eye */
  #drawBeyond(now, { faces, beyond }, eye) {
    const [pen, half] = [this.#pen, faces.halfWidth];
    const [x, , z] = toInner(faces.here, eye);
    if (beyond === undefined || z > 0.1) return;
    const [depth, spread] = [this.#span, this.#span / Math.max(-z, 0.05)];
    pen.within(faces.here, () => {
      pen.path([-half, 0, -half - (half + x) * spread, depth, half + (half - x) * spread, depth, half, 0]);
      pen.fill("#0b0718").stroke(`${PORTAL}66`, 0.08).context.clip();
      pen.within(invert(faces.there), () => {
        this.#drawScope(beyond, toOuter(faces.mapping, eye));
        this.#drawEffects(now, beyond);
      });
    });
  }

  /** @param {Gate} gate */
  #drawGate({ faces: { here, halfWidth: half }, isOpen, link, portal }) {
    const pen = this.#pen;
    pen.within(here, () => {
      pen.glow(half * 1.8, isOpen ? `${PORTAL}66` : `${PORTAL}22`);
      pen.path([-half, 0, half, 0]).stroke(PORTAL, 0.16, isOpen ? [] : [0.25, 0.25]);
      for (const x of [-half, half]) pen.circle(0.28, x, 0).fill("#f3e8ff");
      const isOpening = link?.isMember && !isOpen && !portal.isObserveOnly;
      pen.label(isOpening ? `${portal.name}: opening…` : portal.name, { colour: "#e9d5ff", size: 12, x: half + 0.9, z: -2 });
    });
  }
}
