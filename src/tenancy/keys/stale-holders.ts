/** Finds the pods and Secrets that do not yet hold the keys that they should. It changes nothing. */

import type { Pod } from "kubernetes-types/core/v1.js";
import { executorOf, isReady } from "../../api/function-pods.ts";
import { isKeyless, KeyAnnotation, type StaleKeyHolder, type KeyReport } from "../../api/key-rotation.ts";
import { AUTH_SECRET, FETCHER_CONTAINER, KEYED_COMPONENTS, Label, Port } from "../../api/names.ts";
import { isFissionComponent, isFissionPod, mayBeRunning } from "../../api/fission-compat.ts";
import { keyIdOf } from "../../auth/key-id.ts";
import { fetcherKeyIds, isTenantEntry, tenantEntries, type TenantKeyring } from "../../auth/keyring.ts";
import { hashObject } from "../../base/data.ts";
import { isDeleting, refOf, type Stored } from "../../kube/objects.ts";

/** Reads a tenant's pods and Secrets. Reads must go to the API server, because a cache could miss a pod with old keys. */
export interface TenantReader {
  /** Returns the namespaces that hold the tenant's keys. A tenant that is not provisioned, or is being deleted, has none. */
  namespacesOf(tenant: string): string[];
  podsIn(namespace: string): Promise<Stored<Pod>[]>;
  /** Returns the `data` of a Secret, by default of the Secret that holds the tenant's keys. */
  secretDataIn(namespace: string, name?: string): Promise<Record<string, string>>;
}

/** Finds out which keys the components and the tenants' pods hold. */
export interface KeyProbe extends TenantReader {
  componentPods(): Promise<Stored<Pod>[]>;
  /** Asks a pod which keys it holds. Returns `undefined` if it does not respond with a report. */
  requestKeyReport(pod: Stored<Pod>, port: number, tenant?: string): Promise<KeyReport | undefined>;
  isBuilding(tenant: string): Promise<boolean>;
  /** Returns the id of the master key that Fission's remaining components read at their startup. */
  fissionMasterKeyId(): string | undefined;
}

/**
 * Returns the stale pods of the control plane. `wanted` has the ids of the master keys, or of `tenant`'s
 * keys.
 */
export async function staleComponents(
  probe: KeyProbe,
  wanted: string[],
  tenant?: string,
): Promise<StaleKeyHolder[]> {
  const check = async (pod: Stored<Pod>): Promise<StaleKeyHolder[]> => {
    const stale = (kind: StaleKeyHolder["kind"], cause: string) => [{ ...refOf(pod), kind, cause }];
    if (isKeyedComponent(pod)) {
      const report = isFissionComponent(pod)
        ? undefined
        : await probe.requestKeyReport(pod, Port.health, tenant);
      if (report) return areSameKeys(report.keys, wanted) ? [] : stale("component", describeMismatch(report));
      return isReady(pod) && !isDeleting(pod)
        ? stale("component", `does not report its keys on port ${Port.health}`)
        : stale("silent", "is not ready, and does not respond");
    }
    if (tenant !== undefined || !readsMasterAtStartup(pod)) return [];
    if (isDeleting(pod)) return stale("silent", "belongs to Fission, and is still terminating");
    return probe.fissionMasterKeyId() === wanted[0]
      ? []
      : stale("restart", "belongs to Fission, and must restart to read the new master key");
  };
  return (await Promise.all((await probe.componentPods()).filter(mayHoldKeys).map(check))).flat();
}

/** Returns the tenant's Secret if that is stale, and otherwise its stale fetchers and builders. */
export async function staleTenantHolders(
  probe: KeyProbe,
  tenant: string,
  keys: TenantKeyring,
): Promise<StaleKeyHolder[]> {
  const namespaces = probe.namespacesOf(tenant);
  const wanted = hashObject(tenantEntries(keys));
  for (const namespace of namespaces) {
    const tenantKeyEntries = Object.entries(await probe.secretDataIn(namespace)).filter(([entry]) =>
      isTenantEntry(entry),
    );
    if (hashObject(Object.fromEntries(tenantKeyEntries)) === wanted) continue;
    return [{ tenant, namespace, name: AUTH_SECRET, kind: "secret", cause: "is not updated yet" }];
  }

  const check = async (pod: Stored<Pod>): Promise<StaleKeyHolder[]> => {
    const stale = (kind: StaleKeyHolder["kind"], cause: string) => [{ tenant, ...refOf(pod), kind, cause }];
    const builderKeyId = pod.metadata.annotations?.[KeyAnnotation.builderKey];
    if (isBuilder(pod) && builderKeyId !== keyIdOf(keys("builder")[0]))
      return (await probe.isBuilding(tenant))
        ? stale("build", "is a builder, and is replaced when its builds have ended")
        : stale("builder", "is a builder, and is being replaced");
    const report = await probe.requestKeyReport(pod, Port.fetcher);
    if (!report) return stale("silent", "does not report its keys");
    return areSameKeys(report.keys, fetcherKeyIds(keys)) ? [] : stale("fetcher", describeMismatch(report));
  };
  const pods = (await Promise.all(namespaces.map((each) => probe.podsIn(each)))).flat();
  return (await Promise.all(pods.filter(mountsTenantKeys).map(check))).flat();
}

export function isBuilder({ metadata }: Pod): boolean {
  return metadata?.labels?.[Label.owner] === "buildermgr";
}

export function hasFetcher({ spec, metadata }: Pod): boolean {
  // A `container` function has no fetcher, but may give that name to a container of its own.
  const isContainerFunction = executorOf({ metadata }) === "container";
  return !isContainerFunction && Boolean(spec?.containers.some(({ name }) => name === FETCHER_CONTAINER));
}

export function isKeyedComponent({ metadata }: Pod): boolean {
  return KEYED_COMPONENTS.some((component) => component === metadata?.labels?.[Label.component]);
}

/**
 * Returns whether the pod is a component of Fission that must restart to get a new master key. An example is
 * Fission's timer, which keeps running if Cladding's `triggers` component is turned off.
 */
export function readsMasterAtStartup(pod: Pod): boolean {
  const variables = pod.spec?.containers.flatMap(({ env = [] }) => env) ?? [];
  return (
    isFissionComponent(pod) &&
    !isKeyedComponent(pod) &&
    variables.some(({ name }) => name === "FISSION_INTERNAL_AUTH_SECRET")
  );
}

/** A pod that is not scheduled has mounted nothing yet. */
function mayHoldKeys(pod: Pod): boolean {
  return Boolean(pod.spec?.nodeName) && mayBeRunning(pod);
}

/** A terminating pod is left out, because it gets no more work. */
function mountsTenantKeys(pod: Pod): boolean {
  return mayHoldKeys(pod) && !isDeleting(pod) && hasFetcher(pod) && !isFissionPod(pod) && !isKeyless(pod);
}

export function areSameKeys(a: string[], b: string[]): boolean {
  return a.join() === b.join();
}

function describeMismatch({ keys }: KeyReport): string {
  return keys.length > 0 ? "has other keys" : "has no keys";
}
