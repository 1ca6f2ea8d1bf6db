import { setMaxListeners } from "node:events";
import { setTimeout as delay } from "node:timers/promises";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;

/** Node fires a longer timer at once, so durations that users choose are capped by this. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

export function wholeSecond(ms: number): number {
  return Math.floor(ms / SECOND) * SECOND;
}

/** Resolves after `ms`, or as soon as `signal` aborts. It never rejects. */
export async function sleepOrAbort(ms: number, signal?: AbortSignal): Promise<void> {
  await delay(ms, undefined, { signal }).catch(() => undefined);
}

export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  else signal?.addEventListener("abort", listener, { once: true });
  return () => signal?.removeEventListener("abort", listener);
}

export function whenAborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => onAbort(signal, () => resolve()));
}

/**
 * A controller that also aborts with `parent`, and lets go of it once aborted.
 * `AbortSignal.any` would leak an entry on a long-lived parent for every call on Node 20.
 */
export function linkedAbortController(parent?: AbortSignal): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  const detach = onAbort(parent, () => controller.abort(parent?.reason));
  onAbort(controller.signal, detach);
  return controller;
}

export class DeadlineError extends Error {}

/** Runs `work` with a signal that aborts after `ms`, with `parent`, or when the work ends. */
export async function withDeadline<T>(
  ms: number,
  parent: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const controller = linkedAbortController(parent);
  const expire = () => controller.abort(new DeadlineError(`no answer within ${ms / SECOND} s`));
  const timer = setTimeout(expire, Math.min(ms, MAX_TIMER_MS));
  try {
    return await work(controller.signal);
  } catch (error) {
    throw controller.signal.reason instanceof DeadlineError ? controller.signal.reason : error;
  } finally {
    clearTimeout(timer);
    controller.abort("finished");
  }
}

/** Spreads a pause over 75% to 125% of itself, so that many waiters do not wake together. */
export function jitter(ms: number): number {
  return ms * (0.75 + Math.random() / 2);
}

/** The pause after the given number of failures in a row, the first being 1. */
export function backoff(failures: number, firstMs: number, longestMs: number): number {
  return jitter(Math.min(firstMs * 2 ** (failures - 1), longestMs));
}

/** Calls `check` until it gives something truthy. Gives `undefined` when time runs out; throws on abort. */
export async function poll<T>(
  check: () => T | Promise<T>,
  { timeoutMs, everyMs = 50, signal }: { timeoutMs: number; everyMs?: number; signal?: AbortSignal },
): Promise<T | undefined> {
  const end = performance.now() + timeoutMs;
  for (;;) {
    signal?.throwIfAborted();
    const result = await check();
    if (result) return result;
    if (performance.now() >= end) return undefined;
    await sleepOrAbort(everyMs, signal);
  }
}

/** Aborts on the first SIGINT, SIGTERM or SIGHUP. */
export function terminationSignal(): AbortSignal {
  const controller = linkedAbortController();
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => controller.abort());
  return controller.signal;
}

/** Runs `work` once, a moment later, however often the result is called until then. */
export function debounce(work: () => void, ms = 50): () => void {
  let timer: NodeJS.Timeout | undefined;
  const run = () => {
    timer = undefined;
    work();
  };
  return () => void (timer ??= setTimeout(run, ms).unref());
}
