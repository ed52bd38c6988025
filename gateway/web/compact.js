// Compact state. A short entry has only the low bits of its numbers, and the last entry under its handle has the rest.

/** @import { Vec3 } from "./math.js" */
/** @import { Update } from "./transforms.js" */
import { Reader, ticksAfter } from "./bytes.js";
import { ZERO, each } from "./math.js";
import { expandRotation, readUpdate } from "./transforms.js";

/** What follows the last field of a Hello, to ask for it: "NMC1". */
export const COMPACT_REQUEST = 0x31434d4e;
const MISSING = 0xc1;
/** How many ticks old the entry may be that a short one builds on. */
const WINDOW = 12;
const ONE_BYTE_HANDLES = 224;
const [STEPS_A_METRE, VELOCITY_STEPS, MAX_STEPS] = [100, 40 / 3, 2 ** 30];
const LINEAR_WIDTHS = [2, 3, 4, 5, 6, 8, 11, 16];
const ROTATION_WIDTHS = [2, 3, 4, 5, 6, 7, 8, 10];
/** As the first byte it starts one of protocol 30's entries, and as rotation's form it stands for all 32 bits. */
const WHOLE = 8;

/** @typedef {{update: Update, tick: number, position: Vec3, rotation: number, velocity: Vec3}} Base In whole steps. */
/** @typedef {(expected: Vec3) => Vec3} Completion */

/** One link's. It must be given that link's messages in order, less any that were lost. */
export class Unpacker {
  /** @type {(Base | undefined)[]} */
  #bases = [];
  #send;

  /** @param {(message: Uint8Array<ArrayBuffer>) => void} send takes what the gateway must be told, unreliably */
  constructor(send) {
    this.#send = send;
  }

  /** @param {Uint8Array} body what follows the id */
  unpack(body) {
    const r = new Reader(body);
    const tick = r.u32();
    /** @type {Update[]} */
    const updates = [];
    const missing = [];
    while (r.hasMore) {
      const name = [r.u8()];
      if (name[0] >= ONE_BYTE_HANDLES) name.push(r.u8());
      const handle = name.length === 1 ? name[0] : ONE_BYTE_HANDLES + ((name[0] - ONE_BYTE_HANDLES) << 8) + name[1];
      const update = this.#read(r, handle, tick);
      if (update) updates.push(update);
      else missing.push(...name);
    }
    if (missing.length) this.#send(Uint8Array.from([MISSING, ...missing]));
    return { tick, updates };
  }

  /** @param {Reader} r @param {number} handle @param {number} tick */
  #read(r, handle, tick) {
    const first = r.u8();
    if (first === WHOLE) {
      const update = readUpdate(r);
      this.#bases[handle] = baseOf(update, tick);
      return update;
    }
    const [short, old] = [readShort(r, first), this.#bases[handle]];
    const ticks = old ? ticksAfter(tick, old.tick) : 0;
    if (!old || ticks < 1 || ticks > WINDOW) return undefined;
    const velocity = short.velocity(old.velocity);
    // A step of velocity is an eighth of a step of position a tick.
    const position = short.position(each(old.position, (steps, axis) => steps + ((velocity[axis] * ticks + 4) >> 3)));
    const rotation = short.rotation(old.rotation);
    this.#bases[handle] = { update: old.update, tick, position, rotation, velocity };
    const motion = {
      position: each(position, (steps) => steps / STEPS_A_METRE),
      rotation: expandRotation(rotation),
      velocity: each(velocity, (steps) => steps / VELOCITY_STEPS),
      angularVelocity: ZERO,
    };
    /** @type {Update["apply"]} */
    const apply = ({ scale }) => ({ ...motion, scale });
    return { ...old.update, apply };
  }
}

/** @param {Update} update @param {number} tick @returns {Base | undefined} */
function baseOf(update, tick) {
  if (!update.motion) return undefined;
  const position = each(update.motion.position, (metres) => metres * STEPS_A_METRE);
  const velocity = each(update.motion.velocity, (speed) => speed * VELOCITY_STEPS);
  const [x, y, z] = each(position, (steps, axis) => Math.abs(steps) + Math.abs(velocity[axis]));
  if (!(x + y + z < MAX_STEPS)) return undefined;
  // Ties go to the even number, as at the gateway.
  const round = (/** @type {number} */ steps) => steps + 3 * 2 ** 51 - 3 * 2 ** 51;
  return { update, tick, position: each(position, round), rotation: update.motion.rotation, velocity: each(velocity, round) };
}

/** Three forms of six bits, and then the axes that they list. @param {Reader} r @param {number} first byte */
function readShort(r, first) {
  let [bits, count] = [first, 8];
  /** @param {number} width 16 at most */
  const take = (width) => {
    for (; count < width; count += 8) bits |= r.u8() << count;
    const value = bits & ((1 << width) - 1);
    [bits, count] = [bits >> width, count - width];
    return value;
  };
  /** Takes each axis to the nearest number that has its low bits.
   * @param {number} form @param {number[]} widths @returns {Completion} */
  const axes = (form, widths) => {
    const width = widths[form >> 3];
    const low = [0, 1, 2].map((axis) => ((form >> axis) & 1 ? take(width) : undefined));
    return (expected) => each(expected, (steps, axis) => steps + ((((low[axis] ?? steps) - steps) << -width) >> -width));
  };
  /** @param {number} form @returns {(previous: number) => number} */
  const turn = (form) => {
    if (form === WHOLE) {
      const whole = take(16) + take(16) * 2 ** 16;
      return () => whole;
    }
    const complete = axes(form, ROTATION_WIDTHS);
    return (previous) =>
      complete(each([20, 10, 0], (shift) => (previous >>> shift) & 1023)).reduce(
        (packed, part) => packed * 1024 + (part & 1023),
        previous >>> 30,
      );
  };
  const forms = [take(6), take(6), take(6)];
  return { position: axes(forms[0], LINEAR_WIDTHS), rotation: turn(forms[1]), velocity: axes(forms[2], LINEAR_WIDTHS) };
}
