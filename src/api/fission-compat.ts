/** Tells Fission's objects from Cladding's, and defines the ledger records of a takeover. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { Pod } from "kubernetes-types/core/v1.js";
import type { KubeObject } from "../kube/objects.ts";
import { Annotation, Label } from "./names.ts";
import { latestWins } from "./ledger-records.ts";

export interface TakeoverRecord {
  at: string;
  /** Fission's image tag and tenancy mode. */
  from: { version: string; mode: string };
  /**
   * When every tenant with a migration window had its RoleBindings and keys. Until then, no component
   * replaces Fission's.
   */
  tenantsReadyAt?: string;
  finishedAt?: string;
}

/**
 * A tenant's migration window. While it is open, Fission's pods may serve the tenant, and a master key that
 * the takeover found in its namespace stays there.
 */
export interface MigrationWindowRecord {
  at: string;
  openedAt: string;
  /** The `masterKeyId` that the window belongs to. Under any other master key, it counts as closed. */
  master: string;
  /** A closed window keeps its record, so that an older record from a backup cannot open it again. */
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

/**
 * Select the pools, functions and builders of both Cladding and Fission. No single selector matches them all.
 */
export const WORKLOAD_SELECTORS = [
  `${Label.executorType} in (poolmgr,newdeploy,container)`,
  `${Label.owner}=buildermgr`,
];

/**
 * Returns whether a tenant's pod or pod template is Fission's. Cladding's are created with a revision
 * annotation. An adopted pool pod of Fission's gets a function revision, but never an environment revision.
 */
export function isFissionPod({ metadata }: Pick<KubeObject, "metadata">): boolean {
  const { labels = {}, annotations = {} } = metadata ?? {};
  const isDeploymentBacked = ["newdeploy", "container"].includes(labels[Label.executorType] ?? "");
  return !annotations[isDeploymentBacked ? Annotation.functionRevision : Annotation.environmentRevision];
}

/** Returns whether a Deployment or ReplicaSet is Fission's. */
export function isFissionDeployment({ spec }: Pick<Deployment, "spec">): boolean {
  return isFissionPod(spec?.template ?? {});
}

/** Selects the control plane's pods that may be Fission's. Confirm with `isFissionComponent`. */
export const FISSION_COMPONENT_SELECTOR = `${Label.component},${Label.name}!=cladding`;

/** Fission's Deployments that a takeover keeps until the `triggers` component can replace them. */
export const RETAINED_TRIGGER_DEPLOYMENTS = ["timer", "kubewatcher", "mqtrigger-kafka", "mqtrigger-keda"];

/** The `svc` labels of Fission's pods whose work the `triggers` component does. */
export const FISSION_TRIGGER_COMPONENTS = [
  "timer",
  "kubewatcher",
  "mqtrigger",
  "mqtrigger-keda",
  "canaryconfig",
];

/** Returns whether a pod or pod template in the control plane is one of Fission's components. */
export function isFissionComponent({ spec }: Pick<Pod, "spec">): boolean {
  return spec?.containers.some(({ command }) => command?.[0] === "/fission-bundle") ?? false;
}

/**
 * Returns whether a pod's process may be running. That includes a pod that is starting, or terminating but
 * not yet stopped.
 */
export function mayBeRunning({ metadata, status }: Pod): boolean {
  if (["Succeeded", "Failed"].includes(status?.phase ?? "")) return false;
  return (
    !metadata?.deletionTimestamp || (status?.containerStatuses ?? []).some(({ state }) => state?.running)
  );
}

/** Fission's finalizer on Functions. Cladding's executor removes it once the function's pods are gone. */
export const FUNCTION_FINALIZER = "fission.io/function-cleanup";

/**
 * The Secret with the TLS files for the install's Kafka brokers. Fission's chart creates it, and Cladding's
 * only mounts it.
 */
export const KAFKA_SECRET = "mqtrigger-kafka-secrets";
