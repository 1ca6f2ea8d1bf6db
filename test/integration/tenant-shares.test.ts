/** Tests shares with present and future tenants, shares of ConfigMaps, and shares of some keys, through `clad`. */

import { beforeAll, expect, test } from "vitest";
import { FissionTenants, Propagations, TenantPropagations } from "../../src/api/kinds.ts";
import { ConfigMaps, ResourceQuotas, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, refOf, type Ref } from "../../src/kube/objects.ts";
import { accountOf, isAuthorized } from "../support/access.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { asMember } from "../support/member.ts";
import { asking, SECRET_MARK, secretsOn } from "../support/secrets.ts";

const { kube } = cluster;
const { create, read, arrives, rotate, passwordOf, reported } = secretsOn(kube);
const [hub, gold, plain] = ["hub", "hub-gold", "hub-plain"];

/** Other files share the cluster, so every share here selects by this label. */
const OURS = "suite=shares";

const at = (namespace: string, name: string): Ref => ({ namespace, name });
const commandIn = (text: string) =>
  /clad ((?:secret|configmap) (?:share|accept) [^"\n]*)/.exec(text)![1]!.replaceAll("'", "");
const enable = (name: string, flags = "") =>
  cluster.clad(`tenant enable -n ${name} --labels ${OURS} ${flags}`);
const label = (name: string, labels: object) =>
  kube.patch(FissionTenants, clusterRef(name), { metadata: { labels } });
const acceptanceOf = async (name: string) =>
  (await kube.list(TenantPropagations, { namespace: "cladding" })).items.find(
    ({ spec }) => spec.source.name === name,
  )!;

let owner: Awaited<ReturnType<typeof asMember>>;
let member: typeof owner;

beforeAll(async () => {
  await Promise.all([cluster.tenant(hub), enable(gold, "--labels tier=gold"), enable(plain)]);
  [owner, member] = await Promise.all([
    asMember(cluster, files, hub, "admin"),
    asMember(cluster, files, gold, "admin"),
  ]);
  return () => cluster.kubectl("delete tenantpropagations -n cladding --all");
});

test("one command gives present and future tenants a copy of the source's type, before they are ready", async () => {
  const login = JSON.stringify({ auths: { "registry.example": {} } });
  await create(at(hub, "pull"), {}, undefined, {
    type: "kubernetes.io/dockerconfigjson",
    stringData: { ".dockerconfigjson": login },
  });
  expect(await cluster.clad(`secret share pull -n ${hub} --to-tenants ${OURS}`)).toContain(
    "2/2 namespaces have the data",
  );
  await enable("hub-late", "--function-namespace hub-late-pods");
  const { type, data } = await read(at(hub, "pull"));
  for (const namespace of [gold, plain, "hub-late", "hub-late-pods"])
    expect(await read(at(namespace, "pull"))).toMatchObject({ type, data });

  const { uid } = (await read(at(gold, "pull"))).metadata;
  await kube.delete(Secrets, at(gold, "pull"));
  await eventually(async () => expect((await read(at(gold, "pull"))).metadata.uid).not.toBe(uid));
  await eventually(async () =>
    expect(await member.clad(`secret list -n ${gold}`)).toMatch(/hub\/pull +hub-gold\/pull +- +Synced/),
  );
  await cluster.dropTenant("hub-late");
  const mayList = (resource: string) =>
    isAuthorized(kube, accountOf("fission-propagator", "cladding"), { verb: "list", resource });
  expect(await Promise.all(["secrets", "configmaps"].map(mayList))).toEqual([false, false]);
});

test("an offer copies nothing until an administrator accepts, and then only where both selectors match", async () => {
  const source = at(hub, "offered");
  await create(source, {}, "first");
  const printed = await owner.clad(`secret share offered -n ${hub} --to-tenants ${OURS}`);
  expect(await cluster.waitForReason(Propagations, source, "NotAccepted")).toContain("--for-tenants");
  expect((await owner.tryClad(commandIn(printed))).stderr).toContain(
    "Only someone who may write TenantPropagations",
  );
  const own = { metadata: source, spec: { source: { kind: "Secret" as const, ...source }, tenants: {} } };
  await expect(owner.kube.create(TenantPropagations, own)).rejects.toMatchObject({ status: 403 });
  await create(at(plain, "offered"), asking(source));
  await reported(at(plain, "offered"), "NoConsent");
  expect(await kube.get(Secrets, at(gold, "offered"))).toBeUndefined();

  await cluster.clad(`secret accept offered --from ${hub} --for-tenants tier=gold`);
  await arrives(at(gold, "offered"), "first");
  await create(at(gold, "second-name"), asking(source));
  await reported(at(gold, "second-name"), "NoConsent");
  expect(await passwordOf(at(plain, "offered"))).toBeUndefined();
  expect(await owner.clad(`secret list -n ${hub}`)).toMatch(
    /hub\/offered +hub-gold\/offered +offer offered +Synced/,
  );
});

test("an acceptance copies nothing that its owner has not offered", async () => {
  await create(at(hub, "private"), {}, "first");
  const { stderr } = await cluster.tryClad(`secret accept private --from ${hub} --for-tenants ${OURS}`);
  expect([stderr, await kube.get(Secrets, at(gold, "private"))]).toEqual([
    expect.stringContaining("is not offered"),
    undefined,
  ]);
  await owner.clad(commandIn(stderr));
  await eventually(() => arrives(at(gold, "private"), "first"));
});

test("a tenant's own object is left alone and reported, also while a restore has yet to bring it", async () => {
  const [source, theirs] = [at(hub, "taken"), at(gold, "taken")];
  await Promise.all([create(source, {}, "first"), create(theirs, {}, "theirs")]);
  expect((await cluster.tryClad(`secret share taken -n ${hub} --to-tenants ${OURS}`)).stderr).toContain(
    "hub-gold/taken is Clash",
  );
  await reported(theirs, "Clash");
  for (const as of [cluster, member])
    expect(await as.clad(`secret explain -n ${gold} taken`)).toContain(
      "exists already, and is left as it is",
    );

  const { metadata, spec } = await acceptanceOf("taken");
  const ref = refOf({ metadata });
  await kube.delete(TenantPropagations, ref);
  await reported(at(plain, "taken"), "Revoked");
  await kube.delete(Secrets, theirs);
  await kube.create(TenantPropagations, { metadata: { ...ref, annotations: metadata.annotations }, spec });
  await eventually(async () =>
    expect((await acceptanceOf("taken")).status?.targets).toEqual([{ ...theirs, state: "AwaitingRestore" }]),
  );
  await create(theirs, {}, "theirs");
  await rotate(source, "second").then(() => arrives(at(plain, "taken"), "second"));
  expect(await passwordOf(theirs)).toBe("theirs");

  await member.clad(commandIn(await reported(theirs, "Clash")));
  await arrives(theirs, "second");
  await cluster.waitForReason(TenantPropagations, ref, "Synced");
});

test.each([
  ["Retain", "Revoked", "first"],
  ["Clear", "Cleared", undefined],
])("with %s, a tenant that stops matching is %s, and gets no later value", async (onRevoke, state, kept) => {
  const name = onRevoke.toLowerCase();
  await Promise.all([
    create(at(hub, name), {}, "first"),
    label(gold, { [name]: "yes" }),
    label(plain, { [name]: "yes" }),
  ]);
  await cluster.clad(`secret share ${name} -n ${hub} --to-tenants ${name}=yes --on-revoke ${onRevoke}`);
  await label(plain, { [name]: null });
  await rotate(at(hub, name), "second").then(() => arrives(at(gold, name), "second"));
  await reported(at(plain, name), state);
  expect(await passwordOf(at(plain, name))).toBe(kept);

  await cluster.clad(`secret revoke ${name} -n ${hub} --to-tenants`);
  await reported(at(gold, name), "Revoked");
  expect(await acceptanceOf(name)).toBeUndefined();
});

test("a ConfigMap is shared with tenants and by name, with its binary data", async () => {
  const source = at(hub, "ca");
  const contentOf = async (ref: Ref) => {
    const { data, binaryData } = (await kube.get(ConfigMaps, ref))!;
    return { data, binaryData };
  };
  await kube.create(ConfigMaps, {
    metadata: source,
    data: { "ca.pem": "é\r\n", old: "1" },
    binaryData: { "ca.der": "AP8=" },
  });
  await cluster.clad(`configmap share ca -n ${hub} --to-tenants ${OURS}`);
  await member.clad(commandIn(await owner.clad(`configmap share ca -n ${hub} --to ${gold}/named`)));
  await kube.patch(ConfigMaps, source, {
    data: { old: null, "ca.der": "text" },
    binaryData: { "ca.der": null, old: "AA==" },
  });
  for (const target of [at(plain, "ca"), at(gold, "named")])
    await eventually(async () => expect(await contentOf(target)).toEqual(await contentOf(source)));

  expect(await cluster.clad("configmap audit")).toMatch(
    /hub\/ca +the tenants with suite=shares +acceptance ca-\w+ +Synced/,
  );
  expect((await cluster.tryClad(`tenant audit -n ${plain}`)).stdout).toMatch(
    /ConfigMaps in:? +hub\/ca -> hub-plain\/ca \(Flowing\)/,
  );
  expect((await cluster.tryClad(`configmap share kube-root-ca.crt -n ${hub} --to-tenants`)).stderr).toContain(
    "never propagated",
  );
  expect(
    (await cluster.tryClad(`configmap accept cladding-tenant-id-x --from ${hub}/ca --for-tenants`)).stderr,
  ).toContain("never overwritten");
});

test("a share of some keys never gives the others, not even when it is repeated", async () => {
  const source = at(hub, "tls");
  await create(source, {}, undefined, {
    type: "kubernetes.io/tls",
    stringData: { "tls.crt": "public", "tls.key": `${SECRET_MARK}key` },
  });
  const keysOf = async (ref: Ref) => read(ref).then(({ type, data = {} }) => [type, ...Object.keys(data)]);
  expect(
    (await owner.tryClad(`secret share tls -n ${hub} --to ${gold}/crt --keys tls.cert`)).stderr,
  ).toContain("Its keys are: tls.crt, tls.key");
  await owner.clad(`secret share tls -n ${hub} --to ${gold}/crt`);
  await member.clad(
    commandIn(await owner.clad(`secret share tls -n ${hub} --to ${gold}/crt --keys tls.crt`)),
  );
  await cluster.clad(`secret share tls -n ${hub} --to-tenants ${OURS} --keys tls.crt`);
  await cluster.clad(`secret share tls -n ${hub} --to ${gold}/crt --to-tenants ${OURS} --on-revoke Clear`);
  await kube.patch(Secrets, source, { stringData: { "tls.crt": "new" } });
  for (const target of [at(gold, "crt"), at(plain, "tls")]) {
    await eventually(async () => expect((await read(target)).data?.["tls.crt"]).toBe(btoa("new")));
    expect(await keysOf(target)).toEqual(["Opaque", "tls.crt"]);
  }
  expect((await read(source)).metadata.annotations).toBeUndefined();
  expect(await cluster.clad(`secret explain -n ${gold} crt`)).toContain("(only tls.crt): Synced");
  await owner.clad(`secret share tls -n ${hub} --to ${gold}/crt --all-keys`);
  await eventually(async () =>
    expect(await keysOf(at(gold, "crt"))).toEqual(["Opaque", "tls.crt", "tls.key"]),
  );
});

test("a copy that a quota rejects is reported, and is created when there is room", async () => {
  const quota = at(plain, "full");
  await kube.create(ResourceQuotas, { metadata: quota, spec: { hard: { configmaps: "0" } } });
  await kube.create(ConfigMaps, { metadata: at(hub, "late") });
  expect((await cluster.tryClad(`configmap share late -n ${hub} --to-tenants ${OURS}`)).stderr).toContain(
    "hub-plain/late is WriteRefused",
  );
  await kube.delete(ResourceQuotas, quota);
  await cluster.waitForReason(TenantPropagations, refOf(await acceptanceOf("late")), "Synced");
});

test("a new propagator writes nothing", async () => {
  const versions = async () => {
    const lists = [
      kube.list(TenantPropagations, { namespace: "cladding" }),
      kube.list(Propagations, { namespace: hub }),
      ...[gold, plain].flatMap((namespace) => [
        kube.list(Secrets, { namespace }),
        kube.list(ConfigMaps, { namespace }),
      ]),
    ];
    return (await Promise.all(lists)).flatMap(({ items }) =>
      items.map(({ metadata }) => `${metadata.name} ${metadata.resourceVersion}`),
    );
  };
  await reported(at(gold, "clear"), "Cleared");
  const before = await versions();
  await cluster.restart(["propagator"]);
  await secretsOn(kube).link(at(hub, "witness"), at(hub, "witness-copy"));
  expect(await versions()).toEqual(before);
});

test("the last status of an offer is not reported once its namespace has stopped being a tenant", async () => {
  await cluster.clad(`tenant disable -n ${hub} --force`);
  await eventually(async () =>
    expect(await cluster.clad(`secret explain pull -n ${hub}`)).not.toContain("Synced"),
  );
});
