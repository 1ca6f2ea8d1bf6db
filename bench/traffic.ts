/** Measures bodies, streams, WebSockets and Python calls through the router, beside the same traffic sent to the worker. */

import { once } from "node:events";
import { request as httpRequest, type IncomingMessage } from "node:http";
import { WebSocket } from "ws";
import { portOf } from "../src/api/function-pods.ts";
import { KIB } from "../src/base/streams.ts";
import { SECOND } from "../src/base/time.ts";
import { LOOPBACK } from "../src/kube/address-resolver.ts";
import type { TestCluster } from "../test/support/cluster.ts";
import { inParallel, range } from "../test/support/load.ts";
import { median, rounded, timed, type Benchmark, type Row } from "./report.ts";
import { TENANT, withCluster } from "./setup.ts";

const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 5);
const CONNECTIONS = 16;

/** Each reads the whole request. `?bytes=` sets the size of the response, and `?chunks=` that of a stream. */
const FUNCTIONS = {
  fetch: `export default { async fetch(request) {
    const query = new URL(request.url).searchParams;
    await request.arrayBuffer();
    let left = Number(query.get("chunks"));
    const pull = (stream) => (left-- > 0 ? stream.enqueue(Buffer.from("data: 0123456789\\n\\n")) : stream.close());
    return new Response(left ? new ReadableStream({ pull }) : Buffer.alloc(Number(query.get("bytes"))));
  } };`,
  socket: `module.exports = (socket) => void socket.on?.("message", (message) => socket.send(message));`,
  python: `from flask import request
def main():
    request.get_data()
    return bytes(int(request.args.get("bytes", 0)))`,
};

async function post(url: string, body: Buffer): Promise<void> {
  const [response] = (await once(httpRequest(url, { method: "POST" }).end(body), "response")) as [
    IncomingMessage,
  ];
  if (response.statusCode !== 200) throw new Error(`${url} has responded with ${response.statusCode}`);
  await once(response.resume(), "end");
}

async function echo(url: string, messages: number): Promise<void> {
  const socket = new WebSocket(url.replace("http", "ws"));
  await once(socket, "open");
  for (let sent = 0; sent < messages; sent++) {
    socket.send("0123456789");
    await once(socket, "message");
  }
  socket.close();
}

interface Case {
  traffic: string;
  fn: keyof typeof FUNCTIONS;
  /** The amount that `send` transfers, in the unit that `traffic` names. */
  amount: number;
  send: (url: string) => Promise<unknown>;
}

const calls = (fn: Case["fn"], kib: number, amount: number): Case => ({
  traffic: `${fn}: calls with ${kib} KiB each way`,
  fn,
  amount,
  send: (url) =>
    inParallel(range(0, amount), CONNECTIONS, () =>
      post(`${url}?bytes=${kib * KIB}`, Buffer.alloc(kib * KIB)),
    ),
});

const transfers = (fn: Case["fn"], mb: number): Case[] => [
  {
    traffic: `${fn}: MB of a ${mb} MB request`,
    fn,
    amount: mb,
    send: (url) => post(url, Buffer.alloc(mb * 1e6)),
  },
  {
    traffic: `${fn}: MB of a ${mb} MB response`,
    fn,
    amount: mb,
    send: (url) => post(`${url}?bytes=${mb * 1e6}`, Buffer.of()),
  },
];

const CASES: Case[] = [
  ...[1, 10].flatMap((kib) => [calls("fetch", kib, 5000), calls("python", kib, 2000)]),
  ...[5, 50].flatMap((mb) => [...transfers("fetch", mb), ...transfers("python", mb)]),
  ...[2000, 20_000].map((amount): Case => ({
    traffic: `chunks of a stream of ${amount}`,
    fn: "fetch",
    amount,
    send: (url) => post(`${url}?chunks=${amount}`, Buffer.of()),
  })),
  ...[4, 40].map((sockets): Case => ({
    traffic: `round trips on ${sockets} WebSockets`,
    fn: "socket",
    amount: 20_000,
    send: (url) => Promise.all(range(0, sockets).map(() => echo(url, 20_000 / sockets))),
  })),
];

async function measure(cluster: TestCluster, { traffic, fn, amount, send }: Case): Promise<Row> {
  const viaRouter = `${cluster.access.router}/${TENANT}/${fn}`;
  await send(viaRouter);
  const [worker] = await cluster.recordedPods(TENANT, fn);
  const direct = `http://${LOOPBACK}:${worker && portOf(worker)}/`;
  const [routed, baseline]: [number[], number[]] = [[], []];
  for (const _ of range(0, ROUNDS)) {
    baseline.push(await timed(() => send(direct)));
    routed.push(await timed(() => send(viaRouter)));
  }
  const rateOf = (samples: number[]) => (amount * SECOND) / median(samples);
  const ratio = rounded(rateOf(routed) / rateOf(baseline));
  return {
    traffic,
    "per second": rounded(rateOf(routed)),
    "without the router": rounded(rateOf(baseline)),
    ratio,
  };
}

export const traffic: Benchmark = {
  summary: "small and large bodies, streams and WebSockets, with and without the router",
  run: (dir) =>
    withCluster(dir, async (cluster) => {
      for (const runtime of ["node", "python"])
        await cluster.clad(`env create -n ${TENANT} --name built-in-${runtime} --runtime ${runtime}`);
      for (const [name, code] of Object.entries(FUNCTIONS))
        await cluster.deploy(TENANT, name, code, {
          env: name === "python" ? "built-in-python" : "built-in-node",
          spec: { concurrency: 1 },
        });
      const rows: Row[] = [];
      for (const each of CASES) rows.push(await measure(cluster, each));
      return rows;
    }),
};
