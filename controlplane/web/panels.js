// The lists beside the map. A button names what it does in `data-action`, and to what in `data-id`.

import { clockTime, count, h } from "./dom.js";
import { workerName } from "./palette.js";

/** @import { Container, Gateway, MeshEvent, Status, Worker } from "./api.js" */

const LEASES_SHOWN = 100;
/** For a worker of a pool that the operator has not reported: the whole of a tick. */
const TICK_MS = 16.7;

/** @param {Status} status @param {number} handoversPerSecond */
export function totals({ totals, workers }, handoversPerSecond) {
  const inState = (/** @type {string} */ state) => workers.filter((worker) => worker.state === state).length;
  const figures = {
    Players: totals.players.toLocaleString("en"),
    Entities: totals.entities.toLocaleString("en"),
    "Active workers": inState("active"),
    "Warm spares": inState("warm"),
    "Worst p99 tick": `${totals.tickP99Ms.toFixed(1)} ms`,
    Handovers: `${handoversPerSecond.toFixed(1)} /s`,
    Scopes: totals.scopes.toLocaleString("en"),
  };
  return Object.entries(figures).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
}

/** @param {Status} status @param {boolean} mayOperate */
export function workers({ workers, pools, operator }, mayOperate) {
  const names = new Set([...pools.map(({ name }) => name), ...workers.map(({ pool }) => pool)]);
  const sections = [...names].flatMap((name) => {
    const pool = pools.find((pool) => pool.name === name);
    const members = workers.filter((worker) => worker.pool === name).sort((a, b) => a.index - b.index);
    const wish = pool ? `wants ${pool.workers} + ${pool.warm} warm: ${pool.reason}` : "is not known to the operator";
    return [
      h("p.dim", {}, `Pool ${name} ${wish}`),
      ...members.map((worker) => workerCard(worker, pool?.targetMs ?? TICK_MS, mayOperate)),
    ];
  });
  return [h("div.row", {}, h("h2", {}, "Workers"), !operator && h("span.tag.warning.end", {}, "no operator")), ...sections];
}

/** @param {Worker} worker @param {number} targetMs @param {boolean} mayOperate */
function workerCard({ id, state, tickP99Ms, leases, entities, players, shadow, incompatible }, targetMs, mayOperate) {
  const share = tickP99Ms / targetMs;
  const level = share > 1 ? "over" : share > 0.75 ? "near" : "";
  const load = [count(leases, "lease"), count(entities, "entity", "entities"), count(players, "player")].join(" · ");
  return h(
    "div.worker",
    { "data-id": id, "data-worker": id },
    h("div.row", {}, workerName(id), h(`span.tag.${state}`, {}, state), mayOperate && state !== "draining" && drainButton(id)),
    state !== "warm" && h(
      "div.row",
      {},
      h(`div.meter.${level}`, { "--filled": `${Math.round(Math.min(share / 1.5, 1) * 100)}%` }),
      h("span.reading", {}, `p99 ${tickP99Ms.toFixed(1)}`, h("span.dim", {}, ` of ${targetMs} ms`)),
    ),
    state !== "warm" && h("p.dim", {}, incompatible ?? `${load} · ${shadow ? `shadow ${shadow}` : "no shadow"}`),
  );
}

/** @param {string} id */
function drainButton(id) {
  return h("button.small.end", { "data-action": "drain", "data-id": id, "aria-label": `Drain ${id}` }, "Drain");
}

/** @param {Gateway[]} gateways @param {boolean} mayOperate */
export function gateways(gateways, mayOperate) {
  const row = (/** @type {Gateway} */ { id, clients, waiting, draining }) => {
    const state = draining ? "draining" : "serving";
    const load = count(clients, "client") + (waiting > 0 ? `, ${waiting} waiting` : "");
    const cells = [id, h(`span.tag.${state}`, {}, state), h("span.dim", {}, load)];
    return h("div.row", { "data-id": id }, ...cells, mayOperate && !draining && drainButton(id));
  };
  return [h("h2", {}, "Gateways"), ...gateways.map(row), gateways.length === 0 && h("p.dim", {}, "None is registered.")];
}

/** @param {MeshEvent[]} events Oldest first. */
export function events(events) {
  const item = (/** @type {MeshEvent} */ { at, reason, message, warning }) => {
    const head = h("div.row", {}, h(`span.tag.${warning ? "warning" : "warm"}`, {}, reason), h("time.dim.end", {}, clockTime(at)));
    return h("li", {}, head, h("p", {}, message));
  };
  const list = events.length > 0 ? h("ol", {}, ...events.toReversed().map(item)) : h("p.dim", {}, "None under this leader.");
  return [h("h2", {}, "Decisions and failovers"), list];
}

/** Those that are not at rest come first. @param {Container[]} containers */
export function leases(containers) {
  const sorted = containers.toSorted((a, b) => Number(a.state === "active") - Number(b.state === "active"));
  const row = (/** @type {Container} */ { id, name, owner, epoch, state, reason }) => {
    const cells = [
      h("button.plain", { "data-action": "container", "data-id": id }, name),
      workerName(owner),
      h("span.dim", {}, `epoch ${epoch}`),
      h(`span.tag.${state}`, {}, state),
    ];
    return h("tr", { title: reason, "data-container": id, "data-owner": owner ?? "" }, ...cells.map((cell) => h("td", {}, cell)));
  };
  return [
    h("h2", {}, "Leases in this scope"),
    h("table", {}, h("tbody", {}, ...sorted.slice(0, LEASES_SHOWN).map(row))),
    sorted.length > LEASES_SHOWN && h("p.dim", {}, `${sorted.length - LEASES_SHOWN} more are on the map.`),
  ];
}
