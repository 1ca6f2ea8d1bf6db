/** Tests `invoke` on a real cluster: in each runtime's image, between tenants, and under the NetworkPolicies. */

import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { podRefOf } from "../../src/api/workers.ts";
import { eventually } from "../support/eventually.ts";
import { callerIn, ECHO, jsonIn, PYTHON_RELAY, RELAY, SHELL_RELAY } from "../support/function-calls.ts";
import {
  callOnceRouted,
  cluster,
  enforcesPolicy,
  files,
  killContainer,
  ownNode,
  RESTRICTED,
} from "./fixtures.ts";

const [home, guest] = ["calls-home", "calls-guest"];
const RELAYS = { node: RELAY, python: PYTHON_RELAY, binary: SHELL_RELAY };

const post = (path: string) => callOnceRouted(path, { method: "POST", body: "hello" });

// Only the test nodes are known to have the Python image.
describe.runIf(ownNode)("calls between functions", () => {
  beforeAll(async () => {
    await Promise.all([home, guest].map((name) => cluster.tenant(name, RESTRICTED)));
    for (const name of ["node", "python", "binary"] as const)
      await cluster.environment(home, name, { runtime: { name } });
    await cluster.environment(guest, "node", { runtime: { name: "node" } });
    await cluster.clad(`fn create -n ${home} --name echo --env node --code ${files.file("echo.mjs", ECHO)}`);
  });
  afterAll(() => Promise.all([home, guest].map((name) => cluster.clad(`tenant disable --force -n ${name}`))));

  test.for(Object.entries(RELAYS))("a %s function calls one that has no route", async ([env, code]) => {
    const response = await post(`${await cluster.deploy(home, env, code, { env })}?to=echo`);
    expect([callerIn(response), jsonIn(response).body]).toEqual([`${home}/${env}`, "hello"]);
  });

  test("a tenant route accepts another tenant only once it is listed", async () => {
    const path = await cluster.deploy(home, "private", ECHO, { route: { auth: { type: "tenant" } } });
    const relayed = `${await cluster.deploy(guest, "relay", RELAY)}?to=${path}`;
    expect([(await post(path)).status, (await post(relayed)).status]).toEqual([401, 403]);
    const patch = JSON.stringify({ spec: { auth: { tenants: [guest] } } });
    await cluster.kubectl(`patch httptrigger private -n ${home} --type merge -p`, patch);
    expect(callerIn(await cluster.waitForResponse(relayed, 200))).toBe(`${guest}/relay`);
  });

  test.runIf(enforcesPolicy)("a function cannot go around the router to name another caller", async () => {
    const [pod] = await cluster.recordedPods(home, "private");
    const code = `export default { fetch: () =>
      fetch("http://${pod!.status!.podIP}:8888", { signal: AbortSignal.timeout(3000) }).then(() => new Response("open"), () => new Response("blocked")) };`;
    expect((await post(await cluster.deploy(guest, "direct", code))).text).toBe("blocked");
  });

  test("a function keeps its identity when its fetcher restarts and the keys are then rotated", async () => {
    const [pod] = await cluster.recordedPods(guest, "relay");
    const stop = new AbortController();
    // The calls also keep the pod from being removed as idle.
    const calls = (async () => {
      const statuses = new Set<number>();
      while (!stop.signal.aborted) statuses.add((await post(`/${guest}/relay?to=/${home}/private`)).status);
      return [...statuses];
    })();
    try {
      await killContainer(podRefOf(pod!), "fetcher");
      await eventually(async () =>
        expect((await cluster.podAndContainerIds(guest, "functionName=relay")).join("\n")).toMatch(/ 1$/m),
      );
      await cluster.clad(`keys rotate -n ${guest}`);
      expect((await post(`/${guest}/relay?to=/${home}/private`)).status).toBe(200);
    } finally {
      stop.abort();
    }
    expect(await calls).toEqual([200]);
  }, 600_000);
});
