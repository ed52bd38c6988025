// The keyboard and the mouse. Keys are known by their place, so any layout works.

/** @import { Vec3 } from "nebula-mesh/client" */
/** @import { Helm } from "./flying.js" */
import { unit } from "nebula-mesh/client";
import { BUTTONS } from "./walking.js";

/** @type {Partial<Record<string, string>>} */
const ALIASES = { ArrowUp: "KeyW", ArrowLeft: "KeyA", ArrowDown: "KeyS", ArrowRight: "KeyD", ShiftRight: "ShiftLeft" };
const BUTTON_OF = { Mouse0: BUTTONS.fire, Space: BUTTONS.jump, KeyE: BUTTONS.use, Mouse2: BUTTONS.grenade };

export class Controls {
  /** @type {Set<string>} */
  #down = new Set();
  /** Pressed since the last sample, so that a tap between two ticks counts. @type {Set<string>} */
  #tapped = new Set();
  /** From the middle of the screen, where the pawn is: clockwise from straight up. */
  aim = 0;

  /** @param {HTMLElement} surface */
  constructor(surface) {
    /** @param {string} name */
    const press = (name) => [this.#down, this.#tapped].forEach((keys) => keys.add(ALIASES[name] ?? name));
    /** @param {string} name */
    const release = (name) => this.#down.delete(ALIASES[name] ?? name);
    addEventListener("keydown", (event) => event.ctrlKey || event.metaKey || press(event.code));
    addEventListener("keyup", (event) => release(event.code));
    surface.addEventListener("mousedown", (event) => press(`Mouse${event.button}`));
    addEventListener("mouseup", (event) => release(`Mouse${event.button}`));
    addEventListener("blur", () => this.#down.clear());
    surface.addEventListener("contextmenu", (event) => event.preventDefault());
    addEventListener("mousemove", ({ clientX, clientY }) => {
      this.aim = Math.atan2(clientX - surface.clientWidth / 2, surface.clientHeight / 2 - clientY);
    });
  }

  /** @param {string} more @param {string} less */
  #axis(more, less) {
    return Number(this.#down.has(more)) - Number(this.#down.has(less));
  }

  /** X is right and Z is up the screen. @returns {Vec3} */
  get move() {
    return unit([this.#axis("KeyD", "KeyA"), 0, this.#axis("KeyW", "KeyS")]);
  }

  /** @returns {Helm} */
  get helm() {
    const thrust = unit([0, this.#axis("KeyR", "KeyF"), this.#axis("KeyW", "KeyS")]);
    return { thrust, turn: this.#axis("KeyD", "KeyA"), boost: this.#down.has("ShiftLeft") };
  }

  takeButtons() {
    const pressed = Object.entries(BUTTON_OF).filter(([name]) => this.#down.has(name) || this.#tapped.has(name));
    this.#tapped.clear();
    return pressed.reduce((buttons, [, bit]) => buttons | bit, 0);
  }
}
