/** Timers, deadlines, backoff and abort signals. */

import { setMaxListeners } from "node:events";
import { setTimeout as delay } from "node:timers/promises";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** The longest delay that Node supports. A longer timer fires at once, so cap users' durations with this. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

export function wholeSecond(ms: number): number {
  return Math.floor(ms / SECOND) * SECOND;
}

/** Resolves after `ms`, or as soon as `signal` aborts. It never rejects. */
export async function sleepOrAbort(ms: number, signal?: AbortSignal): Promise<void> {
  await delay(ms, undefined, { signal }).catch(() => undefined);
}

/** Node walks all of a signal's listeners to add or remove one, and a component's signal has several for each tenant. */
const abortListeners = new WeakMap<AbortSignal, Set<() => void>>();

function callAbortListeners(this: AbortSignal): void {
  for (const listener of abortListeners.get(this) ?? []) listener();
  abortListeners.delete(this);
}

/**
 * Calls `listener` when `signal` aborts, or now if it already has. Returns a function that removes the
 * listener.
 */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  if (!signal || signal.aborted) return () => undefined;
  const listeners = abortListeners.get(signal) ?? new Set();
  abortListeners.set(signal, listeners.add(listener));
  if (listeners.size === 1) signal.addEventListener("abort", callAbortListeners, { once: true });
  return () => {
    listeners.delete(listener);
    if (listeners.size === 0) signal.removeEventListener("abort", callAbortListeners);
  };
}

export function whenAborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => onAbort(signal, () => resolve()));
}

/**
 * Returns an AbortController that also aborts with `parent`, and then removes its listener from `parent`. On
 * Node 20, `AbortSignal.any` would leak one entry on a long-lived parent for each call.
 */
export function linkedAbortController(parent?: AbortSignal): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  const detach = onAbort(parent, () => controller.abort(parent?.reason));
  onAbort(controller.signal, detach);
  return controller;
}

export class DeadlineError extends Error {}

/** Runs `work` with a signal that aborts after `ms`, when `parent` aborts, or when the work ends. */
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

/** Returns a random delay between 75% and 125% of `ms`, so that many timers do not fire together. */
export function jitter(ms: number): number {
  return ms * (0.75 + Math.random() / 2);
}

/** Returns the exponential backoff, with jitter, after a number of consecutive failures that starts at 1. */
export function backoff(failures: number, firstMs: number, maxMs: number): number {
  return jitter(Math.min(firstMs * 2 ** (failures - 1), maxMs));
}

/**
 * Calls `check` until it returns a truthy value. Returns `undefined` on timeout, and throws if `signal`
 * aborts.
 */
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

/** Returns a signal that aborts on the first SIGINT, SIGTERM or SIGHUP. */
export function terminationSignal(): AbortSignal {
  const controller = linkedAbortController();
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => controller.abort());
  return controller.signal;
}

/**
 * Returns a function that runs `work` after `ms`. Further calls during that time are merged into the same
 * run.
 */
export function debounce(work: () => void, ms = 50): () => void {
  let timer: NodeJS.Timeout | undefined;
  const run = () => {
    timer = undefined;
    work();
  };
  return () => void (timer ??= setTimeout(run, ms).unref());
}
