import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { SECOND, sleep } from "../../src/base/time.ts";
import { succeed, words } from "../../test/support/commands.ts";
import { range } from "../../test/support/load.ts";
import { percentile } from "../report.ts";
import { cpuSeconds } from "./processes.ts";
import { ANSWER } from "./side.ts";

const SECONDS = 3;
const CONNECTIONS = 32;

/** As many requests as `url` will take. `proxy` are the processes whose CPU time counts. */
export async function saturate(url: string, proxy: number[] = []) {
  const before = cpuSeconds(proxy);
  const output = await succeed(words(`wrk -t1 -d${SECONDS}s -c${CONNECTIONS} --timeout 10s`, [url]));
  if (/Non-2xx|Socket errors/.test(output)) throw new Error(`requests failed:\n${output}`);
  return {
    perSecond: Number(/Requests\/sec: +([\d.]+)/.exec(output)?.[1]),
    perCpuSecond: Number(/(\d+) requests in/.exec(output)?.[1]) / (cpuSeconds(proxy) - before),
  };
}

/**
 * Each request is timed from when it was due, so that a stall counts for all that it holds up. It uses bare sockets,
 * since an HTTP client would take as much of the machine as the proxy does.
 */
export async function p99AtRate(url: string, perSecond: number): Promise<number> {
  const { hostname, port, host, pathname } = new URL(url);
  const message = `GET ${pathname} HTTP/1.1\r\nHost: ${host}\r\n\r\n`;
  const sockets = range(0, CONNECTIONS).map(() =>
    connect(Number(port || 80), hostname).setEncoding("latin1"),
  );
  const send = (socket: Socket) =>
    new Promise<void>((resolve) => {
      let received = "";
      socket
        .removeAllListeners("data")
        .on("data", (chunk: string) => (received += chunk).includes(ANSWER) && resolve());
      socket.write(message);
    });

  const latencies: number[] = [];
  const measure = async () => {
    await Promise.all(sockets.map(send));
    const startedAt = performance.now();
    let next = 0;
    const client = async (socket: Socket) => {
      while (next < perSecond * SECONDS) {
        const dueAt = startedAt + (next++ * SECOND) / perSecond;
        while (dueAt > performance.now()) await sleep(dueAt - performance.now());
        await send(socket);
        latencies.push(performance.now() - dueAt);
      }
    };
    await Promise.all(sockets.map(client));
  };
  // A request that fails is never answered as expected, and its connection ends by this.
  const failed = sockets.map(async (socket) => {
    await once(
      socket.setTimeout(20 * SECOND, () => socket.destroy()),
      "close",
    );
    throw new Error(`a request to ${url} failed`);
  });
  try {
    await Promise.race([measure(), ...failed]);
    return percentile(latencies, 0.99);
  } finally {
    for (const socket of sockets) socket.destroy();
  }
}
