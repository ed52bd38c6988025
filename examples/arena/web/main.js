// The arena in a browser.

import { Client } from "nebula-mesh/client";
import { Controls } from "./controls.js";
import { Painter } from "./draw.js";
import { Game } from "./game.js";
import { Hud, element } from "./hud.js";

const query = new URLSearchParams(location.search);
const profile = { name: query.get("name") ?? "Player", party: query.get("party") ?? Math.random().toString(36).slice(2, 6) };
// In the address, so that whoever is sent the link shares the dungeon.
query.set("party", profile.party);
history.replaceState(null, "", `?${query}`);
const gateways = query.has("gateway") ? query.getAll("gateway") : [location.origin];
const [name, scope] = [`[${profile.party}] ${profile.name}`, query.get("scope") ?? ""];
// Each tab is a player, and is the same one after a reload. Tokens go only to the gateways that issued them, whatever
// a link names.
const saveKey = JSON.stringify([gateways, name, scope]);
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

const dialog = /** @type {HTMLDialogElement} */ (element("profile"));
for (const input of dialog.querySelectorAll("input")) input.value = input.name === "name" ? profile.name : profile.party;
element("name").addEventListener("click", () => dialog.showModal());
// Typing must not steer the pawn, and a jump must not press the button again.
dialog.addEventListener("keydown", (event) => event.stopPropagation());
dialog.addEventListener("close", () => element("name").blur());
dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  for (const input of dialog.querySelectorAll("input")) query.set(input.name, input.value);
  client.leave();
  location.search = `${query}`;
});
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
