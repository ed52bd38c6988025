// A player's session: joining, moving between gateways, and answering what the mesh asks.

/** @import { ContainerRef } from "./bytes.js" */
/** @import { Box, World } from "./containers.js" */
/** @import { Link } from "./link.js" */
/** @import { Message, MessageOf } from "./messages.js" */
/** @import { Replica } from "./view.js" */
import { methodHash } from "./bytes.js";
import { Clock } from "./clock.js";
import { Unpacker } from "./compact.js";
import { dial } from "./link.js";
import { clamp } from "./math.js";
import { decode, encode } from "./messages.js";
import { View } from "./view.js";

const BEAT_MS = 250;
// Waits are counted in beats rather than in time, so that a page that was frozen does not blame the network.
const STALL_BEATS = 4;
const DIAL_BEATS = 32;
const SWEEP_BEATS = 8;
const SHUTDOWN_BEATS = 4;
const MAX_RETRY_BEATS = 8;
const WORLD_BEATS = 8;
const GIVE_UP_BEATS = 240;
const JOINED = 2;
const MAX_LATENESS_TICKS = 30;

/**
 * @typedef {object} Options
 * @property {string[]} gateways HTTP addresses, tried in turn. One of a load balancer is enough.
 * @property {string} [name]
 * @property {string} [token] An ID token, or `client.token` from an earlier visit.
 * @property {string} [session] `client.session` from an earlier visit.
 * @property {string} [scope]
 * @property {number} [contentVersion]
 * @property {boolean} [compactState] On by default. Movement beyond 6 m is then rounded to a centimetre.
 * @property {(message: Message) => void} [onMessage] Called once the view has taken a message in.
 * @property {(box: Box) => unknown} [load] Loads a container's content. The player enters once its promise resolves.
 * @property {typeof dial} [dial]
 * @property {(gateway: string) => Promise<World>} [fetchWorld]
 */
/**
 * @typedef {object} Status
 * @property {"connecting" | "waiting" | "playing" | "reconnecting" | "ended"} state
 * @property {string} detail The last failure, or why it ended. It may be anyone's text.
 */
/** @typedef {{link: Link, unpacker: Unpacker, gateway: string, beats: number, hasGreeted: boolean}} Connection */

export class Client {
  view = new View();
  /** @type {Clock | undefined} */
  clock;
  /** @type {MessageOf<"joinStatus"> | undefined} */
  joinStatus;
  /** In ticks: how late movement tends to be, by the clock. */
  lateness = 0;
  counts = { links: 0, bytes: 0, malformed: 0 };
  #options;
  /** @type {Connection | undefined} */
  #active;
  /** @type {Connection | undefined} */
  #joining;
  #isDraining = false;
  #isLeaving = false;
  #hasEnded = false;
  #detail = "";
  #dials = 0;
  #failures = 0;
  #beats = 0;
  /** The beat at which each thing is next due. */
  #due = { dial: 0, sweep: Infinity, world: 0, giveUp: GIVE_UP_BEATS };
  /** The generation of each portal link that has been answered. @type {Map<bigint, number>} */
  #warmed = new Map();
  #timer;

  /** @param {Options} options */
  constructor(options) {
    if (!options.gateways.length) throw new Error("a client needs the address of a gateway");
    this.#options = { name: "", scope: "", contentVersion: 0, compactState: true, dial, fetchWorld, ...options };
    /** Keep both to come back as the same player, to the same pawn. */
    this.token = options.token ?? "";
    this.session = options.session ?? "";
    this.#timer = setInterval(() => this.#beat(), BEAT_MS);
    this.#beat();
  }

  /** The time in seconds, as a scene and a predictor take it. */
  get now() {
    return performance.now() / 1000;
  }

  get gateway() {
    return this.#active?.gateway;
  }

  /** @returns {Status} */
  get status() {
    const detail = this.#detail;
    if (this.#hasEnded) return { state: "ended", detail };
    if (!this.#isWell) return { state: this.counts.links ? "reconnecting" : "connecting", detail };
    const isPlaying = this.joinStatus?.state === JOINED && this.view.pawn?.viewSeq !== undefined;
    return { state: isPlaying ? "playing" : "waiting", detail };
  }

  get #isWell() {
    return this.#active !== undefined && this.#active.beats <= STALL_BEATS;
  }

  /** @param {Replica} replica the pawn, or a vehicle @param {{tick: number, payload: Uint8Array}[]} frames */
  sendInputs(replica, frames) {
    this.#active?.link.send(encode.inputs(frames, replica === this.view.pawn ? 0n : replica.netId), false);
  }

  /** Calls the pawn's worker, and returns whether there was a link to do it on.
   * @param {string} name @param {Uint8Array} args */
  call(name, args, behavior = 0) {
    const { pawn } = this.view;
    if (!this.#active || pawn?.viewSeq === undefined) return false;
    this.#active.link.send(encode.call({ ...pawn, behavior, method: methodHash(name), args }), true);
    return true;
  }

  /** Ends the session, and with it the pawn. */
  leave() {
    this.#isLeaving = true;
    if (this.#active) this.#active.link.send(encode.goodbye(), true);
    else this.#end("You left.");
  }

  #beat() {
    const [beat, due] = [++this.#beats, this.#due];
    if (this.#active) this.#active.beats++;
    this.#ping();
    if (this.#joining && ++this.#joining.beats > DIAL_BEATS) this.#lose(this.#joining, "the gateway did not answer");
    if (this.#isWell) due.giveUp = beat + GIVE_UP_BEATS;
    if (beat >= due.giveUp) return this.#end(`The game cannot be reached: ${this.#detail}`);
    if (this.#isLeaving && !this.#isWell) return this.#end("You left.");
    if (this.#isWell && !this.#isDraining) {
      // A stalled link has recovered.
      if (this.#joining && !this.#joining.hasGreeted) this.#lose(this.#joining, "");
    } else if (!this.#joining && beat >= due.dial) {
      this.#dial();
    }
    if (beat === due.sweep) this.view.sweep();
    if (this.view.containers.needsWorld && beat >= due.world) this.#loadWorld();
  }

  #ping() {
    this.#active?.link.send(encode.ping(this.now), false);
  }

  #dial() {
    const { gateways, dial } = this.#options;
    const gateway = gateways[this.#dials++ % gateways.length];
    const link = dial(gateway, {
      opened: () => {
        connection.hasGreeted = true;
        link.send(encode.hello({ ...this.#options, token: this.token, session: this.session }), true);
      },
      received: (payload) => this.#receive(connection, payload),
      lost: (reason) => this.#lose(connection, reason),
    });
    const unpacker = new Unpacker((missing) => link.send(missing, false));
    const connection = { link, unpacker, gateway, beats: 0, hasGreeted: false };
    this.#joining = connection;
  }

  /** @param {Connection} connection @param {string} reason */
  #lose(connection, reason) {
    connection.link.close();
    this.#detail = reason;
    if (connection === this.#joining) {
      this.#joining = undefined;
      this.#due.dial = this.#beats + Math.min(++this.#failures, MAX_RETRY_BEATS);
    } else if (this.#isLeaving) {
      this.#end("You left.");
    } else {
      this.#active = undefined;
    }
  }

  /** @param {string} reason */
  #end(reason) {
    clearInterval(this.#timer);
    for (const connection of [this.#active, this.#joining]) connection?.link.close();
    [this.#active, this.#joining, this.#hasEnded, this.#detail] = [undefined, undefined, true, reason];
  }

  /** @param {Connection} connection @param {Uint8Array} payload */
  #receive(connection, payload) {
    this.counts.bytes += payload.length;
    let messages;
    try {
      messages = decode(payload, connection.unpacker);
    } catch {
      this.counts.malformed++;
      return;
    }
    for (const message of messages) {
      if (connection === this.#joining && message.type === "welcome") this.#switchTo(connection, message);
      this.#handleEnding(connection, message);
      if (connection !== this.#active) continue;
      connection.beats = 0;
      if (!this.view.apply(message)) continue;
      this.#handle(message);
      this.#options.onMessage?.(message);
    }
  }

  /** @param {Connection} connection @param {MessageOf<"welcome">} welcome */
  #switchTo(connection, { clientId, tickRate, serverTick, token, session }) {
    this.#active?.link.close();
    [this.#active, this.#joining, this.#isDraining, this.#failures, this.#detail] = [connection, undefined, false, 0, ""];
    // What the clock has learnt about lead still holds.
    if (clientId !== this.view.clientId) this.clock = new Clock(this.now, tickRate, serverTick);
    [this.token, this.session] = [token || this.token, session];
    this.counts.links++;
    this.view.beginLink(clientId);
    this.#warmed.clear();
    this.#due.sweep = this.#beats + SWEEP_BEATS;
    this.#ping();
    this.#loadWorld();
  }

  /** @param {Connection} connection @param {Message} message */
  #handleEnding(connection, message) {
    if (message.type === "joinRejected") {
      // A refusal with a code is never about this gateway alone, whatever its flag says.
      if (message.retry && !message.code) this.#lose(connection, message.reason);
      else this.#end(message.reason);
    } else if (message.type === "replaced" && connection === this.#active && this.#joining?.hasGreeted) {
      // It is our own new link that replaces this one.
      this.#lose(connection, "");
    } else if (message.type === "replaced" || message.type === "kicked") {
      this.session = "";
      this.#end(message.reason);
    }
  }

  /** @param {Message} message */
  #handle(message) {
    const { clock, now } = this;
    switch (message.type) {
      case "pong":
        return clock?.handlePong(now, message);
      case "ownerState":
        return clock?.steer(now, message);
      case "state":
        return clock && this.#noteLateness(clock.tick(now) - clock.widen(now, message.tick));
      case "joinStatus":
        return void (this.joinStatus = message);
      case "draining":
        this.#isDraining = true;
        return void (this.#due.dial = this.#beats + (message.isShutdown ? SHUTDOWN_BEATS : 0));
      case "prepare":
        return this.#answerWhenLoaded([message.destination], (isLoaded) => encode.ready(message, isLoaded));
      case "portalLinks":
        for (const id of message.removes) this.#warmed.delete(id);
        return this.#warmLinks();
    }
  }

  /** It rises quickly and falls slowly, and so stays near the latest arrivals. @param {number} ticks */
  #noteLateness(ticks) {
    const change = clamp(ticks, 0, MAX_LATENESS_TICKS) - this.lateness;
    this.lateness += change * (change > 0 ? 0.05 : 0.005);
  }

  #warmLinks() {
    for (const link of this.view.portals.awaitingWarmth()) {
      if (this.#warmed.get(link.linkId) === link.generation || link.farEntry === null) continue;
      this.#warmed.set(link.linkId, link.generation);
      const containers = new Set([link.farEntry, ...link.farRows.map((row) => row.container)]);
      void this.#answerWhenLoaded([...containers], (isLoaded) => (isLoaded ? encode.warm(link) : undefined));
    }
  }

  /** @param {ContainerRef[]} containers @param {(isLoaded: boolean) => Uint8Array<ArrayBuffer> | undefined} answer */
  async #answerWhenLoaded(containers, answer) {
    const boxes = containers.flatMap((container) => this.view.containers.get(container) ?? []);
    const loads = await Promise.allSettled(boxes.map(async (box) => this.#options.load?.(box)));
    const bytes = answer(loads.every(({ status }) => status === "fulfilled"));
    if (bytes) this.#active?.link.send(bytes, true);
  }

  async #loadWorld() {
    if (!this.#active) return;
    this.#due.world = this.#beats + WORLD_BEATS;
    try {
      this.view.containers.setWorld(await this.#options.fetchWorld(this.#active.gateway));
      this.view.releaseHeld();
    } catch (error) {
      this.#detail = `the level did not load: ${error}`;
    }
  }
}

/** @param {string} gateway @returns {Promise<World>} */
async function fetchWorld(gateway) {
  const response = await fetch(new URL("/nebula/world", gateway));
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
