// One frame of play: inputs, prediction, and what is then where.

/** @import { Client, Pose, Replica, Vec3 } from "nebula-mesh/client" */
/** @import { Controls } from "./controls.js" */
import { Predictor, Reader, Scene, ZERO, fromYaw, methodHash, rotate, yawOf } from "nebula-mesh/client";
import { flying } from "./flying.js";
import { PAWN, SHIP, readPawn } from "./prefabs.js";
import { walking } from "./walking.js";

/** @typedef {{replica: Replica, pose: Pose}} Actor */
/** @typedef {{kind: keyof typeof EFFECT_SECONDS, pose: Pose, path: Vec3, isOwn: boolean, start: number}} Effect */

export const EFFECT_SECONDS = { shot: 0.25, blast: 0.6, hit: 0.35, handover: 0.9 };
const [FIRED, EXPLODED] = [methodHash("Fired"), methodHash("Exploded")];

export class Game {
  /** Where everything is drawn in this frame. @type {Actor[]} */
  actors = [];
  /** The player's pawn among them. @type {Actor | undefined} */
  me;
  /** The ship whose helm the player has. @type {Replica | undefined} */
  flown;
  /** @type {Effect[]} */
  effects = [];
  /** The yaw that is up the screen in the pawn's scope and those next to it, so that a portal never turns the view.
   * @type {Map<bigint, number>} */
  #headings = new Map();
  /** @type {WeakMap<Replica, {health: number, worker: number}>} */
  #before = new WeakMap();
  #controls;

  /** @param {Client} client @param {Controls} controls */
  constructor(client, controls) {
    this.client = client;
    this.#controls = controls;
    this.scene = new Scene(client);
    this.walker = new Predictor(client, walking);
    this.pilot = new Predictor(client, flying);
  }

  /** @param {bigint} scope */
  heading(scope) {
    return this.#headings.get(scope) ?? 0;
  }

  /** @param {number} now */
  advance(now) {
    const { client: { view }, scene } = this;
    const replicas = [...view.replicas.values()];
    this.flown = replicas.find(({ prefab, driver }) => prefab === SHIP && driver === view.clientId);
    scene.advance(now);
    this.pilot.advance(now, scene, this.flown, () => this.#controls.helm);
    this.walker.advance(now, scene, view.pawn, (pose) => this.#sample(pose));

    this.actors = replicas.flatMap((replica) => {
      const pose = scene.pose(replica);
      return pose ? { replica, pose } : [];
    });
    this.me = this.actors.find(({ replica }) => replica === view.pawn);
    this.effects = this.effects.filter(({ kind, start }) => now < start + EFFECT_SECONDS[kind]);
    for (const actor of this.actors) this.#noteChanges(actor);
    if (this.me) this.#orient(this.me.pose.scope);
  }

  /** @param {{netId: bigint, method: number, args: Uint8Array}} call */
  handleCall({ netId, method, args }) {
    const actor = this.actors.find(({ replica }) => replica.netId === netId);
    if (actor && method === EXPLODED) this.#show("blast", actor);
    if (actor && method === FIRED) {
      const deck = fromYaw(this.#deckYaw(this.client.view.pose(actor.replica)));
      this.#show("shot", actor, rotate(deck, new Reader(args).vec3()));
    }
  }

  /** @param {Pose | undefined} pose */
  #sample(pose) {
    const controls = this.#controls;
    // Aboard, directions are along the ship's axes.
    const up = this.heading(this.scene.inScope(pose)?.scope ?? 0n) - this.#deckYaw(pose);
    const move = this.flown ? ZERO : rotate(fromYaw(up), controls.move);
    return { move, yaw: up + controls.aim, buttons: controls.takeButtons(), viewTick: this.scene.viewTick };
  }

  /** @param {Pose | undefined} pose */
  #deckYaw(pose) {
    const ship = this.actors.find(({ replica }) => replica.netId === pose?.carrier);
    return ship ? yawOf(ship.pose.rotation) : 0;
  }

  /** @param {bigint} scope */
  #orient(scope) {
    const up = this.heading(scope);
    this.#headings.clear();
    for (const { beyond, faces } of this.client.view.portals.gates(scope)) {
      if (beyond !== undefined) this.#headings.set(beyond, up + yawOf(faces.mapping.rotation));
    }
    this.#headings.set(scope, up);
  }

  /** @param {Actor} actor */
  #noteChanges(actor) {
    const { replica } = actor;
    const [before, health] = [this.#before.get(replica), replica.prefab === PAWN ? readPawn(replica).health : 0];
    if (before && health < before.health) this.#show("hit", actor);
    if (before && replica.worker !== before.worker) this.#show("handover", actor);
    this.#before.set(replica, { health, worker: replica.worker });
  }

  /** @param {Effect["kind"]} kind @param {Actor} actor */
  #show(kind, { replica, pose }, path = ZERO) {
    const { client } = this;
    // A hidden page draws no frames, and so removes none.
    if (!document.hidden) this.effects.push({ kind, pose, path, isOwn: replica === client.view.pawn, start: client.now });
  }
}
