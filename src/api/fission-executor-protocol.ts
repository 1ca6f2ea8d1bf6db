/** What Fission's router says to its executor. During a takeover or a rollback, either of the two can be ours. */
import type { ObjectMeta } from "kubernetes-types/meta/v1.js";
import type { Fn } from "./kinds.ts";

/** Takes a Function, and gives `host:port` as text. A pool's pod is the caller's until it calls `UNTAP_PATH`. */
export const GET_SERVICE_PATH = "/v2/getServiceForFunction";

/** The same, when all the pods that the router knows are busy. */
export const ENSURE_CAPACITY_PATH = "/v2/ensureCapacity";

export interface EnsureCapacityRequest {
  function: Fn;
  observedReadyEndpoints: number;
  observedBusyEndpoints: number;
}

/** Takes a list of the `Tap`s that have been used lately. */
export const TAP_PATH = "/v2/tapServices";
export const UNTAP_PATH = "/v2/unTapService";

export interface Tap {
  FnMetadata: ObjectMeta;
  FnExecutorType: string;
  /** With `http://` in a tap, and without in an untap. */
  ServiceURL: string;
}
