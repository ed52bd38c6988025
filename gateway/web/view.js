// What the gateway has told this client of the world. It reads no clock, and sends nothing.

/** @import { ContainerRef } from "./bytes.js" */
/** @import { Frame, Pose, Vec3 } from "./math.js" */
/** @import { Message, MessageOf } from "./messages.js" */
/** @import { Transform, Update } from "./transforms.js" */
import { ticksAfter } from "./bytes.js";
import { Containers } from "./containers.js";
import { IDENTITY, ZERO, invert, place } from "./math.js";
import { Portals } from "./portals.js";

/** More than the longest render delay holds. */
const TRAIL_LENGTH = 48;

/**
 * @typedef {object} Replica
 * @property {bigint} netId
 * @property {number} prefab
 * @property {bigint} owner The client id of its player, or 0.
 * @property {bigint} driver
 * @property {number} flags
 * @property {number} worker The index of the worker that runs it.
 * @property {number} epoch It rises at each handover.
 * @property {Uint8Array} vars
 * @property {ContainerRef} container
 * @property {Transform} transform In its container's space.
 * @property {number | undefined} tick Of the transform.
 * @property {number | undefined} viewSeq Undefined until the present link has announced it.
 * @property {{tick: number, pose: Pose, isTeleport: boolean}[]} trail Its recent poses, oldest first.
 * @property {MessageOf<"ownerState"> | undefined} report The newest, if this player steers it.
 */

export class View {
  clientId = 0n;
  /** @type {Map<bigint, Replica>} */
  replicas = new Map();
  containers = new Containers();
  portals = new Portals();
  /** @type {Replica | undefined} */
  pawn;
  /** The newest update of each entity whose container is not known yet.
   * @type {Map<bigint, [MessageOf<"state">, Update]>} */
  #held = new Map();

  /** Replicas outlive a link, so that the world does not blink. @param {bigint} clientId */
  beginLink(clientId) {
    for (const replica of this.replicas.values()) replica.viewSeq = undefined;
    this.#held.clear();
    this.portals = new Portals();
    if (clientId !== this.clientId) this.sweep();
    this.clientId = clientId;
  }

  /** Removes what the present link has not announced. */
  sweep() {
    for (const replica of this.replicas.values()) if (replica.viewSeq === undefined) this.#remove(replica);
  }

  /** Takes any message, and returns whether it was news. @param {Message} message */
  apply(message) {
    switch (message.type) {
      case "state":
        for (const update of message.updates) this.#move(message, update);
        return true;
      case "spawn":
        return this.#spawn(message);
      case "containers":
        this.containers.apply(message);
        this.releaseHeld();
        return true;
      case "portals":
      case "portalLinks":
        this.portals.apply(message);
        return true;
      case "despawn":
      case "vars":
      case "call":
      case "ownerState":
        return this.#change(message);
      default:
        return true;
    }
  }

  releaseHeld() {
    const held = [...this.#held.values()];
    this.#held.clear();
    for (const [batch, update] of held) this.#move(batch, update);
  }

  /** Puts something that is in a container in that container's scope, or inside its carrier.
   * @param {ContainerRef} container @param {Frame & {velocity: Vec3}} local @returns {Pose | undefined} */
  locate(container, { position, rotation, velocity }) {
    const pose = { position, rotation, velocity, scope: 0n, carrier: 0n };
    if (container === null) return pose;
    if (typeof container === "bigint") return this.replicas.has(container) ? { ...pose, carrier: container } : undefined;
    const box = this.containers.get(container);
    return box && { ...place(box, pose), scope: box.scope };
  }

  /** @param {Replica} replica */
  pose(replica) {
    return this.locate(replica.container, replica.transform);
  }

  /** @param {MessageOf<"spawn">} spawn */
  #spawn({ netId, prefab, owner, driver, flags, worker, epoch, vars, container, viewSeq, ...spawn }) {
    const known = this.replicas.get(netId);
    const { position, rotation, scale, velocity } = spawn;
    const transform = { position, rotation, scale, velocity, angularVelocity: ZERO };
    const described = { netId, prefab, owner, driver, flags, vars };
    const placed = { worker, epoch, container, transform, tick: undefined };
    const replica = known ?? { ...described, ...placed, viewSeq, trail: [], report: undefined };
    // A later owner's movement may have overtaken it.
    Object.assign(replica, described, epoch >= replica.epoch || replica.viewSeq === undefined ? placed : {});
    // A spawn that only updates the entity has no number.
    replica.viewSeq = viewSeq || (replica.viewSeq ?? 0);
    // No update follows for an entity at rest, so an old trail would leave it drawn elsewhere.
    if (!velocity.some(Boolean)) replica.trail = [];
    this.replicas.set(netId, replica);
    if (owner === this.clientId) this.pawn = this.pawn?.viewSeq === undefined ? replica : this.pawn;
    else if (this.pawn === replica) this.pawn = undefined;
    this.releaseHeld();
    return true;
  }

  /** @param {MessageOf<"despawn" | "vars" | "call" | "ownerState">} message */
  #change(message) {
    const replica = this.replicas.get(message.netId);
    if (!replica) return false;
    if (message.type === "despawn") {
      if (message.viewSeq && (message.viewSeq - (replica.viewSeq ?? message.viewSeq)) << 16 < 0) return false;
      this.#remove(replica);
    } else if (message.type === "vars") {
      replica.vars = message.vars;
    } else if (message.type === "ownerState") {
      if (message.epoch < replica.epoch || (replica.report && !isNewer(message, replica.report))) return false;
      replica.report = message;
    }
    return true;
  }

  /** @param {Replica} replica */
  #remove(replica) {
    this.replicas.delete(replica.netId);
    this.#held.delete(replica.netId);
    // A game may spawn a player's next pawn before it removes the last.
    if (this.pawn === replica) this.pawn = [...this.replicas.values()].find(({ owner }) => owner === this.clientId);
  }

  /** @param {MessageOf<"state">} batch @param {Update} update */
  #move(batch, update) {
    const [{ tick }, { netId, epoch, container, isTeleport }] = [batch, update];
    const replica = this.replicas.get(netId);
    if (!replica || !isNewer({ epoch, tick }, replica)) return;
    const transform = update.apply(this.#expressIn(container, replica));
    const pose = this.locate(container, transform);
    if (!pose) return void this.#held.set(netId, [batch, update]);
    Object.assign(replica, { epoch, tick, worker: batch.worker ?? replica.worker, container, transform });
    const { trail } = replica;
    // After a failover the new owner can repeat ticks.
    while (trail.length && ticksAfter(trail[trail.length - 1].tick, tick) >= 0) trail.pop();
    if (trail.push({ tick, pose, isTeleport }) > TRAIL_LENGTH) trail.shift();
  }

  /** Axes that an update leaves out keep their place. @param {ContainerRef} container @param {Replica} replica */
  #expressIn(container, { container: former, transform }) {
    if (container === former) return transform;
    const [from, to] = [this.containers.get(former) ?? IDENTITY, this.containers.get(container) ?? IDENTITY];
    return place(invert(to), place(from, transform));
  }
}

/** @param {{epoch: number, tick: number}} news @param {{epoch: number, tick: number | undefined}} held */
function isNewer(news, { epoch, tick }) {
  return news.epoch === epoch ? tick === undefined || ticksAfter(news.tick, tick) > 0 : news.epoch > epoch;
}
