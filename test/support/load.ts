/** Sends single HTTP requests, and a light continuous load. */

import { messageOf } from "../../src/base/errors.ts";
import { httpClient, textOf, type HttpRequest, type HttpClient } from "../../src/base/http-client.ts";
import { MIB } from "../../src/base/streams.ts";
import { MINUTE, sleepOrAbort, withDeadline } from "../../src/base/time.ts";

/** Sends one request, and returns the response with its body as text. */
export function request(
  server: string | HttpClient,
  target: string,
  options: Partial<HttpRequest> = {},
  timeoutMs = 2 * MINUTE,
) {
  return withDeadline(timeoutMs, undefined, async (signal) => {
    const response = await (typeof server === "string" ? httpClient(server) : server)({
      ...options,
      target,
      signal,
    });
    return { status: response.status, headers: response.headers, text: await textOf(response, 64 * MIB) };
  });
}

export interface LoadReport {
  /** The distinct bodies of the successful responses, in the order in which they were first seen. */
  bodies: string[];
  succeeded: number;
  failures: string[];
}

/** Sends requests to each path in turn while `during` runs, for at most ten minutes. */
export async function underLoad(
  origin: string,
  paths: string | string[],
  during: () => Promise<unknown>,
  clients = 2,
): Promise<LoadReport> {
  const report: LoadReport = { bodies: [], succeeded: 0, failures: [] };
  let until = performance.now() + 10 * MINUTE;

  const targets = [paths].flat();
  let sent = 0;
  const sendOne = async () => {
    const path = targets[sent++ % targets.length] ?? "";
    const { status, text } = await request(origin, path).catch((error: unknown) => ({
      status: 0,
      text: messageOf(error),
    }));
    // Ten failures are enough to find the cause.
    if (status !== 200)
      return void (report.failures.length < 10 && report.failures.push(`${status} ${text}`));
    report.succeeded++;
    if (!report.bodies.includes(text)) report.bodies.push(text);
  };
  const client = async () => {
    while (performance.now() < until) await sendOne().then(() => sleepOrAbort(5));
  };

  await sendOne();
  const running = Array.from({ length: clients }, client);
  try {
    await during();
  } finally {
    until = 0;
    await Promise.all(running);
  }
  await sendOne();
  return report;
}

/** Runs `work` for each item, with at most `concurrency` running at once. */
export async function inParallel<T>(
  items: T[],
  concurrency: number,
  work: (item: T, index: number) => Promise<unknown>,
): Promise<void> {
  const queue = items.entries();
  const worker = async () => {
    for (const [index, item] of queue) await work(item, index);
  };
  await Promise.all(Array.from({ length: concurrency }, worker));
}

/** Returns the integers from `from` up to, but not including, `to`. */
export const range = (from: number, to: number) => Array.from({ length: to - from }, (_, i) => from + i);
