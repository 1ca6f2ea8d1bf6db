/** The chart with other values than the recommended ones. */
import { beforeAll, expect, test } from "vitest";
import { FissionTenants } from "../../src/api/kinds.ts";
import { decodeKey, deriveKey } from "../../src/auth/keys.ts";
import { Namespaces, NetworkPolicies, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, secretValue } from "../../src/kube/objects.ts";
import { answering } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, helm, installChart } from "./fixtures.ts";

const { kube } = cluster;
const QUICK = "--set router.lingerSeconds=0";

async function serves(namespace: string): Promise<void> {
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "hello", answering(namespace));
  expect(await cluster.clad(`fn test -n ${namespace} --name hello`)).toBe(namespace);
}

beforeAll(async () => {
  await cluster.kubectl("delete functions,environments --all -n steady");
  await cluster.kubectl("delete functions,environments --all -n victim");
  await helm("uninstall cladding --wait");
});

test("the defaults serve the listed namespaces and no others, with a master key of one's own", async () => {
  await kube.create(Secrets, {
    metadata: { namespace: "cladding", name: "my-key" },
    stringData: { secret: "my very own" },
  });
  const source = { namespace: "platform", name: "shared" };
  await installChart(
    `${QUICK} --set additionalFissionNamespaces={listed},propagation.namespaces={platform},internalAuth.existingSecret=my-key,crds.install=false`,
  );

  for (const namespace of ["default", "listed"]) await serves(namespace);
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

test("in static mode, a listed tenant cannot be disabled, and one that is not listed says so and can", async () => {
  expect((await cluster.tryClad("tenant disable -n listed --force")).stderr).toContain(
    "additionalFissionNamespaces",
  );
  await cluster.reason(FissionTenants, clusterRef("shop"), "NotListed");
  expect(await cluster.pods("shop")).not.toEqual([]);
  await cluster.clad("tenant disable -n shop --force");
  await eventually(async () => expect(await cluster.pods("shop")).toEqual([]));
});

test("cluster mode serves any new namespace until it opts out, here with internal authentication off", async () => {
  await installChart(
    `${QUICK} --set tenancy.mode=cluster,internalAuth.enabled=false,internalAuth.existingSecret=`,
  );
  await kube.create(Namespaces, { metadata: { name: "unannounced" } });
  await cluster.reason(FissionTenants, clusterRef("unannounced"), "Onboarded");
  await serves("unannounced");

  await cluster.kubectl("label namespace unannounced fission.io/enabled=false");
  await eventually(async () =>
    expect(await cluster.clad("tenant list")).not.toMatch(/unannounced|kube-system|cladding/),
  );
});
