/**
 * The protocol between Fission's router and executor. During a takeover or rollback, either side can be
 * Cladding's.
 */

import type { ObjectMeta } from "kubernetes-types/meta/v1.js";
import type { Fn } from "./kinds.ts";

/**
 * Takes a Function and returns a pod's `host:port` as text. A pool pod is leased to the caller until it calls
 * `UNTAP_PATH`.
 */
export const GET_SERVICE_PATH = "/v2/getServiceForFunction";

/** Like `GET_SERVICE_PATH`, for when all the pods that the router knows are busy. */
export const ENSURE_CAPACITY_PATH = "/v2/ensureCapacity";

export interface EnsureCapacityRequest {
  function: Fn;
  observedReadyEndpoints: number;
  observedBusyEndpoints: number;
}

/** Takes a list of `Tap`s: the addresses that the router has used recently. */
export const TAP_PATH = "/v2/tapServices";
export const UNTAP_PATH = "/v2/unTapService";

export interface Tap {
  FnMetadata: ObjectMeta;
  FnExecutorType: string;
  /** The address. It starts with `http://` in a tap, but not in an untap. */
  ServiceURL: string;
}
