// A scope's containers from above, and the seams where two workers meet.

/** @import { Container, Point } from "./api.js" */
/** @import { Bounds } from "./camera.js" */
/** @typedef {Container & {bounds: Bounds, order: number, neighbours: Plot[]}} Plot */

/** How far to either side of an edge its owners are looked up, in metres. */
const BESIDE = 0.1;

export class Layout {
  /** @param {Container[]} containers Outermost first. */
  constructor(containers) {
    /** @type {Plot[]} */
    this.plots = containers.map((container, order) => {
      return { ...container, bounds: boundsOf(container.corners), order, neighbours: [] };
    });
    this.bounds = boundsOf(containers.length > 0 ? containers.flatMap(({ corners }) => corners) : [[-50, -50], [50, 50]]);
    findNeighbours(this.plots);
    this.seams = this.plots.flatMap(seamsAround);
  }

  /** @param {Point} point */
  plotAt(point) {
    return topmost(this.plots, point);
  }

  /** @param {string} wanted The id of a lease, or a name. */
  find(wanted) {
    return this.plots.find(({ id, name }) => id === wanted || name === wanted);
  }
}

/** @param {Bounds} a @param {Bounds} b */
export function meet(a, b, slack = 0) {
  return a[0] <= b[2] + slack && b[0] <= a[2] + slack && a[1] <= b[3] + slack && b[1] <= a[3] + slack;
}

/** @param {Point[]} points @returns {Bounds} */
function boundsOf(points) {
  /** @type {Bounds} */
  let bounds = [Infinity, Infinity, -Infinity, -Infinity];
  for (const [x, z] of points) {
    bounds = [Math.min(bounds[0], x), Math.min(bounds[1], z), Math.max(bounds[2], x), Math.max(bounds[3], z)];
  }
  return bounds;
}

/** @param {Plot[]} plots */
function findNeighbours(plots) {
  const sorted = plots.toSorted((a, b) => a.bounds[0] - b.bounds[0]);
  sorted.forEach((plot, at) => {
    for (let next = at + 1; next < sorted.length && sorted[next].bounds[0] <= plot.bounds[2] + BESIDE; next++) {
      if (!meet(plot.bounds, sorted[next].bounds, BESIDE)) continue;
      plot.neighbours.push(sorted[next]);
      sorted[next].neighbours.push(plot);
    }
  });
}

/** @param {Plot[]} plots @param {Point} point */
function topmost(plots, [x, z]) {
  /** @type {Plot | undefined} */
  let found;
  for (const plot of plots) {
    const sides = plot.corners.map(([ax, az], at) => {
      const [bx, bz] = plot.corners[(at + 1) % 4];
      return (bx - ax) * (z - az) > (bz - az) * (x - ax);
    });
    if (sides.every((side) => side === sides[0]) && plot.order > (found?.order ?? -1)) found = plot;
  }
  return found;
}

/** Cuts each edge at its neighbours' corners, and keeps the pieces with another owner on each side. @param {Plot} plot */
function seamsAround(plot) {
  if (plot.neighbours.every(({ owner }) => owner === plot.owner)) return [];
  const near = [plot, ...plot.neighbours];
  return plot.corners.flatMap(([ax, az], at) => {
    const [bx, bz] = plot.corners[(at + 1) % 4];
    const length = Math.hypot(bx - ax, bz - az);
    const [dx, dz] = [(bx - ax) / length, (bz - az) / length];
    /** @type {(along: number, aside: number) => Point} */
    const point = (along, aside) => [ax + dx * along - dz * aside, az + dz * along + dx * aside];
    const cuts = plot.neighbours.flatMap(({ corners }) => corners.map(([x, z]) => (x - ax) * dx + (z - az) * dz));
    const ends = [0, ...cuts.filter((cut) => cut > 0 && cut < length), length].sort((a, b) => a - b);
    return ends.slice(1).flatMap((end, piece) => {
      const start = ends[piece];
      if (end - start < BESIDE) return [];
      const [left, right] = [BESIDE, -BESIDE].map((aside) => topmost(near, point((start + end) / 2, aside)));
      const isSeam = left && right && left.owner !== right.owner && Math.max(left.order, right.order) === plot.order;
      return isSeam ? [[point(start, 0), point(end, 0)]] : [];
    });
  });
}
