import { expect, onTestFinished, test } from "vitest";
import { range, request } from "../../../test/support/load.ts";
import { listen } from "../../base/http-server.ts";
import { silentLogger } from "../../base/log.ts";
import { Metrics } from "../../base/metrics.ts";
import { Cache } from "../../kube/cache.ts";
import { FunctionMetrics } from "./metrics.ts";

const FN = { namespace: "ns", name: "f" };

async function start() {
  const [metrics, targets] = [new Metrics(), new Cache()];
  const put = (name: string, deleted = false) =>
    targets.applyWatchEvent({ metadata: { ...FN, name, uid: name, resourceVersion: "1" } }, deleted);
  put("f");
  const functionMetrics = new FunctionMetrics(metrics, targets);
  const listener = await listen(
    { host: "127.0.0.1", port: 0 },
    (_, response) => metrics.send(response, "all"),
    silentLogger,
  );
  onTestFinished(() => listener.close());
  const call = (version?: string) => {
    const response = { destroyed: true, statusCode: 200, req: { method: "GET" } };
    functionMetrics.begin(FN, "/f", { response, version } as never)(200);
  };
  const series = async (name = "calls_total") =>
    (await request(`http://127.0.0.1:${listener.port}`, "/")).text
      .split("\n")
      .filter((line) => line.startsWith(`fission_function_${name}`));
  return { put, call, series, usage: functionMetrics.usage };
}

test("a version has its own series until it is deleted, and its usage counts under the function", async () => {
  const { put, call, series, usage } = await start();
  put("f:f-v1");
  for (const version of [undefined, "f-v1", "f-v1"]) call(version);
  const [plain, pinned] = await series();
  expect(plain).toMatch(/function_name="f",path=.* 1$/);
  expect(pinned).toMatch(/function_name="f",function_version="f-v1",.* 2$/);

  put("f:f-v1", true);
  call("f-v1");
  expect((await series("")).join()).not.toContain("f-v1");
  expect(usage.of(FN).calls).toBe(4);
});

test("any number of versions makes at most 100 series", async () => {
  const { put, call, series } = await start();
  for (const i of range(0, 150)) {
    put(`f:f-v${i}`);
    call(`f-v${i}`);
  }
  expect(await series()).toHaveLength(100);
  expect(await series("overhead_seconds_count")).toHaveLength(100);
});
