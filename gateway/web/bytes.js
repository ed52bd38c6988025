// The protocol's primitives. Numbers are little-endian, and 64-bit ones are bigints.

/** @import { Quat, Vec3 } from "./math.js" */
/**
 * A static container's index, a runtime container's id (`rt_N`), a carrier's net id, or null for none.
 * @typedef {number | string | bigint | null} ContainerRef
 */

export const RUNTIME_INDEX = 65533;
const CARRIED_INDEX = 65534;
const NO_CONTAINER = 65535;

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
const encoder = new TextEncoder();

/** Reading past the end throws a RangeError. */
export class Reader {
  #bytes;
  #view;
  #at = 0;

  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.#bytes = bytes;
    this.#view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  }

  /** @param {number} count @returns {number} where they start */
  #take(count) {
    if (this.#at + count > this.#bytes.length) throw new RangeError("the message ends too soon");
    this.#at += count;
    return this.#at - count;
  }

  get hasMore() { return this.#at < this.#bytes.length; }
  u8() { return this.#view.getUint8(this.#take(1)); }
  i8() { return this.#view.getInt8(this.#take(1)); }
  u16() { return this.#view.getUint16(this.#take(2), true); }
  u32() { return this.#view.getUint32(this.#take(4), true); }
  u64() { return this.#view.getBigUint64(this.#take(8), true); }
  f32() { return this.#view.getFloat32(this.#take(4), true); }
  f64() { return this.#view.getFloat64(this.#take(8), true); }
  bool() { return this.u8() !== 0; }

  f16() {
    const bits = this.u16();
    const [sign, exponent, fraction] = [bits & 0x8000 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
    if (exponent === 31) return fraction ? NaN : sign * Infinity;
    return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
  }

  /** @returns {Vec3} */
  half3() { return [this.f16(), this.f16(), this.f16()]; }
  /** @returns {Vec3} */
  vec3() { return [this.f32(), this.f32(), this.f32()]; }
  /** @returns {Vec3} */
  double3() { return [this.f64(), this.f64(), this.f64()]; }
  /** @returns {Quat} */
  quat() { return [...this.vec3(), this.f32()]; }

  /** @param {number} [count] by default, it comes first */
  bytes(count = this.u16()) { return this.#bytes.subarray(this.#take(count), this.#at); }
  string() { return decoder.decode(this.bytes(Math.max(this.u16() - 1, 0))); }

  /** @template T @param {() => T} item @param {number} [count] */
  list(item, count = this.u16()) {
    const items = [];
    while (items.length < count) items.push(item());
    return items;
  }

  /** @returns {ContainerRef} */
  container() {
    const index = this.u16();
    if (index === RUNTIME_INDEX) return `rt_${this.u64()}`;
    if (index === CARRIED_INDEX) return this.u64();
    return index === NO_CONTAINER ? null : index;
  }
}

export class Writer {
  /** @type {number[]} */
  #bytes = [];
  #scratch = new DataView(new ArrayBuffer(8));

  /** @param {number} count @param {(view: DataView) => void} set */
  #put(count, set) {
    set(this.#scratch);
    for (let at = 0; at < count; at++) this.#bytes.push(this.#scratch.getUint8(at));
    return this;
  }

  /** @param {number} value */
  u8(value) { return this.#put(1, (view) => view.setUint8(0, value)); }
  /** @param {number} value */
  u16(value) { return this.#put(2, (view) => view.setUint16(0, value, true)); }
  /** @param {number} value */
  u32(value) { return this.#put(4, (view) => view.setUint32(0, value, true)); }
  /** @param {bigint} value */
  u64(value) { return this.#put(8, (view) => view.setBigUint64(0, value, true)); }
  /** @param {number} value */
  f32(value) { return this.#put(4, (view) => view.setFloat32(0, value, true)); }
  /** @param {number} value */
  f64(value) { return this.#put(8, (view) => view.setFloat64(0, value, true)); }
  /** @param {boolean} value */
  bool(value) { return this.u8(Number(value)); }
  /** @param {Vec3} value */
  vec3([x, y, z]) { return this.f32(x).f32(y).f32(z); }

  /** @param {Uint8Array} bytes @param {number} [prefix] */
  bytes(bytes, prefix = bytes.length) {
    if (prefix > 0xffff) throw new RangeError(`${bytes.length} bytes are too many for one field`);
    this.u16(prefix);
    for (const byte of bytes) this.#bytes.push(byte);
    return this;
  }

  /** @param {string} text */
  string(text) {
    const bytes = encoder.encode(text);
    return this.bytes(bytes, bytes.length + 1);
  }

  /** @param {ContainerRef} container */
  container(container) {
    if (typeof container === "string") return this.u16(RUNTIME_INDEX).u64(BigInt(container.slice("rt_".length)));
    if (typeof container === "bigint") return this.u16(CARRIED_INDEX).u64(container);
    return this.u16(container ?? NO_CONTAINER);
  }

  finish() { return Uint8Array.from(this.#bytes); }
}

/** What a call or a server event is known by on the wire. @param {string} name */
export function methodHash(name) {
  let hash = 2166136261;
  for (let at = 0; at < name.length; at++) hash = Math.imul(hash ^ name.charCodeAt(at), 16777619);
  return hash >>> 0;
}

/** How far one tick is after another, across the wrap at 2³². @type {(tick: number, other: number) => number} */
export const ticksAfter = (tick, other) => (tick - other) | 0;
