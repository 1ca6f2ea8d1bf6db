import type { ActivityReport } from "../api/usage-report.ts";
import type { EpochRecord, KeyStatus } from "../api/key-rotation.ts";
import type { Ledger } from "../api/ledger.ts";
import type { TenantUse } from "../api/protocol.ts";
import type { Amounts } from "../api/tenants.ts";
import type { MasterKeyring } from "../auth/keyring.ts";
import type { Logger } from "../base/log.ts";
import type { Metrics } from "../base/metrics.ts";
import type { Tracer } from "../base/tracing.ts";
import type { KubeClient } from "../kube/client.ts";
import type { Election } from "../kube/leader-election.ts";
import type { Network } from "../kube/address-resolver.ts";
import type { Predecessor } from "../takeover/runtime/fission-state.ts";
import type { TenantSet } from "../tenancy/tenant-set.ts";

/** What every component is given. */
export interface Context {
  kube: KubeClient;
  log: Logger;
  /** Aborts when the component has stopped, which ends its watches. */
  signal: AbortSignal;
  network: Network;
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
  fission: Predecessor;
}

export interface ElectedContext extends KeyedContext {
  election: Pick<Election, "holder" | "isLeading">;
  epochs: Ledger<EpochRecord>;
}

/** A component whose caches are synced and whose ports are open. */
export interface Running {
  /** Starts the work that only one replica may do. `term` aborts when this replica must stop it. */
  lead?(term: AbortSignal): void;
  /** How much of its budget a tenant uses here. The tenant controller gives that of all components. */
  useOf?(tenant: string): Amounts | Promise<Amounts | TenantUse | undefined>;
  /** What the functions of one tenant, or of all, have done here. The tenant controller gives the sum. */
  activityOf?(tenant: string | undefined): ActivityReport | Promise<ActivityReport>;
  hasNamespace?(name: string): boolean;
  /** Who holds which keys, in one tenant or in all. Only the tenant controller says. */
  keyStatus?(tenant: string | undefined): Promise<KeyStatus>;
  /** Finishes the requests in flight. */
  stop?(): Promise<void>;
}
