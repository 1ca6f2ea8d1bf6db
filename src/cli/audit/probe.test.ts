import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { stored } from "../../../test/support/audit.ts";
import { clusterResolver } from "../../kube/address-resolver.ts";
import type { ProbeResult, ProbeRequest } from "./probe-request.ts";
import { probe } from "./probe-program.ts";
import { evaluateProbe } from "./probe.ts";

async function listener(handle: RequestListener = (_, response) => response.end()) {
  const server = createServer(handle).listen(0, "127.0.0.1");
  await once(server, "listening");
  const close = () => void server.close().closeAllConnections();
  onTestFinished(close);
  const { port } = server.address() as AddressInfo;
  return { server, close, target: { status: { podIP: "127.0.0.1" }, port } };
}

const run = (order: Partial<ProbeRequest>) =>
  probe({ controls: [], closed: [], metrics: [], startMs: 300, settleMs: 200, ...order }, clusterResolver);

test("a port counts as open only if it is still open after the network plugin has applied its policies", async () => {
  const [control, open, shut, late] = [
    await listener(),
    await listener(),
    await listener(),
    await listener(),
  ];
  shut.close();
  late.server.once("connection", late.close);
  const result = await run({ controls: [control.target], closed: [open.target, shut.target, late.target] });
  expect(result).toEqual({ controls: [true], closed: [true, false, false], metrics: [] });
});

test("without a control that connects, nothing else is tried", async () => {
  const [control, open] = [await listener(), await listener()];
  control.close();
  expect(await run({ controls: [control.target], closed: [open.target] })).toMatchObject({ closed: [] });
});

test("tenant names are detected in metrics and usage reports, and are not copied into the result", async () => {
  const serving = async (metrics: string, others: number) =>
    (
      await listener(({ url }, response) =>
        response.writeHead(url === "/metrics" ? 200 : others).end(metrics),
      )
    ).target;
  const metrics = [
    await serving('up{component="router"} 1\ncladding_tenants 2\n', 401),
    await serving('calls{code="200",function_namespace="bank"} 1\n', 401),
    await serving("up 1\n", 200),
  ];
  expect((await run({ controls: metrics, metrics })).metrics).toEqual([
    "names no tenant",
    "names tenants",
    "names tenants",
  ]);
});

const place = (name: string) => ({ pod: stored("b", name, {}), port: 8888 });
const plan = {
  controls: [place("router")],
  closed: [place("one"), place("two")],
  metrics: [place("router")],
};

test.each<[Partial<ProbeResult>, ...RegExp[]]>([
  [{}],
  [{ closed: [true, true] }, /^breach probe .*does not enforce/],
  [{ closed: [false, true] }, /^breach probe .*1 of 2 .* b\/two:8888.*those pods' nodes/],
  [{ metrics: ["names tenants"] }, /^breach metrics /],
  [{ controls: [false] }, /^unchecked probe .*could not connect to the router/],
])("the result %j gives %s", (given, ...expected) => {
  const result: ProbeResult = { controls: [true], closed: [false, false], metrics: ["no answer"], ...given };
  const { findings } = evaluateProbe("a", plan, result, new Set());
  expect(findings.map(({ level, check, message, fix }) => [level, check, message, fix].join(" "))).toEqual(
    expected.map((each) => expect.stringMatching(each) as string),
  );
});

test("a pod that was deleted during the probe is not reported as refusing", () => {
  const result = { controls: [true], closed: [false, false], metrics: [] };
  const { connections } = evaluateProbe("a", plan, result, new Set([plan.closed[0]!.pod]));
  expect(connections.map(({ outcome }) => outcome)).toEqual(["connected", "unknown", "refused"]);
});
