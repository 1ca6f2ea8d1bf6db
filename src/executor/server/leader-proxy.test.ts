import { afterEach, expect, test } from "vitest";
import { request } from "../../../test/support/load.ts";
import { deriveKey } from "../../auth/derive.ts";
import { signedPost } from "../../auth/sign.ts";
import { verifiedJson } from "../../auth/verify.ts";
import { listen, routes, sendText, type Handler, type HttpListener } from "../../base/http-server.ts";
import { stdoutLogger } from "../../base/log.ts";
import { sleepOrAbort } from "../../base/time.ts";
import type { ElectedContext } from "../../component/context.ts";
import { leaderProxy, type LeaderServices } from "./leader-proxy.ts";

const key = deriveKey(Buffer.from("master"), "executor");
const listeners: HttpListener[] = [];
afterEach(() => Promise.all(listeners.splice(0).map((each) => each.close())));

async function serve(handler: Handler): Promise<string> {
  const listener = await listen({ host: "127.0.0.1", port: 0 }, handler, stdoutLogger);
  listeners.push(listener);
  return `http://127.0.0.1:${listener.port}`;
}

/** Starts Fission's executor, and a Cladding executor that is not the leader. */
async function besideFission(metadata: object = {}) {
  const origin = await serve(async (request, response) =>
    sendText(response, 200, `Fission's got ${JSON.stringify(await verifiedJson(request, [key]))}`),
  );
  const pod = { metadata, status: { conditions: [{ type: "Ready", status: "True" }] } };
  const context = { keys: () => [key], addresses: { pod: () => origin }, fission: { running: () => [pod] } };
  const state: { leader?: LeaderServices } = {};
  const toHandler = leaderProxy(context as unknown as ElectedContext, undefined!, () => state.leader);
  const handle = (_: LeaderServices, _body: unknown, response: Parameters<Handler>[1]) =>
    sendText(response, 200, "local");
  const handleWithoutLeader = (_: unknown, response: Parameters<Handler>[1]) =>
    sendText(response, 200, "interim");
  const handlers = {
    "POST /now": toHandler("/now", { handle }),
    "POST /waiting": toHandler("/waiting", { handle, waitForLeaderMs: 60_000 }),
    "POST /warm": toHandler("/warm", { handle, waitForLeaderMs: 60_000, handleWithoutLeader }),
  };
  const server = await serve(routes(handlers));
  const post = (path: string, headers = {}) => {
    const signedRequest = signedPost(key, path, { a: 1 }, AbortSignal.abort());
    return request(server, path, { ...signedRequest, headers: { ...signedRequest.headers, ...headers } });
  };
  return { post, state };
}

test("while Fission's executor runs, it gets the requests", async () => {
  const { post } = await besideFission();
  expect((await post("/waiting")).text).toBe(`Fission's got {"a":1}`);
});

test("a request is forwarded only once", async () => {
  const { post } = await besideFission();
  expect((await post("/now", { "x-cladding-forwarded": "true" })).status).toBe(503);
});

test("while Fission's executor stops, a request with a timeout waits for Cladding's to become the leader", async () => {
  const { post, state } = await besideFission({ deletionTimestamp: "now" });
  const waiting = post("/waiting");
  expect((await post("/now")).status).toBe(503);
  await sleepOrAbort(100);
  state.leader = {} as LeaderServices;
  expect((await waiting).text).toBe("local");
});

test("a request that needs no leader is answered while Fission's executor stops, and only then", async () => {
  expect((await (await besideFission()).post("/warm")).text).toBe(`Fission's got {"a":1}`);
  const { post, state } = await besideFission({ deletionTimestamp: "now" });
  expect((await post("/warm")).text).toBe("interim");
  state.leader = {} as LeaderServices;
  expect((await post("/warm")).text).toBe("local");
});
