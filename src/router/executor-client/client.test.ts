import { afterEach, expect, test, vi } from "vitest";
import type { Fn } from "../../api/kinds.ts";
import { deriveKey } from "../../auth/derive.ts";
import { verifiedJson } from "../../auth/verify.ts";
import { HttpError, listen, sendText, type HttpListener } from "../../base/http-server.ts";
import { stdoutLogger } from "../../base/log.ts";
import type { KeyedContext } from "../../component/context.ts";
import { Backend } from "../balancer/backend.ts";
import { executorClient } from "./client.ts";

const ref = { namespace: "shop", name: "f" };
const key = deriveKey(Buffer.from("master"), "executor");
const ADDRESS = "10.1.2.3:8888";
const backend = new Backend("uid", `http://${ADDRESS}`);

let listener: HttpListener;
afterEach(() => listener.close());

/** Returns a client for an executor that serves only Fission's paths. */
async function againstFission(spec: Partial<Fn["spec"]> = {}, status = 200) {
  const fn: Fn = { metadata: ref, spec: { environment: {}, package: {}, ...spec } };
  const requests: [string, unknown][] = [];
  listener = await listen(
    { host: "127.0.0.1", port: 0 },
    async (request, response) => {
      const body = await verifiedJson(request, [key]);
      if (!request.url!.startsWith("/v2/")) throw new HttpError(404, "404 page not found");
      requests.push([request.url!, body]);
      sendText(response, status, ADDRESS);
    },
    stdoutLogger,
  );
  const context = { addresses: { service: () => `http://127.0.0.1:${listener.port}` }, keys: () => [key] };
  const client = executorClient(context as unknown as KeyedContext, {
    watch: () => undefined,
    updateFromWrite: () => undefined,
    assume: () => undefined,
    readFunction: () => Promise.resolve(fn),
    backendOf: () => undefined,
    backendAt: (_, address) => (address === ADDRESS ? backend : undefined),
  });
  return { client, fn, requests, controller: new AbortController() };
}

const UNTAP = ["/v2/unTapService", { FnMetadata: ref, FnExecutorType: "poolmgr", ServiceURL: ADDRESS }];

test("the first pod is requested from Fission's executor, and its address is released at once", async () => {
  const { client, fn, requests, controller } = await againstFission();
  expect(await client.requestPods(ref, { pods: 1 }, controller.signal)).toBeUndefined();
  await vi.waitFor(() => expect(requests).toEqual([["/v2/getServiceForFunction", fn], UNTAP]), 30_000);
});

test("a request for a further pod states how many pods are busy", async () => {
  const { client, fn, requests, controller } = await againstFission();
  await client.requestPods(ref, { pods: 3 }, controller.signal);
  expect(requests[0]).toEqual([
    "/v2/ensureCapacity",
    { function: fn, observedReadyEndpoints: 2, observedBusyEndpoints: 2 },
  ]);
});

test("a permit is returned only when its request has ended", async () => {
  const { client, requests, controller } = await againstFission({ onceOnly: true });
  expect(await client.requestPermit(ref, [], controller.signal)).toEqual({ ok: true, value: backend });
  expect(requests).toHaveLength(1);
  controller.abort();
  await vi.waitFor(() => expect(requests[1]).toEqual(UNTAP), 30_000);
});

test("the executor's rejection at the concurrency limit is passed on", async () => {
  const { client, controller } = await againstFission({}, 429);
  expect(await client.requestPods(ref, { pods: 2 }, controller.signal)).toMatchObject({
    reason: "capacity_exceeded",
  });
});

test("Fission's executor is never asked for a version", async () => {
  const { client, requests, controller } = await againstFission();
  const version = { ...ref, name: "f:f-v1" };
  const failure = { reason: "executor_unavailable" };
  expect(await client.requestPods(version, { pods: 1 }, controller.signal)).toMatchObject(failure);
  expect(await client.requestPermit(version, [], controller.signal)).toMatchObject({ failure });
  expect(requests).toEqual([]);
});
