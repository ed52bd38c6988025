// An operator's visit to the dashboard of two containers on two workers. The sign-in link is on standard input.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { devMesh, until, withBrowser } from "./support.js";

const MARKUP = "<img src=x onerror=alert(1)>";
const [mesh, link] = [devMesh(process.argv[2]), readFileSync(0, "utf8")];
const { controlPlane, processes } = mesh.manifest();
const viewport = { width: 1200, height: 700 };

async function reports(worker) {
  const page = await (await fetch(mesh.process(worker).metrics)).text();
  return [/^nebula_worker_map_reports_total (\d+)/m, /^nebula_worker_tick_seconds_count (\d+)/m].map((it) => Number(page.match(it)[1]));
}

const owner = async (container) => (await mesh.status()).leases.find((lease) => lease.container === container).owner;
const shows = (page, selector, text) => page.locator(selector).filter({ hasText: text }).first().waitFor();

await withBrowser(async (open) => {
  console.log("costs nothing before anybody looks");
  for (const { id } of processes.filter(({ role }) => role === "worker")) assert.equal((await reports(id))[0], 0);

  console.log("needs a token, and lets a reader only look");
  const reader = await open(controlPlane, { viewport });
  const signIn = async (token) => (await reader.fill("#token", token), reader.press("#token", "Enter"));
  await signIn("guess");
  await shows(reader, "#sign-in-problem", "the mesh token is wrong");
  await signIn(await mesh.run("token", "create", "viewer", "--scopes", "read"));
  await shows(reader, "#census", "2 containers · 6 entities");
  await reader.click("tr[data-container=cell-0-0] button");
  await shows(reader, "#inspector", await owner("cell-0-0"));
  assert.equal(await reader.locator("[data-action=drain], [data-action=move]").count(), 0);

  console.log("cannot be framed or called by another site");
  const policy = (await fetch(controlPlane)).headers.get("content-security-policy");
  assert.match(policy, /frame-ancestors 'none'/);
  const preflight = await fetch(`${controlPlane}/v1/drain`, { method: "OPTIONS", headers: { Origin: mesh.process("g1").http } });
  assert.equal(preflight.headers.get("access-control-allow-origin"), null);
  assert.deepEqual(await reader.context().cookies(), []);
  await mesh.run("token", "revoke", "viewer");
  await shows(reader, "#sign-in-problem", "revoked");
  await reader.close();

  console.log("signs in by the link, and inspects an entity that is handed over");
  const page = await open(link, { viewport });
  await shows(page, "#census", "6 entities");
  assert.ok(!page.url().includes("token"));
  const headers = { Authorization: `Bearer ${mesh.manifest().token}` };
  // Only handovers that happen while a worker is being asked are reported, and a loaded machine can pause the asking.
  const { entity, from, to } = await until("a handover", async () => {
    await page.click("tr[data-container=cell-0-0] button");
    const [destination] = await page.selectOption("#destination", { index: 0 });
    await page.click("[data-action=move]");
    await page.waitForSelector(`tr[data-container=cell-0-0][data-owner=${destination}]`);
    await shows(page, "#inspector dl", `Owner${destination}`);
    return (await (await fetch(`${controlPlane}/v1/map`, { headers })).json()).handovers.at(-1);
  });
  await page.fill("#wanted", entity);
  await page.press("#wanted", "Enter");
  await shows(page, "#inspector dl", `Id${entity}Ownerdefault-`);
  await shows(page, "#inspector li", `${from}→${to}`);

  console.log("drains a worker, and tells why its containers moved");
  const drained = await owner("cell-0-0");
  await page.click(`[aria-label="Drain ${drained}"]`);
  await page.click("#confirm .danger");
  await shows(page, "#events li", `${drained} is draining`);
  const heir = await until("another owner", async () => (await owner("cell-0-0")) !== drained && owner("cell-0-0"));

  console.log("shows a scope, with its names as text");
  await mesh.run("scope", "activate", `match/${MARKUP}`);
  await page.fill("#scope", `match/${MARKUP}`);
  await page.press("#scope", "Enter");
  await shows(page, "#leases button", MARKUP);
  assert.equal(await page.locator("aside img").count(), 0);

  console.log("costs nothing once nobody looks");
  await page.fill("#scope", "");
  await page.press("#scope", "Enter");
  await until("a report", async () => (await reports(heir))[0] > 0);
  await page.close();
  let last = await reports(heir);
  await until("60 ticks without a report", async () => {
    const now = await reports(heir);
    if (now[0] !== last[0]) last = now;
    return now[1] - last[1] >= 60;
  });
});
