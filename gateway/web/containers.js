// Where containers are, and who runs them: the gateway's rows, joined with the level.

/** @import { ContainerRef } from "./bytes.js" */
/** @import { Frame, Vec3 } from "./math.js" */
/** @import { MessageOf } from "./messages.js" */
import { IDENTITY, ZERO, place } from "./math.js";

/** @typedef {Frame & {size: Vec3, radius: number}} Solid A box, grown by a radius. */
/** @typedef {{containers: (Frame & {id: string, size: Vec3, isSeam: boolean})[], solids: Solid[]}} Level */
/** @typedef {Level & {templates: Record<string, Level>}} World What `/nebula/world` returns. */
/** @typedef {MessageOf<"containers">["rows"][number]} Row */
/** @typedef {Row & Frame & {name: string, size: Vec3, isSeam: boolean}} Box A container, placed in its scope. */

/** @type {Level} */
const EMPTY = { containers: [], solids: [] };

export class Containers {
  /** @type {World} */
  #world = { ...EMPTY, templates: {} };
  /** @type {Map<string, Row>} */
  #rows = new Map();
  /** @type {Map<ContainerRef, Box>} */
  #boxes = new Map();
  /** @type {Map<bigint, string>} */
  #scopeKeys = new Map();
  /** Whether a row names a static container that the level lacks, as it does after the world is edited. */
  needsWorld = false;

  /** @param {ContainerRef} container */
  get(container) {
    return this.#boxes.get(container);
  }

  /** @param {bigint} scope */
  inScope(scope) {
    return [...this.#boxes.values()].filter((box) => box.scope === scope);
  }

  /** The public world's is empty. @param {bigint} scope */
  scopeKey(scope) {
    return this.#scopeKeys.get(scope) ?? "";
  }

  /** The public world, or a scope's template. @param {bigint} scope @returns {Level} */
  level(scope) {
    if (scope === 0n) return this.#world;
    const [template] = this.scopeKey(scope).split("/");
    return Object.hasOwn(this.#world.templates, template) ? this.#world.templates[template] : EMPTY;
  }

  /** @param {World} world */
  setWorld(world) {
    this.#world = world;
    this.#placeAll();
  }

  /** @param {MessageOf<"containers">} message */
  apply({ isFull, rows, removes }) {
    if (isFull) this.#rows.clear();
    for (const id of removes) this.#rows.delete(id);
    for (const row of rows) this.#rows.set(row.id, row);
    this.#placeAll();
  }

  #placeAll() {
    const rows = [...this.#rows.values()];
    this.#scopeKeys = new Map(rows.map((row) => [row.scope, row.scopeKey]));
    this.#boxes.clear();
    this.needsWorld = false;
    for (const row of rows) this.#place(row);
  }

  /** @param {Row} row @returns {Box | undefined} */
  #place(row) {
    const { container, center, size, scope } = row;
    if (this.#boxes.has(container)) return this.#boxes.get(container);
    const { containers } = this.level(scope);
    const isStatic = typeof container === "number";
    // A row cannot say how a part is turned, but its template does.
    const authored = isStatic ? containers[container] : scope ? containers.find(({ id }) => id === row.part) : undefined;
    if (isStatic && authored?.id !== row.id) return void (this.needsWorld = true);

    const parentRow = this.#rows.get(row.parent);
    const parent = row.parent ? parentRow && this.#place(parentRow) : IDENTITY;
    const made = parent && { ...place(parent, { ...IDENTITY, position: center ?? ZERO }), size: size ?? ZERO };
    const shape = authored ?? made;
    if (!shape) return undefined;
    const box = { isSeam: false, ...row, ...shape, id: row.id, name: row.part || row.id };
    this.#boxes.set(container, box);
    return box;
  }
}
