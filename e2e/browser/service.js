// Joins through a load balancer with several gateways behind it, as a browser outside the cluster does.
// Arguments: the page's address, and the HOST:PORT that the answer must name besides the gateway's own.

/* global game */
import assert from "node:assert/strict";
import { Player } from "./player.js";
import { withBrowser } from "./support.js";

const [url, shared] = process.argv.slice(2);

/** A test can reach the gateway's own address, but a player could not. */
async function hideOwnAddress(route) {
  const response = await route.fetch();
  if (!response.ok()) return route.fulfill({ response });
  const answer = await response.text();
  const [own, ...others] = answer.matchAll(/^a=candidate:\S+ 1 udp \d+ (\S+) (\d+) .*\r\n/gm);
  assert.deepEqual(others.map(([, host, port]) => `${host}:${port}`), [shared]);
  await route.fulfill({ response, body: answer.replace(own[0], "") });
}

await withBrowser(async (open) => {
  const page = await open(url, { prepare: (page) => page.route("**/nebula/rtc", hideOwnAddress) });
  const player = new Player(page);
  await player.until("a pawn");
  await player.provesControl();
  await page.evaluate(() => game.client.leave());
  await page.waitForSelector("text=You left.");
});
