import { messageOf } from "../../src/base/errors.ts";
import { httpClient, textOf, type HttpRequest, type HttpClient } from "../../src/base/http-client.ts";
import { MIB } from "../../src/base/streams.ts";
import { MINUTE, sleepOrAbort, withDeadline } from "../../src/base/time.ts";

export function request(
  server: string | HttpClient,
  target: string,
  call: Partial<HttpRequest> = {},
  timeoutMs = 2 * MINUTE,
) {
  return withDeadline(timeoutMs, undefined, async (signal) => {
    const answer = await (typeof server === "string" ? httpClient(server) : server)({
      ...call,
      target,
      signal,
    });
    return { status: answer.status, headers: answer.headers, text: await textOf(answer, 64 * MIB) };
  });
}

export interface LoadReport {
  /** The distinct bodies of the successful answers, in the order first seen. */
  bodies: string[];
  succeeded: number;
  failures: string[];
}

/** Keeps a few requests going, to each path in turn, for as long as `during` runs, and ten minutes at most. */
export async function underLoad(
  origin: string,
  paths: string | string[],
  during: () => Promise<unknown>,
  clients = 2,
): Promise<LoadReport> {
  const report: LoadReport = { bodies: [], succeeded: 0, failures: [] };
  let until = performance.now() + 10 * MINUTE;

  const turns = [paths].flat();
  let sent = 0;
  const once = async () => {
    const path = turns[sent++ % turns.length] ?? "";
    const { status, text } = await request(origin, path).catch((error: unknown) => ({
      status: 0,
      text: messageOf(error),
    }));
    // A few say as much as thousands.
    if (status !== 200)
      return void (report.failures.length < 10 && report.failures.push(`${status} ${text}`));
    report.succeeded++;
    if (!report.bodies.includes(text)) report.bodies.push(text);
  };
  const client = async () => {
    while (performance.now() < until) await once().then(() => sleepOrAbort(5));
  };

  await once();
  const running = Array.from({ length: clients }, client);
  try {
    await during();
  } finally {
    until = 0;
    await Promise.all(running);
  }
  await once();
  return report;
}

/** Works through `items`, at most `width` at a time. */
export async function inParallel<T>(
  items: T[],
  width: number,
  work: (item: T, index: number) => Promise<unknown>,
): Promise<void> {
  const queue = items.entries();
  const worker = async () => {
    for (const [index, item] of queue) await work(item, index);
  };
  await Promise.all(Array.from({ length: width }, worker));
}

/** The numbers from `from` up to, and not including, `to`. */
export const range = (from: number, to: number) => Array.from({ length: to - from }, (_, i) => from + i);
