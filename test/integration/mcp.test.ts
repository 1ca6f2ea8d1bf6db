/** Tests the MCP server, which offers functions as tools. */

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { SignJWT } from "jose";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Functions, type Fn } from "../../src/api/kinds.ts";
import { MIB } from "../../src/base/streams.ts";
import { findCondition } from "../../src/kube/conditions.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { asMember } from "../support/member.ts";

const url = new URL(summary.mcp);
const [A, B] = ["tools-a", "tools-b"];
const SIGNING_KEY = "a key of the router's, for these tests";
const SCHEMA = { type: "object", properties: { size: { type: "integer" } } };
const ECHO = `module.exports = async ({ request: { body, headers } }) => ({
  status: body.status ?? 200,
  body: body.size ? "x".repeat(body.size) : [JSON.stringify(body), headers.authorization].join(""),
});`;

let tokenOfA: string;

async function connect(token?: string): Promise<Client> {
  const client = new Client({ name: "test", version: "1" });
  const headers = token ? { authorization: `Bearer ${token}` } : undefined;
  await client.connect(new StreamableHTTPClientTransport(url, { requestInit: { headers } }));
  return client;
}

const namesFor = async (token?: string) =>
  (await (await connect(token)).listTools()).tools
    .map(({ name }) => name)
    .filter((name) => /^(tools-|shared)/.test(name));

const call = async (token: string | undefined, name: string, input?: Record<string, unknown>) =>
  (await connect(token)).callTool({ name, arguments: input });

const saying = (text: unknown) => ({ content: [{ type: "text", text }] });

const fissionToken = (claims: object, key = SIGNING_KEY) =>
  new SignJWT({ sub: "agent", exp: Math.floor(Date.now() / 1000) + 600, ...claims })
    .setProtectedHeader({ alg: "HS256" })
    .sign(Buffer.from(key));

const post = (body: string, headers: Record<string, string>) => fetch(url, { method: "POST", body, headers });

const exposure = (namespace: string, name: string, reason: string) =>
  cluster.waitForReason(Functions, { namespace, name }, reason, "ToolExposed");

const declare = (name: string, tool: Fn["spec"]["tool"]) =>
  cluster.kube.create(Functions, {
    metadata: { namespace: A, name },
    spec: { environment: { name: "node" }, package: { packageref: { name: "echo" } }, tool },
  });

beforeAll(async () => {
  await Promise.all([A, B].map((name) => cluster.tenant(name).then(() => cluster.environment(name))));
  await cluster.deploy(A, "echo", ECHO, { spec: { tool: { description: "echoes", inputSchema: SCHEMA } } });
  for (const tenant of [A, B])
    await cluster.deploy(tenant, "mine", functionReturning(tenant), {
      spec: { tool: { toolName: "shared" } },
    });
  await cluster.deploy(B, "private", functionReturning("private"), { spec: { tool: {} } });
  await exposure(B, "private", "ToolExposed");
  const member = await asMember(cluster, files, A, "admin");
  tokenOfA = (await member.clad(`token create --mcp -n ${A}`)).trim();
});

afterAll(async () => {
  await Promise.all([A, B].map((name) => cluster.dropTenant(name)));
  await cluster.restart(["triggers"], { CLADDING_JWT: "false", MCP_ALLOW_INSECURE: "false" });
  await cluster.kubectl("delete secret router -n cladding --ignore-not-found");
});

test("a member's token lists and calls the tools of its tenant, and reveals nothing about another tenant", async () => {
  expect((await (await connect(tokenOfA)).listTools()).tools).toEqual([
    { name: "shared", inputSchema: { type: "object" } },
    { name: `${A}-echo`, description: "echoes", inputSchema: SCHEMA },
  ]);
  expect(await call(tokenOfA, `${A}-echo`, { to: "Zoë" })).toEqual(saying('{"to":"Zoë"}'));
  expect(await call(tokenOfA, "shared")).toEqual(saying(A));
  for (const name of [`${B}-private`, `${B}.shared`, `${B}-absent`])
    await expect(call(tokenOfA, name)).rejects.toThrow(`There is no tool ${name}.`);
});

test("failures are results, and both bodies are bounded", async () => {
  const failing = (text: string) => ({ isError: true, ...saying(text) });
  const echo = (input: Record<string, unknown>) => call(tokenOfA, `${A}-echo`, input);
  expect(await echo({ status: 404 })).toEqual(failing('The function responded with 404: {"status":404}'));
  expect(await echo({ status: 500 })).toEqual(failing("The function failed with 500."));
  expect(await echo({ size: MIB + 1 })).toEqual(failing(expect.stringContaining("1 MiB") as string));
  await expect(echo({ padding: "x".repeat(MIB) })).rejects.toMatchObject({ code: 413 });
  expect((await post("[]", { authorization: `Bearer ${tokenOfA}` })).status).toBe(400);
});

test("without a token there is only the health check", async () => {
  const rejection = await post("{}", {});
  expect([rejection.status, rejection.headers.get("www-authenticate")]).toEqual([401, "Bearer"]);
  expect(await rejection.text()).toContain("clad token create --mcp");
  await expect(connect(await fissionToken({ allowed_namespaces: "*" }))).rejects.toMatchObject({ code: 401 });
  expect((await fetch(new URL("/healthz", url))).status).toBe(200);
});

test("a Function says why it is not a tool, beside the executor's condition", async () => {
  await declare("second", { toolName: "shared" });
  await declare("odd", { inputSchema: { type: "string" } });
  expect(await exposure(A, "second", "ToolNameConflict")).toContain("Function mine is the tool shared");
  expect(await exposure(A, "odd", "ToolSchemaInvalid")).toContain("spec.tool.inputSchema.type");
  const flawed = {
    properties: { properties: [] },
    "properties.city": { properties: { city: "string" } },
    required: { required: [1] },
  };
  for (const [field, inputSchema] of Object.entries(flawed)) {
    const name = `odd-${field.replace(".", "-")}`;
    await declare(name, { inputSchema });
    expect(await exposure(A, name, "ToolSchemaInvalid")).toContain(`spec.tool.inputSchema.${field}. It must`);
  }
  expect(await namesFor(tokenOfA)).toEqual(["shared", `${A}-echo`]);

  await cluster.clad(`fn update -n ${A} --name mine --expose-as-mcp=false`);
  await exposure(A, "second", "ToolExposed");
  await eventually(async () => {
    const mine = await cluster.kube.get(Functions, { namespace: A, name: "mine" });
    expect([findCondition(mine, "ToolExposed"), findCondition(mine, "Ready")?.status]).toEqual([
      undefined,
      "True",
    ]);
  });
});

test("Fission's tokens count for their allowed_namespaces, and a shared name gets its tenant", async () => {
  await cluster.kubectl(
    "create secret generic router -n cladding",
    `--from-literal=jwtSigningKey=${SIGNING_KEY}`,
  );
  await cluster.restart(["triggers"], { CLADDING_JWT: "true", MCP_ALLOW_INSECURE: "true" });
  const both = await fissionToken({ allowed_namespaces: [A, B] });
  const all = [`${A}.shared`, `${B}.shared`, `${A}-echo`, `${B}-private`];
  expect(await namesFor(both)).toEqual(all);
  expect(await namesFor(await fissionToken({ allowed_namespaces: "*" }))).toEqual(all);
  expect(await namesFor(await fissionToken({ allowed_namespaces: B }))).toEqual(["shared", `${B}-private`]);
  expect(await namesFor(await fissionToken({}))).toEqual([]);
  expect(await call(both, `${B}.shared`)).toEqual(saying(B));
  await expect(call(both, "shared")).rejects.toThrow(`${A}.shared or ${B}.shared`);
  await expect(connect()).rejects.toMatchObject({ code: 401 });

  await cluster.changeTenant(B, { suspended: true }, "Suspended");
  await exposure(B, "private", "TenantSuspended");
  expect(await namesFor(both)).toEqual(["shared", `${A}-echo`]);
});

test("allowInsecure opens it to all but web pages", async () => {
  await cluster.restart(["triggers"], { CLADDING_JWT: "false" });
  expect(await call(undefined, `${A}-echo`)).toEqual(saying("{}"));
  expect((await post("{}", { origin: "http://page.example" })).status).toBe(403);
});
