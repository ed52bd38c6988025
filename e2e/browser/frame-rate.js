// Measures the map's frame rate on a real mesh of 1,000 containers and 10,000 entities. See docs/performance.md.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { devMesh, until, withBrowser } from "./support.js";

const [COLUMNS, ROWS, METRES, NPCS] = [40, 25, 40, 10];
const SECONDS = 10;
const TARGET_FPS = 30;

const containers = Array.from({ length: COLUMNS * ROWS }, (_, at) => {
  const center = [(at % COLUMNS) * METRES, 5, Math.floor(at / COLUMNS) * METRES];
  return { id: `cell-${at}`, center, size: [METRES, 10, METRES], spawn: true };
});
const resource = (kind, spec) => JSON.stringify({ apiVersion: "nebula.mesh/v1alpha1", kind, metadata: { name: "default" }, spec });

/** Runs in the page. With `isMoving` it zooms in and out on every frame, so that the ground is drawn afresh too. */
function measure({ seconds, isMoving }) {
  const [canvas, times] = [document.getElementById("map"), []];
  return new Promise((resolve) => {
    requestAnimationFrame(function frame(now) {
      times.push(now);
      const wheel = { deltaY: times.length % 40 < 20 ? -4 : 4, clientX: 600, clientY: 450, cancelable: true };
      if (isMoving) canvas.dispatchEvent(new WheelEvent("wheel", wheel));
      if (now - times[0] < seconds * 1000) return requestAnimationFrame(frame);
      const gaps = times.slice(1).map((time, at) => time - times[at]).sort((a, b) => a - b);
      resolve({ fps: (gaps.length * 1000) / (now - times[0]), p99: gaps[Math.floor(gaps.length * 0.99)] });
    });
  });
}

const directory = mkdtempSync(join(tmpdir(), "frame-rate-"));
const file = join(directory, "mesh.yaml");
writeFileSync(file, `${resource("World", { containers })}\n---\n${resource("WorkerPool", { replicas: 4, warm: 0 })}\n`);
const dev = spawn(process.env.E2E_BINARY, ["dev", "--free-ports", "--file", file, "--data-dir", directory], {
  env: { ...process.env, ARENA_NPCS: String(NPCS), NEBULA_LIFETIME_MS: "30000" },
  stdio: "ignore",
});
const exited = once(dev, "exit");
try {
  await until("the mesh", () => existsSync(join(directory, "dev.json")));
  const { controlPlane, token } = devMesh(directory).manifest();
  await withBrowser(async (open) => {
    const page = await open(`${controlPlane}/#token=${token}`, { viewport: { width: 1600, height: 900 } });
    await page.locator("#census").filter({ hasText: "1,000 containers · 10,000 entities" }).waitFor();
    console.log(await page.textContent("#census"));
    for (const isMoving of [false, true]) {
      const { fps, p99 } = await page.evaluate(measure, { seconds: SECONDS, isMoving });
      console.log(`${isMoving ? "zooming" : "still"}: ${fps.toFixed(1)} frames a second; the p99 frame takes ${p99.toFixed(0)} ms`);
      if (fps < TARGET_FPS) process.exitCode = 1;
    }
    if (process.argv[2]) await page.screenshot({ path: process.argv[2] });
  });
} finally {
  dev.kill("SIGINT");
  await exited;
  rmSync(directory, { recursive: true });
}
