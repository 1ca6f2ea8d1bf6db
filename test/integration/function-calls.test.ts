/** Tests `invoke` and `tenant` routes on the embedded cluster, with the built-in runtimes. */

import { beforeAll, describe, expect, test } from "vitest";
import type { TokenFile } from "../../src/api/function-calls.ts";
import { REQUEST_ID_HEADER } from "../../src/api/protocol.ts";
import { Namespaces } from "../../src/kube/kinds.ts";
import { MAX_CALL_DEPTH } from "../../src/router/auth/function-call.ts";
import type { DeployOptions } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, withoutPython } from "../support/fixtures.ts";
import {
  callerIn,
  ECHO,
  jsonIn,
  PYTHON_RELAY,
  reasonIn,
  RELAY,
  SHELL_RELAY,
} from "../support/function-calls.ts";
import { request } from "../support/load.ts";
import { namesOn } from "../support/reused-name.ts";

const [home, guest] = ["calls-home", "calls-guest"];
const NEWDEPLOY = {
  InvokeStrategy: { ExecutionStrategy: { ExecutorType: "newdeploy" as const, MinScale: 0, MaxScale: 1 } },
};
const runtime = (name: "node" | "python" | "binary") => ({ runtime: { name } });
const deploy = (name: string, code: string, options?: DeployOptions) =>
  cluster.deploy(home, name, code, options);

async function onboardGuest(spec = {}) {
  await cluster.tenant(guest, { [`runs-in.cladding.dev/${guest}-pods`]: "true" }, spec);
  await cluster.environment(guest, "node", runtime("node"));
  return cluster.deploy(guest, "relay", RELAY);
}

let relay: string;

beforeAll(async () => {
  await cluster.tenant(home);
  await cluster.environment(home, "node", runtime("node"));
  await cluster.clad(`fn create -n ${home} --name echo --env node --code ${files.file("echo.mjs", ECHO)}`);
  relay = await deploy("relay", RELAY);
});

describe("a call by name", () => {
  test("reaches a function that has no route, with the caller, the request id and the trace", async () => {
    const traceparent = `00-${"a".repeat(32)}-${"b".repeat(16)}-01`;
    const headers = { traceparent, "x-fission-auth-caller-tenant": "forged" };
    const response = await cluster.call(`${relay}?to=echo/items%3Fq=%C3%A9`, {
      method: "POST",
      body: "hi",
      headers,
    });
    const received = jsonIn(response);
    expect(received).toMatchObject({ path: "/items?q=%C3%A9", method: "POST", body: "hi" });
    expect(received.headers).toMatchObject({
      traceparent,
      [REQUEST_ID_HEADER]: response.headers[REQUEST_ID_HEADER],
    });
    expect(callerIn(response)).toBe(`${home}/relay`);
    expect(response.text).not.toContain("function-token");
    expect(reasonIn(await cluster.call(`${relay}?to=absent`))).toEqual([404, "no_function"]);
  });

  test("reaches a version and an alias, and a version calls as its function", async () => {
    await cluster.clad(`fn publish -n ${home} --name relay`);
    await cluster.clad(`alias create -n ${home} --name live --function relay --version relay-v1`);
    for (const name of ["relay:relay-v1", "relay:live"])
      expect(callerIn(await cluster.waitForResponse(`${relay}?to=${name}%3Fto=echo`, 200))).toBe(
        `${home}/relay`,
      );
  });

  const AT_LOAD = `const atLoad = await (await Cladding.invoke("echo")).text();
    const later = new Promise((resolve) => setTimeout(resolve, 50)).then(() => Cladding.invoke("echo"));
    export default async () => ({ status: 200, body: [atLoad, await (await later).clone().text()] });`;
  const callersAt = async (path: string) =>
    (JSON.parse((await cluster.waitForResponse(path, 200)).text) as string[]).map((text) =>
      callerIn({ text }),
    );

  test("works while the code loads and in the background, in a Deployment and in a shared pod", async () => {
    await cluster.environment(home, "shared", {
      ...runtime("node"),
      allowedFunctionsPerContainer: "infinite",
    });
    const options = { own: { spec: NEWDEPLOY }, first: { env: "shared" }, second: { env: "shared" } };
    for (const [name, each] of Object.entries(options))
      expect(await callersAt(await deploy(name, AT_LOAD, each))).toEqual([
        `${home}/${name}`,
        `${home}/${name}`,
      ]);
  });

  test("works from a script", async () => {
    await cluster.environment(home, "binary", runtime("binary"));
    const path = await deploy("script", SHELL_RELAY, { env: "binary" });
    const response = await cluster.call(`${path}?to=echo`, { method: "POST", body: "from a script" });
    expect([callerIn(response), jsonIn(response).body]).toEqual([`${home}/script`, "from a script"]);
    expect((await cluster.call(`${path}?to=absent`)).status).toBe(500);
  });

  test.skipIf(withoutPython)("works from Python", async () => {
    await cluster.environment(home, "python", runtime("python"));
    const path = await deploy("snake", PYTHON_RELAY, { env: "python" });
    const response = await cluster.call(`${path}?to=echo`, { method: "POST", body: "from Python" });
    expect([callerIn(response), jsonIn(response).body]).toEqual([`${home}/snake`, "from Python"]);
  });

  test("fails no call while the tenant's keys are rotated, and the old token then stops working", async () => {
    const code = `export default async () => ({ status: 200, body: (await import("node:fs")).readFileSync(process.env.USERFUNC_DIR + "/.token-leak", "utf8") });`;
    const { url, token } = JSON.parse((await cluster.call(await deploy("leak", code))).text) as TokenFile;
    const { origin, pathname } = new URL(url);
    const withToken = () =>
      request(origin, `${pathname}echo`, { headers: { "x-fission-auth-function-token": token } });
    expect(callerIn(await withToken())).toBe(`${home}/leak`);

    let isRotating = true;
    const rotated = cluster.clad(`keys rotate -n ${home}`).finally(() => (isRotating = false));
    const statuses = new Set();
    while (isRotating) statuses.add((await cluster.call(`${relay}?to=echo`)).status);
    await rotated;
    statuses.add((await cluster.call(`${relay}?to=echo`)).status);
    expect([...statuses]).toEqual([200]);
    await eventually(async () => expect(reasonIn(await withToken())).toEqual([401, "function_required"]));
  });

  test("warns when the code is deployed to Fission's image", async () => {
    await cluster.environment(home, "stock", { poolsize: 0 });
    const { stderr } = await cluster.tryClad(
      `pkg create -n ${home} --name stock --env stock --code ${files.file("relay.mjs", RELAY)}`,
    );
    expect(stderr).toMatch(/relay.mjs:2: Cladding.invoke is undefined in Fission's images.*--runtime node/);
  });
});

describe("a function that calls itself", () => {
  const ENDLESS = `let calls = 0;
    export default { async fetch(request) {
      const number = ++calls;
      const response = await Cladding.invoke(request.headers.get("x-fission-function-name"));
      return response.ok ? response : Response.json({ number, ...(await response.json()) });
    } };`;

  test("is stopped at the limit", async () => {
    const { text } = await cluster.call(await deploy("endless", ENDLESS));
    expect(JSON.parse(text)).toMatchObject({ number: MAX_CALL_DEPTH + 1, reason: "call_too_deep" });
  });

  test("does not wait for its own pod", async () => {
    const path = await deploy("narrow", ENDLESS, { spec: { concurrency: 1, requestsPerPod: 2 } });
    expect(jsonIn(await cluster.call(path))).toMatchObject({ number: 2, reason: "call_deadlock" });
    const code = `const body = await (await Cladding.invoke("early")).text(); export default async () => ({ status: 200, body });`;
    expect(jsonIn(await cluster.call(await deploy("early", code))).reason).toBe("call_deadlock");
  });

  test("counts toward its tenant's budget", async () => {
    await cluster.changeTenant(home, { budget: { concurrentRequests: 5 } });
    await eventually(async () =>
      expect(jsonIn(await cluster.call(`/${home}/endless`)).reason).toBe("budget_exceeded"),
    );
    await cluster.changeTenant(home, { budget: null });
  });
});

describe("a tenant route", () => {
  let guestRelay: string;
  const allow = (...tenants: string[]) =>
    cluster.kubectl(
      `patch httptrigger private -n ${home} --type merge -p`,
      JSON.stringify({ spec: { auth: { tenants } } }),
    );
  const fromGuest = (status: number) => cluster.waitForResponse(`${guestRelay}?to=/${home}/private`, status);

  test("refuses the public and other tenants before a pod starts, and accepts its own tenant", async () => {
    // The guest's pods run in a workload namespace.
    const metadata = { name: `${guest}-pods`, labels: { "cladding.dev/tenant": guest } };
    await cluster.kube.create(Namespaces, { metadata });
    guestRelay = await onboardGuest({ functionNamespace: metadata.name });
    const path = await deploy("private", ECHO, { route: { auth: { type: "tenant" } } });
    const [outside, other] = [await cluster.call(path), await fromGuest(403)];
    expect(reasonIn(outside)).toEqual([401, "function_required"]);
    expect(reasonIn(other)).toEqual([403, "caller_not_allowed"]);
    for (const { headers } of [outside, other]) expect(headers["www-authenticate"]).toMatch(/^Bearer/);
    expect(await cluster.pods(home, "functionName=private")).toEqual([]);
    expect(callerIn(await cluster.call(`${relay}?to=${path}`))).toBe(`${home}/relay`);
  });

  test("accepts a listed tenant, which still cannot call by name", async () => {
    await allow(guest);
    expect(callerIn(await fromGuest(200))).toBe(`${guest}/relay`);
    for (const name of ["echo", `../${home}/echo`, `/fission-function/${home}/echo`])
      expect((await cluster.call(`${guestRelay}?to=${name}`)).status).toBe(404);
  });

  test("refuses a new tenant that has a listed name, until the route names that tenant", async () => {
    await cluster.clad(`tenant disable -n ${guest} --force`);
    await namesOn(cluster).deleteNamespace(guest);
    await onboardGuest();
    const [, entry] = /add "(.+?)"/.exec(jsonIn(await fromGuest(403)).message)!;
    await allow(entry!);
    expect(callerIn(await fromGuest(200))).toBe(`${guest}/relay`);
  });
});
