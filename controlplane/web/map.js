// The live map of one scope: keeps it up to date, and lets a person pan, zoom and pick.

import { get } from "./api.js";
import { Camera } from "./camera.js";
import { byId } from "./dom.js";
import { Layout } from "./layout.js";
import { paintGround, paintSwarm } from "./painter.js";
import { Swarm, idOf, keyOf } from "./swarm.js";

/** @typedef {{entity?: string, container?: string}} Selection */

const PICK_PIXELS = 12;
/** A press that moves further than this is a drag. */
const CLICK_PIXELS = 4;
/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] };
/** @type {Record<string, number>} */
const ZOOM_KEYS = { "+": 1.4, "=": 1.4, "-": 1 / 1.4 };

export class LiveMap {
  scope = "";
  camera = new Camera();
  layout = new Layout([]);
  swarm = new Swarm();
  /** @type {Selection} */
  selection = {};
  /** Players' names, by the key of their pawn. @type {Map<number, string>} */
  names = new Map();
  /** What the control plane has already sent. @type {{layout?: number, since?: number}} */
  #known = {};
  #layoutText = "";
  /** Until a person moves the camera, it keeps the whole scope in view. */
  #isFitting = true;
  #isGroundStale = true;
  #canvases = ["ground", "map"].map((id) => /** @type {HTMLCanvasElement} */ (byId(id)));
  #pens = this.#canvases.map((canvas, at) => /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: at > 0 })));

  /** @param {() => void} onSelect */
  constructor(onSelect) {
    this.onSelect = onSelect;
    new ResizeObserver(() => this.#resize()).observe(this.#canvases[1]);
    this.#listen(this.#canvases[1]);
    requestAnimationFrame(this.#paint);
  }

  /** @param {string} scope */
  show(scope) {
    [this.scope, this.layout, this.swarm] = [scope, new Layout([]), new Swarm()];
    [this.#known, this.#layoutText] = [{}, ""];
    this.select({});
    this.fit();
  }

  async refresh() {
    const swarm = this.swarm;
    /** @type {import("./api.js").MapView} */
    const view = await get("map", { scope: this.scope, ...this.#known });
    if (swarm !== this.swarm) return;
    const text = view.containers && JSON.stringify(view.containers);
    if (view.containers && text && text !== this.#layoutText) {
      [this.layout, this.#layoutText] = [new Layout(view.containers), text];
      this.repaint();
    }
    swarm.update(view.sightings, view.handovers, performance.now());
    this.#known = { layout: view.layout, since: view.handovers.at(-1)?.number ?? this.#known.since ?? 0 };
  }

  /** @param {Selection} selection */
  select(selection) {
    this.selection = selection;
    this.repaint();
    this.onSelect();
  }

  /** Selects something, and brings it into view. @param {Selection} selection */
  reveal(selection) {
    this.select(selection);
    const [entity, plot] = [this.#selectedEntity(), this.#selectedPlot()];
    const [x, z] = entity ? [entity.x, entity.z] : (plot?.corners[0] ?? [this.camera.x, this.camera.z]);
    const [minX, minZ, maxX, maxZ] = this.camera.bounds();
    if (x < minX || x > maxX || z < minZ || z > maxZ) this.#steer(() => Object.assign(this.camera, { x, z }));
  }

  fit() {
    this.#isFitting = true;
    this.repaint();
  }

  /** @param {number} factor @param {number} [left] @param {number} [top] */
  zoom(factor, left, top) {
    this.#steer(() => this.camera.zoom(factor, left, top));
  }

  repaint() {
    this.#isGroundStale = true;
  }

  /** @param {() => void} move */
  #steer(move) {
    move();
    this.#isFitting = false;
    this.repaint();
  }

  #selectedEntity() {
    return this.selection.entity ? this.swarm.entities.get(keyOf(this.selection.entity)) : undefined;
  }

  #selectedPlot() {
    return this.selection.container ? this.layout.find(this.selection.container) : undefined;
  }

  #paint = () => {
    requestAnimationFrame(this.#paint);
    if (this.camera.width === 0) return;
    if (this.#isGroundStale) {
      if (this.#isFitting) this.camera.fit(this.layout.bounds);
      paintGround(this.#pens[0], this.camera, this.layout, this.#selectedPlot());
      this.#isGroundStale = false;
    }
    const now = performance.now();
    this.swarm.advance(now);
    paintSwarm(this.#pens[1], this.camera, this.swarm, now, this.names, this.#selectedEntity());
  };

  #resize() {
    const { clientWidth: width, clientHeight: height } = this.#canvases[1];
    Object.assign(this.camera, { width, height });
    this.#canvases.forEach((canvas, at) => {
      [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
      this.#pens[at].scale(devicePixelRatio, devicePixelRatio);
    });
    this.repaint();
  }

  /** @param {HTMLCanvasElement} canvas */
  #listen(canvas) {
    /** @type {Map<number, PointerEvent>} */
    const pressed = new Map();
    let travelled = 0;
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      pressed.set(event.pointerId, event);
      travelled = 0;
    });
    canvas.addEventListener("pointermove", (event) => {
      const last = pressed.get(event.pointerId);
      if (!last) return;
      pressed.set(event.pointerId, event);
      const [right, down] = [event.x - last.x, event.y - last.y];
      const other = [...pressed.values()].find((it) => it !== event);
      travelled += Math.hypot(right, down);
      if (other) {
        const [before, after] = [last, event].map(({ x, y }) => Math.max(Math.hypot(x - other.x, y - other.y), 1));
        this.zoom(after / before, other.offsetX, other.offsetY);
      } else if (travelled > CLICK_PIXELS) {
        this.#steer(() => this.camera.drag(right, down));
      }
    });
    canvas.addEventListener("lostpointercapture", (event) => pressed.delete(event.pointerId));
    canvas.addEventListener("click", (event) => {
      if (travelled > CLICK_PIXELS) return;
      const point = this.camera.pointAt(event.offsetX, event.offsetY);
      const entity = this.swarm.nearest(point, PICK_PIXELS / this.camera.scale);
      this.select(entity ? { entity: idOf(entity) } : { container: this.layout.plotAt(point)?.id });
    });
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.0015)), event.offsetX, event.offsetY);
    }, { passive: false });
    canvas.addEventListener("keydown", ({ key }) => {
      if (key in ARROWS) this.#steer(() => this.camera.drag(...ARROWS[key]));
      else if (key in ZOOM_KEYS) this.zoom(ZOOM_KEYS[key]);
      else if (key === "0") this.fit();
      else if (key === "Escape") this.select({});
    });
  }
}
