/** The stored state of key rotations, and the reports on who holds which keys. Nothing here is secret. */

import type { Pod } from "kubernetes-types/core/v1.js";
import { isRecord } from "../base/data.ts";
import type { RecordType } from "./ledger.ts";
import { AUTH_VARIABLE, FETCHER_CONTAINER } from "./names.ts";
import { latestWins } from "./ledger-records.ts";

/**
 * The steps of a rotation. Every process first accepts the new key, then signs with it, and then stops
 * accepting the old key. A step is safe to start once every process has applied the step before it.
 */
export const ROTATION_STEPS = ["requested", "accept", "sign", "retire"] as const;
export type RotationStep = (typeof ROTATION_STEPS)[number];

export function stepNamed(name: unknown): RotationStep | undefined {
  return ROTATION_STEPS.find((step) => step === name);
}

export function stepAfter(step: RotationStep): RotationStep | undefined {
  return ROTATION_STEPS[ROTATION_STEPS.indexOf(step) + 1];
}

export const KeyAnnotation = {
  /**
   * On the master key's Secret: the step of its rotation. It is there so that it is written and restored with
   * the keys.
   */
  rotation: "cladding.dev/rotation",
  /** On a pod: changing any annotation makes the kubelet refresh the pod's mounted Secrets at once. */
  refresh: "cladding.dev/refresh-keys",
  /** On a builder pod: the id of the key that it has read. */
  builderKey: "cladding.dev/builder-key",
  /** On the storage Service: `values` or `existingSecret`, if Cladding did not generate the master key. */
  masterSource: "cladding.dev/master-source",
} as const;

/** The version of a tenant's keys, and the step of a rotation that is in progress. */
export interface Epoch {
  /** The epoch to sign with. */
  epoch: number;
  step?: RotationStep;
}

/** A tenant's epochs by master key id. Under a new master key, the epoch starts at 0 again. */
export type EpochRecord = Record<string, Epoch>;

export const FIRST_EPOCH: Epoch = { epoch: 0 };

/** Returns the epochs whose keys are accepted. The first is the one to sign with. */
export function acceptedEpochs({ epoch, step }: Epoch = FIRST_EPOCH): [number, ...number[]] {
  if (step === "accept") return [epoch, epoch + 1];
  return step === "sign" ? [epoch, epoch - 1] : [epoch];
}

export function epochAfter({ epoch, step = "retire" }: Epoch): Epoch {
  return { epoch: step === "accept" ? epoch + 1 : epoch, step: stepAfter(step) };
}

/** The order of the steps within one epoch, from when it is first used to sign. */
const STEP_ORDER = ["sign", "retire", undefined, "requested", "accept"];

/** The record that is furthest ahead wins a merge, so that a backup cannot bring back a retired key. */
export const EPOCH_RECORDS: RecordType<EpochRecord> = {
  name: "epochs",
  isRecord: (value): value is EpochRecord =>
    isRecord(value) &&
    Object.values(value).every(
      (each) => isRecord(each) && Number.isSafeInteger(each.epoch) && stepNamed(each.step) === each.step,
    ),
  merge(a, b) {
    const rank = ({ epoch, step }: Epoch = FIRST_EPOCH) =>
      epoch * STEP_ORDER.length + STEP_ORDER.indexOf(step);
    return {
      ...a,
      ...Object.fromEntries(Object.entries(b).filter(([master, each]) => rank(each) > rank(a[master]))),
    };
  },
};

/** Records the master key that Fission's remaining components were last restarted for. */
export const RESTART_RECORDS = latestWins<{ at: string; master: string }>("restarts");

/**
 * Returns a `KeyReport`. Fetchers and builders serve it, and so does a component's health port, which takes
 * `?tenant=`.
 */
export const KEYS_PATH = "/cladding/v1/keys";

export interface KeyReport {
  /** The key ids. The first is the one used to sign. The list is empty if internal authentication is off. */
  keys: string[];
  acceptsUnsigned: boolean;
}

/** A process or Secret that is not known to hold the current keys. */
export interface StaleKeyHolder {
  /** Absent for a holder in the control plane. */
  tenant?: string;
  namespace: string;
  name: string;
  kind: "component" | "silent" | "secret" | "fetcher" | "builder" | "build" | "restart";
  cause: string;
}

/**
 * Returns a `KeyStatus`, on the tenant controller's health port. Requests are signed with the executor's key,
 * and can take `?tenant=`.
 */
export const KEY_STATUS_PATH = "/cladding/v1/key-status";

export interface KeyStatus {
  authentication: "on" | "accepting unsigned" | "off";
  /** The ids of the controller's master keys. The first is the one used to sign. */
  masters: string[];
  holdouts: StaleKeyHolder[];
  tenants: (Epoch & TenantPods & { name: string })[];
}

export interface TenantPods {
  /** The pods that accept unsigned requests. */
  unsigned: string[];
  /** The pods and Deployments that cannot sign. */
  keyless: string[];
}

/** Returns whether one of Cladding's pods or templates was created while internal authentication was off. */
export function isKeyless({ spec }: Pick<Pod, "spec">): boolean {
  const fetcher = spec?.containers.find(({ name }) => name === FETCHER_CONTAINER);
  return fetcher?.env?.some(({ name, value }) => name === AUTH_VARIABLE && value === "false") ?? false;
}
