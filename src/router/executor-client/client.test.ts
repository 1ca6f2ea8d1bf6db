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
const backend = new Backend("uid", `http://${ADDRESS}`, false);

let listener: HttpListener;
afterEach(() => listener.close());

/** A client of an executor that knows only Fission's paths. */
async function againstFission(spec: Partial<Fn["spec"]> = {}, status = 200) {
  const fn: Fn = { metadata: ref, spec: { environment: {}, package: {}, ...spec } };
  const calls: [string, unknown][] = [];
  listener = await listen(
    { host: "127.0.0.1", port: 0 },
    async (request, response) => {
      const body = await verifiedJson(request, [key]);
      if (!request.url!.startsWith("/v2/")) throw new HttpError(404, "404 page not found");
      calls.push([request.url!, body]);
      sendText(response, status, ADDRESS);
    },
    stdoutLogger,
  );
  const context = { addresses: { service: () => `http://127.0.0.1:${listener.port}` }, keys: () => [key] };
  const client = executorClient(context as unknown as KeyedContext, {
    updateFromWrite: () => undefined,
    assume: () => undefined,
    functionOf: () => Promise.resolve(fn),
    backendOf: () => undefined,
    backendAt: (_, address) => (address === ADDRESS ? backend : undefined),
  });
  return { client, fn, calls, asking: new AbortController() };
}

const UNTAP = ["/v2/unTapService", { FnMetadata: ref, FnExecutorType: "poolmgr", ServiceURL: ADDRESS }];

test("a first pod is asked of Fission's executor, and given back at once", async () => {
  const { client, fn, calls, asking } = await againstFission();
  expect(await client.askForPods(ref, 1, asking.signal)).toBeUndefined();
  await vi.waitFor(() => expect(calls).toEqual([["/v2/getServiceForFunction", fn], UNTAP]), 30_000);
});

test("a further pod is asked for with the number that are busy", async () => {
  const { client, fn, calls, asking } = await againstFission();
  await client.askForPods(ref, 3, asking.signal);
  expect(calls[0]).toEqual([
    "/v2/ensureCapacity",
    { function: fn, observedReadyEndpoints: 2, observedBusyEndpoints: 2 },
  ]);
});

test("a slot is given back only when its request has ended", async () => {
  const { client, calls, asking } = await againstFission({ onceOnly: true });
  expect(await client.askForSlot(ref, [], asking.signal)).toBe(backend);
  expect(calls).toHaveLength(1);
  asking.abort();
  await vi.waitFor(() => expect(calls[1]).toEqual(UNTAP), 30_000);
});

test("its refusal at the concurrency limit is passed on", async () => {
  const { client, asking } = await againstFission({}, 429);
  expect(await client.askForPods(ref, 2, asking.signal)).toMatchObject({ reason: "capacity_exceeded" });
});
