// Draws replicas a little in the past, between the poses that have arrived.

/** @import { Client } from "./client.js" */
/** @import { Pose } from "./math.js" */
/** @import { Replica } from "./view.js" */
import { ticksAfter } from "./bytes.js";
import { blend, clamp, coast, outOf, sharesSpace } from "./math.js";

const BASE_DELAY_TICKS = 3;
/** The view runs up to this much fast or slow, unless it is so far out that it jumps. */
const SLEW = 0.05;
const JUMP_TICKS = 30;
/** A guess goes on for as long as the slowest rate tier leaves between updates, and then stops. */
export const MAX_GUESS_TICKS = 16;
const MAX_NESTING = 8;

export class Scene {
  #client;
  #drawnAt = 0;
  /** Where predictors put entities in this frame. @type {Map<bigint, Pose>} */
  #pinned = new Map();
  /** The tick being drawn, with a fraction. */
  tick = -Infinity;

  /** @param {Client} client */
  constructor(client) {
    this.#client = client;
  }

  /** Call it first in each frame. @param {number} now */
  advance(now) {
    const { clock, lateness } = this.#client;
    this.#pinned.clear();
    if (!clock) return;
    const passed = (now - this.#drawnAt) * clock.rate;
    const [wanted, coasted] = [clock.tick(now) - lateness - BASE_DELAY_TICKS, this.tick + passed];
    const isFarOut = Math.abs(wanted - coasted) > JUMP_TICKS;
    this.tick = isFarOut ? wanted : clamp(wanted, coasted - passed * SLEW, coasted + passed * SLEW);
    this.#drawnAt = now;
  }

  /** Send it with a shot, for lag compensation. */
  get viewTick() {
    return Math.round(this.tick) >>> 0;
  }

  /** @param {bigint} netId @param {Pose} pose */
  pin(netId, pose) {
    this.#pinned.set(netId, pose);
  }

  /** Where to draw a replica, in its scope. @param {Replica} replica */
  pose(replica) {
    return this.inScope(this.#localPose(replica));
  }

  /** Takes a pose out of its carriers, by where those are drawn. @param {Pose | undefined} pose */
  inScope(pose) {
    for (let depth = 0; pose?.carrier && depth < MAX_NESTING; depth++) {
      const carrier = this.#client.view.replicas.get(pose.carrier);
      const at = carrier && this.#localPose(carrier);
      pose = at && outOf(pose, at);
    }
    return pose?.carrier ? undefined : pose;
  }

  /** @param {Replica} replica @returns {Pose | undefined} */
  #localPose(replica) {
    const { view, clock } = this.#client;
    const { trail } = replica;
    const pinned = this.#pinned.get(replica.netId);
    if (pinned || !trail.length || !clock) return pinned ?? view.pose(replica);
    const age = (/** @type {{tick: number}} */ { tick }) => ticksAfter(this.viewTick, tick) + this.tick - Math.round(this.tick);
    const index = trail.findLastIndex((sample) => age(sample) >= 0);
    if (index < 0) return trail[0].pose;
    const [from, to] = [trail[index], trail.at(index + 1)];
    if (!to || to.isTeleport || !sharesSpace(from.pose, to.pose)) {
      return coast(from.pose, Math.min(age(from), MAX_GUESS_TICKS) / clock.rate);
    }
    // One that stood still sent nothing, and set off only just before its next update.
    const span = from.pose.velocity.some(Boolean) ? ticksAfter(to.tick, from.tick) : 1;
    return blend(from.pose, to.pose, clamp(1 + age(to) / span, 0, 1));
  }
}
