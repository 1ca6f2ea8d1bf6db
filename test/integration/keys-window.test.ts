/** Tests what a tenant's Secret holds during its migration window and afterwards. */

import { afterAll, beforeAll, expect, test } from "vitest";
import { FissionTenants } from "../../src/api/kinds.ts";
import { Ledger } from "../../src/api/ledger.ts";
import { MIGRATION_WINDOW_RECORDS, type MigrationWindowRecord } from "../../src/api/fission-compat.ts";
import { masterKeyId } from "../../src/auth/key-id.ts";
import { silentLogger } from "../../src/base/log.ts";
import { linkedAbortController } from "../../src/base/time.ts";
import { Namespaces, ReplicaSets, RoleBindings, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, secretValue } from "../../src/kube/objects.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";

const { kube } = cluster;
const lifetime = linkedAbortController();
const { signal } = lifetime;
const windows = new Ledger(
  { kube, log: silentLogger, signal, controlPlane: "cladding" },
  MIGRATION_WINDOW_RECORDS,
);
const OWN: unknown[] = ["builderKey", expect.stringMatching(/^builderKey\./), "fetcherKey", "storageKey"];
let master: Buffer;

const secretIn = (namespace: string, name = "fission-internal-auth") =>
  kube.get(Secrets, { namespace, name });
const fissionsKeys = (namespace: string) => secretIn(namespace, "fission-internal-auth-keys");

function setWindow(tenant: string, change: Partial<MigrationWindowRecord> = {}) {
  const at = new Date().toISOString();
  return windows.write(tenant, { at, openedAt: at, master: masterKeyId(master), ...change }, signal);
}

/** Creates a namespace as Fission leaves it, then its migration window, and then its FissionTenant. */
async function takeOver(namespace: string, window: Partial<MigrationWindowRecord> = {}) {
  await kube.create(Namespaces, { metadata: { name: namespace } });
  // With no workload of Fission's in the namespace, the controller would close the migration window.
  const labels = { executorType: "poolmgr", environmentName: "node", managed: "true" };
  const template = { metadata: { labels }, spec: { containers: [{ name: "main", image: "fission" }] } };
  await kube.create(ReplicaSets, {
    metadata: { namespace, name: "old", labels },
    spec: { replicas: 0, selector: { matchLabels: labels }, template },
  });
  await setWindow(namespace, window);
  const copy = {
    apiVersion: "v1",
    kind: "Secret",
    metadata: {
      namespace,
      name: "fission-internal-auth",
      labels: { "app.kubernetes.io/managed-by": "Helm" },
    },
    data: { secret: master.toString("base64"), oldSecret: "b2xk" },
  };
  await cluster.kubectl("apply -f", files.file(`${namespace}.json`, JSON.stringify(copy)));
  await kube.create(Secrets, { metadata: { namespace, name: "fission-internal-auth-keys" } });
  await kube.patch(Namespaces, clusterRef(namespace), {
    metadata: { labels: { "fission.io/enabled": "true" } },
  });
  await kube.create(FissionTenants, { metadata: { name: namespace }, spec: { namespace } });
  await cluster.waitForReason(FissionTenants, clusterRef(namespace), "Onboarded");
}

async function expectStripped(namespace: string) {
  const secret = await secretIn(namespace);
  expect(Object.keys(secret!.data!)).toEqual(OWN);
  expect(JSON.stringify(secret)).not.toContain(master.toString("base64"));
  expect(await fissionsKeys(namespace)).toBeUndefined();
}

beforeAll(async () => {
  master = secretValue(await secretIn("cladding"), "secret")!;
  await windows.informer.whenSynced();
});
afterAll(async () => {
  for (const tenant of windows.tenants()) await windows.write(tenant, undefined, signal);
  lifetime.abort();
});

test("the master stays beside the tenant's keys until its window closes, and is never put back", async () => {
  await takeOver("window");
  const { data, metadata } = (await secretIn("window"))!;
  expect(Object.keys(data!)).toEqual([...OWN.slice(0, -1), "oldSecret", "secret", "storageKey"]);
  expect(metadata.labels).toEqual({ "app.kubernetes.io/managed-by": "Helm" });
  expect(await fissionsKeys("window")).toBeDefined();

  await setWindow("window", { closed: "drained" });
  await eventually(() => expectStripped("window"));

  await setWindow("window");
  await kube.delete(RoleBindings, { namespace: "window", name: "cladding-tenant-router" });
  await cluster.clad("tenant enable -n window");
  await eventually(async () =>
    expect(
      await kube.get(RoleBindings, { namespace: "window", name: "cladding-tenant-router" }),
    ).toBeDefined(),
  );
  await expectStripped("window");
});

test("a restored copy is stripped before its tenant is served, though another master's window is recorded", async () => {
  await takeOver("window-restored", { master: "0123456789abcdef" });
  await expectStripped("window-restored");
});

test("a tenant that is offboarded during its migration window keeps no key", async () => {
  await takeOver("window-left");
  await cluster.dropTenant("window-left");
  await eventually(async () =>
    expect([await secretIn("window-left"), await fissionsKeys("window-left")]).toEqual([
      undefined,
      undefined,
    ]),
  );
});
