import type { Secret } from "kubernetes-types/core/v1.js";
import {
  KeyAnnotation,
  RESTART_RECORDS,
  stepNamed,
  type Epoch,
  type EpochRecord,
  type StaleKeyHolder,
} from "../../api/key-rotation.ts";
import { Ledger, GLOBAL_SHARD } from "../../api/ledger.ts";
import { AUTH_SECRET } from "../../api/names.ts";
import { keyIdOf } from "../../auth/key-id.ts";
import { MASTER_ENTRY, OLD_MASTER_ENTRY } from "../../auth/derive.ts";
import { hashObject } from "../../base/data.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { Pods, Secrets } from "../../kube/kinds.ts";
import { isDeleting, keyOf, refOf, secretValue, type Ref } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import { ClusterHolders, type Sources } from "./key-probe.ts";
import type { MasterState, Stage } from "./rotator.ts";
import { readsMasterOnce } from "./stale-holders.ts";

export interface Surroundings extends Omit<Sources, "fissionsMaster"> {
  epochs: Ledger<EpochRecord>;
  /** Has a tenant's Secret checked soon. */
  check: (tenant: string) => void;
}

/** Where rotations are recorded in a real cluster, and how their holders are hastened. */
export class ClusterStage extends ClusterHolders implements Stage {
  readonly #context: KeyedContext;
  readonly #surroundings: Surroundings;
  readonly #masterRef: Ref;
  readonly #secrets: Informer<Secret>;
  readonly #restarts: Ledger<{ at: string; master: string }>;
  /** By pod: its last mark. */
  readonly #urged = new Map<string, string>();

  constructor(context: KeyedContext, surroundings: Surroundings) {
    const { kube, log, signal, controlPlane, fission } = context;
    const restarts = new Ledger(context, RESTART_RECORDS);
    // Until their first restart, they have the master that the takeover found.
    const found = () => fission.windows.read(fission.windows.tenants()[0] ?? "");
    super(context, {
      ...surroundings,
      fissionsMaster: () => (restarts.read(GLOBAL_SHARD) ?? found())?.master,
    });
    const scope = { fieldSelector: `metadata.name=${AUTH_SECRET}` };
    this.#context = context;
    this.#surroundings = surroundings;
    this.#masterRef = { namespace: controlPlane, name: AUTH_SECRET };
    this.#secrets = new Informer({ kube, log, signal, kind: Secrets, scope }).open(controlPlane);
    this.#restarts = restarts;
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
    mustBeAsItWas(this.master(), from);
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
    this.#urged.clear();
  }

  epochOf(tenant: string): Epoch | undefined {
    return this.#surroundings.epochs.read(tenant)?.[this.#ownMaster()];
  }

  rotations(): [string, Epoch][] {
    return this.#surroundings.epochs.tenants().flatMap((tenant) => {
      const state = this.epochOf(tenant);
      return state?.step ? [[tenant, state]] : [];
    });
  }

  async writeEpoch(tenant: string, from: Epoch, to: Epoch): Promise<void> {
    const { epochs } = this.#surroundings;
    mustBeAsItWas(this.epochOf(tenant), from);
    await epochs.write(tenant, { ...epochs.read(tenant), [this.#ownMaster()]: to }, this.#context.signal);
    this.#urged.clear();
  }

  isWindowOpen(tenant?: string): boolean {
    const { fission } = this.#context;
    return (tenant === undefined ? fission.windows.tenants() : [tenant]).some((each) =>
      fission.migrationWindowOf(each),
    );
  }

  async urge(holdouts: StaleKeyHolder[], mark: string): Promise<void> {
    const { kube, signal } = this.#context;
    const metadata = { annotations: { [KeyAnnotation.refresh]: mark } };
    for (const holdout of holdouts) {
      if (holdout.kind === "secret") this.#surroundings.check(holdout.tenant ?? "");
      if (["secret", "restart"].includes(holdout.kind) || this.#urged.get(keyOf(holdout)) === mark) continue;
      // The kubelet gets there without it.
      await kube.patch(Pods, holdout, { metadata }, { signal }).catch(ignoreStatus(400, 403, 404, 422));
      this.#urged.set(keyOf(holdout), mark);
    }
  }

  /** Deleted and not rolled, since two timers side by side would fire each trigger twice. */
  async restartFissions(master: string): Promise<void> {
    const { kube, log, signal } = this.#context;
    for (const pod of (await this.componentPods()).filter(
      (each) => readsMasterOnce(each) && !isDeleting(each),
    )) {
      await kube.delete(Pods, refOf(pod), { uid: pod.metadata.uid, signal });
      log.info("restarted a pod of Fission's, to give it the new master", { pod: pod.metadata.name });
    }
    await this.#restarts.write(GLOBAL_SHARD, { at: new Date().toISOString(), master }, signal);
  }

  #ownMaster(): string {
    return keyIdOf(this.#context.keys?.("executor")[0]);
  }
}

function mustBeAsItWas<T>(now: T | undefined, then: T): void {
  if (hashObject([now]) !== hashObject([then])) throw new Error("the rotation has been changed meanwhile");
}
