/** Tests the budgets `objects` and `objectBytes`. Each test depends on the one before it. */

import { beforeAll, expect, test } from "vitest";
import { FissionTenants, Functions, Packages, TimeTriggers } from "../../src/api/kinds.ts";
import { Label } from "../../src/api/names.ts";
import { messageOf } from "../../src/base/errors.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";

const { kube } = cluster;
const namespace = "hoarder";
const hello = { namespace, name: "hello" };
const spec = { cron: "0 0 1 1 *", functionref: { type: "name", name: "hello" } } as const;

const outcome = (write: Promise<unknown>) => write.then(() => "accepted", messageOf);
const tryCreate = (metadata = {}) =>
  outcome(
    kube.create(
      TimeTriggers,
      { metadata: { namespace, name: "tried", ...metadata }, spec },
      { dryRun: "All" },
    ),
  );
const tryUpdate = (patch: object) => outcome(kube.patch(Functions, hello, patch, { dryRun: "All" }));
const creating = (text: string) => eventually(async () => expect(await tryCreate()).toContain(text), 90_000);

beforeAll(async () => {
  for (const name of [namespace, "modest"]) await cluster.tenant(name);
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "hello", functionReturning("hello"));
});

test("a tenant at its object limit can change them, but can add none until it deletes one", async () => {
  await cluster.clad(`tenant enable -n ${namespace} --objects 5`);
  await kube.create(TimeTriggers, { metadata: { namespace, name: "fifth" }, spec });
  await creating(`"clad tenant enable -n ${namespace} --objects NUMBER"`);
  expect(await cluster.clad(`tenant status -n ${namespace}`)).toMatch(/^objects +5 +5 /m);
  expect(await tryUpdate({ spec: { functionTimeout: 9 } })).toBe("accepted");
  expect(await tryCreate({ namespace: "modest" })).toBe("accepted");

  await kube.delete(TimeTriggers, { namespace, name: "fifth" });
  await creating("accepted");
});

test("a tenant at its byte limit can neither add nor change objects, and is still served", async () => {
  await cluster.clad(`tenant enable -n ${namespace} --objects 0 --object-bytes 100Ki`);
  await kube.patch(Functions, hello, { metadata: { annotations: { padding: "x".repeat(110_000) } } });
  await creating("has used up its budget objectBytes");
  for (const patch of [{ spec: { functionTimeout: 9 } }, { metadata: { annotations: { more: "x" } } }])
    expect(await tryUpdate(patch)).toContain("--object-bytes SIZE");
  expect(await tryUpdate({ metadata: { finalizers: ["example.com/hold"] } })).toBe("accepted");
  await cluster.waitForResponse(`/${namespace}/hello`, "hello");
});

test("a restore is admitted, and a member who copies the restore label is not", async () => {
  const metadata = { namespace, name: "restored", labels: { "velero.io/restore-name": "r" } };
  expect(await tryCreate(metadata)).toBe("accepted");

  await cluster.kubectl(
    `create rolebinding members -n ${namespace} --clusterrole cladding-edit --user member`,
  );
  const path = files.file(
    "restored.json",
    JSON.stringify({ apiVersion: "fission.io/v1", kind: "TimeTrigger", metadata, spec }),
  );
  await eventually(async () =>
    expect(await outcome(cluster.kubectl("create --dry-run=server --as member -f", path))).toContain(
      "has used up its budget",
    ),
  );
});

test("a larger budget removes the label", async () => {
  await cluster.clad(`tenant enable -n ${namespace} --object-bytes 1Mi`);
  await creating("accepted");
  expect(
    (await kube.get(FissionTenants, clusterRef(namespace)))!.metadata.labels?.[Label.overBudget],
  ).toBeUndefined();
});

test("the copy of a Function's last loaded code is not counted, and its label exempts nothing else", async () => {
  const tenant = "copied";
  const status = (pattern: RegExp) =>
    eventually(async () => expect(await cluster.clad(`tenant status -n ${tenant}`)).toMatch(pattern));
  const usedUp = async () =>
    (await kube.get(FissionTenants, clusterRef(tenant)))!.metadata.labels?.[Label.overBudget];
  await cluster.clad(`tenant enable -n ${tenant} --objects 50 --object-bytes 100Ki`);
  await cluster.environment(tenant);
  await cluster.waitForResponse(
    await cluster.deploy(tenant, "f", `${functionReturning("hi")}//${"x".repeat(50_000)}`),
    "hi",
  );
  await cluster.waitForReason(Functions, { namespace: tenant, name: "f" }, "Loaded", "Loaded");

  for (const [name, fn] of Object.entries({ "last-loaded-none": "none", second: "f" })) {
    const metadata = { namespace: tenant, name, labels: { [Label.lastLoadedOf]: fn } };
    await kube.create(Packages, { metadata, spec: { environment: { name: "node" } } });
  }
  await status(/^objects +(6 +50|50 +6) /m);
  expect(await usedUp()).toBeUndefined();

  const padded = { metadata: { annotations: { padding: "x".repeat(110_000) } } };
  await kube.patch(Packages, { namespace: tenant, name: "last-loaded-f" }, padded);
  await eventually(async () => expect(await usedUp()).toBe("objectBytes"));
});
