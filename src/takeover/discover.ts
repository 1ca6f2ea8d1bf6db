/** What can be learnt of a running Fission from the cluster alone, since Argo CD leaves no release to read. */
import type { Deployment } from "kubernetes-types/apps/v1.js";
import { FissionTenants, type FissionTenant } from "../api/kinds.ts";
import { AUTH_SECRET } from "../api/names.ts";
import { isFissionComponent } from "../api/fission-compat.ts";
import { isReservedNamespace } from "../api/tenants.ts";
import { MASTER_ENTRY } from "../auth/derive.ts";
import type { Listing } from "../install/seed-tenants.ts";
import type { KubeClient } from "../kube/client.ts";
import { Deployments, Namespaces, NetworkPolicies, Secrets } from "../kube/kinds.ts";
import { isDeleting, namespaceOf, secretValue, type Stored } from "../kube/objects.ts";
import { configuredListing, wasStatic, variablesIn } from "../component/env.ts";
import type { ChartValues } from "./helm/values.ts";
import { listAll } from "./objects.ts";

export interface Installation {
  controlPlane: string;
  release: string;
  version: string;
  mode: string;
  /** Whether its chart has made NetworkPolicies. */
  hasPolicies: boolean;
  executor: Stored<Deployment>;
  listing: Listing;
  tenants: Stored<FissionTenant>[];
  /** The namespaces that it serves, and that exist. */
  served: Stored[];
  /** Absent where internal authentication is off. */
  master: Buffer | undefined;
}

export const HELM_RELEASE = "meta.helm.sh/release-name";
export const HELM_NAMESPACE = "meta.helm.sh/release-namespace";

const FISSIONS_POLICIES = ["router-allow-ingress", "executor-allow-internal", "storagesvc-allow-internal"];

export function runsFission(workload: Pick<Deployment, "spec"> | undefined): boolean {
  return isFissionComponent(workload?.spec?.template ?? {});
}

export function variablesOf({ spec }: Pick<Deployment, "spec">): NodeJS.ProcessEnv {
  return variablesIn(spec?.template);
}

export async function namespacesWithFission(kube: KubeClient): Promise<string[]> {
  const executors = await listAll(kube, Deployments, { fieldSelector: "metadata.name=executor" });
  return executors.filter(runsFission).map(namespaceOf);
}

/** There is none once Helm has given the executor our template, though Fission's pods may run on. */
export async function findInstallation(
  kube: KubeClient,
  controlPlane: string,
): Promise<Installation | undefined> {
  const executor = await kube.get(Deployments, { namespace: controlPlane, name: "executor" });
  if (!executor || !runsFission(executor)) return undefined;

  const variables = variablesOf(executor);
  const mode = wasStatic(variables) ? "static" : (variables.FISSION_TENANCY_MODE ?? "").trim().toLowerCase();
  const listing = configuredListing(variables);
  const tenants = (await listAll(kube, FissionTenants)).filter((tenant) => !isDeleting(tenant));
  const named = new Set([
    ...listing.namespaces,
    ...(mode === "static" ? [] : tenants.map(({ spec }) => spec.namespace)),
  ]);
  const namespaces = await listAll(kube, Namespaces, { metadataOnly: true });
  const policies = await listAll(kube, NetworkPolicies, { namespace: controlPlane, metadataOnly: true });
  const secret =
    "FISSION_INTERNAL_AUTH_SECRET" in variables
      ? await kube.get(Secrets, { namespace: controlPlane, name: AUTH_SECRET })
      : undefined;
  return {
    controlPlane,
    release: executor.metadata.annotations?.[HELM_RELEASE] ?? variables.HELM_RELEASE_NAME ?? "fission",
    version: versionOf(executor),
    mode,
    hasPolicies: policies.some(({ metadata }) => FISSIONS_POLICIES.includes(metadata.name)),
    executor,
    listing,
    tenants,
    served: namespaces.filter((each) => named.has(each.metadata.name) && !isDeleting(each)),
    master: secretValue(secret, MASTER_ENTRY),
  };
}

/** The values under which tenants are served as now. Our defaults are stricter than Fission's. */
export function valuesAsNow({ mode, hasPolicies }: Installation) {
  return { tenancy: { mode, requireNamespaceLabel: false }, networkPolicy: { enabled: hasPolicies } };
}

/** The same, as the arguments of Helm's `--set`. */
export function settingsAsNow(fission: Installation): [path: string, value: string][] {
  return Object.entries(valuesAsNow(fission)).flatMap(([section, values]) =>
    Object.entries(values).map(([name, value]): [string, string] => [`${section}.${name}`, String(value)]),
  );
}

/** The namespaces that Fission serves and that we will serve too. Each gets a window. */
export function carriedOver(fission: Installation, values: ChartValues): string[] {
  const isListed = (name: string) => values.seeds && values.listing.namespaces.includes(name);
  // Leaving static mode holds every namespace that was served, and cluster mode enrols every one.
  const isHeld = fission.mode === "static" || values.mode === "cluster";
  const isTenant = (name: string) => isHeld || fission.tenants.some(({ spec }) => spec.namespace === name);
  return fission.served
    .map(({ metadata }) => metadata.name)
    .filter((name) => !isReservedNamespace(name, fission.controlPlane))
    .filter((name) => isListed(name) || (values.mode !== "static" && isTenant(name)));
}

/** An image with a tag of the operator's own is taken for the chart's version. */
function versionOf({ metadata, spec }: Stored<Deployment>): string {
  const tag = /:([^:/@]+)(@.*)?$/.exec(spec?.template.spec?.containers[0]?.image ?? "")?.[1] ?? "unknown";
  const chart = /^fission-all-v?(.+)/.exec(metadata.labels?.chart ?? "")?.[1];
  return /^v?\d+\.\d+\.\d+/.test(tag) || !chart ? tag : `v${chart}`;
}
