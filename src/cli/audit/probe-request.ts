/** What the audit tells its probe's pod, and what that answers. A tenant can read both, so they name no tenant. */
import type { PodStatus } from "kubernetes-types/core/v1.js";

export const PROBE_COMMAND = "probe-network";

/** Holds a `ProbeOrder` in JSON. */
export const PROBE_VARIABLE = "CLADDING_PROBE";

export interface Target {
  /** As much of a pod's status as gives its address. */
  status: PodStatus;
  port: number;
}

export interface ProbeOrder {
  /** These must connect. One that does shows that the pod has a network. */
  controls: Target[];
  /** These must be refused. */
  closed: Target[];
  /** Each is asked for its metrics and for tenants' usage, without credentials. */
  metrics: Target[];
  /** How long a network plugin may take to let a new pod connect, and to apply policy to it. */
  startMs: number;
  settleMs: number;
}

/** Each list is in the order of the `ProbeOrder`'s. */
export interface ProbeAnswer {
  /** Whether each connected, after the others were tried. If none ever did, the others were not tried. */
  controls: boolean[];
  closed: boolean[];
  metrics: ("names tenants" | "names no tenant" | "no answer")[];
}
