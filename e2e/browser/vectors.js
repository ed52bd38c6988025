// What the Rust side of a test has put on standard input.

import assert from "node:assert/strict";
import { text } from "node:stream/consumers";

export const vectors = JSON.parse(await text(process.stdin));
export const fromHex = (hex) => Uint8Array.from(Buffer.from(hex, "hex"));
export const toHex = (bytes) => Buffer.from(bytes).toString("hex");

/** Checks every part that `expected` has. In it, ids are decimal text and bytes are hex. */
export function assertLike(actual, expected, tolerance, path) {
  if (typeof expected === "number") {
    assert.ok(Math.abs(actual - expected) <= tolerance, `${path} is ${actual}, not ${expected}`);
  } else if (expected !== null && typeof expected === "object") {
    if (Array.isArray(expected)) assert.equal(actual.length, expected.length, `the length of ${path}`);
    for (const key of Object.keys(expected)) assertLike(actual[key], expected[key], tolerance, `${path}.${key}`);
  } else {
    const plain = actual instanceof Uint8Array ? toHex(actual) : typeof actual === "bigint" ? `${actual}` : actual;
    assert.equal(plain, expected, `${path} is ${plain}, not ${expected}`);
  }
}
