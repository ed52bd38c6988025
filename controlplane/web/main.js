// Signs in, keeps the page up to date while it is visible, and carries out what its buttons ask.

import { ApiError, adoptLinkToken, get, hasToken, post, setToken } from "./api.js";
import { byId, count, h, patch } from "./dom.js";
import { containerCard, entityCard } from "./inspector.js";
import { LiveMap } from "./map.js";
import { learnWorkers } from "./palette.js";
import * as panels from "./panels.js";
import { keyOf } from "./swarm.js";

/** @import { Inspection, MeshEvent, Player, Status } from "./api.js" */

const EVENTS_KEPT = 100;
const NOTICE_MS = 5000;
/** The rate of handovers is taken over this many statuses. */
const RATE_SAMPLES = 10;

const input = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (byId(id));
const map = new LiveMap(() => inspect().catch(report));

let isSignedIn = false;
let mayOperate = false;
let noticeTimer = 0;
/** @type {Status | undefined} */
let status;
/** @type {MeshEvent[]} */
let events = [];
/** @type {Player[]} */
let players = [];
/** @type {{at: number, total: number}[]} */
let handoverCounts = [];

async function signIn() {
  try {
    /** @type {{scopes: string[]}} */
    const { scopes } = await get("access");
    if (!scopes.includes("read")) return signOut("that token lacks the scope read");
    [isSignedIn, mayOperate] = [true, scopes.includes("operate")];
    [byId("sign-in").hidden, byId("app").hidden, byId("read-only").hidden] = [true, false, mayOperate];
  } catch (error) {
    showSignIn(/** @type {Error} */ (error).message);
    if (error instanceof ApiError && error.status === 401) setToken(null);
    else setTimeout(() => hasToken() && !isSignedIn && signIn(), 1000);
  }
}

function signOut(problem = "") {
  setToken(null);
  showSignIn(problem);
}

/** @param {string} problem */
function showSignIn(problem) {
  [isSignedIn, byId("sign-in").hidden, byId("app").hidden] = [false, false, true];
  byId("sign-in-problem").textContent = problem;
}

/** @param {unknown} error */
function report(error) {
  if (!(error instanceof ApiError)) return reportError(error);
  if (error.status === 401) signOut(error.message);
  else notify(error.message);
}

/** @param {string} text */
function notify(text) {
  [byId("notice").textContent, byId("notice").hidden] = [text, false];
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (byId("notice").hidden = true), NOTICE_MS);
}

/** A hidden tab asks nothing, so that the workers stop reporting. @param {number} everyMs @param {() => Promise<void>} refresh */
async function poll(everyMs, refresh) {
  const pause = (/** @type {number} */ ms) => new Promise((resolve) => setTimeout(resolve, ms));
  for (;;) {
    if (!isSignedIn || document.hidden) {
      await pause(100);
      continue;
    }
    await Promise.all([pause(everyMs), refresh().catch((error) => (report(error), pause(500)))]);
  }
}

async function refreshStatus() {
  const showLink = (/** @type {boolean} */ isLive) => {
    Object.assign(byId("link"), { className: isLive ? "live" : "", textContent: isLive ? "Live" : "Reconnecting" });
  };
  const asked = Promise.all([get("status"), get("events", { since: events.at(-1)?.number ?? 0 })]);
  /** @type {[Status, MeshEvent[]]} */
  const [latest, news] = await asked.catch((error) => (showLink(false), Promise.reject(error)));
  showLink(true);
  [status, events] = [latest, events.concat(news).slice(-EVENTS_KEPT)];
  if (learnWorkers(latest.workers)) map.repaint();

  patch(byId("totals"), panels.totals(latest, handoverRate(latest.totals.handovers)));
  patch(byId("workers"), panels.workers(latest, mayOperate));
  patch(byId("gateways"), panels.gateways(latest.gateways, mayOperate));
  patch(byId("events"), panels.events(events));
  patch(byId("leases"), panels.leases(map.layout.plots));
  const sheets = [...map.swarm.sheets.values()];
  const omitted = sheets.reduce((sum, sheet) => sum + sheet.omitted, 0);
  byId("census").textContent = [
    count(map.layout.plots.length, "container"),
    count(map.swarm.entities.size, "entity", "entities"),
    count(sheets.reduce((sum, { ghosts }) => sum + ghosts.length, 0), "ghost"),
    ...(omitted > 0 ? [`${omitted} not shown`] : []),
  ].join(" · ");
}

/** @param {number} total */
function handoverRate(total) {
  const at = performance.now();
  handoverCounts = [...handoverCounts.filter((it) => it.total <= total), { at, total }].slice(-RATE_SAMPLES);
  const [first] = handoverCounts;
  return at > first.at ? ((total - first.total) * 1000) / (at - first.at) : 0;
}

async function refreshPlayers() {
  players = (await get("players", { limit: 200 })).players;
  map.names = new Map(players.flatMap(({ pawn, name }) => (pawn ? [[keyOf(pawn.entity), name]] : [])));
}

async function suggestScopes() {
  /** @type {{key: string, state: string}[]} */
  const scopes = await get("scopes", { prefix: input("scope").value.trim(), limit: 50 });
  patch(byId("scopes"), scopes.map(({ key, state }) => h("option", { value: key }, state)));
}

async function inspect() {
  const { selection } = map;
  const plot = selection.container && map.layout.find(selection.container);
  const workers = (mayOperate && status?.workers) || [];
  let card = plot ? containerCard(plot, workers) : [];
  if (selection.entity) {
    /** @type {Inspection | string} */
    const found = await get(`entities/entity:${selection.entity}`).catch((error) => error.message);
    const player = players.find(({ pawn }) => pawn?.entity === selection.entity);
    const interior = status?.interiors.find(({ id }) => id.endsWith(`#${selection.entity}`));
    card = entityCard(selection.entity, map, found, workers, { player, interior });
  }
  if (selection !== map.selection) return;
  byId("inspector").hidden = card.length === 0;
  patch(byId("inspector"), card);
}

/** @param {string} wanted A container, an entity's id or address, or part of a player's name. */
async function find(wanted) {
  const plot = map.layout.find(wanted);
  if (plot) return map.reveal({ container: plot.id });
  const address = /^\d+$/.test(wanted) ? `entity:${wanted}` : /^(player|name|entity):/.test(wanted) && wanted;
  const found = address
    ? await get(`entities/${encodeURIComponent(address)}`)
    : (await get("players", { name: wanted, limit: 1 })).players[0]?.pawn;
  if (!found) return notify(`no container here and no player in play is called ${wanted}`);
  const { container } = address ? found : await get(`entities/entity:${found.entity}`);
  const scope = (await get(`leases/${encodeURIComponent(container)}`)).runtime?.scope ?? "";
  if (scope !== map.scope) showScope(scope);
  map.reveal({ entity: found.entity });
}

/** @param {string} scope */
function showScope(scope) {
  input("scope").value = scope;
  history.replaceState(null, "", scope ? `?${new URLSearchParams({ scope })}` : location.pathname);
  map.show(scope);
}

/** @param {string} id */
async function drain(id) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  byId("question").textContent = `Drain ${id}? All that it has moves elsewhere while play goes on, and it takes nothing more.`;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue) await post("drain", { id });
}

/** @type {Record<string, (id: string) => Promise<void> | void>} */
const actions = {
  drain,
  move: (container) => post("move", { container, worker: input("destination").value }),
  container: (container) => map.reveal({ container }),
  entity: (entity) => map.reveal({ entity }),
  close: () => map.select({}),
};

/** @param {string} id @param {string} type @param {(event: Event) => unknown} act */
function on(id, type, act) {
  byId(id).addEventListener(type, (event) => {
    if (type === "submit") event.preventDefault();
    Promise.resolve(act(event)).catch(report);
  });
}

on("app", "click", ({ target }) => {
  const { action, id = "" } = /** @type {HTMLElement} */ (target).dataset;
  return action && actions[action](id);
});
on("sign-in", "submit", () => {
  setToken(input("token").value);
  input("token").value = "";
  return signIn();
});
on("sign-out", "click", () => signOut());
on("find", "submit", () => input("wanted").value.trim() && find(input("wanted").value.trim()));
on("scope", "change", () => showScope(input("scope").value.trim()));
on("scope", "focus", suggestScopes);
on("scope", "input", suggestScopes);
on("zoom-in", "click", () => map.zoom(1.5));
on("zoom-out", "click", () => map.zoom(1 / 1.5));
on("fit", "click", () => map.fit());
addEventListener("hashchange", () => adoptLinkToken() && signIn());

adoptLinkToken();
showScope(new URLSearchParams(location.search).get("scope") ?? "");
if (hasToken()) signIn();
else showSignIn("");
poll(100, () => map.refresh());
poll(500, refreshStatus);
poll(500, inspect);
poll(2000, refreshPlayers);
