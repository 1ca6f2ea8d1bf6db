/**
 * Tests propagation as users see it: the commands, the ConnectionSecretPropagation, and a rotation that
 * reaches functions.
 */

import { beforeAll, expect, test } from "vitest";
import { Functions, Propagations } from "../../src/api/kinds.ts";
import { Secrets } from "../../src/kube/kinds.ts";
import { accountOf, isAuthorized } from "../support/access.ts";
import { functionReading } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";
import { asMember } from "../support/member.ts";
import { metricsOf } from "../support/observe.ts";
import { asking, granting, SECRET_MARK, secretsOn, TO } from "../support/secrets.ts";

const { kube } = cluster;
const { create, read, arrives, rotate, passwordOf } = secretsOn(kube);
const [giver, taker] = ["giver", "taker"];
const commandIn = (text: string) => /clad (secret (?:share|accept) [^"\n]*)/.exec(text)![1]!;

let giving: Awaited<ReturnType<typeof asMember>>;
let taking: typeof giving;

beforeAll(async () => {
  await Promise.all([giver, taker].map((name) => cluster.tenant(name)));
  giving = await asMember(cluster, files, giver, "admin");
  taking = await asMember(cluster, files, taker, "admin");
});

test("two teams, each with rights in its own namespace only, share a Secret and stop again", async () => {
  const [source, target] = [
    { namespace: giver, name: "api" },
    { namespace: taker, name: "theirs" },
  ];
  await create(source, {}, "first");

  expect((await taking.tryClad("secret accept -n taker theirs --from giver/api")).stderr).toContain(
    "does not exist, or does not allow",
  );
  const shared = await giving.clad("secret share -n giver api --to taker/theirs");
  expect(commandIn(shared)).toBe("secret accept -n taker --name theirs --from giver/api");
  await arrives(target, "first");
  expect(Object.keys((await read(source)).metadata.annotations!)).toEqual([
    "cladding.dev/shared-at",
    expect.stringMatching(new RegExp(`^${TO}/[0-9a-f]{1,8}$`)),
  ]);
  await eventually(async () =>
    expect(await taking.clad("secret list -n taker")).toMatch(/giver\/api +taker\/theirs +- +Synced/),
  );
  expect((await giving.tryClad("secret audit")).stderr).toContain("may not list Secrets in every namespace");

  await giving.clad("secret revoke -n giver api --to taker/theirs");
  await eventually(async () =>
    expect(await taking.clad("secret explain -n taker theirs")).toContain(": Revoked"),
  );
  await giving.clad(commandIn(await taking.clad("secret explain -n taker theirs")));
  await rotate(source, "second").then(() => arrives(target, "second"));
});

test("a registry login is copied to a Secret of the same type, or the wrong type is reported with the fix", async () => {
  const [source, type] = [{ namespace: giver, name: "registry" }, "kubernetes.io/dockerconfigjson"];
  const target = (name: string) => ({ namespace: taker, name });
  await create(source, {}, "first", { type, data: { ".dockerconfigjson": btoa('{"auths":{"a":{}}}') } });
  await create(target("early"), { ...asking(source), note: "mine" });
  const shared = await cluster.clad(
    "secret share -n giver registry --to taker/told,taker/untold,taker/early",
  );

  // The user in `taker` may not read the source.
  await taking.clad(commandIn(shared));
  await taking.clad("secret accept -n taker untold --from giver/registry");
  for (const name of ["told", "untold"]) expect((await read(target(name))).type).toBe(type);

  const explain = "secret explain -n taker early";
  await eventually(async () => expect(await taking.clad(explain)).toContain(": TypeMismatch"));
  expect(await cluster.clad(explain)).toContain("no pod can pull an image with it");
  expect(await cluster.clad("secret audit")).toMatch(/Receiving:.*taker\/early .*TypeMismatch.*Asking/s);
  await rotate(source, "second").then(() => arrives(target("early"), "second"));

  const fix = commandIn(await taking.clad(explain));
  expect((await taking.tryClad(fix.replace(" --force", ""))).stderr).toContain("Pass --force to replace it");
  await taking.clad(fix);
  expect(await read(target("early"))).toMatchObject({ type, metadata: { annotations: { note: "mine" } } });
  await rotate(source, "third");
  for (const name of ["told", "untold", "early"]) {
    await arrives(target(name), "third");
    await eventually(async () =>
      expect(await taking.clad(`secret explain -n taker ${name}`)).toContain(": Synced"),
    );
  }
});

test("the resource has each target's state, in its status and in kubectl's columns", async () => {
  const source = { namespace: giver, name: "cert" };
  await create(source, {}, "first", {
    type: "kubernetes.io/tls",
    data: { "tls.crt": "Yw==", "tls.key": "aw==" },
  });
  await cluster.clad("secret share -n giver cert --to taker,default --on-revoke Clear");
  const message = await cluster.waitForReason(Propagations, source, "TargetsBehind");
  await cluster.clad(commandIn(message));
  expect(await read({ namespace: taker, name: "cert" })).toMatchObject({
    type: "kubernetes.io/tls",
    data: { "tls.key": "aw==" },
  });

  await eventually(async () =>
    expect(await cluster.kubectl("get csp -n giver")).toMatch(
      /cert +cert +1\/2 +Clear +False +TargetsBehind/,
    ),
  );
  expect((await kube.get(Propagations, source))?.status?.targets).toEqual([
    { namespace: taker, name: "cert", state: "Synced" },
    { namespace: "default", name: "cert", state: "Forbidden" },
  ]);
  expect(await cluster.clad("secret audit")).toMatch(
    /Receiving:.*giver\/cert +taker\/cert +resource cert +Synced.*not accepted.*default\/cert/s,
  );
  await cluster.clad("secret revoke -n giver cert --to default");
  await cluster.waitForReason(Propagations, source, "Synced");

  await cluster.clad("secret share -n giver cert --to taker/other --on-revoke Retain");
  const { items } = await kube.list(Propagations, { namespace: giver });
  expect(
    items.map(({ spec }) => [spec.onRevoke, spec.propagateTo!.map(({ secretRef }) => secretRef.name)]),
  ).toEqual([
    ["Clear", ["cert"]],
    ["Retain", ["other"]],
  ]);
});

test("only someone who may read a Secret can create a resource for it, or change its spec", async () => {
  const user = accountOf("clerk", giver);
  for (const line of [
    "role clerk --verb * --resource csp",
    "role reader --verb get --resource secrets --resource-name open",
  ]) {
    await cluster.kubectl(`create ${line} -n giver`);
    await cluster.kubectl(
      `create rolebinding ${line.split(" ")[1]} --role ${line.split(" ")[1]} --user ${user} -n giver`,
    );
  }
  await eventually(async () =>
    expect(
      await isAuthorized(kube, user, { verb: "get", resource: "secrets", namespace: giver, name: "open" }),
    ).toBe(true),
  );
  const asClerk = (line: string, ...more: string[]) =>
    cluster.kubectl(`${line} -n giver --as ${user}`, ...more);
  const manifest = (name: string) =>
    files.file(
      `${name}.json`,
      JSON.stringify({
        apiVersion: Propagations.apiVersion,
        kind: Propagations.kind,
        metadata: { name: `by-clerk-${name}` },
        spec: { secretRef: { name } },
      }),
    );

  await expect(asClerk(`create -f ${manifest("cert")}`)).rejects.toThrow(
    "only someone who may read Secret cert",
  );
  await asClerk(`create -f ${manifest("open")}`);
  const patch = (name: string, change: object) =>
    asClerk(`patch csp ${name} --type merge`, "-p", JSON.stringify(change));
  await expect(patch("by-clerk-open", { spec: { secretRef: { name: "cert" } } })).rejects.toThrow(
    "may read Secret cert",
  );
  await expect(patch("cert", { spec: { propagateTo: [] } })).rejects.toThrow("may read Secret cert");
  await patch("cert", { metadata: { labels: { team: "x" } } });
});

test.each([
  ["share -n giver absent --to taker", "does not exist"],
  ["share -n giver api --to Taker/a/b", "names no Secret"],
  ["share -n giver api --to giver", "its own target"],
  ["share -n giver fission-internal-auth --to taker", "never propagated"],
  ["accept -n giver api --from taker", "pass --force"],
  ["accept -n giver api --from taker --type kubernetes.io/service-account-token --force", "is unchanged"],
  ["revoke -n giver api --to nobody", "is not shared with nobody/api"],
  ["revoke -n giver api", "follows no source"],
  ["explain -n giver absent", "does not exist"],
])("secret %s is refused, and changes nothing", async (line, message) => {
  const versions = async () =>
    (await kube.list(Secrets, { namespace: giver })).items.map(({ metadata }) => metadata.resourceVersion);
  const before = await versions();
  expect(await cluster.tryClad(`secret ${line}`)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(message),
  });
  expect([await versions(), await passwordOf({ namespace: giver, name: "api" })]).toEqual([before, "second"]);
});

test(
  "a password that is rotated in the platform's namespace reaches twenty tenants' functions, and no request fails",
  { timeout: 600_000 },
  async () => {
    const source = { namespace: "platform", name: "orders-db" };
    const targets = Array.from({ length: 20 }, (_, i) => ({ namespace: `app-${i}`, name: "db" }));
    await create(source, granting(...targets), "first");
    const paths = await Promise.all(
      targets.map(async (target) => {
        await cluster.tenant(target.namespace);
        await create(target, asking(source)).then(() => arrives(target, "first"));
        await cluster.environment(target.namespace);
        const spec = { secrets: [{ name: "db" }], requestsPerPod: 10 };
        const path = await cluster.deploy(
          target.namespace,
          "db",
          functionReading(`${target.namespace}/db/password`),
          { spec },
        );
        return cluster.waitForResponse(path, `${SECRET_MARK}first`).then(() => path);
      }),
    );
    const deliveries = async () =>
      (await metricsOf(cluster, "propagator")).get("cladding_propagation_lag_seconds_count")!;
    const before = await deliveries();

    const load = await underLoad(summary.router, paths, async () => {
      await rotate(source, "second");
      for (const path of paths) await cluster.waitForResponse(path, `${SECRET_MARK}second`);
      for (const target of targets) await cluster.waitForReason(Functions, target, "Available");
    });
    expect(load).toMatchObject({ failures: [], bodies: [`${SECRET_MARK}first`, `${SECRET_MARK}second`] });
    expect((await deliveries()) - before).toBe(20);
    await Promise.all(targets.map(({ namespace }) => cluster.dropTenant(namespace)));
    await eventually(async () => expect((await cluster.pods("", "functionName=db")).length).toBe(0));
  },
);
