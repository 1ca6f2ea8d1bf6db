/** Reads the administrator's limits on provisioned concurrency. */

import { countSetting, flagSetting } from "../../component/env.ts";

export interface ProvisionedSettings {
  enabled: boolean;
  /** The most provisioned pods of one Function or alias. */
  maxPerFunction: number;
  maxPerTenant: number;
  /** The most pods that one function starts at a time while no request waits for them. */
  maxInflightPerFunction: number;
}

export function provisionedSettings(): ProvisionedSettings {
  return {
    enabled: flagSetting("EXECUTOR_PROVISIONED_CONCURRENCY_ENABLED", true),
    maxPerFunction: countSetting("EXECUTOR_PROVISIONED_MAX_PER_FUNCTION", 20),
    maxPerTenant: countSetting("CLADDING_PROVISIONED_MAX_PER_TENANT", 100),
    maxInflightPerFunction: countSetting("EXECUTOR_PROVISIONED_MAX_INFLIGHT_PER_FUNCTION", 4),
  };
}
