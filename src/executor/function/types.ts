/**
 * The types that describe a Function to the rest of the executor: what its pods should run, and which pods it
 * has.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { FunctionPod } from "../../api/function-pods.ts";
import type { Environment, Fn, Package } from "../../api/kinds.ts";
import type { StoredArchive } from "../../api/protocol.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import type { Informer } from "../../kube/informer.ts";
import type { KubeObject, Ref, Stored } from "../../kube/objects.ts";

/** A Function that runs in an Environment's runtime, with everything that is needed to start a pod for it. */
export interface ResolvedRuntimeFunction {
  fn: Stored<Fn>;
  env: Stored<Environment>;
  /** A hash that changes exactly when running pods should be replaced. */
  revision: string;
  /** The Package's deployment archive, if that is a URL. */
  download?: StoredArchive;
  /** Identifies the code that the Package held when the Function was resolved. */
  archiveDigest?: string;
  /** The pod annotation that records which Secrets the pod was given. */
  heldSecrets?: Record<string, string>;
  /** The version of each Secret that a new pod reads. */
  secretVersions?: string[];
  /** When a Secret or ConfigMap that the kubelet gives to the function's pods last changed. */
  referencesChangedAt?: string;
  /** With packed pods: the group of pods that the function may run in, and the key of its code in their caches. */
  group?: string;
  codeKey?: string;
  /** Set if this is the code that last loaded. `fn` has then been changed to name the copy of that code. */
  isFallback?: true;
}

/**
 * A Function whose references all resolve. A `container` function has its own image, and so no Environment.
 */
export type ResolvedFunction =
  ResolvedRuntimeFunction | (Omit<ResolvedRuntimeFunction, "env"> & { env?: undefined });

export type CacheLookup<T extends KubeObject> = Pick<Informer<T>, "get" | "isSynced">;

/** The caches of the kinds that a Function can refer to. */
export interface DependencyCaches {
  environments: CacheLookup<Environment>;
  packages: CacheLookup<Package>;
  secrets: CacheLookup<KubeObject>;
  configMaps: CacheLookup<KubeObject>;
  workloadNamespaceOf: (fn: Stored) => string;
  poolsOf: (environment: Ref) => Stored<Deployment>[];
  deploymentsOf: (fn: Ref) => Stored<Deployment>[];
}

/** Whether a revision's code has loaded in any pod. */
export interface LoadState {
  isLoaded?: boolean;
  /** Why the last load failed. */
  failure?: ConditionState;
  /** The Function has the `load-requested` annotation, and no load has ended since it was set. */
  isLoadRequested?: boolean;
  /** Requests have waited too long for the code to load. */
  isSlow?: boolean;
}

/** The part of a Function's state that depends on its executor type. */
export interface Capacity {
  /**
   * The serving pods that must be replaced, such as those of an earlier revision or in an earlier workload
   * namespace.
   */
  outdated: FunctionPod[];
  /** The pods that the function can be loaded into, best first. A shared one adds no pod to the tenant's budget. */
  warm: FunctionPod[];
  /** How many workers each of those pods can start. A pod that is not listed takes one load at a time. */
  room?: Map<FunctionPod, number>;
  /** Why the function cannot get a new pod now. */
  blockingCondition?: ConditionState;
}

/** The state of a Function and its pods, as the caches show it. */
export interface FunctionState extends Capacity, LoadState {
  /** It is absent if the Function cannot be resolved, and `blockingCondition` then says why. */
  resolved?: ResolvedFunction;
  /** This is a version that no alias names. It keeps no idle pod, whatever its `MinScale` and `retainPods`. */
  isUnaliasedVersion?: boolean;
  serving: FunctionPod[];
  /** The pods of the executor type that the function had before. They serve until the new type has a pod. */
  previousExecutorPods: FunctionPod[];
  /** The state of the code that last loaded. It is present while the Function's own code cannot run. */
  fallback?: FunctionState;
}
