/** Tests routes, timers, watches and MCP tools that name a version or an alias. */

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { FunctionAliases, Functions, HttpTriggers, TimeTriggers } from "../../src/api/kinds.ts";
import { functionReturning, SLEEPER } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";
import { createAlias, publishCode, setCode } from "../support/pins.ts";
import { recorder } from "../support/recorder.ts";

const { kube } = cluster;
const namespace = "pins";
const at = (name: string) => ({ namespace, name });
const clad = (line: string, ...more: string[]) => cluster.clad(`-n ${namespace} ${line}`, ...more);
const moveAlias = (name: string, spec: object) => kube.patch(FunctionAliases, at(name), { spec });
const reporting = (code: string) => `module.exports = async ({ request: { headers } }) => ({
  status: 200,
  headers: { "x-fission-route-miss": "1" },
  body: ["${code}", headers["x-fission-function-name"], headers["x-fission-function-version"]].join(" ").trim(),
});`;

async function pinnedRoute(name: string, fn: string, pin: { alias?: string; version?: string }) {
  const relativeurl = `/pins/r/${name}`;
  await cluster.route(at(name), { relativeurl, functionref: { type: "name", name: fn, ...pin } });
  return relativeurl;
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "f", reporting("one"), { spec: { tool: { description: "first" } } });
  await publishCode(cluster, at("f"));
  await publishCode(cluster, at("f"), reporting("two"), { tool: { description: "second" } });
  await setCode(cluster, at("f"), reporting("live"), { tool: { description: "live" } });
});

afterAll(() => cluster.dropTenant(namespace));

test("a route gets the code of its version, and the plain name gets the present code", async () => {
  await cluster.waitForResponse(await pinnedRoute("first", "f", { version: "f-v1" }), "one f f-v1");
  await cluster.waitForResponse("/pins/f", "live f");
  const forged = await cluster.call("/pins/f", { headers: { "x-fission-function-version": "f-v9" } });
  expect([forged.text, forged.headers["x-fission-route-miss"]]).toEqual(["live f", undefined]);
});

test("a route follows its alias through a split and a move, with no failed request", async () => {
  await createAlias(cluster, at("prod"), { functionName: "f", version: "f-v1" });
  const path = await pinnedRoute("prod", "f", { alias: "prod" });
  await cluster.waitForResponse(path, "one f f-v1");
  const report = await underLoad(summary.router, path, async () => {
    await moveAlias("prod", { weight: 80, secondaryVersion: "f-v2" });
    await cluster.waitForResponse(path, "two f f-v2");
    await cluster.waitForResponse(path, "one f f-v1");
    await moveAlias("prod", { version: "f-v2", weight: null, secondaryVersion: null });
    await eventually(async () => {
      for (let i = 0; i < 30; i++) expect((await cluster.call(path)).text).toBe("two f f-v2");
    });
  });
  expect(report).toMatchObject({ failures: [], bodies: ["one f f-v1", "two f f-v2"] });
});

test("a route says which version or alias is missing, and keeps its path while its alias is gone", async () => {
  await cluster.deploy(namespace, "other", functionReturning("other"));
  await publishCode(cluster, at("other"));
  await createAlias(cluster, at("theirs"), { functionName: "other", version: "other-v1" });
  for (const [name, pin, reason] of [
    ["no-version", { version: "f-v9" }, "VersionNotFound"],
    ["alias-as-version", { version: "prod" }, "VersionNotFound"],
    ["foreign-version", { version: "other-v1" }, "VersionNotFound"],
    ["foreign-alias", { alias: "theirs" }, "AliasOfOtherFunction"],
    ["late", { alias: "late" }, "AliasNotFound"],
  ] as const) {
    const path = await pinnedRoute(name, "f", pin);
    expect(await cluster.waitForReason(HttpTriggers, at(name), reason)).toContain(Object.values(pin)[0]);
    expect((await cluster.call(path)).status).toBe(404);
  }

  await createAlias(cluster, at("late"), { functionName: "f", version: "f-v1" });
  await cluster.waitForResponse("/pins/r/late", "one f f-v1");
  const rival = "pins-rival";
  await cluster.tenant(rival);
  onTestFinished(() => cluster.dropTenant(rival));
  await cluster.environment(rival);
  await cluster.deploy(rival, "wide", functionReturning("rival"), {
    route: { relativeurl: "/pins/r/{name:la.+}" },
  });
  await cluster.waitForResponse("/pins/r/lamp", "rival");
  await kube.delete(FunctionAliases, at("late"));
  await cluster.waitForReason(HttpTriggers, at("late"), "AliasNotFound");
  expect((await cluster.call("/pins/r/late")).status).toBe(404);
});

test("a version has its own timeout", async () => {
  await cluster.deploy(namespace, "slow", SLEEPER, { spec: { functionTimeout: 1 } });
  await publishCode(cluster, at("slow"));
  await kube.patch(Functions, at("slow"), { spec: { functionTimeout: 60 } });
  await cluster.waitForResponse(`${await pinnedRoute("hasty", "slow", { version: "slow-v1" })}?ms=1500`, 504);
  await cluster.waitForResponse("/pins/slow?ms=1500", 200);
});

test("a request that waits for a version goes to the next one when its alias moves", async () => {
  let release!: (status: number) => void;
  const { calls, code } = await recorder(() => new Promise((resolve) => (release = resolve)));
  await cluster.deploy(namespace, "busy", code, { spec: { concurrency: 1, requestsPerPod: 1 } });
  await publishCode(cluster, at("busy"));
  await publishCode(cluster, at("busy"), functionReturning("next"));
  await createAlias(cluster, at("queue"), { functionName: "busy", version: "busy-v1" });
  const path = await pinnedRoute("queue", "busy", { alias: "queue" });
  await cluster.waitForReason(HttpTriggers, at("queue"), "RouteAdmitted");

  // Both requests are sent before the only pod has started, so one of them is queued when the other arrives there.
  const responses = [cluster.call(path), cluster.call(path)];
  await eventually(() => expect(calls).toHaveLength(1));
  await moveAlias("queue", { version: "busy-v2" });
  expect(await Promise.race(responses)).toMatchObject({ status: 200, text: "next" });
  release(202);
  expect((await Promise.all(responses)).map(({ status }) => status).sort()).toEqual([200, 202]);
});

test("a timer and a watch call their pins, and a timer waits for an alias that does not exist yet", async () => {
  const { calls, code } = await recorder();
  await cluster.deploy(namespace, "events", code);
  await publishCode(cluster, at("events"));
  await publishCode(cluster, at("events"), `${code}\n`);
  const versionsCalledWith = (header: string) => [
    ...new Set(
      calls
        .filter(({ headers }) => headers[header])
        .map(({ headers }) => headers["x-fission-function-version"]),
    ),
  ];

  const created = await cluster.tryClad(
    `tt create -n ${namespace} --name tick --function events --function-alias stable --cron`,
    "@every 1s",
  );
  expect(created.stderr).toContain('FunctionAlias "stable" does not exist');
  await createAlias(cluster, at("stable"), { functionName: "events", version: "events-v1" });
  await eventually(() => expect(versionsCalledWith("x-fission-timer-name")).toEqual(["events-v1"]));
  expect(await clad("tt list")).toMatch(/tick .* events:stable .*True/);

  await clad("watch create --name pods --function events --function-version 2 --labels functionName=events");
  await eventually(() => expect(versionsCalledWith("x-kubernetes-event-type")).toEqual(["events-v2"]));
  await clad("watch update --name pods --function-alias stable");
  expect(await clad("watch list")).toContain("events:stable");
  await clad("watch delete --name pods");

  const { stderr } = await cluster.tryClad(`tt update -n ${namespace} --name tick --function f`);
  expect(stderr).toContain("The pin to events:stable is removed");
  expect((await kube.get(TimeTriggers, at("tick")))!.spec.functionref).toEqual({ type: "name", name: "f" });
  await kube.patch(TimeTriggers, at("tick"), { spec: { functionref: { version: "prod" } } });
  await cluster.waitForReason(TimeTriggers, at("tick"), "VersionNotFound");
});

test("an MCP tool has the code and description of its alias's version, and never runs the present code", async () => {
  const token = (await clad("token create --mcp")).trim();
  const client = new Client({ name: "test", version: "1" });
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(summary.mcp), { requestInit }));
  const exposure = (reason: string) => cluster.waitForReason(Functions, at("f"), reason, "ToolExposed");

  await kube.patch(Functions, at("f"), { spec: { tool: { alias: "agents" } } });
  expect(await exposure("ToolAliasFallback")).toContain('FunctionAlias "agents" does not exist');
  expect((await client.listTools()).tools).toMatchObject([{ name: "pins-f", description: "live" }]);
  expect(await client.callTool({ name: "pins-f" })).toMatchObject({ isError: true });

  await createAlias(cluster, at("agents"), { functionName: "f", version: "f-v1" });
  await exposure("ToolExposed");
  expect((await client.listTools()).tools).toMatchObject([{ name: "pins-f", description: "first" }]);
  await eventually(async () =>
    expect(await client.callTool({ name: "pins-f" })).toEqual({
      content: [{ type: "text", text: "one f f-v1" }],
    }),
  );
});
