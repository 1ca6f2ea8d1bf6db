/** Finds out who has yet to get the keys that they should hold. It changes nothing. */
import type { Pod } from "kubernetes-types/core/v1.js";
import { isReady } from "../../api/function-pods.ts";
import { isKeyless, KeyAnnotation, type StaleKeyHolder, type KeyReport } from "../../api/key-rotation.ts";
import { AUTH_SECRET, FETCHER_CONTAINER, KEYED_COMPONENTS, Label, Port } from "../../api/names.ts";
import { isFissionComponent, isFissionPod, mayBeRunning } from "../../api/fission-compat.ts";
import { keyIdOf } from "../../auth/key-id.ts";
import { fetcherKeyIds, isTenantEntry, tenantEntries, type TenantKeyring } from "../../auth/keyring.ts";
import { hashObject } from "../../base/data.ts";
import { isDeleting, refOf, type Stored } from "../../kube/objects.ts";

/** What a survey can see. Lists must come from the API server itself: a cache could miss a pod that has old keys. */
export interface Holders {
  componentPods(): Promise<Stored<Pod>[]>;
  /** Where a tenant has its keys. None for one that is not being provisioned. */
  namespacesOf(tenant: string): string[];
  podsIn(namespace: string): Promise<Stored<Pod>[]>;
  entriesIn(namespace: string): Promise<Record<string, string>>;
  /** `undefined` for a pod that does not answer, or not with a report. */
  ask(pod: Stored<Pod>, port: number, tenant?: string): Promise<KeyReport | undefined>;
  isBuilding(tenant: string): Promise<boolean>;
  /** The fingerprint of the master that Fission's remaining components have read. */
  fissionsMaster(): string | undefined;
}

/** `wanted` are the ids of the masters, or of a tenant's keys. */
export async function componentHoldouts(
  holders: Holders,
  wanted: string[],
  tenant?: string,
): Promise<StaleKeyHolder[]> {
  const judge = async (pod: Stored<Pod>): Promise<StaleKeyHolder[]> => {
    const found = (kind: StaleKeyHolder["kind"], cause: string) => [{ ...refOf(pod), kind, cause }];
    if (isKeyedComponent(pod)) {
      const report = isFissionComponent(pod) ? undefined : await holders.ask(pod, Port.health, tenant);
      if (report) return areSame(report.keys, wanted) ? [] : found("component", difference(report));
      return isReady(pod) && !isDeleting(pod)
        ? found("component", `does not say which keys it has, on its port ${Port.health}`)
        : found("silent", "is not ready, and does not answer");
    }
    if (tenant !== undefined || !readsMasterOnce(pod)) return [];
    if (isDeleting(pod)) return found("silent", "is Fission's, and has yet to stop");
    return holders.fissionsMaster() === wanted[0] ? [] : found("restart", "is Fission's, and must restart");
  };
  return (await Promise.all((await holders.componentPods()).filter(mayHoldKeys).map(judge))).flat();
}

export async function tenantHoldouts(
  holders: Holders,
  tenant: string,
  keys: TenantKeyring,
): Promise<StaleKeyHolder[]> {
  const namespaces = holders.namespacesOf(tenant);
  const wanted = hashObject(tenantEntries(keys));
  for (const namespace of namespaces) {
    const ours = Object.entries(await holders.entriesIn(namespace)).filter(([entry]) => isTenantEntry(entry));
    if (hashObject(Object.fromEntries(ours)) === wanted) continue;
    return [{ tenant, namespace, name: AUTH_SECRET, kind: "secret", cause: "has yet to be written" }];
  }

  const judge = async (pod: Stored<Pod>): Promise<StaleKeyHolder[]> => {
    const found = (kind: StaleKeyHolder["kind"], cause: string) => [{ tenant, ...refOf(pod), kind, cause }];
    const held = pod.metadata.annotations?.[KeyAnnotation.builderKey];
    if (isBuilder(pod) && held !== keyIdOf(keys("builder")[0]))
      return (await holders.isBuilding(tenant))
        ? found("build", "is a builder, and is replaced when its builds have ended")
        : found("builder", "is a builder, and is being replaced");
    const report = await holders.ask(pod, Port.fetcher);
    if (!report) return found("silent", "does not say which keys it has");
    return areSame(report.keys, fetcherKeyIds(keys)) ? [] : found("fetcher", difference(report));
  };
  const pods = (await Promise.all(namespaces.map((each) => holders.podsIn(each)))).flat();
  return (await Promise.all(pods.filter(mountsTenantKeys).map(judge))).flat();
}

export function isBuilder({ metadata }: Pod): boolean {
  return metadata?.labels?.[Label.owner] === "buildermgr";
}

export function hasFetcher({ spec, metadata }: Pod): boolean {
  // A `container` function's own containers may have any name.
  const isOwn = metadata?.labels?.[Label.executorType] === "container";
  return !isOwn && Boolean(spec?.containers.some(({ name }) => name === FETCHER_CONTAINER));
}

export function isKeyedComponent({ metadata }: Pod): boolean {
  return KEYED_COMPONENTS.some((component) => component === metadata?.labels?.[Label.component]);
}

/** Such as Fission's timer, which runs on where our `triggers` component is turned off. */
export function readsMasterOnce(pod: Pod): boolean {
  const variables = pod.spec?.containers.flatMap(({ env = [] }) => env) ?? [];
  return (
    isFissionComponent(pod) &&
    !isKeyedComponent(pod) &&
    variables.some(({ name }) => name === "FISSION_INTERNAL_AUTH_SECRET")
  );
}

/** One that has no node has mounted nothing yet. */
function mayHoldKeys(pod: Pod): boolean {
  return Boolean(pod.spec?.nodeName) && mayBeRunning(pod);
}

/** A terminating pod is given no more work. */
function mountsTenantKeys(pod: Pod): boolean {
  return mayHoldKeys(pod) && !isDeleting(pod) && hasFetcher(pod) && !isFissionPod(pod) && !isKeyless(pod);
}

export function areSame(a: string[], b: string[]): boolean {
  return a.join() === b.join();
}

function difference({ keys }: KeyReport): string {
  return keys.length > 0 ? "has other keys" : "has no keys";
}
