// Drawing in metres, from above: the canvas's x is X, and its y is Z.

/** @import { Frame, Vec3 } from "nebula-mesh/client" */
import { yawOf } from "nebula-mesh/client";

/** @typedef {string | CanvasGradient} Paint */

/** Neighbouring indexes get hues that are far apart. @type {(worker: number, alpha?: number) => string} */
export const workerColour = (worker, alpha = 1) =>
  worker === 0xffff ? `hsl(0 0% 60% / ${alpha})` : `hsl(${(worker * 137.5 + 60) % 360} 85% 64% / ${alpha})`;

export class Pen {
  /** @param {CanvasRenderingContext2D} context */
  constructor(context) {
    this.context = context;
  }

  /** Draws in a frame's own space, and undoes any change of state. @param {Frame} frame @param {() => void} draw */
  within({ position, rotation }, draw) {
    const c = this.context;
    c.save();
    c.translate(position[0], position[2]);
    c.rotate(-yawOf(rotation));
    draw();
    c.restore();
  }

  /** @param {Vec3} size */
  box([width, , depth], rounding = 0, grown = 0) {
    this.context.beginPath();
    this.context.roundRect(-width / 2 - grown, -depth / 2 - grown, width + 2 * grown, depth + 2 * grown, rounding);
    return this;
  }

  /** @param {number} radius */
  circle(radius, x = 0, z = 0, share = 1) {
    this.context.beginPath();
    this.context.arc(x, z, radius, Math.PI / 2, Math.PI / 2 + 2 * Math.PI * share);
    return this;
  }

  /** @param {number[][]} lines each is x, z, x, z and so on */
  path(...lines) {
    this.context.beginPath();
    for (const line of lines) {
      this.context.moveTo(line[0], line[1]);
      for (let at = 2; at < line.length; at += 2) this.context.lineTo(line[at], line[at + 1]);
    }
    return this;
  }

  /** @param {Paint} paint */
  fill(paint) {
    this.context.fillStyle = paint;
    this.context.fill();
    return this;
  }

  /** @param {Paint} paint @param {number} width @param {number[]} dashes */
  stroke(paint, width, dashes = []) {
    Object.assign(this.context, { strokeStyle: paint, lineWidth: width });
    this.context.setLineDash(dashes);
    this.context.stroke();
    return this;
  }

  /** @param {number} radius @param {string} colour */
  glow(radius, colour, x = 0, z = 0) {
    const gradient = this.context.createRadialGradient(x, z, 0, x, z, radius);
    gradient.addColorStop(0, colour);
    gradient.addColorStop(1, `rgb(from ${colour} r g b / 0)`);
    return this.circle(radius, x, z).fill(gradient);
  }

  /** Upright, and sized in CSS pixels.
   * @param {string} text @param {{colour: string, size: number, x?: number, z?: number, down?: number}} style */
  label(text, { colour, size, x = 0, z = 0, down = 0 }) {
    const c = this.context;
    const at = c.getTransform().transformPoint({ x, y: z });
    c.save();
    c.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, at.x, at.y);
    Object.assign(c, { font: `600 ${size}px Inter, system-ui, sans-serif`, textAlign: "center", fillStyle: colour });
    c.fillText(text, 0, down + size / 3);
    c.restore();
  }
}
