/** Tests that an unused Environment has no pods, and that a call, a build or a timer wakes it. */

import { beforeAll, expect, test } from "vitest";
import { Environments } from "../../src/api/kinds.ts";
import { SECOND } from "../../src/base/time.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { range } from "../support/load.ts";
import { metricsOf } from "../support/observe.ts";
import { recorder } from "../support/recorder.ts";

const namespace = "sleeper";
const clad = (line: string, ...more: string[]) => cluster.clad(`${line} -n ${namespace}`, ...more);
const path = `/${namespace}/hello`;

async function untilAsleep(): Promise<void> {
  await cluster.waitForReason(Environments, { namespace, name: "node" }, "Asleep");
  await eventually(async () => expect(await cluster.pods(namespace)).toEqual([]));
}

const watchesOf = async (component: string) => (await metricsOf(cluster, component)).get("cladding_watches")!;

beforeAll(async () => {
  await cluster.tenant(namespace);
  await clad("env create --name node --runtime node --idletimeout 3");
  await cluster.deploy(namespace, "hello", functionReturning("hi"), { spec: { idletimeout: 1 } });
});

test("an idle tenant has no pods and fewer watches, and calls wake it without failing", async () => {
  expect((await cluster.call(path)).text).toBe("hi");
  const [router, executor] = [await watchesOf("router"), await watchesOf("executor")];
  await untilAsleep();
  await eventually(async () => {
    expect(await watchesOf("router")).toBeLessThanOrEqual(router - 1);
    expect(await watchesOf("executor")).toBeLessThanOrEqual(executor - 2);
  });
  const responses = await Promise.all(range(0, 10).map(() => cluster.call(path)));
  expect(responses.map(({ text }) => text)).toEqual(Array(10).fill("hi"));
});

test("a new executor leaves a pool asleep, and an update wakes it", async () => {
  await untilAsleep();
  const generationOf = () =>
    cluster.kubectl(`get -n ${namespace} deployment/poolmgr-node -o jsonpath={.metadata.generation}`);
  const generation = await generationOf();
  await cluster.restart(["executor"]);
  await cluster.environment(namespace, "witness", { poolsize: 0 });
  await cluster.waitForReason(Environments, { namespace, name: "witness" }, "NoPool");
  expect(await generationOf()).toBe(generation);
  await clad(`fn update --name hello --code ${files.file("new.js", functionReturning("new"))}`);
  expect((await cluster.call(path)).text).toBe("new");
});

test("an idle builder is removed, and the next build starts it", async () => {
  const source = (text: string) => files.file("index.js", functionReturning(text));
  await clad(`fn create --name built --env node --idletimeout 1 --src ${source("one")}`);
  await untilAsleep();
  await clad(`fn update --name built --src ${source("two")}`);
  expect(await clad("fn test --name built")).toBe("two");
});

test("a timer wakes its pool before the tick", async () => {
  const { calls, code } = await recorder();
  await cluster.deploy(namespace, "nightly", code);
  await untilAsleep();
  const tick = new Date(Date.now() + 35 * SECOND);
  await clad(
    "tt create --name nightly --function nightly",
    `--cron=${tick.getUTCSeconds()} ${tick.getUTCMinutes()} * * * *`,
  );
  await cluster.warmPods(namespace, "node", 1);
  expect(calls).toEqual([]);
});

test("a call waits for a new pod's runtime to listen, and does not replace that pod", async () => {
  const slowStart =
    "--import=data:text/javascript,Atomics.wait(new%20Int32Array(new%20SharedArrayBuffer(4)),0,0,3000)";
  await clad("env create --name slow --runtime node --poolsize 1", `--runtime-env=NODE_OPTIONS=${slowStart}`);
  await cluster.deploy(
    namespace,
    "early",
    "export default { fetch: () => new Response(process.env.HOSTNAME) };",
    { env: "slow" },
  );
  const [first] = await cluster.warmPods(namespace, "slow", 1);
  expect((await cluster.call(`/${namespace}/early`)).text).toBe(first!.metadata.name);
});
