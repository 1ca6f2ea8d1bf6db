import { randomBytes } from "node:crypto";
import { connect } from "node:net";
import { Readable } from "node:stream";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { Functions, HttpTriggers, type HttpTrigger } from "../../src/api/kinds.ts";
import { sha256 } from "../../src/base/data.ts";
import { httpClient } from "../../src/base/http-client.ts";
import { Secrets } from "../../src/kube/kinds.ts";
import { functionReturning, SLEEPER } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { auditLog, writesIn } from "../support/observe.ts";

const namespace = "routes";
const ECHO = `module.exports = async ({ request: { method, url, headers } }) => ({
  status: 201,
  headers: { "Set-Cookie": ["a=1", "b=2"] },
  body: { method, url, headers },
});`;

async function echoAt(name: string, spec: Partial<HttpTrigger["spec"]>) {
  await cluster.route({ namespace, name }, { functionref: { type: "name", name: "echo" }, ...spec });
  await cluster.waitForReason(HttpTriggers, { namespace, name }, "RouteAdmitted");
}

async function seen(...call: Parameters<typeof cluster.call>) {
  return JSON.parse((await cluster.call(...call)).text) as {
    url?: string;
    reason?: string;
    headers: Record<string, string>;
  };
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { poolsize: 2 });
  await cluster.deploy(namespace, "echo", ECHO);
});

test("an exact route passes on method, query, status and headers, and says which function it is", async () => {
  const headers = {
    "x-fission-request-id": "trace-1",
    "x-fission-function-name": "forged",
    "x-fission-params-id": "forged",
    "x-mine": "kept",
  };
  const answer = await cluster.call("/routes/echo?a=%2F&a=2", { method: "POST", headers });
  expect(answer).toMatchObject({
    status: 201,
    headers: { "set-cookie": ["a=1", "b=2"], "x-fission-request-id": "trace-1" },
  });
  expect(answer.text).not.toContain("forged");
  expect(JSON.parse(answer.text)).toMatchObject({
    method: "POST",
    url: "/?a=%2F&a=2",
    headers: {
      "x-mine": "kept",
      "x-fission-function-name": "echo",
      "x-fission-function-namespace": namespace,
      "x-fission-full-url": "/routes/echo?a=%2F&a=2",
      "x-forwarded-for": "127.0.0.1",
    },
  });
});

test("a template's variables arrive as headers, and stay text", async () => {
  await echoAt("template", { relativeurl: "/routes/users/{userId:[0-9]+}/{rest}" });
  expect((await seen("/routes/users/42/a%20b%0D%0Ax:y")).headers).toMatchObject({
    "x-fission-params-userid": "42",
    "x-fission-params-rest": "a b%0D%0Ax:y",
  });
  expect((await seen("/routes/users/me/x")).reason).toBe("no_route");
});

test("a prefix is removed unless it is kept, and never leads to the runtime's own routes", async () => {
  await echoAt("stripped", { prefix: "/routes/api" });
  await echoAt("kept", { prefix: "/routes/api/whole", keepPrefix: true });
  expect((await seen("/routes/api/a%2Fb?q=1")).url).toBe("/a%2Fb?q=1");
  expect((await seen("/routes/api/whole/x")).url).toBe("/routes/api/whole/x");
  expect((await seen("/routes/apiary")).reason).toBe("no_route");
  expect((await seen("/routes/api/v2/specialize", { method: "POST" })).reason).toBe("reserved_path");
});

test("a request that matches no route gets an error with the reason", async () => {
  expect(await cluster.call("/routes/echo", { method: "DELETE" })).toMatchObject({
    status: 405,
    headers: { allow: "GET, POST" },
  });
  expect(await cluster.call("/routes/nothing")).toMatchObject({
    status: 404,
    text: expect.stringContaining("clad route list"),
  });
  expect((await cluster.call("/routes/%zz")).status).toBe(400);
  expect((await cluster.call("/fission-function/routes/echo")).status).toBe(404);
});

test("a route that is served keeps its path, even against an older trigger that is edited to take it", async () => {
  await echoAt("older", { relativeurl: "/routes/elsewhere" });
  const path = await cluster.deploy(namespace, "holder", functionReturning("holder"));
  await cluster.kube.patch(HttpTriggers, { namespace, name: "older" }, { spec: { relativeurl: path } });

  expect(await cluster.waitForReason(HttpTriggers, { namespace, name: "older" }, "RouteConflict")).toContain(
    '"holder"',
  );
  expect((await cluster.call(path)).text).toBe("holder");
  await cluster.kube.delete(HttpTriggers, { namespace, name: "holder" });
  await cluster.waitForReason(HttpTriggers, { namespace, name: "older" }, "RouteAdmitted");
  expect((await cluster.call(path)).status).toBe(201);
});

test("large bodies stream both ways unchanged, through a cold start", async () => {
  const code = `module.exports = async ({ request }) => ({ status: 200, body: request });`;
  const path = await cluster.deploy(namespace, "mirror", code);
  const chunks = Array.from({ length: 64 }, () => randomBytes(128 * 1024).toString("hex"));
  const answer = await cluster.call(path, {
    method: "POST",
    headers: { "content-type": "video/raw" },
    body: Readable.from(chunks),
  });
  expect(sha256(answer.text)).toBe(sha256(chunks.join("")));
});

test("a timeout is a 504 and frees the pod; after a client disconnects, the pod is free when the function ends", async () => {
  const path = await cluster.deploy(namespace, "slow", SLEEPER, {
    spec: { concurrency: 1, functionTimeout: 1 },
  });
  expect(await cluster.call(`${path}?ms=60000`)).toMatchObject({
    status: 504,
    text: expect.stringContaining("function_timeout"),
  });

  await cluster.kube.patch(Functions, { namespace, name: "slow" }, { spec: { functionTimeout: 600 } });
  await cluster.waitForReason(Functions, { namespace, name: "slow" }, "Available");
  const [leaving, startedAt] = [new AbortController(), Date.now()];
  const left = httpClient(summary.router)({ target: `${path}?ms=6000`, signal: leaving.signal }).catch(
    () => undefined,
  );
  await eventually(async () =>
    expect(await cluster.clad(`fn log -n ${namespace} --name slow`)).toBe("started\nstarted\n"),
  );
  leaving.abort();
  await left;
  expect((await cluster.call(path)).status).toBe(200);
  expect(Date.now() - startedAt).toBeGreaterThanOrEqual(6000);
});

test("a served route survives its own edit, though an older trigger is waiting for the path", async () => {
  await echoAt("squatter", { relativeurl: "/routes/waiting" });
  const path = await cluster.deploy(namespace, "owner", functionReturning("owner"));
  await cluster.kube.patch(HttpTriggers, { namespace, name: "squatter" }, { spec: { relativeurl: path } });
  await cluster.waitForReason(HttpTriggers, { namespace, name: "squatter" }, "RouteConflict");

  await cluster.kube.patch(
    HttpTriggers,
    { namespace, name: "owner" },
    { spec: { methods: ["GET", "POST", "PUT"] } },
  );
  await cluster.waitForReason(HttpTriggers, { namespace, name: "owner" }, "RouteAdmitted");
  expect((await cluster.call(path)).text).toBe("owner");
});

test("a response that comes before the body has been read leaves the connection usable", async () => {
  const path = await cluster.deploy(namespace, "hasty", functionReturning("no need"));
  const socket = connect(Number(new URL(summary.router).port), "127.0.0.1");
  onTestFinished(() => void socket.destroy());
  let received = "";
  socket.on("data", (chunk) => (received += chunk.toString()));

  socket.write(`POST ${path} HTTP/1.1\r\nHost: x\r\nContent-Length: 2000000\r\n\r\n${"x".repeat(1000)}`);
  await eventually(() => expect(received).toContain("no need"));
  socket.write(`${"x".repeat(1_999_000)}GET /_version HTTP/1.1\r\nHost: x\r\n\r\n`);
  await eventually(() => expect(received).toContain("ServerTime"), 30_000);
});

test("unusual but valid responses arrive as they were sent", async () => {
  const code = `module.exports = ({ request, response }, _) => response.socket.end(Buffer.from(request.query.raw, "base64url"));`;
  const path = await cluster.deploy(namespace, "verbatim", code);
  const relay = (head: string) =>
    cluster.call(
      `${path}?raw=${Buffer.from(`HTTP/1.1 ${head}\r\nConnection: close\r\n\r\n`).toString("base64url")}`,
    );

  expect((await relay("304 Not Modified\r\nContent-Length: 5")).status).toBe(304);
  const { headers } = await relay(
    '200 OK\r\nContent-Length: 0\r\nContent-Disposition: attachment; filename="résumé.pdf"',
  );
  expect(Buffer.from(headers["content-disposition"]!, "latin1").toString()).toContain("résumé.pdf");
});

test("a pod that is stuck in a loop is replaced", async () => {
  const code = `module.exports = async ({ request }) => { while (request.query.hang) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0); return { status: 200, body: "alive" }; };`;
  const path = await cluster.deploy(namespace, "looping", code, { spec: { functionTimeout: 1 } });
  expect((await cluster.call(`${path}?hang=1`)).status).toBe(504);
  await eventually(async () => expect((await cluster.call(path)).text).toBe("alive"));
});

test("a route is created, changed and deleted without a list, and without a write to any other trigger", async () => {
  const since = new Date();
  await echoAt("passing", { relativeurl: "/routes/passing" });
  await cluster.kube.patch(
    HttpTriggers,
    { namespace, name: "passing" },
    { spec: { relativeurl: "/routes/moved" } },
  );
  await cluster.waitForReason(HttpTriggers, { namespace, name: "passing" }, "RouteAdmitted");
  await cluster.kube.delete(HttpTriggers, { namespace, name: "passing" });
  await cluster.waitForResponse("/routes/moved", 404);

  const events = auditLog(summary.dir, since).filter(
    ({ objectRef }) => objectRef?.resource === "httptriggers",
  );
  expect(events.filter(({ verb, user }) => verb === "list" && user.username.endsWith("router"))).toEqual([]);
  const written = writesIn(events.filter(({ objectRef }) => objectRef?.namespace === namespace));
  expect([...new Set(written)]).toEqual([expect.stringContaining("/passing/status")]);
});

test("a mistake in corsConfig is reported and allows no origin, while the route goes on serving", async () => {
  const [ref, origin] = [{ namespace, name: "cors" }, "https://shop.example"];
  const allowed = async () =>
    (await cluster.waitForResponse("/routes/cors", 201, { headers: { origin } })).headers[
      "access-control-allow-origin"
    ];
  await echoAt("cors", { relativeurl: "/routes/cors", corsConfig: { allowOrigins: [origin] } });
  expect(await allowed()).toBe(origin);
  await cluster.kube.patch(HttpTriggers, ref, { spec: { corsConfig: { maxAge: "soon" } } });
  expect(await cluster.waitForReason(HttpTriggers, ref, "InvalidCorsConfig")).toContain("soon");
  expect(await allowed()).toBeUndefined();
});

test("with authentication on, a trigger loses the login path, and routes need a token", async () => {
  await echoAt("login", { relativeurl: "/routes/login" });
  const secret = { namespace: "cladding", name: "router" };
  const credentials = { username: "admin", password: "open sesame" };
  await cluster.kube.create(Secrets, {
    metadata: secret,
    stringData: { ...credentials, jwtSigningKey: "key" },
  });
  onTestFinished(async () => {
    await cluster.restart(["router"], { CLADDING_JWT: "false", CLADDING_JWT_LOGIN_PATH: "" });
    await cluster.kube.delete(Secrets, secret);
  });
  await cluster.restart(["router"], { CLADDING_JWT: "true", CLADDING_JWT_LOGIN_PATH: "/routes/login" });

  await cluster.waitForReason(HttpTriggers, { namespace, name: "login" }, "RouteNotOwned");
  expect((await cluster.call("/routes/echo")).status).toBe(401);
  const { text } = await cluster.call("/routes/login", { method: "POST", body: JSON.stringify(credentials) });
  const authorization = `Bearer ${(JSON.parse(text) as { accesstoken: string }).accesstoken}`;
  expect((await cluster.call("/routes/echo", { headers: { authorization } })).status).toBe(201);
});
