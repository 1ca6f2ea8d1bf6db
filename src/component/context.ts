/** Defines what `serve` gives a component when it starts, and what the component gives back. */

import type { Pod } from "kubernetes-types/core/v1.js";
import type { MigrationWindowRecord } from "../api/fission-compat.ts";
import type { EpochRecord, KeyStatus } from "../api/key-rotation.ts";
import type { Ledger } from "../api/ledger.ts";
import type { BudgetUsage } from "../api/protocol.ts";
import type { Amounts } from "../api/tenants.ts";
import type { UsageReport } from "../api/usage-report.ts";
import type { MasterKeyring } from "../auth/keyring.ts";
import type { Logger } from "../base/log.ts";
import type { Metrics } from "../base/metrics.ts";
import type { Tracer } from "../base/tracing.ts";
import type { AddressResolver } from "../kube/address-resolver.ts";
import type { KubeClient } from "../kube/client.ts";
import type { LeaderElector } from "../kube/leader-election.ts";
import type { KubeObject, Stored } from "../kube/objects.ts";
import type { TenantSet } from "../tenancy/tenant-set.ts";

/** The dependencies that every component is given. */
export interface Context {
  kube: KubeClient;
  log: Logger;
  /** Aborts after the component has stopped, which ends its watches. */
  signal: AbortSignal;
  addresses: AddressResolver;
  tenants: TenantSet;
  metrics: Metrics;
  /** Present if traces are exported. */
  tracer?: Tracer;
  /** The namespace that the components run in. */
  controlPlane: string;
}

/** The context of a component that signs or verifies requests, which is every component but the propagator. */
export interface KeyedContext extends Context {
  /** Absent only if internal authentication is turned off. */
  keys: MasterKeyring | undefined;
  fission: FissionView;
}

/** A `KeyedContext` with the state of the leader election and of key rotations. */
export interface ElectedContext extends KeyedContext {
  election: Pick<LeaderElector, "holder" | "isLeading">;
  epochs: Ledger<EpochRecord>;
}

/**
 * All that a component knows about a Fission that Cladding is taking over. `takeover/runtime/` implements it. In an
 * install that has not taken over from Fission, there are no migration windows and no pods.
 */
export interface FissionView {
  /** The records of the tenants' migration windows, open and closed. */
  readonly windows: Pick<Ledger<MigrationWindowRecord>, "tenants" | "read" | "onChange">;
  /** Returns the tenant's migration window if it is open. While it is, pods that Fission created may serve the tenant. */
  migrationWindowOf(tenant: string): MigrationWindowRecord | undefined;
  /** Returns the pods of a Fission component, named by its `svc` label, whose process may be running. */
  running(component: string): Stored<Pod>[];
  /** Calls `listener` when a pod of any Fission component changes. */
  onComponentChange(listener: () => void): void;
  /** Returns the signing key that the pod's fetcher or builder accepts. Pods that Fission created may share one key. */
  keyFor(service: "fetcher" | "builder", tenant: string, pod: KubeObject): Buffer | undefined;
}

/** A component whose caches are synced and whose ports are open. */
export interface RunningComponent {
  /** Starts the work that only the leader may do. `leaderSignal` aborts when this replica must stop that work. */
  onStartedLeading?(leaderSignal: AbortSignal): void;
  /** Returns how much of its budget a tenant uses in this process. The tenant controller returns the total. */
  budgetUsageOf?(tenant: string): Amounts | Promise<Amounts | BudgetUsage | undefined>;
  /** Returns the usage counters of one tenant, or of all, in this process. The tenant controller returns the total. */
  usageReportOf?(tenant: string | undefined): UsageReport | Promise<UsageReport>;
  /** Returns whether a namespace exists, for components that have no right to read Namespaces. */
  hasNamespace?(name: string): boolean;
  /** Returns which pods hold which keys, in one tenant or in all. Only the tenant controller implements it. */
  keyStatus?(tenant: string | undefined): Promise<KeyStatus>;
  /** Finishes the requests in flight. */
  stop?(): Promise<void>;
}
