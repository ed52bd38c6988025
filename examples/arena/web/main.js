// The arena in a browser.

import { Client } from "nebula-mesh/client";
import { Controls } from "./controls.js";
import { Painter } from "./draw.js";
import { Game } from "./game.js";
import { Hud, element } from "./hud.js";

const query = new URLSearchParams(location.search);
const gateways = query.has("gateway") ? query.getAll("gateway") : [location.origin];
const [name, scope] = [query.get("name") ?? "", query.get("scope") ?? ""];
// Each tab is a player, and is the same one after a reload. Tokens go only to the gateways that issued them, whatever
// a link names.
const saveKey = JSON.stringify([gateways, scope]);
const { token, session } = JSON.parse(sessionStorage.getItem(saveKey) ?? "{}");

const client = new Client({
  gateways,
  name,
  scope,
  token,
  session,
  onMessage(message) {
    if (message.type === "call") game.handleCall(message);
    if (message.type !== "welcome") return;
    sessionStorage.setItem(saveKey, JSON.stringify({ token: client.token, session: client.session }));
  },
});
const canvas = /** @type {HTMLCanvasElement} */ (element("view"));
const game = new Game(client, new Controls(canvas));
const [painter, hud] = [new Painter(canvas, game), new Hud(game, name)];
// For the browser's console.
Object.assign(window, { game });

/** @param {boolean} isShown */
function showOverlay(isShown) {
  painter.showsOverlay = isShown;
  element("overlay").hidden = !isShown;
}
showOverlay(query.has("overlay"));
addEventListener("keydown", ({ code, repeat }) => code === "KeyO" && !repeat && showOverlay(!painter.showsOverlay));
element("again").addEventListener("click", () => {
  // A saved identity that was never welcomed is from a mesh with other keys.
  if (!client.counts.links) sessionStorage.removeItem(saveKey);
  location.reload();
});

requestAnimationFrame(function frame() {
  requestAnimationFrame(frame);
  const { now } = client;
  game.advance(now);
  painter.draw(now);
  hud.update(now);
});
