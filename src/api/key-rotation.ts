/** What is recorded of the keys and their rotations, and what their holders say of them. Nothing here is secret. */
import type { Pod } from "kubernetes-types/core/v1.js";
import { isRecord } from "../base/data.ts";
import type { RecordType } from "./ledger.ts";
import { AUTH_VARIABLE, FETCHER_CONTAINER } from "./names.ts";
import { latestWins } from "./ledger-records.ts";

/**
 * A rotation's steps. Each is safe whoever has yet to hear of it, provided that all have heard of the one before:
 * everybody accepts the new key, then signs with it, and then stops accepting the old one.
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
  /** On the master's Secret: the step of its rotation. There, it changes and is restored together with the entries. */
  rotation: "cladding.dev/rotation",
  /** On a pod: any change of an annotation has the kubelet bring its mounted Secrets up to date at once. */
  refresh: "cladding.dev/refresh-keys",
  /** On a builder pod: the id of the key that it has read. */
  builderKey: "cladding.dev/builder-key",
  /** On the storage Service: `values` or `existingSecret`, if the master is not one that we have generated. */
  masterSource: "cladding.dev/master-source",
} as const;

export interface Epoch {
  /** The one to sign with. */
  epoch: number;
  step?: RotationStep;
}

/** A tenant's, by the fingerprint of the master, since under a new one it starts at 0 again. */
export type EpochRecord = Record<string, Epoch>;

export const FIRST_EPOCH: Epoch = { epoch: 0 };

/** The epochs whose keys are accepted, with the one to sign with first. */
export function acceptedEpochs({ epoch, step }: Epoch = FIRST_EPOCH): [number, ...number[]] {
  if (step === "accept") return [epoch, epoch + 1];
  return step === "sign" ? [epoch, epoch - 1] : [epoch];
}

export function epochAfter({ epoch, step = "retire" }: Epoch): Epoch {
  return { epoch: step === "accept" ? epoch + 1 : epoch, step: stepAfter(step) };
}

/** In the life of one epoch, from when it is first signed with. */
const AGES = ["sign", "retire", undefined, "requested", "accept"];

/** The furthest wins, so that no record from a backup brings a retired key back. */
export const EPOCH_RECORDS: RecordType<EpochRecord> = {
  name: "epochs",
  isRecord: (value): value is EpochRecord =>
    isRecord(value) &&
    Object.values(value).every(
      (each) => isRecord(each) && Number.isSafeInteger(each.epoch) && stepNamed(each.step) === each.step,
    ),
  merge(a, b) {
    const rank = ({ epoch, step }: Epoch = FIRST_EPOCH) => epoch * AGES.length + AGES.indexOf(step);
    return {
      ...a,
      ...Object.fromEntries(Object.entries(b).filter(([master, each]) => rank(each) > rank(a[master]))),
    };
  },
};

/** The master that Fission's remaining components were last restarted for. */
export const RESTART_RECORDS = latestWins<{ at: string; master: string }>("restarts");

/** On a component's health port, where `?tenant=` asks for a tenant's keys, and on a fetcher's and a builder's own. */
export const KEYS_PATH = "/cladding/v1/keys";

export interface KeyReport {
  /** Their ids, with the one that it signs with first. Empty with internal authentication off. */
  keys: string[];
  acceptsUnsigned: boolean;
}

/** Someone who is not known to hold the keys that they should. */
export interface StaleKeyHolder {
  /** Absent in the control plane. */
  tenant?: string;
  namespace: string;
  name: string;
  kind: "component" | "silent" | "secret" | "fetcher" | "builder" | "build" | "restart";
  cause: string;
}

/** On the tenant controller's health port, signed as for the executor. `?tenant=` leaves the others out. */
export const KEY_STATUS_PATH = "/cladding/v1/key-status";

export interface KeyStatus {
  authentication: "on" | "accepting unsigned" | "off";
  /** The fingerprints of the masters that the controller has, with the one that it signs with first. */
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

/** For a pod or a template of ours: whether it was made with internal authentication off. */
export function isKeyless({ spec }: Pick<Pod, "spec">): boolean {
  const fetcher = spec?.containers.find(({ name }) => name === FETCHER_CONTAINER);
  return fetcher?.env?.some(({ name, value }) => name === AUTH_VARIABLE && value === "false") ?? false;
}
