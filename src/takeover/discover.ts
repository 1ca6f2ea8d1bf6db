/**
 * Reads the configuration of a running Fission from the cluster alone, because Argo CD leaves no Helm release
 * to read.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { FissionTenants, type FissionTenant } from "../api/kinds.ts";
import { AUTH_SECRET } from "../api/names.ts";
import { isFissionComponent } from "../api/fission-compat.ts";
import { isReservedNamespace } from "../api/tenants.ts";
import { MASTER_ENTRY } from "../auth/derive.ts";
import type { ListedTenants } from "../install/seed-tenants.ts";
import type { KubeClient } from "../kube/client.ts";
import { Deployments, Namespaces, NetworkPolicies, Secrets } from "../kube/kinds.ts";
import { isDeleting, namespaceOf, secretValue, type Stored } from "../kube/objects.ts";
import { configuredNamespaces, isStaticMode, variablesIn } from "../component/env.ts";
import type { ChartValues } from "./helm/values.ts";
import { listAll } from "./objects.ts";

/** A running Fission. */
export interface FissionInstall {
  controlPlane: string;
  release: string;
  version: string;
  mode: string;
  /** Whether Fission's chart has created NetworkPolicies. */
  hasNetworkPolicies: boolean;
  executor: Stored<Deployment>;
  listing: ListedTenants;
  tenants: Stored<FissionTenant>[];
  /** The existing namespaces that Fission serves. */
  servedNamespaces: Stored[];
  /** The master key. Absent if internal authentication is off. */
  masterKey: Buffer | undefined;
}

export const HELM_RELEASE = "meta.helm.sh/release-name";
export const HELM_NAMESPACE = "meta.helm.sh/release-namespace";

const FISSION_NETWORK_POLICIES = [
  "router-allow-ingress",
  "executor-allow-internal",
  "storagesvc-allow-internal",
];

export function runsFission(workload: Pick<Deployment, "spec"> | undefined): boolean {
  return isFissionComponent(workload?.spec?.template ?? {});
}

export function variablesOf({ spec }: Pick<Deployment, "spec">): NodeJS.ProcessEnv {
  return variablesIn(spec?.template);
}

/** Returns the control plane namespace of every Fission in the cluster. */
export async function namespacesWithFission(kube: KubeClient): Promise<string[]> {
  const executors = await listAll(kube, Deployments, { fieldSelector: "metadata.name=executor" });
  return executors.filter(runsFission).map(namespaceOf);
}

/**
 * Returns the Fission that runs in a namespace. It returns nothing once Helm has given the executor
 * Cladding's pod template, although Fission's pods may still be running.
 */
export async function findFission(
  kube: KubeClient,
  controlPlane: string,
): Promise<FissionInstall | undefined> {
  const executor = await kube.get(Deployments, { namespace: controlPlane, name: "executor" });
  if (!executor || !runsFission(executor)) return undefined;

  const variables = variablesOf(executor);
  const mode = isStaticMode(variables)
    ? "static"
    : (variables.FISSION_TENANCY_MODE ?? "").trim().toLowerCase();
  const listing = configuredNamespaces(variables);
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
    hasNetworkPolicies: policies.some(({ metadata }) => FISSION_NETWORK_POLICIES.includes(metadata.name)),
    executor,
    listing,
    tenants,
    servedNamespaces: namespaces.filter((each) => named.has(each.metadata.name) && !isDeleting(each)),
    masterKey: secretValue(secret, MASTER_ENTRY),
  };
}

/**
 * Returns the chart values that keep Fission's tenancy mode and network policy. Cladding's defaults are
 * stricter.
 */
export function valuesMatching({ mode, hasNetworkPolicies }: FissionInstall) {
  return { tenancy: { mode, requireNamespaceLabel: false }, networkPolicy: { enabled: hasNetworkPolicies } };
}

/** Returns the same values as paths and values for Helm's `--set`. */
export function setFlagsMatching(fission: FissionInstall): [path: string, value: string][] {
  return Object.entries(valuesMatching(fission)).flatMap(([section, values]) =>
    Object.entries(values).map(([name, value]): [string, string] => [`${section}.${name}`, String(value)]),
  );
}

/**
 * Returns the namespaces that Fission serves and that Cladding will serve too. Each gets a migration window.
 */
export function migratedNamespaces(fission: FissionInstall, values: ChartValues): string[] {
  // A change from static mode keeps every namespace that was served, and cluster mode makes every namespace a
  // tenant.
  const keepsAll = fission.mode === "static" || values.mode === "cluster";
  const isTenant = (name: string) => keepsAll || fission.tenants.some(({ spec }) => spec.namespace === name);
  return fission.servedNamespaces
    .map(({ metadata }) => metadata.name)
    .filter((name) => !isReservedNamespace(name, fission.controlPlane))
    .filter((name) => values.seedsTenant(name) || (values.mode !== "static" && isTenant(name)));
}

/** Returns the image's tag if it is a version. For a custom tag, it returns the chart's version. */
function versionOf({ metadata, spec }: Stored<Deployment>): string {
  const tag = /:([^:/@]+)(@.*)?$/.exec(spec?.template.spec?.containers[0]?.image ?? "")?.[1] ?? "unknown";
  const chart = /^fission-all-v?(.+)/.exec(metadata.labels?.chart ?? "")?.[1];
  return /^v?\d+\.\d+\.\d+/.test(tag) || !chart ? tag : `v${chart}`;
}
