// Which part of a scope is on the screen. +X is to the right and +Z is up.

/** @typedef {[minX: number, minZ: number, maxX: number, maxZ: number]} Bounds */

/** Pixels to a metre. */
const [LEAST_SCALE, MOST_SCALE] = [1e-4, 200];
const MARGIN_PIXELS = 64;

export class Camera {
  x = 0;
  z = 0;
  scale = 4;
  width = 0;
  height = 0;

  /** @param {number} x */
  screenX(x) {
    return (x - this.x) * this.scale + this.width / 2;
  }

  /** @param {number} z */
  screenY(z) {
    return (this.z - z) * this.scale + this.height / 2;
  }

  /** @param {number} left @param {number} top @returns {import("./api.js").Point} */
  pointAt(left, top) {
    return [this.x + (left - this.width / 2) / this.scale, this.z - (top - this.height / 2) / this.scale];
  }

  /** @param {number} right @param {number} down */
  drag(right, down) {
    this.x -= right / this.scale;
    this.z += down / this.scale;
  }

  /** Keeps the point under the given pixel where it is. @param {number} factor */
  zoom(factor, left = this.width / 2, top = this.height / 2) {
    const [x, z] = this.pointAt(left, top);
    this.scale = Math.min(Math.max(this.scale * factor, LEAST_SCALE), MOST_SCALE);
    this.drag(left - this.screenX(x), top - this.screenY(z));
  }

  /** @param {Bounds} bounds */
  fit([minX, minZ, maxX, maxZ]) {
    const [width, height] = [this.width, this.height].map((side) => Math.max(side - 2 * MARGIN_PIXELS, side / 2));
    this.zoom(Math.min(width / (maxX - minX), height / (maxZ - minZ)) / this.scale);
    [this.x, this.z] = [(minX + maxX) / 2, (minZ + maxZ) / 2];
  }

  /** @returns {Bounds} */
  bounds() {
    return [...this.pointAt(0, this.height), ...this.pointAt(this.width, 0)];
  }
}
