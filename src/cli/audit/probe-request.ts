/**
 * Defines the request that the audit gives its probe pod, and the result that the pod prints. A tenant can
 * read both, so neither contains a tenant's name.
 */

import type { PodStatus } from "kubernetes-types/core/v1.js";

export const PROBE_COMMAND = "probe-network";

/** The environment variable that holds the `ProbeRequest` as JSON. */
export const PROBE_VARIABLE = "CLADDING_PROBE";

export interface ProbeTarget {
  /** The parts of the pod's status that give its address. */
  status: PodStatus;
  port: number;
  /** Set if a worker of a packed pod has chosen the port. */
  isOfWorker?: boolean;
}

export interface ProbeRequest {
  /**
   * Ports that must accept a connection. One successful connection proves that the probe pod has a network.
   */
  controls: ProbeTarget[];
  /** Ports that must refuse a connection. */
  closed: ProbeTarget[];
  /** Ports from which the probe requests the metrics and the tenant usage report, without credentials. */
  metrics: ProbeTarget[];
  /**
   * How long the network plugin may take to connect a new pod (`startMs`) and to apply policies to it
   * (`settleMs`).
   */
  startMs: number;
  settleMs: number;
}

/** The probe's result. Each list is in the order of the same list in the `ProbeRequest`. */
export interface ProbeResult {
  /**
   * Whether each control target accepted a connection at the end of the probe. If none ever did, the other
   * lists are empty.
   */
  controls: boolean[];
  closed: boolean[];
  metrics: ("names tenants" | "names no tenant" | "no answer")[];
}
