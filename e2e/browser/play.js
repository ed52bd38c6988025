// One player's visit to the built-in world, with two gateways and bots that do not shoot.

/* global game */
import assert from "node:assert/strict";
import { Player } from "./player.js";
import { devMesh, until, withBrowser } from "./support.js";

const mesh = devMesh(process.argv[2]);
const NAME = "<img src=x onerror=alert(1)>";

await withBrowser(async (open) => {
  const [first, second] = ["g1", "g2"].map((id) => mesh.process(id).http);
  const page = await open(`${first}/?${new URLSearchParams([["name", NAME], ["party", "red"], ["gateway", first], ["gateway", second]])}`);
  const player = new Player(page);
  const { pawn } = await player.until("a pawn");
  assert.equal(await page.textContent("#name"), `[red] ${NAME}`);
  await page.keyboard.press("o");
  await page.waitForSelector("#latency:not(:empty)");

  console.log("shoots a bot");
  await player.shootABot();

  console.log("walks across a seam");
  await player.walkTo([-12, 0]);
  const west = await player.until("the hangar", ({ container }) => container === "hangar");
  const east = await player.hold("d", "the plaza's worker", (it) => it.container === "plaza" && it.worker !== west.worker);
  assert.ok(east.epoch > west.epoch);
  await player.walkTo([16, 0]);

  console.log("keeps its pawn when its worker is killed");
  await until("a shadow", async () => (await mesh.status()).workers.find(({ id }) => id === east.worker).shadow);
  const { controlPlane, token } = mesh.manifest();
  const dashboard = await open(`${controlPlane}/#token=${token}`, { viewport: { width: 1200, height: 700 } });
  await dashboard.waitForSelector(`tr[data-container=plaza][data-owner=${east.worker}]`);
  process.kill(mesh.process(east.worker).pid, "SIGKILL");
  const restored = await player.until("another worker", (it) => it.epoch > east.epoch && it.worker !== east.worker);
  assert.equal(restored.pawn, pawn);

  console.log("sees the failover on the dashboard");
  await dashboard.waitForSelector(`tr[data-container=plaza][data-owner^=default]:not([data-owner=${east.worker}])`);
  await dashboard.waitForSelector(`[data-worker=${east.worker}]`, { state: "detached" });
  await dashboard.locator("#events li").filter({ hasText: "Failover" }).filter({ hasText: east.worker }).first().waitFor();
  await dashboard.close();
  await player.provesControl();

  console.log("follows a gateway's drain");
  const { gateway } = await player.until("a link");
  await mesh.run("drain", gateway === first ? "g1" : "g2");
  assert.equal((await player.until("a new link", ({ links }) => links > restored.links)).pawn, pawn);
  await player.provesControl();

  console.log("comes back to its pawn after a reload");
  await page.reload();
  assert.equal((await player.until("a pawn")).pawn, pawn);

  console.log("looks into its party's dungeon, walks in, and walks out");
  await player.walkTo([40, -10]);
  await page.waitForFunction(() => game.actors.some(({ pose }) => pose.scope !== 0n));
  await player.walkTo([50, -10]);
  await player.until("the dungeon", ({ scope, container }) => scope === "dungeon/red" && container === "interior");
  await player.walkTo([-9, 0], [-20, 0]);
  await player.until("the plaza", ({ scope, container }) => scope === "" && container === "plaza");

  console.log("flies the ship");
  await player.walkTo([17, 0], [17, 13.5], [25, 13.5]);
  await player.until("to be aboard", ({ container }) => container === "aboard");
  await page.keyboard.press("e");
  await player.until("the helm", ({ isPilot }) => isPilot);
  const aloft = await player.hold("r", "to climb", ({ position }) => position[1] > 6);
  assert.deepEqual([aloft.container, aloft.pawn, aloft.malformed], ["aboard", pawn, 0]);
});
