/** Logging, loops and shutdown for every program of the fake Fission. */

import console from "node:console";
import { randomInt } from "node:crypto";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

export { sleep };
export const { log } = console;
/** @type {{ hasStarted: boolean, drains: (() => Promise<unknown>)[] }} */
export const shutdown = { hasStarted: false, drains: [] };

export function exitOnSigterm() {
  process.once("SIGTERM", () => {
    shutdown.hasStarted = true;
    const drained = Promise.all(shutdown.drains.map((drain) => drain()));
    void Promise.race([drained, sleep(30_000)]).then(() => process.exit(0));
  });
}

/** @param {unknown} error */
export const report = (error) => log(String(error));

/** @param {number} length */
export const randomName = (length) => Array.from({ length }, () => randomInt(36).toString(36)).join("");

/** @param {number} ms @param {() => unknown} step */
export async function every(ms, step) {
  for (; !shutdown.hasStarted; await sleep(ms)) await Promise.resolve().then(step).catch(report);
}

/** @template T @param {string} what @param {number} ms @param {() => Promise<T | undefined>} check */
export async function waitFor(what, ms, check) {
  for (const deadline = Date.now() + ms; Date.now() < deadline; await sleep(100)) {
    const found = await check();
    if (found) return found;
  }
  throw new Error(`Timed out waiting for ${what}`);
}

const begun = new Set();

/** Runs `work` for an event until it succeeds once. Fission reacts to events and rarely repairs drift.
 * @param {unknown[]} event @param {() => Promise<unknown>} work */
export function once(event, work) {
  const key = event.join("/");
  if (begun.has(key)) return;
  begun.add(key);
  work().catch((error) => sleep(1000, report(error)).then(() => begun.delete(key)));
}
