/** Generates HTTP load, and measures throughput and latency. */

import { once } from "node:events";
import { connect } from "node:net";
import { SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { succeed, words } from "../../test/support/commands.ts";
import { range } from "../../test/support/load.ts";
import { percentile } from "../report.ts";
import { cpuSeconds } from "./processes.ts";
import { RESPONSE_BODY } from "./platform.ts";

const SECONDS = 3;
const CONNECTIONS = 32;

/**
 * Measures the throughput of `url` with `wrk`. `proxy` lists the ids of the processes whose CPU time is
 * counted.
 */
export async function saturate(url: string, proxy: number[] = [], headers: string[] = []) {
  const before = cpuSeconds(proxy);
  const output = await succeed(
    words(`wrk -t1 -d${SECONDS}s -c${CONNECTIONS} --timeout 10s`, [
      ...headers.flatMap((header) => ["-H", header]),
      url,
    ]),
  );
  if (/Non-2xx|Socket errors/.test(output)) throw new Error(`requests failed:\n${output}`);
  const requests = Number(/(\d+) requests in/.exec(output)?.[1]);
  return {
    requests,
    perSecond: Number(/Requests\/sec: +([\d.]+)/.exec(output)?.[1]),
    perCpuSecond: requests / (cpuSeconds(proxy) - before),
  };
}

/** Returns the maximum requests per second, like `saturate` but without `wrk`. */
export function maxRate(url: string, seconds = SECONDS): Promise<number> {
  return withClients(url, async (clients) => {
    const startedAt = performance.now();
    let completed = 0;
    const client = async (send: Send) => {
      for (; performance.now() < startedAt + seconds * SECOND; completed++) await send();
    };
    await Promise.all(clients.map(client));
    return (completed * SECOND) / (performance.now() - startedAt);
  });
}

/**
 * Returns the p99 latency at a fixed rate. Each request is timed from when it was due, so a stall counts
 * against every request that it delays.
 */
export function p99AtRate(url: string, perSecond: number, seconds = SECONDS): Promise<number> {
  return withClients(url, async (clients) => {
    const latencies: number[] = [];
    const startedAt = performance.now();
    let next = 0;
    const client = async (send: Send) => {
      while (next < perSecond * seconds) {
        const dueAt = startedAt + (next++ * SECOND) / perSecond;
        while (dueAt > performance.now()) await sleepOrAbort(dueAt - performance.now());
        await send();
        latencies.push(performance.now() - dueAt);
      }
    };
    await Promise.all(clients.map(client));
    return percentile(latencies, 0.99);
  });
}

/** Sends one request, and resolves when the response arrives. */
type Send = () => Promise<void>;

/** Runs `measure` with clients on raw sockets. An HTTP client would use as much CPU as the proxy does. */
async function withClients(url: string, measure: (clients: Send[]) => Promise<number>): Promise<number> {
  const { hostname, port, host, pathname } = new URL(url);
  const message = `GET ${pathname} HTTP/1.1\r\nHost: ${host}\r\n\r\n`;
  const sockets = range(0, CONNECTIONS).map(() =>
    connect(Number(port || 80), hostname).setEncoding("latin1"),
  );
  const clients = sockets.map(
    (socket) => () =>
      new Promise<void>((resolve) => {
        let received = "";
        socket
          .removeAllListeners("data")
          .on("data", (chunk: string) => (received += chunk).includes(RESPONSE_BODY) && resolve());
        socket.write(message);
      }),
  );
  // A failed request never gets the expected body, so this timeout closes its connection.
  const failed = sockets.map(async (socket) => {
    await once(
      socket.setTimeout(20 * SECOND, () => socket.destroy()),
      "close",
    );
    throw new Error(`a request to ${url} failed`);
  });
  try {
    const warm = Promise.all(clients.map((send) => send()));
    return await Promise.race([warm.then(() => measure(clients)), ...failed]);
  } finally {
    for (const socket of sockets) socket.destroy();
  }
}
