// What every program shares: its log, its loops and its end.
import console from "node:console";
import { randomInt } from "node:crypto";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

export { sleep };
export const { log } = console;
/** @type {{ isEnding: boolean, drains: (() => Promise<unknown>)[] }} */
export const life = { isEnding: false, drains: [] };

export function endOnSignal() {
  process.once("SIGTERM", () => {
    life.isEnding = true;
    const drained = Promise.all(life.drains.map((drain) => drain()));
    void Promise.race([drained, sleep(30_000)]).then(() => process.exit(0));
  });
}

/** @param {unknown} error */
export const report = (error) => log(String(error));

/** @param {number} length */
export const randomName = (length) => Array.from({ length }, () => randomInt(36).toString(36)).join("");

/** @param {number} ms @param {() => unknown} step */
export async function every(ms, step) {
  for (; !life.isEnding; await sleep(ms)) await Promise.resolve().then(step).catch(report);
}

/** @template T @param {string} what @param {number} ms @param {() => Promise<T | undefined>} look */
export async function waitFor(what, ms, look) {
  for (const deadline = Date.now() + ms; Date.now() < deadline; await sleep(100)) {
    const found = await look();
    if (found) return found;
  }
  throw new Error(`Timed out waiting for ${what}`);
}

const begun = new Set();

/** Fission reacts to events and repairs little, so work that has succeeded is not looked at again.
 * @param {unknown[]} event @param {() => Promise<unknown>} work */
export function once(event, work) {
  const key = event.join("/");
  if (begun.has(key)) return;
  begun.add(key);
  work().catch((error) => sleep(1000, report(error)).then(() => begun.delete(key)));
}
