/** The settings and steps of provisioning. `desired.ts` builds the steps, and `apply.ts` applies them. */

import type { TenantDefaults } from "../../api/tenants.ts";
import type { MasterKeyring } from "../../auth/keyring.ts";
import type { WriteContext } from "../../kube/children.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import type { Manifest } from "../../kube/kinds.ts";

export interface EgressSettings {
  blockedRanges: string[];
  /** The TCP ports that pods may connect to at any address, even in the blocked ranges. */
  openPorts: number[];
}

export interface ProvisioningSettings {
  controlPlane: string;
  networkPolicy: boolean;
  /** The addresses that pods may not connect to. If it is absent, they may connect to any address. */
  egress?: EgressSettings;
  defaults: TenantDefaults;
  keys: MasterKeyring | undefined;
  /**
   * Whether the migration window is open. Fission's pods may then still run, and need the keys that Fission
   * wrote.
   */
  hasMigrationWindow?: boolean;
}

/** A group of objects whose result is reported in one condition of the tenant. */
export interface ProvisioningStep {
  condition: string;
  /** The condition's state after the step has succeeded. If it is absent, the condition is removed. */
  done: ConditionState | undefined;
  objects: Manifest[];
  /** Objects to delete, which an earlier setting may have created. */
  unwanted: Manifest[];
  /** Returns whether an entry must be removed from the step's Secrets, whoever wrote it. */
  isBanned?: (entry: string) => boolean;
}

/** The first step creates the RoleBindings, which give the controller the rights for the other steps. */
export type ProvisioningSteps = [ProvisioningStep, ...ProvisioningStep[]];

/** The client, the signal and the control plane's namespace for one reconcile of a tenant. */
export type TenantContext = WriteContext & { controlPlane: string };
