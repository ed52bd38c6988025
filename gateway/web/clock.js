// The mesh's tick as a client estimates it, and how far ahead of it inputs are stamped. Times are in seconds.

import { ticksAfter } from "./bytes.js";
import { clamp } from "./math.js";

/** Ticks by which an input should reach its worker early. */
const TARGET_LEAD = 3;
const MAX_ADJUSTMENT = 30;
/** How long inputs must have been earlier than the target before the lead falls. */
const CALM_SECONDS = 1;
const NO_INPUT = -128;

export class Clock {
  /** The tick at time 0. It counts on past the wire's wrap. */
  #offset;
  #adjustment = 0;
  #adjustedAt = 0;
  /** Reports up to this tick describe inputs that were sent under an earlier adjustment. */
  #staleUntil = -Infinity;
  #leastLead = Infinity;
  /** Follows the quickest recent round trips, as slow ones sat in a queue. Undefined until the first pong. */
  roundTrip = /** @type {number | undefined} */ (undefined);

  /** @param {number} now @param {number} rate @param {number} tick */
  constructor(now, rate, tick) {
    this.rate = rate;
    this.#offset = tick + 0.5 - now * rate;
  }

  /** @param {number} now */
  tick(now) {
    return this.#offset + now * this.rate;
  }

  /** The newest tick whose input is due, and how much of it has passed. @param {number} now */
  inputTick(now) {
    return this.tick(now + (this.roundTrip ?? 0) / 2) + TARGET_LEAD + this.#adjustment;
  }

  /** Puts a tick from the wire on this clock's scale. @param {number} now @param {number} tick */
  widen(now, tick) {
    const present = Math.floor(this.tick(now));
    return present + ticksAfter(tick, present);
  }

  /** @param {number} now @param {{clientTime: number, serverTick: number}} pong */
  handlePong(now, { clientTime, serverTick }) {
    const trip = now - clientTime;
    this.roundTrip = Math.min(trip, (this.roundTrip ?? Infinity) * 1.1 + 0.0005);
    // The tick was current at some moment of the round trip.
    const least = this.widen(now, serverTick) - this.tick(now);
    const correction = clamp(0, least, least + 1 + trip * this.rate);
    const refinement = trip <= this.roundTrip ? (least + 0.5 + (trip / 2) * this.rate) / 8 : 0;
    this.#offset += correction || refinement;
  }

  /** The lead rises at once when an input was late, and falls slowly.
   * @param {number} now @param {{tick: number, inputLead: number}} report */
  steer(now, { tick, inputLead }) {
    const isCalm = now >= this.#adjustedAt + CALM_SECONDS;
    if (inputLead === NO_INPUT || (!isCalm && this.widen(now, tick) <= this.#staleUntil)) return;
    this.#leastLead = Math.min(this.#leastLead, inputLead);
    const shortfall = TARGET_LEAD - this.#leastLead;
    if (shortfall <= 0 && !isCalm) return;
    const change = shortfall > 0 ? shortfall : Math.floor(shortfall / 4);
    this.#adjustment = clamp(this.#adjustment + change, -MAX_ADJUSTMENT, MAX_ADJUSTMENT);
    this.#staleUntil = change ? this.inputTick(now) : -Infinity;
    [this.#adjustedAt, this.#leastLead] = [now, Infinity];
  }
}
