// The control plane's HTTP API, and the token that this tab holds.

/**
 * @typedef {[x: number, z: number]} Point
 * @typedef {{id: string, index: number, pool: string, state: string, tickP99Ms: number, leases: number,
 *   entities: number, players: number, shadow: ?string, incompatible: ?string}} Worker
 * @typedef {{id: string, clients: number, waiting: number, draining: boolean}} Gateway
 * @typedef {{name: string, workers: number, warm: number, targetMs: number, reason: string}} Pool
 * @typedef {{players: number, entities: number, handovers: number, tickP99Ms: number, scopes: number}} Totals
 * @typedef {{id: string, worker: string}} Interior
 * @typedef {{workers: Worker[], gateways: Gateway[], pools: Pool[], interiors: Interior[], operator: ?string,
 *   totals: Totals}} Status
 * @typedef {{number: number, at: number, reason: string, message: string, warning: boolean}} MeshEvent
 * @typedef {{number: number, at: number, entity: string, from: string, to: string, epoch: number, position: Point,
 *   prewarmed: boolean}} Handover
 * @typedef {{id: string, name: string, depth: number, corners: Point[], isSeam: boolean, portals: Point[][],
 *   owner: ?string, target: ?string, epoch: number, state: string, reason: string}} Container
 * @typedef {{name: string, hold: ?Point}} Prefab
 * @typedef {{tick: number, dots: string, omitted: number, prefabs: Record<number, Prefab>}} Sightings
 * @typedef {{layout: number, containers: ?Container[], sightings: Record<string, Sightings>,
 *   handovers: Handover[]}} MapView
 * @typedef {{entity: string, worker: string, container: ?string, aboard: ?string, position: number[], prefab: string,
 *   epoch: number, fields: Record<string, unknown>}} Inspection
 * @typedef {{name: string, roundTripMs: number, gateway: string, pawn: ?{entity: string}}} Player
 */

const TOKEN = "nebula-mesh-token";
const TIMEOUT_MS = 5000;

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Takes the token of a sign-in link, and removes it from the address bar and the history. */
export function adoptLinkToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    setToken(token);
    history.replaceState(null, "", location.pathname + location.search);
  }
  return Boolean(token);
}

/** @param {?string} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token.trim());
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/**
 * @param {string} path Follows `v1/`.
 * @param {Record<string, string | number>} [query]
 * @returns {Promise<any>}
 */
export async function get(path, query = {}) {
  const search = new URLSearchParams(Object.entries(query).map(([name, value]) => [name, String(value)]));
  return JSON.parse(await send(`${path}?${search}`, {}));
}

/** @param {string} path @param {object} body */
export async function post(path, body) {
  await send(path, { method: "POST", body: JSON.stringify(body) });
}

/** @param {string} path @param {RequestInit} request */
async function send(path, request) {
  const token = sessionStorage.getItem(TOKEN) ?? "";
  if (/[^ -~]/.test(token)) throw new ApiError(401, "a token has only ASCII characters");
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const answer = fetch(`v1/${path}`, { ...request, headers, signal, cache: "no-store" });
  const { response, text } = await answer
    .then(async (response) => ({ response, text: await response.text() }))
    .catch(() => Promise.reject(new ApiError(0, "the control plane does not answer")));
  if (response.ok) return text;
  const isOurs = response.headers.get("Content-Type") === "application/json";
  throw new ApiError(response.status, isOurs ? JSON.parse(text).error : `the answer was ${response.status}`);
}
