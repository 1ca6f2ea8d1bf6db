import { afterEach, expect, test } from "vitest";
import { request } from "../../../test/support/load.ts";
import { deriveKey } from "../../auth/derive.ts";
import { signedPost } from "../../auth/sign.ts";
import { verifiedJson } from "../../auth/verify.ts";
import { listen, routes, sendText, type Handler, type HttpListener } from "../../base/http-server.ts";
import { stdoutLogger } from "../../base/log.ts";
import { sleepOrAbort } from "../../base/time.ts";
import type { ElectedContext } from "../../component/context.ts";
import { leaderRouting, type Leadership } from "./leader-proxy.ts";

const key = deriveKey(Buffer.from("master"), "executor");
const listeners: HttpListener[] = [];
afterEach(() => Promise.all(listeners.splice(0).map((each) => each.close())));

async function serve(handler: Handler): Promise<string> {
  const listener = await listen({ host: "127.0.0.1", port: 0 }, handler, stdoutLogger);
  listeners.push(listener);
  return `http://127.0.0.1:${listener.port}`;
}

/** An executor of ours that does not lead, beside one of Fission's. */
async function besideFission(metadata: object = {}) {
  const origin = await serve(async (request, response) =>
    sendText(response, 200, `Fission's got ${JSON.stringify(await verifiedJson(request, [key]))}`),
  );
  const pod = { metadata, status: { conditions: [{ type: "Ready", status: "True" }] } };
  const context = { keys: () => [key], addresses: { pod: () => origin }, fission: { running: () => [pod] } };
  const state: { leader?: Leadership } = {};
  const led = leaderRouting(context as unknown as ElectedContext, undefined!, () => state.leader);
  const ours = (_: Leadership, _body: unknown, response: Parameters<Handler>[1]) =>
    sendText(response, 200, "ours");
  const interim = (_: unknown, response: Parameters<Handler>[1]) => sendText(response, 200, "interim");
  const paths = [led("/now", ours), led("/patient", ours, 60_000), led("/warm", ours, 60_000, interim)];
  const server = await serve(routes(Object.fromEntries(paths)));
  const post = (path: string, headers = {}) => {
    const call = signedPost(key, path, { a: 1 }, AbortSignal.abort());
    return request(server, path, { ...call, headers: { ...call.headers, ...headers } });
  };
  return { post, state };
}

test("while Fission's executor runs, it gets the calls", async () => {
  const { post } = await besideFission();
  expect((await post("/patient")).text).toBe(`Fission's got {"a":1}`);
});

test("a call is passed on only once", async () => {
  const { post } = await besideFission();
  expect((await post("/now", { "x-cladding-forwarded": "true" })).status).toBe(503);
});

test("while it ends, a patient call waits until we lead", async () => {
  const { post, state } = await besideFission({ deletionTimestamp: "now" });
  const waiting = post("/patient");
  expect((await post("/now")).status).toBe(503);
  await sleepOrAbort(100);
  state.leader = {} as Leadership;
  expect((await waiting).text).toBe("ours");
});

test("a call that needs no leader is answered while Fission's executor ends, and only then", async () => {
  expect((await (await besideFission()).post("/warm")).text).toBe(`Fission's got {"a":1}`);
  const { post, state } = await besideFission({ deletionTimestamp: "now" });
  expect((await post("/warm")).text).toBe("interim");
  state.leader = {} as Leadership;
  expect((await post("/warm")).text).toBe("ours");
});
