/** Tracks a takeover from inside a component: its ledger records, and the pods of Fission's components. */

import type { Pod } from "kubernetes-types/core/v1.js";
import { Ledger, GLOBAL_SHARD, type LedgerOptions } from "../../api/ledger.ts";
import { Annotation, Label } from "../../api/names.ts";
import {
  FISSION_COMPONENT_SELECTOR,
  isFissionComponent,
  isFissionPod,
  isMigrationWindowOpen,
  mayBeRunning,
  TAKEOVER_RECORDS,
  FISSION_TRIGGER_COMPONENTS,
  MIGRATION_WINDOW_RECORDS,
  type TakeoverRecord,
  type MigrationWindowRecord,
} from "../../api/fission-compat.ts";
import { keyIdOf } from "../../auth/key-id.ts";
import type { MasterKeyring } from "../../auth/keyring.ts";
import type { FissionView, KeyedContext } from "../../component/context.ts";
import { Informer } from "../../kube/informer.ts";
import { Pods } from "../../kube/kinds.ts";
import type { KubeObject, Stored } from "../../kube/objects.ts";

/** The context of the code in `takeover/` that runs inside a component. It may also write the takeover's records. */
export type TakeoverContext = KeyedContext & { fission: FissionState };

/** Watches the Fission that this install is taking over. In any other install, its caches are empty. */
export class FissionState implements FissionView {
  readonly takeovers: Ledger<TakeoverRecord>;
  readonly windows: Ledger<MigrationWindowRecord>;
  readonly keys: MasterKeyring | undefined;
  readonly #pods: Informer<Pod>;

  constructor(options: LedgerOptions, keys: MasterKeyring | undefined) {
    const { kube, log, signal, controlPlane } = options;
    const scope = { labelSelector: FISSION_COMPONENT_SELECTOR };
    this.keys = keys;
    this.takeovers = new Ledger(options, TAKEOVER_RECORDS);
    this.windows = new Ledger(options, MIGRATION_WINDOW_RECORDS);
    this.#pods = new Informer({ kube, log, signal, kind: Pods, scope }).open(controlPlane);
  }

  async whenSynced(): Promise<void> {
    for (const informer of [this.takeovers.informer, this.windows.informer, this.#pods])
      await informer.whenSynced();
  }

  get takeover(): TakeoverRecord | undefined {
    return this.takeovers.read(GLOBAL_SHARD);
  }

  /** Whether a takeover has begun and has not been finished. */
  get isInProgress(): boolean {
    return this.takeover !== undefined && !this.takeover.finishedAt;
  }

  migrationWindowOf(tenant: string): MigrationWindowRecord | undefined {
    return openMigrationWindow(this.keys, this.windows.read(tenant));
  }

  running(component: string): Stored<Pod>[] {
    return runningAmong(this.#pods.all(), component);
  }

  onComponentChange(listener: () => void): void {
    this.#pods.onChange(listener);
  }

  keyFor(service: "fetcher" | "builder", tenant: string, pod: KubeObject): Buffer | undefined {
    return keyExpectedBy(pod, service, tenant, this);
  }
}

/**
 * Returns the pods of a Fission component whose process may be running. "triggers" means all of Fission's
 * trigger components.
 */
export function runningAmong<P extends Pod>(pods: P[], component: string): P[] {
  const names = component === "triggers" ? FISSION_TRIGGER_COMPONENTS : [component];
  return pods.filter(
    (pod) =>
      names.includes(pod.metadata?.labels?.[Label.component] ?? "") &&
      isFissionComponent(pod) &&
      mayBeRunning(pod),
  );
}

/**
 * Returns the migration window if it is open under the current master key. Rotating that key closes every
 * migration window.
 */
export function openMigrationWindow(
  keys: MasterKeyring | undefined,
  migrationWindow: MigrationWindowRecord | undefined,
): MigrationWindowRecord | undefined {
  if (!migrationWindow) return undefined;
  return isMigrationWindowOpen(migrationWindow, keyIdOf(keys?.("executor")[0])) ? migrationWindow : undefined;
}

/**
 * Returns the signing key that a pod accepts. A pod that Fission created may expect the key that all tenants
 * share. That key is returned only while the tenant's migration window is open.
 */
export function keyExpectedBy(
  pod: KubeObject,
  service: "fetcher" | "builder",
  tenant: string,
  state: Pick<FissionState, "keys" | "migrationWindowOf">,
): Buffer | undefined {
  const expectsSharedKey =
    isFissionPod(pod) && pod.metadata?.annotations?.[Annotation.keyScheme] !== "namespace";
  return state.keys?.(service, expectsSharedKey && state.migrationWindowOf(tenant) ? undefined : tenant)[0];
}
