/** Tests protected routes as a tenant's member uses them. */

import { beforeAll, expect, onTestFinished, test } from "vitest";
import { HttpTriggerKeys, HttpTriggers } from "../../src/api/kinds.ts";
import { sha256 } from "../../src/base/data.ts";
import type { AuditReport } from "../../src/cli/audit/report.ts";
import { refOf, type Stored } from "../../src/kube/objects.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { asMember } from "../support/member.ts";
import { bearer, startIssuer } from "../support/oidc-issuer.ts";

const namespace = "guarded";
const ECHO = `module.exports = async ({ request }) => ({ status: 200, body: JSON.stringify(request.headers) });`;

let member: Awaited<ReturnType<typeof asMember>>;
const clad = (line: string, ...more: string[]) => member.clad(`${line} -n ${namespace}`, ...more);
const tryClad = (line: string) => member.tryClad(`${line} -n ${namespace}`);
const statusOf = async (path: string, key?: string) =>
  (await cluster.call(path, key ? bearer(key) : {})).status;
const keysOf = async (route: string) =>
  (await cluster.kube.list(HttpTriggerKeys, { namespace })).items.filter(
    ({ spec }) => spec.trigger === route,
  );

/** Creates a route with one key, and returns the key. */
async function routeWithKey(name: string): Promise<string> {
  await clad(`route create --name ${name} --function f --url /guarded/${name} --auth key`);
  return (await clad(`route key create --name ${name}`)).trim();
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "f", ECHO, { route: { auth: { type: "key" } } });
  member = await asMember(cluster, files, namespace, "admin");
  return () => member.kube.close();
}, 120_000);

test("a key is printed once, works at once, and stops working when it is revoked", async () => {
  expect([await statusOf("/guarded/f"), await statusOf("/guarded/f", "wrong")]).toEqual([401, 401]);
  expect(await cluster.pods(namespace, "functionName=f")).toEqual([]);

  const { stdout, stderr } = await tryClad("route key create --name f --description billing");
  expect([stdout, stderr]).toEqual([expect.stringMatching(/^clad_[0-9a-f]{64}\n$/), ""]);
  const [first, [stored]] = [stdout.trim(), await keysOf("f")];
  const response = await cluster.call("/guarded/f", bearer(first));
  expect(JSON.parse(response.text)).toMatchObject({ "x-fission-auth-key": stored!.metadata.name });
  expect(stored!.spec.sha256).toBe(sha256(first));
  const listed = await clad("route key list --name f");
  expect(listed).toMatch(/key-\w+ +f +\S+ +billing +True/);
  expect(response.text + listed + JSON.stringify(stored)).not.toContain(first);

  const second = (await clad("route key create --name f")).trim();
  await clad("route key revoke --name f", stored!.metadata.name);
  await cluster.waitForResponse("/guarded/f", 401, bearer(first));
  expect(await statusOf("/guarded/f", second)).toBe(200);
  await clad(`route key revoke --name f --key ${second}`);
  await cluster.waitForResponse("/guarded/f", 401, bearer(second));
}, 120_000);

test.each([
  ["route key create --name nothing", 'HTTPTrigger "nothing" does not exist'],
  ["route key list --name nothing", 'HTTPTrigger "nothing" does not exist'],
  ["route key revoke --name f", "Give either --key or --all."],
  ["route key revoke --name f --key typo", "has no such key"],
  ["route create --function f --url /guarded/x --auth oidc", "needs --audience"],
  ["route create --function f --url /guarded/x --audience api", "--audience needs --auth oidc."],
  ["route update --name f --allow-tenant other", "--allow-tenant needs --auth tenant."],
  ["fn create --name g --env node --code examples/hello.js --auth key", "needs --url or --prefix"],
])("clad %s is refused", async (line, message) => {
  expect(await tryClad(line)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(message) as string,
  });
});

test("only --auth none opens a route, and not an update that drops the field", async () => {
  const key = await routeWithKey("kept");
  const trigger = (await cluster.kube.get(HttpTriggers, { namespace, name: "kept" }))!;
  const dropped = { ...trigger, spec: { ...trigger.spec, auth: undefined } };
  await expect(member.kube.update(HttpTriggers, dropped)).rejects.toThrow("set spec.auth.type to none");
  await clad("route update --name kept --method GET,PUT");
  expect([await statusOf("/guarded/kept"), await statusOf("/guarded/kept", key)]).toEqual([401, 200]);

  await clad("route update --name kept --auth none");
  expect(await statusOf("/guarded/kept")).toBe(200);
  await member.kube.patch(HttpTriggers, refOf(trigger), { spec: { auth: null } });
  expect((await tryClad("route key create --name kept")).stderr).toContain('--auth key" first');
  await clad("route delete --name kept");
}, 120_000);

test("a key that is restored before its route works, and is deleted with the route", async () => {
  const metadata = { namespace, name: "restored" };
  await cluster.kube.create(HttpTriggerKeys, {
    metadata,
    spec: { trigger: "restored", sha256: sha256("saved") },
  });
  await cluster.waitForReason(HttpTriggerKeys, metadata, "RouteNotFound");
  await clad("route create --name restored --function f --url /guarded/restored --auth key");
  await cluster.waitForReason(HttpTriggerKeys, metadata, "Accepted");
  expect(await statusOf("/guarded/restored", "saved")).toBe(200);

  await clad("route delete --name restored");
  await clad("route create --name restored --function f --url /guarded/restored --auth key");
  expect(await statusOf("/guarded/restored", "saved")).toBe(401);
  await eventually(async () => expect(await keysOf("restored")).toEqual([]));
}, 120_000);

test("spec apply protects a route, and keeps its keys when it prunes", async () => {
  const specs = `--specdir ${files.dir}/specs`;
  const code = files.file("specified.js", ECHO);
  await clad(`spec init ${specs}`);
  await clad(`env create --spec ${specs} --name specified --runtime node --poolsize 1`);
  await clad(
    `fn create --spec ${specs} --name specified --env specified --url /guarded/specified --auth key --code ${code}`,
  );
  await clad(`spec apply ${specs}`);
  const [route] = JSON.parse(await clad("route list --function specified -o json")) as Stored[];
  const key = (await clad(`route key create --name ${route!.metadata.name}`)).trim();
  await clad(`spec apply --delete ${specs}`);
  expect([await statusOf("/guarded/specified"), await statusOf("/guarded/specified", key)]).toEqual([
    401, 200,
  ]);
}, 120_000);

test("an open prefix does not get the requests of a protected route that lacks its function", async () => {
  await clad("route create --name wide --function f --prefix /guarded/wide");
  onTestFinished(async () => void (await clad("route delete --name wide")));
  const metadata = { namespace, name: "missing" };
  await cluster.route(metadata, { prefix: "/guarded/wide/admin", auth: { type: "key" } });
  await cluster.waitForReason(HttpTriggers, metadata, "FunctionNotFound");
  expect([await statusOf("/guarded/wide/x"), await statusOf("/guarded/wide/admin")]).toEqual([200, 404]);

  const { stderr } = await tryClad("route update --name missing --function f");
  expect(stderr).toContain("through the open route wide");
  expect(await statusOf("/guarded/wide/admin")).toBe(401);
  expect(await clad("route list")).toMatch(/missing .* key +True/);

  const { stdout } = await cluster.tryClad(`tenant audit -n ${namespace} -o json`);
  const { tenants, findings } = JSON.parse(stdout) as AuditReport;
  expect(tenants[0]!.routes!.filter(({ name }) => ["missing", "wide"].includes(name))).toMatchObject([
    { public: false, auth: { type: "key" } },
    { public: true, auth: { type: "none" } },
  ]);
  expect(findings).toContainEqual(expect.objectContaining({ check: "open-route", level: "notice" }));
}, 120_000);

test("an oidc route says why it cannot work, and works once its issuer is listed and reachable", async () => {
  const [issuer, metadata] = [await startIssuer(), { namespace, name: "jwt" }];
  const created = await tryClad(
    "route create --name jwt --function f --url /guarded/jwt --auth oidc --audience api",
  );
  expect(created.stderr).toContain("router.oidc.issuers");
  expect(await statusOf("/guarded/jwt", await issuer.token())).toBe(401);

  issuer.fault = (_, response) => response.writeHead(502).end();
  await cluster.restart(["router"], { CLADDING_OIDC_ISSUERS: JSON.stringify([{ issuer: issuer.url }]) });
  onTestFinished(() => cluster.restart(["router"], { CLADDING_OIDC_ISSUERS: "[]" }), 60_000);
  expect(await cluster.waitForReason(HttpTriggers, metadata, "IssuerUnreachable")).toContain("status 502");
  expect(await statusOf("/guarded/jwt", await issuer.token())).toBe(503);

  issuer.fault = undefined;
  await cluster.waitForReason(HttpTriggers, metadata, "RouteAdmitted");
  const { text } = await cluster.call("/guarded/jwt", bearer(await issuer.token({ name: "Zoë 李" })));
  const claims = (JSON.parse(text) as Record<string, string>)["x-fission-auth-claims"]!;
  expect(JSON.parse(claims)).toMatchObject({ sub: "ada", name: "Zoë 李" });
}, 180_000);
