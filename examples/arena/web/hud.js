// The text around the view. Everything is set as text, as much of it comes from players and games.

/** @import { Game } from "./game.js" */
import { workerColour } from "./pen.js";
import { FULL_HEALTH, readPawn } from "./prefabs.js";

const HOLD_REASONS = [
  "Joining",
  "The world is starting",
  "That place is not open",
  "That place is being restored",
  "That place is being put away",
  "The game is full, and you are in line",
  "Recovering from a server's failure",
];
const LOG_LINES = 6;
/** In metres. A smaller correction is not felt. */
const NOTABLE_ERROR = 0.25;

/** @param {string} id */
export const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id @param {unknown} value */
function show(id, value) {
  if (element(id).textContent !== `${value}`) element(id).textContent = `${value}`;
}

export class Hud {
  #game;
  #last = { workerId: "", links: 0, worstError: 0 };
  #deadAt = -Infinity;
  #second = { start: 0, bytes: 0 };
  /** @type {Map<string, string>} */
  #owners = new Map();

  /** @param {Game} game @param {string} name */
  constructor(game, name) {
    this.#game = game;
    show("name", name);
  }

  /** @param {number} now */
  update(now) {
    const { client, me, flown } = this.#game;
    const { state, detail } = client.status;
    const vitals = me && readPawn(me.replica);
    const headlines = {
      connecting: "Connecting",
      waiting: HOLD_REASONS[client.joinStatus?.reason ?? 0] ?? HOLD_REASONS[0],
      playing: vitals && vitals.health <= 0 ? "You were shot down. Respawning" : "",
      reconnecting: "Reconnecting",
      ended: "You are out of the game",
    };
    show("headline", headlines[state]);
    show("detail", detail);
    const isAboard = typeof me?.replica.container === "bigint";
    const mode = flown ? "helm" : isAboard ? "aboard" : "foot";
    for (const [key, value] of Object.entries({ state, mode })) {
      if (document.body.dataset[key] !== value) document.body.dataset[key] = value;
    }
    if (!me || !vitals) return;

    const { containers } = client.view;
    const place = isAboard ? "aboard" : containers.get(me.replica.container)?.name;
    show("place", [containers.scopeKey(me.pose.scope), place].filter(Boolean).join(" · "));
    show("kills", vitals.kills);
    show("deaths", vitals.deaths);
    show("health", Math.ceil(vitals.health));
    element("health-bar").style.width = `${(100 * vitals.health) / FULL_HEALTH}%`;
    this.#updateOverlay(now, me);
  }

  /** @param {number} now @param {NonNullable<Game["me"]>} me */
  #updateOverlay(now, { replica, pose }) {
    const [{ client, walker, scene }, last] = [this.#game, this.#last];
    const { clock, counts, view } = client;
    const boxes = view.containers.inScope(pose.scope);
    const workerId = boxes.find((box) => box.worker === replica.worker)?.workerId || `#${replica.worker}`;
    show("worker", workerId);
    element("worker").style.color = workerColour(replica.worker);
    show("epoch", replica.epoch);
    if (last.workerId && last.workerId !== workerId) this.#log(`You: ${last.workerId} → ${workerId}`);
    if (last.links && last.links !== counts.links) this.#log("Moved to a new link");
    for (const { id, name, workerId } of boxes.filter((box) => box.workerId)) {
      const former = this.#owners.get(id);
      if (former && former !== workerId) this.#log(`${name}: ${former} → ${workerId}`);
    }
    this.#owners = new Map(boxes.map(({ id, workerId }) => [id, workerId || (this.#owners.get(id) ?? "")]));
    // A respawn is a jump, but no misprediction.
    if (walker.present?.[1].isAlive === false) this.#deadAt = now;
    const error = now < this.#deadAt + 0.5 ? 0 : walker.error;
    this.#last = { workerId, links: counts.links, worstError: Math.max(last.worstError, error) };

    const seconds = now - this.#second.start;
    if (seconds < 1 || !clock) return;
    const ticksAsMs = (/** @type {number} */ ticks) => `${Math.round((1000 * ticks) / clock.rate)} ms`;
    show("latency", `${((clock.roundTrip ?? 0) * 1000).toFixed(1)} ms`);
    show("lead", ticksAsMs(clock.inputTick(now) - clock.tick(now)));
    show("delay", ticksAsMs(clock.tick(now) - scene.tick));
    show("error", `${(100 * this.#last.worstError).toFixed(1)} cm`);
    show("entities", view.replicas.size);
    show("traffic", `${((counts.bytes - this.#second.bytes) / seconds / 1000).toFixed(0)} kB/s`);
    if (this.#last.worstError >= NOTABLE_ERROR) this.#log(`Corrected by ${this.#last.worstError.toFixed(2)} m`);
    [this.#second, this.#last.worstError] = [{ start: now, bytes: counts.bytes }, 0];
  }

  /** @param {string} text */
  #log(text) {
    const line = Object.assign(document.createElement("li"), { textContent: text });
    line.dataset.time = new Date().toTimeString().slice(0, 8);
    element("log").prepend(line);
    element("log").children[LOG_LINES]?.remove();
  }
}
