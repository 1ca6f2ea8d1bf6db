/** Tests packed pods, in which each of a tenant's functions runs in a worker of its own. */

import { beforeAll, describe, expect, test } from "vitest";
import type { Fn } from "../../src/api/kinds.ts";
import { Label } from "../../src/api/names.ts";
import { ofPod } from "../../src/api/workers.ts";
import { sleepOrAbort } from "../../src/base/time.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary, withoutPython } from "../support/fixtures.ts";
import { range, underLoad } from "../support/load.ts";

const namespace = "packing";
const clad = (line: string, ...more: string[]) => cluster.clad(`${line} -n ${namespace}`, ...more);

/** Each responds with its pod, its process and the variable NAME, unless `?do=` makes it misbehave. */
const CODE = {
  node: `const kept = [];
    export default { async fetch(request) {
      const action = new URL(request.url).searchParams.get("do");
      console.log("asked to " + action);
      if (action === "crash") process.abort();
      if (action === "wait") await new Promise((resolve) => setTimeout(resolve, 1500));
      while (action === "spin");
      while (action === "leak") kept.push(Buffer.alloc(1e6, 1)), await new Promise((resolve) => setTimeout(resolve, 2));
      return Response.json({ pod: process.env.HOSTNAME, pid: process.pid, name: process.env.NAME ?? null });
    } };`,
  python: `import os, time
from flask import request
kept = []
def main():
    action = request.args.get("do")
    print("asked to", action)
    if action == "crash":
        os.abort()
    while action == "spin":
        sum(range(10**12))
    while action == "leak":
        kept.append(b"x" * 10**6)
        time.sleep(0.002)
    return {"pod": os.environ["HOSTNAME"], "pid": os.getpid(), "name": os.environ.get("NAME")}
`,
};

const deploy = (name: string, env: string, spec: Partial<Fn["spec"]> = {}) =>
  cluster.deploy(namespace, name, env === "python" ? CODE.python : CODE.node, { env, spec });

async function whereIs(path: string) {
  const { status, text } = await cluster.call(path);
  expect([status, text]).toEqual([200, expect.any(String)]);
  return JSON.parse(text) as { pod: string; pid: number; name: string | null };
}

const podsOf = (env: string) => cluster.pods(namespace, `${Label.environmentName}=${env}`);

beforeAll(() => cluster.tenant(namespace));

describe.each(withoutPython ? (["node"] as const) : (["node", "python"] as const))("on %s", (env) => {
  const [calm, wild] = [`/${namespace}/calm-${env}`, `/${namespace}/wild-${env}`];

  test("functions share one pod, and each has its own process, variables and log", async () => {
    await cluster.environment(namespace, env, { runtime: { name: env }, poolsize: 3 });
    await deploy(`calm-${env}`, env, { env: [{ name: "NAME", value: "calm" }] });
    await deploy(`wild-${env}`, env, { functionTimeout: 1, resources: { limits: { memory: "100Mi" } } });
    const [first, second] = await Promise.all([whereIs(`${calm}?do=nothing`), whereIs(`${wild}?do=little`)]);
    expect([first.name, second.name, first.pod === second.pod, first.pid === second.pid]).toEqual([
      "calm",
      null,
      true,
      false,
    ]);

    await eventually(async () => expect(await podsOf(env)).toHaveLength(1));
    expect((await clad(`fn log --name calm-${env}`)).match(/asked to \w+/g)).toEqual(["asked to nothing"]);
    expect(await clad(`fn pods --name wild-${env}`)).toMatch(
      new RegExp(`^${first.pod}/\\w{6} +serving +wild-${env} `, "m"),
    );
  });

  test.each([
    ["crash", 1, /ended with (SIGABRT|signal 6)/],
    ["leak", 1, /Out of memory: .* limit of 100 MiB/],
    ["spin", 3, /asked to spin/],
  ])(
    "a function that is asked to %s gets a new worker, and no call of its neighbour fails",
    async (action, times, line) => {
      const [before, neighbour] = [await whereIs(wild), await whereIs(calm)];
      const load = await underLoad(summary.router, calm, async () => {
        const responses = await Promise.all(range(0, times).map(() => cluster.call(`${wild}?do=${action}`)));
        expect(responses.filter(({ status }) => status < 500)).toEqual([]);
        const after = await eventually(() => whereIs(wild));
        expect([after.pod, after.pid === before.pid]).toEqual([before.pod, false]);
      });
      expect([load.failures, await whereIs(calm)]).toEqual([[], neighbour]);
      await eventually(async () => expect(await clad(`fn log --name wild-${env} --since 1h`)).toMatch(line));
    },
  );
});

test("an update replaces only that function's worker, in the same pod and with no failed call", async () => {
  const [calm, wild] = [`/${namespace}/calm-node`, `/${namespace}/wild-node`];
  const [before, neighbour] = [await whereIs(calm), await whereIs(wild)];
  const load = await underLoad(summary.router, calm, () =>
    clad("fn update --name calm-node --env-var NAME=new"),
  );
  expect([load.failures, await whereIs(wild)]).toEqual([[], neighbour]);
  expect(await whereIs(calm)).toMatchObject({ pod: before.pod, name: "new" });
  await eventually(async () =>
    expect(await cluster.pods(namespace, "functionName=calm-node")).toHaveLength(1),
  );
});

test.skipIf(withoutPython)("a Python worker sends a response without waiting for an ACK", async () => {
  const code = `import os, socket, stat
def main():
    fds = [int(fd) for fd in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{fd}")]
    sockets = [socket.socket(fileno=os.dup(fd)) for fd in fds if stat.S_ISSOCK(os.fstat(fd).st_mode)]
    return list({s.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) for s in sockets if s.family == socket.AF_INET})
`;
  const { text } = await cluster.call(await cluster.deploy(namespace, "no-delay", code, { env: "python" }));
  expect(JSON.parse(text)).toEqual([1]);
});

test("a function that does not load leaves its pod to the others, and an idle one is unloaded", async () => {
  const neighbour = await whereIs(`/${namespace}/calm-node`);
  const broken = await cluster.tryClad(
    `fn create -n ${namespace} --name broken --env node --code ${files.file("broken.js", "process.exit(1)")}`,
  );
  expect(broken.stderr).toContain("does not load");
  const path = await deploy("brief", "node", { idletimeout: 1 });
  const first = await whereIs(path);
  await cluster.recordedPods(namespace, "brief");
  await eventually(async () => expect(await cluster.pods(namespace, "functionName=brief")).toEqual([]));
  const second = await whereIs(path);
  expect([first.pod, second.pod, first.pid === second.pid]).toEqual([neighbour.pod, neighbour.pod, false]);
  expect(await whereIs(`/${namespace}/calm-node`)).toEqual(neighbour);
});

test.each([
  ["", ["a", "b", "b", "c", "d"]],
  ["infinite", ["a", "a", "a", "a", "b"]],
] as const)(
  "with allowedFunctionsPerContainer %j, Secrets and ownPod decide who shares a pod",
  async (allowed, expected) => {
    const env = `groups${allowed}`;
    await cluster.environment(namespace, env, {
      runtime: { name: "node" },
      poolsize: 2,
      allowedFunctionsPerContainer: allowed,
    });
    for (const name of ["db", "api"])
      await cluster.kubectl(`create secret generic ${name}-${env} -n ${namespace} --from-literal key=value`);
    const asVariables = { envFrom: [{ secretRef: { name: `db-${env}` } }] };
    const specs = [
      {},
      { secrets: [{ name: `db-${env}` }] },
      asVariables,
      { secrets: [{ name: `api-${env}` }] },
      { ownPod: true },
    ];
    const paths = await Promise.all(specs.map((spec, i) => deploy(`${env}-${i}`, env, spec)));
    const pods = (await Promise.all(paths.map(whereIs))).map(({ pod }) => pod);
    expect(pods.map((pod) => "abcde"[[...new Set(pods)].indexOf(pod)])).toEqual(expected);
    await cluster.kubectl(`delete -n ${namespace} environment/${env}`);
  },
);

test("a busy function spreads over pods, and the pods go when it is idle again", async () => {
  await cluster.environment(namespace, "spread", { runtime: { name: "node" } });
  const path = await deploy("spread", "spread", { idletimeout: 2 });
  const pods = new Set<string>();
  await eventually(async () => {
    for (const { pod } of await Promise.all(range(0, 150).map(() => whereIs(`${path}?do=wait`))))
      pods.add(pod);
    expect(pods.size).toBeGreaterThan(1);
  });
  await eventually(async () =>
    expect(await cluster.pods(namespace, `${Label.environmentName}=spread,${Label.shared}`)).toHaveLength(1),
  );
});

test("a pod whose memory is used up takes no further function", async () => {
  await cluster.environment(namespace, "small", {
    runtime: { name: "node" },
    resources: { limits: { memory: "64Mi" } },
  });
  const [one, two] = [await deploy("small-1", "small"), await deploy("small-2", "small")];
  expect((await whereIs(one)).pod).not.toBe((await whereIs(two)).pod);
  await cluster.kubectl(`delete -n ${namespace} environment/small`);
});

test("a new executor keeps the workers, and an evicted pod's functions move with no failed call", async () => {
  const path = `/${namespace}/calm-node`;
  const before = await whereIs(path);
  await cluster.restart(["executor"]);
  await sleepOrAbort(1500);
  expect(await whereIs(path)).toEqual(before);
  const [worker] = await cluster.recordedPods(namespace, "calm-node");
  const load = await underLoad(summary.router, path, async () => {
    const slow = whereIs(`${path}?do=wait`);
    await cluster.kubectl(`delete pod -n ${namespace} ${ofPod(worker!.metadata.name)}`);
    await slow;
  });
  expect([load.failures, (await whereIs(path)).pod === before.pod]).toEqual([[], false]);
});
