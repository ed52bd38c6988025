// The client, on pretend links and timers. Every byte that it reads, or must write, is from the Rust codec.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as settle } from "node:timers/promises";
import { Client, IDENTITY, Unpacker, decode, encode, methodHash } from "nebula-mesh/client";
import { assertLike, fromHex, toHex, vectors } from "./vectors.js";

const { gateway: says, client: wanted } = vectors;
const [PLAYER, PAWN, VAULT, SCOPE] = [2n, 3n, 4n, 5n].map((less) => 2n ** 64n - less);
const hall = { ...IDENTITY, id: "hall", position: [10, 0, 0], size: [8, 8, 8], isSeam: false };

/** A client that is playing through the first of two gateways. */
async function playing({ mock }, options) {
  mock.timers.enable({ apis: ["setInterval"] });
  const links = [];
  const dial = (gateway, handlers) => {
    const link = { gateway, ...handlers, reliable: [], sequenced: [], isClosed: false };
    link.hear = (...messages) => messages.forEach((hex) => handlers.received(fromHex(hex)));
    links.push(link);
    return {
      send: (bytes, isReliable) => link[isReliable ? "reliable" : "sequenced"].push(toHex(bytes)),
      close: () => (link.isClosed = true),
    };
  };
  const fetchWorld = async () => ({ containers: [hall], solids: [], templates: {} });
  const identity = { name: "Zoë", scope: "dungeon/red", contentVersion: 4 };
  const client = new Client({ gateways: ["a", "b"], ...identity, dial, fetchWorld, ...options });
  links[0].opened();
  links[0].hear(says.welcome, says.joined, says.world);
  await settle();
  assert.deepEqual([links[0].reliable.splice(0), client.status.state], [[wanted.hello], "playing"]);
  const beats = (count) => Array.from({ length: count }, () => mock.timers.tick(250));
  return { client, view: client.view, links, link: links[0], beats };
}

test("every form of transform merges as in Rust", () => {
  vectors.updates.forEach(({ bytes, before, after }, index) => {
    const [update] = decode(fromHex(bytes))[0].updates;
    const merged = update.apply(before);
    const sign = Math.sign(merged.rotation.reduce((sum, part, at) => sum + part * after.rotation[at], 0));
    assert.deepEqual([update.netId, update.container], [PAWN, VAULT]);
    assertLike({ ...merged, rotation: merged.rotation.map((part) => part * sign) }, after, 1e-4, index);
    assertLike(merged.scale, after.scale, 1e-12, index);
  });
});

test("compact state unpacks as in Rust, and the client asks for what it missed", async (t) => {
  const { link } = await playing(t);
  const [unpacker, still] = [new Unpacker(() => {}), { ...IDENTITY, scale: [1, 1, 1] }];
  vectors.compact.forEach(({ bytes, updates, missing }, index) => {
    const got = decode(fromHex(bytes), unpacker)[0].updates.map((it) => ({ ...it, after: it.apply(still) }));
    // Rust rounds velocity to 16 bits again, which is still far less than a step.
    assertLike(got, updates, 0.01, index);
    assertLike(got, updates.map(({ after: { position, rotation } }) => ({ after: { position, rotation } })), 1e-4, index);
    link.sequenced.length = 0;
    link.hear(bytes);
    assert.equal(link.sequenced.join(), missing);
  });
  const isMostlyShort = ({ bytes, updates }) => updates.length === 6 && fromHex(bytes).length < 4 * 41;
  assert.ok(vectors.compact.some(({ missing }) => missing) && vectors.compact.filter(isMostlyShort).length > 100);
  assert.throws(() => decode(fromHex(vectors.compact.at(-1).bytes.slice(0, -2)), unpacker), RangeError);
});

test("fields are read whole, and a message that is cut short is refused", () => {
  const spawn = { owner: `${PLAYER}`, prefab: 4, vars: "0102", identity: "ü🚀", maps: "00", driver: `${VAULT}` };
  for (const [name, expected] of Object.entries({
    world: [{ type: "containers" }, spawn],
    report: [{ inputLead: -3, state: "04", events: [{ tick: 9, method: methodHash("Knock"), payload: "05" }] }],
    call: [{ method: methodHash("Wave🚀"), args: "07" }],
    pong: [{ clientTime: 0.25, serverTick: 8 }],
    vars: [{ vars: "09" }],
    portal: [{ upserts: [{ name: "gate", isInstanced: true, far: { position: [0, 0, 40] }, halfWidth: 1.5 }] }],
  })) {
    assertLike(decode(fromHex(says[name])), expected, 0, name);
    assert.throws(() => decode(fromHex(says[name].slice(0, -2))), RangeError, name);
  }
});

test("inputs, calls and leaving", async (t) => {
  const { client, view, link } = await playing(t);
  const frames = [{ tick: 2 ** 32 + 1, payload: Uint8Array.of(2, 3) }];
  for (const replica of [view.pawn, { netId: VAULT }]) client.sendInputs(replica, frames);
  client.call("Wave🚀", Uint8Array.of(7));
  client.leave();
  link.lost("closed");
  assert.deepEqual([link.sequenced.slice(-2), link.reliable], [[wanted.input, wanted.drive], [wanted.call, wanted.goodbye]]);
  assert.deepEqual([toHex(encode.ping(0.25)), client.status.state], [wanted.ping, "ended"]);
});

test("a replica takes only what is newer, and waits for its container", async (t) => {
  const { view, link } = await playing(t);
  const xAfter = (...messages) => (link.hear(...messages), view.pose(view.pawn).position[0]);
  const { beforeWrap, afterWrap, nextOwner, formerOwner, intoCell } = says.moves;
  assert.deepEqual([beforeWrap, afterWrap, beforeWrap, nextOwner, formerOwner].map((it) => xAfter(it)), [12, 13, 13, 14, 14]);
  assert.equal(xAfter(says.noRows, intoCell), 14);
  link.hear(says.rows, says.staleDespawn);
  assertLike(view.pose(view.pawn), { position: [1, 1, 50], scope: `${SCOPE}` }, 1e-6, "the pawn");
  link.hear(says.despawn);
  assert.deepEqual([view.pawn, view.replicas.size], [undefined, 0]);
});

test("a drain keeps the old link until another gateway has welcomed the session", async (t) => {
  const { client, view, links, link, beats } = await playing(t);
  link.hear(says.draining);
  beats(1);
  links[1].opened();
  links[1].hear(says.busy);
  beats(1);
  assert.deepEqual(links.map(({ gateway, isClosed }) => [gateway, isClosed]), [["a", false], ["b", true], ["a", false]]);
  links[2].opened();
  link.hear(says.replaced);
  links[2].hear(says.welcome, says.joined);
  assert.deepEqual([links[2].reliable, view.pawn.netId, client.status.state], [[wanted.helloAgain], PAWN, "waiting"]);
  beats(8);
  assert.equal(view.replicas.size, 0, "what the new gateway has not announced is removed");
});

test("a silent link is replaced unless it recovers first, and not for ever", async (t) => {
  const { client, links, link, beats } = await playing(t);
  beats(5);
  assert.deepEqual([links.length, client.status.state], [2, "reconnecting"]);
  link.hear(says.vars);
  beats(1);
  assert.deepEqual([links[1].isClosed, client.status.state], [true, "playing"]);
  beats(250);
  assert.ok(client.status.state === "ended" && links.every(({ isClosed }) => isClosed));
});

for (const [name, detail] of Object.entries({ refused: "no", replaced: "elsewhere", kicked: "out" })) {
  test(`a client that is ${name} stays out`, async (t) => {
    const { client, links, link, beats } = await playing(t);
    link.hear(says[name]);
    beats(20);
    assert.deepEqual([client.status, links.length], [{ state: "ended", detail }, 1]);
  });
}

test("a crossing and a portal wait for the game to load their content", async (t) => {
  const loads = [];
  const load = ({ content }) => new Promise((resolve, reject) => loads.push({ content, resolve, reject }));
  const { view, link } = await playing(t, { load });
  link.hear(says.prepare, says.prepare, says.portal, says.preparing, says.preparing);
  await settle();
  assert.deepEqual([link.reliable, loads.map(({ content }) => content)], [[], Array(3).fill("rooms/vault")]);
  assert.deepEqual(view.portals.gates(0n).map(({ isOpen, beyond }) => [isOpen, beyond]), [[false, undefined]]);
  loads.forEach(({ resolve, reject }, index) => (index === 1 ? reject() : resolve()));
  await settle();
  assert.deepEqual(link.reliable.toSorted(), [wanted.ready, wanted.unready, wanted.warm].toSorted());
  link.hear(says.open);
  const sides = [0n, SCOPE].flatMap((scope) => view.portals.gates(scope));
  assert.deepEqual(sides.map(({ isOpen, beyond }) => [isOpen, beyond]), [[true, SCOPE], [true, 0n]]);
});
