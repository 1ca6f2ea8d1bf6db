/** Tests async calls, stored logs and stored usage as a tenant's member uses them. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import type { Invocation } from "../../src/api/invocations.ts";
import { signed } from "../../src/auth/sign.ts";
import { MIB } from "../../src/base/streams.ts";
import { functionReturning, type TestCluster } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { request } from "../support/load.ts";
import { asMember } from "../support/member.ts";
import { recorder } from "../support/recorder.ts";
import { namesOn } from "../support/reused-name.ts";
import { Port } from "../../src/api/names.ts";
import { loopbackResolver } from "../../src/kube/address-resolver.ts";

const [namespace, OTHER] = ["queuing", "queuing-other"];
const ASYNC = { "x-fission-invoke-mode": "async" };
const POST = { methods: ["POST" as const] };
let member: TestCluster;

const clad = (line: string, ...more: string[]) => member.clad(`${line} -n ${namespace}`, ...more);
const json = async <T = Invocation[]>(line: string) => JSON.parse(await clad(`${line} -o json`)) as T;
const post = (path: string, headers: Record<string, string> = ASYNC, body = "") =>
  cluster.call(path, { method: "POST", headers, body });

/** Reads a call's `Location` until the call has this state. */
const stateAt = (
  { headers }: { headers: { location?: string } },
  state: string,
  more: Record<string, string> = {},
) =>
  eventually(async () => {
    const call = JSON.parse((await cluster.call(headers.location!, { headers: more })).text) as Invocation;
    expect(call.state).toBe(state);
    return call;
  });

async function withoutStore(work: () => Promise<unknown>): Promise<void> {
  await cluster.kubectl("scale -n cladding deployment/statestore --replicas 0");
  try {
    await eventually(async () => expect(await cluster.pods("cladding", "svc=statestore")).toEqual([]));
    await work();
  } finally {
    await cluster.kubectl("scale -n cladding deployment/statestore --replicas 1");
    await eventually(() => cluster.clad("store list"));
  }
}

beforeAll(async () => {
  for (const name of [namespace, OTHER]) {
    await cluster.tenant(name);
    await cluster.environment(name, "node", { runtime: { name: "node" } });
  }
  member = await asMember(cluster, files, namespace, "admin");
});

test("a call keeps its path, query, headers and body, and its caller reads the result at its Location", async () => {
  const echo = `export default { fetch: async (request) => Response.json({ url: request.url, headers: Object.fromEntries(request.headers), size: (await request.text()).length }) };`;
  await clad(
    `fn create --name echo --env node --code ${files.file("echo.mjs", echo)} --prefix /queuing/echo --method POST --auth key`,
  );
  const [route] = await json<{ metadata: { name: string } }[]>("route list");
  const key = {
    authorization: `Bearer ${(await clad(`route key create --name ${route!.metadata.name}`)).trim()}`,
  };
  expect((await post("/queuing/echo/a")).status).toBe(401);
  const headers = { ...ASYNC, ...key, "x-own": "1", "x-fission-invocation-depth": "9" };
  const accepted = await eventually(async () => {
    const response = await post("/queuing/echo/a%20b?c=d", headers, "x".repeat(MIB));
    expect(response.status).toBe(202);
    return response;
  });
  const { invocationId } = JSON.parse(accepted.text) as { invocationId: string };
  expect(accepted.headers["x-fission-invocation-id"]).toBe(invocationId);

  const { response } = (await stateAt(accepted, "succeeded", key)) as Invocation & {
    response: { body: string };
  };
  const seen = JSON.parse(response.body) as { headers: object };
  expect(seen).toMatchObject({ url: `${summary.router}/a%20b?c=d`, size: MIB });
  expect(seen.headers).toMatchObject({
    "x-own": "1",
    "x-fission-invocation-id": invocationId,
    "x-fission-invocation-attempt": "1",
    "x-fission-invocation-depth": "0",
    "x-fission-request-id": accepted.headers["x-fission-request-id"],
  });
  expect(
    Object.keys(seen.headers).filter((name) => /authorization|invoke-mode|signature/.test(name)),
  ).toEqual([]);
  expect((await cluster.call(accepted.headers.location!)).status).toBe(401);
  expect(await clad(`fn invocations show ${invocationId}`)).toMatch(
    /State: +succeeded[^]*Body of the response/,
  );

  // An open route to the same function does not show the call.
  await clad("route create --name open --url /queuing/open --function echo --method POST");
  expect((await cluster.call(accepted.headers.location!.replace(/.*\?/, "/queuing/open?"))).text).toContain(
    "no_invocation",
  );
  expect((await post("/queuing/open", ASYNC, "x".repeat(MIB + 1))).status).toBe(413);
  expect((await post("/queuing/open", { "x-cladding-run-after": "soon" })).status).toBe(400);
  await clad("route update --name open --invocation-mode sync");
  expect((await post("/queuing/open")).text).toContain("async_refused");
  await clad("route update --name open --invocation-mode async");
  expect((await post("/queuing/open", {})).status).toBe(202);
});

test("a failing call is retried, reaches its destination, and is a dead letter that only its tenant can redrive", async () => {
  let status = 500;
  const [job, alarm] = [await recorder(() => status), await recorder<{ requestContext: object }>()];
  await cluster.deploy(namespace, "alarm", alarm.code);
  await cluster.deploy(namespace, "job", job.code);
  await clad(
    "fn update --name job --async-retry-max-attempts 5 --async-retry-backoff 10ms --async-on-failure alarm",
  );
  const [, id] = /^Accepted \(202\)\ninvocationId: (\S+)\n$/.exec(
    await clad("fn test --name job --async --method POST --body hi"),
  )!;
  await eventually(() =>
    expect(alarm.calls[0]?.body.requestContext).toMatchObject({
      invocationId: id,
      condition: "RetriesExhausted",
    }),
  );
  expect(job.calls.map(({ headers }) => headers["x-fission-invocation-attempt"]).join("")).toBe("12345");
  expect(await json("fn dlq list")).toMatchObject([{ id, reason: "retries exhausted" }]);

  const [router] = await cluster.pods("cladding", "svc=router");
  const internal = loopbackResolver({}).pod(router!, Port.routerInternal)!;
  const other = await namesOn(cluster).signerOf(OTHER);
  const asOther = (method: string, target: string, body?: string) =>
    request(internal, target, signed(other, { method, target, body }));
  expect(JSON.parse((await asOther("GET", `/v1/async/dlq/list?namespace=${namespace}`)).text)).toEqual({
    messages: [],
  });
  expect((await asOther("POST", `/cladding/v1/store/purge?tenant=${namespace}`, "{}")).text).toBe(
    '{"count":0}',
  );
  expect((await asOther("POST", "/cladding/v1/store/listStores", "{}")).status).toBe(403);
  expect((await asOther("POST", `/cladding/v1/delivery?target=job`, "{}")).status).toBe(401);
  const target = `/v1/async/dlq/show?id=${id}`;
  const shown = await request(
    internal,
    target,
    signed(await namesOn(cluster).signerOf(namespace), { target }),
  );
  expect(JSON.parse(shown.text)).toMatchObject({
    namespace,
    function: "job",
    attempts: 5,
    envelope: { body: btoa("hi") },
  });

  status = 200;
  expect(await clad("fn dlq redrive --all")).toBe("1 dead letter redriven\n");
  await eventually(async () =>
    expect(await json("fn invocations list --name job")).toMatchObject([{ id, state: "succeeded" }]),
  );
});

test("a delayed call can be cancelled, deduplication keys are per tenant, and a full backlog gets 429", async () => {
  const paths = await Promise.all(
    [namespace, OTHER].map((name) => cluster.deploy(name, "later", functionReturning("x"), { route: POST })),
  );
  const delayed = { "x-cladding-run-after": "1h", "x-fission-dedup-key": "k" };
  const [first, again, other] = [
    await post(paths[0]!, delayed),
    await post(paths[0]!, delayed),
    await post(paths[1]!, delayed),
  ];
  expect([again.text === first.text, other.status, other.text === first.text]).toEqual([true, 202, false]);
  await cluster.clad(`tenant enable -n ${OTHER} --queued-calls 1`);
  expect((await cluster.waitForResponse(paths[1]!, 429, { method: "POST", headers: ASYNC })).text).toContain(
    "queuedCalls",
  );
  await clad(`fn invocations cancel ${String(first.headers["x-fission-invocation-id"])}`);
  await stateAt(first, "cancelled");
});

test("a timer in async mode gets the function's retries", async () => {
  const { calls, code } = await recorder(({ headers }) =>
    headers["x-fission-invocation-attempt"] === "1" ? 500 : 200,
  );
  await cluster.deploy(namespace, "nightly", code);
  await clad("tt create --name nightly --function nightly --invocation-mode async", "--cron=@every 1s");
  await eventually(() =>
    expect(
      calls.map(({ headers }) => [headers["x-fission-timer-name"], headers["x-fission-invocation-attempt"]]),
    ).toContainEqual(["nightly", "2"]),
  );
  await clad("tt delete --name nightly");
});

test("without the store, synchronous calls are served and counted, async calls get 503, and accepted calls wait", async () => {
  const path = await cluster.deploy(namespace, "counted", functionReturning("ok"), { route: POST });
  const accepted = await post(path, { "x-cladding-run-after": "2s" });
  await withoutStore(async () => {
    for (let i = 0; i < 5; i++) expect((await post(path, {})).text).toBe("ok");
    expect(await post(path)).toMatchObject({ status: 503, headers: { "retry-after": "5" } });
  });
  await stateAt(accepted, "succeeded");
  await post(path, {});
  await cluster.restart(["router", "executor"]);
  await eventually(async () => {
    const { usage } = await json<{ usage: { function: string; podSeconds: number }[] }>(
      "tenant usage --since 2h",
    );
    const row = usage.find((each) => each.function === "counted");
    expect(row).toMatchObject({ tenant: namespace, calls: 7, errors: 0, coldStarts: 1 });
    expect(row!.podSeconds).toBeGreaterThan(0);
  });
});

test("the log of a pod that is gone, or has crashed, is still there, once", async () => {
  const code = `module.exports = async ({ request }) => {
    console.log("said " + request.query.word);
    if (request.query.word === "last") setTimeout(() => process.exit(1), 100);
    return { status: 200, body: "" };
  };`;
  const path = await cluster.deploy(namespace, "talker", code, { spec: { idletimeout: 1 } });
  const isGone = () =>
    eventually(async () => expect(await cluster.pods(namespace, "functionName=talker")).toEqual([]));
  const { headers } = await cluster.call(`${path}?word=first`);
  await isGone();
  await cluster.call(`${path}?word=last`);
  await isGone();
  const said = async (flags: string) => (await clad(`fn log --name talker ${flags}`)).match(/said \w+/g);
  await eventually(async () => expect(await said("--since 1h")).toEqual(["said first", "said last"]));
  expect(await said(`--request-id ${String(headers["x-fission-request-id"])}`)).toEqual(["said first"]);
  await clad("fn delete --name talker");
  expect(await said("--grep last")).toEqual(["said last"]);
  const viewer = await asMember(cluster, files, OTHER, "view");
  expect((await viewer.tryClad(`fn log -n ${namespace} --name talker`)).stdout).toBe("");
});

test("usage outlives its tenant, and an export can be imported again", async () => {
  const usage = async () =>
    (await cluster.clad("tenant usage --since 1d -o csv"))
      .split("\r\n")
      .filter((row) => row.startsWith(`${OTHER},`));
  await post(`/${OTHER}/later`, {});
  await cluster.clad(`tenant disable -n ${OTHER} --force`);
  await eventually(async () =>
    expect(await usage()).toEqual([expect.stringMatching(/^queuing-other,[1-9]/)]),
  );

  const file = join(files.dir, "store.jsonl");
  await cluster.clad(`store export -n ${namespace} -f ${file}`);
  const calls = await json("fn invocations list --name job");
  const saved = files.file("saved.jsonl", `\uFEFF${readFileSync(file, "utf8").replaceAll("\n", "\r\n")}`);
  await cluster.clad(`store import -f ${saved}`);
  expect(await json("fn invocations list --name job")).toEqual(calls);
  const cut = files.file("cut.jsonl", readFileSync(file, "utf8").split("\n").slice(0, -2).join("\n"));
  expect((await cluster.tryClad(`store import -f ${cut}`)).stderr).toContain("is incomplete");
  const edited = files.file("edited.jsonl", readFileSync(file, "utf8").replace('"depth":0', '"depth":"0"'));
  expect((await cluster.tryClad(`store import -f ${edited}`)).stderr).toMatch(/line \d+ of .*field depth/);
  expect((await member.tryClad(`store export -n ${namespace} -f ${file}`)).stderr).toContain(
    "Only an administrator",
  );
});

test.each([
  ["fn update --name job --state", "no keyed state"],
  ["fn update --name job --async-on-success-topic orders", "kafka:orders"],
  ["fn invocations show nonsense", "32 hexadecimal digits"],
  ["workflow list", "no workflows"],
  ["topic publish --topic a", "no topics"],
])("%s is refused with the reason", async (line, reason) => {
  expect(await member.tryClad(`${line} -n ${namespace}`)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(reason),
  });
});
