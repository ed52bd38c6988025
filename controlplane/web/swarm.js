// The entities and ghosts of a scope. Workers report them up to ten times a second, and they glide in between.

/** @import { Handover, Point, Prefab, Sightings } from "./api.js" */
/**
 * @typedef {{key: number, creator: number, worker: string, tick: number, prefab: Prefab, isPlayer: boolean,
 *   yaw: number, x: number, z: number, fromX: number, fromZ: number, toX: number, toZ: number, seenAt: number,
 *   glideMs: number}} Entity
 * @typedef {{key: number, x: number, z: number}} Ghost
 * @typedef {{tick: number, at: number, omitted: number, entities: Entity[], carriers: Entity[], ghosts: Ghost[]}} Sheet
 */

const DOT_BYTES = 20;
const [PLAYER, GHOST] = [1, 2];
/** An entity that is between two workers is in the report of neither. */
const IN_FLIGHT_MS = 300;
const LONGEST_GLIDE_MS = 600;
const HANDOVERS_KEPT = 5000;

/** The low 48 bits of an id are never issued twice, and fit a number. @param {string} id */
export function keyOf(id) {
  return Number(BigInt.asUintN(48, BigInt(id)));
}

/** @param {Entity} entity */
export function idOf({ creator, key }) {
  return String((BigInt(creator) << 48n) | BigInt(key));
}

export class Swarm {
  /** @type {Map<number, Entity>} */
  entities = new Map();
  /** By worker. @type {Map<string, Sheet>} */
  sheets = new Map();
  /** Oldest first. @type {(Handover & {seenAt: number})[]} */
  handovers = [];

  /** @param {Record<string, Sightings>} reports @param {Handover[]} handovers @param {number} now */
  update(reports, handovers, now) {
    for (const worker of this.sheets.keys()) if (!Object.hasOwn(reports, worker)) this.sheets.delete(worker);
    for (const [worker, report] of Object.entries(reports)) {
      if (this.sheets.get(worker)?.tick !== report.tick) this.sheets.set(worker, this.#read(worker, report, now));
    }
    for (const sheet of this.sheets.values()) sheet.entities.length = 0;
    for (const entity of this.entities.values()) {
      const sheet = this.sheets.get(entity.worker);
      if (sheet && (entity.tick === sheet.tick || now - entity.seenAt < entity.glideMs + IN_FLIGHT_MS)) sheet.entities.push(entity);
      else this.entities.delete(entity.key);
    }
    for (const sheet of this.sheets.values()) sheet.carriers = sheet.entities.filter(({ prefab }) => prefab.hold);
    this.handovers = this.handovers.concat(handovers.map((it) => ({ ...it, seenAt: now }))).slice(-HANDOVERS_KEPT);
  }

  /** @param {number} now */
  advance(now) {
    for (const { entities } of this.sheets.values()) {
      for (const entity of entities) {
        const done = Math.min(Math.max((now - entity.seenAt) / entity.glideMs, 0), 1);
        entity.x = entity.fromX + (entity.toX - entity.fromX) * done;
        entity.z = entity.fromZ + (entity.toZ - entity.fromZ) * done;
      }
    }
  }

  /** @param {Point} point @param {number} within */
  nearest([x, z], within) {
    let found;
    for (const entity of this.entities.values()) {
      const distance = Math.hypot(entity.x - x, entity.z - z);
      if (distance < within) [found, within] = [entity, distance];
    }
    return found;
  }

  /** The workers that have a ghost of it. @param {number} key */
  ghostsOf(key) {
    return [...this.sheets].filter(([, { ghosts }]) => ghosts.some((it) => it.key === key)).map(([worker]) => worker);
  }

  /** @param {string} worker @param {Sightings} report @param {number} now @returns {Sheet} */
  #read(worker, { tick, dots, omitted, prefabs }, now) {
    const text = atob(dots);
    const bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    const [view, ghosts] = [new DataView(bytes.buffer), /** @type {Ghost[]} */ ([])];
    const glideMs = Math.min(now - (this.sheets.get(worker)?.at ?? 0) + 1, LONGEST_GLIDE_MS) * 1.2;
    for (let at = 0; at < bytes.length; at += DOT_BYTES) {
      const key = view.getUint32(at, true) + view.getUint16(at + 4, true) * 2 ** 32;
      const [x, z] = [view.getFloat32(at + 8, true), view.getFloat32(at + 12, true)];
      if (bytes[at + 19] & GHOST) {
        ghosts.push({ key, x, z });
        continue;
      }
      let entity = this.entities.get(key);
      if (!entity) {
        const [creator, prefab] = [view.getUint16(at + 6, true), prefabs[view.getUint16(at + 16, true)]];
        const isPlayer = Boolean(bytes[at + 19] & PLAYER);
        entity = { key, creator, worker, tick, prefab, isPlayer, yaw: 0, x, z, fromX: x, fromZ: z, toX: x, toZ: z, seenAt: now, glideMs };
        this.entities.set(key, entity);
      } else if (entity.worker !== worker && entity.tick > tick) {
        continue;
      }
      entity.worker = worker;
      entity.tick = tick;
      entity.yaw = (bytes[at + 18] / 128) * Math.PI;
      entity.fromX = entity.x;
      entity.fromZ = entity.z;
      entity.toX = x;
      entity.toZ = z;
      entity.seenAt = now;
      entity.glideMs = glideMs;
    }
    return { tick, at: now, omitted, entities: [], carriers: [], ghosts };
  }
}
