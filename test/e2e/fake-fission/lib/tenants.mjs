/** The tenant controller and its seed Job. They create missing objects, and never update or repair them. */

/** @import { Of, Resource } from "./types.js" */
import { env } from "node:process";
import { derivedKeys } from "./auth.mjs";
import { cached, create, ownNamespace, remove, setFinalizer, setStatus } from "./kube.mjs";
import { configured } from "./namespaces.mjs";
import { every, once } from "./process.mjs";

const FINALIZER = "fission.io/tenant-cleanup";
const TENANT = { apiVersion: "fission.io/v1", kind: "FissionTenant" };
const labels = { "app.kubernetes.io/managed-by": "fission-tenant-controller" };

/** @param {Of<"fissiontenants">} tenant @returns {[string, Pick<Resource["metadata"], "name" | "namespace">, object][]} */
function partsOf({ metadata: { name, uid }, spec: { namespace } }) {
  const owned = { namespace, labels, ownerReferences: [{ ...TENANT, name, uid }] };
  /** @type {(name: string, role: string, account: string, accountNamespace: string) => ReturnType<typeof partsOf>[0]} */
  const binding = (name, role, account, accountNamespace) => [
    "rolebindings",
    { ...owned, name },
    {
      roleRef: { kind: "ClusterRole", name: `${role}-tenant-workload` },
      subjects: [{ kind: "ServiceAccount", name: account, namespace: accountNamespace }],
    },
  ];
  return [
    ["serviceaccounts", { ...owned, name: "fission-fetcher" }, {}],
    ["serviceaccounts", { ...owned, name: "fission-builder" }, {}],
    ...["fission-fetcher", "fission-builder"].map((each) => binding(each, each, each, namespace)),
    binding("fission-fetcher-websocket", "fission-fetcher-websocket", "fission-fetcher", namespace),
    ...["fission-executor", "fission-buildermgr"].map((each) =>
      binding(`${each}-workload`, each, each, ownNamespace),
    ),
  ];
}

/** @param {Of<"fissiontenants">} tenant */
async function reconcile(tenant) {
  const { namespace } = tenant.spec;
  const secret = { namespace, name: "fission-internal-auth-keys", labels };
  if (tenant.metadata.deletionTimestamp) {
    for (const [kind, metadata] of partsOf(tenant)) await remove(kind, metadata);
    await remove("secrets", secret);
    return setFinalizer("fissiontenants", tenant, FINALIZER, false);
  }
  await setFinalizer("fissiontenants", tenant, FINALIZER, true);
  for (const [kind, metadata, rest] of partsOf(tenant)) await create(kind, { metadata, ...rest });
  const [fetcherKey, builderKey, storageKey] = ["fetcher", "builder", "storagesvc"].map((service) =>
    derivedKeys(service, namespace)[0]?.toString("hex"),
  );
  if (fetcherKey)
    await create("secrets", { metadata: secret, stringData: { fetcherKey, builderKey, storageKey } });
  await setStatus(
    "fissiontenants",
    tenant,
    {
      RBACProvisioned: [true, "RolesApplied"],
      ServiceAccountsReady: [true, "ServiceAccountsReady"],
      ...(fetcherKey ? { AuthKeyProvisioned: [true, "KeysDerived"] } : {}),
      Ready: [true, "Onboarded"],
    },
    { observedGeneration: tenant.metadata.generation },
  );
}

/** @param {string} name @param {string} by @param {object} spec @param {object[]} ownerReferences */
function onboard(name, by, spec, ownerReferences = []) {
  const metadata = { name, annotations: { "fission.io/managed-by": by }, ownerReferences };
  return create("fissiontenants", { ...TENANT, metadata, spec: { namespace: name, ...spec } });
}

export async function seed() {
  const functionNamespace = env.FISSION_FUNCTION_NAMESPACE || undefined;
  const builderNamespace = env.FISSION_BUILDER_NAMESPACE || undefined;
  for (const name of configured)
    await onboard(
      name,
      "helm",
      name === env.FISSION_DEFAULT_NAMESPACE ? { functionNamespace, builderNamespace } : {},
    );
}

export const control = () =>
  every(250, async () => {
    for (const {
      metadata: { name, uid },
    } of await cached("namespaces", "", { "fission.io/enabled": "true" }))
      once([uid], () => onboard(name, "label", {}, [{ apiVersion: "v1", kind: "Namespace", name, uid }]));
    for (const each of await cached("fissiontenants", ""))
      once([each.metadata.uid, each.metadata.generation], () => reconcile(each));
  });
