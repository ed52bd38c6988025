// The card for the entity or the container that is selected.

import { clockTime, h } from "./dom.js";
import { workerName } from "./palette.js";
import { keyOf } from "./swarm.js";

/** @import { Container, Inspection, Interior, Player, Worker } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { LiveMap } from "./map.js" */

const HANDOVERS_SHOWN = 8;
const LONGEST_VALUE = 300;

/**
 * @param {string} id @param {LiveMap} map
 * @param {Inspection | string} found Or why it was not.
 * @param {Worker[]} workers Those that a person may move things to.
 * @param {{player?: Player, interior?: Interior}} roles
 */
export function entityCard(id, { swarm, layout }, found, workers, { player, interior }) {
  const handovers = swarm.handovers.filter(({ entity }) => entity === id).slice(-HANDOVERS_SHOWN).reverse();
  const history = column(
    "Recent handovers",
    handovers.length === 0 && h("p.dim", {}, "None since this map was opened."),
    h("ol", {}, ...handovers.map(({ at, from, to, epoch, prewarmed }) => {
      const how = `${clockTime(at)} · epoch ${epoch} · ${prewarmed ? "ghosted first" : "not ghosted first"}`;
      return h("li.row", {}, workerName(from), "→", workerName(to), h("span.dim", {}, how));
    })),
  );
  if (typeof found === "string") return [title(`Entity ${id}`), h("p.dim", {}, found), history];

  const { prefab, worker, epoch, container, aboard, position, fields } = found;
  const ghosts = swarm.ghostsOf(keyOf(id)).map((worker) => h("div", {}, workerName(worker)));
  const whereabouts = facts([
    ["Id", id],
    ["Owner", workerName(worker)],
    ["Epoch", epoch],
    ["Ghosts on", ghosts.length > 0 ? h("div", {}, ...ghosts) : "no worker"],
    ["Container", container && link("container", container, layout.find(container)?.name ?? container)],
    ["Aboard", aboard && link("entity", aboard, aboard)],
    ["Position", position.map((axis) => axis.toFixed(1)).join(", ")],
    ["Round trip", player && `${player.roundTripMs.toFixed(0)} ms to ${player.gateway}`],
    ["Riders on", interior && workerName(interior.worker)],
  ]);
  const state = facts(Object.entries(fields ?? {}).map(([name, value]) => [name, h("code", {}, show(value))]));
  return [
    title(player?.name || prefab, player && prefab),
    column("Whereabouts", whereabouts, interior && mover(interior.id, interior.worker, workers, "Move riders")),
    column("State", state),
    history,
  ];
}

/** @param {Container} container @param {Worker[]} workers Those that a person may move it to. */
export function containerCard({ id, name, owner, target, epoch, state, reason }, workers) {
  const lease = facts([
    ["Id", id !== name && id],
    ["Owner", workerName(owner)],
    ["Going to", target && workerName(target)],
    ["Epoch", epoch],
    ["Because", reason],
  ]);
  const move = mover(id, owner, workers, "Move");
  return [title(name, state), column("Lease", lease), move && column("Move it to", move)];
}

/** @param {string} lease @param {?string} owner @param {Worker[]} workers @param {string} label */
function mover(lease, owner, workers, label) {
  const others = workers.filter(({ id, state }) => id !== owner && ["active", "warm"].includes(state)).map(({ id }) => id);
  const choice = { id: "destination", "aria-label": "Destination", "data-id": others.join() };
  return others.length > 0 && h(
    "div.row",
    {},
    h("select", choice, ...others.map((worker) => h("option", { value: worker }, worker))),
    h("button.primary", { "data-action": "move", "data-id": lease }, label),
  );
}

/** @param {string} heading @param {...Child} children */
function column(heading, ...children) {
  return h("div.column", {}, h("h3", {}, heading), ...children);
}

/** @param {string} name @param {string} [tag] */
function title(name, tag) {
  const close = h("button.small.end", { "data-action": "close", "aria-label": "Close" }, "×");
  return h("div.row", {}, h("strong", {}, name), tag && h("span.tag", {}, tag), close);
}

/** @param {[string, Child][]} rows Those without a value are left out. */
function facts(rows) {
  const known = rows.filter(([, value]) => value || value === 0);
  return h("dl", {}, ...known.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/** @param {string} action @param {string} id @param {string} text */
function link(action, id, text) {
  return h("button.plain", { "data-action": action, "data-id": id }, text);
}

/** @param {unknown} value */
function show(value) {
  const rounded = JSON.stringify(value, (_, it) => (typeof it === "number" ? Number(it.toFixed(3)) : it), 1);
  const text = rounded.replace(/,\n */g, ", ").replace(/\n */g, "");
  return text.length > LONGEST_VALUE ? `${text.slice(0, LONGEST_VALUE)}…` : text;
}
