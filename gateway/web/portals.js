// Portals between scopes: which there are, which are open to this player, and their geometry.

/** @import { Frame, Pose, Vec3 } from "./math.js" */
/** @import { MessageOf } from "./messages.js" */
import { dot, fromYaw, invert, lerp, multiply, normalize, place, rotate } from "./math.js";
import { scale, subtract, toInner, toOuter } from "./math.js";

/** An entity crosses this far past a face, and is stopped this far short of a shut one. */
const THRESHOLD = 0.05;
const [CLOSED, OPEN, CLOSING] = [0, 2, 3];

/** @typedef {MessageOf<"portals">["upserts"][number]} Portal */
/** @typedef {MessageOf<"portalLinks">["upserts"][number]} PortalLink */
/**
 * A portal as it is seen from one scope.
 * @typedef {object} Gate
 * @property {Portal} portal
 * @property {PortalLink | undefined} link The player's own, or else one that the player may look through.
 * @property {Faces} faces
 * @property {bigint | undefined} beyond The scope that is seen through it, if any.
 * @property {boolean} isOpen Whether the player can pass.
 */

/** What goes in along the +Z of `here` comes out along the +Z of `there`. */
export class Faces {
  /** @param {Frame} here @param {Frame} there @param {number} halfWidth @param {number} halfHeight */
  constructor(here, there, halfWidth, halfHeight) {
    this.here = { ...here, rotation: normalize(here.rotation) };
    this.there = { ...there, rotation: normalize(there.rotation) };
    this.halfWidth = halfWidth;
    this.halfHeight = halfHeight;
    /** This side's space, as it lies in the other's. */
    this.mapping = place(this.there, invert(this.here));
  }

  reversed() {
    /** @param {Frame} face */
    const about = (face) => ({ ...face, rotation: multiply(face.rotation, fromYaw(Math.PI)) });
    return new Faces(about(this.there), about(this.here), this.halfWidth, this.halfHeight);
  }

  /** @param {Pose} pose @param {bigint} scope the other side's @returns {Pose} */
  across(pose, scope) {
    return { ...place(this.mapping, pose), velocity: rotate(this.mapping.rotation, pose.velocity), scope };
  }

  /** Whether a step runs into the aperture. From behind, a face is not there.
   * @param {Vec3} start @param {Vec3} end @param {boolean} isOpen */
  meets(start, end, isOpen) {
    const [from, to] = [toInner(this.here, start), toInner(this.here, end)];
    const limit = isOpen ? THRESHOLD : -THRESHOLD;
    if (from[2] >= THRESHOLD || to[2] < limit || to[2] <= from[2]) return false;
    const [x, y] = lerp(from, to, Math.max((limit - from[2]) / (to[2] - from[2]), 0));
    return Math.abs(x) <= this.halfWidth && Math.abs(y) <= this.halfHeight;
  }

  /** Where a step that met the shut aperture ends. @param {Pose} pose @returns {Pose} */
  stop(pose) {
    const [[x, y], normal] = [toInner(this.here, pose.position), rotate(this.here.rotation, [0, 0, 1])];
    const velocity = subtract(pose.velocity, scale(normal, dot(pose.velocity, normal)));
    return { ...pose, position: toOuter(this.here, [x, y, -THRESHOLD]), velocity };
  }
}

export class Portals {
  /** @type {Map<bigint, Portal>} */
  records = new Map();
  /** @type {Map<bigint, PortalLink>} */
  links = new Map();
  /** @type {Map<bigint, Gate[]>} */
  #gates = new Map();

  /** @param {MessageOf<"portals"> | MessageOf<"portalLinks">} message */
  apply(message) {
    this.#gates.clear();
    for (const id of message.removes) (message.type === "portals" ? this.records : this.links).delete(id);
    for (const record of message.upserts) {
      if ("linkId" in record) this.links.set(record.linkId, record);
      else this.records.set(record.portalId, record);
    }
  }

  /** Those that wait for this client to have loaded what is beyond them. */
  awaitingWarmth() {
    return [...this.links.values()].filter((link) => link.isMember && link.state !== CLOSED);
  }

  /** @param {bigint} scope @returns {Gate[]} */
  gates(scope) {
    const gates = this.#gates.get(scope) ?? [...this.records.values()].flatMap((portal) => this.#gate(portal, scope));
    this.#gates.set(scope, gates);
    return gates;
  }

  /** @param {Portal} portal @param {bigint} scope @returns {Gate | []} */
  #gate(portal, scope) {
    const isNear = portal.nearScope === scope;
    const links = [...this.links.values()].filter(
      (link) => link.portalId === portal.portalId && (isNear || link.farScope === scope),
    );
    if (!isNear && !links.length && (portal.isInstanced || portal.farScope !== scope)) return [];
    const link = links.find((link) => link.isMember) ?? links.find((link) => link.isObserver);
    const isUp = link?.state === OPEN || link?.state === CLOSING;
    const faces = new Faces(portal.near, portal.far, portal.halfWidth, portal.halfHeight);
    return {
      portal,
      link,
      faces: isNear ? faces : faces.reversed(),
      beyond: isUp ? (isNear ? link.farScope : portal.nearScope) : undefined,
      isOpen: isUp && link.isMember && !portal.isObserveOnly,
    };
  }
}
