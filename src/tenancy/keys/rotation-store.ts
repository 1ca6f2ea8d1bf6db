/** Stores key rotations in the cluster: the master key's in its Secret, and each tenant's in the ledger. */

import type { Secret } from "kubernetes-types/core/v1.js";
import {
  KeyAnnotation,
  RESTART_RECORDS,
  stepNamed,
  type Epoch,
  type StaleKeyHolder,
} from "../../api/key-rotation.ts";
import { Ledger, GLOBAL_SHARD } from "../../api/ledger.ts";
import { AUTH_SECRET } from "../../api/names.ts";
import { keyIdOf } from "../../auth/key-id.ts";
import { MASTER_ENTRY, OLD_MASTER_ENTRY } from "../../auth/derive.ts";
import { hashObject } from "../../base/data.ts";
import { Informer } from "../../kube/informer.ts";
import { Pods, Secrets } from "../../kube/kinds.ts";
import { isDeleting, keyOf, refOf, secretValue, type Ref } from "../../kube/objects.ts";
import type { ElectedContext } from "../../component/context.ts";
import { refreshPodSecrets } from "../controller/apply.ts";
import { ClusterKeyProbe, type KeyProbeDeps } from "./key-probe.ts";
import type { MasterState, RotationStore } from "./rotator.ts";
import { readsMasterAtStartup } from "./stale-holders.ts";

export interface RotationStoreDeps extends KeyProbeDeps {
  /** Asks the tenant controller to check the tenant's Secret soon. */
  requestRepair: (tenant: string) => void;
}

export class ClusterRotationStore extends ClusterKeyProbe implements RotationStore {
  readonly #context: ElectedContext;
  readonly #deps: RotationStoreDeps;
  readonly #masterRef: Ref;
  readonly #secrets: Informer<Secret>;
  readonly #restarts: Ledger<{ at: string; master: string }>;
  /** By pod: the token with which it was last refreshed. */
  readonly #refreshTokens = new Map<string, string>();

  constructor(context: ElectedContext, deps: RotationStoreDeps) {
    super(context, deps);
    const { kube, log, signal, controlPlane } = context;
    const scope = { fieldSelector: `metadata.name=${AUTH_SECRET}` };
    this.#context = context;
    this.#deps = deps;
    this.#masterRef = { namespace: controlPlane, name: AUTH_SECRET };
    this.#secrets = new Informer({ kube, log, signal, kind: Secrets, scope }).open(controlPlane);
    this.#restarts = new Ledger(context, RESTART_RECORDS);
  }

  get isSynced(): boolean {
    return this.#secrets.isSynced(this.#context.controlPlane) && this.#restarts.isSynced;
  }

  master(): MasterState | undefined {
    const secret = this.#secrets.get(this.#masterRef);
    const step = stepNamed(secret?.metadata.annotations?.[KeyAnnotation.rotation]);
    const [current, other] = [MASTER_ENTRY, OLD_MASTER_ENTRY].map((entry) => secretValue(secret, entry));
    return step && current && { masters: other ? [current, other] : [current], step };
  }

  async writeMaster(from: MasterState, { masters: [current, other], step }: MasterState): Promise<void> {
    const { kube, signal } = this.#context;
    assertUnchanged(this.master(), from);
    const patch = {
      metadata: {
        resourceVersion: this.#secrets.get(this.#masterRef)?.metadata.resourceVersion,
        annotations: { [KeyAnnotation.rotation]: step ?? null },
      },
      data: {
        [MASTER_ENTRY]: current.toString("base64"),
        [OLD_MASTER_ENTRY]: other?.toString("base64") ?? null,
      },
    };
    this.#secrets.updateFromWrite(await kube.patch(Secrets, this.#masterRef, patch, { signal }));
    this.#refreshTokens.clear();
  }

  epochOf(tenant: string): Epoch | undefined {
    return this.#context.epochs.read(tenant)?.[this.#masterKeyId()];
  }

  rotations(): [string, Epoch][] {
    return this.#context.epochs.tenants().flatMap((tenant) => {
      const state = this.epochOf(tenant);
      return state?.step ? [[tenant, state]] : [];
    });
  }

  async writeEpoch(tenant: string, from: Epoch, to: Epoch): Promise<void> {
    const { epochs, signal } = this.#context;
    assertUnchanged(this.epochOf(tenant), from);
    await epochs.write(tenant, { ...epochs.read(tenant), [this.#masterKeyId()]: to }, signal);
    this.#refreshTokens.clear();
  }

  fissionMasterKeyId(): string | undefined {
    const { windows } = this.#context.fission;
    // Until their first restart, Fission's components have the master key that the takeover found.
    return (this.#restarts.read(GLOBAL_SHARD) ?? windows.read(windows.tenants()[0] ?? ""))?.master;
  }

  isMigrationWindowOpen(tenant?: string): boolean {
    const { fission } = this.#context;
    return (tenant === undefined ? fission.windows.tenants() : [tenant]).some((each) =>
      fission.migrationWindowOf(each),
    );
  }

  async triggerSecretRefresh(holders: StaleKeyHolder[], token: string): Promise<void> {
    for (const holder of holders) {
      if (holder.kind === "secret") this.#deps.requestRepair(holder.tenant ?? "");
      if (["secret", "restart"].includes(holder.kind) || this.#refreshTokens.get(keyOf(holder)) === token)
        continue;
      await refreshPodSecrets(this.#context, holder, token);
      this.#refreshTokens.set(keyOf(holder), token);
    }
  }

  /**
   * The pods are deleted and not rolled, because two of Fission's timers at once would fire each trigger
   * twice.
   */
  async restartFissionComponents(master: string): Promise<void> {
    const { kube, log, signal } = this.#context;
    const pods = await this.componentPods();
    for (const pod of pods.filter((each) => readsMasterAtStartup(each) && !isDeleting(each))) {
      await kube.delete(Pods, refOf(pod), { uid: pod.metadata.uid, signal });
      log.info("restarted a Fission pod so that it reads the new master key", { pod: pod.metadata.name });
    }
    await this.#restarts.write(GLOBAL_SHARD, { at: new Date().toISOString(), master }, signal);
  }

  #masterKeyId(): string {
    return keyIdOf(this.#context.keys?.("executor")[0]);
  }
}

function assertUnchanged<T>(current: T | undefined, expected: T): void {
  if (hashObject([current]) !== hashObject([expected]))
    throw new Error("the rotation's state has changed since it was read");
}
