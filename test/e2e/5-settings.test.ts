/** Tests the chart with values other than the defaults. */

import { beforeAll, expect, test } from "vitest";
import { FissionTenants } from "../../src/api/kinds.ts";
import { decodeKey, deriveKey } from "../../src/auth/derive.ts";
import { Namespaces, NetworkPolicies, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, secretValue } from "../../src/kube/objects.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, helm, installChart, underLoad } from "./fixtures.ts";

const { kube } = cluster;
const QUICK = "--set router.lingerSeconds=0";
const LISTED =
  "--set additionalFissionNamespaces={listed},functionNamespace=default-pods,propagation.namespaces={platform},internalAuth.existingSecret=my-key,crds.install=false";

async function expectServes(namespace: string): Promise<void> {
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "hello", functionReturning(namespace), { spec: { requestsPerPod: 10 } });
  expect(await cluster.clad(`fn test -n ${namespace} --name hello`)).toBe(namespace);
}

beforeAll(async () => {
  await cluster.kubectl("delete functions,environments --all -n steady");
  await cluster.kubectl("delete functions,environments --all -n victim");
  await helm("uninstall cladding --wait");
});

test("Fission's values serve only the listed namespaces, with a user-provided master key", async () => {
  await kube.create(Secrets, {
    metadata: { namespace: "cladding", name: "my-key" },
    stringData: { secret: "my very own" },
  });
  const source = { namespace: "platform", name: "shared" };
  await installChart(
    `${LISTED} --set tenancy.mode=static,tenancy.requireNamespaceLabel=false,networkPolicy.enabled=false`,
  );

  for (const namespace of ["default", "listed"]) await expectServes(namespace);
  for (const namespace of ["default-pods", "listed"]) await cluster.recordedPods(namespace, "hello");
  const serving = (namespace: string) => cluster.servingPods(namespace, "hello").then(({ length }) => length);
  expect(await Promise.all(["default", "default-pods", "listed"].map(serving))).toEqual([0, 1, 1]);
  const keys = await kube.get(Secrets, { namespace: "listed", name: "fission-internal-auth" });
  expect(decodeKey(secretValue(keys, "fetcherKey")!)).toEqual(
    deriveKey(Buffer.from("my very own"), "fetcher", "listed"),
  );
  await eventually(async () =>
    expect(
      (await kube.list(NetworkPolicies)).items.filter(
        ({ metadata }) => metadata.name === "cladding-functions",
      ),
    ).toEqual([]),
  );
  expect((await cluster.call("/shop/large")).status).toBe(404);

  const from = {
    "from.propagation.crossplane.io/namespace": "platform",
    "from.propagation.crossplane.io/name": "shared",
  };
  await kube.create(Secrets, {
    metadata: { ...source, annotations: { "to.propagation.crossplane.io/a": "listed/shared" } },
    data: { a: "Yg==" },
  });
  await kube.create(Secrets, { metadata: { ...source, namespace: "listed", annotations: from } });
  await eventually(async () =>
    expect((await kube.get(Secrets, { ...source, namespace: "listed" }))?.data).toEqual({ a: "Yg==" }),
  );
});

test("in static mode, only an unlisted tenant can be disabled, and its status says it is unlisted", async () => {
  expect((await cluster.tryClad("tenant disable -n listed --force")).stderr).toContain(
    "additionalFissionNamespaces",
  );
  await cluster.waitForReason(FissionTenants, clusterRef("shop"), "NotListed");
  expect(await cluster.pods("shop")).not.toEqual([]);
  await cluster.clad("tenant disable -n shop --force");
  await eventually(async () => expect(await cluster.pods("shop")).toEqual([]));
});

test("the migration to dynamic mode is logged and recorded, and fails no request without a tenant", async () => {
  await cluster.kubectl("delete ftenant listed");
  const before = await cluster.podAndContainerIds("listed", "functionName");
  const load = await underLoad("/listed/hello", () =>
    installChart(`${LISTED} ${QUICK} --set tenancy.mode=dynamic`),
  );
  expect(load).toMatchObject({ failures: [], bodies: ["listed"] });
  expect(await cluster.podAndContainerIds("listed", "functionName")).toEqual(before);
  expect(await cluster.clad("fn test -n default --name hello")).toBe("default");
  expect(await cluster.pods("default", "executorType")).toEqual([]);

  await cluster.waitForReason(FissionTenants, clusterRef("listed"), "HeldByFlip", "Declared");
  for (const command of [
    "logs deployment/tenantcontroller",
    "get configmaps -l cladding.dev/ledger=flip -o json",
  ])
    expect(await cluster.kubectl(`${command} -n cladding`)).toMatch(
      /listed had no FissionTenant.*steady was not served/,
    );
});

test("cluster mode serves any new namespace until it opts out, here with internal authentication off", async () => {
  await installChart(
    `${QUICK} --set tenancy.mode=cluster,internalAuth.enabled=false,internalAuth.existingSecret=`,
  );
  await kube.create(Namespaces, { metadata: { name: "unannounced" } });
  await cluster.waitForReason(FissionTenants, clusterRef("unannounced"), "Onboarded");
  await expectServes("unannounced");

  await cluster.kubectl("label namespace unannounced fission.io/enabled=false");
  await eventually(async () =>
    expect(await cluster.clad("tenant list")).not.toMatch(/unannounced|kube-system|cladding/),
  );
});
