/** How what Fission has left running is told from ours, and what is recorded of taking it over. */
import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { Pod } from "kubernetes-types/core/v1.js";
import type { KubeObject } from "../kube/objects.ts";
import { Annotation, Label } from "./names.ts";
import { latestWins } from "./ledger-records.ts";

export interface TakeoverRecord {
  at: string;
  /** Fission's image tag and tenancy mode. */
  from: { version: string; mode: string };
  /** When every tenant with a window had its rights and keys. Until then, none of our components replaces Fission's. */
  tenantsReadyAt?: string;
  finishedAt?: string;
}

/** While a tenant's window is open, Fission's pods may serve it, and a master key that was found there stays. */
export interface MigrationWindowRecord {
  at: string;
  openedAt: string;
  /** The `masterFingerprint` that it is bound to. Under any other master it is closed. */
  master: string;
  /** A closed window keeps its record, so that an older one from a backup cannot open it again. */
  closed?: "drained" | "forced";
}

export const TAKEOVER_RECORDS = latestWins<TakeoverRecord>("takeover");
export const MIGRATION_WINDOW_RECORDS = latestWins<MigrationWindowRecord>("windows");

export function isMigrationWindowOpen(
  window: MigrationWindowRecord | undefined,
  master: string,
): window is MigrationWindowRecord {
  return window?.master === master && !window.closed;
}

/** Pools, functions and builders, ours and Fission's. No single selector finds both. */
export const WORKLOAD_SELECTORS = [
  `${Label.executorType} in (poolmgr,newdeploy,container)`,
  `${Label.owner}=buildermgr`,
];

/**
 * For a pod or a pod template in a tenant. Ours are born with a revision. One of Fission's pool pods gains only that of
 * its function.
 */
export function isFissionPod({ metadata }: Pick<KubeObject, "metadata">): boolean {
  const { labels = {}, annotations = {} } = metadata ?? {};
  const isDeployed = ["newdeploy", "container"].includes(labels[Label.executorType] ?? "");
  return !annotations[isDeployed ? Annotation.functionRevision : Annotation.environmentRevision];
}

/** For a ReplicaSet too. */
export function isFissionDeployment({ spec }: Pick<Deployment, "spec">): boolean {
  return isFissionPod(spec?.template ?? {});
}

/** Narrows a list of the control plane's pods down to those that can be Fission's. */
export const FISSION_COMPONENT_SELECTOR = `${Label.component},${Label.name}!=cladding`;

/** Fission's Deployments that a takeover keeps until our `triggers` component can take their place. */
export const RETAINED_TRIGGER_DEPLOYMENTS = ["timer", "kubewatcher", "mqtrigger-kafka", "mqtrigger-keda"];

/** The `svc` labels of all of Fission's pods whose work that component does. */
export const FISSION_TRIGGER_COMPONENTS = [
  "timer",
  "kubewatcher",
  "mqtrigger",
  "mqtrigger-keda",
  "canaryconfig",
];

/** For a pod or a pod template in the control plane. */
export function isFissionComponent({ spec }: Pick<Pod, "spec">): boolean {
  return spec?.containers.some(({ command }) => command?.[0] === "/fission-bundle") ?? false;
}

/** A terminating pod counts until its process has ended, and one that is starting counts already. */
export function mayBeRunning({ metadata, status }: Pod): boolean {
  if (["Succeeded", "Failed"].includes(status?.phase ?? "")) return false;
  return (
    !metadata?.deletionTimestamp || (status?.containerStatuses ?? []).some(({ state }) => state?.running)
  );
}

/** On a Function. Fission's executor puts it there, and ours takes it off once the function's pods have gone. */
export const FUNCTION_FINALIZER = "fission.io/function-cleanup";

/** The TLS files for the install's Kafka brokers. Fission's chart makes it, and ours only mounts it. */
export const KAFKA_SECRET = "mqtrigger-kafka-secrets";
