// Runs the player's inputs at once, and again from each state that the worker reports.

/** @import { Client } from "./client.js" */
/** @import { Solid } from "./containers.js" */
/** @import { Scene } from "./interpolation.js" */
/** @import { Pose, Quat, Vec3 } from "./math.js" */
/** @import { MessageOf } from "./messages.js" */
/** @import { Replica } from "./view.js" */
import { Reader, Writer, methodHash, ticksAfter } from "./bytes.js";
import { MAX_GUESS_TICKS } from "./interpolation.js";
import { ZERO, add, blend, clamp, coast, distance, length, outOf } from "./math.js";
import { scale, sharesSpace, subtract, within } from "./math.js";

/** As far ahead as a worker takes inputs. */
const MAX_TICKS = 128;
/** After a longer pause the ticks in between are skipped: their inputs would come too late to matter. */
const MAX_CATCH_UP = 32;
const FRAMES_PER_PACKET = 3;
/** How far into or out of a hold an entity goes before it changes space, as on the worker. */
const HOLD_MARGIN = 0.35;
const EASING_SECONDS = 0.05;
/** In metres. A longer jump is a teleport, and gliding there would look worse. */
const SNAP = 3;

/**
 * What a step can see.
 * @typedef {object} Step
 * @property {number} seconds
 * @property {Solid[]} solids The level's, in the entity's scope. Aboard, there are none.
 * @property {{replica: Replica, pose: Pose}[]} near Others in its space, as they are guessed to be before the tick.
 * @property {(method: string) => Reader[]} events What the worker scheduled for this tick under a name.
 */
/**
 * How one kind of steered entity moves.
 * @template Input, State
 * @typedef {object} Movement
 * @property {(writer: Writer, input: Input) => void} write
 * @property {(reader: Reader, pose: Pose) => [Pose, State]} read Reads what the prefab's `write_owner_state` wrote.
 * @property {(pose: Pose, state: State, input: Input, step: Step) => [Pose, State]} step It must have no effects.
 * @property {(state: State, turn: Quat) => State} cross Turns the directions in the state, as a portal is passed.
 * @property {number} reach How near another entity's centre must be to affect a step.
 * @property {(other: Replica) => Vec3 | undefined} hold The size of another's hold, if this one can board it.
 */

/** @template Input, State */
export class Predictor {
  #client;
  #movement;
  /** @type {Replica | undefined} */
  #replica;
  /** @type {MessageOf<"ownerState"> | undefined} */
  #report;
  /** @type {[Pose, State] | undefined} */
  #confirmed;
  /** The ticks after the confirmed one.
   * @type {{tick: number, input: Input, payload: Uint8Array, start?: Pose, outcome?: [Pose, State]}[]} */
  #ahead = [];
  /** @type {Replica[]} */
  #near = [];
  #lastTick = -Infinity;
  #drawnAt = 0;
  /** What is left to hide of earlier corrections. */
  #shift = ZERO;
  /** In metres: how far the last report was from its prediction. */
  error = 0;

  /** @param {Client} client @param {Movement<Input, State>} movement */
  constructor(client, movement) {
    this.#client = client;
    this.#movement = movement;
  }

  /** The newest prediction, without easing. Aim from this. */
  get present() {
    return this.#ahead.at(-1)?.outcome ?? this.#confirmed;
  }

  /**
   * Reconciles, then samples, sends and runs an input for each tick that is due, and pins the result in the scene.
   * Advance a vehicle before its riders.
   * @param {number} now
   * @param {Scene} scene
   * @param {Replica | undefined} replica the pawn, or what the player drives
   * @param {(present: Pose | undefined) => Input} sample
   */
  advance(now, scene, replica, sample) {
    if (replica !== this.#replica) {
      [this.#replica, this.#report, this.#confirmed, this.#ahead] = [replica, undefined, undefined, []];
    }
    const { clock } = this.#client;
    if (!replica || !clock) return;
    this.#survey(replica);
    this.#reconcile(now, replica);

    const due = Math.floor(clock.inputTick(now));
    if (Math.abs(due - this.#lastTick) > MAX_CATCH_UP) [this.#lastTick, this.#ahead] = [due - 1, []];
    while (this.#lastTick < due) {
      const [input, writer] = [sample(this.present?.[0]), new Writer()];
      this.#movement.write(writer, input);
      this.#run(this.#ahead.push({ tick: ++this.#lastTick, input, payload: writer.finish() }) - 1);
      if ((due - this.#lastTick) % FRAMES_PER_PACKET === 0) {
        this.#client.sendInputs(replica, this.#ahead.slice(-FRAMES_PER_PACKET));
      }
    }
    this.#ahead = this.#ahead.slice(-MAX_TICKS);

    const [newest, start] = [this.present?.[0], this.#ahead.at(-1)?.start];
    this.#shift = scale(this.#shift, Math.exp((this.#drawnAt - now) / EASING_SECONDS));
    this.#drawnAt = now;
    if (!newest) return;
    const part = clamp(clock.inputTick(now) - this.#lastTick, 0, 1);
    const pose = start && sharesSpace(start, newest) ? blend(start, newest, part) : newest;
    scene.pin(replica.netId, { ...pose, position: add(pose.position, this.#shift) });
  }

  /** @param {number} now @param {Replica} replica */
  #reconcile(now, replica) {
    const { report } = replica;
    const { view, clock } = this.#client;
    if (!report || report === this.#report || !clock) return;
    const [tick, reader] = [clock.widen(now, report.tick), new Reader(report.state)];
    const reported = view.locate(report.container, { ...replica.transform, position: reader.vec3() });
    if (!reported) return;
    const expected = this.#ahead.find((frame) => frame.tick === tick)?.outcome?.[0];
    const isAsExpected = expected && sharesSpace(expected, reported);
    this.error = isAsExpected ? distance(expected.position, reported.position) : 0;

    const before = this.present?.[0];
    this.#report = report;
    // A report has no rotation or velocity, and the prediction's are finer than the replica's.
    this.#confirmed = this.#movement.read(reader, isAsExpected ? { ...expected, position: reported.position } : reported);
    this.#ahead = this.#ahead.filter((frame) => frame.tick > tick);
    this.#ahead.forEach((_, index) => this.#run(index));
    const after = this.present?.[0];
    const isSmooth = before && after && sharesSpace(before, after);
    const shift = isSmooth ? add(this.#shift, subtract(before.position, after.position)) : ZERO;
    this.#shift = length(shift) > SNAP ? ZERO : shift;
  }

  /** Finds the few entities that matter, so that a step does not look through a crowd. @param {Replica} own */
  #survey(own) {
    const { view } = this.#client;
    const here = this.present?.[0];
    this.#near = [...view.replicas.values()].filter((other) => {
      const pose = other !== own && view.pose(other);
      if (!here || !pose || !sharesSpace(pose, here)) return false;
      return distance(pose.position, here.position) <= this.#movement.reach + length(pose.velocity) + length(here.velocity);
    });
  }

  /** Where an entity will be at the end of a tick, if it keeps its velocity.
   * @param {Replica | undefined} replica @param {number} tick @param {number} seconds */
  #guess(replica, tick, seconds) {
    const pose = replica && this.#client.view.pose(replica);
    const ticks = clamp(ticksAfter(tick, replica?.tick ?? tick), -2 * MAX_GUESS_TICKS, 2 * MAX_GUESS_TICKS);
    return pose && coast(pose, ticks * seconds);
  }

  /** @param {number} index */
  #run(index) {
    const frame = this.#ahead[index];
    const from = index ? this.#ahead[index - 1].outcome : this.#confirmed;
    const { view, clock } = this.#client;
    if (!from || !clock) return;
    const [[start, state], seconds] = [from, 1 / clock.rate];
    const near = this.#near.flatMap((replica) => {
      const pose = this.#guess(replica, frame.tick - 1, seconds);
      return pose && sharesSpace(pose, start) ? { replica, pose } : [];
    });
    /** @param {string} name */
    const events = (name) =>
      (this.#report?.events ?? [])
        .filter(({ tick, method }) => ticksAfter(tick, frame.tick) === 0 && method === methodHash(name))
        .map(({ payload }) => new Reader(payload));
    const solids = start.carrier ? [] : view.containers.level(start.scope).solids;
    const [end, next] = this.#movement.step(start, state, frame.input, { seconds, solids, near, events });
    const gates = start.carrier ? [] : view.portals.gates(start.scope);
    const gate = gates.find(({ faces, isOpen }) => faces.meets(start.position, end.position, isOpen));
    frame.start = start;
    if (gate?.isOpen && gate.beyond !== undefined) {
      frame.outcome = [gate.faces.across(end, gate.beyond), this.#movement.cross(next, gate.faces.mapping.rotation)];
    } else {
      frame.outcome = [gate?.faces.stop(end) ?? this.#changeSpace(end, frame.tick, seconds), next];
    }
  }

  /** @param {Pose} pose @param {number} tick @param {number} seconds */
  #changeSpace(pose, tick, seconds) {
    /** @type {(size: Vec3, local: Pose) => number} */
    const beyond = (size, { position }) => Math.max(...size.map((side, axis) => Math.abs(position[axis]) - side / 2));
    for (const other of [this.#client.view.replicas.get(pose.carrier), ...this.#near]) {
      const [size, at] = [other && this.#movement.hold(other), this.#guess(other, tick, seconds)];
      if (!other || !size || !at) continue;
      if (other.netId === pose.carrier && beyond(size, pose) >= HOLD_MARGIN) return outOf(pose, at);
      const inside = within(pose, at, other.netId);
      if (sharesSpace(at, pose) && beyond(size, inside) <= -HOLD_MARGIN) return inside;
    }
    return pose;
  }
}
