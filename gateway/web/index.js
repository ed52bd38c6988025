// A client for nebula-mesh in the browser.

export { Reader, Writer, methodHash } from "./bytes.js";
export { Client } from "./client.js";
export { Unpacker } from "./compact.js";
export { Scene } from "./interpolation.js";
export * from "./math.js";
export { decode, encode } from "./messages.js";
export { Faces } from "./portals.js";
export { Predictor } from "./prediction.js";
export { View } from "./view.js";

/** @typedef {import("./containers.js").Box} Box */
/** @typedef {import("./containers.js").Solid} Solid */
/** @typedef {import("./portals.js").Gate} Gate */
/** @typedef {import("./client.js").Status} Status */
/** @typedef {import("./prediction.js").Step} Step */
/** @typedef {import("./view.js").Replica} Replica */
/** @template Input, State @typedef {import("./prediction.js").Movement<Input, State>} Movement */
