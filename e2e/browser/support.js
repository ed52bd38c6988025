// What the browser tests share. Each waits for conditions, and never for a time.

import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

/** Only a broken test waits this long, even on a loaded machine. */
const PATIENCE_MS = 120_000;

/** Runs `test` with a browser. It fails if any page throws, or breaks its content security policy. */
export async function withBrowser(test) {
  const browser = await chromium.launch({
    executablePath: process.env.E2E_CHROMIUM,
    // Otherwise WebRTC announces each of its addresses to the local network.
    args: ["--disable-features=WebRtcHideLocalIpsWithMdns"],
  });
  const faults = [];
  const open = async (url, { viewport = { width: 640, height: 400 }, prepare } = {}) => {
    const page = await browser.newPage({ viewport });
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
    await prepare?.(page);
    await page.goto(url);
    return page;
  };
  try {
    await test(open);
  } finally {
    await browser.close();
    for (const fault of new Set(faults)) console.error(fault);
  }
  if (faults.length) throw new Error("a page had errors");
}

/** Calls `read` until it returns something truthy, and returns that. */
export async function until(what, read) {
  for (const end = Date.now() + PATIENCE_MS; Date.now() < end; await sleep(50)) {
    const value = await read();
    if (value) return value;
  }
  throw new Error(`gave up waiting for ${what}`);
}

/** The mesh that `nebula-mesh dev` runs in a data directory. */
export function devMesh(directory) {
  const manifest = () => JSON.parse(readFileSync(join(directory, "dev.json"), "utf8"));
  const run = async (...args) =>
    (await promisify(execFile)(process.env.E2E_BINARY, [...args, "--data-dir", directory])).stdout;
  return {
    manifest,
    run,
    process: (id) => manifest().processes.find((process) => process.id === id),
    status: async () => JSON.parse(await run("status", "--json")),
  };
}
