/** Tests that a recreated namespace is a new tenant, and that a restored namespace is the same tenant. */

import { basename } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { ID_LABEL } from "../../src/api/identities.ts";
import { FissionTenants, HttpTriggers, Packages } from "../../src/api/kinds.ts";
import { AUTH_SECRET } from "../../src/api/names.ts";
import { deriveKey } from "../../src/auth/derive.ts";
import type { Signer } from "../../src/auth/sign.ts";
import { readMasterKey } from "../../src/cli/client/discovery.ts";
import { ConfigMaps, Namespaces, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, refOf } from "../../src/kube/objects.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { largeFunction } from "../support/member.ts";
import { metricsOf } from "../support/observe.ts";
import { namesOn } from "../support/reused-name.ts";
import { asking, secretsOn } from "../support/secrets.ts";
import { storageClient } from "../support/storage/service.ts";

const { kube } = cluster;
const storage = storageClient(summary.storage);
const secrets = secretsOn(kube);
const { signerOf, idsOf, restoreIds, identified, deleteNamespace } = namesOn(cluster);

const OWNER = "reuse-owner";
const LABELLED = { "fission.io/enabled": "true" };

const reads = (signer: Signer, id: string, status: number) =>
  eventually(async () => expect((await storage.get(signer, id)).status).toBe(status));

const allArchives = async () =>
  storage.list({ key: deriveKey((await readMasterKey(kube, "cladding"))!, "storagesvc") });

async function toolsAnswer(token: string): Promise<number> {
  const headers = {
    authorization: `Bearer ${token}`,
    accept: "application/json, text/event-stream",
    "content-type": "application/json",
  };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/list" });
  return (await fetch(summary.mcp, { method: "POST", headers, body })).status;
}

/** Creates a tenant with an archive, and with a Secret that another tenant has shared with it. */
async function firstTeam(namespace: string, flags = "", sharing = "") {
  const [source, target] = [
    { namespace: OWNER, name: namespace },
    { namespace, name: "db" },
  ];
  await cluster.clad(`tenant enable -n ${namespace} ${flags}`);
  await secrets.create(source, {}, "first");
  await cluster.clad(`secret share -n ${OWNER} ${namespace} --to ${namespace}/db ${sharing}`);
  await secrets.create(target, asking(source)).then(() => secrets.arrives(target, "first"));
  const signer = await signerOf(namespace);
  return { source, target, signer, archive: await storage.upload(signer), ids: await idsOf(namespace) };
}

type Team = Awaited<ReturnType<typeof firstTeam>>;

beforeAll(() => cluster.tenant(OWNER));

afterAll(() => cluster.restart(["storagesvc"], { PRUNE_INTERVAL: "", CLADDING_PRUNE_QUARANTINE: "" }));

describe("after a disable", () => {
  const namespace = "reuse-shop";
  let old: Team;
  let token: string;

  beforeAll(async () => {
    old = await firstTeam(namespace);
    token = (await cluster.clad(`token create --mcp -n ${namespace}`)).trim();
    expect(await toolsAnswer(token)).toBe(200);
    await secrets.link({ namespace, name: "outgoing" }, { namespace: OWNER, name: "incoming" });

    await cluster.clad(`tenant disable -n ${namespace}`);
    expect((await cluster.tryClad(`tenant purge -n ${namespace}`)).stderr).toContain("still exists");
    await deleteNamespace(namespace);
    expect((await cluster.tryClad(`tenant enable -n ${namespace}`)).stderr).toContain("--reclaim");
  });

  test("the old keys and tokens fail, and the new ones reach no old archive", async () => {
    const signer = await signerOf(namespace);
    await reads(old.signer, old.archive, 401);
    expect(await toolsAnswer(token)).toBe(401);
    expect(await toolsAnswer((await cluster.clad(`token create --mcp -n ${namespace}`)).trim())).toBe(200);
    for (const method of ["GET", "HEAD", "DELETE"])
      expect((await storage.get(signer, old.archive, method)).status).toBe(404);
    expect(await storage.list(signer)).toEqual([]);
    const status = JSON.parse(await cluster.clad(`tenant status -n ${namespace} -o json`)) as object;
    expect(status).toMatchObject({ status: { usage: { archiveBytes: 0 } } });
  });

  test("a forged id gains nothing", async () => {
    const before = await signerOf(namespace);
    for (const id of await idsOf(namespace)) await kube.delete(ConfigMaps, refOf(id));
    const metadata = { namespace, name: old.ids[0]!.metadata.name, labels: { [ID_LABEL]: "" } };
    await kube.create(ConfigMaps, { metadata, data: { namespace, id: "0".repeat(64) } });
    await cluster.clad(`tenant enable -n ${namespace}`);
    await eventually(async () => {
      const labelSelector = `cladding.dev/ledger=identities,cladding.dev/tenant=${namespace}`;
      const { items } = await kube.list(ConfigMaps, { namespace: "cladding", labelSelector });
      expect(items[0]!.data!.record!.match(/[0-9a-f]{64}/g)).toHaveLength(3);
      expect(JSON.stringify(items)).not.toContain(old.ids[0]!.data!.id);
    });
    expect(await signerOf(namespace)).toEqual(before);
    await reads(before, old.archive, 404);
  });

  test("a Secret flows to or from the new tenant once the other side has confirmed it", async () => {
    await secrets.create(old.target, asking(old.source));
    const message = await secrets.reported(old.target, "Unconfirmed");
    expect(await secrets.passwordOf(old.target)).toBeUndefined();
    expect(await cluster.clad(`secret explain -n ${OWNER} ${namespace}`)).toContain("Unconfirmed");
    await cluster.clad(/clad (.*)/.exec(message)![1]!);
    await secrets.arrives(old.target, "first");
    await kube.delete(Secrets, old.target);
    await secrets.create(old.target, asking(old.source)).then(() => secrets.arrives(old.target, "first"));

    const incoming = { namespace: OWNER, name: "incoming" };
    await secrets.create({ namespace, name: "outgoing" }, {}, "planted");
    await cluster.clad(`secret share -n ${namespace} outgoing --to ${OWNER}/incoming`);
    const fix = /clad (.*)/.exec(await secrets.reported(incoming, "Unconfirmed"))![1]!;
    expect(await secrets.passwordOf(incoming)).toBe("first");
    await cluster.clad(fix);
    await secrets.arrives(incoming, "planted");
  });

  test("the pruner leaves an old archive, even one that the new tenant has named", async () => {
    await cluster.restart(["storagesvc"], { PRUNE_INTERVAL: "1s", CLADDING_PRUNE_QUARANTINE: "0" });
    const own = await storage.upload(await signerOf(namespace));
    const refs = [old.archive, own].map((id) => ({ namespace, name: basename(id) }));
    for (const metadata of refs) {
      const deployment = { url: `https://bucket.invalid/${metadata.name}` };
      await kube.create(Packages, { metadata, spec: { environment: { name: "node" }, deployment } });
    }
    const figure = async (name: string) => (await metricsOf(cluster, "storagesvc")).get(name) ?? 0;
    const rounds = () => figure('cladding_prune_rounds_total{result="complete"}');
    const before = await rounds();
    await eventually(async () => expect(await rounds()).toBeGreaterThan(before + 1));
    for (const ref of refs) await kube.delete(Packages, ref);
    await eventually(async () => expect(await allArchives()).not.toContain(own));
    expect(await allArchives()).toContain(old.archive);
    expect(await figure('cladding_archives{state="former"}')).toBeGreaterThan(0);
  });

  test("a new master gives the new tenant other keys than the name alone derives", async () => {
    await cluster.clad("keys rotate --master");
    const key = deriveKey((await readMasterKey(kube, "cladding"))!, "storagesvc", namespace);
    await reads({ key, namespace }, old.archive, 401);
    await reads(await signerOf(namespace), old.archive, 404);
  });

  test("a purge deletes the old archives and no others, and leaves nothing to reclaim", async () => {
    const signer = await signerOf(namespace);
    const own = await storage.upload(signer);
    const before = await allArchives();
    await cluster.clad(`tenant purge -n ${namespace}`);
    expect(await allArchives()).toEqual(before.filter((id) => id !== old.archive));
    await identified(namespace, "IdRecorded");
    await reads(signer, own, 200);
    for (const command of ["purge", "enable --reclaim"])
      expect((await cluster.tryClad(`tenant ${command} -n ${namespace}`)).stderr).toContain(
        "no former tenant",
      );
  });
});

describe("with its FissionTenant left in place", () => {
  const [namespace, copy, pods] = ["reuse-bank", "reuse-copy", "reuse-pods"];
  const trespasser = { namespace: OWNER, name: "trespasser" };
  let old: Team;
  let ofOwner: string;
  let own: string;

  const route = async (name: string, spec: object, reason: string) => {
    await cluster.route({ namespace, name }, { functionref: { type: "name", name: "who" }, ...spec });
    await cluster.waitForReason(HttpTriggers, { namespace, name }, reason);
  };
  const calls = async () => {
    const { usage } = JSON.parse(await cluster.clad("tenant usage -o json")) as {
      usage: { tenant: string; calls: number }[];
    };
    return usage.find(({ tenant }) => tenant === namespace)!.calls;
  };

  beforeAll(async () => {
    const grants = `--own /reuse-vault,/reuse-safe --allow-metadata-service --function-namespace ${pods}`;
    old = await firstTeam(namespace, grants, "--on-revoke Clear");
    ofOwner = await storage.upload(await signerOf(OWNER));
    await cluster.changeTenant(namespace, { archivesOf: [OWNER] });
    await reads(old.signer, ofOwner, 200);
    await cluster.clad(`tenant remap ${namespace} ${copy}`);

    await cluster.environment(namespace);
    await cluster.waitForResponse(await cluster.deploy(namespace, "who", functionReturning("old")), "old");
    expect(await calls()).toBeGreaterThan(0);
    await cluster.deploy(OWNER, "who", functionReturning("owner"));
    await cluster.route(trespasser, { prefix: "/reuse-vault", functionref: { type: "name", name: "who" } });
    await cluster.waitForReason(HttpTriggers, trespasser, "RouteNotOwned");

    await deleteNamespace(namespace);
    await cluster.clad(`tenant enable -n ${namespace}`);
    own = await storage.upload(await signerOf(namespace));
  });

  test("no grant, route or usage is inherited, and the status says which", async () => {
    const message = await identified(namespace, "NameReused");
    for (const grant of ["routes=/reuse-vault", "allow.metadataService", `archivesOf=${OWNER}`, pods])
      expect(message).toContain(grant);
    await cluster.waitForReason(HttpTriggers, trespasser, "RouteAdmitted");
    expect(await calls()).toBe(0);
    expect(await kube.get(Secrets, { namespace: pods, name: AUTH_SECRET })).toBeUndefined();
    const { status } = (await kube.get(FissionTenants, clusterRef(namespace)))!;
    expect(status).toMatchObject({ functionNamespace: namespace, workloadNamespaces: [] });
    await reads(old.signer, old.archive, 401);
  });

  test("a remap grant is inherited in neither direction", async () => {
    await reads(await signerOf(namespace), ofOwner, 404);
    await reads(await signerOf(copy), old.archive, 200);
    await reads(await signerOf(copy), own, 404);

    const choices = (await cluster.tryClad(`tenant remap ${namespace} ${copy}`)).stderr.match(
      /--identity \w+/g,
    )!;
    expect(choices).toHaveLength(2);
    await cluster.clad(`tenant remap ${namespace} ${copy} ${choices[1]}`);
    await reads(await signerOf(copy), own, 200);
    expect((await cluster.tryClad(`tenant purge -n ${namespace}`)).stderr).toContain(`${copy} reads`);
  });

  test("a grant that is given again applies, and no other", async () => {
    await cluster.clad(`tenant enable -n ${namespace} --own /reuse-vault,/reuse-safe`);
    await cluster.waitForReason(HttpTriggers, trespasser, "RouteNotOwned");
    await reads(await signerOf(namespace), ofOwner, 404);
  });

  test("--reclaim gives everything back, and keeps what was deployed in the meantime", async () => {
    await secrets.create(old.target, asking(old.source));
    await secrets.reported(old.target, "Unconfirmed");
    await cluster.environment(namespace);
    const code = largeFunction(files, "rebuilt", 300_000);
    await cluster.clad(`fn create -n ${namespace} --name who --env node --code`, code);
    await cluster.warmPods(namespace, "node", 1);

    await cluster.clad(`tenant enable -n ${namespace} --reclaim`);
    expect(await cluster.clad(`tenant status -n ${namespace}`)).toContain("Reclaimed");
    expect(await signerOf(namespace)).toEqual(old.signer);
    for (const archive of [old.archive, own, ofOwner]) await reads(old.signer, archive, 200);
    await secrets.arrives(old.target, "first");
    await route("rebuilt", { relativeurl: "/reuse-vault/who" }, "RouteAdmitted");
    await cluster.waitForResponse("/reuse-vault/who", "rebuilt");
    await cluster.warmPods(pods, "node", 1);
    await cluster.clad(`tenant enable -n ${namespace} --reclaim`);
    await cluster.dropTenant(namespace);
  });
});

test("a tenant that deletes its id stays the same tenant, gets a new id, and can be restored with either", async () => {
  const namespace = "reuse-late";
  const { signer, archive, ids, source, target } = await firstTeam(namespace, "--own /reuse-late");
  await kube.delete(ConfigMaps, refOf(ids[0]!));
  await cluster.clad(`tenant enable -n ${namespace}`);
  await eventually(async () => expect(await idsOf(namespace)).toHaveLength(1));
  expect(await signerOf(namespace)).toEqual(signer);
  expect((await storage.get(signer, archive)).status).toBe(200);

  for (const saved of [await idsOf(namespace), ids]) {
    await deleteNamespace(namespace);
    // The id is restored last, into a Namespace that has already been served as a new tenant.
    await kube.create(Namespaces, { metadata: { name: namespace, labels: LABELLED } });
    await secrets.create(target, asking(source));
    await identified(namespace, "NameReused");
    const meanwhile = await eventually(async () => storage.upload(await signerOf(namespace)));

    await restoreIds(saved);
    await identified(namespace, "IdRecorded");
    expect(await signerOf(namespace)).toEqual(signer);
    for (const id of [archive, meanwhile]) await reads(signer, id, 200);
    await secrets.arrives(target, "first");
    await cluster.waitForReason(FissionTenants, clusterRef(namespace), "RoutesOwned", "RoutesOwned");
  }
});

test("a namespace that is recreated while no tenant controller runs is a new tenant too", async () => {
  const namespace = "reuse-unseen";
  const { signer, archive, source, target } = await firstTeam(namespace);
  await cluster.kubectl("scale -n cladding deployment/tenantcontroller --replicas 0");
  try {
    await eventually(async () => expect(await cluster.pods("cladding", "svc=tenantcontroller")).toEqual([]));
    await deleteNamespace(namespace);
    await kube.create(Namespaces, { metadata: { name: namespace, labels: LABELLED } });
    await secrets.create(target, asking(source));
  } finally {
    await cluster.kubectl("scale -n cladding deployment/tenantcontroller --replicas 1");
  }
  await secrets.reported(target, "Unconfirmed");
  expect(await secrets.passwordOf(target)).toBeUndefined();
  await reads(signer, archive, 401);
});

test("a new tenant with the same trigger does not inherit the earlier tenant's precedence in a route conflict", async () => {
  const namespace = "reuse-lead";
  const claim = async (tenant: string, reason: string) => {
    await cluster.environment(tenant, "contested");
    await cluster.deploy(tenant, "contested", functionReturning(tenant), { env: "contested" });
    const ref = { namespace: tenant, name: "claim" };
    await cluster.route(ref, { relativeurl: "/contested", functionref: { type: "name", name: "contested" } });
    await cluster.waitForReason(HttpTriggers, ref, reason);
  };
  await cluster.clad(`tenant enable -n ${namespace}`);
  await claim(namespace, "RouteAdmitted");
  await claim(OWNER, "RouteConflict");

  await deleteNamespace(namespace);
  await cluster.clad(`tenant enable -n ${namespace}`);
  await claim(namespace, "RouteConflict");
  await cluster.waitForResponse("/contested", OWNER);
});
