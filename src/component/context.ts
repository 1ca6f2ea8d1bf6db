import type { UsageReport } from "../api/usage-report.ts";
import type { EpochRecord, KeyStatus } from "../api/key-rotation.ts";
import type { Ledger } from "../api/ledger.ts";
import type { BudgetUsage } from "../api/protocol.ts";
import type { Amounts } from "../api/tenants.ts";
import type { MasterKeyring } from "../auth/keyring.ts";
import type { Logger } from "../base/log.ts";
import type { Metrics } from "../base/metrics.ts";
import type { Tracer } from "../base/tracing.ts";
import type { KubeClient } from "../kube/client.ts";
import type { LeaderElector } from "../kube/leader-election.ts";
import type { AddressResolver } from "../kube/address-resolver.ts";
import type { FissionState } from "../takeover/runtime/fission-state.ts";
import type { TenantSet } from "../tenancy/tenant-set.ts";

/** What every component is given. */
export interface Context {
  kube: KubeClient;
  log: Logger;
  /** Aborts when the component has stopped, which ends its watches. */
  signal: AbortSignal;
  addresses: AddressResolver;
  tenants: TenantSet;
  metrics: Metrics;
  /** Present when traces are exported. */
  tracer?: Tracer;
  /** The namespace that the components run in. */
  controlPlane: string;
}

/** What a component that signs or verifies is given as well. */
export interface KeyedContext extends Context {
  /** Absent only when internal authentication has been turned off. */
  keys: MasterKeyring | undefined;
  fission: FissionState;
}

export interface ElectedContext extends KeyedContext {
  election: Pick<LeaderElector, "holder" | "isLeading">;
  epochs: Ledger<EpochRecord>;
}

/** A component whose caches are synced and whose ports are open. */
export interface RunningComponent {
  /** Starts the work that only one replica may do. `leaderSignal` aborts when this replica must stop it. */
  onStartedLeading?(leaderSignal: AbortSignal): void;
  /** How much of its budget a tenant uses here. The tenant controller gives that of all components. */
  budgetUsageOf?(tenant: string): Amounts | Promise<Amounts | BudgetUsage | undefined>;
  /** What the functions of one tenant, or of all, have done here. The tenant controller gives the sum. */
  usageReportOf?(tenant: string | undefined): UsageReport | Promise<UsageReport>;
  hasNamespace?(name: string): boolean;
  /** Who holds which keys, in one tenant or in all. Only the tenant controller says. */
  keyStatus?(tenant: string | undefined): Promise<KeyStatus>;
  /** Finishes the requests in flight. */
  stop?(): Promise<void>;
}
